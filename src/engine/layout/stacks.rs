//! The data by which generated code takes the stack of its thread, and in which it keeps that stack.
//!
//! The tracer compiles an *unwind table* for each chunk of the target's code that a stack leads through, and a
//! direct-mapped cache in front of the tables holds the rule for each return address. The *depot* is a hash table that
//! holds each distinct stack once, so that a move in a history needs only the address of its stack.

use super::field::Field;
use crate::target::symbols::{FrameBase, FrameRule};

/// Addresses in a process have this many bits.
pub const ADDRESS_BITS: u32 = 47;
/// The bit that marks the origin of a move as the address of a stack in the depot, and not as a return address.
pub const IN_DEPOT: u64 = 1 << ADDRESS_BITS;
/// A frame of a stack is one word: its return address, and from this bit up the number of the module that was mapped
/// there at the time. That number is zero if there was none.
pub const MODULE_SHIFT: u32 = 48;

/// An unwind table covers a chunk of `1 << CHUNK_BITS` bytes of code.
pub const CHUNK_BITS: u32 = 16;
/// The bit that keeps the number of a chunk apart from the other keys in `shared::ANSWERS`, which are addresses.
pub const CHUNK_KEY: u64 = 1 << 63;

/// The unwind table of a chunk. Its first row starts with the chunk.
///
/// ```text
/// | number of rows | the rule of each row, a word each | where each row starts in the chunk, two bytes each |
/// ```
pub mod table {
    use super::Field;

    pub const ROWS: Field = Field::word(0);
    pub const RULES: Field = Field::word(8);
    /// The start of the first row, counted from the end of the rules.
    pub const STARTS: Field = Field { offset: 8, bytes: 2 };
}

/// An entry in the cache of rules, which the low bits of a return address choose. Threads write entries without a lock,
/// so a reader believes one only if `CHECK ^ RULE` is its return address.
pub mod cache {
    use super::Field;

    pub const CHECK: Field = Field::word(0);
    pub const RULE: Field = Field::word(8);
    pub const ENTRY_BITS: u32 = 4;
    pub const ENTRIES: u64 = 1 << 14;
    /// The offset of the predictions, which follow the entries. Each is the address of the stack in the depot that was
    /// last found from a return address and a stack pointer with a certain hash, or zero.
    pub const PREDICTIONS: u64 = ENTRIES << ENTRY_BITS;
    pub const PREDICTION_BITS: u32 = 13;
    pub const SIZE: u64 = PREDICTIONS + (8 << PREDICTION_BITS);
}

/// The base-2 logarithm of the number of words in the table of *dead ends*. Those are the frames whose callers could not
/// be read, as at the top of a stack that a program has switched to by itself. Each is a hash of the frame's return
/// address and of the address that faulted, in the slot that its high bits choose.
pub const DEAD_END_BITS: u32 = 16;

/// A stack in the depot. It begins with the `NEXT` and the `HASH` of any hash table entry.
pub mod depot {
    use super::Field;

    /// The number of frames.
    pub const LENGTH: Field = Field { offset: 12, bytes: 2 };
    /// The number of words from `CHECKS` up to the frames.
    pub const CHECK_COUNT: Field = LENGTH.nth(1);
    /// A 64-bit hash of the frames, which stands for them in comparisons.
    pub const DIGEST: Field = Field::word(16);
    /// The innermost return address, with the most frames that the walk could take above it. It is zero if the checks
    /// cannot confirm this stack.
    pub const KEY: Field = Field::word(24);
    /// How far above the stack pointer the frame pointer was at the start of the walk, or `ANY_FRAME_POINTER` if that
    /// made no difference.
    pub const FRAME_POINTER: Field = Field::word(32);
    pub const ANY_FRAME_POINTER: u64 = u64::MAX;
    /// A [`super::check`] for each word that the walk depended on, and then a zero. The frames follow, innermost first.
    pub const CHECKS: Field = Field::word(40);
}

/// A word that a walk has read from the stack. The slot is its distance in words from the stack pointer at which the
/// walk began. A saved frame pointer is relative, which means that its value is counted from that stack pointer too.
///
/// ```text
///  63  48     47        46    0
/// | slot | is relative | value |
/// ```
pub mod check {
    pub const SLOT_SHIFT: u32 = 48;
    pub const IS_RELATIVE_SHIFT: u32 = 47;
}

/// A [`FrameRule`] as one word, with the number of the module that it belongs to. Both offsets are signed.
///
/// ```text
///  63     40 39       24 23   16 15      0
/// | offset  | saved_at  | flags | module  |
/// ```
pub mod rule {
    use super::{FrameBase, FrameRule};

    pub const OFFSET_SHIFT: u32 = 40;
    pub const SAVED_AT_SHIFT: u32 = 24;
    pub const SAVED_AT_BITS: u32 = OFFSET_SHIFT - SAVED_AT_SHIFT;

    pub const MODULE: u64 = 0xFFFF;
    pub const FROM_FRAME_POINTER: u64 = 1 << 16;
    /// The flag of a function that has saved its caller's frame pointer.
    pub const SAVES: u64 = 1 << 17;
    pub const INDIRECT: u64 = 1 << 18;
    pub const SIGNAL: u64 = 1 << 19;
    pub const OUTERMOST: u64 = 1 << 20;
    pub const UNSUPPORTED: u64 = 1 << 21;
    /// With `OUTERMOST`: the walk ends for lack of a rule, and there may well be a caller.
    pub const UNDESCRIBED: u64 = 1 << 22;
    pub const INJECTED_SHIFT: u32 = 23;
    pub const INJECTED: u64 = 1 << INJECTED_SHIFT;

    pub fn encode(rule: FrameRule, module: u16) -> u64 {
        let encoded = match rule {
            FrameRule::Outermost => Some(OUTERMOST),
            FrameRule::Undescribed => Some(OUTERMOST | UNDESCRIBED),
            FrameRule::Unsupported => None,
            FrameRule::Injected { offset } => pack(FrameBase::StackPointer, offset, -8, INJECTED),
            // Generated code loads from `saved_at` in any case, so without one it is that of the return address.
            FrameRule::Direct { base, offset, saved_at: None } => pack(base, offset, -8, 0),
            FrameRule::Direct { base, offset, saved_at: Some(saved_at) } => pack(base, offset, saved_at, SAVES),
            FrameRule::Indirect { base, offset, saved_at, is_signal } => {
                pack(base, offset, saved_at, if is_signal { INDIRECT | SIGNAL } else { INDIRECT })
            }
        };
        encoded.unwrap_or(UNSUPPORTED) | u64::from(module)
    }

    /// The word for a rule, or `None` if an offset does not fit.
    fn pack(base: FrameBase, offset: i64, saved_at: i64, flags: u64) -> Option<u64> {
        let saved_at = u64::from(i16::try_from(saved_at).ok()? as u16) << SAVED_AT_SHIFT;
        let offset = offset.checked_mul(1 << OFFSET_SHIFT)? as u64;
        let base = if base == FrameBase::FramePointer { FROM_FRAME_POINTER } else { 0 };
        Some(offset | saved_at | base | flags)
    }
}
