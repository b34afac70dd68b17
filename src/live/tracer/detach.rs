//! The two ways to be done with a process: letting it go as it was, or killing it.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};

use super::thread::{Motion, SpaceId, Thread};
use super::{Tracee, Tracer, ignoring_death};
use crate::live::instrument::SpaceEnd;
use crate::target::process::{self, Pid, WaitStatus, thread};

/// How long a detach waits for a thread that is in a system call which cannot be left halfway.
pub const PATIENCE: Duration = Duration::from_millis(250);

impl Tracer {
    /// Takes out all that we put into a halted address space. Its threads are still to be detached from.
    pub fn restore_space(&mut self, id: SpaceId) -> Result<()> {
        let Some(space) = self.space(id) else { return Ok(()) };
        let is_restored = match space.remote.restore_code() {
            Err(error) if process::is_gone(&error) => false,
            outcome => outcome?,
        };
        // Our code is unmapped only if no thread can still be in it. A thread that waits for its `vfork` child may be
        // in a probe's trampoline, and cannot be moved out.
        let is_vacated = self.threads.in_space(id).all(|thread| thread.motion != Motion::InVfork);
        if is_restored
            && is_vacated
            && !space.is_pinned
            && self.threads.in_space(id).any(Thread::can_work)
            && let Some(instrumentation) = &space.instrumentation
        {
            space.remote.unmap(&instrumentation.regions());
        }
        self.released.insert(id, space.remote.clone());
        self.remove_space(id);
        Ok(())
    }

    /// Detaches from the stopped threads of an address space from which our patches have been removed. Each of its
    /// other threads is detached when it next stops.
    pub fn detach_stopped(&mut self, id: SpaceId) -> Result<()> {
        for tid in process::in_order_of_detaching(self.threads.ids_in(id)) {
            ignoring_death(self.let_go(tid))?;
        }
        Ok(())
    }

    /// Deals with a stop of a thread whose address space has been let go.
    pub fn on_stop_after_release(&mut self, tid: Pid, status: WaitStatus) -> Result<()> {
        let thread = self.threads.require(tid)?;
        let id = thread.space;
        if let (WaitStatus::Interrupt, Some(remote)) = (status, self.released.get(&id)) {
            thread.undisturbed.repair(tid, &remote.memory)?;
        }
        if let WaitStatus::Clone(child) | WaitStatus::Fork(child) | WaitStatus::Vfork(child) = status {
            // A thread that we are detaching from has just made a child, which the kernel traces automatically. Record
            // the child, so that it is detached at its first stop.
            self.threads.insert(Thread::new(child, child, id));
            if let Some(first_stop) = self.threads.unannounced.remove(&child) {
                self.threads.backlog.push_back((child, first_stop));
            }
        }
        self.let_go(tid)
    }

    /// Detaches from a thread whose address space is no longer ours, if it is stopped. If our stops have left it
    /// halfway through a read or a write, it is resumed to make the rest of that first.
    pub fn let_go(&mut self, tid: Pid) -> Result<()> {
        let thread = self.threads.require(tid)?;
        let status = match thread.motion {
            Motion::Stopped(status) | Motion::Parked(status) => status,
            Motion::Running | Motion::Listening | Motion::InVfork => return Ok(()),
            // A leader that has exited cannot be detached from, and reports only when its threads have all ended.
            Motion::Exiting => {
                self.threads.remove(tid);
                return Ok(());
            }
        };
        let signals = &mut thread.signals;
        if matches!(thread.motion, Motion::Stopped(WaitStatus::Signal(_))) && signals.held.is_none() {
            signals.held = Some(signals.next_in_line(thread::signal_info(tid)?));
        }
        if thread.debug_registers.version != 0 {
            thread::set_watches(tid, &[None; 4])?;
        }
        let mut signal = signals.held_number().unwrap_or(0);
        if let Some(remote) = self.released.get(&thread.space).filter(|_| !status.is_end()) {
            signal = signals.give_back(thread.process, tid, &remote.memory, matches!(status, WaitStatus::Signal(_)))?;
            let is_job_control = matches!(status, WaitStatus::GroupStop(_));
            if thread.undisturbed.is_mid_transfer()
                && !is_job_control
                && thread.undisturbed.continues_call(tid, signal)?
            {
                thread.motion = Motion::Running;
                return Ok(thread.undisturbed.resume(tid, &remote.memory, signal)?);
            }
        }
        thread::detach(tid, signal).context("cannot detach from the program")?;
        self.threads.remove(tid);
        Ok(())
    }

    /// Interrupts the threads that have no address space in our tables, so that each is detached when it stops. An
    /// attach leaves such threads if it fails after it has seized them, but before it has opened their memory.
    pub fn interrupt_threads_without_space(&self) {
        for thread in self.threads.iter().filter(|thread| self.space(thread.space).is_none()) {
            _ = thread::interrupt(thread.tid);
        }
    }

    /// Closes the `/proc` memory files of the address spaces that we are detaching from, once their last threads have
    /// been detached.
    pub fn forget_released(&mut self) {
        self.released.retain(|&id, _| self.threads.in_space(id).next().is_some());
    }

    /// Notes that we are about to kill every process, so that the obligations which they leave unmet are not reported
    /// as violations.
    pub fn begin_killing(&mut self) {
        self.is_releasing = true;
        for tracee in self.tracees.values_mut().filter(|tracee| tracee.space.end == SpaceEnd::NotYet) {
            tracee.space.end = SpaceEnd::Killed;
        }
    }

    /// Does what `Tracer::begin_killing` does, for the process `pid` alone.
    pub fn begin_killing_one(&mut self, pid: Pid) {
        for Tracee { space, .. } in self.tracees.values_mut() {
            if space.owner == pid && space.end == SpaceEnd::NotYet {
                space.end = SpaceEnd::Killed;
            }
        }
    }

    /// Sends SIGKILL to every traced process, and to the root process.
    pub fn kill_processes(&mut self) -> Result<()> {
        let mut pids: BTreeSet<Pid> = self.threads.iter().map(|thread| thread.process).collect();
        if self.root.status.is_none() {
            pids.insert(self.root.pid);
        }
        pids.into_iter().try_for_each(|pid| self.kill_process(pid))
    }

    pub fn kill_process(&mut self, pid: Pid) -> Result<()> {
        _ = thread::kill(pid, libc::SIGKILL);
        // A kill does not move a thread on from its exit stop if the process was exiting anyway.
        let is_at_exit = |thread: &Thread| matches!(thread.motion, Motion::Parked(WaitStatus::Exiting(_)));
        for tid in self.threads.ids_where(|thread| thread.process == pid && is_at_exit(thread)) {
            ignoring_death(self.stopped(tid).and_then(|mut stopped| stopped.depart()))?;
        }
        Ok(())
    }
}
