//! Tells our own traps and faults from the program's signals.

use anyhow::Result;

use super::meter::Meter;
use super::settle::{is_entering_system_call, is_in_system_call};
use super::space::Whereabouts;
use super::thread::Followed;
use super::{Agent, Cause};
use crate::engine::Ask;
use crate::gdb::Stop;
use crate::probe::{self, Position, frame};
use crate::process::proc::{self, Disposition};
use crate::process::{FAULTS, Pid, Registers, SignalInfo, signal_bit, thread};
use crate::report::Verdict;

const LONGEST_INSTRUCTION: usize = 15;

impl Agent {
    pub(super) fn on_signal(&mut self, tid: Pid, signal: i32) -> Result<()> {
        let (info, registers) = (thread::signal_info(tid)?, thread::registers(tid)?);
        let is_fault = FAULTS.contains(&signal) && info.is_from_kernel();
        let is_debug_trap = signal == libc::SIGTRAP && is_fault && info.code() != libc::SI_KERNEL;
        if is_debug_trap && self.must_wait_for_excursion(tid, registers.rip)? {
            self.thread_and_space(tid)?.1.postponed.push(tid);
            return Ok(());
        }
        // A single step over a system call ends with this code, and only `sigreturn` leaves no trace of the call.
        if is_debug_trap && info.code() == libc::TRAP_BRKPT && !is_in_system_call(&registers) {
            self.thread(tid)?.return_to((registers.rip, registers.rsp));
        }
        let is_ours = match signal {
            _ if is_debug_trap => self.on_debug_trap(tid, &registers)?,
            libc::SIGTRAP if info.code() == libc::SI_KERNEL => self.on_breakpoint(tid, registers)?,
            libc::SIGILL if is_fault => self.on_illegal_instruction(tid, registers.rip)?,
            libc::SIGSEGV | libc::SIGBUS if is_fault => self.on_bad_read(tid, registers)?,
            _ => false,
        };
        match is_ours {
            true => {}
            false if is_fault => self.on_fault(tid, info, registers)?,
            false => self.on_delivery(tid, info, &registers)?,
        }
        if self.thread_and_space(tid)?.1.postponed.contains(&tid) { Ok(()) } else { self.settle(tid) }
    }

    fn on_breakpoint(&mut self, tid: Pid, mut registers: Registers) -> Result<bool> {
        let (thread, space) = self.thread_and_space(tid)?;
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
        } else if address == checks.stub.return_trap {
            thread.borrowed_mask.unblocked |= registers.rax & signal_bit(libc::SIGTRAP);
            thread.steps_taken += 1;
            match thread.diverted.take() {
                Some(destination) if thread.excursion.is_none() => thread::set_pc(tid, destination)?,
                _ => self.continue_excursion(tid)?,
            }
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
            // Our own code has run out of stack.
            elsewhere => {
                if info.signal() == libc::SIGSEGV && self.lend_stack(tid, info.address(), registers.rsp)? {
                    return Ok(());
                }
                // The handler may make room and return, or never come back.
                if self.thread(tid)?.excursion.take().is_some() {
                    self.wake_postponed(tid)?;
                }
                let space = self.thread_and_space(tid)?.1;
                space.is_pinned = true;
                if elsewhere == Whereabouts::Step {
                    space.switch_off();
                    self.qualify_all(Verdict::Unchecked, "a thread ran out of stack during a check".into());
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
        thread.requeued.extend(thread.held.replace(info));
        Ok(())
    }

    /// A signal that was sent to the program.
    fn on_delivery(&mut self, tid: Pid, info: SignalInfo, registers: &Registers) -> Result<()> {
        let (thread, space) = self.thread_and_space(tid)?;
        let info = thread.next_in_line(info);
        if thread.held.is_some() {
            // One that cannot be blocked. It comes again after the first.
            thread.requeued.push(info);
            return Ok(());
        }
        let whereabouts = space.whereabouts(registers.rip);
        // A call of the program's is not walked out of, and may have a mask of its own, as `sigsuspend` has.
        if whereabouts == Whereabouts::Step || whereabouts != Whereabouts::Program && !is_in_system_call(registers) {
            self.block_signals(tid)?;
        } else if is_in_system_call(registers) && proc::status(tid)?.disposition(info.signal()) == Disposition::Ignored
        {
            // Alone, the program would not have been woken.
            thread.undisturbed.mend(tid, &space.host.memory)?;
        }
        self.thread(tid)?.held = Some(info);
        Ok(())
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
