//! A forked copy of a process, which the process cannot notice and which cannot outlive the tracer.
//!
//! The program's `wait` would find a child. So the copy is forked by an intermediate process, which shares the
//! program's memory, has no exit signal, and is collected before the program runs again. That leaves the copy an
//! orphan.

use anyhow::{Context, Result, ensure};
use nix::sys::prctl::set_child_subreaper;
use nix::sys::ptrace::{self, Options};

use super::work;
use crate::base::address::Address;
use crate::target::process::tracing::wait::reap;
use crate::target::process::{Errno, Memory, Pid, proc, thread};

/// A forked copy of the traced process, which keeps its memory as it was at a snapshot. The copy never runs the
/// program's code, and is killed when this value is dropped.
pub struct FrozenCopy {
    pub pid: Pid,
    pub memory: Memory,
}

/// The ptrace options for the helper processes that are forked for a snapshot. Such a process is killed if the tracer
/// dies, and makes no ptrace stop when it exits. Its child inherits the options.
const TIED: Options =
    Options::PTRACE_O_EXITKILL.union(Options::PTRACE_O_TRACECLONE).union(Options::PTRACE_O_TRACESYSGOOD);

fn destroy(pid: Pid) {
    let _ = thread::kill(pid, libc::SIGKILL).and_then(|()| reap(pid));
}

impl FrozenCopy {
    /// Forks the process of the stopped thread `tid`. `ps` shows the copy under this `name`.
    pub fn fork(tid: Pid, memory: &Memory, name: &str) -> Result<FrozenCopy> {
        let copy = work(tid, memory, |target| {
            let [adopts] = target.query(libc::SYS_prctl, |answer| vec![libc::PR_GET_CHILD_SUBREAPER as u64, answer])?;
            let is_init = target.syscall(libc::SYS_getpid, &[])? == 1;
            ensure!(adopts == 0 && !is_init, "it adopts orphans, and would find the copy");
            let flags = libc::CLONE_VM | libc::CLONE_FILES;
            let intermediate = target.spawn(libc::SYS_clone, &[flags as u64, 0, 0, 0, 0])?;
            let copy = FrozenCopy::fork_from(intermediate.tid, memory);
            // The snapshot's copy of the program was forked by an intermediate process, and killing that leaves the
            // copy an orphan, which the program's `wait` cannot find. If the program descends from the tracer, the
            // tracer adopts the copy as a subreaper, since not every `init` reaps orphans.
            let _ = set_child_subreaper(true);
            destroy(intermediate.tid);
            let _ = set_child_subreaper(false);
            target.syscall(libc::SYS_wait4, &[intermediate.own_id, 0, libc::__WALL as u64, 0])?;
            copy
        })
        .context("the program cannot be forked")?;
        let adopter = proc::status(copy.pid)?.parent;
        let is_ours = proc::status(adopter).is_ok_and(|adopter| adopter.tracer == Some(Pid::this()));
        ensure!(!is_ours, "process {adopter} of the program adopts orphans, and would find the copy");
        work(copy.pid, &copy.memory, |target| {
            // The forked copy closes its descriptors and starts a new session. It must not keep open a pipe or a lock
            // that the program lets go of, nor get the terminal's signals.
            if target.syscall(libc::SYS_close_range, &[0, u32::MAX.into(), 0]).is_err() {
                for fd in proc::descriptors(copy.pid)? {
                    let _ = target.syscall(libc::SYS_close, &[fd]);
                }
            }
            target.syscall(libc::SYS_setsid, &[])?;
            target.set_name(name)
        })?;
        Ok(copy)
    }

    fn fork_from(intermediate: Pid, memory: &Memory) -> Result<FrozenCopy> {
        ptrace::setoptions(intermediate, TIED)?;
        let pid = work(intermediate, memory, |target| target.spawn(libc::SYS_clone, &[0; 5]))?.tid;
        Ok(FrozenCopy { pid, memory: Memory::open(pid).inspect_err(|_| destroy(pid))? })
    }

    pub fn is_alive(&self) -> bool {
        self.memory.read_some(Address::ZERO, &mut [0]) != Err(Errno::ESRCH)
    }
}

impl Drop for FrozenCopy {
    fn drop(&mut self) {
        // If someone else has killed the forked copy, its pid may be another process's by now, so it is killed only if
        // its memory is still there.
        if self.is_alive() {
            destroy(self.pid);
        }
    }
}
