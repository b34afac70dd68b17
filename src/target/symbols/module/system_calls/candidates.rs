//! Decides whether two bytes that spell a system call are one.
//!
//! They may also be part of a longer instruction, or of a table that assembly code keeps among its instructions. A probe
//! on either would damage the program. So they count only if a linear sweep reaches them from a place that is surely an
//! instruction, or over so many plausible instructions that data would not have passed for them.

use std::ops::Range;

use super::super::Module;
use super::super::gaps::split_gap;
use crate::base::address::FileAddress;
use crate::target::arch::system_call::NUMBER;
use crate::target::arch::{ControlFlow, Instruction, Operand, decode};

/// The number of plausible instructions in a row that are taken for code: within a function, and outside any.
const CONVINCING_IN_FUNCTION: usize = 64;
const CONVINCING_IN_GAP: usize = 256;
/// How many bytes before a system call are searched for the instruction that loads its number.
const SET_UP_REACH: u64 = 48;
/// All system calls have numbers below this.
const NUMBER_LIMIT: u64 = 1024;

pub enum Candidate {
    /// The bytes are the opcode of `instruction`, in the function or the piece of one that has the range `code`.
    Call {
        instruction: Instruction,
        code: Range<FileAddress>,
    },
    /// The bytes are in nothing that is known to be code, but they look as if they could run.
    Doubtful,
    NoCall,
}

/// Classifies the candidates of one section. They should come in order of address, so that each function is decoded
/// once.
pub struct Classifier<'a> {
    module: &'a Module,
    section: Range<FileAddress>,
    /// The function, or the gap between functions, that was decoded last.
    region: Range<FileAddress>,
    instructions: Vec<Instruction>,
    /// The indices of those `instructions` that are not plausible.
    implausible: Vec<usize>,
    /// The probable functions in the run of plausible instructions that was divided last.
    pieces: Vec<Range<FileAddress>>,
}

impl<'a> Classifier<'a> {
    pub fn new(module: &'a Module, section: Range<FileAddress>) -> Self {
        let region = Range::default();
        Classifier { module, section, region, instructions: Vec::new(), implausible: Vec::new(), pieces: Vec::new() }
    }

    pub fn classify(&mut self, address: FileAddress) -> Candidate {
        let function = self.module.extent(address).map(|extent| extent.range);
        let region = function.clone().unwrap_or_else(|| self.gap_around(address));
        if region != self.region {
            self.instructions = decode(self.module.bytes_in(&region), region.start).collect();
            self.implausible =
                (0..self.instructions.len()).filter(|&it| !self.instructions[it].is_plausible()).collect();
            self.region = region;
        }
        let index = self.instructions.partition_point(|instruction| instruction.end() <= address);
        let run = self.plausible_run(index);
        let code = match function {
            _ if !run.contains(&index) => None,
            Some(function) => (run.start == 0 || index - run.start >= CONVINCING_IN_FUNCTION).then_some(function),
            None => self.piece_around(address, run),
        };
        match (code, self.instructions.get(index).copied()) {
            (Some(code), Some(instruction)) if instruction.is_system_call() || instruction.is_32_bit_system_call() => {
                Candidate::Call { instruction, code }
            }
            (None, _) if self.could_run(address) => Candidate::Doubtful,
            _ => Candidate::NoCall,
        }
    }

    /// The addresses around `address` that neither a symbol nor an unwind entry covers.
    fn gap_around(&self, address: FileAddress) -> Range<FileAddress> {
        let between_entries = self.module.eh_frame().and_then(|table| table.gap_around(address));
        let bounds = between_entries.into_iter().chain([self.module.table().function_or_gap_around(address)]);
        bounds.fold(self.section.clone(), |gap, other| gap.start.max(other.start)..gap.end.min(other.end))
    }

    /// The indices of the plausible instructions around the one at `index`. They end before it if it is not plausible.
    fn plausible_run(&self, index: usize) -> Range<usize> {
        let (before, after) = self.implausible.split_at(self.implausible.partition_point(|&other| other < index));
        before.last().map_or(0, |last| last + 1)..after.first().copied().unwrap_or(self.instructions.len())
    }

    /// The probable function around `address`, which is in a `run` of plausible instructions in a gap. `None` if the run
    /// may be data.
    fn piece_around(&mut self, address: FileAddress, run: Range<usize>) -> Option<Range<FileAddress>> {
        if !self.pieces.iter().any(|piece| piece.contains(&address)) {
            let addresses = self.instructions[run.start].address()..self.instructions[run.end - 1].end();
            self.pieces = split_gap(self.module, addresses);
        }
        let piece = self.pieces.iter().find(|piece| piece.contains(&address))?;
        (run.len() >= CONVINCING_IN_GAP || self.is_entered(piece.start)).then(|| piece.clone())
    }

    /// Whether something shows that `address` is run. glibc ends the unwind entry of `clone3` just before its system
    /// call, so the function before counts too.
    fn is_entered(&self, address: FileAddress) -> bool {
        let module = self.module;
        address == module.entry()
            || module.table().functions_at(address).next().is_some()
            || falls_into(module, address).is_some()
            || module.long_branches_to(address).next().is_some()
    }

    /// Whether the bytes around `address` can be decoded as those of a real system call are: a `ret` follows, or
    /// instructions that load a number lead to it.
    fn could_run(&self, address: FileAddress) -> bool {
        let loads_number = |start| {
            let first = self.module.instruction_at(start).and_then(|first| first.value_given_to(NUMBER));
            let mut path = decode(self.module.bytes_in(&(start..address)), start);
            matches!(first, Some(Operand::Register(_) | Operand::Constant(..NUMBER_LIMIT)))
                && path.all(|instruction| instruction.is_plausible())
        };
        let earliest = address.saturating_sub(SET_UP_REACH).max(self.section.start);
        self.module.instructions(address..self.section.end).nth(1).is_some_and(|next| next.is_return())
            || FileAddress::each_in(earliest..address).any(loads_number)
    }
}

/// The function that ends at `address` and goes on into it, if there is one.
pub fn falls_into(module: &Module, address: FileAddress) -> Option<Range<FileAddress>> {
    let before = module.extent(address - 1)?.range;
    let last = module.instructions(before.clone()).last()?;
    let goes_on = matches!(last.control_flow(), ControlFlow::Next | ControlFlow::ConditionalJump);
    (last.end() == address && goes_on && !last.is_filler() && !last.is_halt()).then_some(before)
}
