//! Minimisation in O(m log n), by refining a partition of the states and one of the edges against each other.

use super::partition::Partition;
use crate::automata::{Label, Lts, State, TooLarge};

impl<L: Label> Lts<L> {
    /// The smallest deterministic automaton with the same traces and the same accepted traces. A state that reaches no
    /// final state is kept: running for ever is behaviour too. `limit` bounds the states before they are merged.
    pub fn minimise(&self, limit: usize) -> Result<Self, TooLarge> {
        Ok(if self.is_deterministic() { self.merge_equivalent() } else { self.determinise(limit)?.merge_equivalent() })
    }

    fn merge_equivalent(&self) -> Self {
        let sources: Vec<usize> =
            self.states().flat_map(|state| self.edges(state).iter().map(move |_| state as usize)).collect();
        let mut incoming = vec![Vec::new(); self.state_count()];
        for (index, edge) in self.edges.iter().enumerate() {
            incoming[edge.to as usize].push(index);
        }

        let mut blocks = Partition::by_key(self.state_count(), |state| self.finals[state]);
        // To minimise the automaton, its edges are partitioned as well as its states. A bundle is a set of edges with
        // the same label. Bundles are split until all the edges of each lead to equivalent states.
        let mut bundles = Partition::by_key(self.edge_count(), |edge| self.edges[edge].action);
        // As in Hopcroft's minimisation, one block of the partition of states can be skipped as a splitter, so start at
        // 1. Once edges are separated by whether they enter each other block, those that enter block 0 are separated
        // too.
        let mut block = 1;
        let mut bundle = 0;
        while bundle < bundles.block_count() {
            blocks.split(bundles.members(bundle).iter().map(|&edge| sources[edge]));
            bundle += 1;
            while block < blocks.block_count() {
                bundles.split(blocks.members(block).iter().flat_map(|&state| &incoming[state]).copied());
                block += 1;
            }
        }

        let leader = |state: State| blocks.members(blocks.block_of(state as usize))[0] as State;
        Self::reachable(leader(Self::INITIAL), |state, next| {
            for (label, to) in self.moves(state) {
                next.push(label, leader(to));
            }
            self.is_final(state)
        })
    }
}
