//! An optimised form of a quantifier's innermost loop, which is tried first for each chunk of values.
//!
//! Loop-invariant subexpressions are hoisted, and a small body is unrolled. An address that is linear in the loop's
//! variable is checked only at the chunk's two ends, which covers all between. Faults are looked for once, after the
//! chunk. A fast loop keeps no notes for a report: if anything is undefined or decides the result, it restores the
//! accumulator, and the ordinary loop does the chunk again.

use std::cell::Cell;
use std::collections::HashMap;

use super::Evaluator;
use super::arithmetic::{Escape, Tagged};
use super::quantify::Quantification;
use crate::base::interval::Interval;
use crate::engine::bound::{Expr, View};
use crate::engine::codegen::emit::{Emit, Value, Variable};
use crate::engine::layout::upcall::EnginePlacement;
use crate::lang::ir::{BinaryOp, LoopLevel};
use crate::target::symbols::Operator;

/// The fewest iterations for which a quantifier's optimised loop is used. For fewer, the checks before the loop cost
/// more than it saves.
const LEAST_VALUES: u64 = 12;
/// The largest loop body that is unrolled, measured in nodes of its expression trees.
const SMALL_BODY: usize = 100;
/// The largest quantifier body, in expression nodes, for which an optimised loop is generated. A larger one would keep
/// too many hoisted values on the stack.
const LARGEST_BODY: usize = 400;
const UNROLLED: u64 = 4;
/// A quantifier's optimised loop is used only while the loop variable fits in this many bits, so that arithmetic on it
/// needs few checks for overflow.
const VARIABLE_BITS: u8 = 48;

/// A subexpression that was hoisted out of a quantifier's loop: a loop-invariant value, or the start address and the
/// stride of a load such as `a[i]`.
enum Prepared {
    /// The value of a loop-invariant subexpression.
    Value(Tagged),
    /// A strided load, such as `a[i]`: its address is `first` in the first iteration, and grows by `stride` in each
    /// later one.
    Stream { first: Value, stride: i64, bytes: u8, signed: bool },
}

pub struct FastLoop {
    /// The loop variable, as its `Expr::Local` number.
    local: usize,
    /// Local variables (`Expr::Local`) with this number or a higher one are bound inside the loop's body, so an
    /// expression that uses one cannot be hoisted. They are the parameters of pure functions that the body calls.
    inner: usize,
    /// The subexpressions that were hoisted out of the loop, keyed by the addresses of their `Expr` nodes.
    prepared: HashMap<*const Expr, Prepared>,
    /// The number of the iteration being emitted, counted from the loop's start, as two addends: the run-time loop
    /// counter, and the index of this copy of the unrolled body.
    offset: Cell<Option<(Value, u64)>>,
}

impl FastLoop {
    /// Emits an unrolled loop with hoisted checks for a quantifier such as `forall`. It runs the loop variable from
    /// `next` towards `last`, and advances `next` past the iterations that it has done. It may give up and do none, and
    /// it always leaves `last` to the general loop that follows.
    pub fn try_chunk(
        quantification: &Quantification,
        evaluator: Evaluator,
        position: usize,
        local: usize,
        next: Variable,
        last: Value,
    ) {
        let e = evaluator.e;
        let runtime = evaluator.library.runtime;
        let quantified = quantification.quantified;
        let steps = &quantified.steps[position + 1..];
        let body = || quantified.inside(position);
        let is_obstacle = |expr: &Expr| match expr {
            Expr::Load(..) | Expr::Mapped { .. } => runtime.placement == EnginePlacement::Tracer,
            Expr::Quantified(_) | Expr::Recorded(..) | Expr::Fetched { .. } => true,
            Expr::Follow(..) | Expr::StackSearch(_) => true,
            other => matches!(other, Expr::CString { .. } | Expr::CountedString { .. }),
        };
        let size: usize = body().map(Expr::size).sum();
        if size > LARGEST_BODY
            || steps.iter().any(|step| matches!(step, LoopLevel::Loop { .. }))
            || body().any(|expr| expr.contains(&is_obstacle))
        {
            return;
        }
        let start = e.word(next);
        let give_up = Escape::new(e);
        let done = e.block();
        let unrolled = if size <= SMALL_BODY { UNROLLED } else { 1 };
        let count = e.and(e.sub(last, start), !(unrolled - 1));
        e.jump_if(e.below(count, LEAST_VALUES), done);
        let half = 1u64 << (VARIABLE_BITS - 2);
        e.jump_unless(e.below(e.add(start, half), 2 * half), done);

        let before = quantification.accumulator.variables().map(|variable| (variable, e.word(variable)));
        let evaluator = Evaluator { notes: &[], ..evaluator };
        let mut fast_loop =
            FastLoop { local, inner: evaluator.locals.len(), prepared: HashMap::new(), offset: None.into() };
        let ends = [start, e.add(start, e.sub(count, 1))];
        for expr in body() {
            fast_loop.prepare(evaluator, expr, ends, give_up);
        }
        runtime.clear_fault(e);
        let offset = e.variable(0);
        e.repeat_while(|| {
            for copy in 0..unrolled {
                fast_loop.offset.set(Some((e.word(offset), copy)));
                let value = FastLoop::variable(e, e.add(e.add(start, offset), copy));
                Evaluator { fast_loop: Some(&fast_loop), ..evaluator }.with_local(local, value, |inner| {
                    let skip = e.block();
                    for test in steps.iter().flat_map(LoopLevel::expressions) {
                        inner.require(test, true, skip, give_up);
                    }
                    quantification.accumulator.add(inner, &quantified.term, give_up, || e.jump(give_up.block));
                    e.place(skip);
                });
            }
            e.set(offset, e.add(offset, unrolled));
            e.ne(offset, count)
        });
        e.jump_if(runtime.faulted(e), give_up.block);
        e.set(next, e.add(start, count));
        give_up.handle(e, || {
            for (variable, value) in before {
                e.set(variable, value);
            }
        });
        e.place(done);
    }

    fn variable(e: &Emit, word: Value) -> Tagged {
        Tagged::within(e, word, Interval::of_bits(VARIABLE_BITS, true))
    }

    /// The value of `expr` in the current iteration, if it was hoisted out of the loop as an invariant or a strided
    /// load. `None` means that it must be evaluated as usual.
    pub fn value(&self, e: &Emit, expr: &Expr) -> Option<Tagged> {
        Some(match *self.prepared.get(&std::ptr::from_ref(expr))? {
            Prepared::Value(value) => value,
            Prepared::Stream { first, stride, bytes, signed } => {
                let (offset, copy) = self.offset.get()?;
                let address = e.add(e.add(first, e.mul(offset, stride)), stride.wrapping_mul(copy as i64));
                Tagged::within(e, e.load_program_freely(address, bytes, signed), Interval::of_bits(8 * bytes, signed))
            }
        })
    }

    fn prepare(&mut self, evaluator: Evaluator, expr: &Expr, ends: [Value; 2], give_up: Escape) {
        // `not`, `and` and `or` are compiled to jumps, so a hoisted value for them would never be used. Only their
        // operands are hoisted.
        let is_condition = matches!(expr, Expr::Not(_) | Expr::Binary(BinaryOp::And | BinaryOp::Or, ..));
        let prepared = if self.is_constant(expr) && !is_condition {
            Prepared::Value(evaluator.value(expr, give_up))
        } else if let Some((address, bytes, signed)) = as_load(expr)
            && let Some(stride) = self.address_stride(address)
        {
            let [first, _] = ends.map(|end| {
                let at_end = |at: Evaluator| at.whole(address, give_up).word;
                let address = evaluator.with_local(self.local, FastLoop::variable(evaluator.e, end), at_end);
                evaluator.require_possible(address, give_up);
                address
            });
            Prepared::Stream { first, stride, bytes, signed }
        } else if let Expr::With(value, _) = expr {
            // The body depends on the value, and so has nothing that could be computed before it.
            return self.prepare(evaluator, value, ends, give_up);
        } else {
            for operand in expr.operands() {
                self.prepare(evaluator, operand, ends, give_up);
            }
            return;
        };
        self.prepared.insert(expr, prepared);
    }

    /// Whether `expr` is loop-invariant.
    fn is_constant(&self, expr: &Expr) -> bool {
        !expr.contains(&|part| matches!(*part, Expr::Local(local) if local == self.local || local >= self.inner))
    }

    fn address_stride(&self, address: &Expr) -> Option<i64> {
        match address {
            Expr::View(View::Address, inner) => self.address_stride(inner),
            Expr::Word(Operator::Add, inner, offset) if self.is_constant(offset) => self.address_stride(inner),
            _ => self.stride(address),
        }
    }

    /// The constant by which `expr` grows when the loop variable grows by one, such as 4 for `4 * i + 1`. `None` unless
    /// `expr` is linear, and cannot fail between two values of the variable at which it succeeds.
    fn stride(&self, expr: &Expr) -> Option<i64> {
        match expr {
            _ if self.is_constant(expr) => Some(0),
            Expr::Local(local) => (*local == self.local).then_some(1),
            Expr::Noted(_, inner) | Expr::Term(_, inner) => self.stride(inner),
            Expr::Bounded { index, length } if self.is_constant(length) => self.stride(index),
            Expr::Binary(BinaryOp::Add, left, right) => self.stride(left)?.checked_add(self.stride(right)?),
            Expr::Binary(BinaryOp::Subtract, left, right) => self.stride(left)?.checked_sub(self.stride(right)?),
            Expr::Binary(BinaryOp::Multiply, left, right) => match (&**left, &**right) {
                (&Expr::Integer(factor), other) | (other, &Expr::Integer(factor)) => {
                    self.stride(other)?.checked_mul(factor.try_into().ok()?)
                }
                _ => None,
            },
            _ => None,
        }
    }
}

/// The address, the size in bytes and the signedness of `expr`, if it is a load that one instruction can do.
fn as_load(expr: &Expr) -> Option<(&Expr, u8, bool)> {
    match expr {
        Expr::Load(address, bytes) => Some((address, *bytes, false)),
        Expr::Stored(address) => Some((address, 8, false)),
        Expr::View(View::Integer { bits, signed }, word) => as_load(word)
            .filter(|&(_, bytes, _)| *bits == 8 * bytes)
            .map(|(address, bytes, _)| (address, bytes, *signed)),
        _ => None,
    }
}
