//! The product of all roles' views. Every run of the program is a path in it. Goroutines and messages are counted only
//! so far, so it also has paths that no run takes.
//!
//! A role with one goroutine is in one state of its view. A role with many, a *pool*, is in every state that one of its
//! goroutines has reached, with as many goroutines in each as it takes. That set only grows, so a pool of any size has
//! few states.

use std::collections::BTreeMap;

use super::RoleState;
use super::local::Offer;
use crate::automata::{Lts, State, Successors, TooLarge, explore};
use crate::go::channel::{ChannelState, Effect};
use crate::go::model::{Analysis, ChannelId, RoleId};

const MAX_PRODUCT_STATES: usize = 20_000;
/// The limit on the work of composing the goroutines' automata. It counts the edges that are tried, each weighted by
/// the size of the program state that it copies. This bounds the time where states are few but huge.
const MAX_WORK: usize = 4_000_000;

/// A step of the whole Go program, in the product of its goroutines' automata: a goroutine starts, or a message is
/// buffered or delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GlobalEvent {
    Spawn {
        parent: RoleId,
        child: RoleId,
    },
    /// A goroutine of kind `from` sends a message into the buffer of `channel`. Its receipt is a separate event.
    Put {
        from: RoleId,
        channel: ChannelId,
    },
    /// A message arrives: out of the buffer if the channel has one, else straight from the sender.
    Deliver {
        from: RoleId,
        to: RoleId,
        channel: ChannelId,
    },
}

pub struct Product {
    /// The automaton of all the goroutines running together. Its final states are those in which the program may end.
    pub lts: Lts<GlobalEvent>,
    /// For each state of the whole program's automaton `lts`, the kinds of goroutine, such as `worker`, that have an
    /// instance which may end there.
    pub may_end: Vec<Vec<RoleId>>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct GlobalState {
    /// The kind and the automaton state of each goroutine, sorted. Goroutines of one kind in the same state share one
    /// entry.
    goroutines: Vec<RoleState>,
    /// The channels that are closed or hold a message. The others are left out.
    channels: BTreeMap<ChannelId, Queue>,
}

/// The abstract state of a Go channel. Values are not modelled, so each buffered message is represented by the kind of
/// goroutine that sent it.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Queue {
    /// The senders of the oldest messages in the channel's buffer, oldest first. Only these messages are tracked
    /// exactly.
    head: Vec<RoleId>,
    /// The kinds of goroutine that may have further messages in the buffer, behind those of `head`, in any number and
    /// order. The list is sorted.
    tail: Vec<RoleId>,
    is_closed: bool,
}

/// Builds the parallel composition of `locals`, which has one automaton for each kind of goroutine. `depth` is how many
/// messages of each channel's buffer are tracked in order.
pub fn product(analysis: &Analysis, locals: &[Lts<Offer>], depth: usize) -> Result<Product, TooLarge> {
    let rules = Rules { analysis, locals, depth };
    let runs_from_start = |role: RoleId| analysis.roles[role].spawned_at.is_empty();
    let may_end = |at: &RoleState| locals[at.role].is_final(at.state);
    let goroutines = (0..locals.len()).filter(|&role| runs_from_start(role)).map(RoleState::initial).collect();
    let start = GlobalState { goroutines, ..GlobalState::default() };
    let mut work = 0;
    let explored = explore(start, MAX_PRODUCT_STATES, |global, next| {
        let edges: usize = global.goroutines.iter().map(|at| locals[at.role].edges(at.state).len()).sum();
        work += edges * (global.goroutines.len() + 4 * global.channels.len());
        if work > MAX_WORK {
            return false;
        }
        match rules.saturate(global) {
            Some(saturated) => next.push(None, saturated),
            None => {
                for &at in &global.goroutines {
                    rules.expand(global, at, next);
                }
            }
        }
        let mut mains = global.goroutines.iter().filter(|at| runs_from_start(at.role) && !rules.is_pool(at.role));
        mains.all(may_end)
    })?;
    if work > MAX_WORK {
        return Err(TooLarge { limit: explored.states.len() });
    }
    let ending = |global: &GlobalState| global.goroutines.iter().filter(|at| may_end(at)).map(|at| at.role).collect();
    Ok(Product { may_end: explored.states.iter().map(ending).collect(), lts: explored.lts })
}

struct Rules<'a> {
    analysis: &'a Analysis,
    locals: &'a [Lts<Offer>],
    depth: usize,
}

impl Rules<'_> {
    /// A state-space reduction for functions that run as many goroutines at once. From the program state `global`, it
    /// takes all their steps that need no partner and disable no other step, such as internal ones, in one go.
    /// Interleaving those would multiply the states and add no behaviour. Returns `None` if there is no such step.
    fn saturate(&self, global: &GlobalState) -> Option<GlobalState> {
        let mut grown = global.clone();
        let mut pending: Vec<RoleState> =
            global.goroutines.iter().copied().filter(|at| self.is_pool(at.role)).collect();
        while let Some(at) = pending.pop() {
            for (offer, to) in self.locals[at.role].moves(at.state) {
                match offer.copied() {
                    None => {}
                    Some(Offer::FindClosed(channel)) if self.may_find_closed(&grown, channel) => {}
                    Some(Offer::Close(channel)) if !self.is_tracked(channel) => {
                        grown.channels.entry(channel).or_default().is_closed = true;
                    }
                    Some(Offer::Send(channel))
                        if self.is_uncounted(channel) && self.certain(&grown, channel).send() == Effect::Enqueue =>
                    {
                        insert(&mut grown.channels.entry(channel).or_default().tail, at.role);
                    }
                    Some(_) => continue,
                }
                if insert(&mut grown.goroutines, at.moved_to(to)) {
                    pending.push(at.moved_to(to));
                }
            }
        }
        (grown != *global).then_some(grown)
    }

    /// Adds to `next` each successor of the program state `global` in which the goroutine in the automaton state `at`
    /// takes a step. An operation that panics has no successor.
    fn expand(&self, global: &GlobalState, at: RoleState, next: &mut Successors<GlobalState, GlobalEvent>) {
        let role = at.role;
        for (offer, to) in self.locals[role].moves(at.state) {
            let moved = || self.advance(global.clone(), at, to);
            match offer.copied() {
                None => next.push(None, moved()),
                Some(Offer::Spawn(child)) => {
                    if self.is_pool(child) || global.goroutines.iter().all(|other| other.role != child) {
                        let mut after = moved();
                        insert(&mut after.goroutines, RoleState::initial(child));
                        next.push(Some(&GlobalEvent::Spawn { parent: role, child }), after);
                    }
                }
                Some(Offer::Close(channel)) => {
                    if self.certain(global, channel).close() == Effect::Close {
                        let mut after = moved();
                        after.channels.entry(channel).or_default().is_closed = true;
                        next.push(None, after);
                    }
                }
                Some(Offer::Send(channel)) => match self.certain(global, channel).send() {
                    Effect::Enqueue => {
                        next.push(Some(&GlobalEvent::Put { from: role, channel }), self.put(moved(), role, channel));
                    }
                    Effect::Rendezvous => {
                        for (receiver, arrival) in self.receivers(global, role, channel) {
                            let event = GlobalEvent::Deliver { from: role, to: receiver.role, channel };
                            next.push(Some(&event), self.advance(moved(), receiver, arrival));
                        }
                    }
                    _ => {}
                },
                Some(Offer::FindClosed(channel)) => {
                    if self.may_find_closed(global, channel) {
                        next.push(None, moved());
                    }
                }
                Some(Offer::Receive(channel)) => {
                    let Some(queue) = global.channels.get(&channel) else { continue };
                    for &from in queue.head.get(..1).unwrap_or(&queue.tail) {
                        next.push(Some(&GlobalEvent::Deliver { from, to: role, channel }), take(moved(), channel));
                    }
                }
            }
        }
    }

    fn is_pool(&self, role: RoleId) -> bool {
        self.analysis.roles[role].many
    }

    /// Whether `channel` can be modelled exactly: its `make` runs at most once, and the channel never reaches code
    /// outside the module, so all its operations are known.
    fn is_tracked(&self, channel: ChannelId) -> bool {
        !self.analysis.channels[channel].many && !self.analysis.channels[channel].escapes
    }

    /// Whether the model of `channel`'s buffer keeps only the set of goroutine kinds that have sent into it, and
    /// ignores the number and order of the messages.
    fn is_uncounted(&self, channel: ChannelId) -> bool {
        self.depth == 0 || !self.is_tracked(channel)
    }

    /// The length and closedness that `channel` is sure to have in the abstract program state `global`. Messages that
    /// may or may not be buffered are not counted, and a channel that may or may not be closed counts as open. That is
    /// the case in which the most sends and closes succeed.
    fn certain(&self, global: &GlobalState, channel: ChannelId) -> ChannelState {
        let recorded = self.recorded(global, channel);
        ChannelState { is_closed: recorded.is_closed && self.is_tracked(channel), ..recorded }
    }

    fn may_find_closed(&self, global: &GlobalState, channel: ChannelId) -> bool {
        self.recorded(global, channel).receive() == Effect::FindClosed
    }

    /// The length, capacity and closedness of `channel` in the abstract program state `global`. The model tracks only
    /// the oldest few buffered messages exactly, and the length counts only those. A capacity that is not known counts
    /// as unlimited.
    fn recorded(&self, global: &GlobalState, channel: ChannelId) -> ChannelState {
        let queue = global.channels.get(&channel);
        ChannelState {
            len: queue.map_or(0, |queue| queue.head.len()),
            capacity: self.analysis.channels[channel].capacity.unwrap_or(usize::MAX),
            is_closed: queue.is_some_and(|queue| queue.is_closed),
        }
    }

    /// Moves the goroutine `at` to the state `to` of its automaton. If there may be many goroutines of its kind, the
    /// old state stays occupied too, because others may still be in it.
    fn advance(&self, mut global: GlobalState, at: RoleState, to: State) -> GlobalState {
        if !self.is_pool(at.role) {
            global.goroutines.retain(|&other| other != at);
        }
        insert(&mut global.goroutines, at.moved_to(to));
        global
    }

    /// The goroutines that can receive from `sender` on the unbuffered `channel`, each with its state afterwards.
    fn receivers(
        &self,
        global: &GlobalState,
        sender: RoleId,
        channel: ChannelId,
    ) -> impl Iterator<Item = (RoleState, State)> {
        let others = global.goroutines.iter().filter(move |at| self.analysis.can_deliver(sender, at.role, channel));
        others.flat_map(move |&at| {
            let local = &self.locals[at.role];
            let receives = local.moves(at.state).filter(move |(offer, _)| *offer == Some(&Offer::Receive(channel)));
            receives.map(move |(_, to)| (at, to))
        })
    }

    /// Adds a message from `sender` to `channel`'s buffer, which has room for it.
    fn put(&self, mut global: GlobalState, sender: RoleId, channel: ChannelId) -> GlobalState {
        let queue = global.channels.entry(channel).or_default();
        if self.is_tracked(channel) && queue.tail.is_empty() && queue.head.len() < self.depth {
            queue.head.push(sender);
        } else {
            insert(&mut queue.tail, sender);
        }
        global
    }
}

/// Models a receive from `channel`'s buffer in the program state `global`. The oldest few messages are tracked exactly,
/// and the first of them is removed. If there is none, nothing changes, because the model's summary of the later
/// messages stands for any number of them.
fn take(mut global: GlobalState, channel: ChannelId) -> GlobalState {
    if let Some(queue) = global.channels.get_mut(&channel).filter(|queue| !queue.head.is_empty()) {
        queue.head.remove(0);
        if *queue == Queue::default() {
            global.channels.remove(&channel);
        }
    }
    global
}

/// Adds `item` to a sorted set, and returns whether it was not there before.
fn insert<T: Ord>(sorted: &mut Vec<T>, item: T) -> bool {
    match sorted.binary_search(&item) {
        Ok(_) => false,
        Err(position) => {
            sorted.insert(position, item);
            true
        }
    }
}
