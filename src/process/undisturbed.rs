//! Hiding our stops from a thread's system calls.
//!
//! An interrupt wakes a sleeping thread as a signal does, and so does a signal that a traced thread ignores. The kernel
//! restarts most calls by itself. The rest fail with `EINTR`, or return having moved only part of their data.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use libc::*;

use super::proc::{self, Disposition};
use super::registers::{INTERRUPTED, NO_SYSCALL, RESTART_UNLESS_HANDLED, SYSCALL_LENGTH, syscall_arguments};
use super::wait::{next_stop, peek_stop};
use super::{Memory, Pid, RED_ZONE, Registers, Status, thread};

const SYS_IO_GETEVENTS: i64 = 208;
/// `ERESTARTSYS`, with which a transfer that has moved nothing is interrupted.
const RESTART: u64 = -512i64 as u64;
/// `ERESTART_RESTARTBLOCK`: the kernel has noted what is left of a timed wait.
const RESUME: u64 = -516i64 as u64;

/// If the stopped thread's call has just failed with `EINTR`, makes it start again, with its whole timeout, unless a
/// signal handler runs first. For stops that the program would not have had alone. Returns whether it did.
pub fn restart_interrupted_call(tid: Pid) -> nix::Result<bool> {
    let registers = thread::registers(tid)?;
    let restarts = registers.rax == INTERRUPTED && can_restart(tid, &registers);
    if restarts {
        thread::set_registers(tid, &Registers { rax: RESTART_UNLESS_HANDLED, ..registers })?;
    }
    Ok(restarts)
}

#[expect(non_upper_case_globals, reason = "libc's names")]
fn can_restart(tid: Pid, call: &Registers) -> bool {
    match call.orig_rax as i64 {
        SYS_epoll_wait | SYS_epoll_pwait | SYS_epoll_pwait2 | SYS_rt_sigtimedwait | SYS_semop | SYS_semtimedop
        | SYS_IO_GETEVENTS | SYS_io_uring_enter | SYS_accept | SYS_accept4 | SYS_connect | SYS_recvfrom
        | SYS_recvmsg | SYS_recvmmsg | SYS_sendto | SYS_sendmsg | SYS_sendmmsg => true,
        SYS_read | SYS_readv | SYS_write | SYS_writev | SYS_sendfile => {
            proc::descriptor_type(tid, call.rdi as i32) == Some(S_IFSOCK)
        }
        _ => false,
    }
}

/// Sees one thread's disturbed call through to the end that it would have had.
///
/// Call [`stopped`](Self::stopped) first at every stop, then [`mend`](Self::mend) if the stop is our doing, and
/// continue the thread with [`resume`](Self::resume). At a trap, the first and last cost nothing extra while no call is
/// followed. A followed call ends in a [`Status::Syscall`], which also takes the place of an interrupt stop. Between
/// `stopped` and `resume` the registers are valid as they stand, so the thread can be stepped, injected into or detached.
#[derive(Default)]
pub struct Undisturbed {
    call: Option<Box<Call>>,
    /// The last call that the kernel took up again by `restart_syscall`, which hides its number.
    resumed: Option<u64>,
}

struct Call {
    /// As the program should see them, with the result so far.
    registers: Registers,
    rest: Rest,
    /// The thread is in the kernel with our arguments.
    running: bool,
}

/// What is left to do.
enum Rest {
    /// Nothing says how long it had waited before the first stop, so the timeout counts from there, once.
    Wait { deadline: Instant, timeout: Timeout },
    /// The addresses and lengths that remain, and the call and flags that move one of them.
    Transfer { pieces: VecDeque<(u64, u64)>, number: i64, flags: u64 },
}

#[derive(Clone, Copy)]
enum Timeout {
    /// In the fourth argument.
    Milliseconds,
    /// Behind the argument with this index.
    Timespec(usize),
}

impl Undisturbed {
    /// Puts the program's arguments back, if the thread has come out of a followed call.
    pub fn stopped(&mut self, tid: Pid, status: Status) -> nix::Result<()> {
        // A trap, which is the frequent stop, interrupts no call.
        if status != Status::Signal(SIGTRAP)
            && let Ok(Registers { rax: RESUME, orig_rax, .. }) = thread::registers(tid)
            && orig_rax != SYS_restart_syscall as u64
        {
            self.resumed = Some(orig_rax);
        }
        let Some(mut call) = self.call.take_if(|call| call.running) else { return Ok(()) };
        if status == Status::Syscall {
            let unfinished = call.account(thread::registers(tid)?.rax);
            thread::set_registers(tid, &call.registers)?;
            call.running = false;
            self.call = unfinished.then_some(call);
        }
        Ok(())
    }

    /// For an interrupt stop, or the stop of a signal that is ignored or that we suppress.
    pub fn mend(&mut self, tid: Pid, memory: &Memory) -> nix::Result<()> {
        let restarts = restart_interrupted_call(tid)?;
        let registers = thread::registers(tid)?;
        if !self.call.as_ref().is_some_and(|call| call.registers == registers) {
            let rest =
                if restarts { Rest::of_wait(registers, memory) } else { Rest::of_transfer(tid, &registers, memory) };
            self.call = rest.map(|rest| Box::new(Call { registers, rest, running: false }));
        }
        Ok(())
    }

    /// Whether a detach now would leave the program with a short count.
    pub fn is_mid_transfer(&self) -> bool {
        self.call.as_ref().is_some_and(|call| matches!(call.rest, Rest::Transfer { .. }))
    }

    /// Registers with which the stopped thread can go on at any later time. A timed wait then starts afresh.
    pub fn repeatable_registers(&self, tid: Pid) -> anyhow::Result<Registers> {
        anyhow::ensure!(!self.is_mid_transfer(), "thread {tid} is halfway through a write");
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

    /// In place of `thread::cont`.
    pub fn resume(&mut self, tid: Pid, memory: &Memory, signal: i32) -> nix::Result<()> {
        let Some(mut call) = self.call.take() else { return thread::cont(tid, signal) };
        let is_felt = signal != 0 && proc::status(tid)?.disposition(signal) != Disposition::Ignored;
        if is_felt || thread::registers(tid)? != call.registers {
            return thread::cont(tid, signal);
        }
        thread::set_registers(tid, &call.next_attempt(memory))?;
        thread::syscall(tid, signal)?;
        call.running = peek_stop(tid)? == Status::Syscall;
        if call.running {
            next_stop(tid)?;
            thread::syscall(tid, 0)?;
        } else {
            // Another stop came first, which the waiter reports.
            thread::set_registers(tid, &call.registers)?;
        }
        self.call = Some(call);
        Ok(())
    }
}

impl Call {
    /// The registers with which the thread makes the rest of the call.
    fn next_attempt(&self, memory: &Memory) -> Registers {
        let Registers { rip, orig_rax, rsp, .. } = self.registers;
        let mut next = Registers { rip: rip - SYSCALL_LENGTH, rax: orig_rax, orig_rax: NO_SYSCALL, ..self.registers };
        match self.rest {
            Rest::Wait { deadline, timeout } => {
                let left = deadline.saturating_duration_since(Instant::now());
                match timeout {
                    Timeout::Milliseconds => next.r10 = left.as_nanos().div_ceil(1_000_000) as u64,
                    Timeout::Timespec(argument) => {
                        let scratch = rsp.wrapping_sub(RED_ZONE + 16);
                        let timespec = [left.as_secs(), left.subsec_nanos().into()].map(u64::to_le_bytes);
                        if memory.write(scratch, timespec.as_flattened()).is_ok() {
                            *syscall_arguments(&mut next)[argument] = scratch;
                        }
                    }
                }
            }
            Rest::Transfer { ref pieces, number, flags } => {
                let (rsi, rdx) = pieces.front().copied().unwrap_or_default();
                next = Registers { rax: number as u64, rsi, rdx, r10: flags, r8: 0, r9: 0, ..next };
            }
        }
        next
    }

    /// Takes in the result of an attempt, and says whether another is needed.
    fn account(&mut self, result: u64) -> bool {
        let interrupted = [INTERRUPTED, RESTART].contains(&result);
        match &mut self.rest {
            Rest::Wait { .. } => {
                self.registers.rax = if interrupted { RESTART_UNLESS_HANDLED } else { result };
                interrupted
            }
            Rest::Transfer { pieces, .. } if result as i64 > 0 => {
                self.registers.rax += result;
                advance(pieces, result);
                !pieces.is_empty()
            }
            Rest::Transfer { .. } => interrupted,
        }
    }
}

fn advance(pieces: &mut VecDeque<(u64, u64)>, mut moved: u64) {
    while let Some((address, length)) = pieces.pop_front() {
        if moved < length {
            return pieces.push_front((address.wrapping_add(moved), length - moved));
        }
        moved -= length;
    }
}

#[expect(non_upper_case_globals, reason = "libc's names")]
impl Rest {
    fn of_wait(mut call: Registers, memory: &Memory) -> Option<Rest> {
        let timeout = match call.orig_rax as i64 {
            SYS_epoll_wait | SYS_epoll_pwait => Timeout::Milliseconds,
            SYS_rt_sigtimedwait => Timeout::Timespec(2),
            SYS_epoll_pwait2 | SYS_semtimedop => Timeout::Timespec(3),
            SYS_IO_GETEVENTS => Timeout::Timespec(4),
            _ => return None,
        };
        let length = match timeout {
            Timeout::Milliseconds => Duration::from_millis((call.r10 as i32).try_into().ok()?),
            Timeout::Timespec(argument) => {
                let [seconds, nanoseconds] = memory.read_words(*syscall_arguments(&mut call)[argument]).ok()?;
                Duration::from_secs(seconds).checked_add(Duration::from_nanos(nanoseconds))?
            }
        };
        Some(Rest::Wait { deadline: Instant::now().checked_add(length)?, timeout })
    }

    fn of_transfer(tid: Pid, call: &Registers, memory: &Memory) -> Option<Rest> {
        if call.rax as i64 <= 0 {
            return None;
        }
        let single = || VecDeque::from([(call.rsi, call.rdx)]);
        // The rest of a vector is moved by a different call, which a seccomp filter might not allow.
        let vector = |address: u64, count: u64| {
            proc::status(tid).ok().filter(|status| status.seccomp.mode == 0)?;
            let piece = |index: u64| memory.read_words(address.wrapping_add(16 * index)).ok().map(<(u64, u64)>::from);
            (0..count.min(UIO_MAXIOV as u64)).map(piece).collect::<Option<VecDeque<_>>>()
        };
        let has = |flags: u64, flag: i32| flags as i32 & flag != 0;
        let (mut pieces, number, flags) = match call.orig_rax as i64 {
            SYS_write => (single(), SYS_write, 0),
            SYS_writev => (vector(call.rsi, call.rdx)?, SYS_write, 0),
            SYS_sendto => (single(), SYS_sendto, call.r10),
            SYS_sendmsg => {
                let [_, _, address, count] = memory.read_words(call.rsi).ok()?;
                (vector(address, count)?, SYS_sendto, call.rdx)
            }
            _ => return None,
        };
        advance(&mut pieces, call.rax);
        let fd = call.rdi as i32;
        let was_cut_short = !pieces.is_empty()
            && !has(flags, MSG_DONTWAIT)
            && matches!(proc::descriptor_type(tid, fd), Some(S_IFIFO | S_IFSOCK | S_IFCHR))
            && proc::descriptor_blocks(tid, fd);
        was_cut_short.then_some(Rest::Transfer { pieces, number, flags })
    }
}
