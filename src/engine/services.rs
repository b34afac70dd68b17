//! The agent's side of the shared memory, and of the requests that every host answers alike.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Result, ensure};

use super::Engine;
use super::bound::{MAX_TEXT, pack_text};
use super::image::Machine;
use super::inspect::printed_line;
use super::layout::{HASH_MULTIPLIER, shared, tally};
use super::runtime::Ring;
use super::text::COUNTED;
use crate::target::arch::PAGE_SIZE;

pub const SHARED_SIZE: usize = shared::SIZE;
pub const MAY_SYSCALL_OFFSET: u64 = shared::MAY_SYSCALL.offset as u64;
pub const DEFAULT_MEMORY_LIMIT: u64 = 8 << 30;

/// The arena doubles between these sizes, so that a small job maps little and a large one asks seldom.
const ARENA_STEPS: std::ops::RangeInclusive<u64> = 4 << 20..=64 << 20;

impl Engine {
    /// Answers [`super::Ask::Memory`].
    pub fn grow(&mut self, machine: &dyn Machine, needed: u64) -> Result<()> {
        let left = self.memory_limit.saturating_sub(self.arena_size);
        ensure!(
            needed <= left,
            "the instances need more than {} MiB; end them with a `final` state, or raise --max-memory",
            self.memory_limit >> 20
        );
        let size = self.arena_size.clamp(*ARENA_STEPS.start(), *ARENA_STEPS.end()).min(left).max(needed);
        let start = machine.map(size, false)?;
        self.arena_size += size;
        self.image.data_regions.push(start..start + size);
        machine.write_words(self.runtime.arena, &[start, start + size])
    }

    /// Maps all the memory that instances may ever take, while that is still possible.
    pub fn grow_to_limit(&mut self, machine: &dyn Machine) -> Result<()> {
        match self.memory_limit.saturating_sub(self.arena_size) {
            0 => Ok(()),
            left => self.grow(machine, left),
        }
    }

    /// Empties the log, and gives the lines that were printed.
    pub fn drain(&mut self, machine: &dyn Machine) -> String {
        Ring::LOG.empty_into(machine, &mut self.unprinted);
        let (mut lines, mut whole, mut rest) = (String::new(), 0, &self.unprinted[..]);
        while let Some(after) = printed_line(&self.monitors, rest, &mut lines) {
            (whole, rest) = (lines.len(), after);
        }
        lines.truncate(whole);
        self.unprinted.drain(..self.unprinted.len() - rest.len());
        lines
    }

    /// Has generated code find the answer about a key without asking. An answer of zero withdraws it.
    pub fn set_answer(&self, machine: &dyn Machine, key: u64, answer: u64) {
        let first = (key.wrapping_mul(HASH_MULTIPLIER) >> (64 - shared::ANSWER_BITS)) as usize;
        let word = |index| machine.shared_word(shared::ANSWERS.nth(index));
        let pairs = || (first..first + shared::ANSWER_PROBES).map(|slot| (word(2 * slot), word(2 * slot + 1)));
        let own = pairs().find(|(held, _)| held.load(SeqCst) == key);
        if let Some((held, value)) = own.or_else(|| pairs().find(|(_, value)| value.load(SeqCst) == 0)) {
            held.store(key, SeqCst);
            value.store(answer, SeqCst);
        }
    }

    pub fn allow_system_calls(&self, machine: &dyn Machine, allowed: bool) {
        machine.shared_word(shared::MAY_SYSCALL).store(allowed.into(), SeqCst);
    }

    /// Makes every step that starts from now on do nothing.
    pub fn switch_off(&self, machine: &dyn Machine) {
        machine.shared_word(shared::ALIVE).fetch_or(shared::AGENT_GONE, SeqCst);
    }

    /// In the order in which steps take them.
    fn locks(&self) -> impl Iterator<Item = usize> {
        let monitors = self.monitors.iter().map(|monitor| monitor.home.shards);
        [self.calls]
            .into_iter()
            .chain(self.runtime.tape.map(|tape| tape.lock))
            .chain(monitors)
            .flat_map(|shards| shards.shard_words(tally::LOCK))
    }

    /// Goes on taking locks from the `held` first ones, and says whether all are now held, so that no step is under way.
    pub fn take_locks(&self, machine: &dyn Machine, held: &mut usize) -> bool {
        const PATIENCE: usize = 1000;
        self.locks().skip(*held).all(|lock| {
            let taken = (0..PATIENCE).any(|_| machine.shared()[lock].compare_exchange(0, 1, SeqCst, SeqCst).is_ok());
            *held += usize::from(taken);
            taken
        }) && self.hold_lanes(machine)
    }

    pub fn release_locks(&self, machine: &dyn Machine, held: usize) {
        self.release_lanes(machine);
        self.locks().take(held).for_each(|lock| machine.shared()[lock].store(0, SeqCst));
    }

    /// The engine of a forked child, which has been given fresh shared memory.
    pub fn fork(&self, parent: &dyn Machine, child: &dyn Machine) -> Engine {
        let inherited = self.monitors.iter().flat_map(|monitor| monitor.inherited_words());
        for word in inherited.chain([shared::MAY_SYSCALL.offset as usize / 8]) {
            child.shared()[word].store(parent.shared()[word].load(SeqCst), SeqCst);
        }
        child.shared_word(shared::GENERATION).store(parent.shared_word(shared::GENERATION).load(SeqCst) + 1, SeqCst);
        Engine { unprinted: Vec::new(), ..self.clone() }
    }

    /// Answers [`super::Ask::ReadText`], keeping the bytes in `kept` for as long as the step runs.
    pub fn copy_text(
        address: u64,
        limit: u64,
        kept: &mut Vec<Vec<u8>>,
        read: impl Fn(u64, &mut [u8]) -> bool,
    ) -> Option<u64> {
        let (most, mut bytes) = ((limit % COUNTED).min(MAX_TEXT + 1), Vec::new());
        while (bytes.len() as u64) < most {
            let (start, next) = (bytes.len(), address + bytes.len() as u64);
            bytes.resize(start + (PAGE_SIZE - next % PAGE_SIZE).min(most - start as u64) as usize, 0);
            read(next, &mut bytes[start..]).then_some(())?;
            if let Some(end) = memchr::memchr(0, &bytes[start..]).filter(|_| limit < COUNTED) {
                bytes.truncate(start + end);
                break;
            }
        }
        let text = pack_text(bytes.as_ptr() as u64, bytes.len() as u64);
        kept.push(bytes);
        Some(text)
    }
}
