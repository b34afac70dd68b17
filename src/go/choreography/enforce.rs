//! Checks whether participants that each keep to their own projection also keep to the choreography.
//!
//! The projections run side by side with the choreography, in search of an exchange that both of its parties would
//! accept where the choreography has none. That finds an order between exchanges with no party in common, and a choice
//! that a participant depends on but is not told of.

use std::collections::BTreeMap;

use super::Exchange;
use super::project::MAX_PROJECTION_STATES;
use crate::automata::{Lts, Search, State, TooLarge};
use crate::base::Interner;

const MAX_SEARCH_STEPS: usize = 1_000_000;
const MAX_WARNINGS: usize = 3;
const MAX_SHOWN_HISTORY: usize = 4;

/// A state of the search for message orders that checking each goroutine on its own would miss. It pairs a state of the
/// automaton of all messages with the state of each goroutine's own automaton.
type Joint = (State, Vec<State>);

/// Warnings about orders of messages that `choreography` prescribes, but that checking each goroutine alone cannot
/// enforce, as between two messages with no goroutine in common. `choreography` must be deterministic, and `names` are
/// all the kinds of goroutine in it.
pub fn unenforceable(choreography: &Lts<Exchange>, names: &Interner<&str>) -> Vec<String> {
    search(choreography, names).unwrap_or_else(|_| {
        vec!["it is too large to tell whether its projections enforce every order that it promises".to_owned()]
    })
}

fn search(choreography: &Lts<Exchange>, names: &Interner<&str>) -> Result<Vec<String>, TooLarge> {
    let local = |name| choreography.relabel(|exchange| exchange.parties().contains(name).then(|| exchange.clone()));
    let locals: Vec<_> =
        names.iter().map(|name| local(name).minimise(MAX_PROJECTION_STATES)).collect::<Result<_, _>>()?;
    let mut search: Search<Joint, &Exchange> = Search::new((0, vec![0; names.len()]));
    let mut warnings = BTreeMap::new();
    let limit = MAX_SEARCH_STEPS / (names.len() + choreography.labels().len()).max(1);
    while warnings.len() < MAX_WARNINGS
        && let Some((state, local_states)) = search.next_state()
    {
        for exchange in choreography.labels() {
            let advance = |name| {
                let party = names.get_index_of(name)?;
                Some((party, locals[party].step(local_states[party], exchange)?))
            };
            let [Some(first), Some(second)] = exchange.parties().map(advance) else { continue };
            let mut after = local_states.clone();
            for (party, to) in [first, second] {
                after[party] = to;
            }
            match choreography.step(state, exchange) {
                Some(to) => search.add_edge(exchange, (to, after)),
                None => {
                    warnings.entry(exchange).or_insert_with(|| explain(exchange, &search.path()));
                }
            }
        }
        if search.state_count() > limit {
            if warnings.is_empty() {
                return Err(TooLarge { limit });
            }
            break;
        }
    }
    Ok(warnings.into_values().take(MAX_WARNINGS).collect())
}

/// Words a warning about a rule that cannot be enforced. The prescribed order of messages forbids `exchange`, a message
/// or spawn, after the sequence `path`, but neither goroutine in `exchange` has seen enough of `path` to know that.
fn explain(exchange: &Exchange, path: &[&Exchange]) -> String {
    let omitted = path.len().saturating_sub(MAX_SHOWN_HISTORY);
    let mut history: Vec<String> = path[omitted..].iter().map(|past| format!("`{past}`")).collect();
    if omitted > 0 {
        history.insert(0, "...".to_owned());
    }
    let when = if history.is_empty() { "at the start".to_owned() } else { format!("after {}", history.join(", ")) };
    let [first, second] = exchange.parties();
    format!(
        "it promises an order that cannot be enforced: it forbids `{exchange}` {when}, \
         but nothing that {first} or {second} takes part in tells them so"
    )
}
