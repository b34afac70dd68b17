//! Biased locking, which lets a thread move its own instances with no atomic instruction, and with no cache line that
//! other threads write. `docs/ownership.md` has the protocol and the reasons for its memory orders.
//!
//! A *thread slot* is a set of counters that belongs to the first thread whose thread pointer hashes to it. An instance
//! may be biased to a slot, whose thread then moves it on the fast path, without the shard's lock. `tracer_side::locks`
//! has the tracer's side.

use crate::engine::codegen::emit::{Block, Emit, Value};
use crate::engine::codegen::runtime::Runtime;
use crate::engine::layout::field::{Field, WORD};
use crate::engine::layout::memory::{rule, shared};
use crate::engine::layout::table::{HASH_MULTIPLIER, Shards, THREAD_SLOT_BITS, counters, instance};
use crate::engine::layout::upcall::Upcall;
use crate::target::probe::frame;

/// Generates the code for biased locking. A thread claims a slot with its own counters and busy flag, and can then
/// update the monitored objects that are biased to that slot without taking a lock.
#[derive(Clone, Copy)]
pub struct ThreadSlots<'a> {
    pub e: &'a Emit,
    pub runtime: &'a Runtime,
    pub shards: Shards,
}

/// What a thread holds while it updates a monitored object under biased locking: its own set of counters, in which it
/// has set a busy flag that a thread revoking the bias waits on.
#[derive(Clone, Copy)]
pub struct Busy {
    /// The address of the counters that belong to the current thread, which it may update without a lock.
    pub counters: Value,
    /// The value that [`instance::OWNER`] has in the objects whose lock is biased to this thread. It is zero in
    /// single-threaded mode, where the thread may update any object.
    pub mark: Value,
}

/// The identity of the calling thread for biased locking, as generated code computes it from the thread pointer.
struct CurrentThread {
    /// The thread pointer plus one, so that it is never zero. A thread claims a set of counters for its own lock-free
    /// use by writing this to [`counters::THREAD`].
    id: Value,
    /// The index of the per-thread slot of counters that this thread's thread pointer hashes to.
    thread_slot: Value,
}

impl ThreadSlots<'_> {
    /// The address in shared memory of the per-thread set of counters with the index `thread_slot`.
    fn counters(self, thread_slot: Value) -> Value {
        let ThreadSlots { e, runtime, shards } = self;
        e.add(
            e.mul(thread_slot, shards.counters_size),
            runtime.shared + shards.counters_start + shards.count * shards.counters_size,
        )
    }

    fn current(self) -> CurrentThread {
        let e = self.e;
        // With several threads, the trampoline always saves the thread pointer in the frame. The exception is a system
        // without `rdfsbase`, where biased locking is disabled.
        let pointer = e.load(e.frame(), Field::word(frame::THREAD_POINTER));
        CurrentThread {
            id: e.add(pointer, 1),
            thread_slot: e.shr(e.mul(pointer, HASH_MULTIPLIER), 64 - THREAD_SLOT_BITS),
        }
    }

    fn if_multi_threaded(self, body: impl FnOnce()) {
        self.e.rarely(self.e.eq(self.e.load(self.runtime.shared, shared::SINGLE_THREADED), 0), body);
    }

    /// The address of the per-thread set of counters that the current thread pointer hashes to. It does not check who
    /// owns the set, so after a hash collision it may be another thread's.
    pub fn nearest(self) -> Value {
        let counters = self.e.variable(self.counters(self.e.word(0)));
        self.if_multi_threaded(|| self.e.set(counters, self.counters(self.current().thread_slot)));
        self.e.word(counters)
    }

    /// Finds counters for a property that biases no instances, and so never takes a lock just to count. If this thread has
    /// claimed a set, it runs `own` with that. Otherwise it tries to claim one for the next time, and runs `shared` with a
    /// set that no thread ever claims.
    pub fn own_or_shared(self, own: impl FnOnce(Value), shared: impl FnOnce(Value)) {
        let e = self.e;
        let counters = e.variable(self.counters(e.word(0)));
        let done = e.block();
        e.when(e.eq(e.load(self.runtime.shared, shared::SINGLE_THREADED), 0), || {
            let CurrentThread { id: thread, thread_slot } = self.current();
            e.set(counters, self.counters(e.and(thread_slot, !1)));
            let holder = e.add(counters, counters::THREAD.offset);
            let is_disabled = e.and(e.load(self.runtime.shared, shared::FAST_PATH_RULES), rule::DISABLED);
            e.rarely(e.or(e.xor(e.load(holder, WORD), thread), is_disabled), || {
                e.when(e.eq(e.load_fresh(holder, WORD), 0), || _ = e.claim(holder, thread));
                shared(self.counters(e.or(thread_slot, 1)));
                e.jump(done);
            });
        });
        own(e.word(counters));
        e.place(done);
    }

    /// Starts an update of a monitored object under biased locking, by setting the current thread's busy flag. A thread
    /// that revokes the bias waits for that flag to clear. Jumps to `otherwise` if this thread has not claimed such a
    /// flag, or if the tracer forbids lock-free updates now.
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

    /// Revokes the biased lock of `instance`, if it has one, and waits until the owning thread has left its lock-free
    /// fast path. The caller holds the lock of the hash table's shard, which then guards the instance again.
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
                        self.runtime.upcall(e, Upcall::EnableFences, 0, 0);
                    });
                    e.fence(e.frame());
                    self.runtime.wait_until_free(e, counters);
                });
            });
        });
    }

    /// Biases the lock of `instance` to the current thread, which has just changed its state, so that later events on
    /// that thread need no atomic instruction. The caller must not touch the instance afterwards.
    ///
    /// This happens only at about every fourth transition, since an object that threads pass back and forth gains
    /// nothing by a bias.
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
