//! The step: what one property does at one event. It finds the instances concerned, and has each take its branch.
//!
//! A step is up to two functions. `fast_path` handles the usual case, and calls `slow_path` for all others. The slow
//! path finds the instances and hands each to `advance`, or turns to `keyless` if a key is undefined. Both paths use
//! `actions`, `history` and `counting`.

mod actions;
mod advance;
mod counting;
mod fast_path;
mod history;
mod keyless;
mod slow_path;

use std::cell::RefCell;

use super::emit::{Block, Value};
use super::expression::arithmetic::as_key;
use super::expression::{Attempt, Evaluator};
use super::instances::bias::ThreadSlots;
use super::instances::joins::Joins;
use super::instances::{Binding, Table};
use crate::engine::automaton::Arrow;
use crate::engine::bound::{BoundBranch, BoundEvent, BoundTransition, Expr, Statement};
use crate::engine::layout::descriptors::Descriptors;
use crate::engine::layout::field::{Field, WORD};
use crate::engine::layout::instance_layout::Domain;
use crate::engine::layout::table::Storage;
use crate::engine::layout::upcall::Upcall;
use crate::lang::ir::Property;

/// The addresses of the generated functions that all steps of one property share.
#[derive(Clone, Copy, Debug)]
pub struct Helpers {
    pub create: u64,
    pub discard: u64,
    pub joins: Option<Joins>,
}

/// Everything that is needed to emit the step of one event.
pub struct StepContext<'a> {
    pub table: Table<'a>,
    pub property: &'a Property,
    /// The arrows of the automaton that have a counter.
    pub arrows: &'a [Arrow],
    pub event: &'a BoundEvent,
    /// The event's number among those of its monitor.
    pub index: usize,
    pub storage: Storage,
    pub helpers: Helpers,
    pub descriptors: &'a RefCell<Descriptors>,
}

/// The transitions that take their keys from the same inputs of the event. Together they are one event of the property,
/// with one binding.
pub struct Group {
    /// For each slice name, the index of the input that binds it.
    inputs: Vec<Option<usize>>,
    domain: Domain,
    pub binding: Binding,
    /// Nonzero if a key is undefined.
    pub undefined: Value,
}

/// A transition that an event offers to the instances of one binding.
pub struct Offer<'a> {
    pub transition: &'a BoundTransition,
    /// For a transition of another [`Group`]: nonzero if that group's binding is the same at run time.
    pub condition: Option<Value>,
}

impl<'a> StepContext<'a> {
    pub fn evaluator<'b>(&'b self, inputs: &'b [Attempt]) -> Evaluator<'b> {
        let Table { e, library, stored_kinds, .. } = self.table;
        Evaluator { inputs, saved: &self.event.saved, ..Evaluator::bare(e, library, stored_kinds) }
    }

    /// An evaluator like [`StepContext::evaluator`], in which the variables are those of `instance`.
    fn instance_evaluator<'b>(&'b self, inputs: &'b [Attempt], instance: Value) -> Evaluator<'b> {
        let variables = self.table.e.add(instance, self.table.layout.variable(0).offset);
        Evaluator { variables: Some(variables), ..self.evaluator(inputs) }
    }

    /// Emits the choice between the branches of `transition`, for both the fast and the slow path.
    ///
    /// `test_guard` emits the guard, and jumps to the block that it is given if the guard is false. `take` emits a
    /// branch,
    /// is told whether the guard held, and must end in a jump. If the guard's outcome has no branch, control falls
    /// through
    /// to the next transition.
    fn choose_branch(
        &self,
        offer: &Offer,
        test_guard: impl FnOnce(&Statement, Block),
        take: impl Fn(&BoundBranch, bool),
    ) {
        let e = self.table.e;
        let transition = offer.transition;
        let failed = e.block();
        let next = e.block();
        if let Some(condition) = offer.condition {
            e.jump_unless(condition, next);
        }
        if let Some(guard) = &transition.guard {
            test_guard(guard, failed);
        }
        for (branch, held, after) in [(&transition.success, true, failed), (&transition.failure, false, next)] {
            match branch {
                Some(branch) => take(branch, held),
                None => e.jump(next),
            }
            e.place(after);
        }
    }

    /// The place of the event, as history keeps it: a return address, or a position in a trace.
    pub fn origin(&self, inputs: &[Attempt]) -> Value {
        self.evaluator(inputs).attempt(&self.event.origin).value.word
    }

    pub fn thread_slots(&self) -> ThreadSlots<'a> {
        ThreadSlots { e: self.table.e, runtime: self.table.library.runtime, shards: self.storage.shards }
    }

    /// Nonzero while some event of `state` has no probe. The step must have taken its lock or its thread slot before
    /// this load.
    pub fn is_unarmed(&self, state: usize) -> Value {
        self.table.e.load_acquire_fresh(self.table.library.runtime.shared + self.storage.unarmed, WORD.nth(state))
    }

    /// The latch of `transition`, if its failure leads to a latched trap. That is the byte of an instance which is set
    /// at a report, and suppresses further ones until the guard has held again.
    pub fn latch(&self, transition: &BoundTransition) -> Option<Field> {
        let trap = transition.failure.as_ref()?.target;
        self.property.states[trap].is_latched.then(|| self.table.layout.latch(trap))
    }

    /// Notes that the guard of `transition` has held, so that its next failure is reported.
    pub fn clear_latch(&self, instance: Value, transition: &BoundTransition) {
        if let Some(latch) = self.latch(transition) {
            self.table.e.store(instance, latch, 0);
        }
    }

    /// Evaluates the inputs of the event, in order. Each may use the earlier ones.
    pub fn inputs(&self) -> Vec<Attempt> {
        let mut inputs = Vec::new();
        for input in &self.event.inputs {
            inputs.push(self.evaluator(&inputs).attempt(input));
        }
        inputs
    }

    /// The word that chooses the shard: the sum of the `digests` of those keys that every event binds.
    pub fn shard_key(&self, digests: &[Value]) -> Value {
        let Table { e, layout, .. } = self.table;
        let common = digests.iter().enumerate().filter(|(key, _)| layout.common >> key & 1 == 1);
        common.fold(e.word(0), |sum, (_, &digest)| e.add(sum, digest))
    }

    /// For each slice name, the index of the input that `transition` binds it to.
    pub fn key_inputs(&self, transition: &BoundTransition) -> Vec<Option<usize>> {
        self.property.slice.iter().map(|key| transition.input_named(&key.text)).collect()
    }

    pub fn groups(&self, inputs: &[Attempt]) -> Vec<Group> {
        let e = self.table.e;
        let mut groups = Vec::<Group>::new();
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
}

/// Emits the step of an internal probe, which makes an upcall with `number` and the value of `condition`, unless that
/// value is zero.
pub fn emit_internal_probe(evaluator: Evaluator, condition: &Expr, number: u64) -> Value {
    let e = evaluator.e;
    let runtime = evaluator.library.runtime;
    runtime.begin(e);
    let outcome = evaluator.attempt(condition);
    e.when(outcome.value.word, || {
        runtime.upcall(e, Upcall::InternalProbe, number, outcome.value.word);
    });
    e.word(0)
}
