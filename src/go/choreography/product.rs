//! All roles running together. Every run of the program is a path here, and wherever counting stops, more are.
//!
//! A role with one goroutine is in one state of its view. A role with many is in every state that one of them has
//! reached, with as many goroutines in each as it takes: that set only grows, so a pool of any size stays small.

use std::collections::BTreeMap;

use super::local::Offer;
use crate::automata::{Lts, State, Successors, TooLarge, explore};
use crate::go::model::{Analysis, ChannelId, RoleId};

const MAX_PRODUCT_STATES: usize = 20_000;
/// Bounds the time where states are few but huge, in moves tried times the size of the state that they copy.
const MAX_WORK: usize = 4_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Event {
    Spawn {
        parent: RoleId,
        child: RoleId,
    },
    /// A message enters a buffer.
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
    /// Final where the program may end.
    pub lts: Lts<Event>,
    /// For each state, the roles that have a goroutine which may end there.
    pub may_end: Vec<Vec<RoleId>>,
}

/// A role, and a state of its view.
type Place = (RoleId, State);

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct World {
    /// Sorted.
    places: Vec<Place>,
    /// Only those that are closed or hold something.
    channels: BTreeMap<ChannelId, Queue>,
}

/// Who sent the messages in a buffer.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Queue {
    /// The oldest messages, in order.
    head: Vec<RoleId>,
    /// Behind them, any number of messages from these. Sorted.
    tail: Vec<RoleId>,
    is_closed: bool,
}

pub fn is_buffered(analysis: &Analysis, channel: ChannelId) -> bool {
    analysis.channels[channel].capacity != Some(0)
}

/// `depth` is how many messages of each buffer are kept in order.
pub fn product(analysis: &Analysis, locals: &[Lts<Offer>], depth: usize) -> Result<Product, TooLarge> {
    let rules = Rules { analysis, locals, depth };
    let is_first = |role: &RoleId| analysis.roles[*role].spawned_at.is_empty();
    let places = (0..locals.len()).filter(is_first).map(|role| (role, 0)).collect();
    let mut work = 0;
    let explored = explore(World { places, ..World::default() }, MAX_PRODUCT_STATES, |world, next| {
        let moves: usize = world.places.iter().map(|&(role, state)| locals[role].edges(state).len()).sum();
        work += moves * (world.places.len() + 4 * world.channels.len());
        if work > MAX_WORK {
            return false;
        }
        match rules.saturate(world) {
            Some(saturated) => next.push(None, saturated),
            None => world.places.iter().for_each(|&place| rules.expand(world, place, next)),
        }
        let mut mains = world.places.iter().filter(|(role, _)| is_first(role) && !analysis.roles[*role].many);
        mains.all(|&(role, state)| locals[role].is_final(state))
    })?;
    if work > MAX_WORK {
        return Err(TooLarge { limit: explored.states.len() });
    }
    let ending = |world: &World| {
        world.places.iter().filter(|&&(role, state)| locals[role].is_final(state)).map(|&(role, _)| role).collect()
    };
    Ok(Product { may_end: explored.states.iter().map(ending).collect(), lts: explored.lts })
}

struct Rules<'a> {
    analysis: &'a Analysis,
    locals: &'a [Lts<Offer>],
    depth: usize,
}

impl Rules<'_> {
    /// Takes at once every step of a pool that nobody sees and that only makes more possible, if there is one. Their
    /// orders would multiply the states and add no behaviour.
    fn saturate(&self, world: &World) -> Option<World> {
        let mut grown = world.clone();
        let mut pending: Vec<Place> = world.places.iter().copied().filter(|place| self.is_pool(place.0)).collect();
        while let Some((role, state)) = pending.pop() {
            for (offer, to) in self.locals[role].moves(state) {
                match offer.copied() {
                    None => {}
                    Some(Offer::FindClosed(channel)) if is_drained(&grown, channel) => {}
                    Some(Offer::Close(channel)) if !self.is_tracked(channel) => {
                        grown.channels.entry(channel).or_default().is_closed = true;
                    }
                    Some(Offer::Send(channel)) if self.is_bag(channel) && !self.is_surely_closed(&grown, channel) => {
                        insert(&mut grown.channels.entry(channel).or_default().tail, role);
                    }
                    Some(_) => continue,
                }
                if insert(&mut grown.places, (role, to)) {
                    pending.push((role, to));
                }
            }
        }
        (grown != *world).then_some(grown)
    }

    /// Whether it has a buffer whose messages are not counted.
    fn is_bag(&self, channel: ChannelId) -> bool {
        is_buffered(self.analysis, channel) && (self.depth == 0 || !self.is_tracked(channel))
    }

    fn expand(&self, world: &World, place: Place, next: &mut Successors<World, Event>) {
        let role = place.0;
        for (offer, to) in self.locals[role].moves(place.1) {
            let moved = || self.advance(world.clone(), place, to);
            match offer.copied() {
                None => next.push(None, moved()),
                Some(Offer::Spawn(child)) if self.is_pool(child) || world.places.iter().all(|at| at.0 != child) => {
                    let mut after = moved();
                    insert(&mut after.places, (child, 0));
                    next.push(Some(&Event::Spawn { parent: role, child }), after);
                }
                Some(Offer::Spawn(_)) => {}
                Some(Offer::Close(channel) | Offer::Send(channel)) if self.is_surely_closed(world, channel) => {}
                Some(Offer::Close(channel)) => {
                    let mut after = moved();
                    after.channels.entry(channel).or_default().is_closed = true;
                    next.push(None, after);
                }
                Some(Offer::Send(channel)) if is_buffered(self.analysis, channel) => {
                    if let Some(after) = self.put(moved(), role, channel) {
                        next.push(Some(&Event::Put { from: role, channel }), after);
                    }
                }
                Some(Offer::Send(channel)) => {
                    for (receiver, arrival) in self.receivers(world, role, channel) {
                        let event = Event::Deliver { from: role, to: receiver.0, channel };
                        next.push(Some(&event), self.advance(moved(), receiver, arrival));
                    }
                }
                Some(Offer::FindClosed(channel)) if is_drained(world, channel) => next.push(None, moved()),
                Some(Offer::FindClosed(_)) => {}
                Some(Offer::Receive(channel)) => {
                    let Some(queue) = world.channels.get(&channel) else { continue };
                    for &from in queue.head.get(..1).unwrap_or(&queue.tail) {
                        next.push(Some(&Event::Deliver { from, to: role, channel }), take(moved(), channel));
                    }
                }
            }
        }
    }

    fn is_pool(&self, role: RoleId) -> bool {
        self.analysis.roles[role].many
    }

    /// Whether one queue stands for one channel, all of whose operations are seen.
    fn is_tracked(&self, channel: ChannelId) -> bool {
        !self.analysis.channels[channel].many && !self.analysis.channels[channel].escapes
    }

    fn is_surely_closed(&self, world: &World, channel: ChannelId) -> bool {
        self.is_tracked(channel) && world.channels.get(&channel).is_some_and(|queue| queue.is_closed)
    }

    fn advance(&self, mut world: World, place: Place, to: State) -> World {
        if !self.is_pool(place.0) {
            world.places.retain(|&other| other != place);
        }
        insert(&mut world.places, (place.0, to));
        world
    }

    /// Who can meet `sender` on an unbuffered channel, and where that takes them.
    fn receivers(&self, world: &World, sender: RoleId, channel: ChannelId) -> impl Iterator<Item = (Place, State)> {
        let others = world.places.iter().filter(move |place| place.0 != sender || self.is_pool(sender));
        others.flat_map(move |&place| {
            let local = &self.locals[place.0];
            let receives = local.moves(place.1).filter(move |(offer, _)| *offer == Some(&Offer::Receive(channel)));
            receives.map(move |(_, to)| (place, to))
        })
    }

    /// `None` if the buffer is full.
    fn put(&self, mut world: World, sender: RoleId, channel: ChannelId) -> Option<World> {
        let queue = world.channels.entry(channel).or_default();
        if Some(queue.head.len()) == self.analysis.channels[channel].capacity {
            return None;
        }
        if self.is_tracked(channel) && queue.tail.is_empty() && queue.head.len() < self.depth {
            queue.head.push(sender);
        } else {
            insert(&mut queue.tail, sender);
        }
        Some(world)
    }
}

fn is_drained(world: &World, channel: ChannelId) -> bool {
    world.channels.get(&channel).is_some_and(|queue| queue.is_closed && queue.head.is_empty())
}

fn take(mut world: World, channel: ChannelId) -> World {
    if let Some(queue) = world.channels.get_mut(&channel).filter(|queue| !queue.head.is_empty()) {
        queue.head.remove(0);
        if *queue == Queue::default() {
            world.channels.remove(&channel);
        }
    }
    world
}

/// Whether the item is new.
fn insert<T: Ord>(sorted: &mut Vec<T>, item: T) -> bool {
    sorted.binary_search(&item).map_err(|position| sorted.insert(position, item)).is_err()
}
