//! The property that a Go program has when none is given: its choreography.

mod describe;
mod survey;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

use super::host::Venue;
use super::modules::Modules;
use super::probes::Plan;
use super::sampling::Sampler;
use super::space::{Space, SpaceId};
use super::{Agent, Cause};
use crate::base::report::{Kind, Verdict};
use crate::go::choreography::Contract;
use crate::go::runtime::{Alarm, Binary, Occasion, Protocol, Purpose, Ruling, Snapshot, Source};
use crate::go::steps::{Following, Question, Request, Tracker};
use crate::target::probe::Hook;
use crate::target::process::{self, Pid};

pub const NAME: &str = "choreography";
/// Its number in the ledger, where it is alone.
const PROPERTY: usize = 0;

pub struct GoOptions {
    /// The module's folder, if it is not where the binary says.
    pub source: Option<PathBuf>,
    pub contract: Option<Rc<Contract>>,
    /// The error for a program in another language.
    pub refusal: String,
}

/// What the agent keeps about the Go program in one space.
#[derive(Clone)]
pub struct Go {
    binary: Rc<Binary>,
    protocol: Rc<RefCell<Protocol>>,
    following: Following,
    is_viewed: bool,
    /// `None` until the first probes are placed.
    tracker: Option<Tracker>,
    /// The goroutines that have been reported as blocked.
    reported: HashSet<u64>,
    next_survey: Instant,
}

impl Plan<'_> {
    pub(super) fn gather_go(&mut self, go: &mut Go) -> Result<()> {
        let (checks, binary, users) = (&mut *self.checks, &go.binary, BTreeSet::from([PROPERTY]));
        let tracker = go
            .tracker
            .take()
            .map_or_else(|| checks.engine.go_tracker(&checks.venue, binary, go.following, go.is_viewed), Ok)?;
        let tracker = go.tracker.insert(tracker);
        let followed = match go.following {
            Following::Nothing => &[][..],
            Following::Operations => &binary.points.operations,
            Following::Messages => binary.points.messages.as_deref().unwrap_or_default(),
        };
        let is_needed = |purpose| purpose != Purpose::Spawned || go.following != Following::Nothing;
        for point in binary.points.faults.iter().chain(followed).filter(|point| is_needed(point.purpose)) {
            let address = point.address.wrapping_add(binary.bias);
            let step = self.checks.engine.go_step(&self.checks.venue, tracker, binary, point.purpose)?;
            let body = self.body(address)?;
            let loops_from = Vec::from_iter(point.is_entry.then(|| body.address..body.address + body.length as u64));
            self.checks.probes.purposes.insert(address, point.purpose.describe());
            self.add(Hook { address, step, loops_from }, &users)?;
        }
        Ok(())
    }
}

impl Space {
    pub(super) fn tracker(&self) -> Result<(&Go, &Tracker, &Venue)> {
        let parts = || Some((self.go.as_ref()?, self.go.as_ref()?.tracker.as_ref()?, &self.checks.as_ref()?.venue));
        parts().context("the program has overwritten the monitor's memory")
    }
}

impl Agent {
    /// Reads a process's executable and its source, if that is Go. The process need not be stopped.
    pub(super) fn read_go(&mut self, modules: &Modules, is_named_by_user: bool) -> Result<Option<Go>> {
        let Some(options) = &self.options.go else { return Ok(None) };
        let Some(program) = modules.loaded.first().filter(|program| program.module.is_go()) else {
            return if is_named_by_user { bail!("{}", options.refusal) } else { Ok(None) };
        };
        if let Some(go) = self.studied.take().filter(|go| Rc::ptr_eq(&go.binary.module, &program.module)) {
            return Ok(Some(go));
        }
        let binary = Rc::new(Binary::read(program.module.clone(), program.bias)?);
        if let (Some(_), Err(error)) = (&options.contract, &binary.points.messages) {
            bail!("its messages cannot be followed: {error:#}");
        }
        let folder = options.source.as_deref().filter(|_| is_named_by_user);
        let (source, lack) = match Source::find(&binary, folder) {
            Ok(source) => (Some(source), None),
            Err(error) => (None, Some(error)),
        };
        let following = match (&options.contract, &source) {
            (Some(_), _) => Following::Messages,
            (None, Some(_)) => Following::Operations,
            (None, None) => Following::Nothing,
        };
        let protocol = Rc::new(RefCell::new(Protocol::new(binary.clone(), source, options.contract.clone())));
        let missing = if is_named_by_user { protocol.borrow().missing() } else { Vec::new() };
        ensure!(missing.is_empty(), missing.join("\n"));
        let unchecked = options.contract.iter().flat_map(|contract| contract.unchecked.iter().cloned());
        let unchecked = Vec::from_iter(unchecked).join(", ");
        let path = binary.module.path().display();
        match lack.map(|error| format!("the goroutines of {path} are not held to their source: {error:#}")) {
            Some(why) if folder.is_some() => self.qualify(PROPERTY, Verdict::Inconclusive, why),
            Some(why) if following == Following::Nothing => {
                self.say_once(format!("{why}\nblocked goroutines and closed channels are checked all the same"));
            }
            _ => {}
        }
        if is_named_by_user && !unchecked.is_empty() {
            self.say_once(format!("the choreography leaves these unchecked: {unchecked}"));
        }
        let (tracker, reported, next_survey) = (None, HashSet::new(), Instant::now() + survey::SHORTEST_INTERVAL);
        Ok(Some(Go { binary, protocol, following, is_viewed: self.sampler.is_some(), tracker, reported, next_survey }))
    }

    /// At the first look at a space's modules.
    pub(super) fn take_in_go(&mut self, id: SpaceId) -> Result<()> {
        let (is_starting, space) = (self.is_starting(id), self.space(id)?);
        if space.checks()?.sites.is_ready {
            return Ok(());
        }
        let modules = space.modules.clone();
        match self.read_go(&modules, is_starting) {
            Ok(go) => self.space(id)?.go = go,
            Err(error) if is_starting || process::is_gone(&error) => return Err(error),
            Err(error) => {
                let path = modules.loaded[0].module.path().display();
                self.qualify(PROPERTY, Verdict::Inconclusive, format!("cannot check {path}: {error:#}"));
            }
        }
        Ok(())
    }

    /// Answers a step that has met an event for the first time, or a forbidden one. `running` is the thread's `g`.
    pub(super) fn rule_on_move(&mut self, tid: Pid, record: u64, running: u64) -> Result<u64> {
        let id = self.thread(tid)?.space;
        let space = self.spaces.get(&id).ok_or(process::Errno::ESRCH)?;
        let (go, tracker, venue) = space.tracker()?;
        let request = tracker.request(venue, record)?;
        let mut protocol = go.protocol.borrow_mut();
        let calls =
            || Snapshot::new(&go.binary, &space.host.memory).calls(request.goroutine, request.frame_if(running));
        let (places, event, subject) = match request.question {
            Question::Start { spawn_pc, start_pc, is_new, has_run } => {
                return Ok(match protocol.needs_stack(spawn_pc, start_pc) {
                    false => tracker.teach(venue, &request, protocol.start(spawn_pc, start_pc, is_new), None),
                    true if has_run => {
                        tracker.tell(protocol.start(spawn_pc, go.binary.entry(start_pc, &calls()), is_new))
                    }
                    true => tracker.postpone(venue, &request),
                });
            }
            Question::Move { places, event, subject } => (places, event, subject),
        };
        let state = protocol.state(places);
        let ruling = protocol.rule(state, event, subject, calls);
        let abandon = tracker.abandon();
        match ruling {
            Ruling::Allowed(next) => {
                let number =
                    |sampler: &mut Sampler| sampler.counter(protocol.role_in(state), protocol.describe(event, subject));
                return Ok(tracker.teach(venue, &request, next, Some(self.sampler.as_mut().map_or(0, number))));
            }
            Ruling::Ignored => return Ok(tracker.teach(venue, &request, state, None)),
            Ruling::Doubtful(why) => {
                drop(protocol);
                self.qualify(PROPERTY, Verdict::Inconclusive, why);
            }
            Ruling::Forbidden => {
                let (action, expected) = (protocol.describe(event, subject), protocol.expected(state));
                drop(protocol);
                self.accuse_of_deviation(tid, &request, running, action, expected)?;
            }
        }
        Ok(abandon)
    }

    fn accuse_of_deviation(
        &mut self,
        tid: Pid,
        request: &Request,
        running: u64,
        action: String,
        expected: Vec<String>,
    ) -> Result<()> {
        let space = &*self.thread_and_space(tid)?.1;
        let scene = describe::Scene::of(space)?;
        let goroutine = scene.snapshot.goroutine(request.goroutine)?;
        let calls = scene.snapshot.calls(request.goroutine, request.frame_if(running));
        let mut finding = scene.finding(&goroutine, &calls, action, &[request.channel]);
        finding.expected = expected;
        let mut violation = describe::violation(Kind::Deviation, finding);
        violation.history = scene.history(&request.history);
        violation.history_truncated = request.history_truncated;
        if request.goroutine != running {
            violation.backtrace = scene.frames(&scene.snapshot.backtrace(&goroutine));
        }
        self.accuse(tid, PROPERTY, violation)
    }

    /// `who` holds the thread's `g` above the number of the alarm.
    pub(super) fn on_go_alarm(&mut self, tid: Pid, who: u64, channel: u64) -> Result<()> {
        let (kind, action) = match Alarm::ALL.get(usize::from(who as u8)) {
            Some(Alarm::SendOnClosed) => (Kind::SendOnClosed, "send on a closed channel"),
            Some(Alarm::CloseOfClosed) => (Kind::CloseOfClosed, "close a closed channel"),
            Some(Alarm::Exit) => return self.raise(tid, Cause::Survey(Occasion::Exit)),
            Some(Alarm::Deadlock) => return self.raise(tid, Cause::Survey(Occasion::Deadlock)),
            None => bail!("the program has overwritten the monitor's memory"),
        };
        let scene = describe::Scene::of(self.thread_and_space(tid)?.1)?;
        let finding = scene.finding(&scene.snapshot.goroutine(who >> 8)?, &[], action.into(), &[channel]);
        self.ledger.add_events(PROPERTY, 1);
        self.accuse(tid, PROPERTY, describe::violation(kind, finding))
    }

    /// Takes a space's counts into the ledger.
    pub(super) fn account_for_go(&mut self, id: SpaceId) {
        let Some((_, tracker, venue)) = self.spaces.get(&id).and_then(|space| space.tracker().ok()) else { return };
        self.ledger.add_events(PROPERTY, tracker.events(venue));
        if tracker.has_overflowed(venue) {
            self.qualify(PROPERTY, Verdict::Inconclusive, "there were too many goroutines to follow them all".into());
        }
    }
}
