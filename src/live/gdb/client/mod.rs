//! The debugger's side of a hand-off.
//!
//! - `debugger` starts the debugger's process, and ends it.
//! - `script` has GDB run a property's commands at a stop.
//! - `refresh` has GDB notice that a `monitor` command has moved the target, with the help of `hook.gdb`.

mod debugger;
mod refresh;
mod script;

pub use debugger::{Debugger, POLL_INTERVAL};
pub use refresh::{HOOK, HookFile, Refresh};
pub use script::Script;
