//! The memory of glibc's allocator that is not the program's: free chunks, and the arenas' pointers to chunks.
//!
//! A *heap* is a row of *chunks*. Each has two words before the block that the program gets: the size of the chunk
//! before it, if that is free, and its own size. The first of these words belongs to the previous block while that is in
//! use, so an arena's pointer to a chunk can look like a pointer into a block.
//!
//! None of the allocator's variables has a public name, and a thread may have been halted while it was changing them. So
//! each structure is recognised by its links, and whatever does not fit is left to count as in use.

use std::ops::Range;

use anyhow::Result;

use super::GoOn;
use super::words::{Window, pairs, words};
use crate::target::process::{MemoryImage, PAGE_SIZE};

const HEADER: u64 = 16;
const ALIGNMENT: u64 = 16;
const SMALLEST_CHUNK: u64 = 32;
/// The flags in the low bits of a chunk's size.
const FLAGS: u64 = 7;
const PREVIOUS_IN_USE: u64 = 1;
const IS_MAPPED: u64 = 2;
/// The alignment and the greatest size of the heaps of all arenas but the main one.
const HEAP_SIZE: u64 = 64 << 20;
/// How far into a heap its first chunk is looked for. An arena comes before it, or a static program's thread-locals.
const MOST_BEFORE_CHUNKS: u64 = 1 << 20;
/// How many chunks in a row must fit for the first to be taken as the first of its heap.
const CONVINCING_CHUNKS: usize = 8;
/// An arena has the heads of its fast bins, the top chunk, the last remainder, and two links for each other bin.
const FAST_BINS: usize = 10;
const BINS: u64 = 127;
/// The size of the chunk that holds a thread's cache, with the offset in it of the heads of the cache's lists: up to
/// glibc 2.41, and from 2.42 on.
const CACHES: [(u64, u64); 2] = [(0x290, HEADER + 128), (0x300, HEADER + 152)];
const CACHE_LISTS: usize = 64;
const STEPS_PER_CALL: usize = 1 << 12;

/// The dead memory of the allocator, or `None` if the process has no arena of glibc's. `main_heap` is the memory below its
/// break, `runs` has all that it has written to, and `library_data` the variables of the C library.
pub fn dead_ranges(
    image: &MemoryImage,
    main_heap: &[Range<u64>],
    runs: &[Range<u64>],
    library_data: &[Range<u64>],
    go_on: GoOn,
) -> Result<Option<Vec<Range<u64>>>> {
    let mut heaps = Vec::from_iter(runs.iter().filter_map(|run| secondary_heap(image, run)));
    // The arena that a secondary heap belongs to is at the start of its first.
    let mut homes = Vec::from_iter(heaps.iter().map(|heap| heap.start..heap.start + PAGE_SIZE));
    homes.extend_from_slice(library_data);
    heaps.extend_from_slice(main_heap);
    heaps.sort_unstable_by_key(|heap| heap.start);

    let mut allocator = Allocator { image, heaps: &heaps, dead: Vec::new(), go_on, steps: 0 };
    let mut has_arena = false;
    for last_bin in last_bins(image, &homes) {
        has_arena |= allocator.add_arena(last_bin)?;
    }
    if !has_arena {
        return Ok(None);
    }
    for heap in &heaps {
        allocator.add_free_chunks(heap)?;
    }
    Ok(Some(allocator.dead))
}

/// The heap that starts in `run`, if one does. Its header has its arena, the previous heap and two sizes.
fn secondary_heap(image: &MemoryImage, run: &Range<u64>) -> Option<Range<u64>> {
    let start = run.start.checked_next_multiple_of(HEAP_SIZE).filter(|start| run.contains(start))?;
    let [arena, previous, size, accessible] = words(image, start)?;
    let is_linked = (32..=64).contains(&(arena % HEAP_SIZE)) && previous % HEAP_SIZE == 0;
    let has_sizes = size % PAGE_SIZE == 0 && (PAGE_SIZE..=accessible).contains(&size) && accessible <= HEAP_SIZE;
    (is_linked && has_sizes).then(|| start..start + size)
}

/// The addresses in `homes` that may be an arena's last bin. That one is always empty, and both links of an empty bin
/// point to where the header would be if the bin were a chunk.
fn last_bins(image: &MemoryImage, homes: &[Range<u64>]) -> Vec<u64> {
    let empty = pairs(image, homes).filter(|&(address, links)| links == [address.wrapping_sub(HEADER); 2]);
    let empty = Vec::from_iter(empty.map(|(address, _)| address));
    empty.chunk_by(|one, next| one.abs_diff(*next) < 16 * BINS).filter_map(|bins| bins.last().copied()).collect()
}

#[derive(Clone, Copy)]
struct Chunk {
    start: u64,
    size: u64,
    /// The size of the chunk before this one, if that is in a bin.
    free_before: Option<u64>,
}

impl Chunk {
    /// The chunk at `start`, if its `header` is that of a chunk that ends at or before `limit`.
    fn new(start: u64, header: [u64; 2], limit: u64) -> Option<Chunk> {
        let [previous_size, field] = header;
        let size = field & !FLAGS;
        let fits = size.is_multiple_of(ALIGNMENT) && (SMALLEST_CHUNK..=limit.checked_sub(start)?).contains(&size);
        let free_before = (field & PREVIOUS_IN_USE == 0).then_some(previous_size);
        (fits && field & IS_MAPPED == 0).then_some(Chunk { start, size, free_before })
    }

    fn end(&self) -> u64 {
        self.start + self.size
    }

    /// The bytes that the program could use, which include the first word of the next chunk.
    fn block(&self) -> Range<u64> {
        self.start + HEADER..self.end() + 8
    }
}

/// The chunks from `start` on, up to the first that makes no sense or to the `end` of their heap.
fn chunks(window: &mut Window, start: u64, end: u64) -> impl Iterator<Item = Chunk> {
    let mut next = start;
    std::iter::from_fn(move || {
        let chunk = Chunk::new(next, window.pair(next)?, end)?;
        next = chunk.end();
        Some(chunk)
    })
}

struct Allocator<'a> {
    image: &'a MemoryImage,
    heaps: &'a [Range<u64>],
    dead: Vec<Range<u64>>,
    go_on: GoOn<'a>,
    steps: usize,
}

impl Allocator<'_> {
    fn count_step(&mut self) -> Result<()> {
        self.steps += 1;
        if self.steps.is_multiple_of(STEPS_PER_CALL) { (self.go_on)() } else { Ok(()) }
    }

    fn heap_at(&self, address: u64) -> Option<&Range<u64>> {
        self.heaps.get(self.heaps.partition_point(|heap| heap.end <= address)).filter(|heap| heap.contains(&address))
    }

    /// The chunk at `start`, and the first two words of its block.
    fn chunk_at(&self, start: u64) -> Option<(Chunk, [u64; 2])> {
        let heap = self.heap_at(start).filter(|_| start.is_multiple_of(ALIGNMENT))?;
        let [previous_size, size, first, second] = words(self.image, start)?;
        Some((Chunk::new(start, [previous_size, size], heap.end)?, [first, second]))
    }

    /// Adds the pointers, the top chunk and the fast bins of the arena that has this `last_bin`. Returns false if it is
    /// no arena's.
    fn add_arena(&mut self, last_bin: u64) -> Result<bool> {
        let top_field = last_bin.wrapping_sub(16 * BINS);
        let fast_bins = top_field.wrapping_sub(8 * FAST_BINS as u64);
        let (Some([top]), Some(heads)) = (words(self.image, top_field), words::<FAST_BINS>(self.image, fast_bins))
        else {
            return Ok(false);
        };
        let Some(end) = self.heap_at(top).map(|heap| heap.end) else { return Ok(false) };
        self.dead.push(top_field..last_bin);
        if self.chunk_at(top).is_some_and(|(chunk, _)| chunk.end() == end) {
            self.dead.push(top + HEADER..end);
        }
        for (class, head) in (0..).zip(heads).filter(|&(_, head)| head != 0) {
            if let Some(list) = self.list(head, 0, class)? {
                self.dead.push(fast_bins + 8 * class..fast_bins + 8 * (class + 1));
                self.dead.extend(list.into_iter().map(|(chunk, _)| chunk.block()));
            }
        }
        Ok(true)
    }

    /// The chunks of a size `class` in the singly linked list that starts at `head`, each with the second word of its
    /// block. The links point `offset` bytes into a chunk. From glibc 2.32 on each is mangled with its own address, so
    /// that no list of the program's looks like this.
    fn list(&mut self, head: u64, offset: u64, class: u64) -> Result<Option<Vec<(Chunk, u64)>>> {
        let mut list = Vec::<(Chunk, u64)>::new();
        let mut link = head;
        while link != 0 {
            self.count_step()?;
            let Some((chunk, [mangled, second])) = self.chunk_at(link.wrapping_sub(offset)) else { return Ok(None) };
            // A double free makes a cycle. Sooner or later, that repeats the chunk in the middle of the list.
            let is_cycle = list.get(list.len() / 2).is_some_and(|(middle, _)| middle.start == chunk.start);
            if is_cycle || chunk.size != SMALLEST_CHUNK + ALIGNMENT * class {
                return Ok(None);
            }
            list.push((chunk, second));
            link = mangled ^ (chunk.start + HEADER) >> 12;
        }
        Ok(Some(list))
    }

    /// Adds the chunks of a `heap` that are in bins, and those of each thread's cache that is in it.
    fn add_free_chunks(&mut self, heap: &Range<u64>) -> Result<()> {
        let mut window = Window::new(self.image, heap.end);
        let mut starts = (heap.start..heap.end.min(heap.start + MOST_BEFORE_CHUNKS)).step_by(ALIGNMENT as usize);
        let is_first = |&start: &u64| {
            let row = Vec::from_iter(chunks(&mut window, start, heap.end).take(CONVINCING_CHUNKS));
            row.len() == CONVINCING_CHUNKS || row.last().is_some_and(|last| last.end() == heap.end)
        };
        let Some(first) = starts.find(is_first) else { return Ok(()) };
        let mut previous: Option<Chunk> = None;
        for chunk in chunks(&mut window, first, heap.end) {
            self.count_step()?;
            if let Some(free) = previous.filter(|it| chunk.free_before == Some(it.size) && self.is_in_bin(it)) {
                self.dead.push(free.block());
            }
            if let Some(&(_, heads)) = CACHES.iter().find(|&&(size, _)| size == chunk.size) {
                self.add_cache(chunk.start + heads)?;
            }
            previous = Some(chunk);
        }
        Ok(())
    }

    /// Whether the next chunk in the bin of `chunk` points back to it.
    fn is_in_bin(&self, chunk: &Chunk) -> bool {
        let back = words(self.image, chunk.start + HEADER).and_then(|[next]| words(self.image, next.checked_add(24)?));
        back == Some([chunk.start])
    }

    /// Adds the chunks in the lists whose heads are at `address`, if those are a thread's cache. Every chunk in a cache
    /// has the same key in its second word.
    fn add_cache(&mut self, address: u64) -> Result<()> {
        let Some(heads) = words::<CACHE_LISTS>(self.image, address) else { return Ok(()) };
        let mut cached = Vec::new();
        for (class, head) in (0..).zip(heads) {
            let Some(list) = self.list(head, HEADER, class)? else { return Ok(()) };
            cached.extend(list);
        }
        if cached.iter().all(|&(_, key)| key != 0 && key == cached[0].1) {
            self.dead.extend(cached.into_iter().map(|(chunk, _)| chunk.block()));
        }
        Ok(())
    }
}
