//! The goroutines of a stopped process, and what they wait on.

use std::ops::Range;

use anyhow::Result;

use super::binary::Binary;
use super::memory::Words;
use super::stack::Stack;
use super::status::Status;
use crate::target::process::Memory;

pub(super) const SEMAPHORE_WAIT: &str = "runtime.semacquire1";
pub(super) const CONDITION_WAIT: &str = "sync.runtime_notifyListWait";
/// The runtime's own limit, which also keeps a damaged goroutine from using up our memory.
const LARGEST_STACK: u64 = 2 << 30;

pub struct Snapshot<'a> {
    pub(super) binary: &'a Binary,
    pub(super) words: Words<'a>,
}

#[derive(Clone, Debug)]
pub struct Goroutine {
    pub address: u64,
    pub id: u64,
    /// The return address of its `go` statement.
    pub spawn_pc: u64,
    pub start_pc: u64,
    pub(super) stack: Range<u64>,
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
    /// The channels other than nil, or the word of a `sync` object.
    pub objects: Vec<u64>,
}

impl<'a> Snapshot<'a> {
    /// What is read must not change while the snapshot lasts.
    pub fn new(binary: &'a Binary, memory: &'a Memory) -> Snapshot<'a> {
        Snapshot { binary, words: Words::new(memory) }
    }

    pub fn goroutine(&self, address: u64) -> Result<Goroutine> {
        let (g, word) = (self.binary.layout.g, |offset| self.words.word(address, offset));
        let top = word(g.stack_end)?;
        Ok(Goroutine {
            address,
            id: word(g.id)?,
            spawn_pc: word(g.spawn_pc)?,
            start_pc: word(g.start_pc)?,
            stack: word(g.stack_start)?.max(top.saturating_sub(LARGEST_STACK))..top,
            status: self.binary.statuses.of(self.words.field(address, g.status, 4)?),
        })
    }

    /// Those that have ended too.
    pub fn goroutines(&self) -> Result<Vec<Goroutine>> {
        self.words.pointers(self.binary.goroutines)?.into_iter().map(|address| self.goroutine(address)).collect()
    }

    pub(super) fn stack_from(&self, goroutine: &Goroutine, (pc, sp): (u64, u64), is_at_call: bool) -> Option<Stack> {
        let words = goroutine.stack.contains(&sp).then(|| self.words.fetch(sp..goroutine.stack.end))?;
        Some(Stack::walk(self.binary, (pc, sp), is_at_call, words))
    }

    /// The stack as it was when the goroutine last left it.
    fn saved_stack(&self, goroutine: &Goroutine) -> Option<Stack> {
        let (g, word) = (self.binary.layout.g, |offset| self.words.word(goroutine.address, offset).ok());
        let (pc, sp) = if word(g.syscall_sp)? == 0 { (g.saved_pc, g.saved_sp) } else { (g.syscall_pc, g.syscall_sp) };
        self.stack_from(goroutine, (word(pc)?, word(sp)?), true)
    }

    /// `None` for a goroutine that is running, or whose stack may be on the move.
    pub(super) fn resting_stack(&self, goroutine: &Goroutine) -> Option<Stack> {
        let is_resting = matches!(goroutine.status, Status::Waiting | Status::Suspended);
        is_resting.then(|| self.saved_stack(goroutine))?
    }

    /// For a goroutine that is not on its own stack: each frame's address, and whether that is a return address.
    pub fn backtrace(&self, goroutine: &Goroutine) -> Vec<(u64, bool)> {
        self.saved_stack(goroutine).as_ref().map(Stack::backtrace).unwrap_or_default()
    }

    /// A goroutine's return addresses, innermost first. It is parked, or runs with this frame pointer.
    pub fn calls(&self, goroutine: u64, frame: Option<u64>) -> Vec<u64> {
        let Ok(goroutine) = self.goroutine(goroutine) else { return Vec::new() };
        if frame.is_none() {
            return self.backtrace(&goroutine).into_iter().map(|(pc, _)| pc).collect();
        }
        let outer = |&frame: &u64| self.words.word(frame, 0).ok().filter(|&outer| outer > frame);
        let frames = std::iter::successors(frame, outer).take_while(|frame| goroutine.stack.contains(frame));
        frames.map_while(|frame| self.words.word(frame, 8).ok()).collect()
    }

    /// The goroutine's places in the queues of its channels.
    pub(super) fn waiters(&self, goroutine: &Goroutine) -> Vec<u64> {
        let layout = &self.binary.layout;
        self.words.list(self.words.word(goroutine.address, layout.g.waiting).unwrap_or(0), layout.waiter.sibling)
    }

    /// What a goroutine of the program's waits on, if only another goroutine can wake it and none has begun to.
    pub(super) fn wait(&self, goroutine: &Goroutine, stack: &Stack) -> Option<Wait> {
        let start = self.binary.frame(goroutine.start_pc);
        let is_internal = start.is_some_and(|it| it.function.starts_with("runtime.") && it.function != "runtime.main");
        // That function has a frame only where inlining is turned off, as it is for debuggers.
        let mut frames = stack.frames.iter().filter(|frame| frame.code.function != "runtime.goparkunlock");
        let (parking, operation) = (frames.next()?, frames.next()?);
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
                // The wrapper's name says little in older versions, so the method that called it decides.
                let method = self.binary.position(frames.nth(1)?.pc.wrapping_sub(1)).function?;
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
        let (channel, waiter) = (self.binary.layout.channel, self.binary.layout.waiter);
        let queued_on = |place: u64| {
            let object = self.words.word(place, waiter.channel).ok()?;
            let is_first = |queue| self.words.word(object, queue).is_ok_and(|first| first == place);
            let is_queued = self.words.word(place, waiter.previous).ok()? != 0
                || is_first(channel.first_sender)
                || is_first(channel.first_receiver);
            (is_queued && self.words.field(object, channel.closed, 4).ok()? == 0).then_some(object)
        };
        let mut objects = self.waiters(goroutine).into_iter().map(queued_on).collect::<Option<Vec<_>>>()?;
        objects.dedup();
        Some(Wait { kind, objects })
    }

    /// The address of the description of a channel's element type, and its capacity.
    pub fn channel(&self, address: u64) -> Result<(u64, u64)> {
        let channel = self.binary.layout.channel;
        Ok((self.words.word(address, channel.element_type)?, self.words.word(address, channel.capacity)?))
    }
}

impl Goroutine {
    pub fn is_alive(&self) -> bool {
        self.status != Status::Unused
    }
}

impl Stack {
    pub fn backtrace(&self) -> Vec<(u64, bool)> {
        self.frames.iter().map(|frame| (frame.pc, frame.is_at_call)).collect()
    }
}
