//! A role's view, reduced to what other goroutines can notice.

use std::collections::BTreeSet;

use crate::automata::{Lts, State};
use crate::base::Interner;
use crate::go::model::{Action, Analysis, ChannelId, Operation, Origin, Role, RoleId};

const MAX_LOCAL_STATES: usize = 5000;

/// An operation on one of the module's own channels, or a spawn, regardless of where in the source it is written.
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

/// `role`'s view without panics, as an automaton whose labels are indices into [`Analysis::operations`].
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

/// `role`'s view as a minimal automaton of offers. An operation whose partner may be a timer, a context or code outside
/// the module also gets an internal edge, because it can complete without any other role.
pub fn offers(analysis: &Analysis, role: &Role) -> Lts<Offer> {
    let offers = view_automaton(role).substitute(|&operation| {
        let action = &analysis.operations[operation].action;
        let is_open = action.channels().iter().any(|&id| !is_own(analysis, id) || analysis.channels[id].escapes);
        meanings(analysis, &analysis.operations[operation]).into_iter().map(Some).chain(is_open.then_some(None))
    });
    offers.minimise(MAX_LOCAL_STATES).unwrap_or(offers)
}

/// The offers that an operation may amount to. If its channel is unknown, that may be any channel that escapes the
/// module.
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

/// The offers of callbacks and package initialisers. They are in no view without panics, and any goroutine may make
/// them at any time.
pub fn callback_offers(analysis: &Analysis) -> Vec<Offer> {
    let operations = BTreeSet::from_iter(analysis.roles.iter().flat_map(|role| &role.view.anytime));
    let offers = operations.into_iter().flat_map(|&id| meanings(analysis, &analysis.operations[id]));
    Vec::from_iter(Interner::from_iter(offers))
}

/// A copy of `analysis` in which the channels and roles that `callbacks` touch count as used by code outside the
/// module. The product can then leave the callbacks out.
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

/// Whether the role may send or receive on a channel of which not even the type is known.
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
