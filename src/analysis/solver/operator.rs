//! The language's operators on symbolic integers, each with the condition under which it has no value.

use super::circuit::{Bit, Circuit};
use super::polynomial::{Integer, Solver};
use crate::base::interval::Interval;
use crate::lang::ast::BinaryOp;

/// Why a term can be undefined.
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
    /// The operator is a comparison.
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

    /// An arithmetic or bit operator. The result is arbitrary where one of the hazards holds.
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

    fn division(&mut self, operator: BinaryOp, dividend: &Integer, divisor: &Integer) -> (Integer, Bit) {
        let is_quotient = operator == BinaryOp::Divide;
        if let Some(by) = divisor.as_constant().filter(|&by| by != 0)
            && dividend.terms.iter().all(|term| term.1 % by == 0)
        {
            let quotient = dividend.terms.iter().map(|&(monomial, coefficient)| (monomial, coefficient / by));
            let quotient = self.collect(quotient, dividend.bounds.quotient(divisor.bounds));
            return self.checked(if is_quotient { quotient } else { Integer::constant(0) });
        }
        let words = (self.word(dividend), self.word(divisor));
        let (quotient, remainder) = self.circuit.divide(&words.0, &words.1);
        match is_quotient {
            true => self.checked_word(&quotient, dividend.bounds.quotient(divisor.bounds)),
            false => self.checked_word(&remainder, dividend.bounds.remainder(divisor.bounds)),
        }
    }

    /// A shift's count, where all that are beyond the last bit are alike.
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
        let words = (self.word(value), self.word(&count));
        let shifted = self.circuit.shift(&words.0, &words.1, true);
        self.checked_word(&shifted, value.bounds.times(Interval::new(1 << count.bounds.low, 1 << count.bounds.high)))
    }

    fn shift_right(&mut self, value: &Integer, count: &Integer) -> (Integer, Bit) {
        let count = self.shift_count(count);
        let words = (self.word(value), self.word(&count));
        let shifted = self.circuit.shift(&words.0, &words.1, false);
        let by = |count: i128| Interval::new(value.bounds.low >> count, value.bounds.high >> count);
        self.checked_word(&shifted, by(count.bounds.low).hull(by(count.bounds.high)))
    }

    fn bitwise(&mut self, operator: BinaryOp, left: &Integer, right: &Integer) -> (Integer, Bit) {
        let both = left.bounds.hull(right.bounds);
        let widest = Interval::of_bits(both.width() as u8, true);
        let mut bounds = Interval::new(if both.low >= 0 { 0 } else { widest.low }, widest.high);
        let gate = match operator {
            BinaryOp::BitAnd => {
                let masks = [left.bounds, right.bounds].into_iter().filter(|mask| mask.low >= 0);
                bounds = masks.map(|mask| mask.high).min().map_or(bounds, |high| Interval::new(0, high));
                Circuit::and
            }
            BinaryOp::BitOr => Circuit::or,
            _ => Circuit::xor,
        };
        let words = (self.word(left), self.word(right));
        let word = self.circuit.bitwise(&words.0, &words.1, gate);
        self.checked_word(&word, bounds)
    }

    pub fn choice(&mut self, condition: Bit, then: &Integer, otherwise: &Integer) -> Integer {
        match condition {
            Bit::TRUE => then.clone(),
            _ if condition == Bit::FALSE || then == otherwise => otherwise.clone(),
            _ => {
                let words = (self.word(then), self.word(otherwise));
                let word = self.circuit.choose(condition, &words.0, &words.1);
                self.atom(&word, then.bounds.hull(otherwise.bounds).clamped(Interval::INTEGERS))
            }
        }
    }
}
