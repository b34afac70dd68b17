//! The reductions, compared with naive algorithms on seeded random automata.

use std::collections::BTreeSet;

use propmon::internals::automata::{Builder, Lts, State, TooLarge, explore};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const LABELS: [char; 3] = ['a', 'b', 'c'];

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() }
}

pub fn automaton() -> impl Strategy<Value = Lts<char>> {
    let edge = (0..7u32, prop::option::weighted(0.85, prop::sample::select(&LABELS[..])), 0..7u32);
    (prop::collection::vec(edge, 0..22), prop::collection::vec(0..7u32, 0..4)).prop_map(|(edges, finals)| {
        let mut builder = Builder::default();
        for _ in 0..7 {
            builder.add_state();
        }
        for (from, label, to) in edges {
            builder.add_edge(from, label, to);
        }
        for state in finals {
            builder.set_final(state);
        }
        builder.build(0)
    })
}

fn follow(lts: &Lts<char>, states: &BTreeSet<State>, label: Option<&char>) -> BTreeSet<State> {
    states.iter().flat_map(|&state| lts.moves(state)).filter(|&(own, _)| own == label).map(|(_, to)| to).collect()
}

fn close(lts: &Lts<char>, mut states: BTreeSet<State>) -> BTreeSet<State> {
    for _ in lts.states() {
        states.extend(follow(lts, &states, None));
    }
    states
}

/// Whether two sets of states allow the same words, and accept the same words.
pub fn equivalent(left: &Lts<char>, left_start: State, right: &Lts<char>, right_start: State) -> bool {
    let outlook = |lts: &Lts<char>, set: &BTreeSet<State>| (set.is_empty(), set.iter().any(|&at| lts.is_final(at)));
    let mut pending = vec![(close(left, [left_start].into()), close(right, [right_start].into()))];
    let mut seen = BTreeSet::new();
    while let Some((here, there)) = pending.pop() {
        if outlook(left, &here) != outlook(right, &there) {
            return false;
        }
        if seen.insert((here.clone(), there.clone())) {
            let after = |lts, states, label| close(lts, follow(lts, states, Some(label)));
            pending.extend(LABELS.iter().map(|label| (after(left, &here, label), after(right, &there, label))));
        }
    }
    true
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn determinising_keeps_the_traces(lts in automaton()) {
        let deterministic = lts.determinise(1000).unwrap();
        prop_assert!(deterministic.is_deterministic());
        prop_assert!(equivalent(&lts, 0, &deterministic, 0));
    }

    #[test]
    fn minimising_keeps_the_traces_and_leaves_no_two_states_alike(lts in automaton()) {
        let minimal = lts.minimise(1000).unwrap();
        prop_assert!(minimal.is_deterministic());
        prop_assert!(equivalent(&lts, 0, &minimal, 0));
        for state in minimal.states() {
            prop_assert!((0..state).all(|other| !equivalent(&minimal, state, &minimal, other)));
        }
    }
}

#[test]
fn an_exponential_subset_construction_stops_at_its_limit() {
    let thirtieth_from_last_is_a = explore(0, 100, |&state, next| {
        for label in ['a', 'b'] {
            if state == 0 {
                next.push(Some(&label), 0);
            }
            if (1..30).contains(&state) || (state, label) == (0, 'a') {
                next.push(Some(&label), state + 1);
            }
        }
        state == 30
    });
    assert_eq!(thirtieth_from_last_is_a.unwrap().lts.determinise(500).err(), Some(TooLarge { limit: 500 }));
}

#[test]
fn a_long_cycle_folds_to_its_period() {
    let cycle = explore(0, usize::MAX, |&state, next| {
        next.push(Some(&'a'), (state + 1) % 60_000);
        state % 20_000 == 0
    });
    assert_eq!(cycle.unwrap().lts.minimise(0).unwrap().state_count(), 20_000);
}
