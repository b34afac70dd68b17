//! The step: what one property does at one event. It finds the instances concerned, and has each take its branch.

mod keyless;

use std::cell::RefCell;

use super::advance::Advance;
use super::arithmetic::as_key;
use super::automaton::Arrow;
use super::bound::{BoundEvent, Expr, Transition};
use super::catalogue::Catalogue;
use super::emit::{Emit, Field, Value, WORD};
use super::evaluate::{Attempt, Evaluator};
use super::instances::{Binding, Table};
use super::joins::Joins;
use super::lanes::Lanes;
use super::layout::{Ask, Shards, entry, instance, tally};
use super::runtime::Shard;
use super::shape::{Class, Domain};
use crate::lang::ir::Property;

/// Where a property's data is.
#[derive(Clone, Copy, Debug)]
pub struct Home {
    /// Its number among the engine's properties.
    pub number: usize,
    pub shards: Shards,
    /// An instance in the initial state that binds nothing, and never changes.
    pub template: u64,
    /// Only where objects may have an unseen past, and an instance is no copy of another that may have one.
    pub tombstones: Option<u64>,
    /// Only where objects may have an unseen past: the kinds of findings that the agent has let pass because of that.
    pub excuses: Option<u64>,
    /// The offset in shared memory of a word for each state, which is set while its events lack probes.
    pub dormant: u64,
}

/// The functions that a property's steps share.
#[derive(Clone, Copy, Debug)]
pub struct Helpers {
    pub create: u64,
    pub discard: u64,
    pub joins: Option<Joins>,
}

pub struct StepContext<'a> {
    pub table: Table<'a>,
    pub property: &'a Property,
    /// Those that are counted.
    pub arrows: &'a [Arrow],
    pub event: &'a BoundEvent,
    /// The event's number among those of its monitor.
    pub index: usize,
    pub home: Home,
    pub helpers: Helpers,
    pub catalogue: &'a RefCell<Catalogue>,
}

/// The transitions that draw the same binding from the event, and so make one event of the property.
pub struct Group {
    /// For each slice name, the input that binds it.
    inputs: Vec<Option<usize>>,
    domain: Domain,
    pub binding: Binding,
    /// Nonzero if a key is undefined.
    pub undefined: Value,
}

/// A transition that this event may fire, and the condition for that if there is one.
pub type Offer<'a> = (&'a Transition, Option<Value>);

impl<'a> StepContext<'a> {
    pub fn evaluator<'b>(&'b self, inputs: &'b [Attempt]) -> Evaluator<'b> {
        let Table { e, library, contents, .. } = self.table;
        Evaluator { inputs, saved: &self.event.saved, ..Evaluator::bare(e, library, contents) }
    }

    /// What history keeps of where the event happened.
    pub fn origin(&self, inputs: &[Attempt]) -> Value {
        self.evaluator(inputs).attempt(&self.event.origin).value.word
    }

    pub fn emit(&self) -> Value {
        let e = self.table.e;
        self.table.library.runtime.begin(e);
        self.taped(|| self.deliver_all());
        e.word(0)
    }

    pub fn lanes(&self) -> Lanes<'a> {
        Lanes { e: self.table.e, runtime: self.table.library.runtime, shards: self.home.shards }
    }

    /// Nonzero while the events of a state lack probes.
    pub fn is_dormant(&self, state: usize) -> Value {
        self.table.e.load_fresh(self.table.library.runtime.shared + self.home.dormant, WORD.nth(state))
    }

    /// If `transition` fails into a latched trap, the byte that is set from its report until the guard holds.
    pub fn latch(&self, transition: &Transition) -> Option<Field> {
        let trap = transition.failure.as_ref()?.target;
        self.property.states[trap].is_latched.then(|| self.table.shape.latch(trap))
    }

    /// Notes that the guard of `transition` has held, so that its next failure is reported.
    pub fn clear_latch(&self, instance: Value, transition: &Transition) {
        if let Some(latch) = self.latch(transition) {
            self.table.e.store(instance, latch, 0);
        }
    }

    /// Adds to the events of a tally.
    pub fn count(&self, tally: Value, events: Value) {
        // Without joins an event takes one arrow at most, so where arrows are counted, their sum is the events.
        if self.table.shape.joins || self.arrows.is_empty() {
            self.table.e.increase(tally, tally::EVENTS, events);
        }
        if !self.property.counts_events_on(&self.event.trigger) {
            self.table.e.increase(tally, tally::UNCOUNTED, events);
        }
    }

    pub fn inputs(&self) -> Vec<Attempt> {
        let mut inputs = Vec::new();
        for input in &self.event.inputs {
            inputs.push(self.evaluator(&inputs).attempt(input));
        }
        inputs
    }

    /// What chooses the shard, given the digests of all keys.
    pub fn shard_key(&self, digests: &[Value]) -> Value {
        let Table { e, shape, .. } = self.table;
        let common = digests.iter().enumerate().filter(|(key, _)| shape.common >> key & 1 == 1);
        common.fold(e.word(0), |sum, (_, &digest)| e.add(sum, digest))
    }

    /// Gives the number of events that it has counted.
    fn deliver_all(&self) -> Value {
        let e = self.table.e;
        let (inputs, counted) = (self.inputs(), e.variable(0));
        for (number, column) in self.event.columns.iter().enumerate() {
            if let Some((tape, input)) = self.table.library.runtime.tape.zip(column.input) {
                tape.value(e, number, inputs[input].value);
            }
        }
        let groups = self.groups(&inputs);
        for (position, group) in groups.iter().enumerate() {
            let done = e.block();
            e.rarely(group.undefined, || {
                self.judge_undefined_key(group, &inputs);
                e.jump(done);
            });
            // Keys that are written differently may still be equal, and then the first group takes the event for all.
            let rivals =
                |range: std::ops::Range<usize>| groups[range].iter().filter(|other| other.domain == group.domain);
            rivals(0..position).for_each(|earlier| e.jump_if(self.same_binding(group, earlier), done));
            let later: Vec<_> =
                rivals(position + 1..groups.len()).map(|other| (other, self.same_binding(group, other))).collect();
            let offer = |transition: &'a Transition| {
                let keys = self.key_inputs(transition);
                let shared =
                    later.iter().find(|(other, _)| other.inputs == keys).map(|&(_, same)| (transition, Some(same)));
                if keys == group.inputs { Some((transition, None)) } else { shared }
            };
            let offers: Vec<_> = self.event.transitions.iter().filter_map(offer).collect();
            let moved = self.deliver(group, &offers, &inputs);
            e.set(counted, e.add(counted, moved));
            e.place(done);
        }
        e.word(counted)
    }

    pub fn key_inputs(&self, transition: &Transition) -> Vec<Option<usize>> {
        self.property.slice.iter().map(|key| transition.input_named(&key.text)).collect()
    }

    pub fn groups(&self, inputs: &[Attempt]) -> Vec<Group> {
        let (e, mut groups) = (self.table.e, Vec::<Group>::new());
        for keys in self.event.transitions.iter().map(|transition| self.key_inputs(transition)) {
            if groups.iter().any(|group| group.inputs == keys) {
                continue;
            }
            let values: Vec<_> = keys.iter().map(|input| input.map(|input| as_key(e, inputs[input].value))).collect();
            let fallible = keys.iter().flatten().map(|&input| inputs[input]).filter(|input| input.can_fail);
            groups.push(Group {
                domain: keys.iter().enumerate().map(|(key, input)| Domain::from(input.is_some()) << key).sum(),
                binding: self.table.binding(&values),
                undefined: fallible.fold(e.word(0), |any, input| e.or(any, e.flag(input.failed(e)))),
                inputs: keys,
            });
        }
        groups
    }

    fn same_binding(&self, group: &Group, other: &Group) -> Value {
        let e = self.table.e;
        let (same, done) = (e.variable(0), e.block());
        e.jump_if(other.undefined, done);
        self.table.require_equal(&group.binding, &other.binding, done);
        e.set(same, 1);
        e.place(done);
        e.word(same)
    }

    fn deliver(&self, group: &Group, offers: &[Offer], inputs: &[Attempt]) -> Value {
        let Table { e, library, .. } = self.table;
        let digests = self.table.digests(&group.binding);
        let shard = library.runtime.lock(e, self.home.shards, self.shard_key(&digests));
        let advance = Advance::new(self, shard, inputs, offers);
        match self.helpers.joins {
            None => self.deliver_to_one(group, shard, self.table.hash_of(&digests), &advance),
            Some(joins) => self.deliver_to_many(group, shard, joins, &advance),
        }
        self.count(shard.tally, e.word(advance.moved));
        library.runtime.unlock(e, shard);
        e.word(advance.moved)
    }

    /// When all events bind the same names, an event concerns the instance with its own binding and no other.
    fn deliver_to_one(&self, group: &Group, shard: Shard, hash: Value, advance: &Advance) {
        let e = self.table.e;
        let found = self.table.find(shard.private, &group.binding, hash);
        let (source, known) = (e.variable(self.home.template), e.block());
        e.jump_unless(found, known);
        self.lanes().disown(found);
        e.jump_if(e.eq(e.load(found, instance::STATE), instance::SILENT), known);
        e.set(source, found);
        e.place(known);
        let slot = self.table.binding_slot();
        advance.emit(e.word(source), found, &|| self.table.spill(&group.binding, slot));
    }

    fn deliver_to_many(&self, group: &Group, shard: Shard, joins: Joins, advance: &Advance) {
        let (e, table, shape) = (self.table.e, self.table, self.table.shape);
        let class = Class { trigger: self.event.trigger.clone(), domain: group.domain };
        let class = shape.classes.iter().position(|known| *known == class).unwrap_or_default();
        let slot = table.spill(&group.binding, table.binding_slot());
        let (first, rest) = joins.candidates(table, shard.private, class, slot, self.home.template);
        let (current, rest) = (e.variable(first), e.variable(rest));
        e.repeat(|done| {
            let (source, next) = (e.word(current), e.block());
            e.jump_unless(source, next);
            let existing = e.variable(source);
            let moves_in_place = e.eq(e.and(e.load(source, entry::DOMAIN), group.domain), group.domain);
            e.when(e.or(e.eq(source, self.home.template), e.eq(e.flag(moves_in_place), 0)), || {
                table.spill(&table.join(&group.binding, group.domain, &table.binding_at(source)), slot);
                e.when(e.ne(source, first), || e.jump_if(e.ne(joins.core(e, shard.private, slot), source), next));
                e.set(existing, joins.find(e, shard.private, slot));
            });
            advance.emit(source, e.word(existing), &|| slot);
            e.place(next);
            e.jump_unless(e.word(rest), done);
            e.set(current, rest);
            e.set(rest, e.load(rest, shape.work()));
        });
    }
}

/// A step that tells the agent the value of an expression, unless that is zero.
pub fn emit_notice(e: &Emit, evaluator: Evaluator, condition: &Expr, number: u64) -> Value {
    let runtime = evaluator.library.runtime;
    runtime.begin(e);
    let outcome = evaluator.attempt(condition);
    e.when(outcome.value.word, || _ = runtime.ask(e, Ask::Notice, number, outcome.value.word));
    e.word(0)
}
