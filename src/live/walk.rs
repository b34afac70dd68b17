//! Moves a stopped thread through our code, a piece at a time. `settle` decides how far.
//!
//! The tracer can be killed at any moment, and a trap flag or a trap that it left behind would then kill the program.
//! So a thread is moved by changing its registers, and where it has to run, it runs up to a system call that does no
//! harm. Only a debugger's steps, and instructions that cannot be copied, use the kernel's single step.

use anyhow::Result;

use super::Agent;
use super::settle::{is_entering_system_call, is_in_system_call};
use super::space::Whereabouts;
use super::thread::Walk;
use crate::target::probe::{LONGEST_INSTRUCTION, Position, ThreadState, frame};
use crate::target::process::{self, NO_SYSCALL, Pid, Registers, SYSCALL_LENGTH, signal_bit, thread};

fn state_of(registers: &Registers) -> ThreadState {
    let [general @ .., pc] = process::dwarf_order(registers);
    ThreadState { general, pc, flags: registers.eflags }
}

fn set_state(tid: Pid, registers: &mut Registers, state: &ThreadState) -> Result<()> {
    let mut values = [state.pc; 17];
    values[..16].copy_from_slice(&state.general);
    process::set_dwarf_order(registers, &values);
    registers.eflags = state.flags;
    Ok(thread::set_registers(tid, registers)?)
}

impl Agent {
    /// Takes a thread out of the middle of a save or a restore, so that its registers are the program's.
    pub(super) fn unspill(&mut self, tid: Pid, registers: &mut Registers) -> Result<()> {
        let (thread, space) = self.thread_and_space(tid)?;
        let Whereabouts::Trampoline(position) = space.whereabouts(registers.rip) else { return Ok(()) };
        let (host, mut state) = (space.host.clone(), state_of(registers));
        let read = |address| Ok(host.memory.read_u64(address)?);
        match position {
            Position::Claiming(_) if state.has_zero_flag() => return Ok(()),
            Position::Spilled(spill) | Position::Claiming(spill) => spill.undo(&mut state, read)?,
            Position::Leaving { resume } => {
                let frame = state.stack_pointer();
                state.leave_frame(resume, read)?;
                let stacks = space.checks()?.stacks()?;
                stacks.reset(&mut &*host, frame)?;
                if let Some(borrowed) = thread.borrowed_stack.take() {
                    stacks.give_back(borrowed);
                }
            }
            Position::At { .. } | Position::Between { .. } | Position::Framed { .. } => return Ok(()),
        }
        set_state(tid, registers, &state)
    }

    /// Lets a thread that has a frame run on until it is about to leave that.
    pub(super) fn finish_steps(&mut self, tid: Pid, frame: u64) -> Result<()> {
        let (thread, space) = self.thread_and_space(tid)?;
        thread.awaits_step_trap = false;
        space.host.memory.write(frame.wrapping_add(frame::STOP_REQUEST as u64), &[1])?;
        self.run_to_stop(tid)
    }

    fn run_to_stop(&mut self, tid: Pid) -> Result<()> {
        let thread = self.thread(tid)?;
        if thread.walk == Walk::Repeating {
            return self.resume(tid, |tid| thread::syscall(tid, 0));
        }
        thread.walk = Walk::Skipping;
        self.resume(tid, |tid| thread::skip_syscall(tid, 0))
    }

    /// A stop at a system call, of a thread that is being walked.
    pub(super) fn on_walk_call(&mut self, tid: Pid) -> Result<()> {
        let mut registers = thread::registers(tid)?;
        let (thread, space) = self.thread_and_space(tid)?;
        let is_excursion_over = registers.rip == space.checks()?.stub.step_end;
        match thread.walk {
            Walk::Repeating if is_in_system_call(&registers) && !is_entering_system_call(&registers) => {
                thread.walk = Walk::Idle;
            }
            Walk::Repeating => return self.run_to_stop(tid),
            _ if is_excursion_over => self.continue_excursion(tid)?,
            // A step makes calls of its own, to wait for a lock or to ask the agent.
            _ if space.whereabouts(registers.rip) == Whereabouts::Step => {
                (registers.rip, registers.rax) = (registers.rip - SYSCALL_LENGTH, registers.orig_rax);
                thread::set_registers(tid, &Registers { orig_rax: NO_SYSCALL, ..registers })?;
                thread.walk = Walk::Repeating;
                return self.run_to_stop(tid);
            }
            _ => thread::set_registers(tid, &Registers { orig_rax: NO_SYSCALL, ..registers })?,
        }
        self.settle(tid)
    }

    /// Moves a thread past one instruction, or one call of steps.
    pub(super) fn advance(&mut self, tid: Pid) -> Result<()> {
        let mut registers = thread::registers(tid)?;
        let (thread, space) = self.thread_and_space(tid)?;
        let (host, pc) = (space.host.clone(), registers.rip);
        if let Some(framed) = space.patcher().and_then(|patcher| patcher.frame_entry(pc)) {
            return self.enter_steps(tid, registers, framed);
        }
        // A debugger's step is to end in a trap.
        let is_stepped = thread.stepping.is_some();
        let Some(checks) = space.checks.as_mut().filter(|_| !is_stepped) else { return self.single_step(tid) };
        let has_shadow_stack = checks.probes.has_shadow_stack;
        let Some(patcher) = checks.probes.patcher_mut() else { return self.single_step(tid) };
        let mut code = [0; LONGEST_INSTRUCTION];
        host.memory.read_some(pc, &mut code)?;
        let mut state = state_of(&registers);
        if let Some(entry) = patcher.redirect(pc).filter(|&entry| entry != pc) {
            state.pc = entry;
        } else if !state.emulate(&code, has_shadow_stack, |address| Ok(host.memory.read_u64(address)?)) {
            host.worker.set(tid);
            let copy = patcher.locate(pc).and_then(|_| patcher.displace(&mut &*host, pc, &code).ok()?);
            let Some(copy) = copy else { return self.single_step(tid) };
            thread.steps_taken += 1;
            thread::set_pc(tid, copy)?;
            return self.run_to_stop(tid);
        }
        thread.steps_taken += 1;
        set_state(tid, &mut registers, &state)?;
        self.settle(tid)
    }

    /// Runs the steps that a thread is about to call on a stack of our choice. This takes none of its own stack.
    pub(super) fn enter_steps(&mut self, tid: Pid, mut registers: Registers, framed: u64) -> Result<()> {
        let frame = self.borrow_stack(tid)?;
        let (thread, space) = self.thread_and_space(tid)?;
        let mut state = state_of(&registers);
        space.host.memory.write(frame, &state.enter_frame(framed, frame, registers.fs_base))?;
        set_state(tid, &mut registers, &state)?;
        thread.steps_taken += 1;
        if let Some(stepping) = &mut thread.stepping {
            stepping.has_run = true;
        }
        self.run_to_stop(tid)
    }

    /// The frame of a stack that is this thread's until it has left it.
    pub(super) fn borrow_stack(&mut self, tid: Pid) -> Result<u64> {
        let (thread, space) = self.thread_and_space(tid)?;
        let host = space.host.clone();
        host.worker.set(tid);
        let frame = match thread.borrowed_stack {
            Some(frame) => frame,
            None => space.checks()?.stacks()?.borrow(&mut &*host)?,
        };
        Ok(*thread.borrowed_stack.insert(frame))
    }

    pub(super) fn single_step(&mut self, tid: Pid) -> Result<()> {
        if self.thread(tid)?.is_at_skipped_call() {
            return self.interrupt_again(tid);
        }
        let thread = self.thread(tid)?;
        let mask = thread::signal_mask(tid)?;
        if mask & signal_bit(libc::SIGTRAP) != 0 {
            thread.borrowed_mask.unblocked = signal_bit(libc::SIGTRAP);
            thread::set_signal_mask(tid, mask & !signal_bit(libc::SIGTRAP))?;
        }
        thread.steps_taken += 1;
        thread.awaits_step_trap = true;
        thread.walk = Walk::Idle;
        self.resume(tid, |tid| thread::step(tid, 0))
    }

    /// Takes a thread from the entry of a skipped call to an ordinary stop at the same place.
    pub(super) fn interrupt_again(&mut self, tid: Pid) -> Result<()> {
        thread::interrupt(tid)?;
        self.resume(tid, |tid| thread::cont(tid, 0))
    }
}
