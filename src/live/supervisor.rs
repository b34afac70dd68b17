//! A run from its start to its end: it runs the event loop, and deals with each incident that comes out of that.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

use super::checks::Checks;
use super::debug;
use super::dispatch::{Cause, Dispatcher, Ending, Incident};
use super::event_loop::EventLoop;
use super::gdb::{Endpoint, Session};
use super::instrument::CheckId;
use super::observers::{LiveView, Meter, Observers};
use super::options::{OnViolation, Options, RunFiles, Subject};
use super::tracer::{SpaceId, Thread, Tracer, ignoring_death};
use crate::base::report::{Report, Verdict};
use crate::base::text::count;
use crate::check::bind;
use crate::check::verdicts::rules::ENDED_EARLY;
use crate::engine::EventOrigin;
use crate::go::runtime::SearchOccasion;
use crate::lang::ir::Property;
use crate::output::report;
use crate::target::process::{self, FrontProcess, Lineage, Pid, WaitStatus, Waiter, proc};
use crate::target::symbols::debuginfod;

/// How long the descendants of a program that has ended get to end too. A helper often notices a moment later.
const GRACE: Duration = Duration::from_millis(250);

pub struct Outcome {
    pub report: Report,
    /// The program's exit status as a shell gives it, or 0 after a detach.
    pub status: i32,
    /// Whether the checks ended early, for a reason that has been shown.
    pub has_failed: bool,
    pub remainder: Option<Remainder>,
}

/// The threads that are still traced after a detach, each in the rest of a read or a write that our stops had cut
/// short.
pub struct Remainder(Box<EventLoop>);

impl Remainder {
    /// Waits for the reads and writes that our stops had cut short, makes each return its full byte count to the
    /// program, and detaches.
    pub fn finish(mut self) {
        let events = &mut *self.0;
        let finish = |events: &mut EventLoop| events.run_until(|run| Ok(run.tracer.threads.is_empty()));
        if catch_unwind(AssertUnwindSafe(|| finish(events))).is_err() {
            events.rescue();
            // The report has been written, so there is nobody left to tell of an error.
            _ = finish(events);
        }
    }
}

/// Launches or attaches to the program that the `options` name, and checks the `properties` in it. Call it in the
/// tracer, the child process that `process::split` forks.
///
/// `open_files` gets the program's pid before a launched program has run any instruction. An error from it ends the run.
pub fn run(
    properties: Vec<Property>,
    options: Options,
    front: &FrontProcess,
    open_files: impl FnOnce(Pid) -> Result<RunFiles>,
) -> Result<Outcome> {
    let mut supervisor = Supervisor::start(properties, options, front, open_files)?;
    let mut end = None;
    let supervised = catch_unwind(AssertUnwindSafe(|| {
        let failure = supervisor.supervise().err();
        end = Some(Instant::now());
        supervisor.wind_up(failure)
    }));
    let failure = supervised.unwrap_or_else(|_| {
        supervisor.events.rescue();
        Some(anyhow!("the tracer has failed, and has let the program go; this is a bug in monitor"))
    });
    if let Some(failure) = &failure {
        report::show_error(failure);
        supervisor.await_unchecked_program()?;
    }
    Ok(supervisor.finish(failure.is_some(), end))
}

struct Supervisor {
    events: EventLoop,
    /// The debugger session for the first violation or crash, if the user gave an address to serve it on. It is opened
    /// before the program is launched, so that an unusable address is reported at once.
    early_session: Option<Session>,
    /// The number of existing descendants that an attach has left alone, for want of `--children`.
    unattached: usize,
}

/// What is done with a process that has halted for a violation, a crash or the like: resume it, open a debugger, end
/// the run, and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Response {
    /// The process stays halted, because it has another reason for a halt that is dealt with next, or because the run
    /// is ending.
    Wait,
    Proceed,
    OpenDebugger,
    ReleaseForLeakCheck,
    /// The process is made to exit with this status.
    EndProcess(i32),
    EndRun,
}

/// The facts about the run that decide what is done with a process that has halted, as for a violation or a crash.
#[derive(Clone, Copy, Debug, Default)]
struct Circumstances {
    is_ending: bool,
    /// Whether the same process has another reason for a halt queued, such as a violation on another thread.
    has_other_incident: bool,
    /// Whether the thread that caused the halt still exists and is stopped, so that a debugger can show it.
    is_presentable: bool,
}

fn respond(cause: Cause, on_violation: &OnViolation, circumstances: Circumstances) -> Response {
    match (cause, on_violation) {
        _ if circumstances.is_ending => Response::Wait,
        (Cause::LeakCheck, _) => Response::ReleaseForLeakCheck,
        (Cause::Violation | Cause::Crash(_) | Cause::Start | Cause::Actions, OnViolation::Debug(_))
            if circumstances.is_presentable =>
        {
            Response::OpenDebugger
        }
        (Cause::Violation, OnViolation::Stop) => Response::EndRun,
        (Cause::Violation, &OnViolation::Abort(status)) => Response::EndProcess(status),
        _ if circumstances.has_other_incident => Response::Wait,
        _ => Response::Proceed,
    }
}

impl Supervisor {
    /// Compiles the properties, and launches the program or finds the process. Nothing is instrumented yet.
    fn start(
        properties: Vec<Property>,
        mut options: Options,
        front: &FrontProcess,
        open_files: impl FnOnce(Pid) -> Result<RunFiles>,
    ) -> Result<Supervisor> {
        for disclosure in properties.iter().flat_map(Property::disclosures) {
            report::note(disclosure);
        }
        let automata = properties
            .into_iter()
            .map(|property| bind::automaton(property, EventOrigin::Program, options.history))
            .collect::<Result<Vec<_>>>()?;
        let early_session = match &options.on_violation {
            // Listen for the debugger now, so that an unusable address is reported before the program runs.
            OnViolation::Debug(endpoint @ Endpoint::Serve(Some(_))) => Some(Session::open(endpoint, front)?),
            _ => None,
        };
        let waiter = Waiter::new(front)?;
        let tracer = match &options.subject {
            Subject::Launch(command) => {
                let pid = process::launch(command, front)?;
                Tracer::new(pid, vec![pid], Lineage::Launched)
            }
            Subject::Attach(ids) => {
                let pids = processes_of(ids, front)?;
                Tracer::new(*pids.first().context("no process to attach to")?, pids, Lineage::Attached)
            }
        };
        let opened = open_files(tracer.root.pid).and_then(|files| {
            options.recording = files.recording;
            options.core = files.core;
            options
                .recording
                .as_ref()
                .map_or(Ok(()), |recording| recording.start(&automata, !options.suppressions.is_empty()))
        });
        if opened.is_err() && tracer.root.is_launched() {
            process::abandon_launch(tracer.root.pid);
        }
        opened?;
        process::release_stdio()?;
        let view = options.view.and_then(|keyboard| LiveView::open(front, keyboard, &automata));
        let checks = Checks::new(automata, &options, view.is_some());
        let run = Dispatcher::new(options, front.clone(), tracer, checks, Observers { view, meter: None });
        Ok(Supervisor { events: EventLoop::new(waiter, run), early_session, unattached: 0 })
    }

    /// Checks the program until it ends, or until the run is ended early, as by a timeout, a signal or a violation.
    fn supervise(&mut self) -> Result<()> {
        let tracer = &mut self.events.run.tracer;
        if tracer.root.is_launched() {
            // The launched program is waiting in the ptrace stop after its `exec`. Queue that stop, so that the event
            // loop handles it like any other `exec`.
            let pid = tracer.root.pid;
            tracer.threads.insert(Thread::new(pid, pid, SpaceId::FIRST));
            tracer.threads.backlog.push_back((pid, WaitStatus::Exec { former: pid }));
        } else {
            self.events.run.checks.properties.is_attaching = true;
            self.unattached = self.events.attach()?;
        }
        let run = &mut self.events.run;
        run.observers.meter = run.options.stats.then(|| Meter::new(Instant::now()));
        if let Some(duration) = run.options.duration {
            run.detach_within(duration);
        }
        while let Some(incident) = self.next_incident()? {
            // `--stats` counts a search for blocked goroutines as overhead, like any ptrace stop. Other halts are not
            // counted, since the program then waits for the user.
            let is_cost = matches!(incident.cause, Cause::GoroutineSearch(_));
            let is_start_up = !self.events.run.tracer.root.has_started;
            let stop = if is_cost { self.events.run.observers.begin_stop(is_start_up) } else { None };
            let handled = self.handle(incident);
            self.events.run.observers.end_stop(stop);
            ignoring_death(handled)?;
        }
        Ok(())
    }

    /// Runs the event loop until a process must be halted as a whole, as for a violation or a crash, and returns that
    /// reason. Returns `None` when the run is over.
    fn next_incident(&mut self) -> Result<Option<Incident>> {
        let mut incident = None;
        self.events.run_until(|run| {
            let has_work = run.tracer.root.is_awaited() || run.tracer.checked_threads().next().is_some();
            if run.ending.is_some() || !has_work {
                return Ok(true);
            }
            if run.tracer.root.named.is_empty() && !run.awaits_descendants {
                run.detach_within(GRACE);
            }
            incident = run.incidents.pop_front();
            Ok(incident.is_some())
        })?;
        Ok(incident)
    }

    fn handle(&mut self, incident: Incident) -> Result<()> {
        let events = &mut self.events;
        events.halt(incident.space)?;
        let incident = debug::examine(events, incident)?;
        let has_other_incident = |run: &Dispatcher| debug::has_other_incident(run, incident.space, &[]);
        if incident.cause == Cause::Actions
            && events.run.ending.is_none()
            && !debug::carry_out_actions(events, incident)?
        {
            return if has_other_incident(&events.run) { Ok(()) } else { events.proceed(incident.space) };
        }
        debug::dump_core(events, incident)?;
        let run = &mut events.run;
        let circumstances = Circumstances {
            is_ending: run.ending.is_some(),
            has_other_incident: has_other_incident(run),
            is_presentable: debug::is_presentable(run, incident),
        };
        match respond(incident.cause, &run.options.on_violation, circumstances) {
            Response::Wait => {}
            Response::Proceed => events.proceed(incident.space)?,
            Response::OpenDebugger => self.open_debugger(incident)?,
            Response::ReleaseForLeakCheck => events.release_for_leak_check(incident)?,
            Response::EndProcess(status) => abort(events, incident, status)?,
            Response::EndRun => run.end(if run.tracer.root.is_launched() { Ending::Kill } else { Ending::Detach }),
        }
        Ok(())
    }

    fn open_debugger(&mut self, incident: Incident) -> Result<()> {
        let run = &mut self.events.run;
        run.observers.make_way(&run.options);
        run.last_debugged = Some(run.tracer.threads.require(incident.tid)?.process);
        let OnViolation::Debug(endpoint) = &run.options.on_violation else { return Ok(()) };
        let session = match self.early_session.take() {
            Some(session) => session,
            None => Session::open(endpoint, &run.front)?,
        };
        debug::debug(&mut self.events, incident, session)
    }

    /// Ends the run by killing every process or detaching from it, as `run.ending` says. Returns the run's earlier
    /// `failure` if there is one, or else any error in doing this.
    fn wind_up(&mut self, mut failure: Option<anyhow::Error>) -> Option<anyhow::Error> {
        self.events.run.observers.close_view();
        let ended = match self.events.run.ending.take() {
            Some(Ending::Kill) => {
                let searched = debug::search_goroutines_before_end(&mut self.events);
                searched.and(self.events.kill_all())
            }
            Some(Ending::Failure(error)) => {
                failure = Some(error);
                self.events.release_after_failure()
            }
            None if failure.is_some() => self.events.release_after_failure(),
            Some(Ending::Detach) | None => {
                doubt_survivors(&mut self.events.run);
                let searched = debug::search_goroutines_before_end(&mut self.events);
                searched.and(self.events.release_and_search())
            }
        };
        if ended.is_err() {
            self.events.rescue();
        }
        failure.or(ended.err())
    }

    /// Waits for a launched program that we had to let go. It still has the terminal, so the shell must go on waiting.
    fn await_unchecked_program(&mut self) -> Result<()> {
        self.events.run.ending = None;
        self.events.run_until(|run| {
            let waits = run.tracer.root.is_awaited() && run.ending.is_none() && !run.front.is_dead_or_got(&[]);
            if waits {
                run.checks.reporter.say_once("detached; the program runs on unchecked".into());
            }
            Ok(!waits)
        })
    }

    /// Makes the verdicts final, and ends the recording. `end` is when the checks ended, unless a panic ended them.
    fn finish(self, mut has_failed: bool, end: Option<Instant>) -> Outcome {
        let mut events = self.events;
        let run = &mut events.run;
        close_verdicts(run, has_failed);
        if !has_failed {
            run.checks.properties.warn_at_end(&mut run.checks.reporter);
            suggest_children(run, self.unattached);
        }
        if let Some(recording) = &run.options.recording
            && let Err(error) = recording.finish(run.checks.properties.caveats(&run.checks.reporter))
        {
            report::show_error(&error);
            has_failed = true;
            close_verdicts(run, has_failed);
        }
        if debuginfod::unfinished_count() > 0 {
            let files = count(debuginfod::unfinished_count() as u64, "debug file");
            report::note(format!("debuginfod did not deliver {files} in time; a later run will use what arrives"));
        }
        // The process is about to end, and freeing the debug information piece by piece would only delay that.
        std::mem::forget(std::mem::take(&mut run.checks.cache));
        let cost = run.observers.meter.take().zip(end).map(|(meter, end)| meter.finish(&mut events.waiter, end));
        let has_remainder = run.tracer.threads.iter().any(Thread::is_finishing_transfer);
        Outcome {
            report: Report { cost, ..run.checks.reporter.verdicts.report().clone() },
            status: run.tracer.root.status.unwrap_or(0),
            has_failed,
            remainder: has_remainder.then(|| Remainder(Box::new(events))),
        }
    }
}

/// Makes the halted process of a violation exit with `status`, and resumes any other process that shares its memory.
fn abort(events: &mut EventLoop, incident: Incident, status: i32) -> Result<()> {
    if let Some(pid) = events.run.tracer.threads.get(incident.tid).map(|thread| thread.process) {
        let Checks { choreography, reporter, .. } = &events.run.checks;
        // Without a last search, the choreography would be called satisfied on the strength of an old one.
        if choreography.is_some() && reporter.summary(CheckId::Choreography).verdict != Verdict::Violated {
            let search = Incident { cause: Cause::GoroutineSearch(SearchOccasion::Running), ..incident };
            debug::examine(events, search)?;
        }
        let run = &mut events.run;
        let threads = &run.tracer.threads;
        run.incidents.retain(|other| threads.get(other.tid).is_none_or(|thread| thread.process != pid));
        if !run.tracer.process(incident.space)?.abort(pid, status)? {
            report::remark(format!("process {pid} was already ending, so its parent does not see the status {status}"));
        }
    } else {
        report::remark(format!("thread {} has gone, so the status {status} could not be given", incident.tid));
    }
    let run = &mut events.run;
    if debug::has_other_incident(run, incident.space, &[]) {
        return Ok(());
    }
    run.tracer.process(incident.space)?.proceed()
}

/// Makes every check inconclusive if a descendant process outlives the program, since we detach and do not see what it
/// does afterwards.
fn doubt_survivors(run: &mut Dispatcher) {
    let survivor = run.tracer.checked_threads().filter(|thread| thread.is_alive()).map(|thread| thread.process).min();
    // To an attach with `--children` all processes are alike, and a detach is its usual end.
    let is_usual = run.options.follows_children && !run.tracer.root.is_launched();
    if let Some(pid) = survivor.filter(|_| run.tracer.root.named.is_empty() && !is_usual) {
        let why = format!("process {} outlives the program, and runs on unchecked", proc::describe(pid));
        run.checks.reporter.qualify_all(Verdict::Inconclusive, why);
        if !run.options.follows_children {
            report::remark("with --children, the run waits for the program's descendants");
        }
    }
}

/// Points to `--children` if a property has seen no event in an attach that left `unattached` descendants alone.
fn suggest_children(run: &Dispatcher, unattached: usize) {
    let properties = &run.checks.reporter.verdicts.report().properties;
    if let Some(idle) = properties.iter().find(|summary| summary.events == 0).filter(|_| unattached > 0) {
        let processes =
            if unattached == 1 { "1 child process".to_owned() } else { format!("{unattached} child processes") };
        report::note(format!(
            "`{}` saw no event, but the attach left out {processes}, where the work may be done; add --children",
            idle.name
        ));
    }
}

/// The processes that the user has named by `ids`, each once. The id of a thread stands for its process.
fn processes_of(ids: &[Pid], front: &FrontProcess) -> Result<Vec<Pid>> {
    let mut pids = Vec::new();
    for &id in ids {
        let pid = proc::status(id).map_err(|error| process::explain_refusal(id, error))?.tgid;
        ensure!(!front.is_own_process(pid), "cannot attach to process {id}: it is monitor itself");
        if !pids.contains(&pid) {
            pids.push(pid);
        }
    }
    Ok(pids)
}

fn close_verdicts(run: &mut Dispatcher, has_failed: bool) {
    let Checks { reporter, properties, .. } = &mut run.checks;
    reporter.verdicts.close();
    if has_failed {
        reporter.verdicts.qualify_all(Verdict::Unchecked, ENDED_EARLY);
    } else {
        properties.doubt_unseen_events(reporter, !run.tracer.root.is_launched(), run.options.debug);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_halted_process_is_dealt_with_by_cause_and_mode() {
        let debug = &OnViolation::Debug(Endpoint::Serve(None));
        let (stop, go_on) = (&OnViolation::Stop, &OnViolation::Continue);
        let usual = Circumstances { is_presentable: true, ..Circumstances::default() };
        let gone = Circumstances::default();
        let queued = Circumstances { has_other_incident: true, ..usual };
        let search = Cause::GoroutineSearch(SearchOccasion::Running);
        let table = [
            (Cause::Violation, debug, usual, Response::OpenDebugger),
            (Cause::Violation, debug, gone, Response::Proceed),
            (Cause::Violation, debug, Circumstances { is_ending: true, ..usual }, Response::Wait),
            (Cause::Violation, stop, gone, Response::EndRun),
            (Cause::Violation, &OnViolation::Abort(66), queued, Response::EndProcess(66)),
            (Cause::Violation, go_on, usual, Response::Proceed),
            (Cause::Violation, go_on, queued, Response::Wait),
            (Cause::Crash(libc::SIGSEGV), debug, usual, Response::OpenDebugger),
            (Cause::Crash(libc::SIGSEGV), stop, usual, Response::Proceed),
            (Cause::Actions, debug, queued, Response::OpenDebugger),
            (Cause::LeakCheck, debug, usual, Response::ReleaseForLeakCheck),
            (search, debug, usual, Response::Proceed),
            (search, stop, queued, Response::Wait),
        ];
        for (cause, on_violation, circumstances, response) in table {
            assert_eq!(
                respond(cause, on_violation, circumstances),
                response,
                "{cause:?} {on_violation:?} {circumstances:?}"
            );
        }
    }
}
