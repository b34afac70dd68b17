//! Finds guards that have only one outcome, and branches that earlier transitions always pre-empt.
//!
//! The analysis over-approximates. Whatever a guard reads is an unknown that can have any value of its type, and so is
//! whatever the solver does not model. An outcome that is impossible even then is impossible in every run.

use std::collections::{HashMap, HashSet};

use super::reads::{Names, Sort, Types, competing_transitions, is_read};
use super::{Finding, FindingKind, variables};
use crate::analysis::solver::{Bit, Budget, Integer, Solver, Translation, Translator, World};
use crate::base::Interner;
use crate::base::diagnostic::Diagnostic;
use crate::base::interval::Interval;
use crate::base::source::Span;
use crate::lang::ir::{BinaryOp, Dispatch, Expr, ExprKind, Property, Quantified, Quantifier, Transition, UnaryOp};

/// The scale of the fixed-point numbers that stand for values which may not be integers, so that `0 < x < 1` can hold.
const SCALE: i128 = 1 << 20;
/// The solver models a floating-point literal such as `0.1`, which fixed point cannot represent exactly, as an unknown
/// within this many fixed-point units of the rounded value.
const ROUNDING_SLACK: i128 = 64;
const FIXED_POINT_BOUNDS: Interval = Interval::new(-SCALE << 65, (SCALE << 65) - 1);

/// Identifies one edge of a property's automaton: a state, one of its transitions, and that transition's `success`
/// branch (`outcome` is true, as its guard held) or its `failure` branch.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct BranchId {
    pub state: usize,
    pub transition: usize,
    pub outcome: bool,
}

/// Tells the solver what a guard can read at one arbitrary event: every variable, argument or memory read is an unknown
/// that can have any value of its type.
struct AnyEvent<'a> {
    names: Names<'a>,
    /// The solver's unknown for each value that a guard reads, keyed by the read's canonical text and its bounds, so
    /// that two equal reads have one value.
    unknowns: HashMap<(String, Interval), Integer>,
    /// The constraint that each of the solver's unknowns lies within its range of values, such as 0 to 255 for a byte.
    /// Queries must assume it.
    assumed: Bit,
    /// The string literals seen in guards. The solver knows only integers, so each string is represented by its index
    /// here.
    texts: Interner<String>,
    budget: Budget,
}

type GuardTranslator<'a> = Translator<AnyEvent<'a>>;

fn guard_translator(names: Names, budget: Budget) -> GuardTranslator {
    let world = AnyEvent { names, unknowns: HashMap::new(), assumed: Bit::TRUE, texts: Interner::default(), budget };
    Translator::new(Solver::new(budget), world)
}

impl AnyEvent<'_> {
    /// Tries to prove quickly that `term`, the body of a quantifier or a function, is always true or always false.
    /// `range` is the quantifier's condition, such as `0 <= i < n`, and is assumed. `truths` lists the values to try,
    /// and the first one proved is returned.
    fn constant_truth(&self, range: Option<&Expr>, term: &Expr, truths: &[bool]) -> Translation<Option<bool>> {
        let mut translator = guard_translator(self.names, self.budget);
        let is_in_range = range.map_or(Ok(Bit::TRUE), |range| translator.condition(range, Bit::TRUE))?;
        let holds = translator.condition(term, is_in_range)?;
        let is_defined = translator.finish().is_defined;
        let assumed = translator.world.assumed;
        let solver = &mut translator.solver;
        Ok(truths.iter().copied().find(|&truth| {
            let exception = solver.circuit.all([is_in_range, holds.negated_if(truth), is_defined, assumed]);
            solver.is_lemma(!exception)
        }))
    }

    /// The truth value of `expr`, if it is a quantifier or a call of a `spec` function that provably has the same value
    /// at every event. Otherwise `None`.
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
            // A call has a fixed result if the function's body is always true or always false. A body that names a
            // global is not tried, because here the global could be mistaken for an event parameter or a variable of
            // the same name.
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
            ExprKind::Binary(operator, ..) if operator.is_text_search() => {
                Some(unknown(translator, names.spelling(expr), Interval::TRUTH))
            }
            // A variant is modelled as the number of its name, so that an enum is at most one of them.
            ExprKind::Is(subject, variant) => {
                let spelling = format!("variant {}", names.spelling(subject));
                let actual = unknown(translator, spelling, Interval::of_bits(24, false));
                let (number, _) = translator.world.texts.insert_full(variant.last_segment().to_owned());
                let holds = translator.solver.equal(&actual, &Integer::constant(number as i128));
                Some(translator.solver.indicator(holds))
            }
            ExprKind::Integer(_) | ExprKind::Binary(..) => None,
            ExprKind::If(_) if matches!(names.sort(expr), Sort::Integer(_)) => None,
            ExprKind::Unary(..) if !is_read(expr) => None,
            _ => Some(match translator.world.fixed_value(expr)? {
                Some(value) => Integer::constant(value.into()),
                None => unknown(translator, names.spelling(expr), names.sort(expr).bounds()),
            }),
        })
    }
}

fn unknown(translator: &mut GuardTranslator, spelling: String, bounds: Interval) -> Integer {
    let Translator { solver, world, .. } = translator;
    let known = world.unknowns.entry((spelling, bounds)).or_insert_with(|| {
        let (value, is_within) = solver.unknown(bounds);
        world.assumed = solver.circuit.and(world.assumed, is_within);
        value
    });
    known.clone()
}

/// A boolean unknown for the solver. Calls with the same `spelling`, the canonical text of an expression, return the
/// same unknown.
fn unknown_truth(translator: &mut GuardTranslator, spelling: String) -> Bit {
    let value = unknown(translator, spelling, Interval::TRUTH);
    translator.solver.is_zero(&value)
}

/// Translates `whole`, a comparison whose operands may be floating-point numbers or strings.
fn inexact_comparison(
    translator: &mut GuardTranslator,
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
    let left = fixed_point(translator, operands[0], reached)?;
    let right = fixed_point(translator, operands[1], reached)?;
    let mut holds = translator.solver.comparison(operator, &left, &right);
    for operand in operands {
        if operand.any(&|part| is_read(part) && names.sort(part) == Sort::Float) {
            let is_nan = unknown_truth(translator, format!("NaN {}", names.spelling(operand)));
            holds = translator.solver.circuit.choice(is_nan, Bit::from(operator == BinaryOp::NotEqual), holds);
        }
    }
    Ok(holds)
}

/// A number that stands for the string `expr`. Equal strings have equal numbers.
fn text(translator: &mut GuardTranslator, expr: &Expr) -> Integer {
    let ExprKind::Text(literal) = &expr.kind else {
        let spelling = format!("text {}", translator.world.names.spelling(expr));
        return unknown(translator, spelling, Interval::of_bits(24, false));
    };
    let (number, _) = translator.world.texts.insert_full(literal.clone());
    Integer::constant(number as i128)
}

/// The value of `expr` times [`SCALE`]. Only linear arithmetic is modelled, and the rest becomes unknowns.
fn fixed_point(translator: &mut GuardTranslator, expr: &Expr, reached: Bit) -> Translation<Integer> {
    let names = translator.world.names;
    let literal = |expr: &Expr| if let ExprKind::Integer(value) = expr.kind { Some(i128::from(value)) } else { None };
    let mut bounds = FIXED_POINT_BOUNDS;
    let multiples: Vec<(i128, &Expr)> = match &expr.kind {
        _ if matches!(names.sort(expr), Sort::Integer(_)) => {
            let whole = translator.value(expr, reached)?;
            let scaled = translator.solver.linear(0, &[(SCALE, whole)]);
            return Ok(scaled.unwrap_or_else(|| unknown(translator, names.spelling(expr), bounds)));
        }
        ExprKind::Float(value) if value.abs() < u64::MAX as f64 => {
            let scaled = value * SCALE as f64;
            // A literal that fixed point cannot represent exactly becomes a small interval. Otherwise two close
            // literals could round to one number, and `a < x < b` would wrongly seem impossible.
            let slack = if scaled.fract() == 0.0 { 0 } else { ROUNDING_SLACK };
            bounds = Interval::new(scaled as i128 - slack, scaled as i128 + slack);
            Vec::new()
        }
        ExprKind::Unary(UnaryOp::Negate, operand) => vec![(-1, operand)],
        ExprKind::Binary(BinaryOp::Add, left, right) => vec![(1, left), (1, right)],
        ExprKind::Binary(BinaryOp::Subtract, left, right) => vec![(1, left), (-1, right)],
        ExprKind::Binary(BinaryOp::Multiply, left, right) => {
            if names.spelling(left) == names.spelling(right) {
                // A square is never negative.
                bounds.low = 0;
            }
            let multiple = |factor: &Expr, other| Some((literal(factor)?, other));
            multiple(left, &**right).or(multiple(right, &**left)).into_iter().collect()
        }
        _ => Vec::new(),
    };
    let multiples =
        multiples.into_iter().map(|(factor, operand)| Ok((factor, fixed_point(translator, operand, reached)?)));
    let multiples = multiples.collect::<Translation<Vec<_>>>()?;
    let sum = translator.solver.linear(0, &multiples).filter(|_| !multiples.is_empty());
    Ok(sum.unwrap_or_else(|| unknown(translator, names.spelling(expr), bounds)))
}

/// What the solver has found out about one transition of an automaton: whether its guard can be false or true, and
/// whether its `failure` branch (for a false guard) and its `success` branch (for a true one) can ever be taken. The
/// arrays have the entry for false first.
struct Outcomes<'a> {
    transition: &'a Transition,
    /// Whether the guard can be false, at index 0, and whether it can be true, at index 1.
    is_possible: [bool; 2],
    /// Whether the `failure` branch, at index 0, and the `success` branch, at index 1, exist and the guard allows them.
    is_allowed: [bool; 2],
    /// Whether the `failure` branch, at index 0, and the `success` branch, at index 1, exist and can be taken without
    /// an earlier transition taking the event first.
    is_taken: [bool; 2],
    /// The source span of the first transition in the same state that reacts to the same event, for the warning that
    /// this one is shadowed.
    first_competitor: Span,
}

impl Outcomes<'_> {
    /// Adds what is possible for `copy`, another transition that was made from the same text.
    fn merge(&mut self, copy: &Outcomes) {
        for side in 0..2 {
            self.is_possible[side] |= copy.is_possible[side];
            self.is_allowed[side] |= copy.is_allowed[side];
            self.is_taken[side] |= copy.is_taken[side];
        }
    }
}

/// Checks the guards of `property`. Adds what it finds to `findings`, and the branches that are never taken to `dead`.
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
        for group in competing_transitions(property, declared) {
            let (_, first) = group[0];
            let names = Names { property, transition: first, types, variables: &variables };
            let mut translator = guard_translator(names, budget);
            let mut is_left = Bit::TRUE;
            for &(number, transition) in &group {
                let outcomes = analyse(&mut translator, transition, &mut is_left, first.event.mention)?;
                let untaken = [false, true].into_iter().filter(|&outcome| !outcomes.is_taken[usize::from(outcome)]);
                dead.extend(untaken.map(|outcome| BranchId { state, transition: number, outcome }));
                all.push(outcomes);
            }
        }
    }
    if property.is_generated {
        findings.extend(in_generated(property, &all));
    } else {
        findings.extend(in_written(property, &all));
    }
    Ok(())
}

/// Asks the solver whether the guard of `transition` can be false or true, and whether its `failure` and `success`
/// branches can be taken. A state's transitions are tried in order, so `is_left` is the condition that no earlier one
/// has consumed the event. It is updated for the next transition.
fn analyse<'a>(
    translator: &mut GuardTranslator<'a>,
    transition: &'a Transition,
    is_left: &mut Bit,
    first_competitor: Span,
) -> Translation<Outcomes<'a>> {
    translator.world.names.transition = transition;
    let holds = transition.guard.as_ref().map_or(Ok(Bit::TRUE), |guard| translator.condition(guard, Bit::TRUE))?;
    let is_defined = translator.finish().is_defined;
    let assumed = translator.world.assumed;
    let solver = &mut translator.solver;
    let conditions = [!holds, holds].map(|outcome| solver.circuit.all([outcome, is_defined, assumed]));
    let mut is_possible = [false; 2];
    let mut is_allowed = [false; 2];
    let mut is_taken = [false; 2];
    let mut passes = [is_defined; 2];
    for side in 0..2 {
        is_possible[side] = solver.can_hold(conditions[side])?;
    }
    for (outcome, _) in transition.branches() {
        let side = usize::from(outcome);
        let taken = solver.circuit.and(*is_left, conditions[side]);
        is_allowed[side] = is_possible[side];
        is_taken[side] = is_possible[side] && (*is_left == Bit::TRUE || solver.can_hold(taken)?);
        passes[side] = conditions[1 - side];
    }
    *is_left = solver.circuit.all([*is_left, passes[0], passes[1]]);
    Ok(Outcomes { transition, is_possible, is_allowed, is_taken, first_competitor })
}

/// The finding for a guard that is always true or always false. `noun` is what the message calls the guard.
fn one_sided(property: &Property, outcomes: &Outcomes, noun: &str) -> Option<Finding> {
    let Transition { event, guard, failure, .. } = outcomes.transition;
    let (kind, span, message) = match (guard, outcomes.is_possible) {
        (Some(guard), [false, true]) => (FindingKind::AlwaysTrue, guard.span, format!("this {noun} is always true")),
        (Some(guard), [true, false]) => (FindingKind::AlwaysFalse, guard.span, format!("this {noun} is always false")),
        (None, _) if failure.is_some() => (
            FindingKind::AlwaysTrue,
            event.span,
            "this transition has no guard, so its `failure` is never taken".to_owned(),
        ),
        _ => return None,
    };
    let mut diagnostic = Diagnostic::new(&property.source, span, message);
    for variable in &property.variables {
        let name = &variable.name.text;
        if guard.as_ref().is_some_and(|guard| guard.names(&|read| read == name)) {
            diagnostic = diagnostic.help(format!("that allows for all that is ever assigned to `{name}`"));
        }
    }
    Some(Finding::new(kind, diagnostic))
}

/// The lint warning, if any, for a transition whose `success` or `failure` branch is never taken although its guard
/// allows it, because an earlier transition of the same state always consumes the event first.
fn shadowed(property: &Property, outcomes: &Outcomes) -> Option<Finding> {
    let side = [1, 0].into_iter().find(|&side| outcomes.is_allowed[side] && !outcomes.is_taken[side])?;
    let subject = if outcomes.is_taken[1 - side] {
        format!("the `{}` of this transition", ["failure", "success"][side])
    } else {
        "this transition".to_owned()
    };
    let message =
        format!("{subject} is shadowed: an earlier one always takes `{}` first", outcomes.transition.event.trigger);
    let help = format!(
        "the first is at {}; an instance takes the first transition that has a branch for its guard's outcome",
        property.source.location(outcomes.first_competitor)
    );
    let diagnostic = Diagnostic::new(&property.source, outcomes.transition.event.mention, message);
    Some(Finding::new(FindingKind::ShadowedTransition, diagnostic.help(help)))
}

/// The lint warnings about the transitions of a property whose states the user wrote. One rule has a copy for each state
/// and each alternative of its event, so a warning is given only if it is true of all those copies.
fn in_written(property: &Property, all: &[Outcomes]) -> Vec<Finding> {
    let mut written = HashMap::<Span, Outcomes>::new();
    for copy in all {
        written.entry(copy.transition.event.mention).or_insert(Outcomes { ..*copy }).merge(copy);
    }
    let findings = |outcomes| [one_sided(property, outcomes, "guard"), shadowed(property, outcomes)];
    written.values().flat_map(findings).flatten().collect()
}

/// The lint warnings about constant or redundant conditions, for a property whose automaton was generated, as from an
/// invariant or a function's contract. One condition that the user wrote can become the guard of several transitions,
/// so a warning is given only if it is true of all those copies.
fn in_generated(property: &Property, all: &[Outcomes]) -> Vec<Finding> {
    let mut written = HashMap::<Span, Outcomes>::new();
    for (guard, copy) in all.iter().filter_map(|copy| Some((copy.transition.guard.as_ref()?, copy))) {
        // This guard was generated by joining several of the user's guards with `and`. It may be unsatisfiable without
        // any mistake in the property.
        if guard.is_generated_and() {
            continue;
        }
        written.entry(guard.span).or_insert(Outcomes { ..*copy }).merge(copy);
    }
    let finding = |(&span, outcomes): (&Span, &Outcomes)| {
        if property.dispatch == Dispatch::FirstMatch {
            return one_sided(property, outcomes, "guard");
        }
        let is_last = outcomes.transition.success.is_some();
        let (kind, message) = match (outcomes.is_possible, outcomes.is_taken) {
            ([true, true], [false, _]) => {
                (FindingKind::ShadowedTransition, "this condition is shadowed: it follows from those before it")
            }
            ([true, true], [_, false]) if is_last => {
                (FindingKind::AlwaysFalse, "this condition is always false if those before it hold")
            }
            _ => return one_sided(property, outcomes, "condition"),
        };
        Some(Finding::new(kind, Diagnostic::new(&property.source, span, message)))
    };
    written.iter().filter_map(finding).collect()
}
