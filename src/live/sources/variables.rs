//! `write` and `read` events, which the processor's debug registers catch. `tracer::watch` deals with their traps.

use anyhow::Result;

use super::{EventSource, Found, Search, events_on};
use crate::base::diagnostic::Diagnostic;
use crate::check::bind::program::{advise, bind_access, is_constant};
use crate::lang::ir::Trigger;
use crate::live::instrument::{Instrumentation, Plan};

pub struct Variables;

impl EventSource for Variables {
    fn handles(&self, trigger: &Trigger) -> bool {
        matches!(trigger, Trigger::Write(_) | Trigger::Read(_))
    }

    fn resolve(&self, search: &mut Search, trigger: &Trigger) -> Result<Found> {
        let property = search.property;
        let modules = &search.modules.loaded;
        let Instrumentation { engine, watches, .. } = &mut *search.instrumentation;
        let (Trigger::Write(path) | Trigger::Read(path)) = trigger else { return Ok(Found::Nowhere) };
        let Some(event) = events_on(property, trigger).next() else { return Ok(Found::Nowhere) };
        if watches.has(search.automaton, trigger) || is_constant(property, event, path, modules)? {
            return Ok(Found::Somewhere);
        }
        let Some(watched) = bind_access(property, event, path, modules, engine.has_record_ring())? else {
            return Ok(Found::Nowhere);
        };
        let id = engine.add_event(search.automaton, watched.event);
        watches
            .add(id, trigger, watched.range)
            .map_err(|why| advise(event, Diagnostic::new(&property.source, event.span, why)))?;
        Ok(Found::Somewhere)
    }

    fn finish(&mut self, plan: &mut Plan) -> Result<()> {
        let Instrumentation { probes, watches, .. } = &mut *plan.instrumentation;
        for variable in &mut watches.variables {
            variable.is_armed = probes.armed[variable.event.monitor].contains(&variable.trigger);
        }
        Ok(())
    }
}
