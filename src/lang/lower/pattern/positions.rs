//! Thompson's construction: an automaton with a state for each position in the pattern.

use super::alphabet::Letter;
use super::judge::Matches;
use super::{Kind, Pattern};
use crate::automata::{Builder, Lts, State};
use crate::lang::parse::literal;
use crate::lang::parse::{Pair, Parsed, Rule, child, children, part, span};

/// With the repetitions written out.
const MAX_POSITIONS: usize = 2000;

struct Positions<'a> {
    pattern: &'a Pattern<'a>,
    builder: Builder<Letter>,
}

impl Pattern<'_> {
    /// It accepts the sequences that match, or for `never`, those that end in a match, and with disjoint
    /// matches also all that follows one. It can read any sequence.
    pub(super) fn positions(&self, choice: &Pair, matches: Matches) -> Parsed<Lts<Letter>> {
        let mut positions = Positions { pattern: self, builder: Builder::default() };
        let (start, astray) = (positions.state()?, positions.state()?);
        positions.skip(start, astray);
        positions.take_anything(astray);
        let end = positions.choice(choice, start)?;
        positions.builder.set_final(end);
        if self.kind == Kind::Never {
            positions.take_anything(start);
        }
        if matches == Matches::Disjoint {
            positions.take_anything(end);
        }
        Ok(positions.builder.build(start))
    }
}

/// Each part is built on from a state, adds no way back to that state, and returns the state at its end.
impl Positions<'_> {
    fn state(&mut self) -> Parsed<State> {
        if self.builder.state_count() == MAX_POSITIONS {
            return Err(self.pattern.too_large(MAX_POSITIONS, "parts, with the repetitions written out"));
        }
        Ok(self.builder.add_state())
    }

    fn skip(&mut self, from: State, to: State) {
        self.builder.add_edge(from, None, to);
    }

    fn take_anything(&mut self, state: State) {
        self.pattern.alphabet.letters().iter().for_each(|&letter| self.builder.add_edge(state, Some(letter), state));
    }

    fn choice(&mut self, choice: &Pair, from: State) -> Parsed<State> {
        let end = self.state()?;
        for chain in children(choice, Rule::chain) {
            let last = children(&chain, Rule::piece).try_fold(from, |at, piece| self.piece(&piece, at))?;
            self.skip(last, end);
        }
        Ok(end)
    }

    fn piece(&mut self, piece: &Pair, from: State) -> Parsed<State> {
        let Some(repeat) = child(piece, Rule::repeat) else { return self.once(piece, from) };
        let (least, most) = self.counts(&repeat)?;
        let (mut at, end) = (from, self.state()?);
        for done in 0..most.unwrap_or(least.max(1)) {
            if done >= least {
                self.skip(at, end);
            }
            if most.is_none() && done + 1 >= least {
                let again = self.state()?;
                self.skip(at, again);
                at = self.once(piece, again)?;
                self.skip(at, again);
            } else {
                at = self.once(piece, at)?;
            }
        }
        self.skip(at, end);
        Ok(end)
    }

    /// The least and the most times, if there is a most.
    fn counts(&self, repeat: &Pair) -> Parsed<(u64, Option<u64>)> {
        let scope = self.pattern.scope;
        let numbers = children(repeat, Rule::count).map(|number| literal::integer(scope.source, &number));
        let counts = match (repeat.as_str(), &numbers.collect::<Parsed<Vec<_>>>()?[..]) {
            (_, &[least, most]) => (least, Some(most)),
            (_, &[least]) => (least, child(repeat, Rule::comma).is_none().then_some(least)),
            ("?", _) => (0, Some(1)),
            ("+", _) => (1, None),
            _ => (0, None),
        };
        if counts.1.is_some_and(|most| most < counts.0.max(1)) {
            return Err(scope.error(span(repeat), "the greatest count must be at least 1, and at least the smallest"));
        }
        Ok(counts)
    }

    /// A piece without its repetition.
    fn once(&mut self, piece: &Pair, from: State) -> Parsed<State> {
        if let (Some(choice), None) = (child(piece, Rule::choice), child(piece, Rule::negation)) {
            return self.choice(&choice, from);
        }
        let end = self.state()?;
        for (&letter, _) in self.pattern.alphabet.letters().iter().zip(self.letters(piece)?).filter(|(_, is_in)| *is_in)
        {
            self.builder.add_edge(from, Some(letter), end);
        }
        Ok(end)
    }

    /// For each letter, whether a piece that stands for one event matches it.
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
            matched.iter_mut().zip(self.letters(&only)?).for_each(|(any, this)| *any |= this);
        }
        let is_negated = child(piece, Rule::negation).is_some();
        Ok(matched.into_iter().map(|is_in| is_in != is_negated).collect())
    }
}
