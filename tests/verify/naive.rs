//! The definitions, written as plainly as they can be: a product, a greatest fixed point, and a replay.

use std::collections::BTreeSet;

use propmon::internals::analysis::verify::{Component, Network, Rendezvous, TraceStep};
use propmon::internals::automata::{Equivalence, Explored, Lts, State, explore};

pub type Tuple = Vec<State>;

pub fn steps(network: &Network, tuple: &[State]) -> Vec<TraceStep> {
    let components = || network.components.iter().enumerate();
    let offers = |number: usize, label: Option<&String>| -> Vec<(usize, State)> {
        let moves = network.components[number].lts.moves(tuple[number]);
        moves.filter(|&(own, _)| own == label).map(|(_, to)| (number, to)).collect()
    };
    let mut groups: Vec<(Option<&String>, Vec<_>)> =
        components().map(|(it, _)| (None, vec![offers(it, None)])).collect();
    for label in network.components.iter().flat_map(|component| &component.alphabet).collect::<BTreeSet<_>>() {
        let owners = |label| components().filter(move |(_, it)| it.alphabet.contains(label)).map(|(number, _)| number);
        if network.rendezvous == Rendezvous::Csp {
            groups.push((Some(label), owners(label.as_str()).map(|owner| offers(owner, Some(label))).collect()));
            continue;
        }
        let complement = label.strip_prefix('-').map_or(format!("-{label}"), str::to_owned);
        for owner in owners(label) {
            let others: Vec<usize> = owners(&complement).filter(|&other| other != owner).collect();
            let own = offers(owner, Some(label));
            if others.is_empty() {
                groups.push((Some(label), vec![own]));
            } else if !label.starts_with('-') {
                groups.extend(others.iter().map(|&it| (Some(label), vec![own.clone(), offers(it, Some(&complement))])));
            }
        }
    }
    let mut steps = Vec::new();
    for (label, choices) in groups {
        let mut ways = vec![Vec::new()];
        for choice in choices {
            ways = ways.iter().flat_map(|way| choice.iter().map(|&one| [&way[..], &[one]].concat())).collect();
        }
        for way in &mut ways {
            way.sort_unstable();
        }
        steps.extend(ways.into_iter().map(|moves| TraceStep { label: label.cloned(), moves }));
    }
    steps
}

pub fn after(tuple: &[State], step: &TraceStep) -> Tuple {
    let mut tuple = tuple.to_vec();
    for &(component, state) in &step.moves {
        tuple[component] = state;
    }
    tuple
}

pub fn product(network: &Network) -> Explored<Tuple, String> {
    let expanded = explore(vec![0; network.components.len()], usize::MAX, |tuple, next| {
        for step in steps(network, tuple).iter() {
            next.push(step.label.as_ref(), after(tuple, step));
        }
        is_final(network, tuple)
    });
    expanded.unwrap()
}

pub fn is_final(network: &Network, tuple: &[State]) -> bool {
    network.components.iter().zip(tuple).all(|(component, &state)| component.lts.is_final(state))
}

/// The components' states at the end of `trace`. Panics if one of its steps is not possible.
pub fn replay(network: &Network, trace: &[TraceStep]) -> Tuple {
    trace.iter().fold(vec![0; network.components.len()], |tuple, step| {
        assert!(steps(network, &tuple).contains(step), "{step:?} is impossible in {tuple:?}");
        after(&tuple, step)
    })
}

/// The states that `from` reaches by steps that `may_take` accepts, by their label and target.
pub fn closure(
    lts: &Lts<String>,
    from: impl IntoIterator<Item = State>,
    may_take: impl Fn(Option<&String>, State) -> bool,
) -> BTreeSet<State> {
    let mut reached = BTreeSet::new();
    let mut pending = Vec::from_iter(from);
    while let Some(state) = pending.pop() {
        if reached.insert(state) {
            pending.extend(lts.moves(state).filter(|&(label, to)| may_take(label, to)).map(|(_, to)| to));
        }
    }
    reached
}

/// Whether internal steps can go on for ever among the states that `is_inside`.
pub fn diverges(lts: &Lts<String>, from: State, is_inside: impl Fn(State) -> bool) -> bool {
    let silent = |label: Option<&String>, to| label.is_none() && is_inside(to);
    closure(lts, [from], silent).into_iter().any(|state| {
        let next = lts.moves(state).filter(|&(label, to)| silent(label, to)).map(|(_, to)| to);
        closure(lts, next, silent).contains(&state)
    })
}

/// The states in which a safety automaton may be after one more label. The set is empty after a violation.
pub fn watch(safety: &Component, states: &BTreeSet<State>, label: Option<&String>) -> BTreeSet<State> {
    if !label.is_some_and(|label| safety.alphabet.contains(label)) {
        return states.clone();
    }
    let before = closure(&safety.lts, states.iter().copied(), |label, _| label.is_none());
    before
        .iter()
        .flat_map(|&state| safety.lts.moves(state))
        .filter(|&(own, _)| own == label)
        .map(|(_, to)| to)
        .collect()
}

/// For each state of each automaton, the number of its class under `equivalence`.
pub fn classes(automata: &[&Lts<String>], equivalence: Equivalence) -> Vec<Vec<usize>> {
    let mut classes: Vec<Vec<usize>> = automata.iter().map(|lts| vec![0; lts.state_count()]).collect();
    loop {
        let mut signatures = indexmap::IndexSet::new();
        let mut sign = |lts: &Lts<String>, class: &[usize], state: State| {
            let is_inside = |other: State| class[other as usize] == class[state as usize];
            let is_inert =
                |label: Option<&String>, to| equivalence != Equivalence::Strong && label.is_none() && is_inside(to);
            let near = closure(lts, [state], is_inert);
            let moves = near.iter().flat_map(|&near| lts.moves(near)).filter(|&(label, to)| !is_inert(label, to));
            let moves: BTreeSet<_> = moves.map(|(label, to)| (label.cloned(), class[to as usize])).collect();
            let may_end = near.iter().any(|&near| lts.is_final(near));
            let may_diverge = equivalence == Equivalence::Divergence && diverges(lts, state, is_inside);
            signatures.insert_full((class[state as usize], moves, may_end, may_diverge)).0
        };
        let refined: Vec<Vec<usize>> = automata
            .iter()
            .zip(&classes)
            .map(|(lts, class)| lts.states().map(|it| sign(lts, class, it)).collect())
            .collect();
        if refined == classes {
            return classes;
        }
        classes = refined;
    }
}
