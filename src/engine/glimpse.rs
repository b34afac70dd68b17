//! Looks at a monitor whose program is running. No lock is taken, so an instance may be caught in the middle of an
//! event and a chain may lead anywhere: every walk is bounded, and what cannot be read is left out.

use std::ops::Range;

use super::emit::WORD;
use super::image::Machine;
use super::inspect::Instance;
use super::layout::{entry, instance, shard, tally};
use super::monitor::Monitor;
use crate::base::report::Move;

/// The most reads that one walk makes.
const MOST_READS: usize = 4000;
const BUCKETS_PER_READ: u64 = 1024;

impl Monitor {
    /// How often this process has taken each of the automaton's counted arrows.
    pub fn arrow_counts(&self, machine: &dyn Machine) -> Vec<u64> {
        let first = tally::POPULATION.nth(self.automaton.property.states.len());
        (0..self.automaton.counted_arrows().len()).map(|arrow| self.total(machine, first.nth(arrow))).collect()
    }

    /// The instances at these positions in the order of the tables, without those that have been violated.
    pub fn glimpse(&self, machine: &dyn Machine, positions: Range<usize>) -> Vec<Instance> {
        let mut addresses = Vec::new();
        _ = self.walk(machine, positions.end, &mut addresses);
        addresses.into_iter().skip(positions.start).filter_map(|address| self.instance(machine, address).ok()).collect()
    }

    /// `None` if it ended before the tables did.
    fn walk(&self, machine: &dyn Machine, limit: usize, found: &mut Vec<u64>) -> Option<()> {
        let mut reads = 0..MOST_READS;
        let mut read =
            |address: u64, size: u64| reads.next().and_then(|_| self.bytes(machine, address, size as i32).ok());
        for shard in (0..self.home.shards.count).map(|index| self.home.shards.private + index * shard::SIZE) {
            let table = read(shard, shard::ROOM.offset as u64)?;
            let count = 1u64 << (32 - table.get(shard::SHIFT).clamp(6, 32));
            let chunk = count.min(BUCKETS_PER_READ);
            for first in (0..count).step_by(chunk as usize) {
                let buckets = read(table.get(shard::BUCKETS).wrapping_add(8 * first), 8 * chunk)?;
                for mut address in (0..chunk as usize).map(|index| buckets.get(WORD.nth(index))) {
                    while address != 0 {
                        let header = (found.len() < limit).then(|| read(address, entry::KEYS.offset as u64))??;
                        let is_instance = header.get(entry::IDENTITY) >> entry::CLASS == 0;
                        found.extend(
                            (is_instance && header.get(instance::STATE) as u8 != instance::SILENT).then_some(address),
                        );
                        address = header.get(entry::NEXT);
                    }
                }
            }
        }
        Some(())
    }

    /// The last move of the instance that each thread has moved last.
    pub fn latest_moves(&self, machine: &dyn Machine) -> Vec<Move> {
        let mut addresses = self.latest_addresses(machine);
        addresses.retain(|&address| address != 0);
        addresses.sort_unstable();
        addresses.dedup();
        addresses.into_iter().filter_map(|address| self.instance(machine, address).ok()?.history.pop()).collect()
    }
}
