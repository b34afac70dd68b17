//! Firing timeouts, and keeping the timers in step with an instance's moves.
//!
//! A *firing* is the function that has one instance take its `timeout`. The *expiry* runs the firings that are due in a
//! locked shard. Every event runs it before it looks up an instance, so none can overtake a timeout. When no event
//! comes, the tracer has a thread run the *sweep*, which does the same in all shards.

use super::advance::Advance;
use super::counting::count_in;
use super::{Helpers, Offer, StepContext};
use crate::engine::bound::Expr;
use crate::engine::codegen::emit::{Block, Value};
use crate::engine::codegen::expression::Attempt;
use crate::engine::codegen::expression::arithmetic::Tagged;
use crate::engine::codegen::instances::Table;
use crate::engine::codegen::instances::bias::ThreadSlots;
use crate::engine::codegen::instances::timers::{Rescheduling, Timers};
use crate::engine::codegen::runtime::Shard;
use crate::engine::layout::field::Field;
use crate::engine::layout::table::{Storage, counters, entry, instance};
use crate::engine::layout::time::{NEVER, beginning, clock, timer};
use crate::engine::layout::value::tag;
use crate::target::probe::frame;

/// The word of a sweep's frame that holds the time, if the events come from a trace.
pub const SWEEP_TIME: i32 = frame::OPERANDS[0];
/// The word of a sweep's frame that says how many timeouts it may fire.
pub const SWEEP_BUDGET: i32 = frame::OPERANDS[1];
const NO_LIMIT: u64 = u64::MAX;

/// Why a sweep runs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Sweep {
    /// The tracer has seen that a timeout is due, and has made the frame.
    Due,
    /// The thread has come to a probe on its way to end the process.
    Exit,
}

/// Generates the functions that fire the timeouts of a monitor.
#[derive(Clone, Copy)]
pub struct Expiry<'a> {
    pub timers: Timers<'a>,
    pub storage: Storage,
    pub helpers: Helpers,
}

impl<'a> Expiry<'a> {
    /// `None` if the property has no timeout.
    pub fn of(table: Table<'a>, storage: Storage, helpers: Helpers) -> Option<Self> {
        Some(Expiry { timers: Timers { table, shards: storage.shards, storage: storage.timers? }, storage, helpers })
    }

    fn reschedule(self, arguments: Rescheduling) {
        self.timers.table.e.call(self.helpers.reschedule, &arguments.as_arguments());
    }

    /// Whether the expiry has anything to do at the time `now` in the shard with these `counters`.
    fn has_work(self, counters: Value, now: Value) -> Value {
        let Table { e, library, .. } = self.timers.table;
        let is_due = e.below(e.xor(e.load(counters, counters::DUE), NEVER), now);
        match self.timers.storage.beginning {
            Some(word) => e.or(is_due, e.above(e.load(library.runtime.shared, word), beginning::CREATED)),
            None => is_due,
        }
    }

    /// Emits the function `(shard, counters, now, budget) -> the rest of the budget`, which fires the timeouts of a
    /// locked shard in the order of their deadlines. `firings` has the address of the firing for each queue.
    pub fn emit(self, firings: &[u64], given: &[Value]) -> Value {
        let table @ Table { e, library, layout, .. } = self.timers.table;
        let shard = Shard { private: given[0], counters: given[1] };
        let budget = e.variable(given[3]);
        if let Some(word) = self.timers.storage.beginning {
            self.create_first_instance(shard, word);
        }
        e.repeat(|done| {
            let (first, deadline) = self.timers.earliest(shard);
            e.jump_unless(e.below(deadline, given[2]), done);
            e.jump_unless(e.word(budget), done);
            let late = e.sub(first, layout.timer().offset);
            ThreadSlots { e, runtime: library.runtime, shards: self.storage.shards }.revoke_bias(late);
            self.reschedule(Rescheduling::stop(table, shard, late));
            e.set(budget, e.sub(budget, 1));
            let firing = layout.queues.iter().zip(firings).fold(e.word(0), |other, (queue, &firing)| {
                e.select(e.eq(e.load(late, instance::STATE), queue.state), firing, other)
            });
            e.when(firing, || {
                e.call(firing, &[shard.private, shard.counters, late, deadline]);
            });
        });
        e.word(budget)
    }

    /// Creates the one instance of a property without keys, if its first stay has begun and no step has done so yet.
    fn create_first_instance(self, shard: Shard, word: Field) {
        let table @ Table { e, library, .. } = self.timers.table;
        let begun = e.load(library.runtime.shared, word);
        e.rarely(e.above(begun, beginning::CREATED), || {
            let template = e.word(self.storage.template);
            let instance = e.call(self.helpers.create, &[shard.private, template, template]);
            e.when(instance, || {
                count_in(table, shard.counters, instance, 0);
                let deadline = e.sub(begun, beginning::DEADLINE);
                self.reschedule(Rescheduling { shard, instance, queue: e.word(1), deadline, thread: e.word(0) });
            });
            e.store(library.runtime.shared, word, beginning::CREATED);
        });
    }

    /// Emits the step that runs the function at `expiry` in each shard that has a timeout due.
    pub fn emit_sweep(self, expiry: u64, sweep: Sweep) -> Value {
        let Table { e, library, .. } = self.timers.table;
        let runtime = library.runtime;
        runtime.begin(e);
        let ring_lock = runtime.record_ring.map(|record_ring| runtime.lock(e, record_ring.lock, e.word(0)));
        let now = if self.timers.storage.has_threads { runtime.now(e) } else { e.frame_word(SWEEP_TIME) };
        let budget = e.variable(if sweep == Sweep::Due { e.frame_word(SWEEP_BUDGET) } else { e.word(NO_LIMIT) });
        let shards = self.storage.shards;
        e.count_up(shards.count, |index| {
            let counters = e.add(e.mul(index, shards.counters_size), runtime.shared + shards.counters_start);
            // A wait for the lock could sleep, and so spoil the kernel's record of a sleep that the tracer has
            // interrupted. The thread that holds the lock fires what is due anyway.
            let is_busy = if sweep == Sweep::Due { e.load_fresh(counters, counters::LOCK) } else { e.word(0) };
            e.when(e.and(self.has_work(counters, now), e.eq(is_busy, 0)), || {
                let shard = runtime.lock_nth(e, shards, index);
                e.set(budget, e.call(expiry, &[shard.private, shard.counters, now, e.word(budget)]));
                runtime.unlock(e, shard);
            });
        });
        if sweep == Sweep::Exit {
            e.store(runtime.shared, clock::IS_EXIT_CHECKED, 1);
        }
        if let Some(lock) = ring_lock {
            runtime.unlock(e, lock);
        }
        e.word(0)
    }
}

/// Generates the parts of one event's step that deal with timers. All of them are empty for a property without
/// timeouts.
#[derive(Clone, Copy)]
pub struct Timing<'a> {
    pub step: &'a StepContext<'a>,
    pub inputs: &'a [Attempt],
}

impl<'a> Timing<'a> {
    /// The means to work on the timers, and the time of the event.
    fn parts(self) -> Option<(Expiry<'a>, Value)> {
        let expiry = Expiry::of(self.step.table, self.step.storage, self.step.helpers)?;
        Some((expiry, self.inputs[self.step.event.clock?].value.word))
    }

    /// Fires the timeouts in the locked `shard` whose deadlines are before this event.
    pub fn catch_up(self, shard: Shard) {
        let Some((expiry, now)) = self.parts() else { return };
        let e = self.step.table.e;
        e.rarely(expiry.has_work(shard.counters, now), || {
            e.call(self.step.expiry, &[shard.private, shard.counters, now, e.word(NO_LIMIT)]);
        });
    }

    /// Does [`Timing::catch_up`] before the event is written to the record ring, so that the firings come first there.
    /// A property with timeouts has only one shard while it is recorded.
    pub fn catch_up_for_recording(self) {
        if self.parts().is_some() {
            let Table { e, library, .. } = self.step.table;
            let shard = library.runtime.lock(e, self.step.storage.shards, e.word(0));
            self.catch_up(shard);
            library.runtime.unlock(e, shard);
        }
    }

    /// Jumps to `otherwise` if `instance`, which is in `state`, should have taken its timeout before this event.
    pub fn require_in_time(self, instance: Value, state: usize, otherwise: Block) {
        let table @ Table { e, layout, .. } = self.step.table;
        if let Some((_, now)) = self.parts().filter(|_| layout.queue_of(state).is_some()) {
            e.jump_if(e.below(e.load(table.timer_of(instance), timer::DEADLINE), now), otherwise);
        }
    }

    /// Ends the stay of `instance` in the state `from`, and begins one in `to`. Either is `None` if the instance is
    /// new, or is checked no more.
    pub fn change_state(self, shard: Shard, instance: Value, from: Option<usize>, to: Option<usize>) {
        let Some((expiry, now)) = self.parts().filter(|_| from != to) else { return };
        let table @ Table { e, layout, .. } = self.step.table;
        if let Some(queue) = to.and_then(|to| layout.queue_of(to)) {
            let thread = if self.step.event.is_timeout() {
                e.load(table.timer_of(instance), timer::THREAD)
            } else if expiry.timers.storage.has_threads {
                self.step.evaluator(&[]).attempt(&Expr::Thread).value.word
            } else {
                e.word(0)
            };
            let deadline = e.add(now, layout.queues[queue].duration);
            expiry.reschedule(Rescheduling { shard, instance, queue: e.word(queue + 1), deadline, thread });
        } else if from.is_some_and(|from| layout.queue_of(from).is_some()) {
            expiry.reschedule(Rescheduling::stop(table, shard, instance));
        }
    }
}

/// Emits a firing: the function `(shard, counters, instance, deadline)`, in which the instance takes the timeout that
/// is the event of `step`. Its time is the deadline, however late it runs.
pub fn emit_firing(step: &StepContext, given: &[Value]) -> Value {
    let table @ Table { e, library, .. } = step.table;
    let shard = Shard { private: given[0], counters: given[1] };
    let (instance, deadline) = (given[2], given[3]);
    let input = |input: &Expr| match *input {
        Expr::Key(key) => key_of(step, instance, key),
        _ => Attempt { value: Tagged::unsigned(e, deadline), can_fail: false },
    };
    let inputs = Vec::from_iter(step.event.inputs.iter().map(input));
    let offers = Vec::from_iter(step.event.transitions.iter().map(|transition| Offer { transition, condition: None }));
    if let Some(record_ring) = library.runtime.record_ring {
        record_ring.begin(e, step.storage.number, step.index, e.load(table.timer_of(instance), timer::THREAD));
        step.record_inputs(&inputs);
    }
    Advance::new(step, shard, &inputs, &offers).emit(instance, instance, &|| instance);
    if let Some(record_ring) = library.runtime.record_ring {
        record_ring.end(e, e.word(0));
    }
    e.word(0)
}

/// The value of one `key` of `instance`. It is missing if the instance has only other keys.
fn key_of(step: &StepContext, instance: Value, key: usize) -> Attempt {
    let Table { e, stored_kinds, .. } = step.table;
    let has = |field, shift: u32| e.and(e.load(instance, field), 1u64 << (shift as usize + key));
    let tags = [
        (has(instance::KEY_FORMATS, instance::NEGATIVE_KEYS), tag::NEGATIVE),
        (has(instance::KEY_FORMATS, 0), tag::ADDRESS),
        (has(entry::IDENTITY, entry::FLOAT_KEYS), tag::FLOAT),
        (has(entry::IDENTITY, entry::TEXT_KEYS), tag::TEXT),
    ];
    let tag = tags.into_iter().fold(e.word(tag::INTEGER), |other, (applies, tag)| e.select(applies, tag, other));
    let is_bound = has(entry::IDENTITY, 0);
    let span = step.property.slice[key].span;
    let word = e.select(is_bound, e.load(instance, entry::KEYS.nth(key)), span.start | span.end << 32);
    let kinds = stored_kinds.kinds(&Expr::Key(key), &[], &[]);
    Attempt { value: Tagged::new(e, word, e.select(is_bound, tag, tag::MISSING), kinds), can_fail: true }
}
