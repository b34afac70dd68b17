//! The search for a property's events in the modules of a process.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use anyhow::Result;

use crate::base::address::Address;
use crate::base::diagnostic::one_line_message;
use crate::check::bind::libraries::Libraries;
use crate::check::bind::program::{LoadedModule, bind_site};
use crate::check::inlined::with_inlined_returns;
use crate::check::sites::{is_unused, merged_with_another, obstacle, sites_of, stale_read};
use crate::lang::ir::wildcard::Precedence;
use crate::lang::ir::{self, Property, Trigger};
use crate::live::instrument::{Binding, Instrumentation, ProbeSite};
use crate::live::remote::{Modules, Remote};
use crate::target::symbols::{ModuleCache, Site, SiteKind, SourceOrder};

/// The event declarations of all those transitions of a `property` that fire on `trigger`, such as the call of one
/// function.
pub fn events_on<'a>(property: &'a Property, trigger: &'a Trigger) -> impl Iterator<Item = &'a ir::EventDeclaration> {
    let transitions = property.states.iter().flat_map(|state| &state.transitions);
    transitions.map(|transition| &transition.event).filter(move |event| event.trigger == *trigger)
}

/// What is needed to find where one automaton's events, such as calls and returns, happen in the executable and
/// libraries of one process.
pub struct Search<'a> {
    pub automaton: usize,
    pub property: &'a Property,
    pub instrumentation: &'a mut Instrumentation,
    pub remote: &'a Remote,
    pub modules: &'a Modules,
    pub libraries: &'a Libraries<'a>,
    pub cache: &'a mut ModuleCache,
    /// Whether the loader has relocated every module, so that the resolvers of their indirect functions can be called.
    pub is_relocated: bool,
    /// For the address of each function that has been found, the first name in the property that led to it. A function
    /// with aliases then gives one event for each call, and not one for each name.
    pub first_names: HashMap<Address, ir::Function>,
    pub precedence: &'a Precedence<'a>,
    /// The triggers that have taken each call so far. Calls that were inlined at one address differ in their order.
    pub takers: HashMap<(Address, Option<SourceOrder>), Vec<Trigger>>,
}

pub enum Found {
    Nowhere,
    Somewhere,
    /// The function or line exists, but the names that the property uses there, such as parameters, resolve in none of
    /// its copies. The error is `None` if an earlier search has returned it already.
    Mismatch(Option<anyhow::Error>, Definer),
}

/// Whether a function was found in the executable or in a library. The variants go from the most to the least likely to
/// be the function that a property means by that name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Definer {
    Executable,
    /// A library that exports the function.
    Exporter,
    /// A library that keeps the function to itself.
    Library,
}

impl Search<'_> {
    /// Finds the addresses in the code at which a `trigger`, such as a call, happens. At those that are new, resolves
    /// the property's names to registers and memory.
    pub(super) fn find_sites(&mut self, trigger: &Trigger) -> Result<Found> {
        let Some(event) = events_on(self.property, trigger).next() else { return Ok(Found::Nowhere) };
        let definitions = sites_of(self.cache, self.libraries, self.property, event)?;
        let key = (self.automaton, trigger.clone());
        let mut known = self.instrumentation.sites.found.remove(&key).unwrap_or_default();
        let mut current = BTreeMap::new();
        let mut errors = Vec::new();
        for (loaded, definition) in &definitions {
            let mut own = Vec::new();
            for site in &definition.sites {
                if self.is_first_name(trigger, loaded, site) && self.take(trigger, loaded, site)? {
                    own.push(site);
                }
            }
            let mut sites = match known.remove(&loaded.span().start) {
                Some(sites) => sites,
                None => {
                    let own = with_inlined_returns(self.cache, self.libraries, self.property, trigger, loaded, own)?;
                    own.iter().map(|site| self.bind(trigger, loaded, site, &mut errors)).collect::<Result<_>>()?
                }
            };
            if let Some(why) = merged_with_another(trigger, definition) {
                for site in &mut sites {
                    site.binding = Binding::Unchecked(why.clone());
                }
            }
            current.insert(loaded.span().start, sites);
        }
        // It is enough that the property's names resolve in one overload or inlined copy, since the others may never
        // run. If they resolve in none, the property has a mistake.
        let mut bindings = current.values().flatten().map(|site| &site.binding).peekable();
        let fits = bindings.peek().is_none() || bindings.any(|binding| !matches!(binding, Binding::Mismatch(_)));
        self.instrumentation.sites.found.insert(key, current);
        Ok(match definitions.first() {
            None => Found::Nowhere,
            Some(_) if fits => Found::Somewhere,
            Some((loaded, _)) if self.is_namesake_in_system(trigger, loaded) => Found::Nowhere,
            Some((loaded, definition)) => {
                let definer = match self.modules.loaded.first() {
                    Some(executable) if Rc::ptr_eq(&executable.module, &loaded.module) => Definer::Executable,
                    _ if definition.exported => Definer::Exporter,
                    _ => Definer::Library,
                };
                Found::Mismatch(errors.into_iter().next(), definer)
            }
        })
    }

    /// Whether the function that `trigger` names, found in the system library `loaded`, is probably unrelated to the
    /// one that the property means, and only has the same name.
    fn is_namesake_in_system(&self, trigger: &Trigger, loaded: &LoadedModule) -> bool {
        let unqualified = trigger.function().filter(|function| function.library.is_none());
        unqualified.is_some_and(|function| is_unused(self.libraries.modules, loaded, &function.name))
    }

    /// In a property that starts with `use exports`, a function with aliases is probed only under the first name that
    /// the property uses, so that one call is one event. Names with wildcards that overlap are left to [`Search::take`].
    fn is_first_name(&mut self, trigger: &Trigger, loaded: &LoadedModule, site: &Site) -> bool {
        match trigger.function() {
            Some(function) if self.property.linkage.uses_exports && site.kind != SiteKind::Inlined => {
                let first = self.first_names.entry(loaded.at(site.address)).or_insert_with(|| function.clone());
                first == function || first.intersection(function).is_some()
            }
            _ => true,
        }
    }

    /// Gives the call at `site` to `trigger`, and returns `true`, unless a trigger that has it already preempts that.
    fn take(&mut self, trigger: &Trigger, loaded: &LoadedModule, site: &Site) -> Result<bool> {
        if trigger.function().is_none() {
            return Ok(true);
        }
        let (in_file, order) = site.identity();
        let mut address = loaded.at(in_file);
        // Two indirect functions can choose one implementation, as `memcpy` and `memmove` do.
        if site.kind == SiteKind::Resolver {
            address = self.ifunc_choice(address)?.unwrap_or(address);
        }
        let takers = self.takers.entry((address, order)).or_default();
        let is_free = !takers.iter().any(|taker| self.precedence.preempts(taker, trigger));
        if is_free {
            takers.push(trigger.clone());
        }
        Ok(is_free)
    }

    /// Resolves the names that the property uses, such as parameters, at one `site`, an address where the `trigger`
    /// happens. If they do not resolve there, the reason is added to `errors`.
    fn bind(
        &mut self,
        trigger: &Trigger,
        loaded: &LoadedModule,
        site: &Site,
        errors: &mut Vec<anyhow::Error>,
    ) -> Result<ProbeSite> {
        let address = loaded.at(site.address);
        let modules = self.modules;
        if site.kind == SiteKind::Resolver
            && let Some(chosen) = self.ifunc_choice(address)?
            && let Some(home) = modules.at(chosen)
        {
            let site = Site { kind: SiteKind::Entry, ..home.module.site_at(home.in_file(chosen))? };
            return self.bind(trigger, home, &site, errors);
        }
        let engine = &mut self.instrumentation.engine;
        let binding = match (site.kind, obstacle(trigger, site).or_else(|| self.libraries.obstacle())) {
            (SiteKind::Resolver, _) => Binding::UnresolvedIfunc,
            (_, Some(why)) => Binding::Unchecked(why),
            _ => match bind_site(self.property, trigger, self.libraries, loaded, site, engine.has_record_ring()) {
                Ok(event) => match stale_read(site, &event) {
                    Some(why) => Binding::Unchecked(why),
                    None => Binding::Event(engine.add_event(self.automaton, event)),
                },
                Err(error) => {
                    let program = modules.loaded.first().unwrap_or(loaded).module.path().display();
                    let why = format!("{}, in {program}", one_line_message(&error));
                    errors.push(error);
                    Binding::Mismatch(why)
                }
            },
        };
        Ok(ProbeSite {
            address,
            order: site.order,
            loops_from: site.loops_from.iter().map(|range| loaded.range(range.clone())).collect(),
            convention: site.convention,
            prologue_end: site.prologue_end.map(|end| loaded.at(end)),
            function: site.function.clone(),
            semaphore: site.static_probe.as_ref().and_then(|probe| Some(loaded.at(probe.semaphore?))),
            return_probes: site.return_probes.iter().map(|probe| probe.in_process(loaded.bias)).collect(),
            depth: site.nesting.len(),
            binding,
        })
    }

    /// The implementation that an indirect function's `resolver` chooses, if that is known or can be asked now.
    fn ifunc_choice(&mut self, resolver: Address) -> Result<Option<Address>> {
        let choices = &mut self.instrumentation.sites.ifunc_choices;
        if self.is_relocated && !choices.contains_key(&resolver) {
            choices.insert(resolver, Address::new(self.remote.call(resolver)?));
        }
        Ok(choices.get(&resolver).copied())
    }
}
