//! Starts the checks in a process that is already running.

use anyhow::{Context, Result};

use super::EventLoop;
use crate::check::trace::recording::ProcessStart;
use crate::live::dispatch::Cause;
use crate::live::instrument::Space;
use crate::live::remote::Remote;
use crate::live::tracer::SpaceId;
use crate::output::report;
use crate::target::process::Lineage;

impl EventLoop {
    pub fn attach(&mut self) -> Result<()> {
        let root = self.run.tracer.root.pid;
        let has_unseen_past = !self.run.options.assume_fresh;
        // Compiling ahead only shortens the pause, so errors are ignored here. The same error comes again in the attach
        // proper, which can explain it.
        if let Ok(remote) = Remote::open(root, Lineage::Attached) {
            _ = self.run.checks.precompile(Space::new(remote, root), has_unseen_past);
        }
        let tracer = &mut self.run.tracer;
        let id = tracer.new_space_id();
        // Register the address space even if ptrace has refused a thread. The threads that were seized need it, to be
        // detached from unharmed.
        let seized = tracer.seize_threads(id);
        let opened = tracer.open_through_any_thread(id).map(|remote| tracer.add_space(id, Space::new(remote, root)));
        seized.and(opened)?;

        // Stop every thread, so that all probes go live at once. An automaton that saw one event and missed the next
        // could report a false violation.
        self.halt_every_thread(id)?;
        let run = &mut self.run;
        if run.ending.is_some() || run.tracer.space(id).is_none() {
            return Ok(());
        }
        let instrumented =
            run.tracer.process(id)?.space.require_64_bits().and_then(|()| run.instrument(id, has_unseen_past));
        instrumented.with_context(|| format!("cannot check process {root}"))?;
        let mut process = run.tracer.process(id)?;
        process.identify_threads(&process.threads.ids_in(id))?;
        process.space.handlers.read(&process.space.remote)?;
        run.begin_track(id, ProcessStart::Attach, None)?;
        run.checks.update_modules(&mut run.tracer.process(id)?, true)?;
        run.tracer.follow_forks_under_way(id)?;
        let mut process = run.tracer.process(id)?;
        if run.options.debug {
            let tid = process.space.remote.worker.get();
            run.raise(tid, Cause::Start)?;
        } else {
            process.proceed()?;
        }
        report::note(format!("attached to process {root}"));
        run.request_goroutine_search(id)
    }

    /// Halts every thread of the process that is being attached to. A thread that was already inside `clone` when it
    /// was seized starts a thread that is not traced, and that would die at our first breakpoint. So threads are seized
    /// and halted repeatedly, until no new one turns up.
    fn halt_every_thread(&mut self, id: SpaceId) -> Result<()> {
        self.halt(id)?;
        while self.run.ending.is_none() && self.run.tracer.space(id).is_some() && self.run.tracer.lacks_threads() {
            self.run.tracer.process(id)?.schedule.is_halting = false;
            self.run.tracer.seize_threads(id)?;
            self.halt(id)?;
        }
        Ok(())
    }
}
