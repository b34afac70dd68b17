//! Whether a thread's seccomp filters are known to allow the system calls that we inject.
//!
//! Nobody but a privileged tracer can read a filter. But a process keeps the filters that it inherits and can only add
//! to them, so two processes with equally many from the same source have the same ones, and we can try our own.

use std::sync::LazyLock;

use anyhow::Result;
use nix::unistd::{ForkResult, fork};

use super::inject::{HELPER_THREAD, PRIVATE};
use super::proc::{self, SeccompState};
use super::wait::reap;
use super::{PAGE_SIZE, Pid, Status};

/// How a process is related to the tracer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lineage {
    Launched,
    Attached,
}

/// Whether the thread is under no filters but those that we are under too, and that let us work.
pub fn is_unconfined(tid: Pid, lineage: Lineage) -> Result<bool> {
    static OWN_FILTERS_ALLOW: LazyLock<bool> = LazyLock::new(own_filters_allow_injection);
    let its = proc::status(tid)?;
    if its.seccomp.mode == 0 {
        return Ok(true);
    }
    let has_as_many = its.seccomp.filters.is_some() && its.seccomp == proc::status(Pid::this())?.seccomp;
    Ok(has_as_many && (lineage == Lineage::Launched || has_our_source(its.tgid, its.seccomp)) && *OWN_FILTERS_ALLOW)
}

fn has_our_source(pid: Pid, filters: SeccompState) -> bool {
    let (Some(its), Some(ours)) = (source_of(pid, filters), source_of(Pid::this(), filters)) else { return false };
    let namespaces = |pid| ["ns/pid", "ns/mnt"].map(|name| proc::path(pid, name).read_link().ok());
    // A container's runtime gives each process that it starts there the same filter, and is itself outside it.
    let is_from_runtime = |source: &Source| source.parent.as_raw() == 0;
    its.pid == ours.pid || is_from_runtime(&its) && is_from_runtime(&ours) && namespaces(pid) == namespaces(Pid::this())
}

/// The oldest of a process and its ancestors that has as many filters.
struct Source {
    pid: Pid,
    parent: Pid,
}

fn source_of(pid: Pid, filters: SeccompState) -> Option<Source> {
    let with_filters = |pid| {
        let status = proc::status(pid).ok().filter(|status| status.seccomp == filters)?;
        Some(Source { pid, parent: status.parent })
    };
    std::iter::successors(with_filters(pid), |source| with_filters(source.parent)).last()
}

/// Tries the calls that we inject in a throwaway child.
pub fn own_filters_allow_injection() -> bool {
    extern "C" fn end_at_once(_: *mut libc::c_void) -> i32 {
        0
    }
    // SAFETY: the child makes only system calls, on mappings and a descriptor of its own, and never returns. Its
    // thread has a page for a stack, and touches nothing else.
    unsafe {
        match fork() {
            Ok(ForkResult::Parent { child }) => reap(child) == Ok(Status::Exited(0)),
            Ok(ForkResult::Child) => {
                libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
                let (size, data) = (PAGE_SIZE as usize, libc::PROT_READ | libc::PROT_WRITE);
                let code = libc::PROT_READ | libc::PROT_EXEC;
                let fd = libc::memfd_create(c"".as_ptr(), libc::MFD_CLOEXEC);
                let [page, stack] = [(); 2].map(|()| libc::mmap(std::ptr::null_mut(), size, data, PRIVATE, -1, 0));
                let is_allowed = ![page, stack].contains(&libc::MAP_FAILED)
                    && libc::mmap(page, size, data, libc::MAP_SHARED | libc::MAP_FIXED, fd, 0) == page
                    && libc::munmap(page, size) == 0
                    && libc::mmap(page, size, code, PRIVATE | libc::MAP_FIXED_NOREPLACE, -1, 0) == page
                    && libc::close(fd) == 0;
                if is_allowed {
                    // These may fail, but must not kill.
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
