//! The engine's data, as generated code and the agent both see it.
//!
//! Instances live in private memory, which a fork copies. Locks and counts live in memory that is shared with the
//! agent, which can so take the locks, and still read the counts when an `exec` or a kill has wiped out the rest.

use super::emit::Field;

/// The memory that is shared with the agent. Only the pages that are touched take up room.
pub mod shared {
    use super::Field;

    pub const SIZE: usize = 8 << 20;
    /// A robust mutex that the agent holds: the kernel sets [`AGENT_GONE`] in it if the agent dies.
    pub const ALIVE: Field = Field { offset: 0, bytes: 4 };
    pub const AGENT_GONE: u64 = 0x4000_0000;
    /// Zero under a seccomp filter that we know nothing about.
    pub const MAY_SYSCALL: Field = Field::word(64);
    /// How many forks lie between the first process and this one.
    pub const GENERATION: Field = Field::word(72);
    /// Nonzero while only one thread runs steps, which then takes a shard's lock with a plain store.
    pub const SOLITARY: Field = Field::word(80);
    /// What a thread must heed when it uses its lane, as `lanes` defines it.
    pub const LANE_RULES: Field = Field::word(88);
    /// Nonzero once every thread that is in its lane has used a fence.
    pub const LANES_ARE_FENCED: Field = Field::word(96);
    pub const ARENA_LOCK: Field = Field::word(128);
    pub const LOG_LOCK: Field = Field::word(192);
    pub const LOG_WRITTEN: Field = Field::word(200);
    pub const LOG_READ: Field = Field::word(256);

    /// Pairs of a key and the agent's answer to it. Only the agent writes them.
    pub const ANSWERS: Field = Field::word(4096);
    pub const ANSWER_BITS: u32 = 14;
    pub const ANSWER_PROBES: usize = 8;
    pub const LOG: Field = ANSWERS.nth(2 * ((1 << ANSWER_BITS) + ANSWER_PROBES));
    pub const LOG_WORDS: usize = 1 << 16;
    /// The directory in which trampolines find the threads' stacks.
    pub const STACKS: Field = LOG.nth(LOG_WORDS);
    pub const TALLIES: usize =
        (STACKS.nth(crate::target::probe::DIRECTORY_WORDS).offset as usize).next_multiple_of(4096);
}

/// The private memory that has not been handed out yet.
pub mod arena {
    use super::Field;

    pub const NEXT: Field = Field::word(0);
    pub const END: Field = Field::word(8);
}

/// The shared part of a shard, or a lane.
pub mod tally {
    use super::Field;

    /// In a lane, it says that its thread is busy there, and only that thread writes it.
    pub const LOCK: Field = Field::word(0);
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
    pub const LOOKS: Field = Field { offset: 22, bytes: 2 };
    pub const NEGATIVE_KEYS: u32 = 8;
    /// In an index node, the first instance of its list.
    pub const FIRST: Field = Field::word(16);
}

/// A value is a word and a tag. An integer's tag is the rest of its sign, so that it spans -2^63 to 2^64 - 1.
pub mod tag {
    use crate::base::source::Span;

    pub const NEGATIVE: i64 = -1;
    pub const INTEGER: i64 = 0;
    pub const ADDRESS: i64 = 1;
    pub const FLOAT: i64 = 2;
    pub const TEXT: i64 = 3;
    /// This tag and the later ones say why there is no value.
    pub const UNEVALUATED: i64 = 4;
    /// The word is the address.
    pub const UNREADABLE: i64 = 5;
    pub const OVERFLOW: i64 = 6;
    pub const DIVISION_BY_ZERO: i64 = 7;
    /// The word is the index.
    pub const OUT_OF_RANGE: i64 = 8;
    pub const NOT_A_NUMBER: i64 = 9;
    pub const NOT_AN_INTEGER: i64 = 10;
    pub const TEXT_TOO_LONG: i64 = 11;
    /// The word is a span of the property's text: its start, and its end in the upper half.
    pub const MISSING: i64 = 12;
    /// The word is the address.
    pub const UNWRITABLE: i64 = 13;
    pub const DOES_NOT_FIT: i64 = 14;
    pub const EMPTY_RANGE: i64 = 15;
    /// The word is the length.
    pub const BAD_LENGTH: i64 = 16;
    /// The word is the limit.
    pub const TOO_MANY_VALUES: i64 = 17;

    /// A failure's tag is its lowest byte. Above that can be the span of the term that is undefined.
    pub const FAILURE_MASK: i64 = 0xFF;
    const SPAN_BITS: u32 = 27;

    pub fn of_term(span: Span) -> i64 {
        ((span.start | span.end << SPAN_BITS) << 8) as i64
    }

    pub fn without_term(failure: i64) -> (i64, Option<Span>) {
        let term = failure as usize >> 8;
        let span = Span { start: term & ((1 << SPAN_BITS) - 1), end: term >> SPAN_BITS };
        (failure & FAILURE_MASK, (term != 0).then_some(span))
    }
}

/// What history holds for an argument that could not be read.
pub const UNKNOWN_ARGUMENT: u64 = 0x8BAD_0BAD_8BAD_0BAD;
/// The first word of a history entry holds the number of the move in so many low bits, and the origin above them.
pub const MOVE_BITS: u32 = 16;

pub const LANE_BITS: u32 = 7;
pub const LANES: u64 = 1 << LANE_BITS;
pub const CACHE_LINE: u64 = 64;

/// After an attach, the keys that ended last are kept in a table of this size.
pub const TOMBSTONE_BITS: u32 = 18;

/// The low bits of a bucket hash, which choose among buckets that lie side by side.
pub const NEIGHBOURS: u64 = 0xFF;
pub const SHARD_BITS: u32 = 6;
pub const HASH_MULTIPLIER: u64 = 0x9E37_79B9_7F4A_7C15;

/// Where the shards of one table are.
#[derive(Clone, Copy, Debug)]
pub struct Shards {
    pub count: u64,
    /// How many tallies follow those of the shards.
    pub lanes: u64,
    pub private: u64,
    /// An offset into the shared memory.
    pub tallies: u64,
    pub tally_size: u64,
}

impl Shards {
    /// The index of a tally's word, among the words of the shared memory, for every shard and then every lane.
    pub fn words(self, field: Field) -> impl Iterator<Item = usize> {
        let offsets = (0..self.count + self.lanes).map(move |tally| self.tallies + tally * self.tally_size);
        offsets.map(move |offset| (offset + field.offset as u64) as usize / 8)
    }

    pub fn shard_words(self, field: Field) -> impl Iterator<Item = usize> {
        self.words(field).take(self.count as usize)
    }

    pub fn lane_words(self, field: Field) -> impl Iterator<Item = usize> {
        self.words(field).skip(self.count as usize)
    }
}

/// What generated code can ask of the agent, with two words as arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ask {
    /// Refill the arena with at least so many bytes.
    Memory,
    /// The log is full.
    Drain,
    /// A monitor and the address of a shard that holds a finding. The answer is [`FORGET`] or zero.
    Judge,
    /// An instance of this monitor has entered a state whose events have no probes.
    Arm,
    /// The value of `thread` for this thread pointer.
    Thread,
    /// An open call is about to jump to this address, whose exits need probes. The answer is one, or [`LAYOVER`].
    Follow,
    /// A probe that the agent placed for itself, by its number.
    Notice,
    /// So many bytes of the program's memory, when the code does not run inside the program.
    Read,
    /// A string, as `Texts::measure` takes and gives it, for the same case.
    ReadText,
    /// The next state of the goroutine with this record, given the thread's own `g`.
    GoMove,
    /// The thread's `g` above the number of an alarm, and the channel.
    GoAlarm,
    /// A monitor, and the number of an order in its catalogue.
    Order,
    /// A monitor, and the address of the words that `Monitor::store` takes.
    Store,
    /// An instance is about to be taken from another thread's lane.
    Fence,
    /// Calls on a stack that is copied may have been taken for each other.
    Confusion,
}

impl Ask {
    pub fn from_number(number: u64) -> Option<Ask> {
        use Ask::*;
        [
            Memory, Drain, Judge, Arm, Thread, Follow, Notice, Read, ReadText, GoMove, GoAlarm, Order, Store, Fence,
            Confusion,
        ]
        .into_iter()
        .find(|&ask| ask as u64 == number)
    }
}

/// The jump leads to the loader, which binds the function first, and then jumps again.
pub const LAYOVER: u64 = 2;
/// The instance is to start afresh, and not to fall silent.
pub const FORGET: u64 = 1;
