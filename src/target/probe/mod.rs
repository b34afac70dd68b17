//! Patches and trampolines, with the knowledge of x86-64 code in one place.
//!
//! A *hook* asks for a step to run before an instruction. The patcher moves a *window* of whole instructions around it
//! into a *trampoline*, and puts a *door* in their place: a jump if possible, or else a breakpoint. Every instruction
//! start that a jump covers holds an opcode that traps, so whatever arrives there unforeseen (through a jump table, as
//! a landing pad, out of a signal frame) can be sent on with [`Patcher::redirect`].
//!
//! Nothing here knows of ptrace or DWARF, and all addresses are runtime addresses.

mod arena;
mod displaced;
mod emitter;
pub mod frame;
mod inspect;
mod listing;
mod patcher;
mod pause;
mod plan;
mod rewrite;
mod rseq;
mod save;
mod spill;
mod stacks;
mod state;
mod stub;
mod trampoline;
mod window;

use std::ops::Range;

use anyhow::Result;

pub use frame::Step;
#[cfg(feature = "internals")]
pub use inspect::{Access, Exits, with_dead_flags};
pub use inspect::{access_before, branches, enters_kernel, exits, instruction_length, registers_written};
pub use patcher::Patcher;
pub use pause::pause_stub;
pub use rseq::{Sequence, restartable_sequences};
pub use save::{STACK_POINTER, has_rdfsbase};
pub use spill::Spill;
pub use stacks::{DIRECTORY_WORDS, Directory, LARGEST_FUNCTION_FRAME, Stacks};
pub use state::ThreadState;
pub use stub::agent_call_stub;

pub const INT3: u8 = 0xCC;
pub const LONGEST_INSTRUCTION: usize = 15;
const JUMP: u8 = 0xE9;
pub const JUMP_LENGTH: u64 = 5;

/// The address space that is patched.
pub trait Target {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()>;
    /// Writes to memory that we have mapped, where no thread is running.
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()>;
    /// Writes over code that threads may be running.
    fn patch(&mut self, address: u64, bytes: &[u8]) -> Result<()>;
    /// Returns once no processor can run instructions that it fetched before this call.
    fn serialise(&mut self);
    /// The mappings in ascending order, widened by the room that the heap and the stack may grow into.
    fn occupied(&mut self) -> Result<Vec<Range<u64>>>;
    /// Maps executable memory exactly there.
    fn map_code(&mut self, range: Range<u64>) -> Result<()>;
    /// Maps writable memory anywhere, and returns its address.
    fn map_stacks(&mut self, size: u64) -> Result<u64>;
}

/// One contiguous piece of a function.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Body {
    pub address: u64,
    /// The original bytes: the function, then up to 32 bytes that follow it and belong to no other function.
    pub code: Vec<u8>,
    pub length: usize,
    /// It is entered at its start by a call, unlike a part that was split off a function.
    pub is_function: bool,
    pub sequences: Vec<Sequence>,
    /// The processor checks each return against the call that it saw, so a call cannot be imitated.
    pub has_shadow_stack: bool,
}

/// A step to run before an instruction. Hooks at one address run in the order given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hook {
    pub address: u64,
    pub step: Step,
    /// The body's direct jumps from these ranges to `address` do not run this hook.
    pub loops_from: Vec<Range<u64>>,
}

/// A direct jump to the entry of another body, which runs none of the hooks there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Retry {
    pub jump: u64,
    pub entry: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// A jump wherever one is safe.
    Auto,
    /// Breakpoints only.
    Trap,
}

/// How a thread gets from the program into a trampoline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Door {
    Jump,
    /// With the reason why it is not a jump.
    Breakpoint(&'static str),
}

/// What an address in a trampoline means to the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// Every register but rip is the program's, as it would be at `original`. Unless `hooks_done`, entering `original`
    /// afresh is equivalent to going on.
    At { original: u64, hooks_done: bool },
    /// Between two such places, with no frame. If the instruction here can fault on behalf of one of the program's,
    /// `fault` has that one's address, and what to add to rsp to undo the partial work.
    Between { fault: Option<(u64, i64)> },
    /// Some registers are on the program's stack.
    Spilled(Spill),
    /// Just behind an attempt to lock the shared stack: `Framed` if the zero flag is set, and else `Spilled`.
    Claiming(Spill),
    /// r15 points to a frame, whose request to stop will be heeded. If the instruction here faults, the thread can go on
    /// at `on_fault`.
    Framed { on_fault: Option<u64> },
    /// rsp points to a frame, whose steps have run. [`ThreadState::leave_frame`] takes the thread to `resume`.
    Leaving { resume: u64 },
}
