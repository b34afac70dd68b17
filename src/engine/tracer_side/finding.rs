//! Turns what a step leaves in its shard at a violation, and the instances that are pending at the end, into reports.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result};

use super::copies::Signature;
use super::history::cycle::CycleReader;
use super::history::{HistoryReader, PendingSignature};
use super::inspect::Instance;
use super::monitor::Monitor;
use super::values::{OVERWRITTEN, decode_value, failure_message, noted_values};
use crate::base::report::{Cause, Outcome, Violation, ViolationKind};
use crate::base::source::Span;
use crate::base::value::Value;
use crate::engine::automaton::EventOrigin;
use crate::engine::layout::descriptors::CauseDescriptor;
use crate::engine::layout::field::Fields;
use crate::engine::layout::memory::shared;
use crate::engine::layout::table::{finding, instance, shard};
use crate::engine::layout::time::timer;
use crate::engine::layout::value::tag;
use crate::engine::machine::Machine;
use crate::lang::ir::Trigger;

/// A violation that generated code has detected, with the facts that decide whether it is reported. For example, it may
/// be dismissed if events missed before an attach could explain it.
pub struct Finding {
    pub violation: Violation,
    /// The hashes by which steps would recognise a copy of the violation, if they would.
    pub signature: Option<Signature>,
    pub trigger: Trigger,
    /// Whether the event's key could not be evaluated, so that the violation belongs to no monitored object.
    pub keyless: bool,
    /// For a timeout, the number of the thread that started the timer, or zero for the process's first thread.
    pub late_thread: Option<u64>,
    pub left_initial: bool,
    pub reads_variables: bool,
    /// If evaluation failed because the target does not have a value that the property names: the span of that name in
    /// the property file.
    missing: Option<Span>,
    /// The error message, if evaluation failed because a quantifier exceeded the limit on iterations, or a stack could
    /// not be followed.
    limit: Option<String>,
    /// In the latter case, the return address of the last frame that was reached.
    pub opaque_frame: Option<u64>,
}

impl Finding {
    /// If this is no real violation but a failure to check the property, the message that says why: the target does not
    /// have a value that the property names, or the evaluation met one of our limits. `lacks` words the first, given
    /// the name's span in the property file.
    pub fn obstacle(&self, lacks: impl FnOnce(Span) -> String) -> Option<String> {
        self.missing.map(lacks).or_else(|| self.limit.clone())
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

/// The parameters of the violating move of `instance` that are strings, from the finding in `shard`. They are still in
/// memory, since the thread waits at the event.
fn whole_strings(machine: &dyn Machine, instance: &Instance, shard: &[u8]) -> Vec<(String, Value)> {
    let arguments = instance.history.last().into_iter().flat_map(|step| &step.arguments);
    let words = arguments.enumerate().map(|(index, (name, _))| (name, shard.field(finding::STRINGS.nth(index))));
    let strings = words.filter(|&(_, word)| word != 0);
    let values = strings.map(|(name, word)| (name.clone(), decode_value(machine, word, tag::TEXT)));
    values.filter(|(_, value)| *value != Value::Unknown).collect()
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
        let mut instance = self.instance(machine, if address == 0 { self.storage.template } else { address })?;
        // An earlier life of the key explains a violation only if the present one has not got anywhere.
        if address != 0 && !instance.left_initial {
            let headers = std::array::from_fn(|index| bytes.field(finding::FORMER_LIFE.nth(index)));
            instance.history.splice(0..0, self.former_life(headers, &instance.binding));
        }
        let (kind, outcome) = match failed {
            0 => (instance.violation_kind, if descriptor.held { Outcome::Held } else { Outcome::Failed }),
            _ => (ViolationKind::Undefined, Outcome::Undefined(why.clone())),
        };
        let signature =
            Signature { coarse: bytes.field(finding::COARSE_SIGNATURE), fine: bytes.field(finding::FINE_SIGNATURE) };
        let timer = address.wrapping_add(self.automaton.layout.timer().offset as u64);
        let is_timeout = descriptor.trigger.is_timeout();
        let left_initial = instance.left_initial;
        let violation = if failed == tag::CYCLE {
            let history = HistoryReader { automaton: &self.automaton, descriptors: &descriptors, keys: &[] };
            Violation { stack_depth: self.stack_depth(), ..CycleReader { machine, history }.violation(&bytes)? }
        } else {
            let has_strings = failed == 0 && instance.message.is_some();
            let strings = if has_strings { whole_strings(machine, &instance, &bytes) } else { Vec::new() };
            self.violation(kind, instance, self.cause(machine, descriptor, &bytes, outcome), &strings)
        };
        let keyless = address == 0 && failed != tag::CYCLE;
        Ok(Finding {
            late_thread: is_timeout.then(|| machine.read_field(timer, timer::THREAD)).transpose()?,
            trigger: descriptor.trigger.clone(),
            signature: Some(signature).filter(|signature| signature.coarse != 0 && !keyless),
            keyless,
            left_initial,
            reads_variables: descriptor.reads_variables,
            opaque_frame: (failed == tag::OPAQUE_STACK).then_some(detail),
            limit: matches!(
                failed,
                tag::TOO_MANY_VALUES | tag::OPAQUE_STACK | tag::TOO_MANY_HOLDS | tag::TOO_MANY_CYCLES
            )
            .then_some(why),
            missing: (failed == tag::MISSING)
                .then_some(Span { start: detail as u32 as usize, end: (detail >> 32) as usize }),
            violation,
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

    /// The violation of `instance`. Its message prefers `strings` to the arguments in the history, which may be cut.
    pub(super) fn violation(
        &self,
        kind: ViolationKind,
        instance: Instance,
        cause: Option<Cause>,
        strings: &[(String, Value)],
    ) -> Violation {
        let Instance { state, message, binding, variables, history, history_truncated, .. } = instance;
        let value_of = |wanted: &str| {
            let arguments = history.iter().rev().filter(|step| !step.is_former).flat_map(|step| &step.arguments);
            let mut values = binding.iter().chain(&variables).chain(strings).chain(arguments);
            values.find(|(name, _)| name == wanted).map(|(_, value)| value.clone())
        };
        let message = message.filter(|_| kind != ViolationKind::Undefined).map(|message| message.fill(value_of));
        Violation {
            message,
            binding,
            variables,
            cause,
            history,
            history_truncated,
            stack_depth: self.stack_depth(),
            ..Violation::new(self.automaton.property.name.clone(), kind, state)
        }
    }

    /// Makes violations of up to `limit` objects that this process has left in a non-accepting state, such as files
    /// never closed. Each comes with whether the object ever left the initial state.
    ///
    /// In a live run, objects with the same state and stacks make one violation with a count, and the greatest counts
    /// come first.
    pub fn pending_violations(&self, machine: &dyn Machine, limit: u64) -> Result<Vec<(Violation, bool)>> {
        let violation = |instance: Instance| {
            let left_initial = instance.left_initial;
            (self.violation(ViolationKind::Pending, instance, None, &[]), left_initial)
        };
        if self.is_pending_untouched(machine) {
            return Ok(vec![violation(self.instance(machine, self.storage.template)?)]);
        }
        let layout = &self.automaton.layout;
        let generation = machine.shared_word(shared::GENERATION).load(SeqCst) as u16;
        let mut left = limit.min(self.pending(machine));
        let mut found = Vec::<(Violation, bool)>::new();
        let mut groups = HashMap::new();
        self.each_instance(machine, |bytes| {
            if left == 0 {
                return ControlFlow::Break(());
            }
            let is_unfinished = layout.unfinished.get(bytes.field(instance::STATE) as usize) == Some(&true);
            if is_unfinished && bytes.field(instance::GENERATION) as u16 == generation {
                left -= 1;
                let index = match self.automaton.source {
                    EventOrigin::Program => {
                        *groups.entry(PendingSignature::of(&layout.history, bytes)).or_insert(found.len())
                    }
                    EventOrigin::Trace => found.len(),
                };
                match found.get_mut(index) {
                    Some((first, _)) => first.count += 1,
                    None => found.push(violation(self.describe(machine, bytes))),
                }
            }
            ControlFlow::Continue(())
        })?;
        found.sort_by_key(|(violation, _)| Reverse(violation.count));
        Ok(found)
    }
}
