//! Finds the sites of the properties' events in a process, again whenever its libraries change.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;

use super::modules::Modules;
use super::space::{Checks, Space, SpaceId};
use super::{Agent, host::Host};
use crate::base::diagnostic::{Diagnostic, gist};
use crate::base::report::Verdict;
use crate::check::bind::libraries::Libraries;
use crate::check::bind::program::{Loaded, advise, bind_access, bind_site, is_constant};
use crate::check::sites::{
    absence, hides_its_functions, is_unused, merged_with_another, obstacle, sites_of, stale_read,
};
use crate::engine::{Automaton, EventId};
use crate::lang::ir::{self, Property, Trigger};
use crate::output::report;
use crate::target::process::{loader, proc};
use crate::target::symbols::ModuleCache;
use crate::target::symbols::{Convention, Site, SiteKind};

/// A site at its address in the process, and what happens there.
#[derive(Clone)]
pub struct Placement {
    pub address: u64,
    /// See [`Site::order`].
    pub order: (u64, u64),
    pub loops_from: Vec<Range<u64>>,
    pub convention: Convention,
    pub prologue_end: Option<u64>,

    pub function: String,
    pub duty: Duty,
}

#[derive(Clone)]
pub enum Duty {
    Event(EventId),
    /// The event cannot be checked here, for this reason.
    Unchecked(String),
    /// The property's names do not fit this function, which is perhaps not the one that it means.
    Misfit(String),
    /// The site is the resolver of an indirect function, and has not run yet.
    AwaitChoice,
}

#[derive(Clone, Default)]
pub struct Sites {
    /// For each property and trigger, the placements in each module, by where the module starts.
    found: BTreeMap<(usize, Trigger), BTreeMap<u64, Vec<Placement>>>,
    /// The implementation that each resolver has chosen.
    choices: BTreeMap<u64, u64>,
    /// Whether the libraries that the program starts with are there.
    pub is_ready: bool,
}

impl Sites {
    /// Placements at one address come in the order of the source, which is the order in which their steps run.
    pub fn all(&self) -> impl Iterator<Item = (usize, &Trigger, &Placement)> {
        let all = self.found.iter().flat_map(|((property, trigger), modules)| {
            modules.values().flatten().map(move |placement| (*property, trigger, placement))
        });
        let mut all: Vec<_> = all.collect();
        all.sort_by_key(|(_, _, placement)| placement.order);
        all.into_iter()
    }

    pub fn forget(&mut self, span: &Range<u64>) {
        self.found.values_mut().for_each(|modules| _ = modules.remove(&span.start));
        self.choices.retain(|resolver, _| !span.contains(resolver));
    }

    pub fn record_choice(&mut self, resolver: u64, implementation: u64) {
        self.choices.insert(resolver, implementation);
        let awaits =
            |placement: &Placement| placement.address == resolver && matches!(placement.duty, Duty::AwaitChoice);
        self.found.values_mut().for_each(|modules| modules.retain(|_, placements| !placements.iter().any(awaits)));
    }
}

pub fn events_on<'a>(property: &'a Property, trigger: &'a Trigger) -> impl Iterator<Item = &'a ir::EventDeclaration> {
    let transitions = property.states.iter().flat_map(|state| &state.transitions);
    transitions.map(|transition| &transition.event).filter(move |event| event.trigger == *trigger)
}

/// The search for one trigger of one property.
struct Search<'a> {
    number: usize,
    property: &'a Property,
    trigger: &'a Trigger,
    host: &'a Host,
    modules: &'a Modules,
    libraries: &'a Libraries<'a>,
    /// Whether the loader has relocated every module, so that their resolvers can be called.
    is_relocated: bool,
}

enum Found {
    Nowhere,
    Somewhere,
    /// The property's names fit none of the sites. There is an error for those that are new.
    Misfit(Option<anyhow::Error>, Owner),
}

/// Who has a function, from the most to the least likely to be the one that a property means.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Executable,
    Exporter,
    Library,
}

/// For each function that has been found, the first of the property's names that led to it.
type Claims = HashMap<u64, ir::Function>;

impl Search<'_> {
    fn run(&self, checks: &mut Checks, library: &mut ModuleCache, claims: &mut Claims) -> Result<Found> {
        if let Trigger::Write(path) | Trigger::Read(path) = self.trigger {
            return Ok(if self.watch(checks, path)? { Found::Somewhere } else { Found::Nowhere });
        }
        let Some(event) = events_on(self.property, self.trigger).next() else { return Ok(Found::Nowhere) };
        let found = sites_of(library, self.libraries, self.property, event)?;
        let key = (self.number, self.trigger.clone());
        let mut known = checks.sites.found.remove(&key).unwrap_or_default();
        let (mut current, mut errors) = (BTreeMap::new(), Vec::new());
        for (loaded, definition) in &found {
            let sites: Vec<_> = definition.sites.iter().filter(|site| self.claim(claims, loaded, site)).collect();
            let mut placements = match known.remove(&loaded.span().start) {
                Some(placements) => placements,
                None => {
                    sites.iter().map(|site| self.place(checks, loaded, site, &mut errors)).collect::<Result<_>>()?
                }
            };
            if let Some(why) = merged_with_another(self.trigger, definition) {
                placements.iter_mut().for_each(|placement| placement.duty = Duty::Unchecked(why.clone()));
            }
            current.insert(loaded.span().start, placements);
        }
        // An overload or a copy that lacks a name may never run. A name that none of them has is a mistake.
        let mut duties = current.values().flatten().map(|placement| &placement.duty).peekable();
        let fits = duties.peek().is_none() || duties.any(|duty| !matches!(duty, Duty::Misfit(_)));
        checks.sites.found.insert(key, current);
        Ok(match found.first() {
            None => Found::Nowhere,
            Some(_) if fits => Found::Somewhere,
            Some((loaded, _)) if self.is_namesake_in_system(loaded) => Found::Nowhere,
            Some((loaded, definition)) => {
                let owner = match self.modules.loaded.first() {
                    Some(executable) if Rc::ptr_eq(&executable.module, &loaded.module) => Owner::Executable,
                    _ if definition.exported => Owner::Exporter,
                    _ => Owner::Library,
                };
                Found::Misfit(errors.into_iter().next(), owner)
            }
        })
    }

    /// Whether the function that this module has is likely to share only its name with the one that is meant.
    fn is_namesake_in_system(&self, loaded: &Loaded) -> bool {
        let unqualified = self.trigger.function().filter(|function| function.library.is_none());
        unqualified.is_some_and(|function| is_unused(self.libraries.modules, loaded, &function.name))
    }

    /// Whether the site is this trigger's. Under `use exports`, a function with several names goes by the first in the
    /// file, so that one call is one event.
    fn claim(&self, claims: &mut Claims, loaded: &Loaded, site: &Site) -> bool {
        match self.trigger.function() {
            Some(function) if self.property.linkage.uses_exports && site.kind != SiteKind::Inlined => {
                claims.entry(loaded.at(site.address)).or_insert_with(|| function.clone()) == function
            }
            _ => true,
        }
    }

    fn watch(&self, checks: &mut Checks, path: &str) -> Result<bool> {
        let Some(event) = events_on(self.property, self.trigger).next() else { return Ok(false) };
        if checks.watches.has(self.number, self.trigger)
            || is_constant(self.property, event, path, &self.modules.loaded)?
        {
            return Ok(true);
        }
        let Some(watched) = bind_access(self.property, event, path, &self.modules.loaded, checks.engine.has_tape())?
        else {
            return Ok(false);
        };
        let id = checks.engine.add_event(self.number, watched.event);
        checks
            .watches
            .add(id, self.trigger, watched.range)
            .map_err(|why| advise(event, Diagnostic::new(&self.property.source, event.span, why)))?;
        Ok(true)
    }

    fn place(
        &self,
        checks: &mut Checks,
        loaded: &Loaded,
        site: &Site,
        errors: &mut Vec<anyhow::Error>,
    ) -> Result<Placement> {
        let address = loaded.at(site.address);
        if site.kind == SiteKind::Resolver && self.is_relocated && !checks.sites.choices.contains_key(&address) {
            checks.sites.choices.insert(address, self.host.call(address)?);
        }
        let choice = checks.sites.choices.get(&address).filter(|_| site.kind == SiteKind::Resolver);
        if let Some((&chosen, home)) = choice.and_then(|chosen| Some((chosen, self.modules.at(*chosen)?))) {
            let site = Site { kind: SiteKind::Entry, ..home.module.site_at(chosen.wrapping_sub(home.bias))? };
            return self.place(checks, home, &site, errors);
        }
        let duty = match (site.kind, obstacle(self.trigger, site).or_else(|| self.libraries.obstacle())) {
            (SiteKind::Resolver, _) => Duty::AwaitChoice,
            (_, Some(why)) => Duty::Unchecked(why),
            _ => match bind_site(self.property, self.trigger, self.libraries, loaded, site, checks.engine.has_tape()) {
                Ok(event) => match stale_read(site, &event) {
                    Some(why) => Duty::Unchecked(why),
                    None => Duty::Event(checks.engine.add_event(self.number, event)),
                },
                Err(error) => {
                    let program = self.modules.loaded.first().unwrap_or(loaded).module.path().display();
                    let why = format!("{}, in {program}", gist(&error));
                    errors.push(error);
                    Duty::Misfit(why)
                }
            },
        };
        Ok(Placement {
            address,
            order: site.order,
            loops_from: site.loops_from.iter().map(|range| loaded.range(range.clone())).collect(),
            convention: site.convention,
            prologue_end: site.prologue_end.map(|end| loaded.at(end)),
            function: site.function.clone(),

            duty,
        })
    }
}

/// Finds the sites of all events, and neither calls into the program nor says what is missing.
pub fn find_sites(space: &mut Space, automata: &[Rc<Automaton>], library: &mut ModuleCache) -> Result<()> {
    let (Some(checks), host, modules) = (&mut space.checks, &space.host, &space.modules) else { return Ok(()) };
    let in_order = in_lookup_order(host, &modules.loaded);
    for (number, automaton) in automata.iter().enumerate() {
        let (property, mut claims) = (&automaton.property, Claims::new());
        let libraries = &Libraries::new(&property.linkage, &in_order);
        for trigger in automaton.triggers() {
            Search { number, property, trigger, host, modules, libraries, is_relocated: false }.run(
                checks,
                library,
                &mut claims,
            )?;
        }
    }
    Ok(())
}

/// The executable, and then the libraries in the order in which the dynamic linker searches them. Those that are not on
/// its list come last, and a static program has no list.
fn in_lookup_order(host: &Host, modules: &[Loaded]) -> Vec<Loaded> {
    let read_list = || {
        let found = loader::find_rendezvous(&host.memory, &proc::auxv(host.worker.get()).ok()?).ok()?;
        // A loader that is run as a command is the executable, and has no pointer to its own list.
        let own = || modules.first().and_then(|first| Some(first.at(first.module.symbol("_r_debug")?.start)));
        loader::Rendezvous::read(&host.memory, found.or_else(own)?).ok()?.objects(&host.memory).ok()
    };
    let (objects, mut modules) = (read_list().unwrap_or_default(), modules.to_vec());
    if let Some(libraries) = modules.get_mut(1..) {
        libraries.sort_by_cached_key(|loaded| {
            let span = loaded.span();
            objects.iter().position(|object| span.contains(&object.dynamic)).unwrap_or(objects.len())
        });
    }
    modules
}

impl Agent {
    /// Takes in the modules that have come and gone, and finds and probes the events in them.
    pub(super) fn update_modules(&mut self, id: SpaceId, is_relocated: bool) -> Result<()> {
        let Some(space) = self.spaces.get_mut(&id) else { return Ok(()) };
        let gone = space.modules.refresh(&space.host, &mut self.library)?;
        let checks = space.checks()?;
        if gone.is_none() && checks.sites.is_ready {
            return Ok(());
        }
        for span in gone.iter().flatten().map(Loaded::span) {
            checks.sites.forget(&span);
            checks.watches.forget(&span);
            checks.forget_code(&span);
        }
        self.resolve(id, is_relocated)
    }

    pub(super) fn resolve(&mut self, id: SpaceId, is_relocated: bool) -> Result<()> {
        self.take_in_go(id)?;

        for number in 0..self.space(id)?.checks()?.engine.monitors().len() {
            match self.resolve_property(id, number, is_relocated, self.is_starting(id)) {
                Err(error) if !self.is_starting(id) && !crate::target::process::is_gone(&error) => {
                    self.show_once(&error);
                    self.give_up_on(id, number, gist(&error));
                }
                outcome => outcome?,
            }
        }
        for why in self.space(id)?.modules.unreadable.clone() {
            self.qualify_all(Verdict::Inconclusive, format!("a library was not searched for events: {why}"));
        }

        self.space(id)?.checks()?.sites.is_ready = true;
        self.arm(id)?;
        self.has_started = true;
        Ok(())
    }

    /// Whether this is the first look at the program that the user named, where a mistake can still be refused.
    pub(super) fn is_starting(&self, id: SpaceId) -> bool {
        id == SpaceId::default()
            && self.spaces.get(&id).and_then(|space| space.checks.as_ref()).is_none_or(|checks| !checks.sites.is_ready)
    }

    /// With `is_starting`, a mistake in the property is an error, and events that are missing are announced.
    pub(super) fn resolve_property(
        &mut self,
        id: SpaceId,
        number: usize,
        is_relocated: bool,
        is_starting: bool,
    ) -> Result<()> {
        let automaton = self.automata[number].clone();
        let (property, mut missing, mut misfits) = (&automaton.property, Vec::new(), Vec::new());
        let Some(space) = self.spaces.get_mut(&id) else { return Ok(()) };
        let (host, modules, mut claims) = (&space.host, &space.modules, Claims::new());
        let in_order = in_lookup_order(host, &modules.loaded);
        let libraries = &Libraries::new(&property.linkage, &in_order);
        for trigger in automaton.triggers() {
            let Some(checks) = space.checks.as_mut().filter(|checks| !checks.given_up.contains(&number)) else { break };
            let search = Search { number, property, trigger, host, modules, libraries, is_relocated };
            let is_found = self.is_found.entry((number, trigger.clone())).or_default();
            match search.run(checks, &mut self.library, &mut claims)? {
                Found::Somewhere => *is_found = true,
                Found::Nowhere if trigger.function().is_some() && libraries.is_linked_statically() => *is_found = true,
                Found::Nowhere => missing.push(trigger),
                Found::Misfit(error, owner) => misfits.extend(error.map(|error| (error, owner))),
            }
        }
        // A shell or a helper on the way to the real program lacks some of the events, and may have namesakes of others.
        let is_meant = !missing.iter().any(|trigger| events_on(property, trigger).any(|event| !event.optional));
        let lacks_function = missing.iter().any(|trigger| trigger.function().is_some());
        if lacks_function && hides_its_functions(&in_order) {
            let program = in_order[0].module.path().display();
            let why = format!("{program} is linked statically and stripped, so its functions cannot be found");
            self.qualify(number, Verdict::Inconclusive, why);
        }
        for (error, owner) in misfits {
            let is_mistake = owner == Owner::Executable || is_meant && is_starting && owner == Owner::Exporter;
            match (is_mistake, is_starting) {
                (true, true) => return Err(error),
                (true, false) => self.show_once(&error),
                (false, true) if is_meant => self.show_once(&error),
                (false, _) => {}
            }
        }
        // A later process may have the events, and the verdict names those that none had.
        if !is_starting || report::is_quiet() {
            return Ok(());
        }
        missing.into_iter().try_for_each(|trigger| self.announce_missing(id, number, trigger))
    }

    fn show_once(&mut self, error: &anyhow::Error) {
        if self.said.insert(gist(error)) {
            report::show_error(error);
        }
    }

    fn announce_missing(&mut self, id: SpaceId, number: usize, trigger: &Trigger) -> Result<()> {
        let automaton = self.automata[number].clone();
        let Some(event) = events_on(&automaton.property, trigger).find(|event| !event.optional) else { return Ok(()) };
        let modules = self.spaces.get(&id).map_or(&[][..], |space| &space.modules.loaded);
        let warning = absence(&automaton.property, event, modules);
        if self.said.insert(warning.message().to_owned()) {
            report::show_diagnostic(&warning.help("it is looked for again at each dlopen and exec"));
        }
        Ok(())
    }
}
