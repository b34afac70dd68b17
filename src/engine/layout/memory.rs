//! The start of the shared memory, the arena, and the ring buffers that carry words to the tracer.

use super::field::Field;

/// The fixed words and tables at the start of the memory that the target shares with the tracer. Only the pages that
/// are touched take up room.
pub mod shared {
    use super::Field;

    pub const SIZE: usize = 8 << 20;
    /// A robust mutex that the tracer holds. If the tracer dies, the kernel sets [`TRACER_GONE`] in it.
    pub const ALIVE: Field = Field { offset: 0, bytes: 4 };
    /// The kernel's `FUTEX_OWNER_DIED` bit.
    pub const TRACER_GONE: u64 = 0x4000_0000;
    /// Nonzero if generated code may make system calls. It is zero under a seccomp filter whose rules are unknown.
    pub const MAY_SYSCALL: Field = Field::word(64);
    /// The number of forks that lie between the first process and this one.
    pub const GENERATION: Field = Field::word(72);
    /// Nonzero while only one thread runs steps. That thread then takes a shard's lock with a plain store.
    pub const SINGLE_THREADED: Field = Field::word(80);
    /// The bits of [`super::rule`] that fast paths must obey. This is `RULES` in `docs/ownership.md`.
    pub const FAST_PATH_RULES: Field = Field::word(88);
    /// Nonzero once the busy flag of every fast path that left out its fence is visible. This is `FENCED` in
    /// `docs/ownership.md`.
    pub const FAST_PATHS_FENCED: Field = Field::word(96);
    pub const ARENA_LOCK: Field = Field::word(128);
    /// The lock of the log, the ring buffer that carries the lines of `print` to the tracer.
    pub const LOG_LOCK: Field = Field::word(192);
    pub const LOG_WRITTEN: Field = Field::word(200);
    pub const LOG_READ: Field = Field::word(256);

    /// A cache of the answers to upcalls, as an open-addressing hash table of pairs: a key, and its answer. Only the
    /// tracer writes it.
    pub const ANSWERS: Field = Field::word(4096);
    pub const ANSWER_BITS: u32 = 14;
    pub const ANSWER_PROBES: usize = 8;
    pub const LOG: Field = ANSWERS.nth(2 * ((1 << ANSWER_BITS) + ANSWER_PROBES));
    pub const LOG_WORDS: usize = 1 << 16;
    /// The directory in which trampolines find the threads' stacks.
    pub const STACKS: Field = LOG.nth(LOG_WORDS);
    /// The offset of the rest of the shared memory, which `Image::reserve_shared` hands out, mostly for counters.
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

/// The two words that bound the *arena*: the private memory that is mapped, but that no shard has taken yet.
pub mod arena {
    use super::Field;

    pub const NEXT: Field = Field::word(0);
    pub const END: Field = Field::word(8);
}

/// A ring buffer in shared memory that carries words to the tracer. A step that finds it full makes an upcall, so that
/// the tracer empties it.
#[derive(Clone, Copy, Debug)]
pub struct Ring {
    /// The number of words that steps have written in all.
    pub written: Field,
    /// The number of words that the tracer has read in all.
    pub read: Field,
    /// The first word of the buffer.
    pub first: Field,
    /// The capacity of the buffer, which is a power of two.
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
