//! A stopped thread's registers, and the parts of a trampoline that the tracer can do on them in the thread's place.

use anyhow::Result;

use crate::base::address::Address;
use crate::target::arch::Registers;
use crate::target::arch::register::{GENERAL_COUNT, R11, R15, RAX, RCX, RSP};
use crate::target::probe::frame;

pub(super) const CARRY: u64 = 1;
pub(super) const PARITY: u64 = 1 << 2;
pub(super) const ZERO: u64 = 1 << 6;
pub(super) const SIGN: u64 = 1 << 7;
pub(super) const OVERFLOW: u64 = 1 << 11;
/// The status flags that `lahf` copies: all but the overflow flag.
const LOW_STATUS: u64 = 0xD5;

/// The general registers, the pc and the flags of a stopped thread. The tracer edits these to finish or undo a
/// trampoline's work in the thread's place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ThreadRegisters {
    /// The general registers, by DWARF number.
    pub general: [u64; GENERAL_COUNT],
    pub pc: Address,
    pub flags: u64,
}

impl ThreadRegisters {
    /// The part of `registers` that trampolines save and restore.
    pub fn of(registers: &Registers) -> ThreadRegisters {
        let [general @ .., _] = registers.dwarf_order();
        ThreadRegisters { general, pc: registers.pc(), flags: registers.eflags }
    }

    /// Overwrites the part of `registers` that trampolines save and restore.
    pub fn write_to(&self, registers: &mut Registers) {
        let mut values = [self.pc.get(); GENERAL_COUNT + 1];
        values[..GENERAL_COUNT].copy_from_slice(&self.general);
        registers.set_dwarf_order(&values);
        registers.eflags = self.flags;
    }

    pub fn stack_pointer(&self) -> Address {
        Address::new(self.general[usize::from(RSP)])
    }

    pub(super) fn set_stack_pointer(&mut self, pointer: Address) {
        self.general[usize::from(RSP)] = pointer.get();
    }

    pub fn has_zero_flag(&self) -> bool {
        self.flags & ZERO != 0
    }

    /// The status flags as `lahf; seto al` leaves them in ax. [`frame::FLAGS`] shows the layout.
    fn packed_flags(&self) -> u64 {
        (self.flags & LOW_STATUS) << 8 | u64::from(self.flags & OVERFLOW != 0)
    }

    pub(super) fn unpack_flags(&mut self, packed: u64) {
        let overflow = if packed & 1 != 0 { OVERFLOW } else { 0 };
        self.flags = self.flags & !(LOW_STATUS | OVERFLOW) | packed >> 8 & LOW_STATUS | overflow;
    }

    /// Emulates, for a stopped thread, the first stage of a trampoline's register save, and sets the pc to `framed`,
    /// where that stage ends. The registers go to a save area at the address `frame`, so the program's stack is not
    /// touched. Returns the bytes that the caller must write at `frame`. They include a flag that makes the thread stop
    /// again once the probe's checks have run.
    pub fn enter_frame(&mut self, framed: Address, frame: Address, thread_pointer: Address) -> Vec<u8> {
        let stop_request = 1 << (8 * (frame::STOP_REQUEST - frame::FLAGS));
        let words = self.general.into_iter().chain([self.packed_flags() | stop_request, thread_pointer.get()]);
        self.general[usize::from(R15)] = frame.get();
        self.pc = framed;
        words.flat_map(u64::to_le_bytes).collect()
    }

    /// Restores the last of the program's registers from the save area at rsp, as the trampoline was about to do, and
    /// sets the pc to `resume`. The thread must be at `TrampolinePosition::Leaving`. `read` reads a word of the
    /// thread's memory.
    pub fn leave_frame(&mut self, resume: Address, read: impl Fn(Address) -> Result<u64>) -> Result<()> {
        let frame = self.stack_pointer();
        let read_slot = |offset: i32| read(frame.offset_by(offset.into()));
        for number in [RAX, RCX, R11, R15, RSP] {
            self.general[usize::from(number)] = read_slot(frame::register(number))?;
        }
        self.unpack_flags(read_slot(frame::FLAGS)?);
        self.pc = resume;
        Ok(())
    }
}
