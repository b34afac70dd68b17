//! The run as a debugger sees it: one process that can be read, changed and resumed.

use std::os::fd::BorrowedFd;

use anyhow::{Result, bail};

use super::actions::carry_out_actions;
use super::checkpoints::{leave_restored_stop, require_whole};
use super::commands;
use super::core_file::dump_core;
use super::halted::{examine, has_other_incident, is_presentable, present};
use super::stepping::resume_threads;
use crate::base::address::Address;
use crate::live::dispatch::{Cause, DebuggedState, Debugging, Dispatcher, Incident};
use crate::live::event_loop::EventLoop;
use crate::live::gdb::{Debuggee, DebuggerStop, ResumeAction, Wake};
use crate::live::instrument::Instrumentation;
use crate::live::tracer::{Motion, Process, SpaceId, Thread, ignoring_death};
use crate::output::report;
use crate::target::process::{Pid, WatchKind, thread};

pub struct Handoff<'a> {
    events: &'a mut EventLoop,
    pid: Pid,
    space: SpaceId,
    /// The threads that the debugger has left stopped.
    staying: Vec<Pid>,
    /// The threads that the debugger has asked to take a single step.
    stepping: Vec<Pid>,
}

/// Something that happens while the debugger waits for the running program, and that may have to be reported to it as a
/// stop.
enum News {
    Ended(DebuggerStop),
    Incident(Incident),
    /// All the threads that the debugger let run have ended, and this is one that it had left stopped.
    LeftBehind(Pid),
}

impl<'a> Handoff<'a> {
    pub fn new(events: &'a mut EventLoop, pid: Pid, space: SpaceId) -> Self {
        Handoff { events, pid, space, staying: Vec::new(), stepping: Vec::new() }
    }

    fn process(&mut self) -> Result<Process<'_>> {
        self.events.run.tracer.process(self.space)
    }

    /// Lets the program run until it has a stop for the debugger, or the debugger's `connection` can be read.
    fn run_on(&mut self, connection: BorrowedFd) -> Result<Wake> {
        loop {
            let news = self.events.run_until_or_input(Some(connection), |run| next_news(run, &self.staying))?;
            if let Some(debugging) = &self.events.run.debugging {
                self.space = debugging.space;
            }
            let stop = match news {
                None => return Ok(Wake::Input),
                Some(News::Ended(stop)) => Some(stop),
                Some(News::Incident(incident)) => self.on_incident(incident)?,
                Some(News::LeftBehind(tid)) => {
                    self.events.halt(self.space)?;
                    Some(DebuggerStop::Signal { tid, signal: 0 })
                }
            };
            if let Some(stop) = stop {
                return Ok(Wake::Stopped(stop));
            }
        }
    }

    /// Halts the process in which something has happened, such as a violation or a breakpoint, and deals with that. It
    /// need not be the debugger's process. Returns the stop to report to the debugger, if any.
    fn on_incident(&mut self, incident: Incident) -> Result<Option<DebuggerStop>> {
        let events = &mut *self.events;
        events.halt(incident.space)?;
        if incident.cause == Cause::LeakCheck {
            if events.run.ending.is_none() {
                ignoring_death(events.release_for_leak_check(incident))?;
            }
            return Ok(None);
        }
        if incident.space != self.space {
            // The debugger is busy with one process, and this is another. It cannot be kept waiting for its turn, so it
            // is resumed.
            ignoring_death(examine(events, incident).and_then(|found| dump_core(events, found)))?;
            ignoring_death(events.proceed(incident.space))?;
            return Ok(None);
        }
        let incident = examine(events, incident)?;
        let is_over = match incident.cause {
            Cause::Actions => !carry_out_actions(events, incident)?,
            cause => cause == Cause::Suppressed,
        };
        if is_over {
            ignoring_death(self.resume_as_before())?;
            return Ok(None);
        }
        dump_core(events, incident)?;
        if is_presentable(&events.run, incident) && !matches!(incident.cause, Cause::GoroutineSearch(_)) {
            return present(events, incident).map(Some);
        }
        ignoring_death(events.proceed(self.space))?;
        Ok(None)
    }

    /// Resumes each thread as the debugger last asked (continue, step or stay stopped), after an internal halt that is
    /// not reported to the debugger.
    fn resume_as_before(&mut self) -> Result<()> {
        if has_other_incident(&self.events.run, self.space, &self.staying) {
            return Ok(());
        }
        let mut tids = self.events.run.tracer.threads.ids_in(self.space);
        tids.retain(|tid| !self.staying.contains(tid));
        let action_of =
            |tid| if self.stepping.contains(&tid) { ResumeAction::Step(0) } else { ResumeAction::Continue(0) };
        let actions: Vec<_> = tids.into_iter().map(|tid| (tid, action_of(tid))).collect();
        resume_threads(&mut self.process()?, &actions)
    }
}

/// Looks for a reason to end the debugger's wait for the running program, such as an exit or a queued violation. This
/// is polled after each ptrace event. A stop that is queued for a thread in `staying`, which the debugger left stopped,
/// is not reported until the debugger resumes that thread.
fn next_news(run: &mut Dispatcher, staying: &[Pid]) -> Result<Option<News>> {
    let debugging = match &run.debugging {
        Some(Debugging { target: DebuggedState::Ended(stop), .. }) => return Ok(Some(News::Ended(*stop))),
        Some(debugging) if debugging.target == DebuggedState::Alive && run.ending.is_none() => debugging,
        _ => bail!("the debugger has lost the program"),
    };
    let is_due = |incident: &Incident| {
        !staying.contains(&incident.tid) || matches!(incident.cause, Cause::Debugger(DebuggerStop::Exec { .. }))
    };
    if let Some(index) = run.incidents.iter().position(is_due) {
        return Ok(run.incidents.remove(index).map(News::Incident));
    }
    let is_idle = |thread: &Thread| thread.is_parked() || thread.motion == Motion::Exiting;
    if !run.tracer.threads.iter().filter(|thread| thread.process == debugging.pid).all(is_idle) {
        return Ok(None);
    }
    // Skip a thread that is dying with its whole process. The kernel has then taken it out of its ptrace stop, or moved
    // it on to its exit stop.
    let is_there = |&tid: &Pid| thread::signal_info(tid).is_ok_and(|stop| stop.code() >> 8 != libc::PTRACE_EVENT_EXIT);
    Ok(parked_threads(run, debugging.pid, debugging.space).into_iter().find(is_there).map(News::LeftBehind))
}

/// The threads of the debugged process that are stopped in the program's own code, where a debugger may see them. The
/// one that caused the last stop is first.
fn parked_threads(run: &Dispatcher, pid: Pid, space: SpaceId) -> Vec<Pid> {
    let current = run.debugging.as_ref().map(|debugging| debugging.current);
    let mut tids = run.tracer.threads.ids_where(|it| it.space == space && it.process == pid && it.is_parked());
    tids.sort_by_key(|&tid| Some(tid) != current);
    tids
}

/// Arranges for a thread to get the `signal` with which the debugger resumes it, or none for 0. A signal that the
/// tracer has intercepted is replaced if the debugger was told of it, and otherwise is still delivered as well.
fn choose_signal(thread: &mut Thread, signal: i32) -> Result<()> {
    let signals = &mut thread.signals;
    if signals.is_offered {
        signals.is_offered = false;
        let is_replaced = signals.held.take_if(|held| held.signal() != signal).is_some();
        if !is_replaced {
            return Ok(());
        }
    }
    if signal != 0 {
        signals.expected = Some(signal);
        thread::tgkill(thread.process, thread.tid, signal)?;
    }
    Ok(())
}

impl Debuggee for Handoff<'_> {
    fn pid(&self) -> Pid {
        self.pid
    }

    fn threads(&self) -> Vec<Pid> {
        parked_threads(&self.events.run, self.pid, self.space)
    }

    fn read_memory(&mut self, address: Address, buffer: &mut [u8]) -> Result<usize> {
        let space = self.process()?.space;
        let remote = space.remote.clone();
        space.instrumented()?.probes.read_original(&remote, address, buffer)
    }

    fn write_memory(&mut self, address: Address, bytes: &[u8]) -> Result<()> {
        let run = &mut self.events.run;
        let mut process = run.tracer.process(self.space)?;
        let remote = process.space.remote.clone();
        let Instrumentation { probes, watches, .. } = process.instrumented()?;
        let was_probed = probes.write_original(&remote, address, bytes)?;
        watches.reread(&remote, Address::ZERO..Address::MAX);
        if was_probed { run.checks.place_probes(&mut process) } else { Ok(()) }
    }

    fn insert_breakpoint(&mut self, address: Address) -> Result<()> {
        let run = &mut self.events.run;
        let mut process = run.tracer.process(self.space)?;
        process.space.remote.memory.read_vec(address, 1)?;
        let probes = &mut process.instrumented()?.probes;
        if probes.debugger.add(address) && probes.relies_on(address) {
            return run.checks.place_probes(&mut process);
        }
        process.space.plant_breakpoints();
        Ok(())
    }

    fn remove_breakpoint(&mut self, address: Address) -> Result<()> {
        let Ok(Process { space, .. }) = self.process() else { return Ok(()) };
        let remote = space.remote.clone();
        space.instrumented()?.probes.debugger.remove(&remote, address)
    }

    fn insert_watchpoint(&mut self, address: Address, length: u64, kind: WatchKind) -> Result<bool> {
        let mut process = self.process()?;
        let fits = process.instrumented()?.watches.add_debugger(address..address.saturating_add(length), kind);
        process.update_watchpoints()?;
        Ok(fits)
    }

    fn remove_watchpoint(&mut self, address: Address, length: u64, kind: WatchKind) -> Result<()> {
        let Ok(mut process) = self.process() else { return Ok(()) };
        process.instrumented()?.watches.remove_debugger(address..address.saturating_add(length), kind);
        process.update_watchpoints()
    }

    fn resume(&mut self, actions: &[(Pid, ResumeAction)]) -> Result<()> {
        let tids_where = |is_wanted: fn(ResumeAction) -> bool| -> Vec<Pid> {
            actions.iter().filter(|(_, action)| is_wanted(*action)).map(|(tid, _)| *tid).collect()
        };
        let resumed = tids_where(|action| action != ResumeAction::Stay);
        self.staying = tids_where(|action| action == ResumeAction::Stay);
        self.stepping = tids_where(|action| matches!(action, ResumeAction::Step(_)));
        let run = &mut self.events.run;
        if let (Err(error), Some(&tid)) = (require_whole(run, self.space), resumed.first()) {
            report::note(error);
            return run.raise(tid, Cause::Debugger(DebuggerStop::Signal { tid, signal: 0 }));
        }
        run.observers.hide_view();
        if let Some(debugging) = &mut run.debugging {
            debugging.has_run = true;
        }
        for &(tid, action) in actions {
            if let ResumeAction::Continue(signal) | ResumeAction::Step(signal) = action {
                ignoring_death(run.tracer.threads.require(tid).and_then(|thread| choose_signal(thread, signal)))?;
            }
        }
        ignoring_death(leave_restored_stop(self.events, self.space, actions))?;
        // If a thread that is to be resumed already has another stop queued, the debugger is told of that before
        // anything runs.
        let is_due = |incident: &Incident| resumed.contains(&incident.tid) && incident.cause != Cause::LeakCheck;
        if self.events.run.incidents.iter().any(is_due) {
            Ok(())
        } else {
            resume_threads(&mut self.process()?, actions)
        }
    }

    fn wait(&mut self, connection: BorrowedFd) -> Result<Wake> {
        let wake = self.run_on(connection);
        self.events.run.observers.hide_view();
        wake
    }

    fn interrupt(&mut self) -> Result<()> {
        self.events.run.interrupt_for_debugger();
        Ok(())
    }

    fn take_commands(&mut self) -> Vec<String> {
        self.events.run.debugging.as_mut().map(|debugging| std::mem::take(&mut debugging.commands)).unwrap_or_default()
    }

    fn take_move(&mut self) -> Option<Pid> {
        let debugging = self.events.run.debugging.as_mut()?;
        std::mem::take(&mut debugging.has_moved).then_some(debugging.current)
    }

    fn monitor_command(&mut self, command: &str) -> String {
        commands::answer(self.events, self.space, command)
    }
}
