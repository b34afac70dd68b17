//! Families whose answers are known from a brute-force product. In `families.json`, `deadlock` and `violation` are the
//! lengths of the shortest traces, and a quotient is its visible labels and its size under branching bisimulation.

use std::collections::BTreeSet;

use harness::Folder;
use propmon::internals::analysis::verify::{Component, Limits, Network, Rendezvous, Verifier};
use propmon::internals::automata::{Budget, Equivalence, aut};
use serde::Deserialize;

use crate::{families, naive};

#[derive(Debug, Deserialize)]
struct Case {
    family: String,
    n: usize,
    states: usize,
    transitions: usize,
    deadlock: Option<usize>,
    violation: Option<usize>,
    quotients: Vec<(String, usize, usize)>,
}

/// The limit on memory, which is far less than the product of any large member of a family would take.
fn limits() -> Limits<'static> {
    Limits::new(Budget::new(32 << 20))
}

fn load(family: &str, n: usize) -> (Network, Option<Component>) {
    let folder = Folder::new();
    let files = families::write(family, n, folder.root()).unwrap();
    let load = |path: &std::path::PathBuf| Component::load(path, limits().memory).unwrap();
    let components = files.components.iter().map(load).collect();
    (Network { components, rendezvous: Rendezvous::Csp }, files.safety.as_ref().map(load))
}

/// The lengths of the traces to a deadlock and to a violation, each of which is replayed.
fn verdicts(network: &Network, safety: &Option<Component>, limits: Limits) -> (Option<usize>, Option<usize>) {
    let verifier = Verifier::new(network, limits).unwrap();
    let deadlock = verifier.deadlock().unwrap().map(|trace| {
        assert_eq!(naive::steps(network, &naive::replay(network, &trace)), []);
        trace.len()
    });
    let violation = safety.as_ref().and_then(|safety| {
        let trace = verifier.violation(safety).unwrap()?;
        naive::replay(network, &trace);
        let seen =
            trace.iter().fold(BTreeSet::from([0]), |seen, step| naive::watch(safety, &seen, step.label.as_ref()));
        assert!(seen.is_empty());
        Some(trace.len())
    });
    (deadlock, violation)
}

fn size(verifier: &Verifier, visible: Option<&str>) -> (usize, usize) {
    let export = |label: &str| visible.is_none_or(|visible| visible.split(',').any(|it| it == label));
    let lts = verifier.compose(Some(&export), visible.map(|_| Equivalence::Branching)).unwrap();
    (lts.state_count(), lts.edge_count())
}

#[test]
fn sizes_quotients_and_verdicts_are_the_known_ones() {
    for case in serde_json::from_str::<Vec<Case>>(include_str!("families.json")).unwrap() {
        let (network, safety) = load(&case.family, case.n);
        assert_eq!(verdicts(&network, &safety, limits()), (case.deadlock, case.violation), "{case:?}");
        for limits in [limits(), Limits { first_attempt: 1, ..limits() }] {
            let verifier = Verifier::new(&network, limits).unwrap();
            assert_eq!(size(&verifier, None), (case.states, case.transitions), "{case:?}");
            for (visible, states, transitions) in &case.quotients {
                assert_eq!(size(&verifier, Some(visible)), (*states, *transitions), "{visible} of {case:?}");
            }
            let (deadlock, violation) = verdicts(&network, &safety, limits);
            assert_eq!((deadlock.is_some(), violation.is_some()), (case.deadlock.is_some(), case.violation.is_some()));
        }
    }
}

#[test]
fn large_members_get_shortest_traces_in_little_memory_and_any_order() {
    let members = [
        ("philosophers", 130, (Some(130), None)),
        ("philosophers-fixed", 130, (None, None)),
        ("token-ring", 40, (None, None)),
        ("token-ring-broken", 40, (None, Some(44))),
        ("elevator", 12, (None, None)),
    ];
    for (family, n, expected) in members {
        let (mut network, safety) = load(family, n);
        network.components.sort_by_key(|component| crc32fast::hash(component.name.as_bytes()));
        assert_eq!(verdicts(&network, &safety, limits()), expected, "{family}");
    }
}

#[test]
fn a_small_quotient_does_not_need_the_memory_of_its_product() {
    let starts = Vec::from_iter((0..40).map(|task| format!("start_{task}"))).join(",");
    for (family, visible, expected) in [("buffers", "put,get", (41, 80)), ("scheduler", &starts, (40, 40))] {
        let (network, _) = load(family, 40);
        assert_eq!(size(&Verifier::new(&network, limits()).unwrap(), Some(visible)), expected);
    }
}

/// Two counters are the cheapest subsystem, and it fits the budget only under the interface of their driver.
#[test]
fn a_trace_is_found_through_a_subsystem_that_an_interface_constrains() {
    const ROUNDS: usize = 200;
    let counter = |name: &str| {
        let moves = (0..100).flat_map(|n| [format!("{n} up_{name} {}", n + 1), format!("{} down_{name} {n}", n + 1)]);
        Vec::from_iter(moves.chain(["99 meet 0".into()]))
    };
    let round = ["up_a", "up_b", "down_a", "down_b"];
    let driver = Vec::from_iter((0..4).map(|n| format!("{n} {} {}", round[n], (n + 1) % 4)));
    let fuse =
        (0..ROUNDS).flat_map(|n| round.map(|label| format!("{n} {label} {}", n + usize::from(label == "down_b"))));
    let components = [counter("a"), counter("b"), driver, fuse.collect()].map(|transitions| {
        let text = families::aldebaran(&transitions);
        Component::new("", aut::read("", text.as_bytes(), limits().memory).unwrap().0)
    });
    let network = Network { components: components.into(), rendezvous: Rendezvous::Csp };
    assert_eq!(verdicts(&network, &None, Limits { first_attempt: 4096, ..limits() }), (Some(4 * ROUNDS), None));
}
