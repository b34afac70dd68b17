//! Injected system calls that map and unmap memory.

use std::ops::Range;

use anyhow::Result;

use super::Injector;
use crate::base::address::Address;
use crate::target::process::{PAGE_SIZE, ProtFlags};

/// The `mmap` flags for private, anonymous, zero-filled memory, for which no swap space is reserved.
pub(super) const PRIVATE: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

/// Where a new mapping goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapAddress {
    Anywhere,
    /// Exactly at this address. The call fails with `EEXIST` if something is mapped there.
    Vacant(Address),
    /// Exactly at this address, in place of whatever is mapped there.
    Over(Address),
}

impl Injector<'_> {
    /// Makes the target map `length` bytes of private, zero-filled memory, and returns their address. The pages cost
    /// memory only once they are touched.
    pub fn mmap(&mut self, place: MapAddress, length: u64, protection: ProtFlags) -> Result<Address> {
        self.map(place, length, protection, PRIVATE, u64::MAX)
    }

    /// Maps `length` bytes with the given `mmap` flags, from the start of the target's descriptor `fd`.
    pub(super) fn map(
        &mut self,
        place: MapAddress,
        length: u64,
        protection: ProtFlags,
        flags: i32,
        fd: u64,
    ) -> Result<Address> {
        if self.locks_new_mappings && length > PAGE_SIZE {
            return self.map_unlocked(place, length, protection, flags, fd);
        }
        let (wanted, placement) = match place {
            MapAddress::Anywhere => (Address::ZERO, 0),
            MapAddress::Vacant(address) => (address, libc::MAP_FIXED_NOREPLACE),
            MapAddress::Over(address) => (address, libc::MAP_FIXED),
        };
        let arguments = [wanted.get(), length, protection.bits() as u64, (flags | placement) as u64, fd, 0];
        self.syscall(libc::SYS_mmap, &arguments).map(Address::new)
    }

    /// Does what `map` does, in a process that has called `mlockall` with `MCL_FUTURE`, where the new mapping would
    /// count against the program's limit on locked memory. A mapping that grows keeps its flags, so this maps one page,
    /// unlocks it, and grows it with `mremap`.
    fn map_unlocked(
        &mut self,
        place: MapAddress,
        length: u64,
        protection: ProtFlags,
        flags: i32,
        fd: u64,
    ) -> Result<Address> {
        if let MapAddress::Over(address) = place {
            self.munmap(address, length)?;
        }
        let page = self.map(place, PAGE_SIZE, protection, flags, fd)?;
        let may_move = if place == MapAddress::Anywhere { libc::MREMAP_MAYMOVE } else { 0 };
        let grown = self
            .unlock(page..page + PAGE_SIZE)
            .and_then(|()| self.syscall(libc::SYS_mremap, &[page.get(), PAGE_SIZE, length, may_move as u64]))
            .map(Address::new);
        if grown.is_err() {
            let _ = self.munmap(page, PAGE_SIZE);
        }
        grown
    }

    pub fn unlock(&mut self, range: Range<Address>) -> Result<()> {
        self.syscall(libc::SYS_munlock, &[range.start.get(), range.end - range.start]).map(drop)
    }

    /// Asks for huge pages in a range. A failure is ignored, since not every kernel has them.
    pub fn prefer_huge_pages(&mut self, address: Address, length: u64) {
        let _ = self.syscall(libc::SYS_madvise, &[address.get(), length, libc::MADV_HUGEPAGE as u64]);
    }

    pub fn munmap(&mut self, address: Address, length: u64) -> Result<()> {
        self.syscall(libc::SYS_munmap, &[address.get(), length]).map(drop)
    }
}
