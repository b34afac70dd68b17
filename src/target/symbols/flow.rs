//! The flow of control within one function, instruction by instruction.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::ops::Range;

use anyhow::Result;
use iced_x86::{FlowControl, Instruction, Mnemonic};

use super::Module;
use super::dwarf::{Die, Row};
use super::elf::number;
use super::loops::Loops;
use super::operation::Operation;

/// A file, a line and a column. Line 0 is for code that the compiler ascribes to no line.
pub type Position = (u32, u32, u32);

pub type Origin = (usize, Position);

/// The instructions of one function, by address. A *step* is an index into them.
pub struct Flow<'a> {
    steps: Vec<Step>,
    pub entry: Option<usize>,
    /// Those of the whole unit.
    pub rows: &'a [Row],
    /// `None` for Go without DWARF, which has no rows either.
    pub function: Option<Die<'a>>,
    loops: OnceCell<Loops>,
    /// For each step, the number of the innermost inlined copy that holds it, or zero.
    copies: OnceCell<Vec<usize>>,
}

struct Step {
    instruction: Instruction,
    /// The instruction that follows, if control can fall through to it.
    next: Option<usize>,
    /// Where a branch leads within the function.
    targets: Vec<usize>,
    is_target: bool,
    operation: OnceCell<Operation>,
}

impl Module {
    pub(super) fn flow<'a>(&self, function: &Die<'a>) -> Result<Flow<'a>> {
        let flow = self.undescribed_flow(&function.ranges()?, function.entry_address()?);
        Ok(Flow { rows: function.info.rows(function.unit)?, function: Some(function.clone()), ..flow })
    }

    pub(super) fn undescribed_flow<'a>(&self, ranges: &[Range<u64>], entry: Option<u64>) -> Flow<'a> {
        let mut instructions: Vec<_> = ranges.iter().flat_map(|range| self.instructions(range.clone())).collect();
        instructions.sort_by_key(Instruction::ip);
        let index = |address| instructions.binary_search_by_key(&address, Instruction::ip).ok();
        let mut steps = Vec::with_capacity(instructions.len());
        for (step, instruction) in instructions.iter().enumerate() {
            let next = Some(step + 1)
                .filter(|&next| instructions.get(next).is_some_and(|next| next.ip() == instruction.next_ip()));
            let target = || Vec::from_iter(index(instruction.near_branch_target()));
            let (next, targets) = match instruction.flow_control() {
                FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall => (next, Vec::new()),
                FlowControl::ConditionalBranch => (next, target()),
                FlowControl::UnconditionalBranch => (None, target()),
                FlowControl::IndirectBranch => (None, self.jump_table(&instructions, step)),
                _ => (None, Vec::new()),
            };
            steps.push(Step { instruction: *instruction, next, targets, is_target: false, operation: OnceCell::new() });
        }
        for target in steps.iter().flat_map(|step| step.targets.clone()).collect::<Vec<_>>() {
            steps[target].is_target = true;
        }
        // What follows a call that never returns has its own way in, so only such calls need be looked into.
        for step in 0..steps.len() {
            let instruction = steps[step].instruction;
            if matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall)
                && steps
                    .get(step + 1)
                    .is_some_and(|next| next.is_target || next.instruction.mnemonic() == Mnemonic::Nop)
                && self.never_returns(&instruction)
            {
                steps[step].next = None;
            }
        }
        let entry = entry.and_then(index);
        Flow { steps, entry, rows: &[], function: None, loops: OnceCell::new(), copies: OnceCell::new() }
    }

    /// The steps that the indirect jump of a `switch` leads to. Its table holds addresses or, in position-independent
    /// code, offsets from the table.
    fn jump_table(&self, instructions: &[Instruction], jump: usize) -> Vec<usize> {
        /// How far before the jump its table is read.
        const REACH: usize = 8;
        let mut nearby = instructions[..=jump].iter().rev().take(REACH);
        let Some(load) = nearby.find(|it| it.memory_index_scale() >= 4 && it.mnemonic() != Mnemonic::Lea) else {
            return Vec::new();
        };
        let is_address = |it: &&Instruction| it.mnemonic() == Mnemonic::Lea && it.is_ip_rel_memory_operand();
        let (table, size) = if load.memory_base() == iced_x86::Register::None {
            (load.memory_displacement64(), 8)
        } else {
            // The table's address may have been loaded outside a loop, and that code laid out after it.
            let all = instructions[..jump].iter().rev().chain(&instructions[jump..]);
            match all.filter(is_address).find(|it| it.op0_register() == load.memory_base()) {
                Some(address) => (address.ip_rel_memory_address(), load.memory_index_scale() as usize),
                None => return Vec::new(),
            }
        };
        let start_of = |it: &Instruction| match it.memory_base() {
            iced_x86::Register::None | iced_x86::Register::RIP => it.memory_displacement64(),
            _ => 0,
        };
        let end = instructions.iter().map(start_of).filter(|&other| other > table).min().unwrap_or(u64::MAX);
        let bytes = self.bytes(table).unwrap_or_default();
        let step_at = |offset: u64| {
            let value = number(bytes, offset as usize, size)?;
            let target = if size == 4 { table.wrapping_add_signed((value as i32).into()) } else { value };
            instructions.binary_search_by_key(&target, Instruction::ip).ok()
        };
        let mut targets: Vec<_> = (0..end - table).step_by(size).map_while(step_at).collect();
        targets.sort_unstable();
        targets.dedup();
        targets
    }
}

impl Flow<'_> {
    pub fn len(&self) -> usize {
        self.steps.len()
    }

    pub fn instruction(&self, step: usize) -> &Instruction {
        &self.steps[step].instruction
    }

    pub fn address(&self, step: usize) -> u64 {
        self.instruction(step).ip()
    }

    pub fn first_from(&self, address: u64) -> usize {
        self.steps.partition_point(|step| step.instruction.ip() < address)
    }

    pub fn step_at(&self, address: u64) -> Option<usize> {
        self.steps.binary_search_by_key(&address, |step| step.instruction.ip()).ok()
    }

    pub fn position(&self, step: usize) -> Position {
        let row = self.rows[..self.rows.partition_point(|row| row.address <= self.address(step))].last();
        row.map_or((0, 0, 0), |row| (row.file, row.line, row.column))
    }

    /// A position within one inlined copy, so that two calls of a function do not look like duplicates of one.
    pub fn origin(&self, step: usize) -> Origin {
        let copies = self.copies.get_or_init(|| {
            let mut copies = vec![0; self.len()];
            for (number, copy) in
                self.function.iter().flat_map(|it| it.inlined_copies().unwrap_or_default()).enumerate()
            {
                for range in copy.ranges().unwrap_or_default() {
                    if let Some(steps) = copies.get_mut(self.first_from(range.start)..self.first_from(range.end)) {
                        steps.fill(number + 1);
                    }
                }
            }
            copies
        });
        (copies[step], self.position(step))
    }

    pub fn operation(&self, step: usize) -> Operation {
        let Step { instruction, targets, operation, .. } = &self.steps[step];
        *operation.get_or_init(|| Operation::of(instruction, !targets.is_empty()))
    }

    pub fn is_padding(&self, step: usize) -> bool {
        self.instruction(step).mnemonic() == Mnemonic::Nop
    }

    pub fn has_effect(&self, step: usize) -> bool {
        self.operation(step).has_effect()
    }

    pub fn is_target(&self, step: usize) -> bool {
        self.steps[step].is_target
    }

    pub fn targets(&self, step: usize) -> &[usize] {
        &self.steps[step].targets
    }

    pub fn successors(&self, step: usize) -> impl Iterator<Item = usize> {
        self.steps[step].next.into_iter().chain(self.targets(step).iter().copied())
    }

    pub fn loops(&self) -> &Loops {
        self.loops.get_or_init(|| Loops::find(self))
    }

    /// Whether control can pass from the step before this one to it, without a jump.
    pub fn is_fallen_into(&self, step: usize) -> bool {
        let before = (0..step).rfind(|&earlier| !self.is_padding(earlier) || self.is_target(earlier));
        before.is_some_and(|before| self.steps[before].next.is_some() && self.steps[step - 1].next.is_some())
    }

    pub fn range(&self, step: usize) -> Range<u64> {
        self.address(step)..self.instruction(step).next_ip()
    }

    /// Whether the step after this one runs if and only if this one does, and straight after it.
    pub fn runs_on(&self, step: usize) -> bool {
        self.instruction(step).flow_control() == FlowControl::Next
            && self.steps[step].next.is_some_and(|next| !self.is_target(next))
    }

    /// The basic block around a step. A call ends a block, since compilers move no store across it.
    pub fn block(&self, step: usize) -> Range<usize> {
        let start = (0..step).rev().take_while(|&earlier| self.runs_on(earlier)).last().unwrap_or(step);
        let last = (step..self.len()).find(|&later| !self.runs_on(later)).unwrap_or(step);
        start..last + 1
    }

    /// The steps that control reaches from `starts`, nearest first. It goes no further where `stops` holds.
    pub fn reached(&self, starts: impl IntoIterator<Item = usize>, stops: impl Fn(usize) -> bool) -> Vec<usize> {
        let (mut seen, mut pending, mut order) = (vec![false; self.len()], VecDeque::from_iter(starts), Vec::new());
        while let Some(step) = pending.pop_front() {
            if !std::mem::replace(&mut seen[step], true) {
                order.push(step);
                if !stops(step) {
                    pending.extend(self.successors(step));
                }
            }
        }
        order
    }

    pub fn after(&self, step: usize, stops: impl Fn(usize) -> bool) -> Vec<usize> {
        self.reached(self.successors(step), stops)
    }

    /// The instructions that can follow the one at `address`, up to those where `stops` holds.
    pub fn addresses_after(&self, address: u64, stops: impl Fn(u64) -> bool) -> Vec<u64> {
        let steps = self.step_at(address).map(|step| self.after(step, |step| stops(self.address(step))));
        steps.into_iter().flatten().map(|step| self.address(step)).collect()
    }

    /// The steps from `address` to the first that has an effect. All run if any does.
    pub fn lead_in(&self, address: u64) -> impl Iterator<Item = usize> {
        let next = |&step: &usize| (self.runs_on(step) && !self.has_effect(step)).then_some(step + 1);
        std::iter::successors(self.step_at(address), next)
    }
}
