//! Lets every process go after a panic, or after the usual way has failed.
//!
//! The tracer's tables may be in any state then, so this goes by what the kernel says of each thread, and by the
//! journals of the code that was changed. It unmaps nothing, so a thread that is in our code finds its own way out.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;

use super::Tracer;
use super::detach::PATIENCE;
use super::thread::{Awaited, Motion, SpaceId, Thread};
use crate::live::instrument::Stub;
use crate::live::remote::Remote;
use crate::target::probe::INT3;
use crate::target::process::{self, Pid, Registers, SignalInfo, WaitStatus, fault_mask, proc, thread};

/// What is needed to undo our changes to a process in an emergency detach: the record of our patches, and the addresses
/// of our own traps.
struct Changes {
    id: SpaceId,
    remote: Rc<Remote>,
    stub: Stub,
}

impl Tracer {
    pub fn rescue(&mut self) {
        self.is_releasing = true;
        self.switch_off();
        let stopped = self.stop_all_tracees();
        let changes: HashMap<Pid, Changes> =
            stopped.iter().filter_map(|&tid| Some((tid, self.changes_in(tid)?))).collect();
        let mut restored = BTreeSet::new();
        let process_of = |tid| proc::status(tid).ok().map(|status| status.tgid);
        let is_child = |tid, remote: &Remote| process_of(tid) != process_of(remote.memory.thread());
        // A child that goes by its parent's journal comes first, while that still lists the raised semaphores.
        let mut in_order =
            Vec::from_iter(changes.iter().map(|(&tid, it)| (is_child(tid, &it.remote), tid, &it.remote)));
        in_order.sort_by_key(|&(is_child, ..)| !is_child);
        for (is_child, tid, remote) in in_order {
            if restored.insert(process_of(tid)) {
                // One process that cannot be helped is no reason to give up on the others.
                _ = if is_child { remote.with_child(tid, |child| child.restore_code()) } else { remote.restore_code() };
            }
        }
        for (id, tracee) in std::mem::take(&mut self.tracees) {
            self.released.insert(id, tracee.space.remote);
        }
        self.threads.backlog.clear();
        for tid in self.threads.ids_where(|thread| !stopped.contains(&thread.tid) && thread.motion != Motion::InVfork) {
            self.threads.remove(tid);
        }
        // Detach from the children of `vfork` first. Their parents cannot stop until then, and must stop to be detached
        // with the other threads of their process.
        let parents = self.threads.ids_where(|thread| !stopped.contains(&thread.tid));
        let is_vfork_child = |&tid: &Pid| {
            proc::status(tid).is_ok_and(|status| {
                parents.iter().any(|&parent| {
                    process_of(parent) == Some(status.parent) && proc::share_memory(parent, tid) == Ok(true)
                })
            })
        };
        let (children, mut others): (Vec<Pid>, Vec<Pid>) = stopped.into_iter().partition(is_vfork_child);
        for tid in children {
            self.rescue_thread(tid, changes.get(&tid));
        }
        let deadline = Instant::now() + PATIENCE;
        while parents.iter().any(|&tid| thread::signal_info(tid).is_err()) && Instant::now() < deadline {
            std::thread::yield_now();
        }
        others.extend(parents.into_iter().filter(|&tid| thread::signal_info(tid).is_ok()));
        for tid in process::in_order_of_detaching(others) {
            self.rescue_thread(tid, changes.get(&tid));
        }
    }

    fn rescue_thread(&mut self, tid: Pid, changes: Option<&Changes>) {
        if self.undo_thread(tid, changes).and_then(|()| self.let_go(tid)).is_err() {
            _ = thread::detach(tid, 0);
            self.threads.remove(tid);
        }
    }

    /// Brings every thread that we trace to a stop, and returns those that have one.
    fn stop_all_tracees(&mut self) -> Vec<Pid> {
        let mut waiting: Vec<Pid> = self.threads.iter().map(|thread| thread.tid).chain([self.root.pid]).collect();
        let mut seen = BTreeSet::new();
        let mut stopped = Vec::new();
        while let Some(tid) = waiting.pop() {
            if !seen.insert(tid) {
                continue;
            }
            let is_skipping = self.threads.get(tid).is_some_and(|thread| thread.advance.awaits == Awaited::SkippedCall);
            if is_waiting_for_vfork(tid) {
                // A thread that waits in `vfork` cannot stop before its child has been detached from. If the tracer
                // ends first, the kernel detaches the thread.
                if let Some(thread) = self.threads.get_mut(tid) {
                    thread.motion = Motion::InVfork;
                }
                _ = thread::interrupt(tid);
            } else if stop_outside_any_call(tid, is_skipping).is_ok() {
                stopped.push(tid);
            }
            waiting.extend(proc::threads(tid).unwrap_or_default());
            waiting.extend(proc::children(tid).unwrap_or_default());
        }
        stopped
    }

    fn changes_in(&self, tid: Pid) -> Option<Changes> {
        let of_process = |process: Pid| {
            self.threads.iter().filter(|thread| thread.process == process).find_map(|thread| {
                let space = self.space(thread.space);
                let remote = space.map(|space| &space.remote).or(self.released.get(&thread.space))?.clone();
                let stub = space.and_then(|space| space.instrumentation.as_ref()).map(|it| it.stub).unwrap_or_default();
                remote.describes(tid).then_some(Changes { id: thread.space, remote, stub })
            })
        };
        let status = proc::status(tid).ok()?;
        // A child that was forked a moment ago may not be in our tables yet, so fall back on its parent's address
        // space.
        of_process(status.tgid).or_else(|| of_process(status.parent))
    }

    /// Undoes what we had done to a stopped thread, and brings its entry in our table up to date.
    fn undo_thread(&mut self, tid: Pid, changes: Option<&Changes>) -> Result<()> {
        let stop = thread::signal_info(tid)?;
        let status = process::current_stop(tid)?;
        let process = proc::status(tid)?.tgid;
        if self.threads.get(tid).is_none() {
            self.threads.insert(Thread::new(tid, process, self.next_space));
        }
        let thread = self.threads.require(tid)?;
        thread.motion = Motion::Parked(status);
        let Some(changes) = changes.filter(|_| !status.is_end()) else {
            thread.signals.held = stop.is_signal_stop().then_some(stop);
            return Ok(());
        };
        thread.space = changes.id;
        thread.undisturbed.stopped(tid, status)?;
        let mut registers = thread::registers(tid)?;
        let is_taken = thread.signals.taken().any(|taken| taken.bytes() == stop.bytes());
        if stop.is_signal_stop() && !undo_trap(&stop, &mut registers, changes) && !is_taken {
            let next = thread.signals.next_in_line(stop);
            match thread.signals.held {
                Some(_) => thread.signals.requeued.push(next),
                None => thread.signals.held = Some(next),
            }
        }
        if let Some(injected) = thread.injected.take() {
            thread::set_extended_state(tid, &injected.vectors)?;
            registers = injected.registers;
        }
        thread::set_registers(tid, &registers)?;
        thread.signals.restore_mask(tid)?;
        if matches!(status, WaitStatus::Interrupt | WaitStatus::Syscall | WaitStatus::Signal(_)) {
            thread.undisturbed.repair(tid, &changes.remote.memory)?;
        }
        Ok(())
    }
}

/// Returns true if the signal of a `stop` is our own doing. The `registers` then become those with which the thread
/// goes on.
fn undo_trap(stop: &SignalInfo, registers: &mut Registers, changes: &Changes) -> bool {
    let trap = registers.breakpoint_address();
    match stop.signal() {
        _ if !stop.is_from_kernel() => false,
        // A SIGTRAP that is not from an `int3` is a single step or a watchpoint, which we must have set up.
        libc::SIGTRAP if stop.code() != libc::SI_KERNEL => true,
        libc::SIGTRAP if trap == changes.stub.upcall_trap => {
            registers.set_upcall_answer(0);
            true
        }
        libc::SIGTRAP if changes.remote.has_patched(trap) => {
            registers.set_pc(trap);
            true
        }
        // If there is no `int3` just before the pc, this SIGTRAP came from one of our breakpoints, and we had already
        // changed the pc. If there is one, it is the program's own.
        libc::SIGTRAP => changes.remote.memory.read_vec(trap, 1) != Ok(vec![INT3]),
        libc::SIGILL => changes.remote.has_patched(registers.pc()),
        _ => false,
    }
}

/// Whether a thread is waiting in `vfork` for a child that runs in its memory.
fn is_waiting_for_vfork(tid: Pid) -> bool {
    let borrows_memory = |&child: &Pid| process::proc::share_memory(tid, child).unwrap_or(false);
    thread::signal_info(tid).is_err() && proc::children(tid).is_ok_and(|children| children.iter().any(borrows_memory))
}

/// Brings the traced thread `tid` to a ptrace stop that is not the entry of a system call. A call that it is entering
/// is made first, or abandoned if we had told the kernel to skip it (`is_skipping`). If it has hit a trap that is not
/// reported yet, it is run on to the stop for that trap.
fn stop_outside_any_call(tid: Pid, is_skipping: bool) -> Result<()> {
    if thread::signal_info(tid).is_err() {
        thread::interrupt(tid)?;
        process::wait_for(tid)?;
    }
    if process::is_at_syscall_entry(tid)? {
        if is_skipping {
            thread::abandon_syscall(tid)?;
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
