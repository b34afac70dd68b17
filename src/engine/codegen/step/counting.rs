//! Keeps a property's counters up to date as instances move. The fast and the slow path share this.

use super::StepContext;
use crate::engine::codegen::emit::Value;
use crate::engine::layout::memory::shared;
use crate::engine::layout::table::{counters, instance};

/// The counters that a step may write: those of the shard that it has locked, or of its thread slot.
#[derive(Clone, Copy)]
pub struct Counting<'a> {
    pub step: &'a StepContext<'a>,
    /// The address of the counters.
    pub counters: Value,
}

impl Counting<'_> {
    /// Adds `events` to the number of events that have moved an instance.
    pub fn add_events(&self, events: Value) {
        let step = self.step;
        // Without joins an event takes one arrow at most, so where arrows are counted, their sum is the events.
        if step.table.layout.joins || step.arrows.is_empty() {
            step.table.e.increase(self.counters, counters::EVENTS, events);
        }
        if !step.property.counts_events_on(&step.event.trigger) {
            step.table.e.increase(self.counters, counters::UNCOUNTED, events);
        }
    }

    /// Counts a move from the state `from` to the state `to`, if that arrow has a counter.
    pub fn count_arrow(&self, from: usize, to: usize) {
        let step = self.step;
        let arrow = (from, self.step.event.trigger.clone(), to);
        if let Some(number) = step.arrows.iter().position(|counted| *counted == arrow) {
            step.table.e.increase(self.counters, counters::POPULATION.nth(step.property.states.len() + number), 1);
        }
    }

    /// Counts `instance` into `state`, and as pending in this process if `state` is non-accepting.
    pub fn count_in(&self, instance: Value, state: usize) {
        let e = self.step.table.e;
        e.increase(self.counters, counters::POPULATION.nth(state), 1);
        if self.step.table.layout.unfinished[state] {
            e.increase(self.counters, counters::PENDING, 1);
            e.store(instance, instance::GENERATION, self.generation());
        }
    }

    /// Counts `instance` out of `state`. It stops being pending only if this process had counted it as pending.
    pub fn count_out(&self, instance: Value, state: usize) {
        let e = self.step.table.e;
        e.increase(self.counters, counters::POPULATION.nth(state), -1);
        if self.step.table.layout.unfinished[state] {
            e.increase(self.counters, counters::PENDING, e.sub(0, self.is_own(instance)));
        }
    }

    /// Counts a move that leaves `instance` in `state`. If the instance is pending and was inherited through a fork, it
    /// now becomes pending in this process too.
    pub fn count_stay(&self, instance: Value, state: usize) {
        let e = self.step.table.e;
        if self.step.table.layout.unfinished[state] {
            e.increase(self.counters, counters::PENDING, e.sub(1, self.is_own(instance)));
            e.store(instance, instance::GENERATION, self.generation());
        }
    }

    fn generation(&self) -> Value {
        let e = self.step.table.e;
        e.and(e.load(self.step.table.library.runtime.shared, shared::GENERATION), u32::from(u16::MAX))
    }

    /// One if this process has counted `instance` as pending, and zero if it has only inherited the instance through a
    /// fork.
    fn is_own(&self, instance: Value) -> Value {
        let e = self.step.table.e;
        e.flag(e.eq(e.load(instance, instance::GENERATION), self.generation()))
    }
}
