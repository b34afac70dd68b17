//! Channels, timers and the passing of time.

use super::findings::Subject;
use super::value::{Channel, Id, Lost, Object, Sure, Value};
use super::{Machine, State};
use crate::go::channel::{ChannelState, Effect};
use crate::go::model::{FindingKind, SourcePosition};
use crate::go::source::ir::{Case, Expr, Label, Transfer, VarId};

/// A send, a receive or a case of a `select` that a simulated goroutine is ready to perform. Its operands have already
/// been evaluated.
#[derive(Clone)]
pub struct Offer {
    /// The channel, or `None` if it is nil.
    pub channel: Option<Id>,
    /// The value to send, or `None` for a receive.
    pub message: Option<Value>,
    pub at: SourcePosition,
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

    /// What the send or receive `offer` would do to its simulated channel now, such as enqueue, block or panic. An
    /// operation on a nil channel blocks.
    fn effect(&self, offer: &Offer) -> Effect {
        let Some(id) = offer.channel else { return Effect::Block };
        // The `Done` channel of a Go `context` counts as closed when that of any of its ancestors is.
        let is_closed = self.heap.lineage(id).any(|id| self.heap.channel(id).closed);
        let state = ChannelState { is_closed, ..self.heap.channel(id).state() };
        if offer.message.is_some() { state.send() } else { state.receive() }
    }

    /// Whether the send or receive `offer` can complete, or panic, at once without another goroutine.
    fn channel_allows(&self, offer: &Offer) -> bool {
        !matches!(self.effect(offer), Effect::Rendezvous | Effect::Block)
    }

    fn can_take(&self, offer: &Offer) -> bool {
        self.channel_allows(offer) || self.partner(offer).is_some()
    }

    /// Among the goroutines blocked on channels, the one that has waited longest with a send or receive that `test`
    /// accepts. Returns its id and that operation.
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
        if self.effect(offer) == Effect::Panic {
            return self.panic(FindingKind::SendOnClosed, offer.at, id);
        }
        if !self.channel_allows(offer) {
            // An unbuffered send and its receive are simulated as a send into the channel's queue, followed at once by
            // the receive.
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

    /// Takes the simulated goroutine `id` off the list of those blocked on channels, and runs `step` with it as the
    /// current goroutine.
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

    pub(super) fn close(&mut self, channel: &Expr, at: SourcePosition) -> Sure<()> {
        let Value::Channel(id) = self.plain(channel)? else { return Err(Lost) };
        if self.heap.channel(id).state().close() == Effect::Panic {
            return self.panic(FindingKind::CloseOfClosed, at, id);
        }
        self.heap.channel_mut(id).closed = true;
        self.record(at, "closes", Subject::Channel(Some(id)));
        self.wake_parked();
        Ok(())
    }

    /// Simulates the panic of a send on, or a close of, the closed `channel`. It ends the run with a fault to report,
    /// unless one of the goroutine's deferred calls may `recover`.
    fn panic(&mut self, kind: FindingKind, at: SourcePosition, channel: Id) -> Sure<()> {
        let program = self.program;
        let mut deferred = self.goroutine().frames.iter().flat_map(|frame| &frame.deferred).map(|call| &call.callee);
        if !deferred.any(|callee| callee.is_unknown() || callee.code().is_some_and(|f| program.functions[f].recovers)) {
            let verb = if kind == FindingKind::SendOnClosed { "panics as it sends on" } else { "panics as it closes" };
            self.record(at, verb, Subject::Channel(Some(channel)));
            self.fault = Some(kind);
        }
        Err(Lost)
    }

    /// Adds `channel` to the simulated heap, to fire after `delay` nanoseconds if a delay is given. It is either a
    /// timer's channel, with room for one value, or a context's `Done` channel, with none.
    pub(super) fn start_timer(&mut self, channel: Channel, delay: Option<i64>) -> Id {
        let due = delay.map(|delay| self.now.saturating_add(delay));
        let id = self.heap.add(Object::Channel(Channel { due, ..channel }.into()));
        self.timers.push(id);
        self.pass_time(self.now);
        id
    }

    pub(super) fn cancel(&mut self, context: Id, at: SourcePosition) -> Vec<Value> {
        let channel = self.heap.channel_mut(context);
        channel.closed = true;
        channel.due = None;
        self.record(at, "cancels a context", Subject::None);
        self.wake_parked();
        Vec::new()
    }

    /// The time at which a sleep, a timer or a context would wake a goroutine that is in `state`.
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
        for id in self.goroutines_that(|state| matches!(state, State::Sleeping(until) if *until <= now)) {
            self.goroutines[id].state = State::Ready;
        }
        self.wake_parked();
    }
}
