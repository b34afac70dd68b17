//! Finds the objects in a process that nothing can reach, by a conservative search of an image of its memory.
//!
//! Any aligned word that holds an address inside an object counts as a pointer to it. The *roots* are the threads'
//! registers, and all memory that is neither one of the objects nor known to be *dead*. So memory of which nothing is
//! known, such as another allocator's, can hide a lost object, but cannot make a reachable one seem lost.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `roots` | The pointers that are outside the memory: in registers, and in the kernel |
//! | `words` | Reading words that may not be there |
//! | `stacks` | The dead parts of stacks, and what ended threads have left |
//! | `glibc`, `musl` | The free memory of each C library's allocator, and its own pointers |
//! | `graph` | The pointers among the objects, and which objects they lead to |

mod glibc;
mod graph;
mod musl;
mod roots;
mod stacks;
mod words;

use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use anyhow::Result;

pub use self::graph::{Graph, Reach};
pub use self::roots::{EpollInstances, Roots};
use crate::base::address::{Address, LoadBias};
use crate::target::process::MemoryImage;
use crate::target::symbols::Module;

/// A function that long work calls every few milliseconds. If it fails, so does the work.
pub type GoOn<'a> = &'a mut dyn FnMut() -> Result<()>;

/// A function that gives the module at an address, with its load bias.
pub type ModuleAt<'a> = &'a dyn Fn(Address) -> Option<(Rc<Module>, LoadBias)>;

/// The memory of a process, ready to be searched for any set of objects.
pub struct Heap<'a> {
    image: &'a MemoryImage,
    roots: &'a Roots,
    /// The memory that the program may have written to, in order.
    runs: Vec<Range<u64>>,
    /// The memory whose contents the program will never read, in order of the ranges' starts.
    dead: Vec<Range<u64>>,
    /// Whether the allocator was recognised. If not, blocks that have been freed are roots.
    pub knows_free_blocks: bool,
}

impl<'a> Heap<'a> {
    /// `foreign` has the mappings that are not the program's, and `c_library` the modules that make up its C library.
    pub fn new(
        image: &'a MemoryImage,
        roots: &'a Roots,
        foreign: &[Range<Address>],
        c_library: &[Range<Address>],
        module_at: ModuleAt,
        go_on: GoOn,
    ) -> Result<Heap<'a>> {
        let runs = without(image.data_runs()?.iter().map(numbers), foreign.iter().map(numbers).collect());
        let spans = Vec::from_iter(c_library.iter().map(numbers));
        let mut library_data = Vec::from_iter(spans.iter().flat_map(|span| {
            runs.iter().map(|run| run.start.max(span.start)..run.end.min(span.end)).filter(|part| !part.is_empty())
        }));
        library_data.sort_unstable_by_key(|range| range.start);
        let library_data = joined(library_data);
        let mut dead = stacks::dead_ranges(image, &roots.threads, &library_data, module_at);
        let main_heap = image.mappings().iter().filter(|mapping| mapping.path == Path::new("[heap]"));
        let main_heap = joined(main_heap.map(|mapping| numbers(&mapping.range())).collect());
        let free = match glibc::dead_ranges(image, &main_heap, &runs, &library_data, go_on)? {
            None => musl::dead_ranges(image, &main_heap, go_on)?,
            found => found,
        };
        let knows_free_blocks = free.is_some();
        dead.extend(free.into_iter().flatten());
        dead.sort_unstable_by_key(|range| range.start);
        Ok(Heap { image, roots, runs, dead, knows_free_blocks })
    }

    /// Says of each of the `objects`, which are in order of their starts, whether the program can reach it.
    pub fn search(&self, objects: impl Iterator<Item = Range<u64>>, go_on: GoOn) -> Result<Vec<Reach>> {
        let mut graph = Graph::new(objects, &self.dead)?;
        for &word in &self.roots.words {
            graph.add_root(word);
        }
        let mut bytes = Vec::new();
        for run in &self.runs {
            go_on()?;
            bytes.resize((run.end - run.start) as usize, 0);
            self.image.read(Address::new(run.start), &mut bytes)?;
            graph.scan(run.start, &bytes);
        }
        Ok(graph.finish())
    }
}

fn numbers(range: &Range<Address>) -> Range<u64> {
    range.start.get()..range.end.get()
}

/// The `ranges`, which are in order, with each that starts where another ends joined to that.
fn joined(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.dedup_by(|next, earlier| {
        let is_adjacent = earlier.end == next.start;
        if is_adjacent {
            earlier.end = next.end;
        }
        is_adjacent
    });
    ranges
}

/// The parts of `ranges` that are in none of the `holes`, which do not overlap each other.
fn without(ranges: impl Iterator<Item = Range<u64>>, mut holes: Vec<Range<u64>>) -> Vec<Range<u64>> {
    holes.sort_unstable_by_key(|hole| hole.start);
    let mut parts = Vec::new();
    for range in ranges {
        let mut start = range.start;
        let later = &holes[holes.partition_point(|hole| hole.end <= range.start)..];
        for hole in later.iter().take_while(|hole| hole.start < range.end) {
            parts.push(start..hole.start);
            start = hole.end;
        }
        parts.push(start..range.end);
    }
    parts.retain(|part| !part.is_empty());
    parts
}
