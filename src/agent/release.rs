//! The ways to be done with a process: letting it go as it was, or killing it.

use anyhow::Result;

use super::host::Venue;
use super::space::SpaceId;
use super::thread::Motion;
use super::{Agent, Incident, ignoring_death};
use crate::engine::SHARED_SIZE;
use crate::process::{Pid, Status, thread};
use crate::report::Verdict;
use crate::trace::recording::Fate;

impl Agent {
    pub(super) fn release(&mut self, id: SpaceId) -> Result<()> {
        self.halt(id)?;
        self.release_halted(id)
    }

    /// Takes out all that we put into a space, and detaches from its parked threads. The others follow when they stop.
    pub(super) fn release_halted(&mut self, id: SpaceId) -> Result<()> {
        self.account_for(id, Fate::Detach.when());
        self.incidents.retain(|incident| incident.space != id);
        let tids = self.threads_of(id);
        // A thread that waits for its vfork child may be in a trampoline that we cannot move it out of.
        let is_vacated = tids.iter().all(|tid| self.threads[tid].motion != Motion::InVfork);
        let can_work = tids.iter().any(|tid| self.threads[tid].is_parked() && self.threads[tid].is_alive());
        let mut restored = Ok(());
        if let Some(mut space) = self.spaces.remove(&id)
            && let Some(checks) = &mut space.checks
        {
            restored = ignoring_death(checks.probes.remove_all(&space.host));
            if let (Venue::Inside(host, shared), Some(patcher), true) =
                (&checks.venue, checks.probes.patcher(), restored.is_ok())
                && is_vacated
                && can_work
                && !space.is_pinned
            {
                let mut regions = checks
                    .engine
                    .regions()
                    .chain(patcher.regions())
                    .chain(Some(shared.address()..shared.address() + SHARED_SIZE as u64));
                // If a seccomp filter is in the way, the memory stays, and nothing leads to it.
                _ = host.inject(|target| {
                    regions.try_for_each(|region| target.munmap(region.start, region.end - region.start))
                });
            }
        }
        for tid in tids {
            restored = restored.and(ignoring_death(self.let_go(tid)));
        }
        restored
    }

    /// Detaches from a thread whose space is no longer ours, if it is stopped.
    pub(super) fn let_go(&mut self, tid: Pid) -> Result<()> {
        let thread = self.thread(tid)?;
        let signal = match (thread.motion, thread.held.is_some()) {
            (Motion::Stopped(Status::Signal(signal)), false) => signal,
            (Motion::Stopped(_) | Motion::Parked(_), _) => self.hand_over_signal(tid)?,
            // A leader that has exited cannot be detached from, and reports only when its threads have all ended.
            (Motion::Exiting, _) => return Ok(_ = self.threads.remove(&tid)),
            _ => return Ok(()),
        };
        if self.thread(tid)?.watches != 0 {
            thread::set_watches(tid, &[None; 4])?;
        }
        thread::detach(tid, signal)?;
        self.threads.remove(&tid);
        Ok(())
    }

    /// LeakSanitizer is about to trace the halted process itself.
    pub(super) fn release_for_leak_check(&mut self, incident: Incident) -> Result<()> {
        let space = self.space(incident.space)?;
        let backtrace = space.modules.backtrace(&space.host, &thread::registers(incident.tid)?, false);
        // The check at exit comes after the program's own handlers and destructors, so this is its end.
        let mut functions = backtrace.iter().filter_map(|frame| frame.function.as_deref());
        if functions.any(|name| matches!(name.trim_start_matches("__GI_"), "exit" | "__cxa_finalize")) {
            self.judge_exit(incident.tid)?;
        } else {
            let why = "the checks ended at a sanitizer's leak check, which cannot run under a tracer";
            self.qualify_all(Verdict::Inconclusive, why.into());
        }
        match self.incidents.iter().position(|pending| pending.space == incident.space) {
            // The violations come first. If the program goes on after them, it is let go then.
            Some(index) => self.incidents.insert(index + 1, incident),
            None => self.release(incident.space)?,
        }
        Ok(())
    }

    pub(super) fn release_all(&mut self) -> Result<()> {
        self.is_releasing = true;
        let mut outcome = Ok(());
        while !self.threads.is_empty() {
            match self.spaces.keys().next() {
                Some(&id) => outcome = outcome.and(self.release(id)),
                None => _ = self.pump(None)?,
            }
        }
        outcome
    }

    pub(super) fn kill_all(&mut self) -> Result<()> {
        self.is_releasing = true;
        self.spaces.values_mut().for_each(|space| space.is_killed |= !std::mem::replace(&mut space.is_judged, true));
        while !self.threads.is_empty() || self.is_launched() && self.root_status.is_none() {
            let root = self.root_status.is_none().then_some(self.root);
            for pid in self
                .threads
                .values()
                .map(|thread| thread.process)
                .chain(root)
                .collect::<std::collections::BTreeSet<_>>()
            {
                _ = thread::kill(pid, libc::SIGKILL);
            }
            // A kill does not move a thread on from its exit stop if the process was exiting anyway.
            let at_exit =
                self.threads.values().filter(|thread| matches!(thread.motion, Motion::Parked(Status::Exiting(_))));
            at_exit
                .map(|thread| thread.tid)
                .collect::<Vec<_>>()
                .into_iter()
                .try_for_each(|tid| ignoring_death(self.depart(tid)))?;
            self.pump(None)?;
        }
        Ok(())
    }

    /// After a failure. A program that has not started is not left to run unchecked.
    pub(super) fn give_up(&mut self) -> Result<()> {
        if !self.has_started {
            return self.kill_all();
        }
        // An attach can fail before its threads have a space. They are let go as they stop.
        for thread in self.threads.values().filter(|thread| !self.spaces.contains_key(&thread.space)) {
            _ = thread::interrupt(thread.tid);
        }
        // The failure may have cut short the handling of a stop.
        let stranded: Vec<_> = self
            .threads
            .values()
            .filter(|thread| matches!(thread.motion, Motion::Stopped(_)))
            .map(|thread| thread.tid)
            .collect();
        self.spaces.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.begin_halt(id));
        for tid in stranded {
            let is_waiting =
                self.forking.contains(&tid) || self.spaces.values().any(|space| space.postponed.contains(&tid));
            if !is_waiting && self.settle(tid).is_err() {
                _ = self.thread(tid).map(|thread| thread.motion = Motion::Parked(Status::Interrupt));
            }
        }
        self.release_all()
    }
}
