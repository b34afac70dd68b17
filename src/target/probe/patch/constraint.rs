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

/// The one-byte opcodes that trap: `int3`, and those that are invalid in 64-bit mode. Where the offset of a probe's
/// `jmp` overwrites the start of an instruction, that byte must be one of these, in case a thread branches to it.
///
/// As the offset's top byte, each opcode confines the trampoline to one 16 MiB range. They are in order of preference:
/// 0xCC, the only one that leads below the code, and then those that leave a heap above the code the most room while
/// staying within 2 GiB of 0xCC's range.
const TRAPS: [u8; 14] = [0xCC, 0x3F, 0x37, 0x2F, 0x27, 0x1F, 0x1E, 0x17, 0x16, 0x0E, 0x07, 0x06, 0x61, 0x60];

pub const USER_SPACE: Range<Address> = Address::new(0x1_0000)..Address::new(0x7FFF_FFFF_F000);
/// The size of one mapping for trampolines. It is large because the jump to a trampoline may be allowed only a few
/// values, the opcodes that trap, in the third byte of its offset. With 1 MiB, jumps from megabytes of code can each
/// still find such an address in the mapping. Untouched pages cost nothing.
const CHUNK: u64 = 1 << 20;
const SMALLEST_CHUNK: u64 = 1 << 16;

/// The conditions on where one trampoline may be placed. It must be within 2 GiB of all that it refers to, and some
/// bytes in the offset of the jump to it may be allowed only certain values.
#[derive(Clone)]
pub struct AddressConstraint {
    /// The address from which the offset of the jump to the trampoline counts.
    origin: Address,
    /// The values that each byte of the 32-bit offset in the jump to the trampoline may have, lowest byte first.
    offset: [OffsetByte; 4],
    pub size: u64,
    /// The address range in which the trampoline is within 2 GiB of everything that it refers to, as its 32-bit offsets
    /// require.
    within: Range<Address>,
}

impl AddressConstraint {
    /// The conditions on the address of a trampoline of `size` bytes for the relocated instructions of `window`. The
    /// jump that replaces those must reach it, and it must reach all `references` with 32-bit offsets.
    pub fn new(window: &Window, size: u64, references: impl Iterator<Item = Address>) -> Self {
        Self { offset: window.offset_bytes(), ..Self::near(window.jump_end(), size, references) }
    }

    /// The conditions on the address of `size` bytes of code that may be anywhere within 2 GiB of `origin` and of all
    /// `references`.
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

    /// The lowest value, from `least` up, that byte number `byte` of the offset in the jump to the trampoline may have,
    /// or 0x100 if there is none.
    fn next_allowed(&self, byte: usize, least: u8) -> u64 {
        let next = match self.offset[byte] {
            OffsetByte::Any => Some(least),
            OffsetByte::Trap => TRAPS.into_iter().filter(|&trap| trap >= least).min(),
            OffsetByte::Exactly(value) => Some(value).filter(|&value| value >= least),
        };
        next.map_or(0x100, u64::from)
    }

    /// The lowest address in the range `free` at which the trampoline fits and meets these conditions.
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
            // Only some values are allowed in each byte of the offset of the jump to the trampoline. Skip to the next
            // address that could do: raise the highest disallowed byte to its next allowed value, or carry into the
            // byte above, and clear the bytes below.
            let next = self.next_allowed(wrong, bytes[wrong]);
            let unit = 1 << (8 * wrong);
            address += next * unit - u64::from(offset) % (unit << 8);
        }
        None
    }

    /// The placement constraints to try, best first, when new memory must be mapped for a trampoline. The last is
    /// `self`. Those before it are stricter: every byte in the offset of the jump to the trampoline must be an opcode
    /// that traps. Memory at such an address will also suit nearly all later probes in the same executable or library.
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

    /// Chooses the pages to map for the trampoline within `gap`, an unmapped address range. Returns those pages, and
    /// the trampoline's address in them.
    pub fn chunk_in(&self, gap: &Range<Address>) -> Option<(Range<Address>, Address)> {
        let gap = gap.start.checked_add(PAGE_SIZE - 1)?.align_down(PAGE_SIZE)..gap.end.align_down(PAGE_SIZE);
        let address = self.first_in(&gap)?;
        let start = address.align_down(PAGE_SIZE);
        // If the jump's offset overlaps the bytes after its function, those bytes dictate the trampoline's address. No
        // other probe is likely to be able to use memory there, so a small mapping will do.
        let size = if self.is_punned() { SMALLEST_CHUNK } else { CHUNK };
        let end = (start + size).max((address + self.size).align_up(PAGE_SIZE)).min(gap.end);
        (end - start >= SMALLEST_CHUNK).then_some((start..end, address))
    }
}

fn intersection(one: &Range<Address>, other: &Range<Address>) -> Range<Address> {
    one.start.max(other.start)..one.end.min(other.end)
}
