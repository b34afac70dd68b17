//! Builds an automaton from states and edges that come in any order.

use super::{Label, Lts, State};

/// Builds an automaton from states and edges that are added in any order.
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
