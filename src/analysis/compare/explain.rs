//! What the two specs make of a witness, and where the candidate is at fault.

use std::mem::discriminant;

use super::Pair;
use super::inputs::Input;
use super::search::arguments;
use crate::base::diagnostic::Diagnostic;
use crate::base::source::Span;
use crate::engine::CompiledSpec;
use crate::lang::ir::{Expr, ExprKind, Spec};

pub struct Witness {
    pub input: Input,
    pub reference: Outcome,
    pub candidate: Outcome,
    /// Points into the candidate.
    pub fault: Diagnostic,
}

pub struct Outcome {
    /// The value, or why there is none.
    pub value: Result<i128, String>,
    /// Whether the spec yields `true` or `false`.
    pub is_truth: bool,
    /// What the evaluator noted, such as the index at which a `forall` failed.
    pub notes: Vec<(String, String)>,
}

impl Witness {
    pub(super) fn new(pair: &Pair, compiled: &mut [CompiledSpec; 2], input: Input) -> Witness {
        let mut undefined = None;
        let [reference, candidate] = [0, 1].map(|side| {
            let result = compiled[side].call(&arguments(&input)[..input.lengths.len()]);
            let spec = &pair.0[side];
            // The input and the result are shown anyway.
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
        let [ours, theirs] = [&pair.0[0].source, &pair.0[1].source];
        let fault = match undefined {
            Some(undefined) => {
                let message = format!("`{}` is undefined: {}", theirs.excerpt(undefined.term), undefined.reason());
                Diagnostic::new(theirs, undefined.term, message)
            }
            None => {
                let whole = [pair.0[0].body.span, pair.0[1].body.span];
                let [expected, found] = parting(&pair.0[0].body, &pair.0[1].body).unwrap_or(whole);
                Diagnostic::new(theirs, found, "the candidate parts from the reference here").help(format!(
                    "{} has `{}`",
                    ours.location(expected),
                    ours.excerpt(expected)
                ))
            }
        };
        Witness { input, reference, candidate, fault }
    }
}

fn is_truth(spec: &Spec, expr: &Expr) -> bool {
    match &expr.kind {
        ExprKind::Call(callee, _) => is_truth(callee, &callee.body),
        ExprKind::Local(local) => spec.parameters[*local].kind.is_truth(),
        ExprKind::Index(sequence, _) => is_truth(spec, sequence),
        // `true` and `false` are parsed as numbers.
        ExprKind::Integer(_) => spec.source.excerpt(expr.span).starts_with(char::is_alphabetic),
        _ => expr.is_condition(),
    }
}

/// The smallest terms that hold all that is written differently, or `None` if only names and layout differ.
fn parting(reference: &Expr, candidate: &Expr) -> Option<[Span; 2]> {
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
    let mut inner = pairs.filter_map(|(one, other)| parting(one, other));
    let first = inner.next()?;
    // The middle of a chained comparison is there twice.
    Some(if inner.all(|other| other == first) { first } else { here })
}
