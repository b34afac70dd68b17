//! The pointers that the runtime keeps outside the heap: those of finalizers, cleanups and weak pointers.
//!
//! Each of these is a record, a *special*, in a list that hangs off its object's span. A finalizer or a cleanup whose
//! object has been collected moves to a queue until it has run.

use anyhow::{Context, Result, ensure};
use iced_x86::{Instruction, MemorySize, Mnemonic, OpKind, Register};

use super::code::Code;
use super::goroutine::Snapshot;
use super::heap::Heap;
use super::layout::Layout;

/// How much of a record is taken to follow its header. A cleanup has the most pointers, three.
const BODY_SIZE: u64 = 24;
/// How far into the runtime's queue of cleanups its list of blocks may be.
const CLEANUP_QUEUE_SIZE: u64 = 256;

/// What the binary says about them. Addresses are those in the file.
pub struct Specials {
    queues: Vec<Queue>,
    /// The number of that kind of record, which differs between releases.
    cleanup_kind: Option<u64>,
}

/// A list of blocks that hold what is due.
struct Queue {
    /// Variables among which is the pointer to the newest block.
    heads: Vec<u64>,
    /// The offset of the pointer to the block before.
    link: u64,
    block_size: u64,
}

#[derive(Default)]
pub struct Pointers {
    /// What the finalizers and cleanups that have yet to run will be able to use.
    pub roots: Vec<u64>,
    /// All weak pointers to an object point to one word, its handle, which holds the object's address.
    pub weak_handles: Vec<u64>,
}

impl Specials {
    pub fn read(code: &Code, layout: &Layout) -> Result<Specials> {
        // The collector starts from the same lists.
        let roots = code.references("runtime.markroot", Mnemonic::Mov);
        let mut queues = vec![finalizer_queue(code, &roots).context("its queue of finalizers was not found")?];
        if let (Some(block), Some(_)) = (layout.cleanup_block, code.entry("runtime.addCleanup")) {
            let starts = code.references("runtime.runCleanups", Mnemonic::Lea);
            let is_within = |head: &u64| starts.iter().any(|start| head.wrapping_sub(*start) < CLEANUP_QUEUE_SIZE);
            let heads: Vec<u64> = roots.iter().copied().filter(is_within).collect();
            ensure!(!heads.is_empty(), "its queue of cleanups was not found");
            queues.push(Queue { heads, link: block.link, block_size: block.size });
        }
        let sets_kind = |it: &Instruction| {
            it.mnemonic() == Mnemonic::Mov
                && it.op1_kind() == OpKind::Immediate8
                && it.memory_size() == MemorySize::UInt8
                && it.memory_base() != Register::RSP
                && it.memory_displacement64() == layout.special.kind
        };
        let cleanup_kind = code.instructions("runtime.addCleanup").into_iter().find(sets_kind);
        Ok(Specials { queues, cleanup_kind: cleanup_kind.map(|it| it.immediate8().into()) })
    }
}

/// No type describes its blocks. The code that allocates one gives its size, and then links it to the others.
fn finalizer_queue(code: &Code, roots: &[u64]) -> Option<Queue> {
    const FUNCTION: &str = "runtime.queuefinalizer";
    let &(call, _) = code.calls(FUNCTION, "runtime.persistentalloc").first()?;
    let moves = code.instructions(FUNCTION).into_iter().filter(|it| it.mnemonic() == Mnemonic::Mov);
    let (before, after): (Vec<_>, Vec<_>) = moves.partition(|it| it.ip() < call);
    let size = before.iter().rfind(|it| it.op0_register() == Register::EAX)?.try_immediate(1).ok()?;
    let link = after.iter().find(|it| it.op0_kind() == OpKind::Memory && it.memory_base() == Register::RAX)?;
    let heads: Vec<u64> =
        code.references(FUNCTION, Mnemonic::Mov).into_iter().filter(|it| roots.contains(it)).collect();
    (!heads.is_empty()).then(|| Queue { heads, link: link.memory_displacement64(), block_size: size })
}

impl Snapshot<'_> {
    pub(super) fn special_pointers(&self, heap: &Heap) -> Pointers {
        let (binary, words, mut found) = (self.binary, &self.words, Pointers::default());
        let layout = binary.layout.special;
        for (span, first) in heap.specials() {
            for special in words.list(first, layout.link) {
                let Ok(offset) = words.field(special, layout.offset, layout.offset_size) else { continue };
                let (object, body) = (span.wrapping_add(offset), special.saturating_add(layout.size));
                let body = words.all(body..body.saturating_add(BODY_SIZE));
                // The records that matter start with a pointer: to a closure, or to a handle that holds the object.
                let Some(behind) = body.first().and_then(|&pointer| words.word(pointer, 0).ok()) else { continue };
                if behind == object {
                    found.weak_handles.push(body[0]);
                } else if binary.is_function(behind) {
                    found.roots.extend(body);
                    // A finalizer is given its object, and a cleanup is not.
                    let kind = words.field(special, layout.kind, 1).ok();
                    if kind.is_none() || kind != binary.specials.cleanup_kind {
                        found.roots.push(object);
                    }
                }
            }
        }
        let is_block = |address: &u64| {
            heap.object(*address).is_none() && !binary.module.span().contains(&address.wrapping_sub(binary.bias))
        };
        for queue in &binary.specials.queues {
            let heads = queue.heads.iter().filter_map(|&head| words.word(head, binary.bias).ok());
            for block in heads.filter(is_block).flat_map(|head| words.list(head, queue.link)) {
                found.roots.extend(words.all(block..block.saturating_add(queue.block_size)));
            }
        }
        found
    }
}
