//! What a running Go program's memory means, and where its runtime can be observed.
//!
//! Everything comes from the tables that the runtime needs for itself, so a stripped binary is read like any other. No
//! release is known by its number: what can be read from the binary is read, and the rest is checked against it.
//! Nothing here knows of ptrace.
//!
//! - [`Binary`] holds what the executable file says.
//! - A [`Snapshot`] reads a halted process, and finds the goroutines that nothing can wake.
//! - [`Protocol`] says which operations a goroutine may perform next.

mod binary;
mod protocol;
mod snapshot;

pub use self::binary::{Alarm, Binary, ChannelLayout, G, Layout, ProbePurpose};
pub use self::protocol::{Decision, GoroutineEvent, Party, Protocol, ProtocolState, Source};
pub use self::snapshot::{Goroutine, Leak, SearchOccasion, Snapshot, ThreadRoots, WaitKind};
