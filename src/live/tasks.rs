//! The lives of threads and processes: every stop comes here first.

use anyhow::{Context, Result, ensure};

use super::host::Host;
use super::requests::{Notice, own_probes};
use super::space::{Space, SpaceId};
use super::thread::{Followed, Motion, Thread, Walk};
use super::{Agent, Cause, ignoring_death};
use crate::base::report::Verdict;
use crate::check::trace::recording::Fate;
use crate::live::gdb::Stop;
use crate::target::process::{self, Pid, Status, proc, thread};

impl Agent {
    pub(super) fn on_status(&mut self, tid: Pid, status: Status) -> Result<()> {
        match status {
            Status::Exited(code) => return self.on_end(tid, code, Stop::Exited(code)),
            Status::Killed { signal, .. } => return self.on_end(tid, 128 + signal, Stop::Killed(signal)),
            Status::Exec { former } => return self.on_exec(tid, former),
            _ => {}
        }
        let Some(thread) = self.threads.get_mut(&tid) else {
            if matches!(status, Status::Exiting(_)) {
                return Ok(thread::cont(tid, 0)?);
            }
            self.unannounced.insert(tid, status);
            return Ok(());
        };
        let before = std::mem::replace(&mut thread.motion, Motion::Stopped(status));
        thread.undisturbed.stopped(tid, status)?;
        let id = thread.space;
        let Some(space) = self.spaces.get(&id) else {
            if let (Status::Interrupt, Some(host)) = (status, self.released.get(&id)) {
                thread.undisturbed.mend(tid, &host.memory)?;
            }
            if let Status::Clone(child) | Status::Fork(child) | Status::Vfork(child) = status {
                // It is traced from birth, and is let go at its first stop.
                self.threads.insert(child, Thread::new(child, child, id));
                self.backlog.extend(self.unannounced.remove(&child).map(|first_stop| (child, first_stop)));
            }
            return self.let_go(tid);
        };
        match (status, thread.followed) {
            (Status::Signal(signal), _) => return self.on_signal(tid, signal),
            (Status::Clone(child) | Status::Fork(child) | Status::Vfork(child), _) => {
                return self.on_new_task(tid, child);
            }
            (Status::Exiting(raw), _) => return self.on_exiting(tid, raw),
            (Status::Syscall, _) if thread.walk != Walk::Idle => return self.on_walk_call(tid),
            (Status::Syscall, Some(Followed::ToCall(number))) => {
                return self.on_followed_call(tid, number);
            }
            (Status::Syscall, Some(Followed::ToFork)) => return self.on_call_before_fork(tid),
            (Status::Syscall, Some(Followed::ToSigreturn { calls_left, is_returning })) => {
                self.on_handler_call(tid, calls_left, is_returning)?
            }
            (Status::GroupStop(signal), _) if before != Motion::Listening => self.mirror_job_control(tid, Some(signal)),
            (Status::Interrupt, _) if before == Motion::Listening => self.mirror_job_control(tid, None),
            (Status::Interrupt | Status::Syscall, None) => thread.undisturbed.mend(tid, &space.host.memory)?,
            _ => {}
        }
        if status == Status::Syscall {
            self.look_for_kernel_stores(tid)?;
        }
        self.settle(tid)
    }

    /// The shell knows only the front, so that stops and goes on with a launched program.
    fn mirror_job_control(&mut self, tid: Pid, stopped_by: Option<i32>) {
        let is_root = self.threads.get(&tid).is_some_and(|thread| thread.process == self.root);
        if is_root
            && self.is_launched()
            && std::mem::replace(&mut self.is_suspended, stopped_by.is_some()) != stopped_by.is_some()
        {
            self.hide_view();
            stopped_by.map_or_else(|| self.front.resume(), |signal| self.front.stop(signal));
        }
    }

    fn on_new_task(&mut self, tid: Pid, child: Pid) -> Result<()> {
        let adopted = self.adopt(tid, child);
        let id = self.thread(tid)?.space;
        self.end_fork(tid, id);
        self.count_threads(id);
        let (thread, space) = self.thread_and_space(tid)?;
        // The thread is still inside its call, where it cannot be parked, so it is asked to stop again.
        if space.is_halting {
            thread::interrupt(tid)?;
        }
        if thread.awaits_step_trap {
            self.single_step(tid)?
        } else {
            self.go_on(tid, 0)?
        }
        adopted
    }

    fn adopt(&mut self, tid: Pid, child: Pid) -> Result<()> {
        let first_stop = self.unannounced.remove(&child).map_or_else(|| process::wait_for(child), Ok)?;
        self.backlog.push_back((child, first_stop));
        let (parent, space) = self.thread_and_space(tid)?;
        let registers = thread::registers(tid)?;
        let flags = match registers.orig_rax as i64 {
            libc::SYS_clone => registers.rdi,
            libc::SYS_clone3 => space.host.memory.read_u64(registers.rdi)?,
            libc::SYS_vfork => (libc::CLONE_VM | libc::CLONE_VFORK) as u64,
            _ => 0,
        };
        let has = |flag: i32| flags & flag as u64 != 0;
        let mut thread = Thread::new(child, if has(libc::CLONE_THREAD) { parent.process } else { child }, parent.space);
        if !has(libc::CLONE_VM) || has(libc::CLONE_VFORK) {
            thread.identity = parent.identity;
        }
        if !has(libc::CLONE_VM) && !first_stop.is_end() {
            self.threads.insert(child, thread);
            return self.adopt_forked(tid, child);
        }
        if let Some(checks) = space.checks.as_mut().filter(|_| has(libc::CLONE_VFORK)) {
            checks.probes.is_lent = true;
            checks.probes.lift_breakpoints(&space.host);
            // The child has its parent's thread pointer, and must not find the answer that was given to the parent.
            if let Some(pointer) = parent.pointer.take() {
                checks.engine.set_answer(&checks.venue, pointer, 0);
            }
        }
        let id = thread.space;
        self.threads.insert(child, thread);
        // The parent of a `vfork` waits, so it and its child never run together, and can use one stack.
        let distinct: &[Pid] = if has(libc::CLONE_VFORK) { &[tid] } else { &[tid, child] };
        // The parent is still inside its call, which it would have to finish in order to work for us.
        self.space(id)?.host.worker.set(child);
        self.identify_threads(id, distinct)
    }

    pub(super) fn add_space(&mut self, space: Space) -> SpaceId {
        let id = self.next_space;
        self.next_space.0 += 1;
        self.spaces.insert(id, space);
        id
    }

    fn on_exiting(&mut self, tid: Pid, raw: i32) -> Result<()> {
        let (thread, space) = self.thread_and_space(tid)?;
        let (process, id) = (thread.process, thread.space);
        let is_memory_thread = space.host.memory.thread() == tid;
        self.retire_thread(tid)?;
        if is_memory_thread {
            self.reopen_memory(id);
        }
        self.end_fork(tid, id);
        let is_last = || self.threads.values().all(|other| other.process != process || !other.is_alive());
        // A thread that another's exit or exec takes along is in no such call.
        let ends_process = match thread::registers(tid).map(|registers| registers.orig_rax as i64) {
            Ok(libc::SYS_exit_group) => true,
            Ok(libc::SYS_exit) => is_last(),
            _ => false,
        };
        let judged = if ends_process && matches!(Status::of_end(raw), Status::Exited(_)) {
            self.verify_probes(id).and_then(|()| self.judge_exit(tid))
        } else if is_last() {
            self.verify_probes(id).and_then(|()| self.convict(tid))
        } else {
            self.convict(tid)
        };
        if self.incidents.iter().any(|incident| incident.tid == tid) && ends_process {
            self.thread(tid)?.motion = Motion::Parked(Status::Exiting(raw));
        } else {
            self.go_on(tid, 0)?;
        }
        judged
    }

    /// A leader that was seized when it had already passed its exit stop reports nothing until its threads have all ended.
    /// A halt would wait for it for ever.
    pub(super) fn look_for_ended_leader(&mut self, id: SpaceId) -> Result<()> {
        let &mut Space { owner, is_halting, .. } = self.space(id)?;
        if is_halting
            && let Some(leader) = self.threads.get_mut(&owner).filter(|leader| leader.motion == Motion::Running)
            && proc::status(owner)?.is_zombie()
        {
            leader.motion = Motion::Exiting;
            self.reopen_memory(id);
        }
        Ok(())
    }

    /// Moves the files of a space's memory to a thread that is not ending. If none lets us, the old files mostly do.
    fn reopen_memory(&self, id: SpaceId) {
        let Some(space) = self.spaces.get(&id) else { return };
        let is_staying = |thread: &&Thread| thread.space == id && thread.process == space.owner && thread.is_alive();
        self.threads.values().filter(is_staying).find(|thread| space.host.memory.reopen(thread.tid).is_ok());
    }

    fn on_end(&mut self, tid: Pid, status: i32, end: Stop) -> Result<()> {
        if tid == self.root {
            self.root_status = Some(status);
        }
        if let Some(debugging) = self.debugging.as_mut().filter(|debugging| debugging.pid == tid) {
            debugging.end = Some(end);
        }
        self.unannounced.remove(&tid);
        self.record_fate(tid, Some(status));
        self.forget_thread(tid, Fate::Signal.when());
        Ok(())
    }

    /// If the thread was the last in its space, `when` says how that ended.
    pub(super) fn forget_thread(&mut self, tid: Pid, when: &str) {
        _ = self.convict(tid);
        let Some(thread) = self.threads.remove(&tid) else { return };
        self.end_fork(tid, thread.space);
        self.backlog.retain(|(stopped, _)| *stopped != tid);
        let mut others = self.threads.values().filter(|other| other.space == thread.space).peekable();
        if others.peek().is_none() {
            self.account_for(thread.space, when);
            self.spaces.remove(&thread.space);
        } else if let Some(space) = self.spaces.get_mut(&thread.space) {
            space.postponed.retain(|&waiting| waiting != tid);
            if let Some(checks) = space.checks.as_mut().filter(|checks| checks.probes.is_lent) {
                checks.probes.is_lent = others.any(|other| other.process != space.owner);
                checks.probes.plant_breakpoints(&space.host);
            }
        }
    }

    fn on_exec(&mut self, tid: Pid, former: Pid) -> Result<()> {
        let was_let_go = self
            .threads
            .get(&former)
            .is_some_and(|thread| thread.space < self.next_space && !self.spaces.contains_key(&thread.space));
        let predecessors: Vec<_> =
            self.threads.values().filter(|thread| thread.process == tid).map(|thread| thread.tid).collect();
        self.record_fate(former, None);
        predecessors.into_iter().for_each(|old| self.forget_thread(old, Fate::Exec.when()));
        if let Some(debugging) = self.debugging.as_mut().filter(|debugging| debugging.pid == tid) {
            debugging.is_lost = true;
        }
        let id = self.next_space;
        self.threads.insert(tid, Thread { motion: Motion::Stopped(Status::Interrupt), ..Thread::new(tid, tid, id) });
        if was_let_go || self.is_releasing {
            self.next_space.0 += 1;
            return self.let_go(tid);
        }
        let program = proc::path(tid, "exe")
            .read_link()
            .map_or_else(|_| format!("process {tid}"), |path| path.display().to_string());
        if proc::tracing_strips_rights(tid, &proc::path(tid, "exe")) {
            self.say_once(format!("{program} runs without its setuid or file capabilities, because it is traced"));
        }
        match self.start_checks(tid).with_context(|| format!("cannot check {program}")) {
            Err(error) if self.has_started && !process::is_gone(&error) => {
                self.next_space = self.next_space.max(SpaceId(id.0 + 1));
                self.qualify_all(Verdict::Inconclusive, format!("{error:#}"));
                self.thread(tid)?.motion = Motion::Parked(Status::Interrupt);
                ignoring_death(self.release_halted(id))
            }
            Ok(()) if self.options.debug && id == SpaceId::default() => {
                self.raise(tid, Cause::Start).and_then(|()| self.settle(tid))
            }
            started => started.and_then(|()| self.follow_exec(tid, id)).and_then(|()| self.settle(tid)),
        }
    }

    /// Readies a program that is stopped before its first instruction.
    fn start_checks(&mut self, tid: Pid) -> Result<()> {
        let id = self.add_space(Space::new(Host::open(tid, self.lineage())?, tid));
        let Some(space) = self.spaces.get_mut(&id) else { return Ok(()) };
        space.require_64_bits()?;
        space.modules.refresh(&space.host, &mut self.library)?;
        space.equip(&self.automata, &self.options, false)?;
        space.checks()?.given_up.clone_from(&self.roster.disabled);
        let is_loaded_later = own_probes(&space.modules, &[]).iter().any(|(notice, ..)| *notice == Notice::Loader);
        let has_loader = space.host.auxv.get(libc::AT_BASE).is_some_and(|base| base != 0);
        let is_loader =
            space.modules.loaded.first().is_some_and(|program| program.module.symbol("_rtld_global").is_some());
        ensure!(
            is_loaded_later || !has_loader,
            "its dynamic loader has no `_dl_debug_state`, by which libraries are found"
        );
        self.read_handlers(id)?;
        self.record_begin(id, None);
        if has_loader || is_loader { self.place_probes(id) } else { self.resolve(id, false) }
    }
}
