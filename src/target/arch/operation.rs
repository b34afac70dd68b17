//! Sorts instructions into rough classes, which say how far an optimiser can have moved one from its source line.

use iced_x86::{Instruction as IcedInstruction, Mnemonic, OpKind, Register};

use super::register::RSP;
use super::{AccessFinder, ControlFlow, Instruction};

/// The mnemonic of an instruction, such as `add`, without its operands. It is opaque: callers can only test whether two
/// are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Opcode(Mnemonic);

/// A rough classification of a machine instruction, by how far an optimiser can have moved it from its source line.
/// Stores, branches and calls are *effects*, which optimisers keep in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    /// A register copy, a load of a constant, a spill, a reload, a return, or a jump within the function. The compiler
    /// puts these wherever it needs them, and gives them the source position of some neighbour.
    Bookkeeping,
    /// A computation or a load. The compiler may do it early, late, or once for several executions of its line.
    Computation(Opcode),
    /// A write to memory outside the stack frame.
    Store,
    /// A conditional jump, or the jump of a `switch`.
    Branch,
    /// A call, a trap, or a jump out of the function.
    Call,
}

impl Operation {
    /// Classifies `instruction`. `stays_inside` says that, if it is a jump, it is known to lead to its own function.
    pub fn of(instruction: &Instruction, stays_inside: bool) -> Operation {
        match instruction.control_flow() {
            ControlFlow::Next => {}
            ControlFlow::Return => return Operation::Bookkeeping,
            ControlFlow::Jump if stays_inside => return Operation::Bookkeeping,
            ControlFlow::IndirectJump if stays_inside => return Operation::Branch,
            ControlFlow::ConditionalJump => return Operation::Branch,
            _ => return Operation::Call,
        }
        if AccessFinder::new().memory(instruction).any(|used| used.base != Some(RSP) && used.access.may_write()) {
            Operation::Store
        } else if is_bookkeeping(&instruction.0) {
            Operation::Bookkeeping
        } else {
            Operation::Computation(Opcode(instruction.0.mnemonic()))
        }
    }

    /// Whether the instruction branches, calls, or changes memory outside the stack frame.
    pub fn has_effect(self) -> bool {
        matches!(self, Operation::Store | Operation::Branch | Operation::Call)
    }
}

fn has_memory_operand(instruction: &IcedInstruction) -> bool {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
}

fn is_bookkeeping(instruction: &IcedInstruction) -> bool {
    use Mnemonic::*;
    let is_fixed = instruction.memory_index() == Register::None
        && matches!(instruction.memory_base(), Register::None | Register::RIP | Register::RSP);
    match instruction.mnemonic() {
        Nop | Endbr64 | Push | Pop | Xchg | Vzeroupper => true,
        Mov | Lea | Movd | Movq | Movss | Movsd | Movaps | Movapd | Movups | Movdqa | Movdqu | Vmovd | Vmovq
        | Vmovss | Vmovsd | Vmovaps | Vmovapd | Vmovups | Vmovdqa | Vmovdqu => {
            !has_memory_operand(instruction) || is_fixed
        }
        // With the same register twice, these instructions set it to zero or to all ones.
        Xor | Pxor | Xorps | Xorpd | Pcmpeqd => instruction.op0_register() == instruction.op1_register(),
        Vpxor | Vxorps | Vxorpd | Vpcmpeqd => instruction.op1_register() == instruction.op2_register(),
        _ => instruction.op0_register() == Register::RSP,
    }
}

impl Instruction {
    /// Whether this is a SIMD instruction, which works on several values at once.
    pub fn is_packed(&self) -> bool {
        use Mnemonic::*;
        // Scalar code uses these instructions too, to change the sign of a float or to choose between two floats.
        let is_also_scalar = matches!(
            self.0.mnemonic(),
            Andps | Andpd | Andnps | Andnpd | Orps | Orpd | Xorps | Xorpd | Vandps | Vandpd | Vxorps | Vxorpd
        );
        // iced-x86 reports a memory size, such as four packed floats for `addps`, even when the operand that could be
        // in memory is a register.
        !is_also_scalar && self.0.memory_size().is_packed()
    }
}
