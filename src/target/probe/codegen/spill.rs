//! The code that pushes registers on the program's stack and pops them, with a [`TrampolinePosition`] for every
//! instruction.

use anyhow::Result;
use iced_x86::code_asm::*;

use super::emitter::Emitter;
use super::general_register;
use crate::target::probe::stopped::{BETWEEN, Spill, SpillSlot, TrampolinePosition};

/// The register that a slot is pushed from and popped into.
fn register_of(slot: SpillSlot) -> AsmRegister64 {
    match slot {
        SpillSlot::Register(number) => general_register(number),
        SpillSlot::Flags => rax,
    }
}

impl Spill {
    /// Emits the code that extends this spill to one with `gap` and `slots`, which must start with the slots that it
    /// has. Returns the new spill.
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

    /// Emits the code that gives the program its registers back. The flags must be the program's already.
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
