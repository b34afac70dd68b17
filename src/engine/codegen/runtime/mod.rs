//! The functions that all generated code shares: locks, allocation, hash tables, strings, the log and upcalls.
//!
//! None of them calls into the target or its C library. When memory runs out they return zero. By then the tracer has
//! stopped listening, so a caller need only keep its data structures consistent.

pub mod hash_table;
pub mod record_ring;
pub mod text;

use anyhow::Result;

use self::hash_table::{block_list, bucket, emit_bump_allocate, emit_grow, push, shard_index, size_class};
use self::record_ring::RecordRing;
use super::emit::{Emit, Operand, Value};
use super::image::Image;
use crate::engine::layout::field::{Field, WORD};
use crate::engine::layout::memory::{Ring, arena, shared};
use crate::engine::layout::table::{CACHE_LINE, HASH_MULTIPLIER, Shards, counters, entry, shard};
use crate::engine::layout::time::clock;
use crate::engine::layout::upcall::{EnginePlacement, Upcall};
use crate::engine::machine::Machine;
use crate::target::probe::{self, frame};

const SPINS_BETWEEN_SLEEPS: u64 = 64;
/// The first sleep of a thread that waits for a lock. Sleeps grow, or thousands of waiting threads would keep the
/// holder from running. They grow slowly, or a thread that keeps retaking the lock would starve the others.
const FIRST_SLEEP_NANOSECONDS: u64 = 20_000;
const SLEEPS_OF_ONE_LENGTH: u64 = 8;
const MOST_DOUBLINGS: u64 = 10;

/// The addresses of the helper functions and data that all generated code shares: for locks, allocation, logging and
/// calls to the tracer.
#[derive(Clone, Copy, Debug)]
pub struct Runtime {
    pub placement: EnginePlacement,
    pub shared: u64,
    pub arena: u64,
    /// The function `(upcall, first, second, frame) -> answer`, which calls the tracer.
    upcall_stub: u64,
    /// The function `(lock, may_give_up) -> taken`, which takes a contended lock, with exponential backoff.
    wait: u64,
    /// The generated function that waits, with exponential backoff, until it has seen a lock free. Unlike `wait`, it
    /// does not take the lock.
    wait_until_free: u64,
    /// The function `(shard, size) -> memory`, which bump-allocates from the shard's current chunk when a free list is
    /// empty.
    bump_allocate: u64,
    /// The function `(shard)`, which enlarges the shard's array of buckets.
    grow: u64,
    /// The function `(word)`, which appends to the ring buffer that carries `print` output to the tracer. Its caller
    /// holds that buffer's lock.
    pub log: u64,
    /// The generated function `(upcall, key) -> answer`, which asks the tracer for something such as a thread's id. It
    /// first looks in `shared::ANSWERS`, where the tracer caches its answers, and calls the tracer only on a miss.
    cached_upcall: u64,
    /// The function that returns the time, or zero if only the tracer can tell.
    pub clock: u64,
    /// The address of the instruction in `clock` that faults if the thread may not read the time stamp counter.
    pub counter_read: u64,
    /// The ring buffer that carries events to the tracer for the file of `--record`. `None` unless a recording is made.
    pub record_ring: Option<RecordRing>,
}

/// A locked shard of a hash table, in generated code: the address of its buckets and allocator in private memory, and
/// that of its lock and counters in the memory shared with the tracer.
#[derive(Clone, Copy)]
pub struct Shard {
    pub private: Value,
    pub counters: Value,
}

impl Runtime {
    pub fn install(
        image: &mut Image,
        machine: &dyn Machine,
        placement: EnginePlacement,
        shared: u64,
        upcall_stub: u64,
    ) -> Result<Self> {
        let arena = image.reserve(machine, 16)?;
        let [scale, offset, ceiling] =
            [clock::SCALE, clock::OFFSET, clock::CEILING].map(|it| shared + it.offset as u64);
        let clock_stub = probe::clock_stub(probe::ClockWords { scale, offset, ceiling })?;
        let clock = image.install_bytes(machine, &clock_stub.code)?;
        let mut runtime = Runtime {
            clock,
            counter_read: clock + clock_stub.counter_read,
            placement,
            shared,
            arena,
            upcall_stub,
            wait: 0,
            wait_until_free: 0,
            bump_allocate: 0,
            grow: 0,
            log: 0,
            cached_upcall: 0,
            record_ring: None,
        };
        let pause = image.install_bytes(machine, &probe::pause_stub(shared + shared::MAY_SYSCALL.offset as u64)?)?;
        runtime.wait = image.helper(machine, 2, |e, given| runtime.emit_wait(e, pause, true, given[0], given[1]))?;
        runtime.wait_until_free =
            image.helper(machine, 2, |e, given| runtime.emit_wait(e, pause, false, given[0], given[1]))?;
        let take = image.helper(machine, 1, |e, given| runtime.emit_take_from_arena(e, given[0]))?;
        runtime.bump_allocate = image.helper(machine, 2, |e, given| emit_bump_allocate(e, take, given[0], given[1]))?;
        runtime.grow = image.helper(machine, 1, |e, given| emit_grow(e, take, given[0]))?;
        runtime.log = image.helper(machine, 1, |e, given| runtime.emit_log(e, Ring::LOG, given[0]))?;
        runtime.cached_upcall =
            image.helper(machine, 2, |e, given| runtime.emit_cached_upcall(e, given[0], given[1]))?;
        Ok(runtime)
    }

    /// Calls the tracer, and returns its answer.
    pub fn upcall(&self, e: &Emit, upcall: Upcall, first: impl Operand, second: impl Operand) -> Value {
        self.upcall_by_number(e, e.word(upcall as u64), e.word(first), e.word(second))
    }

    fn upcall_by_number(&self, e: &Emit, upcall: Value, first: Value, second: Value) -> Value {
        e.call(self.upcall_stub, &[upcall, first, second, e.frame()])
    }

    /// Emits a request to the tracer about `key`, such as for the id of the thread with that thread pointer. The code
    /// first looks in a shared cache of earlier answers, and calls the tracer only on a miss.
    pub fn cached_upcall(&self, e: &Emit, upcall: Upcall, key: Value) -> Value {
        // Most answers are in the first place that they can have, and a look at that spares the call.
        let pair = self.answer_pair(e, key, e.word(0));
        let is_other = e.ne(e.load_acquire_fresh(pair, shared::ANSWERS), key);
        let answer = e.variable(e.load_acquire_fresh(pair, shared::ANSWERS.nth(1)));
        e.rarely(e.or(is_other, e.eq(answer, 0)), || {
            e.set(answer, e.call(self.cached_upcall, &[e.word(upcall as u64), key]));
        });
        e.word(answer)
    }

    /// The address from which `shared::ANSWERS` leads to the pair that is looked at for `key` after `probe` others.
    fn answer_pair(&self, e: &Emit, key: Value, probe: Value) -> Value {
        let first = e.shr(e.mul(key, HASH_MULTIPLIER), 64 - shared::ANSWER_BITS);
        e.add(e.shl(e.add(first, probe), 4), self.shared)
    }

    /// Reads the clock.
    pub fn now(&self, e: &Emit) -> Value {
        let time = e.variable(e.call(self.clock, &[]));
        e.rarely(e.eq(time, 0), || e.set(time, self.upcall(e, Upcall::Time, 0, 0)));
        e.word(time)
    }

    fn tracer_is_gone(&self, e: &Emit) -> Value {
        e.and(e.load_fresh(self.shared, shared::ALIVE), shared::TRACER_GONE)
    }

    /// Emits the prologue of a probe's handler, which returns at once if the tracer has died: nothing would then catch
    /// a fault or hear of a violation.
    pub fn begin(&self, e: &Emit) {
        e.rarely(e.and(e.load(self.shared, shared::ALIVE), shared::TRACER_GONE), || e.leave(0));
    }

    pub fn clear_fault(&self, e: &Emit) {
        e.store(e.frame(), Field::word(frame::FAULT), 0);
    }

    /// Nonzero if a read of the target's memory has failed since [`Runtime::clear_fault`].
    pub fn faulted(&self, e: &Emit) -> Value {
        e.load_fresh(e.frame(), Field::word(frame::FAULT))
    }

    /// Emits code that locks the hash table shard that `key` belongs to. If the tracer dies during the wait, the whole
    /// generated function returns, since the tracer may have held the lock.
    pub fn lock(&self, e: &Emit, shards: Shards, key: Value) -> Shard {
        self.lock_nth(e, shards, shard_index(e, shards, key))
    }

    /// Like [`Runtime::lock`], for the shard with this `index`.
    pub fn lock_nth(&self, e: &Emit, shards: Shards, index: Value) -> Shard {
        // Holding the address in a variable keeps Cranelift from computing it again at every use.
        let counters = e.variable(0);
        let locate = || {
            e.set(counters, e.add(e.mul(index, shards.counters_size), self.shared + shards.counters_start));
            e.word(counters)
        };
        let contend = || {
            e.rarely(e.test_and_set(locate()), || {
                e.when(e.eq(e.call(self.wait, &[e.word(counters), e.word(1)]), 0), || e.leave(0));
            });
        };
        e.either(e.load(self.shared, shared::SINGLE_THREADED), || e.store(locate(), counters::LOCK, 1), contend);
        Shard { private: e.add(e.mul(index, shard::SIZE), shards.private), counters: e.word(counters) }
    }

    /// Waits until the word at `lock` has been seen to be zero, without taking the lock.
    pub fn wait_until_free(&self, e: &Emit, lock: Value) {
        e.when(e.load_acquire_fresh(lock, WORD), || {
            e.call(self.wait_until_free, &[lock, e.word(1)]);
        });
    }

    pub fn unlock(&self, e: &Emit, shard: Shard) {
        e.store_release(shard.counters, counters::LOCK, 0);
    }

    /// Runs `body` while holding `lock`, which guards the `print` log, the depot of stacks or the memory arena. These
    /// locks nest inside a shard's lock or a thread's busy flag, and the arena's inside the depot's. The tracer never holds them, so the wait need not give up if the tracer dies.
    pub fn exclusively<T>(&self, e: &Emit, lock: Field, body: impl FnOnce() -> T) -> T {
        let lock = e.word(self.shared + lock.offset as u64);
        e.rarely(e.test_and_set(lock), || {
            e.call(self.wait, &[lock, e.word(0)]);
        });
        let result = body();
        e.store_release(lock, WORD, 0);
        result
    }

    pub fn log(&self, e: &Emit, word: impl Operand) {
        e.call(self.log, &[e.word(word)]);
    }

    /// Allocates `size` bytes from the free list at `list`, or from fresh memory if that is empty. The memory is not
    /// zeroed.
    pub fn allocate(&self, e: &Emit, shard: Value, list: Value, size: impl Operand) -> Value {
        let block = e.variable(e.load(list, WORD));
        e.either(
            e.word(block),
            || {
                let next = e.load(block, WORD);
                e.store(list, WORD, next);
                for offset in [0, CACHE_LINE] {
                    e.prefetch(next, offset);
                }
            },
            || e.set(block, e.call(self.bump_allocate, &[shard, e.word(size)])),
        );
        e.word(block)
    }

    /// Allocates `size` bytes, up to the length of the longest string. [`hash_table::free_block`] must be given the
    /// same size.
    pub fn allocate_block(&self, e: &Emit, shard: Value, size: impl Operand) -> Value {
        let exponent = size_class(e, size);
        self.allocate(e, shard, block_list(e, shard, exponent), e.shl(1, exponent))
    }

    /// Adds `entry`, whose hash has been set, to the table of `shard`. The table grows first if it is full.
    pub fn insert(&self, e: &Emit, shard: Value, entry: Value) {
        e.increase(shard, shard::ROOM, -1);
        e.rarely(e.less(e.load(shard, shard::ROOM), 0), || {
            e.call(self.grow, &[shard]);
        });
        push(e, bucket(e, shard, e.load(entry, entry::HASH)), entry);
    }

    /// Allocates an entry of `size` bytes, has `fill` write its contents, and adds it to the table of `shard`. Returns it,
    /// or zero if memory has run out.
    pub fn add_entry(
        &self,
        e: &Emit,
        shard: Value,
        hash: Value,
        size: impl Operand,
        fill: impl FnOnce(Value),
    ) -> Value {
        let added = self.allocate(e, shard, e.add(shard, shard::FREE_INSTANCES.offset), size);
        e.when(added, || {
            e.store(added, entry::HASH, hash);
            fill(added);
            self.insert(e, shard, added);
        });
        added
    }

    fn emit_wait(&self, e: &Emit, pause: u64, takes: bool, lock: Value, may_give_up: Value) -> Value {
        let spins = e.variable(0);
        e.repeat(|taken| {
            e.set(spins, e.add(spins, 1));
            let doublings = e.min(e.div(spins, SPINS_BETWEEN_SLEEPS * SLEEPS_OF_ONE_LENGTH), MOST_DOUBLINGS);
            let sleep = e.select(e.rem(spins, SPINS_BETWEEN_SLEEPS), 0, e.shl(FIRST_SLEEP_NANOSECONDS, doublings));
            e.call(pause, &[lock, sleep]);
            e.when(e.eq(e.load_acquire_fresh(lock, WORD), 0), || {
                if takes { e.jump_unless(e.test_and_set(lock), taken) } else { e.jump(taken) }
            });
            e.when(may_give_up, || e.when(self.tracer_is_gone(e), || e.leave(0)));
        });
        e.word(1)
    }

    /// Emits the function that bump-allocates `size` bytes from the arena, the memory that the tracer has mapped for
    /// generated code. If too little is left, it asks the tracer to map more.
    fn emit_take_from_arena(&self, e: &Emit, size: Value) -> Value {
        self.exclusively(e, shared::ARENA_LOCK, || {
            let falls_short = || {
                let left = e.sub(e.load_fresh(self.arena, arena::END), e.load_fresh(self.arena, arena::NEXT));
                e.below(left, size)
            };
            e.when(falls_short(), || {
                self.upcall(e, Upcall::GrowArena, size, 0);
            });
            let refused = falls_short();
            let memory = e.load_fresh(self.arena, arena::NEXT);
            e.increase(self.arena, arena::NEXT, e.select(refused, 0, size));
            e.select(refused, 0, memory)
        })
    }

    /// Emits the function that appends `word` to the ring buffer `ring`. If the buffer is full, it first has the tracer
    /// drain it.
    pub fn emit_log(&self, e: &Emit, ring: Ring, word: Value) -> Value {
        let written = e.load(self.shared, ring.written);
        e.rarely(e.eq(e.sub(written, e.load_acquire_fresh(self.shared, ring.read)), ring.words), || {
            e.when(e.eq(self.upcall(e, Upcall::Drain, 0, 0), 0), || e.leave(0));
        });
        e.store(e.add(e.shl(e.and(written, ring.words - 1), 3), self.shared), ring.first, word);
        e.store_release(self.shared, ring.written, e.add(written, 1));
        e.word(0)
    }

    fn emit_cached_upcall(&self, e: &Emit, upcall: Value, key: Value) -> Value {
        e.count_up(shared::ANSWER_PROBES, |probe| {
            let pair = self.answer_pair(e, key, probe);
            e.when(e.eq(e.load_acquire_fresh(pair, shared::ANSWERS), key), || {
                let answer = e.load_acquire_fresh(pair, shared::ANSWERS.nth(1));
                e.when(answer, || e.leave(answer));
            });
        });
        self.upcall_by_number(e, upcall, key, e.word(0))
    }
}
