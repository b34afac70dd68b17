//! The deterministic automaton that checks a pattern, as a table with a move for every letter.

use indexmap::IndexSet;

use super::alphabet::Letter;
use super::{Kind, Pattern};
use crate::automata::{Lts, State, explore};
use crate::lang::MAX_STATES;
use crate::lang::parse::{Pair, Parsed};

/// The most states before those that are alike have been merged.
const MAX_SUBSETS: usize = 20 * MAX_STATES;
const INITIAL: State = Lts::<Letter>::INITIAL;

/// Which matches of a `never` are found after the first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Matches {
    Overlapping,
    /// The search starts afresh after each match, which can take fewer states.
    Disjoint,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Target {
    pub state: usize,
    /// After a match of a `never`, the state in which the search goes on.
    pub resume: Option<usize>,
}

impl Target {
    pub fn plain(state: usize) -> Target {
        Target { state, resume: None }
    }
}

/// A state. They are numbered breadth first.
pub struct Row {
    pub accepting: bool,
    pub moves: Vec<(Letter, Target)>,
}

impl Pattern<'_> {
    /// The smallest automaton that is in an accepting state while all is well.
    pub(super) fn judge(&self, choice: &Pair, matches: Matches) -> Parsed<Vec<Row>> {
        let matcher = self.minimal(&self.positions(choice, matches)?)?;
        if matcher.is_final(INITIAL) && self.kind == Kind::Never {
            return Err(self.error("this pattern matches before any event").help("write `+` in place of a `*`"));
        }
        if !matcher.states().any(|state| matcher.is_final(state)) {
            return Err(self.error("no events can match this pattern"));
        }
        let rows = match self.kind {
            Kind::Never => self.judge_never(&matcher, matches)?,
            Kind::Must => self.judge_must(&matcher)?,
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

    fn judge_never(&self, matcher: &Lts<Letter>, matches: Matches) -> Parsed<Vec<Row>> {
        // As a Mealy machine, whose moves say whether they complete a match, the search needs no states for the matches.
        let search = Lts::reachable(INITIAL, |state, next| {
            for (letter, to) in matcher.moves(state) {
                let is_match = matcher.is_final(to);
                let to = if is_match && matches == Matches::Disjoint { INITIAL } else { to };
                next.push(letter.map(|&letter| (letter, is_match)).as_ref(), to);
            }
            true
        });
        let search = self.minimal(&search)?;
        // `None` is the state that every match leads to.
        let (mut states, mut rows) = (IndexSet::from([Some(INITIAL)]), Vec::new());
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

    fn judge_must(&self, matcher: &Lts<Letter>) -> Parsed<Vec<Row>> {
        // The instance for a part of a binding sees only a part of the events, which nobody means to match the whole.
        let waits_for_binding = self.alphabet.binds_names();
        let completes = |letter: &Letter| self.alphabet.binds_all_names(letter.event);
        if waits_for_binding && !self.alphabet.letters().iter().any(completes) {
            return Err(self.error("`must` needs an event that binds all the slice names, to start an instance"));
        }
        let judge = explore((INITIAL, !waits_for_binding), MAX_SUBSETS, |&(state, is_judged), next| {
            for (letter, to) in matcher.moves(state) {
                next.push(letter, (to, is_judged || letter.is_some_and(completes)));
            }
            !is_judged || matcher.is_final(state)
        });
        let judge = self.minimal(&judge.map_err(|_| self.too_large(MAX_STATES, "states"))?.lts)?;
        let row = |state| {
            let moves = judge.moves(state).filter_map(|(letter, to)| Some((*letter?, Target::plain(to as usize))));
            Row { accepting: judge.is_final(state), moves: moves.collect() }
        };
        Ok(judge.states().map(row).collect())
    }
}
