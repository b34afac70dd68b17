//! What is known of an integer before the program runs, so that arithmetic on it can do without checks.

use crate::base::interval::Interval;
use crate::lang::ir::BinaryOp;

impl Interval {
    /// That of the result, if the operator's instruction on signed words always gives it.
    pub fn of_binary(operator: BinaryOp, left: Interval, right: Interval) -> Option<Interval> {
        let are_signed = left.is_within(Interval::SIGNED) && right.is_within(Interval::SIGNED);
        // Only a constant is sure not to be zero after a read that has faulted.
        let is_safe_division = are_signed && right.low > 0 && right.low == right.high;
        let result = match operator {
            BinaryOp::Add => left.plus(right),
            BinaryOp::Subtract => left.plus(right.negated()),
            BinaryOp::Multiply => left.times(right),
            BinaryOp::Divide if is_safe_division => left.quotient(right),
            BinaryOp::Remainder if is_safe_division => Interval { low: 1 - right.high, high: right.high - 1 },
            BinaryOp::BitAnd if right.low >= 0 => Interval { low: 0, high: right.high },
            BinaryOp::BitAnd | BinaryOp::BitOr | BinaryOp::BitXor if are_signed => Interval::SIGNED,
            _ => return None,
        };
        (result.is_within(Interval::SIGNED) || result.is_within(Interval::UNSIGNED)).then_some(result)
    }
}
