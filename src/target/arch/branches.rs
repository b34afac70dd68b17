//! Finds where branches lead without running them: through jump tables, and by searching raw bytes.
//!
//! Decoding all of a large module is slow. So the searches look for bytes that could be a branch, and may report
//! bytes in the middle of another instruction. The caller decodes the few candidates that matter.

use std::ops::Range;

use iced_x86::{Mnemonic, Register};

use super::Instruction;
use crate::base::address::FileAddress;

const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
const SHORT_JUMP: u8 = 0xeb;

/// The size of a function that is only `endbr64` and a jump.
pub const LONE_JUMP_SIZE: u64 = 9;

/// A direct call or jump. Branches sort by their target.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Branch {
    pub target: FileAddress,
    pub source: FileAddress,
}

/// Whatever looks like a `call` or a `jmp` with a 32-bit distance in `code`, which starts at `address`.
pub fn long_branches(code: &[u8], address: FileAddress) -> impl Iterator<Item = Branch> {
    memchr::memchr2_iter(CALL, JUMP, code).filter_map(move |at| {
        let source = address + at as u64;
        let distance = i32::from_le_bytes(*code.get(at + 1..)?.first_chunk()?);
        Some(Branch { target: (source + 5).offset_by(distance.into()), source })
    })
}

/// The addresses from which a jump with an 8-bit distance can reach `target`.
pub fn short_jump_sources(target: FileAddress) -> Range<FileAddress> {
    target.saturating_sub(129)..target.saturating_add(127)
}

/// Whether `code` starts with the opcode of a `jmp` with an 8-bit distance.
pub fn starts_with_short_jump(code: &[u8]) -> bool {
    code.first() == Some(&SHORT_JUMP)
}

/// The addresses in `code` whose bytes could encode `target`, as a distance of 8 or 32 bits or, in code that is not
/// position-independent (`is_fixed`), as an absolute address. `code` starts at `start`.
pub fn possible_references(
    code: &[u8],
    start: FileAddress,
    target: FileAddress,
    is_fixed: bool,
) -> impl Iterator<Item = FileAddress> {
    start.upwards().zip(code.array_windows::<4>()).filter_map(move |(address, &bytes)| {
        let distance = (target - address) as i64;
        let is_candidate = i64::from(i32::from_le_bytes(bytes)) + 4 == distance
            || i64::from(bytes[0].cast_signed()) + 1 == distance
            || is_fixed && u64::from(u32::from_le_bytes(bytes)) == target.get();
        is_candidate.then_some(address)
    })
}

/// Whether `instruction` has `address` as an operand: relative to rip or, in code that is not position-independent
/// (`is_fixed`), as a constant.
pub fn has_address_operand(instruction: &Instruction, address: FileAddress, is_fixed: bool) -> bool {
    let is_constant = |operand| instruction.0.try_immediate(operand).ok() == Some(address.get());
    instruction.relative_address() == Some(address) || is_fixed && (0..2).any(is_constant)
}

/// The table through which a `switch` jumps. It holds addresses or, in position-independent code, offsets from its
/// own start.
pub struct JumpTable {
    pub address: FileAddress,
    entry_size: usize,
    /// An upper bound on the jump table's size in bytes. The table must end before the next higher address that any
    /// instruction of its function refers to.
    largest_size: u64,
}

impl JumpTable {
    /// Recognises the table of the indirect jump `function[jump]`. `function` has all the instructions of a function,
    /// in order of address.
    pub fn find(function: &[Instruction], jump: usize) -> Option<JumpTable> {
        /// How many instructions, counting back from an indirect jump, are searched for the load from its jump table.
        const REACH: usize = 8;
        let mut nearby = function[..=jump].iter().rev().take(REACH).map(|instruction| &instruction.0);
        let load = nearby.find(|it| it.memory_index_scale() >= 4 && it.mnemonic() != Mnemonic::Lea)?;
        let (address, entry_size) = if load.memory_base() == Register::None {
            (FileAddress::new(load.memory_displacement64()), 8)
        } else {
            // Search backwards from the jump for the instruction that loads the jump table's address, and then
            // forwards: it may have been hoisted out of a loop, into code that is laid out after the jump.
            let all = function[..jump].iter().rev().chain(&function[jump..]);
            let mut setting_base = all.filter(|it| it.0.op0_register() == load.memory_base());
            (setting_base.find_map(Instruction::taken_address)?, load.memory_index_scale() as usize)
        };
        let fixed = function.iter().filter(|it| matches!(it.0.memory_base(), Register::None | Register::RIP));
        let end = fixed.map(|it| FileAddress::new(it.0.memory_displacement64())).filter(|&other| other > address).min();
        Some(JumpTable { address, entry_size, largest_size: end.unwrap_or(FileAddress::MAX) - address })
    }

    /// The addresses in the table, given the `bytes` from its start on. The table's length is not known, so the caller
    /// stops at the first address that is not an instruction of the function.
    pub fn targets(&self, bytes: &[u8]) -> impl Iterator<Item = FileAddress> {
        (0..self.largest_size).step_by(self.entry_size).map_while(move |offset| {
            let entry = bytes.get(offset as usize..)?;
            if self.entry_size == 4 {
                Some(self.address.offset_by(i32::from_le_bytes(*entry.first_chunk()?).into()))
            } else {
                Some(FileAddress::new(u64::from_le_bytes(*entry.first_chunk()?)))
            }
        })
    }
}
