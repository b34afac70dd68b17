//! Graph searches that build no automaton: breadth-first search with shortest paths, and plain reachability.

use std::hash::Hash;

use super::State;
use crate::base::Interner;

/// The tree of a breadth-first search, from which a shortest path to each state can be read back. States are numbered
/// in the order of their discovery, and the root is 0. `E` is what the caller wants to know of an edge.
pub(super) struct SearchTree<E> {
    /// For each state but the root, its parent and the edge from there.
    parents: Vec<(State, E)>,
}

impl<E: Copy> SearchTree<E> {
    pub fn new() -> Self {
        Self { parents: Vec::new() }
    }

    /// Makes `from` the parent of the state `to` in the breadth-first tree, unless an earlier edge has reached `to`.
    pub fn add_edge(&mut self, from: State, edge: E, to: State) {
        if to as usize > self.parents.len() {
            self.parents.push((from, edge));
        }
    }

    /// The edges from the root to `state`, each with the state that it leads to.
    pub fn path_to(&self, mut state: State) -> Vec<(E, State)> {
        let mut path = Vec::new();
        while state != 0 {
            let (parent, edge) = self.parents[state as usize - 1];
            path.push((edge, state));
            state = parent;
        }
        path.reverse();
        path
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.parents[..])
    }
}

/// A breadth-first search over states of type `S`, driven by its caller: take a state with [`Self::next_state`], give
/// its successors to [`Self::add_edge`], and stop at will.
pub struct Search<S, E> {
    states: Interner<S>,
    tree: SearchTree<E>,
    /// How many states the breadth-first search has handed to its caller through `next_state`. The last of them is the
    /// one being expanded, from which `add_edge` adds edges.
    visited: State,
}

impl<S: Clone + Eq + Hash, E: Copy> Search<S, E> {
    pub fn new(start: S) -> Self {
        Self { states: Interner::from_iter([start]), tree: SearchTree::new(), visited: 0 }
    }

    /// Moves on to the nearest state that has not been visited, which becomes the current state.
    pub fn next_state(&mut self) -> Option<S> {
        let state = self.states.get_index(self.visited as usize)?.clone();
        self.visited += 1;
        Some(state)
    }

    /// Adds an edge that leaves the current state.
    pub fn add_edge(&mut self, edge: E, to: S) {
        let (to, _) = self.states.insert_full(to);
        self.tree.add_edge(self.visited - 1, edge, to as State);
    }

    /// A shortest path from the start to the current state.
    pub fn path(&self) -> Vec<E> {
        self.tree.path_to(self.visited - 1).into_iter().map(|(edge, _)| edge).collect()
    }

    /// The number of states found so far, whether or not they have been visited.
    pub fn state_count(&self) -> usize {
        self.states.len()
    }
}

/// For each of `count` nodes, whether it is one of `roots` or can be reached from one through `successors`.
pub fn mark_reachable<I: IntoIterator<Item = usize>>(
    count: usize,
    roots: impl IntoIterator<Item = usize>,
    successors: impl Fn(usize) -> I,
) -> Vec<bool> {
    let mut is_reached = vec![false; count];
    let mut pending = Vec::from_iter(roots);
    while let Some(node) = pending.pop() {
        if !is_reached[node] {
            is_reached[node] = true;
            pending.extend(successors(node));
        }
    }
    is_reached
}
