//! Minimisation and the verdicts, compared with the naive definitions on seeded random networks.

use std::collections::BTreeSet;

use propmon::internals::analysis::verify::{Component, Limits, Network, Observer, Rendezvous, Verifier};
use propmon::internals::automata::{Budget, Builder, Equivalence, Lts, explore};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::naive;

const EQUIVALENCES: [Equivalence; 3] = [Equivalence::Strong, Equivalence::Branching, Equivalence::Divergence];
const LABELS: [&str; 10] = ["a", "b", "c", "d", "e", "-a", "-b", "-c", "-d", "f"];

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() }
}

/// A random component with a path through all its `states`, usually closed into a ring, and up to `extra` more edges.
fn component(states: u32, extra: usize, internal: f64) -> impl Strategy<Value = Lts<String>> {
    (1..=states, prop::sample::subsequence(&LABELS[..], 1..5)).prop_flat_map(move |(states, alphabet)| {
        let label = prop::option::weighted(1.0 - internal, prop::sample::select(alphabet));
        let ring = prop::collection::vec(label.clone(), states as usize);
        let others = prop::collection::vec((0..states, label, 0..states), 0..=extra);
        (ring, prop::bool::weighted(0.7), others, prop::option::of(0..states)).prop_map(
            move |(ring, is_closed, mut edges, end)| {
                let path = (0..states - u32::from(!is_closed)).zip(ring);
                edges.extend(path.map(|(from, label)| (from, label, (from + 1) % states)));
                let mut builder = Builder::default();
                for _ in 0..states {
                    builder.add_state();
                }
                for &(from, label, to) in &edges {
                    builder.add_edge(from, label.map(str::to_owned), to);
                }
                if let Some(state) = end {
                    builder.set_final(state);
                }
                builder.build(0)
            },
        )
    })
}

fn network(drawn: Vec<Lts<String>>, is_ccs: bool) -> Network {
    let components = drawn.into_iter().map(|lts| Component::new("", lts)).collect();
    Network { components, rendezvous: if is_ccs { Rendezvous::Ccs } else { Rendezvous::Csp } }
}

/// Several limits for the first, direct search: from one that always fails, which forces subsystems and interfaces, to
/// one that never does.
fn limits() -> impl Iterator<Item = Limits<'static>> {
    [1, 200, 1500, 1 << 30].into_iter().map(|first_attempt| Limits { memory: Budget::new(1 << 30), first_attempt })
}

fn assert_is_minimal_form(result: &Lts<String>, original: &Lts<String>, equivalence: Equivalence) {
    let classes = naive::classes(&[result, original], equivalence);
    assert_eq!(classes[0][0], classes[1][0], "{equivalence:?} changed the behaviour");
    assert_eq!(BTreeSet::from_iter(&classes[0]).len(), result.state_count(), "{equivalence:?} left equivalent states");
}

/// An observer that seeks the first and the third component in state 1 just after an `a`, or both in state 2.
struct Meeting;

impl Observer for Meeting {
    fn reads(&self, component: usize) -> bool {
        component == 0 || component == 2
    }

    fn sees(&self, label: &str) -> bool {
        label == "a"
    }

    fn step(&self, _: u32, _: &[u32], label: Option<&str>, after: &[u32]) -> u32 {
        (label == Some("a") && after[0] == 1 && after[2] == 1).into()
    }

    fn is_sought(&self, own: u32, states: &[u32], _: bool) -> bool {
        own == 1 || states[0] == 2 && states[2] == 2
    }
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn each_minimisation_finds_the_classes_of_the_fixed_point(lts in component(14, 10, 0.4)) {
        for equivalence in EQUIVALENCES {
            let quotient = lts.quotient(equivalence, |label| label == "a");
            assert_is_minimal_form(&quotient.lts, &lts.relabel(|label| (label != "a").then(|| label.clone())), equivalence);
            let quotient = lts.quotient(equivalence, |_| false);
            let classes = naive::classes(&[&quotient.lts, &lts], equivalence);
            let claimed: Vec<usize> = quotient.class_of.iter().map(|&class| classes[0][class as usize]).collect();
            prop_assert_eq!(&claimed, &classes[1]);
        }
    }

    #[test]
    fn states_that_reach_no_cycle_get_the_same_classes(lts in component(14, 25, 0.5)) {
        // Only edges that go forward are kept, and `b` loops.
        let lts = Lts::<String>::reachable(0, |state, next| {
            let kept = lts.moves(state).filter(|&(label, to)| to > state || to == state && label.is_none_or(|it| it == "b"));
            for (label, to) in kept {
                next.push(label, to);
            }
            lts.is_final(state)
        });
        for equivalence in EQUIVALENCES {
            assert_is_minimal_form(&lts.quotient(equivalence, |_| false).lts, &lts, equivalence);
        }
    }
}

proptest! {
    #![proptest_config(seeded(250))]

    #[test]
    fn composition_is_the_naive_product_minimised(
        drawn in prop::collection::vec(component(3, 2, 0.15), 1..5),
        is_ccs: bool,
        exported in prop::sample::subsequence(&LABELS[..], 0..4),
    ) {
        let network = network(drawn, is_ccs);
        let export = |label: &str| exported.contains(&label);
        let whole = naive::product(&network).lts.relabel(|label| export(label).then(|| label.clone()));
        for limits in limits() {
            let verifier = Verifier::new(&network, limits).unwrap();
            let plain = verifier.compose(Some(&export), None).unwrap();
            prop_assert_eq!((plain.state_count(), plain.edge_count()), (whole.state_count(), whole.edge_count()));
            for equivalence in EQUIVALENCES {
                assert_is_minimal_form(&verifier.compose(Some(&export), Some(equivalence)).unwrap(), &whole, equivalence);
            }
        }
    }

    #[test]
    fn deadlock_and_progress_are_those_of_the_naive_product(
        drawn in prop::collection::vec(component(4, 4, 0.1), 1..6),
        is_ccs: bool,
    ) {
        let network = network(drawn, is_ccs);
        let whole = naive::product(&network);
        let lts = &whole.lts;
        let state_after = |trace: &[_]| whole.states.get_index_of(&naive::replay(&network, trace)).unwrap() as u32;
        let is_deadlock = |state| lts.edges(state).is_empty() && !lts.is_final(state);
        let starves = |state| naive::closure(lts, [state], |_, _| true).iter().all(|&it| lts.step(it, &"a".into()).is_none());
        let is_livelock = |state| naive::diverges(lts, state, |_| true);
        let expected: [&dyn Fn(u32) -> bool; 3] = [&is_deadlock, &starves, &is_livelock];
        let exist = expected.map(|is_bad| lts.states().any(is_bad));
        for limits in limits() {
            let verifier = Verifier::new(&network, limits).unwrap();
            let livelock = verifier.livelock().map(|found| found.map(|(trace, _)| trace));
            let answers = [verifier.deadlock(), verifier.starvation("a"), livelock];
            for ((answer, is_bad), exists) in answers.into_iter().zip(expected).zip(exist) {
                prop_assert_eq!(answer.unwrap().map(|trace| is_bad(state_after(&trace))), exists.then_some(true));
            }
        }
    }

    #[test]
    fn reducing_around_the_components_that_are_read_loses_none_of_their_states(
        drawn in prop::collection::vec(component(4, 4, 0.15), 3..7),
        is_ccs: bool,
    ) {
        let network = network(drawn, is_ccs);
        let whole = naive::product(&network);
        let is_sought = |label: Option<&String>, after: &[u32]| {
            Meeting.is_sought(Meeting.step(0, &[], label.map(String::as_str), after), after, false)
        };
        let mut moves = whole.lts.states().flat_map(|state| whole.lts.moves(state));
        let exists = moves.any(|(label, to)| is_sought(label, &whole.states[to as usize]));
        for limits in limits() {
            let found = Verifier::new(&network, limits).unwrap().observe(&Meeting).unwrap();
            let ends_there = found.map(|(trace, _)| is_sought(trace.last().unwrap().label.as_ref(), &naive::replay(&network, &trace)));
            prop_assert_eq!(ends_there, exists.then_some(true));
        }
    }

    #[test]
    fn safety_is_that_of_the_naive_product(
        drawn in prop::collection::vec(component(4, 4, 0.1), 1..6),
        is_ccs: bool,
        allowed in component(3, 8, 0.1),
    ) {
        let network = network(drawn, is_ccs);
        let safety = Component::new("", allowed);
        let whole = naive::product(&network).lts;
        let watched = explore::<_, ()>((0, BTreeSet::from([0])), usize::MAX, |(state, seen), next| {
            for (label, to) in whole.moves(*state) {
                next.push(None, (to, naive::watch(&safety, seen, label)));
            }
            false
        });
        let is_violated = watched.unwrap().states.iter().any(|(_, seen)| seen.is_empty());
        for limits in limits() {
            let trace = Verifier::new(&network, limits).unwrap().violation(&safety).unwrap();
            prop_assert_eq!(trace.is_some(), is_violated);
            let trace = trace.unwrap_or_default();
            let mut seen = BTreeSet::from([0]);
            naive::replay(&network, &trace);
            for (step, number) in trace.iter().zip(1..) {
                seen = naive::watch(&safety, &seen, step.label.as_ref());
                prop_assert_eq!(seen.is_empty(), number == trace.len());
            }
        }
    }
}

/// In the ladder, each state can do one `a` more than the next. Refinement in rounds would need a round for each state
/// to see that.
#[test]
fn a_long_ladder_of_internal_steps_keeps_its_states() {
    let rungs = 50_000;
    let label = "a".to_owned();
    let ladder = Lts::reachable(0, |state, next| {
        for label in [None, Some(&label)].into_iter().filter(|_| state < rungs) {
            next.push(label, state + 1);
        }
        false
    });
    assert_eq!(ladder.quotient(Equivalence::Branching, |_| false).lts.state_count(), ladder.state_count());
}
