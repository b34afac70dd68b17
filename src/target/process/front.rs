//! The two processes of `monitor`.
//!
//! A tracer that dies leaves its breakpoints behind, and they kill the program. So the process that users see and kill
//! is a thin *front*. The *tracer* is its child, in a process group of its own, and cleans up when the front goes.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{self, ForkResult};

use super::wait::reap;
use super::witness::Witness;
use super::{Errno, Pid, Status, proc, signal_bit, signal_name, startup, thread};

/// These are about the front's own running, or do nothing by default. All others are relayed, real-time ones too.
const NOT_RELAYED: [Signal; 12] = {
    use Signal::*;
    [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS, SIGABRT, SIGPIPE, SIGCHLD, SIGCONT, SIGURG, SIGWINCH]
};
const JOB_CONTROL: [Signal; 3] = [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU];
const PANIC_STATUS: i32 = 125;
/// What the tracer tells the front about the program.
const LAUNCHED: u8 = 0;
const LET_GO: u8 = 1;
/// The tracer asks for what has been typed. Each byte comes back in a record of this signal.
const READ_KEYS: u8 = 2;
const KEY: u8 = 0;
/// The run is over, though the tracer is not. The next byte is the exit status.
const FINISHED: u8 = 3;

/// A relayed signal on the wire: its number, whether its whole group got it, and four bytes of sender.
type Record = [u8; 6];

/// News from the front.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    /// A signal that would have ended it was sent to the front or to the tracer.
    Signal {
        signal: i32,
        /// It was sent to the front's whole group, so a launched program has its own copy.
        to_group: bool,
        /// 0 for the kernel.
        sender: Pid,
    },
    /// The front is dead. Comes once.
    Died,
}

/// The tracer's handle on the front. Clones share their messages.
#[derive(Clone)]
pub struct Front(Rc<Link>);

struct Link {
    pid: Pid,
    group: Pid,
    socket: UnixStream,
    own_signals: SignalFd,
    inbox: RefCell<VecDeque<Message>>,
    keys: RefCell<Vec<u8>>,
    dead: Cell<bool>,
    launched: Cell<bool>,
}

/// Runs `tracer` in a child process and returns, in the front only, the status that it gave. Call it while the process
/// has one thread.
pub fn split(tracer: impl FnOnce(Front) -> i32) -> Result<i32> {
    let (pid, group) = (Pid::this(), unistd::getpgrp());
    let mut handled = SigSet::all();
    // A blocked signal is queued even if it is ignored, which would defeat `nohup`.
    let ignored = startup::is_ignored(Signal::SIGHUP).then_some(Signal::SIGHUP);
    NOT_RELAYED.into_iter().chain(ignored).for_each(|signal| handled.remove(signal));
    let mut relayed = handled;
    JOB_CONTROL.into_iter().chain([Signal::SIGXFSZ]).for_each(|signal| relayed.remove(signal));
    handled.thread_block()?;
    startup::set_ignored(Signal::SIGCHLD, false);
    let mut witness = Witness::start()?;
    let (front_end, tracer_end) = UnixStream::pair().context("cannot create a socket for the tracer")?;
    // SAFETY: the process has one thread, so the child inherits no lock that is held.
    match unsafe { unistd::fork() }.context("cannot start the tracer process")? {
        ForkResult::Parent { child } => {
            drop(tracer_end);
            release_stdio()?;
            let early_status = relay(&front_end, &handled, &mut witness)?;
            witness.dismiss();
            if let Some(status) = early_status {
                return Ok(status);
            }
            match reap(child)? {
                Status::Exited(status) => Ok(status),
                Status::Killed { signal, .. } => bail!("the tracer process was killed by {}", signal_name(signal)),
                other => bail!("the tracer process ended unexpectedly: {other:?}"),
            }
        }
        ForkResult::Child => {
            drop((front_end, witness));
            let run = || match become_tracer(pid, group, tracer_end, &relayed) {
                Ok(front) => tracer(front),
                Err(error) => {
                    let _ = writeln!(std::io::stderr(), "monitor: cannot set up the tracer process: {error:#}");
                    PANIC_STATUS
                }
            };
            std::process::exit(catch_unwind(AssertUnwindSafe(run)).unwrap_or(PANIC_STATUS))
        }
    }
}

fn become_tracer(pid: Pid, group: Pid, socket: UnixStream, relayed: &SigSet) -> Result<Front> {
    unistd::setpgid(Pid::this(), Pid::this())?;
    SigSet::from_iter([Signal::SIGCHLD, Signal::SIGPIPE, Signal::SIGXFSZ]).thread_block()?;
    // Every traced process costs a descriptor.
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
    socket.set_nonblocking(true)?;
    let own_signals = signal_fd(relayed)?;
    Ok(Front(Rc::new(Link {
        pid,
        group,
        socket,
        own_signals,
        inbox: RefCell::default(),
        keys: RefCell::default(),
        dead: false.into(),
        launched: false.into(),
    })))
}

pub(super) fn signal_fd(signals: &SigSet) -> nix::Result<SignalFd> {
    SignalFd::with_flags(signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
}

/// Lets go of stdin and stdout, so that the other end of a pipe notices when the program closes them.
pub fn release_stdio() -> Result<()> {
    // Without /dev/null they stay open, which only delays that news.
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        unistd::dup2_stdin(&null)?;
        unistd::dup2_stdout(&null)?;
    }
    Ok(())
}

/// The front's whole life: passes signals on until the tracer closes its socket, or gives an exit status.
fn relay(mut socket: &UnixStream, handled: &SigSet, witness: &mut Witness) -> Result<Option<i32>> {
    let signals = signal_fd(handled)?;
    let leads_session = unistd::getsid(None) == Ok(Pid::this());
    let (mut launched, mut is_let_go) = (false, false);
    loop {
        if readable(&[socket.as_fd(), signals.as_fd()], None)?[0] {
            let mut news = [0];
            match socket.read(&mut news) {
                Ok(1) if news == [READ_KEYS] => _ = relay_keys(socket),
                Ok(1) if news == [FINISHED] => return Ok(socket.read_exact(&mut news).ok().map(|()| news[0].into())),
                Ok(1) => (launched, is_let_go) = (true, news == [LET_GO]),
                _ => return Ok(None),
            }
        }
        while let Some(info) = signals.read_signal()? {
            let signal = info.ssi_signo as i32;
            // A terminal that hangs up tells the session's leader alone.
            let from_terminal = info.ssi_code == libc::SI_KERNEL && !(signal == libc::SIGHUP && leads_session);
            let Some(signal) = JOB_CONTROL.into_iter().find(|&known| known as i32 == signal) else {
                let [a, b, c, d] = info.ssi_pid.to_ne_bytes();
                let record: Record = [signal as u8, (witness.also_got(signal) || from_terminal).into(), a, b, c, d];
                // If the tracer has ended, the next read says so.
                let _ = socket.write_all(&record);
                continue;
            };
            if !(launched && from_terminal) || is_let_go && signal == Signal::SIGTSTP {
                raise(signal)?;
                SigSet::from(signal).thread_unblock()?;
                SigSet::from(signal).thread_block()?;
            }
        }
    }
}

/// It never waits. In the background the read fails, since `SIGTTIN` is blocked.
fn relay_keys(mut socket: &UnixStream) -> std::io::Result<()> {
    let mut typed = [0; 256];
    let length = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/tty")?.read(&mut typed)?;
    socket.write_all(typed[..length].iter().map(|&key| [KEY, key, 0, 0, 0, 0]).collect::<Vec<Record>>().as_flattened())
}

/// Sleeps until one of `fds` can be read or has closed, and says which. None has at the deadline.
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

impl Front {
    pub fn pid(&self) -> Pid {
        self.0.pid
    }

    /// The process group of the front, and of a launched program.
    pub fn group(&self) -> Pid {
        self.0.group
    }

    /// Stops the front with the signal that stopped a launched program, so that the shell sees its job stop.
    pub fn stop(&self, signal: i32) {
        // Ours would merge with the terminal's copy if the front has yet to read that, and be ignored with it.
        let would_merge = proc::status(self.pid()).is_ok_and(|front| front.shared_pending & signal_bit(signal) != 0);
        self.signal(if would_merge { libc::SIGSTOP } else { signal });
    }

    fn signal(&self, signal: i32) {
        if unistd::getppid() == self.pid() {
            let _ = thread::kill(self.pid(), signal);
        }
    }

    /// Continues the front, for when a launched program was continued without it.
    pub fn resume(&self) {
        self.signal(libc::SIGCONT);
    }

    /// From now on Ctrl-Z is the program's to handle, and the front stops when [`Front::stop`] says so.
    pub(super) fn leave_job_control_to_program(&self) {
        self.0.launched.set(true);
        let _ = (&self.0.socket).write_all(&[LAUNCHED]);
    }

    /// The front stops at Ctrl-Z again, since nobody hears of the stops of a program that has been let go.
    pub fn take_back_job_control(&self) {
        let _ = (&self.0.socket).write_all(&[LET_GO]);
    }

    /// Lets the front exit with this status while the tracer goes on, and lets go of the last of its streams.
    pub fn finish(&self, status: i32) {
        if let Ok(null) = File::options().write(true).open("/dev/null") {
            let _ = unistd::dup2_stderr(&null);
        }
        let _ = (&self.0.socket).write_all(&[FINISHED, status as u8]);
    }

    /// Has the front read the terminal, which the tracer cannot do from the background.
    pub fn ask_for_keys(&self) {
        let _ = (&self.0.socket).write_all(&[READ_KEYS]);
    }

    /// What the front has read since the last call.
    pub fn take_keys(&self) -> Vec<u8> {
        self.0.keys.take()
    }

    pub(super) fn take_message(&self) -> Option<Message> {
        self.0.inbox.borrow_mut().pop_front()
    }

    /// Whether the program was launched, rather than attached to.
    pub fn has_launched(&self) -> bool {
        self.0.launched.get()
    }

    /// Whether the front is dead, or a message that the waiter has yet to deliver holds one of these signals.
    pub fn is_dead_or_got(&self, signals: &[i32]) -> bool {
        let matches = |message: &Message| matches!(message, Message::Signal { signal, .. } if signals.contains(signal));
        self.0.dead.get() || self.0.inbox.borrow().iter().any(matches)
    }

    /// Sleeps until a message arrives, one of `fds` can be read or the deadline passes, and says which of `fds` can.
    /// Messages are kept for the waiter.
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

    fn receive(&self) -> nix::Result<()> {
        let mut inbox = self.0.inbox.borrow_mut();
        while let Some(info) = self.0.own_signals.read_signal()? {
            let sender = Pid::from_raw(info.ssi_pid as i32);
            inbox.push_back(Message::Signal { signal: info.ssi_signo as i32, to_group: false, sender });
        }
        while !self.0.dead.get() {
            let mut record = Record::default();
            match (&self.0.socket).read_exact(&mut record) {
                Ok(()) if record[0] == KEY => self.0.keys.borrow_mut().push(record[1]),
                Ok(()) => {
                    let [signal, to_group, sender @ ..] = record;
                    let sender = Pid::from_raw(i32::from_ne_bytes(sender));
                    inbox.push_back(Message::Signal { signal: signal.into(), to_group: to_group != 0, sender });
                }
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => break,
                Err(_) => {
                    self.0.dead.set(true);
                    inbox.push_back(Message::Died);
                }
            }
        }
        Ok(())
    }
}
