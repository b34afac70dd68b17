//! A thread's seccomp filters, which may kill it for an injected system call.
//!
//! Only a privileged tracer can read or suspend a filter. But a process keeps the filters that it inherits, and can
//! only add to them. So two processes that have equally many filters from the same ancestor have the same ones, and the
//! tracer can try out its own in place of the target's.

use std::sync::LazyLock;

use anyhow::Result;
use nix::sys::ptrace::{self, Options};
use nix::unistd::{ForkResult, fork};

use super::mappings::PRIVATE;
use super::syscalls::HELPER_THREAD;
use crate::target::process::proc::{self, SeccompState};
use crate::target::process::tracing::attach;
use crate::target::process::tracing::wait::reap;
use crate::target::process::{PAGE_SIZE, Pid, WaitStatus};

/// What to do about a thread's seccomp filters during an injection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seccomp {
    /// The thread's seccomp filters also apply to the system calls that the tracer injects.
    Obey,
    /// The thread's seccomp filters are suspended while the tracer injects system calls. That is possible only if
    /// [`can_suspend_seccomp`] says so.
    Suspend,
}

pub(super) fn suspend(tid: Pid) -> nix::Result<()> {
    ptrace::setoptions(tid, attach::OPTIONS | Options::from_bits_retain(libc::PTRACE_O_SUSPEND_SECCOMP))
}

pub(super) fn reinstate(tid: Pid) -> nix::Result<()> {
    ptrace::setoptions(tid, attach::OPTIONS)
}

/// Whether [`Seccomp::Suspend`] is permitted on the stopped thread `tid`. The tracer must be privileged, and be under
/// no filter itself.
pub fn can_suspend_seccomp(tid: Pid) -> bool {
    suspend(tid).and_then(|()| reinstate(tid)).is_ok()
}

/// Whether the tracer launched a process or attached to it. One that it launched has inherited the tracer's seccomp
/// filters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lineage {
    Launched,
    Attached,
}

/// Whether seccomp is known to allow the system calls that the tracer injects into the thread `tid`. It does if the
/// thread has no filters, or has just the same ones as the tracer, and those allow the calls.
pub fn is_unconfined(tid: Pid, lineage: Lineage) -> Result<bool> {
    static OWN_FILTERS_ALLOW: LazyLock<bool> = LazyLock::new(own_filters_allow_injection);
    let its = proc::status(tid)?;
    if its.seccomp.mode == 0 {
        return Ok(true);
    }
    let has_as_many = its.seccomp.filters.is_some() && its.seccomp == proc::status(Pid::this())?.seccomp;
    Ok(has_as_many && (lineage == Lineage::Launched || has_our_source(its.tgid, its.seccomp)) && *OWN_FILTERS_ALLOW)
}

/// Whether the process `pid` got its seccomp `filters` from the same ancestor or container runtime as the tracer did,
/// so that the two have the same filters.
fn has_our_source(pid: Pid, filters: SeccompState) -> bool {
    let (Some(its), Some(ours)) = (source_of(pid, filters), source_of(Pid::this(), filters)) else { return false };
    let namespaces = |pid| ["ns/pid", "ns/mnt"].map(|name| proc::path(pid, name).read_link().ok());
    // A container's runtime gives the same filter to each process that it starts in the container. The runtime itself
    // is outside the pid namespace, so such a process seems to have the parent 0.
    let is_from_runtime = |source: &FilterSource| source.parent.as_raw() == 0;
    its.pid == ours.pid || is_from_runtime(&its) && is_from_runtime(&ours) && namespaces(pid) == namespaces(Pid::this())
}

/// The process from which another has inherited its seccomp filters: the oldest ancestor that has the same number of
/// filters, or the process itself.
struct FilterSource {
    pid: Pid,
    parent: Pid,
}

fn source_of(pid: Pid, filters: SeccompState) -> Option<FilterSource> {
    let with_filters = |pid| {
        let status = proc::status(pid).ok().filter(|status| status.seccomp == filters)?;
        Some(FilterSource { pid, parent: status.parent })
    };
    std::iter::successors(with_filters(pid), |source| with_filters(source.parent)).last()
}

/// Whether the tracer's own seccomp filters allow the system calls that it injects into targets. The calls are tried in
/// a throwaway child, since a filter may kill the caller.
pub fn own_filters_allow_injection() -> bool {
    extern "C" fn end_at_once(_: *mut libc::c_void) -> i32 {
        0
    }
    // SAFETY: the forked child makes only system calls, on mappings and a descriptor of its own, and never returns. The
    // thread that it clones gets a fresh page as its stack, and touches no other memory.
    unsafe {
        match fork() {
            Ok(ForkResult::Parent { child }) => reap(child) == Ok(WaitStatus::Exited(0)),
            Ok(ForkResult::Child) => {
                libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
                let size = PAGE_SIZE as usize;
                let data = libc::PROT_READ | libc::PROT_WRITE;
                let code = libc::PROT_READ | libc::PROT_EXEC;
                let fd = libc::memfd_create(c"".as_ptr(), libc::MFD_CLOEXEC);
                let page = libc::mmap(std::ptr::null_mut(), size, data, PRIVATE, -1, 0);
                let stack = libc::mmap(std::ptr::null_mut(), size, data, PRIVATE, -1, 0);
                let is_allowed = ![page, stack].contains(&libc::MAP_FAILED)
                    && libc::mmap(page, size, data, libc::MAP_SHARED | libc::MAP_FIXED, fd, 0) == page
                    && libc::munmap(page, size) == 0
                    && libc::mmap(page, size, code, PRIVATE | libc::MAP_FIXED_NOREPLACE, -1, 0) == page
                    && libc::close(fd) == 0;
                if is_allowed {
                    // The tracer can cope if a seccomp filter makes the following calls fail, so their results are
                    // ignored. This only tests that the filter does not kill the caller for them.
                    libc::madvise(page, size, libc::MADV_HUGEPAGE);
                    libc::mlock2(page, size, 0);
                    libc::munlock(page, size);
                    libc::mremap(page, size, size, 0);
                    libc::prctl(libc::PR_SET_DUMPABLE, 0);
                    libc::clone(end_at_once, stack.add(size), HELPER_THREAD, std::ptr::null_mut());
                }
                libc::_exit((!is_allowed).into())
            }
            Err(_) => false,
        }
    }
}
