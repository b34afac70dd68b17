//! The two processes of `monitor`, and what they inherit from the shell.
//!
//! A tracer that dies leaves its breakpoints behind, and they kill the target. So the process that users see and kill
//! is a thin *front process*. The *tracer* is its child, in a process group of its own, and cleans up when the front
//! process has gone. [`split`] makes the two.
//!
//! - `relay` is all that the front process does: it passes signals and keys on to the tracer.
//! - `sentinel` helps it to tell whether a signal was sent to its whole process group.
//! - `link` is the tracer's handle on the front process.
//! - `protocol` has the messages between the two.
//! - `startup` keeps the state that `monitor` started with, for the programs that it starts.
//! - `terminal` passes the terminal between the target and the debugger.

mod link;
mod protocol;
mod relay;
mod sentinel;
pub mod startup;
pub mod terminal;

use std::fs::File;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{self, ForkResult};

pub use self::link::{FrontMessage, FrontProcess};
use self::protocol::ToFront;
use self::relay::Ending;
use self::sentinel::Sentinel;
pub use self::startup::spawn_companion;
use super::tracing::wait::reap;
use super::{Errno, Pid, WaitStatus, signal_name};

/// The signals that the front process, the `monitor` that the user started, leaves alone, because they concern its own
/// running or do nothing by default. It relays all others to its child, the tracer, real-time ones too.
const NOT_RELAYED: [Signal; 12] = {
    use Signal::*;
    [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS, SIGABRT, SIGPIPE, SIGCHLD, SIGCONT, SIGURG, SIGWINCH]
};
const JOB_CONTROL: [Signal; 3] = [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU];
/// The tracer's exit status when it panics, or cannot be set up.
const FAILURE_STATUS: i32 = 125;

/// Splits `monitor` into two processes, so that the tracer can still remove its probes when the user kills `monitor`.
/// The child calls `tracer`, and exits with the status that this gives. The parent, the front process, relays signals
/// to it and returns that status. Call this while the process has one thread.
pub fn split(tracer: impl FnOnce(FrontProcess) -> i32) -> Result<i32> {
    let pid = Pid::this();
    let group = unistd::getpgrp();
    let mut handled = SigSet::all();
    for signal in NOT_RELAYED {
        handled.remove(signal);
    }
    // If `SIGHUP` is being ignored, it is left out of the signals that are blocked and relayed to the tracer. A blocked
    // signal is queued even if it is ignored, which would defeat `nohup`.
    if startup::is_ignored(Signal::SIGHUP) {
        handled.remove(Signal::SIGHUP);
    }
    let mut relayed = handled;
    for signal in JOB_CONTROL {
        relayed.remove(signal);
    }
    relayed.remove(Signal::SIGXFSZ);
    handled.thread_block()?;
    startup::set_ignored(Signal::SIGCHLD, false);
    let sentinel = Sentinel::start()?;
    let (front_end, tracer_end) = UnixStream::pair().context("cannot create a socket for the tracer")?;
    // SAFETY: the process has one thread, so the child inherits no lock that is held.
    match unsafe { unistd::fork() }.context("cannot start the tracer process")? {
        ForkResult::Parent { child } => {
            drop(tracer_end);
            run_front(child, &front_end, &handled, sentinel)
        }
        ForkResult::Child => {
            let sentinel_pid = sentinel.pid;
            drop((front_end, sentinel));
            let run = || match set_up_tracer(&tracer_end, &relayed) {
                Ok(own_signals) => tracer(FrontProcess::new(pid, sentinel_pid, group, tracer_end, own_signals)),
                Err(error) => {
                    ToFront::SetupFailed(format!("{error:#}")).send(&tracer_end);
                    FAILURE_STATUS
                }
            };
            std::process::exit(catch_unwind(AssertUnwindSafe(run)).unwrap_or(FAILURE_STATUS))
        }
    }
}

/// The parent's side of the fork in [`split`]: it relays signals to the `tracer` process for as long as the run lasts,
/// and returns the exit status.
fn run_front(tracer: Pid, socket: &UnixStream, handled: &SigSet, mut sentinel: Sentinel) -> Result<i32> {
    release_stdio()?;
    let ending = relay::run(socket, handled, &mut sentinel)?;
    sentinel.stop();
    match ending {
        Ending::Finished(status) => Ok(status),
        Ending::SetupFailed(reason) => {
            reap(tracer)?;
            bail!("cannot set up the tracer process: {reason}")
        }
        Ending::Closed => match reap(tracer)? {
            WaitStatus::Exited(status) => Ok(status),
            WaitStatus::Killed { signal, .. } => bail!("the tracer process was killed by {}", signal_name(signal)),
            other => bail!("the tracer process ended unexpectedly: {other:?}"),
        },
    }
}

/// Sets up the newly forked child that is to be the tracer: its own process group, its signal mask and its limit on
/// open files. Returns a signalfd for the `relayed` signals, for when one is sent straight to the tracer rather than
/// passed on by its parent.
fn set_up_tracer(socket: &UnixStream, relayed: &SigSet) -> Result<SignalFd> {
    unistd::setpgid(Pid::this(), Pid::this())?;
    SigSet::from_iter([Signal::SIGCHLD, Signal::SIGPIPE, Signal::SIGXFSZ]).thread_block()?;
    // Every traced process costs descriptors, so take as many as are allowed.
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
    socket.set_nonblocking(true)?;
    Ok(signal_fd(relayed)?)
}

/// Opens a descriptor from which the blocked `signals` can be read without waiting.
pub fn signal_fd(signals: &SigSet) -> nix::Result<SignalFd> {
    SignalFd::with_flags(signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
}

/// Closes this process's copies of stdin and stdout, so that the other end of a pipe notices when the target closes its
/// own.
pub fn release_stdio() -> Result<()> {
    // If `/dev/null` cannot be opened, stdin and stdout stay open here. The only harm is that the other end of a pipe
    // notices later that the program has closed it.
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        unistd::dup2_stdin(&null)?;
        unistd::dup2_stdout(&null)?;
    }
    Ok(())
}

/// Sleeps until one of `fds` can be read or has closed, and says for each whether it can. At the `deadline`, all the
/// answers are false.
fn readable(fds: &[BorrowedFd], deadline: Option<Instant>) -> nix::Result<Vec<bool>> {
    let mut polled: Vec<_> = fds.iter().map(|&fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    let timeout = || deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()).into());
    loop {
        match ppoll(&mut polled, timeout(), None) {
            Err(Errno::EINTR) => {}
            result => return result.map(|_| polled.iter().map(|fd| fd.any().unwrap_or(true)).collect()),
        }
    }
}
