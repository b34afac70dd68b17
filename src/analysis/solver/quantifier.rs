//! Unrolls the loops of quantifiers, as a bounded model checker unrolls those of a program.

use super::circuit::Bit;
use super::operator::Hazard;
use super::polynomial::Integer;
use super::translate::{Translation, Translator, Value, World};
use crate::base::interval::Interval;
use crate::base::source::Span;
use crate::lang::ir::{BinaryOp, Bound, LoopLevel, Quantified, Quantifier, Side};

/// The values that a quantifier's variable and its bounds, such as `i` and `n` in `0 <= i < n`, may have when it is
/// unrolled for the solver. Beyond them, the quantifier is treated as impossible to encode.
const COUNTERS: Interval = Interval::SIGNED;
/// If both ends of a quantifier's range lie within this many consecutive numbers, its body is unrolled once for each of
/// those numbers. The quantifier's variable is then a constant in each copy, and so are the indices made from it.
const NARROW: u128 = 64;
/// When a quantifier with symbolic bounds is unrolled, the SAT solver is asked after this many iterations whether any
/// further one is possible, so that unrolling can stop. It is asked again at each later power of two.
const FIRST_EXIT_CHECK: u128 = 8;
/// The bytes that are counted against the memory budget for each unrolled iteration of a quantifier, in addition to the
/// size of the polynomial that the iteration yields.
const VISIT_BYTES: usize = 256;

/// A quantifier that is being unrolled.
struct Unrolling<'a> {
    quantified: &'a Quantified,
    span: Span,
    /// The value of the quantifier's body in each iteration unrolled so far, with the condition under which that
    /// iteration counts.
    visits: Vec<(Integer, Bit)>,
}

/// The symbolic first and last value of a quantifier's variable, such as `0` and `n - 1` for `0 <= i < n`.
struct Ends {
    first: Integer,
    last: Integer,
}

impl<W: World> Translator<W> {
    pub(super) fn quantified(&mut self, quantified: &Quantified, span: Span, reached: Bit) -> Translation<Integer> {
        let outer = self.locals.len();
        self.locals.resize(quantified.first + quantified.variables.len(), Value::Scalar(Integer::constant(0)));
        let mut unrolling = Unrolling { quantified, span, visits: Vec::new() };
        let outcome = self.steps(&mut unrolling, &quantified.steps, reached, Bit::TRUE);
        self.locals.truncate(outer);
        outcome?;
        let solver = &mut self.solver;
        let visits = unrolling.visits;
        let (result, is_defined, hazard) = match quantified.quantifier {
            Quantifier::Forall | Quantifier::Exists => {
                let found = solver.circuit.any(visits.iter().map(|&(_, condition)| condition));
                return Ok(solver.indicator(found.negated_if(quantified.quantifier == Quantifier::Forall)));
            }
            Quantifier::Sum | Quantifier::Count => {
                let (sum, fits) = solver.sum(&visits);
                (sum, fits, Hazard::Overflow)
            }
            Quantifier::Product => {
                let (product, fits) = solver.product(&visits);
                (product, fits, Hazard::Overflow)
            }
            Quantifier::Max | Quantifier::Min => {
                let has_any = solver.circuit.any(visits.iter().map(|&(_, condition)| condition));
                (solver.extremum(visits, quantified.quantifier == Quantifier::Max), has_any, Hazard::EmptyRange)
            }
        };
        self.fail(Some(hazard), span, reached, !is_defined);
        Ok(result)
    }

    /// Unrolls a quantifier, which has been lowered to nested loops and `if` tests. `steps` are the levels still to be
    /// unrolled, outermost first. `reached` is the path condition of the whole quantifier, and `selected` the condition
    /// that the enclosing loops and tests let this iteration run. Only `selected` goes into the result, so that equal
    /// quantifiers in different places give the same gates.
    fn steps(
        &mut self,
        unrolling: &mut Unrolling,
        steps: &[LoopLevel],
        reached: Bit,
        selected: Bit,
    ) -> Translation<()> {
        let here = self.solver.circuit.and(reached, selected);
        match steps.split_first() {
            _ if here == Bit::FALSE => {}
            None => self.visit(unrolling, here, selected)?,
            Some((LoopLevel::Test(test), inner)) => {
                let holds = self.condition(test, here)?;
                let selected = self.solver.circuit.and(selected, holds);
                self.steps(unrolling, inner, reached, selected)?;
            }
            Some((LoopLevel::Loop { local, cases }, inner)) => {
                let ends = self.ends(cases, unrolling.span, here)?;
                let mut count = 0;
                while let Some((value, is_inside)) = self.next_value(&ends, count, unrolling.span, here)? {
                    self.locals[*local] = Value::Scalar(value);
                    let selected = self.solver.circuit.and(selected, is_inside);
                    self.steps(unrolling, inner, reached, selected)?;
                    count += 1;
                }
            }
        }
        Ok(())
    }

    /// Evaluates a quantifier's body for one unrolled iteration, and records the value in `unrolling` with the
    /// condition under which it counts. `exists` and `count` record a 1 that counts where the body is true, and
    /// `forall` a 1 that counts where it is false.
    fn visit(&mut self, unrolling: &mut Unrolling, here: Bit, selected: Bit) -> Translation<()> {
        let Quantified { quantifier, term, .. } = unrolling.quantified;
        let (value, condition) = match quantifier {
            Quantifier::Forall | Quantifier::Exists | Quantifier::Count => {
                let counts = self.condition(term, here)?.negated_if(*quantifier == Quantifier::Forall);
                let counts = self.solver.circuit.and(selected, counts);
                (Integer::constant(1), self.solver.case(counts))
            }
            _ => (self.value(term, here)?, selected),
        };
        self.solver.circuit.charge(VISIT_BYTES + size_of_val(&*value.terms));
        unrolling.visits.push((value, condition));
        Ok(())
    }

    /// The value of a quantifier's variable in unrolled iteration number `count`, and the condition that it lies within
    /// the symbolic bounds `ends`. `None` when unrolling should stop.
    fn next_value(&mut self, ends: &Ends, count: u128, span: Span, here: Bit) -> Translation<Option<(Integer, Bit)>> {
        self.solver.circuit.check()?;
        let hull = ends.first.bounds.hull(ends.last.bounds);
        let start = if hull.size() <= NARROW { &Integer::constant(ends.first.bounds.low) } else { &ends.first };
        let value = self.solver.plus(start, &Integer::constant(count.cast_signed()));
        let is_not_past = self.solver.at_least(&ends.last, &value);
        let goes_on = self.solver.circuit.all([here, is_not_past, !self.failed]);
        let is_check_due = count >= FIRST_EXIT_CHECK && count.is_power_of_two();
        if goes_on == Bit::FALSE || is_check_due && self.solver.is_lemma(!goes_on) {
            return Ok(None);
        }
        if hull.size() > NARROW && count >= W::UNROLLING {
            self.fail(None, span, here, is_not_past);
            return Ok(None);
        }
        let is_not_before = self.solver.at_least(&value, &ends.first);
        Ok(Some((value, self.solver.circuit.and(is_not_before, is_not_past))))
    }

    /// The first and last value that a quantifier's variable can have. Its condition may be a disjunction, as in `0 <=
    /// i < 3 or 5 <= i < 9`, which gives 0 and 8. `cases` has the bounds from each disjunct: these are intersected, and
    /// the result spans all disjuncts.
    fn ends(&mut self, cases: &[Vec<Bound>], span: Span, here: Bit) -> Translation<Ends> {
        let mut firsts = Vec::new();
        let mut lasts = Vec::new();
        for case in cases {
            let mut lower = Vec::new();
            let mut upper = Vec::new();
            for bound in case {
                let side = if bound.side == Side::Lower { &mut lower } else { &mut upper };
                side.push((self.limit(bound, span, here)?, Bit::TRUE));
            }
            firsts.push((self.solver.extremum(lower, true), Bit::TRUE));
            lasts.push((self.solver.extremum(upper, false), Bit::TRUE));
        }
        Ok(Ends { first: self.solver.extremum(firsts, false), last: self.solver.extremum(lasts, true) })
    }

    /// The least or greatest value that `bound`, one inequality on a quantifier's variable, allows. A fraction is
    /// rounded so that the inequality holds: `2*i <= 7` gives 3, and `2*i >= 7` gives 4.
    fn limit(&mut self, bound: &Bound, span: Span, here: Bit) -> Translation<Integer> {
        let terms = bound.terms.iter().map(|(factor, term)| Ok((*factor, self.value(term, here)?)));
        let terms = terms.collect::<Translation<Vec<_>>>()?;
        let sum = self.solver.linear(bound.constant, &terms).filter(|_| COUNTERS.contains(bound.divisor));
        let Some(sum) = sum else { return Ok(self.give_up(span, here)) };
        self.world.inspect_position(&self.solver, &sum)?;
        let fits = self.solver.is_within(&sum, COUNTERS);
        self.fail(None, span, here, !fits);
        let (sum, _) = self.solver.checked(sum);
        if bound.divisor == 1 {
            return Ok(sum);
        }
        let divisor = Integer::constant(bound.divisor);
        let (quotient, _) = self.solver.arithmetic(BinaryOp::Divide, &sum, &divisor);
        let (remainder, _) = self.solver.arithmetic(BinaryOp::Remainder, &sum, &divisor);
        let inwards = if bound.side == Side::Lower { 1 } else { -1 };
        let was_rounded_outwards = self.solver.at_least(&remainder.scaled(inwards), &Integer::constant(1));
        let correction = self.solver.indicator(was_rounded_outwards).scaled(inwards);
        Ok(self.solver.plus(&quotient, &correction))
    }
}
