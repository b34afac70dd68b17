//! Decodes instructions, and tells what kind each is and where control goes after it.

use std::ops::Range;

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register as IcedRegister};

use crate::base::address::FileAddress;

/// One decoded instruction of a file, which knows its own address.
#[derive(Clone, Copy, Debug)]
pub struct Instruction(pub(super) iced_x86::Instruction);

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ControlFlow {
    /// Control goes on to the instruction that follows.
    Next,
    Jump,
    ConditionalJump,
    /// A jump to an address that is in a register or in memory.
    IndirectJump,
    /// A call of a fixed address, or a system call.
    Call,
    /// A call of an address that is in a register or in memory.
    IndirectCall,
    Return,
    /// A trap, an invalid instruction, or the start of a hardware transaction.
    Other,
}

/// Decodes `code`, whose first byte is at `address`. Bytes that are no instruction give an invalid instruction, and
/// decoding goes on after them.
pub fn decode(code: &[u8], address: FileAddress) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, address.get(), DecoderOptions::NONE).into_iter().map(Instruction)
}

impl Instruction {
    pub fn address(&self) -> FileAddress {
        FileAddress::new(self.0.ip())
    }

    /// The address of the instruction that follows this one.
    pub fn end(&self) -> FileAddress {
        FileAddress::new(self.0.next_ip())
    }

    /// The addresses of the instruction's bytes.
    pub fn range(&self) -> Range<FileAddress> {
        self.address()..self.end()
    }

    pub fn is_invalid(&self) -> bool {
        self.0.is_invalid()
    }

    pub fn control_flow(&self) -> ControlFlow {
        match self.0.flow_control() {
            FlowControl::Next => ControlFlow::Next,
            FlowControl::UnconditionalBranch => ControlFlow::Jump,
            FlowControl::ConditionalBranch => ControlFlow::ConditionalJump,
            FlowControl::IndirectBranch => ControlFlow::IndirectJump,
            FlowControl::Call => ControlFlow::Call,
            FlowControl::IndirectCall => ControlFlow::IndirectCall,
            FlowControl::Return => ControlFlow::Return,
            FlowControl::Interrupt | FlowControl::XbeginXabortXend | FlowControl::Exception => ControlFlow::Other,
        }
    }

    /// The address that a direct call or jump leads to. `None` for any other instruction.
    pub fn target(&self) -> Option<FileAddress> {
        Some(self.0.near_branch_target()).filter(|&target| target != 0).map(FileAddress::new)
    }

    /// Whether control always goes on to the next instruction, with no branch or call.
    pub fn is_straight(&self) -> bool {
        self.0.flow_control() == FlowControl::Next
    }

    /// Whether this is a direct call, an indirect call or a system call.
    pub fn is_any_call(&self) -> bool {
        matches!(self.0.flow_control(), FlowControl::Call | FlowControl::IndirectCall)
    }

    pub fn is_direct_call(&self) -> bool {
        self.0.is_call_near()
    }

    pub fn is_indirect_call(&self) -> bool {
        self.0.is_call_near_indirect()
    }

    /// Whether this is an unconditional jump to a fixed address.
    pub fn is_direct_jump(&self) -> bool {
        self.0.is_jmp_short_or_near()
    }

    /// Whether this is a jump that depends on the flags, as `je` does and `loop` does not.
    pub fn is_jump_on_flags(&self) -> bool {
        self.0.is_jcc_short_or_near()
    }

    /// Whether this is a plain `ret`, and not a far return or a return from an interrupt.
    pub fn is_return(&self) -> bool {
        self.0.mnemonic() == Mnemonic::Ret
    }

    pub fn is_nop(&self) -> bool {
        self.0.mnemonic() == Mnemonic::Nop
    }

    /// Whether this is one of the instructions with which linkers fill the room between functions.
    pub fn is_filler(&self) -> bool {
        matches!(self.0.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
    }

    /// Whether this is `endbr64`, which marks a place that an indirect branch may lead to and does nothing else.
    pub fn is_branch_marker(&self) -> bool {
        self.0.mnemonic() == Mnemonic::Endbr64
    }

    /// Whether this instruction reads and writes memory in one atomic step.
    pub fn is_atomic(&self) -> bool {
        self.0.has_lock_prefix() || self.0.mnemonic() == Mnemonic::Xchg && self.0.op0_kind() == OpKind::Memory
    }

    pub fn is_halt(&self) -> bool {
        self.0.mnemonic() == Mnemonic::Hlt
    }

    pub fn is_push(&self) -> bool {
        self.0.mnemonic() == Mnemonic::Push
    }

    /// Whether this is `push rax`, with which compilers align the stack whatever rax holds.
    pub fn is_alignment_push(&self) -> bool {
        self.0.code() == Code::Push_r64 && self.0.op0_register() == IcedRegister::RAX
    }

    /// Whether this is a plain `mov`, which copies an integer.
    pub fn is_move(&self) -> bool {
        self.0.mnemonic() == Mnemonic::Mov
    }

    /// Whether the instruction may make a stack frame: it pushes, calls, or has rsp as its first operand.
    pub fn may_make_frame(&self) -> bool {
        self.0.stack_pointer_increment() < 0 || self.0.op0_register() == IcedRegister::RSP
    }

    /// Whether the instruction saves, sets or restores the frame pointer, rbp.
    pub fn maintains_frame_pointer(&self) -> bool {
        matches!(self.0.mnemonic(), Mnemonic::Push | Mnemonic::Pop | Mnemonic::Mov)
            && self.0.op0_register() == IcedRegister::RBP
    }
}
