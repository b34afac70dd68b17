//! The kinds of event in a live program, each behind the one interface [`EventSource`].
//!
//! A new kind of event is a variant of [`Trigger`], a file here, and an entry in [`all`].

mod code;
pub mod context;
mod inlined_returns;
mod returns;
mod search;
mod static_probes;
mod system_calls;
mod timeouts;
mod variables;

use std::collections::BTreeSet;

use anyhow::Result;

pub use self::search::{Definer, Found, Search, events_on};
pub use self::system_calls::MAKING_CODE;
use super::instrument::{Binding, CheckId, InternalProbe, Plan, ProbeSite};
use crate::base::address::Address;
use crate::engine::EventId;
use crate::engine::bound::Expr;
use crate::lang::ir::Trigger;
use crate::target::arch::register::INTEGER_RESULT;
use crate::target::probe::{self, frame};

/// One kind of event, such as a call or a write to a variable: how it is found in a process, and which probes it needs.
///
/// An implementation is made anew for each `Plan`, the list of all the probes that a process should have. It needs no
/// method to remove a probe, because any probe that is not on that list is removed.
trait EventSource {
    fn handles(&self, trigger: &Trigger) -> bool;

    /// Looks in a process's executable and libraries for a `trigger`, such as the call of a function, and registers an
    /// event for each place where it happens. This is called again whenever a library is loaded or unloaded.
    fn resolve(&self, search: &mut Search, trigger: &Trigger) -> Result<Found>;

    /// Adds to `plan` the probes for an `event` at one `site`, which is an address where it happens. The sites of all
    /// kinds of event are visited in one common order, so that probes at the same address run in source order.
    fn arm_site(&mut self, _plan: &mut Plan, _site: &ProbeSite, _event: EventId) -> Result<()> {
        Ok(())
    }

    /// Adds to `plan` any further probes or watchpoints that this kind of event needs, after `arm_site` has been called
    /// for every address.
    fn finish(&mut self, _plan: &mut Plan) -> Result<()> {
        Ok(())
    }
}

fn all() -> [Box<dyn EventSource>; 6] {
    [
        Box::new(code::CallsAndLines),
        Box::<returns::Returns>::default(),
        Box::new(variables::Variables),
        Box::new(static_probes::StaticProbes),
        Box::<system_calls::SystemCalls>::default(),
        Box::new(timeouts::Timeouts),
    ]
}

/// Finds where a `trigger` of a property, such as a call or a write to a variable, happens in the process that is being
/// searched.
pub fn resolve(search: &mut Search, trigger: &Trigger) -> Result<Found> {
    match all().iter().find(|source| source.handles(trigger)) {
        Some(source) => source.resolve(search, trigger),
        None => Ok(Found::Nowhere),
    }
}

/// Adds to `plan` the probes and watchpoints of all the events that are to be observed now, and the probes that the
/// tracer needs for itself, as on `fork`.
pub fn arm(plan: &mut Plan) -> Result<()> {
    plan.add_runtime_probes()?;
    context::probe_hidden_copies(plan)?;
    let mut sources = all();
    let sites = plan.instrumentation.sites.clone();
    for (automaton, trigger, site) in sites.all() {
        let users = BTreeSet::from([CheckId::Automaton(automaton)]);
        let is_armed = plan.instrumentation.probes.armed[automaton].contains(trigger)
            && !plan.instrumentation.given_up.contains(&automaton);
        if is_armed {
            plan.add_retries(site.address, &site.loops_from, &users);
        }
        match &site.binding {
            Binding::UnresolvedIfunc => probe_resolver(plan, site.address, &users)?,
            _ if !is_armed => {}
            Binding::Unchecked(why) | Binding::Mismatch(why) => {
                let probe = InternalProbe::UncheckedEvent { automaton, trigger: trigger.clone(), why: why.clone() };
                plan.add_internal(probe, &Expr::Integer(1), site.address, site.loops_from.clone(), &users)?;
            }
            Binding::Event(event) => {
                for source in sources.iter_mut().filter(|source| source.handles(trigger)) {
                    source.arm_site(plan, site, *event)?;
                }
            }
        }
    }
    for source in &mut sources {
        source.finish(plan)?;
    }
    context::probe_tail_calls(plan)?;
    plan.add_exit_probes()
}

/// Probes the returns of an indirect function's `resolver`, to learn which implementation it chooses.
fn probe_resolver(plan: &mut Plan, resolver: Address, users: &BTreeSet<CheckId>) -> Result<()> {
    let body = match plan.body(resolver) {
        Ok(body) => body,
        Err(error) => return plan.lose(users, error),
    };
    let result = Expr::Frame(frame::register(INTEGER_RESULT));
    for exit in probe::exits(&body).returns {
        plan.add_internal(InternalProbe::IfuncChoice(resolver), &result, exit, Vec::new(), users)?;
    }
    Ok(())
}
