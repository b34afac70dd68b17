//! Tracks what instructions do to the stack pointer and the frame pointer.

use iced_x86::{Code, Register as IcedRegister};

use super::register::{RBP, RSP};
use super::{AccessFinder, Assignment, AssignmentKind, EffectiveAddress, Instruction, Operand};

/// The code that a signal handler returns to: `mov rax, 15` and `syscall`, which is `rt_sigreturn`.
pub const SIGNAL_TRAMPOLINE: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
/// The offset of the interrupted code's rbp from the stack pointer, in the signal trampoline.
pub const SIGNAL_FRAME_POINTER: i64 = 120;
/// The offset of the interrupted code's rsp from the stack pointer, in the signal trampoline. Its rip comes next.
pub const SIGNAL_STACK_POINTER: i64 = 160;

/// What is known of a function's frame before one of its instructions. A *depth* is a distance in bytes below the
/// canonical frame address, which is the stack pointer as it was before the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameState {
    /// The depth that rsp points to.
    pub stack: Option<i32>,
    /// The depth that rbp points to.
    pub frame: Option<i32>,
    /// The depth at which the caller's rbp has been pushed.
    pub saved: Option<i32>,
    /// Whether rbp has the caller's value.
    pub is_kept: bool,
}

impl FrameState {
    /// The state at a function's entry, where only the return address is on the stack.
    pub const ENTRY: FrameState = FrameState { stack: Some(8), frame: None, saved: None, is_kept: true };

    /// The state after `instruction`. A call is taken to return with rsp and rbp as they were.
    pub fn after(mut self, instruction: &Instruction, finder: &mut AccessFinder) -> FrameState {
        if instruction.is_any_call() {
            return self;
        }
        let before = self;
        let is_on_rbp = instruction.0.op0_register() == IcedRegister::RBP;
        for (register, access) in finder.registers(instruction) {
            if register == RSP && access.may_write() {
                self.stack = before.stack_after(instruction);
            } else if register == RBP && access.may_write() {
                self.frame = instruction.assignment().and_then(|assignment| before.assigned_depth(assignment));
                self.is_kept = false;
            }
        }
        let is_saved_at = |depth: Option<i32>| depth.is_some() && depth == before.saved;
        match instruction.0.code() {
            Code::Push_r64 if is_on_rbp && before.is_kept => self.saved = before.saved.or(self.stack),
            Code::Pop_r64 if is_on_rbp => self.is_kept = is_saved_at(before.stack),
            Code::Leaveq => self.is_kept = is_saved_at(before.frame),
            _ => {}
        }
        self.saved = self.saved.filter(|&saved| self.stack.is_none_or(|stack| saved <= stack));
        self
    }

    /// The depth of rsp after an `instruction` that writes to it.
    fn stack_after(&self, instruction: &Instruction) -> Option<i32> {
        if instruction.0.code() == Code::Leaveq {
            return self.frame?.checked_sub(8);
        }
        match instruction.0.stack_pointer_increment() {
            0 => self.assigned_depth(instruction.assignment()?),
            _ if instruction.0.op0_register() == IcedRegister::RSP && !instruction.is_push() => None,
            increment => self.stack?.checked_sub(increment),
        }
    }

    /// The depth that the destination of `assignment` points to afterwards.
    fn assigned_depth(&self, assignment: Assignment) -> Option<i32> {
        let depth_of = |register| match register {
            RSP => self.stack,
            RBP => self.frame,
            _ => None,
        };
        let (base, added) = match (assignment.kind, assignment.source) {
            _ if assignment.size != 8 => return None,
            (AssignmentKind::Copy, Operand::Register(source)) => (source, 0),
            (AssignmentKind::Copy, Operand::Address(EffectiveAddress::Sum { base, index: None, displacement, .. })) => {
                (base?, displacement)
            }
            (AssignmentKind::Add, Operand::Constant(amount)) => (assignment.destination, amount as i64),
            (AssignmentKind::Subtract, Operand::Constant(amount)) => {
                (assignment.destination, (amount as i64).checked_neg()?)
            }
            _ => return None,
        };
        depth_of(base)?.checked_sub(added.try_into().ok()?)
    }

    /// What holds where two paths meet. `None` if they disagree on rsp and have no frame pointer in common, which no
    /// compiler's code does.
    pub fn join(self, other: FrameState) -> Option<FrameState> {
        let common = |one: Option<i32>, other| one.filter(|_| one == other);
        let joined = FrameState {
            stack: common(self.stack, other.stack),
            frame: common(self.frame, other.frame),
            saved: common(self.saved, other.saved),
            is_kept: self.is_kept && other.is_kept,
        };
        (self.stack == other.stack || joined.has_frame_pointer()).then_some(joined)
    }

    /// Whether rbp points to the caller's saved rbp, just below the return address, as after the usual prologue.
    pub fn has_frame_pointer(&self) -> bool {
        self.frame == Some(16) && self.saved == Some(16)
    }
}
