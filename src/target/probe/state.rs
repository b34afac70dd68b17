//! A stopped thread's registers, and the moves that the agent can make on them in place of running the thread.

use anyhow::Result;
use iced_x86::{Code, ConditionCode, Instruction, Mnemonic, OpKind, Register};

use super::frame::{self, R11, R15, RAX, RCX};
use super::listing::decoder;
use super::save::{STACK_POINTER, dwarf_number};

const CARRY: u64 = 1;
const PARITY: u64 = 1 << 2;
const ZERO: u64 = 1 << 6;
const SIGN: u64 = 1 << 7;
const OVERFLOW: u64 = 1 << 11;
/// The flags that `lahf` copies.
const LOW_STATUS: u64 = 0xD5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ThreadState {
    /// By DWARF number.
    pub general: [u64; 16],
    pub pc: u64,
    pub flags: u64,
}

impl ThreadState {
    pub fn stack_pointer(&self) -> u64 {
        self.general[usize::from(STACK_POINTER)]
    }

    pub(super) fn set_stack_pointer(&mut self, value: u64) {
        self.general[usize::from(STACK_POINTER)] = value;
    }

    pub fn has_zero_flag(&self) -> bool {
        self.flags & ZERO != 0
    }

    /// The flags as `lahf; seto al` leaves them in ax.
    fn packed_flags(&self) -> u64 {
        (self.flags & LOW_STATUS) << 8 | u64::from(self.flags & OVERFLOW != 0)
    }

    pub(super) fn unpack_flags(&mut self, packed: u64) {
        let overflow = if packed & 1 != 0 { OVERFLOW } else { 0 };
        self.flags = self.flags & !(LOW_STATUS | OVERFLOW) | packed >> 8 & LOW_STATUS | overflow;
    }

    /// Does what a trampoline does up to `framed`, on a frame of the agent's choice and without the program's stack.
    /// The thread will stop when it leaves the frame. Returns the first bytes of the frame, for the caller to write.
    pub fn enter_frame(&mut self, framed: u64, frame: u64, thread_pointer: u64) -> Vec<u8> {
        let stop_request = 1 << (8 * (frame::STOP_REQUEST - frame::FLAGS));
        let words = self.general.into_iter().chain([self.packed_flags() | stop_request, thread_pointer]);
        self.general[usize::from(R15)] = frame;
        self.pc = framed;
        words.flat_map(u64::to_le_bytes).collect()
    }

    /// Does the rest of a restore, for a thread at [`Position::Leaving`](super::Position::Leaving).
    pub fn leave_frame(&mut self, resume: u64, read: impl Fn(u64) -> Result<u64>) -> Result<()> {
        let frame = self.stack_pointer();
        let read_slot = |offset: i32| read(frame.wrapping_add_signed(offset.into()));
        for number in [RAX, RCX, R11, R15, STACK_POINTER] {
            self.general[usize::from(number)] = read_slot(frame::register(number))?;
        }
        self.unpack_flags(read_slot(frame::FLAGS)?);
        self.pc = resume;
        Ok(())
    }

    /// Carries out the instruction in `code` if it changes only the pc, or is a plain `ret`, and says whether it did.
    /// Under a shadow stack, a `ret` must really run.
    pub fn emulate(&mut self, code: &[u8], has_shadow_stack: bool, read: impl Fn(u64) -> Result<u64>) -> bool {
        let instruction = decoder(code, self.pc).decode();
        let destination = match instruction.code() {
            _ if matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr64) => Some(instruction.next_ip()),
            _ if instruction.is_jcc_short_or_near() && !self.holds(instruction.condition_code()) => {
                Some(instruction.next_ip())
            }
            _ if instruction.is_jcc_short_or_near() || instruction.is_jmp_short_or_near() => {
                Some(instruction.near_branch64())
            }
            Code::Jmp_rm64 => self.operand(&instruction, &read),
            Code::Retnq if !has_shadow_stack => read(self.stack_pointer()).ok(),
            _ => None,
        };
        // A jump to an address that is not canonical faults before it has happened.
        let Some(destination) = destination.filter(|&address| address < 1 << 47) else { return false };
        if instruction.code() == Code::Retnq {
            self.set_stack_pointer(self.stack_pointer().wrapping_add(8));
        }
        self.pc = destination;
        true
    }

    fn operand(&self, jump: &Instruction, read: impl Fn(u64) -> Result<u64>) -> Option<u64> {
        let value_of = |register: Register| match register {
            Register::ES | Register::CS | Register::SS | Register::DS => Some(0),
            _ => dwarf_number(register).map(|number| self.general[usize::from(number)]),
        };
        if jump.op0_kind() == OpKind::Register {
            return value_of(jump.op0_register());
        }
        read(jump.virtual_address(0, 0, |register, _, _| value_of(register))?).ok()
    }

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
