//! Lowers `never { ... }` and `must { ... }`, which are regular expressions over events, to an automaton.
//!
//! `alphabet` turns events with overlapping guards into letters that exclude each other. `positions` builds the usual
//! automaton with choices over those. It is minimised here, and `states` writes it with events and guards again.

mod alphabet;
mod positions;
mod states;

use self::alphabet::{Alphabet, Letter};
use super::ast::{Name, Span, State};
use super::expression::Scope;
use super::syntax::{Pair, Parsed, Rule, child, part, span};
use super::{Diagnostic, MAX_STATES};
use crate::automata::{Lts, TooLarge, explore};

/// The most states before those that are alike have been merged.
const MAX_SUBSETS: usize = 20 * MAX_STATES;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// No stretch of the events may match.
    Never,
    /// All the events together have to match.
    Must,
}

struct Pattern<'a> {
    scope: Scope<'a>,
    kind: Kind,
    keyword: Span,
    alphabet: Alphabet,
}

/// The states for the pattern among a property's `items`, if it has one.
pub fn states(scope: Scope, items: &[Pair], slice: &[Name]) -> Parsed<Option<Vec<State>>> {
    let Some(pair) = items.iter().find(|item| item.as_rule() == Rule::pattern) else { return Ok(None) };
    let is_rival = |item: &&Pair| {
        matches!(item.as_rule(), Rule::pattern | Rule::state | Rule::initialization | Rule::hook_body) && *item != pair
    };
    if let Some(word) = items.iter().find(is_rival).and_then(|rival| rival.clone().into_inner().next()) {
        return Err(scope
            .error(span(&word), "a property with a pattern has no states, variables, hooks or second pattern")
            .help("put each in a `property NAME { ... }` block of its own"));
    }
    let (kind, keyword) = match child(pair, Rule::kw_never) {
        Some(word) => (Kind::Never, span(&word)),
        None => (Kind::Must, span(&part(pair, Rule::kw_must))),
    };
    let pattern = Pattern { scope, kind, keyword, alphabet: Alphabet::of(scope, pair, slice)? };
    let judge = pattern.judge(&pattern.positions(&part(pair, Rule::choice))?)?;
    pattern.write_states(&judge).map(Some)
}

impl Pattern<'_> {
    fn error(&self, message: impl Into<String>) -> Diagnostic {
        self.scope.error(self.keyword, message)
    }

    fn too_large(&self, limit: usize, noun: &str) -> Diagnostic {
        self.error(format!("this pattern is too large: the limit is {limit} {noun}"))
            .help("split it into several properties, or count with a variable in an automaton")
    }

    /// The smallest automaton that has a move for every letter, and that is in a final state while all is well.
    fn judge(&self, positions: &Lts<Letter>) -> Parsed<Lts<Letter>> {
        let too_large = |_: TooLarge| self.too_large(MAX_STATES, "states");
        let matcher = positions.minimise(MAX_SUBSETS).map_err(too_large)?;
        if matcher.is_final(Lts::<Letter>::INITIAL) && self.kind == Kind::Never {
            return Err(self.error("this pattern matches before any event").help("write `+` in place of a `*`"));
        }
        if !matcher.states().any(|state| matcher.is_final(state)) {
            return Err(self.error("no events can match this pattern"));
        }
        // The instance for a part of a binding sees only a part of the events, which nobody means to match the whole.
        let waits_for_binding = self.kind == Kind::Must && self.alphabet.binds_names();
        let completes = |letter: &Letter| self.alphabet.binds_all_names(letter.event);
        if waits_for_binding && !self.alphabet.letters().iter().any(completes) {
            return Err(self.error("`must` needs an event that binds all the slice names, to start an instance"));
        }
        let judge = explore((Lts::<Letter>::INITIAL, !waits_for_binding), MAX_SUBSETS, |&(state, is_judged), next| {
            for (letter, to) in matcher.moves(state) {
                next.push(letter, (to, is_judged || letter.is_some_and(completes)));
            }
            !is_judged || matcher.is_final(state) == (self.kind == Kind::Must)
        });
        let judge = judge.and_then(|judge| judge.lts.minimise(MAX_SUBSETS)).map_err(too_large)?;
        if judge.states().all(|state| judge.is_final(state)) {
            return Err(self
                .error("this pattern can never be violated")
                .help("it sees only the events that it names, and allows those in any order"));
        }
        if judge.state_count() > MAX_STATES { Err(self.too_large(MAX_STATES, "states")) } else { Ok(judge) }
    }
}
