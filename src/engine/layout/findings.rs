//! The two tables that a step consults when it finds a violation: the former lives of keys, and the violations that the
//! tracer already knows.

use super::field::Field;

/// The *former life* of a key, which is what remains of an instance that has reached a final state: the headers of its
/// first move, of the move by which it entered its last state, and of its last move.
///
/// The lives are in a direct-mapped table, so each stays until a key with the same slot ends. Threads write them without
/// a common lock, and `CHECK` tells whether a slot is whole and belongs to a given key.
pub mod former_life {
    use super::Field;

    pub const CHECK: Field = Field::word(0);
    pub const MOVES: Field = Field::word(8);
    pub const MOVE_COUNT: usize = 3;
    pub const SIZE_BITS: u32 = 5;
    pub const SLOT_BITS: u32 = 17;
}

/// The table of the violations that the tracer has heard of and need not hear of again. A step that finds another copy
/// of one only counts it there. The table is in the shared memory, and uses open addressing.
pub mod copies {
    use super::Field;

    /// Nonzero once the tracer has filled in some entry.
    pub const IS_USED: Field = Field::word(0);
    /// A hash of everything that could set one violation apart from another, or zero in a free entry. The tracer writes
    /// it last.
    pub const SIGNATURE: Field = Field::word(32);
    pub const COUNT: Field = SIGNATURE.nth(1);
    /// A number that tells the tracer where in the report `COUNT` belongs.
    pub const GROUP: Field = SIGNATURE.nth(2);
    pub const ENTRY_BITS: u32 = 5;
    /// The number of high bits of a signature that choose its first entry.
    pub const INDEX_BITS: u32 = 12;
    pub const PROBES: u64 = 8;
    pub const ENTRIES: u64 = (1 << INDEX_BITS) + PROBES;
    pub const SIZE: u64 = (1 + ENTRIES) << ENTRY_BITS;
}
