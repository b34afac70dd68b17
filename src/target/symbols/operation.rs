//! What an instruction does, as far as that tells how closely it is tied to its place in the source.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    /// Copies a register, loads a constant, spills, reloads or jumps within the function. The compiler puts these
    /// wherever it needs them, and gives them the position of some neighbour.
    Bookkeeping,
    /// Computes or loads. That may be done early, late, or once for several executions.
    Computation(Mnemonic),
    /// Changes memory outside the frame.
    Store,
    Branch,
    /// Also a jump out of the function.
    Call,
}

impl Operation {
    /// `stays_inside` says whether a jump is known to lead to somewhere in its function.
    pub fn of(instruction: &Instruction, stays_inside: bool) -> Operation {
        match instruction.flow_control() {
            FlowControl::Next => {}
            FlowControl::Return => return Operation::Bookkeeping,
            FlowControl::UnconditionalBranch if stays_inside => return Operation::Bookkeeping,
            FlowControl::IndirectBranch if stays_inside => return Operation::Branch,
            FlowControl::ConditionalBranch => return Operation::Branch,
            _ => return Operation::Call,
        }
        let mut factory = InstructionInfoFactory::new();
        let mut outside_frame = factory.info(instruction).used_memory().iter().filter(|it| it.base() != Register::RSP);
        if outside_frame.any(|it| !matches!(it.access(), OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess)) {
            Operation::Store
        } else if is_bookkeeping(instruction) {
            Operation::Bookkeeping
        } else {
            Operation::Computation(instruction.mnemonic())
        }
    }

    /// Whether it decides something, calls something, or changes memory outside the frame.
    pub fn has_effect(self) -> bool {
        matches!(self, Operation::Store | Operation::Branch | Operation::Call)
    }
}

fn has_memory_operand(instruction: &Instruction) -> bool {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
}

fn is_bookkeeping(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    let is_fixed = instruction.memory_index() == Register::None
        && matches!(instruction.memory_base(), Register::None | Register::RIP | Register::RSP);
    match instruction.mnemonic() {
        Nop | Endbr64 | Push | Pop | Xchg | Vzeroupper => true,
        Mov | Lea | Movd | Movq | Movss | Movsd | Movaps | Movapd | Movups | Movdqa | Movdqu | Vmovd | Vmovq
        | Vmovss | Vmovsd | Vmovaps | Vmovapd | Vmovups | Vmovdqa | Vmovdqu => {
            !has_memory_operand(instruction) || is_fixed
        }
        // These set a register to zero or to all ones.
        Xor | Pxor | Xorps | Xorpd | Pcmpeqd => instruction.op0_register() == instruction.op1_register(),
        Vpxor | Vxorps | Vxorpd | Vpcmpeqd => instruction.op1_register() == instruction.op2_register(),
        _ => instruction.op0_register() == Register::RSP,
    }
}

/// Whether the instruction works on several values at once.
pub fn is_packed(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    // Scalar code uses these to change the sign of a floating-point number, or to choose between two.
    let is_also_scalar = matches!(
        instruction.mnemonic(),
        Andps | Andpd | Andnps | Andnpd | Orps | Orpd | Xorps | Xorpd | Vandps | Vandpd | Vxorps | Vxorpd
    );
    // The size of the memory operand is that of the instruction's form, even if it has a register in that place.
    !is_also_scalar && instruction.memory_size().is_packed()
}
