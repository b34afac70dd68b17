//! The *directory*, in which a trampoline finds its thread's side stack. It is in memory that the tracer shares.
//!
//! - While the process has one thread, a single word names the frame.
//! - Otherwise a hash table with linear probing leads from the thread pointer to the frame that holds that pointer.
//!   Trampolines keep *hints* in front of it: the frame that was found last, by a hash of the stack pointer.
//! - A thread that is not in the table, such as one that shares its pointer with another, locks the *shared* stack.
//!
//! A search that races with a change of the table can only miss, and then takes the shared stack too.
//!
//! ```text
//! word         holds
//! SOLE         the frame of the only thread, or 0 if there are several threads
//! SHARED       the frame of the shared stack
//! NO_POINTER   u64::MAX
//! FIRST_HINT   2^13 hints: each a frame, or 0
//! FIRST_SLOT   2^15 + 64 slots of the hash table: each a frame, a tombstone, or 0
//! ```
//!
//! The lock of the shared stack is the slot for rsp in its frame. The slot holds the frame's own address while the
//! stack is free, and otherwise the stack pointer of the thread that is on it.

use crate::target::probe::frame;

pub const SOLE: usize = 0;
pub const SHARED: usize = 1;
/// The index of a word that holds `u64::MAX`, in the table that maps thread pointers to the stacks on which checks run.
/// A deleted entry of that hash table is made to have this word as its key. No thread pointer equals it, so a lookup
/// passes over the entry with no special case.
pub const NO_POINTER: usize = 2;
pub const FIRST_HINT: usize = 8;
pub const HINT_BITS: u32 = 13;
pub const FIRST_SLOT: usize = FIRST_HINT + (1 << HINT_BITS);
pub const SLOT_BITS: u32 = 15;
/// The number of extra slots at the end of the hash table. Linear probing does not wrap around, but runs on into these,
/// the last of which stays empty to end every search.
const OVERFLOW_SLOTS: usize = 64;
pub const DIRECTORY_WORDS: usize = FIRST_SLOT + (1 << SLOT_BITS) + OVERFLOW_SLOTS;
pub const HASH_MULTIPLIER: u64 = 0x9E37_79B9_7F4A_7C15;

/// Hashes the thread pointer `pointer` to the index at which linear probing for that thread's stack starts. The
/// trampolines compute the same hash in machine code.
pub fn home_slot(pointer: u64) -> usize {
    FIRST_SLOT + (pointer.wrapping_mul(HASH_MULTIPLIER) >> (64 - SLOT_BITS)) as usize
}

/// The addresses in the target of the two things that a trampoline reads first: whether the tracer is alive, and the
/// table in which a thread finds its separate stack for running checks.
#[derive(Clone, Copy, Debug)]
pub struct StackDirectory {
    /// The address of the tracer's robust futex, which says whether the tracer is alive.
    pub alive: u64,
    /// The address of the table of [`DIRECTORY_WORDS`] words in which a thread looks up its stack for the checks. It
    /// must be within 2 GiB of `alive`, because trampolines address it relative to that.
    pub words: u64,
}

impl StackDirectory {
    pub(crate) fn address_of(&self, word: usize) -> u64 {
        self.words + 8 * word as u64
    }

    /// The distance in bytes from the futex that shows whether the tracer is alive to word number `word` of the table
    /// in which threads look up their stacks for running checks. A trampoline can then reach both from one base
    /// register.
    pub(crate) fn offset_of(&self, word: usize) -> i32 {
        self.address_of(word).wrapping_sub(self.alive) as i32
    }

    /// The value that marks a deleted entry in the hash table of per-thread stacks. It points to a sham entry whose
    /// thread pointer matches no thread, so a lookup goes on past it.
    pub(super) fn tombstone(&self) -> u64 {
        self.address_of(NO_POINTER) - frame::THREAD_POINTER as u64
    }
}
