//! The memory of threads that holds only stale pointers.
//!
//! glibc and musl map one block for each thread but the first. Its stack is at the bottom, then come its thread-local
//! variables, and the thread pointer is the address of the *descriptor* above those. glibc keeps the block of an ended
//! thread for the next one.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use super::roots::LiveThread;
use super::words::{pairs, words, words_in};
use super::{ModuleAt, numbers};
use crate::base::address::Address;
use crate::target::process::{MemoryImage, PAGE_SIZE};
use crate::target::symbols::leads_to_thread_start;

/// The size of glibc's descriptor, `struct pthread`, which is larger than musl's.
const DESCRIPTOR_SIZE: u64 = 2304;
/// The most bytes of a thread's block that lie above the thread pointer.
const MOST_ABOVE: u64 = 4 * PAGE_SIZE;
/// The offsets in glibc's descriptor of the link in its list of threads, and of the flags `cancelhandling`. The C
/// library's assembly code and its debugger interface have long depended on them.
const LINK: u64 = 0x2c0;
const FLAGS: u64 = 0x308;
/// The flags of a thread that has left the program's code, and of one that has also been joined or was detached.
const EXITING: u64 = 0x10;
const TERMINATED: u64 = 0x20;
/// The first bytes of a descriptor, which point to the table of thread-local blocks. That is kept for the next thread.
const KEPT_HEADER: u64 = 16;

/// The stacks of the `live` threads below their stack pointers, and the blocks of ended threads. `library_data` has the
/// variables of the C library.
pub fn dead_ranges(
    image: &MemoryImage,
    live: &[LiveThread],
    library_data: &[Range<u64>],
    module_at: ModuleAt,
) -> Vec<Range<u64>> {
    let main_stack = image.mappings().iter().find(|mapping| mapping.path == Path::new("[stack]"));
    let main_stack = main_stack.map(|mapping| numbers(&mapping.range()));
    let mut dead = Vec::new();
    // A thread on a coroutine's or a signal handler's stack will come back to its own, at an unknown depth. That can even
    // be below its stack pointer, if the other stack is a local array.
    let read = |address: Address| words(image, address.get()).map(|[word]| word);
    for thread in live.iter().filter(|thread| leads_to_thread_start(&thread.registers, module_at, &read)) {
        let own = block_of(image, thread.pointer).map(|block| block.start..thread.pointer).or(main_stack.clone());
        dead.extend(own.filter(|stack| stack.contains(&thread.lowest_live)).map(|it| it.start..thread.lowest_live));
    }
    let live = BTreeSet::from_iter(live.iter().map(|thread| thread.pointer));
    for &descriptor in listed_descriptors(image, library_data).difference(&live) {
        let (Some(block), Some([flags])) = (block_of(image, descriptor), words(image, descriptor + FLAGS)) else {
            continue;
        };
        if flags & EXITING != 0 {
            dead.push(block.start..descriptor);
        }
        // Until then, the descriptor holds the result for `pthread_join`.
        if flags & TERMINATED != 0 {
            dead.push(descriptor + KEPT_HEADER..block.end);
        }
    }
    dead
}

/// The block of the thread that has this `descriptor`. Its start and its size are adjacent fields there, at offsets that
/// differ between versions. `None` for the first thread, which has no block.
fn block_of(image: &MemoryImage, descriptor: u64) -> Option<Range<u64>> {
    let mappings = image.mappings();
    let mapping = mappings.get(mappings.partition_point(|mapping| mapping.end <= Address::new(descriptor)))?;
    let fields = words_in(image, descriptor..mapping.end.get().min(descriptor.saturating_add(DESCRIPTOR_SIZE)))?;
    fields.windows(2).find_map(|pair| {
        let (start, size) = (pair[0], pair[1]);
        let block = start..start.checked_add(size)?;
        let fits = block.contains(&descriptor) && block.end - descriptor <= MOST_ABOVE;
        (fits && start % PAGE_SIZE == 0 && size < start).then_some(block)
    })
}

/// The descriptors in glibc's lists of threads. The heads of those have no public names, so they are known by what they
/// point to.
fn listed_descriptors(image: &MemoryImage, library_data: &[Range<u64>]) -> BTreeSet<u64> {
    // The link behind `link`, if that is in a descriptor and follows `previous`.
    let follow = |previous: u64, link: u64| {
        let descriptor = link.checked_sub(LINK).filter(|descriptor| descriptor % 64 == 0)?;
        let [own_address, _, again] = words(image, descriptor)?;
        let [next, back] = words(image, link)?;
        (own_address == descriptor && again == descriptor && back == previous).then_some(next)
    };
    let mut descriptors = BTreeSet::new();
    for (head, [first, _]) in pairs(image, library_data).filter(|(_, [_, last])| *last != 0 && last % 64 == 0) {
        let (mut previous, mut link) = (head, first);
        while let Some(next) = follow(previous, link).filter(|_| descriptors.insert(link - LINK)) {
            (previous, link) = (link, next);
        }
    }
    descriptors
}
