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

use crate::base::address::Address;
use crate::target::arch::register::{COUNT, GENERAL_COUNT, NAMES, Register, XMM0};

/// The offset, in a trampoline's register save area, of the general register with the DWARF number `number`. The slot
/// of rsp holds the program's stack pointer, and not the trampoline's.
pub const fn register(number: u8) -> i32 {
    8 * number as i32
}

/// The offset, from a trampoline's register save area, of the address to which the running step will return. It lies in
/// the trampoline, and so tells which site the thread is at.
pub const RETURN_ADDRESS: i32 = -8;
/// The offset, in a trampoline's register save area, of the program's status flags. They are stored as `lahf; seto al`
/// leaves them in eax:
///
/// ```text
///   15   14   13  12   11  10   9   8    7 ... 1   0
/// | SF | ZF | - | AF | - | PF | - | CF |    0    | OF |
/// ```
pub const FLAGS: i32 = 128;
/// The offset, in a trampoline's register save area, of a byte that the tracer sets to make the thread stop once the
/// probe's checks have run.
pub const STOP_REQUEST: i32 = 132;
/// The offset, in a trampoline's register save area, of a byte that is set only on the fallback stack which threads
/// share, and which must be unlocked after use. It follows [`STOP_REQUEST`], so that a trampoline can test both with
/// one instruction.
pub const IS_SHARED: i32 = 133;
/// The offset, in a trampoline's register save area, of the thread pointer, which is the base address of the segment
/// `fs`.
pub const THREAD_POINTER: i32 = 136;
/// The offset, in a trampoline's register save area, of a word that is set when a probe's generated code fails to read
/// the program's memory. The trampoline itself does not touch it.
pub const FAULT: i32 = 144;
/// The offsets, in a trampoline's register save area, of two words that depend on the kind of event: a jump's
/// destination, or a watched variable's old and new value.
pub const OPERANDS: [i32; 2] = [152, 160];
/// The offset of the address just past the `syscall` instruction, while the steps of a system call run.
pub const SYSTEM_CALL: i32 = OPERANDS[0];
/// The offset of the origin of an inlined call's return, while the steps at its entry or exit run.
pub const INLINED_CALL: i32 = SYSTEM_CALL;
/// The offset, in a trampoline's register save area, of the program's MXCSR, the register that controls floating-point
/// arithmetic. Four spare bytes follow it.
pub const MXCSR: i32 = 168;
/// The offset, in the register save area that a check reads, of the address just past the instruction that set off a
/// watchpoint. For a watchpoint, the tracer fills in that area itself and saves no MXCSR in it, so this reuses MXCSR's
/// place.
pub const ACCESS: i32 = MXCSR;

/// The offset of the 16 bytes of the XMM register `number` in a trampoline's register save area. The area ends after
/// the last such register that it holds.
pub const fn vector(number: u8) -> i32 {
    176 + 16 * number as i32
}

/// The size in bytes of a trampoline's register save area when it holds every register, up to xmm15.
pub const FULL_SIZE: usize = vector(16) as usize;

/// The offset, in a trampoline's register save area, of the general or XMM register with the DWARF `number`. Returns
/// `None` for any other register.
pub fn slot_of(number: Register) -> Option<i32> {
    if usize::from(number) < GENERAL_COUNT {
        Some(register(number))
    } else if (XMM0..COUNT as Register).contains(&number) {
        Some(vector(number - XMM0))
    } else {
        None
    }
}

/// The assembly name, such as `rdi` or `xmm0`, of the register that is saved at `offset` in a trampoline's register
/// save area.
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

/// A JIT-compiled function that a trampoline calls at a probe, with the registers and other values that the trampoline
/// must save for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Step {
    pub address: u64,
    /// The program's general registers whose saved values this generated function reads, with a bit for each DWARF
    /// number.
    pub reads: u16,
    /// The general registers that this generated function, or anything that it calls, may leave changed, with a bit for
    /// each DWARF number. The trampoline restores them.
    pub clobbers: u16,
    /// The XMM registers whose saved values this generated function reads, or which it may change, with bit `n` for
    /// xmm`n`. If there are any, the function runs under the default MXCSR.
    pub vectors: u16,
    pub reads_thread_pointer: bool,
    /// Whether this generated function needs the destination of the probed jump. The trampoline then stores that in the
    /// register save area, in the first of the [`OPERANDS`].
    pub reads_destination: bool,
    /// Whether the probed jump is that of a PLT stub. Another thread may make the loader fill in the stub's GOT slot at
    /// any moment, so the trampoline must read the slot only once.
    pub is_at_stub: bool,
    /// If set, this generated function belongs to an edge of the control-flow graph. It runs only if the probed
    /// instruction jumps or falls through to this address, and sees the registers as they are there. That serves for an
    /// instruction that must not be moved itself.
    pub leads_to: Option<Address>,
}

impl Step {
    /// Adds the registers that the JIT-compiled function `other` reads or changes to those of this function. This is
    /// for when this function calls `other`, so that a trampoline saves enough for both.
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
