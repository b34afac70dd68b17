//! The hash tables that hold instances and call records.
//!
//! A table is split into *shards*, each with its own lock, buckets and allocator, so that threads seldom contend.

use super::field::Field;

/// The shared part of a shard, or a lane.
pub mod counters {
    use super::Field;

    /// In a lane, it says that its thread is busy there, and only that thread writes it.
    pub const LOCK: Field = Field::word(0);
    /// In a thread slot, the word at `LOCK` says that the slot's thread is on the fast path. Only that thread writes
    /// it.
    pub const BUSY: Field = LOCK;
    pub const EVENTS: Field = Field::word(8);
    /// Instances that this process left in a non-accepting state.
    pub const PENDING: Field = Field::word(16);
    /// In a lane: one more than the pointer of the thread that has it.
    pub const THREAD: Field = Field::word(24);
    /// In a lane: the instance that was moved last, for the report of a crash.
    pub const LATEST: Field = Field::word(32);
    /// The events that the property's total leaves out: see `lang::ir::Part::uncounted`.
    pub const UNCOUNTED: Field = Field::word(40);
    /// The number of instances in each state, and after those, how often each counted arrow was taken.
    pub const POPULATION: Field = Field::word(48);
}

/// The private part of a shard: a chained hash table and its allocator. All zeros is an empty one.
pub mod shard {
    use super::Field;

    pub const BUCKETS: Field = Field::word(0);
    /// 32 less the logarithm of the number of buckets.
    pub const SHIFT: Field = Field::word(8);
    /// How many more entries fit before the table grows.
    pub const ROOM: Field = Field::word(16);
    pub const CLOCK: Field = Field::word(24);
    pub const CHUNK_NEXT: Field = Field::word(32);
    pub const CHUNK_END: Field = Field::word(40);
    pub const FREE_INSTANCES: Field = Field::word(48);
    pub const FREE_NODES: Field = Field::word(56);
    /// A list for each power of two, indexed by the exponent.
    pub const FREE_BLOCKS: Field = Field::word(64);
    pub const FINDING: i32 = 256;
    /// Not a power of two, so that the shards' first lines fall into different cache sets.
    pub const SIZE: u64 = 576;
}

/// What a step leaves in its shard for the agent to read at a violation.
pub mod finding {
    use super::Field;

    /// Zero if the undefined expression was a key.
    pub const INSTANCE: Field = Field::word(super::shard::FINDING);
    pub const CAUSE: Field = INSTANCE.nth(1);
    /// Zero, or the tag of the failure that made an expression undefined.
    pub const FAILURE: Field = INSTANCE.nth(2);
    pub const DETAIL: Field = INSTANCE.nth(3);
    /// Pairs of a word and a tag.
    pub const NOTES: Field = INSTANCE.nth(4);
}

/// How many values a report shows of one expression.
pub const MAX_NOTES: usize = 18;

/// The start of everything that is kept in a table.
pub mod entry {
    use super::Field;

    pub const NEXT: Field = Field::word(0);
    pub const HASH: Field = Field { offset: 8, bytes: 4 };
    /// A byte each, from the lowest: the keys that are bound, those that are strings, those that are floats, and for
    /// an index node one more than its class.
    pub const IDENTITY: Field = Field { offset: 12, bytes: 4 };
    /// The lowest byte of the identity.
    pub const DOMAIN: Field = Field { offset: 12, bytes: 1 };
    /// Unbound keys are zero.
    pub const KEYS: Field = Field::word(24);

    pub const TEXT_KEYS: u32 = 8;
    pub const FLOAT_KEYS: u32 = 16;
    pub const CLASS: u32 = 24;
}

pub mod instance {
    use super::Field;

    pub const STATE: Field = Field { offset: 16, bytes: 1 };
    /// The state of an instance that was violated.
    pub const SILENT: u8 = 255;
    pub const LEFT_INITIAL: Field = Field { offset: 17, bytes: 1 };
    /// One more than the history entry that was written last, and [`WRAPPED`].
    pub const CURSOR: Field = Field { offset: 18, bytes: 1 };
    /// History has begun to overwrite its oldest entries.
    pub const WRAPPED: u8 = 0x80;
    /// One more than the lane whose lock guards it, or zero if its shard's does.
    pub const OWNER: Field = Field { offset: 19, bytes: 1 };
    /// That of the process that last moved it.
    pub const GENERATION: Field = Field { offset: 20, bytes: 2 };
    /// A byte of the keys that are addresses, and one of those that are negative.
    pub const KEY_FORMATS: Field = Field { offset: 22, bytes: 2 };
    pub const NEGATIVE_KEYS: u32 = 8;
    /// In an index node, the first instance of its list.
    pub const FIRST: Field = Field::word(16);
}

pub const THREAD_SLOT_BITS: u32 = 7;
pub const THREAD_SLOTS: u64 = 1 << THREAD_SLOT_BITS;
pub const CACHE_LINE: u64 = 64;

/// After an attach, the keys that ended last are kept in a table of this size.
pub const TOMBSTONE_BITS: u32 = 18;
/// How many kinds of excused findings are remembered.
pub const EXCUSES: u64 = 256;

/// The low bits of a bucket hash, which choose among buckets that lie side by side.
pub const NEIGHBOURS: u64 = 0xFF;
pub const SHARD_BITS: u32 = 6;
pub const HASH_MULTIPLIER: u64 = 0x9E37_79B9_7F4A_7C15;

/// The number of the thread slot that a thread pointer hashes to. In single-threaded mode, slot 0 is used instead.
pub fn thread_slot_of(thread_pointer: u64) -> u64 {
    thread_pointer.wrapping_mul(HASH_MULTIPLIER) >> (64 - THREAD_SLOT_BITS)
}

/// Where the shards of one table are.
#[derive(Clone, Copy, Debug)]
pub struct Shards {
    pub count: u64,
    /// How many tallies follow those of the shards.
    pub thread_slots: u64,
    pub private: u64,
    /// An offset into the shared memory.
    pub counters_start: u64,
    pub counters_size: u64,
}

impl Shards {
    /// The index of a tally's word, among the words of the shared memory, for every shard and then every lane.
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

/// Where a property's data is.
#[derive(Clone, Copy, Debug)]
pub struct Storage {
    /// Its number among the engine's properties.
    pub number: usize,
    pub shards: Shards,
    /// An instance in the initial state that binds nothing, and never changes.
    pub template: u64,
    /// Only where objects may have an unseen past, and an instance is no copy of another that may have one.
    pub tombstones: Option<u64>,
    /// Only where objects may have an unseen past: the kinds of findings that the agent has let pass because of that.
    pub excuses: Option<u64>,
    /// The offset in shared memory of a word for each state, which is set while its events lack probes.
    pub unarmed: u64,
}
