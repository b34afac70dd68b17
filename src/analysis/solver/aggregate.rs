//! Sums and products of many values, each of which counts only if its condition holds.

use super::circuit::Bit;
use super::polynomial::{Integer, Solver};
use crate::base::interval::Interval;

impl Solver {
    /// The exact sum, and whether it is an integer of the language.
    pub(super) fn sum(&mut self, values: &[(Integer, Bit)]) -> (Integer, Bit) {
        let addend = |(value, condition): &(Integer, Bit)| {
            let indicator = self.indicator(*condition);
            self.times(&indicator, value).0
        };
        let addends: Vec<_> = values.iter().map(addend).collect();
        let bounds = addends.iter().map(|addend| addend.bounds).fold(Interval::point(0), Interval::plus);
        let sum = self.collect(addends.iter().flat_map(|addend| &*addend.terms).copied(), bounds);
        let is_proper_part = |addend: &Integer| addend.bounds.low >= 0 && addend.bounds.high < sum.bounds.high;
        if addends.iter().all(is_proper_part) {
            self.circuit.charge(addends.iter().map(|addend| size_of_val(addend) + size_of_val(&*addend.terms)).sum());
            self.natural_sums.insert(sum.terms.clone(), addends);
        }
        self.checked(sum)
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
}
