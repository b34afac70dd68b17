//! Strong, branching and divergence-preserving branching bisimulation, by refining signatures.
//!
//! A state's signature is what it can do, and into which blocks. An internal step is *inert* if it stays in its block.
//! Cycles of internal steps are contracted first, so a state can be signed after all that it reaches inertly, and can
//! refer to their signatures in place of copying them (Martens and Laveaux's inductive signatures). A round signs only
//! the states that can see one that moved in the round before, and of a split block the larger half does not move.
//! States that reach no cycle need no rounds: each is signed once, after all that it leads to.

use super::partition::Partition;
use crate::automata::draft::{Buckets, renumber};
use crate::automata::{Action, Edge, Label, Lts, State};
use crate::base::Interner;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Equivalence {
    Strong,
    Branching,
    /// Branching bisimulation that also tells a state which can take internal steps for ever from one which cannot.
    Divergence,
}

pub struct Quotient<L> {
    pub lts: Lts<L>,
    /// For each state of the original automaton, the state of the reduced automaton `lts` that stands for its
    /// equivalence class.
    pub class_of: Vec<State>,
}

/// Reserved labels for bisimulation. A final state gets a self-loop labelled `FINAL`, and a state that can take
/// internal steps for ever gets one labelled `DIVERGES`, so that partition refinement needs no special case for either.
const FINAL: Action = Action(u32::MAX - 1);
const DIVERGES: Action = Action(u32::MAX - 2);
/// Reserved labels in the signatures by which bisimulation compares states. `LEAVES` stands for an internal step into
/// another block of the partition, and `OWN_BLOCK` for the entry that records the state's own block.
const LEAVES: Action = Action(u32::MAX - 3);
const OWN_BLOCK: Action = Action(u32::MAX - 4);
/// Stands in for the signature number of a state whose signature is not computed in this round of partition refinement.
/// Real signatures are numbered from 1.
const CLEAN: u32 = 0;
const DIRTY: u32 = u32::MAX;

impl<L: Label> Lts<L> {
    /// The smallest automaton that is bisimilar to this one under `equivalence`, after the labels that `is_hidden`
    /// accepts have been turned into internal (tau) steps.
    pub fn quotient(&self, equivalence: Equivalence, is_hidden: impl Fn(&L) -> bool) -> Quotient<L> {
        let hidden: Vec<bool> = self.labels().map(is_hidden).collect();
        let is_internal = |action: Action| action.index().is_none_or(|index| hidden[index]);
        let is_weak = equivalence != Equivalence::Strong;
        let (node_of, node_count) = self.components(|action| is_weak && is_internal(action));
        let members = Buckets::new(node_count, node_of.iter().copied().zip(0..));
        let mut graph = Graph { starts: vec![0], edges: Vec::with_capacity(self.edge_count()), is_weak };
        for node in 0..node_count as State {
            for &state in members.get(node) {
                for edge in self.edges(state) {
                    let to = node_of[edge.to as usize];
                    let action = if !is_internal(edge.action) {
                        edge.action
                    } else if to != node || !is_weak {
                        Action::INTERNAL
                    } else if equivalence == Equivalence::Divergence {
                        DIVERGES
                    } else {
                        continue;
                    };
                    graph.edges.push(Edge { action, to });
                }
                if self.is_final(state) {
                    graph.edges.push(Edge { action: FINAL, to: node });
                }
            }
            graph.starts.push(graph.edges.len());
        }
        drop(members);

        let blocks = graph.refine();
        let block_of = |node: State| blocks.block_of(node as usize) as State;
        let names: Vec<L> = self.labels().cloned().collect();
        let (lts, order) = renumber(&names, blocks.block_count(), block_of(node_of[0]), |block, edges| {
            // Take the edges of each bisimulation class (`block`) from its lowest-numbered node. Internal (tau) steps
            // always lead to lower numbers, so none of that node's steps stays inside the class, and its edges show all
            // that the class can do.
            let first = blocks.members(block as usize).iter().min();
            let own = first.map_or(&[][..], |&node| graph.edges(node as State));
            edges.extend(own.iter().filter(|edge| edge.action != FINAL).map(|edge| Edge {
                action: if edge.action == DIVERGES { Action::INTERNAL } else { edge.action },
                to: block_of(edge.to),
            }));
            own.iter().any(|edge| edge.action == FINAL)
        });
        let mut numbers = vec![0; blocks.block_count()];
        for (&block, number) in order.iter().zip(0..) {
            numbers[block as usize] = number;
        }
        Quotient { lts, class_of: node_of.iter().map(|&node| numbers[block_of(node) as usize]).collect() }
    }

    /// Whether each state lies on a cycle of internal steps.
    pub fn divergent_states(&self) -> Vec<bool> {
        let (node_of, _) = self.components(|action| action == Action::INTERNAL);
        let stays =
            |state| self.targets(state, Action::INTERNAL).any(|to| node_of[to as usize] == node_of[state as usize]);
        self.states().map(stays).collect()
    }

    /// Tarjan's algorithm, over the edges whose action `follow` accepts. Returns each state's strongly connected
    /// component, and the number of components. No such edge leads to a component with a higher number.
    fn components(&self, follow: impl Fn(Action) -> bool) -> (Vec<State>, usize) {
        const UNSEEN: State = State::MAX;
        const CLOSED: State = State::MAX - 1;
        // Tarjan's low-link of each state: the lowest position on the stack `open` that the state is known to reach.
        let mut low = vec![UNSEEN; self.state_count()];
        let mut component = vec![0; self.state_count()];
        let mut open = Vec::new();
        let mut path = Vec::new();
        let mut count = 0;
        for root in self.states().rev() {
            let mut entering = (low[root as usize] == UNSEEN).then_some(root);
            loop {
                if let Some(state) = entering.take() {
                    low[state as usize] = open.len() as State;
                    path.push((state, open.len() as State, self.edges(state)));
                    open.push(state);
                }
                let Some((state, position, edges)) = path.last_mut() else { break };
                while let Some((edge, rest)) = edges.split_first() {
                    if follow(edge.action) {
                        if low[edge.to as usize] == UNSEEN {
                            entering = Some(edge.to);
                            break;
                        }
                        low[*state as usize] = low[*state as usize].min(low[edge.to as usize]);
                    }
                    *edges = rest;
                }
                if entering.is_none() {
                    if low[*state as usize] == *position {
                        for member in open.drain(*position as usize..) {
                            low[member as usize] = CLOSED;
                            component[member as usize] = count;
                        }
                        count += 1;
                    }
                    path.pop();
                }
            }
        }
        (component, count as usize)
    }
}

/// The graph on which partition refinement computes a bisimulation. If `is_weak`, as for branching bisimulation, its
/// cycles of internal steps have been contracted to single nodes. Every internal step then leads to a lower-numbered
/// node, and may be inert, that is, stay within one equivalence class.
struct Graph {
    starts: Vec<usize>,
    edges: Vec<Edge>,
    is_weak: bool,
}

impl Graph {
    fn edges(&self, node: State) -> &[Edge] {
        &self.edges[self.starts[node as usize]..self.starts[node as usize + 1]]
    }

    fn may_be_inert(&self, edge: &Edge) -> bool {
        self.is_weak && edge.action == Action::INTERNAL
    }

    /// Partitions the nodes into classes of bisimilar nodes, by splitting blocks until all the nodes of each have the
    /// same signature.
    fn refine(&self) -> Partition {
        let count = self.starts.len() - 1;
        // The predecessors of each node, for partition refinement, each packed as `source << 1 | flag`. The flag is set
        // if the edge is an internal (tau) step that branching bisimulation may ignore, as it does when both ends are
        // equivalent.
        let sources = Buckets::new(
            count,
            (0..count as State).flat_map(|node| {
                self.edges(node).iter().map(move |edge| (edge.to, node << 1 | State::from(self.may_be_inert(edge))))
            }),
        );
        let mut keys = self.classify_acyclic(&sources);
        let mut blocks = Partition::by_key(count, |node| keys[node]);
        let mut dirty = Vec::from_iter((0..count as State).filter(|&node| keys[node as usize] == CLEAN));
        keys.fill(CLEAN);
        while !dirty.is_empty() {
            self.sign(&dirty, &blocks, &mut keys);
            let first_new = blocks.block_count();
            dirty.sort_unstable_by_key(|&node| keys[node as usize]);
            for alike in dirty.chunk_by(|&first, &second| keys[first as usize] == keys[second as usize]) {
                blocks.split(alike.iter().map(|&node| node as usize));
            }
            for node in dirty.drain(..) {
                keys[node as usize] = CLEAN;
            }

            let mut mark_dirty = |node: State, dirty: &mut Vec<State>| {
                if keys[node as usize] == CLEAN && blocks.members(blocks.block_of(node as usize)).len() > 1 {
                    keys[node as usize] = DIRTY;
                    dirty.push(node);
                }
            };
            for &moved in (first_new..blocks.block_count()).flat_map(|block| blocks.members(block)) {
                mark_dirty(moved as State, &mut dirty);
                for source in sources.get(moved as State).iter() {
                    mark_dirty(source >> 1, &mut dirty);
                }
            }
            let mut visited = 0;
            while let Some(&node) = dirty.get(visited) {
                let block = blocks.block_of(node as usize);
                // In partition refinement, a node is dirty if it must be compared again with the others in its block.
                // That spreads backwards along internal (tau) steps within a block, because a node can do whatever it
                // silently reaches. A block that was just split off is skipped, since all its nodes are dirty already.
                for source in if block < first_new { sources.get(node) } else { &[] } {
                    if source & 1 == 1 && blocks.block_of((source >> 1) as usize) == block {
                        mark_dirty(source >> 1, &mut dirty);
                    }
                }
                visited += 1;
            }
            dirty.sort_unstable();
        }
        blocks
    }

    /// Finds the bisimulation class of each node that cannot reach a cycle, in one pass in reverse topological order.
    /// `sources` lists each node's predecessors. A node that can reach a cycle is never equivalent to one that cannot,
    /// and is left unclassified, as `CLEAN`.
    fn classify_acyclic(&self, sources: &Buckets<State>) -> Vec<u32> {
        let is_mark = |edge: &Edge| edge.action == FINAL || edge.action == DIVERGES;
        let nodes = 0..self.starts.len() as State - 1;
        let steps = |node| self.edges(node).iter().filter(|edge| !is_mark(edge)).count() as u32;
        let mut unclassified = Vec::from_iter(nodes.clone().map(steps));
        let mut ready = Vec::from_iter(nodes.filter(|&node| unclassified[node as usize] == 0));
        let mut keys = vec![CLEAN; unclassified.len()];
        let mut signatures = Signatures::default();
        while let Some(node) = ready.pop() {
            // Pair each edge's action with the bisimulation class of its target. An artificial self-loop, which flags a
            // node as final or as able to take internal steps for ever, gets the placeholder `CLEAN`, because this node
            // has no class yet.
            let steps = self.edges(node).iter().map(|edge| (edge.action, keys[edge.to as usize]));
            keys[node as usize] = signatures.key(steps, self.is_weak, 0);
            for source in sources.get(node).iter().map(|source| source >> 1).filter(|&source| source != node) {
                unclassified[source as usize] -= 1;
                if unclassified[source as usize] == 0 {
                    ready.push(source);
                }
            }
        }
        keys
    }

    /// Computes the signature of each of `nodes`: which actions it can take, and into which of the current `blocks`.
    /// `nodes` must be in ascending order. Nodes that cannot be told apart yet get the same number in `keys`.
    fn sign(&self, nodes: &[State], blocks: &Partition, keys: &mut [u32]) {
        let mut signatures = Signatures::default();
        for &node in nodes {
            let own = blocks.block_of(node as usize) as u32;
            let steps = self.edges(node).iter().map(|edge| match blocks.block_of(edge.to as usize) as u32 {
                block if self.may_be_inert(edge) && block == own => (Action::INTERNAL, keys[edge.to as usize]),
                block => (if edge.action == Action::INTERNAL { LEAVES } else { edge.action }, block),
            });
            keys[node as usize] = signatures.key(steps, self.is_weak, own);
        }
    }
}

/// Interns bisimulation signatures, and numbers the distinct ones from 1. A signature says what a state can do, as a
/// sorted list of entries, each `action << 32 | target`.
#[derive(Default)]
struct Signatures {
    known: Interner<Box<[u64]>>,
    next: Vec<u64>,
}

impl Signatures {
    /// Returns a number for a state's bisimulation signature, the set of things that it can do, so that states of one
    /// partition `block` with equal signatures get equal numbers. `steps` pairs each action with its target's block or,
    /// for an internal (tau) step within the block, with its target's signature number. `may_inherit` selects branching
    /// bisimulation, in which a state gets the number of such a target if that can do all the state's other steps.
    fn key(&mut self, steps: impl Iterator<Item = (Action, u32)>, may_inherit: bool, block: u32) -> u32 {
        let entry = |action: Action, number: u32| u64::from(action.0) << 32 | u64::from(number);
        let Self { known, next } = self;
        let mut latest = CLEAN;
        next.clear();
        for (action, number) in steps {
            if may_inherit && action == Action::INTERNAL {
                latest = latest.max(number);
            }
            if next.last() != Some(&entry(action, number)) {
                next.push(entry(action, number));
            }
        }
        // In branching bisimulation, a state is equivalent to the target of its internal (tau) step if that target can
        // match all its other steps. Only the target with the highest signature number, `latest`, needs testing,
        // because a signature mentions only those numbered before it.
        if latest != CLEAN {
            let theirs = &known[latest as usize - 1];
            if next.iter().all(|item| *item == entry(Action::INTERNAL, latest) || theirs.binary_search(item).is_ok()) {
                return latest;
            }
        }
        next.push(entry(OWN_BLOCK, block));
        next.sort_unstable();
        next.dedup();
        known.get_index_of(&next[..]).unwrap_or_else(|| known.insert_full(next[..].into()).0) as u32 + 1
    }
}
