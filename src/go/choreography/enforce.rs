//! Whether participants that each keep to their own projection keep to the choreography.
//!
//! The projections run side by side with the choreography, in search of an exchange that both of its parties would
//! accept where the choreography has none. That finds an order between strangers, and a choice that someone who
//! depends on it is not told of.

use std::collections::BTreeMap;

use super::Exchange;
use super::project::MAX_PROJECTION_STATES;
use crate::automata::{Lts, State, TooLarge};
use crate::base::Interner;

const MAX_SEARCH_STEPS: usize = 1_000_000;
const MAX_WARNINGS: usize = 3;
const MAX_SHOWN_HISTORY: usize = 4;

/// The choreography's state, and each participant's.
type Joint = (State, Vec<State>);

/// `choreography` is deterministic, and `names` are all of its participants.
pub fn unenforceable(choreography: &Lts<Exchange>, names: &Interner<&str>) -> Vec<String> {
    search(choreography, names).unwrap_or_else(|_| {
        vec!["it is too large to tell whether its projections enforce every order that it promises".to_owned()]
    })
}

fn search(choreography: &Lts<Exchange>, names: &Interner<&str>) -> Result<Vec<String>, TooLarge> {
    let local = |name| choreography.relabel(|exchange| exchange.parties().contains(name).then(|| exchange.clone()));
    let locals: Vec<_> =
        names.iter().map(|name| local(name).minimise(MAX_PROJECTION_STATES)).collect::<Result<_, _>>()?;
    let mut seen: Interner<Joint> = Interner::from_iter([(0, vec![0; names.len()])]);
    let mut origins: Vec<Option<(usize, &Exchange)>> = vec![None];
    let mut warnings = BTreeMap::new();
    let limit = MAX_SEARCH_STEPS / (names.len() + choreography.labels().len()).max(1);
    let mut index = 0;
    while let Some((state, places)) = seen.get_index(index).cloned().filter(|_| warnings.len() < MAX_WARNINGS) {
        for exchange in choreography.labels() {
            let advance = |name| {
                let party = names.get_index_of(name)?;
                Some((party, locals[party].step(places[party], exchange)?))
            };
            let [Some(first), Some(second)] = exchange.parties().map(advance) else { continue };
            let mut after = places.clone();
            (after[first.0], after[second.0]) = (first.1, second.1);
            match choreography.step(state, exchange) {
                Some(to) if seen.insert((to, after)) => origins.push(Some((index, exchange))),
                Some(_) => {}
                None => _ = warnings.entry(exchange).or_insert_with(|| explain(exchange, index, &origins)),
            }
        }
        index += 1;
        if seen.len() > limit && warnings.is_empty() {
            return Err(TooLarge { limit });
        } else if seen.len() > limit {
            break;
        }
    }
    Ok(warnings.into_values().take(MAX_WARNINGS).collect())
}

fn explain(exchange: &Exchange, index: usize, origins: &[Option<(usize, &Exchange)>]) -> String {
    let backwards = std::iter::successors(origins[index], |&(earlier, _)| origins[earlier]);
    let mut history: Vec<String> = backwards.take(MAX_SHOWN_HISTORY + 1).map(|(_, past)| format!("`{past}`")).collect();
    if let Some(oldest) = history.get_mut(MAX_SHOWN_HISTORY) {
        *oldest = "...".to_owned();
    }
    history.reverse();
    let when = if history.is_empty() { "at the start".to_owned() } else { format!("after {}", history.join(", ")) };
    let [first, second] = exchange.parties();
    format!(
        "it promises an order that cannot be enforced: it forbids `{exchange}` {when}, \
         but nothing that {first} or {second} takes part in tells them so"
    )
}
