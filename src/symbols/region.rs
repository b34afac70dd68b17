//! Finds where a region of optimised code, an inlined copy or a line, is entered.
//!
//! Only GCC marks such entries. LLVM and Go just say which instructions belong to the region, and its lowest address
//! need not be its entry: blocks are reordered, and unrolling or jump threading leaves several copies of the code under
//! one description. So the entries are worked out from the flow of control.

use std::cell::OnceCell;
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use anyhow::Result;
use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, UsedMemory};

use super::dwarf::{Die, Row};
use super::{Module, Place};

/// The instructions of one function, by address.
pub struct Flow<'a> {
    steps: Vec<Step>,
    entry: Option<usize>,
    rows: &'a [Row],
}

struct Step {
    instruction: Instruction,
    /// The next instruction and the branch's target. Those of an indirect jump are unknown.
    successors: [Option<usize>; 2],
    is_target: bool,
    has_effect: OnceCell<bool>,
}

/// The places of the variables at some address, which tell whose loop was unrolled.
#[derive(Default)]
pub struct Variables {
    /// Those that the region is given.
    pub given: Vec<Place>,
    /// Those that it declares.
    pub own: Vec<Place>,
}

/// What the duplicates of an effect have in common.
#[derive(PartialEq)]
struct Identity {
    position: (u32, u32, u32),
    is_branch: bool,
    /// Zero for an indirect call.
    callee: Option<u64>,
}

impl Module {
    pub(super) fn flow<'a>(&self, function: &Die<'a>) -> Result<Flow<'a>> {
        let mut instructions: Vec<_> =
            function.ranges()?.into_iter().flat_map(|range| self.instructions(range)).collect();
        instructions.sort_by_key(Instruction::ip);
        let index = |address| instructions.binary_search_by_key(&address, Instruction::ip).ok();
        let step = |instruction: &Instruction| {
            let (next, target) = (|| index(instruction.next_ip()), || index(instruction.near_branch_target()));
            let successors = match instruction.flow_control() {
                FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall => [next(), None],
                FlowControl::ConditionalBranch => [next(), target()],
                FlowControl::UnconditionalBranch => [None, target()],
                _ => [None, None],
            };
            Step { instruction: *instruction, successors, is_target: false, has_effect: OnceCell::new() }
        };
        let mut steps: Vec<_> = instructions.iter().map(step).collect();
        for target in steps.iter().filter_map(|step| step.successors[1]).collect::<Vec<_>>() {
            steps[target].is_target = true;
        }
        Ok(Flow { steps, entry: function.entry_address()?.and_then(index), rows: function.info.rows(function.unit)? })
    }
}

impl Flow<'_> {
    fn address(&self, step: usize) -> u64 {
        self.steps[step].instruction.ip()
    }

    fn first_from(&self, address: u64) -> usize {
        self.steps.partition_point(|step| step.instruction.ip() < address)
    }

    fn position(&self, step: usize) -> (u32, u32, u32) {
        let row = self.rows[..self.rows.partition_point(|row| row.address <= self.address(step))].last();
        row.map_or((0, 0, 0), |row| (row.file, row.line, row.column))
    }

    fn is_padding(&self, step: usize) -> bool {
        self.steps[step].instruction.mnemonic() == Mnemonic::Nop
    }

    /// Whether the step decides something, calls something, or changes memory outside the frame.
    fn has_effect(&self, step: usize) -> bool {
        let Step { instruction, successors, has_effect, .. } = &self.steps[step];
        let is_store = |access: &UsedMemory| {
            !matches!(access.access(), OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess)
                && access.base() != iced_x86::Register::RSP
        };
        *has_effect.get_or_init(|| match instruction.flow_control() {
            FlowControl::Next => InstructionInfoFactory::new().info(instruction).used_memory().iter().any(is_store),
            FlowControl::UnconditionalBranch => successors[1].is_none(),
            FlowControl::Return => false,
            _ => true,
        })
    }

    fn identity(&self, step: usize) -> Identity {
        let instruction = &self.steps[step].instruction;
        let flow = instruction.flow_control();
        let calls = matches!(flow, FlowControl::Call | FlowControl::IndirectCall | FlowControl::UnconditionalBranch);
        let callee = calls.then(|| instruction.near_branch_target());
        Identity { position: self.position(step), is_branch: flow == FlowControl::ConditionalBranch, callee }
    }

    /// The steps that control reaches from `starts`, nearest first. It goes no further where `stops` holds.
    fn reached(&self, starts: impl IntoIterator<Item = usize>, stops: impl Fn(usize) -> bool) -> Vec<usize> {
        let (mut seen, mut pending, mut order) =
            (vec![false; self.steps.len()], VecDeque::from_iter(starts), Vec::new());
        while let Some(step) = pending.pop_front() {
            if !std::mem::replace(&mut seen[step], true) {
                order.push(step);
                if !stops(step) {
                    pending.extend(self.steps[step].successors.iter().flatten());
                }
            }
        }
        order
    }

    fn after(&self, step: usize, stops: impl Fn(usize) -> bool) -> Vec<usize> {
        self.reached(self.steps.get(step).into_iter().flat_map(|step| step.successors).flatten(), stops)
    }

    /// The instructions that can follow the one at `address`, up to those where `stops` holds.
    pub fn addresses_after(&self, address: u64, stops: impl Fn(u64) -> bool) -> Vec<u64> {
        self.after(self.first_from(address), |step| stops(self.address(step)))
            .into_iter()
            .map(|step| self.address(step))
            .collect()
    }

    /// The instructions from `address` to the first that has an effect. All run if any does.
    pub fn lead_in(&self, address: u64) -> impl Iterator<Item = &Instruction> {
        let next = |&step: &usize| {
            self.steps[step].successors[0].filter(|&next| !self.steps[next].is_target && !self.has_effect(step))
        };
        let first = Some(self.first_from(address)).filter(|&first| first < self.steps.len());
        std::iter::successors(first, next).map(|step| &self.steps[step].instruction)
    }

    pub fn region(&self, ranges: &[Range<u64>]) -> Region<'_> {
        let steps = ranges.iter().flat_map(|range| self.first_from(range.start)..self.first_from(range.end));
        let mut steps: Vec<_> = steps.filter(|&step| !self.is_padding(step)).collect();
        steps.sort_unstable();
        steps.dedup();
        let effects = steps.iter().copied().filter(|&step| self.has_effect(step)).collect();
        Region { flow: self, steps, effects }
    }
}

pub struct Region<'a> {
    flow: &'a Flow<'a>,
    /// Both in order of address.
    steps: Vec<usize>,
    effects: Vec<usize>,
}

impl Region<'_> {
    fn holds(&self, step: usize) -> bool {
        self.steps.binary_search(&step).is_ok()
    }

    /// What can follow `step` before any other code runs.
    fn stretch_after(&self, step: usize) -> Vec<usize> {
        self.flow.after(step, |next| !self.holds(next) && !self.flow.is_padding(next))
    }

    /// What can follow `step` before other code has an effect, and so can be part of the same execution.
    fn execution_after(&self, step: usize) -> Vec<usize> {
        self.flow.after(step, |next| !self.holds(next) && self.flow.has_effect(next))
    }

    fn loops_at(&self, step: usize) -> bool {
        self.stretch_after(step).contains(&step)
    }

    /// The region's branches to `entry` that go round a loop of its own. Any other ends one execution, or a part that
    /// was moved ahead of it, and starts the next.
    pub fn loops_to(&self, entry: u64) -> Vec<Range<u64>> {
        let instruction = |step: usize| &self.flow.steps[step].instruction;
        let mut back: Vec<_> =
            self.steps.iter().copied().filter(|&it| instruction(it).near_branch_target() == entry).collect();
        if !back.is_empty() {
            let start = self.flow.first_from(entry);
            let stretch = self.stretch_after(start);
            let has_table = stretch.iter().any(|&step| instruction(step).flow_control() == FlowControl::IndirectBranch);
            back.retain(|step| has_table || *step == start || stretch.contains(step));
        }
        back.into_iter().map(|step| instruction(step).ip()..instruction(step).next_ip()).collect()
    }

    /// The addresses of which each execution of the region passes one. Optimisers move plain computation freely, even
    /// out of loops, but keep effects in place; so an execution is recognised by its first effect.
    pub fn entries(&self, variables: impl Fn(u64) -> Result<Variables>) -> Result<Vec<u64>> {
        let mut firsts = self.first_reached(&self.effects);
        let entries = match firsts.first() {
            Some(&first) if !self.loops_at(first) => {
                let twins = self.effects.iter().filter(|&&it| self.flow.identity(it) == self.flow.identity(first));
                for &twin in twins {
                    if !firsts.contains(&twin) && self.starts_anew(twin, &firsts, &variables)? {
                        firsts.push(twin);
                    }
                }
                firsts.iter().map(|&effect| self.lead_up_to(effect, firsts.len() > 1)).collect()
            }
            Some(&first) => self.first_reached(&self.leading_to(first)),
            None => self.first_reached(&self.steps),
        };
        Ok(entries.into_iter().map(|step| self.flow.address(step)).collect())
    }

    /// The steps from which `goal` is reached without leaving the region.
    fn leading_to(&self, goal: usize) -> Vec<usize> {
        let mut leading = BTreeSet::from([goal]);
        loop {
            let known = leading.len();
            for &step in self.steps.iter().rev() {
                let mut next = self.flow.steps[step].successors.into_iter().flatten();
                let unpadded = |step| (step..self.flow.steps.len()).find(|&step| !self.flow.is_padding(step));
                if next.any(|next| unpadded(next).is_some_and(|next| leading.contains(&next))) {
                    leading.insert(step);
                }
            }
            if leading.len() == known {
                return leading.into_iter().collect();
            }
        }
    }

    /// Those of `steps` that come first on some path from the function's entry, less those that another leads to.
    fn first_reached(&self, steps: &[usize]) -> Vec<usize> {
        let is_one = |step: usize| steps.binary_search(&step).is_ok();
        let span = steps.first().zip(steps.last()).map_or(0..0, |(first, last)| first + 1..last + 1);
        let mut firsts = Vec::new();
        if self.flow.steps[span].iter().any(|step| step.is_target) {
            let mut candidates = self.flow.reached(self.flow.entry, is_one);
            candidates.retain(|&step| is_one(step));
            while let Some(&first) = candidates.first() {
                let later = self.execution_after(first);
                candidates.retain(|step| *step != first && !later.contains(step));
                firsts.retain(|step| !later.contains(step));
                firsts.push(first);
            }
        }
        // Straight code needs no search, and the search does not find code behind a jump table.
        if firsts.is_empty() { steps.iter().take(1).copied().collect() } else { firsts }
    }

    /// Whether `twin`, which looks like the region's first effect, starts an execution of its own. If not, it is
    /// another instruction of the same statement, or another turn of a loop within the region.
    fn starts_anew(&self, twin: usize, firsts: &[usize], variables: impl Fn(u64) -> Result<Variables>) -> Result<bool> {
        let flow = self.flow;
        // Without columns, as in Go, all the effects of a line look alike.
        if flow.position(twin).2 == 0 || self.loops_at(twin) {
            return Ok(false);
        }
        let Some(&earlier) = firsts.iter().rfind(|&&first| self.execution_after(first).contains(&twin)) else {
            return Ok(true);
        };
        let is_latch =
            |&step: &usize| flow.steps[step].successors[1].is_some_and(|to| to <= step) && self.loops_at(step);
        if self.steps.iter().any(is_latch) || self.is_repeated_by_macro(twin) {
            return Ok(false);
        }
        let (one, other) = (variables(flow.address(earlier))?, variables(flow.address(twin))?);
        let counts =
            |(a, b): (&Place, &Place)| a != b && a.is_complete() && b.is_complete() && a.registers() == b.registers();
        if one.own.iter().zip(&other.own).any(counts) && !one.given.iter().zip(&other.given).any(counts) {
            return Ok(false);
        }
        let differs = |(a, b): (&Place, &Place)| a != b && a.is_complete() && b.is_complete();
        let goes_on = |step: usize| flow.has_effect(step) && flow.position(step) != flow.position(twin);
        Ok(one.given.iter().zip(&other.given).any(differs)
            || flow.identity(twin).callee.is_some()
            || !flow.after(earlier, goes_on).contains(&twin))
    }

    /// All the statements of a macro have one position. If another kind of effect there is rarer than `effect`, the
    /// macro itself has several like it.
    fn is_repeated_by_macro(&self, effect: usize) -> bool {
        let own = self.flow.identity(effect);
        let kinds: Vec<_> =
            self.effects.iter().map(|&it| self.flow.identity(it)).filter(|it| it.position == own.position).collect();
        let count = |kind: &Identity| kinds.iter().filter(|other| *other == kind).count();
        let own = count(&own);
        kinds.iter().any(|kind| count(kind) < own)
    }

    /// The region's first step in the straight code that ends at `effect`. Where the region is `repeated`, a later line
    /// before it is the end of the previous execution.
    fn lead_up_to(&self, effect: usize, repeated: bool) -> usize {
        let flow = self.flow;
        let is_joined = |&step: &usize| {
            !flow.steps[step + 1].is_target
                && flow.steps[step].successors[0].is_some()
                && !flow.has_effect(step)
                && (!repeated || self.holds(step) && flow.position(step).1 <= flow.position(step + 1).1)
        };
        (0..effect).rev().take_while(is_joined).filter(|&step| self.holds(step)).last().unwrap_or(effect)
    }
}
