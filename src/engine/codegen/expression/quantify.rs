//! Quantifiers, in generated code: their loops, and the values that a report shows of them.

use std::ops::Range;

use super::Evaluator;
use super::accumulator::Accumulator;
use super::arithmetic::{Escape, Tagged, TaggedVariable};
use super::fast_loop::FastLoop;
use crate::engine::bound::{Expr, MAX_SLOW_VALUES, MAX_VALUES, Quantified};
use crate::engine::codegen::emit::{Block, IntCC, Value, Variable};
use crate::engine::layout::upcall::EnginePlacement;
use crate::engine::layout::value::tag;
use crate::lang::ir::{Bound, LoopLevel, Side};

/// A quantifier's loop runs in batches of this many iterations. Each batch is counted against the limit on iterations,
/// and is first tried as an optimised [`FastLoop`].
const CHUNK: u64 = 1024;

/// The state of one quantifier while its code is emitted.
pub struct Quantification<'a> {
    pub quantified: &'a Quantified,
    pub accumulator: Accumulator<'a>,
    /// The values that a report shows for a quantifier, such as `i` and `a[i]`. They are copied at the first
    /// counterexample of a `forall`, or the first witness of an `exists`.
    witness: Vec<TaggedVariable>,
    budget: Variable,
    escape: Escape,
}

impl Evaluator<'_> {
    pub(super) fn quantify(&self, quantified: &Quantified, escape: Escape) -> Tagged {
        let e = self.e;
        let shown = self.notes_in(quantified.inner_notes());
        let quantification = Quantification {
            quantified,
            accumulator: Accumulator::new(self.arithmetic(escape), quantified.quantifier),
            witness: shown.iter().map(|_| TaggedVariable::unevaluated(e)).collect(),
            budget: self.budget.unwrap_or_else(|| e.variable(MAX_VALUES)),
            escape,
        };
        let mut locals = self.locals.to_vec();
        locals.resize(quantified.first + quantified.variables(), Tagged::unsigned(e, 0));
        quantification.visit(Evaluator { locals: &locals, budget: Some(quantification.budget), ..*self }, 0);
        self.copy_notes(shown, &quantification.witness);
        quantification.accumulator.finish()
    }

    /// The Cranelift variables in which the subexpressions numbered `range` leave their values for a violation report.
    /// A report shows only a limited number of values, so there may be fewer than asked for.
    fn notes_in(&self, range: Range<usize>) -> &[TaggedVariable] {
        &self.notes[range.start.min(self.notes.len())..range.end.min(self.notes.len())]
    }

    fn copy_notes(&self, to: &[TaggedVariable], from: &[TaggedVariable]) {
        for (to, from) in to.iter().zip(from) {
            to.set(self.e, from.word, from.tag);
        }
    }

    /// Calls `body` with a copy of this evaluator in which the variable `Expr::Local(local)` is bound to `value`.
    pub(super) fn with_local<T>(&self, local: usize, value: Tagged, body: impl FnOnce(Evaluator) -> T) -> T {
        let mut locals = self.locals.to_vec();
        locals[local] = value;
        body(Evaluator { locals: &locals, ..*self })
    }
}

impl Quantification<'_> {
    /// Emits a quantifier's nest of `for` loops and `if` tests recursively, from the level `position` inwards. The
    /// innermost level evaluates the body, and folds it into the result.
    fn visit(&self, evaluator: Evaluator, position: usize) {
        let e = evaluator.e;
        let skip = e.block();
        match self.quantified.steps.get(position) {
            None => self.accumulator.add(evaluator, &self.quantified.term, self.escape, || {
                evaluator.copy_notes(&self.witness, evaluator.notes_in(self.quantified.inner_notes()));
            }),
            Some(LoopLevel::Test(test)) => {
                evaluator.require(test, true, skip, self.escape);
                self.visit(evaluator, position + 1);
            }
            Some(LoopLevel::Loop { local, cases }) => {
                let (first, last) = self.ends(evaluator, cases, skip);
                self.run_loop(evaluator, position, *local, first, last);
            }
        }
        e.place(skip);
    }

    fn run_loop(&self, evaluator: Evaluator, position: usize, local: usize, first: Value, last: Value) {
        let e = evaluator.e;
        let next = e.variable(first);
        let notes = evaluator.notes_in(self.quantified.notes[position].clone());
        e.repeat(|done| {
            let more = e.min(e.sub(last, next), CHUNK - 1);
            let chunk_done = e.block();
            let chunk_last = e.add(next, more);
            self.charge(evaluator, position, e.add(more, 1));
            FastLoop::try_chunk(self, evaluator, position, local, next, chunk_last);
            e.repeat(|_| {
                for note in notes {
                    e.set(note.tag, tag::UNEVALUATED);
                }
                let value = Tagged::signed(e, e.word(next));
                if let Some(note) = notes.first() {
                    note.set(e, value.word, value.tag);
                }
                evaluator.with_local(local, value, |inner| self.visit(inner, position + 1));
                e.set(next, e.add(next, 1));
                e.jump_if(e.eq(value.word, chunk_last), chunk_done);
            });
            e.place(chunk_done);
            e.jump_if(e.eq(chunk_last, last), done);
        });
        for note in notes {
            e.set(note.tag, tag::UNEVALUATED);
        }
    }

    /// Counts `values` more iterations against the limit for one quantifier, and makes evaluation fail once that is
    /// exceeded. An iteration counts for more if the loop at the nesting level `position` is slow, because it records
    /// values or reads them through the tracer.
    fn charge(&self, evaluator: Evaluator, position: usize, values: Value) {
        let e = evaluator.e;
        let is_outside = evaluator.library.runtime.placement == EnginePlacement::Tracer;
        let is_slow = |expr: &Expr| match expr {
            Expr::Load(..) | Expr::Mapped { .. } | Expr::CString { .. } | Expr::CountedString { .. } => is_outside,
            other => matches!(other, Expr::Recorded(..) | Expr::Fetched { .. }),
        };
        let is_slow = self.quantified.inside(position).any(|expr| expr.contains(&is_slow));
        let limit = if is_slow { MAX_SLOW_VALUES } else { MAX_VALUES };
        e.set(self.budget, e.sub(self.budget, e.mul(values, MAX_VALUES / limit)));
        self.escape.take_if(e, e.less(self.budget, 0), tag::TOO_MANY_VALUES, limit);
    }

    /// The first and the last value for a quantifier's loop. Each of `cases` is one operand of an `or` in the
    /// quantifier's condition, as a list of bounds, and the loop spans them all: `0 <= i < 3 or 7 <= i < 9` gives 0 and
    /// 8. If there is no value, control goes to `empty`.
    fn ends(&self, evaluator: Evaluator, cases: &[Vec<Bound<Expr>>], empty: Block) -> (Value, Value) {
        let e = evaluator.e;
        // The two 64-bit halves are selected separately. Cranelift would turn a selection of 128-bit values into a
        // minimum or a maximum, for which it has no code at that width.
        let pick = |condition: IntCC| {
            move |one, other| {
                let wins = e.compare(condition, one, other);
                let (one_low, one_high) = e.split(one);
                let (other_low, other_high) = e.split(other);
                e.join(e.select(wins, one_low, other_low), e.select(wins, one_high, other_high))
            }
        };
        let least = pick(IntCC::SignedLessThan);
        let most = pick(IntCC::SignedGreaterThan);
        let of_case = |bounds: &Vec<Bound<Expr>>| {
            let limits: Vec<_> = bounds.iter().map(|bound| (bound.side, self.limit(evaluator, bound))).collect();
            let on = |side| limits.iter().filter(move |&&(its_side, _)| its_side == side).map(|&(_, limit)| limit);
            on(Side::Lower).reduce(most).zip(on(Side::Upper).reduce(least))
        };
        let hull = cases
            .iter()
            .filter_map(of_case)
            .reduce(|(first, last), (other_first, other_last)| (least(first, other_first), most(last, other_last)));
        let (first, last) = hull.expect("a loop has bounds on both sides");
        e.jump_if(e.less(last, first), empty);
        (self.narrow(evaluator, first), self.narrow(evaluator, last))
    }

    fn narrow(&self, evaluator: Evaluator, wide: Value) -> Value {
        let e = evaluator.e;
        let (word, upper) = e.split(wide);
        self.escape.take_if(e, e.ne(upper, e.sar(word, 63)), tag::OVERFLOW, 0);
        word
    }

    /// Solves the linear inequality `bound` for the loop variable: the least value that a lower bound allows, or the
    /// greatest that an upper one does, as a 128-bit integer.
    fn limit(&self, evaluator: Evaluator, bound: &Bound<Expr>) -> Value {
        let e = evaluator.e;
        let constant = |value: i128| e.join(value as u64, (value >> 64) as i64);
        let sum = bound.terms.iter().fold(constant(bound.constant), |sum, (factor, term)| {
            match (factor, evaluator.whole(term, self.escape).wide(e)) {
                (1, term) => e.add(sum, term),
                (-1, term) => e.sub(sum, term),
                (&factor, term) => e.add(sum, e.mul(term, constant(factor))),
            }
        });
        if bound.divisor == 1 {
            return sum;
        }
        let sum = self.narrow(evaluator, sum);
        let divisor = bound.divisor as i64;
        let quotient = e.signed_div(sum, divisor);
        let remainder = e.signed_rem(sum, divisor);
        let rounded = match bound.side {
            Side::Lower => e.add(quotient, e.flag(e.less(0, remainder))),
            Side::Upper => e.sub(quotient, e.flag(e.less(remainder, 0))),
        };
        Tagged::signed(e, rounded).wide(e)
    }
}
