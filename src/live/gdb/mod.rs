//! Hands the stopped target to a debugger, over GDB's remote serial protocol.
//!
//! - `debuggee` is the interface through which the rest of the tracer offers the target.
//! - `session` runs one hand-off, from finding a debugger to its exit.
//! - `protocol` has the connection, and cuts its bytes into packets.
//! - `stub` answers the packets, mostly through the `gdbstub` crate.
//! - `client` starts the debugger, and has it do what the protocol cannot ask for.

mod client;
mod debuggee;
mod protocol;
mod session;
mod stub;

pub use client::HOOK;
pub use debuggee::{Debuggee, DebuggerStop, ResumeAction, Wake};
#[cfg(feature = "internals")]
pub use protocol::packet;
pub use session::{Endpoint, Session};
pub use stub::SessionEnding;
