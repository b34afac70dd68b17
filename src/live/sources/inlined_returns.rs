//! The return of an inlined call. It needs hooks at the copy's entry and exits, and on the other paths to those exits.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::base::address::Address;
use crate::engine::{EventId, InlinedProbe, InlinedStep};
use crate::live::instrument::{CheckId, Instrumentation, InternalProbe, Plan, ProbeSite};
use crate::target::probe::{Hook, Step};
use crate::target::symbols::{Ending, ReturnProbe, ReturnRole};

#[derive(Default)]
pub struct InlinedReturns {
    /// The hooks at the exits, each with the depth of its call's inlining and the check that needs it.
    exits: Vec<(usize, Hook, CheckId)>,
    /// The same for the exits that are tail calls.
    tail_calls: Vec<(usize, Hook, CheckId)>,
    /// The functions that make those tail calls, each with the check that needs its returns followed.
    pub tail_callers: Vec<(Address, CheckId)>,
}

impl InlinedReturns {
    /// Adds the hooks for `event`, the return of the inlined call that starts at `site`, or keeps them for `finish`.
    pub fn arm_site(&mut self, plan: &mut Plan, site: &ProbeSite, event: EventId) -> Result<()> {
        let user = CheckId::Automaton(event.monitor);
        let users = BTreeSet::from([user]);
        for probe in &site.return_probes {
            let address = probe.address;
            let step = step_of(plan, site, event, probe)?;
            // A branch that repeats a loop at the start of the callee neither starts a call nor ends one.
            let loops_from = if address == site.address { site.loops_from.clone() } else { Vec::new() };
            match probe.role {
                ReturnRole::Exit { ending: Ending::TailCall { caller }, .. } => {
                    self.tail_calls.push((site.depth, Hook { address, step, loops_from }, user));
                    self.tail_callers.push((caller, user));
                }
                ReturnRole::Entry | ReturnRole::Exit { is_immediate: true, .. } => {
                    plan.add(Hook { address, step, loops_from }, &users)?;
                }
                ReturnRole::Exit { .. } => {
                    plan.explain(address, "the return of an inlined call");
                    self.exits.push((site.depth, Hook { address, step, loops_from }, user));
                }
                ReturnRole::Bypass { leads_to } => {
                    plan.explain(address, "a way around an inlined call");
                    plan.add(Hook { address, step: Step { leads_to, ..step }, loops_from: Vec::new() }, &users)?;
                }
            }
        }
        Ok(())
    }

    /// Puts the hooks of the exits before all others at their addresses, with inner calls returning first. Those of tail
    /// calls come after the events, with outer calls first, since the record that is handed over last returns first.
    pub fn finish(&mut self, plan: &mut Plan) -> Result<()> {
        self.tail_calls.sort_by_key(|(depth, ..)| *depth);
        self.tail_calls.drain(..).try_for_each(|(_, hook, user)| plan.add(hook, &BTreeSet::from([user])))?;
        self.exits.reverse();
        self.exits.sort_by_key(|(depth, ..)| *depth);
        self.exits.drain(..).try_for_each(|(_, hook, user)| plan.add_first(hook, &BTreeSet::from([user])))
    }
}

fn step_of(plan: &mut Plan, site: &ProbeSite, event: EventId, probe: &ReturnProbe<Address>) -> Result<Step> {
    let Instrumentation { engine, machine, probes, .. } = &mut *plan.instrumentation;
    let which = match &probe.role {
        ReturnRole::Entry => InlinedStep::Entry,
        ReturnRole::Exit { ending: Ending::Return(_), .. } => InlinedStep::Exit,
        ReturnRole::Exit { ending: Ending::Elsewhere, .. } => InlinedStep::SilentExit,
        ReturnRole::Exit { ending: Ending::TailCall { .. }, .. } => InlinedStep::TailCall,
        ReturnRole::Exit { ending: Ending::Doubt(why), .. } => {
            let trigger = engine.event(event).trigger.clone();
            let unchecked = InternalProbe::UncheckedEvent { automaton: event.monitor, trigger, why: why.clone() };
            InlinedStep::Doubt(probes.internal.insert_full(unchecked).0 as u64)
        }
        ReturnRole::Bypass { .. } => InlinedStep::Bypass,
    };
    let is_silent = |probe: &&ReturnProbe<_>| matches!(probe.role, ReturnRole::Exit { ending: Ending::Elsewhere, .. });
    let addresses = site.return_probes.iter().filter(|probe| !is_silent(probe)).map(|probe| probe.address.get());
    let call = engine.inlined_call(addresses.collect(), site.order, event);
    // Reports take an origin for a return address, and look up the byte before it.
    let probe = InlinedProbe { call, frame: probe.frame, origin: (probe.shown_at + 1).get() };
    engine.inlined_step(machine, site.convention, event, probe, which)
}
