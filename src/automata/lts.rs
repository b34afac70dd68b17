//! The representation: each state's edges lie together in one array, sorted by action.

use std::hash::Hash;
use std::ops::Range;

use crate::base::Interner;

pub type State = u32;

pub trait Label: Clone + Eq + Hash {}

impl<T: Clone + Eq + Hash> Label for T {}

/// An edge's label in compact form: an index into one automaton's table of labels, or `INTERNAL` for a silent (tau)
/// step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Action(pub(super) u32);

impl Action {
    pub const INTERNAL: Self = Self(u32::MAX);

    /// The index of this action's label in [`Lts::labels`], or `None` for the internal (tau) action, which has no
    /// label.
    pub fn index(self) -> Option<usize> {
        (self != Self::INTERNAL).then_some(self.0 as usize)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Edge {
    pub action: Action,
    pub to: State,
}

/// A labelled transition system. It starts in state 0, every state can be reached, and every label is on some edge. In
/// methods that take or give an `Option` of a label, `None` is the internal action.
#[derive(Clone, Debug)]
pub struct Lts<L> {
    pub(super) labels: Interner<L>,
    /// State `s` has the edges `edges[starts[s]..starts[s + 1]]`.
    pub(super) starts: Vec<usize>,
    pub(super) edges: Vec<Edge>,
    pub(super) finals: Vec<bool>,
}

impl<L> Lts<L> {
    pub const INITIAL: State = 0;

    pub fn state_count(&self) -> usize {
        self.finals.len()
    }

    pub fn edge_count(&self) -> usize {
        self.edges.len()
    }

    pub fn states(&self) -> Range<State> {
        0..self.finals.len() as State
    }

    pub fn is_final(&self, state: State) -> bool {
        self.finals[state as usize]
    }

    pub fn labels(&self) -> impl ExactSizeIterator<Item = &L> {
        self.labels.iter()
    }

    pub fn label(&self, action: Action) -> Option<&L> {
        action.index().map(|index| &self.labels[index])
    }

    pub fn edges(&self, state: State) -> &[Edge] {
        &self.edges[self.starts[state as usize]..self.starts[state as usize + 1]]
    }

    /// The label and target of each edge that leaves `state`.
    pub fn moves(&self, state: State) -> impl Iterator<Item = (Option<&L>, State)> {
        self.edges(state).iter().map(|edge| (self.label(edge.action), edge.to))
    }

    pub fn targets(&self, state: State, action: Action) -> impl Iterator<Item = State> {
        self.edges_with(state, action).iter().map(|edge| edge.to)
    }

    pub fn edges_with(&self, state: State, action: Action) -> &[Edge] {
        let edges = self.edges(state);
        let from_action = &edges[edges.partition_point(|edge| edge.action < action)..];
        &from_action[..from_action.iter().take_while(|edge| edge.action == action).count()]
    }

    /// The memory that the states and edges take.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.starts[..]) + size_of_val(&self.edges[..]) + self.finals.len()
    }

    pub fn is_deterministic(&self) -> bool {
        let repeats = |state| self.edges(state).windows(2).any(|pair| pair[0].action == pair[1].action);
        self.edges.iter().all(|edge| edge.action != Action::INTERNAL) && !self.states().any(repeats)
    }
}

impl<L: Label> Lts<L> {
    pub fn has_label(&self, label: &L) -> bool {
        self.labels.contains(label)
    }

    /// Where `label` leads from `state`, in a deterministic automaton.
    pub fn step(&self, state: State, label: &L) -> Option<State> {
        self.targets(state, self.action(label)?).next()
    }

    pub fn action(&self, label: &L) -> Option<Action> {
        self.labels.get_index_of(label).map(|index| Action(index as u32))
    }

    /// The same automaton with every state final if `is_final` is true, and with no final state otherwise.
    pub fn with_finals(mut self, is_final: bool) -> Self {
        self.finals.fill(is_final);
        self
    }
}
