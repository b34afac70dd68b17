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

/// The locations of the variables at one address. Comparing them at two duplicates of an instruction shows whether the
/// loop that was unrolled is the region's own, or one around it.
#[derive(Default)]
pub struct Variables {
    /// The variables that come from outside the region: an inlined copy's parameters, or those declared before a line.
    pub given: Vec<Location>,
    /// The variables that the region itself declares.
    pub own: Vec<Location>,
}

/// What the duplicates of an effect have in common, once a loop has been unrolled or a block copied.
#[derive(PartialEq)]
struct Identity {
    origin: Origin,
    is_branch: bool,
    /// The target of a call or an unconditional jump, which is zero for an indirect call. `None` for any other effect.
    callee: Option<FileAddress>,
}

/// The instructions of one inlined copy or one source line, within the graph of their function.
pub struct Region<'a> {
    pub flow: &'a FlowGraph<'a>,
    /// The region's nodes, in order of address.
    pub nodes: Vec<usize>,
    /// The region's nodes that are effects, in order of address.
    pub effects: Vec<usize>,
    /// A cache of whether each loop, by index, is the region's *own*: all its significant code is in the region.
    own_loops: RefCell<HashMap<usize, bool>>,
}

/// The nodes at which a region is entered. Each execution passes exactly one of them, unless there is a `miscount`.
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

    /// The region that consists of the instructions in `ranges`, without padding.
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

    /// The innermost loop around `node` that also has code from outside the region, and so may execute the region once
    /// in each iteration.
    pub fn outer_loop(&self, node: usize) -> Option<usize> {
        let loops = self.flow.loops();
        loops.around(node).find(|&index| {
            let is_own =
                || loops.all[index].body.iter().all(|&node| self.holds(node) || !self.flow.is_significant(node));
            !*self.own_loops.borrow_mut().entry(index).or_insert_with(is_own)
        })
    }

    /// The outermost loop around `node` that has only the region's code, and so runs within one execution.
    pub fn own_loop(&self, node: usize) -> Option<usize> {
        let outer_loop = self.outer_loop(node);
        self.flow.loops().around(node).take_while(|&index| Some(index) != outer_loop).last()
    }

    /// The predecessors of `node`, divided by whether they are in the region's own loop around it.
    fn ways_into(&self, node: usize) -> WaysIn {
        let loops = self.flow.loops();
        let own = self.own_loop(node);
        let is_inside = |&&from: &&usize| loops.around(from).any(|index| Some(index) == own);
        let (inside, outside) = loops.predecessors[node].iter().partition(is_inside);
        WaysIn { inside, outside }
    }

    /// The nodes at which probes see each execution that starts at `entry`, and no iteration of the region's own loop.
    ///
    /// That is normally `entry` itself, since a probe can ignore the branches that repeat a loop. It cannot ignore a
    /// loop that falls back into `entry`, and then the probes go on the jumps into the loop. Returns `None` if that
    /// loop is also entered in another way, such as by a conditional branch.
    fn probe_points(&self, entry: usize) -> Option<Vec<usize>> {
        let WaysIn { inside, outside } = self.ways_into(entry);
        if inside.iter().all(|&from| self.flow.targets(from) == [entry]) {
            return Some(vec![entry]);
        }
        outside.iter().all(|&from| self.flow.instruction(from).is_direct_jump()).then_some(outside)
    }

    /// The nodes that control can reach from `starts` until code outside the region branches or calls.
    pub fn continuation(&self, starts: &[usize]) -> HashSet<usize> {
        let ends = |node| !self.holds(node) && matches!(self.flow.operation(node), Operation::Branch | Operation::Call);
        self.flow.reached(starts.iter().copied(), ends).into_iter().collect()
    }

    /// Separates the region's nodes that stay in their loop from those that were hoisted or sunk out of it. A node that
    /// has a duplicate in the loop counts as kept, since it belongs to an iteration that was peeled off or left over.
    fn partition_by_loop(&self) -> (Vec<usize>, Vec<usize>) {
        let flow = self.flow;
        let loops = self.flow.loops();
        let mut anchors: Vec<_> = self.nodes.iter().copied().filter(|&node| flow.is_significant(node)).collect();
        if anchors.is_empty() {
            anchors = self.nodes.clone();
        }
        // For each loop, and for the function itself, the fingerprints of the anchors in the loops inside it.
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

    /// The nodes that can follow `node` until an instruction outside the region runs.
    fn stretch_after(&self, node: usize) -> Vec<usize> {
        self.flow.after(node, |next| !self.holds(next) && !self.flow.is_padding(next))
    }

    /// The nodes that can follow `node` until code outside the region has an effect. They can be part of the same
    /// execution.
    fn execution_after(&self, node: usize) -> Vec<usize> {
        self.flow.after(node, |next| !self.holds(next) && self.flow.has_effect(next))
    }

    /// Whether `node` can run again within one execution of the region.
    fn loops_at(&self, node: usize) -> bool {
        self.own_loop(node).is_some() || self.stretch_after(node).contains(&node)
    }

    /// The branches to the address `entry` that repeat a loop of the region's own. Any other branch to it starts a new
    /// execution.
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

    /// Copies `site`, which describes the node `entry`, to each of that node's probe points. A jump changes no
    /// register, so the site's locations hold there too.
    pub fn at_probe_points(&self, entry: usize, site: Site) -> Vec<Site> {
        match self.probe_points(entry) {
            Some(jumps) if jumps != [entry] => {
                let at = |jump| Site { address: self.flow.address(jump), loops_from: Vec::new(), ..site.clone() };
                jumps.into_iter().map(at).collect()
            }
            _ => vec![site],
        }
    }

    /// The region's nodes that were hoisted or sunk out of a loop, other than those by which an execution leaves the
    /// loop.
    pub fn displaced(&self) -> Vec<usize> {
        let (kept, mut moved) = self.partition_by_loop();
        if !moved.is_empty() {
            let continued = self.continuation(&kept);
            moved.retain(|node| !continued.contains(node));
        }
        moved
    }

    /// Infers where the region is entered, and whether that can be trusted. `variables` gives the locations of the
    /// variables at an address.
    pub fn entries(&self, variables: impl Fn(FileAddress) -> Result<Variables>) -> Result<Entries> {
        let (kept, _) = self.partition_by_loop();
        let kept = self.flow.region_of(kept);
        let mut nodes = Vec::new();
        for start in kept.starts(variables)? {
            // An execution that begins with a loop begins wherever that loop is entered.
            match kept.own_loop(start).map(|index| &self.flow.loops().all[index].body) {
                Some(body) => nodes.extend(body.iter().filter(|&&node| !kept.ways_into(node).outside.is_empty())),
                None => nodes.push(start),
            }
        }
        nodes.sort_unstable();
        nodes.dedup();
        // A branch that was hoisted out of a loop chooses among versions of the loop, some of which may lack the
        // region.
        let mut moved = self.displaced();
        moved.retain(|&node| matches!(self.flow.operation(node), Operation::Branch | Operation::Call));
        let mut miscount =
            if moved.is_empty() { kept.miscount(&nodes) } else { Some(Miscount { cause: Cause::Moved, nodes: moved }) };
        if miscount.is_none() && nodes.iter().any(|&node| self.probe_points(node).is_none()) {
            miscount = Some(Miscount { cause: Cause::Unmarked, nodes: Vec::new() });
        }
        Ok(Entries { nodes, miscount })
    }

    /// The nodes at which the region's executions start. Optimisers move plain computation freely, but keep effects in
    /// order, so an execution is recognised by its first effect.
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

    /// The region's nodes from which control can reach `goal` without leaving the region, and `goal` itself.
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

    /// The members of `nodes` that come first on some path from the function's entry. One that can follow another
    /// within the same execution is left out.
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
        // The lowest node is the answer for straight code, which needs no search, and for an exception's landing pad,
        // which the search does not reach.
        if firsts.is_empty() { nodes.iter().take(1).copied().collect() } else { firsts }
    }

    /// Whether `duplicate`, which looks like the region's first effect, starts an execution of its own. If not, it is
    /// another instruction of the same statement, or another iteration of a loop within the region. `firsts` are the
    /// effects that are known to start an execution.
    fn starts_anew(
        &self,
        duplicate: usize,
        firsts: &[usize],
        variables: impl Fn(FileAddress) -> Result<Variables>,
    ) -> Result<bool> {
        let flow = self.flow;
        // Without columns, as in Go, all the effects of a line look alike.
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
        // A loop counter changes between the duplicates, and is computed from the same registers in both.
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

    /// Whether `effect` has look-alikes because a macro expands to several, and not because code was duplicated. All
    /// the statements of a macro have one position, so the sign is that another kind of effect at that position is
    /// rarer.
    fn is_repeated_by_macro(&self, effect: usize) -> bool {
        let own = self.flow.identity(effect);
        let kinds: Vec<_> =
            self.effects.iter().map(|&it| self.flow.identity(it)).filter(|it| it.origin == own.origin).collect();
        let count = |kind: &Identity| kinds.iter().filter(|other| *other == kind).count();
        let own = count(&own);
        kinds.iter().any(|kind| count(kind) < own)
    }

    /// The region's first node in the straight code that ends at `effect`. If the region is `repeated`, the search
    /// stops at code of a later line, which is the end of the previous execution.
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
