//! Moves one instance on the slow path: tries its transitions, and creates, moves, ends or reports it.

mod check_all;
mod violation;

use super::actions::Actions;
use super::counting::Counting;
use super::history::record_move;
use super::timeouts::Timing;
use super::{Offer, StepContext};
use crate::engine::bound::{BoundAction, BoundBranch, BoundTransition, Piece, Statement};
use crate::engine::codegen::emit::{Block, Value, Variable};
use crate::engine::codegen::expression::arithmetic::{Escape, TaggedVariable};
use crate::engine::codegen::expression::{Attempt, Evaluator, store_tagged};
use crate::engine::codegen::instances::findings::keep_former_life;
use crate::engine::codegen::runtime::Shard;
use crate::engine::layout::descriptors::{CauseDescriptor, intern};
use crate::engine::layout::field::WORD;
use crate::engine::layout::kinds::Kinds;
use crate::engine::layout::table::{MAX_NOTES, counters, finding, instance};
use crate::engine::layout::upcall::Upcall;
use crate::engine::layout::value::tag;
use crate::lang::ir::Dispatch;

/// Generates the code that applies an event's transitions to the monitored objects that match one set of key values,
/// while `shard` of the hash table is locked.
pub struct Advance<'a> {
    step: &'a StepContext<'a>,
    shard: Shard,
    inputs: &'a [Attempt],
    offers: &'a [Offer<'a>],
    /// A flag in generated code: 1 once the event has made any monitored object take a transition, and 0 before.
    pub moved: Variable,
}

/// The monitored object on which an event's transitions are being tried, in code that is specialised for one `state`.
/// It may have no entry in the hash table yet.
struct Candidate<'a> {
    state: usize,
    /// The address of the state and variables that the guards read. If the monitored object is not in the hash table
    /// yet, it is the template or other instance that the object will be cloned from.
    source: Value,
    /// The hash table's present entry for the monitored object, or zero if it has none. It equals `source` if the
    /// object is live. Any other entry is left over from a violation, and is kept only to prevent a second report.
    existing: Value,
    /// Emits code that gives the address of this object's key values. It is a closure so that the work is done only on
    /// the path that creates an instance.
    binding: &'a dyn Fn() -> Value,
    /// The address of the object's instance in the hash table. It stays zero until a transition is taken, since the
    /// instance may have to be created first.
    instance: Variable,
    escape: Escape,
    /// Identifies the guard or the action's expression that is being evaluated, for a report if it fails. It is the
    /// index of a `CauseDescriptor`.
    cause: Variable,
    notes: Vec<TaggedVariable>,
    done: Block,
}

impl<'a> Advance<'a> {
    pub fn new(step: &'a StepContext<'a>, shard: Shard, inputs: &'a [Attempt], offers: &'a [Offer<'a>]) -> Self {
        Advance { step, shard, inputs, offers, moved: step.table.e.variable(0) }
    }

    /// Emits a switch on a monitored object's current state, with the event's transitions out of each state. `source`
    /// is the address of the object's state, or of the one that a new object starts from. `existing` is its entry in
    /// the hash table, or zero, and `binding` emits the address of its key.
    pub fn emit(&self, source: Value, existing: Value, binding: &dyn Fn() -> Value) {
        let e = self.step.table.e;
        let mut states: Vec<_> = self.offers.iter().map(|offer| offer.transition.state).collect();
        states.dedup();
        let done = e.block();
        e.switch(e.load(source, instance::STATE), &states, |state| {
            let offers: Vec<_> = self.offers.iter().filter(|offer| offer.transition.state == state).collect();
            let notes = offers.iter().map(|offer| most_notes(offer.transition)).max().unwrap_or(0).min(MAX_NOTES);
            let notes = (0..notes).map(|_| TaggedVariable::unevaluated(e)).collect();
            let instance = e.variable(0);
            let escape = Escape::new(e);
            let cause = e.variable(0);
            let candidate = Candidate { state, source, existing, binding, instance, escape, cause, notes, done };
            if self.step.property.dispatch == Dispatch::CheckAll {
                self.check_all(&candidate);
                return;
            }
            let mut reads_variables = false;
            for offer in offers {
                reads_variables |= offer.transition.guard.as_ref().is_some_and(|guard| guard.reads_variables);
                e.scoped(|| self.try_transition(&candidate, offer, reads_variables));
            }
            escape.handle(e, || self.report_undefined(&candidate));
        });
        e.place(done);
    }

    fn evaluator<'b>(&'b self, candidate: &'b Candidate, holder: Value) -> Evaluator<'b> {
        Evaluator { notes: &candidate.notes, ..self.step.instance_evaluator(self.inputs, holder) }
    }

    fn counting(&self) -> Counting<'a> {
        Counting { step: self.step, counters: self.shard.counters }
    }

    /// Stops the timer of `instance` for the state `from`, and starts that for `to`.
    fn retime(&self, instance: Value, from: Option<usize>, to: Option<usize>) {
        Timing { step: self.step, inputs: self.inputs }.change_state(self.shard, instance, from, to);
    }

    fn cause_number(&self, statement: Option<&Statement>, held: bool, reads_variables: bool) -> usize {
        let cause = CauseDescriptor {
            trigger: self.step.event.trigger.clone(),
            span: statement.map(|statement| statement.span),
            notes: statement.map_or_else(Vec::new, |it| it.notes.iter().take(MAX_NOTES).copied().collect()),
            held,
            reads_variables,
        };
        intern(&mut self.step.descriptors.borrow_mut().causes, cause)
    }

    /// Emits the bookkeeping before a guard or an action's expression: records `statement` as the one to blame if
    /// evaluation fails, and clears the subexpression values captured from the previous one.
    fn begin_statement(&self, candidate: &Candidate, statement: &Statement, reads_variables: bool) {
        let e = self.step.table.e;
        e.set(candidate.cause, self.cause_number(Some(statement), false, reads_variables || statement.reads_variables));
        for note in &candidate.notes {
            note.set(e, 0, tag::UNEVALUATED);
        }
    }

    /// Emits one transition: the test of its guard, and the actions and the change of state for a true and for a false
    /// guard. `reads_variables` says whether this guard or an earlier one reads a property variable, whose value could
    /// be wrong if events were missed before an attach.
    fn try_transition(&self, candidate: &Candidate, offer: &Offer, reads_variables: bool) {
        let e = self.step.table.e;
        let transition = offer.transition;
        let test_guard = |guard: &Statement, failed| {
            self.begin_statement(candidate, guard, reads_variables);
            self.evaluator(candidate, candidate.source).require(&guard.value, true, failed, candidate.escape);
        };
        self.step.choose_branch(offer, test_guard, |branch, held| {
            if self.step.table.layout.traps[branch.target] {
                e.cold(|| {
                    self.skip_if_silent(candidate);
                    let cause = self.cause_number(transition.guard.as_ref(), held, reads_variables);
                    self.store_finding(candidate, e.word(cause));
                    if self.step.property.states[branch.target].message.is_some() {
                        self.store_strings(transition);
                    }
                    self.take(candidate, transition, branch, reads_variables);
                });
            } else {
                self.take(candidate, transition, branch, reads_variables);
            }
        });
    }

    /// Whether the monitored object had its own live instance in the hash table before this event, and so is already
    /// included in its state's count.
    fn is_in_place(&self, candidate: &Candidate) -> Value {
        self.step.table.e.eq(candidate.existing, candidate.source)
    }

    /// Skips the transition if the hash table's entry for this key has already been reported as a violation. The same
    /// object is not reported again until an event has restarted it.
    fn skip_if_silent(&self, candidate: &Candidate) {
        let e = self.step.table.e;
        e.jump_if(e.and(e.ne(candidate.existing, 0), e.ne(candidate.existing, candidate.source)), candidate.done);
    }

    /// Objects are added to the hash table lazily, at their first transition. This adds the current one if need be, as
    /// a clone of `candidate.source`, and puts its address in `candidate.instance`. It replaces any entry left over
    /// from an earlier violation.
    fn materialise(&self, candidate: &Candidate) {
        let e = self.step.table.e;
        let helpers = self.step.helpers;
        let shard = self.shard.private;
        e.set(candidate.instance, candidate.source);
        e.rarely(e.ne(candidate.existing, candidate.source), || {
            e.when(candidate.existing, || {
                e.call(helpers.discard, &[shard, candidate.existing]);
            });
            e.set(candidate.instance, e.call(helpers.create, &[shard, candidate.source, (candidate.binding)()]));
            e.jump_unless(e.word(candidate.instance), candidate.done);
            if candidate.state == 0 && self.step.table.layout.queue_of(0).is_some() {
                let is_first_stay = e.eq(candidate.source, self.step.storage.template);
                e.when(is_first_stay, || self.retime(e.word(candidate.instance), None, Some(0)));
            }
        });
    }

    fn take(&self, candidate: &Candidate, transition: &BoundTransition, branch: &BoundBranch, reads_variables: bool) {
        let e = self.step.table.e;
        let layout = self.step.table.layout;
        self.materialise(candidate);
        let instance = e.word(candidate.instance);
        e.set(self.moved, 1);
        record_move(self.step, self.inputs, instance, transition, branch.target, self.step.origin(self.inputs));
        if !self.step.event.is_timeout() {
            e.store(self.step.thread_slots().nearest(), counters::LATEST, instance);
        }
        self.counting().count_arrow(candidate.state, branch.target);
        // A report shows the strings that the guard saw, so they are kept alive even if the actions replace them.
        let has_texts = self.step.table.stored_kinds.variables.iter().any(|kinds| kinds.has(Kinds::TEXT));
        let seen = (layout.traps[branch.target] && has_texts && !branch.actions.is_empty())
            .then(|| self.step.table.set_texts_aside(self.shard.private, instance));
        let actions = Actions {
            step: self.step,
            evaluator: self.evaluator(candidate, e.word(candidate.instance)),
            instance,
            shard: Some(self.shard.private),
            escape: candidate.escape,
            before_statement: &|statement| self.begin_statement(candidate, statement, reads_variables),
        };
        actions.perform(&branch.actions);

        let ends = self.step.property.states[branch.target].is_final;
        if branch.target == candidate.state && !ends && !layout.traps[branch.target] {
            e.either(
                self.is_in_place(candidate),
                || self.counting().count_stay(instance, candidate.state),
                || self.enter(instance, candidate.state),
            );
            self.bias(instance);
            e.jump(candidate.done);
            return;
        }
        e.when(self.is_in_place(candidate), || self.leave(instance, candidate.state));
        e.store(instance, instance::STATE, branch.target);
        if layout.traps[branch.target] {
            e.store(self.shard.private, finding::FAILURE, 0);
            self.report(candidate, branch.resume);
            if let Some(seen) = seen {
                self.step.table.free_texts(self.shard.private, seen);
            }
        } else if ends {
            self.retime(instance, Some(candidate.state), None);
            if let Some((slot, mark)) = self.tombstone(instance) {
                e.store(slot, WORD, mark);
            }
            if let Some(lives) = self.step.storage.former_lives {
                keep_former_life(self.step.table, lives, instance, candidate.state);
            }
            e.call(self.step.helpers.discard, &[self.shard.private, instance]);
            self.arm_initial_state();
        } else {
            if candidate.state == 0 {
                e.store(instance, instance::LEFT_INITIAL, 1);
            }
            self.retime(instance, Some(candidate.state), Some(branch.target));
            self.enter(instance, branch.target);
            self.bias(instance);
        }
        e.jump(candidate.done);
    }

    fn bias(&self, instance: Value) {
        if self.step.table.layout.has_thread_slots() {
            self.step.thread_slots().bias(instance);
        }
    }

    /// Does the bookkeeping for `instance` entering `state`: raises that state's count, adds the instance to the
    /// indices for events that supply only part of its key, and has any missing probes placed.
    fn enter(&self, instance: Value, state: usize) {
        self.counting().count_in(instance, state);
        if let Some(joins) = self.step.helpers.joins {
            joins.enter(self.step.table, self.shard.private, instance, state);
        }
        self.arm(state);
    }

    /// Does the bookkeeping for `instance` leaving `state`: lowers that state's count, and removes the instance from
    /// the indices for events that supply only part of its key.
    fn leave(&self, instance: Value, state: usize) {
        self.counting().count_out(instance, state);
        if let Some(joins) = self.step.helpers.joins {
            joins.leave(self.step.table, self.shard.private, instance, state);
        }
    }

    /// Probes are placed on demand. If an event that `state` waits for has none yet, the emitted code has the tracer
    /// place it before this thread continues.
    fn arm(&self, state: usize) {
        let e = self.step.table.e;
        let runtime = self.step.table.library.runtime;
        let storage = self.step.storage;
        e.rarely(self.step.is_unarmed(state), || {
            runtime.upcall(e, Upcall::Arm, storage.number, 0);
        });
    }

    /// Has the tracer place any missing probes for the initial state's events, once the state machine has ended and is
    /// to start over. Only a property with one global state machine needs this. With one per object, a new object can
    /// appear at any time, so those probes are never removed.
    fn arm_initial_state(&self) {
        if self.step.table.layout.is_single() {
            self.arm(0);
        }
    }

    /// Writes the details of a violation to the locked shard, where the tracer reads them: `cause`, which identifies
    /// the expression at fault, and the captured values of its subexpressions.
    fn store_finding(&self, candidate: &Candidate, cause: Value) {
        let e = self.step.table.e;
        e.store(self.shard.private, finding::CAUSE, cause);
        for (index, note) in candidate.notes.iter().enumerate() {
            store_tagged(e, self.shard.private, finding::NOTES.nth(2 * index), note.get(e, Kinds::INTEGER));
        }
    }

    /// Adds to the finding those parameters of `transition` that are strings, so that a message can show them whole.
    fn store_strings(&self, transition: &BoundTransition) {
        let e = self.step.table.e;
        for (index, parameter) in transition.parameters.iter().enumerate() {
            let value = self.inputs[parameter.input].value;
            e.store(
                self.shard.private,
                finding::STRINGS.nth(index),
                e.select(e.eq(value.tag, tag::TEXT), value.word, 0),
            );
        }
    }

    fn report_undefined(&self, candidate: &Candidate) {
        let e = self.step.table.e;
        e.when(e.eq(candidate.instance, 0), || {
            self.skip_if_silent(candidate);
            self.materialise(candidate);
        });
        let instance = e.word(candidate.instance);
        self.store_finding(candidate, e.word(candidate.cause));
        e.store(self.shard.private, finding::FAILURE, candidate.escape.failure);
        e.store(self.shard.private, finding::DETAIL, candidate.escape.detail);
        e.when(self.is_in_place(candidate), || self.leave(instance, candidate.state));
        self.report(candidate, None);
        e.jump(candidate.done);
    }
}

/// The greatest number of subexpression values that any one guard or action of `transition` captures for a violation
/// report.
fn most_notes(transition: &BoundTransition) -> usize {
    fn in_actions(actions: &[BoundAction]) -> usize {
        let of_action = |action: &BoundAction| match action {
            BoundAction::Assign(_, statement) => statement.notes.len(),
            BoundAction::Store { address, value, .. } => address.notes.len().max(value.notes.len()),
            BoundAction::Order(action) => action.operands.iter().map(|it| it.notes.len()).max().unwrap_or(0),
            BoundAction::Debugger(..) => 0,
            BoundAction::If(condition, then, otherwise) => {
                condition.notes.len().max(in_actions(then)).max(in_actions(otherwise))
            }
            BoundAction::Print(pieces) => {
                let notes =
                    |piece: &Piece<Statement>| if let Piece::Value(value, _) = piece { value.notes.len() } else { 0 };
                pieces.iter().map(notes).max().unwrap_or(0)
            }
        };
        actions.iter().map(of_action).max().unwrap_or(0)
    }
    let in_branches = transition.branches().map(|branch| in_actions(&branch.actions));
    let in_guard = transition.guard.as_ref().map_or(0, |guard| guard.notes.len());
    in_branches.fold(in_guard, usize::max)
}
