//! Finds where a region of optimised code, an inlined copy or a line, is entered.
//!
//! Only GCC marks such entries. LLVM and Go just say which instructions belong to the region, and its lowest address
//! need not be its entry: blocks are reordered, and unrolling or jump threading leaves several copies of the code under
//! one description. So the entries are worked out from the flow of control.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use anyhow::Result;

use super::loops::WaysIn;
use super::miscount::{Cause, Miscount};
use super::{FlowGraph, Origin};
use crate::base::address::FileAddress;
use crate::target::arch::{ControlFlow, Operation};
use crate::target::symbols::{Location, Site};

/// The DWARF locations of the variables at one address in an inlined call or a source line. Comparing them at two
/// duplicates of an instruction shows which loop was unrolled: one inside the call or line, or one around it.
#[derive(Default)]
pub struct Variables {
    /// The locations of the variables that come from outside: an inlined call's parameters or, for a source line, the
    /// variables declared on earlier lines.
    pub given: Vec<Location>,
    /// The locations of the variables that the inlined function or the source line itself declares, such as the counter
    /// of a loop inside it.
    pub own: Vec<Location>,
}

/// A key that is equal for the copies of one store, call or branch which the compiler made by unrolling a loop or
/// duplicating a block.
#[derive(PartialEq)]
struct Identity {
    origin: Origin,
    is_branch: bool,
    /// The target of a call or an unconditional jump, which is zero for an indirect call. `None` for a store or any
    /// other branch.
    callee: Option<FileAddress>,
}

/// The instructions that belong to one inlined call or to one source line, as a subset of their function's control-flow
/// graph.
pub struct Region<'a> {
    pub flow: &'a FlowGraph<'a>,
    /// The instructions of this inlined call or source line, as indices into the function's control-flow graph, in
    /// order of address.
    pub nodes: Vec<usize>,
    /// Those instructions of this inlined call or source line that branch, call, or store outside the stack frame, in
    /// order of address. Optimisers keep such side effects in order.
    pub effects: Vec<usize>,
    /// Caches, by a loop's index, whether the loop lies wholly within this inlined call or source line, apart from
    /// compiler bookkeeping such as spills.
    own_loops: RefCell<HashMap<usize, bool>>,
}

/// The instructions at which an inlined call or a source line starts to run. Each run passes exactly one of them,
/// unless `miscount` has evidence that an optimisation broke that rule.
pub struct Entries {
    pub nodes: Vec<usize>,
    pub miscount: Option<Miscount>,
}

impl FlowGraph<'_> {
    fn identity(&self, node: usize) -> Identity {
        let instruction = self.instruction(node);
        let flow = instruction.control_flow();
        let calls = matches!(flow, ControlFlow::Call | ControlFlow::IndirectCall | ControlFlow::Jump);
        let callee = calls.then(|| instruction.target().unwrap_or_default());
        Identity { origin: self.origin(node), is_branch: flow == ControlFlow::ConditionalJump, callee }
    }

    /// Collects the instructions in the address `ranges`, which are the code of one inlined call or source line, into a
    /// `Region`. Alignment `nop`s are left out.
    pub fn region(&self, ranges: &[Range<FileAddress>]) -> Region<'_> {
        let nodes = ranges.iter().flat_map(|range| self.first_from(range.start)..self.first_from(range.end));
        let mut nodes: Vec<_> = nodes.filter(|&node| !self.is_padding(node)).collect();
        nodes.sort_unstable();
        nodes.dedup();
        self.region_of(nodes)
    }

    fn region_of(&self, nodes: Vec<usize>) -> Region<'_> {
        let effects = nodes.iter().copied().filter(|&node| self.has_effect(node)).collect();
        Region { flow: self, nodes, effects, own_loops: RefCell::default() }
    }
}

impl Region<'_> {
    pub fn holds(&self, node: usize) -> bool {
        self.nodes.binary_search(&node).is_ok()
    }

    /// The innermost loop around the instruction `node` that also has code from outside this inlined call or line. Each
    /// iteration of such a loop may run the call or line afresh.
    pub fn outer_loop(&self, node: usize) -> Option<usize> {
        let loops = self.flow.loops();
        loops.around(node).find(|&index| {
            let is_own =
                || loops.all[index].body.iter().all(|&node| self.holds(node) || !self.flow.is_significant(node));
            !*self.own_loops.borrow_mut().entry(index).or_insert_with(is_own)
        })
    }

    /// The outermost loop around the instruction `node` that lies wholly within this inlined call or line. All its
    /// iterations belong to a single run of the call or line.
    pub fn own_loop(&self, node: usize) -> Option<usize> {
        let outer_loop = self.outer_loop(node);
        self.flow.loops().around(node).take_while(|&index| Some(index) != outer_loop).last()
    }

    /// The control-flow predecessors of the instruction `node`, divided into those that repeat a loop within this
    /// inlined call or line, and those that come from outside that loop.
    fn ways_into(&self, node: usize) -> WaysIn {
        let loops = self.flow.loops();
        let own = self.own_loop(node);
        let is_inside = |&&from: &&usize| loops.around(from).any(|index| Some(index) == own);
        let (inside, outside) = loops.predecessors[node].iter().partition(is_inside);
        WaysIn { inside, outside }
    }

    /// The instructions to probe so as to see each run of this inlined call or line that starts at `entry`, but no
    /// further iteration of a loop inside it.
    ///
    /// That is normally `entry` itself, since a probe can ignore the branches that repeat a loop. It cannot ignore a
    /// loop that falls through into `entry`, and then the probes go on the jumps into the loop. Returns `None` if that
    /// loop is also entered in another way, such as by a conditional branch.
    fn probe_points(&self, entry: usize) -> Option<Vec<usize>> {
        let WaysIn { inside, outside } = self.ways_into(entry);
        if inside.iter().all(|&from| self.flow.targets(from) == [entry]) {
            return Some(vec![entry]);
        }
        outside.iter().all(|&from| self.flow.instruction(from).is_direct_jump()).then_some(outside)
    }

    /// The instructions that control can reach from `starts`, up to the first branch or call that is not part of this
    /// inlined call or line. They can belong to a run of it that is already under way.
    pub fn continuation(&self, starts: &[usize]) -> HashSet<usize> {
        let ends = |node| !self.holds(node) && matches!(self.flow.operation(node), Operation::Branch | Operation::Call);
        self.flow.reached(starts.iter().copied(), ends).into_iter().collect()
    }

    /// Splits the instructions of this inlined call or line into those that stayed in the loop around it, and those
    /// that the compiler hoisted or sank out of that loop. One that has a duplicate in the loop counts as having
    /// stayed, since it belongs to an iteration that was peeled off or left over.
    fn partition_by_loop(&self) -> (Vec<usize>, Vec<usize>) {
        let flow = self.flow;
        let loops = self.flow.loops();
        let mut anchors: Vec<_> = self.nodes.iter().copied().filter(|&node| flow.is_significant(node)).collect();
        if anchors.is_empty() {
            anchors = self.nodes.clone();
        }
        // For each loop, and for the whole function (`None`), collect the instructions of this inlined call or line
        // that are in more deeply nested loops. They are kept as fingerprints, which are equal for duplicates of one
        // instruction.
        let mut nested: HashMap<Option<usize>, HashSet<_>> = HashMap::new();
        for &node in &anchors {
            let mut level = self.outer_loop(node);
            while let Some(index) = level {
                level = loops.all[index].parent;
                nested.entry(level).or_default().insert(flow.fingerprint(node));
            }
        }
        let outer_loops: HashSet<_> = anchors.iter().map(|&node| self.outer_loop(node)).collect();
        self.nodes.iter().partition(|&&node| match nested.get(&self.outer_loop(node)) {
            Some(inside) => inside.contains(&flow.fingerprint(node)),
            None => outer_loops.contains(&self.outer_loop(node)),
        })
    }

    /// The instructions that control can reach after `node`, up to and including the first on each path that is not
    /// part of this inlined call or line.
    fn stretch_after(&self, node: usize) -> Vec<usize> {
        self.flow.after(node, |next| !self.holds(next) && !self.flow.is_padding(next))
    }

    /// The instructions that can follow `node` within the same run of this inlined call or line. The search stops at a
    /// store, call or branch of other code, but passes plain computation, which the compiler interleaves freely.
    fn execution_after(&self, node: usize) -> Vec<usize> {
        self.flow.after(node, |next| !self.holds(next) && self.flow.has_effect(next))
    }

    /// Whether the instruction `node` is in a loop within this inlined call or line, so that a single run of the call
    /// or line can pass it several times.
    fn loops_at(&self, node: usize) -> bool {
        self.own_loop(node).is_some() || self.stretch_after(node).contains(&node)
    }

    /// The address ranges of the branches to `entry` that only repeat a loop within this inlined call or line, and that
    /// a probe at `entry` must therefore ignore. Any other branch to it starts a new run of the call or line.
    pub fn loops_to(&self, entry: FileAddress) -> Vec<Range<FileAddress>> {
        let instruction = |node: usize| self.flow.instruction(node);
        if let Some(node) = self.flow.node_at(entry).filter(|&node| self.flow.is_target(node))
            && self.own_loop(node).is_some()
        {
            return self.ways_into(node).inside.into_iter().map(|from| self.flow.range(from)).collect();
        }
        let mut back: Vec<_> =
            self.nodes.iter().copied().filter(|&it| instruction(it).target() == Some(entry)).collect();
        if !back.is_empty() {
            let Some(start) = self.flow.node_at(entry) else { return Vec::new() };
            let stretch = self.stretch_after(start);
            let has_unknown_targets = stretch.iter().any(|&node| {
                instruction(node).control_flow() == ControlFlow::IndirectJump && self.flow.targets(node).is_empty()
            });
            back.retain(|node| has_unknown_targets || *node == start || stretch.contains(node));
        }
        back.into_iter().map(|node| self.flow.range(node)).collect()
    }

    /// Returns `site`, the probe point at the instruction `entry`, unless a loop within this inlined call or line falls
    /// through into `entry`. It then returns a copy of `site` at each jump into that loop, so that iterations are not
    /// counted. A jump changes no register, so the variables' locations hold there too.
    pub fn at_probe_points(&self, entry: usize, site: Site) -> Vec<Site> {
        match self.probe_points(entry) {
            Some(jumps) if jumps != [entry] => {
                let at = |jump| Site { address: self.flow.address(jump), loops_from: Vec::new(), ..site.clone() };
                jumps.into_iter().map(at).collect()
            }
            _ => vec![site],
        }
    }

    /// The instructions of this inlined call or line that the compiler hoisted or sank out of the loop around it. Those
    /// that merely finish a run which began in the loop, on its way out, do not count.
    pub fn displaced(&self) -> Vec<usize> {
        let (kept, mut moved) = self.partition_by_loop();
        if !moved.is_empty() {
            let continued = self.continuation(&kept);
            moved.retain(|node| !continued.contains(node));
        }
        moved
    }

    /// Infers from the control flow at which instructions this inlined call or line starts to run, and whether probes
    /// there would count its runs correctly. `variables` gives the DWARF locations of the variables at an address.
    pub fn entries(&self, variables: impl Fn(FileAddress) -> Result<Variables>) -> Result<Entries> {
        let (kept, _) = self.partition_by_loop();
        let kept = self.flow.region_of(kept);
        let mut nodes = Vec::new();
        for start in kept.starts(variables)? {
            // If the inlined call or line begins with a loop of its own, it starts at every instruction by which
            // control enters that loop.
            match kept.own_loop(start).map(|index| &self.flow.loops().all[index].body) {
                Some(body) => nodes.extend(body.iter().filter(|&&node| !kept.ways_into(node).outside.is_empty())),
                None => nodes.push(start),
            }
        }
        nodes.sort_unstable();
        nodes.dedup();
        // A branch that was hoisted out of a loop (loop unswitching) chooses among versions of the loop. Some versions
        // may have no code for this inlined call or line, so its runs cannot be counted.
        let mut moved = self.displaced();
        moved.retain(|&node| matches!(self.flow.operation(node), Operation::Branch | Operation::Call));
        let mut miscount =
            if moved.is_empty() { kept.miscount(&nodes) } else { Some(Miscount { cause: Cause::Moved, nodes: moved }) };
        if miscount.is_none() && nodes.iter().any(|&node| self.probe_points(node).is_none()) {
            miscount = Some(Miscount { cause: Cause::Unmarked, nodes: Vec::new() });
        }
        Ok(Entries { nodes, miscount })
    }

    /// The instructions at which the runs of this inlined call or line start. Optimisers move plain computation freely,
    /// but keep stores, calls and branches in order, so a run is recognised by the first of those.
    fn starts(&self, variables: impl Fn(FileAddress) -> Result<Variables>) -> Result<Vec<usize>> {
        let mut firsts = self.first_reached(&self.effects);
        Ok(match firsts.first() {
            Some(&first) if !self.loops_at(first) => {
                let duplicates = self.effects.iter().filter(|&&it| self.flow.identity(it) == self.flow.identity(first));
                for &duplicate in duplicates {
                    if !firsts.contains(&duplicate) && self.starts_anew(duplicate, &firsts, &variables)? {
                        firsts.push(duplicate);
                    }
                }
                firsts.iter().map(|&effect| self.lead_up_to(effect, firsts.len() > 1)).collect()
            }
            Some(&first) => self.first_reached(&self.leading_to(first)),
            None => {
                let significant: Vec<_> =
                    self.nodes.iter().copied().filter(|&node| self.flow.is_significant(node)).collect();
                let firsts = self.first_reached(if significant.is_empty() { &self.nodes } else { &significant });
                firsts.into_iter().map(|first| self.lead_up_to(first, false)).collect()
            }
        })
    }

    /// The instruction `goal`, and those of this inlined call or line from which control can reach `goal` without
    /// passing through any other code.
    fn leading_to(&self, goal: usize) -> Vec<usize> {
        let mut leading = BTreeSet::from([goal]);
        loop {
            let known = leading.len();
            for &node in self.nodes.iter().rev() {
                let mut next = self.flow.successors(node);
                let unpadded = |node| (node..self.flow.len()).find(|&node| !self.flow.is_padding(node));
                if next.any(|next| unpadded(next).is_some_and(|next| leading.contains(&next))) {
                    leading.insert(node);
                }
            }
            if leading.len() == known {
                return leading.into_iter().collect();
            }
        }
    }

    /// Those of the instructions `nodes` that control reaches before any of the others, on some path from the
    /// function's entry. One that can follow another within a single run of this inlined call or line is left out.
    fn first_reached(&self, nodes: &[usize]) -> Vec<usize> {
        let is_one = |node: usize| nodes.binary_search(&node).is_ok();
        let mut span = nodes.first().zip(nodes.last()).map_or(0..0, |(first, last)| first + 1..last + 1);
        let mut firsts = Vec::new();
        if span.any(|node| !self.flow.runs_on(node - 1)) {
            let mut candidates = self.flow.reached(self.flow.entry, is_one);
            candidates.retain(|&node| is_one(node));
            while let Some(&first) = candidates.first() {
                let later = self.execution_after(first);
                candidates.retain(|node| *node != first && !later.contains(node));
                firsts.retain(|node| !later.contains(node));
                firsts.push(first);
            }
        }
        // Fall back on the instruction with the lowest address. That is right for straight-line code, which needs no
        // search, and for an exception's landing pad, which a search from the function's entry does not reach.
        if firsts.is_empty() { nodes.iter().take(1).copied().collect() } else { firsts }
    }

    /// Whether `duplicate`, which looks like the first store, call or branch of this inlined call or line, starts a
    /// separate run of it, as in an unrolled loop. If not, it is another instruction of the same statement, or another
    /// iteration of a loop inside. `firsts` are the instructions already known to start a run.
    fn starts_anew(
        &self,
        duplicate: usize,
        firsts: &[usize],
        variables: impl Fn(FileAddress) -> Result<Variables>,
    ) -> Result<bool> {
        let flow = self.flow;
        // If the line table has no columns, as in Go, different stores, calls or branches on one line look like
        // duplicates of each other, so a look-alike proves nothing.
        if flow.position(duplicate).column == 0 || self.loops_at(duplicate) {
            return Ok(false);
        }
        let Some(&earlier) = firsts.iter().rfind(|&&first| self.execution_after(first).contains(&duplicate)) else {
            return Ok(true);
        };
        let is_latch = |&node: &usize| flow.targets(node).iter().any(|&to| to <= node) && self.loops_at(node);
        if self.nodes.iter().any(is_latch) || self.is_repeated_by_macro(duplicate) {
            return Ok(false);
        }
        let one = variables(flow.address(earlier))?;
        let other = variables(flow.address(duplicate))?;
        // Recognises the counter of an unrolled loop: its DWARF location differs between two copies of an instruction,
        // but is computed from the same registers at both.
        let counts = |(a, b): (&Location, &Location)| {
            a != b && a.is_complete() && b.is_complete() && a.registers() == b.registers()
        };
        if one.own.iter().zip(&other.own).any(counts) && !one.given.iter().zip(&other.given).any(counts) {
            return Ok(false);
        }
        let differs = |(a, b): (&Location, &Location)| a != b && a.is_complete() && b.is_complete();
        let goes_on = |node: usize| flow.has_effect(node) && flow.origin(node) != flow.origin(duplicate);
        Ok(one.given.iter().zip(&other.given).any(differs)
            || flow.identity(duplicate).callee.is_some()
            || !flow.after(earlier, goes_on).contains(&duplicate))
    }

    /// Whether `effect`, a store, call or branch, has look-alikes because a macro expands to several, and not because
    /// the compiler duplicated code. All the statements of a macro have one source position. Duplication would multiply
    /// them all alike, so the sign of a macro is that another kind of effect at that position is rarer.
    fn is_repeated_by_macro(&self, effect: usize) -> bool {
        let own = self.flow.identity(effect);
        let kinds: Vec<_> =
            self.effects.iter().map(|&it| self.flow.identity(it)).filter(|it| it.origin == own.origin).collect();
        let count = |kind: &Identity| kinds.iter().filter(|other| *other == kind).count();
        let own = count(&own);
        kinds.iter().any(|kind| count(kind) < own)
    }

    /// Walks back from `effect`, a store, call or branch, to the first instruction of this inlined call or line in the
    /// straight-line code before it. If unrolling has `repeated` the call or line, the walk stops at code of a later
    /// source line, which is the end of the previous run.
    fn lead_up_to(&self, effect: usize, repeated: bool) -> usize {
        let flow = self.flow;
        let is_joined = |&node: &usize| {
            flow.runs_on(node)
                && !flow.has_effect(node)
                && (!repeated || self.holds(node) && flow.position(node).line <= flow.position(node + 1).line)
        };
        (0..effect).rev().take_while(is_joined).filter(|&node| self.holds(node)).last().unwrap_or(effect)
    }
}
