//! The step: what one property does at one event. It finds the instances concerned, and has each take its branch.
//!
//! A step is up to two functions. `fast_path` handles the usual case, and calls `slow_path` for all others. The slow
//! path finds the instances and hands each to `advance`, or turns to `keyless` if a key is undefined. Both paths use
//! `actions`, `history`, `counting` and `timeouts`. An `acyclic` property has its actions and its fast path in `order`.

mod actions;
mod advance;
mod counting;
mod fast_path;
mod history;
mod keyless;
mod order;
mod slow_path;
pub mod timeouts;

use std::cell::RefCell;

use super::emit::{Block, Value};
use super::expression::arithmetic::as_key;
use super::expression::{Attempt, Evaluator};
use super::instances::bias::ThreadSlots;
use super::instances::findings::Reported;
use super::instances::joins::Joins;
use super::instances::{Binding, Table};
use super::order::OrderFunctions;
use super::stacks::StackTop;
use crate::engine::automaton::Arrow;
use crate::engine::bound::{BoundBranch, BoundEvent, BoundTransition, Expr, Statement, stack_top};
use crate::engine::layout::descriptors::Descriptors;
use crate::engine::layout::field::{Field, WORD};
use crate::engine::layout::instance_layout::Domain;
use crate::engine::layout::table::{Storage, finding};
use crate::engine::layout::upcall::Upcall;
use crate::lang::ir::Property;
use crate::target::probe::frame;

/// The addresses of the generated functions that create, free and index a property's per-object instances. The handlers
/// of all its events share them.
#[derive(Clone, Copy, Debug)]
pub struct Helpers {
    pub create: u64,
    pub discard: u64,
    pub joins: Option<Joins>,
    /// The function that starts or stops the timer of an instance. Zero if the property has no timeout.
    pub reschedule: u64,
    /// The function `(top of the stack, depth) -> origin`, if the property's moves keep more than one frame.
    pub keep_stack: Option<u64>,
    /// The function that takes a [`Reported`] and returns the answer, if there is more to do for a finding than the
    /// upcall.
    pub report: Option<u64>,
    /// `None` unless the property is `acyclic`.
    pub order: Option<OrderFunctions>,
    /// The function `(top of the stack, address, thread) -> frame`, if the property has `anchor` and the run has stacks.
    pub find_frame: Option<u64>,
}

/// Everything that is needed to generate a step: the function that runs one property's transitions when one of its
/// events fires.
pub struct StepContext<'a> {
    pub table: Table<'a>,
    pub property: &'a Property,
    /// The edges of the state machine that have a hit counter, in the order of those counters.
    pub arrows: &'a [Arrow],
    pub event: &'a BoundEvent,
    /// The index of `event` in its monitor's list of events, by which a recording refers to it.
    pub index: usize,
    pub storage: Storage,
    pub helpers: Helpers,
    /// The function that fires the timeouts of a shard. Zero if the property has none, or if `event` is one itself.
    pub expiry: u64,
    pub stack_depth: u8,
    /// Whether an instance stays in its state after a violation, where it would otherwise fall silent.
    pub survives_violations: bool,
    /// The flag in a set of counters that says that `event` has been seen.
    pub seen: Field,
    pub descriptors: &'a RefCell<Descriptors>,
}

/// Those transitions of one probed event that take the monitored object's key from the same values, such as the same
/// argument of a call. One lookup of that key, `binding`, serves them all.
pub struct Group {
    /// For each name in the property's `slice on` clause, the index of the event's input that supplies its value, or
    /// `None` if the event does not supply it.
    inputs: Vec<Option<usize>>,
    domain: Domain,
    pub binding: Binding,
    /// Nonzero at run time if one of the key's values could not be evaluated, so that no object can be looked up.
    pub undefined: Value,
}

/// A transition to try on the monitored objects that an event's key selects, with an optional run-time condition for
/// trying it.
pub struct Offer<'a> {
    pub transition: &'a BoundTransition,
    /// Two transitions on a call `f(a, b)` may identify the monitored object by `a` and by `b`. When `a` is looked up,
    /// the one for `b` has this condition, which is nonzero at run time if `a` equals `b`. With `None`, the transition
    /// is always tried.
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

    /// Emits the `if`/`else` on the guard of the transition in `offer`. The lock-free and the locked event handler
    /// share this.
    ///
    /// `test_guard` emits the guard, and jumps to the block that it is given if the guard is false. `take` emits the
    /// actions and the change of state for one outcome, is told which, and must end in a jump. If the transition does
    /// nothing for an outcome, control falls through to the next transition.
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

    /// Computes where the event happened, for the header of a move: a return address or a whole stack in a live run, or
    /// a position in a trace.
    pub fn origin(&self, inputs: &[Attempt]) -> Value {
        let e = self.table.e;
        match self.helpers.keep_stack.filter(|_| !self.event.is_timeout()) {
            Some(keep) => {
                e.call(keep, &[&self.stack_top(inputs).as_arguments()[..], &[e.word(self.stack_depth)]].concat())
            }
            None => self.caller(inputs),
        }
    }

    /// The origin of a move that keeps no more than one frame.
    fn caller(&self, inputs: &[Attempt]) -> Value {
        self.evaluator(inputs).attempt(&self.event.origin).value.word
    }

    fn stack_top(&self, inputs: &[Attempt]) -> StackTop {
        let evaluator = self.evaluator(inputs);
        StackTop::of_parameters(&stack_top(&self.event.origin).map(|word| evaluator.attempt(&word).value.word))
    }

    /// Reports the finding that has been written to `shard` about `instance`, which has failed in `state`. Returns the
    /// tracer's answer.
    fn report_finding(&self, inputs: &[Attempt], shard: Value, instance: Value, state: usize) -> Value {
        let e = self.table.e;
        e.store(shard, finding::INSTANCE, instance);
        let Some(report) = self.helpers.report else {
            return self.table.library.runtime.upcall(e, Upcall::ReportFinding, self.storage.number, shard);
        };
        e.call(report, &self.reported(inputs, shard, state, true).as_arguments())
    }

    /// What is needed to report a finding in `shard` about `state`, and to count its copies if it `may_be_violation`.
    fn reported(&self, inputs: &[Attempt], shard: Value, state: usize, may_be_violation: bool) -> Reported {
        let e = self.table.e;
        let zero = e.word(0);
        let mut reported = Reported {
            top: StackTop::of_parameters(&[zero; 3]),
            shard,
            site: zero,
            loops: e.word(u8::from(self.table.layout.loops[state])),
        };
        // Only the counting of copies needs the stack, and reading the frame pointer makes the trampoline save it.
        if may_be_violation && self.storage.copies.is_some() && !self.event.is_timeout() {
            reported.top = self.stack_top(inputs);
            // Several functions can share this step, and their stacks start with the caller.
            if self.event.origin == Expr::ReturnAddress {
                reported.site = e.load(e.frame(), Field::word(frame::RETURN_ADDRESS));
            }
        }
        reported
    }

    pub fn thread_slots(&self) -> ThreadSlots<'a> {
        ThreadSlots { e: self.table.e, runtime: self.table.library.runtime, shards: self.storage.shards }
    }

    /// Nonzero while some event that `state` waits for has no probe yet. The generated code must have taken its shard's
    /// lock, or set its thread's busy flag, before this load.
    pub fn is_unarmed(&self, state: usize) -> Value {
        self.table.e.load_acquire_fresh(self.table.library.runtime.shared + self.storage.unarmed, WORD.nth(state))
    }

    /// The flag in a monitored object's state that keeps a broken assertion, the guard of `transition`, from being
    /// reported at every event. It is set at a report, and cleared when the assertion holds again. `None` if this
    /// transition's reports are not suppressed in that way.
    pub fn latch(&self, transition: &BoundTransition) -> Option<Field> {
        let trap = transition.failure.as_ref()?.target;
        self.property.states[trap].is_latched.then(|| self.table.layout.latch(trap))
    }

    /// Clears the flag in `instance` that suppresses repeated reports of the assertion in `transition`. The assertion
    /// has held again, so its next failure is to be reported.
    pub fn clear_latch(&self, instance: Value, transition: &BoundTransition) {
        if let Some(latch) = self.latch(transition) {
            self.table.e.store(instance, latch, 0);
        }
    }

    /// Evaluates the values that the event supplies, such as a function's arguments, in order. Each may use the earlier
    /// ones, and an error is deferred until the value is used.
    pub fn inputs(&self) -> Vec<Attempt> {
        let mut inputs = Vec::new();
        for input in &self.event.inputs {
            inputs.push(self.evaluator(&inputs).attempt(input));
        }
        inputs
    }

    /// The word that chooses which shard of the hash table to lock. `digests` has a word for each part of the object's
    /// key, and only the parts that every event of the property names are summed. An event on `(table)` and one on
    /// `(table, iterator)` thus take the same lock.
    pub fn shard_key(&self, digests: &[Value]) -> Value {
        let Table { e, layout, .. } = self.table;
        let common = digests.iter().enumerate().filter(|(key, _)| layout.common >> key & 1 == 1);
        common.fold(e.word(0), |sum, (_, &digest)| e.add(sum, digest))
    }

    /// For each name in the property's `slice on` clause, the index of the event's input from which `transition` takes
    /// its value, or `None` if it has no parameter of that name.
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

/// Emits the handler of a probe that the tracer places for its own needs, such as noticing a fork. If `condition` is
/// nonzero, the handler calls the tracer with the probe's `number` and that value.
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
