//! Finds the registers in which a function's code leaves its result.

use iced_x86::{Mnemonic, OpKind};

use super::register::{Register, from_iced};
use super::{Access, AccessFinder, ControlFlow, Instruction};

/// The most instructions between the one that computes a result and the `ret`.
const LONGEST_EPILOGUE: usize = 48;

/// The registers that `function` sets on its way to a `ret` without using their values itself. A compiler emits such an
/// instruction only for the sake of the caller. The instructions are in order of address.
pub fn left_for_caller(function: &[Instruction]) -> Vec<Register> {
    let mut finder = AccessFinder::new();
    let mut left = Vec::new();
    for (index, instruction) in function.iter().enumerate() {
        let raw = &instruction.0;
        // A `pop` may only release the frame, and the others change more than their first operand.
        let has_other_purpose =
            matches!(raw.mnemonic(), Mnemonic::Pop | Mnemonic::Xchg | Mnemonic::Xadd | Mnemonic::Mulx);
        if raw.op0_kind() == OpKind::Register
            && !has_other_purpose
            && let Some(register) = from_iced(raw.op0_register()).filter(|register| !left.contains(register))
            && is_written_operand(instruction, register, &mut finder)
            && reaches_return_unused(function, index, register, &mut finder)
        {
            left.push(register);
        }
    }
    left
}

/// Whether `instruction` writes `register` as its first operand, and not in passing as `mul rdx` does.
fn is_written_operand(instruction: &Instruction, register: Register, finder: &mut AccessFinder) -> bool {
    let raw = &instruction.0;
    let is_wide = raw.op_count() == 1
        && matches!(raw.mnemonic(), Mnemonic::Mul | Mnemonic::Imul | Mnemonic::Div | Mnemonic::Idiv);
    !is_wide && finder.registers(instruction).any(|(used, access)| used == register && access.may_write())
}

/// Whether control goes straight from the instruction at `start` to a `ret`, and nothing on the way touches `register`
/// or reads the flags that the instruction has set.
fn reaches_return_unused(
    function: &[Instruction],
    start: usize,
    register: Register,
    finder: &mut AccessFinder,
) -> bool {
    let mut flags = function[start].0.rflags_modified();
    let mut index = start + 1;
    for _ in 0..LONGEST_EPILOGUE {
        let Some(instruction) = function.get(index) else { return false };
        let touches = finder.registers(instruction).any(|(used, access)| used == register && access != Access::None);
        if touches && instruction.0.mnemonic() != Mnemonic::Vzeroupper || instruction.0.rflags_read() & flags != 0 {
            return false;
        }
        flags &= !instruction.0.rflags_modified();
        index = match (instruction.control_flow(), instruction.target()) {
            (ControlFlow::Return, _) => return true,
            (ControlFlow::Next, _) => index + 1,
            (ControlFlow::Jump, Some(target))
                if let Ok(at) = function.binary_search_by_key(&target, Instruction::address) =>
            {
                at
            }
            _ => return false,
        };
    }
    false
}
