//! The pointers that the runtime keeps outside the heap: those of finalizers, cleanups and weak pointers.
//!
//! Each of these is a record, a *special*, in a list that hangs off its object's span. A finalizer or a cleanup whose
//! object has been collected moves to a queue until it has run.

use super::Snapshot;
use super::heap::Heap;
use crate::base::address::Address;

/// How many bytes are read after the header of a `special`, the Go runtime's record of a finalizer, cleanup or weak
/// pointer. A cleanup has the most pointers there, three.
const BODY_SIZE: u64 = 24;

#[derive(Default)]
pub struct Pointers {
    /// The pointers that the finalizers and cleanups which have yet to run will be able to use.
    pub roots: Vec<u64>,
    /// The addresses of the handles of weak pointers. All weak pointers to an object point to one word, its handle,
    /// which holds the object's address.
    pub weak_handles: Vec<u64>,
}

impl Snapshot<'_> {
    pub(super) fn special_pointers(&self, heap: &Heap) -> Pointers {
        let binary = self.binary;
        let words = &self.words;
        let mut found = Pointers::default();
        let layout = binary.layout.special;
        for (span, first) in heap.specials() {
            for special in words.list(first, layout.link) {
                let Ok(offset) = words.field(special, layout.offset, layout.offset_size) else { continue };
                let object = span.wrapping_add(offset);
                let body = special.saturating_add(layout.size);
                let body = words.all(body..body.saturating_add(BODY_SIZE));
                // Tell the Go runtime's per-object records apart by their first field. In that of a finalizer or
                // cleanup it points to a closure, and in that of a weak pointer to a word that holds the object's
                // address. Any other record is skipped.
                let Some(behind) = body.first().and_then(|&pointer| words.word(pointer, 0).ok()) else { continue };
                if behind == object {
                    found.weak_handles.push(body[0]);
                } else if binary.is_function(Address::new(behind)) {
                    found.roots.extend(body);
                    // A finalizer is called with the object that it is attached to, so that object is a root for
                    // marking the heap too. A function registered by `runtime.AddCleanup` never gets its object.
                    let kind = words.field(special, layout.kind, 1).ok();
                    if kind.is_none() || kind != binary.specials.cleanup_kind {
                        found.roots.push(object);
                    }
                }
            }
        }
        let is_block = |address: &u64| {
            heap.object(*address).is_none()
                && !binary.module.span().contains(&binary.bias.to_file(Address::new(*address)))
        };
        for queue in &binary.specials.queues {
            let heads = queue.heads.iter().filter_map(|&head| words.word(binary.bias.to_process(head).get(), 0).ok());
            for block in heads.filter(is_block).flat_map(|head| words.list(head, queue.link)) {
                found.roots.extend(words.all(block..block.saturating_add(queue.block_size)));
            }
        }
        found
    }
}
