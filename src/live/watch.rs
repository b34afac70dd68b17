//! `write` and `read` events, on the debug registers that the debugger uses too.

mod kernel;
mod races;

use std::ops::Range;

use anyhow::Result;

use super::host::Host;
use super::space::{Space, SpaceId, Whereabouts};
use super::{Agent, Cause};
use crate::check::watchpoints::{SLOTS, kind_of, no_room, slots_for};
use crate::engine::EventId;
use crate::lang::ir::Trigger;
use crate::live::gdb::Stop;
use crate::target::probe;
use crate::target::process::{Pid, Registers, Watch, WatchKind, thread};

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
    /// All its bytes when we last looked, by which a store of the kernel's shows.
    seen: Vec<u8>,
    /// Whether a locked instruction has stored to it, so that any store may be one of several at once.
    is_lock_free: bool,
}

impl Variable {
    fn kind(&self) -> WatchKind {
        kind_of(&self.trigger)
    }

    fn is_write(&self) -> bool {
        self.kind() == WatchKind::Write
    }

    fn read(&self, host: &Host) -> Result<Vec<u8>> {
        Ok(host.memory.read_vec(self.range.start, (self.range.end - self.range.start) as usize)?)
    }

    fn note(&mut self, value: u64, contents: Vec<u8>) {
        (self.value, self.seen) = (Some(value), contents);
    }

    fn reread(&mut self, host: &Host) -> Result<()> {
        let contents = self.read(host)?;
        self.note(first_word(&contents), contents);
        Ok(())
    }
}

/// The value of a variable with these bytes, as far as an event has it.
fn first_word(contents: &[u8]) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| contents.get(index).copied().unwrap_or(0)))
}

impl Space {
    /// The program's own address for a pc that may be in a trampoline.
    fn original_pc(&self, pc: u64) -> u64 {
        match self.whereabouts(pc) {
            Whereabouts::Trampoline(probe::Position::At { original, .. }) => original,
            _ => pc,
        }
    }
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
        self.variables.push(Variable {
            event,
            trigger: trigger.clone(),
            range,
            value: None,
            seen: Vec::new(),
            is_lock_free: false,
        });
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
        for each in changed {
            if each.value.take().is_some() {
                // One that is no longer mapped has no more events.
                _ = each.reread(host);
            }
        }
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
            if !is_armed {
                each.value = None;
            } else if each.value.is_none() {
                each.reread(&host)?;
            }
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
        let is_ours = self.take_hits(tid, registers)?;
        // Other threads may be waiting for this store. An excursion wakes them at its end.
        if is_ours && self.thread(tid)?.excursion.is_none() {
            self.wake_postponed(tid)?;
        }
        Ok(is_ours)
    }

    fn take_hits(&mut self, tid: Pid, registers: &Registers) -> Result<bool> {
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
        let pc = space.original_pc(registers.rip);
        let (id, Some(checks)) = (thread.space, &mut space.checks) else { return Ok(true) };
        let body = checks.probes.body(&space.host, &space.modules, pc.wrapping_sub(1)).ok();
        let access = body.as_ref().and_then(|body| probe::access_before(body, pc));
        let mut events = Vec::new();
        for index in 0..checks.watches.variables.len() {
            let space = self.space(id)?;
            let each = space.checks()?.watches.variables[index].clone();
            let (Some(old), true) = (each.value, is_hit(&each.range, each.kind())) else { continue };
            if each.is_write() {
                let outcome = self.outcome_of_store(tid, registers, &each)?;
                let now = first_word(&outcome.now);
                if outcome.new.is_none() {
                    self.lose_values(tid, &each)?;
                }
                let new = outcome.new.unwrap_or(now);
                let value = if outcome.is_raced { new } else { now };
                let variable = &mut self.space(id)?.checks()?.watches.variables[index];
                variable.note(value, outcome.now);
                variable.is_lock_free |= outcome.is_locked;
                events.push((each.kind(), each.event, [outcome.old, new]));
            } else {
                let now = each.read(&space.host)?;
                let new = first_word(&now);
                space.checks()?.watches.variables[index].note(new, now);
                // The processor cannot watch reads alone, so the instruction says which this was.
                if access.map_or(old == new, |access| access.reads) {
                    events.push((each.kind(), each.event, [old, new]));
                }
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
}
