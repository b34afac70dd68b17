//! The memory in which generated code and its data live in this process.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use anyhow::{Context, Result};
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap_anonymous, munmap};

/// An anonymous `mmap` region, initially zeroed, that is unmapped on drop.
pub struct Mapping {
    start: NonNull<c_void>,
    size: usize,
}

impl Mapping {
    pub fn new(size: usize, executable: bool) -> Result<Mapping> {
        let mut protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        protection.set(ProtFlags::PROT_EXEC, executable);
        let length = NonZeroUsize::new(size).context("an empty mapping")?;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start =
            unsafe { mmap_anonymous(None, length, protection, MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE) };
        Ok(Mapping { start: start.context("cannot map memory for the monitor")?, size })
    }

    pub fn address(&self) -> u64 {
        self.start.as_ptr() as u64
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn prefer_huge_pages(&self) {
        // SAFETY: this advice changes no contents.
        _ = unsafe { madvise(self.start, self.size, MmapAdvise::MADV_HUGEPAGE) };
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the pages are aligned, initialised and of this size, and live as long as `self`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr().cast(), self.size / 8) }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the pages are readable, writable and this value's own. Generated code touches them only while no
        // borrow is live, as it runs on this thread and no borrow lasts beyond a copy.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr().cast(), self.size) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and no reference into it outlives it.
        _ = unsafe { munmap(self.start, self.size) };
    }
}

/// A set of mappings, ordered by their addresses.
#[derive(Default)]
pub struct Mappings(BTreeMap<u64, Mapping>);

impl Mappings {
    pub fn add(&mut self, mapping: Mapping) {
        self.0.insert(mapping.address(), mapping);
    }

    /// The `length` bytes at `address`, if they all lie in one mapping.
    pub fn part(&mut self, address: u64, length: usize) -> Option<&mut [u8]> {
        let (start, mapping) = self.0.range_mut(..=address).next_back()?;
        mapping.bytes().get_mut((address - start) as usize..)?.get_mut(..length)
    }
}
