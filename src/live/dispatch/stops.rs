//! Every stop of a thread starts here, and every thread that is not simply resumed ends up here, at its safe point.

use anyhow::Result;

use super::Dispatcher;
use super::decisions::{Arrival, Debugged};
use super::incidents::Cause;
use super::timeouts::{SWEEP_BUDGET, can_run_steps, sweep};
use crate::base::address::Address;
use crate::live::checks::{Sequel, name_callers};
use crate::live::gdb::DebuggerStop;
use crate::live::instrument::{CheckId, SpaceEnd};
use crate::live::options::OnViolation;
use crate::live::sources::MAKING_CODE;
use crate::live::tracer::{Followed, Motion, QueuedViolation, system_calls, watch};
use crate::output::report;
use crate::target::process::proc::{self, Disposition};
use crate::target::process::{FAULTS, Pid, WaitStatus, signal_name, thread};

/// The signals whose default action is a core dump, other than those such as SIGSEGV that a faulting instruction
/// raises.
const DUMPING: [i32; 4] = [libc::SIGABRT, libc::SIGQUIT, libc::SIGXCPU, libc::SIGXFSZ];

/// Whether a `signal` for the thread `tid` is about to end the program with a core dump.
pub fn is_crash(tid: Pid, signal: i32) -> Result<bool> {
    Ok((FAULTS.contains(&signal) || DUMPING.contains(&signal))
        && proc::status(tid)?.disposition(signal) == Disposition::DumpsCore)
}

impl Dispatcher {
    pub(super) fn on_status(&mut self, tid: Pid, status: WaitStatus) -> Result<()> {
        let id = self.tracer.threads.get(tid).map(|thread| thread.space);
        let handled = self.pass_on_status(tid, status);
        // Resuming a thread lets its clock run on, but this one may have stayed stopped, or have ended.
        if let Some(id) = id.filter(|&id| self.tracer.space(id).is_some())
            && let Ok(process) = self.tracer.process(id)
            && !process.schedule.is_halting
        {
            process.space.release_clock();
        }
        handled
    }

    fn pass_on_status(&mut self, tid: Pid, status: WaitStatus) -> Result<()> {
        match status {
            WaitStatus::Exited(code) => self.on_end(tid, code, DebuggerStop::Exited(code)),
            WaitStatus::Killed { signal, .. } => self.on_end(tid, 128 + signal, DebuggerStop::Killed(signal)),
            WaitStatus::Exec { former } => self.on_exec(tid, former)?,
            _ if self.tracer.threads.get(tid).is_some() => self.on_stop(tid, status)?,
            WaitStatus::Exiting(_) => thread::cont(tid, 0)?,
            _ => {
                self.tracer.threads.unannounced.insert(tid, status);
            }
        }
        Ok(())
    }

    fn on_stop(&mut self, tid: Pid, status: WaitStatus) -> Result<()> {
        let thread = self.tracer.threads.require(tid)?;
        let was_listening = thread.motion == Motion::Listening;
        thread.motion = Motion::Stopped(status);
        thread.undisturbed.stopped(tid, status)?;
        let id = thread.space;
        if self.tracer.space(id).is_none() {
            return self.tracer.on_stop_after_release(tid, status);
        }
        match status {
            WaitStatus::Signal(signal) => return self.on_signal(tid, signal),
            WaitStatus::Clone(child) | WaitStatus::Fork(child) | WaitStatus::Vfork(child) => {
                return self.on_child(tid, child);
            }
            WaitStatus::Exiting(raw) => return self.on_exiting(tid, raw),
            WaitStatus::Syscall => return self.on_system_call(tid),
            WaitStatus::GroupStop(signal) if !was_listening => self.mirror_job_control(tid, Some(signal)),
            WaitStatus::Interrupt if was_listening => self.mirror_job_control(tid, None),
            WaitStatus::Interrupt => {
                let stopped = self.tracer.stopped(tid)?;
                if stopped.thread.context.followed.is_none() && stopped.thread.injected.is_none() {
                    stopped.thread.undisturbed.repair(tid, &stopped.space.remote.memory)?;
                }
            }
            _ => {}
        }
        self.continue_thread(tid)
    }

    fn on_system_call(&mut self, tid: Pid) -> Result<()> {
        let mut stopped = self.tracer.stopped(tid)?;
        match stopped.thread.context.followed {
            _ if stopped.thread.advance.awaits_system_call() => stopped.on_awaited_call()?,
            Some(Followed::ToCall(number)) => self.on_followed_call(tid, number)?,
            Some(Followed::ToFork | Followed::OutOfFork) => {
                let waits_for_locks = self.tracer.on_call_before_fork(tid)?;
                if waits_for_locks {
                    return Ok(());
                }
            }
            Some(Followed::ToSigreturn { stops_left, is_returning }) => {
                stopped.on_call_in_handler(stops_left, is_returning)?;
                self.run_kernel_stores(tid)?;
            }
            None => {
                stopped.thread.undisturbed.repair(tid, &stopped.space.remote.memory)?;
                self.run_kernel_stores(tid)?;
            }
        }
        self.continue_thread(tid)
    }

    /// Deals with a `PTRACE_SYSCALL` stop of a thread that is being traced until it enters the system call `number`.
    /// That is `rt_sigaction`, `madvise` or `mlockall`, which affect our traps, patches and mappings, or a call that
    /// makes memory executable.
    fn on_followed_call(&mut self, tid: Pid, number: i64) -> Result<()> {
        let registers = thread::registers(tid)?;
        let mut process = self.tracer.process_of(tid)?;
        if !system_calls::is_entering(&process, &registers, number) {
            return Ok(());
        }
        process.threads.require(tid)?.context.followed = None;
        if number == libc::SYS_rt_sigaction {
            return system_calls::note_handler(&mut process, tid, &registers);
        }
        // Searching newly mapped code for system calls takes many milliseconds.
        process.space.discount_stop();
        // Stop the other threads. None may run through code whose probes `madvise` has dropped, or map memory while we
        // work out the limit for `mlockall`.
        process.pause();
        // Look for lost probes before the program's `madvise` or `mlockall` runs. A probe that is missing already
        // vanished at some unknown earlier time, so events may have been missed.
        self.checks.verify_probes(&mut process)?;
        system_calls::make_call_and_repair(&mut process, tid, number)?;
        if MAKING_CODE.iter().any(|&(making, _)| making == number) {
            self.checks.on_new_code(&mut process, &thread::registers(tid)?)?;
        }
        Ok(())
    }

    /// Checks a `write` event for each watched variable that the kernel has changed, as by `read(2)`, in the system
    /// call at which the thread `tid` is stopped.
    fn run_kernel_stores(&mut self, tid: Pid) -> Result<()> {
        let events = watch::kernel_stores(&mut self.tracer.process_of(tid)?, tid)?;
        if events.is_empty() {
            return Ok(());
        }
        let registers = thread::registers(tid)?;
        self.run_access_events(tid, &registers, registers.pc(), events)
    }

    /// Stops or continues the front process, which is the `monitor` process that the shell started, when job control
    /// does so to a launched program. The shell watches only that process, so it would not notice otherwise.
    fn mirror_job_control(&mut self, tid: Pid, stopped_by: Option<i32>) {
        let root = &mut self.tracer.root;
        let is_root = self.tracer.threads.get(tid).is_some_and(|thread| thread.process == root.pid);
        if !is_root || !root.is_launched() || root.is_suspended == stopped_by.is_some() {
            return;
        }
        root.is_suspended = stopped_by.is_some();
        self.observers.hide_view();
        match stopped_by {
            Some(signal) => self.front.stop(signal),
            None => self.front.resume(),
        }
    }

    /// Resumes a thread once its stop has been dealt with. If it has a signal to get, a violation to report or a halt
    /// to join, it is first moved out of the monitor's code. This does nothing to a thread that has been resumed
    /// already.
    pub fn continue_thread(&mut self, tid: Pid) -> Result<()> {
        match self.tracer.stopped(tid)?.run_to_safe_point()? {
            Some(pc) => self.on_safe_point(tid, pc),
            None => Ok(()),
        }
    }

    /// Reports the queued violations, and any signal or finished single step, of a thread that is now back in the
    /// program's own code at `pc`. The thread then stays stopped if its process is halting, and is resumed otherwise.
    fn on_safe_point(&mut self, tid: Pid, pc: Address) -> Result<()> {
        self.tracer.threads.require(tid)?.signals.restore_mask(tid)?;
        let stopped = self.tracer.stopped(tid)?;
        if std::mem::take(&mut stopped.thread.is_asked_to_sweep) && !stopped.is_halting && can_run_steps(stopped.thread)
        {
            sweep(self, tid, SWEEP_BUDGET)?;
            if self.tracer.threads.require(tid)?.injected.is_some() {
                return self.continue_thread(tid);
            }
        }
        self.report_violations(tid)?;
        let is_debugged = self.policy_for(tid)?.debugged == Debugged::ThisProcess;
        let mut stopped = self.tracer.stopped(tid)?;
        stopped.end_advance();
        let thread = &mut *stopped.thread;
        let has_stepped = thread
            .stepping
            .is_some_and(|step| step.has_run && (pc != step.start || thread.context.hooks.done_at.is_none()));
        // The debugger need not hear of a signal that was sent at its own request, or of a SIGCONT, as from the shell's
        // `fg`.
        let signal = thread.signals.held_number().filter(|&signal| {
            thread.signals.expected.take_if(|expected| *expected == signal).is_none() && signal != libc::SIGCONT
        });
        let is_crash = match signal {
            Some(signal) if !is_debugged => is_crash(tid, signal)?,
            _ => false,
        };
        let arrival = Arrival { signal, is_crash, ends_step: has_stepped && !stopped.is_halting };
        let reaction = self.policy_for(tid)?.at_safe_point(tid, arrival);
        if let Some(signal) = signal.filter(|_| reaction.shows_crash) {
            self.show_crash(tid, signal)?;
        }
        if let Some(cause) = reaction.halts_for {
            self.raise(tid, cause)?;
        }
        let mut stopped = self.tracer.stopped(tid)?;
        match stopped.thread.motion {
            Motion::Stopped(status) if stopped.is_halting => {
                stopped.thread.motion = Motion::Parked(status);
                stopped.thread.stepping = None;
                Ok(())
            }
            _ => stopped.depart(),
        }
    }

    /// Queues a violation on the thread `tid`, to be reported once that has left the monitor's code and has a backtrace
    /// of the program's own. Starts to halt the process if the run's options ask for that. It is not known yet whether
    /// the violation is suppressed, but another thread could end the process before it is.
    pub(super) fn queue_violation(&mut self, tid: Pid, violation: QueuedViolation) -> Result<()> {
        let queued = &mut self.tracer.threads.require(tid)?.violations.list;
        queued.push(violation);
        // Violations that are reported together share one incident, which is called off if all are suppressed.
        let is_first = queued.len() == 1;
        self.suppressed.remove(&tid);
        if is_first && self.policy_for(tid)?.halts_at_violation() { self.raise(tid, Cause::Violation) } else { Ok(()) }
    }

    /// Queues a violation for each automaton instance that is still in a non-accepting state as the process of the
    /// thread `tid` exits. The memory of the process must still be intact. This happens only once for a process.
    pub(super) fn queue_pending_instances(&mut self, tid: Pid) -> Result<()> {
        let mut process = self.tracer.process_of(tid)?;
        if process.space.owner != process.threads.require(tid)?.process || process.space.end != SpaceEnd::NotYet {
            return Ok(());
        }
        process.space.end = SpaceEnd::Exited;
        process.flush_output();
        for automaton in 0..self.checks.properties.automata.len() {
            let space = self.tracer.process_of(tid)?.space;
            for violation in self.checks.properties.pending_at_exit(space, &mut self.checks.reporter, automaton)? {
                self.queue_violation(tid, QueuedViolation::new(CheckId::Automaton(automaton), violation))?;
            }
        }
        Ok(())
    }

    /// Reports a violation for each automaton instance that is still in a non-accepting state, as the process of the
    /// stopped thread `tid` exits.
    pub fn check_exit(&mut self, tid: Pid) -> Result<()> {
        self.queue_pending_instances(tid)?;
        self.report_violations(tid)
    }

    /// Reports the violations that the thread `tid` has queued, now that it is back in the program's own code or has
    /// died.
    pub(super) fn report_violations(&mut self, tid: Pid) -> Result<()> {
        if self.tracer.stopped(tid)?.thread.violations.list.is_empty() {
            return Ok(());
        }
        if !self.show_violations(tid)? && self.policy_for(tid)?.halts_at_violation() {
            match self.incidents.iter_mut().find(|incident| incident.tid == tid && incident.cause == Cause::Violation) {
                Some(incident) => incident.cause = Cause::Suppressed,
                None => {
                    self.suppressed.insert(tid);
                }
            }
        }
        Ok(())
    }

    /// What is to happen to the process of the thread `tid` at a violation.
    pub fn sequel_for(&mut self, tid: Pid) -> Result<Sequel> {
        Ok(match (self.policy_for(tid)?.halts_at_violation(), &self.options.on_violation) {
            (false, OnViolation::Continue) => Sequel::GoesOn,
            (false, _) => Sequel::IsPassedOver,
            (true, OnViolation::Debug(_)) => Sequel::IsDebugged,
            (true, _) => Sequel::Halts,
        })
    }

    /// Shows the violations that the thread `tid` has queued. Returns false if all are suppressed.
    pub(super) fn show_violations(&mut self, tid: Pid) -> Result<bool> {
        self.tracer.process_of(tid)?.space.discount_stop();
        let sequel = self.sequel_for(tid)?;
        let Dispatcher { options, observers, checks, tracer, .. } = self;
        let make_way = || observers.make_way_for_violation(options);
        checks.report_violations(&mut tracer.process_of(tid)?, tid, sequel, make_way)
    }

    /// Shows where a thread is about to die of a `signal`, with the latest events of each property on that thread.
    pub fn show_crash(&mut self, tid: Pid, signal: i32) -> Result<()> {
        self.observers.hide_view();
        let mut process = self.tracer.process_of(tid)?;
        process.flush_output();
        let space = &*process.space;
        let registers = thread::registers(tid)?;
        let mut latest = Vec::new();
        if let Some(instrumentation) = &space.instrumentation {
            for monitor in instrumentation.engine.monitors() {
                let Some(mut instance) = monitor.latest(&instrumentation.machine, registers.thread_pointer().get())
                else {
                    continue;
                };
                name_callers(space, &mut instance.history);
                latest.push((monitor.automaton.property.name.clone(), instance.history));
            }
        }
        let backtrace = space.modules.backtrace(&space.remote, &registers, false);
        report::show_crash(&signal_name(signal), tid.as_raw(), &backtrace, &latest);
        Ok(())
    }
}
