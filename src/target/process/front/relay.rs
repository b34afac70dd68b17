//! The loop of the front process, which passes signals and keys on to the tracer.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal, raise};
use nix::unistd;

use super::protocol::{ToFront, ToTracer};
use super::sentinel::Sentinel;
use super::{JOB_CONTROL, readable, signal_fd};
use crate::target::process::Pid;

/// Why the front process, the `monitor` that the user started, has left its loop of relaying signals to the tracer.
pub enum Ending {
    /// The tracer has closed its socket, and so is ending.
    Closed,
    /// The tracer has reported this exit status for the run. It stays alive in the background, so its parent exits
    /// without waiting for it.
    Finished(i32),
    /// The tracer could not start, for this reason.
    SetupFailed(String),
}

/// Whether the tracer has launched a program, and whether it still traces it. That decides whether the tracer's parent,
/// which is in the same shell job as the program, stops at once at a signal such as `SIGTSTP`.
#[derive(Clone, Copy)]
enum LaunchedTarget {
    None,
    Traced,
    Detached,
}

/// Relays the `handled` signals, which must be blocked, to the tracer at the other end of `socket`.
pub fn run(socket: &UnixStream, handled: &SigSet, sentinel: &mut Sentinel) -> Result<Ending> {
    let signals = signal_fd(handled)?;
    let leads_session = unistd::getsid(None) == Ok(Pid::this());
    let mut target = LaunchedTarget::None;
    loop {
        if readable(&[socket.as_fd(), signals.as_fd()], None)?[0] {
            match ToFront::receive(socket) {
                Some(ToFront::Launched) => target = LaunchedTarget::Traced,
                Some(ToFront::Detached) => target = LaunchedTarget::Detached,
                Some(ToFront::ReadKeys) => relay_keys(socket),
                Some(ToFront::Finished(status)) => return Ok(Ending::Finished(status.into())),
                Some(ToFront::SetupFailed(reason)) => return Ok(Ending::SetupFailed(reason)),
                None => return Ok(Ending::Closed),
            }
        }
        while let Some(info) = signals.read_signal()? {
            let signal = info.ssi_signo as i32;
            // A terminal signals its whole foreground group, except that a hangup goes to the session's leader alone.
            let from_terminal = info.ssi_code == libc::SI_KERNEL && !(signal == libc::SIGHUP && leads_session);
            if let Some(stop) = JOB_CONTROL.into_iter().find(|&known| known as i32 == signal) {
                if stops_front(stop, from_terminal, target) {
                    stop_with(stop)?;
                }
            } else {
                let to_group = sentinel.also_got(signal) || from_terminal;
                let sender = Pid::from_raw(info.ssi_pid as i32);
                ToTracer::send([ToTracer::Signal { signal, to_group, sender }], socket);
            }
        }
    }
}

/// Whether a job-control signal stops the front process, the `monitor` that the shell started, at once. A traced
/// program gets its own copy of the terminal's signals, and may handle them, so then the tracer stops the front process
/// only if the program really stops.
fn stops_front(signal: Signal, from_terminal: bool, target: LaunchedTarget) -> bool {
    match target {
        LaunchedTarget::None => true,
        LaunchedTarget::Traced => !from_terminal,
        LaunchedTarget::Detached => !from_terminal || signal == Signal::SIGTSTP,
    }
}

/// Lets `signal`, which is blocked, stop this process. Returns once the process has been continued.
fn stop_with(signal: Signal) -> nix::Result<()> {
    raise(signal)?;
    SigSet::from(signal).thread_unblock()?;
    SigSet::from(signal).thread_block()
}

/// Sends the tracer what has been typed, and never waits for more. In the background the read fails, since `SIGTTIN` is
/// blocked, and nothing is sent.
fn relay_keys(socket: &UnixStream) {
    let mut typed = [0; 256];
    if let Ok(mut terminal) = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/tty")
        && let Ok(length) = terminal.read(&mut typed)
    {
        ToTracer::send(typed[..length].iter().copied().map(ToTracer::Key), socket);
    }
}
