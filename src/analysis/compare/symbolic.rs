//! Asks the solver about all inputs of one shape at once.

use super::inputs::{Input, Shape};
use super::search::Goal;
use super::{Obstacle, SpecPair};
use crate::analysis::solver::{
    Bit, Budget, Evaluation, Integer, Sequence, Solver, Stop, Translation, Translator, Value, World,
};
use crate::base::interval::Interval;
use crate::lang::ir::{BinaryOp, Expr, ExprKind};

/// How far below 0, or above a sequence's length, an integer parameter can be and still plausibly give a valid index.
/// For example, `xs[n - 1]` is valid when `n` is past the last element.
const MARGIN: i128 = 2;

/// The integer parameters of the two compared functions that could be indices, like `n` in `xs[n]`, each with its
/// position in [`Input::values`].
///
/// If one occurs in an index or in a quantifier's bounds, the SAT query is split into a case for each of its values.
/// The indices are then constants, so equal terms of the two functions cancel. A case whose index is out of bounds is
/// mostly undefined, and so is decided at once.
struct IndexScalars(Vec<(usize, Integer)>);

impl World for IndexScalars {
    const UNROLLING: u128 = u128::MAX;

    fn inspect_position(&self, solver: &Solver, position: &Integer) -> Translation<()> {
        match self.0.iter().find(|(_, scalar)| solver.are_related(scalar, position)) {
            Some(&(place, _)) => Err(Stop::Split(place)),
            None => Ok(()),
        }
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

/// Asks the SAT solver for an input that meets `goal`, among those with the sequence lengths and value ranges of
/// `shape`. Returns `None` if there is none.
pub fn solve(pair: &SpecPair, goal: Goal, shape: &Shape, budget: Budget) -> Result<Option<Input>, Obstacle> {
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

/// The values that a scalar parameter can have if it serves as an index: from a little below 0 to a little beyond the
/// length of the longest sequence.
fn window(shape: &Shape) -> Interval {
    Interval::new(-MARGIN, shape.longest() as i128 + MARGIN)
}

/// Splits the set of inputs `shape` into cases on the integer at position `place` of an input, which is used as an
/// array index. Each value in or near the array's bounds (see [`window`]) gets its own subset. All lower values share
/// one subset, and all higher values another.
fn split(shape: &Shape, place: usize) -> impl Iterator<Item = Shape> {
    let whole = shape.ranges[place];
    let inside = window(shape).clamped(whole);
    let outside = [Interval::new(whole.low, inside.low - 1), Interval::new(inside.high + 1, whole.high)];
    let pieces = outside.into_iter().chain((inside.low..=inside.high).rev().map(Interval::point));
    pieces.filter(|piece| piece.low <= piece.high).map(move |piece| {
        let mut part = shape.clone();
        part.ranges[place] = piece;
        part
    })
}

fn solve_part(
    pair: &SpecPair,
    goal: Goal,
    shape: &Shape,
    budget: Budget,
) -> Translation<Result<Option<Input>, Obstacle>> {
    let mut solver = Solver::new(budget);
    let (unknowns, within): (Vec<_>, Vec<_>) = shape.ranges.iter().map(|&range| solver.unknown(range)).unzip();
    let is_input = solver.circuit.all(within);
    let mut arguments = Vec::new();
    let mut index_scalars = Vec::new();
    let mut place = 0;
    for length in &shape.lengths {
        let own = &unknowns[place..][..length.unwrap_or(1)];
        arguments.push(match length {
            None => Value::Scalar(own[0].clone()),
            Some(_) => Value::Sequence(Sequence { length: Integer::constant(own.len() as i128), elements: own.into() }),
        });
        if length.is_none() && own[0].bounds.size() > 1 && window(shape).contains(own[0].bounds.nearest(0)) {
            index_scalars.push((place, own[0].clone()));
        }
        place += own.len();
    }
    let mut translator = Translator::new(solver, IndexScalars(index_scalars));
    translator.solver.merges_cases = pair.specs.iter().any(|spec| spec.body.any(&is_nonlinear));
    // The conditions under which evaluation reaches a subexpression that could not be encoded for the solver, such as a
    // quantifier with a huge range.
    let mut unfollowed = Vec::new();
    let mut run = |side: usize, reached: Bit| -> Translation<(Integer, Bit)> {
        let value = translator.apply(&pair.specs[side], arguments.clone(), reached)?;
        let Evaluation { failures, is_defined } = translator.finish();
        unfollowed.extend(failures.iter().filter(|failure| failure.hazard.is_none()).map(|failure| failure.when));
        Ok((value, translator.solver.circuit.and(reached, is_defined)))
    };
    let (reference, has_reference) = run(0, is_input)?;
    let candidate = if goal == Goal::ReferenceDefined { None } else { Some(run(1, has_reference)?) };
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
