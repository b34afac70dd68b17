//! Carries out the actions of a property that need a halted process: `stop`, `gdb` and `checkpoint`.

use anyhow::Result;

use super::checkpoints::take_checkpoint;
use super::halted::is_presentable;
use super::stepping::pass_prologue;
use crate::lang::ir::DebuggerAction;
use crate::live::dispatch::{Cause, Incident};
use crate::live::event_loop::EventLoop;
use crate::live::tracer::ignoring_death;
use crate::output::report;

/// Carries out the `stop`, `gdb` and `checkpoint` actions that a property has queued on the thread `incident.tid`, now
/// that its process has halted. Returns true if the halt must be reported to the debugger, in which case the `gdb`
/// commands stay queued for it.
pub fn carry_out_actions(events: &mut EventLoop, incident: Incident) -> Result<bool> {
    let Incident { tid, space, .. } = incident;
    ignoring_death(pass_prologue(events, space, tid))?;
    if !is_presentable(&events.run, incident) {
        return Ok(false);
    }
    events.run.tracer.process(space)?.flush_output();
    let actions = &mut events.run.tracer.threads.require(tid)?.actions;
    let checkpoint = actions.extract_if(.., |action| action.action == DebuggerAction::Checkpoint).last();
    let stop = actions.iter().find(|action| action.action == DebuggerAction::Stop).cloned();
    let needs_debugger = !actions.is_empty();
    if let Some(action) = checkpoint {
        let action = events.run.checks.properties.cite(&action);
        match take_checkpoint(events, space, tid) {
            Ok(number) => report::remark(format!("{action} took checkpoint {number}")),
            Err(error) => events.run.checks.reporter.say_once(format!("{action} is skipped: {error:#}")),
        }
    }
    if let Some(action) = stop {
        report::note(format!("{} in thread {tid}", events.run.checks.properties.cite(&action)));
    }
    // If the same event has also caused a violation, the debugger gets one stop for both, when that violation is dealt
    // with.
    let next = events.run.incidents.iter().find(|next| next.space == space);
    Ok(needs_debugger && !next.is_some_and(|next| next.tid == tid && next.cause == Cause::Violation))
}
