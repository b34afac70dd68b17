//! The lives of threads and processes: `clone`, `fork`, `exec`, exit, and the end of our tracing.

use anyhow::{Context, Result, ensure};

use super::Dispatcher;
use super::incidents::{Cause, DebuggedState};
use crate::base::report::Verdict;
use crate::check::trace::recording::{ProcessEnd, ProcessStart};
use crate::live::gdb::DebuggerStop;
use crate::live::instrument::{InternalProbe, Space};
use crate::live::options::OnViolation;
use crate::live::recorder::{Parent, Track};
use crate::live::remote::Remote;
use crate::live::tracer::{Motion, SpaceId, Thread, ignoring_death};
use crate::target::process::{Pid, WaitStatus, is_gone, proc, thread};

impl Dispatcher {
    /// Deals with the stop at which the thread `tid` reports a new thread or process.
    pub(super) fn on_child(&mut self, tid: Pid, child: Pid) -> Result<()> {
        // The parent is resumed even if the tracer fails to set up the child, so that error is returned only at the
        // end.
        let added = self.add_child(tid, child);
        let id = self.tracer.threads.require(tid)?.space;
        self.tracer.end_fork(tid, id);
        let process = self.tracer.process(id)?;
        process.publish_threading_mode();
        let mut stopped = process.into_stopped(tid)?;
        // The process is being halted, but the thread cannot be kept here, in the middle of its `clone` or `fork`. So
        // it is asked to stop again after the call.
        if stopped.is_halting {
            thread::interrupt(tid)?;
        }
        if stopped.thread.is_single_stepping() {
            stopped.single_step()?;
        } else {
            stopped.go_on(0)?;
        }
        added
    }

    fn add_child(&mut self, tid: Pid, child: Pid) -> Result<()> {
        self.tracer.process_of(tid)?.space.discount_stop();
        let Some(forked) = self.tracer.add_child(tid, child)? else { return Ok(()) };
        let is_checked = self.tracer.space(forked.space).is_some_and(|space| space.instrumentation.is_some());
        let mut process = self.tracer.process_of(tid)?;
        if let Some(choreography) = self.checks.choreography.as_mut().filter(|_| is_checked) {
            choreography.fork(process.id, forked.space);
        }
        if self.options.recording.is_some() {
            // Write the parent's events to the `--record` file before the line that starts the child. The child's
            // memory has the effects of all the parent's events up to the fork, and of no later one.
            process.flush_output();
            let thread = process.threads.require(tid)?.context.identity.number;
            let parent = Parent { process: process.space.owner, thread };
            self.begin_track(forked.space, ProcessStart::Fork, Some(parent))?;
        }
        if let Some(problem) = forked.problem {
            let why = format!("{problem}, so its child is not checked until it calls exec");
            self.checks.reporter.qualify_all(Verdict::Inconclusive, why);
        }
        Ok(())
    }

    /// Under `--record`, starts to log the events of an address space that has just been instrumented. `origin` says
    /// whether it came from a launch, an attach, a fork or an `exec`.
    pub fn begin_track(&mut self, id: SpaceId, origin: ProcessStart, parent: Option<Parent>) -> Result<()> {
        if let Some(recording) = self.options.recording.clone() {
            let process = self.tracer.process(id)?;
            *process.track = Track::begin(recording, process.space, origin, parent);
        }
        Ok(())
    }

    /// Deals with the stop of a thread that is about to end with the `raw` wait status, while its memory is still
    /// there.
    pub(super) fn on_exiting(&mut self, tid: Pid, raw: i32) -> Result<()> {
        let mut process = self.tracer.process_of(tid)?;
        let id = process.id;
        let pid = process.threads.require(tid)?.process;
        process.retire_thread(tid)?;
        if process.space.remote.memory.thread() == tid {
            process.reopen_memory();
        }
        self.tracer.end_fork(tid, id);
        let is_last = self.tracer.threads.iter().all(|other| other.process != pid || !other.is_alive());
        // Only a thread in `exit_group`, or the last one in `exit`, ends the process. A thread that is killed by
        // another's exit or `exec` is in neither call.
        let ends_process = match thread::registers(tid).map(|registers| registers.syscall_number()) {
            Ok(libc::SYS_exit_group) => true,
            Ok(libc::SYS_exit) => is_last,
            _ => false,
        };
        let checked = if ends_process && matches!(WaitStatus::of_end(raw), WaitStatus::Exited(_)) {
            self.verify_probes(id).and_then(|()| self.check_exit(tid))
        } else if is_last {
            self.verify_probes(id).and_then(|()| self.report_violations(tid))
        } else {
            self.report_violations(tid)
        };
        let mut stopped = self.tracer.stopped(tid)?;
        if ends_process && self.incidents.iter().any(|incident| incident.tid == tid) {
            stopped.thread.motion = Motion::Parked(WaitStatus::Exiting(raw));
        } else {
            stopped.go_on(0)?;
        }
        checked
    }

    fn verify_probes(&mut self, id: SpaceId) -> Result<()> {
        self.checks.verify_probes(&mut self.tracer.process(id)?)
    }

    /// Deals with the end of the thread `tid`. `status` is its exit status as a shell would give it, and `end` is the
    /// same news in the form that a debugger is told.
    pub(super) fn on_end(&mut self, tid: Pid, status: i32, end: DebuggerStop) {
        if self.tracer.root.note_end(tid, status) && self.tracer.root.is_launched() && self.awaits_descendants {
            // Ctrl-Z can no longer be left to the program.
            self.front.take_back_job_control();
        }
        if let Some(debugging) = self.debugging.as_mut().filter(|debugging| debugging.pid == tid)
            && debugging.target == DebuggedState::Alive
        {
            debugging.target = DebuggedState::Ended(end);
        }
        self.tracer.threads.unannounced.remove(&tid);
        // The kernel reports the end of the thread-group leader last, with the exit status of the whole process. That
        // status goes into the `--record` file.
        if let Some(track) = self.track_of(tid).filter(|track| track.process == tid) {
            track.note_end(status);
        }
        self.forget_thread(tid, ProcessEnd::Signal);
    }

    /// The writer that logs the events of the thread `tid`'s address space to the `--record` file, or `None` if there
    /// is none.
    fn track_of(&mut self, tid: Pid) -> Option<&mut Track> {
        self.options.recording.as_ref()?;
        self.tracer.process_of(tid).ok()?.track.as_mut()
    }

    /// Removes a thread that is gone from the tracer's tables. If it was the last in its address space, the checks
    /// there are ended too, with `fate`, such as a signal or an `exec`, as the cause.
    fn forget_thread(&mut self, tid: Pid, fate: ProcessEnd) {
        if self.tracer.threads.get(tid).is_some_and(|thread| !thread.violations.list.is_empty()) {
            _ = self.report_violations(tid);
        }
        if let Some(id) = self.tracer.remove_thread(tid) {
            self.end_checks(id, fate);
            self.tracer.remove_space(id);
        }
    }

    /// Adds the results of an address space to the verdicts, and its counts to the live terminal view, before it goes
    /// away. Its checkpoints are dropped.
    fn end_checks(&mut self, id: SpaceId, fate: ProcessEnd) {
        self.checkpoints.remove(&id);
        let Ok(mut process) = self.tracer.process(id) else { return };
        if let Some(view) = &mut self.observers.view {
            view.keep_counts(&self.checks, id, process.space);
        }
        self.checks.end_process(&mut process, fate);
    }

    /// Deals with the stop after an `exec`. The thread `former` has made the call, and now has the id `pid` of its
    /// process.
    pub(super) fn on_exec(&mut self, pid: Pid, former: Pid) -> Result<()> {
        let was_let_go = self.tracer.threads.get(former).is_some_and(|thread| self.tracer.was_let_go(thread.space));
        if let Some(track) = self.track_of(former).filter(|track| track.process == pid) {
            track.note_exec();
        }
        for tid in self.tracer.threads.ids_where(|thread| thread.process == pid) {
            self.forget_thread(tid, ProcessEnd::Exec);
        }
        if let Some(debugging) = self.debugging.as_mut().filter(|debugging| debugging.pid == pid) {
            debugging.target = DebuggedState::Lost;
        }
        let id = self.tracer.new_space_id();
        self.tracer
            .threads
            .insert(Thread { motion: Motion::Stopped(WaitStatus::Interrupt), ..Thread::new(pid, pid, id) });
        if was_let_go || self.tracer.is_releasing {
            return self.tracer.let_go(pid);
        }
        let executable = proc::path(pid, "exe");
        let program =
            executable.read_link().map_or_else(|_| format!("process {pid}"), |path| path.display().to_string());
        if proc::tracing_strips_rights(pid, &executable) {
            let warning = format!("{program} runs without its setuid or file capabilities, because it is traced");
            self.checks.reporter.say_once(warning);
        }
        match self.start_checks(pid, id).with_context(|| format!("cannot check {program}")) {
            Err(error) if self.tracer.root.has_started && !is_gone(&error) => {
                self.checks.reporter.qualify_all(Verdict::Inconclusive, format!("{error:#}"));
                self.tracer.threads.require(pid)?.motion = Motion::Parked(WaitStatus::Interrupt);
                return ignoring_death(self.release_halted(id));
            }
            started => started?,
        }
        if self.options.debug && id == SpaceId::FIRST {
            self.raise(pid, Cause::Start)?;
        } else if let Some(debugging) = self.debugging.as_mut().filter(|debugging| debugging.pid == pid) {
            // The process that has called `exec` is under a debugger, which follows it into the new program's address
            // space.
            debugging.space = id;
            debugging.target = DebuggedState::Alive;
            self.raise(pid, Cause::Debugger(DebuggerStop::Exec { tid: pid }))?;
        }
        self.continue_thread(pid)
    }

    /// Instruments a program that is stopped before its first instruction, as the address space `id`.
    fn start_checks(&mut self, pid: Pid, id: SpaceId) -> Result<()> {
        self.tracer.add_space(id, Space::new(Remote::open(pid, self.tracer.root.lineage)?, pid));
        let space = self.tracer.process(id)?.space;
        space.require_64_bits()?;
        space.modules.refresh(&space.remote, &mut self.checks.cache)?;
        self.instrument(id, false)?;
        let space = self.tracer.process(id)?.space;
        let has_loader = space.remote.auxv.get(libc::AT_BASE).is_some_and(|base| base != 0);
        let is_loader =
            space.modules.loaded.first().is_some_and(|program| program.module.symbol("_rtld_global").is_some());
        ensure!(
            !has_loader || InternalProbe::can_follow_loader(&space.modules),
            "its dynamic loader has no `_dl_debug_state`, by which libraries are found"
        );
        space.handlers.read(&space.remote)?;
        self.begin_track(id, if id == SpaceId::FIRST { ProcessStart::Launch } else { ProcessStart::Exec }, None)?;
        let mut process = self.tracer.process(id)?;
        if has_loader || is_loader {
            // The shared libraries are not loaded yet. A probe in the dynamic loader tells us when to look for the
            // properties' events, other than system calls.
            return self.checks.probe_mapped_code(&mut process);
        }
        self.checks.find_events(&mut process, false)?;
        self.tracer.root.has_started = true;
        Ok(())
    }

    /// Maps the checks into an address space whose threads are stopped.
    pub fn instrument(&mut self, id: SpaceId, has_unseen_past: bool) -> Result<()> {
        let space = self.tracer.process(id)?.space;
        self.checks.instrument(space, has_unseen_past)?;
        // The status of a process cannot be changed at its ptrace exit stop, so what is pending must be found earlier.
        space.instrumented()?.probes.stops_before_exit = matches!(self.options.on_violation, OnViolation::Abort(_));
        Ok(())
    }

    /// Ends the checks of a halted address space, removes the monitor's patches and mappings from it, and detaches from
    /// its stopped threads.
    pub fn release_halted(&mut self, id: SpaceId) -> Result<()> {
        // Check one last time that no probe was lost. The tracer has no record of the address space if the program's
        // memory could not be opened.
        let verified = if self.tracer.space(id).is_some() { ignoring_death(self.verify_probes(id)) } else { Ok(()) };
        self.end_checks(id, ProcessEnd::Detach);
        self.incidents.retain(|incident| incident.space != id);
        self.tracer.restore_space(id)?;
        self.tracer.detach_stopped(id)?;
        verified
    }
}
