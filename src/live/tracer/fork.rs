//! Takes in new threads and processes, and gives a forked child a whole copy of the instances.
//!
//! Another thread may be halfway through a step when the kernel copies memory. So a probe on `fork` has its thread
//! followed to the system call, where it waits until the tracer holds all the engine's locks.

use std::ops::Range;

use anyhow::Result;

use super::process::Fork;
use super::thread::{Followed, SpaceId, Thread};
use super::{Tracer, ignoring_death};
use crate::base::address::Address;
use crate::live::instrument::{Instrumentation, InternalProbe, PcLocation, Space};
use crate::target::process::{self, Pid, Registers, WaitStatus, thread};

const FORKS: [i64; 3] = [libc::SYS_clone, libc::SYS_clone3, libc::SYS_fork];
/// The kernel's own error for a system call that it will start again.
const ERESTARTNOINTR: i64 = 513;

/// A newly forked child process that has an address space of its own, unlike a thread or a `vfork` child.
pub struct Forked {
    pub space: SpaceId,
    /// The reason why the child is not checked, if it is not.
    pub problem: Option<String>,
}

/// Whether a thread with these `registers` is in one of the `functions`, or in something that one of them has called.
fn is_inside(space: &Space, registers: &Registers, functions: &[Range<Address>]) -> bool {
    let frames = space.modules.unwind(&space.remote, registers);
    frames.iter().any(|(pc, _)| functions.iter().any(|function| function.contains(pc)))
}

impl Tracer {
    /// Follows the threads that an attach has halted inside the C library's `fork`. They are past the probe at its
    /// entry, so they would otherwise copy the instances without the locks.
    pub fn follow_forks_under_way(&mut self, id: SpaceId) -> Result<()> {
        let process = self.process(id)?;
        let functions = InternalProbe::fork_functions(&process.space.modules);
        if functions.is_empty() {
            return Ok(());
        }
        for thread in process.threads.iter_mut().filter(|thread| thread.space == id && thread.can_work()) {
            // A thread that has just been killed forks no more.
            let Ok(registers) = thread::registers(thread.tid) else { continue };
            // Unwinding lengthens the pause, and most threads wait in a system call that `fork` does not make.
            let number = registers.syscall_number();
            let may_fork =
                !registers.is_in_system_call() || FORKS.contains(&number) || number == libc::SYS_rt_sigprocmask;
            if may_fork && is_inside(process.space, &registers, &functions) {
                thread.context.followed = Some(Followed::OutOfFork);
            }
        }
        Ok(())
    }

    /// Deals with a `PTRACE_SYSCALL` stop of a thread that is inside the C library's `fork`. Returns true if it is
    /// entering the fork's system call, where it now waits until `Tracer::advance_forks` has taken the monitor's locks.
    pub fn on_call_before_fork(&mut self, tid: Pid) -> Result<bool> {
        let registers = thread::registers(tid)?;
        let stopped = self.stopped(tid)?;
        // The stack cannot be unwound from within our own code, so a system call there tells nothing.
        if stopped.thread.context.followed == Some(Followed::OutOfFork)
            && stopped.space.locate(registers.pc()) == PcLocation::Program
            && !is_inside(stopped.space, &registers, &InternalProbe::fork_functions(&stopped.space.modules))
        {
            stopped.thread.context.followed = None;
            return Ok(false);
        }
        if !FORKS.contains(&(registers.syscall_number())) {
            return Ok(false);
        }
        if registers.is_entering_system_call() {
            self.forking.push(tid);
            return Ok(true);
        }
        // This is the exit of the fork's system call, so that has made no child: it has failed, or the kernel is about
        // to restart it.
        let thread = self.threads.require(tid)?;
        let (id, followed) = (thread.space, thread.context.followed);
        self.end_fork(tid, id);
        let is_restarted = registers.syscall_result() == -ERESTARTNOINTR;
        self.threads.require(tid)?.context.followed = if is_restarted { followed } else { None };
        Ok(false)
    }

    pub fn has_waiting_forks(&self) -> bool {
        !self.forking.is_empty()
    }

    /// Whether a thread has been left in its ptrace stop on purpose: it waits for the monitor's locks before a fork, or
    /// its trap is to be dealt with later.
    pub fn is_held_back(&self, tid: Pid) -> bool {
        self.forking.contains(&tid) || self.tracees.values().any(|tracee| tracee.schedule.postponed.contains(&tid))
    }

    /// Resumes each thread that waits to fork, if the tracer can now take all the monitor's locks in its process.
    /// Holding them ensures that the child copies no half-updated state.
    pub fn advance_forks(&mut self) -> Result<()> {
        for tid in std::mem::take(&mut self.forking) {
            let Ok(mut process) = self.process_of(tid) else { continue };
            let mut fork = process.schedule.fork.unwrap_or(Fork { tid, locks_held: 0 });
            let may_fork = fork.tid == tid
                && process.while_threads_run(|space| match &space.instrumentation {
                    Some(Instrumentation { engine, machine, .. }) => engine.take_locks(machine, &mut fork.locks_held),
                    None => true,
                });
            process.schedule.fork = Some(fork);
            if may_fork {
                ignoring_death(process.stopped(tid)?.go_on(0))?;
            } else {
                self.forking.push(tid);
            }
        }
        Ok(())
    }

    /// Releases the monitor's locks that the tracer took for a fork by the thread `tid`, if it was making one, now that
    /// the fork has happened or failed.
    pub fn end_fork(&mut self, tid: Pid, id: SpaceId) {
        self.forking.retain(|&waiting| waiting != tid);
        let Some(tracee) = self.tracees.get_mut(&id) else { return };
        let Some(fork) = tracee.schedule.fork.take_if(|fork| fork.tid == tid) else { return };
        if let Some(Instrumentation { engine, machine, .. }) = &tracee.space.instrumentation {
            engine.release_locks(machine, fork.locks_held);
        }
        let postponed = tracee.schedule.postponed.drain(..);
        self.threads.backlog.extend(postponed.map(|waiting| (waiting, WaitStatus::Signal(libc::SIGTRAP))));
        if let Some(thread) = self.threads.get_mut(tid) {
            thread.context.followed = None;
        }
    }

    /// Takes in the thread or process `child` that the thread `tid` has just made. Returns `None` if it shares its
    /// parent's address space.
    pub fn add_child(&mut self, tid: Pid, child: Pid) -> Result<Option<Forked>> {
        let first_stop = match self.threads.unannounced.remove(&child) {
            Some(status) => status,
            None => process::wait_for(child)?,
        };
        self.threads.backlog.push_back((child, first_stop));
        let mut process = self.process_of(tid)?;
        let flags = clone_flags(process.space, tid)?;
        let has = |flag: i32| flags & flag as u64 != 0;
        let parent = process.threads.require(tid)?;
        let mut thread = Thread::new(child, if has(libc::CLONE_THREAD) { parent.process } else { child }, parent.space);
        if !has(libc::CLONE_VM) || has(libc::CLONE_VFORK) {
            thread.context.identity.number = parent.context.identity.number;
        }
        if !has(libc::CLONE_VM) && !first_stop.is_end() {
            return self.add_forked(tid, thread).map(Some);
        }
        if let Some(instrumentation) = process.space.instrumentation.as_mut().filter(|_| has(libc::CLONE_VFORK)) {
            instrumentation.probes.debugger.has_vfork_child = true;
            process.space.lift_breakpoints();
            // Generated code caches a thread's id under its thread pointer. A `vfork` child has its parent's pointer,
            // and must not find the parent's entry.
            process.uncache_identity(tid)?;
        }
        process.threads.insert(thread);
        // Any system calls that we inject are made by the child. The parent is still inside its `clone`, which it would
        // have to finish first.
        process.space.remote.worker.set(child);
        // Each thread gets a separate stack on which to run the monitor's generated code. A `vfork` child can share its
        // parent's, since the parent waits and the two never run together.
        let distinct: &[Pid] = if has(libc::CLONE_VFORK) { &[tid] } else { &[tid, child] };
        process.identify_threads(distinct)?;
        Ok(None)
    }

    /// Gives the stopped `thread` of a child that `tid` has forked an address space of its own.
    fn add_forked(&mut self, tid: Pid, mut thread: Thread) -> Result<Forked> {
        // If the child dies before it has its address space, it must not count as a thread of its parent's.
        let id = self.new_space_id();
        let child = thread.tid;
        thread.space = id;
        self.threads.insert(thread);
        let parent = self.process_of(tid)?;
        let is_alone = parent.own_threads().all(|other| other.tid == tid || !other.is_alive());
        let is_copy_whole = is_alone || parent.schedule.fork.is_some_and(|fork| fork.tid == tid);
        let (space, problem) = parent.space.remote.with_child(child, |remote| {
            let mut space = parent.space.of_child(remote, child);
            let Some(instrumentation) = &parent.space.instrumentation else { return Ok((space, None)) };
            let problem = match instrumentation.inherit(&space.remote) {
                Ok(inherited) => {
                    space.instrumentation = Some(inherited);
                    (!is_copy_whole).then(|| "a threaded process forked without the C library's `fork`".to_owned())
                }
                Err(error) => {
                    space.remote.restore_code()?;
                    Some(format!("the checks cannot follow a fork ({error:#})"))
                }
            };
            Ok((space, problem))
        })?;
        if problem.is_some() {
            space.switch_off();
        }
        self.add_space(id, space);
        if self.awaiting_set_up.contains(&self.threads.require(tid)?.space) {
            self.awaiting_set_up.insert(id);
        }
        self.process(id)?.publish_threading_mode();
        Ok(Forked { space: id, problem })
    }

    /// Takes a thread that has ended out of the table. Returns its address space if no other thread runs in that.
    pub fn remove_thread(&mut self, tid: Pid) -> Option<SpaceId> {
        let id = self.threads.remove(tid)?.space;
        self.end_fork(tid, id);
        self.threads.backlog.retain(|(stopped, _)| *stopped != tid);
        if self.threads.in_space(id).next().is_none() {
            return Some(id);
        }
        let tracee = self.tracees.get_mut(&id)?;
        tracee.schedule.postponed.retain(|&waiting| waiting != tid);
        let Space { owner, remote, instrumentation, .. } = &mut tracee.space;
        let breakpoints = &mut instrumentation.as_mut()?.probes.debugger;
        if breakpoints.has_vfork_child {
            breakpoints.has_vfork_child = self.threads.in_space(id).any(|other| other.process != *owner);
            breakpoints.plant(remote);
        }
        None
    }
}

/// The flags of `clone` that amount to the system call that the thread `tid` is in.
fn clone_flags(space: &Space, tid: Pid) -> Result<u64> {
    let registers = thread::registers(tid)?;
    let [first_argument, ..] = registers.syscall_arguments();
    Ok(match registers.syscall_number() {
        libc::SYS_clone => first_argument,
        libc::SYS_clone3 => space.remote.memory.read_u64(Address::new(first_argument))?,
        libc::SYS_vfork => (libc::CLONE_VM | libc::CLONE_VFORK) as u64,
        _ => 0,
    })
}
