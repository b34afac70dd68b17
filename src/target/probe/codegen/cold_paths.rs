//! The rare paths of the code in [`save`](super::save), which go behind a trampoline's main path.
//!
//! - The *search* finds the thread's side stack in the [`directory`], when the process has several threads.
//! - If the tracer is dead, the steps are skipped.
//! - After the steps, the thread may have to stop for the tracer, or to unlock the shared side stack.

use anyhow::Result;
use iced_x86::code_asm::*;

use super::emitter::{Emitter, Fixup, JumpCondition};
use super::save::{SPILLED, restore_flags, restore_last_registers};
use super::{STOP_CALL, has_rdfsbase};
use crate::base::address::Address;
use crate::target::arch::register::RSP;
use crate::target::probe::decode::LiveState;
use crate::target::probe::frame;
use crate::target::probe::stacks::directory::{self, StackDirectory};
use crate::target::probe::stopped::{BETWEEN, Spill, TrampolinePosition};

/// The places at which the rare paths of one save and restore leave its main path, and come back to it.
pub struct ColdPaths {
    pub directory: StackDirectory,
    /// The thread's state at `to_dead` and `to_search`: rax and r15 are spilled, and the flags are in ax.
    pub spill: Spill,
    pub live: LiveState,
    /// The jump that is taken when the tracer is dead.
    pub to_dead: Fixup,
    /// The jump that is taken when the process has several threads.
    pub to_search: Fixup,
    /// The jump that is taken after the steps, when the frame has a request to stop or is the shared one.
    pub to_attention: Fixup,
    /// The address at which the main path goes on once r15 points to the frame.
    pub found: Address,
    /// The address at which the main path restores the last registers.
    pub last_registers: Address,
    /// The address behind the restore.
    pub end: Address,
}

impl ColdPaths {
    pub fn emit(self, out: &mut Emitter) -> Result<()> {
        self.search(out)?;
        self.skip_steps(out)?;
        self.attend(out)?;
        out.begin(BETWEEN);
        Ok(())
    }

    /// Emits the search for the thread's side stack: first the hint, then the hash table, and last the shared stack.
    /// Without `rdfsbase` the thread pointer cannot be had, and every thread takes the shared stack.
    fn search(&self, out: &mut Emitter) -> Result<()> {
        out.fill(self.to_search, out.here())?;
        out.begin(TrampolinePosition::Spilled(self.spill));
        let spill = if has_rdfsbase() { self.try_hint(out)? } else { self.spill };
        let spill = spill.push(out, self.spill.gap, &SPILLED)?;
        if has_rdfsbase() {
            self.search_table(out, spill)?;
        }
        self.lock_shared_stack(out, spill)
    }

    /// Emits the search of the hash table by the thread pointer. A hit is noted as a hint, and a miss falls through.
    fn search_table(&self, out: &mut Emitter, spill: Spill) -> Result<()> {
        out.assemble(|a| {
            a.rdfsbase(rax)?;
            a.mov(rcx, directory::HASH_MULTIPLIER)?;
            a.imul_2(rcx, rax)?;
            a.shr(rcx, 64 - directory::SLOT_BITS)?;
            a.mov(r15, self.directory.address_of(directory::FIRST_SLOT))?;
            a.lea(rcx, r15 + rcx * 8)
        })?;
        let next_slot = out.here();
        out.assemble(|a| {
            a.mov(r15, qword_ptr(rcx))?;
            a.add(rcx, 8)?;
            a.test(r15, r15)
        })?;
        let to_shared = out.jump_if(JumpCondition::Equal);
        out.assemble(|a| a.cmp(rax, r15 + frame::THREAD_POINTER))?;
        let again = out.jump_if(JumpCondition::NotEqual);
        out.fill(again, next_slot)?;
        out.begin(TrampolinePosition::Framed { on_fault: None });
        out.assemble(|a| {
            hint_index(a, spill)?;
            a.mov(rcx, self.directory.address_of(directory::FIRST_HINT))?;
            a.mov(rcx + rax * 8, r15)
        })?;
        self.enter_frame(out)?;
        out.fill(to_shared, out.here())?;
        out.begin(TrampolinePosition::Spilled(spill));
        Ok(())
    }

    /// Emits a loop that spins until the thread has locked the shared stack, by putting its rsp in that stack's frame.
    fn lock_shared_stack(&self, out: &mut Emitter, spill: Spill) -> Result<()> {
        let retry = out.here();
        out.assemble(|a| {
            a.pause()?;
            a.mov(r15, self.directory.address_of(directory::SHARED))?;
            a.mov(r15, qword_ptr(r15))?;
            a.mov(rax, r15)?;
            a.lock().cmpxchg(r15 + frame::register(RSP), rsp)
        })?;
        out.begin(TrampolinePosition::Claiming(spill));
        let again = out.jump_if(JumpCondition::NotEqual);
        out.fill(again, retry)?;
        out.begin(TrampolinePosition::Framed { on_fault: None });
        if has_rdfsbase() {
            out.assemble(|a| a.rdfsbase(rax).and_then(|()| a.mov(r15 + frame::THREAD_POINTER, rax)))?;
        }
        self.enter_frame(out)
    }

    /// Emits a try of the frame that was last used with a stack pointer like the thread's. Returns the spill after a
    /// miss.
    ///
    /// `rdfsbase` is slow, and everything after the search waits for the frame's address. With a hint, the processor
    /// can go ahead, since `rdfsbase` only confirms a guess.
    fn try_hint(&self, out: &mut Emitter) -> Result<Spill> {
        let spill = self.spill.push(out, self.spill.gap, &SPILLED[..if self.live.flags { 3 } else { 2 }])?;
        out.assemble(|a| {
            hint_index(a, spill)?;
            a.mov(r15, self.directory.address_of(directory::FIRST_HINT))?;
            a.mov(r15, r15 + rax * 8)?;
            a.test(r15, r15)
        })?;
        let is_empty = out.jump_if(JumpCondition::Equal);
        out.assemble(|a| a.rdfsbase(rax).and_then(|()| a.cmp(rax, r15 + frame::THREAD_POINTER)))?;
        if self.live.flags {
            out.assemble(|a| a.pop(rax))?;
            out.begin(TrampolinePosition::Spilled(self.spill));
        }
        let is_right = out.jump_if(JumpCondition::Equal);
        out.fill(is_right, self.found)?;
        let spill = self.spill.push(out, self.spill.gap, spill.slots)?;
        out.fill(is_empty, out.here())?;
        Ok(spill)
    }

    /// Emits the end of a search that has left a frame in r15: it pops the two extra words, and rejoins the main path.
    fn enter_frame(&self, out: &mut Emitter) -> Result<()> {
        out.begin(TrampolinePosition::Framed { on_fault: None });
        out.assemble(|a| a.pop(rcx).and_then(|()| a.pop(rax)))?;
        let onward = out.jump();
        out.fill(onward, self.found)
    }

    /// Emits the path past the steps, for when the tracer is dead. No side stack may be used then, because nobody gives
    /// a new thread one, or keeps signal handlers off them.
    fn skip_steps(&self, out: &mut Emitter) -> Result<()> {
        out.fill(self.to_dead, out.here())?;
        out.begin(TrampolinePosition::Spilled(self.spill));
        out.assemble(restore_flags)?;
        Spill { has_flags_in_ax: false, ..self.spill }.pop_all(out)?;
        let onward = out.jump();
        out.fill(onward, self.end)
    }

    /// Emits the path that stops for the tracer if it has asked for that, and that unlocks the shared stack if the
    /// thread is on it.
    fn attend(&self, out: &mut Emitter) -> Result<()> {
        out.fill(self.to_attention, out.here())?;
        out.begin(TrampolinePosition::Leaving { resume: self.end });
        out.assemble(|a| {
            let mut has_stopped = a.create_label();
            a.cmp(byte_ptr(rsp + frame::STOP_REQUEST), 0)?;
            a.je(has_stopped)?;
            a.mov(byte_ptr(rsp + frame::STOP_REQUEST), 0)?;
            a.mov(eax, STOP_CALL)?;
            a.syscall()?;
            a.set_label(&mut has_stopped)?;
            a.cmp(byte_ptr(rsp + frame::IS_SHARED), 0)
        })?;
        let to_own = out.jump_if(JumpCondition::Equal);
        out.fill(to_own, self.last_registers)?;
        out.assemble(|a| {
            restore_last_registers(a, self.live)?;
            // The exchange restores rsp and unlocks the stack at once, by leaving the frame's own address in the slot.
            a.xchg(rsp + frame::register(RSP), rsp)
        })?;
        out.begin(BETWEEN);
        let onward = out.jump();
        out.fill(onward, self.end)
    }
}

/// Emits the code that puts the index of the hint for the program's stack pointer in rax.
fn hint_index(a: &mut CodeAssembler, spill: Spill) -> Result<(), IcedError> {
    /// The low bits of the stack pointer that the hash ignores. The smallest stack of a goroutine is 2 KiB.
    const SAME_STACK_BITS: u32 = 11;
    a.lea(rax, rsp + spill.depth())?;
    a.shr(rax, SAME_STACK_BITS)?;
    a.imul_3(eax, eax, (directory::HASH_MULTIPLIER >> 32) as i32)?;
    a.shr(eax, 32 - directory::HINT_BITS)
}
