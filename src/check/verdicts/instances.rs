//! Reads findings and pending instances out of an engine, and applies the [`rules`] to them.

use anyhow::{Context, Result};

use super::rules::{self, FindingFacts, FindingRule};
use crate::base::report::Violation;
use crate::base::source::{Source, Span};
use crate::engine::{DISCARD_INSTANCE, Engine, Machine, Monitor};
use crate::lang::ir::Trigger;

/// The instances of one automaton in one process.
#[derive(Clone, Copy)]
pub struct Instances<'a> {
    /// The automaton's number in the engine.
    pub automaton: usize,
    pub monitor: &'a Monitor,
    /// The memory that holds the instances.
    pub machine: &'a dyn Machine,
    /// Whether the process had events before the checks began.
    pub has_unseen_past: bool,
}

/// Where an event came from, which decides the words for a value that it lacks.
#[derive(Clone, Copy, Debug)]
pub enum EventLocation {
    Program,
    TraceLine(u64),
    /// A typed event, with its position among all events, counted from 1.
    Typed(u64),
    /// A step of a design. The caller names the step.
    Model,
}

/// What a step's finding means. There is a variant for each [`FindingRule`].
pub enum Conclusion {
    Ignored,
    /// The property cannot be checked any further in this process, for this reason.
    GivenUp(String),
    Excused,
    Violated(Box<Violation>),
}

/// The instances that were pending when their process exited.
pub struct PendingAtExit {
    /// The violations to list.
    pub violations: Vec<Violation>,
    /// The number of further violations.
    pub unlisted: u64,
    /// Whether an unseen past excuses some other instance.
    pub has_excused: bool,
}

impl Conclusion {
    /// The word that the step, which is waiting, gets back.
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
            EventLocation::Program => format!("{value} is optimised out at an event `{trigger}`"),
            EventLocation::TraceLine(line) => format!("line {line} of the trace has no value for {value}"),
            EventLocation::Typed(index) => format!("event {index} has no value for {value}"),
            EventLocation::Model => format!("it has no value for {value}"),
        }
    }
}

impl<'a> Instances<'a> {
    /// The instances of `automaton` in `engine`. A step gives that number, so it is an error if there is no such one.
    pub fn of(engine: &'a Engine, machine: &'a dyn Machine, automaton: usize) -> Result<Self> {
        let monitor = engine.monitors().get(automaton).context("the program has overwritten the monitor's memory")?;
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

    /// The events that count for the property. One that moved both automata of a property counts once.
    pub fn events(&self) -> u64 {
        self.monitor.share_of_events(self.machine)
    }

    /// The number of instances whose state is not accepting.
    pub fn pending(&self) -> u64 {
        self.monitor.pending(self.machine)
    }

    /// Decides what the finding means that a step has left in the shard at the address `shard`.
    ///
    /// Callers drop the findings of a property that has been given up, without calling this.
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
            FindingRule::Report => Conclusion::Violated(Box::new(finding.violation)),
        })
    }

    /// Sorts the pending instances of a process that is exiting. The report has `room` for so many more violations.
    pub fn pending_at_exit(&self, room: u64) -> Result<PendingAtExit> {
        let is_excused = |left_initial| rules::is_pending_excused(self.has_unseen_past, left_initial);
        let mut found = self.monitor.pending_violations(self.machine, room)?;
        let mut unlisted = rules::unlisted_pending(self.pending(), found.len() as u64, room);
        // The instances beyond the limit may be excused too, and must not be counted as violations unseen.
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
