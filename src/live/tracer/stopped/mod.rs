//! One thread in a ptrace stop, and the ways in which it goes on.
//!
//! A thread may be anywhere in our code, perhaps with a lock, when a signal arrives for it or its process must halt.
//! Neither a handler nor a debugger may see it there. So it is first brought to a *safe point*: an address of the
//! program's own, with the registers that the program has there. `safe_point` does that, `traps` tells our own traps
//! and faults from the program's, and `injected` runs steps where there is no trampoline.

mod injected;
mod safe_point;
mod traps;

use std::collections::VecDeque;

use anyhow::Result;

pub use self::injected::{Occasion, frame_of};
pub use self::traps::{FaultOrigin, SignalKind};
use super::decisions::{self, Request};
use super::thread::{Awaited, DebugRegisters, Followed, Motion, Thread, ThreadPosition};
use crate::base::address::Address;
use crate::live::instrument::Space;
use crate::target::process::proc::{self, Disposition};
use crate::target::process::{FAULTS, Pid, WaitStatus, fault_mask, thread};

/// The most system-call stops for which the tracer waits for a signal handler to return. There must be a limit, since a
/// handler that leaves by `longjmp` never does.
const HANDLER_STOPS: u32 = 2000;

pub struct StoppedThread<'a> {
    pub tid: Pid,
    pub thread: &'a mut Thread,
    pub space: &'a mut Space,
    /// Whether the threads of the address space are being brought to a halt.
    pub is_halting: bool,
    /// The threads of the address space that are left stopped at a trap, until a fork is over or another thread's
    /// access to a watched variable has been checked.
    pub(super) postponed: &'a mut Vec<Pid>,
    pub(super) backlog: &'a mut VecDeque<(Pid, WaitStatus)>,
}

impl StoppedThread<'_> {
    /// Resumes a thread that the tracer has brought to an address of the program's own, and delivers any signal that
    /// was held back until then.
    pub fn depart(&mut self) -> Result<()> {
        let signal = self.hand_over_signal()?;
        let Some(status) = self.thread.stop() else { return Ok(()) };
        self.thread.motion = Motion::Stopped(status);
        if matches!(status, WaitStatus::Exiting(_)) {
            return self.go_on(0);
        }
        let registers = thread::registers(self.tid)?;
        let here = ThreadPosition::of(&registers);
        self.thread.context.hooks.depart_from(here);
        let is_patched = self.space.is_patched(registers.pc());
        // Work out whether a signal takes the thread away from a probed address before the instruction there runs. It
        // does only if the signal has a handler or is fatal, and not if it is ignored or merely stops the process.
        let is_diverted = signal != 0
            && is_patched
            && !matches!(proc::status(self.tid)?.disposition(signal), Disposition::Ignored | Disposition::Stops);
        if is_diverted {
            let hooks_done = self.thread.context.hooks.enter_handler(here);
            if hooks_done || FAULTS.contains(&signal) {
                self.thread.context.followed =
                    Some(Followed::ToSigreturn { stops_left: HANDLER_STOPS, is_returning: false });
            }
        } else if (signal == 0 || is_patched) && !registers.is_in_system_call() {
            self.reenter_trampoline(registers.pc())?;
        }
        match &mut self.thread.stepping {
            Some(stepping) if signal != 0 => {
                stepping.has_run = true;
                self.thread.advance.awaits = Awaited::SingleStep;
                self.resume(|tid| thread::step(tid, signal))
            }
            Some(_) => self.advance(),
            None => self.go_on(signal),
        }
    }

    /// If a probe has moved the instruction at `pc` into a trampoline, sets the thread's pc to the matching place in
    /// the trampoline. If the thread has already run that probe's checks, it is put after them, so that the event is
    /// not repeated.
    fn reenter_trampoline(&mut self, pc: Address) -> Result<()> {
        let Some(probes) = self.space.instrumentation.as_ref().map(|it| &it.probes) else { return Ok(()) };
        let Some(patcher) = probes.patcher().filter(|_| !probes.debugger.is_planted(pc)) else { return Ok(()) };
        let counterpart = match self.thread.context.hooks.done_at.take() {
            Some(_) => patcher.resume_after_hooks(pc),
            None => patcher.redirect(pc),
        };
        if let Some(counterpart) = counterpart {
            thread::set_pc(self.tid, counterpart)?;
        }
        Ok(())
    }

    /// If a new patch has put a trapping byte, such as `int3`, at the pc of an interrupted thread, moves the thread
    /// into the patch's trampoline. A trap while the thread blocks SIGTRAP would make the kernel reset the program's
    /// handler.
    pub(super) fn step_off_patch(&mut self) -> Result<()> {
        let registers = thread::registers(self.tid)?;
        // Leave alone a thread that the tracer is already moving out of our code, since it may have run the checks at
        // this address. `depart` redirects it later.
        if !self.thread.needs_safe_point()
            && self.space.patcher().is_some_and(|patcher| patcher.redirect(registers.pc()).is_some())
            && !registers.is_in_system_call()
            && proc::status(self.tid)?.pending & fault_mask() == 0
        {
            self.reenter_trampoline(registers.pc())?;
        }
        Ok(())
    }

    /// Deals with a `PTRACE_SYSCALL` stop of a thread that is running a signal handler which interrupted it at a probe.
    /// The tracer watches for the handler's `sigreturn` (`has_returned`), so that the probe does not run twice. It
    /// gives up when `stops_left`, a countdown of such stops, reaches 0.
    pub fn on_call_in_handler(&mut self, stops_left: u32, has_returned: bool) -> Result<()> {
        let registers = thread::registers(self.tid)?;
        if has_returned {
            self.thread.context.hooks.return_from_handler(ThreadPosition::of(&registers));
            self.reenter_trampoline(registers.pc())?;
        }
        let context = &mut self.thread.context;
        if stops_left == 0 || has_returned && !context.hooks.is_under_handler() {
            context.followed = None;
            context.hooks.forget_handlers();
        } else {
            let is_returning =
                registers.is_entering_system_call() && registers.syscall_number() == libc::SYS_rt_sigreturn;
            context.followed = Some(Followed::ToSigreturn { stops_left: stops_left - 1, is_returning });
        }
        Ok(())
    }

    /// Returns the number with which to resume the thread so that it gets the signal that we held back, or 0. ptrace
    /// can pass a signal on only from a signal-delivery stop, so from any other stop it is sent again.
    fn hand_over_signal(&mut self) -> Result<i32> {
        let is_at_signal = matches!(self.thread.stop(), Some(WaitStatus::Signal(_)));
        let signals = &mut self.thread.signals;
        if !is_at_signal && signals.held.is_some() {
            signals.expected = signals.held_number();
            signals.requeue_held();
        }
        signals.resend(self.thread.process, self.tid)?;
        if let Some(instrumentation) = self.space.instrumentation.as_mut().filter(|_| signals.held.is_some()) {
            instrumentation.note_signal();
        }
        signals.hand_over(self.tid)
    }

    /// Resumes the thread with the ptrace request that `request` makes.
    fn resume(&mut self, request: impl FnOnce(Pid) -> nix::Result<()>) -> Result<()> {
        self.load_debug_registers()?;
        self.release_clock();
        self.thread.motion = Motion::Running;
        Ok(request(self.tid)?)
    }

    /// Resumes the thread with a `signal`, or 0 for none, once the tracer has finished with its stop. Its debug
    /// registers are brought up to date first.
    pub fn go_on(&mut self, signal: i32) -> Result<()> {
        self.load_debug_registers()?;
        self.release_clock();
        let (tid, memory) = (self.tid, &self.space.remote.memory);
        let is_followed = self.thread.context.followed.is_some();
        let needs_system_calls =
            self.space.instrumentation.as_ref().is_some_and(|it| it.watches.follows_system_calls());
        let (request, motion) = decisions::resumption(self.thread.stop(), is_followed, needs_system_calls);
        self.thread.motion = motion;
        Ok(match request {
            Request::Listen => thread::listen(tid),
            Request::FinishCall => thread::cont(tid, 0),
            Request::Follow => thread::syscall(tid, signal),
            Request::RunToSystemCall => self.thread.undisturbed.resume_by(thread::syscall, tid, memory, signal),
            Request::Run => self.thread.undisturbed.resume(tid, memory, signal),
        }?)
    }

    /// Lets the clock run on before the thread does, unless that is only being moved to where it can halt.
    fn release_clock(&self) {
        if !self.is_halting {
            self.space.release_clock();
        }
    }

    /// Brings the thread's debug registers up to date with its address space's watchpoints, before it is resumed.
    fn load_debug_registers(&mut self) -> Result<()> {
        if let Some(watches) = self.space.instrumentation.as_ref().map(|instrumentation| &instrumentation.watches)
            && watches.version != self.thread.debug_registers.version
        {
            thread::set_watches(self.tid, &watches.slots)?;
            self.thread.debug_registers = DebugRegisters { version: watches.version, slots: watches.slots };
        }
        Ok(())
    }

    /// Leaves the thread stopped, with its breakpoint or watchpoint trap not yet handled. The event loop tries the trap
    /// again when a fork in the process is over, or when `wake_postponed` is called after another thread's access to a
    /// watched variable.
    pub fn postpone(&mut self) {
        self.postponed.push(self.tid);
    }

    pub fn is_postponed(&self) -> bool {
        self.postponed.contains(&self.tid)
    }

    /// Has the event loop deal again with the traps that were postponed in this address space.
    pub fn wake_postponed(&mut self) {
        self.backlog.extend(self.postponed.drain(..).map(|tid| (tid, WaitStatus::Signal(libc::SIGTRAP))));
    }
}
