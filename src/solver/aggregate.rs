//! Sums, products and extrema of many values, each of which counts only if its condition holds.

use super::circuit::Bit;
use super::interval::Interval;
use super::polynomial::{Integer, Solver};

impl Solver {
    /// The exact sum, and whether it is an integer of the language.
    pub(super) fn sum(&mut self, values: &[(Integer, Bit)]) -> (Integer, Bit) {
        let (mut terms, mut bounds) = (Vec::new(), Interval::point(0));
        for (value, condition) in values {
            let indicator = self.indicator(*condition);
            let addend = self.times(&indicator, value).0;
            terms.extend_from_slice(&addend.terms);
            bounds = bounds.plus(addend.bounds);
        }
        self.checked(self.collect(terms, bounds))
    }

    /// The exact product, and whether it is an integer of the language.
    pub(super) fn product(&mut self, values: &[(Integer, Bit)]) -> (Integer, Bit) {
        let one = Integer::constant(1);
        let factors: Vec<_> = values.iter().map(|(value, condition)| self.choice(*condition, value, &one)).collect();
        let most = factors.iter().fold(1, |most, factor| factor.bounds.magnitude().max(1).saturating_mul(most));
        if most <= i64::MAX.into() {
            return (factors.iter().fold(one, |product, factor| self.times(&product, factor).0), Bit::TRUE);
        }
        // A part of the product may overflow though the whole does not. Magnitudes only grow, until a zero.
        let (mut magnitude, mut is_negative, mut has_zero, mut fits) = (one, Bit::FALSE, Bit::FALSE, Bit::TRUE);
        for factor in &factors {
            let (is_zero, is_below) = (self.is_zero(factor), !self.at_least(factor, &Integer::constant(0)));
            let size = self.choice(is_below, &factor.scaled(-1), factor);
            let (grown, still_fits) = self.times(&magnitude, &size);
            magnitude = self.sealed(&grown);
            fits = self.circuit.and(fits, still_fits);
            has_zero = self.circuit.or(has_zero, is_zero);
            is_negative = self.circuit.xor(is_negative, is_below);
        }
        let negated = magnitude.scaled(-1);
        let can_be_negated = self.is_within(&negated, Interval::INTEGERS);
        let sign_fits = self.circuit.or(!is_negative, can_be_negated);
        let fits = self.circuit.and(fits, sign_fits);
        let signed = self.choice(is_negative, &negated, &magnitude);
        (self.choice(has_zero, &Integer::constant(0), &signed), self.circuit.or(has_zero, fits))
    }

    /// The greatest or least of the values whose conditions hold. The order of the list makes no difference.
    pub(super) fn extremum(&mut self, mut values: Vec<(Integer, Bit)>, is_greatest: bool) -> Integer {
        let sign = if values.iter().all(|(value, _)| value.has_negative_lead()) { -1 } else { 1 };
        values.sort_by_cached_key(|(value, condition)| (value.scaled(sign).terms, *condition));
        values.dedup();
        let mut best = values.first().map_or(Integer::constant(0), |(first, _)| first.clone());
        let bounds = values.iter().fold(best.bounds, |all, (value, _)| all.hull(value.bounds));
        let (mut word, mut has_any) = (self.word(&best.scaled(sign)), Bit::FALSE);
        for (value, condition) in &values {
            let next = self.word(&value.scaled(sign));
            let (high, low) = if is_greatest == (sign == 1) { (&next, &word) } else { (&word, &next) };
            let is_better = self.circuit.greater(high, low, false);
            let is_wanted = self.circuit.or(is_better, !has_any);
            let is_taken = self.circuit.and(*condition, is_wanted);
            word = self.circuit.choose(is_taken, &next, &word);
            has_any = self.circuit.or(has_any, *condition);
        }
        if values.len() > 1 {
            best = self.atom(&word, bounds.clamped(Interval::INTEGERS).times(Interval::point(sign))).scaled(sign);
        }
        best
    }
}
