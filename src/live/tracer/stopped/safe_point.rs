//! Moves a stopped thread through our code, a piece at a time, until it is at a safe point.
//!
//! The tracer can be killed at any moment, and a trap flag or a trap that it left behind would then kill the program.
//! So a thread is moved by changing its registers, and where it has to run, it runs up to a system call that does no
//! harm. Only a debugger's steps, and instructions that cannot be copied, use the kernel's single step.

use anyhow::Result;

use super::StoppedThread;
use crate::base::address::Address;
use crate::live::instrument::PcLocation;
use crate::live::tracer::decisions::{self, HeldSignal, NextMove, Situation};
use crate::live::tracer::thread::{Awaited, Motion, ThreadPosition};
use crate::target::probe::{self, LONGEST_INSTRUCTION, ThreadRegisters, TrampolinePosition, frame};
use crate::target::process::{FAULTS, Pid, Registers, WaitStatus, fault_mask, proc, thread};

fn set_state(tid: Pid, registers: &mut Registers, state: &ThreadRegisters) -> Result<()> {
    state.write_to(registers);
    Ok(thread::set_registers(tid, registers)?)
}

impl StoppedThread<'_> {
    /// Brings the thread to a safe point if it needs one, and returns that address. A safe point is in the program's
    /// own code, with the program's own registers, where a signal handler or a debugger may see the thread.
    ///
    /// Returns `None` if the thread has been resumed instead: for good, or up to a stop at which this is called again.
    pub fn run_to_safe_point(&mut self) -> Result<Option<Address>> {
        while let Motion::Stopped(status) = self.thread.motion {
            if !self.is_halting && !self.thread.needs_safe_point() {
                self.go_on(0)?;
            } else if let Some(address) = self.make_move(status)? {
                return Ok(Some(address));
            }
        }
        Ok(None)
    }

    /// Resets the state of moving the thread out of the monitor's code, now that it has arrived and been dealt with. It
    /// may then run freely again.
    pub fn end_advance(&mut self) {
        self.thread.advance.moves = 0;
        self.thread.advance.awaits = Awaited::Nothing;
    }

    /// If the thread is where a signal handler or a debugger may see it, returns that address in the program's own
    /// code. Otherwise moves or resumes it a little way out of the monitor's code, and returns `None`.
    fn make_move(&mut self, status: WaitStatus) -> Result<Option<Address>> {
        // The kernel reports our interrupt before a trap that has already happened, and the pc is then not to be
        // trusted. So if a trap is pending, resume the thread to get that stop first.
        if matches!(status, WaitStatus::Interrupt | WaitStatus::GroupStop(_)) {
            let signals = proc::status(self.tid)?;
            if signals.pending & !signals.blocked & fault_mask() != 0 {
                self.resume(|tid| thread::cont(tid, 0))?;
                return Ok(None);
            }
        }
        let mut registers = thread::registers(self.tid)?;
        if status == WaitStatus::Syscall
            && registers.is_entering_system_call()
            && self.space.locate(registers.pc()) != PcLocation::Step
        {
            // The thread is entering one of the program's own system calls. Let it make the call, with a
            // `PTRACE_INTERRUPT` pending so that it cannot block.
            thread::interrupt(self.tid)?;
            self.resume(|tid| thread::syscall(tid, 0))?;
            return Ok(None);
        }
        self.undo_spill(&mut registers)?;
        match self.space.locate(registers.pc()) {
            PcLocation::Program => return self.stop_or_advance(&registers, registers.pc(), false),
            PcLocation::Trampoline(TrampolinePosition::At { original, hooks_done }) => {
                return self.stop_or_advance(&registers, original, hooks_done);
            }
            PcLocation::Step | PcLocation::Trampoline(TrampolinePosition::Claiming(_)) => {
                self.finish_steps(registers.probe_frame())?
            }
            PcLocation::Trampoline(_) => self.advance()?,
        }
        Ok(None)
    }

    /// Decides whether a signal handler or a debugger may see the thread where it is: at the program's `address`, or at
    /// a trampoline's copy of that instruction. If so, returns `address`. Otherwise moves the thread on and returns
    /// `None`. `hooks_done` says that the probe at `address` has already run.
    fn stop_or_advance(
        &mut self,
        registers: &Registers,
        address: Address,
        hooks_done: bool,
    ) -> Result<Option<Address>> {
        let situation = self.situation(registers, address, hooks_done);
        let advances = match decisions::next_move(situation) {
            NextMove::None => false,
            NextMove::Advance => true,
            NextMove::AdvanceUnlessSystemCall => {
                !probe::enters_kernel(&self.space.remote.memory.read_vec(registers.pc(), 2)?)
            }
        };
        if advances {
            self.advance()?;
            return Ok(None);
        }
        if situation.is_in_trampoline && situation.is_in_system_call {
            // The thread is in a system call that a probe has moved into a trampoline, and the kernel must restart it
            // there. So the pc stays, and our code must never be unmapped.
            self.space.is_pinned = true;
        } else if situation.is_in_trampoline {
            thread::set_pc(self.tid, address)?;
            self.thread.context.hooks.done_at =
                hooks_done.then_some(ThreadPosition { pc: address, sp: registers.stack_pointer() });
        }
        if !self.thread.is_at_skipped_call() {
            return Ok(Some(address));
        }
        // After injected steps, the registers may be those of an interrupted system call. The kernel restarts that only
        // on its way out of a signal or an interrupt, and the held signal may be blocked by now.
        if !situation.must_stay && situation.held.is_some() && !situation.is_in_system_call {
            // ptrace can deliver a signal only from a signal-delivery stop, and this is a system-call stop. So the
            // signal is sent again, to arrive at this same place.
            self.thread.signals.requeue_held();
            self.thread.signals.resend(self.thread.process, self.tid)?;
            self.thread.signals.restore_mask(self.tid)?;
            self.resume(|tid| thread::cont(tid, 0))?;
        } else {
            self.leave_skipped_call()?;
        }
        Ok(None)
    }

    fn situation(&self, registers: &Registers, address: Address, hooks_done: bool) -> Situation {
        let is_within_tail_call = self.space.instrumentation.as_ref().is_some_and(|instrumentation| {
            let probes = &instrumentation.probes;
            probes.within_tail_calls.contains(&(address, hooks_done)) && !probes.debugger.is_wanted(address)
        });
        let kind_of = |signal| if FAULTS.contains(&signal) { HeldSignal::Fault } else { HeldSignal::Asynchronous };
        Situation {
            address,
            is_in_trampoline: address != registers.pc(),
            is_patched: self.space.is_patched(address),
            hooks_done,
            is_in_system_call: registers.is_in_system_call(),
            is_within_tail_call: is_within_tail_call && self.thread.context.hooks.done_at.is_none(),
            must_stay: self.is_halting || !self.thread.violations.list.is_empty(),
            held: self.thread.signals.held_number().map(kind_of),
            stepping: self.thread.stepping,
            moves: self.thread.advance.moves,
        }
    }

    /// Takes the thread out of the middle of a trampoline's saving or restoring of registers, so that its `registers`
    /// are the program's. A save is undone, and a restore is finished.
    pub(super) fn undo_spill(&mut self, registers: &mut Registers) -> Result<()> {
        let PcLocation::Trampoline(position) = self.space.locate(registers.pc()) else { return Ok(()) };
        let remote = self.space.remote.clone();
        let mut state = ThreadRegisters::of(registers);
        let read = |address| Ok(remote.memory.read_u64(address)?);
        match position {
            TrampolinePosition::Claiming(_) if state.has_zero_flag() => return Ok(()),
            TrampolinePosition::Spilled(spill) | TrampolinePosition::Claiming(spill) => spill.undo(&mut state, read)?,
            TrampolinePosition::Leaving { resume } => {
                let frame = state.stack_pointer();
                state.leave_frame(resume, read)?;
                let stacks = self.space.instrumented()?.stacks()?;
                stacks.reset(&mut &*remote, frame)?;
                if let Some(borrowed) = self.thread.advance.borrowed_stack.take() {
                    stacks.give_back(borrowed);
                }
            }
            TrampolinePosition::At { .. } | TrampolinePosition::Between { .. } | TrampolinePosition::Framed { .. } => {
                return Ok(());
            }
        }
        set_state(self.tid, registers, &state)
    }

    /// Resumes a thread that is inside the generated code, so that it finishes checking the current event. This sets a
    /// flag in its `frame` of saved registers, which makes it stop for the tracer, at a system call, before it returns
    /// to the program.
    fn finish_steps(&mut self, frame: Address) -> Result<()> {
        self.space.remote.memory.write(frame + frame::STOP_REQUEST as u64, &[1])?;
        self.run_to_system_call()
    }

    fn run_to_system_call(&mut self) -> Result<()> {
        if self.thread.advance.awaits == Awaited::RepeatedCall {
            return self.resume(|tid| thread::syscall(tid, 0));
        }
        self.thread.advance.awaits = Awaited::SkippedCall;
        self.resume(|tid| thread::skip_syscall(tid, 0))
    }

    /// Deals with a system-call stop that the tracer has arranged while it moves the thread out of the monitor's code.
    /// Such a stop serves in place of a trap, which would kill the program if the tracer died.
    pub fn on_awaited_call(&mut self) -> Result<()> {
        let registers = thread::registers(self.tid)?;
        let has_ended_injected_step = registers.pc() == self.space.instrumented()?.stub.step_end;
        match self.thread.advance.awaits {
            Awaited::RepeatedCall if registers.is_in_system_call() && !registers.is_entering_system_call() => {
                self.thread.advance.awaits = Awaited::Nothing;
                Ok(())
            }
            Awaited::RepeatedCall => self.run_to_system_call(),
            _ if has_ended_injected_step => self.enter_next_injected_step(),
            // The tracer had the kernel skip this system call, expecting the dummy call that only serves to stop the
            // thread. But it was a real one of the generated code's, as to wait for a lock or around a trap to the
            // tracer, so it is made again.
            _ if self.space.locate(registers.pc()) == PcLocation::Step => {
                thread::set_registers(self.tid, &registers.rewound_to_syscall())?;
                self.thread.advance.awaits = Awaited::RepeatedCall;
                self.run_to_system_call()
            }
            _ => Ok(thread::set_registers(self.tid, &registers.without_syscall())?),
        }
    }

    /// Moves the thread forward by one instruction, to get it out of the monitor's code. A trampoline's whole call of
    /// the generated checks counts as one. A jump is emulated, and the thread stays stopped. Any other instruction, and
    /// any single step for a debugger, is run by resuming the thread until its next stop.
    pub(super) fn advance(&mut self) -> Result<()> {
        let mut registers = thread::registers(self.tid)?;
        let pc = registers.pc();
        if let Some(framed) = self.space.patcher().and_then(|patcher| patcher.frame_entry(pc)) {
            return self.enter_steps(registers, framed);
        }
        // A debugger's single step must end in a real trap, so it is not emulated.
        if self.thread.stepping.is_some() {
            return self.single_step();
        }
        let remote = self.space.remote.clone();
        let Some(instrumentation) = &mut self.space.instrumentation else { return self.single_step() };
        let has_shadow_stack = instrumentation.probes.has_shadow_stack;
        let Some(patcher) = instrumentation.probes.patcher_mut() else { return self.single_step() };
        let mut code = [0; LONGEST_INSTRUCTION];
        remote.memory.read_some(pc, &mut code)?;
        let mut state = ThreadRegisters::of(&registers);
        if let Some(entry) = patcher.redirect(pc).filter(|&entry| entry != pc) {
            state.pc = entry;
        } else if !state.emulate(&code, has_shadow_stack, |address| Ok(remote.memory.read_u64(address)?)) {
            remote.worker.set(self.tid);
            let copy = patcher.locate(pc).and_then(|_| patcher.displace(&mut &*remote, pc, &code).ok()?);
            let Some(copy) = copy else { return self.single_step() };
            self.thread.advance.moves += 1;
            thread::set_pc(self.tid, copy)?;
            return self.run_to_system_call();
        }
        self.thread.advance.moves += 1;
        set_state(self.tid, &mut registers, &state)
    }

    /// Runs the checks that the thread's trampoline is about to call. The tracer saves the registers itself, on a spare
    /// stack of the monitor's, so that none of the thread's own stack is used. `framed` is the address in the
    /// trampoline just after the code that would have saved them.
    pub(super) fn enter_steps(&mut self, mut registers: Registers, framed: Address) -> Result<()> {
        let frame = self.borrow_stack()?;
        let mut state = ThreadRegisters::of(&registers);
        self.space.remote.memory.write(frame, &state.enter_frame(framed, frame, registers.thread_pointer()))?;
        set_state(self.tid, &mut registers, &state)?;
        self.thread.advance.moves += 1;
        if let Some(stepping) = &mut self.thread.stepping {
            stepping.has_run = true;
        }
        self.run_to_system_call()
    }

    /// Lends the thread one of the monitor's spare stacks to run generated code on, unless it has one already. Returns
    /// the address of the frame on that stack.
    pub(super) fn borrow_stack(&mut self) -> Result<Address> {
        let remote = self.space.remote.clone();
        remote.worker.set(self.tid);
        let frame = match self.thread.advance.borrowed_stack {
            Some(frame) => frame,
            None => self.space.instrumented()?.stacks()?.borrow(&mut &*remote)?,
        };
        self.thread.advance.borrowed_stack = Some(frame);
        Ok(frame)
    }

    pub fn single_step(&mut self) -> Result<()> {
        if self.thread.is_at_skipped_call() {
            return self.leave_skipped_call();
        }
        self.thread.signals.unblock_trap(self.tid)?;
        self.thread.advance.moves += 1;
        self.thread.advance.awaits = Awaited::SingleStep;
        self.resume(|tid| thread::step(tid, 0))
    }

    /// The thread is at the entry of a system call that the tracer has told the kernel to skip, and that only served to
    /// stop it. This turns that stop into an ordinary `PTRACE_INTERRUPT` stop at the same pc.
    fn leave_skipped_call(&mut self) -> Result<()> {
        thread::interrupt(self.tid)?;
        self.resume(|tid| thread::cont(tid, 0))
    }
}
