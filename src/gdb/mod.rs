//! The hand-off to a debugger, over the remote serial protocol.

mod debuggee;

pub use debuggee::{Action, Debuggee, Stop, Wake};
