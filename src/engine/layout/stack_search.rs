//! The data by which generated code searches its thread's stack, for `inside(f)` and `in_handler()`.
//!
//! A search walks the stack, and looks up the code of each frame in a [`table`] that says what that code means for it.
//! Nothing is kept about the calls that a thread has made, so nothing goes stale when they end by an exception, a
//! `longjmp` or a switch of stacks. The one exception is a call that has given up its frame in a tail call, which leaves
//! a [`mark`].

use super::field::Field;

/// The words of one search that the tracer changes while threads run. They are in the shared memory.
pub mod header {
    use super::Field;

    /// A number that no other search, and no earlier table or set of modules, has had.
    pub const STAMP: Field = Field::word(0);
    /// The address of the [`super::table`], or zero if the process has no code that the search could find.
    pub const TABLE: Field = Field::word(8);
    /// For `in_handler()`: how many signals the process has had. Those before the checks began count as one.
    pub const SIGNALS: Field = Field::word(16);
    pub const WORDS: usize = 3;
}

/// What the code at an address means for a search. These are bits, and an address can have several.
pub mod role {
    /// The code is what the search looks for.
    pub const SOUGHT: u8 = 1;
    /// The code is an inlined copy of the function.
    pub const INLINED: u8 = 2;
    /// The call instruction here has been seen to lead to the function, and may have left a [`super::mark`].
    pub const CALLER: u8 = 4;
    /// With `CALLER`: the instruction has no probe to clear its marks, so those prove nothing.
    pub const UNPROBED: u8 = 8;
    /// With `CALLER`: a call from here that is older than the probes is a call of the function.
    pub const WAS_CALLING: u8 = 16;
    /// With `CALLER`: a call from here that is older than the probes may be one of the function.
    pub const MAY_HAVE_CALLED: u8 = 32;
    /// The stack ends here, whatever the unwind tables say.
    pub const BOTTOM: u8 = 64;
    /// Go's runtime has left a goroutine's stack here for the thread's own.
    pub const LEFT_GOROUTINE: u8 = 128;
}

/// The roles of all code for one search. A table never changes, and the tracer replaces it whole.
pub mod table {
    use super::Field;

    /// The address of the [`super::mark`]s, or zero if the function makes no tail calls.
    pub const MARKS: Field = Field::word(0);
    /// Nonzero if the search looks for the frame of a signal.
    pub const SEEKS_SIGNAL: Field = Field::word(8);
    pub const ROW_COUNT: Field = Field::word(16);
    /// A byte for each block of code, modulo `FILTER_SIZE`. It is zero if no such block has a role, as most have not.
    pub const FILTER: Field = Field { offset: 24, bytes: 1 };
    pub const FILTER_SIZE: u64 = 2048;
    pub const BLOCK_BITS: u32 = 6;
    /// The rows, in order. Each is an address shifted by `ROLE_BITS`, with the roles from there up to the next row.
    pub const ROWS: Field = Field::word(FILTER.offset + FILTER_SIZE as i32);
    pub const ROLE_BITS: u32 = 8;
}

/// A *mark* says whether the call whose return address is in a certain slot of a stack has passed through the function.
/// The function's tail jumps set it, and a probe on the call instruction clears it for each new call. So a mark that is
/// left over from a finished or abandoned call is never seen beside a live return address.
///
/// Marks are the words of a hash table with open addressing. A slot keeps its word for good, and only the thread on
/// that stack writes it.
///
/// ```text
///  63      20 19                       1     0
/// | slot / 8 | return address, low bits | is set |
/// ```
pub mod mark {
    pub const SLOT_SHIFT: u32 = 20;
    pub const IS_SET: u64 = 1;
    pub const BITS: u32 = 20;
    pub const PROBES: u64 = 64;
    pub const SIZE: u64 = 8 * ((1 << BITS) + PROBES);
}

/// A *memo* has the answer of a search with the words that its walk depended on, as *checks*. The same answer can then be
/// confirmed by reading those again, all at once.
///
/// Many stacks have the same innermost frame and stack pointer, so memos form decision trees. Where a check fails, the
/// word that was found leads to another memo, which has only the checks from there on.
///
/// Memos lie one after the other in a ring, and are never changed until the ring comes round. A *position* counts the
/// bytes that have been written before, so it is never reused. A direct-mapped index has the position for each key.
pub mod memo {
    use super::Field;

    /// The key has this and the two fields that follow. In the root of a tree, they are the innermost return address with
    /// `IS_ROOT` and the roles that did not count there, and the search's stamp. In any other memo, they are the position
    /// of the check that failed, and the word that was found instead.
    pub const STACK_POINTER: Field = Field::word(0);
    pub const KEY: [Field; 2] = [Field::word(8), Field::word(16)];
    pub const IGNORED_SHIFT: u32 = 48;
    pub const IS_ROOT: u64 = 1 << 63;
    /// The frame pointer at the start of the walk, or `ANY_FRAME_POINTER` if that made no difference.
    pub const FRAME_POINTER: Field = Field::word(24);
    pub const ANY_FRAME_POINTER: u64 = u64::MAX;
    pub const ANSWER: Field = Field::word(32);
    /// The size of the checks in bytes.
    pub const LENGTH: Field = Field::word(40);
    /// The checks, in the order of the walk. Each is an address, and the word that was there.
    pub const CHECKS: Field = Field::word(48);
    pub const CHECK_SIZE: u64 = 16;
    pub const LARGEST: u64 = 64 << 10;
}

/// The memory for all [`memo`]s. The ring has room behind it for the end of its last memo.
pub mod memos {
    use super::{Field, memo};

    /// The position for the next memo. A writer may have overwritten up to `memo::LARGEST` bytes from there.
    pub const HEAD: Field = Field::word(0);
    pub const INDEX: Field = Field::word(64);
    pub const INDEX_BITS: u32 = 16;
    pub const RING: u64 = INDEX.nth(1 << INDEX_BITS).offset as u64;
    pub const RING_SIZE: u64 = 4 << 20;
    pub const SIZE: u64 = RING + RING_SIZE + memo::LARGEST;
}

/// The base-2 logarithm of the number of words in the table of threads that are known to be in no signal handler. Each is
/// a hash of a thread pointer, a page of a stack and [`header::SIGNALS`], so the next signal makes them all stale.
pub const OUTSIDE_HANDLER_BITS: u32 = 12;

/// The results of a search. Any greater one is the address of a frame that the search could not see past.
pub mod answer {
    pub const ABSENT: u64 = 0;
    pub const FOUND: u64 = 1;
    /// The search must go on where the goroutine left its own stack.
    pub const ON_GOROUTINE: u64 = 2;
}
