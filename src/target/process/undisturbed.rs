//! Hiding our stops from a thread's system calls.
//!
//! An interrupt wakes a sleeping thread as a signal does, and so does a signal that a traced thread ignores. The kernel
//! restarts most calls by itself. The rest fail with `EINTR`, or return having moved only part of their data.

use std::collections::VecDeque;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::{Duration, Instant};

use libc::*;
use nix::sys::socket::{GetSockOpt, SockType, getsockopt, sockopt};
use nix::sys::time::TimeValLike;

use super::proc::{self, Disposition};
use super::registers::{INTERRUPTED, NO_SYSCALL, RESTART_UNLESS_HANDLED, SYSCALL_LENGTH, syscall_arguments};
use super::wait::{next_stop, peek_stop};
use super::{Lineage, Memory, Pid, RED_ZONE, Registers, Status, is_unconfined, thread};

const SYS_IO_GETEVENTS: i64 = 208;
/// The kernel moves no more in one call, so such a count is not short.
const MOST_MOVED_AT_ONCE: u64 = 0x7FFF_F000;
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
            proc::descriptor(tid, call.rdi as i32).is_none_or(|file| file.file_type().is_socket())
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
    /// The followed call has come to its own end at this stop. Its count may be short, at an error or the end of a file.
    has_finished: bool,
}

struct Call {
    /// As the program should see them, with the result so far.
    registers: Registers,
    rest: Rest,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The thread has the program's registers.
    Resting,
    /// It has our arguments, and its next stop at the end of a call has a result for us.
    Running,
    /// That result has been taken in, and it has yet to get the program's registers back.
    Ended { is_finished: bool },
}

/// What is left to do.
enum Rest {
    /// Nothing says how long it had waited before the first stop, so the timeout counts from there, once.
    Wait { deadline: Instant, timeout: Timeout },
    /// The addresses and lengths that remain, and how one of them is moved.
    Transfer { pieces: VecDeque<(u64, u64)>, mover: Mover },
}

/// A call that moves one piece. The arguments that it does not name stay the program's.
#[derive(Clone, Copy)]
enum Mover {
    /// `(fd, address, length, flags)`, as `write` and `sendto` have them.
    Descriptor { number: i64, flags: u64 },
    /// `getrandom(address, length, flags)`
    Random,
    /// `sendfile(to, from, offset, length)`. The kernel keeps the offset, so a piece has no address.
    File,
}

#[derive(Clone, Copy)]
enum Timeout {
    /// In the fourth argument.
    Milliseconds,
    /// Behind the argument with this index.
    Timespec(usize),
    /// An option of the socket, which starts again with each attempt. One that is interrupted after the deadline fails
    /// with this error, as it would have by itself.
    Socket(i32),
}

impl Undisturbed {
    /// Puts the program's arguments back, if the thread has come out of a followed call.
    pub fn stopped(&mut self, tid: Pid, status: Status) -> nix::Result<()> {
        self.has_finished = false;
        // A trap, which is the frequent stop, interrupts no call.
        if status != Status::Signal(SIGTRAP)
            && let Ok(Registers { rax: RESUME, orig_rax, .. }) = thread::registers(tid)
            && orig_rax != SYS_restart_syscall as u64
        {
            self.resumed = Some(orig_rax);
        }
        if status.is_end() || matches!(status, Status::Exec { .. }) {
            self.call = None;
        }
        let Some(call) = self.call.as_mut().filter(|call| call.phase != Phase::Resting) else { return Ok(()) };
        if call.phase == Phase::Running && status == Status::Syscall {
            let registers = thread::registers(tid)?;
            // A panic may have come between setting our arguments and making the call.
            if registers.orig_rax != NO_SYSCALL {
                call.phase = Phase::Ended { is_finished: !call.account(registers.rax) };
            }
        }
        thread::set_registers(tid, &call.registers)?;
        if std::mem::replace(&mut call.phase, Phase::Resting) == (Phase::Ended { is_finished: true }) {
            self.call = None;
            self.has_finished = true;
        }
        Ok(())
    }

    /// For an interrupt stop, or the stop of a signal that is ignored or that we suppress.
    pub fn mend(&mut self, tid: Pid, memory: &Memory) -> nix::Result<()> {
        if self.has_finished {
            return Ok(());
        }
        let restarts = restart_interrupted_call(tid)?;
        let registers = thread::registers(tid)?;
        if !self.call.as_ref().is_some_and(|call| call.registers == registers) {
            let rest = if restarts {
                Rest::of_wait(tid, registers, memory)
            } else {
                Rest::of_transfer(tid, &registers, memory)
            };
            self.call = rest.map(|rest| Box::new(Call { registers, rest, phase: Phase::Resting }));
        }
        Ok(())
    }

    /// Whether a detach now would leave the program with a short count.
    pub fn is_mid_transfer(&self) -> bool {
        self.call.as_ref().is_some_and(|call| matches!(call.rest, Rest::Transfer { .. }))
    }

    /// Registers with which the stopped thread can go on at any later time. A timed wait then starts afresh.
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

    /// Whether resuming the thread with this signal takes up a followed call, which a handler would rightly end.
    pub fn continues_call(&self, tid: Pid, signal: i32) -> nix::Result<bool> {
        let Some(call) = &self.call else { return Ok(false) };
        let is_felt = signal != 0 && proc::status(tid)?.disposition(signal) != Disposition::Ignored;
        Ok(!is_felt && thread::registers(tid)? == call.registers)
    }

    /// In place of `thread::cont`.
    pub fn resume(&mut self, tid: Pid, memory: &Memory, signal: i32) -> nix::Result<()> {
        self.resume_by(thread::cont, tid, memory, signal)
    }

    /// In place of `request`, which may also be `thread::syscall`.
    pub fn resume_by(
        &mut self,
        request: fn(Pid, i32) -> nix::Result<()>,
        tid: Pid,
        memory: &Memory,
        signal: i32,
    ) -> nix::Result<()> {
        let continues = self.continues_call(tid, signal)?;
        let Some(call) = self.call.as_mut().filter(|_| continues) else {
            self.call = None;
            return request(tid, signal);
        };
        thread::set_registers(tid, &call.next_attempt(memory))?;
        call.phase = Phase::Running;
        thread::syscall(tid, signal)?;
        match peek_stop(tid)? {
            Status::Syscall => next_stop(tid).and_then(|_| thread::syscall(tid, 0)),
            // Another stop came first, which the waiter reports.
            other => self.stopped(tid, other),
        }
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
                    Timeout::Socket(_) => {}
                    Timeout::Timespec(argument) => {
                        let scratch = rsp.wrapping_sub(RED_ZONE + 16);
                        let timespec = [left.as_secs(), left.subsec_nanos().into()].map(u64::to_le_bytes);
                        if memory.write(scratch, timespec.as_flattened()).is_ok() {
                            *syscall_arguments(&mut next)[argument] = scratch;
                        }
                    }
                }
            }
            Rest::Transfer { ref pieces, mover } => {
                let (address, length) = pieces.front().copied().unwrap_or_default();
                next = match mover {
                    Mover::Descriptor { number, flags } => {
                        Registers { rax: number as u64, rsi: address, rdx: length, r10: flags, r8: 0, r9: 0, ..next }
                    }
                    Mover::Random => Registers { rdi: address, rsi: length, ..next },
                    Mover::File => Registers { r10: length, ..next },
                };
            }
        }
        next
    }

    /// Takes in the result of an attempt, and says whether another is needed.
    fn account(&mut self, result: u64) -> bool {
        let interrupted = [INTERRUPTED, RESTART].contains(&result);
        match &mut self.rest {
            Rest::Wait { deadline, timeout: Timeout::Socket(error) } if interrupted && *deadline <= Instant::now() => {
                self.registers.rax = -i64::from(*error) as u64;
                false
            }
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
    fn of_wait(tid: Pid, mut call: Registers, memory: &Memory) -> Option<Rest> {
        let timeout = match call.orig_rax as i64 {
            SYS_epoll_wait | SYS_epoll_pwait => Timeout::Milliseconds,
            SYS_rt_sigtimedwait => Timeout::Timespec(2),
            SYS_epoll_pwait2 | SYS_semtimedop => Timeout::Timespec(3),
            SYS_IO_GETEVENTS => Timeout::Timespec(4),
            SYS_semop | SYS_io_uring_enter => return None,
            SYS_connect => Timeout::Socket(EINPROGRESS),
            _ => Timeout::Socket(EAGAIN),
        };
        let length = match timeout {
            Timeout::Socket(_) => {
                let (fd, number) = (call.rdi as i32, call.orig_rax as i64);
                let receives = [SYS_read, SYS_readv, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg, SYS_accept, SYS_accept4];
                let time = match receives.contains(&number) {
                    true => socket_option(tid, fd, sockopt::ReceiveTimeout)?,
                    false => socket_option(tid, fd, sockopt::SendTimeout)?,
                };
                Some(Duration::from_micros(time.num_microseconds().try_into().ok()?)).filter(|it| !it.is_zero())?
            }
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
        // The rest may be moved by a different call, which a seccomp filter that we do not know might not allow.
        let may_vary = || is_unconfined(tid, Lineage::Attached).unwrap_or(false);
        let vector = |address: u64, count: u64| {
            if !may_vary() {
                return None;
            }
            let piece = |index: u64| memory.read_words(address.wrapping_add(16 * index)).ok().map(<(u64, u64)>::from);
            (0..count.min(UIO_MAXIOV as u64)).map(piece).collect::<Option<VecDeque<_>>>()
        };
        let message = || memory.read_words(call.rsi).ok().and_then(|[_, _, address, count]| vector(address, count));
        let by = |number: i64, flags: u64| Mover::Descriptor { number, flags };
        let fd = call.rdi as i32;
        // A socket raises SIGPIPE only if a call has sent nothing, and this one has sent something.
        let by_send = |flags: u64| by(SYS_sendto, flags | MSG_NOSIGNAL as u64);
        let by_write = || {
            let is_socket = proc::descriptor(tid, fd).is_some_and(|file| file.file_type().is_socket());
            if is_socket && may_vary() { by_send(0) } else { by(SYS_write, 0) }
        };
        // The rest would be received without its ancillary data, and a caller that asks for those expects short counts.
        let has_no_control = || memory.read_words(call.rsi).is_ok_and(|[_, _, _, _, control]| control == 0);
        let (mut pieces, mover) = match call.orig_rax as i64 {
            SYS_write => (single(), by_write()),
            SYS_writev => (vector(call.rsi, call.rdx)?, by_write()),
            // With no offset and no flags, this is `writev`.
            SYS_pwritev2 if call.r10 == u64::MAX && call.r9 as i32 == 0 => (vector(call.rsi, call.rdx)?, by_write()),
            SYS_sendto => (single(), by_send(call.r10)),
            SYS_sendmsg => (message()?, by_send(call.rdx)),
            SYS_sendfile => (VecDeque::from([(0, call.r10)]), Mover::File),
            SYS_recvfrom if waits_for_all(tid, fd, call.r10) => (single(), by(SYS_recvfrom, call.r10)),
            SYS_recvmsg if waits_for_all(tid, fd, call.rdx) && has_no_control() => {
                (message()?, by(SYS_recvfrom, call.rdx))
            }
            SYS_read if is_endless(tid, fd) => (single(), by(SYS_read, 0)),
            SYS_readv if is_endless(tid, fd) => (vector(call.rsi, call.rdx)?, by(SYS_read, 0)),
            SYS_getrandom => (VecDeque::from([(call.rdi, call.rsi)]), Mover::Random),
            _ => return None,
        };
        advance(&mut pieces, call.rax);
        let can_be_cut_short = match mover {
            Mover::Descriptor { flags, .. } if flags as i32 & MSG_DONTWAIT != 0 => false,
            // A signal cuts short a copy between files, but no plain write to one.
            Mover::Descriptor { .. } if proc::descriptor(tid, fd).is_some_and(|file| file.is_file()) => false,
            Mover::Descriptor { .. } | Mover::File => is_endless(tid, fd) || !proc::descriptor_is_nonblocking(tid, fd),
            Mover::Random => true,
        };
        let was_cut_short = !pieces.is_empty() && call.rax < MOST_MOVED_AT_ONCE && can_be_cut_short;
        was_cut_short.then_some(Rest::Transfer { pieces, mover })
    }
}

/// Whether a receive with these flags returns only with a full buffer. For a datagram, `MSG_WAITALL` means nothing.
fn waits_for_all(tid: Pid, fd: i32, flags: u64) -> bool {
    flags as i32 & (MSG_WAITALL | MSG_PEEK) == MSG_WAITALL
        && socket_option(tid, fd, sockopt::SockType).is_some_and(|kind| kind == SockType::Stream)
}

/// Whether a descriptor leads to `/dev/zero`, `/dev/full` or a random device, which always fill a buffer.
fn is_endless(tid: Pid, fd: i32) -> bool {
    const MEMORY_DEVICES: u32 = 1;
    const ENDLESS: [u32; 4] = [5, 7, 8, 9];
    proc::descriptor(tid, fd).is_some_and(|file| {
        let device = file.rdev();
        file.file_type().is_char_device() && major(device) == MEMORY_DEVICES && ENDLESS.contains(&minor(device))
    })
}

/// An option of a thread's socket, read through a copy of its descriptor.
fn socket_option<O: GetSockOpt>(tid: Pid, fd: i32, option: O) -> Option<O::Val> {
    let owned = |result: i64| {
        // SAFETY: both calls below return a new descriptor, which nothing else owns.
        (result >= 0).then(|| unsafe { OwnedFd::from_raw_fd(result as i32) })
    };
    // SAFETY: these calls take only numbers.
    let process = owned(unsafe { syscall(SYS_pidfd_open, proc::status(tid).ok()?.tgid.as_raw(), 0) })?;
    // SAFETY: as above.
    let socket = owned(unsafe { syscall(SYS_pidfd_getfd, process.as_raw_fd(), fd, 0) })?;
    getsockopt(&socket, option).ok()
}
