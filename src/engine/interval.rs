//! What is known of an integer before the program runs, so that arithmetic on it can do without checks.

use crate::lang::ast::BinaryOp;

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub low: i128,
    pub high: i128,
}

impl Interval {
    pub const ANY: Interval = Interval { low: i64::MIN as i128, high: u64::MAX as i128 };
    pub const SIGNED: Interval = Interval::of_bits(64, true);
    pub const UNSIGNED: Interval = Interval::of_bits(64, false);
    pub const TRUTH: Interval = Interval::of_bits(1, false);

    pub const fn of_bits(bits: u8, signed: bool) -> Interval {
        let low = if signed { -1 << (bits - 1) } else { 0 };
        Interval { low, high: low + (1 << bits) - 1 }
    }

    pub fn is_within(self, other: Interval) -> bool {
        other.low <= self.low && self.high <= other.high
    }

    /// That of the result, if the operator's instruction on signed words always gives it.
    pub fn of_binary(operator: BinaryOp, left: Interval, right: Interval) -> Option<Interval> {
        let corners = |apply: fn(i128, i128) -> Option<i128>| {
            let [a, b] = [left.low, left.high].map(|one| apply(one, right.low).zip(apply(one, right.high)));
            let ((a, b), (c, d)) = a.zip(b)?;
            Some(Interval { low: a.min(b).min(c).min(d), high: a.max(b).max(c).max(d) })
        };
        let are_signed = left.is_within(Interval::SIGNED) && right.is_within(Interval::SIGNED);
        // Only a constant is sure not to be zero after a read that has faulted.
        let is_safe_division = are_signed && right.low > 0 && right.low == right.high;
        let result = match operator {
            BinaryOp::Add => corners(i128::checked_add)?,
            BinaryOp::Subtract => corners(i128::checked_sub)?,
            BinaryOp::Multiply => corners(i128::checked_mul)?,
            BinaryOp::Divide if is_safe_division => corners(i128::checked_div)?,
            BinaryOp::Remainder if is_safe_division => Interval { low: 1 - right.high, high: right.high - 1 },
            BinaryOp::BitAnd if right.low >= 0 => Interval { low: 0, high: right.high },
            BinaryOp::BitAnd | BinaryOp::BitOr | BinaryOp::BitXor if are_signed => Interval::SIGNED,
            _ => return None,
        };
        (result.is_within(Interval::SIGNED) || result.is_within(Interval::UNSIGNED)).then_some(result)
    }
}
