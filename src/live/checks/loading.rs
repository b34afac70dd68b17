//! Loads, disables and enables properties in the process that a debugger has halted.
//!
//! To disable a property is to detach it, and to load or enable one is to attach it. Several of these functions are
//! told whether the program `has_run`, in which case a property that starts now has missed events.

use std::ops::Range;

use anyhow::{Result, bail, ensure};

use super::Checks;
use super::properties::Selection;
use crate::check::bind;
use crate::engine::EventOrigin;
use crate::lang;
use crate::live::instrument::{CheckId, Instrumentation, Loss, SpaceEnd};
use crate::live::tracer::Process;

impl Checks {
    /// Loads all the properties of a file, or none. Returns the numbers of their automata.
    pub fn load(&mut self, process: &mut Process, file: &str, has_run: bool) -> Result<Range<usize>> {
        self.prepare_change(process)?;
        let properties = lang::load(file)?;
        if let Some(namesake) = properties.iter().find(|property| self.reporter.find(&property.name).is_some()) {
            bail!("a property `{}` is already loaded; rename the new one", namesake.name);
        }
        let history = self.settings.history;
        let automata = properties.into_iter().map(|property| bind::automaton(property, EventOrigin::Program, history));
        let first = self.properties.automata.len();
        self.properties.automata.extend(automata.collect::<Result<Vec<_>>>()?);
        let numbers = first..self.properties.automata.len();
        let instrumentation = process.instrumented()?;
        let (sites, watches) = (instrumentation.sites.clone(), instrumentation.watches.clone());
        if let Err(error) = numbers.clone().try_for_each(|number| self.add_automaton(process, number, has_run)) {
            self.properties.truncate(first);
            let instrumentation = process.instrumented()?;
            (instrumentation.sites, instrumentation.watches) = (sites, watches);
            instrumentation.engine.keep_monitors(first);
            return Err(error);
        }
        for automaton in &self.properties.automata[numbers.clone()] {
            self.reporter.verdicts.add_property(automaton.property.name.clone());
        }
        if has_run {
            self.properties.selection.latecomers.extend(numbers.clone());
        }
        process.instrumented()?.probes.resize(numbers.end);
        self.arm(process)?;
        Ok(numbers)
    }

    pub fn disable(&mut self, process: &mut Process, name: &str) -> Result<()> {
        let mut automata = self.prepare_change_of(process, name)?;
        let given_up = &process.instrumented()?.given_up;
        automata.retain(|number| !given_up.contains(number));
        ensure!(!automata.is_empty(), "`{name}` is not enabled");
        for number in automata {
            self.properties.note_disabling(process.instrumented()?, &mut self.reporter, number);
            self.restart(process, number, true)?;
            self.properties.selection.disabled.insert(number);
            self.properties.selection.latecomers.insert(number);
            let instrumentation = process.instrumented()?;
            instrumentation.given_up.insert(number);
            instrumentation.probes.armed[number].clear();
        }
        self.place_probes(process)
    }

    pub fn enable(&mut self, process: &mut Process, name: &str, has_run: bool) -> Result<()> {
        let mut automata = self.prepare_change_of(process, name)?;
        let given_up = &process.instrumented()?.given_up;
        automata.retain(|number| given_up.contains(number));
        ensure!(!automata.is_empty(), "`{name}` is already enabled");
        for number in automata {
            self.enable_automaton(process, number, has_run)?;
        }
        Ok(())
    }

    /// After a checkpoint has been restored, makes the same properties enabled and disabled as when it was `saved`. An
    /// automaton that was loaded after the checkpoint is missing from the restored process, so it starts again from
    /// there.
    pub fn restore_selection(&mut self, process: &mut Process, saved: &Selection, has_run: bool) -> Result<()> {
        let newer = process.instrumented()?.engine.monitors().len()..self.properties.automata.len();
        let Selection { disabled, latecomers } = &mut self.properties.selection;
        disabled.retain(|number| newer.contains(number));
        disabled.extend(&saved.disabled);
        *latecomers = saved.latecomers.iter().copied().chain(newer.clone()).collect();
        // A program that is exiting has no more events, so there is no need to enable, disable or restart any property
        // in it.
        if process.space.end != SpaceEnd::NotYet {
            return Ok(());
        }
        for number in newer {
            self.prepare_change(process)?;
            if !self.properties.selection.disabled.contains(&number)
                && let Err(error) = self.enable_automaton(process, number, has_run)
            {
                self.give_up(process, Loss { check: CheckId::Automaton(number), why: format!("{error:#}") });
            }
        }
        Ok(())
    }

    /// Readies a halted process for a property to be loaded, enabled or disabled. Fails during a recording, an exit or
    /// a fork, where the set of properties cannot change.
    fn prepare_change(&mut self, process: &mut Process) -> Result<()> {
        ensure!(!self.settings.is_recorded, "a recording has the same properties throughout; run without --record");
        ensure!(process.space.end == SpaceEnd::NotYet && process.choose_worker(), "the program is exiting");
        ensure!(process.schedule.fork.is_none(), "a thread is in the middle of a fork; step past it first");
        // If a checkpoint has been restored, the process lacks the automata that were loaded after it was taken. Add
        // those, as disabled.
        let Instrumentation { engine, machine, given_up, probes, .. } = process.instrumented()?;
        for (number, automaton) in self.properties.automata.iter().enumerate().skip(engine.monitors().len()) {
            engine.add_monitor(machine, automaton.clone(), true)?;
            given_up.insert(number);
            probes.resize(number + 1);
        }
        Ok(())
    }

    /// Readies a halted process for the property `name` to be enabled or disabled, and returns the numbers of that
    /// property's automata.
    fn prepare_change_of(&mut self, process: &mut Process, name: &str) -> Result<Vec<usize>> {
        self.prepare_change(process)?;
        let automaton_of = |check| match check {
            CheckId::Automaton(number) => Ok(number),
            CheckId::Choreography => {
                bail!("`{name}` follows each goroutine from its start, so it stays on for the whole run")
            }
        };
        self.reporter.require(name)?.into_iter().map(automaton_of).collect()
    }

    fn add_automaton(&mut self, process: &mut Process, number: usize, has_run: bool) -> Result<()> {
        let automaton = self.properties.automata[number].clone();
        if self.settings.is_viewed {
            automaton.count_arrows();
        }
        let Instrumentation { engine, machine, .. } = process.instrumented()?;
        engine.add_monitor(machine, automaton, has_run)?;
        self.find_events_now(process, number)
    }

    fn enable_automaton(&mut self, process: &mut Process, number: usize, has_run: bool) -> Result<()> {
        self.restart(process, number, has_run)?;
        process.instrumented()?.given_up.remove(&number);
        if let Err(error) = self.find_events_now(process, number) {
            process.instrumented()?.given_up.insert(number);
            return Err(error);
        }
        self.properties.selection.disabled.remove(&number);
        if !has_run {
            self.properties.selection.latecomers.remove(&number);
        }
        self.arm(process)
    }

    /// Finds the addresses at which the events of the automaton `number` happen in a process. Does nothing if the
    /// libraries that the program starts with have yet to be loaded.
    fn find_events_now(&mut self, process: &mut Process, number: usize) -> Result<()> {
        if !process.instrumented()?.sites.is_ready {
            return Ok(());
        }
        // Looking for the events may make the program call an IFUNC resolver, which must not run into the debugger's
        // breakpoints.
        process.space.lift_breakpoints();
        let found = self.find_events_of(process, number, true, true);
        process.space.plant_breakpoints();
        found
    }

    /// Resets an automaton in one process, by dropping all its instances (the states that it keeps for each monitored
    /// object). The number of events that it has seen is kept for the verdict.
    fn restart(&mut self, process: &mut Process, number: usize, has_run: bool) -> Result<()> {
        process.flush_output();
        let Instrumentation { engine, machine, .. } = process.instrumented()?;
        let events = engine.monitors()[number].share_of_events(machine);
        engine.restart_monitor(machine, number, has_run)?;
        self.reporter.add_events(CheckId::Automaton(number), events);
        Ok(())
    }
}
