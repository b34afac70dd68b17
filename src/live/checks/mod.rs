//! The checks of a run: its properties, and the choreography of a Go program.
//!
//! Each check says which probes it wants and what its upcalls mean, and knows nothing of the other. [`Checks`] holds
//! both, and tells them when a process starts, changes its libraries, forks or ends.

mod choreography;
mod loading;
mod properties;
mod reporting;
mod verdicts;

use std::rc::Rc;

use anyhow::Result;

pub use self::choreography::{AlarmOutcome, Choreography};
pub use self::properties::reachability::{HeapSnapshot, Losses, Preparation, automata_with_objects, report_losses};
pub use self::properties::{Properties, Selection};
pub use self::reporting::{Sequel, name_callers};
pub use self::verdicts::Reporter;
use super::instrument::{CheckId, Instrumentation, Loss, Plan, Setup, Space, describe_probes};
use super::options::{OnViolation, Options};
use super::sources;
use super::tracer::{Process, Tracer};
use crate::base::diagnostic::one_line_message;
use crate::base::report::{Verdict, Violation};
use crate::check::verdicts::rules::ProcessEnd;
use crate::engine::{Automaton, ReportOptions, Signature};
use crate::target::probe;
use crate::target::process::is_gone;
use crate::target::symbols::ModuleCache;

pub struct Checks {
    pub properties: Properties,
    pub choreography: Option<Choreography>,
    pub reporter: Reporter,
    /// The symbols and debug information of every file that has been seen in any process.
    pub cache: ModuleCache,
    settings: Settings,
}

/// The command-line options that affect how properties are checked.
#[derive(Clone, Copy)]
struct Settings {
    probe_engine: probe::ProbeEngine,
    memory_limit: u64,
    history: Option<u8>,
    report_options: ReportOptions,
    is_recorded: bool,
    /// Whether the live terminal view is open, in which case the generated code counts how often each transition is
    /// taken.
    is_viewed: bool,
    verbose: bool,
}

/// The tracer's reply to generated code that has trapped to ask for a decision (an upcall), with any violation that the
/// request has revealed.
pub struct Answer {
    /// The value that is returned to the generated code which trapped to the tracer.
    pub value: u64,
    pub violation: Option<Violation>,
    /// The hashes by which steps would recognise a copy of `violation`.
    pub signature: Option<Signature>,
    /// If `violation` is a timeout's, the number of the thread that is late, or zero for the process's first thread.
    pub late_thread: Option<u64>,
}

impl Answer {
    fn plain(value: u64) -> Answer {
        Answer { value, violation: None, signature: None, late_thread: None }
    }
}

impl Checks {
    /// Sets up the checks of a run from its compiled properties and its options. `is_viewed` says that the live
    /// terminal view is open, which needs transitions to be counted.
    pub fn new(automata: Vec<Rc<Automaton>>, options: &Options, is_viewed: bool) -> Checks {
        let names = automata.iter().map(|automaton| automaton.property.name.clone());
        let mut reporter = Reporter::new(options.choreography.is_some(), names);
        reporter.verdicts.suppress(options.suppressions.clone(), options.prints_suppressions);
        Checks {
            reporter,
            properties: Properties::new(automata),
            choreography: options.choreography.clone().map(|own| Choreography::new(own, is_viewed, options.verbose)),
            cache: ModuleCache::default(),
            settings: Settings {
                probe_engine: options.engine,
                memory_limit: options.memory_limit,
                history: options.history,
                report_options: ReportOptions {
                    stack_depth: options.stack_depth,
                    counts_copies: options.on_violation == OnViolation::Continue || !options.suppressions.is_empty(),
                    survives_violations: !options.suppressions.is_empty(),
                },
                is_recorded: options.recording.is_some(),
                is_viewed,
                verbose: options.verbose,
            },
        }
    }

    fn setup(&self, has_unseen_past: bool) -> Setup<'_> {
        let Settings { probe_engine, memory_limit, report_options, is_recorded, .. } = self.settings;
        Setup {
            automata: &self.properties.automata,
            probe_engine,
            memory_limit,
            report_options,
            is_recorded,
            has_unseen_past,
        }
    }

    /// Maps the code and data that check the properties into an address space whose threads are stopped. The program's
    /// own code is not patched yet, so none of that runs.
    pub fn instrument(&self, space: &mut Space, has_unseen_past: bool) -> Result<()> {
        let mut instrumentation = Instrumentation::install(&space.remote, &self.setup(has_unseen_past))?;
        instrumentation.given_up.clone_from(&self.properties.selection.disabled);
        space.instrumentation = Some(instrumentation);
        Ok(())
    }

    /// Reads the symbols of a process that is not traced yet, and JIT-compiles the checks for its first events, so that
    /// an attach pauses it only briefly. `space` is thrown away afterwards.
    pub fn precompile(&mut self, space: &mut Space, has_unseen_past: bool) -> Result<()> {
        space.modules.refresh(&space.remote, &mut self.cache)?;
        if let Some(choreography) = &mut self.choreography {
            choreography.read_ahead(&space.modules, &mut self.reporter)?;
        }
        space.instrumentation = Some(Instrumentation::for_precompilation(&space.remote, &self.setup(has_unseen_past))?);
        self.properties.find_events_quietly(space, &mut self.cache)?;
        space.instrumented()?.arm_awaited();
        match Plan::new(space) {
            Some(mut plan) => sources::arm(&mut plan),
            None => Ok(()),
        }
    }

    /// Updates the list of the process's libraries after some were loaded or unloaded. If it has changed, drops the
    /// probes in those that are gone, and looks for the properties' events again, as `Checks::find_events` does.
    pub fn update_modules(&mut self, process: &mut Process, is_relocated: bool) -> Result<()> {
        self.refresh_modules(process)?;
        let sites = &mut process.instrumented()?.sites;
        if !std::mem::take(&mut sites.are_modules_new) && sites.is_ready {
            return Ok(());
        }
        self.find_events(process, is_relocated)
    }

    /// Updates the list of the process's libraries, and drops the probes in those that are gone.
    fn refresh_modules(&mut self, process: &mut Process) -> Result<()> {
        let changes = process.space.modules.refresh(&process.space.remote, &mut self.cache)?;
        let Some(changes) = changes else { return Ok(()) };
        let instrumentation = process.instrumented()?;
        instrumentation.sites.are_modules_new = true;
        for span in &changes.unloaded {
            instrumentation.forget_module(span);
        }
        for span in changes.unloaded.iter().chain(&changes.loaded) {
            instrumentation.engine.stacks.forget(&instrumentation.machine, span)?;
        }
        Ok(())
    }

    /// Finds where the events of all checks happen in the executable and libraries of a process, and probes the events
    /// that some automaton is waiting for. `is_relocated` says that the dynamic loader has finished with every library,
    /// so that their code can be called.
    pub fn find_events(&mut self, process: &mut Process, is_relocated: bool) -> Result<()> {
        let is_starting = process.is_starting();
        if let Some(choreography) = &mut self.choreography
            && !process.instrumented()?.sites.is_ready
        {
            choreography.begin(process, &mut self.reporter)?;
        }
        for automaton in 0..process.instrumented()?.engine.monitors().len() {
            match self.find_events_of(process, automaton, is_relocated, is_starting) {
                Err(error) if !is_starting && !is_gone(&error) => {
                    self.reporter.show_error_once(&error);
                    self.give_up(process, Loss { check: CheckId::Automaton(automaton), why: one_line_message(&error) });
                }
                outcome => outcome?,
            }
        }
        for why in &process.space.modules.unreadable {
            self.reporter.qualify_all(Verdict::Inconclusive, format!("a library was not searched for events: {why}"));
        }
        process.instrumented()?.sites.is_ready = true;
        self.arm(process)
    }

    /// Finds the addresses at which the events of one `automaton` happen in a process, and reports any problem.
    /// `is_relocated` says that the libraries' code can be called. With `is_strict`, a mistake in the property is an
    /// error, and the user is warned of events that the program lacks.
    fn find_events_of(
        &mut self,
        process: &mut Process,
        automaton: usize,
        is_relocated: bool,
        is_strict: bool,
    ) -> Result<()> {
        let results = self.properties.find_events(process.space, &mut self.cache, automaton, is_relocated)?;
        results.report(process.space, &mut self.reporter, is_strict)?;
        for loss in sources::context::note_older_calls(process.space, &process.threads.ids_in(process.id))? {
            self.give_up(process, loss);
        }
        self.properties.start_clock(process, &mut self.reporter, automaton)
    }

    /// Places probes for the events that the automata can react to in their present states, where those have none yet.
    /// Probes are placed only on demand.
    pub fn arm(&mut self, process: &mut Process) -> Result<()> {
        process.instrumented()?.arm_awaited();
        self.place_probes(process)
    }

    /// Removes the probes of events that no automaton has lately been in a state to react to, so that they cost
    /// nothing. The threads run on meanwhile.
    pub fn remove_idle_probes(&mut self, process: &mut Process) -> Result<()> {
        if process.schedule.is_halting || process.schedule.fork.is_some() {
            return Ok(());
        }
        if !process.space.instrumentation.as_mut().is_some_and(Instrumentation::disarm_idle) {
            return Ok(());
        }
        let Some(live) = process.own_threads().find(|thread| thread.is_alive()) else { return Ok(()) };
        process.space.remote.worker.set(live.tid);
        self.place_probes(process)
    }

    /// Patches a process's code and sets its hardware watchpoints, so that it has exactly the probes that the
    /// properties need now. A property for which some probe cannot be placed is no longer checked in that process.
    pub fn place_probes(&mut self, process: &mut Process) -> Result<()> {
        let id = process.id;
        let losses = process.while_threads_run(|space| {
            let Some(mut plan) = Plan::new(space) else { return Ok(None) };
            sources::arm(&mut plan)?;
            if let Some(choreography) = &mut self.choreography {
                choreography.arm(id, &mut plan)?;
            }
            plan.apply().map(Some)
        })?;
        let Some(losses) = losses else { return Ok(()) };
        process.update_watchpoints()?;
        process.instrumented()?.publish_armed();
        process.publish_threading_mode();
        for loss in losses {
            self.give_up(process, loss);
        }
        if let Some(instrumentation) = process.space.instrumentation.as_ref().filter(|_| self.settings.verbose) {
            for paragraph in describe_probes(instrumentation, &process.space.modules) {
                self.reporter.say_once(paragraph);
            }
        }
        Ok(())
    }

    /// Puts back any probes that have vanished unnoticed, as when the kernel reads a patched page of code from its file
    /// again. Events may then have been missed, so every verdict becomes inconclusive at best.
    pub fn verify_probes(&mut self, process: &mut Process) -> Result<()> {
        if process.repair_probes()? {
            let why = "the program replaced code that had probes in it, so events may have been missed";
            self.reporter.qualify_all(Verdict::Inconclusive, why.into());
        }
        Ok(())
    }

    /// Stops checking one property in one process, because it has missed an event there or is about to. `loss` says
    /// which check it is, and why.
    pub fn give_up(&mut self, process: &mut Process, loss: Loss) {
        if let CheckId::Automaton(automaton) = loss.check {
            self.properties.give_up(process, automaton);
        }
        self.reporter.qualify(loss.check, Verdict::Unchecked, loss.why);
    }

    /// Adds the results of a process to the verdicts, just before its address space goes away: its event counts, and
    /// the automaton instances that it leaves in non-accepting states. `fate` says how it ended, unless that was by an
    /// exit that has been checked already.
    pub fn end_process(&mut self, process: &mut Process, fate: ProcessEnd) {
        if let Some(choreography) = &mut self.choreography {
            choreography.end(process, &mut self.reporter);
        }
        process.flush_output();
        if let Some(track) = process.track.take() {
            track.finish(process.space);
        }
        self.properties.end_process(process.space, &mut self.reporter, fate);
    }

    /// The number of events that a check has seen in all processes, running or gone. If its property has several
    /// automata, the events of all of them are added up.
    pub fn events_so_far(&self, tracer: &Tracer, check: CheckId) -> u64 {
        let mut events = self.reporter.summary(check).events;
        for (id, space) in tracer.spaces() {
            let Some(Instrumentation { engine, machine, .. }) = &space.instrumentation else { continue };
            for part in self.reporter.parts(check) {
                let running = match part {
                    CheckId::Choreography => self.choreography.as_ref().map(|it| it.events(id, space)),
                    CheckId::Automaton(number) => engine.monitors().get(number).map(|it| it.share_of_events(machine)),
                };
                events = events.wrapping_add(running.unwrap_or(0));
            }
        }
        events
    }
}
