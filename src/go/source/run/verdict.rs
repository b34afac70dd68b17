//! What a finished run shows, and the schedule that led there.

use std::collections::HashMap;
use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::value::{Callable, Channel, Heap, Id, Object, Value};
use super::{Goroutine, Machine, State};
use crate::go::model::{Analysis, FindingKind, Position, Step};

#[derive(Clone, Copy)]
pub struct Event {
    goroutine: usize,
    pub at: Position,
    verb: &'static str,
    subject: Subject,
}

#[derive(Clone, Copy)]
pub enum Subject {
    None,
    Channel(Option<Id>),
    Goroutine(usize),
}

/// The objects that can be reached from some goroutines.
struct Reach<'a> {
    heap: &'a Heap,
    objects: Vec<bool>,
    /// Values share their parts, which are visited once.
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
            frame.variables.values().chain(once).for_each(|&id| self.object(id));
        }
        if let State::Parked(offers) = &goroutine.state {
            self.pending.extend(offers.iter().flat_map(|offer| &offer.message));
            offers.iter().filter_map(|offer| offer.channel).for_each(|id| self.object(id));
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
                    captured.iter().for_each(|&(_, id)| self.object(id));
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
                // `select {}` is meant to last.
                offers.is_empty() || channels.flat_map(|id| self.heap.lineage(id)).any(|id| self.objects[id])
            }
            State::Waiting(counter, _) => self.objects[counter.object],
            _ => true,
        }
    }
}

impl Machine<'_> {
    pub(super) fn record(&mut self, at: Position, verb: &'static str, subject: Subject) {
        self.events.push(Event { goroutine: self.current, at, verb, subject });
    }

    /// Each fault with its last step, which is no longer among the events.
    pub(super) fn faults(&mut self, is_stuck: bool) -> Vec<(FindingKind, Event)> {
        if let Some(kind) = self.fault {
            return Vec::from_iter(self.events.pop().map(|last| (kind, last)));
        }
        let blocked = if is_stuck { self.alive.clone() } else { self.abandoned() };
        blocked.into_iter().filter_map(|id| Some((FindingKind::BlockedForever, self.waiting(id)?))).collect()
    }

    /// The goroutines that wait on what nothing that can still run can reach. What `main` holds counts as reachable.
    fn abandoned(&self) -> Vec<usize> {
        let objects = vec![false; self.heap.objects.len()];
        let mut reach = Reach { heap: &self.heap, objects, aggregates: FxHashSet::default(), pending: Vec::new() };
        self.globals.values().for_each(|&id| reach.object(id));
        let mut blocked = self.alive.clone();
        loop {
            let before = blocked.len();
            blocked.reverse();
            blocked.retain(|&id| {
                let goroutine = &self.goroutines[id];
                let may_run = id == 0 || reach.may_wake(&goroutine.state) || self.alarm(&goroutine.state).is_some();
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

    fn waiting(&self, id: usize) -> Option<Event> {
        let goroutine = &self.goroutines[id];
        let (at, verb, subject) = match &goroutine.state {
            State::Waiting(_, verb) => (goroutine.pending.as_ref()?.at, *verb, Subject::None),
            State::Parked(offers) => match &offers[..] {
                [only] if only.message.is_some() => {
                    (only.at, "waits for ever to send on", Subject::Channel(only.channel))
                }
                [only] => (only.at, "waits for ever to receive from", Subject::Channel(only.channel)),
                _ => {
                    let frame = goroutine.frames.last()?;
                    let at = self.program.functions[frame.function].positions[frame.pc];
                    (at, "waits for ever in a select", Subject::None)
                }
            },
            _ => return None,
        };
        Some(Event { goroutine: id, at, verb, subject })
    }

    pub(super) fn schedule(&self, last: Event, analysis: &Analysis) -> Vec<Step> {
        let mut namesakes = HashMap::new();
        let names = self.goroutines.iter().map(|Goroutine { name, .. }| {
            let count = *namesakes.entry(name).and_modify(|count| *count += 1).or_insert(1);
            if count == 1 { name.to_string() } else { format!("{name}#{count}") }
        });
        let names: Vec<String> = names.collect();
        let steps = self.events.iter().chain([&last]).map(|&Event { goroutine, at, verb, subject }| {
            let what = match subject {
                Subject::None => verb.to_owned(),
                Subject::Goroutine(child) => format!("{verb} {}", names[child]),
                Subject::Channel(None) => format!("{verb} a nil channel"),
                Subject::Channel(Some(id)) => match self.heap.channel(id) {
                    Channel { made: Some((made, _)), .. } => {
                        format!("{verb} the channel made at {}", analysis.locate(*made))
                    }
                    Channel { capacity: 0, .. } => format!("{verb} a context"),
                    _ => format!("{verb} a timer"),
                },
            };
            Step { goroutine: names[goroutine].clone(), at, what }
        });
        steps.collect()
    }
}
