//! What a choreography asks of one goroutine.

use std::collections::BTreeSet;

use super::{Exchange, Move};
use crate::automata::{Builder, Lts, TooLarge};

pub const MAX_PROJECTION_STATES: usize = 10_000;

/// The participant that never has a second goroutine.
const MAIN: &str = "main";

/// What a participant may do whatever its state.
#[derive(Clone, Default, PartialEq)]
pub struct Liberties {
    /// Its part in these.
    pub exchanges: BTreeSet<Exchange>,
    pub end: bool,
}

/// The minimal automaton of `participant`'s moves.
pub fn project(choreography: &Lts<Exchange>, participant: &str, anytime: &Liberties) -> Result<Lts<Move>, TooLarge> {
    let own = choreography.relabel(|exchange| {
        Some(exchange.moves_of(participant)).filter(|own| !own.is_empty() && !anytime.exchanges.contains(exchange))
    });
    let mut builder = Builder::default();
    own.states().for_each(|_| _ = builder.add_state());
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
                    // The two ends may be different goroutines of one role.
                    if participant != MAIN {
                        [send, receive].into_iter().for_each(|half| builder.add_edge(state, Some(half), to));
                    }
                }
                moves => builder.add_edge(state, moves.first(), to),
            }
        }
    }
    let ordered = builder.build(0).minimise(MAX_PROJECTION_STATES)?;
    let free: Vec<Move> = anytime.exchanges.iter().flat_map(|exchange| exchange.moves_of(participant)).collect();
    Ok(Lts::reachable(0, |state, next| {
        ordered.moves(state).for_each(|(label, to)| next.push(label.copied(), to));
        free.iter().for_each(|label| next.push(Some(label), state));
        anytime.end || ordered.is_final(state)
    }))
}
