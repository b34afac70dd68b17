//! Thompson's construction of a nondeterministic automaton (NFA) for a pattern.

use super::alphabet::Letter;
use super::dfa::Matches;
use super::{Kind, Pattern};
use crate::automata::{Builder, Lts, State};
use crate::lang::parse::literal;
use crate::lang::parse::{Pair, Parsed, Rule, child, children, part, span};

/// The most states of the NFA, in which each repetition is written out.
const MAX_NFA_STATES: usize = 2000;

struct NfaBuilder<'a> {
    pattern: &'a Pattern<'a>,
    builder: Builder<Letter>,
}

impl Pattern<'_> {
    /// Builds the NFA for the regular expression over events whose parse node is `choice`. For a `must` pattern it
    /// accepts the event sequences that match. For a `never` pattern it accepts those that end in a match, or with
    /// `Matches::Disjoint` those that contain one. A rejecting sink state lets it read any sequence without getting
    /// stuck.
    pub(super) fn nfa(&self, choice: &Pair, matches: Matches) -> Parsed<Lts<Letter>> {
        let mut nfa = NfaBuilder { pattern: self, builder: Builder::default() };
        let start = nfa.state()?;
        let sink = nfa.state()?;
        nfa.epsilon(start, sink);
        nfa.take_anything(sink);
        let end = nfa.choice(choice, start)?;
        nfa.builder.set_final(end);
        if self.kind == Kind::Never {
            nfa.take_anything(start);
        }
        if matches == Matches::Disjoint {
            nfa.take_anything(end);
        }
        Ok(nfa.builder.build(start))
    }
}

/// Builds an NFA from a regular expression over events. Each method for a subexpression adds that subexpression's
/// states after the state `from`, and returns its end state. No method adds an edge back to `from`, so `a` and `b` in
/// `a | b` can both start there.
impl NfaBuilder<'_> {
    fn state(&mut self) -> Parsed<State> {
        if self.builder.state_count() == MAX_NFA_STATES {
            return Err(self.pattern.too_large(MAX_NFA_STATES, "parts, with the repetitions written out"));
        }
        Ok(self.builder.add_state())
    }

    /// Adds an epsilon edge, which reads no letter.
    fn epsilon(&mut self, from: State, to: State) {
        self.builder.add_edge(from, None, to);
    }

    fn take_anything(&mut self, state: State) {
        for &letter in self.pattern.alphabet.letters() {
            self.builder.add_edge(state, Some(letter), state);
        }
    }

    fn choice(&mut self, choice: &Pair, from: State) -> Parsed<State> {
        let end = self.state()?;
        for chain in children(choice, Rule::chain) {
            let mut last = from;
            for piece in children(&chain, Rule::piece) {
                last = self.piece(&piece, last)?;
            }
            self.epsilon(last, end);
        }
        Ok(end)
    }

    fn piece(&mut self, piece: &Pair, from: State) -> Parsed<State> {
        let Some(repeat) = child(piece, Rule::repeat) else { return self.once(piece, from) };
        let (least, most) = self.counts(&repeat)?;
        let mut at = from;
        let end = self.state()?;
        for done in 0..most.unwrap_or(least.max(1)) {
            if done >= least {
                self.epsilon(at, end);
            }
            if most.is_none() && done + 1 >= least {
                let again = self.state()?;
                self.epsilon(at, again);
                at = self.once(piece, again)?;
                self.epsilon(at, again);
            } else {
                at = self.once(piece, at)?;
            }
        }
        self.epsilon(at, end);
        Ok(end)
    }

    /// The least and the greatest number of repetitions that `repeat` allows. The greatest is `None` if there is no
    /// limit.
    fn counts(&self, repeat: &Pair) -> Parsed<(u64, Option<u64>)> {
        let scope = self.pattern.scope;
        let numbers = children(repeat, Rule::count).map(|number| literal::integer(scope.source, &number));
        let (least, most) = match (repeat.as_str(), &numbers.collect::<Parsed<Vec<_>>>()?[..]) {
            (_, &[least, most]) => (least, Some(most)),
            (_, &[least]) => (least, child(repeat, Rule::comma).is_none().then_some(least)),
            ("?", _) => (0, Some(1)),
            ("+", _) => (1, None),
            _ => (0, None),
        };
        if most.is_some_and(|most| most < least.max(1)) {
            return Err(scope.error(span(repeat), "the greatest count must be at least 1, and at least the smallest"));
        }
        Ok((least, most))
    }

    /// Adds the NFA states for one occurrence of `piece`, an event or a group in the pattern, ignoring any `*`, `+` or
    /// count after it. Returns the state at its end.
    fn once(&mut self, piece: &Pair, from: State) -> Parsed<State> {
        if let (Some(choice), None) = (child(piece, Rule::choice), child(piece, Rule::negation)) {
            return self.choice(&choice, from);
        }
        let end = self.state()?;
        for (&letter, is_matched) in self.pattern.alphabet.letters().iter().zip(self.letters(piece)?) {
            if is_matched {
                self.builder.add_edge(from, Some(letter), end);
            }
        }
        Ok(end)
    }

    /// For each letter of the alphabet, whether `piece` matches it. `piece` is a part of the pattern that consumes
    /// exactly one event, like a character class: an event, `.`, a choice of those, or a negation.
    fn letters(&self, piece: &Pair) -> Parsed<Vec<bool>> {
        let alphabet = &self.pattern.alphabet;
        let mut matched = vec![child(piece, Rule::wildcard).is_some(); alphabet.letters().len()];
        if let Some(mention) = child(piece, Rule::mention) {
            matched = alphabet.matched_by(&mention);
        }
        for chain in children(piece, Rule::choice).flat_map(|choice| children(&choice, Rule::chain)) {
            let only = part(&chain, Rule::piece);
            if children(&chain, Rule::piece).count() > 1 || child(&only, Rule::repeat).is_some() {
                let scope = self.pattern.scope;
                let message = "`!` applies to one event, or to a choice of single events";
                return Err(scope.error(scope.source.trim(span(&chain)), message));
            }
            for (any, this) in matched.iter_mut().zip(self.letters(&only)?) {
                *any |= this;
            }
        }
        let is_negated = child(piece, Rule::negation).is_some();
        Ok(matched.into_iter().map(|is_in| is_in != is_negated).collect())
    }
}
