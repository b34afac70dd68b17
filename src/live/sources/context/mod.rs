//! What `inside(f)` and `in_handler()` need of a process. They are no events, but their functions are looked up like
//! those of events, and a function that makes tail calls or was inlined needs probes.
//!
//! `older_calls` deals with the calls that are open when the checks begin.

mod older_calls;

use std::collections::BTreeSet;

use anyhow::Result;

pub use self::older_calls::note_older_calls;
use super::Search;
use crate::base::address::Address;
use crate::check::bind::program::LoadedModule;
use crate::check::enclosing::bodies_of;
use crate::engine::bound::{Expr, Sought};
use crate::engine::{Engine, MarkStep, Roles, role};
use crate::lang::ir::{Context, EventDeclaration, Function};
use crate::live::instrument::{Caller, CheckId, Enclosing, Instrumentation, InternalProbe, Plan, Space};
use crate::live::remote::Modules;
use crate::target::probe::Hook;
use crate::target::symbols::{bottom_frames, call_before, go_code_named};

/// The functions of Go's runtime that switch stacks, each with its role in a search for a call and in one for a signal
/// handler. The unwind tables end at these. A goroutine's own stack never holds a signal's frame, and Go's handlers start
/// in `sigtramp`. After `mcall` the thread runs the scheduler, and may never go back to the goroutine.
const GO_SWITCHES: [(&str, u8, u8); 6] = [
    ("runtime.systemstack", role::LEFT_GOROUTINE, role::BOTTOM),
    ("runtime.asmcgocall", role::LEFT_GOROUTINE, role::BOTTOM),
    ("runtime.morestack", role::LEFT_GOROUTINE, role::BOTTOM),
    ("runtime.mcall", role::BOTTOM, role::BOTTOM),
    ("runtime.cgocallback", 0, role::BOTTOM),
    ("runtime.sigtramp", role::BOTTOM, role::SOUGHT),
];

/// The roles of the code at which stacks end or go on elsewhere, although the unwind tables do not say so.
fn boundaries(modules: &[LoadedModule], sought: &Sought) -> Roles {
    let mut roles = Vec::new();
    for loaded in modules {
        for (name, for_call, for_handler) in GO_SWITCHES {
            let role = if *sought == Sought::Handler { for_handler } else { for_call };
            roles.extend(go_code_named(&loaded.module, name).map(|code| (loaded.range(code), role)));
        }
        if loaded.is_c_library() {
            roles.extend(bottom_frames(&loaded.module).into_iter().map(|code| (loaded.range(code), role::BOTTOM)));
        }
    }
    roles
}

/// Prepares `in_handler()`, if the property uses it.
pub fn prepare_handler_search(search: &mut Search) -> Result<()> {
    if search.property.contexts().iter().any(|(context, _)| **context == Context::InHandler) {
        let Instrumentation { engine, machine, .. } = &mut *search.instrumentation;
        let Engine { image, runtime, stacks, .. } = engine;
        stacks.prepare_search(image, machine, runtime, &Sought::Handler)?;
        let roles = boundaries(search.libraries.modules, &Sought::Handler);
        stacks.searches.set_roles(image, machine, &Sought::Handler, &roles)?;
    }
    Ok(())
}

/// Looks for the function that `call` names, which the property asks about with `inside`. Returns whether the process
/// has it.
pub fn find_enclosing(search: &mut Search, call: &EventDeclaration) -> Result<bool> {
    let Some(function) = call.trigger.function() else { return Ok(false) };
    let bodies = bodies_of(search.cache, search.libraries, search.property, call)?;
    let Instrumentation { engine, machine, sites, .. } = &mut *search.instrumentation;
    let Engine { image, runtime, stacks, .. } = engine;
    let sought = Sought::call(search.property, function);
    stacks.prepare_search(image, machine, runtime, &sought)?;
    let known = sites.enclosing.entry((search.automaton, function.clone()));
    let enclosing = known.or_insert_with(|| Enclosing::new(sought.clone()));
    enclosing.roles = if bodies.is_empty() { Vec::new() } else { boundaries(search.libraries.modules, &sought) };
    enclosing.hidden.clear();
    enclosing.tail_jumps.clear();
    for (loaded, body) in &bodies {
        enclosing.roles.extend(body.code.iter().map(|code| (loaded.range(code.clone()), role::SOUGHT)));
        enclosing.roles.extend(body.inlined.iter().map(|code| (loaded.range(code.clone()), role::INLINED)));
        enclosing.hidden.extend(body.hidden.iter().map(|&address| loaded.at(address)));
        enclosing.tail_jumps.extend(body.tail_jumps.iter().map(|&address| loaded.at(address)));
    }
    if !enclosing.tail_jumps.is_empty() {
        stacks.searches.reserve_marks(image, machine, &sought)?;
    }
    stacks.searches.set_roles(image, machine, &sought, &enclosing.all_roles())?;
    Ok(!bodies.is_empty())
}

/// Notes that a call which returns to `return_address` has reached a tail jump of `function`. Returns whether that caller
/// is new, and so needs a probe.
pub fn add_caller(space: &mut Space, automaton: usize, function: Function, return_address: Address) -> Result<bool> {
    let caller = caller_at(&space.modules, return_address);
    let enclosing = space.instrumented()?.sites.enclosing.get_mut(&(automaton, function));
    let Some(enclosing) = enclosing.filter(|it| !it.callers.contains_key(&return_address)) else { return Ok(false) };
    enclosing.callers.insert(return_address, caller);
    Ok(true)
}

/// The caller that has this `return_address`, with no call that is older than the probes.
fn caller_at(modules: &Modules, return_address: Address) -> Caller {
    let home = modules.at(return_address.saturating_sub(1));
    let call = home.and_then(|home| Some(home.at(call_before(&home.module, home.in_file(return_address))?.address())));
    Caller { instruction: call, older_calls: 0 }
}

/// Tells generated code about the callers that have been added. Their probes must be in place, or no thread running.
pub fn publish_callers(instrumentation: &mut Instrumentation) -> Result<()> {
    let Instrumentation { engine, machine, sites, .. } = instrumentation;
    for enclosing in sites.enclosing.values() {
        engine.stacks.searches.set_roles(&mut engine.image, machine, &enclosing.sought, &enclosing.all_roles())?;
    }
    Ok(())
}

/// Probes the inlined copies that end the checks. Call this first, so that no event in a copy comes before its probe.
pub(super) fn probe_hidden_copies(plan: &mut Plan) -> Result<()> {
    let mut all = plan.instrumentation.sites.enclosing.clone();
    all.retain(|(automaton, _), _| !plan.instrumentation.given_up.contains(automaton));
    for ((automaton, function), enclosing) in all {
        let users = BTreeSet::from([CheckId::Automaton(automaton)]);
        for &address in &enclosing.hidden {
            let probe = InternalProbe::HiddenCall { automaton, function: function.clone() };
            plan.explain(address, probe.purpose());
            plan.add_internal(probe, &Expr::Integer(1), address, Vec::new(), &users)?;
        }
    }
    Ok(())
}

/// Probes the tail jumps and the callers that keep the marks. Call this last: a function may begin with its tail jump,
/// and the events of its own call must not see that mark. The probes stay while a property is disabled, or its marks would
/// be stale once it is enabled again.
pub(super) fn probe_tail_calls(plan: &mut Plan) -> Result<()> {
    for ((automaton, function), enclosing) in plan.instrumentation.sites.enclosing.clone() {
        let users = BTreeSet::from([CheckId::Automaton(automaton)]);
        let probe = InternalProbe::NewCaller { automaton, function };
        let purpose = probe.purpose();
        let probe = plan.instrumentation.probes.internal.insert_full(probe).0 as u64;
        let jumps = enclosing.tail_jumps.iter().map(|&address| (address, MarkStep::TailJump { probe }));
        let calls = enclosing
            .callers
            .iter()
            .filter_map(|(&return_address, caller)| Some((caller.instruction?, MarkStep::Call { return_address })));
        for (address, which) in jumps.chain(calls) {
            let Instrumentation { engine, machine, .. } = &mut *plan.instrumentation;
            let Engine { image, runtime, stacks, .. } = engine;
            let step = stacks.searches.mark_step(image, machine, runtime, &enclosing.sought, which)?;
            plan.explain(address, purpose);
            plan.add(Hook { address, step, loops_from: Vec::new() }, &users)?;
        }
    }
    Ok(())
}
