//! Ends one process with an exit status of our choice, and leaves the others running.

use anyhow::Result;

use super::process::Process;
use super::thread::Motion;
use crate::live::instrument::SpaceEnd;
use crate::target::process::{self, Pid};

impl Process<'_> {
    /// Makes the halted process `pid` exit with `status`, without running any more of its code. Another process that
    /// shares the address space, as after `vfork`, stays halted. Returns false if the process is exiting already, since
    /// the kernel has then fixed its status.
    pub fn abort(&mut self, pid: Pid, status: i32) -> Result<bool> {
        let tids = self.threads.ids_where(|thread| thread.process == pid && thread.can_work());
        let is_exiting =
            self.own_threads().any(|thread| thread.process == pid && thread.is_parked() && !thread.is_alive());
        let Some(&worker) = tids.first().filter(|_| !is_exiting) else { return Ok(false) };
        // The instances belong to the owner of the address space, and outlive a `vfork` child.
        if self.space.owner == pid && self.space.end == SpaceEnd::NotYet {
            self.space.end = SpaceEnd::Killed;
        }
        process::end_process(worker, &self.space.remote.memory, status)?;
        // The exit wakes every thread from its ptrace stop, and each then reports its own exit stop.
        for tid in tids {
            self.threads.require(tid)?.motion = Motion::Running;
        }
        Ok(true)
    }
}
