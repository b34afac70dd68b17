//! Mistakes in the automaton's graph.

use std::collections::HashSet;

use super::guards::BranchId;
use super::{Finding, FindingKind};
use crate::base::diagnostic::Diagnostic;
use crate::lang::ir::{Action, Dispatch, Name, Property, State};

pub fn unbound_slice_names(property: &Property) -> Vec<Finding> {
    let parameters = property.transitions().flat_map(|transition| &transition.event.parameters);
    let bound: HashSet<&str> = parameters.map(|parameter| parameter.name.text.as_str()).collect();
    let finding = |Name { text, span }: &Name| {
        let diagnostic = Diagnostic::new(&property.source, *span, format!("no event binds the slice name `{text}`"))
            .suggest(text, &bound)
            .help(format!("all objects share one instance; name it as a parameter, as in `arg 0 as {text}`"));
        Finding::new(FindingKind::UnboundSlice, diagnostic)
    };
    property.slice.iter().filter(|name| !bound.contains(name.text.as_str())).map(finding).collect()
}

/// Warns about unreachable states in the automaton of `property`, and about a property that can never be violated
/// because it reaches no non-accepting state. `dead` holds the edges that are already known never to be taken.
pub fn reachability(property: &Property, dead: &HashSet<BranchId>) -> Vec<Finding> {
    let mut entered = vec![false; property.states.len()];
    let mut open = vec![0];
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
    // A property without `slice on` has one instance of its automaton, which exists from the start, so its initial
    // state counts as entered.
    entered[0] |= property.slice.is_empty();
    let can_fail = property.states.iter().zip(entered).any(|(state, is_entered)| is_entered && can_be_pending(state));
    // A property that prints or controls the debugger is useful even if it cannot fail. An invariant that always holds
    // gets its own warning from the `guards` module.
    let has_effect = |action: &&Action| !matches!(action, Action::Assign { .. } | Action::If { .. });
    if !can_fail && property.dispatch == Dispatch::FirstMatch && !property.actions().iter().any(has_effect) {
        findings.push(never_violated(property));
    }
    findings
}

fn can_be_pending(state: &State) -> bool {
    !state.accepting || state.while_reachable.is_some()
}

fn unreachable_state(property: &Property, state: usize) -> Finding {
    let Name { text, span } = &property.states[state].name;
    // The state that stands for a `fail` has a name that nobody wrote.
    if property.source.excerpt(*span) != text {
        let diagnostic = Diagnostic::new(&property.source, *span, "this `fail` is never reached");
        return Finding::new(FindingKind::UnreachableState, diagnostic);
    }
    let others = property.states.iter().enumerate().filter(|(other, _)| *other != state);
    let mut branches = others.flat_map(|(_, other)| &other.transitions).flat_map(|transition| transition.branches());
    let cause = if branches.any(|(_, branch)| branch.target == state) {
        "the transitions that lead to it are never taken"
    } else {
        "no transition leads to it from another state"
    };
    let diagnostic = Diagnostic::new(&property.source, *span, format!("the state `{text}` is unreachable"));
    Finding::new(FindingKind::UnreachableState, diagnostic.help(cause))
}

fn never_violated(property: &Property) -> Finding {
    let cause = if property.is_generated {
        "no sequence of events breaks it"
    } else if property.states.iter().all(|state| !can_be_pending(state)) {
        "all its states are accepting; mark the ones that are wrong, or unfinished, `non-accepting`"
    } else {
        "no instance can enter a non-accepting state"
    };
    let exception = property.part.remainder.map(|rest| format!(", but for {rest}")).unwrap_or_default();
    let message = format!("the property `{}` can never be violated{exception}", property.name);
    Finding::new(
        FindingKind::NeverViolated,
        Diagnostic::new(&property.source, property.states[0].name.span, message).help(cause),
    )
}
