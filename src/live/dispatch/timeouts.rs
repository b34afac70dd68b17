//! Fires the timeouts that no event of the program notices.
//!
//! The tracer wakes at the earliest deadline, which it reads from the shared memory. A timer that starts while it
//! sleeps cannot be due before the shortest timeout has passed, so it sleeps no longer than that, and no step has to
//! wake it. When a timeout is due, it stops the thread that is late, and has that run a *sweep*: the step that fires
//! them.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Cause, Dispatcher};
use crate::live::remote::ExecutionMode;
use crate::live::tracer::{
    LateThread, Motion, Occasion, Process, QueuedViolation, SpaceId, Thread, frame_of, ignoring_death,
};
use crate::target::process::{Pid, WaitStatus, thread};

/// The least time between two looks for timeouts that are due. It bounds how often the program is stopped for them.
const RESOLUTION: Duration = Duration::from_millis(1);
/// The most timeouts that a sweep fires for each automaton. Violations are reported after it, and only then can they
/// end the run, or be counted by the steps.
pub const SWEEP_BUDGET: u64 = 1024;

/// The live thread that has the `number` which a timer holds.
fn thread_numbered<'a>(process: &'a Process, number: u64) -> Option<&'a Thread> {
    let owner = process.space.owner;
    let is_meant =
        |thread: &Thread| if number == 0 { thread.tid == owner } else { thread.context.identity.number == number };
    process.own_threads().find(|thread| thread.process == owner && thread.is_alive() && is_meant(thread))
}

/// Stops a thread of `process` for a sweep if a timeout is due. Returns how long it is until the next deadline.
fn ask_for_sweep(process: &mut Process) -> Result<Option<Duration>> {
    let (Some(instrumentation), Some(clock)) = (&process.space.instrumentation, process.space.clock()) else {
        return Ok(None);
    };
    let deadlines = instrumentation.timeouts().filter_map(|(_, timeouts)| Some((timeouts.deadline()?, timeouts)));
    let Some((deadline, timeouts)) = deadlines.min_by_key(|&(deadline, _)| deadline) else { return Ok(None) };
    if process.schedule.is_halting {
        return Ok(None);
    }
    if let Some(wait) = deadline.checked_sub(clock.now()) {
        return Ok(Some(Duration::from_nanos(wait)));
    }
    let is_under_way = |thread: &Thread| thread.is_alive() && (thread.is_asked_to_sweep || thread.injected.is_some());
    if process.schedule.fork.is_none() && !process.own_threads().any(is_under_way) {
        let late = timeouts.earliest().and_then(|timer| thread_numbered(process, timer.thread)).map(|late| late.tid);
        let can_sweep =
            |thread: &&Thread| matches!(thread.motion, Motion::Running | Motion::InVfork) && thread.stepping.is_none();
        let rank = |thread: &&Thread| (thread.context.followed.is_some(), Some(thread.tid) != late);
        if let Some(tid) = process.own_threads().filter(can_sweep).min_by_key(rank).map(|thread| thread.tid) {
            bring_to_safe_point(process, tid)?;
            process.threads.require(tid)?.is_asked_to_sweep = true;
        }
    }
    Ok(Some(Duration::ZERO))
}

/// Interrupts the thread `tid`, unless the tracer is going to hear of it anyway.
fn bring_to_safe_point(process: &mut Process, tid: Pid) -> Result<()> {
    let is_coming = process.schedule.is_halting || process.threads.with_collected_stop().contains(&tid);
    let thread = process.threads.require(tid)?;
    if !is_coming && thread.stop().is_none() && !thread.needs_safe_point() {
        thread::interrupt(tid)?;
    }
    Ok(())
}

/// Starts a sweep in each process that has a timeout due. Returns when to look again, if any property has timeouts.
pub(super) fn look_for_timeouts(run: &mut Dispatcher) -> Result<Option<Instant>> {
    let shortest = run.checks.properties.automata.iter().filter_map(|it| it.shortest_timeout()).min();
    let Some(shortest) = shortest.filter(|_| run.ending.is_none() && !run.tracer.is_releasing) else {
        return Ok(None);
    };
    let start = Instant::now();
    let mut wait = Duration::from_nanos(shortest);
    for id in run.tracer.space_ids() {
        let next = ask_for_sweep(&mut run.tracer.process(id)?);
        ignoring_death(next.map(|next| wait = next.map_or(wait, |next| next.min(wait))))?;
    }
    // With thousands of processes a look is slow, and must leave time for their ptrace stops.
    Ok(start.checked_add(wait.max(RESOLUTION).max(start.elapsed() * 10)))
}

/// Has the thread `tid`, which is at a safe point, fire at most `budget` timeouts of each automaton.
pub(super) fn sweep(run: &mut Dispatcher, tid: Pid, budget: u64) -> Result<()> {
    let mut stopped = run.tracer.stopped(tid)?;
    stopped.space.discount_stop();
    stopped.space.remote.worker.set(tid);
    let registers = thread::registers(tid)?;
    let instrumentation = stopped.space.instrumented()?;
    let steps = instrumentation.sweeps(frame_of(&registers, None), budget)?;
    if matches!(instrumentation.machine, ExecutionMode::InTracer(_)) {
        return steps.into_iter().try_for_each(|(step, mut frame)| run.run_in_tracer(tid, step, &mut frame));
    }
    if steps.is_empty() {
        return Ok(());
    }
    stopped.inject_steps(registers, thread::extended_state(tid)?, steps, Occasion::Timeouts)
}

/// Starts to fire all that is due in the halted address space `id`, whose checks are about to end. Afterwards it must
/// be halted again.
pub fn begin_last_sweep(run: &mut Dispatcher, id: SpaceId) -> Result<()> {
    let process = run.tracer.process(id)?;
    let is_due = process.space.instrumentation.as_ref().is_some_and(|it| !it.overdue().is_empty());
    let worker = process.own_threads().find(|thread| thread.is_parked() && can_run_steps(thread));
    let Some((tid, Some(status))) = worker.filter(|_| is_due).map(|thread| (thread.tid, thread.stop())) else {
        return Ok(());
    };
    process.threads.require(tid)?.motion = Motion::Stopped(status);
    let swept = sweep(run, tid, u64::MAX);
    run.continue_thread(tid).and(swept)
}

/// The thread to blame for a timeout that has fired on the thread `tid`, whose timer holds the thread's `number`. It
/// is on its way to a safe point afterwards. If it has ended, `tid` stands in for it.
pub(super) fn summon_late_thread(run: &mut Dispatcher, tid: Pid, number: u64) -> Result<(Pid, LateThread)> {
    let mut process = run.tracer.process_of(tid)?;
    match thread_numbered(&process, number).map(|late| late.tid) {
        Some(late) if bring_to_safe_point(&mut process, late).is_ok() => Ok((late, LateThread::This)),
        _ => Ok((tid, LateThread::Unseen(if number == 0 { process.space.owner.as_raw() } else { number as i32 }))),
    }
}

/// Queues the `violation` of a timeout on the thread that is late, whichever thread `tid` has fired it.
pub(super) fn queue_timeout(run: &mut Dispatcher, tid: Pid, number: u64, violation: QueuedViolation) -> Result<()> {
    let (late, late_thread) = summon_late_thread(run, tid, number)?;
    let halts = run.policy_for(late)?.halts_at_violation();
    let thread = run.tracer.threads.require(late)?;
    // An event may find a million timeouts due, while the late thread waits for its lock. The steps can count them
    // only once some have been reported, so past a limit they go without a backtrace.
    let is_flood = !halts && thread.violations.list.len() > SWEEP_BUDGET as usize;
    let late_thread = if is_flood { LateThread::Unseen(late.as_raw()) } else { late_thread };
    let violation = QueuedViolation { late_thread: Some(late_thread), ..violation };
    if !is_flood && !thread.is_parked() {
        return run.queue_violation(late, violation);
    }
    // The thread may have halted for an earlier violation, whose fate must not depend on this one's.
    let waiting = std::mem::take(&mut thread.violations);
    thread.violations.list.push(violation);
    let is_violated = run.show_violations(late)?;
    run.tracer.threads.require(late)?.violations = waiting;
    if is_violated && halts { run.raise(late, Cause::Violation) } else { Ok(()) }
}

/// Whether a thread at a safe point can be made to run steps. A signal that it is about to get must come first, because
/// the steps would end the temporary signal mask of a call such as `ppoll`.
pub fn can_run_steps(thread: &Thread) -> bool {
    let is_free = matches!(thread.stop(), Some(WaitStatus::Interrupt | WaitStatus::Signal(_) | WaitStatus::Syscall));
    is_free && thread.signals.held.is_none() && thread.stepping.is_none()
}
