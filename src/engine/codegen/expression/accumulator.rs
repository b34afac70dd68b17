//! Combines the terms of a quantifier into its result, in generated code.

use std::cell::Cell;

use super::Evaluator;
use super::arithmetic::{Arithmetic, Escape, Tagged, TaggedVariable};
use crate::base::interval::Interval;
use crate::engine::bound::Expr;
use crate::engine::codegen::emit::{Value, Variable};
use crate::engine::layout::kinds::Kinds;
use crate::engine::layout::value::tag;
use crate::lang::ir::{BinaryOp, Quantifier};

/// The result of a quantifier so far. The meaning of three of its variables depends on the quantifier:
///
/// | Quantifier | `word` | `upper` | `mark` |
/// | --- | --- | --- | --- |
/// | `forall`, `exists` | 1 once a term has decided the result | | |
/// | `count` | The count | | |
/// | `sum` | The lower word of the sum | The upper word | |
/// | `product` | The magnitude | The sign | Nonzero after an overflow |
/// | `min`, `max` | The word of the best term | Its tag | Nonzero once there is a term |
pub struct Accumulator<'a> {
    arithmetic: Arithmetic<'a>,
    quantifier: Quantifier,
    word: Variable,
    upper: Variable,
    mark: Variable,
    /// The running sum or product of a quantifier's floating-point terms, kept apart from that of its integer terms.
    /// Until the first such term it is the integer 0 for a sum, and 1 for a product.
    floats: TaggedVariable,
    /// The types (integer, float or string) that the quantifier's terms can have at run time.
    kinds: Cell<Kinds>,
}

impl<'a> Accumulator<'a> {
    pub fn new(arithmetic: Arithmetic<'a>, quantifier: Quantifier) -> Self {
        let e = arithmetic.e;
        let unit = u8::from(quantifier == Quantifier::Product);
        let [word, upper, mark, float, float_tag] = [unit, 0, 0, unit, 0].map(|initial| e.variable(initial));
        Accumulator {
            arithmetic,
            quantifier,
            word,
            upper,
            mark,
            floats: TaggedVariable { word: float, tag: float_tag },
            kinds: Kinds::INTEGER.into(),
        }
    }

    /// The Cranelift variables that hold a quantifier's running result, such as a partial sum. A caller saves and
    /// restores them to undo [`Accumulator::add`].
    pub fn variables(&self) -> [Variable; 5] {
        [self.word, self.upper, self.mark, self.floats.word, self.floats.tag]
    }

    /// Emits one iteration of a quantifier: evaluates its body `term`, and folds the value into the running result.
    /// `on_decisive_term` emits the code to run at the first counterexample of a `forall`, or the first witness of an
    /// `exists`.
    pub fn add(&self, evaluator: Evaluator, term: &Expr, escape: Escape, on_decisive_term: impl FnOnce()) {
        let e = self.arithmetic.e;
        let done = e.block();
        match self.quantifier {
            Quantifier::Forall | Quantifier::Exists => {
                let decides = e.cold_block();
                evaluator.require(term, self.quantifier == Quantifier::Forall, decides, escape);
                e.jump(done);
                e.place(decides);
                e.cold(|| {
                    e.jump_if(e.word(self.word), done);
                    on_decisive_term();
                    e.set(self.word, 1);
                });
            }
            Quantifier::Count => e.set(self.word, e.add(self.word, e.flag(evaluator.truth(term, escape)))),
            _ => {
                let term = evaluator.value(term, escape);
                let arithmetic = evaluator.arithmetic(escape);
                self.kinds.set(self.kinds.get() | term.kinds);
                match self.quantifier {
                    Quantifier::Max | Quantifier::Min => self.update_extreme(&arithmetic, term),
                    _ if term.kinds == Kinds::INTEGER => self.add_integer(term),
                    _ => e.either(
                        e.less(tag::ADDRESS, term.tag),
                        || self.add_float(&arithmetic, term),
                        || self.add_integer(term),
                    ),
                }
            }
        }
        e.place(done);
    }

    fn operator(&self) -> BinaryOp {
        if self.quantifier == Quantifier::Sum { BinaryOp::Add } else { BinaryOp::Multiply }
    }

    fn float_part(&self) -> Tagged {
        self.floats.get(self.arithmetic.e, Kinds::INTEGER | Kinds::FLOAT)
    }

    fn add_float(&self, arithmetic: &Arithmetic, term: Tagged) {
        let total = arithmetic.binary(self.operator(), self.float_part(), term);
        self.floats.set(arithmetic.e, total.word, total.tag);
    }

    fn add_integer(&self, term: Tagged) {
        let e = self.arithmetic.e;
        if self.quantifier == Quantifier::Sum {
            let (word, upper) = e.split(e.add(e.join(self.word, self.upper), term.wide(e)));
            e.set(self.word, word);
            e.set(self.upper, upper);
            return;
        }
        // A zero factor makes the product zero, even if the earlier factors overflowed. It then stays zero, so no later
        // factor can overflow it.
        let magnitude = term.magnitude(e);
        e.set(self.mark, e.select(magnitude, e.or(self.mark, e.mul_high(self.word, magnitude)), 0));
        e.set(self.word, e.mul(self.word, magnitude));
        e.set(self.upper, e.xor(self.upper, term.sign(e)));
    }

    fn update_extreme(&self, arithmetic: &Arithmetic, term: Tagged) {
        let e = arithmetic.e;
        if term.kinds.has(Kinds::TEXT) {
            arithmetic.escape.take_if(e, e.eq(term.tag, tag::TEXT), tag::NOT_A_NUMBER, 0);
        }
        let best =
            Tagged { word: e.select(e.word(self.mark), self.word, term.word), tag: self.best_tag(term.tag), ..term };
        let operator = if self.quantifier == Quantifier::Max { BinaryOp::Greater } else { BinaryOp::Less };
        let wins = arithmetic.binary(operator, term, best).word;
        e.set(self.word, e.select(wins, term.word, best.word));
        e.set(self.upper, e.select(wins, term.tag, best.tag));
        e.set(self.mark, 1);
    }

    fn best_tag(&self, first: Value) -> Value {
        self.arithmetic.e.select(self.arithmetic.e.word(self.mark), self.upper, first)
    }

    pub fn finish(&self) -> Tagged {
        let Arithmetic { e, escape, .. } = self.arithmetic;
        let kinds = Kinds::of_quantifier(self.quantifier, self.kinds.get());
        let whole = match self.quantifier {
            Quantifier::Forall => return Tagged::within(e, e.xor(self.word, 1), Interval::TRUTH),
            Quantifier::Exists => return Tagged::within(e, self.word, Interval::TRUTH),
            Quantifier::Count => return Tagged::signed(e, e.word(self.word)),
            Quantifier::Max | Quantifier::Min => {
                escape.take_if(e, e.eq(self.mark, 0), tag::EMPTY_RANGE, 0);
                return Tagged::new(e, self.word, self.upper, kinds);
            }
            Quantifier::Sum => self.arithmetic.narrow(e.join(self.word, self.upper)),
            Quantifier::Product => {
                escape.take_if(e, e.word(self.mark), tag::OVERFLOW, 0);
                self.arithmetic.with_sign(e.word(self.word), e.word(self.upper))
            }
        };
        if kinds == Kinds::INTEGER { whole } else { self.arithmetic.binary(self.operator(), self.float_part(), whole) }
    }
}
