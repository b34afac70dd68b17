//! Loads, disables and enables properties in the process that a debugger has halted.
//!
//! To disable a property is to detach it, and to load or enable one is to attach it.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::Agent;
use super::space::SpaceId;
use super::thread::Thread;
use crate::check::bind;
use crate::engine::Source;
use crate::lang;

#[derive(Clone, Default)]
pub struct Roster {
    /// A program that is executed from now on starts without these.
    pub disabled: BTreeSet<usize>,
    /// The properties that have missed a part of the run.
    pub latecomers: BTreeSet<usize>,
}

impl Agent {
    /// The numbers of its automata.
    pub(super) fn property_named(&self, name: &str) -> Option<Range<usize>> {
        let first = self.ledger.automata().find(|&number| self.ledger.summary(number).name == name)?;
        Some(self.ledger.parts(first))
    }

    pub(super) fn require_property(&self, name: &str) -> Result<Range<usize>> {
        let names: Vec<_> = self.ledger.report().properties.iter().map(|summary| summary.name.as_str()).collect();
        self.property_named(name)
            .with_context(|| format!("there is no property `{name}`; these are loaded: {}", names.join(", ")))
    }

    pub(super) fn has_past(&self) -> bool {
        self.debugging.as_ref().is_none_or(|debugging| !debugging.is_unstarted)
    }

    /// Refuses where the properties cannot change.
    pub(super) fn prepare_change(&mut self, id: SpaceId) -> Result<()> {
        ensure!(self.options.go.is_none(), "a run that checks a Go program's choreography has no other properties");
        ensure!(
            self.options.recording.is_none(),
            "a recording has the same properties throughout; run without --record"
        );
        let can_work = |thread: &&Thread| thread.space == id && thread.is_parked() && thread.is_alive();
        let is_exiting = self.spaces.get(&id).is_none_or(|space| space.is_judged);
        let worker =
            self.threads.values().find(can_work).filter(|_| !is_exiting).context("the program is exiting")?.tid;
        let space = self.spaces.get_mut(&id).context("the program has ended")?;
        ensure!(space.fork.is_none(), "a thread is in the middle of a fork; step past it first");
        space.checkpoints.require_whole()?;
        space.host.worker.set(worker);
        // A checkpoint may be older than some of the properties.
        let checks = space.checks()?;
        for (number, automaton) in self.automata.iter().enumerate().skip(checks.engine.monitors().len()) {
            checks.engine.add_monitor(&checks.venue, automaton.clone(), true)?;
            checks.given_up.insert(number);
            checks.probes.resize(number + 1);
        }
        Ok(())
    }

    /// Loads all the properties of a file, or none. Returns their numbers.
    pub(super) fn load(&mut self, id: SpaceId, file: &str) -> Result<Range<usize>> {
        self.prepare_change(id)?;
        let properties = lang::load(file)?;
        if let Some(twin) = properties.iter().find(|property| self.property_named(&property.name).is_some()) {
            bail!("a property `{}` is already loaded; rename the new one", twin.name);
        }
        let history = self.options.history;
        let automata = properties.into_iter().map(|property| bind::automaton(property, Source::Program, history));
        let first = self.automata.len();
        self.automata.extend(automata.collect::<Result<Vec<_>>>()?);
        let numbers = first..self.automata.len();
        let checks = self.space(id)?.checks()?;
        let before = (checks.sites.clone(), checks.watches.clone());
        if let Err(error) = numbers.clone().try_for_each(|number| self.admit(id, number)) {
            self.automata.truncate(first);
            self.is_found.retain(|(number, _), _| *number < first);
            let checks = self.space(id)?.checks()?;
            (checks.sites, checks.watches) = before;
            checks.engine.keep_monitors(first);
            return Err(error);
        }
        numbers.clone().for_each(|number| self.ledger.add_property(self.automata[number].property.name.clone()));
        if self.has_past() {
            self.roster.latecomers.extend(numbers.clone());
        }
        self.space(id)?.checks()?.probes.resize(numbers.end);
        self.arm(id).map(|()| numbers)
    }

    fn admit(&mut self, id: SpaceId, number: usize) -> Result<()> {
        let (automaton, has_past) = (self.automata[number].clone(), self.has_past());
        if self.sampler.is_some() {
            automaton.count_arrows();
        }
        let checks = self.space(id)?.checks()?;
        checks.engine.add_monitor(&checks.venue, automaton, has_past)?;
        self.find_events(id, number)
    }

    fn find_events(&mut self, id: SpaceId, number: usize) -> Result<()> {
        let space = self.space(id)?;
        let (host, checks) = (space.host.clone(), space.checks()?);
        if !checks.sites.is_ready {
            return Ok(());
        }
        // The search may call the resolver of an indirect function.
        checks.probes.lift_breakpoints(&host);
        let found = self.resolve_property(id, number, true, true);
        self.space(id)?.checks()?.probes.plant_breakpoints(&host);
        found
    }

    pub(super) fn disable(&mut self, id: SpaceId, name: &str) -> Result<Range<usize>> {
        self.prepare_change(id)?;
        let (parts, given_up) = (self.require_property(name)?, &self.space(id)?.checks()?.given_up);
        let enabled: Vec<_> = parts.clone().filter(|number| !given_up.contains(number)).collect();
        ensure!(!enabled.is_empty(), "`{name}` is not enabled");
        enabled.into_iter().try_for_each(|number| self.disable_automaton(id, number))?;
        self.place_probes(id).map(|()| parts)
    }

    fn disable_automaton(&mut self, id: SpaceId, number: usize) -> Result<()> {
        let checks = self.spaces.get_mut(&id).context("the program has ended")?.checks()?;
        if checks.answers_for(number) {
            self.ledger.leave_disabled(number, &checks.engine.monitors()[number], &checks.venue);
        }
        self.restart(id, number, true)?;
        self.roster.disabled.insert(number);
        self.roster.latecomers.insert(number);
        let checks = self.space(id)?.checks()?;
        checks.given_up.insert(number);
        checks.probes.armed[number].clear();
        Ok(())
    }

    pub(super) fn enable(&mut self, id: SpaceId, name: &str) -> Result<Range<usize>> {
        self.prepare_change(id)?;
        let (parts, given_up) = (self.require_property(name)?, &self.space(id)?.checks()?.given_up);
        let disabled: Vec<_> = parts.clone().filter(|number| given_up.contains(number)).collect();
        ensure!(!disabled.is_empty(), "`{name}` is already enabled");
        disabled.into_iter().try_for_each(|number| self.enable_automaton(id, number)).map(|()| parts)
    }

    pub(super) fn enable_automaton(&mut self, id: SpaceId, number: usize) -> Result<()> {
        self.restart(id, number, self.has_past())?;
        self.space(id)?.checks()?.given_up.remove(&number);
        if let Err(error) = self.find_events(id, number) {
            self.space(id)?.checks()?.given_up.insert(number);
            return Err(error);
        }
        self.roster.disabled.remove(&number);
        if !self.has_past() {
            self.roster.latecomers.remove(&number);
        }
        self.arm(id)
    }

    fn restart(&mut self, id: SpaceId, number: usize, has_past: bool) -> Result<()> {
        let space = self.space(id)?;
        space.print();
        let checks = space.checks()?;
        let events = checks.engine.monitors()[number].share_of_events(&checks.venue);
        checks.engine.restart_monitor(&checks.venue, number, has_past)?;
        self.ledger.add_events(number, events);
        Ok(())
    }
}
