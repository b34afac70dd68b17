//! The least and the greatest value that an integer can have.

/// Both ends belong to it. Arithmetic saturates, far beyond the language's integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Interval {
    pub low: i128,
    pub high: i128,
}

impl Interval {
    /// The integers of the language.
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

    /// The values of a machine integer.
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

    pub fn size(self) -> u128 {
        self.high.abs_diff(self.low).saturating_add(1)
    }

    /// The member that is nearest to `value`.
    pub fn nearest(self, value: i128) -> i128 {
        value.clamp(self.low, self.high)
    }

    /// The common part, or the end of `other` that is nearest if there is none.
    pub fn clamped(self, other: Interval) -> Interval {
        Interval::new(other.nearest(self.low), other.nearest(self.high))
    }

    pub fn hull(self, other: Interval) -> Interval {
        Interval::new(self.low.min(other.low), self.high.max(other.high))
    }

    pub fn magnitude(self) -> i128 {
        self.low.saturating_abs().max(self.high.saturating_abs())
    }

    /// How many bits two's complement needs.
    pub fn width(self) -> usize {
        let bits = |value: i128| 129 - (if value < 0 { !value } else { value }).leading_zeros() as usize;
        bits(self.low).max(bits(self.high))
    }

    pub fn plus(self, other: Interval) -> Interval {
        Interval::new(self.low.saturating_add(other.low), self.high.saturating_add(other.high))
    }

    pub fn negated(self) -> Interval {
        self.times(Interval::point(-1))
    }

    pub fn times(self, other: Interval) -> Interval {
        let scaled =
            |by: i128| Interval::point(self.low.saturating_mul(by)).hull(Interval::point(self.high.saturating_mul(by)));
        scaled(other.low).hull(scaled(other.high))
    }

    /// For divisors other than zero.
    pub fn quotient(self, divisor: Interval) -> Interval {
        let divisors = [divisor.low, -1, 1, divisor.high].into_iter().filter(|&by| by != 0 && divisor.contains(by));
        let corners = divisors.flat_map(|by| [self.low / by, self.high / by]);
        corners.map(Interval::point).reduce(Interval::hull).unwrap_or(Interval::point(0))
    }

    /// For divisors other than zero.
    pub fn remainder(self, divisor: Interval) -> Interval {
        let most = (divisor.magnitude() - 1).max(0);
        self.hull(Interval::point(0)).clamped(Interval::new(-most, most))
    }
}
