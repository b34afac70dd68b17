//! What an instruction that has just run did to a watched variable, as far as its registers still tell.

use std::ops::Range;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

use crate::target::probe::Body;
use crate::target::process::{Registers, dwarf_order};

const ZERO_FLAG: u64 = 1 << 6;
/// DWARF's number for each general register, in the order of the instruction encoding.
const DWARF_NUMBERS: [usize; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];

/// How many instructions before an exchange are searched for the value that its register had.
const LOOK_BACK: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operation {
    Set,
    Add,
    And,
    Or,
    Xor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Store {
    /// Whether a correct program may make it without holding a lock.
    pub is_atomic: bool,
    /// Whether it is an atomic read and write, which shows that threads use the variable without a lock.
    pub is_locked: bool,
    /// The value that it replaced, if it has left that in a register.
    pub found: Option<u64>,
    effect: Option<(Operation, u64)>,
    /// The bits that the variable has.
    mask: u64,
}

impl Store {
    pub const UNKNOWN: Store = Store { is_atomic: false, is_locked: false, found: None, effect: None, mask: u64::MAX };

    /// `None` unless the instruction at `address` writes exactly this range.
    pub fn of(body: &Body, address: u64, registers: &Registers, range: &Range<u64>) -> Option<Store> {
        let decoder = Decoder::with_ip(64, &body.code, body.address, DecoderOptions::NONE);
        let code: Vec<_> = decoder.into_iter().collect();
        let index = code.iter().position(|instruction| instruction.ip() == address)?;
        let (instruction, size) = (code[index], range.end - range.start);
        if instruction.op0_kind() != OpKind::Memory
            || instruction.memory_size().size() as u64 != size
            || !(1..=8).contains(&size)
            || instruction.virtual_address(0, 0, |register, _, _| value(register, registers))? != range.start
        {
            return None;
        }
        let (mnemonic, mask) = (instruction.mnemonic(), u64::MAX >> (64 - 8 * size));
        let operand = second_operand(&instruction, registers);
        let exchanged = || value_before(&code, index, registers);
        let (found, operation, operand) = match mnemonic {
            Mnemonic::Mov => (None, Operation::Set, operand),
            Mnemonic::Xchg => (operand, Operation::Set, exchanged()),
            Mnemonic::Xadd => (operand, Operation::Add, exchanged()),
            Mnemonic::Cmpxchg if registers.eflags & ZERO_FLAG != 0 => (Some(registers.rax), Operation::Set, operand),
            // One that fails writes back what it found.
            Mnemonic::Cmpxchg => (Some(registers.rax), Operation::Add, Some(0)),
            Mnemonic::Add => (None, Operation::Add, operand),
            Mnemonic::Sub => (None, Operation::Add, operand.map(u64::wrapping_neg)),
            Mnemonic::Inc => (None, Operation::Add, Some(1)),
            Mnemonic::Dec => (None, Operation::Add, Some(u64::MAX)),
            Mnemonic::And => (None, Operation::And, operand),
            Mnemonic::Or => (None, Operation::Or, operand),
            Mnemonic::Xor => (None, Operation::Xor, operand),
            Mnemonic::Bts => (None, Operation::Or, operand.map(|bit| 1 << (bit % (8 * size)))),
            Mnemonic::Btr => (None, Operation::And, operand.map(|bit| !(1 << (bit % (8 * size))))),
            Mnemonic::Btc => (None, Operation::Xor, operand.map(|bit| 1 << (bit % (8 * size)))),
            _ => (None, Operation::Set, None),
        };
        let is_locked = instruction.has_lock_prefix() || mnemonic == Mnemonic::Xchg;
        Some(Store {
            is_atomic: is_locked || mnemonic == Mnemonic::Mov,
            is_locked,
            found: found.map(|found| found & mask),
            effect: operand.map(|operand| (operation, operand)),
            mask,
        })
    }

    /// What it leaves in a variable that held `old`.
    pub fn result(self, old: u64) -> Option<u64> {
        let (operation, operand) = self.effect?;
        let new = match operation {
            Operation::Set => operand,
            Operation::Add => old.wrapping_add(operand),
            Operation::And => old & operand,
            Operation::Or => old | operand,
            Operation::Xor => old ^ operand,
        };
        Some(new & self.mask)
    }

    /// What it left, if that does not depend on what came before it.
    pub fn constant(self) -> Option<u64> {
        self.effect.filter(|(operation, _)| *operation == Operation::Set).and_then(|_| self.result(0))
    }
}

/// What the register of the exchange at this index held before it, if the code has just loaded it from a constant, or
/// from registers that still have their values.
fn value_before(code: &[Instruction], index: usize, registers: &Registers) -> Option<u64> {
    let register = code[index].op1_register();
    let (mut factory, mut changed) = (InstructionInfoFactory::new(), vec![register.full_register()]);
    for instruction in code[..index].iter().rev().take(LOOK_BACK) {
        // Another path may join the code there.
        let is_joined = code.iter().any(|branch| branch.near_branch_target() == instruction.next_ip());
        if instruction.flow_control() != FlowControl::Next || is_joined {
            return None;
        }
        let used = factory.info(instruction).used_registers().iter();
        let written: Vec<_> =
            used.filter(|used| used.access() != OpAccess::Read).map(|used| used.register().full_register()).collect();
        if written.contains(&register.full_register()) {
            let (destination, source) = (instruction.op0_register(), instruction.op1_register());
            let loaded = match instruction.mnemonic() {
                Mnemonic::Xor if destination == source => Some(0),
                Mnemonic::Mov if !changed.contains(&source.full_register()) => second_operand(instruction, registers),
                Mnemonic::Lea => instruction.virtual_address(1, 0, |part, _, _| {
                    value(part, registers).filter(|_| !changed.contains(&part.full_register()))
                }),
                _ => None,
            };
            return match destination.size() {
                8 => loaded,
                4 => loaded.map(|loaded| loaded & u64::from(u32::MAX)),
                _ => None,
            };
        }
        changed.extend(written);
    }
    None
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
