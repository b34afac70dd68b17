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

/// The DWARF locations of the variables at one address in an inlined call or a source line. They show what kind of loop
/// the compiler unrolled. If only the call's own locals differ between two duplicates of an instruction, the loop is
/// inside one call. If its parameters differ, the duplicates are separate calls.
#[derive(Default)]
pub struct Variables {
    /// The DWARF locations of the inputs of an inlined call or a source line: the call's parameters, or the variables
    /// that are declared on earlier lines.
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
    /// The target address, if the instruction is a call or an unconditional jump. It is zero for an indirect call, and
    /// `None` for a store or any other kind of branch.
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

/// The instructions at which to probe an inlined call or a source line in optimised code. Each execution of the call or
/// line passes exactly one of them, unless `miscount` names an optimisation, such as unrolling, that breaks this rule.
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

    /// The index of the innermost loop that contains the instruction `node` and is not wholly within this inlined call
    /// or source line. For `for (...) f();` with `f` inlined, it is the `for` loop, and not a loop in `f`.
    pub fn outer_loop(&self, node: usize) -> Option<usize> {
        let loops = self.flow.loops();
        loops.around(node).find(|&index| {
            let is_own =
                || loops.all[index].body.iter().all(|&node| self.holds(node) || !self.flow.is_significant(node));
            !*self.own_loops.borrow_mut().entry(index).or_insert_with(is_own)
        })
    }

    /// The index of the outermost loop that contains the instruction `node` and lies wholly within this inlined call or
    /// source line, such as a loop in the inlined function's body. All its iterations belong to one execution of the
    /// call or line.
    pub fn own_loop(&self, node: usize) -> Option<usize> {
        let outer_loop = self.outer_loop(node);
        self.flow.loops().around(node).take_while(|&index| Some(index) != outer_loop).last()
    }

    /// The control-flow predecessors of the instruction `node`, divided into two groups: those in a loop around `node`
    /// that lies wholly within this inlined call or source line, and all the others.
    fn ways_into(&self, node: usize) -> WaysIn {
        let loops = self.flow.loops();
        let own = self.own_loop(node);
        let is_inside = |&&from: &&usize| loops.around(from).any(|index| Some(index) == own);
        let (inside, outside) = loops.predecessors[node].iter().partition(is_inside);
        WaysIn { inside, outside }
    }

    /// Chooses the instructions to probe for an inlined call or source line that begins at `entry`. If it begins with a
    /// loop, the loop's iterations must not count as new executions.
    ///
    /// The answer is normally `entry` itself, since a probe can ignore the branches back to it. But it cannot ignore an
    /// iteration that falls through into `entry`, and the probes then go on the jumps that enter the loop. Returns
    /// `None` if the loop is also entered in another way, such as by a conditional branch.
    fn probe_points(&self, entry: usize) -> Option<Vec<usize>> {
        let WaysIn { inside, outside } = self.ways_into(entry);
        if inside.iter().all(|&from| self.flow.targets(from) == [entry]) {
            return Some(vec![entry]);
        }
        outside.iter().all(|&from| self.flow.instruction(from).is_direct_jump()).then_some(outside)
    }

    /// The instructions that can belong to an execution of this inlined call or source line which has reached one of
    /// the instructions `starts`. They are all that control can reach from there, up to the first branch or call that
    /// belongs to other code.
    pub fn continuation(&self, starts: &[usize]) -> HashSet<usize> {
        let ends = |node| !self.holds(node) && matches!(self.flow.operation(node), Operation::Branch | Operation::Call);
        self.flow.reached(starts.iter().copied(), ends).into_iter().collect()
    }

    /// Splits the instructions of this inlined call or source line into those that stayed in the enclosing loop, and
    /// those that the compiler hoisted or sank out of it. An instruction outside the loop that has a duplicate inside
    /// counts as having stayed, since it belongs to a peeled or remainder iteration.
    fn partition_by_loop(&self) -> (Vec<usize>, Vec<usize>) {
        let flow = self.flow;
        let loops = self.flow.loops();
        let mut anchors: Vec<_> = self.nodes.iter().copied().filter(|&node| flow.is_significant(node)).collect();
        if anchors.is_empty() {
            anchors = self.nodes.clone();
        }
        // To find the instructions that were moved out of a loop, first record for each loop, and for the whole
        // function (`None`), which instructions of this inlined call or source line are in loops nested inside it. Each
        // is kept as a fingerprint, a key that is equal for duplicates of one instruction.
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

    /// The instructions that control can reach after `node` without leaving the code of this inlined call or source
    /// line, and the first instruction outside that code on each path.
    fn stretch_after(&self, node: usize) -> Vec<usize> {
        self.flow.after(node, |next| !self.holds(next) && !self.flow.is_padding(next))
    }

    /// The instructions that can follow `node` within one execution of this inlined call or source line. The search
    /// stops at a store, call or branch that belongs to other code. It passes other code's arithmetic and loads, which
    /// the compiler interleaves freely.
    fn execution_after(&self, node: usize) -> Vec<usize> {
        self.flow.after(node, |next| !self.holds(next) && self.flow.has_effect(next))
    }

    /// Whether the instruction `node` is in a loop that lies within this inlined call or source line, so that one
    /// execution of the call or line can pass it several times.
    fn loops_at(&self, node: usize) -> bool {
        self.own_loop(node).is_some() || self.stretch_after(node).contains(&node)
    }

    /// The branch instructions that go back to `entry` only to repeat a loop within this inlined call or source line,
    /// as when the inlined function begins with `while`. A probe at `entry` must ignore them, or it would count each
    /// iteration as a new execution. Each is given as its address range.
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

    /// Keeps `site`, the probe at the first instruction (`entry`) of an inlined call or source line, from counting the
    /// iterations of a loop that begins there. If an iteration falls through into `entry`, it returns a copy of `site`
    /// at each jump that enters the loop, and otherwise `site` itself. A jump changes no register, so the variables'
    /// locations hold at the jump too.
    pub fn at_probe_points(&self, entry: usize, site: Site) -> Vec<Site> {
        match self.probe_points(entry) {
            Some(jumps) if jumps != [entry] => {
                let at = |jump| Site { address: self.flow.address(jump), loops_from: Vec::new(), ..site.clone() };
                jumps.into_iter().map(at).collect()
            }
            _ => vec![site],
        }
    }

    /// The instructions of this inlined call or source line that the compiler hoisted or sank out of the enclosing
    /// loop. Those on the loop's exit path that merely finish the last iteration's work do not count.
    pub fn displaced(&self) -> Vec<usize> {
        let (kept, mut moved) = self.partition_by_loop();
        if !moved.is_empty() {
            let continued = self.continuation(&kept);
            moved.retain(|node| !continued.contains(node));
        }
        moved
    }

    /// Infers from the control flow at which instructions this inlined call or source line begins, and whether probes
    /// there would be hit exactly once for each execution. `variables` gives the DWARF locations of the variables at an
    /// address.
    pub fn entries(&self, variables: impl Fn(FileAddress) -> Result<Variables>) -> Result<Entries> {
        let (kept, _) = self.partition_by_loop();
        let kept = self.flow.region_of(kept);
        let mut nodes = Vec::new();
        for start in kept.starts(&variables)? {
            // If the inlined function or the source line begins with a loop, then every instruction at which control
            // enters that loop is a place to probe.
            match kept.own_loop(start).map(|index| &self.flow.loops().all[index].body) {
                Some(body) => nodes.extend(body.iter().filter(|&&node| !kept.ways_into(node).outside.is_empty())),
                None => nodes.push(start),
            }
        }
        nodes.sort_unstable();
        nodes.dedup();
        // Look for a branch or call of this inlined call or source line that was moved out of the enclosing loop. In
        // loop unswitching, such a branch chooses among versions of the loop. Some versions may have no code for the
        // call or line, so no probe could count its executions.
        let mut moved = self.displaced();
        moved.retain(|&node| matches!(self.flow.operation(node), Operation::Branch | Operation::Call));
        let mut miscount =
            if moved.is_empty() { kept.miscount(&nodes) } else { Some(Miscount { cause: Cause::Moved, nodes: moved }) };
        if miscount.is_none() && kept.may_be_rounds(&nodes, &variables)? {
            miscount = Some(Miscount { cause: Cause::Duplicated, nodes: Vec::new() });
        }
        if miscount.is_none() && nodes.iter().any(|&node| self.probe_points(node).is_none()) {
            miscount = Some(Miscount { cause: Cause::Unmarked, nodes: Vec::new() });
        }
        Ok(Entries { nodes, miscount })
    }

    /// Whether two of the `entries` may be rounds of a loop inside this inlined call or source line, which the compiler
    /// unrolled completely. The signs are that only its own code lies between them, that its own branch can skip the
    /// second, and that its inputs are the same at both.
    fn may_be_rounds(&self, entries: &[usize], variables: impl Fn(FileAddress) -> Result<Variables>) -> Result<bool> {
        let flow = self.flow;
        for &first in entries.iter().filter(|_| entries.len() > 1) {
            let stretch = flow.after(first, |node| entries.contains(&node) || !self.holds(node));
            let Some(&second) = stretch.iter().find(|&&node| node != first && entries.contains(&node)) else {
                continue;
            };
            let leaves = |&node: &usize| !self.holds(node) && !self.execution_after(node).contains(&second);
            if stretch.iter().any(leaves)
                && variables(flow.address(first))?.given == variables(flow.address(second))?.given
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The instructions at which this inlined call or source line begins to execute. There are several if it was
    /// duplicated. Optimisers move arithmetic freely, but keep stores, calls and branches in order, so each beginning
    /// is found from the first of those.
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

    /// Those of the instructions `nodes` that can be the first to execute, on some path from the function's entry. An
    /// instruction is left out if it can follow another of `nodes` within one execution of this inlined call or source
    /// line.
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
        // If the search did not show which instruction executes first, take the one with the lowest address. That is
        // right for straight-line code, which is not searched, and for an exception's landing pad, which no path from
        // the function's entry reaches.
        if firsts.is_empty() { nodes.iter().take(1).copied().collect() } else { firsts }
    }

    /// Whether the instruction `duplicate` begins a separate execution of this inlined call or source line, as when the
    /// loop around the call was unrolled. It looks like the call's first store, call or branch, but might instead be
    /// part of the same statement, or come from an unrolled loop inside the callee. `firsts` are the instructions
    /// already known to begin an execution.
    fn starts_anew(
        &self,
        duplicate: usize,
        firsts: &[usize],
        variables: impl Fn(FileAddress) -> Result<Variables>,
    ) -> Result<bool> {
        let flow = self.flow;
        // Duplicated instructions are recognised by their source line and column. If the line table has no columns, as
        // in Go, different stores, calls or branches on one line look alike, so a match is no evidence of unrolling.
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

    /// Whether `effect`, a store, call or branch, only seems to have been duplicated by the compiler, because it comes
    /// from a macro and all of a macro's statements have one source position. Unrolling would multiply every
    /// instruction at that position alike. So two stores but only one call there, for example, indicate a macro.
    fn is_repeated_by_macro(&self, effect: usize) -> bool {
        let own = self.flow.identity(effect);
        let kinds: Vec<_> =
            self.effects.iter().map(|&it| self.flow.identity(it)).filter(|it| it.origin == own.origin).collect();
        let count = |kind: &Identity| kinds.iter().filter(|other| *other == kind).count();
        let own = count(&own);
        kinds.iter().any(|kind| count(kind) < own)
    }

    /// Finds the first instruction of this inlined call or source line, by walking back through straight-line code from
    /// `effect`, its first store, call or branch. `repeated` says that unrolling made several copies of the call or
    /// line. The walk then stops at code from a later source line, which is the end of the previous copy.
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
