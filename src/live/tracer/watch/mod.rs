//! Turns the traps of watchpoints into `write` and `read` events, with their values `old` and `new`.

mod kernel;
mod races;

use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;

pub use self::kernel::kernel_stores;
use super::process::Process;
use crate::base::address::Address;
use crate::engine::EventId;
use crate::engine::bound::Expr;
use crate::live::instrument::{CheckId, Loss, PcLocation, Space, Variable, first_word};
use crate::target::probe::{self, Body, frame};
use crate::target::process::{Pid, Registers, WatchKind, thread};

/// One read or write of a watched variable, with its values before and after the access.
pub struct AccessEvent {
    pub event: EventId,
    pub old: u64,
    pub new: u64,
}

/// What a thread's watchpoints have caught at one trap.
#[derive(Default)]
pub struct Hits {
    pub events: Vec<AccessEvent>,
    /// The address and the kind of the debugger's watchpoint, if one of those was hit.
    pub for_debugger: Option<(Address, WatchKind)>,
}

/// Whether the watchpoint trap of the thread `tid` must be dealt with later, because another thread's access to a
/// watched variable has to be checked first.
pub fn must_wait(process: &mut Process, tid: Pid, registers: &Registers) -> Result<bool> {
    // This thread's watchpoint trap waits while another thread is running the checks for its own access to a watched
    // variable. It must not wait if it is inside generated code, where it may hold a lock that those checks need.
    let waits_for_steps = process.space.locate(registers.pc()) != PcLocation::Step
        && process.own_threads().any(|other| other.injected.is_some() && other.tid != tid)
        && thread::watch_hits(tid)?.contains(&true);
    Ok(waits_for_steps || races::must_wait_for_earlier_store(process, tid, registers)?)
}

/// Reads and clears the watchpoint hits in a thread's debug registers. Returns `None` if no watchpoint of ours has
/// caused its trap.
///
/// If racing threads have made the old or new value of a store unknown, each automaton that needs that value is added
/// to `losses`, the checks that must be given up. `losses` is valid even if an error is returned.
pub fn take_hits(
    process: &mut Process,
    tid: Pid,
    registers: &Registers,
    losses: &mut Vec<Loss>,
) -> Result<Option<Hits>> {
    let slots = process.threads.require(tid)?.debug_registers.slots;
    if slots.iter().all(Option::is_none) {
        return Ok(None);
    }
    let hit: Vec<_> =
        thread::take_watch_hits(tid)?.into_iter().zip(slots).filter_map(|(hit, watch)| watch.filter(|_| hit)).collect();
    if hit.is_empty() {
        return Ok(None);
    }
    let mut hits = Hits::default();
    // The generated code may read a watched variable too, to evaluate a property's condition. That is not an event of
    // the program.
    if process.space.locate(registers.pc()) == PcLocation::Step || process.space.instrumentation.is_none() {
        return Ok(Some(hits));
    }
    let is_hit =
        |range: &Range<Address>, kind| hit.iter().any(|watch| watch.kind == kind && range.contains(&watch.address));
    let access = access_before(process.space, process.space.original_pc(registers.pc()));
    let mut writes = Vec::new();
    for index in 0..process.instrumented()?.watches.variables.len() {
        let variable = process.instrumented()?.watches.variables[index].clone();
        let Some(old) = variable.value.filter(|_| is_hit(&variable.range, variable.kind())) else { continue };
        if variable.is_write() {
            let outcome = races::outcome_of_store(process, tid, registers, &variable)?;
            if outcome.new.is_none() {
                losses.extend(loss_without_values(process, &variable)?);
            }
            let now = first_word(&outcome.now);
            let new = outcome.new.unwrap_or(now);
            let kept = &mut process.instrumented()?.watches.variables[index];
            kept.note(if outcome.is_raced { new } else { now }, outcome.now);
            kept.is_lock_free |= outcome.is_locked;
            writes.push(AccessEvent { event: variable.event, old: outcome.old, new });
        } else {
            let contents = variable.read(&process.space.remote)?;
            let new = first_word(&contents);
            process.instrumented()?.watches.variables[index].note(new, contents);
            // An x86 watchpoint cannot trap on reads alone, so the decoded instruction says whether this access was a
            // read. If it could not be decoded, an unchanged value counts as one.
            if access.as_ref().map_or(old == new, |(_, access)| access.reads) {
                hits.events.push(AccessEvent { event: variable.event, old, new });
            }
        }
    }
    // If one instruction both reads and writes, as an increment does, its read events come before its write events.
    hits.events.append(&mut writes);
    let mut watchpoints = process.instrumented()?.watches.debugger.iter();
    hits.for_debugger =
        watchpoints.find(|(range, kind)| is_hit(range, *kind)).map(|(range, kind)| (range.start, *kind));
    Ok(Some(hits))
}

/// The instruction that ends at the program's address `pc`, with the function around it.
fn access_before(space: &mut Space, pc: Address) -> Option<(Rc<Body>, probe::MemoryAccess)> {
    let body = space.instrumentation.as_mut()?.probes.body(&space.remote, &space.modules, pc - 1).ok()?;
    let access = probe::access_before(&body, pc)?;
    Some((body, access))
}

/// Called when racing threads have made the values of a store to `variable` unknown. If the variable's event uses `old`
/// or `new`, returns the reason for giving up its automaton.
fn loss_without_values(process: &mut Process, variable: &Variable) -> Result<Option<Loss>> {
    let is_value = |part: &Expr| matches!(part, Expr::Frame(offset) if frame::OPERANDS.contains(offset));
    let event = process.instrumented()?.engine.event(variable.event);
    if !event.expressions().into_iter().any(|expression| expression.contains(&is_value)) {
        return Ok(None);
    }
    let why = format!("threads stored at once, and the values of an event `{}` cannot be told", variable.trigger);
    Ok(Some(Loss { check: CheckId::Automaton(variable.event.monitor), why }))
}
