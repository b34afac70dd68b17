//! The code that pushes registers on the program's stack and pops them, with a [`TrampolinePosition`] for every
//! instruction.

use anyhow::Result;
use iced_x86::code_asm::*;

use super::emitter::Emitter;
use super::general_register;
use crate::target::probe::stopped::{BETWEEN, Spill, SpillSlot, TrampolinePosition};

/// The register through which a trampoline pushes and pops the value that `slot` names. That is the register itself for
/// a general register, and rax for the status flags.
fn register_of(slot: SpillSlot) -> AsmRegister64 {
    match slot {
        SpillSlot::Register(number) => general_register(number),
        SpillSlot::Flags => rax,
    }
}

impl Spill {
    /// Emits code that saves more registers on the program's stack. `slots` is the whole list that is to be there
    /// afterwards, and must start with those that are pushed already. The pushes begin `gap` bytes below the program's
    /// rsp, to spare the red zone. Returns the updated record of what is pushed.
    pub(super) fn push(mut self, out: &mut Emitter, gap: i32, slots: &'static [SpillSlot]) -> Result<Spill> {
        out.begin(TrampolinePosition::Spilled(self));
        if gap != self.gap {
            out.assemble(|a| a.lea(rsp, rsp - gap))?;
            self.gap = gap;
            out.begin(TrampolinePosition::Spilled(self));
        }
        for count in self.slots.len() + 1..=slots.len() {
            out.assemble(|a| a.push(register_of(slots[count - 1])))?;
            self.slots = &slots[..count];
            out.begin(TrampolinePosition::Spilled(self));
        }
        Ok(self)
    }

    /// Emits the code that pops all the pushed registers, and puts rsp back where the program had it. The status flags
    /// must have been restored already.
    pub(super) fn pop_all(mut self, out: &mut Emitter) -> Result<()> {
        while let Some((last, earlier)) = self.slots.split_last() {
            out.begin(TrampolinePosition::Spilled(self));
            out.assemble(|a| a.pop(register_of(*last)))?;
            self.slots = earlier;
        }
        if self.gap != 0 {
            out.begin(TrampolinePosition::Spilled(self));
            out.assemble(|a| a.lea(rsp, rsp + self.gap))?;
        }
        out.begin(BETWEEN);
        Ok(())
    }
}
