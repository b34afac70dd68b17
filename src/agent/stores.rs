//! What an instruction that has just run did to a watched variable, as far as its registers still tell.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use crate::probe::Body;
use crate::process::{Registers, dwarf_order};

const ZERO_FLAG: u64 = 1 << 6;
/// DWARF's number for each general register, in the order of the instruction encoding.
const DWARF_NUMBERS: [usize; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    Sets(u64),
    /// Atomically.
    Adds(u64),
}

impl Store {
    /// `None` unless the instruction at `address` is of a known kind and writes exactly this range.
    pub fn of(body: &Body, address: u64, registers: &Registers, range: &Range<u64>) -> Option<Store> {
        let code = body.code.get(address.checked_sub(body.address)? as usize..)?;
        let instruction = Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode();
        if instruction.op0_kind() != OpKind::Memory
            || instruction.memory_size().size() as u64 != range.end - range.start
            || instruction.virtual_address(0, 0, |register, _, _| value(register, registers))? != range.start
        {
            return None;
        }
        let operand = || second_operand(&instruction, registers);
        match (instruction.mnemonic(), instruction.has_lock_prefix()) {
            (Mnemonic::Mov, _) => operand().map(Store::Sets),
            (Mnemonic::Cmpxchg, _) if registers.eflags & ZERO_FLAG != 0 => operand().map(Store::Sets),
            (Mnemonic::Cmpxchg, true) => Some(Store::Adds(0)),
            (Mnemonic::Add, true) => operand().map(Store::Adds),
            (Mnemonic::Sub, true) => operand().map(|amount| Store::Adds(amount.wrapping_neg())),
            (Mnemonic::Inc, true) => Some(Store::Adds(1)),
            (Mnemonic::Dec, true) => Some(Store::Adds(u64::MAX)),
            _ => None,
        }
    }

    pub fn applied_to(self, old: u64, range: &Range<u64>) -> u64 {
        let new = match self {
            Store::Sets(new) => new,
            Store::Adds(amount) => old.wrapping_add(amount),
        };
        new & u64::MAX >> (64 - 8 * (range.end - range.start).clamp(1, 8))
    }
}

fn second_operand(instruction: &Instruction, registers: &Registers) -> Option<u64> {
    match instruction.op1_kind() {
        OpKind::Register if instruction.op1_register().is_gpr() => value(instruction.op1_register(), registers),
        _ => instruction.try_immediate(1).ok(),
    }
}

/// Bits above the register's width are left as they are.
fn value(register: Register, registers: &Registers) -> Option<u64> {
    match register {
        Register::FS => Some(registers.fs_base),
        Register::GS => Some(registers.gs_base),
        Register::AH | Register::BH | Register::CH | Register::DH => None,
        _ if register.is_segment_register() => Some(0),
        _ if register.is_gpr() => Some(dwarf_order(registers)[*DWARF_NUMBERS.get(register.full_register().number())?]),
        _ => None,
    }
}
