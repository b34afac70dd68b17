//! Lets every process go after a panic, or after the usual way has failed.
//!
//! The agent's tables may be in any state then, so this goes by what the kernel says of each thread, and by the hosts'
//! journals of the code that was changed. It unmaps nothing, so a thread that is in our code finds its own way out.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;

use super::Agent;
use super::host::Host;
use super::release::PATIENCE;
use super::space::{SpaceId, Stub};
use super::thread::{Motion, Thread, Walk};
use crate::target::probe::INT3;
use crate::target::process::{self, NO_SYSCALL, Pid, Registers, SignalInfo, Status, fault_mask, proc, thread};

/// What we had put into the memory of a thread's process.
struct Traces {
    id: SpaceId,
    host: Rc<Host>,
    stub: Stub,
}

impl Agent {
    pub(super) fn rescue(&mut self) {
        self.is_releasing = true;
        self.spaces.values().for_each(|space| space.switch_off());
        let stopped = self.stop_all_tracees();
        let traces: HashMap<Pid, Traces> =
            stopped.iter().filter_map(|&tid| Some((tid, self.traces_in(tid)?))).collect();
        let mut restored = BTreeSet::new();
        let process_of = |tid| proc::status(tid).ok().map(|status| status.tgid);
        for (&tid, Traces { host, .. }) in &traces {
            // One process that cannot be helped is no reason to give up on the others.
            if restored.insert(process_of(tid)) {
                let is_child = process_of(tid) != process_of(host.memory.thread());
                _ = if is_child { host.with_child(tid, |child| child.restore_code()) } else { host.restore_code() };
            }
        }
        self.released.extend(std::mem::take(&mut self.spaces).into_iter().map(|(id, space)| (id, space.host)));
        self.backlog.clear();
        self.threads.retain(|tid, thread| stopped.contains(tid) || thread.motion == Motion::InVfork);
        // The children of `vfork` go first, so that their parents can stop, and be let go with their fellow threads.
        let parents: Vec<Pid> = self.threads.keys().copied().filter(|tid| !stopped.contains(tid)).collect();
        let is_borrowing = |&tid: &Pid| {
            proc::status(tid).is_ok_and(|status| {
                parents.iter().any(|&parent| {
                    process_of(parent) == Some(status.parent) && proc::share_memory(parent, tid) == Ok(true)
                })
            })
        };
        let (children, mut others): (Vec<Pid>, Vec<Pid>) = stopped.into_iter().partition(is_borrowing);
        children.into_iter().for_each(|tid| self.rescue_thread(tid, traces.get(&tid)));
        let patience = Instant::now() + PATIENCE;
        while parents.iter().any(|&tid| thread::signal_info(tid).is_err()) && Instant::now() < patience {
            std::thread::yield_now();
        }
        others.extend(parents.into_iter().filter(|&tid| thread::signal_info(tid).is_ok()));
        process::in_order_of_detaching(others).into_iter().for_each(|tid| self.rescue_thread(tid, traces.get(&tid)));
    }

    fn rescue_thread(&mut self, tid: Pid, traces: Option<&Traces>) {
        if self.undo_thread(tid, traces).and_then(|()| self.let_go(tid)).is_err() {
            _ = thread::detach(tid, 0);
            self.threads.remove(&tid);
        }
    }

    /// Brings every thread that we trace to a stop, and returns those that have one.
    fn stop_all_tracees(&mut self) -> Vec<Pid> {
        let mut waiting: Vec<Pid> = self.threads.keys().copied().chain([self.root]).collect();
        let (mut seen, mut stopped) = (BTreeSet::new(), Vec::new());
        while let Some(tid) = waiting.pop() {
            if !seen.insert(tid) {
                continue;
            }
            let is_skipping = self.threads.get(&tid).is_some_and(|thread| thread.walk == Walk::Skipping);
            if is_waiting_for_vfork(tid) {
                // It cannot stop before its child has been let go. If the tracer ends first, the kernel detaches it.
                self.threads.entry(tid).and_modify(|thread| thread.motion = Motion::InVfork);
                _ = thread::interrupt(tid);
            } else if stop_outside_any_call(tid, is_skipping).is_ok() {
                stopped.push(tid);
            }
            waiting.extend(proc::threads(tid).unwrap_or_default());
            waiting.extend(proc::children(tid).unwrap_or_default());
        }
        stopped
    }

    fn traces_in(&self, tid: Pid) -> Option<Traces> {
        let of_process = |process: Pid| {
            self.threads.values().filter(|thread| thread.process == process).find_map(|thread| {
                let space = self.spaces.get(&thread.space);
                let host = space.map(|space| &space.host).or(self.released.get(&thread.space))?.clone();
                let stub = space.and_then(|space| space.checks.as_ref()).map(|checks| checks.stub).unwrap_or_default();
                host.describes(tid).then_some(Traces { id: thread.space, host, stub })
            })
        };
        let status = proc::status(tid).ok()?;
        // A child may have been forked a moment ago, and have no space yet.
        of_process(status.tgid).or_else(|| of_process(status.parent))
    }

    /// Undoes what we had done to a stopped thread, and brings its entry in our table up to date.
    fn undo_thread(&mut self, tid: Pid, traces: Option<&Traces>) -> Result<()> {
        let (stop, status) = (thread::signal_info(tid)?, process::current_stop(tid)?);
        let process = proc::status(tid)?.tgid;
        let thread = self.threads.entry(tid).or_insert_with(|| Thread::new(tid, process, self.next_space));
        thread.motion = Motion::Parked(status);
        let Some(traces) = traces.filter(|_| !status.is_end()) else {
            thread.held = stop.is_signal_stop().then_some(stop);
            return Ok(());
        };
        thread.space = traces.id;
        thread.undisturbed.stopped(tid, status)?;
        let mut registers = thread::registers(tid)?;
        if stop.is_signal_stop() && !undo_trap(&stop, &mut registers, traces) && !thread.has_taken(&stop) {
            let next = thread.next_in_line(stop);
            match thread.held {
                Some(_) => thread.requeued.push(next),
                None => thread.held = Some(next),
            }
        }
        if let Some(excursion) = thread.excursion.take() {
            registers = excursion.abandon(tid)?;
        }
        thread::set_registers(tid, &registers)?;
        thread.return_mask()?;
        if matches!(status, Status::Interrupt | Status::Syscall | Status::Signal(_)) {
            thread.undisturbed.mend(tid, &traces.host.memory)?;
        }
        Ok(())
    }
}

/// Whether the signal of a stop is our own doing. If so, the registers become those with which the thread goes on.
fn undo_trap(stop: &SignalInfo, registers: &mut Registers, traces: &Traces) -> bool {
    let trap = registers.rip.wrapping_sub(1);
    match stop.signal() {
        _ if !stop.is_from_kernel() => false,
        // A single step or a watchpoint.
        libc::SIGTRAP if stop.code() != libc::SI_KERNEL => true,
        libc::SIGTRAP if trap == traces.stub.request_trap => {
            registers.rax = 0;
            true
        }
        libc::SIGTRAP if traces.host.has_patched(trap) => {
            registers.rip = trap;
            true
        }
        // The thread may have been sent on from a breakpoint already.
        libc::SIGTRAP => traces.host.memory.read_vec(trap, 1) != Ok(vec![INT3]),
        libc::SIGILL => traces.host.has_patched(registers.rip),
        _ => false,
    }
}

/// Whether a thread is running a call that has lent its memory to a child.
fn is_waiting_for_vfork(tid: Pid) -> bool {
    let borrows_memory = |&child: &Pid| process::proc::share_memory(tid, child).unwrap_or(false);
    thread::signal_info(tid).is_err() && proc::children(tid).is_ok_and(|children| children.iter().any(borrows_memory))
}

/// Stops a thread that we trace. A call that it is entering, and a trap that it has hit but not reported, come first.
fn stop_outside_any_call(tid: Pid, is_skipping: bool) -> Result<()> {
    if thread::signal_info(tid).is_err() {
        thread::interrupt(tid)?;
        process::wait_for(tid)?;
    }
    if process::is_at_syscall_entry(tid)? {
        if is_skipping {
            thread::set_registers(tid, &Registers { orig_rax: NO_SYSCALL, ..thread::registers(tid)? })?;
        }
        thread::interrupt(tid)?;
        thread::syscall(tid, 0)?;
        process::wait_for(tid)?;
    }
    let has_trapped = |status: proc::ThreadStatus| status.pending & !status.blocked & fault_mask() != 0;
    while has_trapped(proc::status(tid)?) && !thread::signal_info(tid)?.is_signal_stop() {
        thread::cont(tid, 0)?;
        process::wait_for(tid)?;
    }
    Ok(())
}
