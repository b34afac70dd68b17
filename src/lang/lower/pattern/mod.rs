//! Lowers `never { ... }` and `must { ... }`, which are regular expressions over events, to an automaton.
//!
//! `alphabet` turns events with overlapping guards into letters that exclude each other. `nfa` builds a
//! nondeterministic automaton over those letters, `dfa` determinises and minimises it, and `states` writes the result
//! with events and guards again.

mod alphabet;
mod dfa;
mod nfa;
mod states;

use self::alphabet::Alphabet;
use self::dfa::Matches;
use super::expression::Scope;
use super::message;
use crate::base::diagnostic::Diagnostic;
use crate::base::source::Span;
use crate::lang::ir::Property;
use crate::lang::parse::{Pair, Parsed, Rule, child, part, span};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// `never { ... }`: the property is violated if any consecutive run of events matches the regular expression.
    Never,
    /// `must { ... }`: the whole sequence of events must match the regular expression.
    Must,
}

struct Pattern<'a> {
    scope: Scope<'a>,
    kind: Kind,
    keyword: Span,
    alphabet: Alphabet,
}

/// Compiles the `never` or `must` pattern at the parse node `pair` to states, and adds them to `blank`, which already
/// has the names from `slice on`. `items` are all the property's declarations, among which states, variables or a
/// second pattern are an error.
pub fn lower(scope: Scope, pair: &Pair, items: &[Pair], blank: Property) -> Parsed<Property> {
    let is_conflicting = |item: &&Pair| {
        matches!(item.as_rule(), Rule::pattern | Rule::state | Rule::on_rule | Rule::initialization | Rule::hook_body)
            && *item != pair
    };
    if let Some(word) = items.iter().find(is_conflicting).and_then(|item| item.clone().into_inner().next()) {
        return Err(scope
            .error(span(&word), "a property with a pattern has no states, rules, variables, hooks or second pattern")
            .help("put each in a `property NAME { ... }` block of its own"));
    }
    let (kind, keyword) = match child(pair, Rule::kw_never) {
        Some(word) => (Kind::Never, span(&word)),
        None => (Kind::Must, span(&part(pair, Rule::kw_must))),
    };
    let pattern = Pattern { scope, kind, keyword, alphabet: Alphabet::of(scope, pair, &blank.slice)? };
    let states_for = |matches| pattern.write_states(&pattern.dfa(&part(pair, Rule::choice), matches)?);
    // A `never` pattern is a regular expression over events, and each match is a violation. If the automaton that also
    // finds overlapping matches is too large, one that restarts after each match is tried. Both find the first match,
    // so the verdict is the same.
    let states = match states_for(Matches::Overlapping) {
        Err(_) if kind == Kind::Never => states_for(Matches::Disjoint)?,
        states => states?,
    };
    // A match of a `never` pattern is a violation whatever events came before it, so it counts even if monitoring began
    // late.
    let mut property = Property { states, is_generated: true, is_independent_of_past: kind == Kind::Never, ..blank };
    if let Some(written) = child(pair, Rule::message) {
        let violating = Vec::from_iter((0..property.states.len()).filter(|&state| !property.states[state].accepting));
        message::attach(scope, &written, &violating, &mut property)?;
    }
    Ok(property)
}

impl Pattern<'_> {
    fn error(&self, message: impl Into<String>) -> Diagnostic {
        self.scope.error(self.keyword, message)
    }

    fn too_large(&self, limit: usize, noun: &str) -> Diagnostic {
        self.error(format!("this pattern is too large: the limit is {limit} {noun}"))
            .help("split it into several properties, or count with a variable in an automaton")
    }
}
