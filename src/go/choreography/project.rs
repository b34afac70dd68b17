//! Projection: the automaton that a choreography asks one goroutine to follow.

use std::collections::BTreeSet;

use super::{Exchange, ParticipantAction};
use crate::automata::{Builder, Lts, TooLarge};

pub const MAX_PROJECTION_STATES: usize = 10_000;

/// The name of the main goroutine in a message label such as `main->worker:int`. Unlike other names, it never stands
/// for more than one goroutine.
const MAIN: &str = "main";

/// What one kind of goroutine may do at any time, although the automaton of the program's messages would otherwise
/// allow it only in a certain order.
#[derive(Clone, Default, PartialEq)]
pub struct Unordered {
    /// The messages that the goroutine may send or receive, and the spawns that it may perform, in any state.
    pub exchanges: BTreeSet<Exchange>,
    /// Whether the goroutine may end in any state of its automaton, and not only in a final one.
    pub end: bool,
}

/// Projects the global automaton `choreography` onto the goroutines named `participant`: the result is the minimal
/// automaton of their own sends, receives and spawns. It also allows what is in `anytime` in every state.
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
                    // In a message such as `worker->worker`, the sender and the receiver may be different goroutines of
                    // the same name, so the send and the receive are each allowed alone too.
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
