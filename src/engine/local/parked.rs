//! Lets the processes of a recording take turns in one [`Local`].
//!
//! Instances point to each other, so a forked copy is valid only at its original's addresses. The pages of the
//! processes that are waiting are moved aside, which copies nothing.

use std::cell::RefCell;
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::NonNull;

use anyhow::{Context, Result, ensure};
use nix::sys::mman::{MRemapFlags, mremap};

use super::Local;
use super::mapping::Mapping;
use crate::engine::layout::memory::shared;
use crate::engine::machine::Machine;
use crate::engine::tracer_side::Engine;
use crate::engine::tracer_side::ThreadingMode;

const PAGE: usize = crate::target::arch::PAGE_SIZE as usize;

/// The monitor's memory for one process of a replayed recording, moved aside while another process uses the same
/// addresses. Each mapping is paired with the address where it belongs.
pub struct Parked(Vec<(u64, Mapping)>);

/// Moves the `size` bytes of pages at `from` over those at `to`, and leaves an unmapped hole at `from`.
///
/// # Safety
/// Both ranges are mappings of the caller's, to which there is no reference. It must not unmap the hole later.
unsafe fn move_pages(from: u64, to: u64, size: usize) -> Result<()> {
    let pointer = |address: u64| NonNull::new(address as *mut c_void).context("a mapping at address zero");
    let flags = MRemapFlags::MREMAP_MAYMOVE | MRemapFlags::MREMAP_FIXED;
    // SAFETY: the caller owns both ranges, and holds no reference into either.
    unsafe { mremap(pointer(from)?, size, size, flags, Some(pointer(to)?)) }
        .context("cannot move the instances of a process; the recording may have too many processes at once")?;
    Ok(())
}

impl Local {
    fn require_own(&self, address: u64, size: usize) -> Result<()> {
        let is_own =
            self.shared_words(address, size).is_some() || self.mappings.borrow_mut().part(address, size).is_some();
        ensure!(is_own, "the instances of a process belong to another machine");
        Ok(())
    }

    fn put(&self, address: u64, pages: Mapping) -> Result<()> {
        self.require_own(address, pages.size())?;
        // SAFETY: `require_own` has checked that the destination is one of this `Local`'s mappings, and the callers
        // hold `&mut self`, so there is no reference into it.
        unsafe { move_pages(pages.address(), address, pages.size()) }?;
        std::mem::forget(pages);
        Ok(())
    }

    fn copy(&self, region: &Range<u64>) -> Result<(u64, Mapping)> {
        let mut copy = Mapping::new((region.end - region.start) as usize, false)?;
        let mut page = [0; PAGE];
        for (address, destination) in region.clone().step_by(PAGE).zip(copy.bytes().chunks_mut(PAGE)) {
            let page = &mut page[..destination.len()];
            self.read(address, page)?;
            if *page != [0; PAGE] {
                destination.copy_from_slice(page);
            }
        }
        Ok((region.start, copy))
    }

    /// Moves the data pages of the active `engine` aside with `mremap`, and leaves zeroed pages in their place, so that
    /// another process of a replayed recording can use the same addresses.
    pub fn park(&mut self, engine: &Engine) -> Result<Parked> {
        let shared = self.shared.address()..self.shared.address() + shared::SIZE as u64;
        let take = |region: &Range<u64>| {
            let size = (region.end - region.start) as usize;
            self.require_own(region.start, size)?;
            let aside = Mapping::new(size, false)?;
            let filler = Mapping::new(size, false)?;
            // SAFETY: `region` is a mapping of this `Local`, which is borrowed exclusively. The hole that the move
            // leaves is mapped again at once, and a replay has no other thread that could map something there first.
            unsafe { move_pages(region.start, aside.address(), size) }?;
            self.put(region.start, filler)?;
            Ok((region.start, aside))
        };
        engine.image.data_regions.iter().chain([&shared]).map(take).collect::<Result<_>>().map(Parked)
    }

    /// Moves the pages that `park` set aside back to their original addresses, where the pointers in them are valid
    /// again.
    pub fn unpark(&mut self, parked: Parked) -> Result<()> {
        let Parked(mappings) = parked;
        for (address, pages) in mappings {
            self.put(address, pages)?;
        }
        Ok(())
    }

    /// Copies `engine` and its memory for a new process in a recording that is being replayed. All processes use the
    /// same addresses in turn, so the copied pages are kept elsewhere until `unpark` moves them in. With `is_fork` the
    /// copy inherits the counters that a forked child does; otherwise they all start at zero.
    pub fn duplicate(&self, engine: &Engine, is_fork: bool) -> Result<(Engine, Parked)> {
        let child = Local { shared: Mapping::new(shared::SIZE, false)?, mappings: RefCell::default(), enter: 0 };
        let copy = if is_fork { engine.fork(self, &child) } else { engine.clone() };
        copy.set_threading_mode(&child, ThreadingMode::SingleThreaded);
        let data = engine.image.data_regions.iter().map(|region| self.copy(region));
        let memory = data.chain([Ok((self.shared.address(), child.shared))]).collect::<Result<_>>()?;
        Ok((copy, Parked(memory)))
    }
}
