//! Bounded equivalence checking: searches for an input on which a candidate spec differs from a reference.
//!
//! `search` goes through the shapes of input that `inputs` describes, and either runs both specs on each input or has
//! `symbolic` ask the solver. `order` narrows the values that need trying, and `explain` describes what was found.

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

/// The limits on the inputs on which two functions are compared: the longest sequence, and the range of the integers.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub max_len: usize,
    /// The values to try for the compared functions' integer parameters, and for the elements of their sequence
    /// parameters. The range lies within `i64`.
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
    /// The candidate function agrees with the reference function on every input within the bounds where the reference
    /// is defined. `is_vacuous` is set if the reference is defined on none of them.
    Equivalent {
        is_vacuous: bool,
    },
    Different(Witness),
    /// The candidate function is undefined, as by a division by zero, on an input where the reference function has a
    /// value.
    Undefined(Witness),
    Unknown(Undecided),
}

/// Says why, and how far in, the search for an input that tells two functions apart had to stop without an answer.
pub struct Undecided {
    pub obstacle: Obstacle,
    /// The sequence length at which the search stopped. The two functions agree on all inputs whose sequences are
    /// shorter.
    pub length: usize,
}

/// The reason why a search ended without an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Exhausted(Exhausted),
    /// A quantifier, such as `forall i : 0 <= i < n`, ranges over too many values, or too large ones, to be evaluated.
    HugeRange,
    /// The SAT solver proposed an input, but running the two compiled functions on it did not confirm the solver's
    /// claim.
    Unconfirmed,
}

impl From<Exhausted> for Obstacle {
    fn from(exhausted: Exhausted) -> Obstacle {
        Obstacle::Exhausted(exhausted)
    }
}

/// Two specs (named pure functions from property files) to be checked for equivalence. They have the same parameter
/// types, and read nothing but their parameters.
pub struct SpecPair {
    /// The reference function, which is taken to be right, and then the candidate that is checked against it.
    specs: [Arc<Spec>; 2],
}

impl SpecPair {
    pub fn new(reference: Arc<Spec>, candidate: Arc<Spec>) -> Result<SpecPair> {
        let kinds = |spec: &Spec| spec.parameters.iter().map(|parameter| parameter.kind).collect::<Vec<_>>();
        if kinds(&reference) != kinds(&candidate) {
            let location = reference.source.location(reference.name.span);
            let error =
                Diagnostic::new(&candidate.source, candidate.name.span, "the parameters are not the reference's");
            bail!(error.help(format!("their types must be those at {location}, in that order")));
        }
        require_integers(&reference, &reference.body)?;
        require_integers(&candidate, &candidate.body)?;
        Ok(SpecPair { specs: [reference, candidate] })
    }

    pub fn reference(&self) -> &Spec {
        &self.specs[0]
    }

    pub fn compare(&self, bounds: Bounds, method: Method, budget: Budget) -> Result<Verdict> {
        let mut search = Search::new(self, bounds, method)?;
        let found = match search.find(Goal::Mismatch, budget) {
            Ok(found) => found,
            Err(unsettled) => return Ok(Verdict::Unknown(unsettled)),
        };
        let budget = budget.share(search::EXTRA_SEARCH_SHARE);
        let Some(mut input) = found else {
            let is_vacuous = matches!(search.find(Goal::ReferenceDefined, budget), Ok(None));
            return Ok(Verdict::Equivalent { is_vacuous });
        };
        // The candidate function can give a wrong value on one input and be undefined on another. An input where it is
        // undefined is preferred, so that the verdict does not depend on which happens to be tried first.
        if search.meets(Goal::Undefined, &input) == Ok(false) {
            input = search.find(Goal::Undefined, budget).ok().flatten().unwrap_or(input);
        }
        let witness = Witness::new(self, &mut search.compiled, input);
        Ok(if witness.candidate.value.is_ok() { Verdict::Different(witness) } else { Verdict::Undefined(witness) })
    }
}

/// Fails if `expr`, a subexpression of the function `spec`, reads from a monitored program or uses values other than
/// integers. `compare` can handle neither.
fn require_integers(spec: &Spec, expr: &Expr) -> Result<(), Diagnostic> {
    let refuse = |problem: &str| Diagnostic::new(&spec.source, expr.span, problem);
    match &expr.kind {
        ExprKind::Name(name) => Err(refuse(&format!("`{name}` is not a parameter of `{}`", spec.name.text))
            .suggest(name, spec.parameters.iter().map(|parameter| &parameter.name.text))
            .help("`compare` has no program to read variables from")),
        ExprKind::Float(_) | ExprKind::Text(_) | ExprKind::Cast(..) => {
            Err(refuse("`compare` knows only integers and truth values"))
        }
        ExprKind::Argument(_)
        | ExprKind::Thread
        | ExprKind::Context(_)
        | ExprKind::Field(..)
        | ExprKind::Is(..)
        | ExprKind::Sequence(..)
        | ExprKind::Unary(UnaryOp::Dereference | UnaryOp::AddressOf, _) => {
            Err(refuse("`compare` has no program to read this from").help("make it a parameter of the spec"))
        }
        kind => {
            for operand in expr.operands() {
                require_integers(spec, operand)?;
            }
            if let ExprKind::Call(callee, _) = kind {
                require_integers(callee, &callee.body)?;
            }
            Ok(())
        }
    }
}
