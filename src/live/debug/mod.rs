//! What happens to a process once it has halted: actions, core files, and the session with a debugger.
//!
//! `session` opens a debugger at an incident, and `debuggee` is the process as that sees it. `commands` and `queries`
//! answer the debugger's `monitor` commands.

mod actions;
mod checkpoints;
mod commands;
mod core_file;
mod debuggee;
mod halted;
mod queries;
mod session;
mod stepping;

pub use self::actions::carry_out_actions;
pub use self::core_file::dump_core;
pub use self::halted::{examine, has_other_incident, is_presentable, search_goroutines_before_end};
pub use self::session::debug;
