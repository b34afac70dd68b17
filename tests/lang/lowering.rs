//! What each construct sets in the IR.

use propmon::internals::base::report::ViolationKind;
use propmon::internals::lang::ir::{Dispatch, Property, Trigger};

use crate::parse::parse;

fn only(text: &str) -> Property {
    let [property] = <[Property; 1]>::try_from(parse(text).unwrap()).unwrap();
    property
}

#[test]
fn only_a_never_is_independent_of_the_past() {
    assert!(only("never { f() g() }").is_independent_of_past);
    assert!(!only("must { f() g() }").is_independent_of_past);
    assert!(!only("state s { transition { event f() success s } }").is_independent_of_past);
}

#[test]
fn an_invariant_is_latched_and_a_contract_is_not() {
    let property = only("invariant small { return n < 9 }\ncontract f(x) { requires x > 0 }");
    assert_eq!(property.dispatch, Dispatch::CheckAll);
    let traps: Vec<_> = property.states[1..].iter().map(|state| (state.violation_kind, state.is_latched)).collect();
    assert_eq!(traps, [(ViolationKind::Invariant, true), (ViolationKind::Invariant, false)]);
    let inferred: Vec<_> = property.transitions().map(|transition| transition.event.is_inferred).collect();
    assert_eq!(inferred, [true, false]);
}

#[test]
fn an_event_of_both_parts_is_counted_by_one() {
    let text = "state s { transition { event write n(new) success s } }\ninvariant small { return n < 9 }";
    let [states, invariants] = &parse(text).unwrap()[..] else { panic!("there should be two parts") };
    let write = Trigger::Write("n".to_owned());
    assert!(!states.counts_events_on(&write) && invariants.counts_events_on(&write));
    assert_eq!([states.name_in_recording(), invariants.name_in_recording()], ["p", "p.invariants"]);
}
