//! The usual case of a step, as a small function of its own: an instance that exists moves, and goes on existing.
//!
//! It takes only its thread's [lane](super::lanes), and finds the instance without the shard's lock. At anything else
//! it leaves everything as it was, and calls the whole step.

use super::advance::Advance;
use super::arithmetic::Escape;
use super::bound::{Action, Branch, Transition};
use super::emit::{Block, Value, WORD};
use super::evaluate::{Attempt, Evaluator, load_tagged, store_tagged};
use super::instances::Binding;
use super::kinds::Kinds;
use super::lanes::Busy;

use super::layout::{entry, instance, shard, tally};
use super::runtime::{Shard, bucket_index, shard_index};
use super::step::StepContext;

struct Shortcut<'a> {
    step: &'a StepContext<'a>,
    advance: Advance<'a>,
    inputs: &'a [Attempt],
    origin: Value,
    lane: Value,
    instance: Value,
    /// Leads to the whole step.
    detour: Escape,
    done: Block,
}

impl StepContext<'_> {
    /// Whether a shortcut can be had, and is likely to be taken.
    pub fn has_shortcut(&self) -> bool {
        let (shape, contents, transitions) = (self.table.shape, self.table.contents, &self.event.transitions);
        let branches = || transitions.iter().flat_map(|it| it.branches().map(|branch| (it.state, branch)));
        let short = || branches().filter(|&(state, branch)| shape.usual[state] && self.is_short(branch));
        let mostly_creates = !shape.usual[0] && branches().any(|(state, it)| state == 0 && !shape.traps[it.target]);
        shape.has_lanes()
            && self.event.columns.is_empty()
            && self.table.library.runtime.tape.is_none()
            && !contents.text_keys
            && transitions.windows(2).all(|pair| self.key_inputs(&pair[0]) == self.key_inputs(&pair[1]))
            && short().any(|(state, branch)| !mostly_creates || state == branch.target)
    }

    fn is_short(&self, branch: &Branch) -> bool {
        let has_texts = |variable: &usize| self.table.contents.variables[*variable].has(Kinds::TEXT);
        self.table.shape.stored[branch.target]
            && assigned(&branch.actions).is_some_and(|variables| !variables.iter().any(has_texts))
    }

    pub fn emit_shortcut(&self, whole_step: u64) -> Value {
        // The trampoline has seen that the agent is alive.
        let e = self.table.e;
        let (inputs, unlocked, done) = (self.inputs(), e.cold_block(), e.block());
        let Some(group) = self.groups(&inputs).pop() else { return e.word(0) };
        e.jump_if(group.undefined, unlocked);
        let (Busy { tally: lane, mark }, detour) = (self.lanes().enter(unlocked), Escape::new(e));
        // The origin takes two dependent loads, which can run while the instance comes from memory.
        let origin = self.origin(&inputs);
        let instance = self.find_own(&group.binding, mark, detour.block);
        let advance = Advance::new(self, Shard { private: e.word(0), tally: lane }, &inputs, &[]);
        let shortcut = Shortcut { step: self, advance, inputs: &inputs, origin, lane, instance, detour, done };
        let mut states: Vec<_> = self.event.transitions.iter().map(|transition| transition.state).collect();
        states.dedup();
        states.retain(|&state| self.table.shape.stored[state]);
        let state = e.load(instance, instance::STATE);
        e.switch(state, &states, |state| {
            let transitions = self.event.transitions.iter().filter(|transition| transition.state == state);
            transitions.for_each(|transition| e.scoped(|| shortcut.try_transition(transition)));
        });
        e.jump_if(e.eq(state, instance::SILENT), detour.block);
        e.place(done);
        e.store(lane, tally::LOCK, 0);
        detour.handle(e, || {
            e.store(lane, tally::LOCK, 0);
            e.place(unlocked);
            e.leave(e.call(whole_step, &[]));
        });
        e.word(0)
    }

    /// The instance with this binding, if it is this thread's. Other threads may be changing the table meanwhile.
    ///
    /// That is safe because a chain, even a stale one, leads only to memory that is an instance for good.
    fn find_own(&self, binding: &Binding, mark: Value, otherwise: Block) -> Value {
        let (e, shards) = (self.table.e, self.home.shards);
        let digests = self.table.digests(binding);
        let shard = e.add(e.mul(shard_index(e, shards, self.shard_key(&digests)), shard::SIZE), shards.private);
        // A table that grows stores its buckets before their shift, and only then reuses the old ones.
        let shift = e.load(shard, shard::SHIFT);
        let buckets = e.load(shard, shard::BUCKETS);
        let hash = self.table.hash_of(&digests);
        // Any other hash is known to choose no neighbour.
        let index = if self.table.shape.is_fleeting { bucket_index(e, hash, shift) } else { e.shr(hash, shift) };
        let cursor = e.variable(e.load(e.add(buckets, e.shl(index, 3)), WORD));
        e.jump_if(e.ne(e.load_fresh(shard, shard::BUCKETS), buckets), otherwise);
        e.repeat(|found| {
            let (candidate, different) = (e.word(cursor), e.cold_block());
            e.jump_unless(candidate, otherwise);
            // The keys can be trusted only if the owner is read first.
            let owner = e.load(candidate, instance::OWNER);
            self.table.require_equal(binding, &self.table.comparable_at(candidate), different);
            e.rarely(e.ne(owner, mark), || e.jump_if(mark, otherwise));
            e.jump(found);
            e.place(different);
            e.set(cursor, e.load_fresh(candidate, entry::NEXT));
        });
        e.word(cursor)
    }
}

impl Shortcut<'_> {
    fn evaluator(&self) -> Evaluator<'_> {
        let variables = self.step.table.e.add(self.instance, self.step.table.shape.variable(0).offset);
        Evaluator { variables: Some(variables), ..self.step.evaluator(self.inputs) }
    }

    fn try_transition(&self, transition: &Transition) {
        let e = self.step.table.e;
        let (failed, next) = (e.block(), e.block());
        if let Some(guard) = &transition.guard {
            self.evaluator().require(&guard.value, true, failed, self.detour);
            self.step.clear_latch(self.instance, transition);
        }
        for (branch, after) in [(&transition.success, failed), (&transition.failure, next)] {
            match branch {
                Some(branch) if self.step.is_short(branch) => self.take(transition, branch),
                Some(_) => e.jump(self.detour.block),
                None => e.jump(next),
            }
            e.place(after);
        }
    }

    fn take(&self, transition: &Transition, branch: &Branch) {
        let (step, e, instance) = (self.step, self.step.table.e, self.instance);
        let (from, to) = (transition.state, branch.target);
        if from != to {
            e.jump_if(step.is_dormant(to), self.detour.block);
        }
        self.perform_all_or_nothing(&branch.actions);
        self.advance.remember(instance, transition, to, self.origin);
        e.store(self.lane, tally::LATEST, instance);
        self.advance.count_arrow(from, to);
        step.count(self.lane, e.word(1));
        if from == to {
            self.advance.claim(instance, from);
        } else {
            self.advance.leave(instance, from);
            e.store(instance, instance::STATE, to);
            if from == 0 {
                e.store(instance, instance::LEFT_INITIAL, 1);
            }
            self.advance.count_in(instance, to);
        }
        e.jump(self.done);
    }

    fn perform_all_or_nothing(&self, actions: &[Action]) {
        let (table, e) = (self.step.table, self.step.table.e);
        // Nothing can fail after the last assignment.
        let undone = match actions {
            [earlier @ .., Action::Assign(..)] => earlier,
            all => all,
        };
        let old = |variable: usize| {
            let field = table.shape.variable(variable);
            (field, load_tagged(e, self.instance, field, table.contents.variables[variable]))
        };
        let (old, undo): (Vec<_>, _) = (assigned(undone).into_iter().flatten().map(old).collect(), Escape::new(e));
        self.perform(actions, undo);
        undo.handle(e, || {
            old.iter().for_each(|&(field, value)| store_tagged(e, self.instance, field, value));
            e.jump(self.detour.block);
        });
    }

    fn perform(&self, actions: &[Action], escape: Escape) {
        let (table, e) = (self.step.table, self.step.table.e);
        for action in actions {
            match action {
                Action::Assign(variable, statement) => {
                    let value = self.evaluator().value(&statement.value, escape);
                    store_tagged(e, self.instance, table.shape.variable(*variable), value);
                }
                Action::If(condition, then, otherwise) => e.either(
                    self.evaluator().truth(&condition.value, escape),
                    || self.perform(then, escape),
                    || self.perform(otherwise, escape),
                ),
                _ => e.jump(escape.block),
            }
        }
    }
}

/// The variables that actions may assign. `None` if they may do something that cannot be undone.
fn assigned(actions: &[Action]) -> Option<Vec<usize>> {
    let mut variables = Vec::new();
    for action in actions {
        match action {
            Action::Assign(variable, _) => variables.push(*variable),
            Action::If(_, then, otherwise) => variables.extend([assigned(then)?, assigned(otherwise)?].concat()),
            _ => return None,
        }
    }
    variables.sort_unstable();
    variables.dedup();
    Some(variables)
}
