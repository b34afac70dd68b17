//! Tells our own traps and faults from the program's signals.

use anyhow::Result;

use super::meter::Meter;
use super::settle::{is_entering_system_call, is_in_system_call};
use super::space::Whereabouts;
use super::thread::{FIRST_REAL_TIME_SIGNAL, Followed};
use super::{Agent, Cause};
use crate::base::report::Verdict;
use crate::engine::Ask;
use crate::live::gdb::Stop;
use crate::target::probe::{self, LONGEST_INSTRUCTION, Position, frame};
use crate::target::process::proc::{self, Disposition};
use crate::target::process::{FAULTS, Pid, Registers, SignalInfo, Status, thread};

impl Agent {
    pub(super) fn on_signal(&mut self, tid: Pid, signal: i32) -> Result<()> {
        let (mut info, mut registers) = (thread::signal_info(tid)?, thread::registers(tid)?);
        let is_fault = FAULTS.contains(&signal) && info.is_from_kernel();
        let is_breakpoint = signal == libc::SIGTRAP && info.code() == libc::SI_KERNEL;
        if is_fault && !is_breakpoint && self.on_fault_at_spill(tid, &mut info, &mut registers)? {
            return Ok(());
        }
        let is_debug_trap = signal == libc::SIGTRAP && is_fault && !is_breakpoint;
        if is_debug_trap
            && (self.must_wait_for_excursion(tid, registers.rip)?
                || self.must_wait_for_earlier_store(tid, &registers)?)
        {
            self.thread_and_space(tid)?.1.postponed.push(tid);
            return Ok(());
        }
        // A single step over a system call ends with this code, and only `sigreturn` leaves no trace of the call.
        if is_debug_trap && info.code() == libc::TRAP_BRKPT && !is_in_system_call(&registers) {
            self.thread(tid)?.return_to((registers.rip, registers.rsp));
        }
        let was_in_step = self.thread_and_space(tid)?.1.whereabouts(registers.rip) == Whereabouts::Step;
        let is_ours = match signal {
            _ if is_debug_trap => self.on_debug_trap(tid, &registers)?,
            _ if is_breakpoint => self.on_breakpoint(tid, registers)?,
            libc::SIGILL if is_fault => self.on_illegal_instruction(tid, registers.rip)?,
            libc::SIGSEGV | libc::SIGBUS if is_fault => self.on_bad_read(tid, registers)?,
            _ => false,
        };
        match is_ours {
            // The stub through which steps ask looks after the handler itself.
            true if is_breakpoint && was_in_step => {}
            true if self.thread(tid)?.stop() == Some(Status::Signal(signal)) => self.restore_handler(tid, signal)?,
            true => {}
            false if is_fault => return self.on_fault(tid, info, registers),
            false => return self.on_delivery(tid, info, &registers),
        }
        if self.thread_and_space(tid)?.1.postponed.contains(&tid) { Ok(()) } else { self.settle(tid) }
    }

    /// Deals with a fault or a debug trap of our own use of the program's stack, and says whether this was one. A thread
    /// at either end of a displaced instruction is taken to the place that the copy stands for.
    fn on_fault_at_spill(&mut self, tid: Pid, info: &mut SignalInfo, registers: &mut Registers) -> Result<bool> {
        let (thread, space) = self.thread_and_space(tid)?;
        let Some(patcher) = space.patcher() else { return Ok(false) };
        let pc = registers.rip;
        let has_pushed = match patcher.locate(pc) {
            Some(Position::Spilled(spill)) => spill.depth() > 0,
            Some(Position::Claiming(_) | Position::Leaving { .. }) => true,
            _ => false,
        };
        if info.signal() == libc::SIGTRAP && has_pushed {
            // A debugger watches a variable whose place on the stack is no longer in use.
            thread::take_watch_hits(tid)?;
            thread.awaits_step_trap = false;
            return self.settle(tid).map(|()| true);
        }
        let is_push = info.signal() != libc::SIGTRAP
            && info.signal() != libc::SIGILL
            && (has_pushed || patcher.frame_entry(pc).is_some());
        self.unspill(tid, registers)?;
        if info.address() == pc {
            info.set_address(registers.rip);
        }
        if !is_push {
            return Ok(false);
        }
        self.restore_handler(tid, info.signal())?;
        // The program's stack is full. It overflows, or does not, just as it would alone.
        let framed = self.thread_and_space(tid)?.1.patcher().and_then(|patcher| patcher.frame_entry(registers.rip));
        match framed {
            Some(framed) => self.enter_steps(tid, *registers, framed)?,
            None => self.settle(tid)?,
        }
        Ok(true)
    }

    fn on_breakpoint(&mut self, tid: Pid, mut registers: Registers) -> Result<bool> {
        let (_, space) = self.thread_and_space(tid)?;
        let (address, Some(checks)) = (registers.rip.wrapping_sub(1), &space.checks) else { return Ok(false) };
        if address == checks.stub.request_trap {
            let ask = Ask::from_number(registers.rdi);
            // A child must get code that matches what we know of its parent's.
            if matches!(ask, Some(Ask::Notice | Ask::Follow)) && space.fork.is_some() {
                space.postponed.push(tid);
                return Ok(true);
            }
            let answer = ask.map_or(Ok(0), |ask| self.answer(tid, ask, registers.rsi, registers.rdx));
            registers.rax = answer.as_ref().map_or(0, |answer| *answer);
            thread::set_registers(tid, &registers)?;
            super::ignoring_death(answer.map(drop)).unwrap_or_else(|error| self.fail(error));
        } else if checks.probes.breakpoints.get(&address).is_some_and(Option::is_some) {
            thread::set_pc(tid, address)?;
            // If the debugger hears of another stop first, this thread meets the breakpoint again.
            if !space.is_halting {
                self.raise(tid, Cause::Debugger(Stop::Breakpoint { tid }))?;
            }
        } else if let Some(patcher) = checks.probes.patcher() {
            let Some(pc) = patcher.redirect(address).or(patcher.was_patched(address).then_some(address)) else {
                return Ok(false);
            };
            thread::set_pc(tid, pc)?;
        } else {
            registers.rip = address;
            return self.on_outside_breakpoint(tid, registers);
        }
        Ok(true)
    }

    /// A single step or a watchpoint.
    pub(super) fn on_debug_trap(&mut self, tid: Pid, registers: &Registers) -> Result<bool> {
        let thread = self.thread(tid)?;
        let is_step = std::mem::take(&mut thread.awaits_step_trap);
        if let Some(stepping) = thread.stepping.as_mut().filter(|_| is_step) {
            stepping.has_run = true;
        }
        let is_watch = self.on_watchpoint(tid, registers)?;
        self.meter.iter_mut().filter(|_| is_watch).for_each(Meter::note_watch_hit);
        Ok(is_watch || is_step)
    }

    /// A patch fills the instructions that it covers with opcodes that trap, some of them in this way.
    fn on_illegal_instruction(&mut self, tid: Pid, pc: u64) -> Result<bool> {
        let (thread, space) = self.thread_and_space(tid)?;
        let Some(patcher) = space.patcher() else { return Ok(false) };
        match patcher.redirect(pc) {
            Some(destination) => thread::set_pc(tid, destination)?,
            None => return Ok(patcher.was_patched(pc) && thread.retried.replace(pc) != Some(pc)),
        }
        thread.retried = None;
        Ok(true)
    }

    fn on_bad_read(&mut self, tid: Pid, registers: Registers) -> Result<bool> {
        let (_, space) = self.thread_and_space(tid)?;
        if let Some(Position::Framed { on_fault: Some(onward) }) =
            space.patcher().and_then(|it| it.locate(registers.rip))
        {
            thread::set_pc(tid, onward)?;
            return Ok(true);
        }
        if space.whereabouts(registers.rip) != Whereabouts::Step
            || !space.checks()?.engine.reads_program_at(registers.rip)
        {
            return Ok(false);
        }
        let mut code = [0; LONGEST_INSTRUCTION];
        space.host.memory.read_some(registers.rip, &mut code)?;
        let Some(length) = probe::instruction_length(&code) else { return Ok(false) };
        space.host.memory.write_u64(registers.r15 + frame::FAULT as u64, 1)?;
        thread::set_pc(tid, registers.rip + length as u64)?;
        Ok(true)
    }

    /// A fault of the program's own. If the instruction was displaced, it must seem to have faulted where it belongs.
    fn on_fault(&mut self, tid: Pid, mut info: SignalInfo, mut registers: Registers) -> Result<()> {
        let (thread, space) = self.thread_and_space(tid)?;
        let (original, undone) = match space.whereabouts(registers.rip) {
            Whereabouts::Program => (registers.rip, None),
            // A trap leaves the pc at the next instruction, whose hooks have yet to run.
            Whereabouts::Trampoline(Position::At { original, hooks_done: false })
                if matches!(info.signal(), libc::SIGTRAP | libc::SIGSYS) =>
            {
                (original, None)
            }
            Whereabouts::Trampoline(Position::At { original, hooks_done }) => (original, hooks_done.then_some(0)),
            Whereabouts::Trampoline(Position::Between { fault: Some((original, undone)) }) => (original, Some(undone)),
            // Nothing of ours faults unless the program has unmapped or overwritten our memory.
            _ => {
                space.is_pinned = true;
                space.switch_off();
                self.qualify_all(Verdict::Unchecked, "the program has damaged the monitor's memory".into());
                if self.thread(tid)?.excursion.take().is_some() {
                    self.wake_postponed(tid)?;
                }
                return self.go_on(tid, info.signal());
            }
        };
        if original != registers.rip {
            if info.address() == registers.rip {
                info.set_address(original);
            }
            (registers.rip, registers.rsp) = (original, registers.rsp.wrapping_add_signed(undone.unwrap_or(0)));
            thread::set_registers(tid, &registers)?;
            thread.hooks_done_at = undone.map(|_| (original, registers.rsp));
        }
        // The signal that it was holding comes again.
        thread.requeued.splice(..0, thread.held.replace(info));
        self.settle(tid)
    }

    /// A signal that was sent to the program.
    fn on_delivery(&mut self, tid: Pid, info: SignalInfo, registers: &Registers) -> Result<()> {
        let debugged = self.debugging.as_ref().map(|debugging| debugging.pid);
        let (thread, space) = self.thread_and_space(tid)?;
        let info = thread.next_in_line(info);
        thread::set_signal_info(tid, &info)?;
        let signal = info.signal();
        if thread.held.is_some() {
            let is_taken = thread.held.iter().chain(&thread.requeued).any(|taken| taken.signal() == signal);
            // Two of one number are one, except for real-time signals. Those could keep coming, and wait in the kernel.
            if signal >= FIRST_REAL_TIME_SIGNAL || !is_taken {
                thread.requeued.push(info);
            }
            if signal >= FIRST_REAL_TIME_SIGNAL {
                self.block_signals(tid)?;
            }
            return self.settle(tid);
        }
        let is_in_our_code = space.whereabouts(registers.rip) != Whereabouts::Program;
        if is_in_system_call(registers) || is_in_our_code {
            let disposition = proc::status(tid)?.disposition(signal);
            if disposition == Disposition::Ignored && is_in_system_call(registers) {
                // Alone, the program would not have been woken.
                thread.undisturbed.mend(tid, &space.host.memory)?;
            }
            // With no handler and no debugger, nobody sees where the thread is.
            let is_unseen =
                matches!(disposition, Disposition::Ignored | Disposition::Stops) && debugged != Some(thread.process);
            if is_unseen && is_in_our_code && !space.is_halting && !thread.is_unsettled() {
                return self.go_on(tid, signal);
            }
        }
        thread.held = Some(info);
        self.settle(tid)
    }

    /// A stop of a thread that is followed through a signal handler.
    pub(super) fn on_handler_call(&mut self, tid: Pid, calls_left: u32, is_returning: bool) -> Result<()> {
        let registers = thread::registers(tid)?;
        if is_returning {
            self.thread(tid)?.return_to((registers.rip, registers.rsp));
            self.rejoin(tid, &registers)?;
        }
        let thread = self.thread(tid)?;
        let is_over = calls_left == 0 || is_returning && thread.under_handlers.is_empty();
        let is_returning = is_entering_system_call(&registers) && registers.orig_rax == libc::SYS_rt_sigreturn as u64;
        thread.followed = (!is_over).then(|| Followed::ToSigreturn { calls_left: calls_left - 1, is_returning });
        thread.under_handlers.retain(|_| !is_over);
        Ok(())
    }
}
