//! Plans the hooks by which returns are seen: on a function's exits, and on those of all that it ends in by tail calls.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::Result;

use super::Agent;
use super::modules::Modules;
use super::probes::Plan;
use super::resolve::Placement;
use crate::base::report::Verdict;
use crate::engine::EventId;
use crate::lang::ir::Trigger;
use crate::target::probe::{self, Hook};
use crate::target::symbols::{Convention, ExtentKind};

/// The hooks of an entry may run behind an `endbr64`.
const ENDBR64_LENGTH: u64 = 4;

/// The functions that switch to a `ucontext_t`, each with the register that points to it.
const SWITCHES: [(&str, u8); 2] = [("swapcontext", 4), ("setcontext", 5)];

struct Entry {
    convention: Convention,
    loops_from: Option<Vec<Range<u64>>>,
    events: Vec<EventId>,
}

#[derive(Default)]
pub struct Returns {
    entries: BTreeMap<u64, Entry>,
    /// The properties that have events at returns.
    users: BTreeSet<usize>,
    /// Addresses that an open call can be at, whose functions have yet to be looked at.
    open: Vec<(u64, Convention)>,
    /// The loader's functions for lazy binding.
    resolvers: BTreeSet<u64>,
    /// Exits, with the function that an indirect jump may also stay in.
    returns: Vec<(u64, Convention)>,
    jumps: Vec<(u64, Convention, Option<Range<u64>>)>,
}

impl Returns {
    pub fn add(&mut self, site: &Placement, event: EventId) {
        let entry =
            Entry { convention: site.convention, loops_from: Some(site.loops_from.clone()), events: Vec::new() };
        self.entries.entry(site.address).or_insert(entry).events.push(event);
        self.users.insert(event.monitor);
        self.open.push((site.address, site.convention));
    }

    pub fn plan(mut self, plan: &mut Plan) -> Result<()> {
        if self.users.is_empty() {
            return Ok(());
        }
        for (address, convention) in plan.checks.probes.followed.clone() {
            self.go_to(plan, address, convention)?;
        }
        let mut seen = BTreeSet::new();
        while let Some((address, convention)) = self.open.pop() {
            match plan.body(address) {
                Ok(body) if seen.insert(body.address) => self.find_exits(plan, &body, convention)?,
                Ok(_) => {}
                Err(error) => plan.lose(&self.users, error.context("a call's return cannot be followed"))?,
            }
        }
        for (&address, entry) in &self.entries {
            let step = plan.checks.engine.entry_step(&plan.checks.venue, entry.convention, &entry.events)?;
            let whole = |body: std::rc::Rc<probe::Body>| body.address..body.address + body.length as u64;
            let loops_from =
                entry.loops_from.clone().unwrap_or_else(|| plan.body(address).map(whole).into_iter().collect());
            if entry.events.is_empty() {
                plan.checks.probes.purposes.insert(address, "the callee of a tail call");
            }
            if !self.jumps.is_empty() {
                plan.checks.probes.flights.extend([(address, false), (address + ENDBR64_LENGTH, false)]);
            }
            plan.add(Hook { address, step, loops_from }, &self.users)?;
        }
        for &(address, convention) in &self.returns {
            let step = plan.checks.engine.return_step(&plan.checks.venue, convention)?;
            plan.checks.probes.purposes.insert(address, "a return");
            plan.add(Hook { address, step, loops_from: Vec::new() }, &self.users)?;
        }
        for (address, convention, within) in self.jumps {
            let is_loaders = within.as_ref().is_some_and(|function| self.resolvers.contains(&function.start));
            let step = plan.checks.engine.jump_step(&plan.checks.venue, convention, within, is_loaders)?;
            plan.checks.probes.purposes.insert(address, "a tail call");
            plan.checks.probes.flights.insert((address, true));
            plan.add(Hook { address, step, loops_from: Vec::new() }, &self.users)?;
        }
        plan_switches(plan)
    }

    fn find_exits(&mut self, plan: &mut Plan, body: &probe::Body, convention: Convention) -> Result<()> {
        let exits = probe::exits(body);
        if exits.has_retpoline {
            plan.lose(&self.users, anyhow::anyhow!("a call's return cannot be followed through a retpoline"))?;
        }
        self.returns.extend(exits.returns.into_iter().map(|address| (address, convention)));
        if let Some(loops) = self.entries.get(&body.address).and_then(|entry| entry.loops_from.as_ref()) {
            let calls_itself =
                |&(from, to): &(u64, u64)| to == body.address && !loops.iter().any(|it| it.contains(&from));
            let calls = probe::branches(body).into_iter().filter(calls_itself);
            self.jumps.extend(calls.map(|(address, _)| (address, convention, None)));
        }
        for (address, destination) in exits.jumps {
            let may_be_tail_call =
                plan.modules.at(address).and_then(|home| home.module.frame_is_empty(address.wrapping_sub(home.bias)))
                    != Some(false);
            match destination {
                None if may_be_tail_call => {
                    self.jumps.push((address, convention, Some(body.address..body.address + body.length as u64)))
                }
                None => {}
                // The entry's hooks do not run, so the call's record stays as it is.
                Some(destination) if plan.is_retry(address) => self.open.push((destination, convention)),
                // Padding behind a call that never returns looks like a way off the end.
                Some(destination) if destination == body.address + body.length as u64 && !may_be_tail_call => {}
                Some(destination) if may_be_tail_call && is_entry(plan, destination) => {
                    self.jumps.push((address, convention, None));
                    self.go_to(plan, destination, convention)?;
                }
                Some(destination) => self.open.push((destination, convention)),
            }
        }
        Ok(())
    }

    /// Takes in the destination of a tail call.
    fn go_to(&mut self, plan: &Plan, address: u64, convention: Convention) -> Result<()> {
        let home = plan.modules.at(address);
        if let Some(home) = home.filter(|_| is_lazy_binding(plan.modules, address)) {
            // The loader finds the function, and ends in a jump to it with the stack as the call left it.
            let resolver =
                home.module.plt_resolver_slot().map(|slot| plan.host.memory.read_u64(home.at(slot))).transpose()?;
            self.resolvers.extend(resolver);
            self.open.extend(resolver.map(|resolver| (resolver, convention)));
            return Ok(());
        }
        if is_entry(plan, address) {
            self.entries.entry(address).or_insert(Entry { convention, loops_from: None, events: Vec::new() });
        }
        self.open.push((address, convention));
        Ok(())
    }
}

/// Coroutines that share a stack may differ in nothing but their context.
fn plan_switches(plan: &mut Plan) -> Result<()> {
    let modules = &plan.modules.loaded;
    for (name, register) in SWITCHES {
        let is_imported = modules.iter().any(|loaded| loaded.module.imports(name));
        // Every C library has them, but a static executable only if it uses them.
        for loaded in modules.iter().take(if is_imported { modules.len() } else { 1 }) {
            let Some(address) = loaded.module.symbol(name).map(|range| loaded.at(range.start)) else { continue };
            let step = plan.checks.engine.switch_step(&plan.checks.venue, register)?;
            plan.checks.probes.purposes.insert(address, "a switch of context");
            plan.add(Hook { address, step, loops_from: Vec::new() }, &BTreeSet::new())?;
        }
    }
    Ok(())
}

impl Agent {
    /// A return may have been given the parameters of another call.
    pub(super) fn doubt_returns(&mut self) {
        for (property, automaton) in self.automata.clone().into_iter().enumerate() {
            if automaton.triggers().into_iter().any(|trigger| matches!(trigger, Trigger::Return(_))) {
                let why = "coroutines that share a stack made calls whose returns cannot be told apart";
                self.qualify(property, Verdict::Inconclusive, why.into());
            }
        }
    }
}

/// What kind of code an address is in, and where that starts.
fn kind_at(modules: &Modules, address: u64) -> Option<(ExtentKind, u64)> {
    let home = modules.at(address)?;
    home.module.extent(address.wrapping_sub(home.bias)).map(|extent| (extent.kind, home.at(extent.range.start)))
}

pub fn is_lazy_binding(modules: &Modules, address: u64) -> bool {
    kind_at(modules, address).is_some_and(|(kind, _)| kind == ExtentKind::LazyBinding)
}

fn is_entry(plan: &Plan, address: u64) -> bool {
    kind_at(plan.modules, address)
        .is_some_and(|(kind, start)| start == address && matches!(kind, ExtentKind::Function | ExtentKind::Stub))
}
