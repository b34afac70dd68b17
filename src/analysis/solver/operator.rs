//! The language's operators on symbolic integers, each with the condition under which it has no value.

use super::circuit::{Bit, Circuit};
use super::polynomial::{Integer, Solver};
use crate::base::interval::Interval;
use crate::lang::ir::BinaryOp;

/// A reason why an expression can be undefined, such as an overflow or a division by zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hazard {
    Overflow,
    DivisionByZero,
    NegativeShift,
    IndexOutOfRange,
    EmptyRange,
}

const LAST_BIT: i128 = 63;

impl Solver {
    /// The condition that `left operator right` holds. `operator` must be a comparison.
    pub fn comparison(&mut self, operator: BinaryOp, left: &Integer, right: &Integer) -> Bit {
        match operator {
            BinaryOp::Equal => self.equal(left, right),
            BinaryOp::NotEqual => !self.equal(left, right),
            BinaryOp::Less => !self.at_least(left, right),
            BinaryOp::LessOrEqual => self.at_least(right, left),
            BinaryOp::Greater => !self.at_least(right, left),
            _ => self.at_least(left, right),
        }
    }

    /// Applies an arithmetic or bit operator. Returns the result, and each way in which it can be undefined, such as an
    /// overflow, with the condition for that. Where one of those conditions holds, the result is arbitrary.
    pub fn arithmetic(&mut self, operator: BinaryOp, left: &Integer, right: &Integer) -> (Integer, Vec<(Hazard, Bit)>) {
        let mut hazards = Vec::new();
        let (result, fits) = match operator {
            BinaryOp::Add => self.checked(self.plus(left, right)),
            BinaryOp::Subtract => self.checked(self.minus(left, right)),
            BinaryOp::Multiply => self.times(left, right),
            BinaryOp::Divide | BinaryOp::Remainder => {
                hazards.push((Hazard::DivisionByZero, self.is_zero(right)));
                self.division(operator, left, right)
            }
            BinaryOp::ShiftLeft | BinaryOp::ShiftRight => {
                hazards.push((Hazard::NegativeShift, !self.at_least(right, &Integer::constant(0))));
                if operator == BinaryOp::ShiftLeft {
                    self.shift_left(left, right)
                } else {
                    self.shift_right(left, right)
                }
            }
            _ => self.bitwise(operator, left, right),
        };
        hazards.push((Hazard::Overflow, !fits));
        (result, hazards)
    }

    /// The symbolic quotient or remainder, as `operator` says, and the condition that it does not overflow. An exact
    /// division of a polynomial by a constant, such as `(4*x + 2) / 2`, needs no divider circuit.
    fn division(&mut self, operator: BinaryOp, dividend: &Integer, divisor: &Integer) -> (Integer, Bit) {
        let is_quotient = operator == BinaryOp::Divide;
        if let Some(by) = divisor.as_constant().filter(|&by| by != 0)
            && dividend.terms.iter().all(|term| term.coefficient % by == 0)
        {
            let quotient = dividend.terms.iter().map(|term| term.divided(by));
            let quotient = self.collect(quotient, dividend.bounds.quotient(divisor.bounds));
            return self.checked(if is_quotient { quotient } else { Integer::constant(0) });
        }
        let dividend_word = self.word(dividend);
        let divisor_word = self.word(divisor);
        let (quotient, remainder) = self.circuit.divide(&dividend_word, &divisor_word);
        if is_quotient {
            self.checked_word(&quotient, dividend.bounds.quotient(divisor.bounds))
        } else {
            self.checked_word(&remainder, dividend.bounds.remainder(divisor.bounds))
        }
    }

    /// Limits the count of a shift to 64, since every larger count has the same effect.
    fn shift_count(&mut self, count: &Integer) -> Integer {
        let is_beyond = self.at_least(count, &Integer::constant(LAST_BIT + 1));
        let count = self.choice(is_beyond, &Integer::constant(LAST_BIT + 1), count);
        let word = self.word(&count);
        self.atom(&word, count.bounds.clamped(Interval::new(0, LAST_BIT + 1)))
    }

    fn shift_left(&mut self, value: &Integer, count: &Integer) -> (Integer, Bit) {
        let count = self.shift_count(count);
        if let Some(count @ ..=LAST_BIT) = count.as_constant() {
            return self.times(value, &Integer::constant(1 << count));
        }
        let value_word = self.word(value);
        let count_word = self.word(&count);
        let shifted = self.circuit.shift(&value_word, &count_word, true);
        self.checked_word(&shifted, value.bounds.shifted_left(count.bounds))
    }

    fn shift_right(&mut self, value: &Integer, count: &Integer) -> (Integer, Bit) {
        let count = self.shift_count(count);
        let value_word = self.word(value);
        let count_word = self.word(&count);
        let shifted = self.circuit.shift(&value_word, &count_word, false);
        self.checked_word(&shifted, value.bounds.shifted_right(count.bounds))
    }

    fn bitwise(&mut self, operator: BinaryOp, left: &Integer, right: &Integer) -> (Integer, Bit) {
        let bounds = match operator {
            BinaryOp::BitAnd => left.bounds.bit_and(right.bounds),
            _ => left.bounds.bitwise(right.bounds),
        };
        let gate = match operator {
            BinaryOp::BitAnd => Circuit::and,
            BinaryOp::BitOr => Circuit::or,
            _ => Circuit::xor,
        };
        let left = self.word(left);
        let right = self.word(right);
        let word = self.circuit.bitwise(&left, &right, gate);
        self.checked_word(&word, bounds)
    }

    /// If-then-else: the integer that is `then` where `condition` holds, and `otherwise` elsewhere.
    pub fn choice(&mut self, condition: Bit, then: &Integer, otherwise: &Integer) -> Integer {
        match condition {
            Bit::TRUE => then.clone(),
            _ if condition == Bit::FALSE || then == otherwise => otherwise.clone(),
            _ => {
                let then_word = self.word(then);
                let otherwise_word = self.word(otherwise);
                let word = self.circuit.choose(condition, &then_word, &otherwise_word);
                self.atom(&word, then.bounds.hull(otherwise.bounds).clamped(Interval::INTEGERS))
            }
        }
    }
}
