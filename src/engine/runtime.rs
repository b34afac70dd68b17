//! The functions that all generated code shares: locks, memory, hash tables, the log and questions to the agent.
//!
//! None of them calls into the program or its C library. When memory runs out they give zero; by then the agent has
//! stopped listening, so a caller need only keep its data structures whole.

use anyhow::Result;

use super::emit::{Emit, Field, Operand, Value, WORD};
use super::image::{Image, Machine};
use super::layout::{
    Ask, CACHE_LINE, HASH_MULTIPLIER, NEIGHBOURS, SHARD_BITS, Shards, arena, entry, shard, shared, tally,
};
use super::tape::Tape;
use crate::target::probe::{self, frame};

const SHARD_CHUNK: u64 = 16 << 10;
const FIRST_BUCKET_BITS: u64 = 8;
/// A table with fewer buckets stays a quarter full at most, because a walk along a chain is a mispredicted branch.
/// A larger one stays half full.
const SPARSE_BUCKETS: u64 = 1 << 14;
const SPINS_BETWEEN_NAPS: u64 = 64;
/// Naps grow, or thousands of waiting threads would keep the one that holds the lock from running. They grow slowly, or
/// a thread that keeps retaking the lock would starve the others.
const FIRST_NAP_NANOSECONDS: u64 = 20_000;
const NAPS_OF_ONE_LENGTH: u64 = 8;
const MOST_DOUBLINGS: u64 = 10;

/// Where generated code runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residence {
    /// In the program, whose memory it reads directly.
    Target,
    /// In the agent, which reads the program's memory for it.
    Agent,
}

/// The addresses of the shared functions and data.
#[derive(Clone, Copy, Debug)]
pub struct Runtime {
    pub residence: Residence,
    pub shared: u64,
    pub arena: u64,
    /// `(ask, first, second, frame) -> answer`
    agent: u64,
    /// `(lock, may_give_up) -> taken`
    wait: u64,
    /// The same, but it leaves the lock free.
    outwait: u64,
    /// `(shard, size) -> memory`
    carve: u64,
    /// `(shard)`
    grow: u64,
    /// `(word)`, with the log's lock held.
    pub log: u64,
    /// `(ask, key) -> answer`
    recall: u64,
    /// Only while a recording is made.
    pub tape: Option<Tape>,
}

/// Words on their way to the agent, in shared memory. A step that finds no room waits for the agent to make some.
#[derive(Clone, Copy, Debug)]
pub struct Ring {
    pub written: Field,
    pub read: Field,
    pub first: Field,
    /// A power of two.
    pub words: usize,
}

impl Ring {
    pub const LOG: Ring =
        Ring { written: shared::LOG_WRITTEN, read: shared::LOG_READ, first: shared::LOG, words: shared::LOG_WORDS };
}

/// A shard, in generated code.
#[derive(Clone, Copy)]
pub struct Shard {
    pub private: Value,
    pub tally: Value,
}

impl Runtime {
    pub fn install(
        image: &mut Image,
        machine: &dyn Machine,
        residence: Residence,
        shared: u64,
        agent: u64,
    ) -> Result<Self> {
        let arena = image.reserve(machine, 16)?;
        let mut runtime = Runtime {
            residence,
            shared,
            arena,
            agent,
            wait: 0,
            outwait: 0,
            carve: 0,
            grow: 0,
            log: 0,
            recall: 0,
            tape: None,
        };
        let pause = image.install_bytes(machine, &probe::pause_stub(shared + shared::MAY_SYSCALL.offset as u64)?)?;
        let mut wait =
            |takes| image.helper(machine, 2, |e, given| runtime.emit_wait(e, pause, takes, given[0], given[1]));
        (runtime.wait, runtime.outwait) = (wait(true)?, wait(false)?);
        let take = image.helper(machine, 1, |e, given| runtime.emit_take(e, given[0]))?;
        runtime.carve = image.helper(machine, 2, |e, given| emit_carve(e, take, given[0], given[1]))?;
        runtime.grow = image.helper(machine, 1, |e, given| emit_grow(e, take, given[0]))?;
        runtime.log = image.helper(machine, 1, |e, given| runtime.emit_log(e, Ring::LOG, given[0]))?;
        runtime.recall = image.helper(machine, 2, |e, given| runtime.emit_recall(e, given[0], given[1]))?;
        Ok(runtime)
    }

    pub fn ask(&self, e: &Emit, ask: Ask, first: impl Operand, second: impl Operand) -> Value {
        self.ask_number(e, e.word(ask as u64), e.word(first), e.word(second))
    }

    fn ask_number(&self, e: &Emit, ask: Value, first: Value, second: Value) -> Value {
        e.call(self.agent, &[ask, first, second, e.frame()])
    }

    /// The agent's answer about a key, which it is asked for only once.
    pub fn recall(&self, e: &Emit, ask: Ask, key: Value) -> Value {
        e.call(self.recall, &[e.word(ask as u64), key])
    }

    fn agent_is_gone(&self, e: &Emit) -> Value {
        e.and(e.load_fresh(self.shared, shared::ALIVE), shared::AGENT_GONE)
    }

    /// Starts a step: with no agent to catch a fault or hear of a violation, it does nothing.
    pub fn begin(&self, e: &Emit) {
        e.rarely(e.and(e.load(self.shared, shared::ALIVE), shared::AGENT_GONE), || e.leave(0));
    }

    pub fn clear_fault(&self, e: &Emit) {
        e.store(e.frame(), Field::word(frame::FAULT), 0);
    }

    pub fn faulted(&self, e: &Emit) -> Value {
        e.load_fresh(e.frame(), Field::word(frame::FAULT))
    }

    /// Locks the shard that a key belongs to. Leaves the function if the agent is gone, since it may have held the lock.
    pub fn lock(&self, e: &Emit, shards: Shards, key: Value) -> Shard {
        let index = shard_index(e, shards, key);
        // As a variable, the address is worked out once, and not again wherever it is used.
        let tally = e.variable(0);
        let locate = || {
            e.set(tally, e.add(e.mul(index, shards.tally_size), self.shared + shards.tallies));
            e.word(tally)
        };
        let contend = || {
            e.rarely(e.test_and_set(locate()), || {
                e.when(e.eq(e.call(self.wait, &[e.word(tally), e.word(1)]), 0), || e.leave(0));
            });
        };
        e.either(e.load(self.shared, shared::SOLITARY), || e.store(locate(), tally::LOCK, 1), contend);
        Shard { private: e.add(e.mul(index, shard::SIZE), shards.private), tally: e.word(tally) }
    }

    /// Waits until a lock has been seen free, without taking it.
    pub fn outwait(&self, e: &Emit, lock: Value) {
        e.when(e.load_fresh(lock, WORD), || _ = e.call(self.outwait, &[lock, e.word(1)]));
    }

    pub fn unlock(&self, e: &Emit, shard: Shard) {
        e.store(shard.tally, tally::LOCK, 0);
    }

    /// Runs `body` under one of the locks that are taken inside a shard's, and that the agent never holds.
    pub fn exclusively<T>(&self, e: &Emit, lock: Field, body: impl FnOnce() -> T) -> T {
        let lock = e.word(self.shared + lock.offset as u64);
        e.rarely(e.test_and_set(lock), || _ = e.call(self.wait, &[lock, e.word(0)]));
        let result = body();
        e.store(lock, WORD, 0);
        result
    }

    pub fn log(&self, e: &Emit, word: impl Operand) {
        e.call(self.log, &[e.word(word)]);
    }

    /// Memory from the free list at `list`, else fresh memory. It is not zeroed.
    pub fn allocate(&self, e: &Emit, shard: Value, list: Value, size: impl Operand) -> Value {
        let block = e.variable(e.load(list, WORD));
        e.either(
            e.word(block),
            || {
                let next = e.load(block, WORD);
                e.store(list, WORD, next);
                [0, CACHE_LINE].into_iter().for_each(|offset| e.prefetch(next, offset));
            },
            || e.set(block, e.call(self.carve, &[shard, e.word(size)])),
        );
        e.word(block)
    }

    /// Memory of any size up to that of the longest string, to be freed by [`free_block`] with the same size.
    pub fn allocate_block(&self, e: &Emit, shard: Value, size: impl Operand) -> Value {
        let exponent = size_class(e, size);
        self.allocate(e, shard, block_list(e, shard, exponent), e.shl(1, exponent))
    }

    /// Adds an entry whose hash has been set.
    pub fn insert(&self, e: &Emit, shard: Value, entry: Value) {
        e.increase(shard, shard::ROOM, -1);
        e.rarely(e.less(e.load(shard, shard::ROOM), 0), || _ = e.call(self.grow, &[shard]));
        push(e, bucket(e, shard, e.load(entry, entry::HASH)), entry);
    }

    fn emit_wait(&self, e: &Emit, pause: u64, takes: bool, lock: Value, may_give_up: Value) -> Value {
        let spins = e.variable(0);
        e.repeat(|taken| {
            e.set(spins, e.add(spins, 1));
            let doublings = e.min(e.div(spins, SPINS_BETWEEN_NAPS * NAPS_OF_ONE_LENGTH), MOST_DOUBLINGS);
            let nap = e.select(e.rem(spins, SPINS_BETWEEN_NAPS), 0, e.shl(FIRST_NAP_NANOSECONDS, doublings));
            e.call(pause, &[lock, nap]);
            e.when(e.eq(e.load_fresh(lock, WORD), 0), || {
                if takes { e.jump_unless(e.test_and_set(lock), taken) } else { e.jump(taken) }
            });
            e.when(may_give_up, || e.when(self.agent_is_gone(e), || e.leave(0)));
        });
        e.word(1)
    }

    fn emit_take(&self, e: &Emit, size: Value) -> Value {
        self.exclusively(e, shared::ARENA_LOCK, || {
            let falls_short = || {
                let left = e.sub(e.load_fresh(self.arena, arena::END), e.load_fresh(self.arena, arena::NEXT));
                e.below(left, size)
            };
            e.when(falls_short(), || _ = self.ask(e, Ask::Memory, size, 0));
            let refused = falls_short();
            let memory = e.load_fresh(self.arena, arena::NEXT);
            e.increase(self.arena, arena::NEXT, e.select(refused, 0, size));
            e.select(refused, 0, memory)
        })
    }

    pub fn emit_log(&self, e: &Emit, ring: Ring, word: Value) -> Value {
        let written = e.load(self.shared, ring.written);
        e.rarely(e.eq(e.sub(written, e.load_fresh(self.shared, ring.read)), ring.words), || {
            e.when(e.eq(self.ask(e, Ask::Drain, 0, 0), 0), || e.leave(0));
        });
        e.store(e.add(e.shl(e.and(written, ring.words - 1), 3), self.shared), ring.first, word);
        e.store(self.shared, ring.written, e.add(written, 1));
        e.word(0)
    }

    fn emit_recall(&self, e: &Emit, ask: Value, key: Value) -> Value {
        let first = e.shr(e.mul(key, HASH_MULTIPLIER), 64 - shared::ANSWER_BITS);
        e.count_up(shared::ANSWER_PROBES, |probe| {
            let pair = e.add(e.shl(e.add(first, probe), 4), self.shared);
            e.when(e.eq(e.load_fresh(pair, shared::ANSWERS), key), || {
                let answer = e.load_fresh(pair, shared::ANSWERS.nth(1));
                e.when(answer, || e.leave(answer));
            });
        });
        self.ask_number(e, ask, key, e.word(0))
    }
}

/// Addresses within a mebibyte share a shard. Each thread has its own stack and its own part of the heap, so threads
/// that create and end their own objects seldom meet at a lock.
pub fn shard_index(e: &Emit, shards: Shards, address: Value) -> Value {
    const NEARBY: u32 = 20;
    e.and(e.xor(e.shr(address, NEARBY), e.shr(address, NEARBY + SHARD_BITS)), shards.count - 1)
}

/// The part of a 64-bit hash that chooses a bucket. It leaves the [`NEIGHBOURS`] bits clear.
pub fn bucket_hash(e: &Emit, hash: Value) -> Value {
    e.and(e.shr(hash, 32), !NEIGHBOURS)
}

/// A bucket hash that gives blocks that lie close together buckets that do too, at the price of more collisions.
pub fn neighbourly_hash(e: &Emit, address: Value) -> Value {
    const ALIGNMENT: u32 = 4;
    let rest = hash_words(e, [e.and(address, !(NEIGHBOURS << ALIGNMENT))]);
    e.or(bucket_hash(e, rest), e.and(e.shr(address, ALIGNMENT), NEIGHBOURS))
}

pub fn bucket_index(e: &Emit, bucket_hash: Value, shift: Value) -> Value {
    e.xor(e.shr(bucket_hash, shift), e.and(bucket_hash, NEIGHBOURS))
}

/// Whether a table is still so small that it spends memory on speed.
pub fn is_small(e: &Emit, shard: Value) -> Value {
    e.above(e.load(shard, shard::SHIFT), 32 - SPARSE_BUCKETS.ilog2())
}

pub fn hash_words(e: &Emit, words: impl IntoIterator<Item = Value>) -> Value {
    let mix = |hash, word| e.mul(e.xor(e.rotate(hash, 29), word), HASH_MULTIPLIER);
    let mut words = words.into_iter();
    let first = words.next().map_or_else(|| e.word(0), |word| e.mul(word, HASH_MULTIPLIER));
    words.fold(first, mix)
}

/// The address of the pointer to a bucket's first entry.
pub fn bucket(e: &Emit, shard: Value, bucket_hash: Value) -> Value {
    e.add(e.load(shard, shard::BUCKETS), e.shl(bucket_index(e, bucket_hash, e.load(shard, shard::SHIFT)), 3))
}

/// Takes an entry out of the table that it is in.
pub fn remove(e: &Emit, shard: Value, entry: Value) {
    let link = e.variable(bucket(e, shard, e.load(entry, entry::HASH)));
    e.repeat(|found| {
        let next = e.load(link, entry::NEXT);
        e.jump_if(e.eq(next, entry), found);
        e.set(link, next);
    });
    unlink(e, shard, e.word(link), entry);
}

/// Takes out the entry that `link` points to.
pub fn unlink(e: &Emit, shard: Value, link: Value, entry: Value) {
    e.store(link, entry::NEXT, e.load(entry, entry::NEXT));
    e.increase(shard, shard::ROOM, 1);
}

/// Puts a node, whose first word is its link, at the front of a list.
pub fn push(e: &Emit, list: Value, node: Value) {
    e.store(node, WORD, e.load(list, WORD));
    e.store(list, WORD, node);
}

pub fn free_block(e: &Emit, shard: Value, block: Value, size: impl Operand) {
    push(e, block_list(e, shard, size_class(e, size)), block);
}

/// The exponent of the least power of two, from 16 up, that holds a size above zero.
fn size_class(e: &Emit, size: impl Operand) -> Value {
    e.sub(64, e.leading_zeros(e.or(e.sub(size, 1), 15)))
}

fn block_list(e: &Emit, shard: Value, exponent: Value) -> Value {
    e.add(e.add(shard, shard::FREE_BLOCKS.offset), e.shl(exponent, 3))
}

fn emit_carve(e: &Emit, take: u64, shard: Value, size: Value) -> Value {
    e.rarely(e.above(size, SHARD_CHUNK / 4), || e.leave(e.call(take, &[size])));
    e.rarely(e.below(e.sub(e.load(shard, shard::CHUNK_END), e.load(shard, shard::CHUNK_NEXT)), size), || {
        let chunk = e.call(take, &[e.word(SHARD_CHUNK)]);
        e.when(e.eq(chunk, 0), || e.leave(0));
        e.store(shard, shard::CHUNK_NEXT, chunk);
        e.store(shard, shard::CHUNK_END, e.add(chunk, SHARD_CHUNK));
    });
    let memory = e.load(shard, shard::CHUNK_NEXT);
    e.increase(shard, shard::CHUNK_NEXT, size);
    memory
}

fn emit_grow(e: &Emit, take: u64, shard: Value) -> Value {
    let (old_buckets, old_shift) = (e.load(shard, shard::BUCKETS), e.load(shard, shard::SHIFT));
    let shift = e.min(e.sub(old_shift, 1), 32 - FIRST_BUCKET_BITS);
    let count_of = |shift| e.shr(1u64 << 32, shift);
    let capacity = |count| e.select(e.below(count, SPARSE_BUCKETS), e.shr(count, 2), e.shr(count, 1));
    let buckets = e.call(take, &[e.shl(count_of(shift), 3)]);
    e.when(e.eq(buckets, 0), || e.leave(0));
    e.store(shard, shard::BUCKETS, buckets);
    e.store(shard, shard::SHIFT, shift);
    e.increase(shard, shard::ROOM, e.sub(capacity(count_of(shift)), capacity(count_of(old_shift))));
    e.count_up(count_of(old_shift), |index| {
        let first = e.load(e.add(old_buckets, e.shl(index, 3)), WORD);
        e.walk(first, entry::NEXT, |entry| push(e, bucket(e, shard, e.load(entry, entry::HASH)), entry));
    });
    // The old buckets become the chunk that entries are carved from.
    let old_size = e.shl(count_of(old_shift), 3);
    e.when(e.above(old_size, SHARD_CHUNK), || {
        e.store(shard, shard::CHUNK_NEXT, old_buckets);
        e.store(shard, shard::CHUNK_END, e.add(old_buckets, old_size));
    });
    e.word(0)
}
