//! The threads and address spaces that are traced, and the ways to stop, move and release them.
//!
//! This module uses ptrace and knows where our code is, but nothing of properties or of GDB. It never waits for an
//! event that a running thread may or may not bring: that is for the event loop alone.
//!
//! [`Tracer`] owns the tables. A [`Process`] borrows one address space with all threads from it, and a
//! [`StoppedThread`] one thread with its address space.

mod abort;
mod attach;
mod decisions;
mod detach;
mod fork;
mod identity;
mod process;
mod rescue;
mod stopped;
pub mod system_calls;
mod thread;
pub mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use anyhow::{Result, anyhow};

pub use self::detach::PATIENCE;
pub use self::process::{Process, Schedule};
pub use self::stopped::{FaultOrigin, Occasion, SignalKind, StoppedThread, frame_of};
pub use self::thread::{
    Followed, LateThread, Motion, QueuedAction, QueuedViolation, SpaceId, Stepping, Thread, ThreadContext,
    ThreadPosition, Threads,
};
use super::instrument::Space;
use super::recorder::Track;
use super::remote::Remote;
use crate::target::process::{Errno, Lineage, Pid, is_gone};

pub struct Tracer {
    pub root: Root,
    pub threads: Threads,
    tracees: BTreeMap<SpaceId, Tracee>,
    /// The address spaces that have been let go, kept for those of their threads that have yet to stop and be detached.
    released: BTreeMap<SpaceId, Rc<Remote>>,
    next_space: SpaceId,
    /// The address spaces that the processes which the user named had at the start.
    pub named_spaces: BTreeSet<SpaceId>,
    /// The address spaces that an attach has seized but not instrumented yet, and those that they have forked.
    pub awaiting_set_up: BTreeSet<SpaceId>,
    /// The threads that are held at the entry of a fork until no thread of their process is in the middle of a check.
    /// The child must not copy half-updated state.
    forking: Vec<Pid>,
    /// Whether every process is being let go or killed, so that a new one gets no probes.
    pub is_releasing: bool,
}

/// The process that the user launched or attached to, as opposed to its descendants. Of several, it is the first.
pub struct Root {
    pub pid: Pid,
    /// All the processes that the user named, for as long as they live.
    pub named: Vec<Pid>,
    /// Whether other processes were attached to as well.
    pub has_peers: bool,
    pub lineage: Lineage,
    /// The exit status as a shell gives it, once the process has ended.
    pub status: Option<i32>,
    /// Whether the program's own code may have run. Until then, a failure kills it rather than let it run unchecked.
    pub has_started: bool,
    /// Whether job control has stopped the program.
    pub is_suspended: bool,
}

impl Root {
    pub fn is_launched(&self) -> bool {
        self.lineage == Lineage::Launched
    }

    /// Whether the process is our child and has not ended. Its end is reported to us even after a detach.
    pub fn is_awaited(&self) -> bool {
        self.is_launched() && self.status.is_none()
    }

    /// Notes that the process `pid` has ended with `status`. Returns true if it was the last that the user named.
    pub fn note_end(&mut self, pid: Pid, status: i32) -> bool {
        let Some(index) = self.named.iter().position(|&named| named == pid) else { return false };
        self.named.remove(index);
        if pid == self.pid {
            self.status = Some(status);
        }
        self.named.is_empty()
    }

    pub fn kill_if_unstarted(&self) {
        if !self.has_started {
            _ = crate::target::process::thread::kill(self.pid, libc::SIGKILL);
        }
    }
}

/// The tracer's state for one traced address space. A checkpoint saves only the field `space`.
struct Tracee {
    space: Space,
    schedule: Schedule,
    track: Option<Track>,
}

impl Tracer {
    /// A tracer for the root process `pid`, which is the first of those that the user has `named`.
    pub fn new(pid: Pid, named: Vec<Pid>, lineage: Lineage) -> Tracer {
        Tracer {
            root: Root {
                pid,
                named,
                has_peers: false,
                lineage,
                status: None,
                has_started: lineage == Lineage::Attached,
                is_suspended: false,
            },
            threads: Threads::default(),
            tracees: BTreeMap::new(),
            released: BTreeMap::new(),
            next_space: SpaceId::FIRST,
            named_spaces: BTreeSet::from([SpaceId::FIRST]),
            awaiting_set_up: BTreeSet::new(),
            forking: Vec::new(),
            is_releasing: false,
        }
    }

    /// Allocates the id for an address space that is about to be added to the tracer. Threads may be given this id
    /// before the address space itself has been added.
    pub fn new_space_id(&mut self) -> SpaceId {
        let id = self.next_space;
        self.next_space = id.next();
        id
    }

    pub fn add_space(&mut self, id: SpaceId, space: Space) {
        self.tracees.insert(id, Tracee { space, schedule: Schedule::default(), track: None });
    }

    pub fn remove_space(&mut self, id: SpaceId) {
        self.tracees.remove(&id);
    }

    pub fn space(&self, id: SpaceId) -> Option<&Space> {
        self.tracees.get(&id).map(|tracee| &tracee.space)
    }

    pub fn spaces(&self) -> impl Iterator<Item = (SpaceId, &Space)> {
        self.tracees.iter().map(|(id, tracee)| (*id, &tracee.space))
    }

    pub fn space_ids(&self) -> Vec<SpaceId> {
        self.tracees.keys().copied().collect()
    }

    /// Whether the checks of an address space have ended, or could not begin.
    pub fn was_let_go(&self, id: SpaceId) -> bool {
        id < self.next_space && !self.tracees.contains_key(&id)
    }

    /// The threads that run in an address space that is still traced.
    pub fn checked_threads(&self) -> impl Iterator<Item = &Thread> {
        self.threads.iter().filter(|thread| self.tracees.contains_key(&thread.space))
    }

    /// Borrows an address space with its threads. One that has ended or been let go is an `ESRCH`, as from the kernel.
    pub fn process(&mut self, id: SpaceId) -> Result<Process<'_>> {
        if let Some(Tracee { space, schedule, track }) = self.tracees.get_mut(&id) {
            let is_named = self.named_spaces.contains(&id);
            return Ok(Process { id, is_named, space, schedule, track, threads: &mut self.threads });
        }
        if !self.released.contains_key(&id) && self.threads.in_space(id).any(Thread::is_still_traced) {
            return Err(anyhow!("a traced process is missing from the tracer's tables; this is a bug in monitor"));
        }
        Err(anyhow!(Errno::ESRCH).context("the process has ended"))
    }

    /// Borrows the address space that a thread runs in.
    pub fn process_of(&mut self, tid: Pid) -> Result<Process<'_>> {
        let id = self.threads.require(tid)?.space;
        self.process(id)
    }

    /// Borrows a thread that is in a ptrace stop.
    pub fn stopped(&mut self, tid: Pid) -> Result<StoppedThread<'_>> {
        self.process_of(tid)?.into_stopped(tid)
    }

    /// Starts to halt an address space, without waiting. Each thread is interrupted, and will be kept stopped once it
    /// is out of the monitor's code.
    pub fn begin_halt(&mut self, id: SpaceId) {
        if let Ok(mut process) = self.process(id) {
            process.begin_halt();
        }
    }

    /// Turns off the checks in every address space. The probes stay in place, but the generated code that they call
    /// does nothing from now on.
    pub fn switch_off(&self) {
        for (_, space) in self.spaces() {
            space.switch_off();
        }
    }
}

/// Turns the error of a request to a thread that has died into success. A traced thread can be killed at any moment,
/// and its end is reported like any other, so there is nothing to do about it here.
pub fn ignoring_death(outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(error) if is_gone(&error) => Ok(()),
        outcome => outcome,
    }
}
