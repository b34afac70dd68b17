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

/// The registers that are saved around the `syscall` with which the thread stops for the tracer, because that
/// instruction changes them.
const SPILLED: [SpillSlot; 3] = [SpillSlot::Register(RAX), SpillSlot::Register(RCX), SpillSlot::Register(R11)];

/// Generates the code for a displaced single step, to be placed at `base`. It runs a copy of `instruction`, whose own
/// address is `address`, stops for the tracer, and then jumps to the instruction after the original. The instruction
/// must not be a branch.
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
