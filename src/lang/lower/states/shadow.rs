//! Refuses a `fail` that earlier rules keep from ever being taken.
//!
//! Rules look independent, but an instance takes only the first that applies. With a counting rule before a checking
//! one, the property would be satisfied by any program. `monitor lint` goes further, and reasons about the guards.

use std::collections::BTreeMap;

use crate::base::diagnostic::Diagnostic;
use crate::lang::ir::{EventDeclaration, Name, Property, Transition, Trigger};
use crate::lang::parse::Parsed;

pub fn refuse_shadowed_failures(property: &Property) -> Parsed<()> {
    // For the state that stands for each `fail`: `None` if some transition can lead there, and otherwise a transition
    // that was meant to, with the one that comes first.
    let mut failures = BTreeMap::<usize, Option<(&Transition, &Transition)>>::new();
    for state in &property.states {
        let mut exhaustive = BTreeMap::<&Trigger, Vec<&Transition>>::new();
        for transition in &state.transitions {
            let earlier = exhaustive.entry(&transition.event.trigger).or_default();
            let shadow = earlier.iter().copied().find(|it| bind_alike(&it.event, &transition.event, &property.slice));
            for (_, branch) in transition.branches().filter(|(_, branch)| branch.resume.is_some()) {
                let pair = shadow.map(|shadow| (transition, shadow));
                let known = failures.entry(branch.target).or_insert(pair);
                *known = pair.and(*known);
            }
            if shadow.is_none() && is_exhaustive(transition) {
                earlier.push(transition);
            }
        }
    }
    let Some((state, (transition, shadow))) = failures.into_iter().find_map(|(state, pair)| Some((state, pair?)))
    else {
        return Ok(());
    };
    let source = &property.source;
    let message = format!(
        "this `fail` is never reached, because the rule at {} takes every `{}` first",
        source.location(shadow.event.mention),
        transition.event.trigger
    );
    Err(Diagnostic::new(source, property.states[state].name.span, message)
        .help("an event takes only the first rule that applies: join the two, or give each its own `property` or `-e`"))
}

/// Whether `transition` has a branch for each outcome of its guard.
fn is_exhaustive(transition: &Transition) -> bool {
    transition.success.is_some() && (transition.guard.is_none() || transition.failure.is_some())
}

/// Whether the two events reach the same instances. The positions count too, since a trace's values go by them.
fn bind_alike(one: &EventDeclaration, other: &EventDeclaration, keys: &[Name]) -> bool {
    keys.iter().all(|key| {
        let [own, theirs] = [one, other]
            .map(|event| event.parameters.iter().enumerate().find(|(_, parameter)| parameter.name.text == key.text));
        match (own, theirs) {
            (Some((at, own)), Some((their_at, theirs))) => at == their_at && own.is_same(theirs),
            (own, theirs) => own.is_none() && theirs.is_none(),
        }
    })
}
