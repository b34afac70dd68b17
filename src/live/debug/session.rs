//! One session with a debugger, from the incident that opens it to what becomes of the process afterwards.

use anyhow::Result;

use super::debuggee::Handoff;
use super::halted::{present, search_goroutines_before_end};
use crate::base::report::Verdict;
use crate::lang::ir::{Action, DebuggerAction, Property};
use crate::live::dispatch::{Cause, DebuggedState, Debugging, Dispatcher, Incident};
use crate::live::event_loop::EventLoop;
use crate::live::gdb::{Session, SessionEnding};
use crate::live::instrument::CheckId;
use crate::live::tracer::SpaceId;

/// Hands a process that has halted, as for a violation or a crash, to the debugger of a `session`. Returns when the
/// debugger has let go of the process.
pub fn debug(events: &mut EventLoop, incident: Incident, mut session: Session) -> Result<()> {
    let run = &mut events.run;
    let pid = run.tracer.threads.require(incident.tid)?.process;
    let is_launched = run.tracer.root.is_launched();
    run.debugging = Some(Debugging {
        pid,
        space: incident.space,
        target: DebuggedState::Alive,
        current: incident.tid,
        violation: None,
        has_moved: false,
        has_run: incident.cause != Cause::Start || !is_launched,
        commands: Vec::new(),
    });
    if run.checks.properties.automata.iter().any(|automaton| has_gdb_actions(&automaton.property)) {
        session.expect_commands()?;
    }
    let ending =
        present(events, incident).and_then(|stop| session.run(&mut Handoff::new(events, pid, incident.space), stop));
    let run = &mut events.run;
    run.observers.close_view();
    let last = run.debugging.take();
    undo_debuggers_changes(run, last.as_ref().map_or(incident.space, |last| last.space));
    let is_left = matches!(ending, Ok(SessionEnding::Kill | SessionEnding::Detach | SessionEnding::Disconnected));
    if is_left && run.ending.is_none() && is_choreography_cut_short(run) {
        search_goroutines_before_end(events)?;
    }
    let run = &mut events.run;
    match ending {
        _ if last.is_some_and(|last| last.target == DebuggedState::Lost) => {}
        _ if run.ending.is_some() => return Ok(()),
        Err(error) => return Err(error),
        Ok(SessionEnding::Exited) => {}
        Ok(SessionEnding::Kill) => kill(events, incident)?,
        Ok(SessionEnding::Disconnected) if is_launched && !run.front.is_dead_or_got(&[]) => kill(events, incident)?,
        Ok(SessionEnding::Detach | SessionEnding::Disconnected) => events.release_all()?,
    }
    let tracer = &events.run.tracer;
    if tracer.threads.get(tracer.root.pid).is_none() && tracer.root.status.is_none() {
        events.run.front.take_back_job_control();
    }
    session.close()
}

/// Whether a property's violation is ending the run while the check of a Go program's goroutines has found nothing yet.
fn is_choreography_cut_short(run: &Dispatcher) -> bool {
    let reporter = &run.checks.reporter;
    run.checks.choreography.is_some()
        && reporter.summary(CheckId::Choreography).verdict != Verdict::Violated
        && reporter.verdicts.report().has(Verdict::Violated)
}

fn has_gdb_actions(property: &Property) -> bool {
    property.actions().iter().any(|action| matches!(action, Action::Debugger(DebuggerAction::Gdb(_), _)))
}

fn undo_debuggers_changes(run: &mut Dispatcher, id: SpaceId) {
    if let Ok(process) = run.tracer.process(id)
        && let Some(instrumentation) = &mut process.space.instrumentation
    {
        instrumentation.probes.debugger.clear(&process.space.remote);
    }
    // The Ctrl-C that stopped the program for the debugger must not end it once it is let go.
    for thread in run.tracer.threads.iter_mut().filter(|thread| thread.signals.is_offered) {
        thread.signals.held.take_if(|held| held.signal() == libc::SIGINT);
    }
}

/// Kills the program for the debugger. If it was about to die of a signal, the run ends with the status of that death.
fn kill(events: &mut EventLoop, incident: Incident) -> Result<()> {
    let tracer = &events.run.tracer;
    let is_root = tracer.threads.get(incident.tid).is_some_and(|thread| thread.process == tracer.root.pid);
    events.kill_all()?;
    if let (Cause::Crash(signal), true) = (incident.cause, is_root) {
        events.run.tracer.root.status = Some(128 + signal);
    }
    Ok(())
}
