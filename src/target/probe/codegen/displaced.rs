//! Displaced stepping: running one instruction as a copy that is followed by a stop.
//!
//! The kernel's own single step sets the trap flag, and leaves it set if the tracer dies, which kills the program. The
//! stop behind a copy is a system call that does no harm when no tracer is there to catch it.

use anyhow::Result;
use iced_x86::code_asm::*;

use super::STOP_CALL;
use super::emitter::Emitter;
use crate::base::address::Address;
use crate::target::arch::RED_ZONE;
use crate::target::arch::register::{R11, RAX, RCX};
use crate::target::probe::stopped::{Spill, SpillSlot, TrampolinePosition};

/// The registers that the system call of the stop changes.
const SPILLED: [SpillSlot; 3] = [SpillSlot::Register(RAX), SpillSlot::Register(RCX), SpillSlot::Register(R11)];

/// Makes code for the address `base` that runs `instruction`, whose own address is `address`, then stops, and then
/// jumps to the instruction behind the original. The instruction must not be a branch.
pub fn emit(instruction: &[u8], address: Address, base: Address) -> Result<Emitter> {
    let next = address + instruction.len() as u64;
    let mut out = Emitter::new(base);
    out.begin(TrampolinePosition::Spilled(Spill::none(address)));
    out.copy(instruction, address)?;
    let spill = Spill::none(next).push(&mut out, RED_ZONE as i32, &SPILLED)?;
    out.assemble(|a| a.mov(eax, STOP_CALL).and_then(|()| a.syscall()))?;
    spill.pop_all(&mut out)?;
    let back = out.jump();
    out.refer(back, next)?;
    Ok(out)
}
