//! Sums and products of many values, each of which counts only if its condition holds.

use super::circuit::Bit;
use super::polynomial::{Integer, Solver};
use crate::base::interval::Interval;

impl Solver {
    /// Symbolically adds up those `values` whose paired condition holds. Returns the exact sum, and the condition that
    /// it does not overflow the property language's 64-bit integers.
    pub(super) fn sum(&mut self, values: &[(Integer, Bit)]) -> (Integer, Bit) {
        let mut addends = Vec::new();
        for (value, condition) in values {
            let indicator = self.indicator(*condition);
            let (addend, _) = self.times(&indicator, value);
            addends.push(addend);
        }
        let bounds = addends.iter().map(|addend| addend.bounds).fold(Interval::point(0), Interval::plus);
        let sum = self.collect(addends.iter().flat_map(|addend| &*addend.terms).copied(), bounds);
        let is_proper_part = |addend: &Integer| addend.bounds.low >= 0 && addend.bounds.high < sum.bounds.high;
        if addends.iter().all(is_proper_part) {
            self.circuit.charge(addends.iter().map(|addend| size_of_val(addend) + size_of_val(&*addend.terms)).sum());
            self.natural_sums.insert(sum.terms.clone(), addends);
        }
        self.checked(sum)
    }

    /// Symbolically multiplies those `values` whose paired condition holds. Returns the exact product, and the
    /// condition that it does not overflow the property language's 64-bit integers.
    pub(super) fn product(&mut self, values: &[(Integer, Bit)]) -> (Integer, Bit) {
        let one = Integer::constant(1);
        let factors: Vec<_> = values.iter().map(|(value, condition)| self.choice(*condition, value, &one)).collect();
        let most = factors.iter().fold(1, |most, factor| factor.bounds.magnitude().max(1).saturating_mul(most));
        if most <= i64::MAX.into() {
            let mut product = one;
            for factor in &factors {
                (product, _) = self.times(&product, factor);
            }
            return (product, Bit::TRUE);
        }
        // A partial product may overflow though the whole does not, because a later factor is zero or flips the sign.
        // So the magnitude, the sign and the zeros are tracked apart. Without a zero, the magnitude only grows.
        let mut magnitude = one;
        let mut is_negative = Bit::FALSE;
        let mut has_zero = Bit::FALSE;
        let mut fits = Bit::TRUE;
        for factor in &factors {
            let is_zero = self.is_zero(factor);
            let is_below = !self.at_least(factor, &Integer::constant(0));
            let size = self.choice(is_below, &factor.scaled(-1), factor);
            let (grown, still_fits) = self.times(&magnitude, &size);
            magnitude = self.as_atom(&grown);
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
