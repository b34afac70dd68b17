//! Recognises optimised code in which the passes through a region's entries may not be its executions, one for one.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::region::Region;
use super::{FlowGraph, Origin};
use crate::target::arch::Operation;
use crate::target::symbols::Site;

/// The optimisation that makes a region's executions impossible to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Vectorised,
    Duplicated,
    Moved,
    /// The region shares its code with its surroundings, or some path into it has no entry that a probe could see.
    Unmarked,
}

impl Cause {
    /// The message for the user. `subject` names the call or the line, and `function` the function that has its code.
    pub fn explain(self, subject: &str, function: &str) -> String {
        let what = match self {
            Cause::Vectorised => "was vectorised",
            Cause::Duplicated => "was unrolled or duplicated",
            Cause::Moved => "was moved out of a loop",
            Cause::Unmarked => "was merged with the code around it",
        };
        format!("{subject} {what} in `{function}`, where it cannot be counted")
    }
}

/// Evidence that a region cannot be counted: the cause, and the nodes that an execution may pass without passing an
/// entry.
pub struct Miscount {
    pub cause: Cause,
    pub nodes: Vec<usize>,
}

impl Miscount {
    /// Gives all `sites` the obstacle `why`. It first adds a site at each of the miscount's nodes, so that an execution
    /// which passes no entry is noticed too.
    pub fn obstruct(&self, sites: &mut Vec<Site>, flow: &FlowGraph, why: &str) {
        for address in self.nodes.iter().map(|&node| flow.address(node)) {
            if let Some(model) = sites.first().filter(|_| sites.iter().all(|site| site.address != address)) {
                sites.push(Site { address, loops_from: Vec::new(), ..model.clone() });
            }
        }
        for site in sites {
            site.obstacle = Some(why.to_owned());
        }
    }
}

/// What the duplicates of an instruction have in common.
#[derive(PartialEq, Eq, Hash)]
pub struct Fingerprint {
    origin: Origin,
    operation: Operation,
    /// The scale of an address computation. It tells apart the several that one multiplication by a constant becomes.
    scale: u32,
}

impl FlowGraph<'_> {
    pub fn fingerprint(&self, node: usize) -> Fingerprint {
        let scale = self.instruction(node).address_scale();
        Fingerprint { origin: self.origin(node), operation: self.operation(node), scale }
    }

    /// Whether `node` does something that the source says at its position: it is not bookkeeping, and it has a line.
    pub fn is_significant(&self, node: usize) -> bool {
        self.operation(node) != Operation::Bookkeeping && self.position(node).line != 0
    }

    /// Whether the loop `index` does several of the source's iterations at once: it calls nothing, and works largely on
    /// vectors.
    fn is_vectorised(&self, index: usize) -> bool {
        let loops = self.loops();
        let direct = loops.all[index].body.iter().copied().filter(|&node| loops.around(node).next() == Some(index));
        let mut packed = 0;
        let mut scalar = 0;
        for node in direct {
            match self.operation(node) {
                Operation::Call => return false,
                Operation::Bookkeeping | Operation::Branch => {}
                _ if self.instruction(node).is_packed() => packed += 1,
                _ => scalar += 1,
            }
        }
        // The loop's counter and its test are scalar even in a vectorised loop.
        packed > 0 && 2 * packed + 2 >= scalar
    }

    /// Counts the significant members of `nodes` that have each fingerprint.
    fn multiplicities(&self, nodes: impl Iterator<Item = usize>) -> HashMap<Fingerprint, usize> {
        let mut counts = HashMap::new();
        for node in nodes.filter(|&node| self.is_significant(node)) {
            *counts.entry(self.fingerprint(node)).or_default() += 1;
        }
        counts
    }
}

impl Region<'_> {
    /// The region's significant nodes that are in no loop of its own, and so run at most once in an execution.
    fn outside_own_loops(&self) -> impl Iterator<Item = usize> {
        let is_direct = |node: usize| self.flow.loops().around(node).next() == self.outer_loop(node);
        self.nodes.iter().copied().filter(move |&node| self.flow.is_significant(node) && is_direct(node))
    }

    fn is_in_vectorised_loop(&self, node: usize) -> bool {
        self.outer_loop(node).is_some_and(|outer_loop| self.flow.is_vectorised(outer_loop))
    }

    /// Whether one pass through `site` stands for several executions, each in one element of a vector.
    pub fn is_vectorised_at(&self, site: &Site) -> bool {
        let flow = self.flow;
        let Some(node) = flow.node_at(site.address) else { return false };
        // A short loop may have been vectorised and then unrolled completely. That loses the locations of the region's
        // parameters, whereas vector code within one execution keeps them.
        let has_lost_values = site.parameters.iter().any(|(_, parameter)| !parameter.location.is_complete());
        let works_on_vectors =
            |node| self.holds(node) && flow.is_significant(node) && flow.instruction(node).is_packed();
        self.is_in_vectorised_loop(node) || has_lost_values && flow.block(node).any(works_on_vectors)
    }

    /// The first branches and calls of this region that can run without passing any of GCC's `marks`. `everywhere` is
    /// the code of all the inlined copies that those marks belong to.
    pub fn unmarked_effects(&self, everywhere: &Region, marks: &[usize]) -> Vec<usize> {
        let flow = self.flow;
        let decides = |node| self.holds(node) && matches!(flow.operation(node), Operation::Branch | Operation::Call);
        if !self.effects.iter().any(|&node| decides(node)) {
            return Vec::new();
        }
        let is_call = |node: usize| flow.instruction(node).is_direct_call() && !everywhere.holds(node);
        let starts =
            flow.entry.into_iter().chain((0..flow.len()).filter(|&it| is_call(it)).flat_map(|it| flow.successors(it)));
        let mut found = flow.reached(starts, |node| marks.contains(&node) || decides(node));
        found.retain(|&node| decides(node) && !marks.contains(&node));
        if found.is_empty() {
            return found;
        }
        // If a marked call runs the node too, it is only an ending that the call shares with other code. But a branch
        // with which the marked call begins does show a call without a mark.
        let continued = everywhere.continuation(marks);
        let beginnings = flow.reached(marks.iter().copied(), |node| flow.has_effect(node));
        let begins = |node: &usize| flow.operation(*node) == Operation::Branch && beginnings.contains(node);
        found.retain(|node| !continued.contains(node) || begins(node));
        found
    }

    /// The computations of this region that repeat those of a marked call, on a path that passes none of GCC's `marks`.
    /// They are all that is left of a call whose branches were decided at compile time. `everywhere` is the code of all
    /// the inlined copies that the marks belong to.
    pub fn unmarked_remains(&self, everywhere: &Region, marks: &[usize]) -> Vec<usize> {
        let flow = self.flow;
        if !self.effects.iter().any(|&node| flow.operation(node) == Operation::Branch) {
            return Vec::new();
        }
        let mut found = flow.reached(flow.entry, |node| marks.contains(&node));
        found.retain(|&node| self.holds(node) && flow.is_significant(node));
        if found.is_empty() {
            return found;
        }
        let continued = everywhere.continuation(marks);
        let marked = flow.multiplicities(self.nodes.iter().copied().filter(|node| continued.contains(node)));
        // A computation may also have been done early, for a call that is still to come.
        let is_early = |node| {
            let ahead = flow.after(node, |next| flow.operation(next) == Operation::Call);
            ahead.iter().any(|next| marks.contains(next))
        };
        found.retain(|&it| !continued.contains(&it) && marked.contains_key(&flow.fingerprint(it)) && !is_early(it));
        found
    }

    /// Looks for evidence that `entries`, which were inferred from this region's code, miss some of its executions.
    pub fn miscount(&self, entries: &[usize]) -> Option<Miscount> {
        let found = |cause, nodes: Vec<usize>| (!nodes.is_empty()).then_some(Miscount { cause, nodes });
        let nodes: Vec<_> = self.outside_own_loops().collect();
        let blocks: BTreeSet<_> = nodes.iter().map(|&node| self.flow.block(node).start).collect();
        let first_nodes = || blocks.iter().filter_map(|&block| self.flow.block(block).find(|&node| self.holds(node)));
        let vectorised = first_nodes().filter(|&node| self.is_in_vectorised_loop(node));
        found(Cause::Vectorised, vectorised.collect())
            .or_else(|| found(Cause::Duplicated, self.bypassing(&nodes, entries)))
            .or_else(|| found(Cause::Duplicated, self.restarting(&nodes, entries)))
            .or_else(|| found(Cause::Duplicated, first_nodes().filter(|&it| self.is_repeated(it, entries)).collect()))
    }

    /// The members of `nodes` that can run without one of the `entries` before them: on a path from the function's
    /// start, or in a loop that has no entry. At most one node of each basic block is returned.
    fn bypassing(&self, nodes: &[usize], entries: &[usize]) -> Vec<usize> {
        let flow = self.flow;
        let before_entry: HashSet<_> = flow.reached(flow.entry, |node| entries.contains(&node)).into_iter().collect();
        let outer_loops: Vec<_> = entries.iter().map(|&entry| self.outer_loop(entry)).collect();
        let counts = flow.multiplicities(nodes.iter().copied());
        let mut found: Vec<usize> = Vec::new();
        for &node in nodes {
            let block = flow.block(node);
            if entries.iter().any(|entry| block.contains(entry)) || found.last().is_some_and(|it| block.contains(it)) {
                continue;
            }
            // A computation before the entry shows a missed execution only if it is duplicated in another block. One
            // that exists only once was merely done early or late.
            let duplicates_here = block.filter(|&other| flow.fingerprint(other) == flow.fingerprint(node)).count();
            let has_duplicate = counts.get(&flow.fingerprint(node)).is_some_and(|&count| count > duplicates_here);
            let is_in_loop_without_entry =
                self.outer_loop(node).is_some() && !outer_loops.contains(&self.outer_loop(node));
            if is_in_loop_without_entry || before_entry.contains(&node) && (has_duplicate || flow.has_effect(node)) {
                found.push(node);
            }
        }
        found
    }

    /// The members of `nodes` that repeat the region's first effect after other code has run, with none of the
    /// `entries` in between. Each seems to start an execution that the entries miss.
    fn restarting(&self, nodes: &[usize], entries: &[usize]) -> Vec<usize> {
        let flow = self.flow;
        let first_effect =
            |&entry: &usize| flow.block(entry).find(|node| *node >= entry && self.effects.contains(node));
        let beginnings: HashSet<_> = entries.iter().filter_map(first_effect).map(|it| flow.origin(it)).collect();
        let has_entry = |node: usize| entries.iter().any(|entry| flow.block(node).contains(entry));
        let mut found: Vec<_> =
            nodes.iter().copied().filter(|&node| beginnings.contains(&flow.origin(node)) && !has_entry(node)).collect();
        if found.is_empty() {
            return found;
        }
        let (Some(&first), Some(&last)) = (self.nodes.first(), self.nodes.last()) else { return Vec::new() };
        // The scheduler may mix any outside computation into an execution, so that alone does not end one. An outside
        // computation that is repeated too does, since it belongs to an unrolled loop.
        let others = || (first..last).filter(|&node| !self.holds(node) && flow.is_significant(node));
        let counts = flow.multiplicities(others());
        let separators = others().filter(|&node| flow.has_effect(node) || counts[&flow.fingerprint(node)] > 1);
        let reached = flow.reached(separators, |node| entries.contains(&node));
        found.retain(|node| reached.contains(node));
        found
    }

    /// Whether the basic block around `node` holds more executions of the region than it has `entries`. Repeated
    /// instructions do not prove that: one statement may need several alike, and the region's own loop may have been
    /// unrolled.
    fn is_repeated(&self, node: usize, entries: &[usize]) -> bool {
        let flow = self.flow;
        let block = self.flow.block(node);
        let executions = entries.iter().filter(|entry| block.contains(entry)).count().max(1);
        let own = flow.multiplicities(block.clone().filter(|&node| self.holds(node)));
        let others = flow.multiplicities(block.filter(|&node| !self.holds(node)));
        let is_excess = |count: &usize| *count > executions;
        let own_excess = own.values().filter(|it| is_excess(it)).count();
        let other_excess = others.values().filter(|it| is_excess(it)).count();
        // The block of another entry shows how many such effects one execution has.
        let is_single_elsewhere = |fingerprint: &Fingerprint| {
            let count = |entry| flow.block(entry).filter(|&node| flow.fingerprint(node) == *fingerprint).count();
            fingerprint.operation.has_effect() && entries.iter().any(|&entry| count(entry) == 1)
        };
        if own.iter().any(|(fingerprint, count)| is_excess(count) && is_single_elsewhere(fingerprint)) {
            return true;
        }
        let is_mostly_repeated = 2 * own_excess >= own.len() || 2 * other_excess >= others.len();
        own_excess > 0 && other_excess > 0 && is_mostly_repeated || self.effects.is_empty() && own_excess == own.len()
    }
}
