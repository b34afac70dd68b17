//! Projection: the automaton that a choreography asks one goroutine to follow.

use std::collections::BTreeSet;

use super::{Exchange, ParticipantAction};
use crate::automata::{Builder, Lts, TooLarge};

pub const MAX_PROJECTION_STATES: usize = 10_000;

/// The participant that never has a second goroutine.
const MAIN: &str = "main";

/// What a participant may do at any time, whatever the state of the choreography.
#[derive(Clone, Default, PartialEq)]
pub struct Unordered {
    /// The exchanges in which it may take its part at any time.
    pub exchanges: BTreeSet<Exchange>,
    /// Whether it may end at any time.
    pub end: bool,
}

/// The minimal automaton of `participant`'s actions in `choreography`, which also allows what is in `anytime` in every
/// state.
pub fn project(
    choreography: &Lts<Exchange>,
    participant: &str,
    anytime: &Unordered,
) -> Result<Lts<ParticipantAction>, TooLarge> {
    let own = choreography.relabel(|exchange| {
        Some(exchange.actions_of(participant)).filter(|own| !own.is_empty() && !anytime.exchanges.contains(exchange))
    });
    let mut builder = Builder::default();
    for _ in own.states() {
        builder.add_state();
    }
    for state in own.states() {
        if own.is_final(state) {
            builder.set_final(state);
        }
        for (moves, to) in own.moves(state) {
            match moves.map_or(&[][..], Vec::as_slice) {
                [send, receive] => {
                    let sent = builder.add_state();
                    builder.add_edge(state, Some(send), sent);
                    builder.add_edge(sent, Some(receive), to);
                    // The sender and the receiver may be different goroutines of this role, so each action is allowed
                    // alone too.
                    if participant != MAIN {
                        for half in [send, receive] {
                            builder.add_edge(state, Some(half), to);
                        }
                    }
                }
                moves => builder.add_edge(state, moves.first(), to),
            }
        }
    }
    let ordered = builder.build(0).minimise(MAX_PROJECTION_STATES)?;
    let free: Vec<ParticipantAction> =
        anytime.exchanges.iter().flat_map(|exchange| exchange.actions_of(participant)).collect();
    Ok(Lts::reachable(0, |state, next| {
        for (label, to) in ordered.moves(state) {
            next.push(label.copied(), to);
        }
        for label in &free {
            next.push(Some(label), state);
        }
        anytime.end || ordered.is_final(state)
    }))
}
