//! The loops of a function and their nesting.
//!
//! As in Havlak's method, a loop's header is the target of a back edge in a depth-first search, and its body is those
//! of the header's descendants from which such an edge is reached. That also gives a loop for a cycle with several ways
//! in.

use super::FlowGraph;

pub struct Loop {
    /// The loop's nodes, including those of the loops inside it.
    pub body: Vec<usize>,
    /// The index of the innermost loop around this one.
    pub parent: Option<usize>,
}

/// The loops in one function's control-flow graph, and how they nest. A loop is identified by its index in `all`.
pub struct Loops {
    pub all: Vec<Loop>,
    /// For each node, the innermost loop that contains it.
    innermost: Vec<Option<usize>>,
    /// For each node, the nodes from which control passes straight to it.
    pub predecessors: Vec<Vec<usize>>,
}

/// The control-flow predecessors of an instruction in a loop, divided into those inside the loop and those outside it.
pub struct WaysIn {
    /// The predecessors in the loop, by which it goes on to its next iteration.
    pub inside: Vec<usize>,
    /// The predecessors outside the loop, by which it is entered.
    pub outside: Vec<usize>,
}

impl Loops {
    pub fn find(flow: &FlowGraph) -> Loops {
        let mut predecessors = vec![Vec::new(); flow.len()];
        // Skip alignment `nop`s that no instruction leads to. They never run, so they are not predecessors of the code
        // after them.
        for node in (0..flow.len()).filter(|&it| !flow.is_padding(it) || flow.is_target(it) || flow.is_fallen_into(it))
        {
            for next in flow.successors(node) {
                predecessors[next].push(node);
            }
        }
        // A depth-first search numbers the nodes in preorder, so a node's descendants have the numbers from its own up
        // to `ends[node]`.
        let mut order = Vec::new();
        let mut numbers = vec![None; flow.len()];
        let mut ends = vec![0; flow.len()];
        // Search the control-flow graph from the function's entry, and then from each instruction that is still
        // unvisited. No branch leads to an exception's landing pad, for example: only the unwinder does.
        for root in flow.entry.into_iter().chain(0..flow.len()) {
            let mut pending = vec![(root, false)];
            while let Some((node, is_done)) = pending.pop() {
                if is_done {
                    ends[node] = order.len();
                } else if numbers[node].is_none() {
                    numbers[node] = Some(order.len());
                    order.push(node);
                    pending.push((node, true));
                    pending.extend(flow.successors(node).map(|next| (next, false)));
                }
            }
        }

        let mut loops = Loops { all: Vec::new(), innermost: vec![None; flow.len()], predecessors: Vec::new() };
        let mut latest: Vec<Option<usize>> = vec![None; flow.len()];
        // Try the possible loop headers in reverse preorder. An inner loop's header comes later in preorder than the
        // outer loop's, so inner loops are found first.
        for (number, &header) in order.iter().enumerate().rev() {
            let is_descendant = |node: &usize| numbers[*node].is_some_and(|it| (number..ends[header]).contains(&it));
            let mut pending: Vec<_> = predecessors[header].iter().copied().filter(is_descendant).collect();
            let index = loops.all.len();
            let mut body = Vec::new();
            while let Some(node) = pending.pop() {
                match latest[node].replace(index) {
                    Some(known) if known == index => continue,
                    Some(inner) => loops.all[inner].parent = Some(index),
                    None => loops.innermost[node] = Some(index),
                }
                body.push(node);
                if node != header {
                    pending.extend(predecessors[node].iter().copied().filter(is_descendant));
                }
            }
            if !body.is_empty() {
                loops.all.push(Loop { body, parent: None });
            }
        }
        Loops { predecessors, ..loops }
    }

    /// The loops that contain `node`, innermost first.
    pub fn around(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.innermost[node], |&inner| self.all[inner].parent)
    }
}
