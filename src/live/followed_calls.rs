//! The program's own system calls that concern what we have added or changed. A probe in the C library has the thread
//! followed to each.

use anyhow::Result;

use super::Agent;
use super::settle::is_entering_system_call;
use super::space::{SpaceId, Whereabouts};
use crate::base::report::Verdict;
use crate::target::process::{self, Pid, Registers, thread};

impl Agent {
    /// A stop of a thread that is followed to a call of this number.
    pub(super) fn on_followed_call(&mut self, tid: Pid, number: i64) -> Result<()> {
        let registers = thread::registers(tid)?;
        let (thread, space) = self.thread_and_space(tid)?;
        let is_programs = space.whereabouts(registers.rip) != Whereabouts::Step;
        if registers.orig_rax as i64 != number || !is_entering_system_call(&registers) || !is_programs {
            return self.settle(tid);
        }
        thread.followed = None;
        let id = thread.space;
        if number == libc::SYS_rt_sigaction {
            self.note_handler(tid, &registers)?;
            return self.settle(tid);
        }
        // No other thread may pass through code that has lost its probes, or map memory while the limit is worked out.
        self.pause(id, |_| true);
        // What was lost before this call was lost for some time.
        self.verify_probes(id)?;
        process::leave_syscall(tid)?;
        self.space(id)?.host.worker.set(tid);
        if number == libc::SYS_mlockall {
            self.exempt_from_locking(tid, id)?;
        } else {
            self.repair_probes(id)?;
        }
        self.settle(tid)
    }

    /// Our mappings are not to count against the program's limit of locked memory, in a call that has just returned.
    fn exempt_from_locking(&mut self, tid: Pid, id: SpaceId) -> Result<()> {
        let registers = thread::registers(tid)?;
        let space = self.space(id)?;
        let (host, ours) = (space.host.clone(), space.checks()?.regions());
        let (flags, result) = (registers.rdi as i32, registers.rax as i64);
        if host.injection()?.is_none() {
            return Ok(());
        }
        let is_refused = result == -i64::from(libc::ENOMEM);
        let has_locked =
            result == 0 || is_refused && host.inject(|target| process::lock_all_but(target, flags, &ours))?;
        if has_locked {
            host.locks_new_mappings.set(flags & libc::MCL_FUTURE != 0);
            host.inject(|target| ours.iter().try_for_each(|region| target.unlock(region.clone())))?;
            thread::set_registers(tid, &Registers { rax: 0, ..thread::registers(tid)? })?;
        }
        Ok(())
    }

    /// Puts back the probes in pages that have been read from their files again, and says whether there were any.
    fn repair_probes(&mut self, id: SpaceId) -> Result<bool> {
        self.while_threads_run(id, |space| match &space.checks {
            Some(checks) => checks.probes.repair(&space.host),
            None => Ok(false),
        })?
    }

    /// Keeps steps from making system calls once a filter has come that no probe saw being installed.
    pub(super) fn look_for_new_filter(&mut self, id: SpaceId) -> Result<()> {
        let space = self.space(id)?;
        if let Some(checks) = &space.checks
            && !space.host.is_unconfined(space.host.memory.thread())?
        {
            checks.engine.allow_system_calls(&checks.venue, false);
        }
        Ok(())
    }

    /// Repairs code that came back in a way that no probe of ours sees, so that events may have been lost.
    pub(super) fn verify_probes(&mut self, id: SpaceId) -> Result<()> {
        if self.repair_probes(id)? {
            let why = "the program replaced code that had probes in it, so events may have been missed";
            self.qualify_all(Verdict::Inconclusive, why.into());
        }
        Ok(())
    }
}
