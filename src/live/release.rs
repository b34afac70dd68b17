//! The ways to be done with a process: letting it go as it was, or killing it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::space::SpaceId;
use super::thread::Motion;
use super::{Agent, Incident, ignoring_death};
use crate::base::report::Verdict;
use crate::check::trace::recording::Fate;
use crate::target::process::{self, Pid, Status, thread};

/// How long a detach waits for a thread that is in a call which cannot be left halfway.
pub const PATIENCE: Duration = Duration::from_millis(250);

impl Agent {
    pub(super) fn release(&mut self, id: SpaceId) -> Result<()> {
        // The parent of a `vfork` cannot be let go with the other threads, so its child gets a moment to be done.
        let patience = Instant::now() + PATIENCE;
        let is_in_vfork =
            |agent: &Agent| agent.threads.values().any(|it| it.space == id && it.motion == Motion::InVfork);
        self.halt(id)?;
        while is_in_vfork(self) && Instant::now() < patience {
            self.space(id)?.is_halting = false;
            let owner = self.space(id)?.owner;
            for tid in self.threads_of(id) {
                if self.threads[&tid].process != owner {
                    ignoring_death(self.depart_if_parked(tid))?;
                }
            }
            while is_in_vfork(self) && Instant::now() < patience {
                self.pump(None)?;
            }
            self.halt(id)?;
        }
        self.release_halted(id)
    }

    /// Takes out all that we put into a space, and detaches from its parked threads. The others follow when they stop.
    pub(super) fn release_halted(&mut self, id: SpaceId) -> Result<()> {
        // A program whose memory could not be opened has never had a space.
        let verified = if self.spaces.contains_key(&id) { ignoring_death(self.verify_probes(id)) } else { Ok(()) };
        self.account_for(id, Fate::Detach.when());
        self.incidents.retain(|incident| incident.space != id);
        let tids = self.threads_of(id);
        // A thread that waits for its vfork child may be in a trampoline that we cannot move it out of.
        let is_vacated = tids.iter().all(|tid| self.threads[tid].motion != Motion::InVfork);
        let can_work = tids.iter().any(|tid| self.threads[tid].is_parked() && self.threads[tid].is_alive());
        if let Some(space) = self.spaces.get(&id) {
            let is_restored = match space.host.restore_code() {
                Err(error) if process::is_gone(&error) => false,
                outcome => outcome?,
            };
            if let Some(checks) =
                space.checks.as_ref().filter(|_| is_restored && is_vacated && can_work && !space.is_pinned)
            {
                let regions = checks.regions();
                // If a seccomp filter is in the way, the memory stays, and nothing leads to it.
                _ = space.host.inject(|target| {
                    regions.iter().try_for_each(|region| target.munmap(region.start, region.end - region.start))
                });
                regions.iter().for_each(|region| space.host.forget_patches(region));
            }
            self.released.insert(id, space.host.clone());
            self.spaces.remove(&id);
        }
        process::in_order_of_detaching(tids).into_iter().try_for_each(|tid| ignoring_death(self.let_go(tid)))?;
        verified
    }

    /// Detaches from a thread whose space is no longer ours, if it is stopped. One that our stops have left halfway through
    /// a transfer makes the rest of that first.
    pub(super) fn let_go(&mut self, tid: Pid) -> Result<()> {
        let space = self.thread(tid)?.space;
        let host = self.released.get(&space).cloned();
        let thread = self.thread(tid)?;
        let status = match thread.motion {
            Motion::Stopped(status) | Motion::Parked(status) => status,
            // A leader that has exited cannot be detached from, and reports only when its threads have all ended.
            Motion::Exiting => return Ok(_ = self.threads.remove(&tid)),
            Motion::Running | Motion::Listening | Motion::InVfork => return Ok(()),
        };
        if matches!(thread.motion, Motion::Stopped(Status::Signal(_))) && thread.held.is_none() {
            thread.held = Some(thread.next_in_line(thread::signal_info(tid)?));
        }
        if thread.watches != 0 {
            thread::set_watches(tid, &[None; 4])?;
        }
        let mut signal = thread.held_signal().unwrap_or(0);
        if let Some(host) = host.filter(|_| !status.is_end()) {
            signal = thread.repay_signals(&host.memory, matches!(status, Status::Signal(_)))?;
            let is_job_control = matches!(status, Status::GroupStop(_));
            if thread.undisturbed.is_mid_transfer()
                && !is_job_control
                && thread.undisturbed.continues_call(tid, signal)?
            {
                thread.motion = Motion::Running;
                return Ok(thread.undisturbed.resume(tid, &host.memory, signal)?);
            }
        }
        thread::detach(tid, signal).context("cannot detach from the program")?;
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
        while let Some(&id) = self.spaces.keys().next() {
            self.release(id)?;
        }
        // A transfer mostly ends at once. One that takes longer is seen to its end after the run.
        let patience = Instant::now() + PATIENCE;
        while self.threads.values().any(|thread| !thread.is_finishing_transfer() || Instant::now() < patience) {
            self.pump(None)?;
        }
        Ok(())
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
