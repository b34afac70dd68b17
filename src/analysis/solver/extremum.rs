//! The greatest or least of many values, and comparisons with it.
//!
//! Gates find a maximum by a chain of choices, which hides from a SAT solver that it is at least each of the values. So
//! a comparison with one is taken apart: `max >= t` says that some value is, and `max <= t` that all are.

use std::rc::Rc;

use super::circuit::Bit;
use super::polynomial::{Integer, Solver};
use crate::base::interval::Interval;

/// A comparison is not taken apart into more than this many.
const MAX_CASES: usize = 1 << 13;
/// A sum of many extrema is better left to an adder.
const MAX_EXTREMA: usize = 3;

/// The meaning of an atom. One of the conditions always holds.
pub(super) struct Extremum {
    values: Vec<(Integer, Bit)>,
    is_greatest: bool,
}

/// A polynomial with an extremum as one of its terms.
struct Cases {
    /// The polynomial with each value in the extremum's place, and the condition of that value.
    each: Vec<(Integer, Bit)>,
    /// Whether the polynomial is the greatest of them, and not the least.
    is_greatest: bool,
}

impl Solver {
    /// The greatest or least of the values whose conditions hold. The order of the list makes no difference.
    pub(super) fn extremum(&mut self, values: Vec<(Integer, Bit)>, is_greatest: bool) -> Integer {
        let sign = if values.iter().all(|(value, _)| value.has_negative_lead()) { -1 } else { 1 };
        let mut values: Vec<_> = values.iter().map(|(value, condition)| (value.scaled(sign), *condition)).collect();
        values.sort_by_cached_key(|(value, condition)| (value.terms.clone(), *condition));
        values.dedup();
        let first = values.first().map_or(Integer::constant(0), |(first, _)| first.clone());
        if values.len() <= 1 {
            return first.scaled(sign);
        }
        let is_greatest = is_greatest == (sign == 1);
        let (mut word, mut bounds, mut has_any) = (self.word(&first), first.bounds, Bit::FALSE);
        for (value, condition) in &values {
            let next = self.word(value);
            let (high, low) = if is_greatest { (&next, &word) } else { (&word, &next) };
            let is_better = self.circuit.greater(high, low, false);
            let is_wanted = self.circuit.or(is_better, !has_any);
            let is_taken = self.circuit.and(*condition, is_wanted);
            word = self.circuit.choose(is_taken, &next, &word);
            has_any = self.circuit.or(has_any, *condition);
            bounds = bounds.hull(value.bounds);
        }
        let (known, kept) = (self.atom_count(), bounds.clamped(Interval::INTEGERS.times(Interval::point(sign))));
        let result = self.atom(&word, kept);
        // An atom that existed before could be one of the values, and a clamped one is not always among them.
        if self.atom_count() > known && kept == bounds {
            values.extend((has_any != Bit::TRUE).then_some((first, !has_any)));
            self.extrema.insert(result.terms[0].0, Rc::new(Extremum { values, is_greatest }));
        }
        result.scaled(sign)
    }

    /// Whether [`Solver::is_natural_by_cases`] applies.
    pub(super) fn has_cases(&self, integer: &Integer) -> bool {
        let extrema = integer.terms.iter().filter(|term| self.extrema.contains_key(&term.0));
        extrema.count() <= MAX_EXTREMA && (2..=MAX_CASES).contains(&self.case_count(integer))
    }

    /// Counts no further than it must.
    fn case_count(&self, integer: &Integer) -> usize {
        let mut count = 1usize;
        for extremum in integer.terms.iter().filter_map(|term| self.extrema.get(&term.0)) {
            let mut inner = 0;
            for (value, _) in &extremum.values {
                inner += if count.saturating_mul(inner) > MAX_CASES { 0 } else { self.case_count(value) };
            }
            count = count.saturating_mul(inner).min(MAX_CASES + 1);
        }
        count
    }

    /// Takes out an extremum, first those for which all cases must hold: the others can then answer each in its own way.
    fn cases(&self, integer: &Integer) -> Option<Cases> {
        let found = integer.terms.iter().filter_map(|&term| {
            let extremum = self.extrema.get(&term.0)?;
            Some((extremum.is_greatest == (term.1 > 0), term, extremum))
        });
        let (is_greatest, (monomial, coefficient), extremum) = found.min_by_key(|found| found.0)?;
        let rest = self.collect(integer.terms.iter().copied().filter(|term| term.0 != monomial), Interval::UNBOUNDED);
        let case = |(value, condition): &(Integer, Bit)| {
            Some((self.linear(0, &[(1, rest.clone()), (coefficient, value.clone())])?, *condition))
        };
        Some(Cases { each: extremum.values.iter().map(case).collect::<Option<_>>()?, is_greatest })
    }

    /// Whether algebra alone shows that it is never negative.
    fn is_evidently_natural(&self, integer: &Integer) -> bool {
        integer.bounds.low >= 0 || self.cases(integer).is_some_and(|cases| self.are_evident(&cases))
    }

    fn are_evident(&self, Cases { each, is_greatest }: &Cases) -> bool {
        match is_greatest {
            true => each.iter().any(|(case, condition)| *condition == Bit::TRUE && self.is_evidently_natural(case)),
            false => each.iter().all(|(case, _)| self.is_evidently_natural(case)),
        }
    }

    pub(super) fn is_natural_by_cases(&mut self, integer: &Integer) -> Option<Bit> {
        let cases = self.cases(integer)?;
        if self.are_evident(&cases) {
            return Some(Bit::TRUE);
        }
        let decides = |(case, condition): &(Integer, Bit)| {
            let holds = self.at_least(case, &Integer::constant(0));
            let decides = self.circuit.and(*condition, holds.negated_if(!cases.is_greatest));
            self.case(decides)
        };
        let deciding: Vec<_> = cases.each.iter().map(decides).collect();
        Some(self.circuit.any(deciding).negated_if(!cases.is_greatest))
    }
}
