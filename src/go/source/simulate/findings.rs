//! What a finished run shows, and the schedule that led there.

use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::value::{Callable, Channel, Heap, Id, Object, Value};
use super::{Goroutine, Machine, State};
use crate::go::model::{Analysis, FindingKind, ScheduleStep, SourcePosition};
use crate::go::names::number_repeats;

/// A step of a simulated goroutine that others could notice, such as a send or taking a lock. The log of these steps is
/// shown as the schedule that leads to a fault.
#[derive(Clone, Copy)]
pub struct LogEntry {
    pub goroutine: usize,
    pub at: SourcePosition,
    pub verb: &'static str,
    pub subject: Subject,
}

#[derive(Clone, Copy)]
pub enum Subject {
    None,
    Channel(Option<Id>),
    Goroutine(usize),
}

/// The state of a reachability walk over the simulated heap. It marks the objects that the goroutines which can still
/// run can reach, to find those that are blocked for ever.
struct Reach<'a> {
    heap: &'a Heap,
    objects: Vec<bool>,
    /// The structs and arrays that have been visited. Copies of a value share them, so each is visited only once.
    aggregates: FxHashSet<*const Vec<Value>>,
    pending: Vec<&'a Value>,
}

impl<'a> Reach<'a> {
    fn object(&mut self, id: Id) {
        if std::mem::replace(&mut self.objects[id], true) {
            return;
        }
        match &self.heap.objects[id] {
            Object::Value(value) => self.pending.push(value),
            Object::Map(entries) => self.pending.extend(entries.iter().flatten().flat_map(|(key, value)| [key, value])),
            Object::Channel(channel) => self.pending.extend(&channel.queue),
        }
    }

    fn goroutine(&mut self, goroutine: &'a Goroutine) {
        for call in goroutine.frames.iter().flat_map(|frame| &frame.deferred).chain(&goroutine.pending) {
            self.pending.extend(call.args.iter().chain([&call.callee]));
        }
        for frame in &goroutine.frames {
            let once = frame.once.iter().map(|once| &once.object);
            for &id in frame.variables.values().chain(once) {
                self.object(id);
            }
        }
        if let State::Parked(offers) = &goroutine.state {
            self.pending.extend(offers.iter().flat_map(|offer| &offer.message));
            for id in offers.iter().filter_map(|offer| offer.channel) {
                self.object(id);
            }
        }
        while let Some(value) = self.pending.pop() {
            self.value(value);
        }
    }

    fn value(&mut self, value: &'a Value) {
        match value {
            Value::Pointer(pointer) => self.object(pointer.object),
            Value::Slice(slice) => self.object(slice.array.object),
            Value::Map(id) | Value::Channel(id) => self.object(*id),
            Value::Aggregate(parts) if self.aggregates.insert(Rc::as_ptr(parts)) => self.pending.extend(parts.iter()),
            Value::Boxed(_, inner) => self.pending.push(inner),
            Value::Function(callable) => match &**callable {
                Callable::Code { captured, receiver, .. } => {
                    for &(_, id) in captured {
                        self.object(id);
                    }
                    self.pending.extend(receiver);
                }
                Callable::Library(_, receiver) => self.pending.push(receiver),
                Callable::Cancel(context) => self.object(*context),
            },
            _ => {}
        }
    }

    fn may_wake(&self, state: &State) -> bool {
        match state {
            State::Parked(offers) => {
                let channels = offers.iter().filter_map(|offer| offer.channel);
                // An empty `select {}` blocks for ever on purpose, so it is no fault.
                offers.is_empty() || channels.flat_map(|id| self.heap.lineage(id)).any(|id| self.objects[id])
            }
            State::Waiting(counter, _) => self.objects[counter.object],
            _ => true,
        }
    }
}

/// The faults in a finished simulation of a Go program, each with the step at which it occurs: either a channel
/// operation that panicked, which is removed from the end of `machine`'s log, or the waits of goroutines that are
/// blocked for ever. `is_stuck` says that the run ended in a deadlock.
pub(super) fn faults(machine: &mut Machine, is_stuck: bool) -> Vec<(FindingKind, LogEntry)> {
    if let Some(kind) = machine.fault {
        return Vec::from_iter(machine.log.pop().map(|last| (kind, last)));
    }
    let blocked = if is_stuck { machine.alive.clone() } else { abandoned(machine) };
    blocked.into_iter().filter_map(|id| Some((FindingKind::BlockedForever, waiting(machine, id)?))).collect()
}

/// The simulated goroutines that have leaked: each is blocked on a channel or lock that no goroutine which can still
/// run can reach. Whatever `main` holds counts as reachable.
fn abandoned(machine: &Machine) -> Vec<usize> {
    let objects = vec![false; machine.heap.objects.len()];
    let mut reach = Reach { heap: &machine.heap, objects, aggregates: FxHashSet::default(), pending: Vec::new() };
    for &id in machine.globals.values() {
        reach.object(id);
    }
    let mut blocked = machine.alive.clone();
    loop {
        let before = blocked.len();
        blocked.reverse();
        blocked.retain(|&id| {
            let goroutine = &machine.goroutines[id];
            let may_run = id == 0 || reach.may_wake(&goroutine.state) || machine.alarm(&goroutine.state).is_some();
            if may_run {
                reach.goroutine(goroutine);
            }
            !may_run
        });
        if blocked.len() == before {
            blocked.sort_unstable();
            return blocked;
        }
    }
}

fn waiting(machine: &Machine, id: usize) -> Option<LogEntry> {
    let goroutine = &machine.goroutines[id];
    let (at, verb, subject) = match &goroutine.state {
        State::Waiting(_, verb) => (goroutine.pending.as_ref()?.at, *verb, Subject::None),
        State::Parked(offers) => match &offers[..] {
            [only] if only.message.is_some() => (only.at, "waits for ever to send on", Subject::Channel(only.channel)),
            [only] => (only.at, "waits for ever to receive from", Subject::Channel(only.channel)),
            _ => {
                let frame = goroutine.frames.last()?;
                let at = machine.program.functions[frame.function].positions[frame.pc];
                (at, "waits for ever in a select", Subject::None)
            }
        },
        _ => return None,
    };
    Some(LogEntry { goroutine: id, at, verb, subject })
}

/// The interleaving that leads to a fault, in words for the user: the logged steps of the simulated run, followed by
/// the faulty step `last`.
pub(super) fn schedule(machine: &Machine, last: LogEntry, analysis: &Analysis) -> Vec<ScheduleStep> {
    let names = number_repeats(machine.goroutines.iter().map(|goroutine| goroutine.name.to_string()), '#');
    let steps = machine.log.iter().chain([&last]).map(|&LogEntry { goroutine, at, verb, subject }| {
        let what = match subject {
            Subject::None => verb.to_owned(),
            Subject::Goroutine(child) => format!("{verb} {}", names[child]),
            Subject::Channel(None) => format!("{verb} a nil channel"),
            Subject::Channel(Some(id)) => match machine.heap.channel(id) {
                Channel { made: Some((made, _)), .. } => {
                    format!("{verb} the channel made at {}", analysis.locate(*made))
                }
                Channel { capacity: 0, .. } => format!("{verb} a context"),
                _ => format!("{verb} a timer"),
            },
        };
        ScheduleStep { goroutine: names[goroutine].clone(), at, what }
    });
    steps.collect()
}
