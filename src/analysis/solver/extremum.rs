//! The greatest or least of many values, and comparisons with it.
//!
//! In gates, a maximum is a chain of multiplexers, which hides from a SAT solver that it is at least each of the
//! values. So a comparison with a maximum is split into cases: `max >= t` says that some value is at least `t`, and
//! `max <= t` that all values are at most `t`.

use std::rc::Rc;

use super::circuit::Bit;
use super::polynomial::{Integer, Solver, Term};
use crate::base::interval::Interval;

/// The most cases that one comparison with a maximum or a minimum is split into. For example, `max(a, b) >= t` is split
/// into `a >= t` and `b >= t`.
const MAX_CASES: usize = 1 << 13;
/// The most maxima and minima that a sum may contain for a comparison with it to be split into cases. A longer sum is
/// better encoded as an adder circuit.
const MAX_EXTREMA: usize = 3;

/// Remembers that one variable of the solver's polynomials is the maximum or the minimum of some values, so that a
/// comparison with it can be split into cases.
pub(super) struct Extremum {
    /// The values of which this is the maximum or the minimum, each with the condition under which it takes part. At
    /// least one condition always holds.
    values: Vec<(Integer, Bit)>,
    is_greatest: bool,
}

/// A polynomial with a maximum or a minimum as one of its terms, rewritten with that on the outside. For example,
/// `max(a, b) + c` becomes `max(a + c, b + c)`.
struct Cases {
    /// For each operand of the maximum or minimum: the polynomial with that operand in its place, and the condition
    /// under which the operand takes part.
    each: Vec<(Integer, Bit)>,
    /// Whether the polynomial equals the maximum of the values in `each`, rather than their minimum. For example, `c -
    /// max(a, b)` is the minimum of `c - a` and `c - b`.
    is_greatest: bool,
}

impl Solver {
    /// The greatest or least of the values whose conditions hold. The order of the list makes no difference.
    pub(super) fn extremum(&mut self, values: Vec<(Integer, Bit)>, is_greatest: bool) -> Integer {
        // `max(-a, -b)` is built as `-min(a, b)`, so that both forms become the same variable in polynomials, and can
        // cancel.
        let sign = if values.iter().all(|(value, _)| value.has_negative_lead()) { -1 } else { 1 };
        let mut values: Vec<_> = values.iter().map(|(value, condition)| (value.scaled(sign), *condition)).collect();
        values.sort_by_cached_key(|(value, condition)| (value.terms.clone(), *condition));
        values.dedup();
        let first = values.first().map_or(Integer::constant(0), |(first, _)| first.clone());
        if values.len() <= 1 {
            return first.scaled(sign);
        }
        let is_greatest = is_greatest == (sign == 1);
        let mut word = self.word(&first);
        let mut bounds = first.bounds;
        let mut has_any = Bit::FALSE;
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
        let atoms_before = self.atom_count();
        let kept = bounds.clamped(Interval::INTEGERS.times(Interval::point(sign)));
        let result = self.atom(&word, kept);
        // Remember that the result is the maximum or minimum of `values`, so that comparisons with it can be split into
        // cases. That is unsafe if the solver reused an existing variable for the result, which could occur in `values`
        // itself. It is also unsafe if the result's bounds were clamped, as it then need not equal any of `values`.
        if self.atom_count() > atoms_before && kept == bounds {
            if has_any != Bit::TRUE {
                values.push((first, !has_any));
            }
            self.extrema.insert(result.terms[0].monomial, Rc::new(Extremum { values, is_greatest }));
        }
        result.scaled(sign)
    }

    /// Whether `integer` contains maxima or minima, and few enough for [`Solver::is_natural_by_cases`] to split it into
    /// a case for each of their operands.
    pub(super) fn has_cases(&self, integer: &Integer) -> bool {
        let extrema = integer.terms.iter().filter(|term| self.extrema.contains_key(&term.monomial));
        extrema.count() <= MAX_EXTREMA && (2..=MAX_CASES).contains(&self.case_count(integer))
    }

    /// The number of cases that would result from replacing each maximum or minimum in `integer` by each of its
    /// operands. Counting stops just above [`MAX_CASES`].
    fn case_count(&self, integer: &Integer) -> usize {
        let mut count = 1usize;
        for extremum in integer.terms.iter().filter_map(|term| self.extrema.get(&term.monomial)) {
            let mut inner = 0;
            for (value, _) in &extremum.values {
                if count.saturating_mul(inner) <= MAX_CASES {
                    inner += self.case_count(value);
                }
            }
            count = count.saturating_mul(inner).min(MAX_CASES + 1);
        }
        count
    }

    /// Picks one maximum or minimum in the polynomial `integer`, and splits the test `integer >= 0` into a case for
    /// each of its operands. For example, `min(a, b) + c >= 0` needs both `a + c >= 0` and `b + c >= 0`. Such a
    /// conjunction is preferred to a disjunction, since each of its cases can then be proved with a different operand
    /// of the remaining maxima and minima.
    fn cases(&self, integer: &Integer) -> Option<Cases> {
        let found = integer.terms.iter().filter_map(|&term| {
            let extremum = self.extrema.get(&term.monomial)?;
            Some((extremum.is_greatest == (term.coefficient > 0), term, extremum))
        });
        let (is_greatest, Term { monomial, coefficient }, extremum) =
            found.min_by_key(|&(is_greatest, ..)| is_greatest)?;
        let rest =
            self.collect(integer.terms.iter().copied().filter(|term| term.monomial != monomial), Interval::UNBOUNDED);
        let case = |(value, condition): &(Integer, Bit)| {
            Some((self.linear(0, &[(1, rest.clone()), (coefficient, value.clone())])?, *condition))
        };
        Some(Cases { each: extremum.values.iter().map(case).collect::<Option<_>>()?, is_greatest })
    }

    /// Whether `integer` can be shown never to be negative from interval bounds and case splits on its maxima and
    /// minima alone, without building a circuit.
    fn is_evidently_natural(&self, integer: &Integer) -> bool {
        integer.bounds.low >= 0 || self.cases(integer).is_some_and(|cases| self.are_evident(&cases))
    }

    fn are_evident(&self, Cases { each, is_greatest }: &Cases) -> bool {
        if *is_greatest {
            each.iter().any(|(case, condition)| *condition == Bit::TRUE && self.is_evidently_natural(case))
        } else {
            each.iter().all(|(case, _)| self.is_evidently_natural(case))
        }
    }

    /// The condition `integer >= 0`, built from one case for each operand of a maximum or a minimum in `integer`.
    /// `None` if there is none to split on.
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
