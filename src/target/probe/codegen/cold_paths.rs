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

/// The jumps and labels that join a trampoline's main code to its rarely taken paths, such as the one that skips the
/// checks when the tracer has died. They are kept because the rare paths are emitted later, behind the main code.
pub struct ColdPaths {
    pub directory: StackDirectory,
    /// What a trampoline has saved by the time that it takes the jump `to_dead` or `to_search` to a rare path: rax and
    /// r15 are on the program's stack, and the status flags are packed in ax.
    pub spill: Spill,
    pub live: LiveState,
    /// The jump that is taken when the tracer process has died. It leads to code that skips the probe's checks.
    pub to_dead: Fixup,
    /// The jump that is taken when the process has several threads. It leads to code that looks up the stack on which
    /// this thread runs the probe's checks.
    pub to_search: Fixup,
    /// The jump to a rare path that follows a probe's checks. It is taken if the tracer has asked the thread to stop,
    /// or if the checks ran on the fallback stack that threads share, which must now be unlocked.
    pub to_attention: Fixup,
    /// Each thread runs a probe's checks on a separate stack. This is the address in the trampoline at which a thread
    /// goes on once it has looked up that stack, with r15 pointing to the register save area there.
    pub found: Address,
    /// The address, near the end of a trampoline's code for one probe, at which it restores the program's flags and the
    /// last of its registers: rax, rcx, r11, r15 and rsp.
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

    /// Emits code that looks up the thread pointer in a hash table, to find the separate stack on which this thread
    /// runs a probe's checks. On a hit, the code caches that stack under a hash of rsp for the next time. On a miss, it
    /// falls through.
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

    /// Emits a spin lock for the fallback stack, on which threads run a probe's checks if they have no separate stack
    /// of their own. The lock word is where that stack keeps the saved rsp, so one `cmpxchg` both takes the lock and
    /// saves rsp.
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

    /// Emits the fast path for finding the separate stack on which a thread runs a probe's checks. The code guesses the
    /// stack from a cache that is indexed by a hash of rsp, and confirms the guess against the thread pointer. Reading
    /// that with `rdfsbase` is slow, and the guess lets the processor run ahead meanwhile.
    ///
    /// Returns what the code has left pushed on the program's stack if the guess is wrong.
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

    /// Emits the code that runs once a thread has looked up the separate stack on which it runs a probe's checks, and
    /// has that stack's address in r15. The code pops the two words that the lookup had pushed, and jumps back to the
    /// trampoline's main path.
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
            // One `xchg` both restores the program's rsp and unlocks the fallback stack on which threads take turns to
            // run checks. The word that holds the saved rsp is also the lock, and it means "free" when it holds the
            // address of that stack's register save area, which is what rsp is now.
            a.xchg(rsp + frame::register(RSP), rsp)
        })?;
        out.begin(BETWEEN);
        let onward = out.jump();
        out.fill(onward, self.end)
    }
}

/// Emits code that hashes the program's stack pointer into rax. The hash indexes a cache from which a trampoline
/// guesses the separate stack on which this thread runs a probe's checks.
fn hint_index(a: &mut CodeAssembler, spill: Spill) -> Result<(), IcedError> {
    /// The number of low bits of rsp that are dropped before it is hashed, so that nearby addresses on one stack hash
    /// alike. The smallest stack, a goroutine's, is 2 KiB.
    const SAME_STACK_BITS: u32 = 11;
    a.lea(rax, rsp + spill.depth())?;
    a.shr(rax, SAME_STACK_BITS)?;
    a.imul_3(eax, eax, (directory::HASH_MULTIPLIER >> 32) as i32)?;
    a.shr(eax, 32 - directory::HINT_BITS)
}
