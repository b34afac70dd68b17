//! The subset construction.

use std::rc::Rc;

use crate::automata::{Action, Edge, Label, Lts, State, TooLarge, explore};

/// Determinising an automaton makes each new state from a set of old states. On average a set may hold this many, if as
/// many sets are made as the caller's limit allows. That bounds time and memory where sets are few but huge.
const MEMBERS_PER_STATE: usize = 1024;
/// Determinisation has a budget of work, whose unit is storing one old state in a subset. Scanning this many edges
/// counts as one unit too.
const EDGES_PER_MEMBER: usize = 4;

impl<L: Label> Lts<L> {
    /// The subset construction: a deterministic automaton without internal steps that has the same traces and the same
    /// accepted traces. Fails if it needs more than `limit` states.
    pub fn determinise(&self, limit: usize) -> Result<Self, TooLarge> {
        let mut is_member = vec![false; self.state_count()];
        let initial = self.closure([Self::INITIAL], &mut is_member);
        let budget = limit.saturating_mul(MEMBERS_PER_STATE);
        let mut members = 0;
        let explored = explore(initial, limit, |subset, next| {
            if members > budget {
                return false;
            }
            let mut edges: Vec<Edge> = subset.iter().flat_map(|&state| self.edges(state)).copied().collect();
            members += edges.len() / EDGES_PER_MEMBER;
            edges.retain(|edge| edge.action != Action::INTERNAL);
            edges.sort_unstable();
            for alike in edges.chunk_by(|first, second| first.action == second.action) {
                let target = self.closure(alike.iter().map(|edge| edge.to), &mut is_member);
                members += target.len();
                next.push(self.label(alike[0].action), target);
            }
            subset.iter().any(|&state| self.is_final(state))
        })?;
        if members > budget { Err(TooLarge { limit }) } else { Ok(explored.lts) }
    }

    /// The states that internal steps reach from `seeds`, sorted. `is_member` is scratch space, which is all false
    /// before and after the call.
    fn closure(&self, seeds: impl IntoIterator<Item = State>, is_member: &mut [bool]) -> Rc<[State]> {
        let mut is_new = |state: &State| !std::mem::replace(&mut is_member[*state as usize], true);
        let mut members: Vec<State> = seeds.into_iter().filter(&mut is_new).collect();
        let mut visited = 0;
        while let Some(&state) = members.get(visited) {
            members.extend(self.targets(state, Action::INTERNAL).filter(&mut is_new));
            visited += 1;
        }
        for &state in &members {
            is_member[state as usize] = false;
        }
        members.sort_unstable();
        members.into()
    }
}
