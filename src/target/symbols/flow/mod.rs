//! The flow of control within one function, instruction by instruction.

mod dominators;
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
use self::loops::Loops;
pub use self::marks::duplicated_marks;
pub use self::miscount::{Cause, Miscount};
pub use self::region::{Region, Variables};
use super::dwarf::{Die, Row};
use super::module::Module;
use crate::target::arch::branches::JumpTable;
use crate::target::arch::{ControlFlow, Instruction, Operation};

/// A file, a line and a column. Line 0 is for code that the compiler ascribes to no line.
pub type SourcePosition = (u32, u32, u32);

pub type Origin = (usize, SourcePosition);

/// The instructions of one function, by address. A *node* is an index into them.
pub struct FlowGraph<'a> {
    nodes: Vec<Node>,
    pub entry: Option<usize>,
    /// Those of the whole unit.
    pub rows: &'a [Row],
    /// `None` for Go without DWARF, which has no rows either.
    pub function: Option<Die<'a>>,
    loops: OnceCell<Loops>,
    /// For each node, the number of the innermost inlined copy that holds it, or zero.
    copies: OnceCell<Vec<usize>>,
}

struct Node {
    instruction: Instruction,
    /// The instruction that follows, if control can fall through to it.
    next: Option<usize>,
    /// Where a branch leads within the function.
    targets: Vec<usize>,
    is_target: bool,
    operation: OnceCell<Operation>,
}

/// The nodes that the indirect jump of a `switch` leads to. Its table holds addresses or, in position-independent
/// code, offsets from the table.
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
    pub fn of(module: &Module, function: &Die<'a>) -> Result<FlowGraph<'a>> {
        let flow = FlowGraph::from_ranges(module, &function.ranges()?, function.entry_address()?);
        Ok(FlowGraph { rows: function.info.rows(function.unit)?, function: Some(function.clone()), ..flow })
    }

    pub fn from_ranges(module: &Module, ranges: &[Range<u64>], entry: Option<u64>) -> FlowGraph<'a> {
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
        // What follows a call that never returns has its own way in, so only such calls need be looked into.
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

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn instruction(&self, node: usize) -> &Instruction {
        &self.nodes[node].instruction
    }

    pub fn address(&self, node: usize) -> u64 {
        self.instruction(node).address()
    }

    pub fn first_from(&self, address: u64) -> usize {
        self.nodes.partition_point(|node| node.instruction.address() < address)
    }

    pub fn node_at(&self, address: u64) -> Option<usize> {
        self.nodes.binary_search_by_key(&address, |node| node.instruction.address()).ok()
    }

    pub fn position(&self, node: usize) -> SourcePosition {
        let row = self.rows[..self.rows.partition_point(|row| row.address <= self.address(node))].last();
        row.map_or((0, 0, 0), |row| (row.file, row.line, row.column))
    }

    /// A position within one inlined copy, so that two calls of a function do not look like duplicates of one.
    pub fn origin(&self, node: usize) -> Origin {
        let copies = self.copies.get_or_init(|| {
            let mut copies = vec![0; self.len()];
            for (number, copy) in
                self.function.iter().flat_map(|it| it.inlined_copies().unwrap_or_default()).enumerate()
            {
                for range in copy.ranges().unwrap_or_default() {
                    if let Some(nodes) = copies.get_mut(self.first_from(range.start)..self.first_from(range.end)) {
                        nodes.fill(number + 1);
                    }
                }
            }
            copies
        });
        (copies[node], self.position(node))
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

    /// Whether control can pass from the node before this one to it, without a jump.
    pub fn is_fallen_into(&self, node: usize) -> bool {
        let before = (0..node).rfind(|&earlier| !self.is_padding(earlier) || self.is_target(earlier));
        before.is_some_and(|before| self.nodes[before].next.is_some() && self.nodes[node - 1].next.is_some())
    }

    pub fn range(&self, node: usize) -> Range<u64> {
        self.instruction(node).range()
    }

    /// Whether the node after this one runs if and only if this one does, and straight after it.
    pub fn runs_on(&self, node: usize) -> bool {
        self.instruction(node).is_straight() && self.nodes[node].next.is_some_and(|next| !self.is_target(next))
    }

    /// The basic block around a node. A call ends a block, since compilers move no store across it.
    pub fn block(&self, node: usize) -> Range<usize> {
        let start = (0..node).rev().take_while(|&earlier| self.runs_on(earlier)).last().unwrap_or(node);
        let last = (node..self.len()).find(|&later| !self.runs_on(later)).unwrap_or(node);
        start..last + 1
    }

    /// The nodes that control reaches from `starts`, nearest first. It goes no further where `stops` holds.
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

    pub fn after(&self, node: usize, stops: impl Fn(usize) -> bool) -> Vec<usize> {
        self.reached(self.successors(node), stops)
    }

    /// The instructions that can follow the one at `address`, up to those where `stops` holds.
    pub fn addresses_after(&self, address: u64, stops: impl Fn(u64) -> bool) -> Vec<u64> {
        let nodes = self.node_at(address).map(|node| self.after(node, |node| stops(self.address(node))));
        nodes.into_iter().flatten().map(|node| self.address(node)).collect()
    }

    /// The nodes from `address` to the first that has an effect. All run if any does.
    pub fn lead_in(&self, address: u64) -> impl Iterator<Item = usize> {
        let next = |&node: &usize| (self.runs_on(node) && !self.has_effect(node)).then_some(node + 1);
        std::iter::successors(self.node_at(address), next)
    }
}
