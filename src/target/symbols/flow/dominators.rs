//! The dominator tree of a function. A node *dominates* another if every path to the other passes through it.

use std::collections::HashSet;

use super::loops::WaysIn;

/// The dominator tree of a function's control-flow graph, built by the method of Cooper, Harvey and Kennedy.
pub struct Dominators {
    predecessors: Vec<Vec<usize>>,
    /// Each node's number in postorder, which is lower than the numbers of its dominators.
    numbers: Vec<usize>,
    /// Each node's immediate dominator. It is `None` for the entry, and for a node that no known branch leads to.
    pub parents: Vec<Option<usize>>,
}

impl Dominators {
    /// Builds the tree of the graph in which node `n` leads to the nodes `successors[n]`.
    pub fn new(successors: &[Vec<usize>]) -> Dominators {
        let count = successors.len();
        let mut order = Vec::new();
        let mut roots = HashSet::new();
        let mut is_seen = vec![false; count];
        let mut predecessors = vec![Vec::new(); count];
        for root in 0..count {
            if !is_seen[root] {
                roots.insert(root);
            }
            // Each node that no earlier depth-first search reached is the root of a new search. No known branch leads
            // to it, so its code may never run, and its edges into the nodes of earlier searches are left out.
            let mut pending = vec![(root, false)];
            let mut found = HashSet::new();
            while let Some((node, is_done)) = pending.pop() {
                if is_done {
                    order.push(node);
                } else if !std::mem::replace(&mut is_seen[node], true) {
                    found.insert(node);
                    pending.push((node, true));
                    pending.extend(successors[node].iter().map(|&next| (next, false)));
                }
            }
            for &node in &found {
                for &next in successors[node].iter().filter(|next| found.contains(next)) {
                    predecessors[next].push(node);
                }
            }
        }
        let mut tree = Dominators { predecessors, numbers: vec![0; count], parents: vec![None; count] };
        for (number, &node) in order.iter().enumerate() {
            tree.numbers[node] = number;
        }
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for &node in order.iter().rev().filter(|node| !roots.contains(node)) {
                let placed =
                    tree.predecessors[node].iter().filter(|it| roots.contains(it) || tree.parents[**it].is_some());
                let parent = placed.copied().reduce(|a, b| tree.common(a, b).unwrap_or(a));
                has_changed |= std::mem::replace(&mut tree.parents[node], parent) != parent;
            }
        }
        tree
    }

    /// The nearest node that dominates both `a` and `b`.
    pub fn common(&self, mut a: usize, mut b: usize) -> Option<usize> {
        while a != b {
            if self.numbers[a] < self.numbers[b] {
                a = self.parents[a]?;
            } else {
                b = self.parents[b]?;
            }
        }
        Some(a)
    }

    /// The control-flow predecessors of the loop header `head`, divided into those inside the loop (its back edges) and
    /// those that enter it from outside.
    pub fn ways_into(&self, head: usize) -> WaysIn {
        let (inside, outside) =
            self.predecessors[head].iter().partition(|&&from| self.common(from, head) == Some(head));
        WaysIn { inside, outside }
    }

    /// The nodes of the natural loop whose header is `head`. Empty if `head` is the header of no loop.
    pub fn loop_body(&self, head: usize) -> HashSet<usize> {
        let mut pending = self.ways_into(head).inside;
        let mut body = HashSet::new();
        while let Some(node) = pending.pop() {
            if body.insert(node) && node != head {
                pending.extend(&self.predecessors[node]);
            }
        }
        body
    }
}
