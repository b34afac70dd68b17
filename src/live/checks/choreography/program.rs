//! One Go program under the check: what its binary and its source say, and its probes.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::CHECK;
use crate::base::report::Verdict;
use crate::check::bind::program::LoadedModule;
use crate::engine::OVERWRITTEN;
use crate::go::runtime::{Binary, ProbePurpose, Protocol, Source};
use crate::go::steps::{Tracker, Tracking};
use crate::live::checks::verdicts::Reporter;
use crate::live::instrument::{Instrumentation, Plan, Space, range_of};
use crate::live::options::ChoreographyOptions;
use crate::live::remote::ExecutionMode;
use crate::target::probe::Hook;

/// The least time between two searches for blocked goroutines.
pub const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct GoProgram {
    pub binary: Rc<Binary>,
    /// The automata that say which operations each goroutine may do next. A forked child shares them with its parent.
    pub protocol: Rc<RefCell<Protocol>>,
    tracking: Tracking,
    /// The tables in the monitored process that hold the state of each goroutine. They are made when the first probes
    /// are placed.
    tracker: Option<Tracker>,
    /// The ids of the goroutines that have been reported as blocked.
    pub reported: HashSet<u64>,
    /// The time of the next search for blocked goroutines.
    pub next_search: Instant,
}

impl GoProgram {
    /// Reads a Go executable and its source code. The process need not be stopped. `is_named_by_user` is false for a
    /// program that was only started by the user's one. `--source` does not apply to such a program, and it may lack
    /// the names in the user's specification of message order.
    pub fn read(
        executable: &LoadedModule,
        options: &ChoreographyOptions,
        reporter: &mut Reporter,
        is_named_by_user: bool,
    ) -> Result<GoProgram> {
        let binary = Rc::new(Binary::read(executable.module.clone(), executable.bias)?);
        if let (Some(_), Err(error)) = (&options.contract, &binary.points.messages) {
            bail!("its messages cannot be followed: {error:#}");
        }
        let folder = options.source.as_deref().filter(|_| is_named_by_user);
        let (source, lack_of_source) = match Source::find(&binary, folder) {
            Ok(source) => (Some(source), None),
            Err(error) => (None, Some(error)),
        };
        let following = match (&options.contract, &source) {
            (Some(_), _) => Tracking::Messages,
            (None, Some(_)) => Tracking::Operations,
            (None, None) => Tracking::Nothing,
        };
        let protocol = Protocol::new(binary.clone(), source, options.contract.clone());
        if is_named_by_user {
            let missing = protocol.missing();
            ensure!(missing.is_empty(), missing.join("\n"));
        }
        if let Some(error) = lack_of_source {
            let path = binary.module.path().display();
            let why = format!("the goroutines of {path} are not held to their source: {error:#}");
            if folder.is_some() {
                reporter.qualify(CHECK, Verdict::Inconclusive, why);
            } else if following == Tracking::Nothing {
                reporter.say_once(format!("{why}\nblocked goroutines and closed channels are checked all the same"));
            }
        }
        if let Some(contract) = options.contract.as_ref().filter(|it| is_named_by_user && !it.unchecked.is_empty()) {
            let unchecked = Vec::from_iter(contract.unchecked.iter().cloned()).join(", ");
            reporter.say_once(format!("the choreography leaves these unchecked: {unchecked}"));
        }
        Ok(GoProgram {
            binary,
            protocol: Rc::new(RefCell::new(protocol)),
            tracking: following,
            tracker: None,
            reported: HashSet::new(),
            next_search: Instant::now() + SHORTEST_INTERVAL,
        })
    }

    /// Adds the probes in the Go runtime to `plan`, the list of probes that the process should have. With `is_viewed`,
    /// they also count the actions of each kind of goroutine, for the live terminal view.
    pub fn arm(&mut self, plan: &mut Plan, is_viewed: bool) -> Result<()> {
        let binary = &self.binary;
        let Instrumentation { engine, machine, .. } = &mut *plan.instrumentation;
        let tracker = match &mut self.tracker {
            Some(tracker) => tracker,
            None => self.tracker.insert(Tracker::new(engine, machine, binary, self.tracking, is_viewed)?),
        };
        let followed = match self.tracking {
            Tracking::Nothing => &[][..],
            Tracking::Operations => &binary.points.operations,
            Tracking::Messages => binary.points.messages.as_deref().unwrap_or_default(),
        };
        for point in binary.points.faults.iter().chain(followed) {
            if point.purpose == ProbePurpose::Spawned && self.tracking == Tracking::Nothing {
                continue;
            }
            let address = binary.bias.to_process(point.address);
            let Instrumentation { engine, machine, .. } = &mut *plan.instrumentation;
            let step = tracker.step(engine, machine, binary, point.purpose)?;
            let body = plan.body(address)?;
            let loops_from = if point.is_entry { vec![range_of(&body)] } else { Vec::new() };
            plan.explain(address, point.purpose.describe());
            plan.add(Hook { address, step, loops_from }, &BTreeSet::from([CHECK]))?;
        }
        Ok(())
    }

    /// The tables that follow this program's goroutines, with the means to read the memory that they are in. It is an
    /// error if they do not exist yet, which cannot be so once a probe has called the tracer.
    pub fn tables<'a>(&'a self, space: &'a Space) -> Result<(&'a Tracker, &'a ExecutionMode)> {
        let machine = space.instrumentation.as_ref().map(|instrumentation| &instrumentation.machine);
        self.tracker.as_ref().zip(machine).context(OVERWRITTEN)
    }
}
