//! A forked copy of a process, which the process cannot notice and which cannot outlive us.
//!
//! A child would be there for `wait` to find. So the copy is forked by a go-between, which shares the process's memory,
//! has no exit signal, and is collected before the process runs again. That leaves the copy an orphan.

use anyhow::{Context, Result, ensure};
use nix::sys::prctl::set_child_subreaper;
use nix::sys::ptrace::{self, Options};

use super::work;
use crate::target::process::wait::reap;
use crate::target::process::{Errno, Memory, Pid, proc, thread};

/// It stays in its first ptrace stop until it is dropped.
pub struct Twin {
    pub pid: Pid,
    pub memory: Memory,
}

/// With these options, which its child inherits, a task dies with us and makes no stop on its way out.
const TIED: Options =
    Options::PTRACE_O_EXITKILL.union(Options::PTRACE_O_TRACECLONE).union(Options::PTRACE_O_TRACESYSGOOD);

fn destroy(pid: Pid) {
    _ = thread::kill(pid, libc::SIGKILL).and_then(|()| reap(pid));
}

impl Twin {
    /// `descriptors` are those that the process has open.
    pub fn fork(tid: Pid, memory: &Memory, descriptors: impl Iterator<Item = u64>) -> Result<Twin> {
        let twin = work(tid, memory, |target| {
            let [adopts] = target.query(libc::SYS_prctl, |answer| vec![libc::PR_GET_CHILD_SUBREAPER as u64, answer])?;
            let is_init = target.syscall(libc::SYS_getpid, &[])? == 1;
            ensure!(adopts == 0 && !is_init, "it adopts orphans, and would find the copy");
            let flags = libc::CLONE_VM | libc::CLONE_FILES;
            let (go_between, local_id) = target.spawn(libc::SYS_clone, &[flags as u64, 0, 0, 0, 0])?;
            let twin = Twin::fork_from(go_between, memory);
            // If the program descends from us, we take the orphan, since not every `init` collects them.
            _ = set_child_subreaper(true);
            destroy(go_between);
            _ = set_child_subreaper(false);
            target.syscall(libc::SYS_wait4, &[local_id, 0, libc::__WALL as u64, 0])?;
            twin
        })
        .context("the program cannot be forked")?;
        let adopter = proc::status(twin.pid)?.parent;
        let is_ours = proc::status(adopter).is_ok_and(|adopter| adopter.tracer == Some(Pid::this()));
        ensure!(!is_ours, "process {adopter} of the program adopts orphans, and would find the copy");
        work(twin.pid, &twin.memory, |target| {
            // It must not hold a pipe or a lock that the program lets go of, nor get the terminal's signals.
            descriptors.for_each(|fd| _ = target.syscall(libc::SYS_close, &[fd]));
            target.syscall(libc::SYS_setsid, &[])?;
            target.set_name("checkpoint")
        })?;
        Ok(twin)
    }

    fn fork_from(go_between: Pid, memory: &Memory) -> Result<Twin> {
        ptrace::setoptions(go_between, TIED)?;
        let (pid, _) = work(go_between, memory, |target| target.spawn(libc::SYS_clone, &[0; 5]))?;
        Ok(Twin { pid, memory: Memory::open(pid).inspect_err(|_| destroy(pid))? })
    }

    pub fn is_alive(&self) -> bool {
        self.memory.read_some(0, &mut [0]) != Err(Errno::ESRCH)
    }
}

impl Drop for Twin {
    fn drop(&mut self) {
        // If someone else has killed it, its id may be another's by now.
        if self.is_alive() {
            destroy(self.pid);
        }
    }
}
