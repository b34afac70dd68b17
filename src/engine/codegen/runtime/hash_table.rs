//! Chained hash tables and free lists, in generated code. The caller holds the lock of the shard that it passes.

use crate::engine::codegen::emit::{Emit, Operand, Value};
use crate::engine::layout::field::WORD;
use crate::engine::layout::table::{HASH_MULTIPLIER, NEIGHBOURS, SHARD_BITS, Shards, entry, shard};

/// Each shard of a hash table has its own bump allocator, which is refilled from the common arena this many bytes at a
/// time.
const SHARD_CHUNK: u64 = 16 << 10;
const FIRST_BUCKET_BITS: u64 = 8;
/// A table with fewer buckets than this stays at most a quarter full, because each step along a chain is a mispredicted
/// branch. A larger table stays at most half full.
const SPARSE_BUCKETS: u64 = 1 << 14;

/// The number of the shard for the key `address`. Addresses within a mebibyte share a shard. Each thread has its own
/// stack and its own part of the heap, so threads that create and end their own objects seldom meet at a lock.
pub fn shard_index(e: &Emit, shards: Shards, address: Value) -> Value {
    const NEARBY: u32 = 20;
    e.and(e.xor(e.shr(address, NEARBY), e.shr(address, NEARBY + SHARD_BITS)), shards.count - 1)
}

/// Reduces the 64-bit `hash` to the 32 bits that choose a bucket. The low [`NEIGHBOURS`] bits are cleared, since they
/// are reserved for placing nearby addresses in adjacent buckets.
pub fn bucket_hash(e: &Emit, hash: Value) -> Value {
    e.and(e.shr(hash, 32), !NEIGHBOURS)
}

/// A bucket hash under which nearby addresses get nearby buckets. That saves cache misses, at the price of more
/// collisions.
pub fn locality_hash(e: &Emit, address: Value) -> Value {
    const ALIGNMENT: u32 = 4;
    let rest = hash_words(e, [e.and(address, !(NEIGHBOURS << ALIGNMENT))]);
    e.or(bucket_hash(e, rest), e.and(e.shr(address, ALIGNMENT), NEIGHBOURS))
}

pub fn bucket_index(e: &Emit, bucket_hash: Value, shift: Value) -> Value {
    e.xor(e.shr(bucket_hash, shift), e.and(bucket_hash, NEIGHBOURS))
}

/// Whether this `shard` of a hash table has fewer than [`SPARSE_BUCKETS`] buckets. It then has few entries, so padding
/// them to whole cache lines wastes little memory.
pub fn is_small(e: &Emit, shard: Value) -> Value {
    e.above(e.load(shard, shard::SHIFT), 32 - SPARSE_BUCKETS.ilog2())
}

pub fn hash_words(e: &Emit, words: impl IntoIterator<Item = Value>) -> Value {
    let mut words = words.into_iter();
    let first = words.next().map_or_else(|| e.word(0), |word| e.mul(word, HASH_MULTIPLIER));
    words.fold(first, |hash, word| mix(e, hash, word))
}

/// The hash of a sequence of words, from the `hash` of all but the last, and that last `word`.
pub fn mix(e: &Emit, hash: Value, word: Value) -> Value {
    e.mul(e.xor(e.rotate(hash, 29), word), HASH_MULTIPLIER)
}

/// The address of the bucket for `bucket_hash`. A bucket is the pointer to the first entry of a chain.
pub fn bucket(e: &Emit, shard: Value, bucket_hash: Value) -> Value {
    e.add(e.load(shard, shard::BUCKETS), e.shl(bucket_index(e, bucket_hash, e.load(shard, shard::SHIFT)), 3))
}

/// The entry with this `bucket_hash` in the table of `shard` that `is_wanted`, or zero.
///
/// This needs no lock, but may then miss an entry while the table changes. The loads are ordered as in the fast path of
/// a step. The memory of an entry must never be reused for anything but another entry of the table.
pub fn find_unlocked(e: &Emit, shard: Value, bucket_hash: Value, is_wanted: impl FnOnce(Value) -> Value) -> Value {
    let shift = e.load_acquire_fresh(shard, shard::SHIFT);
    let buckets = e.load_acquire_fresh(shard, shard::BUCKETS);
    let first = e.load_acquire_fresh(e.add(buckets, e.shl(e.shr(bucket_hash, shift), 3)), WORD);
    let entry = e.variable(e.select(e.eq(e.load_acquire_fresh(shard, shard::BUCKETS), buckets), first, 0));
    e.repeat(|done| {
        e.jump_unless(e.word(entry), done);
        e.jump_if(is_wanted(e.word(entry)), done);
        e.set(entry, e.load_acquire_fresh(entry, entry::NEXT));
    });
    e.word(entry)
}

/// Takes `entry` out of the table of `shard`, and keeps its memory for `Runtime::add_entry`.
pub fn free_entry(e: &Emit, shard: Value, entry: Value) {
    remove_entry(e, shard, entry);
    push(e, e.add(shard, shard::FREE_INSTANCES.offset), entry);
}

/// Takes `entry`, which must be in the table of `shard`, out of it.
pub fn remove_entry(e: &Emit, shard: Value, entry: Value) {
    let link = e.variable(bucket(e, shard, e.load(entry, entry::HASH)));
    e.repeat(|found| {
        let next = e.load(link, entry::NEXT);
        e.jump_if(e.eq(next, entry), found);
        e.set(link, next);
    });
    unlink(e, shard, e.word(link), entry);
}

/// Takes `entry` out of its chain, given the address `link` of the pointer to it.
pub fn unlink(e: &Emit, shard: Value, link: Value, entry: Value) {
    e.store_release(link, entry::NEXT, e.load(entry, entry::NEXT));
    e.increase(shard, shard::ROOM, 1);
}

/// Puts `node`, whose first word is its link, at the front of the list whose head is at `list`.
pub fn push(e: &Emit, list: Value, node: Value) {
    // Other threads walk hash chains without the lock, and may already be at `node` or reach it through `list`. So both
    // stores are releases, and the link is written first.
    e.store_release(node, WORD, e.load(list, WORD));
    e.store_release(list, WORD, node);
}

pub fn free_block(e: &Emit, shard: Value, block: Value, size: impl Operand) {
    push(e, block_list(e, shard, size_class(e, size)), block);
}

/// The exponent of the smallest power of two that is at least 16 and at least `size`, which must not be zero.
pub(super) fn size_class(e: &Emit, size: impl Operand) -> Value {
    e.sub(64, e.leading_zeros(e.or(e.sub(size, 1), 15)))
}

pub(super) fn block_list(e: &Emit, shard: Value, exponent: Value) -> Value {
    e.add(e.add(shard, shard::FREE_BLOCKS.offset), e.shl(exponent, 3))
}

/// Emits the bump allocator of a hash table's `shard`, which returns `size` bytes. `take` is the address of the
/// function that gets memory from the common arena, for a refill or for a large block.
pub(super) fn emit_bump_allocate(e: &Emit, take: u64, shard: Value, size: Value) -> Value {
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

/// Emits the function that rehashes a hash table's `shard` into a larger array of buckets. `take` is the address of the
/// function that allocates the array.
pub(super) fn emit_grow(e: &Emit, take: u64, shard: Value) -> Value {
    let old_buckets = e.load(shard, shard::BUCKETS);
    let old_shift = e.load(shard, shard::SHIFT);
    let shift = e.min(e.sub(old_shift, 1), 32 - FIRST_BUCKET_BITS);
    let count_of = |shift| e.shr(1u64 << 32, shift);
    let capacity = |count| e.select(e.below(count, SPARSE_BUCKETS), e.shr(count, 2), e.shr(count, 1));
    let buckets = e.call(take, &[e.shl(count_of(shift), 3)]);
    e.when(e.eq(buckets, 0), || e.leave(0));
    // A lock-free reader loads `SHIFT` before `BUCKETS`, the opposite of this order, so it never indexes the old,
    // smaller array with the new shift.
    e.store_release(shard, shard::BUCKETS, buckets);
    e.store_release(shard, shard::SHIFT, shift);
    e.increase(shard, shard::ROOM, e.sub(capacity(count_of(shift)), capacity(count_of(old_shift))));
    e.count_up(count_of(old_shift), |index| {
        let first = e.load(e.add(old_buckets, e.shl(index, 3)), WORD);
        e.walk(first, entry::NEXT, |entry| push(e, bucket(e, shard, e.load(entry, entry::HASH)), entry));
    });
    // The old array of buckets is reused as the chunk from which entries are allocated.
    let old_size = e.shl(count_of(old_shift), 3);
    e.when(e.above(old_size, SHARD_CHUNK), || {
        e.store(shard, shard::CHUNK_NEXT, old_buckets);
        e.store(shard, shard::CHUNK_END, e.add(old_buckets, old_size));
    });
    e.word(0)
}
