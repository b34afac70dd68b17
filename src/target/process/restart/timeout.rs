//! What is left of a wait with a timeout. Without this, each restart would begin the timeout afresh.

use std::time::{Duration, Instant};

use libc::*;
use nix::sys::socket::sockopt;
use nix::sys::termios::LocalFlags;
use nix::sys::time::TimeValLike;

use super::{SYS_IO_GETEVENTS, descriptor};
use crate::base::address::Address;
use crate::target::process::tracing::registers::syscall_arguments;
use crate::target::process::{Memory, Pid, RED_ZONE, Registers};

/// An interrupted system call that has a timeout.
pub struct TimedWait {
    /// When the timeout began. There is no way to learn how long the system call had waited before the tracer first
    /// interrupted it, so the whole timeout counts from that moment.
    start: Instant,
    length: Duration,
    timeout: Timeout,
}

/// Where a system call takes its timeout from.
#[derive(Clone, Copy)]
enum Timeout {
    /// The timeout is the system call's fourth argument, in milliseconds.
    Milliseconds,
    /// The argument with this index points to a `timespec`.
    Timespec(usize),
    /// The timeout cannot be shortened, so it starts afresh each time that the call is retried, as a socket's
    /// `SO_RCVTIMEO` does. `result` is what the call returns when it times out.
    Fixed { result: i32 },
}

impl TimedWait {
    /// Reads the timeout of the interrupted system call whose registers are `call`. Returns `None` if it has none.
    #[expect(non_upper_case_globals, reason = "libc's names")]
    pub fn of(tid: Pid, mut call: Registers, memory: &Memory) -> Option<TimedWait> {
        let number = call.orig_rax as i64;
        let mut timespec = |argument: usize| {
            Some((Timeout::Timespec(argument), read_timespec(memory, *syscall_arguments(&mut call)[argument])?))
        };
        let (timeout, length) = match number {
            SYS_epoll_wait | SYS_epoll_pwait => {
                (Timeout::Milliseconds, Duration::from_millis((call.r10 as i32).try_into().ok()?))
            }
            SYS_rt_sigtimedwait => timespec(2)?,
            SYS_epoll_pwait2 | SYS_semtimedop => timespec(3)?,
            SYS_IO_GETEVENTS => timespec(4)?,
            SYS_semop => return None,
            SYS_io_uring_enter => (Timeout::Fixed { result: -ETIME }, ring_timeout(&call, memory)?),
            SYS_connect => (Timeout::Fixed { result: -EINPROGRESS }, socket_timeout(tid, &call)?),
            _ => (Timeout::Fixed { result: -EAGAIN }, socket_timeout(tid, &call)?),
        };
        Some(TimedWait { start: Instant::now(), length, timeout })
    }

    /// The timeout of `call`, if that reads from a terminal which is set to return nothing after `VTIME` tenths of a second.
    pub fn on_terminal(tid: Pid, call: &Registers) -> Option<TimedWait> {
        let is_read = [SYS_read, SYS_readv].contains(&(call.orig_rax as i64));
        let settings = is_read.then(|| descriptor::terminal_settings(tid, call.rdi as i32))??;
        let (least, tenths) = (settings.control_chars[VMIN], settings.control_chars[VTIME]);
        let length = Duration::from_millis(100) * tenths.into();
        let is_timed = !settings.local_flags.contains(LocalFlags::ICANON) && least == 0;
        is_timed.then(|| TimedWait { start: Instant::now(), length, timeout: Timeout::Fixed { result: 0 } })
    }

    /// Begins the timeout again, as a Unix socket does whenever some of a transfer's data has been moved.
    pub fn renew(&mut self) {
        self.start = Instant::now();
    }

    /// Changes the registers `call`, which repeat the system call, so that it waits only for the time that is left.
    pub fn next_attempt(&self, mut call: Registers, memory: &Memory) -> Registers {
        let left = self.length.saturating_sub(self.start.elapsed());
        match self.timeout {
            Timeout::Milliseconds => call.r10 = left.as_nanos().div_ceil(1_000_000) as u64,
            Timeout::Fixed { .. } => {}
            Timeout::Timespec(argument) => {
                let scratch = call.rsp.wrapping_sub(RED_ZONE + 16);
                let timespec = [left.as_secs(), left.subsec_nanos().into()].map(u64::to_le_bytes);
                if memory.write(Address::new(scratch), timespec.as_flattened()).is_ok() {
                    *syscall_arguments(&mut call)[argument] = scratch;
                }
            }
        }
        call
    }

    /// The result with which an interrupted call must end, if its timeout is fixed and has passed. Other calls are given
    /// the time that is left, and so time out by themselves.
    pub fn expired_result(&self) -> Option<i64> {
        match self.timeout {
            Timeout::Fixed { result } if self.length <= self.start.elapsed() => Some(result.into()),
            _ => None,
        }
    }
}

fn read_timespec(memory: &Memory, address: u64) -> Option<Duration> {
    let [seconds, nanoseconds] = memory.read_words(Address::new(address)).ok()?;
    Duration::from_secs(seconds).checked_add(Duration::from_nanos(nanoseconds))
}

/// The timeout of a `call` of `io_uring_enter`, if that is relative and its `io_uring_getevents_arg` points to it.
fn ring_timeout(call: &Registers, memory: &Memory) -> Option<Duration> {
    const EXT_ARG: u64 = 1 << 3;
    const ABS_TIMER: u64 = 1 << 5;
    const EXT_ARG_REG: u64 = 1 << 6;
    if call.r10 & (EXT_ARG | ABS_TIMER | EXT_ARG_REG) != EXT_ARG {
        return None;
    }
    let [_, _, timespec] = memory.read_words(Address::new(call.r8)).ok()?;
    read_timespec(memory, timespec)
}

/// The timeout that applies to the system call `call` on a socket, if the socket has one.
fn socket_timeout(tid: Pid, call: &Registers) -> Option<Duration> {
    const RECEIVES: [i64; 7] = [SYS_read, SYS_readv, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg, SYS_accept, SYS_accept4];
    let fd = call.rdi as i32;
    let time = if RECEIVES.contains(&(call.orig_rax as i64)) {
        descriptor::socket_option(tid, fd, sockopt::ReceiveTimeout)?
    } else {
        descriptor::socket_option(tid, fd, sockopt::SendTimeout)?
    };
    let length = Duration::from_micros(time.num_microseconds().try_into().ok()?);
    if length.is_zero() { None } else { Some(length) }
}
