//! How a stopped thread goes on.
//!
//! A thread may be anywhere in our code, perhaps with a lock, when a signal arrives for it or its process must halt.
//! Neither a handler nor a debugger may see it there, so it is walked out first, with the moves that `walk` has.

use std::collections::HashSet;

use anyhow::Result;

use super::space::{Checks, Space, SpaceId, Whereabouts};
use super::thread::{Followed, Motion, Walk};
use super::{Agent, Cause, Incident, OnViolation};
use crate::live::gdb::Stop;
use crate::target::probe::{self, Position};
use crate::target::process::proc::{self, Disposition};
use crate::target::process::{self, FAULTS, Pid, Registers, Status, fault_mask, thread};

const DUMPING: [i32; 4] = [libc::SIGABRT, libc::SIGQUIT, libc::SIGXCPU, libc::SIGXFSZ];
/// A loop can lie wholly in trampolines, so a thread is not stepped for ever to get it out of them.
const MOST_STEPS: u32 = 200;
/// A tail call is seen through to its callee for longer, though jumps alone can make a loop too.
const MOST_STEPS_IN_FLIGHT: u32 = 1000;
/// How many stops at system calls a fault's handler is followed for. One that leaves by `longjmp` never returns.
const HANDLER_CALLS: u32 = 2000;
/// How many handlers, one inside another, are followed. The older ones have surely left by `longjmp`.
const MOST_HANDLERS: usize = 64;

pub fn is_in_system_call(registers: &Registers) -> bool {
    registers.orig_rax as i64 >= 0
}

pub fn is_entering_system_call(registers: &Registers) -> bool {
    is_in_system_call(registers) && registers.rax as i64 == -i64::from(libc::ENOSYS)
}

impl Agent {
    pub(super) fn settle(&mut self, tid: Pid) -> Result<()> {
        let (thread, space) = self.thread_and_space(tid)?;
        let Motion::Stopped(status) = thread.motion else { return Ok(()) };
        if !space.is_halting && !thread.is_unsettled() {
            return self.go_on(tid, 0);
        }
        // An interrupt is reported before a trap that has already happened, and the pc is then not to be trusted.
        if matches!(status, Status::Interrupt | Status::GroupStop(_)) {
            let signals = proc::status(tid)?;
            if signals.pending & !signals.blocked & fault_mask() != 0 {
                return self.resume(tid, |tid| thread::cont(tid, 0));
            }
        }
        let mut registers = thread::registers(tid)?;
        if status == Status::Syscall
            && is_entering_system_call(&registers)
            && space.whereabouts(registers.rip) != Whereabouts::Step
        {
            thread::interrupt(tid)?;
            return self.resume(tid, |tid| thread::syscall(tid, 0));
        }
        self.unspill(tid, &mut registers)?;
        let (thread, space) = self.thread_and_space(tid)?;
        let (original, hooks_done) = match space.whereabouts(registers.rip) {
            Whereabouts::Step | Whereabouts::Trampoline(Position::Claiming(_)) => {
                return self.finish_steps(tid, registers.r15);
            }
            Whereabouts::Trampoline(Position::At { original, hooks_done }) => (original, hooks_done),
            Whereabouts::Trampoline(_) => return self.advance(tid),
            Whereabouts::Program => (registers.rip, false),
        };
        let is_in_trampoline = original != registers.rip;
        let is_blocked = is_in_trampoline && is_in_system_call(&registers);
        let may_run_on = !space.is_halting && thread.guilty.is_empty();
        // A handler that left by `longjmp` here would leave a tail call in flight, for the next call to take as its own.
        let is_in_flight = thread.held_signal().is_some_and(|signal| !FAULTS.contains(&signal))
            && space.checks.as_ref().is_some_and(|Checks { probes, .. }| {
                probes.flights.contains(&(original, hooks_done)) && !probes.breakpoints.contains_key(&original)
            })
            && thread.stepping.is_none()
            && thread.hooks_done_at.is_none()
            && !is_in_system_call(&registers)
            && thread.steps_taken < MOST_STEPS_IN_FLIGHT;
        let takes_a_step = if thread.held.is_some() {
            // A handler returns to where it interrupted. Inside a patch that would trap, and at a hook it would repeat
            // the event.
            let is_awkward = hooks_done || space.patcher().is_some_and(|patcher| patcher.door(original).is_some());
            (is_in_flight || is_in_trampoline && is_awkward && !is_blocked && thread.steps_taken < MOST_STEPS)
                && !probe::enters_kernel(&space.host.memory.read_vec(registers.rip, 2)?)
        } else {
            thread.stepping.is_some_and(|step| !step.has_run || original == step.start && hooks_done)
        };
        if may_run_on && takes_a_step {
            return self.advance(tid);
        }
        if is_blocked {
            // A system call that a breakpoint displaced must be restarted where it is.
            space.is_pinned = true;
        } else if is_in_trampoline {
            registers.rip = original;
            thread::set_pc(tid, original)?;
            thread.hooks_done_at = hooks_done.then_some((original, registers.rsp));
        }
        // A signal can be delivered only from the stop of one, so it is sent again, to arrive at this same place.
        if may_run_on
            && thread.is_at_skipped_call()
            && let Some(held) = thread.held.take()
        {
            thread.requeued.insert(0, held);
            thread.resend_signals()?;
            self.return_mask(tid)?;
            return self.resume(tid, |tid| thread::cont(tid, 0));
        }
        if thread.is_at_skipped_call() {
            return self.interrupt_again(tid);
        }
        self.arrive(tid, original)
    }

    /// The thread is at an address of the program's own, with that address's registers.
    fn arrive(&mut self, tid: Pid, pc: u64) -> Result<()> {
        self.return_mask(tid)?;
        self.convict(tid)?;
        let debugged = self.debugging.as_ref().map(|debugging| debugging.pid);
        let (thread, space) = self.thread_and_space(tid)?;
        (thread.steps_taken, thread.awaits_step_trap, thread.walk) = (0, false, Walk::Idle);
        let has_stepped =
            thread.stepping.is_some_and(|step| step.has_run && (pc != step.start || thread.hooks_done_at.is_none()));
        // The debugger need not hear of a signal that it sent, or of the shell's `fg`.
        let signal = thread.held_signal().filter(|&signal| {
            thread.expected_signal.take_if(|expected| *expected == signal).is_none() && signal != libc::SIGCONT
        });
        let (is_debugged, is_halting) = (debugged == Some(thread.process), space.is_halting);
        match signal {
            Some(signal) if is_debugged => self.raise(tid, Cause::Debugger(Stop::Signal { tid, signal }))?,
            Some(signal) if is_crash(tid, signal)? => match (&self.options.on_violation, debugged) {
                (OnViolation::Debug(_), None) => self.raise(tid, Cause::Crash(signal))?,
                _ if self.options.core.is_some() => {
                    self.show_crash(tid, signal).and_then(|()| self.raise(tid, Cause::Crash(signal)))?
                }
                _ => self.show_crash(tid, signal)?,
            },
            _ if has_stepped && !is_halting => self.raise(tid, Cause::Debugger(Stop::StepDone { tid }))?,
            _ => {}
        }
        let (thread, space) = self.thread_and_space(tid)?;
        match thread.motion {
            Motion::Stopped(status) if space.is_halting => {
                (thread.motion, thread.stepping) = (Motion::Parked(status), None)
            }
            _ => self.depart(tid)?,
        }
        Ok(())
    }

    /// Lets a thread that has arrived go on, with the signal that it was holding.
    pub(super) fn depart(&mut self, tid: Pid) -> Result<()> {
        let signal = self.hand_over_signal(tid)?;
        let (thread, space) = self.thread_and_space(tid)?;
        let Some(status) = thread.stop() else { return Ok(()) };
        thread.motion = Motion::Stopped(status);
        if matches!(status, Status::Exiting(_)) {
            return self.go_on(tid, 0);
        }
        let registers = thread::registers(tid)?;
        let here = (registers.rip, registers.rsp);
        thread.depart_from(here);
        let is_patched = space.patcher().is_some_and(|patcher| patcher.door(registers.rip).is_some());
        // A signal that has no handler and is not fatal leaves the thread to go straight on from here.
        let is_diverted = signal != 0
            && is_patched
            && !matches!(proc::status(tid)?.disposition(signal), Disposition::Ignored | Disposition::Stops);
        if is_diverted {
            let hooks_done = thread.hooks_done_at.take();
            thread.under_handlers.retain(|&spot| spot != here);
            thread.under_handlers.splice(..0, hooks_done);
            thread.under_handlers.truncate(MOST_HANDLERS);
            if hooks_done.is_some() || FAULTS.contains(&signal) {
                thread.followed = Some(Followed::ToSigreturn { calls_left: HANDLER_CALLS, is_returning: false });
            }
        } else if (signal == 0 || is_patched) && !is_in_system_call(&registers) {
            self.rejoin(tid, &registers)?;
        }
        let thread = self.thread(tid)?;
        match &mut thread.stepping {
            Some(step) if signal != 0 => {
                (step.has_run, thread.awaits_step_trap) = (true, true);
                self.resume(tid, |tid| thread::step(tid, signal))
            }
            Some(_) => self.advance(tid),
            None => self.go_on(tid, signal),
        }
    }

    /// Takes a thread from an address of the program to its counterpart in a trampoline, if it has one.
    pub(super) fn rejoin(&mut self, tid: Pid, registers: &Registers) -> Result<()> {
        let (thread, space) = self.thread_and_space(tid)?;
        let Some((checks, patcher)) = space.checks.as_ref().zip(space.patcher()) else { return Ok(()) };
        if checks.probes.breakpoints.get(&registers.rip).is_some_and(Option::is_some) {
            return Ok(());
        }
        let pc = match thread.hooks_done_at.take() {
            Some(_) => patcher.resume_after_hooks(registers.rip),
            None => patcher.redirect(registers.rip),
        };
        Ok(pc.map_or(Ok(()), |pc| thread::set_pc(tid, pc))?)
    }

    /// The number with which to resume a thread so that it gets the signal that it holds, or 0.
    pub(super) fn hand_over_signal(&mut self, tid: Pid) -> Result<i32> {
        let thread = self.thread(tid)?;
        let is_at_signal = matches!(thread.stop(), Some(Status::Signal(_)));
        if let Some(info) = thread.held.take_if(|_| !is_at_signal) {
            thread.expected_signal = Some(info.signal());
            thread.requeued.insert(0, info);
        }
        thread.resend_signals()?;
        let Some(info) = thread.held.take() else { return Ok(0) };
        thread::set_signal_info(tid, &info)?;
        Ok(info.signal())
    }

    /// Keeps other signals away from a thread that holds one, so that they stay queued in their order.
    pub(super) fn block_signals(&mut self, tid: Pid) -> Result<()> {
        let mask = thread::signal_mask(tid)?;
        self.thread(tid)?.borrowed_mask.blocked |= !mask & !fault_mask();
        Ok(thread::set_signal_mask(tid, mask | !fault_mask())?)
    }

    pub(super) fn return_mask(&mut self, tid: Pid) -> Result<()> {
        self.thread(tid)?.return_mask()
    }

    pub(super) fn resume(&mut self, tid: Pid, how: impl FnOnce(Pid) -> nix::Result<()>) -> Result<()> {
        self.load_watches(tid)?;
        self.thread(tid)?.motion = Motion::Running;
        Ok(how(tid)?)
    }

    /// Resumes a thread that we want nothing more of.
    pub(super) fn go_on(&mut self, tid: Pid, signal: i32) -> Result<()> {
        self.load_watches(tid)?;
        let (thread, space) = self.thread_and_space(tid)?;
        let status = thread.stop();
        thread.motion = match status {
            Some(Status::GroupStop(_)) => Motion::Listening,
            Some(Status::Exiting(_)) => Motion::Exiting,
            Some(Status::Vfork(_)) => Motion::InVfork,
            _ => Motion::Running,
        };
        Ok(match thread.motion {
            Motion::Listening => thread::listen(tid),
            Motion::Running if thread.followed.is_some() => thread::syscall(tid, signal),
            Motion::Running if space.checks.as_ref().is_some_and(|checks| checks.watches.follows_system_calls()) => {
                thread.undisturbed.resume_by(thread::syscall, tid, &space.host.memory, signal)
            }
            Motion::Running => thread.undisturbed.resume(tid, &space.host.memory, signal),
            _ => thread::cont(tid, 0),
        }?)
    }

    /// Queues an incident, and starts to halt the process of its thread.
    pub(super) fn raise(&mut self, tid: Pid, cause: Cause) -> Result<()> {
        let space = self.thread(tid)?.space;
        if !self.incidents.iter().any(|incident| incident.tid == tid && incident.cause == cause) {
            self.incidents.push_back(Incident { tid, space, cause });
        }
        self.begin_halt(space);
        Ok(())
    }

    pub(super) fn begin_halt(&mut self, id: SpaceId) {
        if self.spaces.get_mut(&id).is_some_and(|space| !std::mem::replace(&mut space.is_halting, true)) {
            let moving = |motion| matches!(motion, Motion::Running | Motion::Listening | Motion::InVfork);
            let is_in_backlog = |tid| self.backlog.iter().any(|(stopped, _)| *stopped == tid);
            for thread in self
                .threads
                .values()
                .filter(|thread| thread.space == id && moving(thread.motion) && !is_in_backlog(thread.tid))
            {
                // A thread that has just died reports that instead.
                _ = thread::interrupt(thread.tid);
            }
        }
    }

    /// Returns once every thread of a space is parked, or can run no more of the program.
    pub(super) fn halt(&mut self, id: SpaceId) -> Result<()> {
        self.begin_halt(id);
        while self.threads.values().any(|thread| thread.space == id && !thread.is_halted()) {
            self.pump(None)?;
        }
        let worker = self.threads.values().find(|thread| thread.space == id && thread.is_parked() && thread.is_alive());
        if let (Some(worker), Some(space)) = (worker, self.spaces.get(&id)) {
            space.host.worker.set(worker.tid);
        }
        Ok(())
    }

    /// Lets every thread of a halted space go on.
    pub(super) fn proceed(&mut self, id: SpaceId) -> Result<()> {
        self.space(id)?.is_halting = false;
        self.threads_of(id).into_iter().try_for_each(|tid| super::ignoring_death(self.depart_if_parked(tid)))
    }

    pub(super) fn depart_if_parked(&mut self, tid: Pid) -> Result<()> {
        if self.thread(tid)?.is_parked() { self.depart(tid) } else { Ok(()) }
    }

    /// The threads of a space that have no stop of which we know.
    fn running_threads(&self, id: SpaceId) -> Vec<Pid> {
        let collected: HashSet<Pid> = self.backlog.iter().map(|&(tid, _)| tid).collect();
        let mut tids = self.threads_of(id);
        tids.retain(|tid| self.threads[tid].motion == Motion::Running && !collected.contains(tid));
        tids
    }

    /// Stops some running threads wherever they are, until the event loop comes round to them.
    pub(super) fn pause(&mut self, id: SpaceId, wanted: impl Fn(Pid) -> bool) {
        let mut tids = self.running_threads(id);
        tids.retain(|&tid| wanted(tid) && thread::interrupt(tid).is_ok());
        for tid in tids {
            self.backlog.extend(process::wait_for(tid).ok().map(|status| (tid, status)));
        }
    }

    /// Does work that may have to pause the threads that are on a processor, such as changing their code.
    pub(super) fn while_threads_run<T>(&mut self, id: SpaceId, work: impl FnOnce(&mut Space) -> T) -> Result<T> {
        let running = self.running_threads(id);
        let space = self.space(id)?;
        let host = space.host.clone();
        host.running.replace(running);
        let result = work(space);
        host.running.take();
        let interrupted = host.interrupted.take();
        for &(tid, status) in &interrupted {
            if status == Status::Interrupt {
                // A thread that has died needs no help.
                _ = self.step_off_patch(tid);
            }
        }
        self.backlog.extend(interrupted);
        Ok(result)
    }

    /// Sends a thread on that was interrupted where a new patch now has a trap. If it blocks SIGTRAP, the trap would make
    /// the kernel reset the program's handler.
    fn step_off_patch(&mut self, tid: Pid) -> Result<()> {
        let registers = thread::registers(tid)?;
        let (thread, space) = self.thread_and_space(tid)?;
        // A thread that is being walked may have run this address's hooks already. It rejoins when it departs.
        if !thread.is_unsettled()
            && space.patcher().is_some_and(|patcher| patcher.redirect(registers.rip).is_some())
            && !is_in_system_call(&registers)
            && proc::status(tid)?.pending & fault_mask() == 0
        {
            self.rejoin(tid, &registers)?;
        }
        Ok(())
    }
}

/// Whether the signal is about to end the program with a core dump.
pub fn is_crash(tid: Pid, signal: i32) -> Result<bool> {
    Ok((FAULTS.contains(&signal) || DUMPING.contains(&signal))
        && proc::status(tid)?.disposition(signal) == Disposition::DumpsCore)
}
