//! Tells the traps and faults that our own code causes from the program's signals, and deals with each kind.

use anyhow::Result;

use super::StoppedThread;
use crate::base::address::Address;
use crate::live::instrument::{Instrumentation, PcLocation};
use crate::live::tracer::thread::{FIRST_REAL_TIME_SIGNAL, Motion, ThreadPosition};
use crate::target::probe::{self, INT3, LONGEST_INSTRUCTION, TrampolinePosition, frame};
use crate::target::process::proc::{self, Disposition};
use crate::target::process::{self, FAULTS, Registers, SignalInfo, WaitStatus, thread};

/// Where a signal that has stopped a thread comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignalKind {
    /// The thread has run an `int3`.
    Breakpoint,
    /// The thread has made a single step, or has hit a watchpoint.
    DebugTrap,
    /// The thread's instruction has faulted.
    Fault,
    /// A process, a timer or the terminal has sent the signal.
    Sent,
}

impl SignalKind {
    pub fn of(signal: i32, info: &SignalInfo) -> SignalKind {
        match signal {
            libc::SIGTRAP if info.code() == libc::SI_KERNEL => SignalKind::Breakpoint,
            _ if !FAULTS.contains(&signal) || !info.is_from_kernel() => SignalKind::Sent,
            libc::SIGTRAP => SignalKind::DebugTrap,
            _ => SignalKind::Fault,
        }
    }
}

/// Whose instruction has raised a fault that the tracer did not expect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultOrigin {
    Program,
    /// The fault is in the monitor's own code, which happens only if the program has unmapped or overwritten our
    /// memory.
    DamagedMonitor,
}

impl StoppedThread<'_> {
    /// Handles a fault or a watchpoint hit that a probe's trampoline has caused by pushing registers on the program's
    /// stack, and returns true if the signal in `info` was that. Otherwise the signal is the program's: any half-done
    /// save or restore of registers is undone or finished, and `info` and `registers` are updated to match.
    pub fn on_fault_at_spill(&mut self, info: &mut SignalInfo, registers: &mut Registers) -> Result<bool> {
        let Some(patcher) = self.space.patcher() else { return Ok(false) };
        let pc = registers.pc();
        let has_pushed = match patcher.locate(pc) {
            Some(TrampolinePosition::Spilled(spill)) => spill.depth() > 0,
            Some(TrampolinePosition::Claiming(_) | TrampolinePosition::Leaving { .. }) => true,
            _ => false,
        };
        if info.signal() == libc::SIGTRAP && has_pushed {
            // The trampoline's push has hit a debugger's watchpoint on a part of the stack that is no longer in use.
            // The hit is discarded.
            thread::take_watch_hits(self.tid)?;
            self.thread.advance.end_single_step();
            return Ok(true);
        }
        let is_push = info.signal() != libc::SIGTRAP
            && info.signal() != libc::SIGILL
            && (has_pushed || patcher.frame_entry(pc).is_some());
        self.undo_spill(registers)?;
        if info.address() == pc {
            info.set_address(registers.pc());
        }
        if !is_push {
            return Ok(false);
        }
        self.restore_handler(info.signal())?;
        // The trampoline's push faulted because the program's stack is full. Run the checks on a spare stack, so that
        // the program overflows only if it would without the monitor.
        if let Some(framed) = self.space.patcher().and_then(|patcher| patcher.frame_entry(registers.pc())) {
            self.enter_steps(*registers, framed)?;
        }
        Ok(true)
    }

    /// If the `int3` at `address` is part of one of our patches, sets the thread's pc to the matching place in the
    /// trampoline. If the patch has been removed since, the restored instruction is run instead. Returns true in both
    /// cases.
    pub fn on_patch_breakpoint(&mut self, address: Address) -> Result<bool> {
        let Some(patcher) = self.space.patcher() else { return Ok(false) };
        match patcher.redirect(address) {
            Some(destination) => thread::set_pc(self.tid, destination)?,
            None if patcher.was_patched(address) => thread::set_pc(self.tid, address)?,
            None => return Ok(false),
        }
        Ok(true)
    }

    /// Deals with a SIGILL at `pc`, and returns true if one of our patches caused it. Where our jump covers several
    /// instructions, each of them starts with a byte that traps, and some of those bytes are illegal opcodes. The
    /// thread is then sent on to the trampoline.
    pub fn on_illegal_instruction(&mut self, pc: Address) -> Result<bool> {
        let Some(patcher) = self.space.patcher() else { return Ok(false) };
        let retried = &mut self.thread.context.hooks.retried;
        let Some(destination) = patcher.redirect(pc) else {
            // The patch may have been removed since. If the instruction faults a second time, it is the program's.
            return Ok(patcher.was_patched(pc) && retried.replace(pc) != Some(pc));
        };
        thread::set_pc(self.tid, destination)?;
        *retried = None;
        Ok(true)
    }

    /// Skips an instruction of ours that has faulted while it read the program's memory, which makes the expression
    /// that it belongs to undefined. Returns true if the fault was of that kind.
    pub fn on_bad_read(&mut self, registers: &Registers) -> Result<bool> {
        let pc = registers.pc();
        if let Some(TrampolinePosition::Framed { on_fault: Some(onward) }) =
            self.space.patcher().and_then(|it| it.locate(pc))
        {
            thread::set_pc(self.tid, onward)?;
            return Ok(true);
        }
        if let Some(clock) = self.space.clock()
            && let Some(Instrumentation { engine, .. }) = &self.space.instrumentation
            && pc.get() == engine.runtime.counter_read
        {
            // The thread has forbidden itself to read the time stamp counter, so the tracer tells the time from now on.
            clock.forbid_counter();
            thread::set_pc(self.tid, Address::new(engine.runtime.clock))?;
            return Ok(true);
        }
        if self.space.locate(pc) != PcLocation::Step || !self.space.instrumented()?.engine.reads_program_at(pc.get()) {
            return Ok(false);
        }
        let memory = &self.space.remote.memory;
        let mut code = [0; LONGEST_INSTRUCTION];
        memory.read_some(pc, &mut code)?;
        let Some(length) = probe::instruction_length(&code) else { return Ok(false) };
        memory.write_u64(registers.probe_frame() + frame::FAULT as u64, 1)?;
        thread::set_pc(self.tid, pc + length as u64)?;
        Ok(true)
    }

    /// Keeps a fault or a trap that the program has caused itself, to be delivered to it. If the instruction had been
    /// copied into a trampoline, the pc and `info` are changed to show its original address. If the monitor's own code
    /// has faulted, the checks are switched off instead.
    pub fn on_unexpected_fault(&mut self, mut info: SignalInfo, mut registers: Registers) -> Result<FaultOrigin> {
        // The faulting instruction may be a copy in a probe's trampoline, so `original` is its address in the program's
        // own code. `stack_change` undoes what the copy has done to the stack pointer so far. It is `None` if the probe
        // on the instruction has yet to run.
        let (original, stack_change) = match self.space.locate(registers.pc()) {
            PcLocation::Program => (registers.pc(), None),
            PcLocation::Trampoline(TrampolinePosition::At { original, hooks_done }) => {
                (original, hooks_done.then_some(0))
            }
            PcLocation::Trampoline(TrampolinePosition::Between { fault: Some((original, undone)) }) => {
                (original, Some(undone))
            }
            PcLocation::Trampoline(_) | PcLocation::Step => {
                self.space.is_pinned = true;
                self.space.switch_off();
                return Ok(FaultOrigin::DamagedMonitor);
            }
        };
        if original != registers.pc() {
            if info.address() == registers.pc() {
                info.set_address(original);
            }
            registers.set_pc(original);
            registers.set_stack_pointer(registers.stack_pointer().offset_by(stack_change.unwrap_or(0)));
            thread::set_registers(self.tid, &registers)?;
            self.thread.context.hooks.done_at = stack_change.map(|_| ThreadPosition::of(&registers));
        }
        // The fault is delivered first. A signal that the tracer was holding back for this thread is sent to it again
        // later.
        self.thread.signals.requeue_held();
        self.thread.signals.held = Some(info);
        Ok(FaultOrigin::Program)
    }

    /// Resumes a thread that can never leave our damaged code, with the `signal` of its fault.
    pub fn abandon_to(&mut self, signal: i32) -> Result<()> {
        if self.thread.injected.take().is_some() {
            self.wake_postponed();
        }
        self.go_on(signal)
    }

    /// Holds back an asynchronous signal until the thread is out of the monitor's code. If neither a handler nor a
    /// debugger would see where the thread is, it is resumed with the signal at once. `is_debugged` says that a
    /// debugger has its process.
    pub fn on_sent_signal(&mut self, info: SignalInfo, registers: &Registers, is_debugged: bool) -> Result<()> {
        let signals = &mut self.thread.signals;
        let info = signals.next_in_line(info);
        thread::set_signal_info(self.tid, &info)?;
        let signal = info.signal();
        if signals.held.is_some() {
            if signal >= FIRST_REAL_TIME_SIGNAL {
                signals.requeued.push(info);
                // The tracer is already holding back one signal, and real-time signals queue, so more could keep
                // coming. Block them, so that they wait in the kernel.
                signals.block_all(self.tid)?;
            } else if !signals.taken().any(|taken| taken.signal() == signal) {
                // Keep this signal to be sent again later, only if none of its number is being held back already.
                // Standard signals do not queue, so the kernel would have merged the two as well.
                signals.requeued.push(info);
            }
            return Ok(());
        }
        let is_in_our_code = self.space.locate(registers.pc()) != PcLocation::Program;
        if registers.is_in_system_call() || is_in_our_code {
            let disposition = proc::status(self.tid)?.disposition(signal);
            if disposition == Disposition::Ignored && registers.is_in_system_call() {
                // Without a tracer, an ignored signal would not have interrupted the system call, so the call is
                // restarted.
                self.thread.undisturbed.repair(self.tid, &self.space.remote.memory)?;
            }
            let is_unseen = matches!(disposition, Disposition::Ignored | Disposition::Stops) && !is_debugged;
            if is_unseen && is_in_our_code && !self.is_halting && !self.thread.needs_safe_point() {
                return self.go_on(signal);
            }
        }
        self.thread.signals.held = Some(info);
        Ok(())
    }

    /// Puts back the program's handler of a `signal` that our own code has raised, if that made the kernel reset it.
    pub fn restore_handler(&mut self, signal: i32) -> Result<()> {
        // Skip a `vfork` child. It shares its parent's memory but has signal handlers of its own, and the ones that we
        // have recorded are the parent's.
        if self.thread.process != self.space.owner {
            return Ok(());
        }
        self.space.handlers.restore(&self.space.remote, self.tid, signal)
    }

    /// Single-steps the instruction under our breakpoint at `address`, in a process to which no code can be added.
    /// There is nowhere to copy the instruction to, so its `original` first byte is put back meanwhile, and the caller
    /// must have paused the other threads.
    ///
    /// Returns false if something else stopped the thread first. That stop is then the next that the event loop deals
    /// with.
    pub fn step_over(&mut self, address: Address, original: u8) -> Result<bool> {
        self.load_debug_registers()?;
        self.thread.signals.block_all(self.tid)?;
        let memory = &self.space.remote.memory;
        memory.write(address, &[original])?;
        let status = thread::step(self.tid, 0).and_then(|()| process::wait_for(self.tid));
        memory.write(address, &[INT3])?;
        let status = status?;
        if !status.is_end() {
            self.thread.signals.restore_mask(self.tid)?;
        }
        let has_stepped = status == WaitStatus::Signal(libc::SIGTRAP);
        if !has_stepped {
            self.thread.motion = Motion::Running;
            self.backlog.push_front((self.tid, status));
        }
        Ok(has_stepped)
    }
}
