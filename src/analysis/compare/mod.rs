//! Searches for an input that tells two specs apart.

mod explain;
mod inputs;
mod order;
mod search;
mod symbolic;

use std::sync::Arc;

use anyhow::{Result, bail};

pub use self::explain::{Outcome, Witness};
pub use self::inputs::Input;
use self::search::{Goal, Search};
use crate::analysis::solver::{Budget, Exhausted};
use crate::base::diagnostic::Diagnostic;
use crate::base::interval::Interval;
use crate::lang::ir::{Expr, ExprKind, Spec, UnaryOp};

/// The inputs that are searched.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub max_len: usize,
    /// For elements and scalars alike. It lies within `i64`.
    pub range: Interval,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Method {
    /// Enumerate where that is quick, and solve beyond it
    Auto,
    /// Run both specs on every input
    Enumerate,
    /// Leave every input to the SAT solver
    Solve,
}

pub enum Verdict {
    /// `is_vacuous` if the reference has no value on any of the inputs.
    Equivalent {
        is_vacuous: bool,
    },
    Different(Witness),
    /// The candidate has no value where the reference has one.
    Undefined(Witness),
    Unknown(Unsettled),
}

pub struct Unsettled {
    pub obstacle: Obstacle,
    /// The specs agree wherever all sequences are shorter than this.
    pub length: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Exhausted(Exhausted),
    /// A quantifier has more values, or larger ones, than can be followed.
    HugeRange,
    /// The evaluator did not confirm what the solver found.
    Unconfirmed,
}

impl From<Exhausted> for Obstacle {
    fn from(exhausted: Exhausted) -> Obstacle {
        Obstacle::Exhausted(exhausted)
    }
}

/// The reference and the candidate, which take the same inputs and read nothing else.
pub struct Pair([Arc<Spec>; 2]);

impl Pair {
    pub fn new(reference: Arc<Spec>, candidate: Arc<Spec>) -> Result<Pair> {
        let kinds = |spec: &Spec| spec.parameters.iter().map(|parameter| parameter.kind).collect::<Vec<_>>();
        if kinds(&reference) != kinds(&candidate) {
            bail!(
                Diagnostic::new(&candidate.source, candidate.name.span, "the parameters are not the reference's").help(
                    format!(
                        "their types must be those at {}, in that order",
                        reference.source.location(reference.name.span)
                    )
                )
            );
        }
        [&reference, &candidate].into_iter().try_for_each(|spec| require_integers(spec, &spec.body))?;
        Ok(Pair([reference, candidate]))
    }

    pub fn reference(&self) -> &Spec {
        &self.0[0]
    }

    pub fn compare(&self, bounds: Bounds, method: Method, budget: Budget) -> Result<Verdict> {
        let mut search = Search::new(self, bounds, method)?;
        let found = match search.find(Goal::Mismatch, budget) {
            Ok(found) => found,
            Err(unsettled) => return Ok(Verdict::Unknown(unsettled)),
        };
        let budget = budget.share(search::AFTERTHOUGHT);
        let Some(mut input) = found else {
            let is_vacuous = matches!(search.find(Goal::ReferenceDefined, budget), Ok(None));
            return Ok(Verdict::Equivalent { is_vacuous });
        };
        // Where both are true, the verdict should not depend on which input happens to be tried first.
        if search.meets(Goal::Undefined, &input) == Ok(false) {
            input = search.find(Goal::Undefined, budget).ok().flatten().unwrap_or(input);
        }
        let witness = Witness::new(self, &mut search.compiled, input);
        Ok(if witness.candidate.value.is_ok() { Verdict::Different(witness) } else { Verdict::Undefined(witness) })
    }
}

fn require_integers(spec: &Spec, expr: &Expr) -> Result<(), Diagnostic> {
    let refuse = |problem: &str| Diagnostic::new(&spec.source, expr.span, problem);
    match &expr.kind {
        ExprKind::Name(name) => Err(refuse(&format!("`{name}` is not a parameter of `{}`", spec.name.text))
            .suggest(name, spec.parameters.iter().map(|parameter| &parameter.name.text))
            .help("`compare` has no program to read variables from")),
        ExprKind::Float(_) | ExprKind::Text(_) => Err(refuse("`compare` knows only integers and truth values")),
        ExprKind::Argument(_)
        | ExprKind::Thread
        | ExprKind::Field(..)
        | ExprKind::Sequence(..)
        | ExprKind::Unary(UnaryOp::Dereference | UnaryOp::AddressOf, _) => {
            Err(refuse("`compare` has no program to read this from").help("make it a parameter of the spec"))
        }
        kind => {
            expr.operands().try_for_each(|operand| require_integers(spec, operand))?;
            if let ExprKind::Call(callee, _) = kind { require_integers(callee, &callee.body) } else { Ok(()) }
        }
    }
}
