//! The check `choreography`, which holds the goroutines of a Go program to their source, or to a written choreography.
//!
//! `program` reads one Go program and places its probes, `leaks` looks for goroutines that are blocked for ever, and
//! `describe` puts what is found into the terms of a report.

mod describe;
mod leaks;
mod program;

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context, Result, bail};

use self::describe::Scene;
use self::program::GoProgram;
use super::Answer;
use super::verdicts::Reporter;
use crate::base::Interner;
use crate::base::report::{Verdict, Violation, ViolationKind};
use crate::engine::OVERWRITTEN;
use crate::go::runtime::{Alarm, Decision, SearchOccasion, Snapshot};
use crate::go::steps::Question;
use crate::live::instrument::{CheckId, Plan, Space};
use crate::live::options::ChoreographyOptions;
use crate::live::remote::Modules;
use crate::live::tracer::{Process, SpaceId};
use crate::target::process::is_gone;

const CHECK: CheckId = CheckId::Choreography;

pub struct Choreography {
    options: ChoreographyOptions,
    verbose: bool,
    /// The Go programs, by their address spaces.
    programs: BTreeMap<SpaceId, GoProgram>,
    /// The Go binary and source that were analysed while the process still ran, so that an attach need not pause it for
    /// that.
    read_ahead: Option<GoProgram>,
    /// The pairs of a kind of goroutine and an action, such as `worker` and a send, that are counted for the live
    /// terminal view. Pair `i` has counter number `i + 1`. This is `None` in a run without the view.
    traffic: Option<Interner<(String, String)>>,
}

/// What the tracer must do after a probe has caught the Go runtime at a misuse of a closed channel, a deadlock or the
/// exit.
pub enum AlarmOutcome {
    Violation(Box<Violation>),
    /// The program is about to end, so this is the last chance to look for blocked goroutines.
    SearchForLeaks(SearchOccasion),
}

impl Choreography {
    pub(super) fn new(options: ChoreographyOptions, is_viewed: bool, verbose: bool) -> Choreography {
        let traffic = is_viewed.then(Interner::default);
        Choreography { options, verbose, programs: BTreeMap::new(), read_ahead: None, traffic }
    }

    /// Reads the executable and the source of the process that is about to be attached to, while it still runs.
    pub(super) fn read_ahead(&mut self, modules: &Modules, reporter: &mut Reporter) -> Result<()> {
        self.read_ahead = self.read(modules, reporter, true)?;
        Ok(())
    }

    /// Reads the Go executable among the `modules`, and its source code. For a program in another language, returns an
    /// error if it is the one that the user launched or attached to (`is_named_by_user`), and otherwise `None`.
    fn read(
        &mut self,
        modules: &Modules,
        reporter: &mut Reporter,
        is_named_by_user: bool,
    ) -> Result<Option<GoProgram>> {
        let Some(executable) = modules.loaded.first().filter(|executable| executable.module.is_go()) else {
            return if is_named_by_user { bail!("{}", self.options.refusal) } else { Ok(None) };
        };
        match self.read_ahead.take().filter(|program| Rc::ptr_eq(&program.binary.module, &executable.module)) {
            Some(program) => Ok(Some(program)),
            None => GoProgram::read(executable, &self.options, reporter, is_named_by_user).map(Some),
        }
    }

    /// Starts to check the goroutines of a process, if it runs a Go program. Call it when the process's executable and
    /// libraries are first searched for events.
    pub(super) fn begin(&mut self, process: &Process, reporter: &mut Reporter) -> Result<()> {
        let modules = &process.space.modules;
        match self.read(modules, reporter, process.is_starting()) {
            Ok(Some(program)) => {
                self.programs.insert(process.id, program);
            }
            Ok(None) => {}
            Err(error) if process.is_starting() || is_gone(&error) => return Err(error),
            Err(error) => {
                let path = modules.loaded[0].module.path().display();
                reporter.qualify(CHECK, Verdict::Inconclusive, format!("cannot check {path}: {error:#}"));
            }
        }
        Ok(())
    }

    /// After a fork, goes on checking goroutines in the `child`, which has inherited the probes of its `parent`. Does
    /// nothing if the parent is not a Go program that is being checked.
    pub fn fork(&mut self, parent: SpaceId, child: SpaceId) {
        if let Some(program) = self.programs.get(&parent).cloned() {
            self.programs.insert(child, program);
        }
    }

    /// Stops following a Go process that is about to end or be detached from, and adds its number of events to the
    /// verdict.
    pub(super) fn end(&mut self, process: &Process, reporter: &mut Reporter) {
        let Some(program) = self.programs.remove(&process.id) else { return };
        let Ok((tracker, machine)) = program.tables(process.space) else { return };
        reporter.add_events(CHECK, tracker.events(machine));
        if tracker.has_overflowed(machine) {
            reporter.qualify(CHECK, Verdict::Inconclusive, "there were too many goroutines to follow them all".into());
        }
    }

    /// Whether an address space has a Go program that is being checked.
    pub fn checks(&self, id: SpaceId) -> bool {
        self.programs.contains_key(&id)
    }

    pub(super) fn arm(&mut self, id: SpaceId, plan: &mut Plan) -> Result<()> {
        match self.programs.get_mut(&id) {
            Some(program) => program.arm(plan, self.traffic.is_some()),
            None => Ok(()),
        }
    }

    /// The number of goroutine events, such as channel operations, that have been checked so far in one address space.
    pub(super) fn events(&self, id: SpaceId, space: &Space) -> u64 {
        let tables = self.programs.get(&id).and_then(|program| program.tables(space).ok());
        tables.map_or(0, |(tracker, machine)| tracker.events(machine))
    }

    /// What goroutines have been seen to do, for the live terminal view. Each item is a role, such as `worker`, and the
    /// description of an action, such as a send.
    pub fn traffic(&self) -> impl Iterator<Item = &(String, String)> {
        self.traffic.iter().flatten()
    }

    /// How often each kind of goroutine has done each action in one address space, in the order of
    /// `Choreography::traffic`. The live terminal view shows these counts.
    pub fn traffic_counts(&self, id: SpaceId, space: &Space) -> Vec<u64> {
        let tables = self.programs.get(&id).and_then(|program| program.tables(space).ok());
        tables.map_or(Vec::new(), |(tracker, machine)| tracker.traffic(machine, self.traffic().count()))
    }

    /// Decides whether a goroutine's event is allowed, when the generated code has no cached answer because the event
    /// is new or forbidden. `record` is the address of the monitor's data about that goroutine. `running` is the
    /// address of the Go runtime's `g` for the goroutine that is on the stopped thread.
    pub fn on_move(&mut self, process: &Process, reporter: &mut Reporter, record: u64, running: u64) -> Result<Answer> {
        let program = self.programs.get(&process.id).context(OVERWRITTEN)?;
        let (tracker, machine) = program.tables(process.space)?;
        let request = tracker.read_upcall(machine, record)?;
        let mut protocol = program.protocol.borrow_mut();
        let memory = &process.space.remote.memory;
        let calls = || Snapshot::new(&program.binary, memory).calls(request.goroutine, request.frame_if(running));
        let (state_set, event, subject) = match request.question {
            Question::Start { spawn_pc, start_pc, is_new, has_run } => {
                let value = if !protocol.needs_stack(spawn_pc, start_pc) {
                    tracker.cached_answer(machine, &request, protocol.start(spawn_pc, start_pc, is_new), None)
                } else if has_run {
                    tracker.uncached_answer(protocol.start(spawn_pc, program.binary.entry(start_pc, &calls()), is_new))
                } else {
                    tracker.postponing_answer(machine, &request)
                };
                return Ok(Answer::plain(value));
            }
            Question::Move { state_set, event, subject } => (state_set, event, subject),
        };
        let state = protocol.state(state_set);
        match protocol.decide(state, event, subject, calls) {
            Decision::Allowed(next) => {
                let counter = match &mut self.traffic {
                    Some(pairs) => {
                        1 + pairs.insert_full((protocol.role_in(state), protocol.describe(event, subject))).0
                    }
                    None => 0,
                };
                Ok(Answer::plain(tracker.cached_answer(machine, &request, next, Some(counter))))
            }
            Decision::Ignored => Ok(Answer::plain(tracker.cached_answer(machine, &request, state, None))),
            Decision::Doubtful(why) => {
                reporter.qualify(CHECK, Verdict::Inconclusive, why);
                Ok(Answer::plain(tracker.unchecked_answer()))
            }
            Decision::Forbidden => {
                let action = protocol.describe(event, subject);
                let expected = protocol.expected(state);
                drop(protocol);
                let violation = Scene::of(program, process.space)?.deviation(&request, running, action, expected)?;
                Ok(Answer { violation: Some(violation), ..Answer::plain(tracker.unchecked_answer()) })
            }
        }
    }

    /// Deals with a probe that has caught the Go runtime at a send on a closed `channel`, a second close, a deadlock or
    /// the program's exit. `packed` is `g << 8 | alarm`, where `g` is the address of the goroutine's runtime structure,
    /// and `alarm` says which of those happened, as an index into `Alarm::ALL`.
    pub fn on_alarm(
        &self,
        process: &Process,
        reporter: &mut Reporter,
        packed: u64,
        channel: u64,
    ) -> Result<AlarmOutcome> {
        let (kind, action) = match Alarm::ALL.get(usize::from(packed as u8)).context(OVERWRITTEN)? {
            Alarm::SendOnClosed => (ViolationKind::SendOnClosed, "send on a closed channel"),
            Alarm::CloseOfClosed => (ViolationKind::CloseOfClosed, "close a closed channel"),
            Alarm::Exit => return Ok(AlarmOutcome::SearchForLeaks(SearchOccasion::Exit)),
            Alarm::Deadlock => return Ok(AlarmOutcome::SearchForLeaks(SearchOccasion::Deadlock)),
        };
        let scene = Scene::of(self.programs.get(&process.id).context(OVERWRITTEN)?, process.space)?;
        let violation = scene.channel_fault(kind, packed >> 8, action, channel)?;
        reporter.add_events(CHECK, 1);
        Ok(AlarmOutcome::Violation(Box::new(violation)))
    }
}
