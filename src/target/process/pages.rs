//! Which of a process's pages hold data of its own, rather than zeroes or a file's bytes.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::Result;

use super::{Mapping, PAGE_SIZE, Pid, proc};

/// The most that one run of pages covers, and so the size of a buffer for it.
pub const RUN_SIZE: u64 = 1 << 20;
/// The page map has a word for every page, used or not, so that of a sanitizer's shadow takes minutes to read.
pub const LARGEST_SEARCHED: u64 = 256 << 30;

/// An entry of `/proc/TID/smaps`.
#[derive(Clone, Debug)]
pub struct Region {
    pub mapping: Mapping,
    pub has_own_pages: bool,
    flags: String,
}

impl Region {
    /// Whether it has one of the kernel's two-letter `VmFlags`.
    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.split(' ').any(|each| each == flag)
    }
}

/// The mappings, by address. This walks the page tables, which [`maps`](super::maps) does not.
pub fn regions(tid: Pid) -> Result<Vec<Region>> {
    let mut regions: Vec<Region> = Vec::new();
    for line in proc::read(tid, "smaps")?.split(|&byte| byte == b'\n') {
        if let Some(mapping) = Mapping::parse(line) {
            regions.push(Region { mapping, has_own_pages: false, flags: String::new() });
        } else if let Some((region, (name, value))) =
            regions.last_mut().zip(str::from_utf8(line).ok().and_then(|line| line.split_once(':')))
        {
            match name {
                "Anonymous" | "Swap" | "Private_Hugetlb" | "Shared_Hugetlb" => {
                    region.has_own_pages |= value.trim() != "0 kB"
                }
                "VmFlags" => region.flags = value.into(),
                _ => {}
            }
        }
    }
    Ok(regions)
}

/// A range, in pieces of at most [`RUN_SIZE`].
pub fn runs(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    range.clone().step_by(RUN_SIZE as usize).map(move |start| start..range.end.min(start + RUN_SIZE))
}

pub struct PageMap(File);

impl PageMap {
    pub fn open(tid: Pid) -> Result<PageMap> {
        Ok(PageMap(File::open(proc::path(tid, "pagemap")).map_err(proc::gone_if_missing)?))
    }

    /// The runs of private pages in a range that the process has written to.
    pub fn own_runs(&self, range: Range<u64>) -> Result<Vec<Range<u64>>> {
        const PRESENT_OR_SWAPPED: u64 = 0b11 << 62;
        const OF_A_FILE: u64 = 1 << 61;
        // A guard page that `madvise` has made, as glibc now does for a thread's stack, counts as swapped but holds
        // nothing, and can be neither read nor written.
        const GUARD: u64 = 1 << 58;
        let mut found = Vec::new();
        for run in runs(range) {
            let mut entries = vec![[0; 8]; ((run.end - run.start) / PAGE_SIZE) as usize];
            self.0.read_exact_at(entries.as_flattened_mut(), run.start / PAGE_SIZE * 8)?;
            let is_own = |entry: &[u8; 8]| {
                let entry = u64::from_le_bytes(*entry);
                entry & PRESENT_OR_SWAPPED != 0 && entry & (OF_A_FILE | GUARD) == 0
            };
            let mut start = run.start;
            for alike in entries.chunk_by(|first, second| is_own(first) == is_own(second)) {
                let end = start + alike.len() as u64 * PAGE_SIZE;
                found.extend(is_own(&alike[0]).then_some(start..end));
                start = end;
            }
        }
        Ok(found)
    }
}
