//! What a running Go program's memory means, and where its runtime can be observed.
//!
//! Everything comes from the tables that the runtime needs for itself, so a stripped binary is read like any other.
//! No release is known by its number: what can be read from the binary is read, and the rest is checked against it.
//! [`Binary`] holds what the file says. A [`Snapshot`] reads a halted process, and finds the goroutines that nothing
//! can wake. [`Protocol`] says which operations a goroutine may perform next. Nothing here knows of ptrace.

mod binary;
mod build_info;
mod code;
mod contract;
mod goroutine;
mod heap;
mod layout;
mod leaks;
mod memory;
mod points;
mod protocol;
mod source;
mod specials;
mod stack;
mod status;
mod types;
mod views;

pub use self::binary::Binary;
pub use self::goroutine::{Goroutine, Snapshot, WaitKind};
pub use self::layout::{Channel, G, Layout};
pub use self::leaks::{Leak, Occasion, Thread};
pub use self::points::{Alarm, Purpose};
pub use self::protocol::{Event, Party, Protocol, Ruling, State};
pub use self::source::Source;
