//! The control-flow graph of one function, and what it shows about optimised code.
//!
//! A *node* of the graph is one instruction, and is named by its index in order of address. An *effect* is a node that
//! branches, calls, or stores outside the frame; optimisers keep effects in order, and move other code freely. A
//! *region* is the set of nodes that belong to one inlined copy of a function, or to one source line. An *execution* of
//! a region is one source-level call of that function, or one run of that line.
//!
//! - `loops` and `dominators` are the textbook analyses.
//! - `region` infers where a region's executions start, and `marks` handles the marks by which GCC says so.
//! - `miscount` recognises code in which those starts do not match the executions one for one.
//! - `stores` recognises stores that were moved across such a start.
//! - `exits` finds where an inlined call returns.

mod dominators;
mod exits;
mod loops;
mod marks;
mod miscount;
mod region;
mod stores;

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::ops::Range;

use anyhow::Result;

pub use self::dominators::Dominators;
pub use self::exits::{CallFlow, Span};
use self::loops::Loops;
pub use self::loops::WaysIn;
pub use self::marks::duplicated_marks;
pub use self::miscount::{Cause, Miscount};
pub use self::region::{Region, Variables};
use super::dwarf::{Die, Row, SourcePosition};
use super::module::Module;
use crate::base::address::FileAddress;
use crate::target::arch::branches::JumpTable;
use crate::target::arch::{ControlFlow, Instruction, Operation};

/// Where an instruction comes from: a source position, and the inlined call that it is part of. Instructions with the
/// same origin may be duplicates of each other, whereas those of two inlined calls of one function share only their
/// source position.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Origin {
    /// The innermost inlined call that the instruction is part of, numbered from one within its function. Zero stands
    /// for the function's own code.
    copy: usize,
    position: SourcePosition,
}

/// The control-flow graph of one function, with a node for each instruction.
pub struct FlowGraph<'a> {
    nodes: Vec<Node>,
    /// The index of the instruction at the function's entry point.
    pub entry: Option<usize>,
    /// The line table of the function's whole compilation unit.
    pub rows: &'a [Row],
    /// The function's DWARF entry. It is `None` for Go without DWARF, and `rows` is then empty.
    pub function: Option<Die<'a>>,
    loops: OnceCell<Loops>,
    /// For each instruction, the innermost inlined call that it is part of, numbered from one, or zero if it is the
    /// function's own code.
    copies: OnceCell<Vec<usize>>,
}

struct Node {
    instruction: Instruction,
    /// The node that follows this one, if control can fall through to it.
    next: Option<usize>,
    /// The nodes that this instruction branches to. A branch out of the function has none.
    targets: Vec<usize>,
    /// Whether some branch of the function leads to this node.
    is_target: bool,
    operation: OnceCell<Operation>,
}

/// If the indirect jump `instructions[jump]` is that of a `switch`, reads its jump table and returns the indices in
/// `instructions` of its targets. Otherwise the result is empty.
fn jump_table_targets(module: &Module, instructions: &[Instruction], jump: usize) -> Vec<usize> {
    let Some(table) = JumpTable::find(instructions, jump) else { return Vec::new() };
    let node_at = |target| instructions.binary_search_by_key(&target, Instruction::address).ok();
    let bytes = module.bytes(table.address).unwrap_or_default();
    let mut targets: Vec<_> = table.targets(bytes).map_while(node_at).collect();
    targets.sort_unstable();
    targets.dedup();
    targets
}

impl<'a> FlowGraph<'a> {
    /// Builds the graph of a function that DWARF describes.
    pub fn of(module: &Module, function: &Die<'a>) -> Result<FlowGraph<'a>> {
        let flow = FlowGraph::from_ranges(module, &function.ranges()?, function.entry_address()?);
        Ok(FlowGraph { rows: function.info.rows(function.unit)?, function: Some(function.clone()), ..flow })
    }

    /// Builds the graph of the function that has its code in `ranges` and starts at `entry`, without source positions.
    pub fn from_ranges(module: &Module, ranges: &[Range<FileAddress>], entry: Option<FileAddress>) -> FlowGraph<'a> {
        let mut instructions: Vec<_> = ranges.iter().flat_map(|range| module.instructions(range.clone())).collect();
        instructions.sort_by_key(Instruction::address);
        let index = |address| instructions.binary_search_by_key(&address, Instruction::address).ok();
        let mut nodes = Vec::with_capacity(instructions.len());
        for (node, instruction) in instructions.iter().enumerate() {
            let next = Some(node + 1)
                .filter(|&next| instructions.get(next).is_some_and(|next| next.address() == instruction.end()));
            let target = || Vec::from_iter(instruction.target().and_then(index));
            let (next, targets) = match instruction.control_flow() {
                ControlFlow::Next | ControlFlow::Call | ControlFlow::IndirectCall => (next, Vec::new()),
                ControlFlow::ConditionalJump => (next, target()),
                ControlFlow::Jump => (None, target()),
                ControlFlow::IndirectJump => (None, jump_table_targets(module, &instructions, node)),
                _ => (None, Vec::new()),
            };
            nodes.push(Node { instruction: *instruction, next, targets, is_target: false, operation: OnceCell::new() });
        }
        for target in nodes.iter().flat_map(|node| node.targets.clone()).collect::<Vec<_>>() {
            nodes[target].is_target = true;
        }
        // Control does not fall through a call that never returns. The code after such a call is padding or a branch
        // target, so only those calls need their callee examined.
        for node in 0..nodes.len() {
            let instruction = nodes[node].instruction;
            if instruction.is_any_call()
                && nodes.get(node + 1).is_some_and(|next| next.is_target || next.instruction.is_nop())
                && module.never_returns(&instruction)
            {
                nodes[node].next = None;
            }
        }
        let entry = entry.and_then(index);
        FlowGraph { nodes, entry, rows: &[], function: None, loops: OnceCell::new(), copies: OnceCell::new() }
    }

    /// Removes the edge after each instruction for which `never_returns` holds.
    pub fn end_paths_at(&mut self, never_returns: impl Fn(&Instruction) -> bool) {
        for node in self.nodes.iter_mut().filter(|node| never_returns(&node.instruction)) {
            node.next = None;
        }
        self.loops.take();
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn instruction(&self, node: usize) -> &Instruction {
        &self.nodes[node].instruction
    }

    pub fn address(&self, node: usize) -> FileAddress {
        self.instruction(node).address()
    }

    /// The index of the first instruction at or after `address`, or the number of instructions if there is none.
    pub fn first_from(&self, address: FileAddress) -> usize {
        self.nodes.partition_point(|node| node.instruction.address() < address)
    }

    pub fn node_at(&self, address: FileAddress) -> Option<usize> {
        self.nodes.binary_search_by_key(&address, |node| node.instruction.address()).ok()
    }

    pub fn position(&self, node: usize) -> SourcePosition {
        let row = self.rows[..self.rows.partition_point(|row| row.address <= self.address(node))].last();
        row.map(Row::position).unwrap_or_default()
    }

    /// The source position of the instruction `node`, together with the inlined call that it is part of.
    pub fn origin(&self, node: usize) -> Origin {
        let copies = self.copies.get_or_init(|| {
            let mut copies = vec![0; self.len()];
            let inlined = self.function.as_ref().and_then(|function| function.inlined_copies().ok());
            for (number, copy) in inlined.unwrap_or_default().iter().enumerate() {
                for range in copy.ranges().unwrap_or_default() {
                    if let Some(nodes) = copies.get_mut(self.first_from(range.start)..self.first_from(range.end)) {
                        nodes.fill(number + 1);
                    }
                }
            }
            copies
        });
        Origin { copy: copies[node], position: self.position(node) }
    }

    pub fn operation(&self, node: usize) -> Operation {
        let Node { instruction, targets, operation, .. } = &self.nodes[node];
        *operation.get_or_init(|| Operation::of(instruction, !targets.is_empty()))
    }

    pub fn is_padding(&self, node: usize) -> bool {
        self.instruction(node).is_nop()
    }

    pub fn has_effect(&self, node: usize) -> bool {
        self.operation(node).has_effect()
    }

    pub fn is_target(&self, node: usize) -> bool {
        self.nodes[node].is_target
    }

    pub fn targets(&self, node: usize) -> &[usize] {
        &self.nodes[node].targets
    }

    pub fn successors(&self, node: usize) -> impl Iterator<Item = usize> {
        self.nodes[node].next.into_iter().chain(self.targets(node).iter().copied())
    }

    pub fn loops(&self) -> &Loops {
        self.loops.get_or_init(|| Loops::find(self))
    }

    /// Whether control can reach `node` from the instruction before it, without a jump. Padding that nothing leads to
    /// does not count.
    pub fn is_fallen_into(&self, node: usize) -> bool {
        let before = (0..node).rfind(|&earlier| !self.is_padding(earlier) || self.is_target(earlier));
        before.is_some_and(|before| self.nodes[before].next.is_some() && self.nodes[node - 1].next.is_some())
    }

    pub fn range(&self, node: usize) -> Range<FileAddress> {
        self.instruction(node).range()
    }

    /// Whether `node` and the next node are in one basic block, so that each runs exactly when the other does.
    pub fn runs_on(&self, node: usize) -> bool {
        self.instruction(node).is_straight() && self.nodes[node].next.is_some_and(|next| !self.is_target(next))
    }

    /// The nodes of the basic block that contains `node`. A call ends a block, since compilers move no store across it.
    pub fn block(&self, node: usize) -> Range<usize> {
        let start = (0..node).rev().take_while(|&earlier| self.runs_on(earlier)).last().unwrap_or(node);
        let last = (node..self.len()).find(|&later| !self.runs_on(later)).unwrap_or(node);
        start..last + 1
    }

    /// The nodes that control can reach from `starts`, which are included, nearest first. A node for which `stops`
    /// holds is included, but the search does not go past it.
    pub fn reached(&self, starts: impl IntoIterator<Item = usize>, stops: impl Fn(usize) -> bool) -> Vec<usize> {
        let mut seen = vec![false; self.len()];
        let mut pending = VecDeque::from_iter(starts);
        let mut order = Vec::new();
        while let Some(node) = pending.pop_front() {
            if !std::mem::replace(&mut seen[node], true) {
                order.push(node);
                if !stops(node) {
                    pending.extend(self.successors(node));
                }
            }
        }
        order
    }

    /// The nodes that control can reach after it leaves `node`, up to and including those for which `stops` holds.
    pub fn after(&self, node: usize, stops: impl Fn(usize) -> bool) -> Vec<usize> {
        self.reached(self.successors(node), stops)
    }

    /// The addresses that control can reach after the instruction at `address`, up to and including those for which
    /// `stops` holds.
    pub fn addresses_after(&self, address: FileAddress, stops: impl Fn(FileAddress) -> bool) -> Vec<FileAddress> {
        let Some(start) = self.node_at(address) else { return Vec::new() };
        let nodes = self.after(start, |node| stops(self.address(node)));
        nodes.into_iter().map(|node| self.address(node)).collect()
    }

    /// The straight-line instructions from `address` up to and including the first call, branch or store outside the
    /// stack frame, or to the end of the basic block if that is sooner.
    pub fn lead_in(&self, address: FileAddress) -> impl Iterator<Item = usize> {
        let next = |&node: &usize| (self.runs_on(node) && !self.has_effect(node)).then_some(node + 1);
        std::iter::successors(self.node_at(address), next)
    }
}
