//! The offsets of the fields that are read from the runtime's structures.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::code::Code;
use super::types::Type;

#[derive(Clone, Debug)]
pub struct Layout {
    pub g: G,
    pub m: M,
    pub p: P,
    pub channel: ChannelLayout,
    pub waiter: Waiter,
    pub defer: Defer,
    pub span: Span,
    pub special: Special,
    /// The layout of a block in the Go runtime's queue of cleanups, the functions of `runtime.AddCleanup` that are due
    /// to run. It is `None` before Go 1.25, where cleanups are queued with the finalizers.
    pub cleanup_block: Option<CleanupBlock>,
}

/// The byte offsets of fields in `g`, the Go runtime's struct for a goroutine.
#[derive(Clone, Copy, Debug)]
pub struct G {
    pub size: u64,
    pub stack_start: u64,
    pub stack_end: u64,
    pub id: u64,
    pub status: u64,
    pub m: u64,
    pub saved_pc: u64,
    pub saved_sp: u64,
    pub syscall_pc: u64,
    pub syscall_sp: u64,
    /// The offset of the field `gopc`, which holds the return address of the `go` statement that started the goroutine.
    pub spawn_pc: u64,
    pub start_pc: u64,
    pub waiting: u64,
    pub defer: u64,
    pub link: u64,
}

impl G {
    /// The least size in bytes that the runtime's goroutine struct `g` may have. The code that the monitor injects
    /// indexes its tables by a goroutine's address, and relies on goroutines being this far apart.
    pub const SMALLEST: u64 = 256;
}

/// The byte offsets of fields in `m`, the Go runtime's struct for an OS thread.
#[derive(Clone, Copy, Debug)]
pub struct M {
    pub id: u64,
    pub goroutine: u64,
    /// The fields `g0` and `gsignal`: the goroutines on whose stacks the thread runs the scheduler and signal handlers.
    pub own_goroutines: [u64; 2],
}

/// The byte offsets of fields in `p`, the Go scheduler's struct for a logical processor.
#[derive(Clone, Debug)]
pub struct P {
    /// The byte range of the field `timers`. It is the only field of the scheduler's `p` that leads to the program's
    /// data, so the search for leaks scans no other: the others hold many stale addresses.
    pub timers: Range<u64>,
}

/// The byte offsets of fields in `hchan`, the Go runtime's struct for a channel.
#[derive(Clone, Copy, Debug)]
pub struct ChannelLayout {
    pub count: u64,
    pub capacity: u64,
    pub closed: u64,
    pub element_type: u64,
    pub send_index: u64,
    pub receive_index: u64,
    pub first_sender: u64,
    pub first_receiver: u64,
}

impl ChannelLayout {
    /// The least size in bytes that the runtime's channel struct `hchan` may have. The code that the monitor injects
    /// indexes its tables by a channel's address, and relies on channels being this far apart.
    pub const SMALLEST: u64 = 64;
}

/// The offsets in a `sudog`, the runtime's entry for one goroutine in one queue of waiters.
#[derive(Clone, Copy, Debug)]
pub struct Waiter {
    pub size: u64,
    pub goroutine: u64,
    pub next: u64,
    pub previous: u64,
    pub element: u64,
    pub channel: u64,
    /// The offset of the field `waitlink`. A goroutine that blocks in a `select` has a `sudog` in each channel's queue,
    /// and this field links them.
    pub sibling: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Defer {
    pub function: u64,
    pub link: u64,
}

/// The offsets in a span, the runtime's `mspan`: a run of pages that holds objects of one size.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: u64,
    pub pages: u64,
    /// The offset of the field `limit`, which holds the address at which the objects in this span of heap pages end.
    pub limit: u64,
    pub object_size: u64,
    pub class: u64,
    pub state: u64,
    pub specials: u64,
}

/// The byte offsets of fields in the Go runtime's `special`, the header of a record that is attached to a heap object,
/// such as a finalizer.
#[derive(Clone, Copy, Debug)]
pub struct Special {
    pub size: u64,
    pub link: u64,
    pub kind: u64,
    /// The offset of the field that says which heap object the record belongs to. It gives the object's distance from
    /// the start of its span of pages.
    pub offset: u64,
    pub offset_size: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct CleanupBlock {
    pub size: u64,
    pub link: u64,
}

/// The offset of the pointer field `name` in the type `within`. Since Go 1.26 some pointers are two words, of which the
/// collector may blank the first, so this gives the last.
fn pointer(within: Type, name: &str) -> Result<u64> {
    let (offset, field) = within.field(name)?;
    Ok(offset + field.size()?.saturating_sub(8))
}

impl Layout {
    pub fn read(code: &Code) -> Result<Layout> {
        let g = code.allocated("runtime.malg", "runtime.g")?;
        let p = code.allocated("runtime.procresize", "runtime.p")?;
        let channel = code.allocated("runtime.makechan", "runtime.hchan")?;
        let m = g.behind("m")?;
        let waiter = g.behind("waiting")?;
        let defer = g.behind("_defer")?;
        let span = p.behind("mspancache.buf")?.element()?;
        let special = span.behind("specials")?;
        let (timers, timers_type) = p.field("timers")?;
        let (special_offset, offset_type) = special.field("offset")?;
        let cleanup_block = match p.behind("cleanups") {
            Ok(block) => Some(CleanupBlock { size: block.size()?, link: block.word("cleanupBlockHeader.alllink")? }),
            Err(_) => None,
        };
        ensure!(
            g.size()? >= G::SMALLEST && channel.size()? >= ChannelLayout::SMALLEST,
            "its goroutines or channels are too small"
        );
        Ok(Layout {
            g: G {
                size: g.size()?,
                stack_start: g.word("stack.lo")?,
                stack_end: g.word("stack.hi")?,
                id: g.word("goid")?,
                status: g.sized("atomicstatus", 4)?,
                m: g.word("m")?,
                saved_pc: g.word("sched.pc")?,
                saved_sp: g.word("sched.sp")?,
                syscall_pc: g.word("syscallpc")?,
                syscall_sp: g.word("syscallsp")?,
                spawn_pc: g.word("gopc")?,
                start_pc: g.word("startpc")?,
                waiting: g.word("waiting")?,
                defer: g.word("_defer")?,
                link: g.word("schedlink")?,
            },
            m: M { id: m.word("id")?, goroutine: m.word("curg")?, own_goroutines: [m.word("g0")?, m.word("gsignal")?] },
            p: P { timers: timers..timers + timers_type.size()? },
            channel: ChannelLayout {
                count: channel.word("qcount")?,
                capacity: channel.word("dataqsiz")?,
                closed: channel.sized("closed", 4)?,
                element_type: channel.word("elemtype")?,
                send_index: channel.word("sendx")?,
                receive_index: channel.word("recvx")?,
                first_sender: channel.word("sendq.first")?,
                first_receiver: channel.word("recvq.first")?,
            },
            waiter: Waiter {
                size: waiter.size()?,
                goroutine: waiter.word("g")?,
                next: waiter.word("next")?,
                previous: waiter.word("prev")?,
                element: pointer(waiter, "elem")?,
                channel: pointer(waiter, "c")?,
                sibling: waiter.word("waitlink")?,
            },
            defer: Defer { function: defer.word("fn")?, link: defer.word("link")? },
            span: Span {
                start: span.word("startAddr")?,
                limit: span.word("limit")?,
                pages: span.word("npages")?,
                object_size: span.word("elemsize")?,
                class: span.sized("spanclass", 1)?,
                state: span.sized("state", 1)?,
                specials: span.word("specials")?,
            },
            special: Special {
                size: special.size()?,
                link: special.word("next")?,
                kind: special.sized("kind", 1)?,
                offset: special_offset,
                offset_size: offset_type.size()?,
            },
            cleanup_block,
        })
    }
}
