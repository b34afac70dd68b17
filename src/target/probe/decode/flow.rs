//! What one instruction does to the flow of control.

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::InstructionAddresses;
use crate::base::address::Address;

/// How an instruction affects the flow of control. This decides whether and how it can be relocated to a trampoline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowKind {
    /// The instruction goes on to the next one.
    Next,
    Jump,
    Conditional,
    IndirectJump,
    Call,
    IndirectCall,
    Return,
    /// The instruction makes a system call. The kernel may keep the thread in it for long, or restart it.
    Kernel,
    /// The instruction raises a signal.
    Trap,
    /// The instruction has no equivalent at another address, or the bytes are no valid instruction.
    Fixed,
}

impl FlowKind {
    pub fn of(instruction: &Instruction) -> Self {
        match (instruction.mnemonic(), instruction.flow_control()) {
            (Mnemonic::INVALID | Mnemonic::Xbegin, _) => Self::Fixed,
            (Mnemonic::Syscall | Mnemonic::Sysenter | Mnemonic::Int, _) => Self::Kernel,
            (Mnemonic::Hlt, _) | (_, FlowControl::Interrupt | FlowControl::Exception) => Self::Trap,
            (_, FlowControl::Return) => Self::Return,
            (_, FlowControl::UnconditionalBranch) => Self::Jump,
            (_, FlowControl::ConditionalBranch) => Self::Conditional,
            (_, FlowControl::Call) if instruction.is_call_near() => Self::Call,
            _ if instruction.code() == Code::Jmp_rm64 => Self::IndirectJump,
            _ if instruction.code() == Code::Call_rm64 && !push_changes_operand(instruction) => Self::IndirectCall,
            (_, FlowControl::IndirectBranch | FlowControl::IndirectCall) => Self::Fixed,
            _ => Self::Next,
        }
    }

    /// Whether the next instruction can run straight after this one. After a call it does not: the callee runs first.
    pub fn falls_through(self) -> bool {
        matches!(self, Self::Next | Self::Conditional | Self::Kernel)
    }

    pub fn is_jump(self) -> bool {
        matches!(self, Self::Jump | Self::Conditional | Self::IndirectJump)
    }

    pub fn is_call(self) -> bool {
        matches!(self, Self::Call | Self::IndirectCall)
    }

    /// Whether the next instruction can only be reached by a branch.
    pub fn is_dead_end(self) -> bool {
        matches!(self, Self::Jump | Self::IndirectJump | Self::Return)
    }
}

/// Whether pushing the return address would change the operand of the indirect `call`. A trampoline imitates a call
/// with a push and a jump, and so reads the operand after the push.
fn push_changes_operand(call: &Instruction) -> bool {
    let overlaps_slot = (-15..0).contains(&(call.memory_displacement64() as i64));
    call.op0_register() == Register::RSP || (call.memory_base() == Register::RSP && overlaps_slot)
}

/// The address that a direct jump or call goes to, or `None` for any other instruction.
pub fn destination(instruction: &Instruction) -> Option<Address> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.branch_target())
}
