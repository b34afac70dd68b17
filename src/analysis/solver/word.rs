//! Bit-blasting: integers as vectors of bits, and the textbook circuits for arithmetic on them. The result of an
//! operation is as wide as it needs to be, so nothing wraps around.

use super::circuit::{Bit, Circuit};
use super::sat::Model;
use crate::base::interval::Interval;

/// An integer in two's complement, lowest bit first. The last bit is the sign, and stands for all higher bits too.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Word(Vec<Bit>);

impl Word {
    /// A word of `bits`, without repetitions of the sign. `bits` must not be empty.
    pub fn new(bits: impl IntoIterator<Item = Bit>) -> Word {
        let mut bits = Vec::from_iter(bits);
        while matches!(bits[..], [.., below, sign] if below == sign) {
            bits.pop();
        }
        Word(bits)
    }

    pub fn constant(value: i128) -> Word {
        Word::new((0..Interval::point(value).width()).map(|place| Bit::from(value >> place & 1 == 1)))
    }

    pub fn bits(&self) -> &[Bit] {
        &self.0
    }

    fn bit(&self, place: usize) -> Bit {
        self.0[place.min(self.0.len() - 1)]
    }

    pub fn sign(&self) -> Bit {
        self.bit(usize::MAX)
    }

    pub fn is_constant(&self) -> bool {
        self.0.iter().all(|bit| bit.plain() == Bit::FALSE)
    }

    fn width_with(&self, other: &Word) -> usize {
        self.0.len().max(other.0.len())
    }

    /// Drops the bits that a value within `bounds` has no use for.
    pub fn within(&self, bounds: Interval) -> Word {
        let top = bounds.width() - 1;
        let sign = if bounds.low >= 0 || bounds.high < 0 { Bit::from(bounds.low < 0) } else { self.bit(top) };
        Word::new((0..top).map(|place| self.bit(place)).chain([sign]))
    }

    /// The word's value in `model`. The word must have at most 128 bits.
    pub fn value(&self, model: &Model) -> i128 {
        let mut value = -i128::from(model.holds(self.sign()));
        for &bit in self.0.iter().rev() {
            value = value << 1 | i128::from(model.holds(bit));
        }
        value
    }

    fn shifted_left(&self, places: usize) -> Word {
        Word::new(std::iter::repeat_n(Bit::FALSE, places).chain(self.0.iter().copied()))
    }

    fn shifted_right(&self, places: usize) -> Word {
        Word::new(self.0[places.min(self.0.len() - 1)..].iter().copied())
    }
}

impl Circuit {
    pub(super) fn bitwise(&mut self, left: &Word, right: &Word, gate: impl Fn(&mut Self, Bit, Bit) -> Bit) -> Word {
        Word::new((0..left.width_with(right)).map(|place| gate(self, left.bit(place), right.bit(place))))
    }

    pub(super) fn choose(&mut self, condition: Bit, then: &Word, otherwise: &Word) -> Word {
        self.bitwise(then, otherwise, |circuit, then, otherwise| circuit.choice(condition, then, otherwise))
    }

    /// A ripple-carry adder, which gives `left - right` where `subtracts` holds, and `left + right` elsewhere.
    pub(super) fn add(&mut self, left: &Word, right: &Word, subtracts: Bit) -> Word {
        let mut carry = subtracts;
        Word::new((0..=left.width_with(right)).map(|place| {
            let left = left.bit(place);
            let right = self.xor(right.bit(place), subtracts);
            let half = self.xor(left, right);
            let sum = self.xor(half, carry);
            carry = self.majority([left, right, carry]);
            sum
        }))
    }

    fn negate_if(&mut self, condition: Bit, word: &Word) -> Word {
        self.add(&Word::constant(0), word, condition)
    }

    /// A shift-and-add multiplier. The row for the multiplier's sign bit is subtracted, as that bit's weight is
    /// negative.
    pub(super) fn multiply(&mut self, left: &Word, right: &Word) -> Word {
        // Each bit of the multiplier that is not zero costs an adder.
        let rows = |word: &Word| word.0.iter().filter(|&&bit| bit != Bit::FALSE).count();
        let (multiplicand, multiplier) = if rows(left) < rows(right) { (right, left) } else { (left, right) };
        let mut product = Word::constant(0);
        for (place, &bit) in multiplier.0.iter().enumerate().filter(|(_, bit)| **bit != Bit::FALSE) {
            let row = self.choose(bit, multiplicand, &Word::constant(0)).shifted_left(place);
            product = self.add(&product, &row, Bit::from(place == multiplier.0.len() - 1));
        }
        product
    }

    fn magnitude(&mut self, word: &Word) -> Word {
        let magnitude = self.negate_if(word.sign(), word);
        Word::new((0..word.0.len()).map(|place| magnitude.bit(place)).chain([Bit::FALSE]))
    }

    /// Restoring division. Returns the truncated quotient and the remainder, which are arbitrary if `divisor` is zero.
    pub(super) fn divide(&mut self, dividend: &Word, divisor: &Word) -> (Word, Word) {
        let numerator = self.magnitude(dividend);
        let denominator = self.magnitude(divisor);
        let mut quotient = vec![Bit::FALSE];
        let mut rest = Word::constant(0);
        for &bit in numerator.0.iter().rev() {
            rest = Word::new([bit].into_iter().chain(rest.0));
            let reduced = self.add(&rest, &denominator, Bit::TRUE);
            quotient.push(!reduced.sign());
            let kept = self.choose(reduced.sign(), &rest, &reduced);
            rest = Word::new((0..denominator.0.len() - 1).map(|place| kept.bit(place)).chain([Bit::FALSE]));
        }
        let is_negative = self.xor(dividend.sign(), divisor.sign());
        (self.negate_if(is_negative, &Word::new(quotient.into_iter().rev())), self.negate_if(dividend.sign(), &rest))
    }

    /// A barrel shifter. Only the low seven bits of `count` are used.
    pub(super) fn shift(&mut self, word: &Word, count: &Word, is_left: bool) -> Word {
        let mut word = word.clone();
        for place in 0..7 {
            let shifted = if is_left { word.shifted_left(1 << place) } else { word.shifted_right(1 << place) };
            word = self.choose(count.bit(place), &shifted, &word);
        }
        word
    }

    pub(super) fn equal(&mut self, left: &Word, right: &Word) -> Bit {
        let differences = self.bitwise(left, right, Circuit::xor);
        !self.any(differences.0)
    }

    /// A comparator for `left > right`, or for `left >= right` if `or_equal` is set. All comparisons of the same two
    /// non-constant words share their gates, so that the solver need not find out bit by bit how `<`, `==` and `>` are
    /// related.
    pub(super) fn greater(&mut self, left: &Word, right: &Word, or_equal: bool) -> Bit {
        let top = left.width_with(right) - 1;
        let has_constant = left.is_constant() || right.is_constant();
        let mut is_greater = Bit::from(or_equal && has_constant);
        for place in 0..=top {
            let differ = self.xor(left.bit(place), right.bit(place));
            // Flipping the sign bits turns a signed comparison into an unsigned one.
            let left = left.bit(place).negated_if(place == top);
            let right = right.bit(place).negated_if(place == top);
            is_greater = if has_constant {
                self.majority([left, !right, is_greater])
            } else {
                self.choice(differ, left, is_greater)
            };
        }
        let is_equal = if or_equal && !has_constant { self.equal(left, right) } else { Bit::FALSE };
        self.or(is_greater, is_equal)
    }
}
