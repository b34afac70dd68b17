//! Finds where an inlined call of Go is entered.
//!
//! Go's compiler never duplicates code, and keeps effects in their blocks. So a call is entered at the last instruction
//! that dominates all its effects, unless that lies in a loop of the callee's own. Only the positions of effects can be
//! trusted: spills, jumps and constants get those of their neighbours.

use std::ops::Range;

use crate::base::address::FileAddress;
use crate::target::arch;
use crate::target::arch::{ControlFlow, Instruction, Operation};
use crate::target::symbols::flow::{Dominators, FlowGraph, Region, WaysIn};
use crate::target::symbols::module::Module;
use crate::target::symbols::{Location, Site};

/// The instructions at which one inlined call of a Go function begins, with what a probe needs to tell a new call from
/// an iteration of a loop in the callee.
#[derive(Default)]
pub struct CopyEntry {
    /// The instructions to probe, as indices into the caller's control-flow graph. Each run of the inlined call passes
    /// exactly one of them.
    pub nodes: Vec<usize>,
    /// If the inlined call is probed at the header of a loop in the callee, the branches that repeat that loop. The
    /// probe must not count them as new calls.
    loops_from: Vec<Range<FileAddress>>,
    /// Whether the inlined callee begins with a loop whose iterations a probe cannot tell from new calls, because one
    /// falls through into the loop's header instead of branching to it.
    is_ambiguous: bool,
}

impl CopyEntry {
    /// Whether the inlined call is probed at the header of a loop in the callee, so that every iteration passes the
    /// probe too.
    pub fn is_loop_head(&self) -> bool {
        !self.loops_from.is_empty()
    }

    /// Tells `site`, the probe at the start of this inlined Go call, which branches only repeat a loop in the callee
    /// and must not count as calls. If iterations cannot be told from calls, it also gives the probe an error message
    /// that says so.
    pub fn complete(&self, mut site: Site, flow: &FlowGraph) -> Site {
        recover_receiver(&mut site, flow);
        let why = || format!("an inlined call of `{}` cannot be told from a round of its loop", site.function);
        Site { loops_from: self.loops_from.clone(), obstacle: self.is_ambiguous.then(why), ..site }
    }
}

/// The methods that begin with an atomic instruction on the first word of their receiver, and have no other.
pub const ATOMIC_METHODS: [&str; 2] = ["sync.(*Mutex).Lock", "sync.(*Mutex).Unlock"];

/// Locates the receiver of a mutex's method at `site`. Go's DWARF has no location for it if it is a global or a field, as
/// nearly all mutexes are. The atomic instruction may have the caller's position, and then comes before the site.
fn recover_receiver(site: &mut Site, flow: &FlowGraph) {
    if ATOMIC_METHODS.contains(&site.function.as_str())
        && let Some((_, receiver)) = site.parameters.first_mut()
        && let Some(address) = flow.atomic_operand(site.address)
    {
        receiver.location = Location::Value(address);
    }
}

/// Finds the instructions at which an inlined call of the Go function `name` begins. `region` is the call's code.
pub fn go_copy_entry(module: &Module, name: &str, region: &Region) -> CopyEntry {
    let flow = region.flow;
    let mut computations = Vec::from_iter(region.nodes.iter().copied().filter(|&node| is_significant(flow, node)));
    // Go 1.27 hoists loop-invariant computations, so an inlined call's instructions may lie outside the loop that makes
    // the call. Only those in the most deeply nested loop are trusted to show where to probe it.
    let depth = |node: &usize| flow.loops().around(*node).count();
    let deepest = computations.iter().map(depth).max();
    computations.retain(|node| Some(depth(node)) == deepest);
    let anchors = [&region.effects, &computations, &region.nodes].into_iter().find(|nodes| !nodes.is_empty());
    let Some(anchors) = anchors else { return CopyEntry::default() };
    let tree = Dominators::new(&Vec::from_iter((0..flow.len()).map(|node| go_successors(module, flow, node))));
    let first = anchors.iter().fold(anchors[0], |first, &node| tree.common(first, node).unwrap_or(first));
    let mark = go_mark(module, name, flow, anchors[0]);
    // Go's compiler moves the code of an inlined call that has no side effects to where its result is used. But it
    // leaves a `nop` where the call was in the source, so probe that instead.
    if let Some(mark) = mark.filter(|mark| region.effects.is_empty() && !flow.block(first).contains(mark)) {
        return CopyEntry { nodes: vec![mark], ..CopyEntry::default() };
    }

    let mut own_loop = None;
    for head in std::iter::successors(Some(first), |&node| tree.parents[node]) {
        let body = tree.loop_body(head);
        if body.contains(&first) {
            let is_callers = |&node: &usize| Some(node) == mark || is_significant(flow, node) && !region.holds(node);
            // An inlined call begins inside this loop. Decide whether the loop is the callee's, and so part of one
            // call, or the caller's. A loop with no exit is taken for the caller's `for {}`, which may have no
            // instruction of its own to show that.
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

/// The control-flow successors of the instruction `node`, except that a call of one of Go's panic functions has none.
/// Go lays such calls out one after the other, and they would seem to fall through to each other.
fn go_successors(module: &Module, flow: &FlowGraph, node: usize) -> Vec<usize> {
    if is_go_panic(module, flow.instruction(node)) { Vec::new() } else { flow.successors(node).collect() }
}

/// Whether `instruction` calls one of the functions by which Go starts to panic.
pub fn is_go_panic(module: &Module, instruction: &Instruction) -> bool {
    const PANICS: [&[u8]; 3] = [b"runtime.panic", b"runtime.gopanic", b"runtime.goPanic"];
    let callee =
        instruction.target().filter(|_| instruction.is_direct_call()).and_then(|target| module.go_function(target));
    callee.is_some_and(|callee| PANICS.iter().any(|name| callee.raw_name().starts_with(name)))
}

/// The `nop` that Go's compiler leaves where it inlined a call of the function `name`, given an instruction `inside`
/// the inlined code. The compiler omits the `nop` if the call's line has another instruction, which may be anywhere,
/// and the result is then `None`.
fn go_mark(module: &Module, name: &str, flow: &FlowGraph, inside: usize) -> Option<usize> {
    let address = flow.address(inside);
    let function = module.go_function(address)?;
    let mut calls = function.inlined_calls(function.inline_index(address));
    let (_, call) = calls.find(|(_, call)| !call.is_wrapper && call.name == name.as_bytes())?;
    flow.node_at(call.caller).filter(|&node| flow.instruction(node).is_nop())
}

/// Whether the Go instruction `node` really does the work of the source line that it is ascribed to. That is not so for
/// bookkeeping such as spills and register copies, for the reload of a one- or two-byte value, or for a conditional
/// move, which has the position of the variable that it sets.
fn is_significant(flow: &FlowGraph, node: usize) -> bool {
    let instruction = flow.instruction(node);
    let is_reload = arch::go::is_narrow_reload(instruction);
    let is_choice = arch::go::is_conditional(instruction) && !flow.has_effect(node);
    flow.operation(node) != Operation::Bookkeeping && !is_reload && !is_choice
}

/// Chooses where to probe an inlined Go call that begins with a loop, whose header is the instruction `head`, so that
/// iterations are not counted as calls. If the loop is entered only by jumps, those are probed. Otherwise `head` is
/// probed and ignores the loop's back edges, which works only if all of them are branches and none falls through.
fn loop_entry(flow: &FlowGraph, tree: &Dominators, head: usize) -> CopyEntry {
    let WaysIn { inside: iterations, outside: calls } = tree.ways_into(head);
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
