//! What the stub needs of the target that it hands to a debugger.

use std::os::fd::BorrowedFd;

use anyhow::Result;

use crate::base::address::Address;
use crate::target::process::{Pid, WatchKind};

/// Why the target has stopped for the debugger. Signals have Linux's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DebuggerStop {
    /// A thread has stopped with `signal`, which is 0 for a violation and `SIGINT` for an interrupt. The signal is
    /// delivered only if the debugger's [`ResumeAction`] for the thread names it.
    Signal {
        tid: Pid,
        signal: i32,
    },
    /// A thread has reached a breakpoint of the debugger's. Its pc is the breakpoint's address.
    Breakpoint {
        tid: Pid,
    },
    StepDone {
        tid: Pid,
    },
    /// A thread has set off a watchpoint of the debugger's. `address` is inside the watched range.
    Watchpoint {
        tid: Pid,
        address: Address,
        kind: WatchKind,
    },
    /// The process runs a new program, with this one thread and none of the debugger's breakpoints.
    Exec {
        tid: Pid,
    },
    Exited(i32),
    Killed(i32),
}

/// How the debugger wants one thread to go on. The number is the signal to deliver to it, or 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResumeAction {
    Continue(i32),
    Step(i32),
    /// The thread stays stopped while others run.
    Stay,
}

/// Why `Debuggee::wait` has returned: the program has stopped, or the debugger has sent something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    /// Every thread is stopped.
    Stopped(DebuggerStop),
    /// The connection to the debugger can be read, or has closed. The target is still running.
    Input,
}

/// One process under a debugger, in GDB's all-stop mode. From a [`DebuggerStop`] until `resume`, every thread is in a
/// ptrace stop, with the program's own values in its registers.
pub trait Debuggee {
    fn pid(&self) -> Pid;

    /// The live threads, starting with the one that caused the stop.
    fn threads(&self) -> Vec<Pid>;

    /// Fills `buffer` with the program's original bytes, without patches, up to the first that is not mapped. Returns
    /// how many there were.
    fn read_memory(&mut self, address: Address, buffer: &mut [u8]) -> Result<usize>;

    fn write_memory(&mut self, address: Address, bytes: &[u8]) -> Result<()>;

    /// Puts a breakpoint of the debugger's at `address`, unless one is there.
    fn insert_breakpoint(&mut self, address: Address) -> Result<()>;

    /// Removes the debugger's breakpoint at `address`, if there is one.
    fn remove_breakpoint(&mut self, address: Address) -> Result<()>;

    /// Watches `length` bytes from `address` in every thread. Returns false if the debug registers cannot cover them.
    fn insert_watchpoint(&mut self, address: Address, length: u64, kind: WatchKind) -> Result<bool>;

    fn remove_watchpoint(&mut self, address: Address, length: u64, kind: WatchKind) -> Result<()>;

    /// Lets the target go on. `actions` has an entry for each of the [`threads`](Self::threads).
    fn resume(&mut self, actions: &[(Pid, ResumeAction)]) -> Result<()>;

    /// Lets the target run until it stops, or until `connection` can be read.
    fn wait(&mut self, connection: BorrowedFd) -> Result<Wake>;

    /// Asks the running target to stop. A later `wait` reports the stop.
    fn interrupt(&mut self) -> Result<()>;

    /// Takes the GDB commands that a property has asked to have run at the last stop.
    fn take_commands(&mut self) -> Vec<String> {
        Vec::new()
    }

    /// If the last `monitor` command has changed the program's registers and memory, as restoring a checkpoint does,
    /// returns the thread that the debugger should now select. The news is given only once.
    fn take_move(&mut self) -> Option<Pid>;

    /// Carries out the debugger's `monitor COMMAND`, and returns the text to show.
    fn monitor_command(&mut self, command: &str) -> String;
}
