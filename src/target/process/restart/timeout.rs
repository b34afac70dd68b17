//! What is left of a wait with a timeout. Without this, each restart would begin the timeout afresh.

use std::time::{Duration, Instant};

use libc::*;
use nix::sys::socket::sockopt;
use nix::sys::time::TimeValLike;

use super::{SYS_IO_GETEVENTS, socket};
use crate::base::address::Address;
use crate::target::process::tracing::registers::syscall_arguments;
use crate::target::process::{Memory, Pid, RED_ZONE, Registers};

/// An interrupted system call that has a timeout.
pub struct TimedWait {
    /// When the system call is to time out. There is no way to learn how long it had waited before the tracer first
    /// interrupted it, so the whole timeout counts from that moment.
    deadline: Instant,
    timeout: Timeout,
}

/// Where a system call takes its timeout from.
#[derive(Clone, Copy)]
enum Timeout {
    /// The timeout is the system call's fourth argument, in milliseconds.
    Milliseconds,
    /// The argument with this index points to a `timespec`.
    Timespec(usize),
    /// The timeout is the socket's `SO_RCVTIMEO` or `SO_SNDTIMEO`, which starts afresh each time that the call is
    /// retried. `error` is the errno with which the call fails when it times out.
    Socket { error: i32 },
}

impl TimedWait {
    /// Reads the timeout of the interrupted system call whose registers are `call`. Returns `None` if it has none.
    #[expect(non_upper_case_globals, reason = "libc's names")]
    pub fn of(tid: Pid, mut call: Registers, memory: &Memory) -> Option<TimedWait> {
        let timeout = match call.orig_rax as i64 {
            SYS_epoll_wait | SYS_epoll_pwait => Timeout::Milliseconds,
            SYS_rt_sigtimedwait => Timeout::Timespec(2),
            SYS_epoll_pwait2 | SYS_semtimedop => Timeout::Timespec(3),
            SYS_IO_GETEVENTS => Timeout::Timespec(4),
            SYS_semop | SYS_io_uring_enter => return None,
            SYS_connect => Timeout::Socket { error: EINPROGRESS },
            _ => Timeout::Socket { error: EAGAIN },
        };
        let length = match timeout {
            Timeout::Socket { .. } => socket_timeout(tid, &call)?,
            Timeout::Milliseconds => Duration::from_millis((call.r10 as i32).try_into().ok()?),
            Timeout::Timespec(argument) => {
                let [seconds, nanoseconds] =
                    memory.read_words(Address::new(*syscall_arguments(&mut call)[argument])).ok()?;
                Duration::from_secs(seconds).checked_add(Duration::from_nanos(nanoseconds))?
            }
        };
        Some(TimedWait { deadline: Instant::now().checked_add(length)?, timeout })
    }

    /// Changes the registers `call`, which repeat the system call, so that it waits only for the time that is left.
    pub fn next_attempt(&self, mut call: Registers, memory: &Memory) -> Registers {
        let left = self.deadline.saturating_duration_since(Instant::now());
        match self.timeout {
            Timeout::Milliseconds => call.r10 = left.as_nanos().div_ceil(1_000_000) as u64,
            Timeout::Socket { .. } => {}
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

    /// The error with which an interrupted call on a socket must fail, if its deadline has passed. Other calls are
    /// given the time that is left, and so time out by themselves.
    pub fn expiry_error(&self) -> Option<i32> {
        match self.timeout {
            Timeout::Socket { error } if self.deadline <= Instant::now() => Some(error),
            _ => None,
        }
    }
}

/// The timeout that applies to the system call `call` on a socket, if the socket has one.
fn socket_timeout(tid: Pid, call: &Registers) -> Option<Duration> {
    const RECEIVES: [i64; 7] = [SYS_read, SYS_readv, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg, SYS_accept, SYS_accept4];
    let fd = call.rdi as i32;
    let time = if RECEIVES.contains(&(call.orig_rax as i64)) {
        socket::option(tid, fd, sockopt::ReceiveTimeout)?
    } else {
        socket::option(tid, fd, sockopt::SendTimeout)?
    };
    let length = Duration::from_micros(time.num_microseconds().try_into().ok()?);
    if length.is_zero() { None } else { Some(length) }
}
