//! The free slots of musl's allocator, as it has been since 1.2.1.
//!
//! Blocks lie in *groups* of up to 32 slots of one size. Each group has a *record* elsewhere, with masks of its free
//! slots. The records fill a list of pages, of which the first are at the program's break.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;

use super::GoOn;
use super::words::{words, words_in};
use crate::target::process::{MemoryImage, PAGE_SIZE};

const UNIT: u64 = 16;
/// The size of a slot in each class, in units. A block that is mapped alone has a higher class.
const SLOT_UNITS: [u64; 48] = [
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 18, 20, 25, 31, 36, 42, 50, 63, 72, 84, 102, 127, 146, 170, 204, 255, 292,
    340, 409, 511, 584, 682, 818, 1023, 1169, 1364, 1637, 2047, 2340, 2730, 3276, 4095, 4680, 5460, 6552, 8191,
];
/// A page of records starts with a check word, the next page, and the number of its records.
const HEADER_WORDS: usize = 3;
const RECORD_WORDS: usize = 5;
const RECORDS_PER_PAGE: u64 = 101;

/// The free slots, or `None` if the process has no group of musl's. `main_heap` is the memory below its break.
pub fn dead_ranges(image: &MemoryImage, main_heap: &[Range<u64>], go_on: GoOn) -> Result<Option<Vec<Range<u64>>>> {
    let mut dead = None;
    let mut visited = BTreeSet::new();
    // The very first page is a guard, unless the kernel lists that apart.
    for mut page in main_heap.iter().flat_map(|heap| [heap.start, heap.start + PAGE_SIZE]) {
        while visited.insert(page)
            && let Some(contents) = words_in(image, page..page.saturating_add(PAGE_SIZE))
            && let Some((&[_, next, RECORDS_PER_PAGE], records)) = contents.split_first_chunk::<HEADER_WORDS>()
        {
            go_on()?;
            let addresses = (page + 8 * HEADER_WORDS as u64..).step_by(8 * RECORD_WORDS);
            for (address, &record) in addresses.zip(records.as_chunks().0) {
                if let Some(slots) = free_slots(image, address, record) {
                    dead.get_or_insert_with(Vec::new).extend(slots);
                }
            }
            page = next;
        }
    }
    Ok(dead)
}

/// The free slots of the group that has its `record` at `address`. `None` unless the group points back to that.
fn free_slots(
    image: &MemoryImage,
    address: u64,
    record: [u64; RECORD_WORDS],
) -> Option<impl Iterator<Item = Range<u64>> + use<>> {
    let [_, _, group, masks, bit_fields] = record;
    if group == 0 || words(image, group)? != [address] {
        return None;
    }
    // One half of the word has the slots that are ready for use, and the other those that were freed since.
    let free = masks | masks >> 32;
    let (last_slot, class) = (bit_fields & 31, bit_fields >> 6 & 63);
    let size = UNIT * SLOT_UNITS.get(class as usize)?;
    let slot = move |index| group + UNIT + size * index..group + UNIT + size * (index + 1);
    Some((0..=last_slot).filter(move |index| free >> index & 1 == 1).map(slot))
}
