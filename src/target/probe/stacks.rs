//! The side stacks on which steps run.
//!
//! Nothing says how much room is left on a program's own stack: a goroutine, a coroutine and a signal stack all end
//! without a guard page, next to somebody else's data. So each thread gets a stack of ours, with a frame at its top.
//!
//! A trampoline finds it in the *directory*, which is in memory that the agent shares:
//!
//! - While the process has one thread, a single word names the frame.
//! - Otherwise a hash table with linear probing leads from the thread pointer to the frame that holds that pointer.
//!   Trampolines keep *hints* in front of it: the frame that was found last, by a hash of the stack pointer.
//! - A thread that is not in the table, such as one that shares its pointer with another, locks the *shared* stack.
//!
//! A search that races with a change of the table can only miss, and then takes the shared stack too.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use anyhow::{Context, Result};

use super::save::STACK_POINTER;
use super::{Target, frame};

/// The words of the directory.
pub(super) const SOLE: usize = 0;
pub(super) const SHARED: usize = 1;
/// A slot that was emptied leads to a frame whose thread pointer is this word, which no thread has.
const NO_POINTER: usize = 2;
pub(super) const FIRST_HINT: usize = 8;
pub(super) const HINT_BITS: u32 = 13;
pub(super) const FIRST_SLOT: usize = FIRST_HINT + (1 << HINT_BITS);
pub(super) const SLOT_BITS: u32 = 15;
/// A search does not wrap around. It may run on into these slots, the last of which stays empty.
const OVERFLOW_SLOTS: usize = 64;
pub const DIRECTORY_WORDS: usize = FIRST_SLOT + (1 << SLOT_BITS) + OVERFLOW_SLOTS;
pub(super) const HASH_MULTIPLIER: u64 = 0x9E37_79B9_7F4A_7C15;

/// The size of a stack with its frame. Only the pages that are touched take up memory.
const SIZE: u64 = 64 << 10;
const FRAME_ROOM: u64 = (frame::FULL_SIZE as u64).next_multiple_of(64);
/// The most stack that a function of a property's may take. A chain of calls has two at most, and the rest of the stack
/// is for the small functions that all properties share.
pub const LARGEST_FUNCTION_FRAME: u64 = 28 << 10;
/// Mappings stay below the size of a huge page, which would make every page of them take up memory.
const MOST_PER_MAPPING: u64 = 16;
const FEWEST_PER_MAPPING: u64 = 8;
/// When no more can be mapped, so many are not given to threads, and are there for the agent to borrow.
const KEPT_FOR_AGENT: usize = 2;

/// Where a trampoline finds what it needs before it has a stack.
#[derive(Clone, Copy, Debug)]
pub struct Directory {
    /// The address of the agent's robust futex.
    pub alive: u64,
    /// The address of [`DIRECTORY_WORDS`] words, within 2 GiB of that.
    pub words: u64,
}

impl Directory {
    pub(super) fn address_of(&self, word: usize) -> u64 {
        self.words + 8 * word as u64
    }

    /// A word's distance from the futex.
    pub(super) fn offset_of(&self, word: usize) -> i32 {
        self.address_of(word).wrapping_sub(self.alive) as i32
    }

    fn vacated(&self) -> u64 {
        self.address_of(NO_POINTER) - frame::THREAD_POINTER as u64
    }
}

/// The agent's account of the stacks of one address space, each by the address of its frame. In every method, `words`
/// is the agent's own view of the directory.
#[derive(Clone)]
pub struct Stacks {
    directory: Directory,
    regions: Vec<Range<u64>>,
    free: Vec<u64>,
    sole: u64,
    shared: u64,
    for_calls: u64,
    /// The frame and the slot for each thread pointer in the table.
    listed: HashMap<u64, (u64, usize)>,
}

impl Stacks {
    pub fn new(directory: Directory, target: &mut dyn Target, words: &[AtomicU64]) -> Result<Stacks> {
        let mut stacks = Stacks {
            directory,
            regions: Vec::new(),
            free: Vec::new(),
            sole: 0,
            shared: 0,
            for_calls: 0,
            listed: HashMap::new(),
        };
        stacks.grow(target, FEWEST_PER_MAPPING)?;
        stacks.restart(target, words)?;
        Ok(stacks)
    }

    /// Starts on an empty directory with every stack free, as in the child of a fork.
    pub fn restart(&mut self, target: &mut dyn Target, words: &[AtomicU64]) -> Result<()> {
        self.listed.clear();
        self.free = self.regions.iter().flat_map(frames_in).collect();
        self.sole = self.borrow(target)?;
        self.shared = self.borrow(target)?;
        self.for_calls = self.borrow(target)?;
        self.reset(target, self.sole)?;
        self.reset(target, self.shared)?;
        words[NO_POINTER].store(u64::MAX, Release);
        words[SHARED].store(self.shared, Release);
        Ok(())
    }

    /// The stack on which the agent calls functions of the program's, one at a time.
    pub fn for_calls(&self) -> u64 {
        self.for_calls
    }

    /// Clears a frame's request to stop, and unlocks it if it is the shared one.
    pub fn reset(&self, target: &mut dyn Target, frame: u64) -> Result<()> {
        target.write(frame + frame::STOP_REQUEST as u64, &[0, u8::from(frame == self.shared)])?;
        if frame == self.shared {
            target.write(frame + frame::register(STACK_POINTER) as u64, &frame.to_le_bytes())?;
        }
        Ok(())
    }

    /// Says whether one thread alone runs steps. A second one must not run before it has been said that it does not.
    pub fn set_single_threaded(&self, words: &[AtomicU64], is_single_threaded: bool) {
        words[SOLE].store(if is_single_threaded { self.sole } else { 0 }, Release);
    }

    /// Gives the one thread with this pointer a stack of its own, if there is room for it.
    pub fn list(&mut self, target: &mut dyn Target, words: &[AtomicU64], pointer: u64) -> Result<()> {
        if self.listed.contains_key(&pointer) {
            return Ok(());
        }
        if self.free.len() <= KEPT_FOR_AGENT && self.grow_a_little(target).is_err() {
            return Ok(());
        }
        let first = FIRST_SLOT + (pointer.wrapping_mul(HASH_MULTIPLIER) >> (64 - SLOT_BITS)) as usize;
        let is_empty = |slot: &usize| [0, self.directory.vacated()].contains(&words[*slot].load(Acquire));
        let Some(slot) = (first..DIRECTORY_WORDS - 1).find(is_empty) else { return Ok(()) };
        let frame = self.borrow(target)?;
        self.reset(target, frame)?;
        target.write(frame + frame::THREAD_POINTER as u64, &pointer.to_le_bytes())?;
        words[slot].store(frame, Release);
        self.listed.insert(pointer, (frame, slot));
        Ok(())
    }

    /// Takes back the stack of a thread that is not on it.
    pub fn unlist(&mut self, words: &[AtomicU64], pointer: u64) {
        let Some((frame, mut slot)) = self.listed.remove(&pointer) else { return };
        let vacated = self.directory.vacated();
        words[slot].store(vacated, Release);
        // A vacated slot keeps a search going, which is of no use where an empty one comes next.
        while words[slot].load(Acquire) == vacated && words[slot + 1].load(Acquire) == 0 {
            words[slot].store(0, Release);
            slot -= 1;
        }
        // Only the thread itself writes hints that lead to its frame.
        for hint in words[FIRST_HINT..FIRST_SLOT].iter().filter(|hint| hint.load(Acquire) == frame) {
            hint.store(0, Release);
        }
        self.free.push(frame);
    }

    /// A stack that no thread finds by itself, until [`Stacks::give_back`].
    pub fn borrow(&mut self, target: &mut dyn Target) -> Result<u64> {
        if self.free.is_empty() {
            self.grow_a_little(target)?;
        }
        self.free.pop().context("there is no stack for the checks to run on")
    }

    pub fn give_back(&mut self, frame: u64) {
        self.free.push(frame);
    }

    /// Maps so many more stacks.
    pub fn grow(&mut self, target: &mut dyn Target, count: u64) -> Result<()> {
        let start = target.map_stacks(count * SIZE)?;
        let region = start..start + count * SIZE;
        self.free.extend(frames_in(&region));
        self.regions.push(region);
        Ok(())
    }

    fn grow_a_little(&mut self, target: &mut dyn Target) -> Result<()> {
        self.grow(target, (self.listed.len() as u64).clamp(FEWEST_PER_MAPPING, MOST_PER_MAPPING))
    }

    /// The mappings that it has made.
    pub fn regions(&self) -> impl Iterator<Item = Range<u64>> {
        self.regions.iter().cloned()
    }
}

fn frames_in(region: &Range<u64>) -> impl Iterator<Item = u64> + use<> {
    region.clone().step_by(SIZE as usize).map(|bottom| bottom + SIZE - FRAME_ROOM)
}
