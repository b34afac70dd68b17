//! The checks of a design, each with the words for what it finds.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use anyhow::{Context, Result, bail};

use super::outcome::Finding;
use crate::analysis::model::{Fault, Lowered, Properties, PropertyCounterexample, Unknown};
use crate::analysis::verify::{Answer, Component, Network, OutOfMemory, Trace, Verifier, label};
use crate::base::diagnostic::did_you_mean;
use crate::check::replay::{ReplayOptions, TraceChecker};
use crate::cli::text::{columns, count};
use crate::engine::DEFAULT_MEMORY_LIMIT;
use crate::lang::ir::Property;
use crate::output::report::{self, Terminal};

/// The most components of a design that the report of a deadlock lists as blocked. The rest are only counted.
const MAX_SHOWN_WAITERS: usize = 20;
/// The most actions that the report of a deadlock lists for each blocked component, as in `waits for put or get`.
const MAX_SHOWN_OFFERS: usize = 6;

pub type Check<'a> = Box<dyn Fn() -> Result<Option<Finding>> + 'a>;

/// Runs the model checker's `checks` in order, and returns the first counterexample that one finds. A check that runs
/// out of memory or cannot decide does not end the search, and its error is returned only if no later check finds
/// anything.
pub fn first_finding(checks: &[Check]) -> Result<Option<Finding>> {
    let mut answer = Ok(None);
    for check in checks {
        match check() {
            Ok(None) => {}
            Err(error) if error.is::<OutOfMemory>() || error.is::<Unknown>() => answer = answer.and(Err(error)),
            found => return found,
        }
    }
    answer
}

pub fn unknown_label(verifier: &Verifier, label: &str) -> String {
    let steps = verifier.labels().filter(|label| Lowered::is_step(label));
    let advice = did_you_mean(label, steps.flat_map(|label| [label::name(label), label]));
    format!("no step is called `{label}`{}", advice.map_or(String::new(), |question| format!("; {question}")))
}

/// Makes a model-checking pass for each `--safety` automaton, which says what sequences of actions the model may take.
/// It warns if such an automaton names an action that the model lacks. It fails if the automaton says just `send` where
/// the model has `send(1)`, because the automaton would silently miss those transitions.
pub fn safety_checks<'a>(verifier: &'a Verifier, automata: &'a [Component]) -> Result<Vec<Check<'a>>> {
    let known: HashSet<&str> = verifier.labels().collect();
    let by_name: HashMap<&str, &str> = verifier.labels().map(|label| (label::name(label), label)).collect();
    for Component { name, alphabet, .. } in automata {
        let mut foreign = alphabet.iter().filter(|label| !known.contains(label.as_str()));
        if let Some((label, example)) = foreign.clone().find_map(|label| by_name.get_key_value(label.as_str())) {
            bail!("{name}: `{label}` has values in the design, as in `{example}`; write them, or use --prop");
        }
        if let Some(label) = foreign.next() {
            report::note(format!("{name}: {}", unknown_label(verifier, label)));
        }
    }
    let check = |safety: &'a Component| -> Check<'a> {
        Box::new(move || {
            Ok(verifier.violation(safety)?.map(|trace| {
                let last = trace.last().and_then(|step| step.label.as_deref()).unwrap_or_default();
                let headline = format!("`{}` does not allow `{last}`", safety.name);
                Finding { kind: "safety", ..Finding::new("violation", headline, trace) }
            }))
        })
    };
    Ok(automata.iter().map(check).collect())
}

pub fn progress_checks<'a>(verifier: &'a Verifier, network: &'a Network, labels: &'a [&str]) -> Vec<Check<'a>> {
    let starvation = |label: &'a &str| -> Check<'a> {
        let finding = move |trace| Finding::new("starvation", format!("`{label}` can never happen again"), trace);
        Box::new(move || Ok(verifier.starvation(label)?.map(finding)))
    };
    let finding = |(trace, component): (Trace, usize)| {
        let name = &network.components[component].name;
        Finding::new("livelock", format!("{name} can take internal steps for ever"), trace)
    };
    let mut checks: Vec<Check> = Vec::new();
    if !labels.is_empty() {
        checks.push(Box::new(move || Ok(verifier.livelock()?.map(finding))));
    }
    checks.extend(labels.iter().map(starvation));
    checks
}

pub fn deadlock(network: &Network, trace: Trace) -> Finding {
    let states = network.states_after(&trace);
    let waiting = network.components.iter().zip(states).filter(|(component, state)| !component.lts.is_final(*state));
    let rows = waiting.map(|(component, state)| {
        let mut offers: Vec<&str> = component.lts.moves(state).filter_map(|(label, _)| Some(label?.as_str())).collect();
        offers.dedup();
        if offers.len() > MAX_SHOWN_OFFERS {
            offers.splice(MAX_SHOWN_OFFERS.., ["..."]);
        }
        let what = if offers.is_empty() { "has stopped".into() } else { format!("waits for {}", offers.join(" or ")) };
        (component.name.clone(), what)
    });
    Finding { details: abridge(rows.collect()), ..Finding::new("deadlock", "nothing can move".into(), trace) }
}

/// Formats `rows`, each the name of a component and what it is doing, as two columns. Rows beyond [`MAX_SHOWN_WAITERS`]
/// are replaced by a line such as `and 3 other components`.
fn abridge(rows: Vec<(String, String)>) -> Vec<String> {
    let hidden = rows.len().saturating_sub(MAX_SHOWN_WAITERS);
    let mut lines = columns(rows.into_iter().take(MAX_SHOWN_WAITERS));
    if hidden > 0 {
        lines.push(format!("and {}", count(hidden, "other component")));
    }
    lines
}

fn finding(answer: Answer<(Trace, Fault)>) -> Result<Option<Finding>> {
    Ok(answer?.map(|(trace, Fault { kind, reason })| Finding { kind, ..Finding::new("violation", reason, trace) }))
}

pub fn fault_check<'a>(verifier: &'a Verifier, model: &'a Lowered) -> Check<'a> {
    Box::new(|| finding(model.fault(verifier)))
}

pub fn invariant_check<'a>(verifier: &'a Verifier, model: &'a Lowered) -> Check<'a> {
    Box::new(|| finding(model.broken_invariant(verifier)))
}

/// Makes the model-checking pass that checks the `--prop` properties on every interleaving of the model's components. A
/// counterexample is replayed as if it were a recorded trace, so that the violation is printed just as in a live run.
pub fn property_check<'a>(verifier: &'a Verifier, observer: &'a Properties, properties: &'a [Property]) -> Check<'a> {
    Box::new(|| {
        for note in observer.missing_events(verifier) {
            report::note(note);
        }
        let Some(breach) = observer.check(verifier)? else { return Ok(None) };
        let options = ReplayOptions { memory_limit: DEFAULT_MEMORY_LIMIT, history: None, sink: Rc::new(Terminal) };
        let mut checker = TraceChecker::new(properties.to_vec(), options)?;
        for event in observer.events_of(&breach.trace) {
            checker.feed(&event)?;
        }
        let report = checker.finish(breach.is_at_exit)?;
        let violation = report.violations.first().context("the counterexample does not replay")?;
        let headline = format!("the property `{}` is violated", violation.property);
        let PropertyCounterexample { trace, is_at_exit } = breach;
        Ok(Some(Finding { kind: "property", is_at_exit, ..Finding::new("violation", headline, trace) }))
    })
}

/// Rewords a counterexample in the terms of the `.model` file that it came from. It describes the state in which each
/// component ends, and drops the transitions that were only added in translating the model to automata.
pub fn explain(model: &Lowered, finding: &mut Finding) {
    let rows = model.describe(&model.network.states_after(&finding.trace), finding.verdict == "deadlock");
    finding.details = abridge(rows);
    finding.trace.retain(|step| step.label.as_deref().is_none_or(Lowered::is_step));
}
