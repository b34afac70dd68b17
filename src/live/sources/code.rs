//! The events that happen when a thread reaches an address: the call of a function, and a line of source.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{EventSource, Found, Search};
use crate::engine::EventId;
use crate::lang::ir::Trigger;
use crate::live::instrument::{CheckId, Plan, ProbeSite};
use crate::target::probe::Hook;

pub struct CallsAndLines;

impl EventSource for CallsAndLines {
    fn handles(&self, trigger: &Trigger) -> bool {
        matches!(trigger, Trigger::Call(_) | Trigger::Line { .. })
    }

    fn resolve(&self, search: &mut Search, trigger: &Trigger) -> Result<Found> {
        search.find_sites(trigger)
    }

    fn arm_site(&mut self, plan: &mut Plan, site: &ProbeSite, event: EventId) -> Result<()> {
        let step = plan.instrumentation.engine.step(&plan.instrumentation.machine, event)?;
        let hook = Hook { address: site.address, step, loops_from: site.loops_from.clone() };
        plan.add(hook, &BTreeSet::from([CheckId::Automaton(event.monitor)]))
    }
}
