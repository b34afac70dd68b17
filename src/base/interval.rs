//! Interval arithmetic: the least and the greatest value that an integer can have.
//!
//! The result of each operation contains the result for every choice of operands from the given intervals, and may
//! contain more. The engine uses that to leave out overflow checks, the solver to size its words, `lint` to bound
//! variables, and the Promela export to keep within 32 bits.

/// The integers from `low` to `high`, inclusive. Arithmetic saturates at the ends of `i128`, which lie far beyond the
/// language's integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Interval {
    pub low: i128,
    pub high: i128,
}

impl Interval {
    /// The integers of the property language: every value of an `i64` or a `u64`.
    pub const INTEGERS: Interval = Interval::new(i64::MIN as i128, u64::MAX as i128);
    pub const UNBOUNDED: Interval = Interval::new(i128::MIN, i128::MAX);
    pub const SIGNED: Interval = Interval::of_bits(64, true);
    pub const UNSIGNED: Interval = Interval::of_bits(64, false);
    pub const TRUTH: Interval = Interval::new(0, 1);

    pub const fn new(low: i128, high: i128) -> Interval {
        Interval { low, high }
    }

    pub const fn point(value: i128) -> Interval {
        Interval::new(value, value)
    }

    /// The values of a machine integer that is `bits` wide.
    pub const fn of_bits(bits: u8, signed: bool) -> Interval {
        if signed {
            Interval::new(-(1 << (bits - 1)), (1 << (bits - 1)) - 1)
        } else {
            Interval::new(0, (1 << bits) - 1)
        }
    }

    pub fn contains(self, value: i128) -> bool {
        self.low <= value && value <= self.high
    }

    pub fn is_within(self, other: Interval) -> bool {
        other.low <= self.low && self.high <= other.high
    }

    /// Whether all members fit an `i64`, or all fit a `u64`.
    pub fn fits_word(self) -> bool {
        self.is_within(Interval::SIGNED) || self.is_within(Interval::UNSIGNED)
    }

    /// The number of members.
    pub fn size(self) -> u128 {
        self.high.abs_diff(self.low).saturating_add(1)
    }

    /// The member that is nearest to `value`.
    pub fn nearest(self, value: i128) -> i128 {
        value.clamp(self.low, self.high)
    }

    /// The intersection with `other`. If that is empty, the result is the nearest end of `other`.
    pub fn clamped(self, other: Interval) -> Interval {
        Interval::new(other.nearest(self.low), other.nearest(self.high))
    }

    /// The smallest interval that contains both `self` and `other`.
    pub fn hull(self, other: Interval) -> Interval {
        Interval::new(self.low.min(other.low), self.high.max(other.high))
    }

    /// The greatest absolute value of a member.
    pub fn magnitude(self) -> i128 {
        self.low.saturating_abs().max(self.high.saturating_abs())
    }

    /// The number of bits that hold every member in two's complement, the sign bit included.
    pub fn width(self) -> usize {
        let bits = |value: i128| 129 - (if value < 0 { !value } else { value }).leading_zeros() as usize;
        bits(self.low).max(bits(self.high))
    }

    pub fn plus(self, other: Interval) -> Interval {
        Interval::new(self.low.saturating_add(other.low), self.high.saturating_add(other.high))
    }

    pub fn minus(self, other: Interval) -> Interval {
        self.plus(other.negated())
    }

    pub fn negated(self) -> Interval {
        self.times(Interval::point(-1))
    }

    pub fn times(self, other: Interval) -> Interval {
        let scaled =
            |by: i128| Interval::point(self.low.saturating_mul(by)).hull(Interval::point(self.high.saturating_mul(by)));
        scaled(other.low).hull(scaled(other.high))
    }

    /// Bounds on a division that rounds towards zero. A zero in `divisor` is ignored.
    pub fn quotient(self, divisor: Interval) -> Interval {
        let divisors = [divisor.low, -1, 1, divisor.high].into_iter().filter(|&by| by != 0 && divisor.contains(by));
        let corners = divisors.flat_map(|by| [self.low / by, self.high / by]);
        corners.map(Interval::point).reduce(Interval::hull).unwrap_or(Interval::point(0))
    }

    /// Bounds on `self % divisor`, where division rounds towards zero, so that the remainder has the sign of the
    /// dividend. A zero in `divisor` is ignored.
    pub fn remainder(self, divisor: Interval) -> Interval {
        self.hull(Interval::point(0)).clamped(Interval::remainders_by(divisor))
    }

    /// Bounds on the remainder of any dividend by `divisor`.
    pub fn remainders_by(divisor: Interval) -> Interval {
        let most = (divisor.magnitude() - 1).max(0);
        Interval::new(-most, most)
    }

    /// Bounds on `&`, `|` and `^`, none of which needs more bits than its wider operand.
    pub fn bitwise(self, other: Interval) -> Interval {
        let both = self.hull(other);
        let high = i128::MAX >> (128 - both.width());
        Interval::new(if both.low >= 0 { 0 } else { !high }, high)
    }

    /// Bounds on `&`. An operand that is never negative is a mask, which the result cannot exceed.
    pub fn bit_and(self, other: Interval) -> Interval {
        let masks = [self, other].into_iter().filter(|mask| mask.low >= 0);
        match masks.map(|mask| mask.high).min() {
            Some(high) => Interval::new(0, high),
            None => self.bitwise(other),
        }
    }

    /// Bounds on `<<`. `count` must lie from 0 to 126.
    pub fn shifted_left(self, count: Interval) -> Interval {
        self.times(Interval::new(1 << count.low, 1 << count.high))
    }

    /// Bounds on an arithmetic `>>`. `count` must lie from 0 to 127.
    pub fn shifted_right(self, count: Interval) -> Interval {
        let by = |count: i128| Interval::new(self.low >> count, self.high >> count);
        by(count.low).hull(by(count.high))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Interval;

    /// A short interval near zero, or near a place where 32 or 64 bits overflow.
    fn interval() -> impl Strategy<Value = Interval> {
        let edges = vec![i32::MIN.into(), u32::MAX.into(), i64::MIN.into(), i64::MAX.into(), u64::MAX.into()];
        let centre = prop_oneof![3 => Just(0i128), 1 => prop::sample::select(edges)];
        (centre, -20i128..20, 0i128..20)
            .prop_map(|(centre, offset, length)| Interval::new(centre + offset, centre + offset + length))
    }

    /// The hull of all results of `operation`, found by trying every pair of operands.
    fn brute_force(left: Interval, right: Interval, operation: fn(i128, i128) -> Option<i128>) -> Option<Interval> {
        let pairs = (left.low..=left.high).flat_map(|a| (right.low..=right.high).map(move |b| (a, b)));
        pairs.filter_map(|(a, b)| operation(a, b)).map(Interval::point).reduce(Interval::hull)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn sums_products_and_quotients_have_exact_bounds(left in interval(), right in interval()) {
            prop_assert_eq!(Some(left.plus(right)), brute_force(left, right, i128::checked_add));
            prop_assert_eq!(Some(left.minus(right)), brute_force(left, right, i128::checked_sub));
            prop_assert_eq!(Some(left.times(right)), brute_force(left, right, |a, b| Some(a.saturating_mul(b))));
            let quotients = brute_force(left, right, i128::checked_div);
            prop_assert_eq!(left.quotient(right), quotients.unwrap_or(Interval::point(0)));
        }

        #[test]
        fn shifts_have_exact_bounds(value in interval(), low in 0i128..60, length in 0i128..6) {
            let count = Interval::new(low, low + length);
            let doubled = brute_force(value, count, |a, b| Some(a.saturating_mul(1 << b)));
            prop_assert_eq!(Some(value.shifted_left(count)), doubled);
            prop_assert_eq!(Some(value.shifted_right(count)), brute_force(value, count, |a, b| Some(a >> b)));
        }

        #[test]
        fn remainders_and_bit_operations_stay_within_their_bounds(left in interval(), right in interval()) {
            for (bounds, results) in [
                (left.remainder(right), brute_force(left, right, i128::checked_rem)),
                (Interval::remainders_by(right), brute_force(left, right, i128::checked_rem)),
                (left.bit_and(right), brute_force(left, right, |a, b| Some(a & b))),
                (left.bitwise(right), brute_force(left, right, |a, b| Some(a & b))),
                (left.bitwise(right), brute_force(left, right, |a, b| Some(a | b))),
                (left.bitwise(right), brute_force(left, right, |a, b| Some(a ^ b))),
            ] {
                prop_assert!(results.is_none_or(|results| results.is_within(bounds)), "{results:?} in {bounds:?}");
            }
        }

        #[test]
        fn the_width_is_the_fewest_bits_that_hold_every_member(interval in interval()) {
            let fewest = (1..100).find(|&bits| interval.is_within(Interval::of_bits(bits, true)));
            prop_assert_eq!(fewest.map(usize::from), Some(interval.width()));
        }
    }
}
