//! The hash tables that hold instances and call records.
//!
//! A table is split into *shards*, each with its own lock, buckets and allocator, so that threads seldom contend.

use super::field::Field;

/// The lock and the counters of one shard, or of one thread slot, in shared memory. A property's totals are the sums
/// over all of them.
pub mod counters {
    use super::Field;

    /// Nonzero while the shard is locked.
    pub const LOCK: Field = Field::word(0);
    /// In a thread slot, the word at `LOCK` says that the slot's thread is on the fast path. Only that thread writes
    /// it.
    pub const BUSY: Field = LOCK;
    pub const EVENTS: Field = Field::word(8);
    /// The number of instances that this process has left in a non-accepting state.
    pub const PENDING: Field = Field::word(16);
    /// In a thread slot: the thread pointer of the thread that has claimed the slot, plus one. Zero if the slot is
    /// free.
    pub const THREAD: Field = Field::word(24);
    /// In a thread slot: the address of the instance that was moved last, for the report of a crash.
    pub const LATEST: Field = Field::word(32);
    /// The number of events that the property's total leaves out: see `lang::ir::Property::counts_events_on`.
    pub const UNCOUNTED: Field = Field::word(40);
    /// An array with the number of instances in each state. After it comes one with the number of times that each
    /// counted arrow was taken.
    pub const POPULATION: Field = Field::word(48);
}

/// The private part of a shard: a chained hash table, and the allocator of its entries.
pub mod shard {
    use super::Field;

    /// The address of the array of buckets.
    pub const BUCKETS: Field = Field::word(0);
    /// The shift that turns a 32-bit hash into the index of a bucket: `32 - log2(number of buckets)`.
    pub const SHIFT: Field = Field::word(8);
    /// The number of entries that can still be added before the table grows.
    pub const ROOM: Field = Field::word(16);
    /// The logical time for lineages: the number of instances that joins have created in this shard.
    pub const CLOCK: Field = Field::word(24);
    /// With `CHUNK_END`, the bounds of the memory from which new entries are bump-allocated.
    pub const CHUNK_NEXT: Field = Field::word(32);
    pub const CHUNK_END: Field = Field::word(40);
    pub const FREE_INSTANCES: Field = Field::word(48);
    pub const FREE_NODES: Field = Field::word(56);
    /// An array of free lists, one for the blocks of each power of two, indexed by the exponent.
    pub const FREE_BLOCKS: Field = Field::word(64);
    /// The offset of the fields of [`super::finding`].
    pub const FINDING: i32 = 256;
    /// The size of a shard. It is not a power of two, so that the shards' first lines fall into different cache sets.
    pub const SIZE: u64 = 576;
}

/// A *finding*: the description of a violation that a step leaves in its shard for the tracer to read.
pub mod finding {
    use super::Field;

    /// The address of the instance at fault. It is zero if a key was undefined, since no instance can then be found.
    pub const INSTANCE: Field = Field::word(super::shard::FINDING);
    /// The number of a `CauseDescriptor`, which names the guard or the statement.
    pub const CAUSE: Field = INSTANCE.nth(1);
    /// Zero, or the tag of the failure that made an expression undefined.
    pub const FAILURE: Field = INSTANCE.nth(2);
    /// The word that goes with `FAILURE`, such as the address that could not be read.
    pub const DETAIL: Field = INSTANCE.nth(3);
    /// The values of the subexpressions that the report shows, each as a word and a tag.
    pub const NOTES: Field = INSTANCE.nth(4);
}

/// The greatest number of subexpressions whose values a report shows for one expression.
pub const MAX_NOTES: usize = 18;

/// The fields that all entries of a table start with. An entry is an instance, an index node of joins, or a call
/// record.
///
/// ```text
/// 0       8      12         16                          24
/// | NEXT  | HASH | IDENTITY | fields of `instance`      | KEYS ...
/// ```
pub mod entry {
    use super::Field;

    pub const NEXT: Field = Field::word(0);
    pub const HASH: Field = Field { offset: 8, bytes: 4 };
    /// The part of an entry's key besides [`KEYS`]. Each of the three low bytes has a bit for each slice name.
    ///
    /// ```text
    ///  31      24 23          16 15         8 7          0
    /// | CLASS    | FLOAT_KEYS   | TEXT_KEYS  | DOMAIN     |
    /// ```
    ///
    /// `DOMAIN` has the names that are bound, and the next two bytes those whose values are strings or floats. `CLASS`
    /// is zero in an instance. In an index node, it is the number of a class of events, plus one.
    pub const IDENTITY: Field = Field { offset: 12, bytes: 4 };
    /// The lowest byte of [`IDENTITY`]: the slice names that the entry binds.
    pub const DOMAIN: Field = Field { offset: 12, bytes: 1 };
    /// An array with the value of each slice name, which is zero for a name that is not bound.
    pub const KEYS: Field = Field::word(24);

    pub const TEXT_KEYS: u32 = 8;
    pub const FLOAT_KEYS: u32 = 16;
    pub const CLASS: u32 = 24;
}

/// The fields of an instance that lie between [`entry::IDENTITY`] and [`entry::KEYS`]. `InstanceLayout` has those after
/// the keys.
pub mod instance {
    use super::Field;

    pub const STATE: Field = Field { offset: 16, bytes: 1 };
    /// The value of [`STATE`] after a violation. The instance stays in the table so that it is not reported again.
    pub const SILENT: u8 = 255;
    /// Nonzero once the instance has left the initial state. Unseen events from before an attach then no longer excuse
    /// it.
    pub const LEFT_INITIAL: Field = Field { offset: 17, bytes: 1 };
    /// The place in the ring of history where the next entry goes. A `position` equal to the ring's depth stands for 0.
    ///
    /// ```text
    ///     7      6        0
    /// | WRAPPED | position |
    /// ```
    pub const CURSOR: Field = Field { offset: 18, bytes: 1 };
    /// The bit of [`CURSOR`] that is set once history has begun to overwrite its oldest entries.
    pub const WRAPPED: u8 = 0x80;
    /// The number of the thread slot that the instance is biased to, plus one. Zero if the shard's lock guards the
    /// instance.
    pub const OWNER: Field = Field { offset: 19, bytes: 1 };
    /// The `shared::GENERATION` of the process that last moved the instance to a non-accepting state. Only that process
    /// reports it as pending.
    pub const GENERATION: Field = Field { offset: 20, bytes: 2 };
    /// How a report shows the integer keys, with a bit for each slice name in each byte.
    ///
    /// ```text
    ///  15            8 7               0
    /// | NEGATIVE_KEYS | keys that are addresses |
    /// ```
    pub const KEY_FORMATS: Field = Field { offset: 22, bytes: 2 };
    pub const NEGATIVE_KEYS: u32 = 8;
    /// In an index node, which has none of the fields above: the first link of its list of instances.
    pub const FIRST: Field = Field::word(16);
}

pub const THREAD_SLOT_BITS: u32 = 7;
/// The number of thread slots of each property.
pub const THREAD_SLOTS: u64 = 1 << THREAD_SLOT_BITS;
pub const CACHE_LINE: u64 = 64;

/// The base-2 logarithm of the size of [`Storage::tombstones`], in words.
pub const TOMBSTONE_BITS: u32 = 18;
/// The size of [`Storage::excuses`], in words.
pub const EXCUSES: u64 = 256;

/// The mask of the low bits of a bucket hash, which choose among adjacent buckets. Only `locality_hash` sets them.
pub const NEIGHBOURS: u64 = 0xFF;
pub const SHARD_BITS: u32 = 6;
/// The multiplier of Fibonacci hashing: 2^64 divided by the golden ratio.
pub const HASH_MULTIPLIER: u64 = 0x9E37_79B9_7F4A_7C15;

/// The number of the thread slot that a thread pointer hashes to. In single-threaded mode, slot 0 is used instead.
pub fn thread_slot_of(thread_pointer: u64) -> u64 {
    thread_pointer.wrapping_mul(HASH_MULTIPLIER) >> (64 - THREAD_SLOT_BITS)
}

/// The addresses of one table's shards, and of its thread slots.
#[derive(Clone, Copy, Debug)]
pub struct Shards {
    pub count: u64,
    /// The number of thread slots, whose counters follow those of the shards.
    pub thread_slots: u64,
    /// The address of the first shard's private part.
    pub private: u64,
    /// The offset of the first shard's counters in the shared memory.
    pub counters_start: u64,
    pub counters_size: u64,
}

impl Shards {
    /// The index of the counter `field` among the words of the shared memory, for each shard and then each thread slot.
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

/// The addresses of one monitor's data in its machine.
#[derive(Clone, Copy, Debug)]
pub struct Storage {
    /// The index of the monitor among those of its engine.
    pub number: usize,
    pub shards: Shards,
    /// An instance in the initial state that binds nothing and never changes. New instances start as copies of it.
    pub template: u64,
    /// A hash table that remembers keys whose instances have ended. It exists only if objects may have an unseen past,
    /// as after an attach. With joins it does not, since an instance may then be a copy of another that has such a
    /// past.
    pub tombstones: Option<u64>,
    /// A hash table of the kinds of findings that the tracer has excused, because of events that it may have missed. It
    /// exists only if objects may have an unseen past.
    pub excuses: Option<u64>,
    /// The offset in shared memory of an array with a word for each state, which is nonzero while some event of that
    /// state has no probe.
    pub unarmed: u64,
}
