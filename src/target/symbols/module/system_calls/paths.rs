//! Follows the code backwards from a system call, to the instructions before it and to those that load its number.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;

use super::super::Module;
use super::candidates::falls_into;
use crate::base::address::FileAddress;
use crate::target::arch::branches::JumpTable;
use crate::target::arch::register::CALLEE_SAVED;
use crate::target::arch::system_call::{CLOBBERED, NUMBER};
use crate::target::arch::{AccessFinder, ControlFlow, Instruction, Operand, Register};
use crate::target::symbols::ExtentKind;

/// The edges of the control-flow graph of a function, and of the code that may jump into it, such as its cold part.
pub struct Paths<'a> {
    module: &'a Module,
    /// For the address of each instruction, the instructions that can run just before it.
    sources: HashMap<FileAddress, Vec<Instruction>>,
    /// The addresses at which functions start.
    entries: HashSet<FileAddress>,
    /// Whether the code is known to be one function. Otherwise it may hold others that are called through pointers.
    is_described: bool,
}

impl<'a> Paths<'a> {
    pub fn around(module: &'a Module, code: &Range<FileAddress>) -> Self {
        let is_described = module.described_extent(code.start).is_some();
        let mut paths = Paths { module, sources: HashMap::new(), entries: HashSet::new(), is_described };
        let jumps = module.instructions(code.clone()).filter(|instruction| !instruction.is_any_call());
        let exits = jumps.filter_map(|jump| jump.target()).filter(|target| !code.contains(target));
        let neighbours = exits.filter_map(|target| Some(module.extent(target)?.range));
        let all = neighbours.chain(falls_into(module, code.start)).chain([code.clone()]);
        for (start, end) in all.map(|range| (range.start, range.end)).collect::<BTreeMap<_, _>>() {
            paths.add(start..end);
        }
        paths
    }

    fn add(&mut self, code: Range<FileAddress>) {
        let module = self.module;
        let is_entry = match module.extent(code.start) {
            Some(extent) => extent.kind != ExtentKind::Fragment,
            None => falls_into(module, code.start).is_none(),
        };
        self.entries.extend(is_entry.then_some(code.start));
        let instructions: Vec<_> = module.instructions(code.clone()).collect();
        for (index, instruction) in instructions.iter().enumerate() {
            if module.table().functions_at(instruction.address()).next().is_some() {
                self.entries.insert(instruction.address());
            }
            let successors = match instruction.control_flow() {
                _ if instruction.is_halt() => Vec::new(),
                ControlFlow::Next | ControlFlow::Call | ControlFlow::IndirectCall => vec![instruction.end()],
                ControlFlow::Jump => Vec::from_iter(instruction.target()),
                ControlFlow::ConditionalJump => instruction.target().into_iter().chain([instruction.end()]).collect(),
                ControlFlow::IndirectJump => JumpTable::find(&instructions, index).map_or_else(Vec::new, |table| {
                    let targets = table.targets(module.bytes(table.address).unwrap_or_default());
                    targets.take_while(|&target| code.contains(&target) || module.extent(target).is_some()).collect()
                }),
                ControlFlow::Return => Vec::new(),
                // A program goes on after its own `int3` or `int 0x80`, but not after the `int3` of padding.
                ControlFlow::Other => Vec::from_iter((!instruction.is_filler()).then(|| instruction.end())),
            };
            for successor in BTreeSet::from_iter(successors) {
                self.sources.entry(successor).or_default().push(*instruction);
            }
        }
    }

    /// The instructions that can run just before the one at `address`, or `None` if some of them are not known.
    fn sources_of(&self, address: FileAddress) -> Option<&[Instruction]> {
        self.sources.get(&address).filter(|_| !self.entries.contains(&address)).map(Vec::as_slice)
    }

    /// The addresses of the instructions that lead to the one at `address`, if each is a direct jump or falls through,
    /// so that a probe on it can tell that it does.
    pub fn predecessors_of(&self, address: FileAddress) -> Option<Vec<FileAddress>> {
        let is_plain = |source: &Instruction| {
            source.is_straight() && !source.is_branch_marker() || source.is_direct_jump() || source.is_jump_on_flags()
        };
        self.sources_of(address)?.iter().map(|source| is_plain(source).then(|| source.address())).collect()
    }

    /// The numbers with which the system call at `address` can be reached, or `None` if some path brings no constant.
    pub fn numbers_at(&self, address: FileAddress) -> Option<BTreeSet<u32>> {
        let mut finder = AccessFinder::new();
        let mut numbers = BTreeSet::new();
        let mut seen = HashSet::new();
        let mut pending = vec![(address, NUMBER)];
        while let Some((address, register)) = pending.pop() {
            if !seen.insert((address, register)) {
                continue;
            }
            let sources = self.sources_of(address)?;
            let is_fallen_into = sources.iter().any(|source| source.end() == address && !self.is_padding(source));
            if !self.is_described && !is_fallen_into && register != NUMBER {
                return None;
            }
            for source in sources.iter().filter(|source| !self.is_padding(source)) {
                match source.value_given_to(register) {
                    Some(Operand::Constant(number)) => _ = numbers.insert(number as u32),
                    Some(Operand::Register(copied)) => pending.push((source.address(), copied)),
                    _ if self.may_change(source, register, &mut finder) => return None,
                    _ => pending.push((source.address(), register)),
                }
            }
        }
        (!numbers.is_empty()).then_some(numbers)
    }

    /// Whether `instruction` is a `nop` that nothing leads to.
    fn is_padding(&self, instruction: &Instruction) -> bool {
        let address = instruction.address();
        instruction.is_nop() && !self.entries.contains(&address) && !self.sources.contains_key(&address)
    }

    fn may_change(&self, instruction: &Instruction, register: Register, finder: &mut AccessFinder) -> bool {
        match instruction.control_flow() {
            _ if instruction.is_system_call() => CLOBBERED.contains(&register),
            // No register survives a call in Go.
            ControlFlow::Call | ControlFlow::IndirectCall => self.module.is_go() || !CALLEE_SAVED.contains(&register),
            ControlFlow::Other => true,
            _ => finder.registers(instruction).any(|(used, access)| used == register && access.may_write()),
        }
    }
}
