//! The one checker: from what the generated steps find to a verdict for each property.
//!
//! - [`rules`] has the decisions, as pure functions.
//! - [`Instances`] reads an engine's findings and pending instances, and applies the rules to them.
//! - `groups` lists the copies of one violation once, and applies suppressions.
//! - [`Verdicts`] gathers the results, over all processes of a run or over a whole trace, into a [`Report`].
//!
//! A property can be lowered to two automata. Callers name a property by the number of either one.

mod groups;
mod instances;
pub mod rules;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;

use self::groups::GroupKey;
pub use self::groups::{Group, largest_groups_first};
pub use self::instances::{Conclusion, EventLocation, Instances};
use self::rules::{Coverage, EXCUSED, End, PendingRule};
use crate::base::Interner;
use crate::base::report::{Report, Sink, Summary, Verdict, Violation};
use crate::base::text::count;
use crate::check::suppressions::Suppressions;
use crate::lang::ir::{Function, Trigger};

/// How many violations of one property, or groups of them in a live run, are shown and kept. The rest are counted.
pub const MAX_LISTED: u64 = 100;
const MAX_REASONS: usize = 10;

/// A cap on a property's verdict, such as `inconclusive` because events were missed. It holds the automaton's number,
/// the best verdict that the property can still get, and the reason.
type Qualification = (usize, Verdict, String);

/// Accumulates each property's verdict, counts and violations over a whole run or trace, and builds the report.
pub struct Verdicts {
    report: Report,
    sink: Rc<dyn Sink>,
    /// For each automaton, the index of its property in `report.properties` and in `counters`.
    rows: Vec<usize>,
    counters: Vec<Counters>,
    /// The reasons why a property can at best be `inconclusive` or `unchecked` that are facts about the program. They
    /// still apply after the debugger has rewound the program to a checkpoint.
    lasting: Vec<Qualification>,
    /// The reasons why a property can at best be `inconclusive` or `unchecked` that the events alone do not show, such
    /// as a function that was not found. A recording of the run must store them for replays.
    to_record: Vec<Qualification>,
    /// Reasons to make a property `inconclusive` that are held back until the end of the run, and dropped if the
    /// property has been violated by then.
    unless_violated: Vec<Qualification>,
    /// The index in the report of the first violation of each group.
    groups: HashMap<GroupKey, usize>,
    suppressions: Suppressions,
    prints_suppressions: bool,
    /// For each property, its events and which of them have been seen.
    sightings: Vec<Sightings>,
}

/// The events of one property, as far as some process has been checked for them.
#[derive(Default)]
struct Sightings {
    required: Interner<Trigger>,
    optional: Interner<Trigger>,
    seen: BTreeSet<Trigger>,
}

impl Sightings {
    /// The events that were never seen. Few programs use all the `optional` ones, so those are named only if no event
    /// at all was seen.
    fn unseen(&self) -> Vec<String> {
        let optional = self.optional.difference(&self.required).filter(|_| self.seen.is_empty());
        let events = self.required.iter().chain(optional);
        let is_seen = |trigger: &Trigger| self.seen.iter().any(|seen| seen == trigger || trigger.covers(seen));
        let is_written = |trigger: &Trigger| !trigger.function().is_some_and(Function::is_intersection);
        events.filter(|trigger| is_written(trigger) && !is_seen(trigger)).map(Trigger::to_string).collect()
    }
}

/// The counts for one property that its [`Summary`] does not hold.
#[derive(Clone, Copy, Default)]
struct Counters {
    /// How many of the property's violations the report shows in full. Those beyond `MAX_LISTED` are only counted.
    listed: u64,
    /// The sum of the counts of the listed violations.
    in_groups: u64,
    /// The number of violations that were found after a checkpoint to which the debugger has since rewound the program.
    undone_violations: u64,
    /// The highest count of events that the property had reached before any rewind to a checkpoint. The final report
    /// gives at least this count.
    furthest_events: u64,
}

/// One property's verdict and counts, as a checkpoint saves them.
pub struct SavedVerdict {
    summary: Summary,
    violations: u64,
}

/// Where in a replay a violation happened.
#[derive(Clone, Copy)]
pub struct TracePosition {
    pub event_index: u64,
    pub process: Option<i32>,
    pub thread: Option<i32>,
}

impl TracePosition {
    fn mark(self, violation: Violation) -> Violation {
        Violation { event_index: Some(self.event_index), process: self.process, thread: self.thread, ..violation }
    }
}

/// Whether `verdict` is worse than every verdict that the list `known` already has for `automaton`.
fn is_worst(known: &[Qualification], automaton: usize, verdict: Verdict) -> bool {
    known.iter().all(|&(other, other_verdict, _)| other != automaton || other_verdict < verdict)
}

impl Verdicts {
    /// Starts the verdicts for a list of automata. `names` gives, for each, the name of the property that it checks.
    /// `sink` is told of each violation as it is added to the report.
    pub fn new(names: impl IntoIterator<Item = String>, sink: Rc<dyn Sink>) -> Verdicts {
        let mut verdicts = Verdicts {
            report: Report::default(),
            sink,
            rows: Vec::new(),
            counters: Vec::new(),
            lasting: Vec::new(),
            to_record: Vec::new(),
            unless_violated: Vec::new(),
            groups: HashMap::new(),
            suppressions: Suppressions::default(),
            prints_suppressions: false,
            sightings: Vec::new(),
        };
        for name in names {
            verdicts.add_property(name);
        }
        verdicts
    }

    /// Registers the next automaton, which checks the property `name`. A property can have two automata, so consecutive
    /// calls with the same name share one verdict.
    pub fn add_property(&mut self, name: String) {
        if self.report.properties.last().is_none_or(|last| last.name != name) {
            self.report.properties.push(Summary::blank(name));
            self.counters.push(Counters::default());
            self.sightings.push(Sightings::default());
        }
        self.rows.push(self.counters.len() - 1);
    }

    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The numbers of all automata.
    pub fn automata(&self) -> Range<usize> {
        0..self.rows.len()
    }

    /// The numbers of all automata of the property that `automaton` belongs to.
    pub fn parts(&self, automaton: usize) -> Range<usize> {
        let own = self.rows[automaton];
        self.rows.partition_point(|&row| row < own)..self.rows.partition_point(|&row| row <= own)
    }

    pub fn summary(&self, automaton: usize) -> &Summary {
        &self.report.properties[self.rows[automaton]]
    }

    fn summary_mut(&mut self, automaton: usize) -> &mut Summary {
        &mut self.report.properties[self.rows[automaton]]
    }

    pub fn add_events(&mut self, automaton: usize, events: u64) {
        self.summary_mut(automaton).events += events;
    }

    /// Adds the events that `instances` have handled in one process to the total of the property of `automaton`, and
    /// notes which kinds there were. Call it once, when the process ends.
    pub fn count_events(&mut self, automaton: usize, instances: Instances) {
        self.add_events(automaton, instances.events());
        let sightings = &mut self.sightings[self.rows[automaton]];
        let of_monitor = &instances.monitor.automaton;
        sightings.required.extend(rules::required_triggers(&of_monitor.property).cloned());
        sightings.optional.extend(of_monitor.triggers().into_iter().cloned());
        sightings.seen.extend(instances.monitor.seen(instances.machine).into_iter().cloned());
        self.summary_mut(automaton).unseen = self.sightings[self.rows[automaton]].unseen();
    }

    /// How many more violations of the property that `automaton` checks the report can show in full, before it reaches
    /// `MAX_LISTED` and only counts them.
    pub fn room(&self, automaton: usize) -> u64 {
        MAX_LISTED - self.counters[self.rows[automaton]].listed
    }

    /// Adds `violations` to the number of violations that the report counts but does not show in full. Unless it is
    /// zero, the property that `automaton` checks becomes violated.
    pub fn count_unlisted(&mut self, automaton: usize, violations: u64) {
        if violations > 0 {
            let summary = self.summary_mut(automaton);
            summary.verdict = Verdict::Violated;
            summary.unlisted_violations += violations;
        }
    }

    /// Marks the property that `automaton` checks as violated, adds `violation` to the report, and passes it to
    /// `self.sink`. Once the report has `MAX_LISTED` violations of that property, further ones are only counted.
    pub fn add_violation(&mut self, automaton: usize, violation: Violation) {
        if self.room(automaton) == 0 {
            self.count_unlisted(automaton, 1);
            return;
        }
        self.show(&violation);
        self.list(automaton, violation);
    }

    fn list(&mut self, automaton: usize, violation: Violation) {
        self.counters[self.rows[automaton]].in_groups += violation.count;
        self.counters[self.rows[automaton]].listed += 1;
        self.summary_mut(automaton).verdict = Verdict::Violated;
        self.report.violations.push(violation);
    }

    pub fn show(&self, violation: &Violation) {
        self.sink.violation(violation);
    }

    /// Updates the verdict with `conclusion`, the judgement on a possible violation at `position` in a replay. A live
    /// run differs in that it first stops the thread and adds its backtrace.
    pub fn add_conclusion(&mut self, automaton: usize, conclusion: Conclusion, position: TracePosition) {
        match conclusion {
            Conclusion::Ignored => {}
            Conclusion::GivenUp(reason) => {
                self.qualify(automaton, Verdict::Unchecked, reason);
            }
            Conclusion::Excused => {
                self.excuse(automaton);
            }
            Conclusion::Violated { violation, .. } => self.add_violation(automaton, position.mark(*violation)),
        }
    }

    /// Caps the verdict of the property of `automaton`, so that it can be no better than `verdict`. Returns whether
    /// `reason` was added to the property's summary, which holds each reason once.
    pub fn qualify(&mut self, automaton: usize, verdict: Verdict, reason: String) -> bool {
        let is_worst = is_worst(&self.to_record, automaton, verdict);
        let is_new = self.lower(automaton, verdict, reason.clone());
        if is_new || is_worst {
            self.to_record.push((automaton, verdict, reason));
        }
        is_new
    }

    pub fn qualify_all(&mut self, verdict: Verdict, reason: &str) {
        for automaton in self.automata() {
            self.qualify(automaton, verdict, reason.to_owned());
        }
    }

    /// Makes the property inconclusive at best, because events from before monitoring began may explain what looked
    /// like a violation. Returns whether this is the first time for the property.
    pub fn excuse(&mut self, automaton: usize) -> bool {
        self.lower(automaton, Verdict::Inconclusive, EXCUSED.into())
    }

    /// The caps on verdicts, with their reasons, that a replay could not work out from the events, and that a recording
    /// must therefore hold.
    pub fn reasons_to_record(&self) -> &[Qualification] {
        &self.to_record
    }

    /// Caps a verdict as [`Verdicts::qualify`] does, but keeps the reason out of any recording, since a replay finds it
    /// again from the events.
    fn lower(&mut self, automaton: usize, verdict: Verdict, reason: String) -> bool {
        let is_worst = is_worst(&self.lasting, automaton, verdict);
        let is_new = self.lower_until_restore(automaton, verdict, reason.clone());
        if is_new || is_worst {
            self.lasting.push((automaton, verdict, reason));
        }
        is_new
    }

    /// Caps a verdict as [`Verdicts::qualify`] does, but restoring a debugger checkpoint lifts the cap again. This is
    /// for what the user has done, such as disabling the property.
    pub fn lower_until_restore(&mut self, automaton: usize, verdict: Verdict, reason: String) -> bool {
        let summary = self.summary_mut(automaton);
        summary.verdict = summary.verdict.max(verdict);
        let is_new = summary.reasons.len() < MAX_REASONS && !summary.reasons.contains(&reason);
        if is_new {
            summary.reasons.push(reason);
        }
        is_new
    }

    /// Updates a property's verdict when its events stop while `pending` instances of its automaton are in
    /// non-accepting states. `end` says why they stop: a normal exit makes those instances violations, and a detach,
    /// for example, only makes the verdict `inconclusive`. Such violations are only counted. To show them in full, use
    /// `Instances::pending_at_exit` instead.
    pub fn leave(&mut self, automaton: usize, pending: u64, end: End) {
        let Some(reason) = rules::describe_pending(pending, end.when()) else { return };
        match rules::pending_rule(end) {
            PendingRule::Violation => self.count_unlisted(automaton, pending),
            rule => self.leave_in_doubt(automaton, rule, reason),
        }
    }

    /// Updates a property's verdict when the events of `instances` stop, and no search has shown whether the objects of
    /// those in states with `while reachable` still are.
    pub fn leave_unsearched(&mut self, automaton: usize, instances: Instances, end: End) {
        if instances.objects().count() > 0 {
            self.leave_in_doubt(automaton, rules::pending_rule(end), rules::describe_unsearched(end));
        }
    }

    /// Caps a verdict because some instances could not be judged. That is worst where they could have been violations.
    fn leave_in_doubt(&mut self, automaton: usize, rule: PendingRule, reason: String) {
        match rule {
            PendingRule::Violation => {
                self.lower(automaton, Verdict::Unchecked, reason);
            }
            PendingRule::Inconclusive => {
                self.lower(automaton, Verdict::Inconclusive, reason);
            }
            PendingRule::InconclusiveUnlessViolated => {
                self.unless_violated.push((automaton, Verdict::Inconclusive, reason));
            }
            PendingRule::InconclusiveUntilRestore => {
                self.lower_until_restore(automaton, Verdict::Inconclusive, reason);
            }
        }
    }

    /// Updates the verdict for those `instances` that are in non-accepting states at the `end` of a replayed process,
    /// and lists the ones that are violations.
    pub fn end_replayed(&mut self, instances: Instances, end: End, position: TracePosition) -> Result<()> {
        let automaton = instances.automaton;
        if rules::pending_rule(end) != PendingRule::Violation {
            self.leave(automaton, instances.pending(), end);
            return Ok(());
        }
        let pending = instances.pending_at_exit(self.room(automaton))?;
        self.count_unlisted(automaton, pending.unlisted);
        if pending.has_excused {
            self.excuse(automaton);
        }
        for violation in pending.violations {
            self.add_violation(automaton, position.mark(violation));
        }
        Ok(())
    }

    /// Makes the property inconclusive if it saw no event and only a part of a run or a trace was checked, as
    /// [`rules::no_event_rule`] decides. Call it when the events of all automata have been counted.
    pub fn require_events(&mut self, automaton: usize, coverage: Coverage) {
        let summary = self.summary(automaton);
        // A rule that only forbids something takes no branch in a clean run, and has checked its events all the same.
        let has_seen_events = summary.events > 0 || self.has_sightings(automaton);
        if let Some(reason) = rules::no_event_rule(coverage, has_seen_events, summary.verdict) {
            self.qualify(automaton, Verdict::Inconclusive, reason);
        }
    }

    /// Whether any event of the property of `automaton` has happened, whether or not it moved an instance.
    fn has_sightings(&self, automaton: usize) -> bool {
        !self.sightings[self.rows[automaton]].seen.is_empty()
    }

    /// Makes the verdict `unchecked` if a trace has had no event of the property of `automaton`. The likely cause is a
    /// wrong file, format or spelling, for which `hint` may have a suggestion.
    pub fn require_lines(&mut self, automaton: usize, hint: &str) {
        if !self.has_sightings(automaton) && self.summary(automaton).verdict < Verdict::Unchecked {
            self.qualify(automaton, Verdict::Unchecked, format!("no line of the trace is one of its events{hint}"));
        }
    }

    /// The number of all violations of the property with the index `row`, including those that were undone by restoring
    /// a debugger checkpoint.
    fn violations(&self, row: usize) -> u64 {
        self.counters[row].in_groups + self.report.properties[row].unlisted_violations
    }

    /// The verdicts as they are now, for a checkpoint.
    pub fn save(&self) -> Vec<SavedVerdict> {
        let save = |(row, counters): (usize, &Counters)| SavedVerdict {
            summary: self.report.properties[row].clone(),
            violations: self.violations(row) - counters.undone_violations,
        };
        self.counters.iter().enumerate().map(save).collect()
    }

    /// Resets the verdicts to `saved` when the debugger rewinds the program to a checkpoint. The violations found since
    /// then are remembered, and count again in the final report. `running` gives, for each automaton, the number of
    /// events that the live process has counted and that are not yet in the totals here.
    pub fn rewind(&mut self, saved: &[SavedVerdict], running: &[u64]) {
        for row in 0..self.counters.len() {
            let violations = self.violations(row);
            let own_events = running.iter().zip(&self.rows).filter(|&(_, &own)| own == row);
            let running: u64 = own_events.map(|(events, _)| events).sum();
            let summary = &mut self.report.properties[row];
            // A property that was loaded after the checkpoint has no saved verdict.
            let (earlier, earlier_violations) = match saved.get(row) {
                Some(saved) => (saved.summary.clone(), saved.violations),
                None => (Summary::blank(summary.name.clone()), 0),
            };
            let counters = &mut self.counters[row];
            counters.undone_violations = violations - earlier_violations;
            counters.furthest_events = counters.furthest_events.max(summary.events + running);
            *summary = Summary { unlisted_violations: summary.unlisted_violations, ..earlier };
        }
    }

    /// Makes the verdicts final. A violation that was undone by restoring a debugger checkpoint is still true of the
    /// program, so it counts again now.
    pub fn close(&mut self) {
        self.report.unused_suppressions = self.suppressions.unused();
        for (automaton, verdict, reason) in std::mem::take(&mut self.unless_violated) {
            if self.violations(self.rows[automaton]) == 0 {
                self.lower(automaton, verdict, reason);
            }
        }
        for (automaton, verdict, reason) in self.lasting.clone() {
            self.lower_until_restore(automaton, verdict, reason);
        }
        for automaton in self.automata() {
            let counters = self.counters[self.rows[automaton]];
            let summary = self.summary_mut(automaton);
            summary.events = summary.events.max(counters.furthest_events);
            if counters.undone_violations > 0 {
                let reason = format!("a restore undid {}", count(counters.undone_violations, "violation"));
                self.lower_until_restore(automaton, Verdict::Violated, reason);
            }
            // Without this, the count of 0 would read as if nothing had been checked.
            let summary = self.summary(automaton);
            let is_idle = summary.verdict == Verdict::Satisfied && summary.events == 0;
            if is_idle && self.has_sightings(automaton) {
                let reason = "events happened, and no rule applied to any of them".to_owned();
                self.lower_until_restore(automaton, Verdict::Satisfied, reason);
            }
        }
    }
}
