//! Recognises optimised code in which the passes through a region's entries may not be its executions, one for one.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::region::Region;
use super::{FlowGraph, Origin};
use crate::target::arch::Operation;
use crate::target::symbols::Site;

/// The optimisation that makes it impossible for probes to count how often an inlined call or a source line runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Vectorised,
    Duplicated,
    Moved,
    /// The inlined call or line shares its instructions with the code around it, or some path into it has no
    /// instruction at which a probe could see it start.
    Unmarked,
}

impl Cause {
    /// The message that tells the user why an inlined call or a line cannot be counted, such as "line 7 was vectorised
    /// in `sum`, ...". `subject` names the call or the line, and `function` the function that has its code.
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

/// Evidence that probes cannot count how often an inlined call or a source line executes. It has the optimisation to
/// blame, such as unrolling, and the instructions at which the call or line may execute without hitting a probe.
pub struct Miscount {
    pub cause: Cause,
    pub nodes: Vec<usize>,
}

impl Miscount {
    /// Marks all `sites`, the probed instructions of an inlined call or source line, as unable to count its executions,
    /// so that monitoring stops with the message `why` when one is hit. It first adds probes at `self.nodes`, the
    /// instructions that can execute without hitting any of `sites`.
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

/// A key for recognising the duplicates of one machine instruction that loop unrolling or block duplication made.
/// Duplicates have the same source position and kind of operation, and belong to the same inlined call.
#[derive(PartialEq, Eq, Hash)]
pub struct Fingerprint {
    origin: Origin,
    operation: Operation,
    /// The factor by which a `lea` scales its index register. One multiplication by a constant can compile to several
    /// `lea`s, and this keeps them from being taken for duplicates of each other.
    scale: u32,
}

impl FlowGraph<'_> {
    pub fn fingerprint(&self, node: usize) -> Fingerprint {
        let scale = self.instruction(node).address_scale();
        Fingerprint { origin: self.origin(node), operation: self.operation(node), scale }
    }

    /// Whether the instruction `node` really does the work of the source line that it is ascribed to. That is not so
    /// for a register copy, a spill or other compiler bookkeeping, nor for an instruction on line 0.
    pub fn is_significant(&self, node: usize) -> bool {
        self.operation(node) != Operation::Bookkeeping && self.position(node).line != 0
    }

    /// Whether the loop with this `index` seems to have been vectorised: it calls nothing, and consists largely of SIMD
    /// instructions.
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

    /// Counts the duplicates among the instructions `nodes`, grouping them by source position and kind of operation.
    /// Register copies, spills and instructions without a source line are left out.
    fn multiplicities(&self, nodes: impl Iterator<Item = usize>) -> HashMap<Fingerprint, usize> {
        let mut counts = HashMap::new();
        for node in nodes.filter(|&node| self.is_significant(node)) {
            *counts.entry(self.fingerprint(node)).or_default() += 1;
        }
        counts
    }
}

impl Region<'_> {
    /// The instructions of this inlined call or source line that execute at most once each time it does, because they
    /// are in no loop within it. Compiler bookkeeping, such as spills, is left out.
    fn outside_own_loops(&self) -> impl Iterator<Item = usize> {
        let is_direct = |node: usize| self.flow.loops().around(node).next() == self.outer_loop(node);
        self.nodes.iter().copied().filter(move |&node| self.flow.is_significant(node) && is_direct(node))
    }

    fn is_in_vectorised_loop(&self, node: usize) -> bool {
        self.outer_loop(node).is_some_and(|outer_loop| self.flow.is_vectorised(outer_loop))
    }

    /// Whether the compiler vectorised this inlined call or source line at the probed instruction `site`. One hit of
    /// the probe would then stand for several executions in the source, one in each SIMD lane.
    pub fn is_vectorised_at(&self, site: &Site) -> bool {
        let flow = self.flow;
        let Some(node) = flow.node_at(site.address) else { return false };
        // A short loop around an inlined call may have been vectorised and then unrolled completely, which leaves no
        // loop to examine. The sign is that the call has SIMD instructions and its parameters have no DWARF locations.
        // If the SIMD code did the work of only one call, they would still have them.
        let has_lost_values = site.parameters.iter().any(|(_, parameter)| !parameter.location.is_complete());
        let works_on_vectors =
            |node| self.holds(node) && flow.is_significant(node) && flow.instruction(node).is_packed();
        self.is_in_vectorised_loop(node) || has_lost_values && flow.block(node).any(works_on_vectors)
    }

    /// Finds where control can enter this inlined call without hitting a probe. The probes are at `marks`, the
    /// instructions at which GCC says that an inlined call of this function begins, and `everywhere` is the code of all
    /// those calls. Returns the callee's first branch or call instruction on each path that avoids the probes.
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
        // `found` has the instructions of an inlined call that can be reached without passing its probe. Drop those
        // that can also follow the probe: they are only a tail that the compiler shares between the call and other
        // code. But keep a conditional branch with which the callee begins, since any other path to that is a call
        // which the probe misses.
        let continued = everywhere.continuation(marks);
        let beginnings = flow.reached(marks.iter().copied(), |node| flow.has_effect(node));
        let begins = |node: &usize| flow.operation(*node) == Operation::Branch && beginnings.contains(node);
        found.retain(|node| !continued.contains(node) || begins(node));
        found
    }

    /// Finds executions of this inlined call that probes would miss because GCC decided the callee's branches at
    /// compile time, which leaves some arithmetic and no record of where the call begins. `marks` are the recorded
    /// starts, and `everywhere` is the code, of all the inlined calls of this function. Returns the instructions that
    /// can be reached without passing any of `marks`, yet duplicate one that follows them.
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
        // An instruction of an inlined call that executes before the call's probe may only have been hoisted above it.
        // So if such a probe lies ahead, the instruction is no evidence that a call goes uncounted.
        let is_early = |node| {
            let ahead = flow.after(node, |next| flow.operation(next) == Operation::Call);
            ahead.iter().any(|next| marks.contains(next))
        };
        found.retain(|&it| !continued.contains(&it) && marked.contains_key(&flow.fingerprint(it)) && !is_early(it));
        found
    }

    /// Looks for evidence, such as vectorisation or unrolling, that probes at the instructions `entries` would miss
    /// some executions of this inlined call or source line. `entries` are where its control flow suggests that it
    /// begins.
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

    /// Those of `nodes`, the instructions of an inlined call or source line, that can execute without hitting its
    /// probes, which are at the instructions `entries`. Either a path from the function's entry avoids the probes, or
    /// the instruction is in a loop that has none. At most one instruction of each basic block is returned.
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
            // An arithmetic instruction or load that executes before any probe of its inlined call or source line may
            // only have been moved there by the compiler. It shows an uncounted execution only if another basic block
            // has a duplicate of it.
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

    /// Finds where this inlined call or source line seems to begin again without hitting a probe, as in an unrolled
    /// loop. The probes are at the instructions `entries`. Returns those of the instructions `nodes` that duplicate the
    /// first store, call or branch after a probe, and that can follow unrelated code with no probe in between.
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
        // Find the instructions of other code which show that one execution of the inlined call or source line has
        // ended. Arithmetic alone does not show it, since the compiler interleaves that freely. A store, call or branch
        // does, and so does arithmetic that is itself duplicated, since it belongs to an unrolled loop.
        let others = || (first..last).filter(|&node| !self.holds(node) && flow.is_significant(node));
        let counts = flow.multiplicities(others());
        let separators = others().filter(|&node| flow.has_effect(node) || counts[&flow.fingerprint(node)] > 1);
        let reached = flow.reached(separators, |node| entries.contains(&node));
        found.retain(|node| reached.contains(node));
        found
    }

    /// Whether loop unrolling has put more copies of this inlined call or source line in the basic block of `node` than
    /// there are probes to count them. The probes are at the instructions `entries`. Repeated instructions alone do not
    /// prove it: one statement may need several alike, or the unrolled loop may be inside the call or line.
    fn is_repeated(&self, node: usize, entries: &[usize]) -> bool {
        let flow = self.flow;
        let block = self.flow.block(node);
        let executions = entries.iter().filter(|entry| block.contains(entry)).count().max(1);
        let own = flow.multiplicities(block.clone().filter(|&node| self.holds(node)));
        let others = flow.multiplicities(block.filter(|&node| !self.holds(node)));
        let is_excess = |count: &usize| *count > executions;
        let own_excess = own.values().filter(|it| is_excess(it)).count();
        let other_excess = others.values().filter(|it| is_excess(it)).count();
        // Use the other probed basic blocks of this inlined call or source line as a yardstick. If a store, call or
        // branch appears once in such a block, then each execution makes it once, and extra copies in this block mean
        // extra executions.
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
