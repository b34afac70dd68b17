//! The ends of tracing that have to wait for the program's threads: letting processes go, and killing them.

use std::time::Instant;

use anyhow::Result;

use super::EventLoop;
use crate::base::report::Verdict;
use crate::live::dispatch::{Incident, begin_last_sweep};
use crate::live::tracer::{Motion, PATIENCE, SpaceId, Thread, Tracer, ignoring_death};
use crate::target::process::{Pid, WaitStatus, thread};

impl EventLoop {
    /// Halts one address space, takes out all that we put into it, and detaches from its threads.
    pub(super) fn release(&mut self, id: SpaceId) -> Result<()> {
        self.halt_for_release(id)?;
        self.run.release_halted(id)
    }

    /// Halts an address space for the last time, once its checks have had all their events.
    pub(super) fn halt_for_release(&mut self, id: SpaceId) -> Result<()> {
        // A thread that waits in `vfork` cannot be stopped and detached with the other threads. So wait briefly for its
        // child to exit or call `exec`.
        let deadline = Instant::now() + PATIENCE;
        let waits_for_vfork = |tracer: &Tracer| {
            tracer.threads.in_space(id).any(|thread| thread.motion == Motion::InVfork) && Instant::now() < deadline
        };
        self.halt(id)?;
        while waits_for_vfork(&self.run.tracer) {
            let mut process = self.run.tracer.process(id)?;
            let owner = process.space.owner;
            process.proceed_where(|thread| thread.process != owner)?;
            self.run_until(|run| Ok(!waits_for_vfork(&run.tracer)))?;
            self.halt(id)?;
        }
        ignoring_death(begin_last_sweep(&mut self.run, id))?;
        self.halt(id)
    }

    /// Lets every process go, and then searches snapshots of those that have objects which must be reachable.
    pub fn release_and_search(&mut self) -> Result<()> {
        self.run.tracer.is_releasing = true;
        let mut searches = Vec::new();
        while let Some(&id) = self.run.tracer.space_ids().first() {
            searches.extend(self.release_for_search(id)?);
        }
        self.release_all()?;
        searches.into_iter().for_each(|search| self.finish_search(search));
        Ok(())
    }

    pub fn release_all(&mut self) -> Result<()> {
        self.run.tracer.is_releasing = true;
        while let Some(&id) = self.run.tracer.space_ids().first() {
            self.release(id)?;
        }
        // Wait briefly for threads that are finishing a `read` or `write` which our stops cut short. That mostly ends
        // at once, and one that takes longer is waited for after the run.
        let deadline = Instant::now() + PATIENCE;
        self.run_until(|run| {
            let threads = &run.tracer.threads;
            Ok(threads.is_empty() || Instant::now() >= deadline && threads.iter().all(Thread::is_finishing_transfer))
        })
    }

    /// Lets a halted process go because LeakSanitizer is about to trace it.
    pub fn release_for_leak_check(&mut self, incident: Incident) -> Result<()> {
        let space = self.run.tracer.process(incident.space)?.space;
        let backtrace = space.modules.backtrace(&space.remote, &thread::registers(incident.tid)?, false);
        // If LeakSanitizer's check was called from `exit`, the program's own exit handlers and destructors have run. So
        // this counts as the program's end, and the properties get their final check.
        let mut functions = backtrace.iter().filter_map(|frame| frame.function.as_deref());
        if functions.any(|name| matches!(name.trim_start_matches("__GI_"), "exit" | "__cxa_finalize")) {
            self.run.check_exit(incident.tid)?;
        } else {
            let why = "the checks ended at a sanitizer's leak check, which cannot run under a tracer";
            self.run.checks.reporter.qualify_all(Verdict::Inconclusive, why.into());
        }
        match self.run.incidents.iter().position(|pending| pending.space == incident.space) {
            // Violations are still queued for this process, so the request to detach for LeakSanitizer goes back into
            // the queue, behind the first of them. The detach happens only if the program goes on after them.
            Some(index) => self.run.incidents.insert(index + 1, incident),
            None => self.release(incident.space)?,
        }
        Ok(())
    }

    /// Kills every traced process, and returns once all have ended. After an attach to several processes, only the one
    /// that the debugger had is killed, since that is all that its user saw. The others are let go.
    pub fn kill_all(&mut self) -> Result<()> {
        if let Some(pid) = self.run.last_debugged.filter(|_| self.run.tracer.root.has_peers) {
            self.kill_one(pid)?;
            return self.release_all();
        }
        self.run.tracer.begin_killing();
        self.run_until(|run| {
            let have_ended = run.tracer.threads.is_empty() && !run.tracer.root.is_awaited();
            // A process may have forked in the meantime, so the signals are sent again after each event.
            if !have_ended {
                run.tracer.kill_processes()?;
            }
            Ok(have_ended)
        })
    }

    /// Kills the process `pid`, and returns once it has ended.
    fn kill_one(&mut self, pid: Pid) -> Result<()> {
        self.run.tracer.begin_killing_one(pid);
        self.run_until(|run| {
            let has_ended = run.tracer.threads.iter().all(|thread| thread.process != pid);
            if !has_ended {
                run.tracer.kill_process(pid)?;
            }
            Ok(has_ended)
        })
    }

    /// Lets every process go after a failure. A program that has not started is killed, and not left to run unchecked.
    pub fn release_after_failure(&mut self) -> Result<()> {
        let tracer = &mut self.run.tracer;
        if !tracer.root.has_started {
            return self.kill_all();
        }
        tracer.interrupt_threads_without_space();
        // The error that is ending the run may have cut short the handling of a ptrace stop, and left that thread
        // stopped with nothing to resume it.
        let stranded = tracer.threads.ids_where(|thread| matches!(thread.motion, Motion::Stopped(_)));
        for id in tracer.space_ids() {
            tracer.begin_halt(id);
        }
        for tid in stranded {
            if !self.run.tracer.is_held_back(tid)
                && self.run.continue_thread(tid).is_err()
                && let Some(thread) = self.run.tracer.threads.get_mut(tid)
            {
                thread.motion = Motion::Parked(WaitStatus::Interrupt);
            }
        }
        self.release_all()
    }

    /// Detaches from every process, going by what the kernel says of its threads. This is the last resort, as after a
    /// panic, when the tracer's own tables cannot be trusted.
    pub fn rescue(&mut self) {
        self.run.tracer.root.kill_if_unstarted();
        self.run.checkpoints.clear();
        self.run.tracer.rescue();
        self.run.observers.close_view();
    }
}
