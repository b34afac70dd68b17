//! Guards with only one outcome, and branches that earlier transitions leave nothing to.
//!
//! Whatever a guard reads is an unknown that can have any value of its type, and so is whatever the solver does not
//! model. What is impossible even then is impossible.

use std::collections::{HashMap, HashSet};

use super::reads::{Names, Sort, Types, is_read, rivals};
use super::{Finding, Kind, variables};
use crate::analysis::solver::{Bit, Budget, Integer, Solver, Translation, Translator, World};
use crate::base::diagnostic::Diagnostic;
use crate::base::interval::Interval;
use crate::base::source::Span;
use crate::engine::Numbering;
use crate::lang::ir::{BinaryOp, Dispatch, Expr, ExprKind, Property, Quantified, Quantifier, Transition, UnaryOp};

/// A value that may not be an integer is counted in these parts of one, so that `0 < x < 1` can hold.
const PARTS: i128 = 1 << 20;
const ROUNDING_SLACK: i128 = 64;
const FRACTIONS: Interval = Interval::new(-PARTS << 65, (PARTS << 65) - 1);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct BranchId {
    pub state: usize,
    pub transition: usize,
    pub outcome: bool,
}

/// One event, at which anything can happen.
struct AnyEvent<'a> {
    names: Names<'a>,
    unknowns: HashMap<(String, Interval), Integer>,
    /// That the unknowns are within their bounds.
    assumed: Bit,
    /// The string literals, which are numbered to tell them apart.
    texts: Numbering<String>,
    budget: Budget,
}

type Guesser<'a> = Translator<AnyEvent<'a>>;

fn guesser(names: Names, budget: Budget) -> Guesser {
    let world = AnyEvent { names, unknowns: HashMap::new(), assumed: Bit::TRUE, texts: Numbering::default(), budget };
    Translator::new(Solver::new(budget), world)
}

impl AnyEvent<'_> {
    /// The first of `truths` that a term is quickly shown to have throughout a range, whatever the locals are.
    fn constant_truth(&self, range: Option<&Expr>, term: &Expr, truths: &[bool]) -> Translation<Option<bool>> {
        let mut translator = guesser(self.names, self.budget);
        let is_in_range = range.map_or(Ok(Bit::TRUE), |range| translator.condition(range, Bit::TRUE))?;
        let holds = translator.condition(term, is_in_range)?;
        let (is_defined, assumed, solver) = (translator.finish().1, translator.world.assumed, &mut translator.solver);
        Ok(truths.iter().copied().find(|&truth| {
            let exception = solver.circuit.all([is_in_range, holds.negated_if(truth), is_defined, assumed]);
            solver.is_lemma(!exception)
        }))
    }

    /// The value of a quantifier or of a call, if it can have only one.
    fn fixed_value(&self, expr: &Expr) -> Translation<Option<bool>> {
        Ok(match &expr.kind {
            ExprKind::Quantified(quantified) => {
                let Quantified { quantifier, range, term, .. } = &**quantified;
                let of_nothing = match quantifier {
                    Quantifier::Forall => true,
                    Quantifier::Exists | Quantifier::Count => false,
                    _ => return Ok(None),
                };
                self.constant_truth(Some(range), term, &[of_nothing])?
            }
            // A global in the body could be taken for a name of the transition.
            ExprKind::Call(spec, _) if spec.body.is_condition() && !spec.body.names(&|_| true) => {
                self.constant_truth(None, &spec.body, &[true, false])?
            }
            _ => None,
        })
    }
}

impl World for AnyEvent<'_> {
    const UNROLLING: u128 = 0;

    fn value(translator: &mut Translator<Self>, expr: &Expr, reached: Bit) -> Translation<Option<Integer>> {
        let names = translator.world.names;
        Ok(match &expr.kind {
            ExprKind::Binary(operator, left, right) if operator.is_comparison() => {
                let sort = names.sort(left).join(names.sort(right));
                if matches!(sort, Sort::Integer(_)) {
                    return Ok(None);
                }
                let holds = inexact_comparison(translator, expr, *operator, [left, right], reached)?;
                Some(translator.solver.indicator(holds))
            }
            ExprKind::Integer(_) | ExprKind::Binary(..) => None,
            ExprKind::Unary(..) if !is_read(expr) => None,
            _ => Some(match translator.world.fixed_value(expr)? {
                Some(value) => Integer::constant(value.into()),
                None => unknown(translator, names.spelling(expr), names.sort(expr).bounds()),
            }),
        })
    }
}

fn unknown(translator: &mut Guesser, spelling: String, bounds: Interval) -> Integer {
    let Translator { solver, world, .. } = translator;
    let known = world.unknowns.entry((spelling, bounds)).or_insert_with(|| {
        let (value, is_within) = solver.unknown(bounds);
        world.assumed = solver.circuit.and(world.assumed, is_within);
        value
    });
    known.clone()
}

/// Any truth value, and the same one each time.
fn unknown_truth(translator: &mut Guesser, spelling: String) -> Bit {
    let value = unknown(translator, spelling, Interval::TRUTH);
    translator.solver.is_zero(&value)
}

/// A comparison whose operands may be floating-point numbers or strings.
fn inexact_comparison(
    translator: &mut Guesser,
    whole: &Expr,
    operator: BinaryOp,
    operands: [&Expr; 2],
    reached: Bit,
) -> Translation<Bit> {
    let names = translator.world.names;
    if operands.iter().any(|operand| matches!(operand.kind, ExprKind::Text(_))) {
        if !matches!(operator, BinaryOp::Equal | BinaryOp::NotEqual) {
            return Ok(unknown_truth(translator, names.spelling(whole)));
        }
        let [left, right] = operands.map(|operand| text(translator, operand));
        return Ok(translator.solver.comparison(operator, &left, &right));
    }
    let (left, right) = (parts(translator, operands[0], reached)?, parts(translator, operands[1], reached)?);
    let mut holds = translator.solver.comparison(operator, &left, &right);
    for operand in operands {
        if operand.any(&|part| is_read(part) && names.sort(part) == Sort::Float) {
            let is_nan = unknown_truth(translator, format!("NaN {}", names.spelling(operand)));
            holds = translator.solver.circuit.choice(is_nan, Bit::from(operator == BinaryOp::NotEqual), holds);
        }
    }
    Ok(holds)
}

fn text(translator: &mut Guesser, expr: &Expr) -> Integer {
    let ExprKind::Text(literal) = &expr.kind else {
        return unknown(
            translator,
            format!("text {}", translator.world.names.spelling(expr)),
            Interval::of_bits(24, false),
        );
    };
    Integer::constant(translator.world.texts.number(literal.clone()) as i128)
}

/// The value in units of one in [`PARTS`].
fn parts(translator: &mut Guesser, expr: &Expr, reached: Bit) -> Translation<Integer> {
    let names = translator.world.names;
    let literal = |expr: &Expr| if let ExprKind::Integer(value) = expr.kind { Some(i128::from(value)) } else { None };
    let mut bounds = FRACTIONS;
    let multiples: Vec<(i128, &Expr)> = match &expr.kind {
        _ if matches!(names.sort(expr), Sort::Integer(_)) => {
            let whole = translator.value(expr, reached)?;
            let scaled = translator.solver.linear(0, &[(PARTS, whole)]);
            return Ok(scaled.unwrap_or_else(|| unknown(translator, names.spelling(expr), bounds)));
        }
        ExprKind::Float(value) if value.abs() < u64::MAX as f64 => {
            let scaled = value * PARTS as f64;
            // Between two literals that round alike, there is still room.
            let slack = if scaled.fract() == 0.0 { 0 } else { ROUNDING_SLACK };
            bounds = Interval::new(scaled as i128 - slack, scaled as i128 + slack);
            Vec::new()
        }
        ExprKind::Unary(UnaryOp::Negate, operand) => vec![(-1, operand)],
        ExprKind::Binary(BinaryOp::Add, left, right) => vec![(1, left), (1, right)],
        ExprKind::Binary(BinaryOp::Subtract, left, right) => vec![(1, left), (-1, right)],
        ExprKind::Binary(BinaryOp::Multiply, left, right) => {
            bounds.low = if names.spelling(left) == names.spelling(right) { 0 } else { bounds.low };
            let multiple = |factor: &Expr, other| Some((literal(factor)?, other));
            multiple(left, &**right).or(multiple(right, &**left)).into_iter().collect()
        }
        _ => Vec::new(),
    };
    let multiples = multiples.into_iter().map(|(factor, operand)| Ok((factor, parts(translator, operand, reached)?)));
    let multiples = multiples.collect::<Translation<Vec<_>>>()?;
    let sum = translator.solver.linear(0, &multiples).filter(|_| !multiples.is_empty());
    Ok(sum.unwrap_or_else(|| unknown(translator, names.spelling(expr), bounds)))
}

/// What is known of a transition. Each pair is for failure and for success.
struct Judged<'a> {
    transition: &'a Transition,
    /// Whether the guard can have this outcome.
    is_possible: [bool; 2],
    /// Whether there is a branch for it, and the earlier transitions let it be taken.
    is_taken: [bool; 2],
    /// The first of the transitions that come before it.
    first_rival: Span,
}

/// Adds the branches that are never taken to `dead`.
pub fn check(
    property: &Property,
    types: &Types,
    budget: Budget,
    dead: &mut HashSet<BranchId>,
    findings: &mut Vec<Finding>,
) -> Translation<()> {
    let variables = variables::sorts(property, types);
    let mut all = Vec::new();
    for (state, declared) in property.states.iter().enumerate() {
        for group in rivals(property, declared) {
            let names = Names { property, transition: group[0].1, types, variables: &variables };
            let (mut translator, mut is_left) = (guesser(names, budget), Bit::TRUE);
            for &(number, transition) in &group {
                let judged = judge(&mut translator, transition, &mut is_left, group[0].1.event.span)?;
                let untaken = [false, true].into_iter().filter(|&outcome| !judged.is_taken[usize::from(outcome)]);
                dead.extend(untaken.map(|outcome| BranchId { state, transition: number, outcome }));
                if !property.is_generated {
                    findings
                        .extend(one_sided(property, &judged, "guard").into_iter().chain(shadowed(property, &judged)));
                }
                all.push(judged);
            }
        }
    }
    if property.is_generated {
        findings.extend(in_generated(property, &all));
    }
    Ok(())
}

/// `is_left` holds where no earlier transition has taken the event.
fn judge<'a>(
    translator: &mut Guesser<'a>,
    transition: &'a Transition,
    is_left: &mut Bit,
    first_rival: Span,
) -> Translation<Judged<'a>> {
    translator.world.names.transition = transition;
    let holds = transition.guard.as_ref().map_or(Ok(Bit::TRUE), |guard| translator.condition(guard, Bit::TRUE))?;
    let is_defined = translator.finish().1;
    let (solver, assumed) = (&mut translator.solver, translator.world.assumed);
    let outcomes = [!holds, holds].map(|outcome| solver.circuit.all([outcome, is_defined, assumed]));
    let (mut is_possible, mut is_taken) = ([false; 2], [false; 2]);
    let mut passes = [is_defined; 2];
    for side in 0..2 {
        is_possible[side] = solver.can_hold(outcomes[side])?;
    }
    for (outcome, _) in transition.branches() {
        let side = usize::from(outcome);
        let taken = solver.circuit.and(*is_left, outcomes[side]);
        is_taken[side] = is_possible[side] && (*is_left == Bit::TRUE || solver.can_hold(taken)?);
        passes[side] = outcomes[1 - side];
    }
    *is_left = solver.circuit.all([*is_left, passes[0], passes[1]]);
    Ok(Judged { transition, is_possible, is_taken, first_rival })
}

fn one_sided(property: &Property, judged: &Judged, noun: &str) -> Option<Finding> {
    let Transition { event, guard, failure, .. } = judged.transition;
    let (kind, span, message) = match (guard, judged.is_possible) {
        (Some(guard), [false, true]) => (Kind::AlwaysTrue, guard.span, format!("this {noun} is always true")),
        (Some(guard), [true, false]) => (Kind::AlwaysFalse, guard.span, format!("this {noun} is always false")),
        (None, _) if failure.is_some() => {
            (Kind::AlwaysTrue, event.span, "this transition has no guard, so its `failure` is never taken".to_owned())
        }
        _ => return None,
    };
    let mut diagnostic = Diagnostic::new(&property.source, span, message);
    for variable in &property.variables {
        let name = &variable.name.text;
        if guard.iter().any(|guard| guard.names(&|read| read == name)) {
            diagnostic = diagnostic.help(format!("that allows for all that is ever assigned to `{name}`"));
        }
    }
    Some(Finding::new(kind, diagnostic))
}

fn shadowed(property: &Property, judged: &Judged) -> Option<Finding> {
    let mut sides = judged.transition.branches().map(|(outcome, _)| usize::from(outcome));
    let side = sides.find(|&side| judged.is_possible[side] && !judged.is_taken[side])?;
    let subject = match judged.is_taken[1 - side] {
        true => format!("the `{}` of this transition", ["failure", "success"][side]),
        false => "this transition".to_owned(),
    };
    let message =
        format!("{subject} is shadowed: an earlier one always takes `{}` first", judged.transition.event.trigger);
    let help = format!(
        "the first is at {}; an instance takes the first transition that has a branch for its guard's outcome",
        property.source.location(judged.first_rival)
    );
    let diagnostic = Diagnostic::new(&property.source, judged.transition.event.span, message);
    Some(Finding::new(Kind::ShadowedTransition, diagnostic.help(help)))
}

/// Lowering makes copies of what the user wrote, and only what is true of all the copies is said.
fn in_generated(property: &Property, all: &[Judged]) -> Vec<Finding> {
    let mut written = HashMap::<Span, Judged>::new();
    for (guard, copy) in all.iter().filter_map(|copy| Some((copy.transition.guard.as_ref()?, copy))) {
        // Lowering joins guards to tell their combinations apart, and some of those may well be impossible.
        if guard.is_generated_and() {
            continue;
        }
        let merged = written.entry(guard.span).or_insert(Judged { ..*copy });
        for side in 0..2 {
            merged.is_possible[side] |= copy.is_possible[side];
            merged.is_taken[side] |= copy.is_taken[side];
        }
    }
    let finding = |(&span, judged): (&Span, &Judged)| {
        if property.dispatch == Dispatch::FirstMatch {
            return one_sided(property, judged, "guard");
        }
        let is_last = judged.transition.success.is_some();
        let (kind, message) = match (judged.is_possible, judged.is_taken) {
            ([true, true], [false, _]) => {
                (Kind::ShadowedTransition, "this condition is shadowed: it follows from those before it")
            }
            ([true, true], [_, false]) if is_last => {
                (Kind::AlwaysFalse, "this condition is always false if those before it hold")
            }
            _ => return one_sided(property, judged, "condition"),
        };
        Some(Finding::new(kind, Diagnostic::new(&property.source, span, message)))
    };
    written.iter().filter_map(finding).collect()
}
