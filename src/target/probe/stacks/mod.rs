//! The side stacks on which steps run.
//!
//! Nothing says how much room is left on a program's own stack: a goroutine, a coroutine and a signal stack all end
//! without a guard page, next to somebody else's data. So the tracer gives each thread a *side stack*, with a frame at
//! its top. A stack is known by the address of that frame.
//!
//! This file hands the stacks out. `directory` is the table in which a trampoline finds its thread's stack.

pub mod directory;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use anyhow::{Context, Result};

pub use self::directory::{DIRECTORY_WORDS, StackDirectory};
use self::directory::{FIRST_HINT, FIRST_SLOT, NO_POINTER, SHARED, SOLE, home_slot};
use super::{PatchTarget, frame};
use crate::base::address::Address;
use crate::target::arch::register::RSP;

/// The size of each thread's separate stack for running checks, including the register save area at its top. Only the
/// pages that are touched take up memory.
const SIZE: u64 = 64 << 10;
const FRAME_ROOM: u64 = (frame::FULL_SIZE as u64).next_multiple_of(64);
/// The largest stack frame that one JIT-compiled function of a property may have. Checks run on a separate stack of 64
/// KiB, which must hold two such frames at once, and those of the small helper functions that they call.
pub const LARGEST_FUNCTION_FRAME: u64 = 28 << 10;
/// The most per-thread stacks for running checks that are allocated with one `mmap`. This keeps the mapping smaller
/// than a huge page, with which even its untouched parts would take up memory.
const MOST_PER_MAPPING: u64 = 16;
const FEWEST_PER_MAPPING: u64 = 8;
/// Each thread gets a separate stack for running checks. When no more of those can be mapped, this many are held back,
/// so that the tracer can still borrow one.
const KEPT_FOR_TRACER: usize = 2;

/// The allocator of one address space's side stacks, the separate stacks on which threads run a probe's checks. In
/// every method, `words` is the tracer's mapping of the shared-memory table in which a trampoline looks up its thread's
/// stack.
#[derive(Clone)]
pub struct SideStacks {
    directory: StackDirectory,
    /// The address ranges that have been mapped in the traced process to hold the separate stacks on which checks run.
    regions: Vec<Range<Address>>,
    free: Vec<Address>,
    /// The stack on which a probe's checks run while the process is single-threaded, so that no lookup is needed.
    sole: Address,
    /// The fallback stack for the threads that have no stack of their own for running checks. They take turns on it
    /// under a spin lock.
    shared: Address,
    for_calls: Address,
    /// The threads that have been given a separate stack of their own for running checks, by thread pointer.
    listed: HashMap<Address, ListedStack>,
}

/// A stack that has been given to one thread for running a probe's checks, and entered in the hash table in which
/// trampolines look it up by thread pointer.
#[derive(Clone, Copy)]
struct ListedStack {
    frame: Address,
    /// The index of this stack's entry in the hash table in which trampolines look up their thread's stack. That entry
    /// holds the address `frame`.
    slot: usize,
}

impl SideStacks {
    pub fn new(directory: StackDirectory, target: &mut dyn PatchTarget, words: &[AtomicU64]) -> Result<SideStacks> {
        let mut stacks = SideStacks {
            directory,
            regions: Vec::new(),
            free: Vec::new(),
            sole: Address::ZERO,
            shared: Address::ZERO,
            for_calls: Address::ZERO,
            listed: HashMap::new(),
        };
        stacks.grow(target, FEWEST_PER_MAPPING)?;
        stacks.restart(target, words)?;
        Ok(stacks)
    }

    /// Starts the allocation of the stacks on which checks run afresh, as the child of a fork needs: no thread has one
    /// afterwards. `words`, which must be all zeroes, is set up as the new table in which trampolines look up their
    /// thread's stack.
    pub fn restart(&mut self, target: &mut dyn PatchTarget, words: &[AtomicU64]) -> Result<()> {
        self.listed.clear();
        self.free = self.regions.iter().flat_map(frames_in).collect();
        self.sole = self.borrow(target)?;
        self.shared = self.borrow(target)?;
        self.for_calls = self.borrow(target)?;
        self.reset(target, self.sole)?;
        self.reset(target, self.shared)?;
        words[NO_POINTER].store(u64::MAX, Release);
        words[SHARED].store(self.shared.get(), Release);
        Ok(())
    }

    /// The stack on which the tracer calls the program's own functions, one at a time.
    pub fn for_calls(&self) -> Address {
        self.for_calls
    }

    /// Clears the flag with which the tracer asks a thread to stop, in the register save area at the address `frame`.
    /// If that area belongs to the fallback stack that threads share, this also unlocks the stack.
    pub fn reset(&self, target: &mut dyn PatchTarget, frame: Address) -> Result<()> {
        target.write(frame + frame::STOP_REQUEST as u64, &[0, u8::from(frame == self.shared)])?;
        if frame == self.shared {
            target.write(frame + frame::register(RSP) as u64, &frame.to_le_bytes())?;
        }
        Ok(())
    }

    /// Tells the trampolines whether the process has only one thread, in which case they use a fixed stack for the
    /// checks, without a lookup. This must be called with `false` before a second thread runs, or the two would use
    /// that one stack.
    pub fn set_single_threaded(&self, words: &[AtomicU64], is_single_threaded: bool) {
        words[SOLE].store(if is_single_threaded { self.sole.get() } else { 0 }, Release);
    }

    /// Gives the thread with the thread pointer `pointer` a separate stack for running checks, and enters it in the
    /// lookup table `words`. If there is no room for one, the thread uses a fallback stack that threads share. No other
    /// thread may have the same pointer.
    pub fn list(&mut self, target: &mut dyn PatchTarget, words: &[AtomicU64], pointer: Address) -> Result<()> {
        if self.listed.contains_key(&pointer) {
            return Ok(());
        }
        if self.free.len() <= KEPT_FOR_TRACER && self.grow_a_little(target).is_err() {
            return Ok(());
        }
        let is_empty = |slot: &usize| [0, self.directory.tombstone()].contains(&words[*slot].load(Acquire));
        let Some(slot) = (home_slot(pointer.get())..DIRECTORY_WORDS - 1).find(is_empty) else { return Ok(()) };
        let frame = self.borrow(target)?;
        self.reset(target, frame)?;
        target.write(frame + frame::THREAD_POINTER as u64, &pointer.to_le_bytes())?;
        words[slot].store(frame.get(), Release);
        self.listed.insert(pointer, ListedStack { frame, slot });
        Ok(())
    }

    /// Frees the separate stack on which the thread with the thread pointer `pointer` runs checks, and removes it from
    /// the lookup table `words`. The thread must not be running on it.
    pub fn unlist(&mut self, words: &[AtomicU64], pointer: Address) {
        let Some(ListedStack { frame, mut slot }) = self.listed.remove(&pointer) else { return };
        let tombstone = self.directory.tombstone();
        words[slot].store(tombstone, Release);
        // A tombstone only serves to keep linear probing going, so those just before an empty slot can be emptied too.
        while words[slot].load(Acquire) == tombstone && words[slot + 1].load(Acquire) == 0 {
            words[slot].store(0, Release);
            slot -= 1;
        }
        // Trampolines cache the stack on which their thread runs checks, so clear the cache entries that point to the
        // stack being freed. Only the thread that owned it writes such entries, so no new one can appear meanwhile.
        for hint in words[FIRST_HINT..FIRST_SLOT].iter().filter(|hint| hint.load(Acquire) == frame.get()) {
            hint.store(0, Release);
        }
        self.free.push(frame);
    }

    /// Takes one of the free stacks for running checks, and returns the address of the register save area at its top.
    /// It is not entered in the table in which trampolines look up stacks. [`SideStacks::give_back`] frees it again.
    pub fn borrow(&mut self, target: &mut dyn PatchTarget) -> Result<Address> {
        if self.free.is_empty() {
            self.grow_a_little(target)?;
        }
        self.free.pop().context("there is no stack for the checks to run on")
    }

    pub fn give_back(&mut self, frame: Address) {
        self.free.push(frame);
    }

    /// Maps `count` more stacks for running checks in the traced process, and adds them to the free list.
    pub fn grow(&mut self, target: &mut dyn PatchTarget, count: u64) -> Result<()> {
        let start = target.map_stacks(count * SIZE)?;
        let region = start..start + count * SIZE;
        self.free.extend(frames_in(&region));
        self.regions.push(region);
        Ok(())
    }

    fn grow_a_little(&mut self, target: &mut dyn PatchTarget) -> Result<()> {
        self.grow(target, (self.listed.len() as u64).clamp(FEWEST_PER_MAPPING, MOST_PER_MAPPING))
    }

    /// The address ranges that have been mapped in the traced process to hold the separate stacks on which checks run.
    pub fn regions(&self) -> impl Iterator<Item = Range<Address>> {
        self.regions.iter().cloned()
    }
}

fn frames_in(region: &Range<Address>) -> impl Iterator<Item = Address> + use<> {
    Address::every(SIZE, region.clone()).map(|bottom| bottom + SIZE - FRAME_ROOM)
}
