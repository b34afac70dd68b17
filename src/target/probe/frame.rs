//! The *frame*, in which a trampoline saves the program's registers for the steps that it calls.
//!
//! A trampoline fills in the frame at the top of a side stack, points r15 and rsp at it, and calls each [`Step`] as a
//! System V function with no arguments. A step leaves r15 alone.
//!
//! ```text
//! offset  size
//!      0   128  the general registers, by DWARF number
//!    128     4  FLAGS
//!    132     1  STOP_REQUEST
//!    133     1  IS_SHARED
//!    136     8  THREAD_POINTER
//!    144     8  FAULT
//!    152    16  OPERANDS
//!    168     8  MXCSR and four spare bytes, or ACCESS
//!    176   256  xmm0 to xmm15
//! ```
//!
//! A trampoline saves only the registers that its steps read or change, so the other slots hold stale values.

use crate::target::arch::register::{COUNT, GENERAL_COUNT, NAMES, Register, XMM0};

/// The offset of the general register with the DWARF number `number`. The slot of rsp holds the program's own value.
pub const fn register(number: u8) -> i32 {
    8 * number as i32
}

/// The offset of the program's status flags, as `lahf; seto al` leaves them in eax:
///
/// ```text
///   15   14   13  12   11  10   9   8    7 ... 1   0
/// | SF | ZF | - | AF | - | PF | - | CF |    0    | OF |
/// ```
pub const FLAGS: i32 = 128;
/// The offset of a byte that the tracer sets to have the thread stop when its steps have run.
pub const STOP_REQUEST: i32 = 132;
/// The offset of a byte that is set only in the frame of the shared side stack. It follows [`STOP_REQUEST`], so that a
/// trampoline can test both with one instruction.
pub const IS_SHARED: i32 = 133;
/// The offset of the thread pointer, which is the base address of the segment `fs`.
pub const THREAD_POINTER: i32 = 136;
/// The offset of a word that is set when a step's read of the program's memory fails. Trampolines do not touch it.
pub const FAULT: i32 = 144;
/// The offsets of two words that depend on the kind of event: a jump's destination, or a watched variable's old and new
/// value.
pub const OPERANDS: [i32; 2] = [152, 160];
/// The offset of the program's MXCSR, the register that controls floating-point arithmetic. Four spare bytes follow it.
pub const MXCSR: i32 = 168;
/// The offset of the address just past the instruction that set off a watchpoint. Only the frames that the tracer
/// builds for watchpoints have it, and those need no MXCSR.
pub const ACCESS: i32 = MXCSR;

/// The offset of the 16 bytes of the XMM register `number`. A frame ends after the last such register that it holds.
pub const fn vector(number: u8) -> i32 {
    176 + 16 * number as i32
}

/// The size of a frame that holds every register.
pub const FULL_SIZE: usize = vector(16) as usize;

/// The offset of the general or vector register with the DWARF `number`. `None` if a frame has no slot for it.
pub fn slot_of(number: Register) -> Option<i32> {
    if usize::from(number) < GENERAL_COUNT {
        Some(register(number))
    } else if (XMM0..COUNT as Register).contains(&number) {
        Some(vector(number - XMM0))
    } else {
        None
    }
}

/// The name that assembly language gives to the register whose slot is at `offset`.
pub fn register_name(offset: i32) -> Option<String> {
    if offset == THREAD_POINTER {
        return Some("fs".into());
    }
    let number = (0..COUNT as Register).find(|&number| slot_of(number) == Some(offset))?;
    Some(match NAMES.get(usize::from(number)) {
        Some(&name) => name.into(),
        None => format!("xmm{}", number - XMM0),
    })
}

/// A generated function to call at a probe, and what it needs of the trampoline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Step {
    pub address: u64,
    /// The general registers that the step reads from the frame, with a bit for each DWARF number.
    pub reads: u16,
    /// The general registers that the step, or anything that it calls, may leave changed. The bits are as in `reads`.
    pub clobbers: u16,
    /// The XMM registers that the step reads from the frame or may change, with bit `n` for xmm`n`. If there are any,
    /// the step runs under the default MXCSR.
    pub vectors: u16,
    pub reads_thread_pointer: bool,
    /// Whether the step wants the destination of the probed jump in the first of the [`OPERANDS`].
    pub reads_destination: bool,
    /// Whether the probed jump is that of a PLT stub. Another thread may make the loader fill in the stub's GOT slot at
    /// any moment, so the trampoline must read the slot only once.
    pub is_at_stub: bool,
}

impl Step {
    /// This step, with the needs of the step `other`, which it calls, added to its own.
    pub fn also(self, other: Step) -> Step {
        Step {
            reads: self.reads | other.reads,
            clobbers: self.clobbers | other.clobbers,
            vectors: self.vectors | other.vectors,
            reads_thread_pointer: self.reads_thread_pointer || other.reads_thread_pointer,
            ..self
        }
    }
}
