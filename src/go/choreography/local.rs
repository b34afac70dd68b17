//! A role's view, reduced to what other goroutines can notice.

use std::collections::BTreeSet;

use crate::automata::{Lts, State};
use crate::base::Interner;
use crate::go::model::{Action, Analysis, ChannelId, Operation, Origin, Role, RoleId};

const MAX_LOCAL_STATES: usize = 5000;

/// An operation that a goroutine is ready to perform: a send, receive or close on a channel that the Go module itself
/// makes, or a `go` statement. It has no source position, so equal operations on different lines are the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Offer {
    Send(ChannelId),
    /// A receive that gets a message.
    Receive(ChannelId),
    /// A receive that gets no message, because the channel is closed and empty.
    FindClosed(ChannelId),
    Close(ChannelId),
    Spawn(RoleId),
}

/// The automaton of the channel operations and spawns of the goroutine kind `role`, leaving out implicit panics. Its
/// labels are indices into [`Analysis::operations`].
pub fn view_automaton(role: &Role) -> Lts<usize> {
    let view = &role.view_without_panics;
    Lts::reachable(0, |index, next| {
        let Some(state) = view.states.get(index as usize) else { return true };
        for (operation, to) in &state.transitions {
            next.push(Some(operation), *to as State);
        }
        state.is_final
    })
}

/// The minimal automaton of what the goroutine kind `role` does that other goroutines can notice, without source
/// positions. An operation whose partner may be a timer, a context or code outside the module also gets an internal
/// edge, because it can complete without any other modelled goroutine.
pub fn offers(analysis: &Analysis, role: &Role) -> Lts<Offer> {
    let offers = view_automaton(role).substitute(|&operation| {
        let action = &analysis.operations[operation].action;
        let is_open = action.channels().iter().any(|&id| !is_own(analysis, id) || analysis.channels[id].escapes);
        meanings(analysis, &analysis.operations[operation]).into_iter().map(Some).chain(is_open.then_some(None))
    });
    offers.minimise(MAX_LOCAL_STATES).unwrap_or(offers)
}

/// Lists the concrete actions that one send, receive, close or `go` statement in the source may perform: one for each
/// channel that its operand may be. A receive may either get a message or find the channel closed. An operand that
/// could not be traced may be any channel that escapes the Go module.
fn meanings(analysis: &Analysis, Operation { action, ok, .. }: &Operation) -> Vec<Offer> {
    let offers: &[fn(ChannelId) -> Offer] = match (action, ok) {
        (Action::Spawn(child), _) => return vec![Offer::Spawn(*child)],
        (Action::Send(_), _) => &[Offer::Send],
        (Action::Receive(_), None) => &[Offer::Receive, Offer::FindClosed],
        (Action::Receive(_), Some(true)) => &[Offer::Receive],
        (Action::Receive(_), Some(false)) => &[Offer::FindClosed],
        (Action::Close(_), _) => &[Offer::Close],
    };
    let mut channels = BTreeSet::from_iter(action.channels().iter().copied());
    if is_lost(analysis, action) {
        channels.extend((0..analysis.channels.len()).filter(|&channel| analysis.channels[channel].escapes));
    }
    channels
        .into_iter()
        .filter(|&channel| is_own(analysis, channel))
        .flat_map(|channel| offers.iter().map(move |offer| offer(channel)))
        .collect()
}

/// The channel operations and spawns of package initialisers, and of functions that code outside the module calls back.
/// Any goroutine may perform them at any time, so they are handled apart from the automata that are composed.
pub fn callback_offers(analysis: &Analysis) -> Vec<Offer> {
    let operations = BTreeSet::from_iter(analysis.roles.iter().flat_map(|role| &role.view.anytime));
    let offers = operations.into_iter().flat_map(|&id| meanings(analysis, &analysis.operations[id]));
    Vec::from_iter(Interner::from_iter(offers))
}

/// A copy of `analysis` that treats `callbacks`, operations which may happen at any time, as the work of code outside
/// the Go module. Their channels count as escaped, and the goroutines that they start as started from outside. A model
/// of the whole program can then leave those operations out.
pub fn expose(analysis: &Analysis, callbacks: &[Offer]) -> Analysis {
    let mut exposed = analysis.clone();
    for &offer in callbacks {
        match offer {
            Offer::Send(id) | Offer::Receive(id) | Offer::Close(id) => exposed.channels[id].escapes = true,
            Offer::FindClosed(_) => {}
            Offer::Spawn(id) => (exposed.roles[id].spawned_at, exposed.roles[id].many) = (Vec::new(), true),
        }
    }
    exposed
}

/// Whether a goroutine of kind `role` may send or receive on a channel that the points-to analysis could not trace, so
/// that not even its element type is known.
pub fn talks_on_lost_channels(analysis: &Analysis, role: &Role) -> bool {
    let is_lost_message = |action: &Action| !matches!(action, Action::Close(_)) && is_lost(analysis, action);
    view_automaton(role).labels().any(|&operation| is_lost_message(&analysis.operations[operation].action))
}

fn is_own(analysis: &Analysis, channel: ChannelId) -> bool {
    matches!(analysis.channels[channel].origin, Origin::Made(_))
}

fn is_lost(analysis: &Analysis, action: &Action) -> bool {
    action.channels().iter().any(|&channel| analysis.channels[channel].origin == Origin::Unknown)
}
