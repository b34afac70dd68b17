//! The tracer: it places probes in a program and its descendants, and answers for what the steps find.
//!
//! It has one thread, and one loop ([`Agent::pump`]) that takes the next stop of any traced thread. A stop is first
//! dealt with by its cause (`tasks`, `signals`, `requests`, `watch`); then `settle` decides how the thread goes on.
//! Whatever needs the whole process stopped, such as a violation, becomes an [`Incident`] for the outermost loop.

mod attach;
mod checkpoint;
mod commands;
mod core_file;
mod excursion;
mod followed_calls;
mod forking;
pub mod gdb;
mod go;
mod handlers;
mod handoff;
mod host;
mod journal;
mod judge;
mod listing;
mod meter;
mod modules;
mod outside;
mod probes;
mod queries;
mod record;
mod rehearsal;
mod release;
mod requests;
mod rescue;
mod resolve;
mod retries;
mod returns;
mod roster;
mod sampling;
mod settle;
mod signals;
mod space;
mod stacks;
mod steering;
mod stores;
mod tasks;
mod thread;
mod walk;
mod watch;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

pub use self::go::GoOptions;
use self::handoff::Debugging;
use self::host::Host;
use self::meter::Meter;
pub use self::record::Recording;
use self::sampling::Sampler;
use self::space::{Space, SpaceId};
use self::thread::Thread;
use crate::base::report::{Report, Verdict};
use crate::check::bind;
use crate::check::ledger::Ledger;
use crate::engine::{Automaton, Source};
use crate::lang::ir::{Property, Trigger};
use crate::live::gdb::{Endpoint, Session, Stop};
use crate::output::report;
use crate::output::view::Keyboard;
use crate::target::probe;
use crate::target::process::{self, Errno, Event, Front, Lineage, Message, Pid, Status, Waiter};
use crate::target::symbols::ModuleCache;

/// How often printed lines are fetched, and idle probes are looked for.
const TICK: Duration = Duration::from_millis(25);
/// How often a process is checked for changes that no probe has seen: to its code, and to its seccomp filters.
const VERIFICATION: Duration = Duration::from_secs(1);
/// How long the descendants of a program that has ended get to end too. A helper often notices a moment later.
const GRACE: Duration = Duration::from_millis(250);
/// How soon the locks are tried again for a thread that waits to fork.
const FORK_RETRY: Duration = Duration::from_micros(200);

pub enum Subject {
    Launch(Vec<OsString>),
    Attach(Pid),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OnViolation {
    Debug(Endpoint),
    Stop,
    Continue,
}

pub struct Options {
    pub subject: Subject,
    pub on_violation: OnViolation,
    /// The debugger of `on_violation` gets the program at once.
    pub debug: bool,
    pub engine: probe::Engine,
    pub duration: Option<Duration>,
    pub assume_fresh: bool,
    pub verbose: bool,
    /// Asks for an estimate of the cost.
    pub stats: bool,
    /// Asks for the live view.
    pub view: Option<Keyboard>,
    /// How many moves an instance remembers, if the user has said.
    pub history: Option<u8>,
    pub memory_limit: u64,
    pub recording: Option<Rc<Recording>>,
    /// Where the core file goes, until it has been written.
    pub core: Option<std::path::PathBuf>,
    /// For a run with no properties, in which a Go program is held to its own.
    pub go: Option<GoOptions>,
}

pub struct Outcome {
    pub report: Report,
    /// The program's exit status as a shell gives it, or 0 after a detach.
    pub status: i32,
    /// The checks ended early, for a reason that has been shown.
    pub has_failed: bool,
    pub remainder: Option<Remainder>,
}

/// Threads that have been let go in all but name: each is in the rest of a transfer that our stops had cut short.
pub struct Remainder(Box<Agent>);

impl Remainder {
    /// Waits for the transfers, gives each its whole count, and detaches.
    pub fn finish(mut self) {
        let agent = &mut self.0;
        let finish = |agent: &mut Agent| while !agent.threads.is_empty() && agent.pump(None).is_ok() {};
        if catch_unwind(AssertUnwindSafe(|| finish(agent))).is_err() {
            agent.rescue();
            finish(agent);
        }
    }
}

/// Something for which every thread of a process is brought to a halt.
#[derive(Clone, Copy, Debug)]
struct Incident {
    tid: Pid,
    space: SpaceId,
    cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cause {
    Violation,
    Crash(i32),
    /// The user asked for the debugger from the start.
    Start,
    /// Actions have left orders with the thread.
    Orders,
    /// Only a debugger that is connected asks for these.
    Debugger(Stop),
    /// A sanitizer is about to trace the process itself.
    LeakCheck,
    /// It is time to look for goroutines that are blocked for ever.
    Survey(crate::go::runtime::Occasion),
}

/// How the run is to end, other than by the program's own end.
enum Ending {
    Detach,
    Kill,
    /// Detach, or if the program has not started yet, kill it.
    Failure(anyhow::Error),
}

struct Agent {
    options: Options,
    automata: Vec<Rc<Automaton>>,
    roster: roster::Roster,
    ledger: Ledger,
    front: Front,
    waiter: Waiter,
    library: ModuleCache,
    /// A Go program that was read before the attach.
    studied: Option<go::Go>,
    threads: HashMap<Pid, Thread>,
    spaces: BTreeMap<SpaceId, Space>,
    /// The spaces that have been let go, for those of their threads that have yet to stop.
    released: BTreeMap<SpaceId, Rc<Host>>,
    next_space: SpaceId,
    /// Stops that have been collected and not yet dealt with.
    backlog: VecDeque<(Pid, Status)>,
    /// The first stops of new tasks whose parents have yet to report them.
    unannounced: HashMap<Pid, Status>,
    /// Threads that are stopped at a fork until no step is under way.
    forking: Vec<Pid>,
    incidents: VecDeque<Incident>,
    root: Pid,
    root_status: Option<i32>,
    /// Whether the program's own code may have run.
    has_started: bool,
    /// Job control has stopped the launched program.
    is_suspended: bool,
    /// Every process is being let go, so a new one gets no probes.
    is_releasing: bool,
    /// For each property's triggers that have been looked for, whether some process has had sites for them.
    is_found: BTreeMap<(usize, Trigger), bool>,
    /// Every message that must not be shown twice.
    said: BTreeSet<String>,
    /// A session that had to be opened before the program was launched.
    session: Option<Session>,
    debugging: Option<Debugging>,
    ending: Option<Ending>,
    sampler: Option<Sampler>,
    meter: Option<Meter>,
    next_tick: Instant,
    next_verification: Instant,
    deadline: Option<Instant>,
}

/// Checks the properties in the subject. Call it in the tracer's process: see [`process::split`].
pub fn run(properties: Vec<Property>, options: Options, front: &Front) -> Result<Outcome> {
    properties.iter().flat_map(Property::disclosures).for_each(report::note);
    let automata = properties
        .into_iter()
        .map(|property| bind::automaton(property, Source::Program, options.history))
        .collect::<Result<Vec<_>>>()?;
    let session = match &options.on_violation {
        // A bad address is best refused before the program runs.
        OnViolation::Debug(endpoint @ Endpoint::Serve(Some(_))) => Some(Session::open(endpoint, front)?),
        _ => None,
    };
    options.recording.iter().try_for_each(|recording| recording.start(&automata))?;
    let waiter = Waiter::new(front)?;
    let root = match &options.subject {
        Subject::Launch(command) => process::launch(command, front)?,
        Subject::Attach(pid) => {
            process::proc::status(*pid).map_err(|error| process::explain_refusal(*pid, error))?.tgid
        }
    };
    process::release_stdio()?;
    let sampler = options.view.and_then(|keyboard| Sampler::open(front, keyboard, &automata));
    let names = automata.iter().map(|automaton| automaton.property.name.clone());
    let mut agent = Agent {
        ledger: Ledger::new(names.chain(options.go.as_ref().map(|_| go::NAME.into()))),
        has_started: matches!(options.subject, Subject::Attach(_)),
        options,
        automata,
        roster: roster::Roster::default(),
        front: front.clone(),
        waiter,
        library: ModuleCache::default(),
        studied: None,
        threads: HashMap::new(),
        spaces: BTreeMap::new(),
        released: BTreeMap::new(),
        next_space: SpaceId::default(),
        backlog: VecDeque::new(),
        unannounced: HashMap::new(),
        forking: Vec::new(),
        incidents: VecDeque::new(),
        root,
        root_status: None,
        is_suspended: false,
        is_releasing: false,
        is_found: BTreeMap::new(),
        said: BTreeSet::new(),
        session,
        debugging: None,
        ending: None,
        sampler,
        meter: None,
        next_tick: Instant::now() + TICK,
        next_verification: Instant::now() + VERIFICATION,
        deadline: None,
    };
    let mut end = None;
    let mut failure = catch_unwind(AssertUnwindSafe(|| {
        let failure = agent.supervise().err();
        end = Some(Instant::now());
        agent.wind_up(failure)
    }))
    .unwrap_or_else(|_| {
        agent.abandon();
        Some(anyhow!("the tracer has failed, and has let the program go; this is a bug in monitor"))
    });
    if let Some(failure) = &failure {
        report::show_error(failure);
        agent.await_unchecked_program()?;
    }
    agent.close_ledger(failure.is_some());
    if let Err(error) = agent.record_finish() {
        report::show_error(&error);
        agent.close_ledger(true);
        failure = Some(error);
    }
    // The process is about to end, and freeing the debug information piece by piece would only delay that.
    std::mem::forget(std::mem::take(&mut agent.library));
    Ok(Outcome {
        report: Report { cost: end.and_then(|end| agent.read_meter(end)), ..agent.ledger.report().clone() },
        status: agent.root_status.unwrap_or(0),
        has_failed: failure.is_some(),
        remainder: agent.threads.values().any(Thread::is_finishing_transfer).then(|| Remainder(Box::new(agent))),
    })
}

impl Agent {
    fn is_launched(&self) -> bool {
        matches!(self.options.subject, Subject::Launch(_))
    }

    fn lineage(&self) -> Lineage {
        if self.is_launched() { Lineage::Launched } else { Lineage::Attached }
    }

    /// Ends the run in the way that was asked for, and returns what went wrong in it or before.
    fn wind_up(&mut self, mut failure: Option<anyhow::Error>) -> Option<anyhow::Error> {
        self.close_view();
        let cleaned = match self.ending.take() {
            Some(Ending::Kill) => self.kill_all(),
            Some(Ending::Failure(error)) => {
                failure = Some(error);
                self.give_up()
            }
            None if failure.is_some() => self.give_up(),
            Some(Ending::Detach) | None => {
                self.doubt_survivors();
                self.survey_before_detach().and(self.release_all())
            }
        };
        if cleaned.is_err() {
            self.abandon();
        }
        failure.or(cleaned.err())
    }

    /// The last resort, when the agent's own state cannot be trusted.
    fn abandon(&mut self) {
        if !self.has_started {
            _ = process::thread::kill(self.root, libc::SIGKILL);
        }
        self.rescue();
        self.close_view();
    }

    /// What a descendant does after the program's end is not seen.
    fn doubt_survivors(&mut self) {
        let survivor =
            self.threads.values().filter(|thread| thread.is_alive() && self.spaces.contains_key(&thread.space));
        if let Some(pid) = survivor.map(|thread| thread.process).min().filter(|_| self.root_status.is_some()) {
            let name = process::proc::thread_name(pid).unwrap_or_default();
            let why = format!("process {pid} ({}) outlives the program, and runs on unchecked", name.escape_debug());
            self.qualify_all(Verdict::Inconclusive, why);
        }
    }

    fn supervise(&mut self) -> Result<()> {
        if self.is_launched() {
            self.threads.insert(self.root, Thread::new(self.root, self.root, self.next_space));
            self.backlog.push_back((self.root, Status::Exec { former: self.root }));
        } else {
            self.attach()?;
        }
        self.meter = self.options.stats.then(|| Meter::new(Instant::now()));
        self.deadline = self.options.duration.and_then(|duration| Instant::now().checked_add(duration));
        // A launched program is our child, so its end is reported even after a detach.
        while self.ending.is_none() && (self.is_launched() && self.root_status.is_none() || self.is_checking()) {
            if self.root_status.is_some() {
                self.deadline = self.deadline.into_iter().chain([Instant::now() + GRACE]).min();
            }
            match self.incidents.pop_front() {
                Some(incident @ Incident { cause: Cause::Survey(_), .. }) => {
                    ignoring_death(self.metered(|agent| agent.handle_incident(incident)))?
                }
                Some(incident) => ignoring_death(self.handle_incident(incident))?,
                None => _ = self.pump(None)?,
            }
        }
        Ok(())
    }

    fn is_checking(&self) -> bool {
        self.threads.values().any(|thread| self.spaces.contains_key(&thread.space))
    }

    /// A launched program that we had to let go still has the terminal, so the shell must go on waiting.
    fn await_unchecked_program(&mut self) -> Result<()> {
        self.ending = None;
        while self.is_launched()
            && self.root_status.is_none()
            && self.ending.is_none()
            && !self.front.is_dead_or_got(&[])
        {
            self.say_once("detached; the program runs on unchecked".into());
            self.pump(None)?;
        }
        Ok(())
    }

    /// Waits for one thing to happen, and deals with it. Returns whether it was that `extra` can be read.
    fn pump(&mut self, extra: Option<BorrowedFd>) -> Result<bool> {
        let event = match self.backlog.pop_front() {
            Some((tid, status)) => Event::Thread(tid, status),
            None => {
                let retry = (!self.forking.is_empty()).then(|| Instant::now() + FORK_RETRY);
                let sample = self.meter.as_ref().map(|meter| meter.next_sample);
                self.waiter
                    .next(extra, [retry, sample, self.deadline, Some(self.next_tick)].into_iter().flatten().min())?
            }
        };
        let handled = match event {
            Event::Readable => return Ok(true),
            Event::Thread(tid, status) => self.on_metered_status(tid, status),
            Event::Front(message) => self.on_message(message),
            Event::Deadline => self.on_deadline(),
        };
        for outcome in [handled, self.advance_forks(), self.check_recording()] {
            if let Err(error) = ignoring_death(outcome) {
                self.fail(error);
            }
        }
        Ok(false)
    }

    fn on_message(&mut self, message: Message) -> Result<()> {
        match message {
            Message::Signal { signal, to_group, sender } if self.is_launched() => {
                // What the program sends to its parent, which is the tracer, is not meant for itself.
                if !to_group && !self.threads.contains_key(&sender) && self.root_status.is_none() {
                    process::thread::kill(self.root, signal)?;
                }
            }

            Message::Signal { signal: libc::SIGINT, .. } if self.debugging.is_some() => self.interrupt_for_debugger(),
            Message::Signal { .. } | Message::Died => self.end(Ending::Detach),
        }
        Ok(())
    }

    fn on_deadline(&mut self) -> Result<()> {
        let now = Instant::now();
        if self.deadline.take_if(|deadline| *deadline <= now).is_some() {
            self.end(Ending::Detach);
        }
        self.take_sample(now);
        if self.next_tick <= now {
            let is_verification_due = self.next_verification <= now;
            if is_verification_due {
                self.next_verification = now + VERIFICATION;
                self.released.retain(|&id, _| self.threads.values().any(|thread| thread.space == id));
            }
            let visited = self.spaces.keys().copied().collect::<Vec<_>>().into_iter().try_for_each(|id| {
                self.space(id)?.print();
                ignoring_death(self.look_for_ended_leader(id))?;
                if is_verification_due {
                    ignoring_death(self.verify_probes(id).and_then(|()| self.look_for_new_filter(id)))?;
                }
                ignoring_death(self.remove_idle_probes(id).and_then(|()| self.call_survey(id, false)))
            });
            self.refresh_view();
            // With thousands of processes, ticks must still leave time for their stops.
            self.next_tick = Instant::now() + TICK.max(now.elapsed() * 10);
            visited?;
        }
        Ok(())
    }

    fn end(&mut self, ending: Ending) {
        self.ending.get_or_insert(ending);
    }

    /// Ends the run because it cannot be trusted from here on.
    fn fail(&mut self, error: anyhow::Error) {
        if !self.has_started {
            // The thread that is stopped in the loader is about to be resumed.
            _ = process::thread::kill(self.root, libc::SIGKILL);
        }
        self.spaces.values().for_each(Space::switch_off);
        self.end(Ending::Failure(error));
    }

    fn say_once(&mut self, message: String) {
        if !self.said.contains(&message) {
            report::remark(&message);
            self.said.insert(message);
        }
    }

    fn thread(&mut self, tid: Pid) -> Result<&mut Thread> {
        self.threads.get_mut(&tid).ok_or_else(|| missing_thread(tid))
    }

    fn space(&mut self, id: SpaceId) -> Result<&mut Space> {
        if !self.spaces.contains_key(&id) {
            return Err(self.missing_space(id));
        }
        self.spaces.get_mut(&id).context("the process has ended")
    }

    fn thread_and_space(&mut self, tid: Pid) -> Result<(&mut Thread, &mut Space)> {
        let id = self.thread(tid)?.space;
        self.space(id)?;
        self.threads.get_mut(&tid).zip(self.spaces.get_mut(&id)).context("the thread has ended")
    }

    /// A space that has ended or been let go counts as `ESRCH` from the kernel. If a thread of it lives on, this is a bug.
    fn missing_space(&self, id: SpaceId) -> anyhow::Error {
        let has_thread = self.threads.values().any(|thread| thread.space == id && is_live_tracee(thread.tid));
        if has_thread && !self.released.contains_key(&id) {
            return anyhow!("a traced process is missing from the tracer's tables; this is a bug in monitor");
        }
        anyhow!(Errno::ESRCH).context("the process has ended")
    }

    fn threads_of(&self, space: SpaceId) -> Vec<Pid> {
        let mut tids: Vec<_> =
            self.threads.values().filter(|thread| thread.space == space).map(|thread| thread.tid).collect();
        tids.sort_unstable();
        tids
    }
}

fn is_live_tracee(tid: Pid) -> bool {
    process::proc::status(tid).is_ok_and(|status| status.tracer == Some(Pid::this()) && status.has_memory)
}

/// A thread that has ended or been let go counts as `ESRCH` from the kernel. If we still trace it, this is a bug.
fn missing_thread(tid: Pid) -> anyhow::Error {
    // The leader's id passes to the thread that calls `exec` before that is reported.
    if is_live_tracee(tid)
        && process::thread::signal_info(tid).is_ok_and(|stop| stop.code() >> 8 != libc::PTRACE_EVENT_EXEC)
    {
        return anyhow!("thread {tid} is missing from the tracer's tables; this is a bug in monitor");
    }
    anyhow!(Errno::ESRCH).context("the thread has ended")
}

/// A traced thread can be killed at any moment. Its end is reported like any other, so there is nothing to do here.
fn ignoring_death(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if process::is_gone(&error) { Ok(()) } else { Err(error) })
}
