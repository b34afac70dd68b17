//! The representation: each state's edges lie together in one array, sorted by action.

use std::hash::Hash;
use std::ops::Range;

use super::draft::renumber;
use super::{Successors, TooLarge, explore, explore_all};
use crate::base::Interner;

pub type State = u32;

pub trait Label: Clone + Eq + Hash {}

impl<T: Clone + Eq + Hash> Label for T {}

/// The number of a label within one automaton, or the internal action.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Action(pub(super) u32);

impl Action {
    pub const INTERNAL: Self = Self(u32::MAX);

    /// The label's position in [`Lts::labels`].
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
    /// The automaton of the states that can be reached from `initial`, renumbered from 0. `expand` adds a state's
    /// successors, and returns whether the state is final.
    pub fn reachable(initial: State, mut expand: impl FnMut(State, &mut Successors<State, L>) -> bool) -> Self {
        explore_all(initial, |&state, next| expand(state, next)).lts
    }

    /// The automaton that accepts `labels` in any order: one final state, with a loop for each label.
    pub fn any_order(labels: impl IntoIterator<Item = L>) -> Self {
        let mut labels = labels.into_iter();
        Self::reachable(Self::INITIAL, |only, next| {
            for label in labels.by_ref() {
                next.push(Some(&label), only);
            }
            true
        })
    }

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

    /// Replaces each label by the alternatives that `replace` gives for it. The alternative `None` is an internal step.
    /// The edges of a label with no alternatives are removed.
    pub fn substitute<M: Label, I: IntoIterator<Item = Option<M>>>(&self, replace: impl FnMut(&L) -> I) -> Lts<M> {
        self.substitute_with_origins(replace).0
    }

    /// Like [`Self::substitute`], but also returns, for each new state, its number in this automaton.
    pub fn substitute_with_origins<M: Label, I: IntoIterator<Item = Option<M>>>(
        &self,
        mut replace: impl FnMut(&L) -> I,
    ) -> (Lts<M>, Vec<State>) {
        let mut names = Vec::new();
        let mut number = |label: Option<M>| {
            label.map_or(Action::INTERNAL, |label| {
                names.push(label);
                Action(names.len() as u32 - 1)
            })
        };
        let replaced: Vec<Vec<Action>> =
            self.labels().map(|label| replace(label).into_iter().map(&mut number).collect()).collect();
        renumber(&names, self.state_count(), Self::INITIAL, |state, edges| {
            for edge in self.edges(state) {
                let actions = edge.action.index().map_or(&[Action::INTERNAL][..], |index| &replaced[index]);
                edges.extend(actions.iter().map(|&action| Edge { action, to: edge.to }));
            }
            self.is_final(state)
        })
    }

    /// The same automaton, in which every state is final or none is.
    pub fn with_finals(mut self, is_final: bool) -> Self {
        self.finals.fill(is_final);
        self
    }

    /// Renames each label, or hides it where `rename` gives `None`.
    pub fn relabel<M: Label>(&self, mut rename: impl FnMut(&L) -> Option<M>) -> Lts<M> {
        self.substitute(|label| [rename(label)])
    }

    /// Trace inclusion: whether this automaton, which must be deterministic, has every trace of `other`, and accepts
    /// every trace that `other` accepts.
    pub fn includes(&self, other: &Self, limit: usize) -> Result<bool, TooLarge> {
        let mut holds = true;
        explore::<_, ()>((Self::INITIAL, Self::INITIAL), limit, |&(own, theirs), next| {
            holds &= self.is_final(own) || !other.is_final(theirs);
            for (label, to) in other.moves(theirs) {
                match label.map_or(Some(own), |label| self.step(own, label)) {
                    Some(own) if holds => next.push(None, (own, to)),
                    _ => holds = false,
                }
            }
            false
        })?;
        Ok(holds)
    }
}

/// Collects states and edges in any order.
pub struct Builder<L> {
    moves: Vec<Vec<(Option<L>, State)>>,
    finals: Vec<bool>,
}

impl<L> Default for Builder<L> {
    fn default() -> Self {
        Self { moves: Vec::new(), finals: Vec::new() }
    }
}

impl<L: Label> Builder<L> {
    pub fn add_state(&mut self) -> State {
        self.moves.push(Vec::new());
        self.finals.push(false);
        self.finals.len() as State - 1
    }

    pub fn state_count(&self) -> usize {
        self.finals.len()
    }

    pub fn add_edge(&mut self, from: State, label: Option<L>, to: State) {
        self.moves[from as usize].push((label, to));
    }

    pub fn set_final(&mut self, state: State) {
        self.finals[state as usize] = true;
    }

    /// The automaton of the states that can be reached from `initial`. They get new numbers, and `initial` becomes 0.
    pub fn build(&self, initial: State) -> Lts<L> {
        Lts::reachable(initial, |state, next| {
            for (label, to) in self.moves[state as usize].iter() {
                next.push(label.as_ref(), *to);
            }
            self.finals[state as usize]
        })
    }
}
