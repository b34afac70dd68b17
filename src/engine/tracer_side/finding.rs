//! Turns what a step leaves in its shard at a violation, and the instances that are pending at the end, into reports.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result};

use super::inspect::Instance;
use super::monitor::Monitor;
use super::values::{OVERWRITTEN, failure_message, noted_values};
use crate::base::report::{Cause, Outcome, Violation, ViolationKind};
use crate::base::source::Span;
use crate::engine::layout::descriptors::CauseDescriptor;
use crate::engine::layout::field::Fields;
use crate::engine::layout::memory::shared;
use crate::engine::layout::table::{finding, instance, shard};
use crate::engine::layout::value::tag;
use crate::engine::machine::Machine;
use crate::lang::ir::Trigger;

/// A violation that generated code has detected, with the facts that decide whether it is reported. For example, it may
/// be dismissed if events missed before an attach could explain it.
pub struct Finding {
    pub violation: Violation,
    pub trigger: Trigger,
    /// Whether the event's key could not be evaluated, so that the violation belongs to no monitored object.
    pub keyless: bool,
    pub left_initial: bool,
    pub reads_variables: bool,
    /// If evaluation failed because the target does not have a value that the property names: the span of that name in
    /// the property file.
    missing: Option<Span>,
    /// The error message, if evaluation failed because a quantifier exceeded the limit on iterations.
    excess: Option<String>,
}

impl Finding {
    /// If this is no real violation but a failure to check the property, the message that says why: the target does not
    /// have a value that the property names, or a quantifier needs too many iterations. `lacks` words the first, given
    /// the name's span in the property file.
    pub fn obstacle(&self, lacks: impl FnOnce(Span) -> String) -> Option<String> {
        self.missing.map(lacks).or_else(|| self.excess.clone())
    }

    /// Whether this violation can be ignored, because it only says that an event's object could not be identified, and
    /// no object is in a state that waits for that event. Probes are placed on demand, so the event might as well have
    /// gone unseen.
    pub fn is_unawaited(&self, monitor: &Monitor, machine: &dyn Machine) -> bool {
        self.keyless && !monitor.awaited(machine).contains(&self.trigger)
    }

    /// Whether this violation may be a false alarm, caused by events that were missed before attaching to the process.
    pub fn a_past_could_excuse(&self, monitor: &Monitor) -> bool {
        !self.left_initial && (self.reads_variables || monitor.automaton.has_other_states())
    }
}

impl Monitor {
    /// Decodes the violation whose details generated code has written to the hash table shard at the address `shard`.
    pub fn finding(&self, machine: &dyn Machine, shard: u64) -> Result<Finding> {
        let bytes = machine.read_bytes(shard, shard::SIZE as usize)?;
        let descriptors = self.descriptors.borrow();
        let descriptor = descriptors.causes.get_index(bytes.field(finding::CAUSE) as usize).context(OVERWRITTEN)?;
        let address = bytes.field(finding::INSTANCE);
        let detail = bytes.field(finding::DETAIL);
        let property = &self.automaton.property;
        let (failed, term) = tag::without_term(bytes.field(finding::FAILURE) as i64);
        let why = match term.filter(|&term| Some(term) != descriptor.span || failed == tag::TOO_MANY_VALUES) {
            Some(term) => {
                let text = property.source.line_of_text(term);
                let location = property.source.location(term);
                format!("{}, in `{text}` ({location})", failure_message(failed, detail))
            }
            None => failure_message(failed, detail),
        };
        let instance = self.instance(machine, if address == 0 { self.storage.template } else { address })?;
        let (kind, outcome) = match failed {
            0 => (instance.violation_kind, if descriptor.held { Outcome::Held } else { Outcome::Failed }),
            _ => (ViolationKind::Undefined, Outcome::Undefined(why.clone())),
        };
        Ok(Finding {
            trigger: descriptor.trigger.clone(),
            keyless: address == 0,
            left_initial: instance.left_initial,
            reads_variables: descriptor.reads_variables,
            excess: (failed == tag::TOO_MANY_VALUES).then_some(why),
            missing: (failed == tag::MISSING)
                .then_some(Span { start: detail as u32 as usize, end: (detail >> 32) as usize }),
            violation: self.violation(kind, instance, self.cause(machine, descriptor, &bytes, outcome)),
        })
    }

    fn cause(
        &self,
        machine: &dyn Machine,
        descriptor: &CauseDescriptor,
        shard: &[u8],
        outcome: Outcome,
    ) -> Option<Cause> {
        let source = &self.automaton.property.source;
        let span = descriptor.span?;
        let read =
            |note| (shard.field(finding::NOTES.nth(2 * note)), shard.field(finding::NOTES.nth(2 * note + 1)) as i64);
        Some(Cause {
            event: descriptor.trigger.to_string(),
            expression: source.excerpt(span).to_owned(),
            location: source.location(span),
            outcome,
            values: noted_values(machine, source, &descriptor.notes, read),
        })
    }

    fn violation(&self, kind: ViolationKind, instance: Instance, cause: Option<Cause>) -> Violation {
        let Instance { state, binding, variables, history, history_truncated, .. } = instance;
        let property = self.automaton.property.name.clone();
        Violation { binding, variables, cause, history, history_truncated, ..Violation::new(property, kind, state) }
    }

    /// Makes violations of up to `limit` objects that this process has left in a non-accepting state, such as files
    /// never closed. Each comes with whether the object ever left the initial state.
    pub fn pending_violations(&self, machine: &dyn Machine, limit: u64) -> Result<Vec<(Violation, bool)>> {
        let generation = machine.shared_word(shared::GENERATION).load(SeqCst) as u16;
        let is_pending = |header: &[u8]| {
            let unfinished = self.automaton.layout.unfinished.get(header.field(instance::STATE) as usize);
            unfinished == Some(&true) && header.field(instance::GENERATION) as u16 == generation
        };
        let instances = if self.is_pending_untouched(machine) {
            vec![self.instance(machine, self.storage.template)?]
        } else {
            self.instances_where(machine, limit.min(self.pending(machine)), is_pending)?
        };
        let violation = |instance: Instance| {
            let left_initial = instance.left_initial;
            (self.violation(ViolationKind::Pending, instance, None), left_initial)
        };
        Ok(instances.into_iter().map(violation).collect())
    }
}
