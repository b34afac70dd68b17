//! The hand-off to a debugger, over the remote serial protocol.
//!
//! gdbstub speaks the protocol. `packet` frames the packets first, and `server` answers the few that gdbstub cannot.

mod debuggee;
mod debugger;
mod files;
mod listener;
pub mod packet;
mod refresh;
mod registers;
mod script;
mod server;
mod session;
mod signals;
mod target;
mod tls;
mod wire;

pub use debuggee::{Action, Debuggee, Stop, Wake};
pub use refresh::HOOK;
pub use session::{Ending, Endpoint, Session};
