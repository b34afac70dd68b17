//! The queues of timers, in generated code. `layout::time` describes them. The caller holds the lock of the shard.

use super::Table;
use crate::engine::codegen::emit::Value;
use crate::engine::codegen::runtime::Shard;
use crate::engine::layout::table::{Shards, counters, shard};
use crate::engine::layout::time::{NEVER, TimerStorage, timer};

#[derive(Clone, Copy)]
pub struct Timers<'a> {
    pub table: Table<'a>,
    pub shards: Shards,
    pub storage: TimerStorage,
}

/// What the function of [`Timers::emit_reschedule`] is given.
pub struct Rescheduling {
    pub shard: Shard,
    pub instance: Value,
    /// One more than the number of the queue that the instance joins, or zero if its timer only stops.
    pub queue: Value,
    pub deadline: Value,
    pub thread: Value,
}

impl Rescheduling {
    pub const PARAMETERS: usize = 6;

    /// The arguments with which the timer of `instance` only stops.
    pub fn stop(table: Table, shard: Shard, instance: Value) -> Rescheduling {
        let zero = table.e.word(0);
        Rescheduling { shard, instance, queue: zero, deadline: zero, thread: zero }
    }

    pub fn of_parameters(given: &[Value]) -> Rescheduling {
        let shard = Shard { private: given[0], counters: given[1] };
        Rescheduling { shard, instance: given[2], queue: given[3], deadline: given[4], thread: given[5] }
    }

    pub fn as_arguments(&self) -> [Value; Rescheduling::PARAMETERS] {
        [self.shard.private, self.shard.counters, self.instance, self.queue, self.deadline, self.thread]
    }
}

impl Table<'_> {
    pub fn timer_of(&self, instance: Value) -> Value {
        self.e.add(instance, self.layout.timer().offset)
    }

    /// Gives `new`, which has just been copied from `source`, the place after that in its queue. The two have been in
    /// their state equally long.
    pub(super) fn copy_timer(&self, source: Value, new: Value) {
        let own = self.timer_of(new);
        self.e.when(self.is_running(own), || self.insert_timer(own, self.timer_of(source)));
    }

    fn is_running(&self, timer: Value) -> Value {
        let e = self.e;
        e.and(e.ne(e.load(timer, timer::PREVIOUS), 0), e.eq(e.load(timer, timer::GENERATION), self.generation()))
    }

    fn insert_timer(&self, new: Value, previous: Value) {
        let e = self.e;
        let next = e.load(previous, timer::NEXT);
        e.store(new, timer::NEXT, next);
        e.store(new, timer::PREVIOUS, previous);
        e.store(previous, timer::NEXT, new);
        e.store(next, timer::PREVIOUS, new);
    }
}

impl Timers<'_> {
    /// The address of the head of the first queue of `shard`.
    fn heads(self, shard: Shard) -> Value {
        let e = self.table.e;
        if self.shards.count == 1 {
            return e.word(self.storage.heads);
        }
        let index = e.div(e.sub(shard.private, self.shards.private), shard::SIZE);
        e.add(e.mul(index, timer::SIZE * self.table.layout.queues.len() as u64), self.storage.heads)
    }

    /// The timer of `shard` that is due first, and its deadline. That is [`NEVER`] if there is none.
    pub fn earliest(self, shard: Shard) -> (Value, Value) {
        let e = self.table.e;
        let heads = self.heads(shard);
        let firsts = (0..self.table.layout.queues.len()).map(|queue| {
            let first = e.load(heads, timer::NEXT.nth(queue * timer::WORDS));
            (first, e.load(first, timer::DEADLINE))
        });
        let earlier = |(best, least), (first, deadline)| {
            (e.select(e.below(deadline, least), first, best), e.min(deadline, least))
        };
        firsts.reduce(earlier).unwrap_or_else(|| (e.word(0), e.word(NEVER)))
    }

    /// Empties the queues of `shard` if they were copied from a parent process, whose timers are not this one's.
    fn drop_inherited(self, shard: Shard) {
        let e = self.table.e;
        let heads = self.heads(shard);
        e.rarely(e.ne(e.load(heads, timer::GENERATION), self.table.generation()), || {
            for queue in 0..self.table.layout.queues.len() as u64 {
                let head = e.add(heads, queue * timer::SIZE);
                e.store(head, timer::NEXT, head);
                e.store(head, timer::PREVIOUS, head);
            }
            e.store(heads, timer::GENERATION, self.table.generation());
        });
    }

    /// Emits the function that stops the timer of an instance if that is running, and may start it anew.
    pub fn emit_reschedule(self, given: &Rescheduling) -> Value {
        let e = self.table.e;
        let own = self.table.timer_of(given.instance);
        self.drop_inherited(given.shard);
        e.when(self.table.is_running(own), || {
            let previous = e.load(own, timer::PREVIOUS);
            let next = e.load(own, timer::NEXT);
            e.store(previous, timer::NEXT, next);
            e.store(next, timer::PREVIOUS, previous);
        });
        let start = || {
            let head = e.add(self.heads(given.shard), e.mul(e.sub(given.queue, 1), timer::SIZE));
            let last = e.load(head, timer::PREVIOUS);
            // A thread reads the clock before it takes the lock, so another may have overtaken it.
            let least = e.select(e.eq(last, head), 0, e.load(last, timer::DEADLINE));
            e.store(own, timer::DEADLINE, e.select(e.below(given.deadline, least), least, given.deadline));
            e.store(own, timer::THREAD, given.thread);
            e.store(own, timer::GENERATION, self.table.generation());
            self.table.insert_timer(own, last);
        };
        e.either(given.queue, start, || {
            e.store(own, timer::PREVIOUS, 0);
            e.store(own, timer::DEADLINE, NEVER);
        });
        e.store(given.shard.counters, counters::DUE, e.xor(self.earliest(given.shard).1, NEVER));
        e.word(0)
    }
}
