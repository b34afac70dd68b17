//! Puts all inputs of one shape to the solver.

use super::inputs::{Input, Shape};
use super::search::Goal;
use super::{Obstacle, Pair};
use crate::analysis::solver::{Bit, Budget, Integer, Sequence, Solver, Stop, Translation, Translator, Value, World};
use crate::base::interval::Interval;
use crate::lang::ir::{BinaryOp, Expr, ExprKind};

/// How far from the ends of a sequence a scalar may be, and still be expected to make an index into it.
const MARGIN: i128 = 2;

/// The scalar parameters that could point into a sequence, each with its place among the values.
///
/// Where one of them turns up in an index or a range, the search is split by its value. Each part then has constant
/// indices, which lets terms cancel, and the parts beyond the ends are mostly undefined at once.
struct Pivots(Vec<(usize, Integer)>);

impl World for Pivots {
    const UNROLLING: u128 = u128::MAX;

    fn steer(&self, solver: &Solver, position: &Integer) -> Translation<()> {
        let pivot = self.0.iter().find(|(_, pivot)| solver.are_related(pivot, position));
        pivot.map_or(Ok(()), |&(place, _)| Err(Stop::Split(place)))
    }
}

fn is_nonlinear(expr: &Expr) -> bool {
    match &expr.kind {
        ExprKind::Binary(BinaryOp::Multiply | BinaryOp::Divide | BinaryOp::Remainder, ..) => {
            expr.operands().all(|operand| operand.mentions(&|_| true))
        }
        ExprKind::Call(spec, _) => spec.body.any(&is_nonlinear),
        _ => false,
    }
}

pub fn solve(pair: &Pair, goal: Goal, shape: &Shape, budget: Budget) -> Result<Option<Input>, Obstacle> {
    let mut parts = vec![shape.clone()];
    while let Some(part) = parts.pop() {
        match solve_part(pair, goal, &part, budget) {
            Ok(Ok(None)) => {}
            Ok(answer) => return answer,
            Err(Stop::Exhausted(exhausted)) => return Err(exhausted.into()),
            Err(Stop::Split(place)) => parts.extend(split(&part, place)),
        }
    }
    Ok(None)
}

fn window(shape: &Shape) -> Interval {
    Interval::new(-MARGIN, shape.longest() as i128 + MARGIN)
}

fn split(shape: &Shape, place: usize) -> impl Iterator<Item = Shape> {
    let (whole, inside) = (shape.ranges[place], window(shape).clamped(shape.ranges[place]));
    let outside = [Interval::new(whole.low, inside.low - 1), Interval::new(inside.high + 1, whole.high)];
    let pieces = outside.into_iter().chain((inside.low..=inside.high).rev().map(Interval::point));
    pieces.filter(|piece| piece.low <= piece.high).map(move |piece| {
        let mut part = shape.clone();
        part.ranges[place] = piece;
        part
    })
}

fn solve_part(pair: &Pair, goal: Goal, shape: &Shape, budget: Budget) -> Translation<Result<Option<Input>, Obstacle>> {
    let mut solver = Solver::new(budget);
    let (unknowns, within): (Vec<_>, Vec<_>) = shape.ranges.iter().map(|&range| solver.unknown(range)).unzip();
    let is_input = solver.circuit.all(within);
    let (mut arguments, mut pivots, mut place) = (Vec::new(), Vec::new(), 0);
    for length in &shape.lengths {
        let own = &unknowns[place..][..length.unwrap_or(1)];
        arguments.push(match length {
            None => Value::Scalar(own[0].clone()),
            Some(_) => Value::Sequence(Sequence { length: Integer::constant(own.len() as i128), elements: own.into() }),
        });
        if length.is_none() && own[0].bounds.size() > 1 && window(shape).contains(own[0].bounds.nearest(0)) {
            pivots.push((place, own[0].clone()));
        }
        place += own.len();
    }
    let mut translator = Translator::new(solver, Pivots(pivots));
    translator.solver.matches_cases = pair.0.iter().any(|spec| spec.body.any(&is_nonlinear));
    let mut unfollowed = Vec::new();
    let mut run = |side: usize, reached: Bit| -> Translation<(Integer, Bit)> {
        let value = translator.apply(&pair.0[side], arguments.clone(), reached)?;
        let (failures, is_defined) = translator.finish();
        unfollowed.extend(failures.iter().filter(|failure| failure.hazard.is_none()).map(|failure| failure.when));
        Ok((value, translator.solver.circuit.and(reached, is_defined)))
    };
    let (reference, has_reference) = run(0, is_input)?;
    let candidate = (goal != Goal::ReferenceDefined).then(|| run(1, has_reference)).transpose()?;
    let solver = &mut translator.solver;
    let is_followed = !solver.circuit.any(unfollowed);
    let mut questions = vec![has_reference];
    if let Some((candidate, has_both)) = candidate {
        questions[0] = solver.circuit.and(has_reference, !has_both);
        if goal == Goal::Mismatch && has_both != Bit::FALSE {
            let is_equal = solver.equal(&reference, &candidate);
            questions.push(solver.circuit.and(has_both, !is_equal));
        }
    }
    for question in questions {
        let question = solver.circuit.and(question, is_followed);
        if let Some(model) = solver.satisfy(question)? {
            let values: Vec<i64> = unknowns.iter().map(|unknown| solver.value(unknown, &model) as i64).collect();
            return Ok(Ok(Some(shape.input(&values))));
        }
    }
    Ok(if solver.satisfy(!is_followed)?.is_some() { Err(Obstacle::HugeRange) } else { Ok(None) })
}
