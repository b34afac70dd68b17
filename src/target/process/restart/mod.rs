//! Hides the tracer's stops from a thread's system calls.
//!
//! An interrupt wakes a sleeping thread as a signal does, and so does a signal that a traced thread ignores. The kernel
//! restarts most calls by itself. The rest fail with `EINTR`, or return having moved only part of their data. The
//! tracer *follows* such a call: it has the thread make further *attempts* until the call has the result that it would
//! have had.
//!
//! - `timeout` works out what is left of a wait.
//! - `transfer` works out what is left of a read or write.
//! - `descriptor` reads the settings of the thread's sockets and terminals, for both.

mod descriptor;
mod timeout;
mod transfer;

use std::os::unix::fs::FileTypeExt;

use libc::*;

use self::timeout::TimedWait;
use self::transfer::Transfer;
use super::proc::{self, Disposition};
use super::tracing::registers::{INTERRUPTED, RESTART_UNLESS_HANDLED};
use super::tracing::thread::{self, Resume};
use super::tracing::wait::{next_stop, peek_stop};
use super::{Memory, NO_SYSCALL, Pid, Registers, WaitStatus};

const SYS_IO_GETEVENTS: i64 = 208;
/// The kernel's internal result `-ERESTARTSYS`. A tracer sees it when a read or write is interrupted before it has
/// moved any bytes.
const RESTART: u64 = -512i64 as u64;
/// The result `-ERESTART_RESTARTBLOCK`: the kernel has noted what is left of a timed wait, and will go on with it
/// through the system call `restart_syscall`.
const RESUME: u64 = -516i64 as u64;

/// If the stopped thread's system call has just failed with `EINTR`, makes the call start again, with its whole
/// timeout, unless a signal handler runs first. Returns whether it did so.
fn restart_interrupted_call(tid: Pid) -> nix::Result<bool> {
    let registers = thread::registers(tid)?;
    let restarts = registers.rax == INTERRUPTED && can_restart(tid, &registers);
    if restarts {
        thread::set_registers(tid, &Registers { rax: RESTART_UNLESS_HANDLED, ..registers })?;
    }
    Ok(restarts)
}

/// Whether the system call in the registers `call` is one that fails with `EINTR` even when no signal handler runs,
/// such as `epoll_wait`, and can safely be made again.
#[expect(non_upper_case_globals, reason = "libc's names")]
fn can_restart(tid: Pid, call: &Registers) -> bool {
    match call.orig_rax as i64 {
        SYS_epoll_wait | SYS_epoll_pwait | SYS_epoll_pwait2 | SYS_rt_sigtimedwait | SYS_semop | SYS_semtimedop
        | SYS_IO_GETEVENTS | SYS_io_uring_enter | SYS_accept | SYS_accept4 | SYS_connect | SYS_recvfrom
        | SYS_recvmsg | SYS_recvmmsg | SYS_sendto | SYS_sendmsg | SYS_sendmmsg => true,
        SYS_read | SYS_readv | SYS_write | SYS_writev | SYS_sendfile => {
            proc::descriptor(tid, call.rdi as i32).is_none_or(|file| file.file_type().is_socket())
        }
        _ => false,
    }
}

/// Hides from one thread that the tracer has interrupted its system call. The thread is made to retry the call until
/// the timeout is over or all the data has been moved, and so gets the result that it would have had untraced.
///
/// At every ptrace stop, call [`stopped`](Self::stopped) first, then `repair` if the tracer caused the stop, and
/// continue the thread with [`resume`](Self::resume). In between, the thread has the program's registers, so it can be
/// stepped, injected into or detached. Each retry ends in a [`WaitStatus::Syscall`] stop, which also takes the place of
/// a requested interrupt stop. While no call is being retried, a breakpoint costs no extra ptrace request.
#[derive(Default)]
pub struct SyscallRestarter {
    call: Option<Box<FollowedCall>>,
    /// The number of the last interrupted system call that the kernel continued through `restart_syscall`. It is kept
    /// because from then on the thread's registers show only the number of `restart_syscall`.
    resumed: Option<u64>,
    /// The registers with which a system call that the tracer was retrying has really ended, until the thread goes back
    /// to the program. Its byte count may be short because of an error, a timeout or the end of a file. That must not be
    /// taken for a new interruption, even at a later stop, as after steps that the tracer has had the thread run.
    finished: Option<Box<Registers>>,
}

struct FollowedCall {
    /// The thread's registers as the program should see them after the interrupted system call, with the result so far,
    /// such as the total of bytes moved, in rax.
    registers: Registers,
    remainder: Remainder,
    phase: AttemptPhase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum AttemptPhase {
    /// No retry of the interrupted system call is under way, and the thread has the program's registers.
    Idle,
    /// The thread's registers hold the arguments for a retry of the interrupted system call. Its next syscall-exit stop
    /// has the result of that retry.
    Running,
    /// The result of a retry has been added to that of the interrupted system call, but the thread has yet to get the
    /// program's registers back. `is_finished` says that no further retry is needed.
    Ended { is_finished: bool },
}

/// What is left of a system call that the tracer has interrupted: the rest of a timeout, or the rest of a read or
/// write.
enum Remainder {
    Wait(TimedWait),
    /// A transfer on a socket can have a timeout too, after which it returns the count so far.
    Transfer(Transfer, Option<TimedWait>),
}

impl SyscallRestarter {
    /// Takes note of a ptrace stop of the thread. If the thread was retrying an interrupted system call, the retry's
    /// result is recorded, and the thread gets the program's registers back.
    pub fn stopped(&mut self, tid: Pid, status: WaitStatus) -> nix::Result<()> {
        // A `SIGTRAP` never interrupts a system call, so this most frequent kind of stop is spared a read of the
        // registers.
        if status != WaitStatus::Signal(SIGTRAP)
            && let Ok(Registers { rax: RESUME, orig_rax, .. }) = thread::registers(tid)
            && orig_rax != SYS_restart_syscall as u64
        {
            self.resumed = Some(orig_rax);
        }
        if status.is_end() || matches!(status, WaitStatus::Exec { .. }) {
            self.call = None;
        }
        let Some(call) = self.call.as_mut().filter(|call| call.phase != AttemptPhase::Idle) else { return Ok(()) };
        if call.phase == AttemptPhase::Running && status == WaitStatus::Syscall {
            let registers = thread::registers(tid)?;
            // The thread may not have made the retried system call at all, if the tracer panicked just after setting up
            // its arguments. Then rax holds no result.
            if registers.orig_rax != NO_SYSCALL {
                call.phase = AttemptPhase::Ended { is_finished: !call.account(registers.rax) };
            }
        }
        thread::set_registers(tid, &call.registers)?;
        let is_finished = call.phase == AttemptPhase::Ended { is_finished: true };
        call.phase = AttemptPhase::Idle;
        if is_finished {
            self.finished = self.call.take().map(|call| Box::new(call.registers));
        }
        Ok(())
    }

    /// If this ptrace stop has interrupted a system call, arranges for the rest of the call to be retried when the
    /// thread resumes. Call this at a stop that the program would not have had by itself: a `PTRACE_INTERRUPT`, or a
    /// signal that the program ignores or that the tracer suppresses.
    pub fn repair(&mut self, tid: Pid, memory: &Memory) -> nix::Result<()> {
        if let Some(finished) = &self.finished
            && **finished == thread::registers(tid)?
        {
            return Ok(());
        }
        let restarts = restart_interrupted_call(tid)?;
        let registers = thread::registers(tid)?;
        if !self.call.as_ref().is_some_and(|call| call.registers == registers) {
            let remainder = if restarts {
                TimedWait::of(tid, registers, memory).map(Remainder::Wait)
            } else if registers.rax == RESTART {
                TimedWait::on_terminal(tid, &registers).map(Remainder::Wait)
            } else {
                Transfer::of(tid, &registers, memory)
                    .map(|transfer| Remainder::Transfer(transfer, TimedWait::of(tid, registers, memory)))
            };
            self.call =
                remainder.map(|remainder| Box::new(FollowedCall { registers, remainder, phase: AttemptPhase::Idle }));
        }
        Ok(())
    }

    /// Whether a read or write is only partly done, so that a detach now would leave the program with a short count.
    pub fn is_mid_transfer(&self) -> bool {
        self.call.as_ref().is_some_and(|call| matches!(call.remainder, Remainder::Transfer(..)))
    }

    /// The stopped thread's registers, in a form that can be restored at any later time, as for a checkpoint. If the
    /// thread is in a wait with a timeout, they make that system call start afresh, since the kernel's record of the
    /// time left cannot be saved.
    pub fn repeatable_registers(&self, tid: Pid) -> anyhow::Result<Registers> {
        anyhow::ensure!(!self.is_mid_transfer(), "thread {tid} is halfway through a transfer");
        let mut registers = thread::registers(tid)?;
        if registers.orig_rax != NO_SYSCALL && registers.rax == RESUME {
            let number =
                if registers.orig_rax == SYS_restart_syscall as u64 { self.resumed } else { Some(registers.orig_rax) };
            registers.orig_rax =
                number.ok_or_else(|| anyhow::anyhow!("thread {tid} is in a wait that cannot be repeated"))?;
            registers.rax = RESTART_UNLESS_HANDLED;
        }
        Ok(registers)
    }

    /// Whether resuming the thread with `signal` would retry a system call that the tracer has interrupted. A signal
    /// that the program does not ignore ends the call instead, as it would without the tracer.
    pub fn continues_call(&self, tid: Pid, signal: i32) -> nix::Result<bool> {
        let Some(call) = &self.call else { return Ok(false) };
        let has_effect = signal != 0 && proc::status(tid)?.disposition(signal) != Disposition::Ignored;
        Ok(!has_effect && thread::registers(tid)? == call.registers)
    }

    /// Resumes the thread as `thread::cont` does. If the tracer has interrupted a system call that is still unfinished,
    /// the thread retries the rest of that call instead.
    pub fn resume(&mut self, tid: Pid, memory: &Memory, signal: i32) -> nix::Result<()> {
        self.resume_by(thread::cont, tid, memory, signal)
    }

    /// Resumes the thread with the ptrace request `request`. If the tracer has interrupted a system call that is still
    /// unfinished, the thread retries the rest of that call instead.
    pub fn resume_by(&mut self, request: Resume, tid: Pid, memory: &Memory, signal: i32) -> nix::Result<()> {
        self.finished = None;
        let continues = self.continues_call(tid, signal)?;
        let Some(call) = self.call.as_mut().filter(|_| continues) else {
            self.call = None;
            return request(tid, signal);
        };
        thread::set_registers(tid, &call.next_attempt(memory))?;
        call.phase = AttemptPhase::Running;
        thread::syscall(tid, signal)?;
        match peek_stop(tid)? {
            WaitStatus::Syscall => next_stop(tid).and_then(|_| thread::syscall(tid, 0)),
            // The thread stopped for another reason before it entered the retried system call. That wait status was
            // only peeked at, so the event loop will still collect it.
            other => self.stopped(tid, other),
        }
    }
}

impl FollowedCall {
    /// The registers with which the thread runs its `syscall` instruction again, for just the time or the data that the
    /// interrupted call has left.
    fn next_attempt(&self, memory: &Memory) -> Registers {
        let again = self.registers.rewound_to_syscall();
        match &self.remainder {
            Remainder::Wait(wait) => wait.next_attempt(again, memory),
            Remainder::Transfer(transfer, _) => transfer.next_attempt(again),
        }
    }

    /// Adds the `result` of one retry to the result of the interrupted system call, and says whether another retry is
    /// needed.
    fn account(&mut self, result: u64) -> bool {
        let interrupted = [INTERRUPTED, RESTART].contains(&result);
        match &mut self.remainder {
            Remainder::Wait(_) if !interrupted => {
                self.registers.rax = result;
                false
            }
            Remainder::Wait(wait) => match wait.expired_result() {
                Some(result) => {
                    self.registers.rax = result as u64;
                    false
                }
                None => true,
            },
            Remainder::Transfer(transfer, wait) if result as i64 > 0 => {
                if let Some(wait) = wait {
                    wait.renew();
                }
                self.registers.rax += result;
                transfer.advance(result);
                !transfer.is_complete()
            }
            Remainder::Transfer(_, wait) => interrupted && wait.as_ref().and_then(TimedWait::expired_result).is_none(),
        }
    }
}
