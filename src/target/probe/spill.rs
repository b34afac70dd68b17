//! Registers that our code has pushed on the program's stack, described so that the agent can take them back.

use anyhow::Result;
use iced_x86::code_asm::*;

use super::emitter::{BETWEEN, Emitter};
use super::save::GENERAL;
use super::{Position, ThreadState, frame};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// By its DWARF number.
    Register(u8),
    /// The flags, pushed from ax.
    Flags,
}

impl Slot {
    fn register(self) -> AsmRegister64 {
        match self {
            Slot::Register(number) => GENERAL[usize::from(number)],
            Slot::Flags => rax,
        }
    }
}

/// How a thread's registers differ from those with which it can go on at `resume`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spill {
    pub resume: u64,
    /// The bytes that rsp was moved down by before the first push, to spare the red zone.
    pub gap: i32,
    /// What has been pushed, in order.
    pub slots: &'static [Slot],
    /// The flags may have changed, and ax has them, unless a slot does.
    pub has_flags_in_ax: bool,
}

impl Spill {
    pub(super) fn none(resume: u64) -> Spill {
        Spill { resume, gap: 0, slots: &[], has_flags_in_ax: false }
    }

    /// How far rsp is below the program's.
    pub fn depth(&self) -> i32 {
        self.gap + 8 * self.slots.len() as i32
    }

    /// Emits what turns this spill into one with that gap and those slots.
    pub(super) fn push(mut self, out: &mut Emitter, gap: i32, slots: &'static [Slot]) -> Result<Spill> {
        out.begin(Position::Spilled(self));
        if gap != self.gap {
            out.assemble(|a| a.lea(rsp, rsp - gap))?;
            self.gap = gap;
            out.begin(Position::Spilled(self));
        }
        for count in self.slots.len() + 1..=slots.len() {
            out.assemble(|a| a.push(slots[count - 1].register()))?;
            self.slots = &slots[..count];
            out.begin(Position::Spilled(self));
        }
        Ok(self)
    }

    /// Emits what gives the program its registers back. The flags must be the program's already.
    pub(super) fn pop_all(mut self, out: &mut Emitter) -> Result<()> {
        while let Some((last, earlier)) = self.slots.split_last() {
            out.begin(Position::Spilled(self));
            out.assemble(|a| a.pop(last.register()))?;
            self.slots = earlier;
        }
        if self.gap != 0 {
            out.begin(Position::Spilled(self));
            out.assemble(|a| a.lea(rsp, rsp + self.gap))?;
        }
        out.begin(BETWEEN);
        Ok(())
    }

    /// Takes a thread to `resume`. `read` gives a word of its memory.
    pub fn undo(&self, thread: &mut ThreadState, read: impl Fn(u64) -> Result<u64>) -> Result<()> {
        if self.has_flags_in_ax {
            thread.unpack_flags(thread.general[usize::from(frame::RAX)]);
        }
        let top = thread.stack_pointer();
        for (slot, address) in self.slots.iter().rev().zip((top..).step_by(8)) {
            match *slot {
                Slot::Register(number) => thread.general[usize::from(number)] = read(address)?,
                Slot::Flags => thread.unpack_flags(read(address)?),
            }
        }
        thread.set_stack_pointer(top.wrapping_add_signed(self.depth().into()));
        thread.pc = self.resume;
        Ok(())
    }
}
