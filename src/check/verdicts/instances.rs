//! Reads findings and pending instances out of an engine, and applies the [`rules`] to them.

use anyhow::{Context, Result};

use super::rules::{self, FindingFacts, FindingRule};
use crate::base::report::Violation;
use crate::base::source::{Source, Span};
use crate::engine::{DISCARD_INSTANCE, Engine, Machine, Monitor, OVERWRITTEN, Objects, Signature};
use crate::lang::ir::Trigger;

/// Gives access to the instances of one property's automaton in one process. An automaton has an instance for each
/// object that it tracks, such as each queue.
#[derive(Clone, Copy)]
pub struct Instances<'a> {
    /// The automaton's number in the engine.
    pub automaton: usize,
    pub monitor: &'a Monitor,
    /// The memory that holds the instances.
    pub machine: &'a dyn Machine,
    /// Whether the process was already running when monitoring began, as after an attach, so that earlier events were
    /// missed.
    pub has_unseen_past: bool,
}

/// Where an event came from. This decides the wording of the message when the event lacks a value that a property
/// needs.
#[derive(Clone, Copy, Debug)]
pub enum EventLocation {
    Program,
    TraceLine(u64),
    /// An event that a caller built in memory, with its position among all events, counted from 1.
    Typed(u64),
    /// A transition of a model that is being verified. The caller adds which transition it was to the message.
    Model,
}

/// What a possible violation, reported by generated code, turns out to be: nothing that matters, a reason to stop
/// checking the property, something that events missed before an attach could explain, or a real violation.
pub enum Conclusion {
    Ignored,
    /// The property cannot be checked any further in this process, for this reason.
    GivenUp(String),
    Excused,
    Violated {
        violation: Box<Violation>,
        /// The hashes by which steps would recognise a copy of the violation, if they would.
        signature: Option<Signature>,
        /// For a timeout, the number of the thread that started the timer, or zero for the process's first thread.
        late_thread: Option<u64>,
    },
}

/// The automaton instances that were in non-accepting states when their process exited, such as one for a file that was
/// never closed. Each is a violation, unless events from before monitoring began could explain its state.
pub struct PendingAtExit {
    /// The violations that the report has room to show in full.
    pub violations: Vec<Violation>,
    /// The number of violations beyond those in `violations`, which the report only counts.
    pub unlisted: u64,
    /// Whether some non-accepting instance was not counted as a violation, because events from before monitoring began
    /// could explain its state.
    pub has_excused: bool,
}

impl Conclusion {
    /// The value to return to the generated code that reported a possible violation. If events missed before an attach
    /// could explain the violation (`Excused`), the value tells that code to discard the automaton's instance, whose
    /// state cannot be trusted.
    pub fn answer(&self) -> u64 {
        match self {
            Conclusion::Excused => DISCARD_INSTANCE,
            _ => 0,
        }
    }
}

impl EventLocation {
    fn describe_missing(self, source: &Source, span: Span, trigger: &Trigger) -> String {
        let value = format!("`{}` ({})", source.excerpt(span), source.location(span));
        match self {
            EventLocation::Program if trigger.is_timeout() => {
                format!("an instance that took `{trigger}` has no value for {value}")
            }
            EventLocation::Program => {
                format!("{value} is optimised out at an event `{trigger}`; `monitor lint --program` says what helps")
            }
            EventLocation::TraceLine(line) => format!("line {line} of the trace has no value for {value}"),
            EventLocation::Typed(index) => format!("event {index} has no value for {value}"),
            EventLocation::Model => format!("it has no value for {value}"),
        }
    }
}

impl<'a> Instances<'a> {
    /// The instances of the automaton with the number `automaton` in `engine`. The number comes from generated code,
    /// whose memory the program could have overwritten, so an invalid one is an error and not a panic.
    pub fn of(engine: &'a Engine, machine: &'a dyn Machine, automaton: usize) -> Result<Self> {
        let monitor = engine.monitors().get(automaton).context(OVERWRITTEN)?;
        Ok(Instances { automaton, monitor, machine, has_unseen_past: monitor.has_unseen_past })
    }

    /// The instances of each automaton in `engine`.
    pub fn all(engine: &'a Engine, machine: &'a dyn Machine) -> impl Iterator<Item = Self> {
        engine.monitors().iter().enumerate().map(move |(automaton, monitor)| Instances {
            automaton,
            monitor,
            machine,
            has_unseen_past: monitor.has_unseen_past,
        })
    }

    /// This automaton's share of the number of events that is reported for its property. A property can have two
    /// automata, and an event that both react to counts once.
    pub fn events(&self) -> u64 {
        self.monitor.share_of_events(self.machine)
    }

    /// The number of instances whose state is not accepting.
    pub fn pending(&self) -> u64 {
        self.monitor.pending(self.machine)
    }

    /// The instances that are accepting only while their objects are reachable.
    pub fn objects(&self) -> Objects<'a> {
        Objects { monitor: self.monitor, machine: self.machine }
    }

    /// Judges a possible violation that generated code has just reported. It may be real, be explained by events missed
    /// before an attach, be irrelevant, or show that the property cannot be checked. The code has left the details in
    /// the monitor's memory, at the address `shard`.
    ///
    /// If the property is no longer being checked, callers drop the report and do not call this.
    pub fn conclude(&self, shard: u64, origin: EventLocation) -> Result<Conclusion> {
        let finding = self.monitor.finding(self.machine, shard)?;
        let source = &self.monitor.automaton.property.source;
        let obstacle = finding.obstacle(|span| origin.describe_missing(source, span, &finding.trigger));
        let facts = FindingFacts {
            is_unawaited: finding.is_unawaited(self.monitor, self.machine),
            has_obstacle: obstacle.is_some(),
            has_unseen_past: self.has_unseen_past,
            depends_on_past: finding.a_past_could_excuse(self.monitor),
        };
        Ok(match rules::finding_rule(facts) {
            FindingRule::Ignore => Conclusion::Ignored,
            FindingRule::GiveUp => Conclusion::GivenUp(obstacle.unwrap_or_default()),
            FindingRule::Excuse => Conclusion::Excused,
            FindingRule::Report => Conclusion::Violated {
                violation: Box::new(finding.violation),
                signature: finding.signature,
                late_thread: finding.late_thread,
            },
        })
    }

    /// Collects the automaton's instances that an exiting process leaves in non-accepting states. Each is a violation,
    /// unless events missed before an attach could explain it. At most `room` violations are returned in full, and the
    /// rest are only counted.
    pub fn pending_at_exit(&self, room: u64) -> Result<PendingAtExit> {
        let is_excused = |left_initial| rules::is_pending_excused(self.has_unseen_past, left_initial);
        let mut found = self.monitor.pending_violations(self.machine, room)?;
        let mut unlisted = rules::unlisted_pending(self.pending(), found.len() as u64, room);
        // Only the first `room` non-accepting instances were fetched, and the rest would just be counted as violations.
        // But some of those fetched are no violations, as events missed before an attach could explain them. The same
        // may be true of the rest, so all are fetched and examined.
        if unlisted > 0 && found.iter().any(|&(_, left_initial)| is_excused(left_initial)) {
            found = self.monitor.pending_violations(self.machine, u64::MAX)?;
            unlisted = 0;
        }
        let mut pending = PendingAtExit { violations: Vec::new(), unlisted, has_excused: false };
        for (violation, left_initial) in found {
            if is_excused(left_initial) {
                pending.has_excused = true;
            } else if (pending.violations.len() as u64) < room {
                pending.violations.push(violation);
            } else {
                pending.unlisted += 1;
            }
        }
        Ok(pending)
    }
}
