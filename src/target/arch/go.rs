//! Patterns in the code that Go's compiler emits. They locate what the runtime's tables do not describe.

use iced_x86::{ConditionCode, MemorySize, Mnemonic, OpKind, Register as IcedRegister};

use super::Instruction;
use super::register::{Register, general_from_iced};
use crate::base::address::FileAddress;

/// Whether `instruction` reloads a value of one or two bytes from the frame: `movzx eax, byte [rsp + 8]`.
pub fn is_narrow_reload(Instruction(instruction): &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Movzx && instruction.memory_base() == IcedRegister::RSP
}

/// Whether `instruction` tests a condition, as `cmove`, `sete` and `je` do.
pub fn is_conditional(Instruction(instruction): &Instruction) -> bool {
    instruction.condition_code() != ConditionCode::None
}

/// Whether `instruction` is of a kind that a Go function's epilogue uses to pop its stack frame.
pub fn may_release_frame(Instruction(instruction): &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Add | Mnemonic::Sub | Mnemonic::Pop | Mnemonic::Leave)
}

/// The `offset` in `mov [rsp + offset], rax`, which spills a function's first argument.
pub fn first_argument_spill(Instruction(instruction): &Instruction) -> Option<u64> {
    let is_spill = instruction.mnemonic() == Mnemonic::Mov
        && instruction.memory_base() == IcedRegister::RSP
        && instruction.op1_register() == IcedRegister::RAX;
    is_spill.then(|| instruction.memory_displacement64())
}

/// The `constant` in `mov byte [base + offset], constant`, which sets a field of an object outside the frame.
pub fn byte_stored_in_field(Instruction(instruction): &Instruction, offset: u64) -> Option<u8> {
    let is_store = instruction.mnemonic() == Mnemonic::Mov
        && instruction.op1_kind() == OpKind::Immediate8
        && instruction.memory_size() == MemorySize::UInt8
        && instruction.memory_base() != IcedRegister::RSP
        && instruction.memory_displacement64() == offset;
    is_store.then(|| instruction.immediate8())
}

/// The `base` in `inc [base + offset]`.
pub fn incremented_object(instruction: &Instruction, offset: u64) -> Option<Register> {
    changed_object(instruction, Mnemonic::Inc, offset)
}

/// The `base` in `dec [base + offset]`.
pub fn decremented_object(instruction: &Instruction, offset: u64) -> Option<Register> {
    changed_object(instruction, Mnemonic::Dec, offset)
}

fn changed_object(Instruction(instruction): &Instruction, mnemonic: Mnemonic, offset: u64) -> Option<Register> {
    let is_change = instruction.mnemonic() == mnemonic
        && instruction.op0_kind() == OpKind::Memory
        && instruction.memory_displacement64() == offset;
    if is_change { general_from_iced(instruction.memory_base()) } else { None }
}

/// The constant that `function` passes as the first argument of the call at the address `call`: the last
/// `mov eax, constant` before the call.
pub fn constant_first_argument(function: &[Instruction], call: FileAddress) -> Option<u64> {
    let mut moves = function.iter().filter(|it| it.is_move() && it.address() < call);
    moves.rfind(|it| it.0.op0_register() == IcedRegister::EAX)?.0.try_immediate(1).ok()
}

/// The offset of the first field that `function` sets in the object which the call at the address `call` returns: the
/// first `mov [rax + offset], value` after the call.
pub fn first_field_set_in_result(function: &[Instruction], call: FileAddress) -> Option<u64> {
    let mut moves = function.iter().filter(|it| it.is_move() && it.address() >= call).map(|it| &it.0);
    let store = moves.find(|it| it.op0_kind() == OpKind::Memory && it.memory_base() == IcedRegister::RAX)?;
    Some(store.memory_displacement64())
}

/// The distance from the thread pointer to a thread-local variable.
#[derive(Clone, Copy)]
pub enum ThreadLocalOffset {
    Constant(u64),
    /// The loader writes the distance to this word of the GOT, as it does in a shared library.
    StoredAt(FileAddress),
}

/// The thread-local variable to which `function` first stores. That is `mov fs:[offset], value`, or in
/// position-independent code `mov rax, offset; mov fs:[rax], value`.
pub fn stored_thread_local(function: impl Iterator<Item = Instruction>) -> Option<ThreadLocalOffset> {
    let mut loaded = None;
    for instruction in function.filter(Instruction::is_move) {
        let Instruction(decoded) = instruction;
        if decoded.segment_prefix() == IcedRegister::FS {
            let is_absolute = decoded.memory_base() == IcedRegister::None;
            return if is_absolute {
                Some(ThreadLocalOffset::Constant(decoded.memory_displacement64()))
            } else {
                loaded
            };
        }
        let constant = decoded.try_immediate(1).ok().map(ThreadLocalOffset::Constant);
        loaded = constant.or(instruction.accessed_address().map(ThreadLocalOffset::StoredAt));
    }
    None
}
