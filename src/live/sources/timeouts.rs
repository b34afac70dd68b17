//! Timeouts, which happen at no address. `dispatch::timeouts` has them fired while the program runs, and a probe fires
//! those that are due when it exits.

use anyhow::Result;

use super::{EventSource, Found, Search, events_on};
use crate::check::bind::program::bind_timeout;
use crate::engine::Sweep;
use crate::lang::ir::Trigger;
use crate::live::instrument::{Instrumentation, Plan};

pub struct Timeouts;

impl EventSource for Timeouts {
    fn handles(&self, trigger: &Trigger) -> bool {
        trigger.is_timeout()
    }

    fn resolve(&self, search: &mut Search, trigger: &Trigger) -> Result<Found> {
        let engine = &mut search.instrumentation.engine;
        let monitor = &engine.monitors()[search.automaton];
        // A program that has none of the property's events, such as a wrapper, lacks its globals too.
        if monitor.has_events()
            && !monitor.has_event(trigger)
            && let Some(event) = events_on(search.property, trigger).next()
        {
            let bound = bind_timeout(search.property, event, search.libraries, engine.has_record_ring())?;
            engine.add_event(search.automaton, bound);
        }
        Ok(Found::Somewhere)
    }

    fn finish(&mut self, plan: &mut Plan) -> Result<()> {
        let timed = Vec::from_iter(plan.instrumentation.timeouts().map(|(automaton, _)| automaton));
        for automaton in timed {
            let Instrumentation { engine, machine, .. } = &mut *plan.instrumentation;
            if engine.monitors()[automaton].is_timed() {
                let step = engine.sweep_step(machine, automaton, Sweep::Exit)?;
                plan.add_at_exits(step, "the exit, for the timeouts that are due")?;
            }
        }
        Ok(())
    }
}
