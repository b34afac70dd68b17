//! Finds mistakes in properties without running them.
//!
//! No finding may be false, so the two uses of the solver err in opposite directions. `guards` over-approximates the
//! runs, and reports only what is impossible even then. `undefined` under-approximates them, with the values that
//! `runs` models, and reports only what it has an example of.
//!
//! `structure` checks the automaton's graph, `variables` its variables, and `program` its events against a binary.
//! `reads` describes the values that expressions take from a program.

mod guards;
mod program;
mod reads;
mod runs;
mod structure;
mod undefined;
mod variables;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

pub use self::program::Program;
use self::reads::Types;
use crate::analysis::solver::{Budget, Exhausted, Stop, Translation};
use crate::base::diagnostic::Diagnostic;
use crate::base::source::{Source, Span};
use crate::check::bind;
use crate::engine;
use crate::lang::{self, Contents};

const SOLVER_MIB: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
    UnreachableState,
    ShadowedTransition,
    AlwaysTrue,
    AlwaysFalse,
    Undefined,
    UnboundSlice,
    UnusedVariable,
    NeverViolated,
    MissingEvent,
    MissingValue,
    /// The solver ran out of time or memory, so the check is incomplete. This is no mistake in the property.
    Unknown,
}

pub struct Finding {
    pub kind: FindingKind,
    pub diagnostic: Diagnostic,
    /// For [`FindingKind::Undefined`], an example: names and values with which the expression cannot be evaluated, such
    /// as a divisor of 0.
    pub witness: Option<Vec<(String, serde_json::Value)>>,
}

impl Finding {
    fn new(kind: FindingKind, diagnostic: Diagnostic) -> Finding {
        Finding { kind, diagnostic: diagnostic.warning(), witness: None }
    }
}

/// Lints the `contents` of one property file, and returns the warnings in source order. The solver gets `time` for each
/// property, and for each `spec` function that is checked on its own.
pub fn check(contents: &Contents, mut program: Option<&mut Program>, time: Duration) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let budget = || Budget::new(time, SOLVER_MIB << 20);
    for property in &contents.properties {
        bind::automaton(property.clone(), engine::EventOrigin::Program, None)?;
        let mut types = Types::default();
        if let Some(program) = &mut program {
            program.check(property, &mut types, &mut findings)?;
        }
        findings.extend(structure::unbound_slice_names(property));
        findings.extend(variables::unused(property));
        let budget = budget();
        let mut dead = HashSet::new();
        let guards_checked = guards::check(property, &types, budget.share(2), &mut dead, &mut findings);
        findings.extend(structure::reachability(property, &dead));
        let explored = undefined::in_property(property, &types, budget, &mut findings);
        findings.extend(unknown(
            guards_checked.and(explored),
            &property.name,
            &property.source,
            property.states[0].name.span,
        ));
    }
    // Only the `spec` functions that nothing calls are examined on their own. The others are examined at their calls,
    // whose arguments may exclude the inputs that make them undefined.
    for spec in lang::uncalled(&contents.specs, &contents.properties) {
        let explored = undefined::in_spec(&spec, budget(), &mut findings);
        findings.extend(unknown(explored, &spec.name.text, &spec.source, spec.name.span));
    }
    // Building the automaton can copy one guard or block of actions into several transitions, so one mistake can be
    // found several times.
    let mut seen = HashSet::new();
    findings.retain(|each| seen.insert((each.diagnostic.span(), each.diagnostic.message().to_owned())));
    findings.sort_by_key(|finding| finding.diagnostic.span().start);
    Ok(findings)
}

/// The warning that the property or function `name` was checked only in part, if `outcome` says that the solver ran out
/// of time or memory.
fn unknown(outcome: Translation<()>, name: &str, source: &Arc<Source>, span: Span) -> Option<Finding> {
    let (limit, remedy) = match outcome.err()? {
        Stop::Exhausted(Exhausted::Memory) => (format!("its {SOLVER_MIB} MiB of memory"), "simplify the arithmetic"),
        _ => ("time".to_owned(), "raise --timeout, or give the parameters narrower types"),
    };
    let message = format!("unknown: the solver ran out of {limit}, so `{name}` was checked only in part");
    Some(Finding::new(FindingKind::Unknown, Diagnostic::new(source, span, message).help(remedy)))
}
