//! The things for which a whole process is brought to a halt, and the state of the debugger that may get it then.

use std::collections::VecDeque;

use crate::base::report::Violation;
use crate::go::runtime::SearchOccasion;
use crate::live::gdb::DebuggerStop;
use crate::live::tracer::SpaceId;
use crate::target::process::Pid;

/// Something that has happened on one thread, such as a violation, a crash or a breakpoint, and that can be dealt with
/// only once every thread of its process has halted.
#[derive(Clone, Copy, Debug)]
pub struct Incident {
    pub tid: Pid,
    pub space: SpaceId,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Violation,
    /// The process began to halt for violations that then turned out to be suppressed, or for a search that found none.
    Suppressed,
    /// The program is about to die of this signal.
    Crash(i32),
    /// The user has asked for the debugger from the start.
    Start,
    /// The thread has `stop`, `gdb` or `checkpoint` actions to carry out.
    Actions,
    /// A debugger that is connected is to hear of this stop.
    Debugger(DebuggerStop),
    /// LeakSanitizer is about to ptrace the process for its leak check, so the monitor must detach first.
    LeakCheck,
    /// The process is about to exit, and has objects that must still be reachable.
    HeapSearch,
    /// It is time to look for goroutines that are blocked for ever.
    GoroutineSearch(SearchOccasion),
}

/// The queue of violations, crashes, debugger stops and other reasons to halt a whole process that have yet to be dealt
/// with. The oldest is first.
pub type Incidents = VecDeque<Incident>;

/// What the tracer keeps about the process that a debugger is connected to, for as long as the session lasts.
pub struct Debugging {
    pub pid: Pid,
    pub space: SpaceId,
    pub target: DebuggedState,
    /// The thread that caused the last stop.
    pub current: Pid,
    /// The violation that caused the last stop, if one did.
    pub violation: Option<Violation>,
    /// Whether the debugger's current `monitor` command has restored a checkpoint, so that GDB must read the registers
    /// again.
    pub has_moved: bool,
    /// Whether the program has run any instruction.
    pub has_run: bool,
    /// The commands that a property wants GDB to run at the last stop.
    pub commands: Vec<String>,
}

/// Whether the process that a debugger is connected to is still alive, has ended, or can no longer be monitored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DebuggedState {
    Alive,
    /// The process has called `exec`, and now runs a program that we cannot check.
    Lost,
    Ended(DebuggerStop),
}
