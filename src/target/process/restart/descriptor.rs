//! Reads the settings of a target's socket or terminal.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use libc::{SYS_pidfd_getfd, SYS_pidfd_open, major, minor, syscall};
use nix::sys::socket::{GetSockOpt, getsockopt};
use nix::sys::termios::{Termios, tcgetattr};

use crate::target::process::{Pid, proc};

/// The major and minor number of `/dev/ptmx`, which the master of a pseudo-terminal has.
const TERMINAL_MASTER: (u32, u32) = (5, 2);

/// A copy in the tracer of the descriptor `fd` of the thread `tid`.
fn copy(tid: Pid, fd: i32) -> Option<OwnedFd> {
    let owned = |result: i64| {
        // SAFETY: both calls below return a new descriptor, which nothing else owns.
        (result >= 0).then(|| unsafe { OwnedFd::from_raw_fd(result as i32) })
    };
    // SAFETY: `pidfd_open` takes only integers, and touches none of this process's memory.
    let process = owned(unsafe { syscall(SYS_pidfd_open, proc::status(tid).ok()?.tgid.as_raw(), 0) })?;
    // SAFETY: `pidfd_getfd` takes only integers, and touches none of this process's memory.
    owned(unsafe { syscall(SYS_pidfd_getfd, process.as_raw_fd(), fd, 0) })
}

pub fn socket_option<O: GetSockOpt>(tid: Pid, fd: i32, option: O) -> Option<O::Val> {
    getsockopt(&copy(tid, fd)?, option).ok()
}

/// The settings that govern a read from `fd`, if that is a terminal. A master reports those of its other end, which do
/// not apply to it.
pub fn terminal_settings(tid: Pid, fd: i32) -> Option<Termios> {
    let device = proc::descriptor(tid, fd).filter(|file| file.file_type().is_char_device())?.rdev();
    if (major(device), minor(device)) == TERMINAL_MASTER { None } else { tcgetattr(copy(tid, fd)?).ok() }
}
