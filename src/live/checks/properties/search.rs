//! Looks for the properties' events in a process, and says what is missing or does not fit.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::Result;

use super::Properties;
use super::absent::{has_similar_name, may_bring_in_code, warn_early};
use crate::base::report::Verdict;
use crate::check::bind::libraries::Libraries;
use crate::check::bind::time::timeouts;
use crate::check::sites::{hidden_system_call, hides_its_functions, not_found_warning};
use crate::engine::Automaton;
use crate::lang::ir::Trigger;
use crate::lang::ir::wildcard::Precedence;
use crate::live::checks::verdicts::Reporter;
use crate::live::instrument::{CheckId, Space};
use crate::live::sources::{self, Definer, Found, Search};
use crate::output::report;
use crate::target::symbols::ModuleCache;

/// The problems that came up in looking for one automaton's events in one process: events that the program lacks, and
/// functions in which the property's names could not be resolved.
pub struct SearchResults {
    number: usize,
    automaton: Rc<Automaton>,
    missing: Vec<Trigger>,
    mismatches: Vec<(anyhow::Error, Definer)>,
    /// The reasons why a system call could be missed.
    doubts: Vec<String>,
    /// What the property says that it does not check in such a process.
    caveats: Vec<String>,
    /// Whether the search is part of an attach, which warns of missing events once it has seen all its processes.
    is_attaching: bool,
}

impl Properties {
    /// Finds the addresses of all automata's events in a process that is not attached to yet, so that their checks can
    /// be compiled ahead. This neither calls into the program nor notes which events are missing.
    pub fn find_events_quietly(&self, space: &mut Space, cache: &mut ModuleCache) -> Result<()> {
        for number in 0..self.automata.len() {
            search(space, cache, number, &self.automata[number], false, |_| true, &mut |_, _| {})?;
        }
        Ok(())
    }

    /// Finds the addresses at which the events of the automaton `number` happen, in the executable and libraries of a
    /// process.
    pub fn find_events(
        &mut self,
        space: &mut Space,
        cache: &mut ModuleCache,
        number: usize,
        is_relocated: bool,
    ) -> Result<SearchResults> {
        let automaton = self.automata[number].clone();
        self.searched.add(&space.modules.loaded);
        let results = search(space, cache, number, &automaton, is_relocated, |_| true, &mut |trigger, is_found| {
            *self.is_found.entry((number, trigger.clone())).or_default() |= is_found;
        })?;
        Ok(SearchResults { is_attaching: self.is_attaching, ..results })
    }

    /// Finds the system calls of the automaton `number` in a process whose libraries are still being loaded. A name that
    /// does not resolve is no mistake yet.
    pub fn find_system_calls(
        &mut self,
        space: &mut Space,
        cache: &mut ModuleCache,
        number: usize,
        reporter: &mut Reporter,
    ) -> Result<()> {
        let is_wanted = |trigger: &Trigger| trigger.system_call().is_some();
        let results =
            search(space, cache, number, &self.automata[number], false, is_wanted, &mut |trigger, is_found| {
                *self.is_found.entry((number, trigger.clone())).or_default() |= is_found;
            })?;
        results.report_doubts(reporter);
        Ok(())
    }
}

/// Looks in a process for each trigger of an automaton that `is_wanted`, such as a call or a write to a variable. The
/// callback `note` gets each trigger that is looked for, with whether it has been found.
fn search(
    space: &mut Space,
    cache: &mut ModuleCache,
    number: usize,
    automaton: &Rc<Automaton>,
    is_relocated: bool,
    is_wanted: fn(&Trigger) -> bool,
    note: &mut dyn FnMut(&Trigger, bool),
) -> Result<SearchResults> {
    let mut results = SearchResults {
        number,
        automaton: automaton.clone(),
        missing: Vec::new(),
        mismatches: Vec::new(),
        doubts: Vec::new(),
        caveats: Vec::new(),
        is_attaching: false,
    };
    let Some(instrumentation) = space.instrumentation.as_mut().filter(|it| !it.given_up.contains(&number)) else {
        return Ok(results);
    };
    if automaton.watches_system_calls() {
        let (mappings, ours) = (space.remote.memory.maps()?, instrumentation.regions());
        results.doubts = instrumentation.sites.system_calls.survey(&space.modules, &mappings, &ours);
        results.doubts.extend(automaton.triggers().into_iter().filter_map(hidden_system_call));
    }
    let in_order = space.modules.in_lookup_order(&space.remote);
    let libraries = &Libraries::new(&automaton.property.linkage, &in_order);
    results.caveats = libraries.caveats();
    let precedence = &Precedence::of(&automaton.property);
    let mut search = Search {
        automaton: number,
        property: &automaton.property,
        instrumentation,
        remote: &space.remote,
        modules: &space.modules,
        libraries,
        cache,
        is_relocated,
        first_names: HashMap::new(),
        precedence,
        takers: HashMap::new(),
    };
    sources::context::prepare_handler_search(&mut search)?;
    for call in &automaton.enclosing_calls {
        let is_found = sources::context::find_enclosing(&mut search, call)? || libraries.is_linked_statically();
        note(&call.trigger, is_found);
        results.missing.extend((!is_found).then(|| call.trigger.clone()));
    }
    for trigger in precedence.triggers().filter(|trigger| is_wanted(trigger)) {
        note(trigger, false);
        match sources::resolve(&mut search, trigger)? {
            Found::Somewhere => note(trigger, true),
            // A function that is absent from a statically linked program counts as found, because the linker leaves out
            // the library functions that are never called.
            Found::Nowhere if trigger.function().is_some() && libraries.is_linked_statically() => note(trigger, true),
            Found::Nowhere => results.missing.push(trigger.clone()),
            Found::Mismatch(Some(error), definer) => results.mismatches.push((error, definer)),
            Found::Mismatch(None, _) => {}
        }
    }
    for timeout in timeouts(&automaton.property) {
        sources::resolve(&mut search, timeout)?;
    }
    Ok(results)
}

impl SearchResults {
    fn report_doubts(&self, reporter: &mut Reporter) {
        for why in &self.doubts {
            reporter.qualify(CheckId::Automaton(self.number), Verdict::Inconclusive, why.clone());
        }
    }

    /// Tells the user about events that were not found or whose names did not resolve, where that matters. With
    /// `is_strict`, a mistake in the property is returned as an error, and a missing event gets a warning if it is
    /// unlikely to turn up later. Any other gets one at the end of the run, if no process has had it.
    pub fn report(self, space: &Space, reporter: &mut Reporter, is_strict: bool) -> Result<()> {
        self.report_doubts(reporter);
        for caveat in &self.caveats {
            reporter.qualify_quietly(CheckId::Automaton(self.number), Verdict::Satisfied, caveat.clone());
        }
        let property = &self.automaton.property;
        let modules = &space.modules.loaded;
        let required = |trigger| self.automaton.requirement(trigger);
        // Take this for the program that the property was written for only if it has all the property's required
        // events. A wrapper, such as a shell that starts the real program, lacks some, and may have unrelated functions
        // with the names of others.
        let is_meant_program = self.missing.iter().all(|trigger| required(trigger).is_none());
        if self.missing.iter().any(|trigger| trigger.function().is_some()) && hides_its_functions(modules) {
            let program = modules[0].module.path().display();
            let why = format!("{program} is linked statically and stripped, so its functions cannot be found");
            reporter.qualify(CheckId::Automaton(self.number), Verdict::Inconclusive, why);
        }
        let is_for_executable = self.has_event_in_executable(space);
        for (error, definer) in self.mismatches {
            let is_mistake =
                definer == Definer::Executable || is_strict && is_meant_program && definer == Definer::Exporter;
            if is_mistake && is_strict {
                return Err(error);
            }
            if is_mistake || is_strict && is_meant_program {
                reporter.show_error_once(&error);
            }
        }
        if is_strict && !self.is_attaching && !report::is_quiet() {
            // A strict search after the first comes from the debugger, whose user is waiting for the answer.
            let is_asked_for = space.instrumentation.as_ref().is_some_and(|it| it.sites.is_ready);
            for event in self.missing.iter().filter_map(required) {
                if is_asked_for || !may_bring_in_code(modules) || is_for_executable && has_similar_name(event, modules)
                {
                    warn_early(not_found_warning(property, event, modules), reporter);
                }
            }
        }
        Ok(())
    }

    /// Whether the executable itself has one of the automaton's events, which a wrapper rarely does.
    fn has_event_in_executable(&self, space: &Space) -> bool {
        let Some((instrumentation, executable)) = space.instrumentation.as_ref().zip(space.modules.loaded.first())
        else {
            return false;
        };
        let mut sites = instrumentation.sites.all();
        sites.any(|(number, _, site)| number == self.number && executable.span().contains(&site.address))
    }
}
