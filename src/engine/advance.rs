//! One instance at one event, in generated code: guards, actions, history, and the change of state.

mod check_all;
mod judgement;

pub use self::judgement::EXCUSES;
use super::arithmetic::{Escape, Tagged};
use super::bound::{Action, Branch, Expr, Piece, Statement, Transition, View};
use super::catalogue::{Argument, CauseForm, MoveForm};
use super::emit::{Block, Value, Variable, WORD};
use super::evaluate::{Attempt, Evaluator, load_tagged, store_tagged};
use super::kinds::Kinds;

use super::layout::{Ask, MAX_NOTES, MOVE_BITS, UNKNOWN_ARGUMENT, finding, instance, shared, tag, tally};
use super::runtime::Shard;
use super::step::{Offer, StepContext};
use crate::lang::ir::Dispatch;

pub struct Advance<'a> {
    step: &'a StepContext<'a>,
    shard: Shard,
    inputs: &'a [Attempt],
    offers: &'a [Offer<'a>],
    /// One once an instance has taken a branch.
    pub moved: Variable,
}

/// An instance in a known state, while its transitions are tried.
struct Mover<'a> {
    state: usize,
    /// Whose state and variables count: the instance itself, or the one that it is about to be copied from.
    source: Value,
    /// The table's entry for the binding: the source, a violated instance, or zero.
    existing: Value,
    /// Gives the address of the binding.
    binding: &'a dyn Fn() -> Value,
    /// Zero until a branch is taken.
    instance: Variable,
    escape: Escape,
    cause: Variable,
    notes: Vec<(Variable, Variable)>,
    done: Block,
}

impl<'a> Advance<'a> {
    pub fn new(step: &'a StepContext<'a>, shard: Shard, inputs: &'a [Attempt], offers: &'a [Offer<'a>]) -> Self {
        Advance { step, shard, inputs, offers, moved: step.table.e.variable(0) }
    }

    pub fn emit(&self, source: Value, existing: Value, binding: &dyn Fn() -> Value) {
        let e = self.step.table.e;
        let mut states: Vec<_> = self.offers.iter().map(|(transition, _)| transition.state).collect();
        states.dedup();
        let done = e.block();
        e.switch(e.load(source, instance::STATE), &states, |state| {
            let offers: Vec<_> = self.offers.iter().filter(|(transition, _)| transition.state == state).collect();
            let notes = offers.iter().map(|(transition, _)| most_notes(transition)).max().unwrap_or(0).min(MAX_NOTES);
            let notes = (0..notes).map(|_| (e.variable(0), e.variable(tag::UNEVALUATED))).collect();
            let (instance, escape, cause) = (e.variable(0), Escape::new(e), e.variable(0));
            let mover = Mover { state, source, existing, binding, instance, escape, cause, notes, done };
            if self.step.property.dispatch == Dispatch::CheckAll {
                return self.check_all(&mover);
            }
            let mut reads_variables = false;
            for (transition, enabled) in offers {
                reads_variables |= transition.guard.as_ref().is_some_and(|guard| guard.reads_variables);
                e.scoped(|| self.try_transition(&mover, transition, *enabled, reads_variables));
            }
            escape.handle(e, || self.report_undefined(&mover));
        });
        e.place(done);
    }

    fn evaluator<'b>(&'b self, mover: &'b Mover, holder: Value) -> Evaluator<'b> {
        let variables = self.step.table.e.add(holder, self.step.table.shape.variable(0).offset);
        Evaluator { variables: Some(variables), notes: &mover.notes, ..self.step.evaluator(self.inputs) }
    }

    fn cause_number(&self, statement: Option<&Statement>, held: bool, reads_variables: bool) -> usize {
        self.step.catalogue.borrow_mut().causes.number(CauseForm {
            trigger: self.step.event.trigger.clone(),
            span: statement.map(|statement| statement.span),
            notes: statement.iter().flat_map(|statement| &statement.notes).take(MAX_NOTES).copied().collect(),
            held,
            reads_variables,
        })
    }

    /// Says what to blame if the statement that is evaluated next is undefined.
    fn begin_statement(&self, mover: &Mover, statement: &Statement, reads_variables: bool) {
        let e = self.step.table.e;
        e.set(mover.cause, self.cause_number(Some(statement), false, reads_variables || statement.reads_variables));
        for &(word, tag) in &mover.notes {
            e.set(word, 0);
            e.set(tag, tag::UNEVALUATED);
        }
    }

    fn try_transition(&self, mover: &Mover, transition: &Transition, enabled: Option<Value>, reads_variables: bool) {
        let e = self.step.table.e;
        let (failed, next) = (e.block(), e.block());
        if let Some(enabled) = enabled {
            e.jump_unless(enabled, next);
        }
        if let Some(guard) = &transition.guard {
            self.begin_statement(mover, guard, reads_variables);
            self.evaluator(mover, mover.source).require(&guard.value, true, failed, mover.escape);
        }
        for (branch, held, after) in [(&transition.success, true, failed), (&transition.failure, false, next)] {
            match branch {
                Some(branch) if self.step.table.shape.traps[branch.target] => e.cold(|| {
                    self.skip_if_silent(mover);
                    self.store_finding(
                        mover,
                        e.word(self.cause_number(transition.guard.as_ref(), held, reads_variables)),
                    );
                    self.take(mover, transition, branch, reads_variables);
                }),
                Some(branch) => self.take(mover, transition, branch, reads_variables),
                None => e.jump(next),
            }
            e.place(after);
        }
    }

    fn is_in_place(&self, mover: &Mover) -> Value {
        self.step.table.e.eq(mover.existing, mover.source)
    }

    /// A violated instance raises no second alarm before something has started it anew.
    fn skip_if_silent(&self, mover: &Mover) {
        let e = self.step.table.e;
        e.jump_if(e.and(e.ne(mover.existing, 0), e.ne(mover.existing, mover.source)), mover.done);
    }

    fn materialise(&self, mover: &Mover) {
        let (e, helpers, shard) = (self.step.table.e, self.step.helpers, self.shard.private);
        e.set(mover.instance, mover.source);
        e.rarely(e.ne(mover.existing, mover.source), || {
            e.when(mover.existing, || _ = e.call(helpers.discard, &[shard, mover.existing]));
            e.set(mover.instance, e.call(helpers.create, &[shard, mover.source, (mover.binding)()]));
            e.jump_unless(e.word(mover.instance), mover.done);
        });
    }

    fn take(&self, mover: &Mover, transition: &Transition, branch: &Branch, reads_variables: bool) {
        let (e, shape) = (self.step.table.e, self.step.table.shape);
        self.materialise(mover);
        let instance = e.word(mover.instance);
        e.set(self.moved, 1);
        self.remember(instance, transition, branch.target, self.step.origin(self.inputs));
        e.store(self.step.lanes().nearest(), tally::LATEST, instance);
        self.count_arrow(mover.state, branch.target);
        // The report shows the strings that the guard saw, which these actions may replace.
        let has_texts = self.step.table.contents.variables.iter().any(|kinds| kinds.has(Kinds::TEXT));
        let seen = (shape.traps[branch.target] && has_texts && !branch.actions.is_empty())
            .then(|| self.step.table.set_texts_aside(self.shard.private, instance));
        self.perform(mover, &branch.actions, reads_variables);

        let ends = self.step.property.states[branch.target].is_final;
        if branch.target == mover.state && !ends && !shape.traps[branch.target] {
            e.either(
                self.is_in_place(mover),
                || self.claim(instance, mover.state),
                || self.enter(instance, mover.state),
            );
            self.adopt(instance);
            return e.jump(mover.done);
        }
        e.when(self.is_in_place(mover), || self.leave(instance, mover.state));
        e.store(instance, instance::STATE, branch.target);
        if shape.traps[branch.target] {
            e.store(self.shard.private, finding::FAILURE, 0);
            self.judge(instance, branch.resume);
            if let Some(seen) = seen {
                self.step.table.free_texts(self.shard.private, seen);
            }
        } else if ends {
            if let Some((slot, mark)) = self.tombstone(instance) {
                e.store(slot, WORD, mark);
            }
            e.call(self.step.helpers.discard, &[self.shard.private, instance]);
            self.wake_initial_state();
        } else {
            if mover.state == 0 {
                e.store(instance, instance::LEFT_INITIAL, 1);
            }
            self.enter(instance, branch.target);
            self.adopt(instance);
        }
        e.jump(mover.done);
    }

    pub fn count_arrow(&self, from: usize, to: usize) {
        let (step, arrow) = (self.step, (from, self.step.event.trigger.clone(), to));
        if let Some(number) = step.arrows.iter().position(|counted| *counted == arrow) {
            step.table.e.increase(self.shard.tally, tally::POPULATION.nth(step.property.states.len() + number), 1);
        }
    }

    fn generation(&self) -> Value {
        let e = self.step.table.e;
        e.and(e.load(self.step.table.library.runtime.shared, shared::GENERATION), u32::from(u16::MAX))
    }

    /// One if this process has moved the instance, and so answers for it.
    fn is_own(&self, instance: Value) -> Value {
        let e = self.step.table.e;
        e.flag(e.eq(e.load(instance, instance::GENERATION), self.generation()))
    }

    pub fn claim(&self, instance: Value, state: usize) {
        let e = self.step.table.e;
        if self.step.table.shape.unfinished[state] {
            e.increase(self.shard.tally, tally::PENDING, e.sub(1, self.is_own(instance)));
            e.store(instance, instance::GENERATION, self.generation());
        }
    }

    fn adopt(&self, instance: Value) {
        if self.step.table.shape.has_lanes() {
            self.step.lanes().adopt(instance);
        }
    }

    pub fn count_in(&self, instance: Value, state: usize) {
        let e = self.step.table.e;
        e.increase(self.shard.tally, tally::POPULATION.nth(state), 1);
        if self.step.table.shape.unfinished[state] {
            e.increase(self.shard.tally, tally::PENDING, 1);
            e.store(instance, instance::GENERATION, self.generation());
        }
    }

    fn enter(&self, instance: Value, state: usize) {
        self.count_in(instance, state);
        if let Some(joins) = self.step.helpers.joins {
            joins.enter(self.step.table, self.shard.private, instance, state);
        }
        self.wake(state);
    }

    pub fn leave(&self, instance: Value, state: usize) {
        let e = self.step.table.e;
        e.increase(self.shard.tally, tally::POPULATION.nth(state), -1);
        if self.step.table.shape.unfinished[state] {
            e.increase(self.shard.tally, tally::PENDING, e.sub(0, self.is_own(instance)));
        }
        if let Some(joins) = self.step.helpers.joins {
            joins.leave(self.step.table, self.shard.private, instance, state);
        }
    }

    /// Has the probes of a state's events placed before this thread goes on.
    fn wake(&self, state: usize) {
        let (e, runtime, home) = (self.step.table.e, self.step.table.library.runtime, self.step.home);
        e.rarely(self.step.is_dormant(state), || _ = runtime.ask(e, Ask::Arm, home.number, 0));
    }

    /// When the only instance ends, the next one is waiting in the initial state.
    fn wake_initial_state(&self) {
        if self.step.table.shape.is_single() {
            self.wake(0);
        }
    }

    fn store_finding(&self, mover: &Mover, cause: Value) {
        let e = self.step.table.e;
        e.store(self.shard.private, finding::CAUSE, cause);
        for (index, &(word, tag)) in mover.notes.iter().enumerate() {
            store_tagged(
                e,
                self.shard.private,
                finding::NOTES.nth(2 * index),
                Tagged::new(e, word, tag, Kinds::INTEGER),
            );
        }
    }

    fn report_undefined(&self, mover: &Mover) {
        let e = self.step.table.e;
        e.when(e.eq(mover.instance, 0), || {
            self.skip_if_silent(mover);
            self.materialise(mover);
        });
        let instance = e.word(mover.instance);
        self.store_finding(mover, e.word(mover.cause));
        e.store(self.shard.private, finding::FAILURE, mover.escape.failure);
        e.store(self.shard.private, finding::DETAIL, mover.escape.detail);
        e.when(self.is_in_place(mover), || self.leave(instance, mover.state));
        self.judge(instance, None);
        e.jump(mover.done);
    }

    pub fn remember(&self, instance: Value, transition: &Transition, target: usize, origin: Value) {
        let (step, e, shape) = (self.step, self.step.table.e, self.step.table.shape);
        let (cursor, position) = (e.load(instance, instance::CURSOR), |cursor| e.and(cursor, !instance::WRAPPED));
        let cursor = e.select(e.eq(position(cursor), shape.history_depth), instance::WRAPPED, cursor);
        let entry = e.add(instance, e.mul(position(cursor), shape.history_entry));
        e.store(instance, instance::CURSOR, e.add(cursor, 1));

        let (mut field, mut arguments) = (shape.history().nth(1), Vec::new());
        for parameter in &transition.parameters {
            let input = self.inputs[parameter.input];
            let argument = match step.property.slice.iter().position(|key| key.text == parameter.name) {
                Some(key) => Argument::Key(key),
                None if input.value.kinds == Kinds::TEXT => {
                    Argument::Text { words: shape.argument_words(parameter.declared_text) }
                }
                None if input.value.kinds == Kinds::ANY => Argument::Tagged,
                None if input.value.kinds == Kinds::FLOAT => Argument::Float,
                None => integer_look(&step.event.inputs[parameter.input], &step.event.saved),
            };
            let keep_text = || {
                step.table.library.texts.abridge(e, e.add(entry, field.offset), 8 * argument.words(), input.value.word);
            };
            let keep = || match argument {
                Argument::Text { .. } => keep_text(),
                Argument::Tagged => e.either(e.eq(input.value.tag, tag::TEXT), keep_text, || {
                    e.store(entry, field, u64::MAX);
                    store_tagged(e, entry, field.nth(1), input.value);
                }),
                _ => e.store(entry, field, input.value.word),
            };
            match argument {
                Argument::Key(_) => {}
                _ if input.can_fail => e.either(input.failed(e), || e.store(entry, field, UNKNOWN_ARGUMENT), keep),
                _ => keep(),
            }
            field = field.nth(argument.words());
            arguments.push((parameter.name.clone(), argument));
        }
        let form = MoveForm { trigger: step.event.trigger.clone(), from: transition.state, to: target, arguments };
        let number = step.catalogue.borrow_mut().moves.number(form) as u64;
        e.store(entry, shape.history(), e.or(e.shl(origin, MOVE_BITS), number));
    }

    fn perform(&self, mover: &Mover, actions: &[Action], reads_variables: bool) {
        let e = self.step.table.e;
        let evaluator = self.evaluator(mover, e.word(mover.instance));
        let evaluate = |statement: &Statement| {
            self.begin_statement(mover, statement, reads_variables);
            evaluator.value(&statement.value, mover.escape)
        };
        for action in actions {
            match action {
                Action::Assign(variable, statement) => {
                    self.assign(e.word(mover.instance), *variable, evaluate(statement))
                }
                Action::If(condition, then, otherwise) => {
                    self.begin_statement(mover, condition, reads_variables);
                    e.either(
                        evaluator.truth(&condition.value, mover.escape),
                        || self.perform(mover, then, reads_variables),
                        || self.perform(mover, otherwise, reads_variables),
                    );
                }
                Action::Store { address, cell, value } => {
                    let value = evaluate(value);
                    self.step.emit_store(evaluate(address).word, *cell, value, mover.escape);
                }
                Action::Order(order, span) => self.step.emit_order(order, *span),
                Action::Print(pieces) => {
                    let values = pieces.iter().filter_map(|piece| match piece {
                        Piece::Value(statement, _) => Some(evaluate(statement)),
                        Piece::Text(_) => None,
                    });
                    self.print(pieces, &values.collect::<Vec<_>>());
                }
            }
        }
    }

    fn assign(&self, instance: Value, variable: usize, mut value: Tagged) {
        let (table, e) = (self.step.table, self.step.table.e);
        let (field, kinds) = (table.shape.variable(variable), table.contents.variables[variable]);
        if kinds.has(Kinds::TEXT) {
            let (old, word) = (load_tagged(e, instance, field, kinds), e.variable(value.word));
            e.when(e.eq(value.tag, tag::TEXT), || {
                e.set(word, table.library.texts.copy(e, self.shard.private, value.word))
            });
            e.when(e.eq(old.tag, tag::TEXT), || table.library.texts.free(e, self.shard.private, old.word));
            value.word = e.word(word);
        }
        store_tagged(e, instance, field, value);
    }

    /// Logs the property's number and the line's, then the tag and word of each value, and the bytes of each string.
    fn print(&self, pieces: &[Piece<Statement>], values: &[Tagged]) {
        let (e, library) = (self.step.table.e, self.step.table.library);
        let form = pieces.iter().map(|piece| match piece {
            Piece::Text(text) => Piece::Text(text.clone()),
            Piece::Value(_, format) => Piece::Value((), *format),
        });
        let line = self.step.catalogue.borrow_mut().lines.number(form.collect());
        library.runtime.exclusively(e, shared::LOG_LOCK, || {
            library.runtime.log(e, self.step.home.number << 32 | line);
            for value in values {
                library.runtime.log(e, value.tag);
                library.runtime.log(e, value.word);
                if value.kinds.has(Kinds::TEXT) {
                    e.when(e.eq(value.tag, tag::TEXT), || library.texts.log(e, value.word));
                }
            }
        });
    }
}

fn most_notes(transition: &Transition) -> usize {
    fn in_actions(actions: &[Action]) -> usize {
        let of_action = |action: &Action| match action {
            Action::Assign(_, statement) => statement.notes.len(),
            Action::Store { address, value, .. } => address.notes.len().max(value.notes.len()),
            Action::Order(..) => 0,
            Action::If(condition, then, otherwise) => {
                condition.notes.len().max(in_actions(then)).max(in_actions(otherwise))
            }
            Action::Print(pieces) => {
                let notes =
                    |piece: &Piece<Statement>| if let Piece::Value(value, _) = piece { value.notes.len() } else { 0 };
                pieces.iter().map(notes).max().unwrap_or(0)
            }
        };
        actions.iter().map(of_action).max().unwrap_or(0)
    }
    let in_branches = transition.branches().map(|branch| in_actions(&branch.actions));
    in_branches.chain(transition.guard.iter().map(|guard| guard.notes.len())).max().unwrap_or(0)
}

/// History keeps an integer's word without its tag, so how to read it is decided here.
fn integer_look(value: &Expr, saved: &[Expr]) -> Argument {
    match value {
        Expr::Saved(index) => integer_look(&saved[*index], saved),
        Expr::View(View::Address, _) => Argument::Address,
        Expr::View(View::Integer { signed: false, .. }, _) => Argument::Unsigned,
        _ => Argument::Signed,
    }
}
