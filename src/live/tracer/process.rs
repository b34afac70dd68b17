//! One address space together with the threads that run in it.

use anyhow::Result;

use super::ignoring_death;
use super::stopped::StoppedThread;
use super::thread::{Motion, SpaceId, Thread, Threads};
use crate::live::instrument::{Instrumentation, Space};
use crate::live::recorder::Track;
use crate::output::report;
use crate::target::process::{Pid, WaitStatus, proc, thread};

/// What the threads of one address space are being held back for.
#[derive(Default)]
pub struct Schedule {
    /// Whether each thread is parked when it comes to a safe point.
    pub is_halting: bool,
    pub fork: Option<Fork>,
    /// The threads whose traps must wait: for a fork to be over, or for another thread's access to a watched variable.
    pub postponed: Vec<Pid>,
}

/// A fork for which the tracer is taking, or holds, the engine's locks.
#[derive(Clone, Copy)]
pub struct Fork {
    pub tid: Pid,
    pub locks_held: usize,
}

pub struct Process<'a> {
    pub id: SpaceId,
    pub space: &'a mut Space,
    pub schedule: &'a mut Schedule,
    /// The process's part of the recording, in a run that makes one.
    pub track: &'a mut Option<Track>,
    /// The threads of all address spaces.
    pub threads: &'a mut Threads,
}

impl<'a> Process<'a> {
    pub fn into_stopped(self, tid: Pid) -> Result<StoppedThread<'a>> {
        let (thread, backlog) = self.threads.with_backlog(tid)?;
        let Schedule { is_halting, postponed, .. } = self.schedule;
        Ok(StoppedThread { tid, thread, space: self.space, is_halting: *is_halting, postponed, backlog })
    }

    /// Borrows one of the process's threads, which is in a ptrace stop.
    pub fn stopped(&mut self, tid: Pid) -> Result<StoppedThread<'_>> {
        let Process { id, space, schedule, track, threads } = self;
        Process { id: *id, space, schedule, track, threads }.into_stopped(tid)
    }

    pub fn own_threads(&self) -> impl Iterator<Item = &Thread> + Clone {
        self.threads.in_space(self.id)
    }

    pub fn instrumented(&mut self) -> Result<&mut Instrumentation> {
        self.space.instrumented()
    }

    /// Whether this is the first look at the program that the user named, where a mistake can still be refused.
    pub fn is_starting(&self) -> bool {
        self.id == SpaceId::FIRST && self.space.instrumentation.as_ref().is_none_or(|it| !it.sites.is_ready)
    }

    /// Shows the lines that actions have printed, and writes the events that steps have recorded.
    pub fn flush_output(&mut self) {
        let Some(instrumentation) = &mut self.space.instrumentation else { return };
        if let Some(track) = self.track {
            track.drain(instrumentation);
        }
        report::emit(&instrumentation.engine.drain_log(&instrumentation.machine));
    }

    /// Stops all running threads wherever they are, until the event loop comes round to them.
    pub fn pause(&mut self) {
        self.threads.pause(self.id, |_| true);
    }

    /// Interrupts the threads, and has each one parked when it comes to a safe point.
    pub fn begin_halt(&mut self) {
        if self.schedule.is_halting {
            return;
        }
        self.schedule.is_halting = true;
        let collected = self.threads.with_collected_stop();
        for thread in self.own_threads() {
            let is_moving = matches!(thread.motion, Motion::Running | Motion::Listening | Motion::InVfork);
            if is_moving && !collected.contains(&thread.tid) {
                // A thread that has just died reports that instead.
                _ = thread::interrupt(thread.tid);
            }
        }
    }

    /// Has a parked thread make the tracer's system calls from now on. Returns false if there is none that can.
    pub fn choose_worker(&self) -> bool {
        let Some(worker) = self.own_threads().find(|thread| thread.can_work()) else { return false };
        self.space.remote.worker.set(worker.tid);
        true
    }

    /// Ends a halt, and lets every parked thread go on.
    pub fn proceed(&mut self) -> Result<()> {
        self.proceed_where(|_| true)
    }

    /// Ends a halt, and lets those of the parked threads go on that pass a test.
    pub fn proceed_where(&mut self, is_wanted: impl Fn(&Thread) -> bool) -> Result<()> {
        self.schedule.is_halting = false;
        for tid in self.threads.ids_where(|thread| thread.space == self.id && thread.is_parked() && is_wanted(thread)) {
            ignoring_death(self.stopped(tid)?.depart())?;
        }
        Ok(())
    }

    /// Does `work` that may have to interrupt the threads that are on a processor, such as changing their code. The
    /// stops that it causes go into the backlog.
    pub fn while_threads_run<T>(&mut self, work: impl FnOnce(&mut Space) -> T) -> T {
        let remote = self.space.remote.clone();
        remote.running.replace(self.threads.running_in(self.id));
        let result = work(self.space);
        remote.running.take();
        let interrupted = remote.interrupted.take();
        for &(tid, status) in &interrupted {
            if status == WaitStatus::Interrupt {
                // A thread that has died needs no help.
                _ = self.stopped(tid).and_then(|mut stopped| stopped.step_off_patch());
            }
        }
        self.threads.backlog.extend(interrupted);
        result
    }

    /// Makes the watchpoints match the armed variables and the debugger's wishes, before any thread runs on.
    pub fn update_watchpoints(&mut self) -> Result<()> {
        if self.instrumented()?.watches.assign_slots() {
            // Each thread gets its debug registers when it is resumed.
            self.pause();
        }
        let remote = self.space.remote.clone();
        self.instrumented()?.watches.read_armed(&remote)
    }

    /// Puts back the probes in pages that have been read from their files again. Returns true if there were any.
    pub fn repair_probes(&mut self) -> Result<bool> {
        self.while_threads_run(|space| match &space.instrumentation {
            Some(instrumentation) => instrumentation.probes.repair(&space.remote),
            None => Ok(false),
        })
    }

    /// Keeps steps from making system calls once the process has a seccomp filter that no probe saw being installed.
    pub fn look_for_new_filter(&self) -> Result<()> {
        let remote = &self.space.remote;
        if let Some(Instrumentation { engine, machine, .. }) = &self.space.instrumentation
            && !remote.is_unconfined(remote.memory.thread())?
        {
            engine.allow_system_calls(machine, false);
        }
        Ok(())
    }

    /// Notices a leader that had already passed its exit stop when it was seized. It reports nothing until its threads
    /// have all ended, so a halt would wait for it for ever.
    pub fn look_for_ended_leader(&mut self) -> Result<()> {
        if self.schedule.is_halting
            && let Some(leader) = self.threads.get_mut(self.space.owner)
            && leader.motion == Motion::Running
            && proc::status(leader.tid)?.is_zombie()
        {
            leader.motion = Motion::Exiting;
            self.reopen_memory();
        }
        Ok(())
    }

    /// Opens the `/proc` files of the memory again, through a thread that is not ending. If no thread allows that, the
    /// old files mostly go on working.
    pub fn reopen_memory(&self) {
        for thread in self.own_threads().filter(|thread| thread.process == self.space.owner && thread.is_alive()) {
            if self.space.remote.memory.reopen(thread.tid).is_ok() {
                return;
            }
        }
    }
}
