//! Builds the minimal deterministic automaton (DFA) that checks a pattern, as a table with a move for every letter.

use indexmap::IndexSet;

use super::alphabet::Letter;
use super::{Kind, Pattern};
use crate::automata::{Lts, State, explore};
use crate::lang::MAX_STATES;
use crate::lang::parse::{Pair, Parsed};

/// The most states that the subset construction may make, before minimisation.
const MAX_SUBSETS: usize = 20 * MAX_STATES;
const INITIAL: State = Lts::<Letter>::INITIAL;

/// Whether a `never` pattern, a regular expression over events that must not match, goes on to find matches that
/// overlap an earlier one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Matches {
    /// Every match is found, even one that shares events with an earlier match.
    Overlapping,
    /// The search for a match starts afresh after each match. The automaton for that can be smaller.
    Disjoint,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Target {
    pub state: usize,
    /// If this move completes a match of a `never` pattern, and so is a violation, the state from which the search for
    /// further matches goes on.
    pub resume: Option<usize>,
}

impl Target {
    pub fn plain(state: usize) -> Target {
        Target { state, resume: None }
    }
}

/// A state of the DFA, as a row of its table. The states are numbered breadth first.
pub struct Row {
    pub accepting: bool,
    pub moves: Vec<(Letter, Target)>,
}

impl Pattern<'_> {
    /// Builds the minimal DFA for a `never` or `must` pattern, a regular expression over events whose parse node is
    /// `choice`. The DFA is in an accepting state whenever the events so far satisfy the property.
    pub(super) fn dfa(&self, choice: &Pair, matches: Matches) -> Parsed<Vec<Row>> {
        let matcher = self.minimal(&self.nfa(choice, matches)?)?;
        if matcher.is_final(INITIAL) && self.kind == Kind::Never {
            return Err(self.error("this pattern matches before any event").help("write `+` in place of a `*`"));
        }
        if !matcher.states().any(|state| matcher.is_final(state)) {
            return Err(self.error("no events can match this pattern"));
        }
        let rows = match self.kind {
            Kind::Never => self.dfa_for_never(&matcher, matches)?,
            Kind::Must => self.dfa_for_must(&matcher)?,
        };
        if rows.iter().all(|row| row.accepting) {
            return Err(self
                .error("this pattern can never be violated")
                .help("it sees only the events that it names, and allows those in any order"));
        }
        if rows.len() > MAX_STATES { Err(self.too_large(MAX_STATES, "states")) } else { Ok(rows) }
    }

    fn minimal<L: crate::automata::Label>(&self, automaton: &Lts<L>) -> Parsed<Lts<L>> {
        automaton.minimise(MAX_SUBSETS).map_err(|_| self.too_large(MAX_STATES, "states"))
    }

    fn dfa_for_never(&self, matcher: &Lts<Letter>, matches: Matches) -> Parsed<Vec<Row>> {
        // `matcher` recognises the forbidden sequences of events. It is turned into a Mealy machine, in which each
        // transition says whether it completes a match, and then minimised. That form needs no separate states for
        // having just matched.
        let search = Lts::reachable(INITIAL, |state, next| {
            for (letter, to) in matcher.moves(state) {
                let is_match = matcher.is_final(to);
                let to = if is_match && matches == Matches::Disjoint { INITIAL } else { to };
                next.push(letter.map(|&letter| (letter, is_match)).as_ref(), to);
            }
            true
        });
        let search = self.minimal(&search)?;
        // In `states`, `Some` is a state of the automaton that searches for the forbidden sequence of events. `None` is
        // the one added state for a violation, to which every transition that completes a match leads.
        let mut states = IndexSet::from([Some(INITIAL)]);
        let mut rows = Vec::new();
        while let Some(&state) = states.get_index(rows.len()) {
            let mut number = |state| states.insert_full(state).0;
            let mut moves = Vec::new();
            for (label, to) in state.into_iter().flat_map(|state| search.moves(state)) {
                let Some(&(letter, is_match)) = label else { continue };
                let target = if is_match {
                    Target { state: number(None), resume: Some(number(Some(to))) }
                } else {
                    Target::plain(number(Some(to)))
                };
                moves.push((letter, target));
            }
            rows.push(Row { accepting: state.is_some(), moves });
        }
        Ok(rows)
    }

    fn dfa_for_must(&self, matcher: &Lts<Letter>) -> Parsed<Vec<Row>> {
        // With `slice on list, iterator`, an instance of the automaton that knows only its `list` sees only some of the
        // events, and those are not meant to match the whole regular expression. So an instance is checked only from
        // its first event that supplies all the keys.
        let waits_for_binding = self.alphabet.binds_names();
        let completes = |letter: &Letter| self.alphabet.binds_all_names(letter.event);
        if waits_for_binding && !self.alphabet.letters().iter().any(completes) {
            return Err(self.error("`must` needs an event that binds all the slice names, to start an instance"));
        }
        let dfa = explore((INITIAL, !waits_for_binding), MAX_SUBSETS, |&(state, is_checked), next| {
            for (letter, to) in matcher.moves(state) {
                next.push(letter, (to, is_checked || letter.is_some_and(completes)));
            }
            !is_checked || matcher.is_final(state)
        });
        let dfa = self.minimal(&dfa.map_err(|_| self.too_large(MAX_STATES, "states"))?.lts)?;
        let row = |state| {
            let moves = dfa.moves(state).filter_map(|(letter, to)| Some((*letter?, Target::plain(to as usize))));
            Row { accepting: dfa.is_final(state), moves: moves.collect() }
        };
        Ok(dfa.states().map(row).collect())
    }
}
