//! The tracer's handle on the front process.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Instant;

use nix::sys::signalfd::SignalFd;
use nix::unistd;

use super::protocol::{ToFront, ToTracer};
use super::readable;
use crate::target::process::{Pid, proc, signal_bit, thread};

/// Something that has happened to `monitor` itself, and that the tracer's event loop must act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrontMessage {
    /// A signal that by default ends a process was sent to the tracer, or to its parent, the front process that the
    /// user started.
    Signal {
        signal: i32,
        /// Whether the signal was sent to the whole process group of the `monitor` that the user started, as by Ctrl-C.
        /// A program that `monitor` launched is in that group, and so has got the signal too.
        to_group: bool,
        /// The process that sent the signal, or 0 for the kernel.
        sender: Pid,
    },
    /// The front process, which is the tracer's parent and the `monitor` that the user started, has died. This message
    /// comes once.
    Died,
}

/// The tracer's handle on its parent, the front process, which the user started and which relays signals and keys to
/// it. All clones share one queue of messages.
#[derive(Clone)]
pub struct FrontProcess(Rc<Link>);

struct Link {
    pid: Pid,
    sentinel: Pid,
    group: Pid,
    socket: UnixStream,
    /// A signalfd for the signals that are sent directly to the tracer, rather than relayed by its parent.
    own_signals: SignalFd,
    inbox: RefCell<VecDeque<FrontMessage>>,
    keys: RefCell<Vec<u8>>,
    dead: Cell<bool>,
    launched: Cell<bool>,
}

impl FrontProcess {
    pub(super) fn new(pid: Pid, sentinel: Pid, group: Pid, socket: UnixStream, own_signals: SignalFd) -> FrontProcess {
        FrontProcess(Rc::new(Link {
            pid,
            sentinel,
            group,
            socket,
            own_signals,
            inbox: RefCell::default(),
            keys: RefCell::default(),
            dead: false.into(),
            launched: false.into(),
        }))
    }

    pub fn pid(&self) -> Pid {
        self.0.pid
    }

    /// Whether `pid` is one of the three processes of this `monitor`.
    pub fn is_own_process(&self, pid: Pid) -> bool {
        [self.0.pid, self.0.sentinel, Pid::this()].contains(&pid)
    }

    /// The process group of the `monitor` process that the user started. A program that the tracer launches joins that
    /// group, so that the shell treats the two as one job.
    pub fn group(&self) -> Pid {
        self.0.group
    }

    /// Stops the front process, the `monitor` that the shell started, with the `signal` that stopped the launched
    /// program, so that the shell sees its job stop.
    pub fn stop(&self, signal: i32) {
        // The tracer's parent, which the shell waits for, discards a stop signal that comes from the terminal, such as
        // Ctrl-Z's `SIGTSTP`. If that signal is still pending there, the one sent here would merge with it and be
        // discarded too, so `SIGSTOP` is sent instead.
        let would_merge = proc::status(self.pid()).is_ok_and(|front| front.shared_pending & signal_bit(signal) != 0);
        self.signal(if would_merge { libc::SIGSTOP } else { signal });
    }

    /// Sends `signal` to the front process, the tracer's parent, unless it has died, after which its id may be another
    /// process's.
    fn signal(&self, signal: i32) {
        if unistd::getppid() == self.pid() {
            let _ = thread::kill(self.pid(), signal);
        }
    }

    /// Sends `SIGCONT` to the `monitor` process that the shell started. That process stops along with the launched
    /// program, so it must be woken when someone continues only the program.
    pub fn resume(&self) {
        self.signal(libc::SIGCONT);
    }

    /// Leaves Ctrl-Z for the launched program to handle. From now on the `monitor` process that the shell started does
    /// not stop at Ctrl-Z, but only when [`FrontProcess::stop`] says that the program has stopped.
    pub(crate) fn leave_job_control_to_program(&self) {
        self.0.launched.set(true);
        ToFront::Launched.send(&self.0.socket);
    }

    /// Makes the `monitor` process that the shell started stop at Ctrl-Z again. This is needed after a detach, when the
    /// tracer no longer hears that the program has stopped.
    pub fn take_back_job_control(&self) {
        ToFront::Detached.send(&self.0.socket);
    }

    /// Lets the `monitor` process that the shell waits for exit with `status`, while its child, the tracer, goes on.
    /// The tracer closes its copy of stderr, the last of the streams that it shares with the shell.
    pub fn finish(&self, status: i32) {
        if let Ok(null) = File::options().write(true).open("/dev/null") {
            let _ = unistd::dup2_stderr(&null);
        }
        ToFront::Finished(status as u8).send(&self.0.socket);
    }

    /// Asks the tracer's parent to read what has been typed at the terminal. The tracer cannot do that itself, because
    /// it is in a background process group.
    pub fn ask_for_keys(&self) {
        ToFront::ReadKeys.send(&self.0.socket);
    }

    /// The bytes typed at the terminal that the tracer's parent has read and passed on since the last call.
    pub fn take_keys(&self) -> Vec<u8> {
        self.0.keys.take()
    }

    pub(crate) fn take_message(&self) -> Option<FrontMessage> {
        self.0.inbox.borrow_mut().pop_front()
    }

    /// Whether the tracer launched the target, rather than attached to it.
    pub fn has_launched(&self) -> bool {
        self.0.launched.get()
    }

    /// Whether the tracer's parent, the `monitor` that the user started, has died, or one of `signals` is waiting in
    /// the queue of messages for the event loop.
    pub fn is_dead_or_got(&self, signals: &[i32]) -> bool {
        let matches =
            |message: &FrontMessage| matches!(message, FrontMessage::Signal { signal, .. } if signals.contains(signal));
        self.0.dead.get() || self.0.inbox.borrow().iter().any(matches)
    }

    /// Sleeps until a message arrives, one of `fds` can be read or the `deadline` passes, and says for each of `fds`
    /// whether it can be read. Messages are queued for the event loop.
    pub fn poll(&self, fds: &[BorrowedFd], deadline: Option<Instant>) -> nix::Result<Vec<bool>> {
        let mut all = fds.to_vec();
        all.push(self.0.own_signals.as_fd());
        if !self.0.dead.get() {
            all.push(self.0.socket.as_fd());
        }
        let mut ready = readable(&all, deadline)?;
        if ready.split_off(fds.len()).contains(&true) {
            self.receive()?;
        }
        Ok(ready)
    }

    /// Reads, without blocking, the signals that were sent to the tracer, and the signals and typed keys that its
    /// parent has relayed, and queues them.
    fn receive(&self) -> nix::Result<()> {
        let mut inbox = self.0.inbox.borrow_mut();
        while let Some(info) = self.0.own_signals.read_signal()? {
            let sender = Pid::from_raw(info.ssi_pid as i32);
            inbox.push_back(FrontMessage::Signal { signal: info.ssi_signo as i32, to_group: false, sender });
        }
        while !self.0.dead.get() {
            match ToTracer::receive(&self.0.socket) {
                Ok(ToTracer::Key(key)) => self.0.keys.borrow_mut().push(key),
                Ok(ToTracer::Signal { signal, to_group, sender }) => {
                    inbox.push_back(FrontMessage::Signal { signal, to_group, sender });
                }
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => break,
                Err(_) => {
                    self.0.dead.set(true);
                    inbox.push_back(FrontMessage::Died);
                }
            }
        }
        Ok(())
    }
}
