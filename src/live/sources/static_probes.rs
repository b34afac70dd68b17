//! Static probes (USDT), each of which is a `nop` with a note on where its arguments are.

use anyhow::Result;

use super::code::CallsAndLines;
use super::{EventSource, Found, Search};
use crate::engine::EventId;
use crate::lang::ir::Trigger;
use crate::live::instrument::{CheckId, Plan, ProbeSite};

pub struct StaticProbes;

impl EventSource for StaticProbes {
    fn handles(&self, trigger: &Trigger) -> bool {
        matches!(trigger, Trigger::StaticProbe { .. })
    }

    fn resolve(&self, search: &mut Search, trigger: &Trigger) -> Result<Found> {
        search.find_sites(trigger)
    }

    fn arm_site(&mut self, plan: &mut Plan, site: &ProbeSite, event: EventId) -> Result<()> {
        CallsAndLines.arm_site(plan, site, event)
    }

    /// A semaphore stays raised even while no instance waits for its probe. A program may test it long before it gets to
    /// the probe, and an instance may have begun to wait by then.
    fn finish(&mut self, plan: &mut Plan) -> Result<()> {
        let instrumentation = &plan.instrumentation;
        let checked =
            instrumentation.sites.all().filter(|(automaton, ..)| !instrumentation.given_up.contains(automaton));
        let wanted = Vec::from_iter(checked.filter_map(|(automaton, _, site)| Some((automaton, site.semaphore?))));
        for (automaton, semaphore) in wanted {
            plan.raise(semaphore, CheckId::Automaton(automaton));
        }
        Ok(())
    }
}
