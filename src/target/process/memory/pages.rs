//! Finds a process's *own* pages: those that hold data which it has written, rather than zeroes or a file's bytes.
//!
//! The `procfs` crate is not used for `smaps`, because it fails on the whole file if one path in it is not UTF-8.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use procfs::process::MemoryPageFlags;

use crate::base::address::Address;
use crate::target::process::{Mapping, PAGE_SIZE, Pid, proc};

/// The most bytes of consecutive pages that are handled at once when the target's memory is scanned or copied, and so
/// the size of the buffer for that.
pub const RUN_SIZE: u64 = 1 << 20;
/// The size of the largest mapping that is searched for pages which the process has written to. `/proc/TID/pagemap` has
/// a word for every page, used or not, so the part for a sanitizer's shadow memory would take minutes to read.
pub const LARGEST_SEARCHED: u64 = 256 << 30;

/// An entry of `/proc/TID/smaps`.
#[derive(Clone, Debug)]
pub struct SmapsEntry {
    pub mapping: Mapping,
    /// Whether the mapping may hold data that the process has written, rather than just zeroes or a file's bytes: some
    /// page of it is anonymous, swapped out, or a huge page.
    pub has_own_pages: bool,
    /// The number of its bytes that are in memory.
    pub resident: u64,
    flags: String,
}

impl SmapsEntry {
    /// Whether the mapping has `flag`, which is one of the kernel's two-letter `VmFlags`.
    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.split(' ').any(|each| each == flag)
    }
}

/// The mappings with their details, in the order of their addresses. The kernel walks the page tables for this, so it
/// is slower than [`maps`](super::maps()).
pub fn smaps(tid: Pid) -> Result<Vec<SmapsEntry>> {
    let mut entries = Vec::new();
    for line in proc::read(tid, "smaps")?.split(|&byte| byte == b'\n') {
        if let Some(mapping) = Mapping::parse(line) {
            entries.push(SmapsEntry { mapping, has_own_pages: false, resident: 0, flags: String::new() });
        } else if let Some(entry) = entries.last_mut()
            && let Ok(line) = str::from_utf8(line)
            && let Some((name, value)) = line.split_once(':')
        {
            match name {
                "Rss" => entry.resident = proc::bytes_in(value).unwrap_or(0),
                "Anonymous" | "Swap" | "Private_Hugetlb" | "Shared_Hugetlb" => {
                    entry.has_own_pages |= value.trim() != "0 kB"
                }
                "VmFlags" => entry.flags = value.into(),
                _ => {}
            }
        }
    }
    Ok(entries)
}

/// Splits `range` into runs of at most [`RUN_SIZE`] bytes.
pub fn runs(range: Range<Address>) -> impl Iterator<Item = Range<Address>> {
    Address::every(RUN_SIZE, range.clone()).map(move |start| start..range.end.min(start + RUN_SIZE))
}

/// The file `/proc/TID/pagemap`, which has one word for each page of the address space.
pub struct PageMap(File);

impl PageMap {
    pub fn open(tid: Pid) -> Result<PageMap> {
        Ok(PageMap(File::open(proc::path(tid, "pagemap")).map_err(proc::gone_if_missing)?))
    }

    /// The runs of private pages in `range` that the process has written to.
    pub fn own_runs(&self, range: Range<Address>) -> Result<Vec<Range<Address>>> {
        self.runs_where(range, is_own)
    }

    /// The runs of pages in `range` that the process has touched and that are in memory, whoever else has them too.
    pub fn resident_runs(&self, range: Range<Address>) -> Result<Vec<Range<Address>>> {
        self.runs_where(range, |entry| u64::from_le_bytes(*entry) & MemoryPageFlags::PRESENT.bits() != 0)
    }

    fn runs_where(&self, range: Range<Address>, is_wanted: fn(&[u8; 8]) -> bool) -> Result<Vec<Range<Address>>> {
        let mut found = Vec::new();
        for run in runs(range) {
            let mut entries = vec![[0; 8]; ((run.end - run.start) / PAGE_SIZE) as usize];
            self.0.read_exact_at(entries.as_flattened_mut(), run.start.get() / PAGE_SIZE * 8)?;
            let mut start = run.start;
            for alike in entries.chunk_by(|first, second| is_wanted(first) == is_wanted(second)) {
                let end = start + alike.len() as u64 * PAGE_SIZE;
                if is_wanted(&alike[0]) {
                    found.push(start..end);
                }
                start = end;
            }
        }
        Ok(found)
    }
}

/// Whether an entry of the page map describes a private page that the process has written to.
fn is_own(entry: &[u8; 8]) -> bool {
    /// The flag of a guard page that `madvise` has made, as glibc does for a thread's stack. Such a page counts as
    /// swapped out, but holds nothing, and can be neither read nor written.
    const GUARD: MemoryPageFlags = MemoryPageFlags::from_bits_retain(1 << 58);
    let flags = MemoryPageFlags::from_bits_retain(u64::from_le_bytes(*entry));
    flags.intersects(MemoryPageFlags::PRESENT | MemoryPageFlags::SWAP)
        && !flags.intersects(MemoryPageFlags::FILE | GUARD)
}
