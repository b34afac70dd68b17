//! Turns a successor function into an automaton, by breadth-first exploration.

use std::fmt;
use std::hash::Hash;

use super::{Action, Edge, Label, Lts, State};
use crate::base::Interner;

/// Exploration also limits edges, to this many times its limit on states, so that a dense automaton cannot exhaust
/// memory.
const EDGES_PER_STATE: usize = 64;

/// An automaton outgrew the number of states that it was allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooLarge {
    pub limit: usize,
}

impl fmt::Display for TooLarge {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "the automaton outgrows the limit of {} states", self.limit)
    }
}

impl std::error::Error for TooLarge {}

pub struct Explored<S, L> {
    pub lts: Lts<L>,
    /// The values that the caller used as states while exploring, in breadth-first order. State `n` of the automaton
    /// `lts` stands for the value at index `n`.
    pub states: Interner<S>,
}

/// Collects the edges that leave the state which [`explore`] is expanding.
pub struct Successors<S, L> {
    states: Interner<S>,
    labels: Interner<L>,
    edges: Vec<Edge>,
}

impl<S: Eq + Hash, L: Label> Successors<S, L> {
    pub fn push(&mut self, label: Option<&L>, to: S) {
        let action = label.map_or(Action::INTERNAL, |label| {
            Action(self.labels.get_index_of(label).unwrap_or_else(|| self.labels.insert_full(label.clone()).0) as u32)
        });
        self.edges.push(Edge { action, to: self.states.insert_full(to).0 as State });
    }
}

/// Builds the automaton of the states that can be reached from `initial`, or fails if there are more than `limit`.
/// `expand` adds a state's successors, and returns whether the state is final.
pub fn explore<S: Clone + Eq + Hash, L: Label>(
    initial: S,
    limit: usize,
    mut expand: impl FnMut(&S, &mut Successors<S, L>) -> bool,
) -> Result<Explored<S, L>, TooLarge> {
    let mut next =
        Successors { states: Interner::from_iter([initial]), labels: Interner::default(), edges: Vec::new() };
    let mut starts = vec![0];
    let mut edges = Vec::new();
    let mut finals = Vec::new();
    while let Some(state) = next.states.get_index(finals.len()).cloned() {
        finals.push(expand(&state, &mut next));
        next.edges.sort_unstable();
        next.edges.dedup();
        edges.append(&mut next.edges);
        starts.push(edges.len());
        if next.states.len() > limit || edges.len() / EDGES_PER_STATE > limit {
            return Err(TooLarge { limit });
        }
    }
    Ok(Explored { lts: Lts { labels: next.labels, starts, edges, finals }, states: next.states })
}

/// [`explore`] with no limit, for callers whose states are those of an automaton that already fits in memory.
pub fn explore_all<S: Clone + Eq + Hash, L: Label>(
    initial: S,
    expand: impl FnMut(&S, &mut Successors<S, L>) -> bool,
) -> Explored<S, L> {
    explore(initial, usize::MAX, expand).expect("there is no limit to pass")
}
