//! The registers that a trampoline has pushed on the program's stack, described so that the tracer can take them back.
//!
//! ```text
//!                 | the program's data |
//! program's rsp > +--------------------+
//!                 | red zone           |  gap
//!                 | slots[0]           |
//!                 | ...                |
//!                 | slots[n - 1]       |
//!           rsp > +--------------------+
//! ```

use anyhow::Result;

use super::ThreadRegisters;
use crate::base::address::Address;
use crate::target::arch::register::RAX;

/// What a trampoline has saved in one word that it has pushed on the program's stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpillSlot {
    /// The general register with this DWARF number.
    Register(u8),
    /// The status flags, which were packed into ax and pushed from there.
    Flags,
}

/// Describes what a trampoline has pushed on the program's stack at some point in its code, so that the tracer can undo
/// the pushes and restart the thread at `resume`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spill {
    pub resume: Address,
    /// The number of bytes by which rsp was moved down before the first push, to spare the red zone.
    pub gap: i32,
    /// The registers that the trampoline has pushed on the program's stack, in the order of the pushes.
    pub slots: &'static [SpillSlot],
    /// Whether the program's status flags are packed in ax, because the trampoline may have changed the real ones. If
    /// `slots` has a pushed copy of the flags, that takes precedence.
    pub has_flags_in_ax: bool,
}

impl Spill {
    /// The record for a trampoline that has pushed no register on the program's stack yet. `resume` is where the tracer
    /// can restart a thread that it finds at that point.
    pub(crate) fn none(resume: Address) -> Spill {
        Spill { resume, gap: 0, slots: &[], has_flags_in_ax: false }
    }

    /// The number of bytes by which rsp is below the program's own stack pointer.
    pub fn depth(&self) -> i32 {
        self.gap + 8 * self.slots.len() as i32
    }

    /// Undoes a trampoline's pushes for a stopped `thread`: reloads the pushed registers and the flags, restores rsp,
    /// and sets the pc to `self.resume`. `read` reads a word of the thread's memory.
    pub fn undo(&self, thread: &mut ThreadRegisters, read: impl Fn(Address) -> Result<u64>) -> Result<()> {
        if self.has_flags_in_ax {
            thread.unpack_flags(thread.general[usize::from(RAX)]);
        }
        let top = thread.stack_pointer();
        for (slot, address) in self.slots.iter().rev().zip(top.upwards().step_by(8)) {
            match *slot {
                SpillSlot::Register(number) => thread.general[usize::from(number)] = read(address)?,
                SpillSlot::Flags => thread.unpack_flags(read(address)?),
            }
        }
        thread.set_stack_pointer(top.offset_by(self.depth().into()));
        thread.pc = self.resume;
        Ok(())
    }
}
