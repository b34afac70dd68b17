//! The operations on an automaton that explore it: building, relabelling, trace inclusion and paths.

use super::draft::renumber;
use super::{Action, Edge, Label, Lts, Search, State, Successors, TooLarge, explore, explore_all, mark_reachable};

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

    /// Replaces each edge by parallel edges, one for each new label that `replace` gives for the old label. A new label
    /// of `None` makes an internal (tau) step. If `replace` gives no labels, the edge is removed.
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

    /// Renames each label by `rename`. Where that gives `None`, the label's edges become internal (tau) steps.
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

impl<L> Lts<L> {
    /// The labels on a shortest path from `start` to a goal, and that goal. The path takes only labelled edges, and
    /// only those that `allows` accepts, given their source and their label.
    pub fn shortest_path(
        &self,
        start: State,
        is_goal: impl Fn(State) -> bool,
        allows: impl Fn(State, &L) -> bool,
    ) -> Option<(Vec<&L>, State)> {
        let mut search = Search::new(start);
        while let Some(state) = search.next_state() {
            if is_goal(state) {
                return Some((search.path(), state));
            }
            for (label, to) in self.moves(state) {
                if let Some(label) = label
                    && allows(state, label)
                {
                    search.add_edge(label, to);
                }
            }
        }
        None
    }

    /// For each state, whether a goal can be reached from it over labelled edges that `allows` accepts.
    pub fn can_reach(&self, is_goal: impl Fn(State) -> bool, allows: impl Fn(&L) -> bool) -> Vec<bool> {
        let mut sources = vec![Vec::new(); self.state_count()];
        for from in self.states() {
            for (label, to) in self.moves(from) {
                if label.is_some_and(&allows) {
                    sources[to as usize].push(from);
                }
            }
        }
        let goals = self.states().filter(|&state| is_goal(state)).map(|state| state as usize);
        mark_reachable(self.state_count(), goals, |state| sources[state].iter().map(|&source| source as usize))
    }
}
