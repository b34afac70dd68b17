//! The goroutines of a stopped process, and what they wait on.
//!
//! `memory` reads the process, `stack` walks a goroutine's stack, `heap` finds the objects of the heap, and `specials`
//! the pointers that the runtime keeps elsewhere. With those, `leaks` finds the goroutines that nothing can wake.

mod heap;
mod leaks;
mod memory;
mod specials;
mod stack;

use std::ops::Range;

use anyhow::Result;

pub use self::leaks::{Leak, SearchOccasion, ThreadRoots};
use self::memory::Words;
use self::stack::Stack;
use super::binary::{Binary, CONDITION_WAIT, SEMAPHORE_WAIT, Status};
use crate::base::address::Address;
use crate::target::process::Memory;

/// The most that is read of a goroutine's stack. It is the runtime's own limit, and keeps a corrupt goroutine from
/// using up the tracer's memory.
const LARGEST_STACK: u64 = 2 << 30;

pub struct Snapshot<'a> {
    binary: &'a Binary,
    words: Words<'a>,
}

#[derive(Clone, Debug)]
pub struct Goroutine {
    pub address: u64,
    pub id: u64,
    /// The return address of the `go` statement that started the goroutine.
    pub spawn_pc: Address,
    pub start_pc: Address,
    stack: Range<u64>,
    status: Status,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WaitKind {
    Send,
    Receive,
    Select,
    Mutex,
    ReadLock,
    WaitGroup,
    Condition,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub kind: WaitKind,
    /// The addresses of what the goroutine is blocked on: its channels other than nil, or the word inside a `sync`
    /// object such as a mutex.
    pub objects: Vec<u64>,
}

impl<'a> Snapshot<'a> {
    /// Prepares to read the goroutines of the process that runs `binary` and has `memory`. Reads are cached, so what is
    /// read must not change while the snapshot lasts.
    pub fn new(binary: &'a Binary, memory: &'a Memory) -> Snapshot<'a> {
        Snapshot { binary, words: Words::new(memory) }
    }

    pub fn goroutine(&self, address: u64) -> Result<Goroutine> {
        let g = self.binary.layout.g;
        let word = |offset| self.words.word(address, offset);
        let top = word(g.stack_end)?;
        Ok(Goroutine {
            address,
            id: word(g.id)?,
            spawn_pc: Address::new(word(g.spawn_pc)?),
            start_pc: Address::new(word(g.start_pc)?),
            stack: word(g.stack_start)?.max(top.saturating_sub(LARGEST_STACK))..top,
            status: self.binary.statuses.of(self.words.field(address, g.status, 4)?),
        })
    }

    /// All the goroutines that the runtime has allocated, including those that have ended.
    pub fn goroutines(&self) -> Result<Vec<Goroutine>> {
        self.words.pointers(self.binary.goroutines.get())?.into_iter().map(|address| self.goroutine(address)).collect()
    }

    fn stack_from(&self, goroutine: &Goroutine, (pc, sp): (Address, u64), is_at_call: bool) -> Option<Stack> {
        let words = goroutine.stack.contains(&sp).then(|| self.words.fetch(sp..goroutine.stack.end))?;
        Some(Stack::walk(self.binary, (pc, sp), is_at_call, words))
    }

    /// The stack of `goroutine`, walked from the pc and stack pointer that it saved when it last stopped running.
    fn saved_stack(&self, goroutine: &Goroutine) -> Option<Stack> {
        let g = self.binary.layout.g;
        let word = |offset| self.words.word(goroutine.address, offset).ok();
        let (pc, sp) = if word(g.syscall_sp)? == 0 { (g.saved_pc, g.saved_sp) } else { (g.syscall_pc, g.syscall_sp) };
        self.stack_from(goroutine, (Address::new(word(pc)?), word(sp)?), true)
    }

    /// The stack of `goroutine`, or `None` if it is running or its stack may be moving.
    fn resting_stack(&self, goroutine: &Goroutine) -> Option<Stack> {
        let is_resting = matches!(goroutine.status, Status::Waiting | Status::Suspended);
        is_resting.then(|| self.saved_stack(goroutine))?
    }

    /// The address in each frame of `goroutine`, and whether that is a return address. The goroutine must not be
    /// running on its own stack.
    pub fn backtrace(&self, goroutine: &Goroutine) -> Vec<(Address, bool)> {
        self.saved_stack(goroutine).as_ref().map(Stack::backtrace).unwrap_or_default()
    }

    /// The return addresses of the goroutine at `goroutine`, innermost first. `frame` is its frame pointer if it is
    /// running, and `None` if it is parked.
    pub fn calls(&self, goroutine: u64, frame: Option<u64>) -> Vec<Address> {
        let Ok(goroutine) = self.goroutine(goroutine) else { return Vec::new() };
        if frame.is_none() {
            return self.backtrace(&goroutine).into_iter().map(|(pc, _)| pc).collect();
        }
        let outer = |&frame: &u64| self.words.word(frame, 0).ok().filter(|&outer| outer > frame);
        let frames = std::iter::successors(frame, outer).take_while(|frame| goroutine.stack.contains(frame));
        frames.map_while(|frame| self.words.word(frame, 8).ok()).map(Address::new).collect()
    }

    /// The addresses of `goroutine`'s entries (`sudog`s) in the queues of the channels that it waits on.
    fn waiters(&self, goroutine: &Goroutine) -> Vec<u64> {
        let layout = &self.binary.layout;
        self.words.list(self.words.word(goroutine.address, layout.g.waiting).unwrap_or(0), layout.waiter.sibling)
    }

    /// The channels or `sync` object on which `goroutine` is blocked. Returns `None` unless only another goroutine can
    /// wake it and none has begun to. The Go runtime's own background goroutines always give `None`.
    fn wait(&self, goroutine: &Goroutine, stack: &Stack) -> Option<Wait> {
        let start = self.binary.frame(goroutine.start_pc);
        let is_internal = start.is_some_and(|it| it.function.starts_with("runtime.") && it.function != "runtime.main");
        // `goparkunlock` has a frame only where inlining is turned off, as it is for debuggers.
        let mut frames = stack.frames.iter().filter(|frame| frame.code.function != "runtime.goparkunlock");
        let parking = frames.next()?;
        let operation = frames.next()?;
        if is_internal || goroutine.status != Status::Waiting || parking.code.function != "runtime.gopark" {
            return None;
        }
        let on_slot = |slot: u64, kind| Some(Wait { kind, objects: vec![stack.word(operation.sp + slot)?] });
        match operation.code.function.as_str() {
            "runtime.chansend" => self.channel_wait(goroutine, WaitKind::Send),
            "runtime.chanrecv" => self.channel_wait(goroutine, WaitKind::Receive),
            "runtime.selectgo" | "runtime.block" => self.channel_wait(goroutine, WaitKind::Select),
            CONDITION_WAIT => on_slot(self.binary.condition_slot?, WaitKind::Condition),
            SEMAPHORE_WAIT => {
                // In older versions of Go, the runtime's semaphore function does not show whether a mutex, a read lock
                // or a `WaitGroup` is awaited. The `sync` method two frames up does.
                let method = self.binary.position(frames.nth(1)?.pc - 1).function?;
                let kind = match method.trim_start_matches("internal/").strip_prefix("sync.")? {
                    "(*WaitGroup).Wait" => WaitKind::WaitGroup,
                    "(*RWMutex).RLock" => WaitKind::ReadLock,
                    _ => WaitKind::Mutex,
                };
                on_slot(self.binary.semaphore_slot, kind)
            }
            _ => None,
        }
    }

    fn channel_wait(&self, goroutine: &Goroutine, kind: WaitKind) -> Option<Wait> {
        let channel = self.binary.layout.channel;
        let waiter = self.binary.layout.waiter;
        let queued_on = |entry: u64| {
            let object = self.words.word(entry, waiter.channel).ok()?;
            let is_first = |queue| self.words.word(object, queue).is_ok_and(|first| first == entry);
            let is_queued = self.words.word(entry, waiter.previous).ok()? != 0
                || is_first(channel.first_sender)
                || is_first(channel.first_receiver);
            (is_queued && self.words.field(object, channel.closed, 4).ok()? == 0).then_some(object)
        };
        let mut objects = self.waiters(goroutine).into_iter().map(queued_on).collect::<Option<Vec<_>>>()?;
        objects.dedup();
        Some(Wait { kind, objects })
    }

    /// For the channel at `address`: the address of the description of its element type, and its capacity.
    pub fn channel(&self, address: u64) -> Result<(Address, u64)> {
        let channel = self.binary.layout.channel;
        Ok((Address::new(self.words.word(address, channel.element_type)?), self.words.word(address, channel.capacity)?))
    }
}

impl Goroutine {
    pub fn is_alive(&self) -> bool {
        self.status != Status::Unused
    }
}

impl Stack {
    pub fn backtrace(&self) -> Vec<(Address, bool)> {
        self.frames.iter().map(|frame| (frame.pc, frame.is_at_call)).collect()
    }
}
