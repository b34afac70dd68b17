//! Answers the upcalls that are the same for a live run and a replay, and writes the words of the shared memory that
//! steer generated code.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Result, ensure};

use super::engine::Engine;
use super::monitor::Monitor;
use super::record_ring::drain_ring;
use super::values::{decode_number, decode_text, split_text};
use crate::engine::bound::{MAX_TEXT, Piece, pack_text};
use crate::engine::layout::memory::{Ring, shared};
use crate::engine::layout::table::HASH_MULTIPLIER;
use crate::engine::layout::upcall::COUNTED;
use crate::engine::layout::value::tag;
use crate::engine::machine::Machine;
use crate::target::arch::PAGE_SIZE;
use crate::target::probe::{DIRECTORY_WORDS, StackDirectory};

pub const SHARED_SIZE: usize = shared::SIZE;
pub const MAY_SYSCALL_OFFSET: u64 = shared::MAY_SYSCALL.offset as u64;
pub const DEFAULT_MEMORY_LIMIT: u64 = 8 << 30;

/// The least and the greatest number of bytes by which the tracer grows the heap of generated code. In between the heap
/// doubles, so that a small job maps little and a large one seldom has to ask for more.
const ARENA_STEPS: std::ops::RangeInclusive<u64> = 4 << 20..=64 << 20;
/// The memory that is set aside for unwind tables when no more can be mapped later. It is enough for about 200 MiB of
/// code.
const ROOM_FOR_UNWIND_TABLES: u64 = 64 << 20;

impl Engine {
    /// Maps at least `needed` more bytes for generated code to allocate from, in answer to its `GrowArena` request. It
    /// fails if that would exceed the memory limit.
    pub fn grow_arena(&mut self, machine: &dyn Machine, needed: u64) -> Result<()> {
        let left = self.memory_limit.saturating_sub(self.arena_size);
        ensure!(
            needed <= left,
            "the instances need more than {} MiB; end them with a `final` state, {}or raise --max-memory",
            self.memory_limit >> 20,
            if self.stacks.are_kept() { "lower --stack-depth, " } else { "" }
        );
        let size = self.arena_size.clamp(*ARENA_STEPS.start(), *ARENA_STEPS.end()).min(left).max(needed);
        let start = machine.map(size, false)?;
        self.arena_size += size;
        self.image.data_regions.push(start..start + size);
        machine.write_words(self.runtime.arena, &[start, start + size])
    }

    /// Maps at once all the memory that generated code may ever allocate, for when none can be mapped later, as under a
    /// seccomp filter.
    pub fn grow_to_limit(&mut self, machine: &dyn Machine) -> Result<()> {
        if self.stacks.are_taken() {
            self.image.prepare(machine, ROOM_FOR_UNWIND_TABLES)?;
        }
        match self.memory_limit.saturating_sub(self.arena_size) {
            0 => Ok(()),
            left => self.grow_arena(machine, left),
        }
    }

    /// Drains the ring buffer of the properties' `print` actions, and returns the complete lines as text.
    pub fn drain_log(&mut self, machine: &dyn Machine) -> String {
        drain_ring(Ring::LOG, machine, &mut self.unprinted);
        let mut lines = String::new();
        let mut whole = 0;
        let mut rest = &self.unprinted[..];
        while let Some(after) = printed_line(&self.monitors, rest, &mut lines) {
            whole = lines.len();
            rest = after;
        }
        lines.truncate(whole);
        self.unprinted.drain(..self.unprinted.len() - rest.len());
        lines
    }

    /// Caches the tracer's `answer` for `key` in shared memory, such as the thread id for a thread pointer, so that
    /// generated code finds it without calling the tracer. An `answer` of zero withdraws the entry.
    pub fn cache_answer(&self, machine: &dyn Machine, key: u64, answer: u64) {
        cache_answer(machine, key, answer);
    }

    pub fn allow_system_calls(&self, machine: &dyn Machine, allowed: bool) {
        machine.shared_word(shared::MAY_SYSCALL).store(allowed.into(), SeqCst);
    }

    /// Turns monitoring off without removing the probes. It sets the flag that says that the tracer has died, on which
    /// generated code returns at once.
    pub fn switch_off(&self, machine: &dyn Machine) {
        machine.shared_word(shared::ALIVE).fetch_or(shared::TRACER_GONE, SeqCst);
    }

    pub fn is_switched_off(&self, machine: &dyn Machine) -> bool {
        machine.shared_word(shared::ALIVE).load(SeqCst) & shared::TRACER_GONE != 0
    }

    /// Copies the target's string at `address`, of at most `limit` bytes, by means of `read`, for generated code that
    /// runs in the tracer. Returns the copy's address and length packed into a word. The copy is pushed to `kept`,
    /// which must live as long as that code runs.
    pub fn copy_text(
        address: u64,
        limit: u64,
        kept: &mut Vec<Vec<u8>>,
        read: impl Fn(u64, &mut [u8]) -> bool,
    ) -> Option<u64> {
        let most = (limit % COUNTED).min(MAX_TEXT + 1);
        let mut bytes = Vec::new();
        while (bytes.len() as u64) < most {
            let start = bytes.len();
            let next = address + bytes.len() as u64;
            bytes.resize(start + (PAGE_SIZE - next % PAGE_SIZE).min(most - start as u64) as usize, 0);
            if !read(next, &mut bytes[start..]) {
                return None;
            }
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

pub(super) fn cache_answer(machine: &dyn Machine, key: u64, answer: u64) {
    let first = (key.wrapping_mul(HASH_MULTIPLIER) >> (64 - shared::ANSWER_BITS)) as usize;
    let word = |index| machine.shared_word(shared::ANSWERS.nth(index));
    let pairs = || (first..first + shared::ANSWER_PROBES).map(|slot| (word(2 * slot), word(2 * slot + 1)));
    let own = pairs().find(|(held, _)| held.load(SeqCst) == key);
    if let Some((held, value)) = own.or_else(|| pairs().find(|(_, value)| value.load(SeqCst) == 0)) {
        held.store(key, SeqCst);
        value.store(answer, SeqCst);
    }
}

/// Formats the first `print` record in the raw words `log`, appends it to `output` as a line, and returns the words
/// after it. `None` if the record is incomplete.
fn printed_line<'a>(monitors: &[Monitor], log: &'a [u64], output: &mut String) -> Option<&'a [u64]> {
    let (&header, mut rest) = log.split_first()?;
    let descriptors = monitors.get((header >> 32) as usize)?.descriptors.borrow();
    for piece in descriptors.lines.get_index(header as u32 as usize)? {
        match piece {
            Piece::Text(text) => output.push_str(text),
            Piece::Value((), format) => {
                let (&[tag, word], after) = rest.split_first_chunk()?;
                let (value, after) = if tag as i64 == tag::TEXT {
                    let (bytes, after) = split_text(word, after)?;
                    (decode_text(&bytes), after)
                } else {
                    (decode_number(word, tag as i64), after)
                };
                output.push_str(&value.format(*format));
                rest = after;
            }
        }
    }
    output.push('\n');
    Some(rest)
}

/// Generated code runs on a stack of its own, which a probe's trampoline looks up for its thread in a table. This
/// locates that table in the target, where the shared memory is at the address `shared`.
pub fn directory_at(shared: u64) -> StackDirectory {
    StackDirectory { alive: shared, words: shared + shared::STACKS.offset as u64 }
}

/// The table in which a probe's trampoline looks up its thread's stack for running generated code, as the tracer sees
/// it in the shared memory.
pub fn stack_directory(machine: &dyn Machine) -> &[AtomicU64] {
    &machine.shared()[shared::STACKS.offset as usize / 8..][..DIRECTORY_WORDS]
}
