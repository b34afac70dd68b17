//! Reads machine code, for the questions that debug information leaves open.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind};

use super::elf::number;
use super::table::{self, Callee};
use super::term::XMM0;
use super::{Extent, Module, Register};

/// How many instructions are followed to see whether a register is read.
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

const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
const SHORT_JUMP: u8 = 0xeb;

/// What the code from some address on does with the value in a register. The variants are in order of strength.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    Ignored,
    /// It is still there at a call.
    ReachesCall,
    /// It is still there when the function returns.
    ReachesReturn,
    Read,
}

/// DWARF's number for the register that `register` is a part of.
pub fn dwarf_number(register: iced_x86::Register) -> Option<Register> {
    const GENERAL: [Register; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    let full = register.full_register();
    if full.is_zmm() { Some(XMM0 + full.number() as Register) } else { full.is_gpr64().then(|| GENERAL[full.number()]) }
}

impl Module {
    pub(super) fn instructions(&self, range: Range<u64>) -> impl Iterator<Item = Instruction> {
        let decoder =
            Decoder::with_ip(64, self.bytes(range.start).unwrap_or_default(), range.start, DecoderOptions::NONE);
        decoder.into_iter().take_while(move |instruction| instruction.ip() < range.end && !instruction.is_invalid())
    }

    pub(super) fn instruction_at(&self, address: u64) -> Option<Instruction> {
        self.instructions(address..u64::MAX).next()
    }

    /// What a call or a jump leads to, be it directly, through the PLT or through the GOT.
    fn callee(&self, branch: &Instruction) -> Option<Callee> {
        let target = branch.near_branch_target();
        let stub = self.stub_at(target).and_then(|stub| self.instructions(stub.range.clone()).last());
        let jump = stub.as_ref().unwrap_or(branch);
        if jump.is_ip_rel_memory_operand() {
            return self.slots.get_or_init(|| table::slots(&self.elf)).get(&jump.ip_rel_memory_address()).cloned();
        }
        (target != 0).then_some(Callee::Address(target))
    }

    pub(super) fn callee_symbols(&self, branch: &Instruction) -> Vec<String> {
        match self.callee(branch) {
            Some(Callee::Symbol(name)) => vec![name],
            Some(Callee::Address(entry)) => self.table().functions_at(entry).map(|it| it.name().to_owned()).collect(),
            None => Vec::new(),
        }
    }

    /// Whether a call is known not to come back.
    pub(super) fn never_returns(&self, call: &Instruction) -> bool {
        match self.callee(call) {
            Some(Callee::Symbol(name)) => {
                NEVER_RETURNING.contains(&name.as_str()) || name.starts_with("_ZSt") && name.contains("__throw_")
            }
            Some(Callee::Address(entry)) => self.extent(entry).is_some_and(|Extent { range, .. }| {
                self.instructions(range.clone()).all(|it| match it.flow_control() {
                    FlowControl::Return | FlowControl::IndirectBranch => false,
                    FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch => {
                        range.contains(&it.near_branch_target())
                    }
                    _ => true,
                })
            }),
            None => false,
        }
    }

    /// The target and the address of whatever looks like a `call` or a long `jmp`, found without decoding.
    pub(super) fn long_branches(&self) -> &[(u64, u64)] {
        self.long_branches.get_or_init(|| {
            let (mut branches, span) = (Vec::new(), self.span());
            for section in self.elf.code() {
                let bytes = self.bytes(section.start).unwrap_or_default();
                let bytes = bytes.get(..(section.end - section.start) as usize).unwrap_or(bytes);
                branches.extend(memchr::memchr2_iter(CALL, JUMP, bytes).filter_map(|at| {
                    let (address, distance) = (section.start + at as u64, number(bytes, at + 1, 4)? as i32);
                    let target = address.wrapping_add(5).wrapping_add_signed(distance.into());
                    span.contains(&target).then_some((target, address))
                }));
            }
            branches.sort_unstable();
            branches
        })
    }

    /// The direct calls and jumps to `entry` from other functions.
    pub(super) fn callers(&self, entry: u64) -> impl Iterator<Item = Instruction> {
        let branches = self.long_branches();
        let long =
            branches[branches.partition_point(|&(to, _)| to < entry)..].iter().take_while(move |(to, _)| *to == entry);
        let long = long.map(|(_, from)| *from);
        let near = entry.saturating_sub(129)..entry.saturating_add(127);
        let short = near.filter(|&address| self.bytes(address).is_some_and(|bytes| bytes[0] == SHORT_JUMP));
        long.chain(short).filter_map(|address| self.instruction_at(address)).filter(move |branch| {
            branch.near_branch_target() == entry
                && self.extent(branch.ip()).is_some_and(|extent| extent.range.start != entry)
        })
    }

    /// What the straight code at `entry` copies from the caller's registers into the frame: for each slot, as a
    /// register and an offset from it, the size and the register that it came from.
    pub(super) fn spills(&self, entry: u64) -> BTreeMap<(Register, i64), (u64, Register)> {
        let mut origins: HashMap<_, _> = (0..XMM0 + 16).map(|register| (register, (8, register))).collect();
        let (mut spills, mut slots, mut factory) = (BTreeMap::new(), HashMap::new(), InstructionInfoFactory::new());
        for instruction in self.instructions(entry..u64::MAX).take_while(|it| it.flow_control() == FlowControl::Next) {
            let register = |operand| dwarf_number(instruction.op_register(operand));
            let base = dwarf_number(instruction.memory_base())
                .filter(|_| instruction.memory_index() == iced_x86::Register::None);
            let slot = base.map(|base| (base, instruction.memory_displacement64() as i64));
            let size = |operand| match instruction.op_kind(operand) {
                OpKind::Memory => instruction.memory_size().size() as u64,
                _ => instruction.op_register(operand).size() as u64,
            };
            let source = match instruction.mnemonic() {
                Mnemonic::Mov | Mnemonic::Movss | Mnemonic::Movsd | Mnemonic::Movaps => match instruction.op1_kind() {
                    OpKind::Memory => slot.and_then(|slot| slots.get(&slot).copied().flatten()),
                    _ => register(1).and_then(|register| origins.get(&register).copied()),
                },
                // A `bool` is masked on its way.
                Mnemonic::And if instruction.try_immediate(1).is_ok_and(|mask| mask == 1) => {
                    register(0).and_then(|register| origins.get(&register).copied())
                }
                _ => None,
            };
            let source = source.map(|(known, origin): (u64, _)| (known.min(size(0)), origin));
            for used in factory.info(&instruction).used_registers().iter().filter(|it| it.access() != OpAccess::Read) {
                dwarf_number(used.register()).and_then(|register| origins.remove(&register));
            }
            match (instruction.op0_kind(), slot) {
                (OpKind::Register, _) => origins.extend(register(0).zip(source)),
                // Only a slot's first value can be a parameter's.
                (OpKind::Memory, Some(slot)) if slots.insert(slot, source).is_none() => {
                    spills.extend(Some(slot).zip(source))
                }
                _ => {}
            }
        }
        spills
    }

    /// The strongest use of `register` on any path from `start`.
    pub(super) fn use_of(&self, register: Register, start: u64) -> Use {
        let (mut pending, mut seen, mut strongest) = (vec![start], HashSet::new(), Use::Ignored);
        let mut factory = InstructionInfoFactory::new();
        while let Some(address) = pending.pop().filter(|_| seen.len() < SEARCH_LIMIT) {
            let Some(instruction) = self.instruction_at(address).filter(|_| seen.insert(address)) else { continue };
            let used = factory.info(&instruction).used_registers().iter();
            let accesses: Vec<_> =
                used.filter(|used| dwarf_number(used.register()) == Some(register)).map(|used| used.access()).collect();
            if accesses.iter().any(|access| matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite))
            {
                // Compilers push a dead rax to align the stack.
                if instruction.code() != iced_x86::Code::Push_r64 || register != super::term::RAX {
                    return Use::Read;
                }
            } else if accesses.contains(&OpAccess::Write) {
                continue;
            }
            match instruction.flow_control() {
                FlowControl::Next => pending.push(instruction.next_ip()),
                FlowControl::ConditionalBranch => {
                    pending.extend([instruction.near_branch_target(), instruction.next_ip()])
                }
                FlowControl::UnconditionalBranch => pending.push(instruction.near_branch_target()),
                FlowControl::Call | FlowControl::IndirectCall => strongest = strongest.max(Use::ReachesCall),
                FlowControl::Return => strongest = strongest.max(Use::ReachesReturn),
                _ => {}
            }
        }
        strongest
    }
}
