//! The offsets of the fields that are read from the runtime's structures.

use std::ops::Range;

use anyhow::Result;

use super::code::Code;
use super::types::Type;

#[derive(Clone, Debug)]
pub struct Layout {
    pub g: G,
    pub m: M,
    pub p: P,
    pub channel: Channel,
    pub waiter: Waiter,
    pub defer: Defer,
    pub span: Span,
}

/// A goroutine.
#[derive(Clone, Copy, Debug)]
pub struct G {
    pub size: u64,
    /// Its low and its high end.
    pub stack: u64,
    pub id: u64,
    pub status: u64,
    pub m: u64,
    pub saved_pc: u64,
    pub saved_sp: u64,
    pub syscall_pc: u64,
    pub syscall_sp: u64,
    /// The return address of the `go` statement.
    pub spawn_pc: u64,
    pub start_pc: u64,
    pub waiting: u64,
    pub defer: u64,
    pub link: u64,
}

/// A thread.
#[derive(Clone, Copy, Debug)]
pub struct M {
    pub id: u64,
    pub goroutine: u64,
    /// Those on which it runs the scheduler and signal handlers.
    pub own_goroutines: [u64; 2],
}

/// A processor.
#[derive(Clone, Debug)]
pub struct P {
    /// Only these lead to the program's data. Its other fields hold many addresses that have lost their meaning.
    pub timers: Range<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Channel {
    pub count: u64,
    pub capacity: u64,
    pub closed: u64,
    pub element_type: u64,
    pub send_index: u64,
    pub receive_index: u64,
    pub first_sender: u64,
    pub first_receiver: u64,
}

/// A `sudog`: a goroutine's place in one queue.
#[derive(Clone, Copy, Debug)]
pub struct Waiter {
    pub size: u64,
    pub goroutine: u64,
    pub next: u64,
    pub previous: u64,
    pub element: u64,
    pub channel: u64,
    /// The same goroutine's place in the queue of its next channel.
    pub sibling: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Defer {
    pub function: u64,
    pub link: u64,
}

/// A run of pages that holds objects of one size.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: u64,
    pub pages: u64,
    pub object_size: u64,
    pub class: u64,
    pub state: u64,
    pub specials: u64,
    /// Within a special: the offset of its object in the span, and how many bytes that takes.
    pub special_offset: (u64, u64),
    pub special_size: u64,
}

/// Since Go 1.26 some pointers are two words, of which the collector may blank the first.
fn pointer(within: Type, name: &str) -> Result<u64> {
    let (offset, field) = within.field(name)?;
    Ok(offset + field.size()?.saturating_sub(8))
}

impl Layout {
    pub fn read(code: &Code) -> Result<Layout> {
        let g = code.allocated("runtime.malg", "runtime.g")?;
        let p = code.allocated("runtime.procresize", "runtime.p")?;
        let channel = code.allocated("runtime.makechan", "runtime.hchan")?;
        let (m, waiter, defer) = (g.behind("m")?, g.behind("waiting")?, g.behind("_defer")?);
        let span = p.behind("mspancache.buf")?.element()?;
        let special = span.behind("specials")?;
        let ((timers, timers_type), (special_offset, offset_type)) = (p.field("timers")?, special.field("offset")?);
        Ok(Layout {
            g: G {
                size: g.size()?,
                stack: g.offset("stack.lo")?,
                id: g.offset("goid")?,
                status: g.offset("atomicstatus")?,
                m: g.offset("m")?,
                saved_pc: g.offset("sched.pc")?,
                saved_sp: g.offset("sched.sp")?,
                syscall_pc: g.offset("syscallpc")?,
                syscall_sp: g.offset("syscallsp")?,
                spawn_pc: g.offset("gopc")?,
                start_pc: g.offset("startpc")?,
                waiting: g.offset("waiting")?,
                defer: g.offset("_defer")?,
                link: g.offset("schedlink")?,
            },
            m: M {
                id: m.offset("id")?,
                goroutine: m.offset("curg")?,
                own_goroutines: [m.offset("g0")?, m.offset("gsignal")?],
            },
            p: P { timers: timers..timers + timers_type.size()? },
            channel: Channel {
                count: channel.offset("qcount")?,
                capacity: channel.offset("dataqsiz")?,
                closed: channel.offset("closed")?,
                element_type: channel.offset("elemtype")?,
                send_index: channel.offset("sendx")?,
                receive_index: channel.offset("recvx")?,
                first_sender: channel.offset("sendq.first")?,
                first_receiver: channel.offset("recvq.first")?,
            },
            waiter: Waiter {
                size: waiter.size()?,
                goroutine: waiter.offset("g")?,
                next: waiter.offset("next")?,
                previous: waiter.offset("prev")?,
                element: pointer(waiter, "elem")?,
                channel: pointer(waiter, "c")?,
                sibling: waiter.offset("waitlink")?,
            },
            defer: Defer { function: defer.offset("fn")?, link: defer.offset("link")? },
            span: Span {
                start: span.offset("startAddr")?,
                pages: span.offset("npages")?,
                object_size: span.offset("elemsize")?,
                class: span.offset("spanclass")?,
                state: span.offset("state")?,
                specials: span.offset("specials")?,
                special_offset: (special_offset, offset_type.size()?),
                special_size: special.size()?,
            },
        })
    }
}
