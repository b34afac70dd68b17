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

/// The number of waiting components that the explanation of a deadlock lists.
const MAX_SHOWN_WAITERS: usize = 20;
/// The number of labels that the explanation of a deadlock lists for each component.
const MAX_SHOWN_OFFERS: usize = 6;

pub type Check<'a> = Box<dyn Fn() -> Result<Option<Finding>> + 'a>;

/// Runs `checks` in order, up to the first finding. A check that gives no answer does not end the search, and its error
/// is returned only if no later check finds anything.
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

/// A check for each of the safety `automata`. A label that the design never takes gets a note. One that it takes only
/// with values is an error, because the automaton would silently miss those steps.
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

/// Lays out `rows`, of which each is about one component, and only counts those beyond [`MAX_SHOWN_WAITERS`].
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

/// The check of `--prop`. A counterexample is replayed, which shows the violation as a run would.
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

/// Rewords `finding` in the terms of `model`: describes its components' last states, and drops the labels that are not
/// the model's steps.
pub fn explain(model: &Lowered, finding: &mut Finding) {
    let rows = model.describe(&model.network.states_after(&finding.trace), finding.verdict == "deadlock");
    finding.details = abridge(rows);
    finding.trace.retain(|step| step.label.as_deref().is_none_or(Lowered::is_step));
}
