//! Keeps a property's counters up to date as instances move. The fast and the slow path share this.

use super::StepContext;
use crate::engine::codegen::emit::Value;
use crate::engine::codegen::instances::Table;
use crate::engine::layout::field::Field;
use crate::engine::layout::table::{counters, instance};

/// Generates updates of a property's counters, such as the number of objects in each state. They need no atomic
/// instruction, because they go to the locked shard's set of counters, or to the thread's own.
#[derive(Clone, Copy)]
pub struct Counting<'a> {
    pub step: &'a StepContext<'a>,
    /// The address of the set of counters to update: the locked shard's, or on the lock-free path the current thread's.
    pub counters: Value,
}

impl Counting<'_> {
    /// Adds `events` to the property's count of events that have caused a transition.
    pub fn add_events(&self, events: Value) {
        let step = self.step;
        // Unless one event can move several objects (`joins`), it takes at most one edge of the state machine. If the
        // edges have hit counters, their sum is then the number of events, and this increment can be skipped.
        if step.table.layout.joins || step.arrows.is_empty() {
            step.table.e.increase(self.counters, counters::EVENTS, events);
        }
        if !step.property.counts_events_on(&step.event.trigger) {
            step.table.e.increase(self.counters, counters::UNCOUNTED, events);
        }
    }

    /// Increments the hit counter of the edge from the state `from` to the state `to` on the current event, if that
    /// edge has one.
    pub fn count_arrow(&self, from: usize, to: usize) {
        if let Some(counter) = Self::arrow_counter(self.step, from, to) {
            self.step.table.e.increase(self.counters, counter, 1);
        }
    }

    fn arrow_counter(step: &StepContext, from: usize, to: usize) -> Option<Field> {
        let arrow = (from, step.event.trigger.clone(), to);
        let number = step.arrows.iter().position(|counted| *counted == arrow)?;
        Some(counters::POPULATION.nth(step.property.states.len() + number))
    }

    /// The counters that an event raises by one if it makes just one move, between these states.
    pub fn counters_of_move(step: &StepContext, from: usize, to: usize) -> impl Iterator<Item = Field> {
        let uncounted = (!step.property.counts_events_on(&step.event.trigger)).then_some(counters::UNCOUNTED);
        [Self::arrow_counter(step, from, to).unwrap_or(counters::EVENTS)].into_iter().chain(uncounted)
    }

    /// Adds `instance` to the count of objects in `state`. If `state` is non-accepting, the instance also counts as
    /// pending: this process will report it if it is still there at the end.
    pub fn count_in(&self, instance: Value, state: usize) {
        count_in(self.step.table, self.counters, instance, state);
    }

    /// Subtracts `instance` from the count of objects in `state`. For a non-accepting state it also lowers the count of
    /// pending objects, unless the instance was only inherited through a fork and so was never in that count.
    pub fn count_out(&self, instance: Value, state: usize) {
        let e = self.step.table.e;
        e.increase(self.counters, counters::POPULATION.nth(state), -1);
        if self.step.table.layout.unfinished[state] {
            e.increase(self.counters, counters::PENDING, e.sub(0, self.is_own(instance)));
        }
    }

    /// Updates the counters for a self-loop on `state`. If the state is non-accepting and `instance` was inherited
    /// through a fork, this process now also counts it as pending, to be reported if it is still unfinished at the end.
    pub fn count_stay(&self, instance: Value, state: usize) {
        let e = self.step.table.e;
        if self.step.table.layout.unfinished[state] {
            e.increase(self.counters, counters::PENDING, e.sub(1, self.is_own(instance)));
            e.store(instance, instance::GENERATION, self.step.table.generation());
        }
    }

    /// One if this process put `instance` in its non-accepting state, and so has counted it as unfinished. Zero if the
    /// process only inherited it through a fork.
    fn is_own(&self, instance: Value) -> Value {
        let e = self.step.table.e;
        e.flag(e.eq(e.load(instance, instance::GENERATION), self.step.table.generation()))
    }
}

/// Does [`Counting::count_in`] outside a step, in the set of counters at the address `set`.
pub fn count_in(table: Table, set: Value, instance: Value, state: usize) {
    let e = table.e;
    e.increase(set, counters::POPULATION.nth(state), 1);
    if table.layout.unfinished[state] {
        e.increase(set, counters::PENDING, 1);
    }
    if table.layout.unfinished[state] || table.layout.must_be_reachable[state] {
        e.store(instance, instance::GENERATION, table.generation());
    }
}
