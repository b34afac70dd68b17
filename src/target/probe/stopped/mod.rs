//! A thread that has stopped in a trampoline, as the tracer sees it.
//!
//! Signal handlers and debuggers must see only the program's own addresses and registers. So the tracer has to know
//! what each address in a trampoline means, and how to take a thread from there to a place that the program knows.
//!
//! - `position` says what an address means.
//! - `spill` describes the registers that a trampoline has pushed on the program's stack, and takes them back.
//! - `state` has a thread's registers, and takes the thread into and out of a frame.
//! - `emulate` carries out simple instructions in the thread's place.

mod emulate;
mod position;
mod spill;
mod state;

pub use position::{BETWEEN, CodeMap, TrampolinePosition};
pub use spill::{Spill, SpillSlot};
pub use state::ThreadRegisters;
