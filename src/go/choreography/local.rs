//! A role's view, reduced to what other goroutines can notice.

use std::collections::BTreeSet;

use crate::automata::{Lts, State};
use crate::go::model::{Action, Analysis, ChannelId, Origin, Role, RoleId};

const MAX_LOCAL_STATES: usize = 5000;

/// An operation on one of the module's own channels, wherever it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Offer {
    Send(ChannelId),
    Receive(ChannelId),
    Close(ChannelId),
    Spawn(RoleId),
}

/// A role's calm view, over the numbers of its operations.
pub fn view_automaton(role: &Role) -> Lts<usize> {
    let view = &role.calm_view;
    Lts::reachable(0, |index, next| {
        view.anytime.iter().for_each(|operation| next.push(Some(operation), index));
        let Some(state) = view.states.get(index as usize) else { return true };
        state.transitions.iter().for_each(|(operation, to)| next.push(Some(operation), *to as State));
        state.is_final
    })
}

/// An operation that may meet a timer, a context or code outside the module can also pass unnoticed. One on a channel
/// that the analysis lost may be on any channel that left its sight.
pub fn offers(analysis: &Analysis, role: &Role) -> Lts<Offer> {
    let is_own = |channel: &ChannelId| matches!(analysis.channels[*channel].origin, Origin::Made(_));
    let escaped: Vec<ChannelId> =
        (0..analysis.channels.len()).filter(|channel| is_own(channel) && analysis.channels[*channel].escapes).collect();
    let offers = view_automaton(role).substitute(|&operation| {
        let action = &analysis.operations[operation].action;
        let offer = match action {
            Action::Spawn(child) => return vec![Some(Offer::Spawn(*child))],
            Action::Send(_) => Offer::Send,
            Action::Receive(_) => Offer::Receive,
            Action::Close(_) => Offer::Close,
        };
        let mut channels: BTreeSet<ChannelId> = action.channels().iter().copied().filter(is_own).collect();
        if is_lost(analysis, action) {
            channels.extend(&escaped);
        }
        let is_open = action.channels().iter().any(|channel| !is_own(channel) || analysis.channels[*channel].escapes);
        channels.into_iter().map(|channel| Some(offer(channel))).chain(is_open.then_some(None)).collect()
    });
    offers.minimise(MAX_LOCAL_STATES).unwrap_or(offers)
}

/// Whether the role may send or receive on a channel of which not even the type is known.
pub fn talks_on_lost_channels(analysis: &Analysis, role: &Role) -> bool {
    let is_lost_message = |action: &Action| !matches!(action, Action::Close(_)) && is_lost(analysis, action);
    view_automaton(role).labels().any(|&operation| is_lost_message(&analysis.operations[operation].action))
}

fn is_lost(analysis: &Analysis, action: &Action) -> bool {
    action.channels().iter().any(|&channel| analysis.channels[channel].origin == Origin::Unknown)
}
