//! Carries out jumps and returns on a stopped thread's registers, so that the thread need not be single-stepped.

use anyhow::Result;
use iced_x86::{Code, ConditionCode, Instruction, Mnemonic, OpKind, Register};

use super::state::{CARRY, OVERFLOW, PARITY, SIGN, ThreadRegisters, ZERO};
use crate::base::address::Address;
use crate::target::arch::register::general_from_iced;
use crate::target::probe::decode::{InstructionAddresses, decoder};

impl ThreadRegisters {
    /// Emulates the instruction that `code` starts with on a stopped thread's registers, if it is a jump, a no-op or a
    /// plain `ret`, and says whether it did. With a hardware shadow stack, a `ret` is not emulated, since it must
    /// really run. `read` reads a word of the thread's memory.
    pub fn emulate(&mut self, code: &[u8], has_shadow_stack: bool, read: impl Fn(Address) -> Result<u64>) -> bool {
        let instruction = decoder(code, self.pc).decode();
        let destination = match instruction.code() {
            _ if matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr64) => Some(instruction.end()),
            _ if instruction.is_jcc_short_or_near() && !self.holds(instruction.condition_code()) => {
                Some(instruction.end())
            }
            _ if instruction.is_jcc_short_or_near() || instruction.is_jmp_short_or_near() => {
                Some(instruction.branch_target())
            }
            Code::Jmp_rm64 => self.operand(&instruction, &read).map(Address::new),
            Code::Retnq if !has_shadow_stack => read(self.stack_pointer()).ok().map(Address::new),
            _ => None,
        };
        // A jump to an address that is not canonical faults at the jump itself, so the thread has to run that one.
        let Some(destination) = destination.filter(|&address| address < Address::new(1 << 47)) else { return false };
        if instruction.code() == Code::Retnq {
            self.set_stack_pointer(self.stack_pointer() + 8);
        }
        self.pc = destination;
        true
    }

    /// The destination of an indirect `jump`, if it can be read.
    fn operand(&self, jump: &Instruction, read: impl Fn(Address) -> Result<u64>) -> Option<u64> {
        let value_of = |register: Register| match register {
            Register::ES | Register::CS | Register::SS | Register::DS => Some(0),
            _ => general_from_iced(register).map(|number| self.general[usize::from(number)]),
        };
        if jump.op0_kind() == OpKind::Register {
            return value_of(jump.op0_register());
        }
        read(Address::new(jump.virtual_address(0, 0, |register, _, _| value_of(register))?)).ok()
    }

    /// Whether the thread's flags meet the `condition` of a jump.
    fn holds(&self, condition: ConditionCode) -> bool {
        let [carry, parity, zero, sign, overflow] =
            [CARRY, PARITY, ZERO, SIGN, OVERFLOW].map(|bit| self.flags & bit != 0);
        match condition {
            ConditionCode::None => true,
            ConditionCode::o => overflow,
            ConditionCode::no => !overflow,
            ConditionCode::b => carry,
            ConditionCode::ae => !carry,
            ConditionCode::e => zero,
            ConditionCode::ne => !zero,
            ConditionCode::be => carry || zero,
            ConditionCode::a => !carry && !zero,
            ConditionCode::s => sign,
            ConditionCode::ns => !sign,
            ConditionCode::p => parity,
            ConditionCode::np => !parity,
            ConditionCode::l => sign != overflow,
            ConditionCode::ge => sign == overflow,
            ConditionCode::le => zero || sign != overflow,
            ConditionCode::g => !zero && sign == overflow,
        }
    }
}
