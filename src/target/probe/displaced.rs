//! Displaced stepping: running one instruction as a copy that is followed by a stop.
//!
//! The kernel's own single step sets the trap flag, and leaves it set if the tracer dies, which kills the program. The
//! stop behind a copy is a system call that does no harm when nobody is there to catch it.

use anyhow::Result;
use iced_x86::code_asm::*;

use super::arena::{Arena, Placement};
use super::emitter::Emitter;
use super::frame::{R11, RAX, RCX};
use super::listing::{Flow, decoder};
use super::save::STOP_CALL;
use super::spill::{Slot, Spill};
use super::trampoline::CodeMap;
use super::{Position, Target};
use crate::target::arch::RED_ZONE;

/// What a system call changes.
const SPILLED: [Slot; 3] = [Slot::Register(RAX), Slot::Register(RCX), Slot::Register(R11)];

/// Writes a copy of the instruction that `code` starts with. `None` if it is a branch or the like, or there is no room.
pub fn build(code: &[u8], address: u64, arena: &mut Arena, target: &mut dyn Target) -> Result<Option<CodeMap>> {
    let instruction = decoder(code, address).decode();
    if Flow::of(&instruction) != Flow::Next {
        return Ok(None);
    }
    let emit = |base: u64| -> Result<Emitter> {
        let mut out = Emitter::new(base);
        out.begin(Position::Spilled(Spill::none(address)));
        out.copy(&code[..instruction.len()], address)?;
        let spill = Spill::none(instruction.next_ip()).push(&mut out, RED_ZONE as i32, &SPILLED)?;
        out.assemble(|a| a.mov(eax, STOP_CALL).and_then(|()| a.syscall()))?;
        spill.pop_all(&mut out)?;
        let back = out.jump();
        out.refer(back, instruction.next_ip())?;
        Ok(out)
    };
    let trial = emit(address)?;
    let placement = Placement::near(address, trial.code.len() as u64, trial.references.into_iter());
    let Some(base) = arena.allocate(target, &placement)? else { return Ok(None) };
    let out = emit(base)?;
    target.write(base, &out.code)?;
    Ok(Some(out.into_map()))
}
