//! Starts the checks in processes that are already running.
//!
//! All processes are seized first, which stops none of them. From then on the kernel traces whatever they fork, and a
//! refusal comes before any probe is placed. Then each process in turn is halted, set up and resumed.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::EventLoop;
use crate::base::address::Address;
use crate::base::report::Verdict;
use crate::check::trace::recording::ProcessStart;
use crate::live::dispatch::Cause;
use crate::live::instrument::Space;
use crate::live::remote::Remote;
use crate::live::tracer::{SpaceId, ignoring_death};
use crate::output::report;
use crate::target::process::{FamilyTree, Lineage, Pid, is_gone, proc, thread};
use crate::target::symbols::{ExtentKind, debuginfod};

/// How often, and for how long, a thread may run on so that the attach does not split a call from those that it makes.
const MOST_RETRIES: usize = 32;
const RETRY_TIME: Duration = Duration::from_micros(20);

/// The processes' code as it was prepared before any of them halted, by their auxiliary vectors. Forks of one process
/// have the same vector, and the same addresses for the code to refer to.
type Prepared = HashMap<Vec<u8>, Space>;

impl EventLoop {
    /// Attaches to the processes that the user has named, and under `--children` to their descendants. Returns the
    /// number of descendants that are left alone for want of that option.
    pub fn attach(&mut self) -> Result<usize> {
        let named = self.run.tracer.root.named.clone();
        let descendants = self.untraced_descendants(&named, &BTreeSet::new());
        let follows_children = self.run.options.follows_children;
        let prepared = self.precompile(named.iter().chain(descendants.iter().filter(|_| follows_children)));
        // From here on a process may be stopped while we read a file, and a service must not wait for a server.
        debuginfod::stop_waiting();
        for &pid in &named {
            let id = self.run.tracer.new_space_id();
            self.run.tracer.named_spaces.insert(id);
            self.run.tracer.seize_process(id, pid)?;
        }
        let mut refused = BTreeSet::new();
        loop {
            // A fork that was under way when its process was seized makes a child that is not traced. It is over once
            // that process has halted, so the search is repeated after the set-up.
            if follows_children {
                self.seize_descendants(&mut refused)?;
            }
            if self.run.tracer.awaiting_set_up.is_empty() {
                break;
            }
            self.set_up_seized(&prepared, &mut refused)?;
            if self.run.ending.is_some() {
                return Ok(0);
            }
        }
        self.announce(&named);
        for id in self.run.tracer.space_ids() {
            ignoring_death(self.run.request_goroutine_search(id))?;
        }
        Ok(if follows_children { 0 } else { descendants.len() })
    }

    /// The living descendants of the `ancestors` that we do not trace, without `monitor`'s own processes. The search
    /// does not go below a process that has `refused` us, nor below this one, whose children are helpers such as
    /// debuginfod's clients.
    fn untraced_descendants(&self, ancestors: &[Pid], refused: &BTreeSet<Pid>) -> Vec<Pid> {
        let is_wanted = |&pid: &Pid| {
            let is_traced = proc::status(pid).is_ok_and(|status| status.tracer == Some(Pid::this()));
            !is_traced && !self.run.front.is_own_process(pid) && !proc::has_ended(pid)
        };
        let mut pruned = refused.clone();
        pruned.insert(Pid::this());
        let mut descendants = FamilyTree::read().descendants(ancestors, &pruned);
        descendants.retain(is_wanted);
        descendants
    }

    /// Compiles the checks for the processes `pids` while they still run. That only shortens their pauses, so errors
    /// are ignored. The same error comes again in the set-up, which can explain it.
    fn precompile<'a>(&mut self, pids: impl Iterator<Item = &'a Pid>) -> Prepared {
        // The check of a Go program keeps what it has read ahead for only one process.
        let most = if self.run.checks.choreography.is_some() { 1 } else { usize::MAX };
        let mut prepared = Prepared::new();
        for &pid in pids.take(most) {
            if let Ok(remote) = Remote::open(pid, Lineage::Attached)
                && !prepared.contains_key(remote.auxv.bytes())
            {
                let space = prepared.entry(remote.auxv.bytes().to_vec()).or_insert(Space::new(remote, pid));
                _ = self.run.checks.precompile(space, !self.run.options.assume_fresh);
            }
        }
        prepared
    }

    /// Seizes the descendants of the traced processes, until no new one turns up.
    fn seize_descendants(&mut self, refused: &mut BTreeSet<Pid>) -> Result<()> {
        loop {
            let traced: Vec<Pid> = self.run.tracer.spaces().map(|(_, space)| space.owner).collect();
            let mut found = self.untraced_descendants(&traced, refused);
            // A leader that has ended before its other threads does not look traced.
            found.retain(|&pid| self.run.tracer.threads.iter().all(|thread| thread.process != pid));
            if found.is_empty() {
                return Ok(());
            }
            for pid in found {
                let id = self.run.tracer.new_space_id();
                if let Err(error) = self.run.tracer.seize_process(id, pid) {
                    refused.insert(pid);
                    self.pass_over(id, pid, &error)?;
                }
            }
        }
    }

    /// Sets up each process that has been seized, or forked by one that was not set up yet.
    fn set_up_seized(&mut self, prepared: &Prepared, refused: &mut BTreeSet<Pid>) -> Result<()> {
        while let Some(&id) = self.run.tracer.awaiting_set_up.first().filter(|_| self.run.ending.is_none()) {
            let is_named = self.run.tracer.named_spaces.contains(&id);
            if let Some(pid) = self.run.tracer.space(id).map(|space| space.owner)
                && (is_named || self.run.options.follows_children)
            {
                match self.set_up(id, pid, prepared) {
                    Err(error) if is_named => return Err(error),
                    Err(error) if !is_gone(&error) => {
                        refused.insert(pid);
                        self.pass_over(id, pid, &error)?;
                    }
                    _ => {}
                }
            }
            self.run.tracer.awaiting_set_up.remove(&id);
            self.dispatch_waiting()?;
        }
        Ok(())
    }

    /// Halts the seized process `pid`, places its probes, and resumes it.
    fn set_up(&mut self, id: SpaceId, pid: Pid, prepared: &Prepared) -> Result<()> {
        // Stop every thread, so that all probes go live at once. An automaton that saw one event and missed the next
        // could report a false violation.
        let began = Instant::now();
        self.halt_every_thread(id, pid)?;
        self.leave_watched_calls(id, pid, prepared)?;
        let run = &mut self.run;
        if run.ending.is_some() || run.tracer.space(id).is_none() {
            return Ok(());
        }
        // A child of `vfork` is in the same address space, and does share its parent's memory.
        let own = run.tracer.threads.in_space(id).find(|thread| thread.process == pid && thread.is_alive());
        let instrumented = require_own_memory(own.map_or(pid, |thread| thread.tid))
            .and_then(|()| run.tracer.process(id)?.space.require_64_bits())
            .and_then(|()| run.instrument(id, !run.options.assume_fresh));
        instrumented.with_context(|| format!("cannot check process {pid}"))?;
        let mut process = run.tracer.process(id)?;
        process.identify_threads(&process.threads.ids_in(id))?;
        process.space.handlers.read(&process.space.remote)?;
        process.instrumented()?.note_signal();
        run.begin_track(id, ProcessStart::Attach, None)?;
        run.checks.update_modules(&mut run.tracer.process(id)?, true)?;
        run.tracer.follow_forks_under_way(id)?;
        let mut process = run.tracer.process(id)?;
        if run.options.debug && id == SpaceId::FIRST {
            let tid = process.space.remote.worker.get();
            return run.raise(tid, Cause::Start);
        }
        process.proceed()?;
        if run.options.verbose {
            report::note(format!("the set-up paused process {pid} for {} ms", began.elapsed().as_millis()));
        }
        Ok(())
    }

    /// Halts every thread of the process that is being attached to. A thread that was already inside `clone` when it
    /// was seized starts a thread that is not traced, and that would die at our first breakpoint. So threads are seized
    /// and halted repeatedly, until no new one turns up.
    fn halt_every_thread(&mut self, id: SpaceId, pid: Pid) -> Result<()> {
        self.halt(id)?;
        while self.run.ending.is_none() && self.run.tracer.space(id).is_some() && self.run.tracer.lacks_threads(pid) {
            self.run.tracer.process(id)?.schedule.is_halting = false;
            self.run.tracer.seize_threads(id, pid)?;
            self.halt(id)?;
        }
        Ok(())
    }

    /// Lets the threads run on for a moment that were halted in a function whose return is an event. That call will have
    /// no event, but those that it goes on to make would. An automaton that saw the return of `malloc`, and not that of
    /// the `operator new` around it, could report a false violation.
    fn leave_watched_calls(&mut self, id: SpaceId, pid: Pid, prepared: &Prepared) -> Result<()> {
        let Some(space) = self.run.tracer.space(id).and_then(|space| prepared.get(space.remote.auxv.bytes())) else {
            return Ok(());
        };
        let sites = space.instrumentation.iter().flat_map(|instrumentation| instrumentation.sites.all());
        let entries =
            BTreeSet::from_iter(sites.filter(|(_, trigger, _)| trigger.is_return()).map(|(.., site)| site.address));
        for _ in 0..MOST_RETRIES {
            let parked = self.run.tracer.threads.in_space(id).filter(|thread| thread.is_parked());
            let inside =
                Vec::from_iter(parked.map(|thread| thread.tid).filter(|&tid| may_be_in_call(tid, &entries, space)));
            if inside.is_empty() || self.run.ending.is_some() {
                break;
            }
            self.run.tracer.process(id)?.proceed_where(|thread| inside.contains(&thread.tid))?;
            std::thread::sleep(RETRY_TIME);
            self.halt_every_thread(id, pid)?;
        }
        Ok(())
    }

    /// Lets go of a descendant that cannot be checked because of `error`. The verdicts become inconclusive, unless it
    /// has simply ended.
    fn pass_over(&mut self, id: SpaceId, pid: Pid, error: &anyhow::Error) -> Result<()> {
        if !is_gone(error) && !proc::has_ended(pid) {
            let why = format!("the descendant {} is not checked: {error:#}", proc::describe(pid));
            self.run.checks.reporter.qualify_all(Verdict::Inconclusive, why);
        }
        if self.run.tracer.space(id).is_none() {
            self.run.tracer.interrupt_threads_without_space();
            return Ok(());
        }
        ignoring_death(self.release(id))
    }

    /// Warns of events that seem to be misspelt, and prints the line that scripts wait for.
    fn announce(&mut self, named: &[Pid]) {
        let run = &mut self.run;
        run.checks.properties.warn_after_attach(&mut run.checks.reporter);
        let pids: Vec<String> = named.iter().map(Pid::to_string).collect();
        let noun = if named.len() == 1 { "process" } else { "processes" };
        let checked = run.tracer.spaces().filter(|(_, space)| space.instrumentation.is_some());
        let others = match checked.filter(|(_, space)| !named.contains(&space.owner)).count() {
            _ if !run.options.follows_children => String::new(),
            1 => " and 1 descendant".to_owned(),
            count => format!(" and {count} descendants"),
        };
        report::note(format!("attached to {noun} {}{others}", pids.join(", ")));
    }
}

/// Whether the stopped thread `tid` is running one of the functions at `entries`, or a PLT stub, to which one of them may
/// have jumped. A thread that waits in a system call does not count, since it would not get out.
fn may_be_in_call(tid: Pid, entries: &BTreeSet<Address>, space: &Space) -> bool {
    let registers = thread::registers(tid).ok().filter(|it| !entries.is_empty() && !it.is_in_system_call());
    let code = registers.and_then(|registers| space.modules.extent_at(registers.pc()));
    code.is_some_and(|code| code.kind == ExtentKind::Stub || entries.contains(&code.range.start))
}

/// Refuses the process of the thread `tid` if it runs in its parent's memory, where its probes would be the parent's too.
fn require_own_memory(tid: Pid) -> Result<()> {
    let parent = proc::status(tid)?.parent;
    ensure!(proc::share_memory(tid, parent) != Ok(true), "it shares its memory with its parent, process {parent}");
    Ok(())
}
