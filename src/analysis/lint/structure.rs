//! Mistakes in the automaton's graph.

use std::collections::HashSet;

use super::guards::BranchId;
use super::{Finding, Kind};
use crate::base::diagnostic::Diagnostic;
use crate::lang::ir::{Action, Dispatch, Name, Property, State};

pub fn unbound_slice_names(property: &Property) -> Vec<Finding> {
    let parameters = property.transitions().flat_map(|transition| &transition.event.parameters);
    let bound: HashSet<&str> = parameters.map(|parameter| parameter.name.text.as_str()).collect();
    let finding = |Name { text, span }: &Name| {
        let diagnostic = Diagnostic::new(&property.source, *span, format!("no event binds the slice name `{text}`"))
            .suggest(text, &bound)
            .help(format!("all objects share one instance; name it as a parameter, as in `arg 0 as {text}`"));
        Finding::new(Kind::UnboundSlice, diagnostic)
    };
    property.slice.iter().filter(|name| !bound.contains(name.text.as_str())).map(finding).collect()
}

/// The states that no instance gets to, and whether that leaves none to violate. No `dead` branch is ever taken.
pub fn reachability(property: &Property, dead: &HashSet<BranchId>) -> Vec<Finding> {
    let (mut entered, mut open) = (vec![false; property.states.len()], vec![0]);
    while let Some(state) = open.pop() {
        for (number, transition) in property.states[state].transitions.iter().enumerate() {
            for (outcome, branch) in transition.branches() {
                let is_taken = !dead.contains(&BranchId { state, transition: number, outcome });
                if is_taken && !std::mem::replace(&mut entered[branch.target], true) {
                    open.push(branch.target);
                }
            }
        }
    }
    let mut findings = Vec::new();
    if !property.is_generated {
        let unreachable = (1..entered.len()).filter(|&state| !entered[state]);
        findings.extend(unreachable.map(|state| unreachable_state(property, state)));
    }
    // The single instance of a property without keys is pending from the start.
    entered[0] |= property.slice.is_empty();
    let can_fail = property.states.iter().zip(entered).any(|(state, is_entered)| is_entered && !state.accepting);
    // A property that prints or steers has a use without a verdict. An assertion that holds has a finding of its own.
    let has_effect = |action: &&Action| !matches!(action, Action::Assign { .. } | Action::If { .. });
    if !can_fail && property.dispatch == Dispatch::FirstMatch && !property.actions().iter().any(has_effect) {
        findings.push(never_violated(property));
    }
    findings
}

fn unreachable_state(property: &Property, state: usize) -> Finding {
    let Name { text, span } = &property.states[state].name;
    let others = property.states.iter().enumerate().filter(|(other, _)| *other != state);
    let mut branches = others.flat_map(|(_, other)| &other.transitions).flat_map(|transition| transition.branches());
    let cause = match branches.any(|(_, branch)| branch.target == state) {
        true => "the transitions that lead to it are never taken",
        false => "no transition leads to it from another state",
    };
    let diagnostic = Diagnostic::new(&property.source, *span, format!("the state `{text}` is unreachable"));
    Finding::new(Kind::UnreachableState, diagnostic.help(cause))
}

fn never_violated(property: &Property) -> Finding {
    let cause = match property.states.iter().all(|state: &State| state.accepting) {
        _ if property.is_generated => "no sequence of events breaks it",
        true => "all its states are accepting; mark the ones that are wrong, or unfinished, `non-accepting`",
        false => "no instance can enter a non-accepting state",
    };
    let exception = property.part.remainder.map(|rest| format!(", but for {rest}")).unwrap_or_default();
    let message = format!("the property `{}` can never be violated{exception}", property.name);
    Finding::new(
        Kind::NeverViolated,
        Diagnostic::new(&property.source, property.states[0].name.span, message).help(cause),
    )
}
