//! Channels, timers and the passing of time.

use super::value::{Channel, Id, Lost, Object, Sure, Value};
use super::verdict::Subject;
use super::{Machine, State};
use crate::go::model::{FindingKind, Position};
use crate::go::source::ir::{Case, Expr, Label, Transfer, VarId};

/// A case whose operands have been evaluated.
#[derive(Clone)]
pub struct Offer {
    /// `None` if it is nil.
    pub channel: Option<Id>,
    /// `None` for a receive.
    pub message: Option<Value>,
    pub at: Position,
    results: Vec<VarId>,
    then: Label,
}

impl Machine<'_> {
    pub(super) fn communicate(&mut self, cases: &[Case], default: Option<Label>) -> Sure<()> {
        let offers = cases.iter().map(|case| self.offer(case)).collect::<Sure<Vec<Offer>>>()?;
        let ready: Vec<&Offer> = offers.iter().filter(|offer| self.can_take(offer)).collect();
        if !ready.is_empty() {
            let chosen = ready[self.choose(ready.len())];
            self.take(chosen)?;
            self.wake_parked();
        } else if let Some(default) = default {
            self.jump(default)?;
        } else {
            self.parked.push(self.current);
            self.goroutine().state = State::Parked(offers);
        }
        Ok(())
    }

    fn offer(&mut self, case: &Case) -> Sure<Offer> {
        let channel = match self.plain(&case.channel)? {
            Value::Channel(id) => Some(id),
            Value::Nil => None,
            _ => return Err(Lost),
        };
        let (message, results) = match &case.transfer {
            Transfer::Send(message) => (Some(self.eval(message)?), Vec::new()),
            Transfer::Receive { value, ok } => (None, vec![*value, *ok]),
        };
        Ok(Offer { channel, message, at: case.site.at, results, then: case.then })
    }

    fn is_closed(&self, channel: Id) -> bool {
        self.heap.lineage(channel).any(|id| self.heap.channel(id).closed)
    }

    /// Whether the channel alone lets an offer through.
    fn channel_allows(&self, offer: &Offer) -> bool {
        offer.channel.is_some_and(|id| {
            let Channel { queue, capacity, .. } = self.heap.channel(id);
            self.is_closed(id) || if offer.message.is_some() { queue.len() < *capacity } else { !queue.is_empty() }
        })
    }

    fn can_take(&self, offer: &Offer) -> bool {
        self.channel_allows(offer) || self.partner(offer).is_some()
    }

    /// The first parked goroutine with an offer that passes the test.
    fn first_parked(&self, test: impl Fn(&Offer) -> bool) -> Option<(usize, Offer)> {
        self.parked.iter().find_map(|&id| match &self.goroutines[id].state {
            State::Parked(offers) => Some((id, offers.iter().find(|offer| test(offer))?.clone())),
            _ => None,
        })
    }

    fn partner(&self, offer: &Offer) -> Option<(usize, Offer)> {
        offer.channel?;
        self.first_parked(|other| other.channel == offer.channel && other.message.is_some() != offer.message.is_some())
    }

    fn take(&mut self, offer: &Offer) -> Sure<()> {
        let id = offer.channel.ok_or(Lost)?;
        if self.is_closed(id) && offer.message.is_some() {
            return self.panic(FindingKind::SendOnClosed, offer.at, id);
        }
        if !self.channel_allows(offer) {
            // A meeting is a send and a receive with nothing between them.
            let (partner, other) = self.partner(offer).ok_or(Lost)?;
            if offer.message.is_some() {
                self.transfer(offer)?;
                self.resume(partner, |machine| machine.transfer(&other));
                return Ok(());
            }
            self.resume(partner, |machine| machine.transfer(&other));
        }
        self.transfer(offer)
    }

    fn transfer(&mut self, offer: &Offer) -> Sure<()> {
        let id = offer.channel.ok_or(Lost)?;
        let channel = self.heap.channel_mut(id);
        let verb = if let Some(message) = &offer.message {
            channel.queue.push_back(message.clone());
            "sends on"
        } else if let Some(message) = channel.queue.pop_front() {
            self.deliver(&offer.results, vec![message, Value::bool(true)])?;
            "receives from"
        } else {
            let zero = channel.made.map_or(Ok(Value::UNKNOWN), |(_, element)| self.zero(element))?;
            self.deliver(&offer.results, vec![zero, Value::bool(false)])?;
            "sees the end of"
        };
        self.record(offer.at, verb, Subject::Channel(Some(id)));
        self.jump(offer.then)
    }

    /// Has a parked goroutine take a step.
    fn resume(&mut self, id: usize, step: impl FnOnce(&mut Self) -> Sure<()>) {
        self.parked.retain(|&other| other != id);
        let interrupted = std::mem::replace(&mut self.current, id);
        let state = if step(self).is_ok() { State::Ready } else { State::Lost };
        self.goroutine().state = state;
        self.current = interrupted;
    }

    fn wake_parked(&mut self) {
        while let Some((id, offer)) = self.first_parked(|offer| self.fault.is_none() && self.channel_allows(offer)) {
            self.work += 1 + self.parked.len() / 8;
            self.resume(id, |machine| machine.take(&offer));
        }
    }

    pub(super) fn close(&mut self, channel: &Expr, at: Position) -> Sure<()> {
        let Value::Channel(id) = self.plain(channel)? else { return Err(Lost) };
        if std::mem::replace(&mut self.heap.channel_mut(id).closed, true) {
            return self.panic(FindingKind::CloseOfClosed, at, id);
        }
        self.record(at, "closes", Subject::Channel(Some(id)));
        self.wake_parked();
        Ok(())
    }

    /// Ends the run with a finding, unless the program may be counting on `recover`.
    fn panic(&mut self, kind: FindingKind, at: Position, channel: Id) -> Sure<()> {
        let program = self.program;
        let mut deferred = self.goroutine().frames.iter().flat_map(|frame| &frame.deferred).map(|call| &call.callee);
        if !deferred.any(|callee| callee.is_unknown() || callee.code().is_some_and(|f| program.functions[f].recovers)) {
            let verb = if kind == FindingKind::SendOnClosed { "panics as it sends on" } else { "panics as it closes" };
            self.record(at, verb, Subject::Channel(Some(channel)));
            self.fault = Some(kind);
        }
        Err(Lost)
    }

    /// Makes the channel of a timer, which has room for one value, or of a context, which has none.
    pub(super) fn start_timer(&mut self, channel: Channel, delay: Option<i64>) -> Id {
        let due = delay.map(|delay| self.now.saturating_add(delay));
        let id = self.heap.add(Object::Channel(Channel { due, ..channel }.into()));
        self.timers.push(id);
        self.pass_time(self.now);
        id
    }

    pub(super) fn cancel(&mut self, context: Id, at: Position) -> Vec<Value> {
        let channel = self.heap.channel_mut(context);
        (channel.closed, channel.due) = (true, None);
        self.record(at, "cancels a context", Subject::None);
        self.wake_parked();
        Vec::new()
    }

    /// When time alone would wake a goroutine.
    pub(super) fn alarm(&self, state: &State) -> Option<i64> {
        match state {
            State::Sleeping(until) => Some(*until),
            State::Parked(offers) => {
                let channels = offers.iter().filter_map(|offer| offer.channel).flat_map(|id| self.heap.lineage(id));
                channels.filter_map(|id| self.heap.channel(id).due).min()
            }
            _ => None,
        }
    }

    pub(super) fn next_alarm(&self) -> Option<i64> {
        self.alive.iter().filter_map(|&id| self.alarm(&self.goroutines[id].state)).min()
    }

    pub(super) fn pass_time(&mut self, now: i64) {
        self.now = now;
        self.work += self.timers.len() / 8;
        self.timers.retain(|&id| {
            let channel = self.heap.channel_mut(id);
            if let Some(due) = channel.due.filter(|&due| due <= now) {
                channel.due = channel.period.map(|period| now.saturating_add(period - (now - due) % period));
                channel.closed = channel.capacity == 0;
                channel.queue.resize(channel.capacity, Value::UNKNOWN);
            }
            channel.due.is_some()
        });
        for id in self.those(|state| matches!(state, State::Sleeping(until) if *until <= now)) {
            self.goroutines[id].state = State::Ready;
        }
        self.wake_parked();
    }
}
