//! Works out what a store that has just run did to a watched variable, from its instruction and the registers.
//!
//! A hardware watchpoint fires after the store, and another thread may have changed the variable again by the time it
//! is read.

use std::ops::Range;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

use super::Registers;
use super::register::general_from_iced;
use crate::base::address::Address;

/// The bit of rflags that `cmpxchg` sets when it succeeds.
const ZERO_FLAG: u64 = 1 << 6;

/// How many instructions before an `xchg` or `xadd` are searched for the one that loaded its register, whose value the
/// exchange has since overwritten.
const LOOK_BACK: usize = 4;

/// How an instruction that writes a watched variable combines its operand with the old value: `mov` sets the variable,
/// for example, and `inc` adds to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Update {
    Set,
    Add,
    And,
    Or,
    Xor,
}

/// What one instruction did to a variable of at most eight bytes, on which it triggered a hardware watchpoint. It is
/// decoded from the instruction, because another thread may change the variable again before it can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Store {
    /// Whether the store is atomic, so that a correct program may make it without holding a lock.
    pub is_atomic: bool,
    /// Whether the store is an atomic read-modify-write, which shows that threads use the variable without a lock.
    pub is_locked: bool,
    /// The value that the watched variable had before the store, if the instruction left that in a register, as `xchg`,
    /// `xadd` and `cmpxchg` do.
    pub found: Option<u64>,
    /// How the store changed the watched variable, such as `(Add, 1)` for `inc`. `None` if the operand can no longer be
    /// recovered from the registers.
    effect: Option<(Update, u64)>,
    /// A mask that truncates a value to the watched variable's width, such as `0xffff` for two bytes.
    mask: u64,
}

impl Store {
    pub const UNKNOWN: Store = Store { is_atomic: false, is_locked: false, found: None, effect: None, mask: u64::MAX };

    /// Works out what the instruction at `address`, which has just run, did to the watched variable that occupies
    /// `range`. `function` is the machine code around the instruction, and begins at `start`. `registers` are those
    /// just after it ran. Returns `None` unless it writes exactly the bytes in `range`.
    pub fn of(
        function: &[u8],
        start: Address,
        address: Address,
        registers: &Registers,
        range: &Range<Address>,
    ) -> Option<Store> {
        let code: Vec<_> = Decoder::with_ip(64, function, start.get(), DecoderOptions::NONE).into_iter().collect();
        let index = code.iter().position(|instruction| instruction.ip() == address.get())?;
        let instruction = code[index];
        let size = range.end - range.start;
        if instruction.op0_kind() != OpKind::Memory
            || instruction.memory_size().size() as u64 != size
            || !(1..=8).contains(&size)
            || instruction.virtual_address(0, 0, |register, _, _| value(register, registers))? != range.start.get()
        {
            return None;
        }
        let mnemonic = instruction.mnemonic();
        let mask = u64::MAX >> (64 - 8 * size);
        let operand = second_operand(&instruction, registers);
        let exchanged = || value_before(&code, index, registers);
        let (found, operation, operand) = match mnemonic {
            Mnemonic::Mov => (None, Update::Set, operand),
            Mnemonic::Xchg => (operand, Update::Set, exchanged()),
            Mnemonic::Xadd => (operand, Update::Add, exchanged()),
            Mnemonic::Cmpxchg if registers.eflags & ZERO_FLAG != 0 => (Some(registers.rax), Update::Set, operand),
            // A compare-and-exchange that fails writes back the value that it found.
            Mnemonic::Cmpxchg => (Some(registers.rax), Update::Add, Some(0)),
            Mnemonic::Add => (None, Update::Add, operand),
            Mnemonic::Sub => (None, Update::Add, operand.map(u64::wrapping_neg)),
            Mnemonic::Inc => (None, Update::Add, Some(1)),
            Mnemonic::Dec => (None, Update::Add, Some(u64::MAX)),
            Mnemonic::And => (None, Update::And, operand),
            Mnemonic::Or => (None, Update::Or, operand),
            Mnemonic::Xor => (None, Update::Xor, operand),
            Mnemonic::Bts => (None, Update::Or, operand.map(|bit| 1 << (bit % (8 * size)))),
            Mnemonic::Btr => (None, Update::And, operand.map(|bit| !(1 << (bit % (8 * size))))),
            Mnemonic::Btc => (None, Update::Xor, operand.map(|bit| 1 << (bit % (8 * size)))),
            _ => (None, Update::Set, None),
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

    /// The value that the store leaves in a variable that held `old`.
    pub fn result(self, old: u64) -> Option<u64> {
        let (operation, operand) = self.effect?;
        let new = match operation {
            Update::Set => operand,
            Update::Add => old.wrapping_add(operand),
            Update::And => old & operand,
            Update::Or => old | operand,
            Update::Xor => old ^ operand,
        };
        Some(new & self.mask)
    }

    /// The value that the store left in the variable, if that does not depend on the old value.
    pub fn constant(self) -> Option<u64> {
        self.effect.filter(|(operation, _)| *operation == Update::Set).and_then(|_| self.result(0))
    }
}

/// The value that `code[index]`, an `xchg` or `xadd`, had in its register operand before it ran. The instruction has
/// overwritten that register, so the value is known only if the code had just loaded it from a constant, or from
/// registers that are unchanged.
fn value_before(code: &[Instruction], index: usize, registers: &Registers) -> Option<u64> {
    let register = code[index].op1_register();
    let mut factory = InstructionInfoFactory::new();
    let mut changed = vec![register.full_register()];
    for instruction in code[..index].iter().rev().take(LOOK_BACK) {
        // If some branch leads to the address just after this instruction, control may have skipped it, and its result
        // cannot be relied on.
        let is_joined = code.iter().any(|branch| branch.near_branch_target() == instruction.next_ip());
        if instruction.flow_control() != FlowControl::Next || is_joined {
            return None;
        }
        let used = factory.info(instruction).used_registers().iter();
        let written: Vec<_> =
            used.filter(|used| used.access() != OpAccess::Read).map(|used| used.register().full_register()).collect();
        if written.contains(&register.full_register()) {
            let destination = instruction.op0_register();
            let source = instruction.op1_register();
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

/// The contents of the whole register of which `register` is the low part, or the base of a segment.
fn value(register: Register, registers: &Registers) -> Option<u64> {
    match register {
        Register::FS => Some(registers.fs_base),
        Register::GS => Some(registers.gs_base),
        Register::AH | Register::BH | Register::CH | Register::DH => None,
        _ if register.is_segment_register() => Some(0),
        _ if register.is_gpr() => Some(registers.dwarf_order()[usize::from(general_from_iced(register)?)]),
        _ => None,
    }
}
