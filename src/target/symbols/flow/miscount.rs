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

/// Evidence that probes cannot count the runs of an inlined call or a source line: the optimisation to blame, and the
/// instructions that a run may reach without passing any probed start.
pub struct Miscount {
    pub cause: Cause,
    pub nodes: Vec<usize>,
}

impl Miscount {
    /// Flags all `sites`, the probe points of an inlined call or line, as unreliable, so that a check which reaches one
    /// stops with the message `why`. It first adds a site at each instruction in `self.nodes`, so that a run which
    /// bypasses the other sites is noticed too.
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

/// A key that is equal for the copies of one instruction which unrolling or block duplication made: its source
/// position, its inlined call and its kind of operation.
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
    /// The instructions of this inlined call or line that are in none of its own loops, and so run at most once each
    /// time it runs. Compiler bookkeeping, such as spills, is left out.
    fn outside_own_loops(&self) -> impl Iterator<Item = usize> {
        let is_direct = |node: usize| self.flow.loops().around(node).next() == self.outer_loop(node);
        self.nodes.iter().copied().filter(move |&node| self.flow.is_significant(node) && is_direct(node))
    }

    fn is_in_vectorised_loop(&self, node: usize) -> bool {
        self.outer_loop(node).is_some_and(|outer_loop| self.flow.is_vectorised(outer_loop))
    }

    /// Whether this inlined call or line was vectorised at the probe point `site`. One hit of the probe would then
    /// stand for several source-level runs, one in each SIMD lane.
    pub fn is_vectorised_at(&self, site: &Site) -> bool {
        let flow = self.flow;
        let Some(node) = flow.node_at(site.address) else { return false };
        // A short loop may have been vectorised and then unrolled completely, which leaves no loop to examine. The sign
        // is SIMD code where the inlined call's parameters have lost their DWARF locations: SIMD code within a single
        // call keeps them.
        let has_lost_values = site.parameters.iter().any(|(_, parameter)| !parameter.location.is_complete());
        let works_on_vectors =
            |node| self.holds(node) && flow.is_significant(node) && flow.instruction(node).is_packed();
        self.is_in_vectorised_loop(node) || has_lost_values && flow.block(node).any(works_on_vectors)
    }

    /// Looks for paths into this inlined call that probes would miss. Returns the first of its branches and calls that
    /// can run without passing any of `marks`, the instructions at which GCC says that a call begins. `everywhere` is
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
        // Drop the instructions that also run after a point where GCC marked an inlined call's start: they are only a
        // tail that the call shares with other code. But keep a branch with which such a call begins, since another
        // path to it is a call that GCC did not mark.
        let continued = everywhere.continuation(marks);
        let beginnings = flow.reached(marks.iter().copied(), |node| flow.has_effect(node));
        let begins = |node: &usize| flow.operation(*node) == Operation::Branch && beginnings.contains(node);
        found.retain(|node| !continued.contains(node) || begins(node));
        found
    }

    /// Looks for inlined calls whose branches were decided at compile time, which leaves only some computations and no
    /// mark of the call's start in GCC's line table. Returns the computations of this copy that duplicate those of a
    /// marked call, on a path that passes none of `marks`. `everywhere` is the code of all the inlined copies that the
    /// marks belong to.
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
        // The compiler may also have hoisted a computation above the start of its own inlined call. If the marked start
        // of a call lies ahead, the computation is no evidence of a missed call.
        let is_early = |node| {
            let ahead = flow.after(node, |next| flow.operation(next) == Operation::Call);
            ahead.iter().any(|next| marks.contains(next))
        };
        found.retain(|&it| !continued.contains(&it) && marked.contains_key(&flow.fingerprint(it)) && !is_early(it));
        found
    }

    /// Looks for evidence, such as vectorisation or unrolling, that probes at the instructions `entries` would miss
    /// some runs of this inlined call or line. `entries` are the starts that were inferred from its code.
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

    /// Those of the instructions `nodes` that can run without control first passing one of `entries`, the probed starts
    /// of this inlined call or line: on a path from the function's start, or in a loop that has no such start. At most
    /// one instruction of each basic block is returned.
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
            // A computation that runs before any probed start of the inlined call or line shows a missed run only if it
            // is duplicated in another basic block. If it exists only once, the compiler has merely moved it.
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

    /// Those of the instructions `nodes` that seem to start a run of this inlined call or line which probes at
    /// `entries` would miss. Each duplicates its first store, call or branch, and can follow unrelated code with none
    /// of `entries` in between.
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
        // Find the outside instructions that separate two runs of the inlined call or line. The compiler may schedule
        // any unrelated computation into the middle of a run, so that is not enough. A store, call or branch is, and so
        // is a computation that is itself duplicated, since it belongs to an unrolled loop.
        let others = || (first..last).filter(|&node| !self.holds(node) && flow.is_significant(node));
        let counts = flow.multiplicities(others());
        let separators = others().filter(|&node| flow.has_effect(node) || counts[&flow.fingerprint(node)] > 1);
        let reached = flow.reached(separators, |node| entries.contains(&node));
        found.retain(|node| reached.contains(node));
        found
    }

    /// Whether the basic block around `node` holds more unrolled runs of this inlined call or line than it has probed
    /// starts (`entries`). Repeated instructions alone do not prove that: one statement may need several alike, and a
    /// loop inside the call or line may have been unrolled.
    fn is_repeated(&self, node: usize, entries: &[usize]) -> bool {
        let flow = self.flow;
        let block = self.flow.block(node);
        let executions = entries.iter().filter(|entry| block.contains(entry)).count().max(1);
        let own = flow.multiplicities(block.clone().filter(|&node| self.holds(node)));
        let others = flow.multiplicities(block.filter(|&node| !self.holds(node)));
        let is_excess = |count: &usize| *count > executions;
        let own_excess = own.values().filter(|it| is_excess(it)).count();
        let other_excess = others.values().filter(|it| is_excess(it)).count();
        // If a store, call or branch appears only once in another basic block where the inlined call or line starts,
        // then one run makes it once. Extra copies of it in this block must be extra runs.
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
