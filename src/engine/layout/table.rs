//! The hash tables that hold instances and call records.
//!
//! A table is split into *shards*, each with its own lock, buckets and allocator, so that threads seldom contend.

use super::field::Field;
use super::order::OrderStorage;
use super::time::TimerStorage;

/// The layout of a lock and its counters in the memory shared with the tracer. Each shard of a hash table has such a
/// set, and so does each thread slot, which one thread updates without a lock. A property's totals are the sums over
/// all sets.
pub mod counters {
    use super::Field;

    /// Nonzero while the shard is locked.
    pub const LOCK: Field = Field::word(0);
    /// A per-thread set of counters needs no lock, so its first word is a flag instead: nonzero while its thread is on
    /// the lock-free fast path. Only that thread writes it.
    pub const BUSY: Field = LOCK;
    pub const EVENTS: Field = Field::word(8);
    /// The number of monitored objects that this process has left in a non-accepting state, such as files not closed
    /// yet.
    pub const PENDING: Field = Field::word(16);
    /// In a per-thread set of counters: the thread pointer of the thread that has claimed the set, plus one. Zero if no
    /// thread has.
    pub const THREAD: Field = Field::word(24);
    /// In a shard's set of counters: the complement of the earliest deadline among its timers, so zero if it has none.
    pub const DUE: Field = THREAD;
    /// In a per-thread set of counters: the address of the instance that last took a transition on that thread, so that
    /// the report of a crash can show it.
    pub const LATEST: Field = Field::word(32);
    /// The number of events to subtract from this automaton's count. A property can be compiled to several automata,
    /// and an event that two of them see must count once in its reported total: see
    /// `lang::ir::Property::counts_events_on`.
    pub const UNCOUNTED: Field = Field::word(40);
    /// An array with the number of monitored objects in each state. It is followed by the hit counters of the state
    /// machine's edges, if those are counted, and then by a byte for each event, which is set once it has been seen.
    pub const POPULATION: Field = Field::word(48);
}

/// The part of a shard that is in the target's private memory, and not shared with the tracer: a chained hash table,
/// and the allocator of its entries.
pub mod shard {
    use super::Field;

    /// The address of the array of buckets.
    pub const BUCKETS: Field = Field::word(0);
    /// The shift that turns a 32-bit hash into the index of a bucket: `32 - log2(number of buckets)`.
    pub const SHIFT: Field = Field::word(8);
    /// The number of entries that can still be added before the table grows.
    pub const ROOM: Field = Field::word(16);
    /// A logical clock that ticks whenever a monitored object's state is cloned under a longer key, as from `(table)`
    /// to `(table, iterator)`. The clone is stamped with it, so that clones can be ordered by creation.
    pub const CLOCK: Field = Field::word(24);
    /// With `CHUNK_END`, the bounds of the memory from which new entries are bump-allocated.
    pub const CHUNK_NEXT: Field = Field::word(32);
    pub const CHUNK_END: Field = Field::word(40);
    pub const FREE_INSTANCES: Field = Field::word(48);
    pub const FREE_NODES: Field = Field::word(56);
    /// An array of free lists, one for the blocks of each power of two, indexed by the exponent.
    pub const FREE_BLOCKS: Field = Field::word(64);
    /// The offset in a shard of the area where generated code describes a violation for the tracer. [`super::finding`]
    /// has its fields.
    pub const FINDING: i32 = 256;
    /// The size of a shard. It is not a power of two, so that the shards' first lines fall into different cache sets.
    pub const SIZE: u64 = 832;
}

/// The layout of a *finding*: the description of a violation, which generated code writes to its locked shard of the
/// hash table before it calls the tracer.
pub mod finding {
    use super::Field;

    /// The address of the instance that violated the property. It is zero if the event's key could not be evaluated,
    /// since no instance can then be found.
    pub const INSTANCE: Field = Field::word(super::shard::FINDING);
    /// Identifies the guard or other expression that led to the violation, as the index of its `CauseDescriptor`.
    pub const CAUSE: Field = INSTANCE.nth(1);
    /// If the violation is that an expression could not be evaluated, the error code, such as `tag::UNREADABLE`.
    /// Otherwise zero.
    pub const FAILURE: Field = INSTANCE.nth(2);
    /// The operand of the evaluation error in `FAILURE`, such as the address that could not be read.
    pub const DETAIL: Field = INSTANCE.nth(3);
    /// The values of the subexpressions that the violation report shows, each as two words: its payload and its type
    /// tag.
    pub const NOTES: Field = INSTANCE.nth(4);
    /// For a cycle, which has no notes, the number of its edges.
    pub const CYCLE_LENGTH: Field = NOTES;
    /// The hashes by which a step would recognise another copy of this violation. The first is zero if it would not.
    pub const COARSE_SIGNATURE: Field = NOTES.nth(2 * super::MAX_NOTES);
    pub const FINE_SIGNATURE: Field = COARSE_SIGNATURE.nth(1);
    /// The headers of the moves in the former life of the instance's key, or zeros.
    pub const FORMER_LIFE: Field = FINE_SIGNATURE.nth(1);
    /// If the violated state has a message, a word for each parameter of the event: the string that it is, or else zero.
    /// The history has only the start of a string.
    pub const STRINGS: Field = FORMER_LIFE.nth(crate::engine::layout::findings::former_life::MOVE_COUNT);
    const _: () = assert!(STRINGS.nth(crate::lang::MAX_PARAMETERS).offset as u64 <= super::shard::SIZE);
}

/// The greatest number of subexpressions whose values a report shows for one expression.
pub const MAX_NOTES: usize = 18;

/// The header of an entry in the engine's hash tables. An entry is an instance (one monitored object's state), a node
/// of a secondary index over instances, or the record of a call in progress. A call record has only `NEXT` and `HASH`
/// of these fields.
///
/// ```text
/// 0       8      12         16                          24
/// | NEXT  | HASH | IDENTITY | fields of `instance`      | KEYS ...
/// ```
pub mod entry {
    use super::Field;

    pub const NEXT: Field = Field::word(0);
    pub const HASH: Field = Field { offset: 8, bytes: 4 };
    /// Describes the composite key in [`KEYS`], and is compared as part of it. Each of the three low bytes has a bit
    /// for each part of the key, which is a name in the property's `slice on` clause.
    ///
    /// ```text
    ///  31      24 23          16 15         8 7          0
    /// | CLASS    | FLOAT_KEYS   | TEXT_KEYS  | DOMAIN     |
    /// ```
    ///
    /// `DOMAIN` says which parts are present, and the next two bytes which are strings or floats. `CLASS` is zero in a
    /// monitored object's entry. In an entry of a secondary index, it is one plus the number of the kind of event that
    /// searches that index.
    pub const IDENTITY: Field = Field { offset: 12, bytes: 4 };
    /// The lowest byte of [`IDENTITY`]: a bit mask of the property's keys for which this entry has a value.
    pub const DOMAIN: Field = Field { offset: 12, bytes: 1 };
    /// The values that identify the monitored object: a word for each name in the property's `slice on` clause, which
    /// is zero if the entry has no value for it.
    pub const KEYS: Field = Field::word(24);

    pub const TEXT_KEYS: u32 = 8;
    pub const FLOAT_KEYS: u32 = 16;
    pub const CLASS: u32 = 24;
}

/// The fixed fields of an instance, the state that is kept for one monitored object. They lie between
/// [`entry::IDENTITY`] and [`entry::KEYS`]. `InstanceLayout` has the fields after the keys, which depend on the
/// property.
pub mod instance {
    use super::Field;

    pub const STATE: Field = Field { offset: 16, bytes: 1 };
    /// The value of [`STATE`] after a violation. The instance stays in the table so that it is not reported again.
    pub const SILENT: u8 = 255;
    /// Nonzero once the monitored object has left the initial state. After attaching to a running process, a violation
    /// in the initial state may only mean that earlier events were missed. Once this is set, violations are no longer
    /// excused in that way.
    pub const LEFT_INITIAL: Field = Field { offset: 17, bytes: 1 };
    /// The write position in the instance's history. A `position` past the last entry stands for 1, because the first
    /// entry is never overwritten.
    ///
    /// ```text
    ///     7      6        0
    /// | WRAPPED | position |
    /// ```
    pub const CURSOR: Field = Field { offset: 18, bytes: 1 };
    /// The bit of [`CURSOR`] that is set once the ring buffer of recent transitions has begun to overwrite its oldest
    /// entries.
    pub const WRAPPED: u8 = 0x80;
    /// For biased locking: one plus the slot number of the thread that may update this instance without a lock. Zero if
    /// the shard's lock guards the instance.
    pub const OWNER: Field = Field { offset: 19, bytes: 1 };
    /// The fork depth (`shared::GENERATION`) of the process that last put the instance in a non-accepting state. Only
    /// that process reports it as unfinished at the end, so a child is not blamed for what it inherited.
    pub const GENERATION: Field = Field { offset: 20, bytes: 2 };
    /// Says which integer keys a report prints as negative numbers, and which as addresses. Each byte has a bit for
    /// each key.
    ///
    /// ```text
    ///  15            8 7               0
    /// | NEGATIVE_KEYS | keys that are addresses |
    /// ```
    pub const KEY_FORMATS: Field = Field { offset: 22, bytes: 2 };
    pub const NEGATIVE_KEYS: u32 = 8;
    /// In an entry of a secondary index: the head of the list of monitored objects that share a partial key, such as
    /// all iterators of one table. It overlays the state and the flags of an object's own entry.
    pub const FIRST: Field = Field::word(16);
}

pub const THREAD_SLOT_BITS: u32 = 7;
/// The number of per-thread sets of counters that each property has for biased locking. A thread claims the one that
/// its thread pointer hashes to.
pub const THREAD_SLOTS: u64 = 1 << THREAD_SLOT_BITS;
pub const CACHE_LINE: u64 = 64;

/// The base-2 logarithm of the number of words in [`Storage::tombstones`], the hash table that remembers the keys of
/// objects that have ended.
pub const TOMBSTONE_BITS: u32 = 18;
/// The number of words in [`Storage::excuses`], the cache of violations that the tracer has dismissed as possibly due
/// to events missed before an attach.
pub const EXCUSES: u64 = 256;

/// The low bits of a hash that are XORed into the bucket index. `locality_hash` fills them from the address, so that
/// nearby objects get nearby buckets. The ordinary hash leaves them zero.
pub const NEIGHBOURS: u64 = 0xFF;
pub const SHARD_BITS: u32 = 6;
/// The multiplier of Fibonacci hashing: 2^64 divided by the golden ratio.
pub const HASH_MULTIPLIER: u64 = 0x9E37_79B9_7F4A_7C15;

/// Hashes `thread_pointer` to the index of the per-thread set of counters that its thread uses. In single-threaded
/// mode, set 0 is used instead.
pub fn thread_slot_of(thread_pointer: u64) -> u64 {
    thread_pointer.wrapping_mul(HASH_MULTIPLIER) >> (64 - THREAD_SLOT_BITS)
}

/// Where the separately locked shards of one hash table are in memory, along with their counters and the per-thread
/// counters.
#[derive(Clone, Copy, Debug)]
pub struct Shards {
    pub count: u64,
    /// The number of per-thread sets of counters. They follow the shards' sets in shared memory.
    pub thread_slots: u64,
    /// The address of the array of shards, with their buckets and allocators. It is in private memory, which the tracer
    /// does not map.
    pub private: u64,
    /// The offset of the first shard's counters in the shared memory.
    pub counters_start: u64,
    pub counters_size: u64,
}

impl Shards {
    /// Locates every copy of the counter `field`, as indices of words in the shared memory: first each shard's copy,
    /// then the per-thread ones.
    pub fn words(self, field: Field) -> impl Iterator<Item = usize> {
        let offsets = (0..self.count + self.thread_slots)
            .map(move |counters| self.counters_start + counters * self.counters_size);
        offsets.map(move |offset| (offset + field.offset as u64) as usize / 8)
    }

    pub fn shard_words(self, field: Field) -> impl Iterator<Item = usize> {
        self.words(field).take(self.count as usize)
    }

    pub fn thread_slot_words(self, field: Field) -> impl Iterator<Item = usize> {
        self.words(field).skip(self.count as usize)
    }
}

/// The addresses of one property's run-time data, such as its hash table of instances, in the address space where its
/// generated code runs.
#[derive(Clone, Copy, Debug)]
pub struct Storage {
    /// The index of this property's monitor in the engine's list. Generated code passes it to the tracer to say which
    /// property is calling.
    pub number: usize,
    pub shards: Shards,
    /// The address of a constant instance that is in the initial state and has no keys. The instance of a newly seen
    /// object starts as a copy of it.
    pub template: u64,
    /// The address of a hash table with the keys of the monitored objects that have ended. After an attach, it shows
    /// that a later object with such a key is new, so missed events cannot excuse its violation. `None` if no events
    /// can have been missed, or if objects are cloned from others, whose missed events they would inherit.
    pub tombstones: Option<u64>,
    /// The address of a cache of the violations that the tracer has dismissed as possibly due to events missed before
    /// an attach, so that generated code need not ask again. `None` if no events can have been missed.
    pub excuses: Option<u64>,
    /// The address of the table of former lives. `None` if no violation could show one.
    pub former_lives: Option<u64>,
    /// The offset in shared memory of the table in which steps count the copies of known violations. `None` if they
    /// report each one.
    pub copies: Option<u64>,
    /// The offset in shared memory of an array with a word for each state, which is nonzero while some event of that
    /// state has no probe.
    pub unarmed: u64,
    /// `None` if the property has no timeout.
    pub timers: Option<TimerStorage>,
    /// `None` unless the property is `acyclic`.
    pub order: Option<OrderStorage>,
}
