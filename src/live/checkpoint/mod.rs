//! Checkpoints: a process and its monitors as they were at one halt.
//!
//! The instances and the probes are in the program's memory, so a [`Snapshot`] has them. Beside it go the counts from
//! the shared memory, and what the agent knew of the process at that moment.

mod restore;

use std::collections::{BTreeSet, VecDeque};

use anyhow::{Context, Result, bail, ensure};

use super::Agent;
use super::handlers::Handlers;
use super::host::Venue;
use super::journal::Journal;
use super::modules::Modules;
use super::probes::Probes;
use super::resolve::Sites;
use super::roster::Roster;
use super::space::SpaceId;
use super::thread::{Followed, Motion, Spot, Thread};
use super::watch::Watches;
use crate::check::ledger::Standing;
use crate::engine::Engine;
use crate::target::process::{FAULTS, Pid, SignalInfo, Snapshot};

/// Each is a process. Past this many, the oldest makes room.
const MOST_KEPT: usize = 64;

/// Those of one process, the oldest first.
#[derive(Default)]
pub struct Checkpoints {
    kept: VecDeque<Checkpoint>,
    taken: usize,
    /// The thread that the last restore has put back at its stop, until the debugger resumes it.
    returned: Option<(Pid, Spot)>,
    /// The last restore failed halfway.
    is_torn: bool,
}

impl Checkpoints {
    /// A program that is neither as it was nor as it is to be must not run, or be built upon.
    pub fn require_whole(&self) -> Result<()> {
        ensure!(!self.is_torn, "the program is only partly restored, so restore it again or kill it");
        Ok(())
    }
}

struct Checkpoint {
    number: usize,
    snapshot: Snapshot,
    /// In the snapshot's order, with the thread that had stopped first.
    threads: Vec<Notes>,
    modules: Modules,
    handlers: Handlers,
    is_pinned: bool,
    is_judged: bool,
    engine: Engine,
    shared: Vec<u64>,
    sites: Sites,
    probes: Probes,
    journal: Journal,
    watches: Watches,
    given_up: BTreeSet<usize>,
    roster: Roster,
    has_past: bool,
    standings: Vec<Standing>,
}

/// What matters of a parked [`Thread`].
#[derive(Clone)]
struct Notes {
    tid: Pid,
    identity: u64,
    pointer: Option<u64>,
    known_pointer: Option<u64>,
    shares_pointer: bool,
    hooks_done_at: Option<Spot>,
    under_handlers: Vec<Spot>,
    followed: Option<Followed>,
    /// Those that it had taken from the kernel, and not yet handled.
    signals: Vec<SignalInfo>,
}

impl Notes {
    fn of(thread: &Thread) -> Notes {
        // A fault happens again by itself, and Ctrl-C was meant for the debugger.
        let comes_again = |held: &SignalInfo| {
            !(FAULTS.contains(&held.signal()) && held.is_from_kernel() || held.signal() == libc::SIGINT)
        };
        Notes {
            tid: thread.tid,
            identity: thread.identity,
            pointer: thread.pointer,
            known_pointer: thread.known_pointer,
            shares_pointer: thread.shares_pointer,
            hooks_done_at: thread.hooks_done_at,
            under_handlers: thread.under_handlers.clone(),
            followed: thread.followed,
            signals: thread.held.filter(comes_again).into_iter().chain(thread.requeued.iter().copied()).collect(),
        }
    }
}

impl Agent {
    /// Takes a checkpoint of a halted space, in which `current` is the thread that has stopped, and returns its number.
    /// A refusal changes nothing.
    pub(super) fn take_checkpoint(&mut self, id: SpaceId, current: Pid) -> Result<usize> {
        self.try_checkpoint(id, current).context("cannot take a checkpoint")
    }

    fn try_checkpoint(&mut self, id: SpaceId, current: Pid) -> Result<usize> {
        self.space(id)?.checkpoints.require_whole()?;
        let mut tids = self.threads_at_rest(id)?;
        tids.sort_by_key(|&tid| tid != current);
        let threads = tids.iter().map(|tid| Notes::of(&self.threads[tid])).collect();
        let registers = tids.iter().map(|&tid| Ok((tid, self.threads[&tid].undisturbed.repeatable_registers(tid)?)));
        let registers = registers.collect::<Result<Vec<_>>>()?;
        if !std::mem::replace(&mut self.space(id)?.checks()?.probes.stops_before_exit, true) {
            self.place_probes(id)?;
        }
        let (standings, roster, has_past) = (self.ledger.standings(), self.roster.clone(), self.has_past());
        let space = self.space(id)?;
        space.print();
        let Some(checks) = &mut space.checks else { bail!("the checks have ended") };
        let Venue::Inside(_, shared) = &checks.venue else { bail!("the program is checked from outside") };
        checks.probes.lift_breakpoints(&space.host);
        let snapshot = Snapshot::take(&registers, &space.host.memory, &[shared.address()]);
        let probes = checks.probes.clone();
        checks.probes.plant_breakpoints(&space.host);
        let checkpoint = Checkpoint {
            number: space.checkpoints.taken + 1,
            snapshot: snapshot?,
            threads,
            modules: space.modules.clone(),
            handlers: space.handlers.clone(),
            is_pinned: space.is_pinned,
            is_judged: space.is_judged,
            engine: checks.engine.clone(),
            shared: checks.engine.save_shared(&checks.venue),
            sites: checks.sites.clone(),
            probes,
            journal: space.host.journal.borrow().clone(),
            watches: checks.watches.clone(),
            given_up: checks.given_up.clone(),
            roster,
            has_past,
            standings,
        };
        let all = &mut space.checkpoints;
        all.taken = checkpoint.number;
        all.kept.push_back(checkpoint);
        all.kept.drain(..all.kept.len().saturating_sub(MOST_KEPT));
        Ok(all.taken)
    }

    /// The threads of a halted space, if it is one that can be saved or restored.
    fn threads_at_rest(&mut self, id: SpaceId) -> Result<Vec<Pid>> {
        ensure!(self.options.recording.is_none(), "a recording cannot go back in time; run without --record");
        let space = self.space(id)?;
        ensure!(space.go.is_none(), "what is known of a Go program's choreography cannot go back; use a property");
        let (owner, host) = (space.owner, space.host.clone());
        // A thread that is on its way out still writes to memory.
        let is_leaving =
            |thread: &Thread| thread.space == id && thread.motion == Motion::Exiting && thread.tid != owner;
        while self.threads.values().any(is_leaving) {
            self.pump(None)?;
        }
        let mut tids = self.threads_of(id);
        tids.retain(|tid| self.threads[tid].motion != Motion::Exiting);
        for thread in tids.iter().map(|tid| &self.threads[tid]) {
            ensure!(thread.is_alive(), "the program is in its last system call");
            ensure!(thread.is_parked() && thread.process == owner, "another process is using the program's memory");
            ensure!(
                host.is_unconfined(thread.tid)?,
                "the program has a seccomp filter, which may forbid the calls for it"
            );
        }
        let worker = *tids.first().context("the program has ended")?;
        self.space(id)?.host.worker.set(worker);
        Ok(tids)
    }
}
