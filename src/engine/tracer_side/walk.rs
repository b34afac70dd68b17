//! Walks the hash table of a property's instances from the tracer, to which each read costs a system call.

use std::ops::ControlFlow;

use anyhow::{Result, ensure};

use crate::engine::layout::field::{Fields, WORD};
use crate::engine::layout::table::{Shards, entry, shard};
use crate::engine::machine::Machine;

/// Each read of the target costs a system call, so nearby hash table entries are fetched together: up to this many
/// bytes, if no gap between them is wider than `WIDEST_GAP`.
const MOST_READ: u64 = 1 << 18;
const WIDEST_GAP: u64 = 4096;

/// A traversal by the tracer of a hash table in the target's memory, with limits on its reads that suit either a
/// stopped or a running target.
pub struct Walk<'a> {
    machine: &'a dyn Machine,
    reads_left: usize,
    buckets_per_read: u64,
    /// The number of hash chains that are followed in lockstep, so that their reads can be batched. With 1, entries
    /// come in bucket order.
    chains_at_once: usize,
}

impl<'a> Walk<'a> {
    /// A traversal of a stopped target's hash table, which may hold millions of entries. It follows all of a shard's
    /// bucket chains in lockstep and in address order, so that one system call reads many entries.
    pub fn stopped(machine: &'a dyn Machine) -> Self {
        Walk { machine, reads_left: usize::MAX, buckets_per_read: u64::MAX, chains_at_once: usize::MAX }
    }

    /// A walk of a running target's table. It takes no lock, so a chain may lead anywhere, even in a circle. The walk
    /// therefore fails after a fixed number of reads.
    pub fn racy(machine: &'a dyn Machine) -> Self {
        Walk { machine, reads_left: 4000, buckets_per_read: 1024, chains_at_once: 1 }
    }

    /// Calls `visit` for each instance in `shards`, until it breaks. `visit` gets the instance's address, and the bytes
    /// from there on that have been read. Those always include the fields before [`entry::KEYS`].
    pub fn each_instance(
        mut self,
        shards: Shards,
        mut visit: impl FnMut(u64, &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        for index in 0..shards.count {
            let header = self.read(shards.private + index * shard::SIZE, shard::ROOM.offset as u64)?;
            let count = 1u64 << (32 - header.field(shard::SHIFT).clamp(6, 32));
            let per_read = count.min(self.buckets_per_read);
            for first in (0..count).step_by(per_read as usize) {
                let buckets = self.read(header.field(shard::BUCKETS).wrapping_add(8 * first), 8 * per_read)?;
                let heads: Vec<_> = (0..per_read as usize).map(|index| buckets.field(WORD.nth(index))).collect();
                for heads in heads.chunks(self.chains_at_once) {
                    if self.follow_chains(heads, &mut visit)?.is_break() {
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }

    /// Visits the instances in the hash chains that start at `heads`, breadth first: all first entries, then all second
    /// ones, and so on. Nearby entries can then be fetched with one read.
    fn follow_chains(
        &mut self,
        heads: &[u64],
        visit: &mut impl FnMut(u64, &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let mut addresses: Vec<_> = heads.iter().copied().filter(|&address| address != 0).collect();
        while !addresses.is_empty() {
            addresses.sort_unstable();
            let mut successors = Vec::new();
            for run in runs(&addresses) {
                // One read fetches several nearby hash table entries, but only the header of the last. That one may be
                // a short index entry and not a whole monitored object, so the bytes beyond may not be mapped.
                let first = run[0];
                let block = self.read(first, run[run.len() - 1] - first + entry::KEYS.offset as u64)?;
                for &address in run {
                    let bytes = &block[(address - first) as usize..];
                    let is_instance = bytes.field(entry::IDENTITY) >> entry::CLASS == 0;
                    if is_instance && visit(address, bytes)?.is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                    let next = bytes.field(entry::NEXT);
                    if next != 0 {
                        successors.push(next);
                    }
                }
            }
            addresses = successors;
        }
        Ok(ControlFlow::Continue(()))
    }

    fn read(&mut self, address: u64, size: u64) -> Result<Vec<u8>> {
        ensure!(self.reads_left > 0, "the table of instances takes too many reads");
        self.reads_left -= 1;
        self.machine.read_bytes(address, size as usize)
    }
}

/// Splits the sorted `addresses` into runs that are close enough together for one read to fetch.
fn runs(addresses: &[u64]) -> impl Iterator<Item = &[u64]> {
    addresses.chunk_by(|one, next| next - one <= WIDEST_GAP && one / MOST_READ == next / MOST_READ)
}
