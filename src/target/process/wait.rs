//! Waiting for tracees, and for everything else that the event loop must hear of.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::sys::ptrace;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use nix::sys::time::TimeSpec;

use super::front::signal_fd;
use super::{Errno, Front, Message, Pid, proc, thread};

/// Waking a sleeping tracer costs more than the rest of a breakpoint, so it looks for the next stop this long first.
const SPIN: Duration = Duration::from_micros(40);
/// After spins that found nothing, up to this many waits go straight to sleep.
const MAX_BACKOFF: u32 = 256;
/// The longest that a flood of stops may keep messages and descriptors waiting.
const FAIRNESS: Duration = Duration::from_millis(2);
/// How often a wait for one thread checks that it has not become a zombie leader, which reports nothing.
const ZOMBIE_CHECK: Duration = Duration::from_millis(20);

/// Why a thread stopped or ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It is about to receive this signal, and does if it is resumed with it.
    Signal(i32),
    /// Job control stopped it with this signal. `thread::listen` leaves it so.
    GroupStop(i32),
    /// We interrupted it, it is new, or `SIGCONT` reached its process.
    Interrupt,
    /// It is entering or leaving a system call.
    Syscall,
    /// It made this task, which is usually a thread.
    Clone(Pid),
    Fork(Pid),
    Vfork(Pid),
    /// It runs a new program and is now the leader. Its id was `former`.
    Exec {
        former: Pid,
    },
    /// It is about to end with this raw wait status. Its memory is intact.
    Exiting(i32),
    Exited(i32),
    Killed {
        signal: i32,
        core_dumped: bool,
    },
}

impl Status {
    /// Decodes the status of a thread that has ended, such as the one in [`Status::Exiting`].
    pub fn of_end(raw: i32) -> Status {
        if libc::WIFEXITED(raw) {
            Status::Exited(libc::WEXITSTATUS(raw))
        } else {
            Status::Killed { signal: libc::WTERMSIG(raw), core_dumped: libc::WCOREDUMP(raw) }
        }
    }

    /// `code` is a signal, with an event in its second byte. Fails if the thread has been killed out of that stop.
    fn of_stop(tid: Pid, code: i32) -> nix::Result<Status> {
        let (signal, event) = (code & 0xff, code >> 8);
        let message = || ptrace::getevent(tid).map(|message| message as i32);
        let task = || {
            let task = message()?;
            // A kill moves the thread on to its exit stop, whose message is not a task.
            if ptrace::getsiginfo(tid)?.si_code == code { Ok(Pid::from_raw(task)) } else { Err(Errno::ESRCH) }
        };
        Ok(match event {
            0 if signal == SYSCALL_STOP => Status::Syscall,
            0 => Status::Signal(signal),
            libc::PTRACE_EVENT_CLONE => Status::Clone(task()?),
            libc::PTRACE_EVENT_FORK => Status::Fork(task()?),
            libc::PTRACE_EVENT_VFORK => Status::Vfork(task()?),
            libc::PTRACE_EVENT_EXEC => Status::Exec { former: task()? },
            libc::PTRACE_EVENT_EXIT => Status::Exiting(message()?),
            _ if signal == libc::SIGTRAP => Status::Interrupt,
            _ => Status::GroupStop(signal),
        })
    }

    /// Whether the thread has ended or is about to.
    pub fn is_end(self) -> bool {
        matches!(self, Status::Exiting(_) | Status::Exited(_) | Status::Killed { .. })
    }
}

pub(super) const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The end of a child that is not traced, such as the debugger, comes this way too.
    Thread(Pid, Status),
    Front(Message),
    /// The extra descriptor can be read, or has closed.
    Readable,
    Deadline,
}

/// The event loop's one source of events.
pub struct Waiter {
    front: Front,
    child_signals: SignalFd,
    last_poll: Instant,
    backoff: u32,
    waits_until_spin: u32,
}

impl Waiter {
    pub fn new(front: &Front) -> nix::Result<Waiter> {
        let child_signals = signal_fd(&Signal::SIGCHLD.into())?;
        Ok(Waiter { front: front.clone(), child_signals, last_poll: Instant::now(), backoff: 0, waits_until_spin: 0 })
    }

    /// Blocks until something happens. A deadline that has passed comes before any thread's status.
    pub fn next(&mut self, extra: Option<BorrowedFd>, deadline: Option<Instant>) -> nix::Result<Event> {
        let mut may_spin = true;
        loop {
            if let Some(message) = self.front.take_message() {
                return Ok(Event::Front(message));
            }
            let now = Instant::now();
            if deadline.is_some_and(|deadline| deadline <= now) {
                return Ok(Event::Deadline);
            }
            let poll_is_due = now - self.last_poll > FAIRNESS;
            if !poll_is_due {
                let found = if std::mem::take(&mut may_spin) { self.spin(now)? } else { take_status(ANY)? };
                if let Some((tid, status)) = found {
                    return Ok(Event::Thread(tid, status));
                }
            }
            let fds: Vec<_> = std::iter::once(self.child_signals.as_fd()).chain(extra).collect();
            let ready = self.front.poll(&fds, if poll_is_due { Some(now) } else { deadline })?;
            if ready[0] {
                self.child_signals.read_signal()?;
            }
            self.last_poll = Instant::now();
            if ready.get(1) == Some(&true) {
                return Ok(Event::Readable);
            }
        }
    }

    /// Spinning is wasted when stops are rare, and harmful when the tracee needs this processor, so failures back off.
    fn spin(&mut self, start: Instant) -> nix::Result<Option<(Pid, Status)>> {
        let found = take_status(ANY)?;
        if found.is_some() || self.waits_until_spin > 0 {
            self.waits_until_spin = self.waits_until_spin.saturating_sub(1);
            return Ok(found);
        }
        while start.elapsed() < SPIN {
            if let Some(found) = take_status(ANY)? {
                self.backoff /= 2;
                return Ok(Some(found));
            }
        }
        self.waits_until_spin = self.backoff;
        self.backoff = (self.backoff * 2 + 1).min(MAX_BACKOFF);
        Ok(None)
    }
}

const ANY: Pid = Pid::from_raw(-1);

fn waitpid(which: Pid, flags: i32) -> nix::Result<(Pid, i32)> {
    let mut raw = 0;
    // SAFETY: `raw` outlives the call. nix's wrapper loses the stops of real-time signals.
    let tid = Errno::result(unsafe { libc::waitpid(which.as_raw(), &mut raw, flags | libc::__WALL) })?;
    Ok((Pid::from_raw(tid), raw))
}

fn take_status(which: Pid) -> nix::Result<Option<(Pid, Status)>> {
    loop {
        match waitpid(which, libc::WNOHANG) {
            Err(Errno::ECHILD) => return Ok(None),
            Err(error) => return Err(error),
            Ok((tid, _)) if tid.as_raw() == 0 => return Ok(None),
            Ok((tid, raw)) if !libc::WIFSTOPPED(raw) => return Ok(Some((tid, Status::of_end(raw)))),
            Ok((tid, raw)) => match Status::of_stop(tid, raw >> 8) {
                Err(Errno::ESRCH) => {}
                status => return Ok(Some((tid, status?))),
            },
        }
    }
}

/// Waits for a child that is not traced to end.
pub(super) fn reap(child: Pid) -> nix::Result<Status> {
    waitpid(child, 0).map(|(_, raw)| Status::of_end(raw))
}

/// Blocks until this thread stops or ends. Fails with `ESRCH` if it never will: it is not ours, or it is a leader that
/// has exited before its threads.
pub fn wait_for(tid: Pid) -> nix::Result<Status> {
    wait_until(tid, || Ok(take_status(tid)?.map(|(_, status)| status)))
}

/// The stop that a thread is in, whether or not its status has been collected.
pub fn current_stop(tid: Pid) -> nix::Result<Status> {
    let info = thread::signal_info(tid)?;
    Status::of_stop(tid, if info.is_signal_stop() { info.signal() } else { info.code() })
}

/// Waits for a stop and leaves its status to be collected. Fails with `ESRCH` if the thread ends instead.
pub(super) fn peek_stop(tid: Pid) -> nix::Result<Status> {
    let status = wait_until(tid, || {
        let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
        // SAFETY: zeroes are a valid `siginfo_t`, and the fields read are those that `waitid` fills.
        let (result, found, why, code) = unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let result = libc::waitid(libc::P_PID, tid.as_raw() as libc::id_t, &mut info, flags);
            (result, info.si_pid() != 0, info.si_code, info.si_status())
        };
        match (result, found, why) {
            (0, false, _) => Ok(None),
            (0, true, libc::CLD_TRAPPED) => Status::of_stop(tid, code).map(Some),
            _ => Err(Errno::ESRCH),
        }
    })?;
    // An exec here is another thread's, which has taken this one's id.
    if status.is_end() || matches!(status, Status::Exec { .. }) { Err(Errno::ESRCH) } else { Ok(status) }
}

/// Like [`wait_for`], but if the thread ends it fails with `ESRCH` and leaves that news for the [`Waiter`].
pub(super) fn next_stop(tid: Pid) -> nix::Result<Status> {
    // Resuming a thread discards its status too, but a caller may leave it stopped.
    let status = peek_stop(tid)?;
    collect_stop(tid)?;
    Ok(status)
}

/// Discards the status that [`peek_stop`] saw.
fn collect_stop(tid: Pid) -> nix::Result<()> {
    // SAFETY: zeroes are a valid `siginfo_t`, and `si_status` is a field that `waitid` fills.
    let code = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_PID, tid.as_raw() as libc::id_t, &mut info, libc::WSTOPPED | libc::WNOHANG | libc::__WALL);
        info.si_status()
    };
    if code >> 8 == libc::PTRACE_EVENT_EXIT {
        // It was killed since the peek. Nobody else will hear of this stop, so let it go on to its end.
        ptrace::cont(tid, None)?;
        return Err(Errno::ESRCH);
    }
    Ok(())
}

fn wait_until(tid: Pid, look: impl Fn() -> nix::Result<Option<Status>>) -> nix::Result<Status> {
    let child_signal = SigSet::from(Signal::SIGCHLD);
    let mut check_at = Instant::now() + ZOMBIE_CHECK;
    loop {
        if let Some(status) = look()? {
            return Ok(status);
        }
        if Instant::now() >= check_at {
            if !proc::status(tid).is_ok_and(|status| !status.is_zombie() && status.tracer == Some(Pid::this())) {
                return look()?.ok_or(Errno::ESRCH);
            }
            check_at = Instant::now() + ZOMBIE_CHECK;
        }
        // SAFETY: both pointers outlive the call. The waiter looks for statuses before it sleeps, so it does not miss
        // the signal that is taken here.
        unsafe {
            libc::sigtimedwait(child_signal.as_ref(), std::ptr::null_mut(), TimeSpec::from(ZOMBIE_CHECK).as_ref())
        };
    }
}
