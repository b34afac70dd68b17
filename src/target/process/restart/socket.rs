//! Reads the options of a target's socket.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use libc::{SYS_pidfd_getfd, SYS_pidfd_open, syscall};
use nix::sys::socket::{GetSockOpt, getsockopt};

use crate::target::process::{Pid, proc};

/// Reads `option` of the socket `fd` of the thread `tid`, through a copy of the descriptor in the tracer.
pub fn option<O: GetSockOpt>(tid: Pid, fd: i32, option: O) -> Option<O::Val> {
    let owned = |result: i64| {
        // SAFETY: both calls below return a new descriptor, which nothing else owns.
        (result >= 0).then(|| unsafe { OwnedFd::from_raw_fd(result as i32) })
    };
    // SAFETY: `pidfd_open` takes only integers, and touches none of this process's memory.
    let process = owned(unsafe { syscall(SYS_pidfd_open, proc::status(tid).ok()?.tgid.as_raw(), 0) })?;
    // SAFETY: `pidfd_getfd` takes only integers, and touches none of this process's memory.
    let socket = owned(unsafe { syscall(SYS_pidfd_getfd, process.as_raw_fd(), fd, 0) })?;
    getsockopt(&socket, option).ok()
}
