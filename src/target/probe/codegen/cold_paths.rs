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

/// The points at which a probe's register save and restore branches off to its rarely taken paths, and at which those
/// come back. The rare paths are emitted later, behind the trampoline's main code.
pub struct ColdPaths {
    pub directory: StackDirectory,
    /// What the thread has pushed when it takes the jump `to_dead` or `to_search`: rax and r15 are on the program's
    /// stack, and the status flags are packed in ax.
    pub spill: Spill,
    pub live: LiveState,
    /// The jump that is taken when the tracer process has died. It leads to code that skips the probe's checks.
    pub to_dead: Fixup,
    /// The jump that is taken when the process has several threads. It leads to code that looks up the stack on which
    /// this thread runs the probe's checks.
    pub to_search: Fixup,
    /// The jump that is taken after the probe's checks have run, if the tracer has asked the thread to stop, or if the
    /// thread is on the stack that several threads share, and must unlock it.
    pub to_attention: Fixup,
    /// The address at which the main path goes on once the thread has found its stack for the checks, and r15 points to
    /// the register save area on that stack.
    pub found: Address,
    /// The address at which the main path restores the flags and the registers that it restores last: rax, rcx, r11,
    /// r15 and rsp.
    pub last_registers: Address,
    /// The address just past the code that restores the registers, where the thread has the program's state again.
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

    /// Emits the search for the thread's side stack, the separate stack on which it runs a probe's checks. The code
    /// tries a cached guess, then a hash table keyed by the thread pointer, and last locks a stack that all threads
    /// share. Without `rdfsbase` the thread pointer cannot be read, so every thread takes the shared stack.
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

    /// Emits the lookup of the thread pointer in the hash table that gives each thread its stack for the checks. A hit
    /// is cached under the thread's rsp for the next time, and a miss falls through to the code that follows.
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

    /// Emits a spin loop that locks the fallback stack, which threads without their own stack for the checks share. The
    /// lock word is the slot for rsp in that stack's register save area, and the thread takes it by storing its rsp
    /// there with `cmpxchg`.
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

    /// Emits the fast path of the search for the thread's stack for the checks: it tries the one that was last used by
    /// a thread with a nearby rsp. Returns which registers are on the program's stack after a miss.
    ///
    /// `rdfsbase` is slow, and everything after the search waits for the stack's address. With this guess the processor
    /// can run ahead, since `rdfsbase` only confirms it.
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

    /// Emits the end of a successful search for the thread's stack for the checks, whose address is now in r15. The
    /// code pops the two extra words that the search had pushed, and jumps back to the main path.
    fn enter_frame(&self, out: &mut Emitter) -> Result<()> {
        out.begin(TrampolinePosition::Framed { on_fault: None });
        out.assemble(|a| a.pop(rcx).and_then(|()| a.pop(rax)))?;
        let onward = out.jump();
        out.fill(onward, self.found)
    }

    /// Emits the path that skips the probe's checks when the tracer has died. The separate stacks on which checks run
    /// are unsafe then, because nobody gives one to a new thread, or keeps signal handlers from running on them.
    fn skip_steps(&self, out: &mut Emitter) -> Result<()> {
        out.fill(self.to_dead, out.here())?;
        out.begin(TrampolinePosition::Spilled(self.spill));
        out.assemble(restore_flags)?;
        Spill { has_flags_in_ax: false, ..self.spill }.pop_all(out)?;
        let onward = out.jump();
        out.fill(onward, self.end)
    }

    /// Emits the rare path that follows a probe's checks. It stops for the tracer if the tracer has asked for that, and
    /// it unlocks the fallback stack that threads share if the thread is on it.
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
            // One `xchg` both restores rsp and unlocks the shared stack: the slot for the saved rsp is also the lock
            // word, and it means "free" when it holds the save area's own address.
            a.xchg(rsp + frame::register(RSP), rsp)
        })?;
        out.begin(BETWEEN);
        let onward = out.jump();
        out.fill(onward, self.end)
    }
}

/// Emits the code that hashes the program's stack pointer into rax. The result indexes the cache that guesses which
/// stack this thread uses for the checks.
fn hint_index(a: &mut CodeAssembler, spill: Spill) -> Result<(), IcedError> {
    /// The low bits of the stack pointer that the hash ignores. The smallest stack of a goroutine is 2 KiB.
    const SAME_STACK_BITS: u32 = 11;
    a.lea(rax, rsp + spill.depth())?;
    a.shr(rax, SAME_STACK_BITS)?;
    a.imul_3(eax, eax, (directory::HASH_MULTIPLIER >> 32) as i32)?;
    a.shr(eax, 32 - directory::HINT_BITS)
}
