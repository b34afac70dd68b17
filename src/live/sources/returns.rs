//! The return of a function. It needs hooks at the function's entry and exits, and at those of every function that it
//! ends in by a tail call. Inlined calls are left to `inlined_returns`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Result, anyhow};

use super::inlined_returns::InlinedReturns;
use super::{EventSource, Found, Search};
use crate::base::address::Address;
use crate::engine::EventId;
use crate::lang::ir::Trigger;
use crate::live::instrument::{CheckId, Instrumentation, Plan, ProbeSite, range_of};
use crate::live::remote::Modules;
use crate::target::arch::BRANCH_MARKER_LENGTH;
use crate::target::arch::register::SYSTEM_V_ARGUMENTS;
use crate::target::probe::{self, Body, Hook};
use crate::target::symbols::{Convention, ExtentKind};

/// The functions that switch to a `ucontext_t`, each with the register that points to the new context.
const CONTEXT_SWITCHES: [(&str, u8); 2] =
    [("swapcontext", SYSTEM_V_ARGUMENTS[1]), ("setcontext", SYSTEM_V_ARGUMENTS[0])];

/// The entry point of a function whose returns are probed. It gets a probe too, which records each call so that a
/// return can be matched to it.
struct Entry {
    convention: Convention,
    /// The address ranges from which a jump back to the entry repeats a loop, and is no new call. It is `None` for a
    /// function that no property names, and that is probed only because tail calls lead to it.
    loops_from: Option<Vec<Range<Address>>>,
    /// The events that happen when a call of the function returns.
    events: Vec<EventId>,
}

/// A jump that may be a tail call.
struct Jump {
    address: Address,
    convention: Convention,
    /// For an indirect jump, the function around it. The jump is no tail call when it stays in there.
    within: Option<Range<Address>>,
}

#[derive(Default)]
pub struct Returns {
    entries: BTreeMap<Address, Entry>,
    /// The automata that have function-return events. All of them miss events if some return cannot be probed.
    users: BTreeSet<CheckId>,
    /// The work list of the search for the instructions by which a probed call can return. It has addresses that the
    /// call can reach, as by a tail call, in functions that have yet to be scanned.
    reachable: Vec<(Address, Convention)>,
    /// The addresses of the loader's functions for lazy binding.
    lazy_binders: BTreeSet<Address>,
    /// The `ret` instructions that have been found.
    returns: Vec<(Address, Convention)>,
    jumps: Vec<Jump>,
    inlined: InlinedReturns,
}

impl EventSource for Returns {
    fn handles(&self, trigger: &Trigger) -> bool {
        matches!(trigger, Trigger::Return(_))
    }

    fn resolve(&self, search: &mut Search, trigger: &Trigger) -> Result<Found> {
        search.find_sites(trigger)
    }

    fn arm_site(&mut self, plan: &mut Plan, site: &ProbeSite, event: EventId) -> Result<()> {
        if !site.return_probes.is_empty() {
            return self.inlined.arm_site(plan, site, event);
        }
        let entry =
            Entry { convention: site.convention, loops_from: Some(site.loops_from.clone()), events: Vec::new() };
        self.entries.entry(site.address).or_insert(entry).events.push(event);
        self.users.insert(CheckId::Automaton(event.monitor));
        self.reachable.push((site.address, site.convention));
        Ok(())
    }

    fn finish(&mut self, plan: &mut Plan) -> Result<()> {
        self.inlined.finish(plan)?;
        for (caller, user) in std::mem::take(&mut self.inlined.tail_callers) {
            self.users.insert(user);
            self.add_tail_callee(plan, caller, Convention::SystemV)?;
        }
        if self.users.is_empty() {
            return Ok(());
        }
        for (address, convention) in plan.instrumentation.probes.tail_callees.clone() {
            self.add_tail_callee(plan, address, convention)?;
        }
        let mut seen = BTreeSet::new();
        while let Some((address, convention)) = self.reachable.pop() {
            match plan.body(address) {
                Ok(body) if seen.insert(body.address) => self.find_exits(plan, &body, convention)?,
                Ok(_) => {}
                Err(error) => plan.lose(&self.users, error.context("a call's return cannot be followed"))?,
            }
        }
        // Add the probes on function entries before those on `ret` instructions. A probe on a `ret` must save the
        // registers that the return events need, and those are known only once the entry probes have been generated.
        self.hook_entries(plan)?;
        self.hook_exits(plan)?;
        hook_context_switches(plan)
    }
}

impl Returns {
    fn find_exits(&mut self, plan: &mut Plan, body: &Body, convention: Convention) -> Result<()> {
        let exits = probe::exits(body);
        let function = range_of(body);
        if exits.has_retpoline {
            plan.lose(&self.users, anyhow!("a call's return cannot be followed through a retpoline"))?;
        }
        self.returns.extend(exits.returns.into_iter().map(|address| (address, convention)));
        if let Some(loops) = self.entries.get(&body.address).and_then(|entry| entry.loops_from.as_ref()) {
            // A jump back to the entry that is not a loop is a tail call of the function to itself.
            for (address, destination) in probe::branches(body) {
                if destination == body.address && !loops.iter().any(|range| range.contains(&address)) {
                    self.jumps.push(Jump { address, convention, within: None });
                }
            }
        }
        for (address, destination) in exits.jumps {
            let frame_is_empty =
                plan.modules.at(address).and_then(|home| home.module.frame_is_empty(home.in_file(address)));
            let may_be_tail_call = frame_is_empty != Some(false);
            match destination {
                None if may_be_tail_call => {
                    self.jumps.push(Jump { address, convention, within: Some(function.clone()) });
                }
                None => {}
                // This jump back to a function's entry, as from a `.cold` part, continues the same call, and skips the
                // probes on the entry. What those saved for the call stays valid, so the jump needs no tail-call probe.
                Some(destination) if plan.is_retry(address) => self.reachable.push((destination, convention)),
                // Not a real exit: after a call that never returns, padding can make the code seem to run off the end
                // of the function.
                Some(destination) if destination == function.end && !may_be_tail_call => {}
                Some(destination) if may_be_tail_call && is_entry(plan.modules, destination) => {
                    self.jumps.push(Jump { address, convention, within: None });
                    self.add_tail_callee(plan, destination, convention)?;
                }
                Some(destination) => self.reachable.push((destination, convention)),
            }
        }
        Ok(())
    }

    /// Adds the destination of a tail call to the functions whose exits are probed.
    fn add_tail_callee(&mut self, plan: &Plan, address: Address, convention: Convention) -> Result<()> {
        if plan.modules.is_lazy_binding(address) {
            // The tail call goes to a PLT entry that is not bound yet. The dynamic loader's resolver finds the function
            // and jumps to it, with the stack as the call left it, so that jump is followed too.
            if let Some(home) = plan.modules.at(address)
                && let Some(slot) = home.module.plt_resolver_slot()
            {
                let binder = plan.remote.memory.read_pointer(home.at(slot))?;
                self.lazy_binders.insert(binder);
                self.reachable.push((binder, convention));
            }
            return Ok(());
        }
        if is_entry(plan.modules, address) {
            self.entries.entry(address).or_insert(Entry { convention, loops_from: None, events: Vec::new() });
        }
        self.reachable.push((address, convention));
        Ok(())
    }

    fn hook_entries(&self, plan: &mut Plan) -> Result<()> {
        for (&address, entry) in &self.entries {
            let Instrumentation { engine, machine, probes, .. } = &mut *plan.instrumentation;
            let step = engine.entry_step(machine, entry.convention, &entry.events)?;
            if !self.jumps.is_empty() {
                // A thread at this entry may be in the middle of a tail call until the entry's probe has run. If the
                // function starts with `endbr64`, that probe runs just after it, so both addresses are listed.
                probes.within_tail_calls.extend([(address, false), (address + BRANCH_MARKER_LENGTH, false)]);
            }
            if entry.events.is_empty() {
                plan.explain(address, "the callee of a tail call");
            }
            let loops_from = entry.loops_from.clone().unwrap_or_else(|| plan.whole_function(address));
            plan.add(Hook { address, step, loops_from }, &self.users)?;
        }
        Ok(())
    }

    fn hook_exits(&self, plan: &mut Plan) -> Result<()> {
        for &(address, convention) in &self.returns {
            let step = plan.instrumentation.engine.return_step(&plan.instrumentation.machine, convention)?;
            plan.explain(address, "a return");
            plan.add(Hook { address, step, loops_from: Vec::new() }, &self.users)?;
        }
        for jump in &self.jumps {
            let Instrumentation { engine, machine, probes, .. } = &mut *plan.instrumentation;
            let is_loaders = jump.within.as_ref().is_some_and(|function| self.lazy_binders.contains(&function.start));
            let step =
                engine.jump_step(machine, jump.convention, jump.within.as_ref().map(Address::get_range), is_loaders)?;
            probes.within_tail_calls.insert((jump.address, true));
            plan.explain(jump.address, "a tail call");
            plan.add(Hook { address: jump.address, step, loops_from: Vec::new() }, &self.users)?;
        }
        Ok(())
    }
}

/// Probes `swapcontext` and `setcontext`, to track which coroutine is running. If coroutines share a stack, that may be
/// the only way to tell which call a return belongs to.
fn hook_context_switches(plan: &mut Plan) -> Result<()> {
    let modules = &plan.modules.loaded;
    for (name, register) in CONTEXT_SWITCHES {
        let is_imported = modules.iter().any(|loaded| loaded.module.imports(name));
        // A shared C library always has `swapcontext` and `setcontext`, so they are probed there only if something
        // imports them. Otherwise only the executable is searched, since a static one has them only if it uses them.
        for loaded in modules.iter().take(if is_imported { modules.len() } else { 1 }) {
            let Some(address) = loaded.module.symbol(name).map(|range| loaded.at(range.start)) else { continue };
            let step = plan.instrumentation.engine.switch_step(&plan.instrumentation.machine, register)?;
            plan.explain(address, "a switch of context");
            plan.add(Hook { address, step, loops_from: Vec::new() }, &BTreeSet::new())?;
        }
    }
    Ok(())
}

/// Whether an address is the first of a function, or of a stub that leads to one.
fn is_entry(modules: &Modules, address: Address) -> bool {
    modules.extent_at(address).is_some_and(|extent| {
        extent.range.start == address && matches!(extent.kind, ExtentKind::Function | ExtentKind::Stub)
    })
}
