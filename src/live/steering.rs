//! Carries out the actions that steer the program: stops, GDB commands, checkpoints and stores.

use anyhow::{Context, Result};

use super::{Agent, Cause, Incident, OnViolation, ignoring_death};
use crate::base::source::Span;
use crate::lang::ir::{Action, Order, Property};
use crate::output::report;
use crate::target::process::{self, Pid};

/// What actions have asked for at one event, each once however many instances ran it.
#[derive(Clone, Default)]
pub struct Orders(Vec<(usize, Order, Span)>);

impl Orders {
    /// Empties the list.
    pub fn take_commands(&mut self) -> Vec<String> {
        let command = |(_, order, _)| if let Order::Gdb(command) = order { Some(command) } else { None };
        self.0.drain(..).filter_map(command).collect()
    }
}

pub fn commands_gdb(property: &Property) -> bool {
    property.actions().iter().any(|action| matches!(action, Action::Order(Order::Gdb(_), _)))
}

impl Agent {
    fn cite(&self, property: usize, span: Span) -> String {
        let Property { name, source, .. } = &self.automata[property].property;
        format!("{name}: {} ({})", source.excerpt(span), source.location(span))
    }

    /// Answers a step that has come to `stop`, `gdb` or `checkpoint`.
    pub(super) fn take_order(&mut self, tid: Pid, property: usize, number: u64) -> Result<()> {
        let (thread, space) = self.thread_and_space(tid)?;
        let (process, checks) = (thread.process, space.checks()?);
        let Some(monitor) = checks.engine.monitors().get(property).filter(|_| checks.answers_for(property)) else {
            return Ok(());
        };
        let (order, span) = monitor.order(number)?;
        let obstacle = match (&self.options.on_violation, &self.debugging) {
            (OnViolation::Stop | OnViolation::Continue, _) => "this run has no debugger",
            (_, Some(debugging)) if debugging.pid != process => "the debugger has another process",
            _ => {
                let (Orders(orders), order) = (&mut self.thread(tid)?.orders, (property, order, span));
                orders.extend((!orders.contains(&order)).then_some(order));
                return self.raise(tid, Cause::Orders);
            }
        };
        self.say_once(format!("{} is skipped, because {obstacle}", self.cite(property, span)));
        Ok(())
    }

    /// Answers a step that has come to `set`.
    pub(super) fn store(&mut self, tid: Pid, property: usize, request: u64) -> Result<u64> {
        let space = self.thread_and_space(tid)?.1;
        let (host, checks) = (space.host.clone(), space.checks()?);
        if !checks.answers_for(property) {
            return Ok(0);
        }
        let monitor = checks.engine.monitors().get(property).context("the property is not loaded")?;
        monitor.store(&checks.venue, request, |address, bytes| {
            let written = process::store(tid, address, bytes);
            checks.watches.reread_within(&host, address..address.saturating_add(bytes.len() as u64));
            written.is_ok()
        })
    }

    /// Acts on a thread's orders once its process has halted. Returns whether the debugger is to get this stop.
    pub(super) fn obey(&mut self, incident: Incident) -> Result<bool> {
        let Incident { tid, space, .. } = incident;
        ignoring_death(self.pass_prologue(tid, space))?;
        if !self.is_presentable(incident) {
            return Ok(false);
        }
        self.space(space)?.print();
        let Orders(orders) = &mut self.thread(tid)?.orders;
        let checkpoint = orders.extract_if(.., |(_, order, _)| *order == Order::Checkpoint).last();
        let stop = orders.iter().min_by_key(|(_, order, _)| *order != Order::Stop).cloned();
        if let Some((property, _, span)) = checkpoint {
            let action = self.cite(property, span);
            match self.take_checkpoint(space, tid) {
                Ok(number) => report::remark(format!("{action} took checkpoint {number}")),
                Err(error) => self.say_once(format!("{action} is skipped: {error:#}")),
            }
        }
        if let Some((property, Order::Stop, span)) = stop {
            report::note(format!("{} in thread {tid}", self.cite(property, span)));
        }
        // One stop serves both the orders and a violation at the same event.
        let next = self.incidents.iter().find(|next| next.space == space);
        Ok(stop.is_some() && !next.is_some_and(|next| next.tid == tid && next.cause == Cause::Violation))
    }
}
