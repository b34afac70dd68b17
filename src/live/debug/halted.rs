//! The work at an incident that is the same with a debugger and without one.

use anyhow::Result;

use super::stepping::pass_prologue;
use crate::base::report::Verdict;
use crate::go::runtime::SearchOccasion;
use crate::lang::ir::DebuggerAction;
use crate::live::dispatch::{Cause, Dispatcher, Incident};
use crate::live::event_loop::EventLoop;
use crate::live::gdb::DebuggerStop;
use crate::live::instrument::CheckId;
use crate::live::options::OnViolation;
use crate::live::tracer::{SpaceId, Thread, ignoring_death};
use crate::target::process::Pid;

/// Whether an address space must stay halted, because a violation, a breakpoint or the like is still queued for one of
/// its threads. The threads in `except` do not count.
pub fn has_other_incident(run: &Dispatcher, space: SpaceId, except: &[Pid]) -> bool {
    run.incidents.iter().any(|incident| incident.space == space && !except.contains(&incident.tid))
}

/// Whether the thread that caused a halt (`incident.tid`) still exists and is stopped, so that it can be shown to a
/// debugger.
pub fn is_presentable(run: &Dispatcher, incident: Incident) -> bool {
    run.tracer.threads.get(incident.tid).is_some_and(Thread::is_parked)
}

/// Finds out what an `incident` comes to, now that its process has halted. A violation may have been suppressed
/// meanwhile. A request to look for blocked goroutines is carried out, and becomes a violation if the search finds any
/// and the user wants to stop at violations. So does a search of the heap.
pub fn examine(events: &mut EventLoop, incident: Incident) -> Result<Incident> {
    if incident.cause == Cause::HeapSearch {
        return events.search_heap_at_exit(incident);
    }
    let run = &mut events.run;
    if incident.cause == Cause::Violation && run.suppressed.remove(&incident.tid) {
        return Ok(Incident { cause: Cause::Suppressed, ..incident });
    }
    let Cause::GoroutineSearch(occasion) = incident.cause else { return Ok(incident) };
    let has_found = run.ending.is_none() && search(run, incident.space, occasion, Some(incident.tid))?;
    let stops = has_found && run.options.on_violation != OnViolation::Continue;
    Ok(if stops { Incident { cause: Cause::Violation, ..incident } } else { incident })
}

/// Takes a last look for blocked goroutines in every monitored Go program, before the run kills it or detaches.
/// Without this, a run that another check ends would call the choreography satisfied on an old search.
pub fn search_goroutines_before_end(events: &mut EventLoop) -> Result<()> {
    let run = &events.run;
    let Some(choreography) = &run.checks.choreography else { return Ok(()) };
    let is_violated = run.checks.reporter.summary(CheckId::Choreography).verdict == Verdict::Violated;
    if run.options.on_violation == OnViolation::Stop && is_violated {
        return Ok(());
    }
    let mut ids = run.tracer.space_ids();
    ids.retain(|&id| choreography.checks(id));
    for id in ids {
        let searched = events.halt(id).and_then(|()| search(&mut events.run, id, SearchOccasion::Running, None));
        ignoring_death(searched.map(drop))?;
    }
    Ok(())
}

fn search(run: &mut Dispatcher, id: SpaceId, occasion: SearchOccasion, caller: Option<Pid>) -> Result<bool> {
    let Some(choreography) = run.checks.choreography.as_mut().filter(|it| it.checks(id)) else { return Ok(false) };
    choreography.search_for_leaks(&run.tracer.process(id)?, &mut run.checks.reporter, occasion, caller)
}

/// Readies the thread that has halted its process, as by a violation or a crash, to be shown in the debugger. Returns
/// the stop reason to report.
pub fn present(events: &mut EventLoop, incident: Incident) -> Result<DebuggerStop> {
    let run = &mut events.run;
    let tid = incident.tid;
    let thread = run.tracer.threads.require(tid)?;
    let mut commands = Vec::new();
    for action in thread.actions.drain(..) {
        if let DebuggerAction::Gdb(command) = action.action {
            commands.push(command);
        }
    }
    if let Cause::Crash(signal) | Cause::Debugger(DebuggerStop::Signal { signal, .. }) = incident.cause {
        thread.signals.is_offered = thread.signals.held_number() == Some(signal);
    }
    if let Some(debugging) = &mut run.debugging {
        let latest = run.checks.reporter.latest.remove(&tid.as_raw());
        debugging.violation = latest.filter(|_| incident.cause == Cause::Violation);
        debugging.current = tid;
        debugging.commands = commands;
    }
    run.tracer.process(incident.space)?.flush_output();
    Ok(match incident.cause {
        Cause::Debugger(stop) => stop,
        Cause::Start | Cause::Actions => DebuggerStop::Signal { tid, signal: 0 },
        Cause::Crash(signal) => {
            run.show_crash(tid, signal)?;
            DebuggerStop::Signal { tid, signal }
        }
        Cause::Violation | Cause::Suppressed | Cause::LeakCheck | Cause::HeapSearch | Cause::GoroutineSearch(_) => {
            pass_prologue(events, incident.space, tid)?;
            // The debugger gets only one stop for violations that happen together in a process. The others have been
            // printed on the terminal, so their queued halts are dropped.
            events.run.incidents.retain(|other| other.space != incident.space || other.cause != Cause::Violation);
            // A violation is reported as a stop with no signal. GDB would take a SIGTRAP for the end of its own single
            // step, or for a breakpoint at this address, and might resume the program.
            DebuggerStop::Signal { tid, signal: 0 }
        }
    })
}
