//! One address space together with the threads that run in it.

use std::time::Duration;

use anyhow::Result;

use super::ignoring_death;
use super::stopped::StoppedThread;
use super::thread::{Motion, SpaceId, Thread, Threads};
use crate::live::instrument::{Instrumentation, Space};
use crate::live::recorder::Track;
use crate::output::report;
use crate::target::process::{Pid, WaitStatus, proc, thread};

/// The reasons for which threads of one address space are being kept stopped: a halt of the whole process, a fork, or a
/// trap that must wait.
#[derive(Default)]
pub struct Schedule {
    /// Whether the whole process is being halted, so that each thread is kept stopped once it is out of the monitor's
    /// code.
    pub is_halting: bool,
    pub fork: Option<Fork>,
    /// The threads whose traps must wait: for a fork to be over, or for another thread's access to a watched variable.
    pub postponed: Vec<Pid>,
}

/// A fork for which the tracer is taking, or holds, all the monitor's locks in the process, so that the child copies no
/// half-updated state.
#[derive(Clone, Copy)]
pub struct Fork {
    pub tid: Pid,
    pub locks_held: usize,
}

pub struct Process<'a> {
    pub id: SpaceId,
    /// Whether this is a program that the user named, and not one that a fork or an `exec` has led to.
    pub(super) is_named: bool,
    pub space: &'a mut Space,
    pub schedule: &'a mut Schedule,
    /// The writer that logs this process's events to the `--record` file, in a run that has one.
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
        let Process { id, is_named, space, schedule, track, threads } = self;
        Process { id: *id, is_named: *is_named, space, schedule, track, threads }.into_stopped(tid)
    }

    pub fn own_threads(&self) -> impl Iterator<Item = &Thread> + Clone {
        self.threads.in_space(self.id)
    }

    pub fn instrumented(&mut self) -> Result<&mut Instrumentation> {
        self.space.instrumented()
    }

    /// Whether this is a program that the user named, and it has yet to be searched for events. At that point a
    /// mistake in a property can still end the run with an error.
    pub fn is_starting(&self) -> bool {
        self.is_named && self.space.instrumentation.as_ref().is_none_or(|it| !it.sites.is_ready)
    }

    /// Empties the process's output buffers: shows the lines that properties have printed, and under `--record`, writes
    /// the logged events to the file.
    pub fn flush_output(&mut self) {
        let Some(instrumentation) = &mut self.space.instrumentation else { return };
        if let Some(track) = self.track {
            track.drain(instrumentation);
        }
        report::emit(&instrumentation.engine.drain_log(&instrumentation.machine));
    }

    /// Stops all running threads of the process wherever they are, even in the monitor's code. Their stops are queued,
    /// and the event loop resumes each when it gets to it.
    pub fn pause(&mut self) {
        self.threads.pause(self.id, |_| true);
    }

    /// Starts to halt the process, without waiting. Each thread is interrupted, and will be kept stopped once it is out
    /// of the monitor's code.
    pub fn begin_halt(&mut self) {
        if self.schedule.is_halting {
            return;
        }
        self.schedule.is_halting = true;
        self.space.hold_clock(Duration::ZERO);
        let collected = self.threads.with_collected_stop();
        for thread in self.own_threads() {
            let is_moving = matches!(thread.motion, Motion::Running | Motion::Listening | Motion::InVfork);
            // A thread that runs injected steps stops at their end anyway.
            if is_moving && thread.injected.is_none() && !collected.contains(&thread.tid) {
                // An error is ignored. It means that the thread has just died, and the kernel then reports its death
                // instead of a stop.
                _ = thread::interrupt(thread.tid);
            }
        }
    }

    /// Picks one of the threads that are stopped for a halt, to make the system calls that the tracer injects from now
    /// on. Returns false if there is none that can.
    pub fn choose_worker(&self) -> bool {
        let Some(worker) = self.own_threads().find(|thread| thread.can_work()) else { return false };
        self.space.remote.worker.set(worker.tid);
        true
    }

    /// Ends the halt of the process, and resumes every thread that was kept stopped for it.
    pub fn proceed(&mut self) -> Result<()> {
        self.proceed_where(|_| true)
    }

    /// Ends the halt of the process, and resumes those of its stopped threads for which `is_wanted` is true.
    pub fn proceed_where(&mut self, is_wanted: impl Fn(&Thread) -> bool) -> Result<()> {
        self.schedule.is_halting = false;
        for tid in self.threads.ids_where(|thread| thread.space == self.id && thread.is_parked() && is_wanted(thread)) {
            ignoring_death(self.stopped(tid)?.depart())?;
        }
        Ok(())
    }

    /// Does `work` that may have to interrupt the threads that are on a processor, such as changing their code. The
    /// ptrace stops that this causes are queued for the event loop.
    pub fn while_threads_run<T>(&mut self, work: impl FnOnce(&mut Space) -> T) -> T {
        let remote = self.space.remote.clone();
        remote.running.replace(self.threads.running_in(self.id));
        let result = work(self.space);
        remote.running.take();
        let interrupted = remote.interrupted.take();
        for &(tid, status) in &interrupted {
            if status == WaitStatus::Interrupt {
                // An error is ignored, since a thread that has died need not be moved off a new patch.
                _ = self.stopped(tid).and_then(|mut stopped| stopped.step_off_patch());
            }
        }
        self.threads.backlog.extend(interrupted);
        result
    }

    /// Makes the hardware watchpoints cover the variables that the properties and the debugger want watched. If they
    /// change, all threads are stopped, so that none runs on with the old ones.
    pub fn update_watchpoints(&mut self) -> Result<()> {
        if self.instrumented()?.watches.assign_slots() {
            // Stop the running threads, since a thread's debug registers are loaded with the new watchpoints only when
            // it is resumed.
            self.pause();
        }
        let remote = self.space.remote.clone();
        self.instrumented()?.watches.read_armed(&remote)
    }

    /// Puts back the probes in pages of code that the kernel has read from their files again, as after `madvise`
    /// dropped them. Returns true if any probe was missing.
    pub fn repair_probes(&mut self) -> Result<bool> {
        self.while_threads_run(|space| match &space.instrumentation {
            Some(instrumentation) => instrumentation.probes.repair(&space.remote),
            None => Ok(false),
        })
    }

    /// Forbids the generated code to make system calls if the process now has a seccomp filter. This catches a filter
    /// that was installed without passing our probes in the C library.
    pub fn look_for_new_filter(&self) -> Result<()> {
        let remote = &self.space.remote;
        if let Some(Instrumentation { engine, machine, .. }) = &self.space.instrumentation
            && !remote.is_unconfined(remote.memory.thread())?
        {
            engine.allow_system_calls(machine, false);
        }
        Ok(())
    }

    /// Notices a main thread that was already past its ptrace exit stop when we attached, and records it as exiting.
    /// The kernel reports nothing for it until all the other threads have ended, so a halt of the process would wait
    /// for it for ever.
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
