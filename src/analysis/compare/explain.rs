//! Explains a difference: what each spec gives for the input that was found, and where the candidate is at fault.

use std::mem::discriminant;

use super::SpecPair;
use super::inputs::Input;
use super::search::arguments;
use crate::base::diagnostic::Diagnostic;
use crate::base::source::Span;
use crate::engine::CompiledSpec;
use crate::lang::ir::{Expr, ExprKind, Spec};

/// An input on which the two compared specs (named pure functions from property files) disagree, with the result of
/// each.
pub struct Witness {
    pub input: Input,
    pub reference: Outcome,
    pub candidate: Outcome,
    /// A diagnostic that points at the subexpression of the candidate function that is undefined on this input, or
    /// where it differs from the reference function.
    pub fault: Diagnostic,
}

/// The result of running one of the two compared functions on one input.
pub struct Outcome {
    /// The function's result, or the reason why it is undefined on this input, such as a division by zero.
    pub value: Result<i128, String>,
    /// Whether the function is a predicate, so that its result is shown as `true` or `false` rather than as a number.
    pub is_truth: bool,
    /// Subexpressions that help to explain the result, each with its value, such as the index at which a `forall`
    /// failed.
    pub notes: Vec<(String, String)>,
}

impl Witness {
    pub(super) fn new(pair: &SpecPair, compiled: &mut [CompiledSpec; 2], input: Input) -> Witness {
        let mut undefined = None;
        let [reference, candidate] = [0, 1].map(|side| {
            let result = compiled[side].call(&arguments(&input)[..input.lengths.len()]);
            let spec = &pair.specs[side];
            // Of the subexpressions whose values were captured, drop the parameters and the whole body, as the input
            // and the result are shown anyway.
            let is_new = |term: &str| {
                term != spec.source.excerpt(spec.body.span)
                    && spec.parameters.iter().all(|parameter| parameter.name.text != term.trim_start_matches('#'))
            };
            let noted = compiled[side].values().into_iter().filter(|(term, _)| is_new(term));
            let notes = noted.map(|(term, value)| (term, value.to_string())).collect();
            undefined = result.err();
            Outcome {
                value: result.map_err(|undefined| undefined.reason()),
                is_truth: is_truth(spec, &spec.body),
                notes,
            }
        });
        let [expected, found] = &pair.specs;
        let fault = match undefined {
            Some(undefined) => {
                let term = found.source.excerpt(undefined.term);
                Diagnostic::new(&found.source, undefined.term, format!("`{term}` is undefined: {}", undefined.reason()))
            }
            None => {
                let whole = [expected.body.span, found.body.span];
                let [in_reference, in_candidate] = divergence(&expected.body, &found.body).unwrap_or(whole);
                let help = format!(
                    "{} has `{}`",
                    expected.source.location(in_reference),
                    expected.source.excerpt(in_reference)
                );
                Diagnostic::new(&found.source, in_candidate, "the candidate parts from the reference here").help(help)
            }
        };
        Witness { input, reference, candidate, fault }
    }
}

/// Whether the value of `expr`, a subexpression of the function `spec`, should be shown as `true` or `false` rather
/// than as a number.
fn is_truth(spec: &Spec, expr: &Expr) -> bool {
    match &expr.kind {
        ExprKind::Call(callee, _) => is_truth(callee, &callee.body),
        ExprKind::Local(local) => spec.parameters[*local].kind.is_truth(),
        ExprKind::If(parts) => parts[1..].iter().all(|branch| is_truth(spec, branch)),
        ExprKind::Index(sequence, _) => is_truth(spec, sequence),
        // `true` and `false` are lowered to integers, so only the source text tells them from `1` and `0`.
        ExprKind::Integer(_) => spec.source.excerpt(expr.span).starts_with(char::is_alphabetic),
        _ => expr.is_condition(),
    }
}

/// Locates the difference between the expressions `reference` and `candidate`: returns the source span, in each, of the
/// smallest subexpression that contains all their differences. `None` if only names and layout differ.
fn divergence(reference: &Expr, candidate: &Expr) -> Option<[Span; 2]> {
    use ExprKind::*;
    let here = [reference.span, candidate.span];
    let mut bodies = None;
    let is_alike = match (&reference.kind, &candidate.kind) {
        (Integer(one), Integer(other)) => one == other,
        (Local(one), Local(other)) => one == other,
        (Unary(one, _), Unary(other, _)) => one == other,
        (Binary(one, ..), Binary(other, ..)) => one == other,
        (Quantified(one), Quantified(other)) => {
            one.quantifier == other.quantifier && one.variables.len() == other.variables.len()
        }
        (Call(one, _), Call(other, _)) => {
            bodies = Some((&one.body, &other.body));
            one.parameters.len() == other.parameters.len()
        }
        (one, other) => discriminant(one) == discriminant(other),
    };
    if !is_alike {
        return Some(here);
    }
    let pairs = reference.operands().zip(candidate.operands()).chain(bodies);
    let mut inner = pairs.filter_map(|(one, other)| divergence(one, other));
    let first = inner.next()?;
    // If the operands differ in just one place, point there, and otherwise at this whole expression. One place can be
    // found twice, as `a < b < c` has `b` in the syntax tree twice.
    Some(if inner.all(|other| other == first) { first } else { here })
}
