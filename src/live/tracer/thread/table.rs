//! The table of all traced threads, with the stops that have been collected from the kernel and not yet dealt with.

use std::collections::{HashMap, HashSet, VecDeque};

use anyhow::{Result, anyhow};

use super::{Motion, SpaceId, Thread, is_live_tracee};
use crate::target::process::{self, Errno, Pid, WaitStatus, thread};

#[derive(Default)]
pub struct Threads {
    table: HashMap<Pid, Thread>,
    /// The ptrace stops that have been collected from the kernel but not yet dealt with. The event loop takes these
    /// before it waits for more.
    pub backlog: VecDeque<(Pid, WaitStatus)>,
    /// The first stops of new threads and processes whose parents have yet to report them.
    pub unannounced: HashMap<Pid, WaitStatus>,
}

impl Threads {
    pub fn insert(&mut self, thread: Thread) {
        self.table.insert(thread.tid, thread);
    }

    pub fn remove(&mut self, tid: Pid) -> Option<Thread> {
        self.table.remove(&tid)
    }

    pub fn get(&self, tid: Pid) -> Option<&Thread> {
        self.table.get(&tid)
    }

    pub fn get_mut(&mut self, tid: Pid) -> Option<&mut Thread> {
        self.table.get_mut(&tid)
    }

    /// A thread that the caller expects to exist. One that has ended or been let go is an `ESRCH`, as from the kernel.
    pub fn require(&mut self, tid: Pid) -> Result<&mut Thread> {
        Ok(self.with_backlog(tid)?.0)
    }

    /// Borrows a thread together with the queue of ptrace stops that have yet to be dealt with. A thread that has ended
    /// or been detached from is an `ESRCH` error.
    pub fn with_backlog(&mut self, tid: Pid) -> Result<(&mut Thread, &mut VecDeque<(Pid, WaitStatus)>)> {
        let thread = self.table.get_mut(&tid).ok_or_else(|| missing_thread(tid))?;
        Ok((thread, &mut self.backlog))
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Thread> + Clone {
        self.table.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Thread> {
        self.table.values_mut()
    }

    pub fn in_space(&self, id: SpaceId) -> impl Iterator<Item = &Thread> + Clone {
        self.iter().filter(move |thread| thread.space == id)
    }

    /// The ids of the threads that pass a test, in ascending order.
    pub fn ids_where(&self, is_wanted: impl Fn(&Thread) -> bool) -> Vec<Pid> {
        let mut tids: Vec<_> = self.iter().filter(|thread| is_wanted(thread)).map(|thread| thread.tid).collect();
        tids.sort_unstable();
        tids
    }

    /// The ids of the threads in an address space, in ascending order.
    pub fn ids_in(&self, id: SpaceId) -> Vec<Pid> {
        self.ids_where(|thread| thread.space == id)
    }

    /// The threads with a ptrace stop that has been collected from the kernel but not yet dealt with. They are stopped,
    /// even if their `Motion` still says that they run.
    pub fn with_collected_stop(&self) -> HashSet<Pid> {
        self.backlog.iter().map(|&(tid, _)| tid).collect()
    }

    /// The threads of an address space that have no stop of which we know.
    pub fn running_in(&self, id: SpaceId) -> Vec<Pid> {
        let collected = self.with_collected_stop();
        self.ids_where(|it| it.space == id && it.motion == Motion::Running && !collected.contains(&it.tid))
    }

    /// Interrupts those running threads of an address space for which `is_wanted` is true, wherever they are. Their
    /// ptrace stops are queued, so they stay stopped until the event loop gets to them.
    pub fn pause(&mut self, id: SpaceId, is_wanted: impl Fn(Pid) -> bool) {
        let mut tids = self.running_in(id);
        tids.retain(|&tid| is_wanted(tid) && thread::interrupt(tid).is_ok());
        for tid in tids {
            if let Ok(status) = process::wait_for(tid) {
                self.backlog.push_back((tid, status));
            }
        }
    }
}

/// The error for a thread that is not in the table. If we still trace it, that is a bug.
fn missing_thread(tid: Pid) -> anyhow::Error {
    // A traced thread that is stopped after an `exec` is no bug. The kernel gives it the id of the thread-group leader
    // before it reports the `exec`, so that id may not be in our table.
    if is_live_tracee(tid) && thread::signal_info(tid).is_ok_and(|stop| stop.code() >> 8 != libc::PTRACE_EVENT_EXEC) {
        return anyhow!("thread {tid} is missing from the tracer's tables; this is a bug in monitor");
    }
    anyhow!(Errno::ESRCH).context("the thread has ended")
}
