//! Lanes let a thread move its own objects with no atomic instruction, and with no cache line that others write.
//!
//! A lane is a tally that belongs to the first thread whose thread pointer leads to it. An instance may be *owned* by a
//! lane, whose thread then moves it without the shard's lock. Ownership is given and taken under that lock.
//!
//! The owner marks its lane busy and then reads who owns the instance. A taker clears the owner and then waits until
//! the lane is not busy. That is Dekker's protocol, which needs a fence on both sides. Owners leave theirs out until
//! the first time that an instance goes from one thread to another: the agent then turns their fences on, and
//! interrupts
//! the running threads to make up for those that were left out.

use crate::engine::codegen::emit::{Block, Emit, Value};
use crate::engine::codegen::runtime::Runtime;
use crate::engine::layout::field::{Field, WORD};
use crate::engine::layout::memory::{rule, shared};
use crate::engine::layout::table::{HASH_MULTIPLIER, Shards, THREAD_SLOT_BITS, counters, instance};
use crate::engine::layout::upcall::Ask;
use crate::target::probe::frame;

/// The lanes of one property, in generated code.
#[derive(Clone, Copy)]
pub struct ThreadSlots<'a> {
    pub e: &'a Emit,
    pub runtime: &'a Runtime,
    pub shards: Shards,
}

/// A lane that the current thread has marked busy.
#[derive(Clone, Copy)]
pub struct Busy {
    pub counters: Value,
    /// What [`instance::OWNER`] must hold. Zero for a solitary thread, which may move any instance.
    pub mark: Value,
}

/// The thread that runs a step, in generated code.
struct CurrentThread {
    /// The value of [`counters::THREAD`] in a slot that this thread has claimed.
    id: Value,
    /// The number of the slot that this thread's pointer hashes to.
    thread_slot: Value,
}

impl ThreadSlots<'_> {
    fn counters(self, thread_slot: Value) -> Value {
        let ThreadSlots { e, runtime, shards } = self;
        e.add(
            e.mul(thread_slot, shards.counters_size),
            runtime.shared + shards.counters_start + shards.count * shards.counters_size,
        )
    }

    /// What [`counters::THREAD`] holds in the current thread's lane, and that lane.
    fn current(self) -> CurrentThread {
        let e = self.e;
        // The frame of a thread among several always holds its pointer, except without `rdfsbase`, when lanes are shut.
        let pointer = e.load(e.frame(), Field::word(frame::THREAD_POINTER));
        CurrentThread {
            id: e.add(pointer, 1),
            thread_slot: e.shr(e.mul(pointer, HASH_MULTIPLIER), 64 - THREAD_SLOT_BITS),
        }
    }

    fn if_multi_threaded(self, body: impl FnOnce()) {
        self.e.rarely(self.e.eq(self.e.load(self.runtime.shared, shared::SINGLE_THREADED), 0), body);
    }

    /// The tally that the current thread's pointer leads to, which may be another thread's.
    pub fn nearest(self) -> Value {
        let counters = self.e.variable(self.counters(self.e.word(0)));
        self.if_multi_threaded(|| self.e.set(counters, self.counters(self.current().thread_slot)));
        self.e.word(counters)
    }

    /// Marks the current thread's lane busy, or jumps if it cannot use one.
    pub fn enter(self, otherwise: Block) -> Busy {
        let e = self.e;
        let rules = || e.load_acquire(self.runtime.shared, shared::FAST_PATH_RULES);
        let counters = e.variable(self.counters(e.word(0)));
        let mark = e.variable(0);
        e.either(
            e.load(self.runtime.shared, shared::SINGLE_THREADED),
            || e.store(counters, counters::BUSY, 1),
            || {
                let CurrentThread { id: thread, thread_slot } = self.current();
                e.set(counters, self.counters(thread_slot));
                e.set(mark, e.add(thread_slot, 1));
                e.jump_if(e.ne(e.load(counters, counters::THREAD), thread), otherwise);
                e.store_release(counters, counters::BUSY, 1);
                e.rarely(rules(), || {
                    e.fence(e.word(counters));
                    e.when(e.above(rules(), rule::FENCE), || {
                        e.store_release(counters, counters::BUSY, 0);
                        e.jump(otherwise);
                    });
                });
            },
        );
        Busy { counters: e.word(counters), mark: e.word(mark) }
    }

    /// Puts an instance back under its shard's lock, which the caller holds.
    pub fn revoke_bias(self, instance: Value) {
        let e = self.e;
        let owner = e.load(instance, instance::OWNER);
        e.rarely(owner, || {
            let counters = self.counters(e.sub(owner, 1));
            e.store(instance, instance::OWNER, 0);
            self.if_multi_threaded(|| {
                e.when(e.ne(e.load(counters, counters::THREAD), self.current().id), || {
                    let is_fenced = e.load_acquire(self.runtime.shared, shared::FAST_PATHS_FENCED);
                    e.when(e.eq(is_fenced, 0), || {
                        self.runtime.upcall(e, Ask::Fence, 0, 0);
                    });
                    e.fence(e.frame());
                    self.runtime.wait_until_free(e, counters);
                });
            });
        });
    }

    /// Gives the current thread an instance that it has just moved, and that the step does not touch again.
    ///
    /// That is done at every fourth move only, as an object that threads pass back and forth gains nothing by it.
    pub fn bias(self, instance: Value) {
        let e = self.e;
        self.if_multi_threaded(|| {
            e.when(e.eq(e.and(e.load(instance, instance::CURSOR), 3), 2), || {
                let CurrentThread { id: thread, thread_slot } = self.current();
                let holder = e.add(self.counters(thread_slot), counters::THREAD.offset);
                let held_by = || e.load_fresh(holder, WORD);
                e.when(e.eq(held_by(), 0), || {
                    e.claim(holder, thread);
                });
                e.when(e.eq(held_by(), thread), || e.store(instance, instance::OWNER, e.add(thread_slot, 1)));
            });
        });
    }
}
