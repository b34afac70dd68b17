//! Waiting for a traced thread to stop or end, and decoding why it did.

use std::time::{Duration, Instant};

use anyhow::ensure;
use nix::sys::ptrace;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::time::TimeSpec;

use crate::target::process::signals::SYSCALL_STOP;
use crate::target::process::{Errno, Pid, proc, thread};

/// How often a wait for one thread checks that the thread has not become a zombie leader, which reports no status.
const ZOMBIE_CHECK: Duration = Duration::from_millis(20);
/// What `PTRACE_GETEVENTMSG` gives at the entry of a system call.
const SYSCALL_ENTRY: i64 = 1;

/// Why a thread stopped or ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitStatus {
    /// The thread is about to receive this signal. It does so only if it is resumed with the signal.
    Signal(i32),
    /// Job control has stopped the thread with this signal. `thread::listen` leaves it stopped.
    GroupStop(i32),
    /// The tracer has interrupted the thread, or the thread is new, or `SIGCONT` has reached its process.
    Interrupt,
    /// The thread is entering or leaving a system call.
    Syscall,
    /// The thread has made this task with `clone`. The task is usually another thread.
    Clone(Pid),
    Fork(Pid),
    Vfork(Pid),
    /// The thread runs a new program, and is now its process's leader. Before, its id was `former`.
    Exec {
        former: Pid,
    },
    /// The thread is about to end with this raw wait status. Its memory is still intact.
    Exiting(i32),
    Exited(i32),
    Killed {
        signal: i32,
        core_dumped: bool,
    },
}

impl WaitStatus {
    /// Decodes the status of a thread that has ended, such as the one in [`WaitStatus::Exiting`].
    pub fn of_end(raw: i32) -> WaitStatus {
        if libc::WIFEXITED(raw) {
            WaitStatus::Exited(libc::WEXITSTATUS(raw))
        } else {
            WaitStatus::Killed { signal: libc::WTERMSIG(raw), core_dumped: libc::WCOREDUMP(raw) }
        }
    }

    /// Decodes a stop, whose `code` is `event << 8 | signal`. Fails if the thread has been killed out of that stop.
    fn of_stop(tid: Pid, code: i32) -> nix::Result<WaitStatus> {
        let signal = code & 0xff;
        let event = code >> 8;
        let message = || ptrace::getevent(tid).map(|message| message as i32);
        let task = || {
            let task = message()?;
            // If the thread has been killed meanwhile, it has moved on to its exit stop, and the event message is an
            // exit status rather than the new task's id. So check that it is still in the same stop.
            if ptrace::getsiginfo(tid)?.si_code == code { Ok(Pid::from_raw(task)) } else { Err(Errno::ESRCH) }
        };
        Ok(match event {
            0 if signal == SYSCALL_STOP => WaitStatus::Syscall,
            0 => WaitStatus::Signal(signal),
            libc::PTRACE_EVENT_CLONE => WaitStatus::Clone(task()?),
            libc::PTRACE_EVENT_FORK => WaitStatus::Fork(task()?),
            libc::PTRACE_EVENT_VFORK => WaitStatus::Vfork(task()?),
            libc::PTRACE_EVENT_EXEC => WaitStatus::Exec { former: task()? },
            libc::PTRACE_EVENT_EXIT => WaitStatus::Exiting(message()?),
            _ if signal == libc::SIGTRAP => WaitStatus::Interrupt,
            _ => WaitStatus::GroupStop(signal),
        })
    }

    /// Whether the thread has ended or is about to.
    pub fn is_end(self) -> bool {
        matches!(self, WaitStatus::Exiting(_) | WaitStatus::Exited(_) | WaitStatus::Killed { .. })
    }
}

/// Passed to [`take_status`] in place of a thread's id, this asks for the status of any thread or child.
pub const ANY: Pid = Pid::from_raw(-1);

fn waitpid(which: Pid, flags: i32) -> nix::Result<(Pid, i32)> {
    let mut raw = 0;
    // SAFETY: `raw` outlives the call. nix's wrapper loses the stops of real-time signals.
    let tid = Errno::result(unsafe { libc::waitpid(which.as_raw(), &mut raw, flags | libc::__WALL) })?;
    Ok((Pid::from_raw(tid), raw))
}

/// Collects a wait status of the thread `which`, or of any thread for `ANY`, without blocking. A ptrace stop is skipped
/// if the thread has been killed since, so that the stop's details can no longer be read.
pub fn take_status(which: Pid) -> nix::Result<Option<(Pid, WaitStatus)>> {
    loop {
        match waitpid(which, libc::WNOHANG) {
            Err(Errno::ECHILD) => return Ok(None),
            Err(error) => return Err(error),
            Ok((tid, _)) if tid.as_raw() == 0 => return Ok(None),
            Ok((tid, raw)) if !libc::WIFSTOPPED(raw) => return Ok(Some((tid, WaitStatus::of_end(raw)))),
            Ok((tid, raw)) => match WaitStatus::of_stop(tid, raw >> 8) {
                Err(Errno::ESRCH) => {}
                status => return Ok(Some((tid, status?))),
            },
        }
    }
}

/// Waits for a child that is not traced to end.
pub fn reap(child: Pid) -> nix::Result<WaitStatus> {
    waitpid(child, 0).map(|(_, raw)| WaitStatus::of_end(raw))
}

/// Blocks until the thread `tid` stops or ends. Fails with `ESRCH` if it never will report either: when the tracer does
/// not trace it, or when it is a leader that has exited before the other threads of its process.
pub fn wait_for(tid: Pid) -> nix::Result<WaitStatus> {
    wait_until(tid, || Ok(take_status(tid)?.map(|(_, status)| status)))
}

/// The stop that a thread is in, whether or not its status has been collected.
pub fn current_stop(tid: Pid) -> nix::Result<WaitStatus> {
    let info = thread::signal_info(tid)?;
    WaitStatus::of_stop(tid, if info.is_signal_stop() { info.signal() } else { info.code() })
}

/// Whether a stopped thread is about to make a system call, as opposed to having made it.
pub fn is_at_syscall_entry(tid: Pid) -> anyhow::Result<bool> {
    Ok(thread::signal_info(tid)?.is_syscall_stop() && ptrace::getevent(tid)? == SYSCALL_ENTRY)
}

/// Runs a thread to the end of the system call that it is in, where its registers are those that the program will see.
/// The thread must be at the entry of the call, or at an exec, fork or clone event.
pub fn leave_syscall(tid: Pid) -> anyhow::Result<()> {
    thread::syscall(tid, 0)?;
    let status = next_stop(tid)?;
    ensure!(status == WaitStatus::Syscall, "thread {tid} did not finish its system call: {status:?}");
    Ok(())
}

/// Waits for a stop and leaves its status to be collected. Fails with `ESRCH` if the thread ends instead.
pub fn peek_stop(tid: Pid) -> nix::Result<WaitStatus> {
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
            (0, true, libc::CLD_TRAPPED) => WaitStatus::of_stop(tid, code).map(Some),
            _ => Err(Errno::ESRCH),
        }
    })?;
    // An exec event means that another thread has executed a program, which ended this thread and took over its id.
    if status.is_end() || matches!(status, WaitStatus::Exec { .. }) { Err(Errno::ESRCH) } else { Ok(status) }
}

/// Waits for a stop and collects its status. If the thread ends instead, this fails with `ESRCH`, and leaves the status
/// for the tracer's event loop to collect.
pub fn next_stop(tid: Pid) -> nix::Result<WaitStatus> {
    // The wait status is collected here. Resuming the thread would discard it too, but the caller may leave the thread
    // stopped.
    let status = peek_stop(tid)?;
    collect_stop(tid)?;
    Ok(status)
}

/// Collects and drops the wait status that [`peek_stop`] saw but left pending, so that a later wait does not report
/// that stop again.
fn collect_stop(tid: Pid) -> nix::Result<()> {
    // SAFETY: zeroes are a valid `siginfo_t`, and `si_status` is a field that `waitid` fills.
    let code = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_PID, tid.as_raw() as libc::id_t, &mut info, libc::WSTOPPED | libc::WNOHANG | libc::__WALL);
        info.si_status()
    };
    if code >> 8 == libc::PTRACE_EVENT_EXIT {
        // The thread was killed after `peek_stop`, so the status just collected is that of its exit stop. Nobody else
        // will hear of that stop now, so let the thread go on to its end.
        ptrace::cont(tid, None)?;
        return Err(Errno::ESRCH);
    }
    Ok(())
}

/// Blocks until `look`, which polls for a wait status of the thread `tid`, finds one. It is called again after each
/// `SIGCHLD`. Fails with `ESRCH` once the thread is a zombie or no longer traced, and so will report nothing more.
fn wait_until(tid: Pid, look: impl Fn() -> nix::Result<Option<WaitStatus>>) -> nix::Result<WaitStatus> {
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
        // SAFETY: both pointers outlive the call. Consuming a `SIGCHLD` here hides no stop from the tracer's event
        // loop, because that polls `waitpid` before it sleeps.
        unsafe {
            libc::sigtimedwait(child_signal.as_ref(), std::ptr::null_mut(), TimeSpec::from(ZOMBIE_CHECK).as_ref())
        };
    }
}
