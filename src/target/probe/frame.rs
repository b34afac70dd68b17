//! The contract between a trampoline and the compiled code that it calls.
//!
//! A trampoline fills in the frame at the top of a side stack, points r15 and rsp at it, and calls each [`Step`] as a
//! System V function with no arguments. A step leaves r15 alone.

/// The DWARF numbers of the registers that a trampoline itself uses.
pub const RAX: u8 = 0;
pub const RCX: u8 = 2;
pub const R11: u8 = 11;
pub const R15: u8 = 15;

/// Offset of a general register, by its DWARF number. The slot of rsp holds the program's own value.
pub const fn register(number: u8) -> i32 {
    8 * number as i32
}

/// Four bytes: the flags, as `lahf; seto al` leaves them in eax.
pub const FLAGS: i32 = 128;
/// A byte that the agent sets to have the thread stop when the steps have run.
pub const STOP_REQUEST: i32 = 132;
/// A byte that is set in the frame of the shared stack. A trampoline tests this and the one before as one word.
pub const IS_SHARED: i32 = 133;
/// The base of `fs`.
pub const THREAD_POINTER: i32 = 136;
/// Belongs to the step: set when a read of the program's memory fails.
pub const FAULT: i32 = 144;
/// Two words that depend on the door: a branch's destination, or a watched variable's old and new value.
pub const OPERANDS: [i32; 2] = [152, 160];
/// The program's MXCSR, and four spare bytes.
pub const MXCSR: i32 = 168;
/// In a frame that the agent builds for a watchpoint: the address just past the instruction that made the access.
pub const ACCESS: i32 = MXCSR;

/// Offset of the 16 bytes of an XMM register. A frame ends after the last one that it holds.
pub const fn vector(number: u8) -> i32 {
    176 + 16 * number as i32
}

/// The size of a frame that holds every register.
pub const FULL_SIZE: usize = vector(16) as usize;

/// Compiled code to call at a probe, and what it needs of the trampoline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Step {
    pub address: u64,
    /// General registers that it reads from the frame, a bit for each DWARF number.
    pub reads: u16,
    /// General registers that it, or anything that it calls, may leave changed.
    pub clobbers: u16,
    /// XMM registers that it reads from the frame or may change. If any, it runs under the default MXCSR.
    pub vectors: u16,
    pub reads_thread_pointer: bool,
    /// The probed instruction is a jump, and the first operand must hold its destination.
    pub reads_destination: bool,
    /// That jump is a PLT stub's, whose slot another thread may have the loader fill in at any moment.
    pub is_at_stub: bool,
}

impl Step {
    /// This step, with the needs of another that it calls.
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
