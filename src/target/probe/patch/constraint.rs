//! The addresses at which a trampoline may be.
//!
//! A jump covers five bytes, and so may cover the starts of further instructions. Each such start must hold an opcode
//! that traps, which fixes a byte of the jump's offset, and so limits where the jump can lead:
//!
//! ```text
//! before:  | push rbp | mov rbp, rsp     | push rbx |
//! after:   | E9       | trap | any | any | trap     |
//!                       \------ the offset -------/
//! ```

use std::ops::Range;

use crate::base::address::Address;
use crate::target::arch::PAGE_SIZE;
use crate::target::probe::plan::{OffsetByte, Window};

/// One-byte opcodes that trap: `int3`, and those that are invalid in 64-bit mode. As the top byte of an offset each
/// selects a band of 16 MiB, and they are listed in the order in which those are tried: first the only one below the
/// code, then those that leave a heap above the code the most room while they stay in reach of the first.
const TRAPS: [u8; 14] = [0xCC, 0x3F, 0x37, 0x2F, 0x27, 0x1F, 0x1E, 0x17, 0x16, 0x0E, 0x07, 0x06, 0x61, 0x60];

pub const USER_SPACE: Range<Address> = Address::new(0x1_0000)..Address::new(0x7FFF_FFFF_F000);
/// The size of a mapping for trampolines. It is large enough that jumps from megabytes of code find a suitable third
/// byte for their offsets in it. Untouched pages cost nothing.
const CHUNK: u64 = 1 << 20;
const SMALLEST_CHUNK: u64 = 1 << 16;

/// The conditions on the address of one trampoline.
#[derive(Clone)]
pub struct AddressConstraint {
    /// The address from which the offset of the jump to the trampoline counts.
    origin: Address,
    /// What each byte of that offset may be, lowest first.
    offset: [OffsetByte; 4],
    pub size: u64,
    /// The range in which the trampoline reaches all that it refers to.
    within: Range<Address>,
}

impl AddressConstraint {
    /// The conditions for the trampoline of `window`, which has `size` bytes, and must reach all `references` with
    /// 32-bit offsets.
    pub fn new(window: &Window, size: u64, references: impl Iterator<Item = Address>) -> Self {
        Self { offset: window.offset_bytes(), ..Self::near(window.jump_end(), size, references) }
    }

    /// The conditions for `size` bytes of code that may be anywhere in reach of `origin` and of all `references`.
    pub fn near(origin: Address, size: u64, references: impl Iterator<Item = Address>) -> Self {
        const REACH: u64 = i32::MAX as u64;
        let within = references.chain([origin]).fold(USER_SPACE, |within, address| {
            intersection(&within, &(address.saturating_sub(REACH)..address.saturating_add(REACH)))
        });
        Self { origin, offset: [OffsetByte::Any; 4], size, within }
    }

    fn is_punned(&self) -> bool {
        matches!(self.offset[3], OffsetByte::Exactly(_))
    }

    /// The lowest value from `least` up that the offset's byte number `byte` may have, or 0x100 if there is none.
    fn next_allowed(&self, byte: usize, least: u8) -> u64 {
        let next = match self.offset[byte] {
            OffsetByte::Any => Some(least),
            OffsetByte::Trap => TRAPS.into_iter().filter(|&trap| trap >= least).min(),
            OffsetByte::Exactly(value) => Some(value).filter(|&value| value >= least),
        };
        next.map_or(0x100, u64::from)
    }

    /// The lowest suitable address in the range `free`.
    pub fn first_in(&self, free: &Range<Address>) -> Option<Address> {
        let free = intersection(free, &self.within);
        let mut address = free.start;
        while address.saturating_add(self.size) <= free.end {
            let offset = (address - self.origin) as u32;
            let bytes = offset.to_le_bytes();
            let Some(wrong) = (0..4).rfind(|&byte| self.next_allowed(byte, bytes[byte]) != u64::from(bytes[byte]))
            else {
                return Some(address);
            };
            // Raise the highest wrong byte to its next value, or carry into the byte above, and clear the bytes below.
            let next = self.next_allowed(wrong, bytes[wrong]);
            let unit = 1 << (8 * wrong);
            address += next * unit - u64::from(offset) % (unit << 8);
        }
        None
    }

    /// Stricter conditions to try for a new chunk, best first, and at last these conditions themselves. A chunk that
    /// suits the most demanding jump from here suits nearly all jumps from the same module.
    pub fn preferences(&self) -> impl Iterator<Item = Self> {
        let band = |top: u8| {
            let start = i64::from(top as i8) << 24;
            let origin = self.origin.get();
            Address::new_range(origin.saturating_add_signed(start)..origin.saturating_add_signed(start + (1 << 24)))
        };
        let demanding = TRAPS.into_iter().filter(|_| !self.is_punned()).map(move |top| Self {
            offset: [OffsetByte::Trap; 4],
            within: intersection(&self.within, &band(top)),
            ..*self
        });
        demanding.chain([self.clone()])
    }

    /// Finds a chunk to map in `gap`, which is free. Returns the chunk, and the trampoline's address in it.
    pub fn chunk_in(&self, gap: &Range<Address>) -> Option<(Range<Address>, Address)> {
        let gap = gap.start.checked_add(PAGE_SIZE - 1)?.align_down(PAGE_SIZE)..gap.end.align_down(PAGE_SIZE);
        let address = self.first_in(&gap)?;
        let start = address.align_down(PAGE_SIZE);
        // The address that a punned jump needs suits no other jump, so a small chunk will do.
        let size = if self.is_punned() { SMALLEST_CHUNK } else { CHUNK };
        let end = (start + size).max((address + self.size).align_up(PAGE_SIZE)).min(gap.end);
        (end - start >= SMALLEST_CHUNK).then_some((start..end, address))
    }
}

fn intersection(one: &Range<Address>, other: &Range<Address>) -> Range<Address> {
    one.start.max(other.start)..one.end.min(other.end)
}
