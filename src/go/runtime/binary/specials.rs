//! Finds the runtime's queues of the finalizers and cleanups that are due to run. The search for leaks takes their
//! contents as roots.

use anyhow::{Context, Result, ensure};

use super::code::Code;
use super::layout::Layout;
use crate::base::address::FileAddress;
use crate::target::arch;

/// Go's runtime queues the functions of `runtime.AddCleanup` in a global struct, and its head pointer lies within this
/// many bytes of the start. Only the struct's start can be read from the machine code, so any global that the collector
/// scans in that range may be the head.
const CLEANUP_QUEUE_SIZE: u64 = 256;

/// Where a Go binary's runtime queues the finalizers and cleanups (`runtime.AddCleanup`) that are due to run, and how
/// it tells their records apart. All addresses are those in the ELF file, without the load bias.
pub struct Specials {
    pub queues: Vec<Queue>,
    /// The value of the field `kind` by which the runtime tells a record of `runtime.AddCleanup` from other records on
    /// a heap object, such as a finalizer's. It differs between releases of Go.
    pub cleanup_kind: Option<u64>,
}

/// A linked list of blocks that hold the finalizers, or the cleanups, that are due to run.
pub struct Queue {
    /// The addresses of the Go runtime's global variables that may be the head pointer of this linked list of pending
    /// finalizers or cleanups. One of them points to the newest block, but the machine code does not show which.
    pub heads: Vec<FileAddress>,
    /// The byte offset, within each block of the list, of the pointer to the next older block.
    pub link: u64,
    pub block_size: u64,
}

impl Specials {
    pub fn read(code: &Code, layout: &Layout) -> Result<Specials> {
        // The garbage collector scans the queues of finalizers and of cleanups as roots, so their heads are among the
        // globals that `markroot` accesses.
        let roots = code.accessed_addresses("runtime.markroot");
        let mut queues = vec![finalizer_queue(code, &roots).context("its queue of finalizers was not found")?];
        if let Some(block) = layout.cleanup_block
            && code.entry("runtime.addCleanup").is_some()
        {
            let starts = code.taken_addresses("runtime.runCleanups");
            let is_within = |head: &FileAddress| starts.iter().any(|start| *head - *start < CLEANUP_QUEUE_SIZE);
            let heads: Vec<FileAddress> = roots.iter().copied().filter(is_within).collect();
            ensure!(!heads.is_empty(), "its queue of cleanups was not found");
            queues.push(Queue { heads, link: block.link, block_size: block.size });
        }
        let adding = code.instructions("runtime.addCleanup");
        let cleanup_kind = adding.iter().find_map(|it| arch::go::byte_stored_in_field(it, layout.special.kind));
        Ok(Specials { queues, cleanup_kind: cleanup_kind.map(u64::from) })
    }
}

/// Finds the Go runtime's queue of finalizers, whose head is among `roots`, the globals that the collector's root scan
/// accesses. No type descriptor covers the queue's blocks, so their size and the offset of their link are read from the
/// code that allocates one.
fn finalizer_queue(code: &Code, roots: &[FileAddress]) -> Option<Queue> {
    const FUNCTION: &str = "runtime.queuefinalizer";
    let &(call, _) = code.calls(FUNCTION, "runtime.persistentalloc").first()?;
    let instructions = code.instructions(FUNCTION);
    let block_size = arch::go::constant_first_argument(&instructions, call)?;
    let link = arch::go::first_field_set_in_result(&instructions, call)?;
    let heads: Vec<FileAddress> =
        code.accessed_addresses(FUNCTION).into_iter().filter(|it| roots.contains(it)).collect();
    (!heads.is_empty()).then_some(Queue { heads, link, block_size })
}
