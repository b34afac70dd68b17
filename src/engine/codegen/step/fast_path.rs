//! The fast path: the usual case of a step, as a small function of its own. An instance that exists moves, and goes on
//! existing.
//!
//! The fast path marks its thread slot busy, and finds the instance without the shard's lock (see `docs/ownership.md`).
//! In any other case it leaves everything as it was, and calls the slow path.

use super::actions::Actions;
use super::counting::Counting;
use super::history::record_move;
use super::timeouts::Timing;
use super::{Offer, StepContext, order};
use crate::engine::bound::{BoundAction, BoundBranch, BoundTransition, Statement};
use crate::engine::codegen::emit::{Block, Value};
use crate::engine::codegen::expression::arithmetic::Escape;
use crate::engine::codegen::expression::{Attempt, Evaluator, load_tagged, store_tagged};
use crate::engine::codegen::instances::Binding;
use crate::engine::codegen::instances::bias::Busy;
use crate::engine::codegen::runtime::hash_table::{bucket_index, shard_index};
use crate::engine::layout::field::WORD;
use crate::engine::layout::kinds::Kinds;
use crate::engine::layout::table::{counters, entry, instance, shard};

/// What is needed to generate the rest of an event's lock-free fast path, once the code that looks up the monitored
/// object has been emitted.
struct FastPath<'a> {
    step: &'a StepContext<'a>,
    inputs: &'a [Attempt],
    /// The event's origin, unless that is a whole stack, which is taken only for a move.
    origin: Option<Value>,
    /// The address of the current thread's own set of counters, which it updates without a lock.
    thread_slot: Value,
    instance: Value,
    /// The exit from the lock-free path: it clears the thread's busy flag, and calls the slow path, which handles the
    /// event under a lock.
    bail_out: Escape,
    done: Block,
}

impl StepContext<'_> {
    /// Whether to generate a lock-free fast path for this event. It must be possible, and likely to be taken: an event
    /// that mostly creates instances would only fall back on the slow path.
    pub fn has_fast_path(&self) -> bool {
        let layout = self.table.layout;
        let stored_kinds = self.table.stored_kinds;
        let transitions = &self.event.transitions;
        let branches = || transitions.iter().flat_map(|it| it.branches().map(|branch| (it.state, branch)));
        let fast_branches = || branches().filter(|&(state, branch)| layout.usual[state] && self.is_fast(state, branch));
        let mostly_creates = !layout.usual[0] && branches().any(|(state, it)| state == 0 && !layout.traps[it.target]);
        layout.has_thread_slots()
            && self.event.columns.is_empty()
            && self.table.library.runtime.record_ring.is_none()
            && !stored_kinds.text_keys
            && transitions.windows(2).all(|pair| self.key_inputs(&pair[0]) == self.key_inputs(&pair[1]))
            && (self.property.acyclic.is_some()
                || fast_branches().any(|(state, branch)| !mostly_creates || state == branch.target))
    }

    /// Whether `branch`, which is what a transition does for one outcome of its guard, can run without a lock. It must
    /// neither end the monitored object nor violate the property, and its actions may only assign variables that never
    /// hold strings. Nor may it start or stop a timer by leaving the state `from`.
    fn is_fast(&self, from: usize, branch: &BoundBranch) -> bool {
        let is_timed = |state| self.table.layout.queue_of(state).is_some();
        let has_texts = |variable: &usize| self.table.stored_kinds.variables[*variable].has(Kinds::TEXT);
        self.table.layout.stored[branch.target]
            && (from == branch.target || !is_timed(from) && !is_timed(branch.target))
            && assigned(&branch.actions).is_some_and(|variables| !variables.iter().any(has_texts))
    }

    /// Emits the function that handles an event's common case without a lock: a transition of an object that already
    /// has an instance. In any other case it calls the function at `slow_path`.
    pub fn emit_fast_path(&self, slow_path: u64) -> Value {
        if self.property.acyclic.is_some() {
            return order::emit_fast_path(self, slow_path);
        }
        // The usual check that the tracer is still alive (`Runtime::begin`) is left out, because the probe's trampoline
        // has just made it.
        let e = self.table.e;
        let inputs = self.inputs();
        let unlocked = e.cold_block();
        let done = e.block();
        let Some(group) = self.groups(&inputs).pop() else { return e.word(0) };
        e.jump_if(group.undefined, unlocked);
        let Busy { counters: thread_slot, mark } = self.thread_slots().enter(unlocked);
        let bail_out = Escape::new(e);
        // The event's return address, which is kept for reports, is read early, so that its two dependent loads overlap
        // with the cache miss on the instance.
        let origin = self.helpers.keep_stack.is_none().then(|| self.origin(&inputs));
        e.store(thread_slot, self.seen, 1);
        let instance = self.find_own(&group.binding, mark, bail_out.block);
        let fast_path = FastPath { step: self, inputs: &inputs, origin, thread_slot, instance, bail_out, done };
        let mut states: Vec<_> = self.event.transitions.iter().map(|transition| transition.state).collect();
        states.dedup();
        // An overdue instance may belong in a state that waits for this event, although its present one does not.
        let timed = Vec::from_iter(self.table.layout.queues.iter().map(|queue| queue.state));
        states.extend(timed.into_iter().filter(|&state| self.event.transitions.iter().all(|it| it.state != state)));
        states.retain(|&state| self.table.layout.stored[state]);
        let state = e.load(instance, instance::STATE);
        e.switch(state, &states, |state| {
            Timing { step: self, inputs: &inputs }.require_in_time(instance, state, bail_out.block);
            let transitions = self.event.transitions.iter().filter(|transition| transition.state == state);
            for transition in transitions {
                e.scoped(|| fast_path.try_transition(transition));
            }
        });
        e.jump_if(e.eq(state, instance::SILENT), bail_out.block);
        e.place(done);
        e.store_release(thread_slot, counters::BUSY, 0);
        bail_out.handle(e, || {
            e.store_release(thread_slot, counters::BUSY, 0);
            e.place(unlocked);
            e.leave(e.call(slow_path, &[]));
        });
        e.word(0)
    }

    /// Looks up the instance with the key `binding` without a lock. Jumps to `otherwise` unless it exists and its lock
    /// is biased to this thread, whose owner number is `mark`. A zero `mark`, in single-threaded mode, accepts any
    /// owner.
    ///
    /// Other threads may be changing the table meanwhile. That is safe because a hash chain, even a stale one, leads
    /// only to memory that is never reused for anything but an instance.
    fn find_own(&self, binding: &Binding, mark: Value, otherwise: Block) -> Value {
        let e = self.table.e;
        let shards = self.storage.shards;
        let digests = self.table.digests(binding);
        let shard = e.add(e.mul(shard_index(e, shards, self.shard_key(&digests)), shard::SIZE), shards.private);
        // This races with a resize, which stores `BUCKETS`, then `SHIFT`, and only then reuses the old array. Loading
        // them in the opposite order keeps the index in bounds, and the chain's head is valid if `BUCKETS` is unchanged
        // after the head was loaded.
        let shift = e.load_acquire(shard, shard::SHIFT);
        let buckets = e.load_acquire(shard, shard::BUCKETS);
        let hash = self.table.hash_of(&digests);
        // A property whose objects are short-lived, like heap blocks, uses a hash that gives nearby addresses nearby
        // buckets. Its low bits must be XORed into the bucket index. For the ordinary hash a shift is enough.
        let index = if self.table.layout.is_short_lived { bucket_index(e, hash, shift) } else { e.shr(hash, shift) };
        let cursor = e.variable(e.load_acquire(e.add(buckets, e.shl(index, 3)), WORD));
        e.jump_if(e.ne(e.load_acquire_fresh(shard, shard::BUCKETS), buckets), otherwise);
        e.repeat(|found| {
            let candidate = e.word(cursor);
            let different = e.cold_block();
            e.jump_unless(candidate, otherwise);
            // This lookup takes no lock, so the entry may be freed and reused meanwhile. Its owning thread is loaded
            // before its keys, or the keys could be the old object's and the owner the new one's.
            let owner = e.load_acquire(candidate, instance::OWNER);
            self.table.require_equal(binding, &self.table.comparable_at(candidate), different);
            e.rarely(e.ne(owner, mark), || e.jump_if(mark, otherwise));
            e.jump(found);
            e.place(different);
            e.set(cursor, e.load_acquire_fresh(candidate, entry::NEXT));
        });
        e.word(cursor)
    }
}

impl FastPath<'_> {
    fn evaluator(&self) -> Evaluator<'_> {
        self.step.instance_evaluator(self.inputs, self.instance)
    }

    fn try_transition(&self, transition: &BoundTransition) {
        let test_guard = |guard: &Statement, failed| {
            self.evaluator().require(&guard.value, true, failed, self.bail_out);
            self.step.clear_latch(self.instance, transition);
        };
        self.step.choose_branch(&Offer { transition, condition: None }, test_guard, |branch, _| {
            if self.step.is_fast(transition.state, branch) {
                self.take(transition, branch);
            } else {
                self.step.table.e.jump(self.bail_out.block);
            }
        });
    }

    fn take(&self, transition: &BoundTransition, branch: &BoundBranch) {
        let step = self.step;
        let e = self.step.table.e;
        let instance = self.instance;
        let from = transition.state;
        let to = branch.target;
        if from != to {
            e.jump_if(step.is_unarmed(to), self.bail_out.block);
        }
        self.perform_all_or_nothing(&branch.actions);
        record_move(
            step,
            self.inputs,
            instance,
            transition,
            to,
            self.origin.unwrap_or_else(|| step.origin(self.inputs)),
        );
        e.store(self.thread_slot, counters::LATEST, instance);
        let counting = Counting { step, counters: self.thread_slot };
        counting.count_arrow(from, to);
        counting.add_events(e.word(1));
        if from == to {
            counting.count_stay(instance, from);
        } else {
            counting.count_out(instance, from);
            e.store(instance, instance::STATE, to);
            if from == 0 {
                e.store(instance, instance::LEFT_INITIAL, 1);
            }
            counting.count_in(instance, to);
        }
        e.jump(self.done);
    }

    /// Performs `actions` on the lock-free path. If one of them fails to evaluate, this restores the property's
    /// variables and falls back on the slow path, which does it all again and reports the error.
    fn perform_all_or_nothing(&self, actions: &[BoundAction]) {
        let table = self.step.table;
        let e = self.step.table.e;
        // If an action fails to evaluate, the earlier assignments are rolled back. An assignment that comes last never
        // needs that, since nothing can fail after it.
        let undone = match actions {
            [earlier @ .., BoundAction::Assign(..)] => earlier,
            all => all,
        };
        let old = |variable: usize| {
            let field = table.layout.variable(variable);
            (field, load_tagged(e, self.instance, field, table.stored_kinds.variables[variable]))
        };
        let old: Vec<_> = assigned(undone).unwrap_or_default().into_iter().map(old).collect();
        let undo = Escape::new(e);
        let emitter = Actions {
            step: self.step,
            evaluator: self.evaluator(),
            instance: self.instance,
            shard: None,
            escape: undo,
            before_statement: &|_| {},
        };
        emitter.perform(actions);
        undo.handle(e, || {
            for (field, value) in old {
                store_tagged(e, self.instance, field, value);
            }
            e.jump(self.bail_out.block);
        });
    }
}

/// The indices of the property's variables that `actions` may assign, which must be saved for a rollback. `None` if an
/// action cannot be rolled back, such as a `print`.
fn assigned(actions: &[BoundAction]) -> Option<Vec<usize>> {
    let mut variables = Vec::new();
    for action in actions {
        match action {
            BoundAction::Assign(variable, _) => variables.push(*variable),
            BoundAction::If(_, then, otherwise) => variables.extend([assigned(then)?, assigned(otherwise)?].concat()),
            _ => return None,
        }
    }
    variables.sort_unstable();
    variables.dedup();
    Some(variables)
}
