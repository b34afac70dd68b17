//! Takes and restores the checkpoints of a halted process, where the run and the process allow that.

use anyhow::{Context, Result, ensure};

use super::stepping::step_alone;
use crate::base::text::{count, printable};
use crate::live::checkpoint::{Checkpoints, Restored};
use crate::live::dispatch::{Cause, Dispatcher};
use crate::live::event_loop::EventLoop;
use crate::live::gdb::{DebuggerStop, ResumeAction};
use crate::live::tracer::{Motion, SpaceId, Thread, ThreadPosition};
use crate::output::report;
use crate::target::process::{Pid, thread};

/// Whether the program has run any instruction. This is false only while a debugger holds a launched program at its
/// very start.
pub fn has_run(run: &Dispatcher) -> bool {
    run.debugging.as_ref().is_none_or(|debugging| debugging.has_run)
}

/// Fails if the restore of a checkpoint has broken off halfway in the address space `id`, which leaves it inconsistent.
pub fn require_whole(run: &Dispatcher, id: SpaceId) -> Result<()> {
    run.checkpoints.get(&id).map_or(Ok(()), Checkpoints::require_whole)
}

/// Takes a checkpoint of a halted process, in which `current` is the thread that has stopped. Returns its number.
pub fn take_checkpoint(events: &mut EventLoop, id: SpaceId, current: Pid) -> Result<usize> {
    let mut take = || {
        require_whole(&events.run, id)?;
        let mut tids = threads_at_rest(events, id)?;
        tids.sort_by_key(|&tid| tid != current);
        let run = &mut events.run;
        let has_run = has_run(run);
        let description = describe_moment(run, id, *tids.first().context("the program has ended")?)?;
        let checkpoints = run.checkpoints.entry(id).or_default();
        checkpoints.take(&mut run.tracer.process(id)?, &mut run.checks, &tids, has_run, description)
    };
    take().context("cannot take a checkpoint")
}

/// Says how many events the properties have seen, and where the thread `tid` of the halted address space `id` is.
fn describe_moment(run: &Dispatcher, id: SpaceId, tid: Pid) -> Result<String> {
    let reporter = &run.checks.reporter;
    let properties = reporter.all().into_iter().filter(|check| reporter.parts(*check).first() == Some(check));
    let events = properties.map(|check| run.checks.events_so_far(&run.tracer, check)).fold(0, u64::saturating_add);
    let space = run.tracer.space(id).context("the program has ended")?;
    let backtrace = space.modules.backtrace(&space.remote, &thread::registers(tid)?, false);
    let place = report::stack_on_one_line(&backtrace).unwrap_or_else(|| "an unknown place".to_owned());
    Ok(format!("after {}, thread {tid} in {place}", count(events, "event")))
}

/// The answer to `monitor checkpoints`, which is a line for each checkpoint of the address space `id`.
pub fn list_checkpoints(run: &Dispatcher, id: SpaceId) -> String {
    let kept = run.checkpoints.get(&id).into_iter().flat_map(Checkpoints::list);
    let text: String = kept.map(|(number, description)| format!("{number:<3} {}\n", printable(description))).collect();
    if text.is_empty() { "there is no checkpoint; take one with `monitor checkpoint`\n".to_owned() } else { text }
}

/// Puts a halted process back as it was at a checkpoint, and the debugger at the thread that had stopped then.
pub fn restore_checkpoint(events: &mut EventLoop, id: SpaceId, number: usize) -> Result<()> {
    let mut restore = || {
        let living = threads_at_rest(events, id)?;
        let run = &mut events.run;
        let checkpoints = run.checkpoints.entry(id).or_default();
        let Restored { current, has_run, outcome } =
            checkpoints.restore(&mut run.tracer.process(id)?, &mut run.checks, number, &living)?;
        run.incidents.retain(|incident| incident.space != id);
        if let Some(debugging) = &mut run.debugging {
            debugging.current = current;
            debugging.violation = None;
            debugging.has_moved = true;
            debugging.has_run = has_run;
        }
        outcome
    };
    restore().with_context(|| format!("cannot restore checkpoint {number}"))
}

/// The threads of a halted process, or an error that says why no checkpoint of it can be taken or restored now.
fn threads_at_rest(events: &mut EventLoop, id: SpaceId) -> Result<Vec<Pid>> {
    let run = &mut events.run;
    ensure!(run.options.recording.is_none(), "a recording cannot go back in time; run without --record");
    let owner = run.tracer.process(id)?.space.owner;
    ensure!(
        !run.checks.choreography.as_ref().is_some_and(|choreography| choreography.checks(id)),
        "what is known of a Go program's choreography cannot go back; use a property"
    );
    // Wait until the exiting threads, other than the main one, are gone. They can still write to the memory that a
    // checkpoint saves or restores.
    let is_leaving = |thread: &Thread| thread.motion == Motion::Exiting && thread.tid != owner;
    events.run_until(|run| Ok(!run.tracer.threads.in_space(id).any(is_leaving)))?;
    let process = events.run.tracer.process(id)?;
    let tids = process.threads.ids_where(|thread| thread.space == id && thread.motion != Motion::Exiting);
    for &tid in &tids {
        let thread = process.threads.require(tid)?;
        ensure!(thread.is_alive(), "the program is in its last system call");
        ensure!(thread.is_parked() && thread.process == owner, "another process is using the program's memory");
        ensure!(
            process.space.remote.is_unconfined(tid)?,
            "the program has a seccomp filter, which may forbid the calls for it"
        );
    }
    process.space.remote.worker.set(*tids.first().context("the program has ended")?);
    Ok(tids)
}

/// If a restored checkpoint has left a thread on one of the debugger's breakpoints, steps it past that when `actions`
/// resume it. A debugger steps over a breakpoint itself only where it saw the thread stop, so the thread would trap
/// again at once.
pub fn leave_restored_stop(events: &mut EventLoop, id: SpaceId, actions: &[(Pid, ResumeAction)]) -> Result<()> {
    let action_of =
        |tid| actions.iter().find(|(listed, _)| *listed == tid).map_or(ResumeAction::Stay, |(_, action)| *action);
    let Some(checkpoints) = events.run.checkpoints.get_mut(&id) else { return Ok(()) };
    let Some((tid, position)) = checkpoints.restored_stop.take_if(|(tid, _)| action_of(*tid) != ResumeAction::Stay)
    else {
        return Ok(());
    };
    let space = events.run.tracer.process(id)?.space;
    let is_still_there = ThreadPosition::of(&thread::registers(tid)?) == position;
    if !is_still_there || !space.instrumented()?.probes.debugger.is_wanted(position.pc) {
        return Ok(());
    }
    space.lift_breakpoints();
    step_alone(events, id, tid)?;
    events.run.tracer.process(id)?.space.plant_breakpoints();
    if matches!(action_of(tid), ResumeAction::Continue(_)) {
        events.run.incidents.retain(|incident| incident.cause != Cause::Debugger(DebuggerStop::StepDone { tid }));
    }
    Ok(())
}
