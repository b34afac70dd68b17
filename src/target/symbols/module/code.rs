//! Reads machine code, for the questions that debug information leaves open.

use std::collections::HashSet;
use std::ops::Range;

use super::Module;
use crate::base::address::FileAddress;
use crate::target::arch::register::RAX;
use crate::target::arch::{Access, AccessFinder, ControlFlow, Instruction, Register, branches, decode};
use crate::target::symbols::Extent;
use crate::target::symbols::elf::symbol_table;
use crate::target::symbols::elf::symbol_table::Callee;

/// The most instructions that are visited in the search for a later read of a register's value.
const SEARCH_LIMIT: usize = 2000;

/// The functions of the C and C++ libraries that compilers know not to return.
const NEVER_RETURNING: [&str; 14] = [
    "abort",
    "exit",
    "_exit",
    "longjmp",
    "_longjmp",
    "siglongjmp",
    "__longjmp_chk",
    "pthread_exit",
    "__assert_fail",
    "__stack_chk_fail",
    "__cxa_throw",
    "__cxa_rethrow",
    "_Unwind_Resume",
    "_ZSt9terminatev",
];

/// What the machine code from some address on does with the value that is in a register there, as in a liveness
/// analysis. The variants are in order of increasing evidence that the value is live.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RegisterUse {
    /// The value is overwritten before anything could use it.
    Ignored,
    /// The value is still in the register at a call, and so may be an argument.
    ReachesCall,
    /// The value is still in the register when the function returns, and so may be its result.
    ReachesReturn,
    Read,
}

impl Module {
    /// Decodes the instructions that start in `range`, up to the first invalid one.
    pub(in crate::target::symbols) fn instructions(
        &self,
        range: Range<FileAddress>,
    ) -> impl Iterator<Item = Instruction> {
        let all = decode(self.bytes(range.start).unwrap_or_default(), range.start);
        all.take_while(move |instruction| instruction.address() < range.end && !instruction.is_invalid())
    }

    pub(in crate::target::symbols) fn instruction_at(&self, address: FileAddress) -> Option<Instruction> {
        self.instructions(address..FileAddress::MAX).next()
    }

    /// The function that a call or a jump leads to, be it directly, through the PLT or through the GOT.
    fn callee(&self, branch: &Instruction) -> Option<Callee> {
        let stub = branch.target().and_then(|target| self.stub_at(target));
        let stub_jump = stub.and_then(|stub| self.instructions(stub.range.clone()).last());
        match stub_jump.as_ref().unwrap_or(branch).relative_address() {
            Some(slot) => self.got_slots.get_or_init(|| symbol_table::slots(&self.elf)).get(&slot).cloned(),
            None => branch.target().map(Callee::Address),
        }
    }

    /// The symbol names, still mangled, of the function that a call or a jump leads to. There are several if it has
    /// aliases.
    pub(in crate::target::symbols) fn callee_symbols(&self, branch: &Instruction) -> Vec<String> {
        match self.callee(branch) {
            Some(Callee::Symbol(name)) => vec![name],
            Some(Callee::Address(entry)) => self.table().functions_at(entry).map(|it| it.name().to_owned()).collect(),
            None => Vec::new(),
        }
    }

    /// Whether `call` is known not to return: it calls a function such as `abort`, or one whose code has no way out.
    pub(in crate::target::symbols) fn never_returns(&self, call: &Instruction) -> bool {
        match self.callee(call) {
            Some(Callee::Symbol(name)) => {
                NEVER_RETURNING.contains(&name.as_str()) || name.starts_with("_ZSt") && name.contains("__throw_")
            }
            Some(Callee::Address(entry)) => self.extent(entry).is_some_and(|Extent { range, .. }| {
                self.instructions(range.clone()).all(|it| match it.control_flow() {
                    ControlFlow::Return | ControlFlow::IndirectJump => false,
                    ControlFlow::ConditionalJump | ControlFlow::Jump => {
                        it.target().is_some_and(|target| range.contains(&target))
                    }
                    _ => true,
                })
            }),
            None => false,
        }
    }

    /// The bytes of the file in `range`, or as many of them as its segment has.
    pub(in crate::target::symbols) fn bytes_in(&self, range: &Range<FileAddress>) -> &[u8] {
        let bytes = self.bytes(range.start).unwrap_or_default();
        bytes.get(..(range.end - range.start) as usize).unwrap_or(bytes)
    }

    /// The addresses of whatever looks like a `call` or a long `jmp` to `target`. They are found without decoding, so
    /// some may be in the middle of another instruction.
    pub(in crate::target::symbols) fn long_branches_to(
        &self,
        target: FileAddress,
    ) -> impl Iterator<Item = FileAddress> {
        let all = self.long_branches.get_or_init(|| {
            let span = self.span();
            let mut all = Vec::new();
            for section in self.elf.code() {
                let found = branches::long_branches(self.bytes_in(&section), section.start);
                all.extend(found.filter(|branch| span.contains(&branch.target)));
            }
            all.sort_unstable();
            all
        });
        let first = all.partition_point(|branch| branch.target < target);
        all[first..].iter().take_while(move |branch| branch.target == target).map(|branch| branch.source)
    }

    /// The direct calls and jumps to `entry` from other functions.
    pub(in crate::target::symbols) fn callers(&self, entry: FileAddress) -> impl Iterator<Item = Instruction> {
        let is_short_jump = |&address: &FileAddress| self.bytes(address).is_some_and(branches::starts_with_short_jump);
        let candidates = self
            .long_branches_to(entry)
            .chain(FileAddress::each_in(branches::short_jump_sources(entry)).filter(is_short_jump));
        candidates.filter_map(|address| self.instruction_at(address)).filter(move |branch| {
            branch.target() == Some(entry)
                && self.extent(branch.address()).is_some_and(|extent| extent.range.start != entry)
        })
    }

    /// A liveness analysis for one register. Follows every path from the address `start`, without entering calls, and
    /// returns the strongest evidence that the value in `register` is used: at best it is read, and at worst it is
    /// overwritten unused.
    pub(in crate::target::symbols) fn use_of(&self, register: Register, start: FileAddress) -> RegisterUse {
        let mut pending = vec![start];
        let mut seen = HashSet::new();
        let mut strongest = RegisterUse::Ignored;
        let mut finder = AccessFinder::new();
        while let Some(address) = pending.pop().filter(|_| seen.len() < SEARCH_LIMIT) {
            let Some(instruction) = self.instruction_at(address).filter(|_| seen.insert(address)) else { continue };
            let used = finder.registers(&instruction).filter(|&(used, _)| used == register);
            let accesses: Vec<_> = used.map(|(_, access)| access).collect();
            if accesses
                .iter()
                .any(|access| matches!(access, Access::Read | Access::ConditionalRead | Access::ReadWrite))
            {
                // Compilers emit `push rax` merely to align the stack, so that is no evidence that the value in rax is
                // used.
                if register != RAX || !instruction.is_alignment_push() {
                    return RegisterUse::Read;
                }
            } else if accesses.contains(&Access::Write) {
                continue;
            }
            match instruction.control_flow() {
                ControlFlow::Next => pending.push(instruction.end()),
                ControlFlow::ConditionalJump => {
                    pending.extend(instruction.target());
                    pending.push(instruction.end());
                }
                ControlFlow::Jump => pending.extend(instruction.target()),
                ControlFlow::Call | ControlFlow::IndirectCall => strongest = strongest.max(RegisterUse::ReachesCall),
                ControlFlow::Return => strongest = strongest.max(RegisterUse::ReachesReturn),
                _ => {}
            }
        }
        strongest
    }
}
