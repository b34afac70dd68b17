//! Looks for a deadlock in the local views of a program.
//!
//! A view ignores data, so many paths through the product of the views are no run of the program: a loop that sends
//! three times may here send twice. A deadlock is therefore *certain* only if steps that no data decides lead to a
//! state from which every way of ending is a deadlock. Any other is merely possible.

use std::collections::BTreeSet;

use super::RoleState;
use super::view_file::{Capacity, ViewAction, Views};
use crate::automata::{Explored, State, Successors, TooLarge, explore};
use crate::go::channel::{ChannelState, Effect};
use crate::go::model::{Action, ChannelId, RoleId};

/// The search for deadlocks counts the goroutines in each state of their automaton only up to this number, which stands
/// for that many or more. That keeps the state space finite.
const MANY_GOROUTINES: usize = 3;
/// The search for deadlocks counts the messages in a channel's buffer only up to this number. If the buffer could take
/// more, it stands for that many or more.
const MANY_MESSAGES: usize = 8;

pub struct Deadlock {
    pub is_certain: bool,
    /// The steps that lead to the deadlock, each as the text of an operation and the names of the goroutines that
    /// perform it.
    pub steps: Vec<(String, Vec<String>)>,
    /// A sentence for each kind of goroutine that is blocked for ever, such as `main waits at main.go:12: send
    /// int@main.go:7`.
    pub waits: Vec<String>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct GlobalState {
    /// The kind and the automaton state of each live goroutine, sorted. The list is empty when the process has ended.
    goroutines: Vec<RoleState>,
    channels: Vec<Buffer>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Buffer {
    /// The number of messages in the channel's buffer. The count saturates at [`MANY_MESSAGES`].
    len: u8,
    is_closed: bool,
}

/// What decides whether a real run of the Go program takes a transition of its abstract model. The variants go from the
/// most certain cause to the least, and tell a certain deadlock from a possible one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Cause {
    /// Only the scheduler's choice decides, so some real run takes the transition.
    Schedule,
    /// The program's data decides, as at an `if`. The model ignores data, so perhaps no real run takes the transition.
    Data,
    /// A goroutine ends where it could also have gone on, as at the exit of a loop. The program's data decides which,
    /// and the model ignores data.
    Quitting,
    /// The goroutine has several choices, and takes an operation on a channel that the deadlock search does not model,
    /// such as a timer's. Whether that channel would be ready is not known.
    Outside,
    /// The transition is an artefact of the abstraction. It exists only because a count of goroutines or messages, or
    /// the identity of a channel, is not known exactly.
    Vagueness,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Transition<'a> {
    role: RoleId,
    /// The channel operation or `go` statement that the goroutine performs, or `None` if the goroutine ends.
    operation: Option<&'a ViewAction>,
    /// The kind of goroutine that receives the message, if the operation is a send on an unbuffered channel.
    partner: Option<RoleId>,
    cause: Cause,
}

pub fn find_deadlock(views: &Views, limit: usize) -> Result<Option<Deadlock>, TooLarge> {
    let channels = vec![Buffer::default(); views.channels.len()];
    let start = GlobalState { goroutines: vec![RoleState::initial(views.main)], channels };
    let Explored { lts, states } = explore(start, limit, |global, next| {
        for &at in BTreeSet::from_iter(&global.goroutines) {
            views.expand(global, at, next);
        }
        false
    })?;
    // The deadlock search ignores loop bounds, so a loop of `go` statements could go round for ever and hide a deadlock
    // after it. Starting a goroutine therefore does not count as progress if it leaves the model's state unchanged.
    let is_idle_spawn =
        |taken: &Transition| taken.operation.is_some_and(|operation| matches!(operation.action, Action::Spawn(_)));
    let rests = |state| lts.moves(state).all(|(taken, to)| to == state && taken.is_some_and(is_idle_spawn));
    let blocked = |state| if rests(state) { views.deadlocked(&states[state as usize]) } else { Vec::new() };
    let is_stuck = |state| !blocked(state).is_empty();
    let is_fault =
        |state| lts.edges(state).is_empty() && is_stuck(state) && !views.may_be_parked(&states[state as usize]);
    let may_stick = lts.can_reach(is_fault, |taken| taken.cause < Cause::Outside);
    let may_escape = lts.can_reach(|state| !may_stick[state as usize], |_| true);

    // The model shows only channel operations. If a goroutine may also wait on a lock or the like, that may rule out a
    // schedule which the model allows.
    let knows_schedules = views.roles.iter().all(|role| !role.waits_unseen);
    let is_sure = |_, taken: &Transition| knows_schedules && taken.cause == Cause::Schedule;
    let doomed = lts.shortest_path(0, |state| !may_escape[state as usize], is_sure);
    let must_quit = |state| lts.moves(state).all(|(taken, _)| taken.is_some_and(|it| it.cause == Cause::Quitting));
    let is_plausible = |state, taken: &Transition| match taken.cause {
        Cause::Quitting => must_quit(state),
        cause => cause != Cause::Vagueness,
    };
    let found = match &doomed {
        Some((first, state)) => lts
            .shortest_path(*state, is_fault, |_, taken| taken.cause < Cause::Outside)
            .map(|(rest, end)| ([&first[..], &rest].concat(), end)),
        None => lts.shortest_path(0, is_stuck, is_plausible),
    };
    let name = |role: RoleId| views.roles[role].name.clone();
    let step = |taken: &Transition| {
        let text = taken.operation.map_or("end", |operation| &operation.text).to_owned();
        (text, [taken.role].into_iter().chain(taken.partner).map(name).collect())
    };
    let wait = |at: RoleState| {
        let operations_at = Vec::from_iter(views.operations_at(at).map(|(operation, _)| operation.text.as_str()));
        format!("{} waits at {}", name(at.role), operations_at.join(", or "))
    };
    Ok(found.map(|(path, end)| Deadlock {
        is_certain: doomed.is_some(),
        steps: path.into_iter().map(step).collect(),
        waits: blocked(end).into_iter().map(wait).collect(),
    }))
}

impl Views {
    /// The names of the channels whose buffers the search for deadlocks treats as never full, because their capacity is
    /// not a constant or is too large to count up to.
    pub fn unbounded_channels(&self) -> Vec<&str> {
        let is_counted = |capacity| matches!(capacity, Capacity::Open | Capacity::Fixed(..=MANY_MESSAGES));
        self.channels
            .iter()
            .filter(|channel| !is_counted(channel.capacity))
            .map(|channel| channel.name.as_str())
            .collect()
    }

    fn operations_at(&self, RoleState { role, state }: RoleState) -> impl Iterator<Item = (&ViewAction, State)> {
        self.roles[role].lts.moves(state).filter_map(|(operation, to)| Some((operation?, to)))
    }

    /// Whether the next step of a goroutine, in the state `at` of its automaton, depends only on scheduling or on the
    /// program's data too. It is scheduling alone if the goroutine has just one thing to do, on one channel.
    fn cause_at(&self, at: RoleState) -> Cause {
        let mut choices = self.operations_at(at).map(|(operation, _)| (&operation.at, &operation.action));
        let is_forced = match choices.next() {
            None => !self.may_exit(at.role),
            Some(first @ (_, action)) => {
                let may_end = self.roles[at.role].lts.is_final(at.state);
                !may_end && action.channels().len() <= 1 && choices.all(|other| other == first)
            }
        };
        if is_forced { Cause::Schedule } else { Cause::Data }
    }

    /// Adds a goroutine in the automaton state `at` to the program state `global`, unless the goroutine has nothing
    /// left to do.
    fn enter(&self, global: &mut GlobalState, at: RoleState) {
        let role = &self.roles[at.role];
        let has_ended = role.lts.is_final(at.state) && role.lts.edges(at.state).is_empty() && !self.may_exit(at.role);
        if !has_ended && global.count(at) < MANY_GOROUTINES {
            global.goroutines.insert(global.goroutines.partition_point(|&other| other < at), at);
        }
    }

    /// Whether a goroutine of kind `role` may end the whole process, as by `os.Exit`. The main goroutine does not
    /// count: the model lets the others go on after it, because nothing says how long it takes to end.
    fn may_exit(&self, role: RoleId) -> bool {
        role != self.main && self.roles[role].may_exit
    }

    fn expand<'a>(&'a self, global: &GlobalState, at: RoleState, next: &mut Successors<GlobalState, Transition<'a>>) {
        let role = at.role;
        let view = &self.roles[at.role].lts;
        for (rest, cause) in global.without(at) {
            let cause = cause.max(self.cause_at(at));
            if view.is_final(at.state) {
                let cause = if view.edges(at.state).is_empty() { cause } else { Cause::Quitting };
                next.push(Some(&Transition { role, operation: None, partner: None, cause }), rest.clone());
                if self.may_exit(role) {
                    next.push(
                        Some(&Transition { role, operation: None, partner: None, cause: Cause::Data }),
                        GlobalState::default(),
                    );
                }
            }
            for (operation, to) in self.operations_at(at) {
                let mut push = |after: Option<GlobalState>, partner, further: Cause| {
                    let after = after.map_or_else(GlobalState::default, |mut after| {
                        self.enter(&mut after, at.moved_to(to));
                        after
                    });
                    next.push(
                        Some(&Transition { role, operation: Some(operation), partner, cause: cause.max(further) }),
                        after,
                    );
                };
                match operation.action {
                    Action::Spawn(child) => {
                        let mut after = rest.clone();
                        self.enter(&mut after, RoleState::initial(child));
                        push(Some(after), None, Cause::Schedule);
                    }
                    Action::Close(ref nil) if nil.is_empty() => push(None, None, Cause::Schedule),
                    _ => {
                        for &id in operation.action.channels().iter() {
                            self.operate(&rest, at, operation, id, &mut push);
                        }
                    }
                }
            }
        }
    }

    /// Calls `push` for each outcome of a goroutine's `operation` on `channel`. It passes the next state of the program
    /// (`None` for a panic), the receiver if the send is unbuffered, and what decides that outcome. `at` is the acting
    /// goroutine's automaton state, and `rest` is the program's state without that goroutine.
    fn operate(
        &self,
        rest: &GlobalState,
        at: RoleState,
        operation: &ViewAction,
        channel: ChannelId,
        push: &mut impl FnMut(Option<GlobalState>, Option<RoleId>, Cause),
    ) {
        let Buffer { len, is_closed } = rest.channels[channel];
        let held = usize::from(len);
        let with = |held: usize, is_closed| {
            let mut after = rest.clone();
            after.channels[channel] = Buffer { len: held.min(MANY_MESSAGES) as u8, is_closed };
            Some(after)
        };
        let (capacity, cause) = match self.channels[channel].capacity {
            Capacity::Fixed(capacity) if capacity <= MANY_MESSAGES || held < MANY_MESSAGES => {
                (capacity, Cause::Schedule)
            }
            Capacity::Fixed(_) | Capacity::Varying => (usize::MAX, Cause::Data),
            Capacity::Open if operation.action.channels().len() > 1 => {
                push(Some(rest.clone()), None, Cause::Vagueness);
                return;
            }
            Capacity::Open => {
                let is_forced = self.operations_at(at).count() == 1 && self.cause_at(at) == Cause::Schedule;
                push(Some(rest.clone()), None, if is_forced { Cause::Data } else { Cause::Outside });
                return;
            }
        };
        // Where the source tests the `ok` of `v, ok := <-c`, the goroutine's automaton has a separate edge for finding
        // the channel closed.
        let tests_ok = || self.operations_at(at).any(|(other, _)| other.finds_closed && other.at == operation.at);
        let state = ChannelState { len: held, capacity, is_closed };
        let effect = match operation.action {
            Action::Send(_) => state.send(),
            Action::Receive(_) => state.receive(),
            Action::Close(_) => state.close(),
            Action::Spawn(_) => return,
        };
        match effect {
            Effect::Panic => push(None, None, cause),
            Effect::Close => push(with(held, true), None, cause),
            Effect::Enqueue => push(with(held + 1, false), None, cause),
            // An unbuffered send and its receive are one joint step. It is added only from the sender's side, so that
            // it is not added twice.
            Effect::Rendezvous if matches!(operation.action, Action::Send(_)) => {
                for &receiver in BTreeSet::from_iter(&rest.goroutines) {
                    let receives = |(other, _): &(&ViewAction, State)| {
                        !other.finds_closed && matches!(&other.action, Action::Receive(ids) if ids.contains(&channel))
                    };
                    for (_, to) in self.operations_at(receiver).filter(receives) {
                        for (mut after, cause) in rest.without(receiver) {
                            self.enter(&mut after, receiver.moved_to(to));
                            push(Some(after), Some(receiver.role), cause.max(self.cause_at(receiver)));
                        }
                    }
                }
            }
            Effect::Dequeue if !operation.finds_closed => {
                push(with(held - 1, is_closed), None, cause);
                if held == MANY_MESSAGES && capacity > held {
                    push(Some(rest.clone()), None, Cause::Vagueness);
                }
            }
            Effect::FindClosed if operation.finds_closed || !tests_ok() => push(Some(rest.clone()), None, cause),
            _ => {}
        }
    }

    /// The kinds of goroutine that could unblock a goroutine in the automaton state `at`, because they have a different
    /// operation on one of its channels, such as a send for its receive.
    fn servers(&self, at: RoleState) -> Vec<RoleId> {
        let serves = |offer: &ViewAction, wait: &ViewAction| {
            let shares_channel = offer.action.channels().iter().any(|id| wait.action.channels().contains(id));
            shares_channel && std::mem::discriminant(&offer.action) != std::mem::discriminant(&wait.action)
        };
        let is_server = |&role: &RoleId| {
            self.roles[role].lts.labels().any(|offer| self.operations_at(at).any(|(wait, _)| serves(offer, wait)))
        };
        (0..self.roles.len()).filter(is_server).collect()
    }

    /// The goroutines that are deadlocked in the program state `global`, in which nothing can move. If `main` is
    /// blocked, every blocked goroutine counts. Otherwise only goroutines that wait for each other count, since a
    /// worker that idles after `main` is done is in no deadlock.
    fn deadlocked(&self, global: &GlobalState) -> Vec<RoleState> {
        let waits = |&at: &RoleState| {
            self.operations_at(at).any(|(operation, _)| !matches!(operation.action, Action::Spawn(_)))
        };
        let mut waiting = Vec::from_iter(global.goroutines.iter().copied().filter(waits));
        waiting.dedup();
        waiting.sort_by_key(|at| at.role != self.main);
        if waiting.iter().any(|at| at.role == self.main) {
            return waiting;
        }
        let is_idle = |at: RoleState, waiting: &[RoleState]| {
            let servers = self.servers(at);
            servers.is_empty() || servers.iter().any(|&role| waiting.iter().all(|other| other.role != role))
        };
        while let Some(idle) = waiting.iter().position(|&at| is_idle(at, &waiting)) {
            waiting.remove(idle);
        }
        waiting
    }

    /// Whether, in the stuck program state `global`, `main` may be blocked on purpose, as in `<-forever`, while another
    /// goroutine does work that involves no channel in the model.
    fn may_be_parked(&self, global: &GlobalState) -> bool {
        let is_busy = |&at: &RoleState| self.operations_at(at).next().is_none();
        let works_unseen = |role: RoleId| role != self.main && self.roles[role].waits_unseen;
        let is_unserved = |&at: &RoleState| {
            let receives = self.operations_at(at).all(|(operation, _)| matches!(operation.action, Action::Receive(_)));
            at.role == self.main && receives && self.servers(at).is_empty()
        };
        global.goroutines.iter().any(is_unserved)
            && (global.goroutines.iter().any(is_busy) || (0..self.roles.len()).any(works_unseen))
    }
}

impl GlobalState {
    fn count(&self, at: RoleState) -> usize {
        self.goroutines.iter().filter(|&&other| other == at).count()
    }

    /// The program states that may remain when one goroutine is taken out of the automaton state `at`. There are two if
    /// the count of goroutines there has saturated, because one fewer than "many" may still be "many".
    fn without(&self, at: RoleState) -> Vec<(GlobalState, Cause)> {
        let mut fewer = self.clone();
        fewer.goroutines.remove(self.goroutines.partition_point(|&other| other < at));
        match self.count(at) {
            MANY_GOROUTINES => vec![(fewer, Cause::Data), (self.clone(), Cause::Vagueness)],
            _ => vec![(fewer, Cause::Schedule)],
        }
    }
}
