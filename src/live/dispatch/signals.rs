//! The stops at signals. Most are traps of our own: upcalls, breakpoints, single steps and watchpoints.

use anyhow::Result;

use super::Dispatcher;
use super::decisions::Debugged;
use super::incidents::Cause;
use crate::base::address::Address;
use crate::base::report::Verdict;
use crate::engine::Upcall;
use crate::live::gdb::DebuggerStop;
use crate::live::instrument::{Instrumentation, PcLocation};
use crate::live::remote::ExecutionMode;
use crate::live::tracer::watch::{self, AccessEvent};
use crate::live::tracer::{FaultOrigin, Occasion, SignalKind, ThreadPosition, frame_of};
use crate::target::probe::{Hook, Step, frame};
use crate::target::process::{Pid, Registers, SignalInfo, WaitStatus, thread};

impl Dispatcher {
    pub(super) fn on_signal(&mut self, tid: Pid, signal: i32) -> Result<()> {
        let mut info = thread::signal_info(tid)?;
        let mut registers = thread::registers(tid)?;
        let kind = SignalKind::of(signal, &info);
        let mut process = self.tracer.process_of(tid)?;
        if matches!(kind, SignalKind::Fault | SignalKind::DebugTrap)
            && process.stopped(tid)?.on_fault_at_spill(&mut info, &mut registers)?
        {
            return self.continue_thread(tid);
        }
        if kind == SignalKind::DebugTrap && watch::must_wait(&mut process, tid, &registers)? {
            process.stopped(tid)?.postpone();
            return Ok(());
        }
        let mut stopped = process.into_stopped(tid)?;
        // A single step over a system call traps with `TRAP_BRKPT`. If the registers then show no system call, it was
        // `sigreturn`, so a signal handler has just returned.
        if kind == SignalKind::DebugTrap && info.code() == libc::TRAP_BRKPT && !registers.is_in_system_call() {
            stopped.thread.context.hooks.return_from_handler(ThreadPosition::of(&registers));
        }
        let was_in_step = stopped.space.locate(registers.pc()) == PcLocation::Step;
        let is_ours = match (kind, signal) {
            (SignalKind::DebugTrap, _) => self.on_debug_trap(tid, &registers, false)?,
            (SignalKind::Breakpoint, _) => self.on_breakpoint(tid, registers)?,
            (SignalKind::Fault, libc::SIGILL) => stopped.on_illegal_instruction(registers.pc())?,
            (SignalKind::Fault, libc::SIGSEGV | libc::SIGBUS) => stopped.on_bad_read(&registers)?,
            (SignalKind::Fault | SignalKind::Sent, _) => false,
        };
        if !is_ours {
            return self.on_programs_signal(tid, kind, info, registers);
        }
        let mut stopped = self.tracer.stopped(tid)?;
        // Our trap may have made the kernel reset the program's signal handler, which is then put back. An upcall, by
        // which generated code calls the tracer, needs no such repair, since its stub unblocks SIGTRAP around the
        // `int3`.
        let is_upcall = kind == SignalKind::Breakpoint && was_in_step;
        if !is_upcall && stopped.thread.stop() == Some(WaitStatus::Signal(signal)) {
            stopped.restore_handler(signal)?;
        }
        if stopped.is_postponed() { Ok(()) } else { self.continue_thread(tid) }
    }

    fn on_programs_signal(&mut self, tid: Pid, kind: SignalKind, info: SignalInfo, registers: Registers) -> Result<()> {
        let is_debugged = self.policy_for(tid)?.debugged == Debugged::ThisProcess;
        let mut stopped = self.tracer.stopped(tid)?;
        if kind == SignalKind::Sent {
            stopped.on_sent_signal(info, &registers, is_debugged)?;
        } else if stopped.on_unexpected_fault(info, registers)? == FaultOrigin::DamagedMonitor {
            self.checks.reporter.qualify_all(Verdict::Unchecked, "the program has damaged the monitor's memory".into());
            stopped.abandon_to(info.signal())?;
        }
        self.continue_thread(tid)
    }

    /// Deals with the trap of an `int3`, and returns true if that was one of ours.
    fn on_breakpoint(&mut self, tid: Pid, mut registers: Registers) -> Result<bool> {
        let mut process = self.tracer.process_of(tid)?;
        let address = registers.breakpoint_address();
        let Some(Instrumentation { stub, probes, .. }) = &process.space.instrumentation else { return Ok(false) };
        if address == stub.upcall_trap {
            let [number, first, second] = registers.upcall();
            let upcall = Upcall::from_number(number);
            // The tracer may patch the program's code when it handles one of its own probes or follows a tail call, so
            // those wait until a fork that is under way has ended. The child must get code that matches the tracer's
            // records of its parent's.
            if matches!(upcall, Some(Upcall::InternalProbe | Upcall::FollowJump)) && process.schedule.fork.is_some() {
                process.stopped(tid)?.postpone();
                return Ok(true);
            }
            let answer = upcall.map_or(Ok(0), |upcall| self.answer(tid, upcall, first, second));
            registers.set_upcall_answer(answer.as_ref().map_or(0, |answer| *answer));
            thread::set_registers(tid, &registers)?;
            self.fail_on_error(answer.map(drop));
            Ok(true)
        } else if probes.debugger.is_planted(address) {
            thread::set_pc(tid, address)?;
            // If the process is already halting for another stop, this one is not reported. The pc has been set back,
            // so the thread hits the breakpoint again when it is resumed.
            if !process.schedule.is_halting {
                self.raise(tid, Cause::Debugger(DebuggerStop::Breakpoint { tid }))?;
            }
            Ok(true)
        } else if probes.patcher().is_some() {
            process.stopped(tid)?.on_patch_breakpoint(address)
        } else {
            registers.set_pc(address);
            self.on_tracer_hook(tid, registers)
        }
    }

    /// Deals with the trap after a single step or a watched access, and returns true if we caused it. `has_stepped`
    /// says that the caller has just made a single step itself.
    fn on_debug_trap(&mut self, tid: Pid, registers: &Registers, has_stepped: bool) -> Result<bool> {
        let mut process = self.tracer.process_of(tid)?;
        let thread = process.threads.require(tid)?;
        let is_step = thread.advance.end_single_step() || has_stepped;
        if let Some(stepping) = thread.stepping.as_mut().filter(|_| is_step) {
            stepping.has_run = true;
        }
        let mut losses = Vec::new();
        let hits = watch::take_hits(&mut process, tid, registers, &mut losses);
        for loss in losses {
            self.checks.give_up(&mut process, loss);
        }
        let Some(hits) = hits? else { return Ok(is_step) };
        let pc = process.space.original_pc(registers.pc());
        if let Some((address, kind)) = hits.for_debugger {
            self.raise(tid, Cause::Debugger(DebuggerStop::Watchpoint { tid, address, kind }))?;
        }
        self.run_access_events(tid, registers, pc, hits.events)?;
        // Other threads' watchpoint traps may have been postponed until this thread's access to a watched variable is
        // checked. Deal with them now, unless this thread still has checks to run, in which case that happens after
        // those.
        let mut stopped = self.tracer.stopped(tid)?;
        if stopped.thread.injected.is_none() {
            stopped.wake_postponed();
        }
        if let Some(meter) = &mut self.observers.meter {
            meter.note_watch_hit();
        }
        Ok(true)
    }

    /// Runs the generated checks for `events`, which are reads or writes of watched variables by the stopped thread
    /// `tid`. `pc` is the program's address just after the accessing instruction.
    pub(super) fn run_access_events(
        &mut self,
        tid: Pid,
        registers: &Registers,
        pc: Address,
        events: Vec<AccessEvent>,
    ) -> Result<()> {
        if events.is_empty() {
            return Ok(());
        }
        let mut stopped = self.tracer.stopped(tid)?;
        stopped.space.remote.worker.set(tid);
        let vectors = thread::extended_state(tid)?;
        let Instrumentation { engine, machine, .. } = stopped.space.instrumented()?;
        let mut steps = Vec::new();
        for AccessEvent { event, old, new } in events {
            let mut frame = frame_of(registers, Some(&vectors));
            frame.set(frame::OPERANDS[0], old);
            frame.set(frame::OPERANDS[1], new);
            frame.set(frame::ACCESS, pc.get());
            steps.push((engine.step(machine, event)?, frame));
        }
        if !matches!(machine, ExecutionMode::InTracer(_)) {
            return stopped.inject_steps(*registers, vectors, steps, Occasion::Access);
        }
        for (step, mut frame) in steps {
            self.run_in_tracer(tid, step, &mut frame)?;
        }
        self.tracer.stopped(tid)?.blame_previous_instruction();
        Ok(())
    }

    /// Deals with a breakpoint at the pc of `registers`, in a process whose checks run in the tracer because no code
    /// can be added to it. Runs the checks for that address, and steps over the instruction. Returns true if the
    /// breakpoint was ours.
    fn on_tracer_hook(&mut self, tid: Pid, registers: Registers) -> Result<bool> {
        let stopped = self.tracer.stopped(tid)?;
        let here = ThreadPosition::of(&registers);
        let Some(all) = stopped.space.instrumented()?.probes.tracer_hooks().filter(|all| all.was_hooked(here.pc))
        else {
            return Ok(false);
        };
        thread::set_pc(tid, here.pc)?;
        let Some(instruction) = all.at(here.pc).cloned() else { return Ok(true) };
        let progress = &mut stopped.thread.context.hooks;
        let came_from = progress.last_branch.take().filter(|&(_, to)| to == here.pc).map(|(from, _)| from);
        let is_loop =
            |hook: &Hook| came_from.is_some_and(|from| hook.loops_from.iter().any(|range| range.contains(&from)));
        if progress.done_at.take_if(|done| *done == here).is_none() {
            let runs_first = |hook: &&Hook| !hook.step.reads_destination && hook.step.leads_to.is_none();
            for hook in instruction.hooks.iter().filter(runs_first).filter(|hook| !is_loop(hook)) {
                self.run_hook(tid, hook.step, &registers, Address::ZERO)?;
            }
        }
        if !self.step_over_hook(tid, here.pc)? {
            self.tracer.threads.require(tid)?.context.hooks.done_at = Some(here);
            return Ok(true);
        }
        let after = thread::registers(tid)?;
        let progress = &mut self.tracer.threads.require(tid)?.context.hooks;
        progress.last_branch = Some((here.pc, after.pc()));
        if instruction.retried_entry == Some(after.pc()) {
            progress.done_at = Some(ThreadPosition::of(&after));
        }
        // A probe on a jump that may be a tail call needs the jump's destination, which is known only now that the jump
        // has been single-stepped. A jump that stays within the function is no tail call, unless it goes to the entry.
        if !instruction.function.contains(&after.pc()) || after.pc() == instruction.function.start {
            for hook in instruction.hooks.iter().filter(|hook| hook.step.reads_destination) {
                self.run_hook(tid, hook.step, &after, after.pc())?;
            }
        }
        for hook in instruction.hooks.iter().filter(|hook| hook.step.leads_to == Some(after.pc())) {
            self.run_hook(tid, hook.step, &after, Address::ZERO)?;
        }
        self.on_debug_trap(tid, &after, true)
    }

    /// Single-steps the thread `tid` over the original instruction under our breakpoint at `address`. Returns false if
    /// it did not run, because the thread must stay there for a halt or a violation, or because something else stopped
    /// it first.
    fn step_over_hook(&mut self, tid: Pid, address: Address) -> Result<bool> {
        let mut process = self.tracer.process_of(tid)?;
        if process.schedule.is_halting || !process.threads.require(tid)?.violations.list.is_empty() {
            return Ok(false);
        }
        // The checks that have just run at this address may have had its breakpoint removed, which leaves nothing to
        // step over.
        let hooks = process.instrumented()?.probes.tracer_hooks();
        let Some(original) = hooks.and_then(|hooks| hooks.breakpoints.original(address)) else { return Ok(true) };
        process.pause();
        process.stopped(tid)?.step_over(address, original)
    }

    fn run_hook(&mut self, tid: Pid, step: Step, registers: &Registers, destination: Address) -> Result<()> {
        let vectors = if step.vectors == 0 { None } else { Some(thread::extended_state(tid)?) };
        let mut frame = frame_of(registers, vectors.as_ref());
        frame.set(frame::OPERANDS[0], destination.get());
        self.run_in_tracer(tid, step, &mut frame)
    }
}
