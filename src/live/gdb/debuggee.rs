//! What the server needs of the program that it hands to a debugger.

use std::os::fd::BorrowedFd;

use anyhow::Result;

use crate::target::process::{Pid, WatchKind};

/// Why the program stopped. Signals are Linux's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// A violation is 0, and an interrupt is `SIGINT`. The signal is delivered only if an [`Action`] names it.
    Signal {
        tid: Pid,
        signal: i32,
    },
    /// One of the debugger's. The thread's pc is the breakpoint's address.
    Breakpoint {
        tid: Pid,
    },
    StepDone {
        tid: Pid,
    },
    /// `address` is inside the watched range.
    Watchpoint {
        tid: Pid,
        address: u64,
        kind: WatchKind,
    },
    /// The process runs a new program, with this one thread and none of the debugger's breakpoints.
    Exec {
        tid: Pid,
    },
    Exited(i32),
    Killed(i32),
}

/// How a thread goes on, and the signal that it gets, or 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Continue(i32),
    Step(i32),
    Stay,
}

/// What ended a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    /// Every thread is stopped.
    Stopped(Stop),
    /// The connection can be read, or has closed. The program is still running.
    Input,
}

/// One process, in all-stop mode: from a [`Stop`] until `resume`, every thread is in a ptrace stop, with the program's
/// own values in its registers.
pub trait Debuggee {
    fn pid(&self) -> Pid;

    /// The live threads, the one that caused the stop first.
    fn threads(&self) -> Vec<Pid>;

    /// Reads the program's original bytes up to the first that is not mapped, and returns how many there were.
    fn read_memory(&mut self, address: u64, buffer: &mut [u8]) -> Result<usize>;

    fn write_memory(&mut self, address: u64, bytes: &[u8]) -> Result<()>;

    /// Inserting one that is there, or removing one that is not, does nothing.
    fn insert_breakpoint(&mut self, address: u64) -> Result<()>;

    fn remove_breakpoint(&mut self, address: u64) -> Result<()>;

    /// Watches a range in every thread. Returns false if the debug registers cannot take it.
    fn insert_watchpoint(&mut self, address: u64, length: u64, kind: WatchKind) -> Result<bool>;

    fn remove_watchpoint(&mut self, address: u64, length: u64, kind: WatchKind) -> Result<()>;

    /// `actions` has an entry for each of [`threads`](Self::threads).
    fn resume(&mut self, actions: &[(Pid, Action)]) -> Result<()>;

    /// Lets the program run until it stops or `connection` can be read.
    fn wait(&mut self, connection: BorrowedFd) -> Result<Wake>;

    /// Asks the running program to stop, which a later `wait` reports.
    fn interrupt(&mut self) -> Result<()>;

    /// The commands that GDB is to run at the last stop.
    fn take_commands(&mut self) -> Vec<String> {
        Vec::new()
    }

    /// The thread to show, if the last `monitor` command has moved the program.
    fn take_move(&mut self) -> Option<Pid>;

    /// Answers the debugger's `monitor COMMAND`.
    fn monitor_command(&mut self, command: &str) -> String;
}
