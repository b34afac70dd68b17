//! Finds memory for trampolines. It is never handed out twice, since a thread may stay in old code for any time.

use std::ops::Range;

use anyhow::Result;

use super::Target;
use super::window::{OffsetByte, Window};
use crate::target::arch::PAGE_SIZE;

/// One-byte opcodes that trap: `int3`, and those that are invalid in 64-bit mode. As the top byte of an offset each
/// selects a band of 16 MiB, and they are listed in the order in which those are tried: first the only one below the
/// code, then those that leave a heap above the code the most room while they stay in reach of the first.
const TRAPS: [u8; 14] = [0xCC, 0x3F, 0x37, 0x2F, 0x27, 0x1F, 0x1E, 0x17, 0x16, 0x0E, 0x07, 0x06, 0x61, 0x60];

const USER_SPACE: Range<u64> = 0x1_0000..0x7FFF_FFFF_F000;
/// Large enough to hold a suitable third byte for jumps from megabytes of code. Untouched pages cost nothing.
const CHUNK: u64 = 1 << 20;
const SMALLEST_CHUNK: u64 = 1 << 16;
const MAP_ATTEMPTS: usize = 4;
/// Only the largest holes are kept, which bounds the time of a search.
const MAX_HOLES: usize = 256;
const ALIGNMENT: u64 = 16;

/// Where a trampoline may be.
#[derive(Clone)]
pub struct Placement {
    /// The end of the jump that leads to it.
    origin: u64,
    /// The bytes of that jump's offset, lowest first.
    offset: [OffsetByte; 4],
    size: u64,
    within: Range<u64>,
}

impl Placement {
    /// For the trampoline of a window, which must reach all of `references` with 32-bit offsets.
    pub fn new(window: &Window, size: u64, references: impl Iterator<Item = u64>) -> Self {
        Self { offset: window.offset_bytes(), ..Self::near(window.jump_end(), size, references) }
    }

    /// For code that may be anywhere in reach of `origin` and of `references`.
    pub fn near(origin: u64, size: u64, references: impl Iterator<Item = u64>) -> Self {
        const REACH: u64 = i32::MAX as u64;
        let within = references.chain([origin]).fold(USER_SPACE, |within, address| {
            intersection(&within, &(address.saturating_sub(REACH)..address.saturating_add(REACH)))
        });
        Self { origin, offset: [OffsetByte::Any; 4], size, within }
    }

    fn is_punned(&self) -> bool {
        matches!(self.offset[3], OffsetByte::Exactly(_))
    }

    /// The least value from `least` up that a byte of the offset may have, or 0x100.
    fn next_allowed(&self, byte: usize, least: u8) -> u64 {
        let next = match self.offset[byte] {
            OffsetByte::Any => Some(least),
            OffsetByte::Trap => TRAPS.into_iter().filter(|&trap| trap >= least).min(),
            OffsetByte::Exactly(value) => Some(value).filter(|&value| value >= least),
        };
        next.map_or(0x100, u64::from)
    }

    /// The lowest suitable address in a free range.
    fn first_in(&self, free: &Range<u64>) -> Option<u64> {
        let free = intersection(free, &self.within);
        let mut address = free.start;
        while address.saturating_add(self.size) <= free.end {
            let offset = address.wrapping_sub(self.origin) as u32;
            let bytes = offset.to_le_bytes();
            let Some(wrong) = (0..4).rfind(|&byte| self.next_allowed(byte, bytes[byte]) != u64::from(bytes[byte]))
            else {
                return Some(address);
            };
            // Raise that byte to its next value, or carry into the byte above, and clear the bytes below.
            let next = self.next_allowed(wrong, bytes[wrong]);
            let unit = 1 << (8 * wrong);
            address += next * unit - u64::from(offset) % (unit << 8);
        }
        None
    }

    /// Narrower placements, in the order in which to try them for a new chunk. A chunk that suits the most demanding
    /// jump from here suits nearly all jumps from the same module.
    fn preferences(&self) -> impl Iterator<Item = Self> {
        let band = |top: u8| {
            let start = i64::from(top as i8) << 24;
            self.origin.saturating_add_signed(start)..self.origin.saturating_add_signed(start + (1 << 24))
        };
        let demanding = TRAPS.into_iter().filter(|_| !self.is_punned()).map(move |top| Self {
            offset: [OffsetByte::Trap; 4],
            within: intersection(&self.within, &band(top)),
            ..*self
        });
        demanding.chain([self.clone()])
    }

    /// A range to map in a gap between mappings, and the trampoline's address in it.
    fn chunk_in(&self, gap: &Range<u64>) -> Option<(Range<u64>, u64)> {
        let gap = gap.start.checked_next_multiple_of(PAGE_SIZE)?..gap.end / PAGE_SIZE * PAGE_SIZE;
        let address = self.first_in(&gap)?;
        let start = address / PAGE_SIZE * PAGE_SIZE;
        // The address of a punned jump suits no other.
        let size = if self.is_punned() { SMALLEST_CHUNK } else { CHUNK };
        let end = (start + size).max((address + self.size).next_multiple_of(PAGE_SIZE)).min(gap.end);
        (end - start >= SMALLEST_CHUNK).then_some((start..end, address))
    }
}

fn intersection(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    one.start.max(other.start)..one.end.min(other.end)
}

#[derive(Clone, Default)]
pub struct Arena {
    pub chunks: Vec<Range<u64>>,
    /// The free parts of the chunks, ascending.
    holes: Vec<Range<u64>>,
}

impl Arena {
    /// `None` if no suitable address is free, and an error if the target refuses to map those that are.
    pub fn allocate(&mut self, target: &mut dyn Target, placement: &Placement) -> Result<Option<u64>> {
        let fit = self.holes.iter().enumerate().find_map(|(index, hole)| Some((index, placement.first_in(hole)?)));
        let (hole, address) = match fit {
            Some((index, address)) => (self.holes.remove(index), address),
            None => match self.map_chunk(target, placement)? {
                Some(mapped) => mapped,
                None => return Ok(None),
            },
        };
        self.keep(hole.start..address);
        self.keep((address + placement.size).next_multiple_of(ALIGNMENT)..hole.end);
        Ok(Some(address))
    }

    fn keep(&mut self, hole: Range<u64>) {
        if !hole.is_empty() {
            self.holes.insert(self.holes.partition_point(|it| it.start < hole.start), hole);
        }
        if self.holes.len() > MAX_HOLES {
            let smallest = (0..self.holes.len()).min_by_key(|&index| self.holes[index].end - self.holes[index].start);
            self.holes.remove(smallest.unwrap_or(0));
        }
    }

    fn map_chunk(&mut self, target: &mut dyn Target, placement: &Placement) -> Result<Option<(Range<u64>, u64)>> {
        let mut occupied = target.occupied()?;
        occupied.extend(self.chunks.iter().cloned());
        let gaps = gaps(occupied);
        let candidates = placement.preferences().filter_map(|wish| gaps.iter().find_map(|gap| wish.chunk_in(gap)));
        let mut outcome = Ok(None);
        for (chunk, address) in candidates.take(MAP_ATTEMPTS) {
            match target.map_code(chunk.clone()) {
                Ok(()) => {
                    self.chunks.push(chunk.clone());
                    return Ok(Some((chunk, address)));
                }
                Err(error) => outcome = Err(error.context("cannot map memory for trampolines")),
            }
        }
        outcome
    }
}

/// What ranges that may overlap leave free.
fn gaps(mut occupied: Vec<Range<u64>>) -> Vec<Range<u64>> {
    occupied.push(USER_SPACE.end..u64::MAX);
    occupied.sort_by_key(|range| range.start);
    let mut free = USER_SPACE.start;
    let gap_before = |range: Range<u64>| {
        let gap = free..range.start;
        free = free.max(range.end);
        gap
    };
    occupied.into_iter().map(gap_before).filter(|gap| !gap.is_empty()).collect()
}
