//! Puts probes in the target's machine code.
//!
//! A *hook* asks for a step to run before an instruction. The [`Patcher`] moves a *window* of whole instructions around
//! the hook into a *trampoline*, and writes a *patch* in their place: a jump if possible, or else a breakpoint. Every
//! instruction start that a jump covers holds an opcode that traps, so whatever arrives there unforeseen (through a
//! jump table, as a landing pad, out of a signal frame) can be sent on with [`Patcher::redirect`].
//!
//! Only `codegen` makes code that runs in the target. All the rest runs in the tracer.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `frame` | The layout of the saved registers, on which trampolines and steps agree |
//! | `stacks` | Gives each thread a side stack for its steps |
//! | `decode` | Decodes the program's code, and answers questions about it |
//! | `plan` | Chooses the windows |
//! | `stopped` | Says what the pc of a thread that has stopped in a trampoline means, and moves that thread on |
//! | `codegen` | Makes the trampolines and the stubs |
//! | `patch` | Finds memory for the trampolines, and writes and removes the patches |
//!
//! Nothing here knows of ptrace or debugging information, and all addresses are run-time addresses.

mod codegen;
mod decode;
pub mod frame;
mod patch;
mod plan;
mod stacks;
mod stopped;

use std::ops::Range;

use anyhow::Result;

use crate::base::address::Address;

pub use codegen::{ClockWords, clock_stub, has_rdfsbase, pause_stub, upcall_stub};
#[cfg(feature = "internals")]
pub use decode::{Exits, with_dead_flags};
pub use decode::{
    MemoryAccess, RestartableSequence, access_before, branches, enters_kernel, exits, instruction_length,
    registers_written, restartable_sequences,
};
pub use frame::Step;
pub use patch::Patcher;
pub use stacks::{DIRECTORY_WORDS, LARGEST_FUNCTION_FRAME, SideStacks, StackDirectory};
pub use stopped::{ThreadRegisters, TrampolinePosition};

pub use crate::target::arch::register::RSP as STACK_POINTER;

pub const INT3: u8 = 0xCC;
pub const LONGEST_INSTRUCTION: usize = 15;
/// The opcode of a jump with a 32-bit offset.
const JUMP: u8 = 0xE9;
pub const JUMP_LENGTH: u64 = 5;

/// The operations on the traced process's memory that are needed to put probes in its code: reading, writing and
/// mapping.
pub trait PatchTarget {
    fn read(&mut self, address: Address, bytes: &mut [u8]) -> Result<()>;
    /// Writes to memory that the patcher has mapped, and that no thread is executing.
    fn write(&mut self, address: Address, bytes: &[u8]) -> Result<()>;
    /// Writes over code that threads may be running.
    fn patch(&mut self, address: Address, bytes: &[u8]) -> Result<()>;
    /// Returns once no processor can still run instructions that it fetched before this call.
    fn serialise(&mut self);
    /// The address ranges in the traced process where no trampoline may be mapped, in ascending order: its mappings,
    /// widened by the room that the heap and the stack may grow into.
    fn occupied(&mut self) -> Result<Vec<Range<Address>>>;
    /// Maps executable memory exactly at `range`.
    fn map_code(&mut self, range: Range<Address>) -> Result<()>;
    /// Maps `size` bytes of writable memory anywhere, and returns their address.
    fn map_stacks(&mut self, size: u64) -> Result<Address>;
}

/// One contiguous piece of a function's machine code. A function with a cold part has two bodies.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Body {
    pub address: Address,
    /// The unpatched machine code: the function, and then up to 32 bytes that follow it and belong to no other
    /// function.
    pub code: Vec<u8>,
    /// The number of bytes in `code` that are the function's.
    pub length: usize,
    /// Whether this code starts at a function's entry point. It is false for a part that the compiler has split off,
    /// such as `foo.cold`, which calls do not enter.
    pub is_function: bool,
    /// The restartable sequences of `rseq(2)` in this code. Their instructions must not be moved to a trampoline,
    /// because the kernel knows them by their addresses.
    pub sequences: Vec<RestartableSequence>,
    /// Whether the process has a hardware shadow stack, which checks each return against its call. A trampoline then
    /// cannot imitate a call with a push and a jump.
    pub has_shadow_stack: bool,
}

/// A request to call the generated function `step` whenever the program is about to run the instruction at `address`.
/// Hooks at one address run in the order given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hook {
    pub address: Address,
    pub step: Step,
    /// The address ranges, in the same function, from which a direct jump to the probed `address` does not trigger this
    /// probe. For example, if a loop starts at a function's first instruction, its back edge must not count as a call
    /// of the function.
    pub loops_from: Vec<Range<Address>>,
}

/// A direct jump back to a function's entry from a separate piece of code, such as the function's cold part. It is not
/// a call, so it must trigger none of the probes at that entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Retry {
    pub jump: Address,
    pub entry: Address,
}

/// Which kinds of probe the patcher may use, as the option `--engine` chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeEngine {
    /// Each probe is a jump to a trampoline wherever that is safe, and an `int3` breakpoint elsewhere.
    Auto,
    /// Every probe is an `int3` breakpoint.
    Trap,
}

/// The kind of a probe: how a thread gets from the program's code into a trampoline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeKind {
    Jump,
    /// The probe is an `int3`, at which the tracer moves the thread's pc to the trampoline. The text tells the user why
    /// a jump could not be used.
    Breakpoint(&'static str),
}
