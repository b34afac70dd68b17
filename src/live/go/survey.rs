//! When to halt a Go program and look for goroutines that are blocked for ever.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::PROPERTY;
use super::describe::Scene;
use crate::base::Interner;
use crate::base::report::{Verdict, Violation};
use crate::go::runtime::{Leak, Occasion, Thread};
use crate::live::settle::is_in_system_call;
use crate::live::space::{Space, SpaceId};
use crate::live::{Agent, Cause, Incident, OnViolation, ignoring_death};
use crate::target::process::{self, Pid, thread};

pub const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
/// The program runs this many times as long as it was paused, before it is paused again.
const RUN_PER_PAUSE: u32 = 100;

fn stopped_thread(tid: Pid, is_exiting: bool) -> Result<Thread> {
    let all = thread::registers(tid)?;
    let mut registers = Vec::new();
    if !is_in_system_call(&all) && !is_exiting {
        registers.extend(process::dwarf_order(&all));
        let vectors = thread::extended_state(tid)?.xmm();
        registers.extend(vectors.into_iter().flat_map(|vector| [vector as u64, (vector >> 64) as u64]));
    }
    Ok(Thread { pc: all.rip, sp: all.rsp, pointer: all.fs_base, registers })
}

/// The reports on the goroutines that have not had one, and those goroutines' numbers.
fn find_blocked(space: &Space, threads: &[Thread], occasion: Occasion) -> Result<(Vec<Violation>, Vec<u64>)> {
    let modules = space.modules.loaded.iter().filter(|loaded| loaded.module.is_go());
    let sections =
        modules.flat_map(|loaded| [".data", ".bss"].map(|name| Some(loaded.range(loaded.module.section(name)?))));
    let scene = Scene::of(space)?;
    let leaks = scene.snapshot.leaks(threads, &sections.flatten().collect::<Vec<_>>(), occasion)?;
    let reported = &space.tracker()?.0.reported;
    let (mut places, mut groups) = (Interner::default(), Vec::<Vec<&Leak>>::new());
    let mut known = HashMap::new();
    for leak in leaks.iter().filter(|leak| !reported.contains(&leak.goroutine.id)) {
        let index = *known.entry(&leak.backtrace).or_insert_with(|| places.insert_full(scene.place(leak)).0);
        groups.resize(places.len(), Vec::new());
        groups[index].push(leak);
    }
    let violations = groups.iter().map(|group| scene.blocked(group[0], &group[1..], &leaks)).collect();
    Ok((violations, groups.iter().flatten().map(|leak| leak.goroutine.id).collect()))
}

impl Agent {
    /// Has a Go program halted for a survey, if it is time for one or `is_wanted` at once.
    pub(in crate::live) fn call_survey(&mut self, id: SpaceId, is_wanted: bool) -> Result<()> {
        let space = self.space(id)?;
        let is_due = space.go.as_ref().is_some_and(|go| is_wanted || go.next_survey <= Instant::now());
        if !is_due || space.is_halting || space.fork.is_some() || self.debugging.is_some() || self.ending.is_some() {
            return Ok(());
        }
        let alive = self.threads_of(id).into_iter().find(|tid| self.threads[tid].is_alive());
        alive.map_or(Ok(()), |tid| self.raise(tid, Cause::Survey(Occasion::Running)))
    }

    /// Carries out the survey that an incident calls for in a halted space. One that finds something is a violation.
    pub(in crate::live) fn survey_for(&mut self, incident: Incident) -> Result<Incident> {
        let Cause::Survey(occasion) = incident.cause else { return Ok(incident) };
        let has_found = self.ending.is_none() && self.survey(incident.space, occasion, Some(incident.tid))?;
        let stops = has_found && self.options.on_violation != OnViolation::Continue;
        Ok(if stops { Incident { cause: Cause::Violation, ..incident } } else { incident })
    }

    /// The last look at the programs that are about to be let go.
    pub(in crate::live) fn survey_before_detach(&mut self) -> Result<()> {
        if self.options.on_violation == OnViolation::Stop && self.ledger.report().has(Verdict::Violated) {
            return Ok(());
        }
        let ids: Vec<_> = self.spaces.iter().filter(|(_, space)| space.go.is_some()).map(|(id, _)| *id).collect();
        let mut look = |id| self.halt(id).and_then(|()| self.survey(id, Occasion::Running, None)).map(drop);
        ids.into_iter().try_for_each(|id| ignoring_death(look(id)))
    }

    fn survey(&mut self, id: SpaceId, occasion: Occasion, caller: Option<Pid>) -> Result<bool> {
        let (began, tids) = (Instant::now(), self.threads_of(id));
        let parked = tids.iter().filter(|tid| self.threads[tid].is_parked());
        let threads = parked
            .map(|&tid| stopped_thread(tid, occasion == Occasion::Exit && caller == Some(tid)))
            .collect::<Result<Vec<_>>>()?;
        // A process that is being torn down has lost the registers of some threads.
        if threads.is_empty() || self.space(id)?.is_judged || self.space(id)?.tracker().is_err() {
            return Ok(false);
        }
        let space = self.space(id)?;
        let (owner, found) = (space.owner, find_blocked(space, &threads, occasion));
        // Memory that has gone reads as if it held no pointers.
        space.host.memory.read_u64(threads[0].sp)?;
        let (violations, goroutines) = found.unwrap_or_else(|error| {
            self.qualify(PROPERTY, Verdict::Unchecked, format!("blocked goroutines cannot be looked for: {error:#}"));
            Default::default()
        });
        let pause = began.elapsed();
        if let Some(go) = &mut self.space(id)?.go {
            go.reported.extend(&goroutines);
            go.next_survey = Instant::now() + SHORTEST_INTERVAL.max(pause * RUN_PER_PAUSE);
        }
        if self.options.verbose {
            crate::output::report::note(format!("the search for blocked goroutines took {} ms", pause.as_millis()));
        }
        self.ledger.add_events(PROPERTY, 1);
        for violation in violations {
            self.ledger.add_violation(PROPERTY, Violation { process: Some(owner.as_raw()), ..violation });
        }
        Ok(!goroutines.is_empty())
    }
}
