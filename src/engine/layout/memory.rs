//! The start of the shared memory, the arena, and the ring buffers that carry words to the tracer.

use super::field::Field;

/// The memory that is shared with the agent. Only the pages that are touched take up room.
pub mod shared {
    use super::Field;

    pub const SIZE: usize = 8 << 20;
    /// A robust mutex that the agent holds: the kernel sets [`TRACER_GONE`] in it if the agent dies.
    pub const ALIVE: Field = Field { offset: 0, bytes: 4 };
    pub const TRACER_GONE: u64 = 0x4000_0000;
    /// Zero under a seccomp filter that we know nothing about.
    pub const MAY_SYSCALL: Field = Field::word(64);
    /// How many forks lie between the first process and this one.
    pub const GENERATION: Field = Field::word(72);
    /// Nonzero while only one thread runs steps, which then takes a shard's lock with a plain store.
    pub const SINGLE_THREADED: Field = Field::word(80);
    /// What a thread must heed when it uses its lane, as `thread_slots` defines it.
    pub const FAST_PATH_RULES: Field = Field::word(88);
    /// Nonzero once every thread that is in its lane has used a fence.
    pub const FAST_PATHS_FENCED: Field = Field::word(96);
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
    pub const COUNTERS: usize =
        (STACKS.nth(crate::target::probe::DIRECTORY_WORDS).offset as usize).next_multiple_of(4096);
}

/// The bits of [`shared::FAST_PATH_RULES`].
pub mod rule {
    /// A fast path must execute a memory fence after it has marked its thread slot busy.
    pub const FENCE: u64 = 1;
    /// The tracer holds all locks, so no fast path may start.
    pub const HELD: u64 = 2;
    /// Generated code cannot tell the threads apart, so no thread may use a thread slot.
    pub const DISABLED: u64 = 4;
}

/// The private memory that has not been handed out yet.
pub mod arena {
    use super::Field;

    pub const NEXT: Field = Field::word(0);
    pub const END: Field = Field::word(8);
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

/// The items in the record ring. Each is two words, and the lowest byte of the first word says which item it is.
///
/// ```text
///         first word: 63      32 31       8 7     0    second word
/// BEGIN              | event    | monitor  | BEGIN |   the thread's id
/// VALUE              | column   | tag      | VALUE |   the value's word; a string's bytes follow, padded to words
/// END                | 0        | 0        | END   |   how many events the step counted
/// ```
pub mod ring_item {
    pub const BEGIN: u64 = 1;
    pub const VALUE: u64 = 2;
    pub const END: u64 = 3;
}
