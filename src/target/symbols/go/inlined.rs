//! Where an inlined call of Go is entered.
//!
//! Go's compiler never duplicates code, and keeps effects in their blocks. So a call is entered at the last instruction
//! that dominates all its effects, unless that lies in a loop of the callee's own. Only the positions of effects can be
//! trusted: spills, jumps and constants get those of their neighbours.

use std::collections::HashSet;
use std::ops::Range;

use iced_x86::{ConditionCode, FlowControl, Mnemonic, Register};

use crate::target::symbols::flow::Flow;
use crate::target::symbols::operation::Operation;
use crate::target::symbols::region::Region;
use crate::target::symbols::{Module, Site};

/// Each call passes one of the steps.
#[derive(Default)]
pub struct CopyEntry {
    pub steps: Vec<usize>,
    /// If the step is the head of the callee's loop, the branches that go round it.
    loops_from: Vec<Range<u64>>,
    /// Whether a round of the loop cannot be told from a call.
    is_ambiguous: bool,
}

impl CopyEntry {
    /// Whether every round of the callee's loop passes the step, too.
    pub fn is_loop_head(&self) -> bool {
        !self.loops_from.is_empty()
    }

    /// Tells the site of one of the steps what is no call.
    pub fn complete(&self, site: Site) -> Site {
        let why = || format!("an inlined call of `{}` cannot be told from a round of its loop", site.function);
        Site { loops_from: self.loops_from.clone(), obstacle: self.is_ambiguous.then(why), ..site }
    }
}

/// The dominator tree of a function's steps, by the method of Cooper, Harvey and Kennedy.
struct Dominators {
    predecessors: Vec<Vec<usize>>,
    /// In postorder, so that a step's number is lower than those of its dominators.
    numbers: Vec<usize>,
    /// `None` for the entry, and for a step that no known branch leads to.
    parents: Vec<Option<usize>>,
}

impl Dominators {
    fn new(successors: &[Vec<usize>]) -> Dominators {
        let count = successors.len();
        let (mut order, mut roots, mut is_seen) = (Vec::new(), HashSet::new(), vec![false; count]);
        let mut predecessors = vec![Vec::new(); count];
        for root in 0..count {
            roots.extend((!is_seen[root]).then_some(root));
            // An edge from a later search into an earlier one comes from code that may never run, and is left out.
            let (mut pending, mut found) = (vec![(root, false)], HashSet::new());
            while let Some((step, is_done)) = pending.pop() {
                if is_done {
                    order.push(step);
                } else if !std::mem::replace(&mut is_seen[step], true) {
                    found.insert(step);
                    pending.push((step, true));
                    pending.extend(successors[step].iter().map(|&next| (next, false)));
                }
            }
            for &step in &found {
                for &next in successors[step].iter().filter(|next| found.contains(next)) {
                    predecessors[next].push(step);
                }
            }
        }
        let mut tree = Dominators { predecessors, numbers: vec![0; count], parents: vec![None; count] };
        for (number, &step) in order.iter().enumerate() {
            tree.numbers[step] = number;
        }
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for &step in order.iter().rev().filter(|step| !roots.contains(step)) {
                let placed =
                    tree.predecessors[step].iter().filter(|it| roots.contains(it) || tree.parents[**it].is_some());
                let parent = placed.copied().reduce(|a, b| tree.common(a, b).unwrap_or(a));
                has_changed |= std::mem::replace(&mut tree.parents[step], parent) != parent;
            }
        }
        tree
    }

    fn common(&self, mut a: usize, mut b: usize) -> Option<usize> {
        while a != b {
            if self.numbers[a] < self.numbers[b] {
                a = self.parents[a]?;
            } else {
                b = self.parents[b]?;
            }
        }
        Some(a)
    }

    /// The steps that lead to `head` from within the loop that it heads, and those that do so from outside.
    fn ways_into(&self, head: usize) -> (Vec<usize>, Vec<usize>) {
        self.predecessors[head].iter().partition(|&&from| self.common(from, head) == Some(head))
    }

    /// Empty unless a loop has this head.
    fn loop_body(&self, head: usize) -> HashSet<usize> {
        let (mut pending, mut body) = (self.ways_into(head).0, HashSet::new());
        while let Some(step) = pending.pop() {
            if body.insert(step) && step != head {
                pending.extend(&self.predecessors[step]);
            }
        }
        body
    }
}

impl Module {
    /// `region` is an inlined copy of the function of this name.
    pub(in crate::target::symbols) fn go_copy_entry(&self, name: &str, region: &Region) -> CopyEntry {
        let flow = region.flow;
        let mut computations = Vec::from_iter(region.steps.iter().copied().filter(|&step| is_telling(flow, step)));
        // Go 1.27 moves out of a loop what is the same in each round.
        let depth = |step: &usize| flow.loops().around(*step).count();
        let deepest = computations.iter().map(depth).max();
        computations.retain(|step| Some(depth(step)) == deepest);
        let anchors = [&region.effects, &computations, &region.steps].into_iter().find(|steps| !steps.is_empty());
        let Some(anchors) = anchors else { return CopyEntry::default() };
        let tree = Dominators::new(&Vec::from_iter((0..flow.len()).map(|step| self.go_successors(flow, step))));
        let first = anchors.iter().fold(anchors[0], |first, &step| tree.common(first, step).unwrap_or(first));
        let mark = self.go_mark(name, flow, anchors[0]);
        // Computation moves to where its result is used, and the mark stays where the call was.
        if let Some(mark) = mark.filter(|mark| region.effects.is_empty() && !flow.block(first).contains(mark)) {
            return CopyEntry { steps: vec![mark], ..CopyEntry::default() };
        }

        let mut own_loop = None;
        for head in std::iter::successors(Some(first), |&step| tree.parents[step]) {
            let body = tree.loop_body(head);
            if body.contains(&first) {
                let is_callers = |&step: &usize| Some(step) == mark || is_telling(flow, step) && !region.holds(step);
                // A loop that is never left is the caller's `for {}`, which may have no instruction of its own.
                let has_exit = body.iter().any(|&step| flow.successors(step).any(|next| !body.contains(&next)));
                if !has_exit || body.iter().any(is_callers) {
                    break;
                }
                own_loop = Some(head);
            }
        }
        match own_loop {
            Some(head) => loop_entry(flow, &tree, head),
            None => {
                let lead_in = (flow.block(first).start..first).rev().take_while(|&step| !flow.has_effect(step));
                let start = lead_in.filter(|&step| region.holds(step)).last().unwrap_or(first);
                CopyEntry { steps: vec![start], ..CopyEntry::default() }
            }
        }
    }

    /// The calls that panic are laid out one after the other, and none of them goes on to the next.
    fn go_successors(&self, flow: &Flow, step: usize) -> Vec<usize> {
        const PANICS: [&[u8]; 3] = [b"runtime.panic", b"runtime.gopanic", b"runtime.goPanic"];
        let instruction = flow.instruction(step);
        let callee = instruction.is_call_near().then(|| self.go_function(instruction.near_branch_target())).flatten();
        if callee.is_some_and(|callee| PANICS.iter().any(|name| callee.raw_name().starts_with(name))) {
            return Vec::new();
        }
        flow.successors(step).collect()
    }

    /// The `nop` that stands where the call was. The compiler leaves it out if the line has another instruction, which
    /// may be anywhere.
    fn go_mark(&self, name: &str, flow: &Flow, inside: usize) -> Option<usize> {
        let address = flow.address(inside);
        let function = self.go_function(address)?;
        let mut calls = function.inlined_calls(function.inline_index(address));
        let (_, call) = calls.find(|(_, call)| !call.is_wrapper && call.name == name.as_bytes())?;
        flow.step_at(call.caller).filter(|&step| flow.instruction(step).mnemonic() == Mnemonic::Nop)
    }
}

/// Whether a step does what the source says at its position. A small value is reloaded with an extension, and a
/// conditional move has the position of the variable that it sets.
fn is_telling(flow: &Flow, step: usize) -> bool {
    let instruction = flow.instruction(step);
    let is_reload = instruction.mnemonic() == Mnemonic::Movzx && instruction.memory_base() == Register::RSP;
    let is_choice = instruction.condition_code() != ConditionCode::None && !flow.has_effect(step);
    flow.operation(step) != Operation::Bookkeeping && !is_reload && !is_choice
}

/// A probe can tell a branch from other ways to its address, so it needs either all rounds or all calls to branch.
fn loop_entry(flow: &Flow, tree: &Dominators, head: usize) -> CopyEntry {
    let (rounds, calls) = tree.ways_into(head);
    let is_jump = |&step: &usize| flow.instruction(step).flow_control() == FlowControl::UnconditionalBranch;
    if !calls.is_empty() && calls.iter().all(is_jump) {
        return CopyEntry { steps: calls, ..CopyEntry::default() };
    }
    let is_branch = |&step: &usize| flow.instruction(step).near_branch_target() == flow.address(head);
    CopyEntry {
        steps: vec![head],
        loops_from: rounds.iter().map(|&step| flow.address(step)..flow.instruction(step).next_ip()).collect(),
        is_ambiguous: !rounds.iter().all(is_branch),
    }
}
