//! Where an inlined call of Go is entered.
//!
//! Go's compiler never duplicates code, and keeps effects in their blocks. So a call is entered at the last instruction
//! that dominates all its effects, unless that lies in a loop of the callee's own. Only the positions of effects can be
//! trusted: spills, jumps and constants get those of their neighbours.

use std::ops::Range;

use crate::target::arch;
use crate::target::arch::{ControlFlow, Operation};
use crate::target::symbols::Site;
use crate::target::symbols::flow::{Dominators, FlowGraph, Region};
use crate::target::symbols::module::Module;

/// Each call passes one of the nodes.
#[derive(Default)]
pub struct CopyEntry {
    pub nodes: Vec<usize>,
    /// If the node is the head of the callee's loop, the branches that go round it.
    loops_from: Vec<Range<u64>>,
    /// Whether a round of the loop cannot be told from a call.
    is_ambiguous: bool,
}

impl CopyEntry {
    /// Whether every round of the callee's loop passes the node, too.
    pub fn is_loop_head(&self) -> bool {
        !self.loops_from.is_empty()
    }

    /// Tells the site of one of the nodes what is no call.
    pub fn complete(&self, site: Site) -> Site {
        let why = || format!("an inlined call of `{}` cannot be told from a round of its loop", site.function);
        Site { loops_from: self.loops_from.clone(), obstacle: self.is_ambiguous.then(why), ..site }
    }
}

/// `region` is an inlined copy of the function of this name.
pub fn go_copy_entry(module: &Module, name: &str, region: &Region) -> CopyEntry {
    let flow = region.flow;
    let mut computations = Vec::from_iter(region.nodes.iter().copied().filter(|&node| is_significant(flow, node)));
    // Go 1.27 moves out of a loop what is the same in each round.
    let depth = |node: &usize| flow.loops().around(*node).count();
    let deepest = computations.iter().map(depth).max();
    computations.retain(|node| Some(depth(node)) == deepest);
    let anchors = [&region.effects, &computations, &region.nodes].into_iter().find(|nodes| !nodes.is_empty());
    let Some(anchors) = anchors else { return CopyEntry::default() };
    let tree = Dominators::new(&Vec::from_iter((0..flow.len()).map(|node| go_successors(module, flow, node))));
    let first = anchors.iter().fold(anchors[0], |first, &node| tree.common(first, node).unwrap_or(first));
    let mark = go_mark(module, name, flow, anchors[0]);
    // Computation moves to where its result is used, and the mark stays where the call was.
    if let Some(mark) = mark.filter(|mark| region.effects.is_empty() && !flow.block(first).contains(mark)) {
        return CopyEntry { nodes: vec![mark], ..CopyEntry::default() };
    }

    let mut own_loop = None;
    for head in std::iter::successors(Some(first), |&node| tree.parents[node]) {
        let body = tree.loop_body(head);
        if body.contains(&first) {
            let is_callers = |&node: &usize| Some(node) == mark || is_significant(flow, node) && !region.holds(node);
            // A loop that is never left is the caller's `for {}`, which may have no instruction of its own.
            let has_exit = body.iter().any(|&node| flow.successors(node).any(|next| !body.contains(&next)));
            if !has_exit || body.iter().any(is_callers) {
                break;
            }
            own_loop = Some(head);
        }
    }
    match own_loop {
        Some(head) => loop_entry(flow, &tree, head),
        None => {
            let lead_in = (flow.block(first).start..first).rev().take_while(|&node| !flow.has_effect(node));
            let start = lead_in.filter(|&node| region.holds(node)).last().unwrap_or(first);
            CopyEntry { nodes: vec![start], ..CopyEntry::default() }
        }
    }
}

/// The calls that panic are laid out one after the other, and none of them goes on to the next.
fn go_successors(module: &Module, flow: &FlowGraph, node: usize) -> Vec<usize> {
    const PANICS: [&[u8]; 3] = [b"runtime.panic", b"runtime.gopanic", b"runtime.goPanic"];
    let instruction = flow.instruction(node);
    let callee =
        instruction.target().filter(|_| instruction.is_direct_call()).and_then(|target| module.go_function(target));
    if callee.is_some_and(|callee| PANICS.iter().any(|name| callee.raw_name().starts_with(name))) {
        return Vec::new();
    }
    flow.successors(node).collect()
}

/// The `nop` that stands where the call was. The compiler leaves it out if the line has another instruction, which
/// may be anywhere.
fn go_mark(module: &Module, name: &str, flow: &FlowGraph, inside: usize) -> Option<usize> {
    let address = flow.address(inside);
    let function = module.go_function(address)?;
    let mut calls = function.inlined_calls(function.inline_index(address));
    let (_, call) = calls.find(|(_, call)| !call.is_wrapper && call.name == name.as_bytes())?;
    flow.node_at(call.caller).filter(|&node| flow.instruction(node).is_nop())
}

/// Whether a node does what the source says at its position. A small value is reloaded with an extension, and a
/// conditional move has the position of the variable that it sets.
fn is_significant(flow: &FlowGraph, node: usize) -> bool {
    let instruction = flow.instruction(node);
    let is_reload = arch::go::is_narrow_reload(instruction);
    let is_choice = arch::go::is_conditional(instruction) && !flow.has_effect(node);
    flow.operation(node) != Operation::Bookkeeping && !is_reload && !is_choice
}

/// A probe can tell a branch from other ways to its address, so it needs either all iterations or all calls to branch.
fn loop_entry(flow: &FlowGraph, tree: &Dominators, head: usize) -> CopyEntry {
    let (iterations, calls) = tree.ways_into(head);
    let is_jump = |&node: &usize| flow.instruction(node).control_flow() == ControlFlow::Jump;
    if !calls.is_empty() && calls.iter().all(is_jump) {
        return CopyEntry { nodes: calls, ..CopyEntry::default() };
    }
    let is_branch = |&node: &usize| flow.instruction(node).target() == Some(flow.address(head));
    CopyEntry {
        nodes: vec![head],
        loops_from: iterations.iter().map(|&node| flow.range(node)).collect(),
        is_ambiguous: !iterations.iter().all(is_branch),
    }
}
