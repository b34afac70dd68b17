//! Looks for a deadlock in the local views of a program.
//!
//! A view ignores data, so many paths through the product of the views are no run of the program: a loop that sends
//! three times may here send twice. A deadlock is therefore *certain* only if steps that no data decides lead to a
//! state from which every way of ending is a deadlock. Any other is merely possible.

use std::collections::{BTreeSet, VecDeque};

use super::view_file::{Capacity, Deed, Views};
use crate::automata::{Explored, Lts, State, Successors, TooLarge, explore};
use crate::go::model::{Action, ChannelId, RoleId};

/// So many goroutines in one place stand for that many or more.
const MANY_GOROUTINES: usize = 3;
/// Likewise for the messages in a buffer that could take more.
const MANY_MESSAGES: usize = 8;

pub struct Deadlock {
    pub is_certain: bool,
    /// Each operation, with the participants that take part in it.
    pub steps: Vec<(String, Vec<String>)>,
    /// Who waits for ever, and for what.
    pub waits: Vec<String>,
}

/// A role, and a state of its view.
type Place = (RoleId, State);

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct World {
    /// Sorted, once for each goroutine. Empty when the process has ended.
    places: Vec<Place>,
    /// The messages in each channel, and whether it is closed.
    channels: Vec<(u8, bool)>,
}

/// What decides that a move is taken, from the surest to the least sure.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Cause {
    Schedule,
    Data,
    /// The data has a goroutine end where it could have gone on.
    Quitting,
    /// An open channel is ready, where the goroutine could have done something else.
    Outside,
    /// Only the views' vagueness about a count or a channel allows it.
    Vagueness,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Move<'a> {
    role: RoleId,
    /// `None` for its end.
    deed: Option<&'a Deed>,
    partner: Option<RoleId>,
    cause: Cause,
}

pub fn find_deadlock(views: &Views, limit: usize) -> Result<Option<Deadlock>, TooLarge> {
    let start = World { places: vec![(views.main, 0)], channels: vec![(0, false); views.channels.len()] };
    let Explored { lts, states } = explore(start, limit, |world, next| {
        BTreeSet::from_iter(&world.places).into_iter().for_each(|&place| views.expand(world, place, next));
        false
    })?;
    // A loop of `go` statements could go round for ever in the views, and so hide the wait that follows it.
    let is_idle_spawn = |taken: &Move| taken.deed.is_some_and(|deed| matches!(deed.action, Action::Spawn(_)));
    let rests = |state| lts.moves(state).all(|(taken, to)| to == state && taken.is_some_and(is_idle_spawn));
    let blocked = |state| if rests(state) { views.deadlocked(&states[state as usize]) } else { Vec::new() };
    let is_stuck = |state| !blocked(state).is_empty();
    let is_fault =
        |state| lts.edges(state).is_empty() && is_stuck(state) && !views.may_be_parked(&states[state as usize]);
    let may_stick = leading_to(&lts, is_fault, |taken| taken.cause < Cause::Outside);
    let may_escape = leading_to(&lts, |state| !may_stick[state as usize], |_| true);

    // Locks and the like may rule out a schedule that the views allow.
    let knows_schedules = views.roles.iter().all(|role| !role.waits_unseen);
    let is_sure = |_, taken: &Move| knows_schedules && taken.cause == Cause::Schedule;
    let doomed = shortest_path(&lts, 0, |state| !may_escape[state as usize], is_sure);
    let must_quit = |state| lts.moves(state).all(|(taken, _)| taken.is_some_and(|it| it.cause == Cause::Quitting));
    let is_plausible = |state, taken: &Move| match taken.cause {
        Cause::Quitting => must_quit(state),
        cause => cause != Cause::Vagueness,
    };
    let found = match &doomed {
        Some((first, state)) => shortest_path(&lts, *state, is_fault, |_, taken| taken.cause < Cause::Outside)
            .map(|(rest, end)| ([&first[..], &rest].concat(), end)),
        None => shortest_path(&lts, 0, is_stuck, is_plausible),
    };
    let name = |role: RoleId| views.roles[role].name.clone();
    let step = |taken: Move| {
        let text = taken.deed.map_or("end", |deed| &deed.text).to_owned();
        (text, [taken.role].into_iter().chain(taken.partner).map(name).collect())
    };
    let wait = |place: Place| {
        let deeds = Vec::from_iter(views.deeds(place).map(|(deed, _)| deed.text.as_str()));
        format!("{} waits at {}", name(place.0), deeds.join(", or "))
    };
    Ok(found.map(|(path, end)| Deadlock {
        is_certain: doomed.is_some(),
        steps: path.into_iter().map(step).collect(),
        waits: blocked(end).into_iter().map(wait).collect(),
    }))
}

/// Marks the states from which allowed moves lead to a goal.
fn leading_to(lts: &Lts<Move>, is_goal: impl Fn(State) -> bool, allows: impl Fn(&Move) -> bool) -> Vec<bool> {
    let mut sources = vec![Vec::new(); lts.state_count()];
    for from in lts.states() {
        let allowed = lts.moves(from).filter(|(taken, _)| taken.is_some_and(&allows));
        allowed.for_each(|(_, to)| sources[to as usize].push(from));
    }
    let (mut marked, mut pending) =
        (vec![false; sources.len()], Vec::from_iter(lts.states().filter(|&it| is_goal(it))));
    while let Some(state) = pending.pop() {
        marked[state as usize] = true;
        pending.append(&mut sources[state as usize]);
    }
    marked
}

fn shortest_path<'a>(
    lts: &Lts<Move<'a>>,
    start: State,
    is_goal: impl Fn(State) -> bool,
    allows: impl Fn(State, &Move) -> bool,
) -> Option<(Vec<Move<'a>>, State)> {
    let (mut arrivals, mut pending) = (vec![None; lts.state_count()], VecDeque::from([start]));
    while let Some(state) = pending.pop_front() {
        if is_goal(state) {
            let backwards = std::iter::successors(arrivals[state as usize], |&(from, _)| arrivals[from as usize]);
            let mut path: Vec<Move> = backwards.map(|(_, taken): (State, &Move)| *taken).collect();
            path.reverse();
            return Some((path, state));
        }
        for (taken, to) in lts.moves(state).filter_map(|(taken, to)| Some((taken?, to))) {
            if to != start && arrivals[to as usize].is_none() && allows(state, taken) {
                arrivals[to as usize] = Some((state, taken));
                pending.push_back(to);
            }
        }
    }
    None
}

impl Views {
    /// The channels whose buffers are taken never to fill.
    pub fn unbounded_channels(&self) -> Vec<&str> {
        let is_counted = |capacity| matches!(capacity, Capacity::Open | Capacity::Fixed(..=MANY_MESSAGES));
        self.channels.iter().filter(|(_, capacity)| !is_counted(*capacity)).map(|(name, _)| name.as_str()).collect()
    }

    fn deeds(&self, (role, state): Place) -> impl Iterator<Item = (&Deed, State)> {
        self.roles[role].lts.moves(state).filter_map(|(deed, to)| Some((deed?, to)))
    }

    /// `Schedule` if a goroutine in this place has one thing to do, on one channel.
    fn cause_at(&self, place: Place) -> Cause {
        let mut deeds = self.deeds(place).map(|(deed, _)| (&deed.at, &deed.action));
        let is_forced = match deeds.next() {
            None => !self.may_exit(place.0),
            Some(first) => {
                let may_end = self.roles[place.0].lts.is_final(place.1);
                !may_end && first.1.channels().len() <= 1 && deeds.all(|other| other == first)
            }
        };
        if is_forced { Cause::Schedule } else { Cause::Data }
    }

    /// Adds a goroutine, unless it has nothing left to do.
    fn enter(&self, world: &mut World, place: Place) {
        let role = &self.roles[place.0];
        let has_ended = role.lts.is_final(place.1) && role.lts.edges(place.1).is_empty() && !self.may_exit(place.0);
        if !has_ended && world.count(place) < MANY_GOROUTINES {
            world.places.insert(world.places.partition_point(|&other| other < place), place);
        }
    }

    /// The others go on after `main`, since nothing says how long it takes to end.
    fn may_exit(&self, role: RoleId) -> bool {
        role != self.main && self.roles[role].may_exit
    }

    fn expand<'a>(&'a self, world: &World, place: Place, next: &mut Successors<World, Move<'a>>) {
        let (role, view) = (place.0, &self.roles[place.0].lts);
        for (rest, cause) in world.without(place) {
            let cause = cause.max(self.cause_at(place));
            if view.is_final(place.1) {
                let cause = if view.edges(place.1).is_empty() { cause } else { Cause::Quitting };
                next.push(Some(&Move { role, deed: None, partner: None, cause }), rest.clone());
                if self.may_exit(role) {
                    next.push(Some(&Move { role, deed: None, partner: None, cause: Cause::Data }), World::default());
                }
            }
            for (deed, to) in self.deeds(place) {
                let mut push = |after: Option<World>, partner, further: Cause| {
                    let after = after.map_or_else(World::default, |mut after| {
                        self.enter(&mut after, (role, to));
                        after
                    });
                    next.push(Some(&Move { role, deed: Some(deed), partner, cause: cause.max(further) }), after);
                };
                match deed.action {
                    Action::Spawn(child) => {
                        let mut after = rest.clone();
                        self.enter(&mut after, (child, 0));
                        push(Some(after), None, Cause::Schedule);
                    }
                    Action::Close(ref nil) if nil.is_empty() => push(None, None, Cause::Schedule),
                    _ => deed.action.channels().iter().for_each(|&id| self.operate(&rest, place, deed, id, &mut push)),
                }
            }
        }
    }

    /// Gives `push` each outcome of an operation, which is `None` for a panic. `rest` lacks the goroutine itself.
    fn operate(
        &self,
        rest: &World,
        place: Place,
        deed: &Deed,
        channel: ChannelId,
        push: &mut impl FnMut(Option<World>, Option<RoleId>, Cause),
    ) {
        let (held, is_closed) = (usize::from(rest.channels[channel].0), rest.channels[channel].1);
        let with = |held: usize, is_closed| {
            let mut after = rest.clone();
            after.channels[channel] = (held.min(MANY_MESSAGES) as u8, is_closed);
            Some(after)
        };
        let (capacity, cause) = match self.channels[channel].1 {
            Capacity::Fixed(capacity) if capacity <= MANY_MESSAGES || held < MANY_MESSAGES => {
                (capacity, Cause::Schedule)
            }
            Capacity::Fixed(_) | Capacity::Varying => (usize::MAX, Cause::Data),
            Capacity::Open if deed.action.channels().len() > 1 => {
                return push(Some(rest.clone()), None, Cause::Vagueness);
            }
            Capacity::Open => {
                let is_forced = self.deeds(place).count() == 1 && self.cause_at(place) == Cause::Schedule;
                return push(Some(rest.clone()), None, if is_forced { Cause::Data } else { Cause::Outside });
            }
        };
        // Where the program tests `ok`, the view has another edge for a closed channel.
        let tests_ok = || self.deeds(place).any(|(other, _)| other.finds_closed && other.at == deed.at);
        match deed.action {
            Action::Send(_) | Action::Close(_) if is_closed => push(None, None, cause),
            Action::Close(_) => push(with(held, true), None, cause),
            Action::Send(_) if held < capacity => push(with(held + 1, false), None, cause),
            Action::Send(_) if capacity == 0 => {
                for &receiver in BTreeSet::from_iter(&rest.places) {
                    let receives = |(other, _): &(&Deed, State)| {
                        !other.finds_closed && matches!(&other.action, Action::Receive(ids) if ids.contains(&channel))
                    };
                    for (_, to) in self.deeds(receiver).filter(receives) {
                        for (mut after, cause) in rest.without(receiver) {
                            self.enter(&mut after, (receiver.0, to));
                            push(Some(after), Some(receiver.0), cause.max(self.cause_at(receiver)));
                        }
                    }
                }
            }
            Action::Receive(_) if held > 0 && !deed.finds_closed => {
                push(with(held - 1, is_closed), None, cause);
                if held == MANY_MESSAGES && capacity > held {
                    push(Some(rest.clone()), None, Cause::Vagueness);
                }
            }
            Action::Receive(_) if held == 0 && is_closed && (deed.finds_closed || !tests_ok()) => {
                push(Some(rest.clone()), None, cause)
            }
            _ => {}
        }
    }

    /// The roles with an operation that could end a wait in this place.
    fn servers(&self, place: Place) -> Vec<RoleId> {
        let serves = |offer: &Deed, wait: &Deed| {
            let shares_channel = offer.action.channels().iter().any(|id| wait.action.channels().contains(id));
            shares_channel && std::mem::discriminant(&offer.action) != std::mem::discriminant(&wait.action)
        };
        let is_server = |&role: &RoleId| {
            self.roles[role].lts.labels().any(|offer| self.deeds(place).any(|(wait, _)| serves(offer, wait)))
        };
        (0..self.roles.len()).filter(is_server).collect()
    }

    /// Of a world in which nothing moves: all who wait if `main` does, and else those who wait only for each other.
    /// A worker that idles after `main` is done is in no deadlock.
    fn deadlocked(&self, world: &World) -> Vec<Place> {
        let waits = |&place: &Place| self.deeds(place).any(|(deed, _)| !matches!(deed.action, Action::Spawn(_)));
        let mut waiting = Vec::from_iter(world.places.iter().copied().filter(waits));
        waiting.dedup();
        waiting.sort_by_key(|place| place.0 != self.main);
        if waiting.iter().any(|place| place.0 == self.main) {
            return waiting;
        }
        let is_idle = |place: Place, waiting: &[Place]| {
            let servers = self.servers(place);
            servers.is_empty() || servers.iter().any(|&role| waiting.iter().all(|other| other.0 != role))
        };
        while let Some(idle) = waiting.iter().position(|&place| is_idle(place, &waiting)) {
            waiting.remove(idle);
        }
        waiting
    }

    /// Whether `main` may be waiting on purpose, as in `<-forever`, while another goroutine works unseen.
    fn may_be_parked(&self, world: &World) -> bool {
        let is_busy = |&place: &Place| self.deeds(place).next().is_none();
        let works_unseen = |role: RoleId| role != self.main && self.roles[role].waits_unseen;
        let is_unserved = |&place: &Place| {
            let receives = self.deeds(place).all(|(deed, _)| matches!(deed.action, Action::Receive(_)));
            place.0 == self.main && receives && self.servers(place).is_empty()
        };
        world.places.iter().any(is_unserved)
            && (world.places.iter().any(is_busy) || (0..self.roles.len()).any(works_unseen))
    }
}

impl World {
    fn count(&self, place: Place) -> usize {
        self.places.iter().filter(|&&other| other == place).count()
    }

    /// What may be left when a goroutine leaves a place.
    fn without(&self, place: Place) -> Vec<(World, Cause)> {
        let mut fewer = self.clone();
        fewer.places.remove(self.places.partition_point(|&other| other < place));
        match self.count(place) {
            MANY_GOROUTINES => vec![(fewer, Cause::Data), (self.clone(), Cause::Vagueness)],
            _ => vec![(fewer, Cause::Schedule)],
        }
    }
}
