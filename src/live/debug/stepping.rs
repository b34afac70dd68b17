//! Resumes and single-steps chosen threads of a halted process.

use anyhow::Result;

use crate::live::dispatch::Cause;
use crate::live::event_loop::EventLoop;
use crate::live::gdb::{DebuggerStop, ResumeAction};
use crate::live::tracer::{Process, SpaceId, Stepping, ignoring_death};
use crate::target::arch::BRANCH_MARKER_LENGTH;
use crate::target::process::{Pid, thread};

/// The most instructions that a thread is single-stepped through to get past the prologue of a function.
const MOST_PROLOGUE_STEPS: usize = 200;

/// Resumes the stopped threads of a halted process, each by a continue or a single step as `actions` say. The threads
/// that `actions` leave out stay stopped.
pub fn resume_threads(process: &mut Process, actions: &[(Pid, ResumeAction)]) -> Result<()> {
    process.schedule.is_halting = false;
    for &(tid, action) in actions {
        ignoring_death(resume_thread(process, tid, action))?;
    }
    Ok(())
}

fn resume_thread(process: &mut Process, tid: Pid, action: ResumeAction) -> Result<()> {
    let mut stopped = process.stopped(tid)?;
    if action == ResumeAction::Stay || !stopped.thread.is_parked() {
        return Ok(());
    }
    if matches!(action, ResumeAction::Step(_)) {
        stopped.thread.stepping = Some(Stepping { start: thread::registers(tid)?.pc(), has_run: false });
    }
    stopped.depart()
}

/// Single-steps one thread of a halted process, while the others stay stopped. This leaves a `DebuggerStop::StepDone`
/// in the queue of stops for the debugger.
pub fn step_alone(events: &mut EventLoop, id: SpaceId, tid: Pid) -> Result<()> {
    resume_threads(&mut events.run.tracer.process(id)?, &[(tid, ResumeAction::Step(0))])?;
    events.run_until(|run| Ok(run.tracer.threads.require(tid)?.is_halted()))
}

/// Steps a thread that stands at the entry of a function through the prologue. In unoptimised code, a debugger finds
/// the parameters only once the prologue has stored them.
pub fn pass_prologue(events: &mut EventLoop, id: SpaceId, tid: Pid) -> Result<()> {
    let entry = thread::registers(tid)?.pc();
    let space = events.run.tracer.process(id)?.space;
    let sites = space.instrumented()?.sites.all().map(|(.., site)| site);
    // If a function starts with `endbr64`, the probe on its entry is just after that instruction, so both addresses
    // count as the entry.
    let mut here = sites.filter(|site| (site.address..=site.address + BRANCH_MARKER_LENGTH).contains(&entry));
    let end = here.find_map(|site| site.prologue_end);
    drop(here);
    let Some(end) = end else { return Ok(()) };
    space.lift_breakpoints();
    for _ in 0..MOST_PROLOGUE_STEPS {
        let pc = thread::registers(tid)?.pc();
        let thread = events.run.tracer.threads.require(tid)?;
        if !(entry..end).contains(&pc) || !thread.is_alive() || thread.signals.held.is_some() {
            break;
        }
        step_alone(events, id, tid)?;
        events
            .run
            .incidents
            .retain(|incident| !matches!(incident.cause, Cause::Debugger(DebuggerStop::StepDone { .. })));
    }
    events.run.tracer.process(id)?.space.plant_breakpoints();
    Ok(())
}
