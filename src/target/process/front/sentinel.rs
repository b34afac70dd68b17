//! Tells a signal that was sent to the front process alone from one that was sent to its whole process group.
//!
//! The tracer must pass the first kind on to a launched target, which has its own copy of the second kind. But the
//! kernel reports both kinds alike. So an idle process, the *signal sentinel*, stands in the group. Nobody has reason
//! to signal it by its id, so whatever it receives was sent to the group.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use nix::sys::signal::SigSet;
use nix::unistd::{self, ForkResult};

use super::{release_stdio, signal_fd};
use crate::target::process::Pid;
use crate::target::process::tracing::wait::reap;

/// A handle on the sentinel, an idle child in `monitor`'s process group. Nobody signals it by its id, so a signal that
/// it has also received must have been sent to the whole group.
pub struct Sentinel {
    pub pid: Pid,
    socket: UnixStream,
}

impl Sentinel {
    /// Forks the sentinel, an idle process that shows which signals were sent to the whole process group. It ends when
    /// every process has dropped its copy of the handle. Call this while the process has one thread.
    pub fn start() -> Result<Sentinel> {
        let (socket, its_end) = UnixStream::pair().context("cannot create a socket")?;
        // SAFETY: the process has one thread, so the child inherits no lock that is held.
        match unsafe { unistd::fork() }.context("cannot start a process")? {
            ForkResult::Parent { child } => Ok(Sentinel { pid: child, socket }),
            ForkResult::Child => {
                drop(socket);
                std::process::exit(answer_queries(its_end).is_err().into())
            }
        }
    }

    /// Whether the idle sentinel process has received `signal` too, which means that it was sent to the whole process
    /// group. The kernel signals a group's youngest member first, so the sentinel has its copy by the time that its
    /// parent asks.
    pub fn also_got(&mut self, signal: i32) -> bool {
        let mut message = [signal as u8];
        self.socket.write_all(&message).and_then(|()| self.socket.read_exact(&mut message)).is_ok() && message == [1]
    }

    /// Ends the idle sentinel process by closing its socket, and reaps it.
    pub fn stop(self) {
        drop(self.socket);
        let _ = reap(self.pid);
    }
}

/// The main loop of the sentinel, the idle process that detects signals to the whole process group. Each query on
/// `socket` is a signal number. The answer is 1 if that signal has arrived, which uses up one arrival, and otherwise 0.
fn answer_queries(mut socket: UnixStream) -> Result<()> {
    SigSet::all().thread_block()?;
    release_stdio()?;
    let signals = signal_fd(&SigSet::all())?;
    let mut got = Vec::new();
    let mut asked = [0];
    while socket.read(&mut asked)? == 1 {
        while let Some(info) = signals.read_signal()? {
            got.push(info.ssi_signo as i32);
        }
        let found = got.iter().position(|&signal| signal == i32::from(asked[0]));
        if let Some(index) = found {
            got.swap_remove(index);
        }
        socket.write_all(&[found.is_some().into()])?;
    }
    Ok(())
}
