//! `write` and `read` events, on the debug registers that the debugger uses too.

use std::ops::Range;

use anyhow::Result;

use super::host::Host;
use super::space::{SpaceId, Whereabouts};
use super::stores::Store;
use super::{Agent, Cause};
use crate::engine::EventId;
use crate::gdb::Stop;
use crate::lang::ast::Trigger;
use crate::probe;
use crate::process::{Pid, Registers, Watch, WatchKind, thread};

const SLOTS: usize = 4;

#[derive(Clone, Default)]
pub struct Watches {
    variables: Vec<Variable>,
    debugger: Vec<(Range<u64>, WatchKind)>,
    slots: [Option<Watch>; SLOTS],
    /// Counts the changes of `slots`.
    version: u64,
}

#[derive(Clone)]
struct Variable {
    event: EventId,
    trigger: Trigger,
    range: Range<u64>,
    /// What it held after the last access, while it is being watched.
    value: Option<u64>,
}

impl Variable {
    fn kind(&self) -> WatchKind {
        kind_of(&self.trigger)
    }

    fn read(&self, host: &Host) -> Result<u64> {
        let mut bytes = [0; 8];
        host.memory.read(self.range.start, &mut bytes[..(self.range.end - self.range.start).min(8) as usize])?;
        Ok(u64::from_le_bytes(bytes))
    }
}

/// The debug registers that these ranges take, if there are enough.
fn slots_for(wanted: impl Iterator<Item = (Range<u64>, WatchKind)>) -> Option<[Option<Watch>; SLOTS]> {
    let mut watches = Vec::new();
    for (range, kind) in wanted {
        for watch in Watch::covering(range.start, range.end - range.start, kind)? {
            watches.extend((!watches.contains(&watch)).then_some(watch));
        }
    }
    (watches.len() <= SLOTS).then(|| std::array::from_fn(|slot| watches.get(slot).copied()))
}

fn kind_of(trigger: &Trigger) -> WatchKind {
    if matches!(trigger, Trigger::Write(_)) { WatchKind::Write } else { WatchKind::Access }
}

fn no_room(size: u64) -> String {
    format!("the processor's {SLOTS} watchpoints, of up to 8 aligned bytes each, leave no room for these {size} bytes")
}

/// Whether the last of these variables can be watched beside the others.
pub fn room_to_watch(variables: &[(&Trigger, Range<u64>)]) -> Result<(), String> {
    let size = variables.last().map_or(0, |(_, range)| range.end - range.start);
    let slots = slots_for(variables.iter().map(|(trigger, range)| (range.clone(), kind_of(trigger))));
    if size > 0 && slots.is_some() { Ok(()) } else { Err(no_room(size)) }
}

impl Watches {
    /// An event keeps its claim while it is not armed, so that it can always come back.
    fn all_fit(&self) -> bool {
        slots_for(self.variables.iter().map(|each| (each.range.clone(), each.kind())).chain(self.debugger.clone()))
            .is_some()
    }

    pub fn has(&self, property: usize, trigger: &Trigger) -> bool {
        self.variables.iter().any(|each| each.event.monitor == property && each.trigger == *trigger)
    }

    pub fn add(&mut self, event: EventId, trigger: &Trigger, range: Range<u64>) -> Result<(), String> {
        let size = range.end - range.start;
        self.variables.push(Variable { event, trigger: trigger.clone(), range, value: None });
        if size > 0 && self.all_fit() {
            return Ok(());
        }
        self.variables.pop();
        Err(no_room(size))
    }

    pub fn events(&self) -> impl Iterator<Item = (EventId, &Trigger, &Range<u64>)> {
        self.variables.iter().filter(|each| each.value.is_some()).map(|each| (each.event, &each.trigger, &each.range))
    }

    pub fn forget(&mut self, span: &Range<u64>) {
        self.variables.retain(|each| !span.contains(&each.range.start));
    }

    pub fn add_debugger(&mut self, range: Range<u64>, kind: WatchKind) -> bool {
        self.debugger.push((range, kind));
        self.all_fit() || self.debugger.pop().is_none()
    }

    pub fn remove_one_debugger(&mut self, range: Range<u64>, kind: WatchKind) {
        self.debugger.iter().position(|known| *known == (range.clone(), kind)).map(|index| self.debugger.remove(index));
    }

    pub fn remove_debugger(&mut self) {
        self.debugger.clear();
    }

    /// Goes back to an earlier time's variables, and keeps what the debugger watches.
    pub fn rewind(&mut self, earlier: &Watches) {
        self.variables.clone_from(&earlier.variables);
    }

    /// Takes in a property's store. Other variables may have stores under way, whose old values must stay.
    pub fn reread_within(&mut self, host: &Host, range: Range<u64>) {
        let changed =
            self.variables.iter_mut().filter(|each| each.range.start < range.end && range.start < each.range.end);
        changed.for_each(|each| each.value = each.value.and_then(|_| each.read(host).ok()));
    }

    /// Takes in a change that no thread of the program made.
    pub fn reread(&mut self, host: &Host) {
        self.reread_within(host, 0..u64::MAX);
    }
}

impl Agent {
    /// Brings the debug registers in line with the triggers that are armed, before any thread runs on.
    pub(super) fn update_watches(&mut self, id: SpaceId) -> Result<()> {
        let checks = self.space(id)?.checks()?;
        let is_armed = |each: &Variable| checks.probes.armed[each.event.monitor].contains(&each.trigger);
        let armed: Vec<_> = checks.watches.variables.iter().map(is_armed).collect();
        let watches = &mut checks.watches;
        let variables = watches
            .variables
            .iter()
            .zip(&armed)
            .filter(|(_, armed)| **armed)
            .map(|(each, _)| (each.range.clone(), each.kind()));
        let slots = slots_for(variables.chain(watches.debugger.clone())).unwrap_or(watches.slots);
        if slots != watches.slots {
            (watches.slots, watches.version) = (slots, watches.version + 1);
            self.pause(id, |_| true);
        }
        let space = self.space(id)?;
        let host = space.host.clone();
        for (each, is_armed) in space.checks()?.watches.variables.iter_mut().zip(armed) {
            each.value = if is_armed { Some(each.value.map_or_else(|| each.read(&host), Ok)?) } else { None };
        }
        Ok(())
    }

    /// For a thread that is about to be resumed.
    pub(super) fn load_watches(&mut self, tid: Pid) -> Result<()> {
        let (thread, space) = self.thread_and_space(tid)?;
        if let Some(watches) =
            space.checks.as_ref().map(|checks| &checks.watches).filter(|watches| watches.version != thread.watches)
        {
            thread::set_watches(tid, &watches.slots)?;
            (thread.watches, thread.watched) = (watches.version, watches.slots);
        }
        Ok(())
    }

    /// Returns whether one of our watchpoints caused this trap.
    pub(super) fn on_watchpoint(&mut self, tid: Pid, registers: &Registers) -> Result<bool> {
        let (thread, space) = self.thread_and_space(tid)?;
        if thread.watched == [None; SLOTS] {
            return Ok(false);
        }
        let hits: Vec<_> = thread::take_watch_hits(tid)?
            .into_iter()
            .zip(thread.watched)
            .filter_map(|(hit, watch)| watch.filter(|_| hit))
            .collect();
        // A guard may read the variable too.
        if hits.is_empty() || space.whereabouts(registers.rip) == Whereabouts::Step {
            return Ok(!hits.is_empty());
        }
        let is_hit =
            |range: &Range<u64>, kind| hits.iter().any(|watch| watch.kind == kind && range.contains(&watch.address));
        let pc = match space.whereabouts(registers.rip) {
            Whereabouts::Trampoline(probe::Position::At { original, .. }) => original,
            _ => registers.rip,
        };
        let (id, Some(checks)) = (thread.space, &mut space.checks) else { return Ok(true) };
        let body = checks.probes.body(&space.host, &space.modules, pc.wrapping_sub(1)).ok();
        let access = body.as_ref().and_then(|body| probe::access_before(body, pc));
        let mut events = Vec::new();
        for index in 0..checks.watches.variables.len() {
            let space = self.space(id)?;
            let each = space.checks()?.watches.variables[index].clone();
            let (Some(old), true) = (each.value, is_hit(&each.range, each.kind())) else { continue };
            let (now, is_write) = (each.read(&space.host)?, each.kind() == WatchKind::Write);
            // Another thread may have stored since, and the instruction then knows better than the memory.
            let instruction = body.as_ref().zip(access).filter(|_| is_write);
            let store = instruction.and_then(|(body, access)| Store::of(body, access.address, registers, &each.range));
            let new = match store.map(|store| (store, store.applied_to(old, &each.range))) {
                Some((Store::Sets(_), new)) => new,
                Some((Store::Adds(_), new)) if new != now && self.is_raced(tid, &each.range)? => new,
                _ => now,
            };
            self.space(id)?.checks()?.watches.variables[index].value = Some(new);
            // The processor cannot watch reads alone, so the instruction says which this was.
            if is_write || access.map_or(old == new, |access| access.reads) {
                events.push((each.kind(), each.event, [old, new]));
            }
        }
        // An instruction that does both reads first.
        events.sort_by_key(|(kind, ..)| *kind == WatchKind::Write);
        let checks = self.space(id)?.checks()?;
        let for_debugger = checks.watches.debugger.iter().find(|(range, kind)| is_hit(range, *kind)).cloned();
        if let Some((range, kind)) = for_debugger {
            self.raise(tid, Cause::Debugger(Stop::Watchpoint { tid, address: range.start, kind }))?;
        }
        self.run_access_events(
            tid,
            registers,
            pc,
            events.into_iter().map(|(_, event, values)| (event, values)).collect(),
        )?;
        Ok(true)
    }

    /// Whether another thread has made a store into this range that we have yet to deal with.
    fn is_raced(&mut self, tid: Pid, range: &Range<u64>) -> Result<bool> {
        let id = self.thread(tid)?.space;
        self.pause(id, |_| true);
        let is_store = |watch: Watch| watch.kind == WatchKind::Write && range.contains(&watch.address);
        Ok(self.threads.values().filter(|other| other.space == id).any(|other| {
            let hits = thread::watch_hits(other.tid).unwrap_or_default();
            hits.into_iter().zip(other.watched).any(|(hit, watch)| hit && watch.is_some_and(is_store))
        }))
    }
}
