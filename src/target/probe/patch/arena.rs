//! Finds memory for trampolines. No memory is handed out twice, since a thread may stay in old code for any time.

use std::ops::Range;

use anyhow::Result;

use super::constraint::{AddressConstraint, USER_SPACE};
use crate::base::address::Address;
use crate::target::probe::PatchTarget;

const MAP_ATTEMPTS: usize = 4;
/// The most free ranges that the allocator of trampoline memory remembers. Only the largest are kept, which bounds the
/// time of a search.
const MAX_HOLES: usize = 256;
const ALIGNMENT: u64 = 16;

/// An allocator of executable memory for trampolines in one traced address space. It never hands out the same memory
/// twice, since a thread may stay in old code for any time.
#[derive(Clone, Default)]
pub struct Arena {
    /// The address ranges that have been mapped in the target to hold trampolines.
    pub chunks: Vec<Range<Address>>,
    /// The ranges within `chunks` that have not been allocated yet, in ascending order.
    holes: Vec<Range<Address>>,
}

impl Arena {
    /// Allocates executable memory in the traced process for a trampoline, at an address that meets `constraint`, and
    /// maps more if need be. Returns `None` if no suitable address is free, and fails if the process refuses to map
    /// those that are.
    pub fn allocate(
        &mut self,
        target: &mut dyn PatchTarget,
        constraint: &AddressConstraint,
    ) -> Result<Option<Address>> {
        let fit = self.holes.iter().enumerate().find_map(|(index, hole)| Some((index, constraint.first_in(hole)?)));
        let (hole, address) = match fit {
            Some((index, address)) => (self.holes.remove(index), address),
            None => match self.map_chunk(target, constraint)? {
                Some(mapped) => mapped,
                None => return Ok(None),
            },
        };
        self.keep(hole.start..address);
        self.keep((address + constraint.size).align_up(ALIGNMENT)..hole.end);
        Ok(Some(address))
    }

    /// Adds the range `hole` to the free list. If the list then has more than `MAX_HOLES` ranges, the smallest is
    /// forgotten.
    fn keep(&mut self, hole: Range<Address>) {
        if !hole.is_empty() {
            self.holes.insert(self.holes.partition_point(|it| it.start < hole.start), hole);
        }
        if self.holes.len() > MAX_HOLES {
            let smallest = (0..self.holes.len()).min_by_key(|&index| self.holes[index].end - self.holes[index].start);
            self.holes.remove(smallest.unwrap_or(0));
        }
    }

    /// Maps new executable memory in the target, at a place where a trampoline can meet `constraint`. Returns the
    /// mapped range, and the trampoline's address in it.
    fn map_chunk(
        &mut self,
        target: &mut dyn PatchTarget,
        constraint: &AddressConstraint,
    ) -> Result<Option<(Range<Address>, Address)>> {
        let mut occupied = target.occupied()?;
        occupied.extend(self.chunks.iter().cloned());
        let gaps = gaps(occupied);
        let candidates = constraint.preferences().filter_map(|wish| gaps.iter().find_map(|gap| wish.chunk_in(gap)));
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

/// The parts of the user's address space that the `occupied` ranges, which may overlap, leave free.
fn gaps(mut occupied: Vec<Range<Address>>) -> Vec<Range<Address>> {
    occupied.push(USER_SPACE.end..Address::MAX);
    occupied.sort_by_key(|range| range.start);
    let mut free = USER_SPACE.start;
    let mut gaps = Vec::new();
    for range in occupied {
        if free < range.start {
            gaps.push(free..range.start);
        }
        free = free.max(range.end);
    }
    gaps
}
