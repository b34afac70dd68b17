//! The objects of Go's heap.

use std::ops::Range;

use anyhow::{Context, Result};

use super::{Goroutine, Snapshot};

// The runtime's constants, which no type description gives. `Heap::find` checks them on the spans that hold goroutines.
const PAGE: u64 = 8192;
const IN_USE: u64 = 1;
const HOLDS_NO_POINTERS: u64 = 1;
/// The runtime maps its list of spans for itself, with at least this capacity.
const FIRST_CAPACITY: u64 = 8192;

struct Span {
    range: Range<u64>,
    object_size: u64,
    has_pointers: bool,
    /// Whether the runtime's own end of the span's objects lies in the last half page. That confirms the size of a
    /// page.
    fills_pages: bool,
    /// The number of the span's first object. Objects are numbered across all spans.
    first: usize,
    specials: u64,
}

pub struct Heap {
    /// The spans that are in use, sorted by address.
    spans: Vec<Span>,
    pub objects: usize,
}

#[derive(Clone, Debug)]
pub struct Object {
    /// The object's number, which is below [`Heap::objects`].
    pub number: usize,
    pub range: Range<u64>,
    pub has_pointers: bool,
}

impl Heap {
    /// Finds the runtime's list of spans, and reads the heap from it.
    ///
    /// No function names that list, so it is sought among the runtime's variables: a slice of spans that hold all the
    /// `goroutines`. Other variables can pass for such a slice, as a pointer to a span does, since a span starts with
    /// links to others. Those list only some spans, so the longest list is the true one.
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
        // Most slices that are not of spans fail on their first element, so try that before reading all of them.
        words.word(words.word(words.word(slice, 0)?, 0)?, layout.start)?;
        for span in words.pointers(slice)? {
            if words.field(span, layout.state, 1)? != IN_USE {
                continue;
            }
            let start = words.word(span, layout.start)?;
            let object_size = words.word(span, layout.object_size)?;
            let length = words.word(span, layout.pages)?.saturating_mul(PAGE);
            // A real span has no more objects than a page has bytes: only a span of one object is large.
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

    /// The first span that ends above an address.
    fn span(&self, address: u64) -> Option<&Span> {
        // Most words are no pointers at all.
        self.spans.first().filter(|first| first.range.start <= address)?;
        self.spans.get(self.spans.partition_point(|span| span.range.end <= address))
    }

    /// The object that an address is in.
    pub fn object(&self, address: u64) -> Option<Object> {
        let span = self.span(address)?;
        let index = address.checked_sub(span.range.start)? / span.object_size;
        let start = span.range.start + index * span.object_size;
        let number = span.first + index as usize;
        let range = start..start + span.object_size;
        Some(Object { number, range, has_pointers: span.has_pointers })
    }

    /// For each span, its start and the address of the first record in its list of specials.
    pub fn specials(&self) -> impl Iterator<Item = (u64, u64)> {
        self.spans.iter().map(|span| (span.range.start, span.specials))
    }
}
