//! Finds instances in the tables of a stopped program, which may hold millions.

use std::ops::Range;

use anyhow::Result;

use super::emit::WORD;
use super::image::Machine;
use super::inspect::{Bytes, Instance};
use super::layout::{entry, instance, shard};
use super::monitor::Monitor;
use crate::base::value::Value;

/// Entries are read together up to this many bytes, if no gap between them is wider than a page.
const MOST_READ: u64 = 1 << 18;
const WIDEST_GAP: u64 = 4096;

/// What a key or a variable of this name must be.
pub type Condition<'a> = (&'a str, &'a dyn Fn(&Value) -> bool);

/// Cuts sorted addresses into the runs that one read fetches.
fn runs(addresses: &[u64]) -> impl Iterator<Item = &[u64]> {
    addresses.chunk_by(|one, next| next - one <= WIDEST_GAP && one / MOST_READ == next / MOST_READ)
}

impl Monitor {
    /// Up to `limit` of the instances whose bytes pass a test.
    pub(super) fn instances_where(
        &self,
        machine: &dyn Machine,
        limit: u64,
        wanted: impl Fn(&Bytes) -> bool,
    ) -> Result<Vec<Instance>> {
        let (mut found, mut bytes) = (Vec::new(), Bytes::default());
        let size = self.automaton.shape.instance_size();
        for shard in (0..self.home.shards.count).map(|index| self.home.shards.private + index * shard::SIZE) {
            let count = 1u64 << (32 - machine.read_field(shard, shard::SHIFT)?.clamp(6, 32));
            let buckets = self.bytes(machine, machine.read_field(shard, shard::BUCKETS)?, 8 * count as i32)?;
            // The chains are followed abreast and in the order of memory, so that one read serves many entries.
            let mut addresses: Vec<_> = (0..count as usize).map(|index| buckets.get(WORD.nth(index))).collect();
            while !addresses.is_empty() {
                addresses.retain(|&address| address != 0);
                addresses.sort_unstable();
                for run in runs(&std::mem::take(&mut addresses)) {
                    // Only the last entry's header is sure to be there, since other entries are shorter than instances.
                    let (first, last) = (run[0], run[run.len() - 1]);
                    let block = self.bytes(machine, first, (last - first) as i32 + entry::KEYS.offset)?;
                    for &address in run {
                        if found.len() as u64 >= limit {
                            return Ok(found);
                        }
                        let start = (address - first) as usize;
                        let is_whole = bytes.copy_from(&block, start..start + size as usize);
                        addresses.push(bytes.get(entry::NEXT));
                        if bytes.get(entry::IDENTITY) >> entry::CLASS != 0 {
                            continue;
                        }
                        if !is_whole {
                            bytes = self.bytes(machine, address, size)?;
                        }
                        found.extend(wanted(&bytes).then(|| self.describe(machine, &bytes)));
                    }
                }
            }
        }
        Ok(found)
    }

    pub fn instances(&self, machine: &dyn Machine, limit: u64) -> Result<Vec<Instance>> {
        self.instances_where(machine, limit, |_| true)
    }

    /// Up to `limit` of the instances that are in `state`, if one is given, and that meet the conditions.
    pub fn search(
        &self,
        machine: &dyn Machine,
        limit: u64,
        state: Option<usize>,
        conditions: &[Condition],
    ) -> Result<Vec<Instance>> {
        let property = &self.automaton.property;
        let meets = |bytes: &Bytes, (name, test): &Condition| {
            let key = property.slice.iter().position(|key| key.text == *name);
            let variable = || property.variables.iter().position(|variable| variable.name.text == *name);
            let value = key.and_then(|key| self.key(machine, bytes, key));
            value.or_else(|| Some(self.variable(machine, bytes, variable()?))).is_some_and(|value| test(&value))
        };
        self.instances_where(machine, limit, |bytes| {
            state.is_none_or(|state| bytes.get(instance::STATE) == state as u64)
                && conditions.iter().all(|condition| meets(bytes, condition))
        })
    }
}

impl Bytes {
    /// Becomes as much of a range as `other` has, and says whether that is all of it.
    fn copy_from(&mut self, other: &Bytes, range: Range<usize>) -> bool {
        self.0.clear();
        self.0.extend_from_slice(&other.0[range.start..range.end.min(other.0.len())]);
        self.0.len() == range.len()
    }
}
