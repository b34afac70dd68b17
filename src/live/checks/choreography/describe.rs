//! Puts goroutines and channels into the terms of a report.

use anyhow::Result;

use super::program::GoProgram;
use crate::base::address::Address;
use crate::base::frames::own_frames;
use crate::base::report;
use crate::base::report::{Channel, GoFinding, Holder, Move, StackFrame, Violation, ViolationKind};
use crate::go::runtime::{Goroutine, GoroutineEvent, Leak, Snapshot, WaitKind};
use crate::go::steps::{MoveUpcall, Tracker};
use crate::lang::stock::CHOREOGRAPHY;
use crate::live::instrument::Space;
use crate::live::remote::{ExecutionMode, Modules};

/// The most goroutines that one report lists as blocked at the same place, and the most that it lists as waited for.
const MOST_LISTED: usize = 8;

/// A stopped Go process, with all that is needed to name its goroutines and channels.
pub struct Scene<'a> {
    pub snapshot: Snapshot<'a>,
    program: &'a GoProgram,
    tracker: &'a Tracker,
    machine: &'a ExecutionMode,
    modules: &'a Modules,
}

fn violation(kind: ViolationKind, finding: GoFinding) -> Violation {
    let role = finding.goroutine.role.clone();
    Violation { go: Some(Box::new(finding)), ..Violation::new(CHOREOGRAPHY.into(), kind, role) }
}

/// What a blocked goroutine waits to do, in words that complete "it waits to ...".
fn purpose(leak: &Leak) -> &'static str {
    match (leak.wait.kind, leak.wait.objects.is_empty()) {
        (WaitKind::Send, false) => "send",
        (WaitKind::Send, true) => "send on a nil channel",
        (WaitKind::Receive, false) => "receive",
        (WaitKind::Receive, true) => "receive from a nil channel",
        (WaitKind::Select, false) => "select",
        (WaitKind::Select, true) => "select among no channels",
        (WaitKind::Mutex, _) => "lock a mutex",
        (WaitKind::ReadLock, _) => "lock a mutex for reading",
        (WaitKind::WaitGroup, _) => "see a WaitGroup reach zero",
        (WaitKind::Condition, _) => "be signalled on a Cond",
    }
}

impl<'a> Scene<'a> {
    pub fn of(program: &'a GoProgram, space: &'a Space) -> Result<Scene<'a>> {
        let (tracker, machine) = program.tables(space)?;
        Ok(Scene {
            snapshot: Snapshot::new(&program.binary, &space.remote.memory),
            program,
            tracker,
            machine,
            modules: &space.modules,
        })
    }

    fn call(&self, return_address: Address) -> StackFrame {
        self.modules.frames_at(return_address, true).swap_remove(0)
    }

    fn frames(&self, backtrace: &[(Address, bool)]) -> Vec<StackFrame> {
        backtrace.iter().flat_map(|&(address, is_return)| self.modules.frames_at(address, is_return)).collect()
    }

    /// Describes a goroutine for a report: its id, its role (usually the name of its entry function), and the `go`
    /// statement that started it. `calls` has the return addresses on its stack, if they are known.
    fn identify(&self, goroutine: &Goroutine, calls: &[Address]) -> report::Goroutine {
        report::Goroutine {
            id: goroutine.id,
            role: self
                .program
                .protocol
                .borrow()
                .role(goroutine.spawn_pc, self.program.binary.entry(goroutine.start_pc, calls)),
            spawned_at: (goroutine.id != 1 && goroutine.spawn_pc != Address::ZERO)
                .then(|| self.call(goroutine.spawn_pc)),
        }
    }

    fn channel(&self, address: u64) -> Option<Channel> {
        let (element, capacity) = self.snapshot.channel(address).ok()?;
        let past = self.tracker.channel_history(self.machine, address);
        Some(Channel {
            address,
            element: self.program.binary.type_name(element),
            capacity,
            made_at: past.made_at.map(|call| self.call(call)),
            closed_at: past.closed_at.map(|call| self.call(call)),
        })
    }

    fn finding(&self, goroutine: &Goroutine, calls: &[Address], action: String, channels: &[u64]) -> GoFinding {
        GoFinding {
            goroutine: self.identify(goroutine, calls),
            count: 1,
            others: Vec::new(),
            action,
            channels: channels.iter().filter_map(|&address| self.channel(address)).collect(),
            expected: Vec::new(),
            waits_for: Vec::new(),
        }
    }

    fn history(&self, events: &[(GoroutineEvent, u64)]) -> Vec<Move> {
        let protocol = self.program.protocol.borrow();
        let step = |&(event, subject): &(GoroutineEvent, u64)| Move {
            event: protocol.describe(event, subject),
            ..Move::default()
        };
        events.iter().map(step).collect()
    }

    /// Builds the violation for a goroutine whose `action`, such as a send, is not allowed at this point by its source
    /// code or by the message order that the user has specified. `running` is the goroutine on the stopped thread. In a
    /// channel operation, that may be the guilty goroutine's partner.
    pub fn deviation(
        &self,
        request: &MoveUpcall,
        running: u64,
        action: String,
        expected: Vec<String>,
    ) -> Result<Violation> {
        let goroutine = self.snapshot.goroutine(request.goroutine)?;
        let calls = self.snapshot.calls(request.goroutine, request.frame_if(running));
        let finding = GoFinding { expected, ..self.finding(&goroutine, &calls, action, &[request.channel]) };
        let mut violation = violation(ViolationKind::Deviation, finding);
        violation.history = self.history(&request.history);
        violation.history_truncated = request.history_truncated;
        if request.goroutine != running {
            violation.backtrace = self.frames(&self.snapshot.backtrace(&goroutine));
        }
        Ok(violation)
    }

    /// The report on the `goroutine` at this address, which is about to panic for its `action` on a closed `channel`.
    pub fn channel_fault(&self, kind: ViolationKind, goroutine: u64, action: &str, channel: u64) -> Result<Violation> {
        Ok(violation(kind, self.finding(&self.snapshot.goroutine(goroutine)?, &[], action.into(), &[channel])))
    }

    /// The key by which blocked goroutines are grouped into one report: their role (usually the name of their entry
    /// function), what kind of wait they are in, and the file and line at which they wait.
    pub fn group_key(&self, leak: &Leak) -> (String, WaitKind, Option<String>, Option<u32>) {
        let frame = own_frames(&self.frames(&leak.backtrace)).first().cloned().unwrap_or_default();
        (self.identify(&leak.goroutine, &leak.calls()).role, leak.wait.kind, frame.file, frame.line)
    }

    /// Builds one violation for the blocked goroutine `first` and the `others` that wait at the same place. `all` has
    /// every blocked goroutine that was found. A leak's `holders`, the goroutines that can reach what it waits on, are
    /// indices into `all`.
    pub fn blocked(&self, first: &Leak, others: &[&Leak], all: &[Leak]) -> Violation {
        let is_on_channels = matches!(first.wait.kind, WaitKind::Send | WaitKind::Receive | WaitKind::Select);
        let channels = if is_on_channels { &first.wait.objects[..] } else { &[] };
        let holder = |&index: &usize| Holder {
            goroutine: self.identify(&all[index].goroutine, &all[index].calls()),
            action: purpose(&all[index]).into(),
            at: own_frames(&self.frames(&all[index].backtrace)).first().cloned(),
        };
        let finding = GoFinding {
            count: 1 + others.len() as u64,
            others: others.iter().take(MOST_LISTED).map(|leak| leak.goroutine.id).collect(),
            waits_for: first.holders.iter().take(MOST_LISTED).map(holder).collect(),
            ..self.finding(&first.goroutine, &first.calls(), purpose(first).into(), channels)
        };
        Violation { backtrace: self.frames(&first.backtrace), ..violation(ViolationKind::BlockedForever, finding) }
    }
}
