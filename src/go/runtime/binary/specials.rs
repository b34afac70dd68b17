//! Finds the runtime's queues of the finalizers and cleanups that are due to run. The search for leaks takes their
//! contents as roots.

use anyhow::{Context, Result, ensure};

use super::code::Code;
use super::layout::Layout;
use crate::base::address::FileAddress;
use crate::target::arch;

/// The greatest offset within the runtime's queue of cleanups at which its list of blocks may be.
const CLEANUP_QUEUE_SIZE: u64 = 256;

/// What a binary says about finalizers and cleanups. All addresses are those in the file.
pub struct Specials {
    pub queues: Vec<Queue>,
    /// The value of the field `kind` in a cleanup's record. It differs between releases.
    pub cleanup_kind: Option<u64>,
}

/// A linked list of blocks that hold the finalizers, or the cleanups, that are due to run.
pub struct Queue {
    /// The addresses of some variables, one of which points to the newest block.
    pub heads: Vec<FileAddress>,
    /// The offset in a block of the pointer to the block before.
    pub link: u64,
    pub block_size: u64,
}

impl Specials {
    pub fn read(code: &Code, layout: &Layout) -> Result<Specials> {
        // The collector's own roots include the heads of both queues.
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

/// Finds the queue of finalizers, whose head is among `roots`. No type describes its blocks, so their size and their
/// link are read from the code that allocates one.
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
