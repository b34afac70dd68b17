//! Gives a forked child a whole copy of the instances.
//!
//! Another thread may be halfway through a step when the kernel copies memory. So a probe on `fork` has its thread
//! followed to the system call, where it waits until the agent holds all the engine's locks.

use anyhow::Result;

use super::settle::is_entering_system_call;
use super::space::{Space, SpaceId};
use super::thread::Thread;
use super::{Agent, ignoring_death};
use crate::base::report::Verdict;
use crate::target::process::{Pid, Status, thread};

const FORKS: [i64; 3] = [libc::SYS_clone, libc::SYS_clone3, libc::SYS_fork];
/// The kernel's own error for a call that it will start again.
const ERESTARTNOINTR: i64 = 513;

impl Agent {
    pub(super) fn on_call_before_fork(&mut self, tid: Pid) -> Result<()> {
        let registers = thread::registers(tid)?;
        let thread = self.thread(tid)?;
        let (id, followed) = (thread.space, thread.followed);
        if FORKS.contains(&(registers.orig_rax as i64)) {
            if is_entering_system_call(&registers) {
                self.forking.push(tid);
                return Ok(());
            }
            self.end_fork(tid, id);
            self.thread(tid)?.followed = followed.filter(|_| registers.rax as i64 == -ERESTARTNOINTR);
        }
        self.settle(tid)
    }

    /// Lets each waiting thread fork, if the locks can be had for it now.
    pub(super) fn advance_forks(&mut self) -> Result<()> {
        for tid in std::mem::take(&mut self.forking) {
            let Ok((&mut Thread { space: id, .. }, _)) = self.thread_and_space(tid) else { continue };
            let take_locks = |space: &mut Space| {
                let (forker, held) = space.fork.get_or_insert((tid, 0));
                *forker == tid
                    && space.checks.as_ref().is_none_or(|checks| checks.engine.take_locks(&checks.venue, held))
            };
            if self.while_threads_run(id, take_locks)? {
                ignoring_death(self.go_on(tid, 0))?;
            } else {
                self.forking.push(tid);
            }
        }
        Ok(())
    }

    /// The thread's fork, if it was making one, has happened or failed.
    pub(super) fn end_fork(&mut self, tid: Pid, id: SpaceId) {
        self.forking.retain(|&waiting| waiting != tid);
        let Some(space) = self.spaces.get_mut(&id) else { return };
        let Some((_, held)) = space.fork.take_if(|(forker, _)| *forker == tid) else { return };
        space.checks.iter().for_each(|checks| checks.engine.release_locks(&checks.venue, held));
        self.backlog.extend(space.postponed.drain(..).map(|waiting| (waiting, Status::Signal(libc::SIGTRAP))));
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.followed = None;
        }
    }

    /// Gives a new child, which is stopped and still counted in its parent's space, a space of its own.
    pub(super) fn adopt_forked(&mut self, tid: Pid, child: Pid) -> Result<()> {
        let parent_id = self.thread(tid)?.space;
        let has_company = self
            .threads
            .values()
            .any(|other| other.space == parent_id && ![tid, child].contains(&other.tid) && other.is_alive());
        // If the child dies before it has a space, it must not count as a thread of its parent's.
        self.thread(child)?.space = self.next_space;
        self.next_space.0 += 1;
        let id = self.thread(child)?.space;
        let parent = self.space(parent_id)?;
        let is_whole = parent.fork.is_some_and(|(forker, _)| forker == tid) || !has_company;
        let (space, problem) = parent.host.with_child(child, |host| {
            let mut space = parent.of_child(host, child);
            let problem = match (space.inherit_checks(parent), &mut space.checks) {
                (Err(error), _) => {
                    space.host.restore_code()?;
                    Some(format!("the checks cannot follow a fork ({error:#})"))
                }
                (Ok(()), Some(checks)) => {
                    checks.probes.lift_breakpoints(&space.host);
                    checks.probes.breakpoints.clear();
                    checks.watches.remove_debugger();
                    (!is_whole).then(|| "a threaded process forked without the C library's `fork`".to_owned())
                }
                (Ok(()), None) => None,
            };
            Ok((space, problem))
        })?;
        if problem.is_some() {
            space.switch_off();
        }
        self.spaces.insert(id, space);
        self.record_begin(id, Some(tid));
        self.count_threads(id);
        if let Some(problem) = problem {
            self.qualify_all(
                Verdict::Inconclusive,
                format!("{problem}, so its child is not checked until it calls exec"),
            );
        }
        Ok(())
    }
}
