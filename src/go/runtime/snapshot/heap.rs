//! The objects of Go's heap.

use std::ops::Range;

use anyhow::{Context, Result};

use super::{Goroutine, Snapshot};

// Constants of Go's allocator, which the binary's type descriptors do not give. `Heap::find` checks them on the spans
// of heap pages that hold the goroutines' own structs.
const PAGE: u64 = 8192;
const IN_USE: u64 = 1;
const HOLDS_NO_POINTERS: u64 = 1;
/// The least capacity of the Go runtime's slice of all heap spans, whose memory the runtime maps for itself. It helps
/// to recognise that slice among the global variables.
const FIRST_CAPACITY: u64 = 8192;

struct Span {
    range: Range<u64>,
    object_size: u64,
    has_pointers: bool,
    /// A check of the assumed page size of Go's allocator. It is true if this run of heap pages ends, by that size,
    /// less than half a page after `mspan.limit`, where the runtime says that its objects end.
    fills_pages: bool,
    /// The number of the first object in this span of heap pages. Objects are numbered consecutively across all spans,
    /// so that one bitmap can mark them.
    first: usize,
    specials: u64,
}

pub struct Heap {
    /// The Go allocator's spans that are in use, sorted by address. A span is a run of pages that holds objects of one
    /// size.
    spans: Vec<Span>,
    pub objects: usize,
}

#[derive(Clone, Debug)]
pub struct Object {
    /// The object's index among all the objects of the Go heap, which is its bit in the mark bitmap. It is below
    /// [`Heap::objects`].
    pub number: usize,
    pub range: Range<u64>,
    pub has_pointers: bool,
}

impl Heap {
    /// Finds the Go runtime's list of spans, the runs of pages that hold heap objects, and reads the heap from it.
    ///
    /// The list's address cannot be read from any function's code, so global variables are searched for a slice of
    /// spans that contain the structs of all `goroutines`. A false match, such as a pointer to one span whose first
    /// words link to others, lists only some spans, so the longest match wins.
    pub fn find(snapshot: &Snapshot, goroutines: &[Goroutine]) -> Result<Heap> {
        let binary = snapshot.binary;
        let mut slices = Vec::new();
        for section in [".noptrbss", ".bss"].into_iter().filter_map(|name| binary.module.section(name)) {
            let start = binary.bias.to_process(section.start).align_down(8).get();
            let is_plausible = |(_, slice): &(u64, &[u64])| {
                slice[0] > PAGE
                    && slice[0].is_multiple_of(PAGE / 2)
                    && (slice[1].max(FIRST_CAPACITY)..1 << 32).contains(&slice[2])
            };
            let words = snapshot.words.all(start..binary.bias.to_process(section.end).get());
            slices.extend((start..).step_by(8).zip(words.windows(3)).filter(is_plausible).map(|(slice, _)| slice));
        }
        let holds = |heap: &Heap, g: u64| {
            heap.span(g).is_some_and(|span| span.has_pointers && span.fills_pages)
                && heap.object(g).is_some_and(|it| it.range.end - g >= binary.layout.g.size && g - it.range.start <= 8)
        };
        let heaps = slices.into_iter().filter_map(|slice| Heap::read(snapshot, slice).ok());
        heaps
            .filter(|heap| goroutines.iter().all(|g| holds(heap, g.address)))
            .max_by_key(|heap| heap.spans.len())
            .context("the Go runtime's list of spans was not found")
    }

    fn read(snapshot: &Snapshot, slice: u64) -> Result<Heap> {
        let words = &snapshot.words;
        let layout = snapshot.binary.layout.span;
        let mut spans = Vec::new();
        // `slice` is only a guess at the runtime's list of heap spans. Most wrong guesses fail on their first element,
        // so follow that one before reading all of them.
        words.word(words.word(words.word(slice, 0)?, 0)?, layout.start)?;
        for span in words.pointers(slice)? {
            if words.field(span, layout.state, 1)? != IN_USE {
                continue;
            }
            let start = words.word(span, layout.start)?;
            let object_size = words.word(span, layout.object_size)?;
            let length = words.word(span, layout.pages)?.saturating_mul(PAGE);
            // Skip garbage that cannot be a real span, a run of pages in Go's heap. A real one never holds more than
            // `PAGE` objects, because a very large span holds just one object.
            if object_size >= 8 && length / object_size <= PAGE {
                spans.push(Span {
                    range: start..start.saturating_add(length - length % object_size),
                    object_size,
                    has_pointers: words.field(span, layout.class, 1)? & HOLDS_NO_POINTERS == 0,
                    fills_pages: start.wrapping_add(length).wrapping_sub(words.word(span, layout.limit)?) < PAGE / 2,
                    first: 0,
                    specials: words.word(span, layout.specials)?,
                });
            }
        }
        spans.sort_unstable_by_key(|span| span.range.start);
        spans.dedup_by_key(|span| span.range.start);
        let mut objects = 0;
        for span in &mut spans {
            span.first = objects;
            objects += ((span.range.end - span.range.start) / span.object_size) as usize;
        }
        Ok(Heap { spans, objects })
    }

    /// The first span of heap pages that ends above `address`, found by binary search. It need not contain the address.
    fn span(&self, address: u64) -> Option<&Span> {
        // Most words that are scanned are no pointers at all, so reject those below the heap before the binary search.
        self.spans.first().filter(|first| first.range.start <= address)?;
        self.spans.get(self.spans.partition_point(|span| span.range.end <= address))
    }

    /// The object of the Go heap that contains `address`, which may point into its middle.
    pub fn object(&self, address: u64) -> Option<Object> {
        let span = self.span(address)?;
        let index = address.checked_sub(span.range.start)? / span.object_size;
        let start = span.range.start + index * span.object_size;
        let number = span.first + index as usize;
        let range = start..start + span.object_size;
        Some(Object { number, range, has_pointers: span.has_pointers })
    }

    /// For each span of heap pages, its start address and the head of its list of specials. Those are the Go runtime's
    /// records of the finalizers, cleanups and weak pointers on the span's objects.
    pub fn specials(&self) -> impl Iterator<Item = (u64, u64)> {
        self.spans.iter().map(|span| (span.range.start, span.specials))
    }
}
