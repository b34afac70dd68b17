//! Saves the instances of a [`Local`] and puts them back, so that a search can try several events in one state.
//!
//! Instances point to each other, so they go back to the addresses that they came from.

use std::ops::Range;

use anyhow::Result;

use super::Local;
use crate::engine::layout::memory::{arena, shared};
use crate::engine::machine::Machine;
use crate::engine::tracer_side::Engine;

const LINE: usize = 64;
const BLOCK: usize = 2048;

/// A checkpoint of all monitored objects' states, stored as a diff: the 64-byte lines of memory that have changed since
/// [`Rewinder::new`], with their addresses.
#[derive(Default)]
pub struct Snapshot(Box<[(u64, [u8; LINE])]>);

impl Snapshot {
    pub fn size(&self) -> usize {
        size_of_val(&*self.0)
    }
}

/// Checkpoints and restores the memory of an engine that runs in this process, so that a search can backtrack and try
/// several events from one state.
pub struct Rewinder {
    /// The address and the initial contents of each memory range that holds hash table headers or counters, which
    /// snapshots are diffed against. Whatever the engine reserves later is constant, and needs no saving.
    fixed: Vec<(u64, Vec<u8>)>,
    /// The address of the two words that bound the unused part of the arena from which generated code bump-allocates.
    /// They show how much of it a snapshot must cover.
    arena_bounds: u64,
    arena_start: u64,
    /// A run of zeros as long as the used part of the allocation arena. That is what the arena held at first, so
    /// snapshots are diffed against it.
    zeros: Vec<u8>,
}

impl Rewinder {
    /// Takes the present memory of `engine` as the baseline for snapshots. All its properties must have been added, and
    /// it must not have handled an event yet.
    pub fn new(local: &Local, engine: &mut Engine) -> Result<Self> {
        let counts = [shared::COUNTERS, 8 * engine.image.shared_words()].map(|at| local.shared.address() + at as u64);
        let used: Vec<Range<u64>> = engine.image.used_data().chain(Some(counts[0]..counts[1])).collect();
        engine.grow_to_limit(local)?;
        let copy = |range: Range<u64>| {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            local.read(range.start, &mut bytes).map(|()| (range.start, bytes))
        };
        Ok(Self {
            fixed: used.into_iter().map(copy).collect::<Result<_>>()?,
            arena_bounds: engine.runtime.arena,
            arena_start: local.read_field(engine.runtime.arena, arena::NEXT)?,
            zeros: Vec::new(),
        })
    }

    /// Resizes the all-zero baseline `zeros` to cover what has been allocated from the arena so far.
    fn measure_arena(&mut self, local: &Local) -> Result<()> {
        let used = local.read_field(self.arena_bounds, arena::NEXT)? - self.arena_start;
        self.zeros = vec![0; (used as usize).next_multiple_of(LINE)];
        Ok(())
    }

    pub fn save(&mut self, local: &Local) -> Result<Snapshot> {
        self.measure_arena(local)?;
        let mut changed = Vec::new();
        let mut block = [0; BLOCK];
        for (start, before) in
            self.fixed.iter().map(|(start, bytes)| (*start, bytes)).chain([(self.arena_start, &self.zeros)])
        {
            for (address, before) in (start..).step_by(BLOCK).zip(before.chunks(BLOCK)) {
                let now = &mut block[..before.len()];
                local.read(address, now)?;
                if now != before {
                    let lines = (address..).step_by(LINE).zip(now.as_chunks::<LINE>().0).zip(before.chunks(LINE));
                    changed.extend(lines.filter(|((_, now), before)| now != before).map(|((at, now), _)| (at, *now)));
                }
            }
        }
        Ok(Snapshot(changed.into()))
    }

    pub fn restore(&mut self, local: &Local, snapshot: &Snapshot) -> Result<()> {
        self.measure_arena(local)?;
        local.write(self.arena_start, &self.zeros)?;
        for (address, bytes) in &self.fixed {
            local.write(*address, bytes)?;
        }
        for (address, line) in &snapshot.0 {
            local.write(*address, line)?;
        }
        Ok(())
    }
}
