//! The graph of an `acyclic` property, and the values that each holder holds. All of it is in private memory.
//!
//! Nodes, edges and the index of ranges are each in a hash table with one shard. They change only under the lock of the
//! property's own shard, and are read without it. That is safe because the memory of an entry is only ever reused for
//! another of its kind.

use super::field::Field;

/// The most values that one holder can hold at once.
pub const MOST_HOLDS: u64 = 1 << 14;
/// A request adds edges from this many of the latest holds. A thread that takes all locks of a large table would
/// otherwise add an edge for each pair of them.
pub const ORDERED_HOLDS: u64 = 64;

/// The addresses of one property's graph.
#[derive(Clone, Copy, Debug)]
pub struct OrderStorage {
    /// The words of [`root`].
    pub root: u64,
    /// The shards of the three hash tables.
    pub nodes: u64,
    pub edges: u64,
    pub ranges: u64,
    /// The array of the first [`holder`] in each bucket.
    pub holders: u64,
    /// Whether the thread pointer chooses the bucket, and not the holder. Where they come to the same, that lets a step
    /// look for a thread's holds while it is still looking for the thread's number.
    pub goes_by_thread_pointer: bool,
    /// A shard that only allocates holders and holds, so that each has a cache line to itself.
    pub lines: u64,
}

pub mod root {
    use super::Field;

    /// Counts the starts and the ends of changes to the index of ranges, so it is odd during one.
    pub const VERSION: Field = Field::word(0);
    /// The latest number that was given out as a stamp of a node, or as the mark of a search.
    pub const CLOCK: Field = Field::word(64);
    /// The number of edges that have needed a search, and the edges that were followed to raise levels for them.
    pub const SEARCHES: Field = CLOCK.nth(1);
    pub const RAISING: Field = CLOCK.nth(2);
    /// The edges that were followed for cycles, beyond an allowance for each.
    pub const CYCLE_WORK: Field = CLOCK.nth(3);
    pub const SIZE: u64 = 128;
}

/// A value of the property language, as three words. Values are the same if their digests are.
pub mod label {
    use super::Field;

    /// The word of a number, or the hash of a string.
    pub const DIGEST: Field = Field::word(0);
    pub const WORD: Field = DIGEST.nth(1);
    pub const TAG: Field = DIGEST.nth(2);
    pub const WORDS: usize = 3;
}

/// A value in the graph. Like an edge and a range, it starts with the link and the hash of `table::entry`.
pub mod node {
    use super::Field;

    /// A hold is valid while it has one of these two numbers: that of `share` the first, and that of `hold` the second,
    /// which changes when another holder releases the value. Both are zero in a free node.
    pub const SHARED_STAMP: Field = Field::word(16);
    pub const STAMP: Field = SHARED_STAMP.nth(1);
    /// The start of a [`super::label`].
    pub const VALUE: Field = SHARED_STAMP.nth(2);
    /// The first edge that leaves this node, and the first that enters it.
    pub const OUT: Field = VALUE.nth(super::label::WORDS);
    pub const IN: Field = OUT.nth(1);
    /// A signed number that never falls along an edge.
    pub const LEVEL: Field = OUT.nth(2);
    /// The mark of the last backward search that reached this node, and the edge by which that leads back to its start.
    pub const MARK: Field = OUT.nth(3);
    pub const VIA: Field = OUT.nth(4);
    /// The link in the list of nodes that a search has yet to visit.
    pub const WORK: Field = OUT.nth(5);
    /// What identified the stack frame around the value at its last `anchor`, or zero.
    pub const FRAME: Field = OUT.nth(6);
    pub const SIZE: i32 = OUT.nth(7).offset;
}

pub mod edge {
    use super::Field;

    /// The nodes at the two ends. `FROM` is zero in a free edge.
    pub const FROM: Field = Field::word(16);
    pub const TO: Field = FROM.nth(1);
    /// The links in the lists `node::OUT` and `node::IN`. Each is followed by the address of the word that points here.
    pub const NEXT_OUT: Field = FROM.nth(2);
    pub const NEXT_IN: Field = FROM.nth(4);
    /// The header, as in a history, of the move that added the edge.
    pub const MOVE: Field = FROM.nth(6);
    /// The header of the move from which `FROM` was held. Its origin is only a caller.
    pub const HOLD: Field = FROM.nth(7);
    /// The word and the tag of the holder. The tag is `UNEVALUATED` if the edge has no holder, and so no `HOLD`.
    pub const HOLDER: Field = FROM.nth(8);
    pub const HOLDER_TAG: Field = FROM.nth(9);
    pub const SIZE: i32 = FROM.nth(10).offset;
}

/// An entry of the index by which the values in a range are found. The index is a trie: a range of level `n` has 64
/// parts of 64^n values each, and a bit for each part that has a node. A range without nodes has no entry.
pub mod range {
    use super::Field;

    /// The bits that all values in the range have in common, shifted left by 4, and ORed with the level.
    pub const KEY: Field = Field::word(16);
    pub const PARTS: Field = KEY.nth(1);
    pub const SIZE: i32 = KEY.nth(2).offset;
    pub const PART_BITS: u64 = 6;
    pub const LEVELS: u64 = 64u64.div_ceil(PART_BITS);
}

/// The holds of one holder. It claims an idle record in its bucket with its first hold, and leaves it with its last. So
/// no record outlives the use that a thread or a transaction has for it, and none is ever freed.
pub mod holder {
    use super::Field;

    pub const NEXT: Field = Field::word(0);
    /// The digest of the holder, XORed with [`CLAIM`], or zero while the record is idle.
    pub const OWNER: Field = NEXT.nth(1);
    /// The list of holds, from the latest, and that of unused ones.
    pub const HOLDS: Field = NEXT.nth(2);
    pub const SPARE: Field = NEXT.nth(3);
    /// The number of holds in both lists.
    pub const CAPACITY: Field = NEXT.nth(4);
    /// Keeps the holder 0 from looking like none.
    pub const CLAIM: u64 = 0xA5C3_96E1_5A3C_691E;
    pub const BUCKET_BITS: u32 = 14;
}

pub mod hold {
    use super::Field;

    pub const NEXT: Field = Field::word(0);
    pub const NODE: Field = NEXT.nth(1);
    /// One of the stamps that the node had when it was taken.
    pub const STAMP: Field = NEXT.nth(2);
    pub const MOVE: Field = NEXT.nth(3);
}

/// What a step passes to a function that changes the graph.
pub mod change {
    use super::Field;

    /// The action's two operands, each a [`super::label`].
    pub const FIRST: Field = Field::word(0);
    pub const SECOND: Field = FIRST.nth(super::label::WORDS);
    /// The header of the move.
    pub const MOVE: Field = SECOND.nth(super::label::WORDS);
    /// The number of the `CauseDescriptor` for the action.
    pub const CAUSE: Field = MOVE.nth(1);
    /// The arguments for the function that reports a finding.
    pub const REPORTED: Field = MOVE.nth(2);
}
