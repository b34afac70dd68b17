//! The instructions at which a Go program is observed.

use anyhow::{Result, bail, ensure};

use super::code::Code;
use super::layout::Layout;
use crate::base::address::FileAddress;
use crate::target::arch::{self, Instruction};

/// An event in the traced Go program that the monitor must handle at once, because the program is about to panic or
/// end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Alarm {
    SendOnClosed,
    CloseOfClosed,
    /// The program is about to end: `main.main` is about to pop its stack frame, or `os.Exit` has been called.
    Exit,
    /// The runtime is about to abort, because all goroutines are asleep.
    Deadlock,
}

impl Alarm {
    pub const ALL: [Alarm; 4] = [Alarm::SendOnClosed, Alarm::CloseOfClosed, Alarm::Exit, Alarm::Deadlock];
}

/// The event that a probe in Go's runtime observes, such as a send on a channel. Unless a variant says otherwise, when
/// the probe fires the return address is at the top of the stack, and the channel is the probed function's first
/// argument or its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ProbePurpose {
    /// The Go program is about to panic or end. If a channel operation causes the panic, the `u64` is the offset from
    /// the stack pointer at which the channel's address is stored, where that is known.
    Alarm(Alarm, Option<u64>),
    Made,
    /// Go's runtime has made a new goroutine. The probed function returns it, and its parent is the thread's current
    /// goroutine.
    Spawned,
    Send,
    Receive,
    Close,
    /// A `select` returns, with the index of the chosen case as its result.
    Selected,
    /// A `select` with one case and a `default` returns. The low byte of its result says whether the case was chosen.
    Polled,
    End,
    /// A goroutine that sends on a channel hands its message straight to a blocked receiver. The probed runtime
    /// function has that receiver as its second argument, and holds the channel's lock.
    SendToWaiter,
    /// A goroutine that receives from a channel takes the message of a blocked sender. The probed runtime function has
    /// that sender as its second argument, and holds the channel's lock.
    ReceiveFromWaiter,
    /// A message has been copied into a channel's buffer. The channel is locked, and is in the register with this DWARF
    /// number.
    Put(u8),
    /// A message has been copied out of a channel's buffer. The channel is locked, and is in the register with this
    /// DWARF number.
    Take(u8),
}

#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub address: FileAddress,
    pub purpose: ProbePurpose,
    /// Whether `address` is a function's first instruction. A probe there may fire twice for one call, because Go
    /// restarts the function if the goroutine's stack has to grow.
    pub is_entry: bool,
}

impl ProbePurpose {
    pub fn describe(self) -> &'static str {
        match self {
            ProbePurpose::Alarm(Alarm::SendOnClosed | Alarm::CloseOfClosed, _) => "a panic of a channel operation",
            ProbePurpose::Alarm(Alarm::Exit | Alarm::Deadlock, _) => "the program's end",
            ProbePurpose::Made => "a new channel",
            ProbePurpose::Spawned => "a new goroutine",
            ProbePurpose::Send | ProbePurpose::SendToWaiter | ProbePurpose::Put(_) => "a send",
            ProbePurpose::Receive | ProbePurpose::ReceiveFromWaiter | ProbePurpose::Take(_) => "a receive",
            ProbePurpose::Close => "a close",
            ProbePurpose::Selected | ProbePurpose::Polled => "a select",
            ProbePurpose::End => "the end of a goroutine",
        }
    }
}

pub struct Points {
    /// The instructions to probe in order to find goroutine leaks, deadlocks and panics of channel operations. They are
    /// needed even if no order of operations is checked.
    pub faults: Vec<Point>,
    /// The instructions to probe in order to see each send, receive and `select` as the source writes it, for checking
    /// each goroutine against the automaton that was derived from its source.
    pub operations: Vec<Point>,
    /// The instructions to probe in order to see each message with both its sender and its receiver, for checking the
    /// program against an automaton of all its messages. It is an error if they were not found in this runtime.
    pub messages: Result<Vec<Point>>,
}

impl Points {
    pub fn find(code: &Code, layout: &Layout) -> Result<Points> {
        let mut faults = [
            code.at_returns("runtime.makechan", ProbePurpose::Made),
            code.at_returns("runtime.newproc1", ProbePurpose::Spawned),
            code.at_entry("runtime.closechan", ProbePurpose::Close),
            code.at_entry("syscall.Exit", ProbePurpose::Alarm(Alarm::Exit, None)),
            code.at_epilogues("main.main", ProbePurpose::Alarm(Alarm::Exit, None)),
        ]
        .concat();
        for (function, callee, message, raised, has_channel) in [
            ("runtime.chansend", "runtime.gopanic", "send on closed channel", Alarm::SendOnClosed, true),
            ("runtime.selectgo", "runtime.gopanic", "send on closed channel", Alarm::SendOnClosed, false),
            ("runtime.closechan", "runtime.gopanic", "close of closed channel", Alarm::CloseOfClosed, true),
            ("runtime.checkdead", "runtime.fatal", "all goroutines are asleep", Alarm::Deadlock, false),
        ] {
            let mut calls = code.calls(function, callee);
            calls.retain(|(_, taken)| taken.is_some_and(|taken| code.holds_text(taken, message)));
            ensure!(!calls.is_empty() || code.entry(function).is_none(), "its {function} never says `{message}`");
            let purpose = ProbePurpose::Alarm(raised, if has_channel { code.first_argument(function) } else { None });
            faults.extend(calls.into_iter().map(|(address, _)| Point { address, purpose, is_entry: false }));
        }
        let operations = [
            code.at_entry("runtime.chansend1", ProbePurpose::Send),
            code.at_entry("runtime.chanrecv1", ProbePurpose::Receive),
            code.at_entry("runtime.chanrecv2", ProbePurpose::Receive),
            code.at_returns("runtime.selectgo", ProbePurpose::Selected),
            code.at_returns("runtime.selectnbsend", ProbePurpose::Polled),
            code.at_returns("runtime.selectnbrecv", ProbePurpose::Polled),
        ]
        .concat();
        Ok(Points { faults, operations, messages: code.at_messages(layout) })
    }
}

impl Code<'_> {
    /// Whether the bytes at `address` start with `text`, or are a Go string that does.
    fn holds_text(&self, address: FileAddress, text: &str) -> bool {
        let bytes = |address| self.module.bytes(address).unwrap_or_default();
        let behind = self.module.go_pointer(address, 0);
        behind.into_iter().chain([address]).any(|address| bytes(address).starts_with(text.as_bytes()))
    }

    fn at_entry(&self, function: &str, purpose: ProbePurpose) -> Vec<Point> {
        Vec::from_iter(self.entry(function).map(|address| Point { address, purpose, is_entry: true }))
    }

    fn at_each(&self, function: &str, purpose: ProbePurpose, is_wanted: impl Fn(&Instruction) -> bool) -> Vec<Point> {
        let wanted = self.instructions(function).into_iter().filter(is_wanted);
        wanted.map(|instruction| Point { address: instruction.address(), purpose, is_entry: false }).collect()
    }

    fn at_returns(&self, function: &str, purpose: ProbePurpose) -> Vec<Point> {
        self.at_each(function, purpose, Instruction::is_return)
    }

    /// A probe location at each instruction that starts to pop the stack frame of `function`. Unlike at a `ret`, the
    /// whole frame can still be read there.
    fn at_epilogues(&self, function: &str, purpose: ProbePurpose) -> Vec<Point> {
        let size = |address| self.module.go_frame(address).map_or(0, |frame| frame.size);
        let whole =
            self.instructions(function).iter().map(|instruction| size(instruction.address())).max().unwrap_or(0);
        if whole == 0 {
            return self.at_returns(function, purpose);
        }
        self.at_each(function, purpose, |instruction| {
            arch::go::may_release_frame(instruction)
                && size(instruction.address()) == whole
                && size(instruction.end()) < whole
        })
    }

    fn at_messages(&self, layout: &Layout) -> Result<Vec<Point>> {
        let mut points = [
            self.at_entry("runtime.send", ProbePurpose::SendToWaiter),
            self.at_entry("runtime.recv", ProbePurpose::ReceiveFromWaiter),
            self.at_entry("runtime.goexit1", ProbePurpose::End),
        ]
        .concat();
        type Matcher = fn(&Instruction, u64) -> Option<ProbePurpose>;
        let put: Matcher = |instruction, count| arch::go::incremented_object(instruction, count).map(ProbePurpose::Put);
        let take: Matcher =
            |instruction, count| arch::go::decremented_object(instruction, count).map(ProbePurpose::Take);
        for (function, purpose_of) in [
            ("runtime.chansend", put),
            ("runtime.selectgo", put),
            ("runtime.chanrecv", take),
            ("runtime.selectgo", take),
        ] {
            let counts = self.instructions(function).into_iter().filter_map(|instruction| {
                let purpose = purpose_of(&instruction, layout.channel.count)?;
                Some(Point { address: instruction.address(), purpose, is_entry: false })
            });
            match counts.collect::<Vec<_>>()[..] {
                [point] => points.push(point),
                [] if self.entry(function).is_none() => {}
                _ => bail!("its {function} does not count a buffer's messages in one place"),
            }
        }
        Ok(points)
    }
}
