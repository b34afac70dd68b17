//! Puts goroutines and channels into the terms of a report.

use anyhow::Result;

use super::{Go, NAME};
use crate::base::report::{self, own_frames};
use crate::base::report::{Channel, Frame, GoFinding, Holder, Kind, Move, Violation};
use crate::go::runtime::{Event, Goroutine, Leak, Snapshot, WaitKind};
use crate::go::steps::Tracker;
use crate::live::host::Venue;
use crate::live::modules::Modules;
use crate::live::space::Space;

/// How many goroutines' numbers, and how many of those that they wait for, one report lists.
const MOST_LISTED: usize = 8;

/// A Go process as it stands.
pub struct Scene<'a> {
    pub snapshot: Snapshot<'a>,
    go: &'a Go,
    tracker: &'a Tracker,
    venue: &'a Venue,
    modules: &'a Modules,
}

pub fn violation(kind: Kind, finding: GoFinding) -> Violation {
    let role = finding.goroutine.role.clone();
    Violation { go: Some(Box::new(finding)), ..Violation::new(NAME.into(), kind, role) }
}

/// As in "it waits to ...".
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
    pub fn of(space: &'a Space) -> Result<Scene<'a>> {
        let (go, tracker, venue) = space.tracker()?;
        Ok(Scene {
            snapshot: Snapshot::new(&go.binary, &space.host.memory),
            go,
            tracker,
            venue,
            modules: &space.modules,
        })
    }

    fn call(&self, return_address: u64) -> Frame {
        self.modules.frames_at(return_address, true).swap_remove(0)
    }

    pub fn frames(&self, backtrace: &[(u64, bool)]) -> Vec<Frame> {
        backtrace.iter().flat_map(|&(address, is_return)| self.modules.frames_at(address, is_return)).collect()
    }

    /// `calls` are its return addresses, if they are known.
    fn identify(&self, goroutine: &Goroutine, calls: &[u64]) -> report::Goroutine {
        report::Goroutine {
            id: goroutine.id,
            role: self.go.protocol.borrow().role(goroutine.spawn_pc, self.go.binary.entry(goroutine.start_pc, calls)),
            spawned_at: (goroutine.id != 1 && goroutine.spawn_pc != 0).then(|| self.call(goroutine.spawn_pc)),
        }
    }

    fn channel(&self, address: u64) -> Option<Channel> {
        let ((element, capacity), past) =
            (self.snapshot.channel(address).ok()?, self.tracker.channel_past(self.venue, address));
        Some(Channel {
            address,
            element: self.go.binary.type_name(element),
            capacity,
            made_at: past.made_at.map(|call| self.call(call)),
            closed_at: past.closed_at.map(|call| self.call(call)),
        })
    }

    pub fn finding(&self, goroutine: &Goroutine, calls: &[u64], action: String, channels: &[u64]) -> GoFinding {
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

    pub fn history(&self, events: &[(Event, u64)]) -> Vec<Move> {
        let protocol = self.go.protocol.borrow();
        let step =
            |&(event, subject): &(Event, u64)| Move { event: protocol.describe(event, subject), ..Move::default() };
        events.iter().map(step).collect()
    }

    /// What goroutines must have in common to share a report.
    pub fn place(&self, leak: &Leak) -> (String, WaitKind, Option<String>, Option<u32>) {
        let frame = own_frames(&self.frames(&leak.backtrace)).first().cloned().unwrap_or_default();
        (self.identify(&leak.goroutine, &leak.calls()).role, leak.wait.kind, frame.file, frame.line)
    }

    /// One report for `first` and the `others` that stand at the same place.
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
        Violation { backtrace: self.frames(&first.backtrace), ..violation(Kind::BlockedForever, finding) }
    }
}
