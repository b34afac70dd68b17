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
    /// Nonzero while only one thread runs generated code. That thread then takes locks with a plain store, and no
    /// atomic instruction.
    pub const SINGLE_THREADED: Field = Field::word(80);
    /// The flags from [`super::rule`] by which the tracer restricts biased locking: it can forbid threads to update
    /// monitored objects without a lock, or make them use a memory fence. This is `RULES` in `docs/ownership.md`.
    pub const FAST_PATH_RULES: Field = Field::word(88);
    /// Nonzero once it is safe to revoke another thread's biased lock. Until then, threads set their busy flags without
    /// a memory fence. The tracer sets this after it has switched fences on and made those earlier stores visible. This
    /// is `FENCED` in `docs/ownership.md`.
    pub const FAST_PATHS_FENCED: Field = Field::word(96);
    pub const ARENA_LOCK: Field = Field::word(128);
    /// The lock for adding to the depot of stacks. The arena's lock nests inside it.
    pub const DEPOT_LOCK: Field = Field::word(136);
    /// The lock for adding to the memos of the searches of stacks. No thread ever waits for it.
    pub const MEMO_LOCK: Field = Field::word(144);
    /// The lock of the log, the ring buffer that carries the lines of `print` to the tracer.
    pub const LOG_LOCK: Field = Field::word(192);
    pub const LOG_WRITTEN: Field = Field::word(200);
    pub const LOG_READ: Field = Field::word(256);

    /// A cache of the tracer's answers to generated code, such as the thread id for a thread pointer, which saves
    /// asking again. It is an open-addressing hash table of pairs: a key, and its answer. Only the tracer writes it.
    pub const ANSWERS: Field = Field::word(4096);
    pub const ANSWER_BITS: u32 = 14;
    pub const ANSWER_PROBES: usize = 8;
    pub const LOG: Field = ANSWERS.nth(2 * ((1 << ANSWER_BITS) + ANSWER_PROBES));
    pub const LOG_WORDS: usize = 1 << 16;
    /// Generated code runs on a stack of its own, and not on the target's. This is the table in which a probe's
    /// trampoline looks up that stack for the current thread.
    pub const STACKS: Field = LOG.nth(LOG_WORDS);
    /// The offset of the rest of the shared memory, which `Image::reserve_shared` hands out, mostly for counters.
    pub const COUNTERS: usize =
        (STACKS.nth(crate::target::probe::DIRECTORY_WORDS).offset as usize).next_multiple_of(4096);
}

/// The flags in [`shared::FAST_PATH_RULES`], by which the tracer restricts the lock-free fast paths of generated code.
pub mod rule {
    /// A thread that enters the lock-free fast path must execute a memory fence after setting its busy flag, so that a
    /// thread which revokes its lock bias sees the flag.
    pub const FENCE: u64 = 1;
    /// The tracer holds all of the monitor's locks, as it does for a fork, so no thread may enter a lock-free fast path
    /// either.
    pub const HELD: u64 = 2;
    /// Biased locking is off, because generated code cannot tell the threads apart: some share a thread pointer, or
    /// `rdfsbase` is unavailable.
    pub const DISABLED: u64 = 4;
}

/// The two words that bound the *arena*: private memory that the tracer has mapped for generated code to allocate from,
/// and that is still unused.
pub mod arena {
    use super::Field;

    pub const NEXT: Field = Field::word(0);
    pub const END: Field = Field::word(8);
}

/// A ring buffer in shared memory that carries words from generated code to the tracer. A writer that finds it full
/// calls the tracer to drain it.
#[derive(Clone, Copy, Debug)]
pub struct Ring {
    /// The producer's position: the total number of words that generated code has written to the ring buffer.
    pub written: Field,
    /// The consumer's position: the total number of words that the tracer has read from the ring buffer.
    pub read: Field,
    /// Where the ring buffer's array of words starts in the shared memory.
    pub first: Field,
    /// The capacity of the buffer, which is a power of two.
    pub words: usize,
}

impl Ring {
    pub const LOG: Ring =
        Ring { written: shared::LOG_WRITTEN, read: shared::LOG_READ, first: shared::LOG, words: shared::LOG_WORDS };
}

/// The format of the ring buffer that carries events to the tracer for `--record`. An event is a `BEGIN`, a `VALUE` for
/// each recorded expression (column) that it evaluates, and an `END`. Each item is two words, and the lowest byte of
/// the first says which item it is.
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
