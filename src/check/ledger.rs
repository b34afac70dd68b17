//! Gathers what happens to each property, over all processes or a whole trace, into verdicts.
//!
//! Callers name a property by the number of one of its automata.

use std::ops::Range;

use crate::base::report::{Report, Summary, Verdict, Violation};
use crate::base::text::count;
use crate::check::trace::recording::Fate;
use crate::engine::{Machine, Monitor};
use crate::output::report;

/// How many violations of one property are shown and kept. The rest are counted.
pub const MAX_LISTED: u64 = 100;
const MAX_REASONS: usize = 10;
pub const DOUBT: &str =
    "an object that was in use before the checks began broke the rule, but its unseen past may excuse that";

pub struct Ledger {
    report: Report,
    /// For each automaton, the place of its property in the report, and in `listed` and `undone`.
    rows: Vec<usize>,
    listed: Vec<u64>,
    undone: Vec<Undone>,
    /// What has been learnt about the program, and so outlasts a restore.
    findings: Vec<(usize, Verdict, String)>,
    caveats: Vec<(usize, Verdict, String)>,
    /// What was pending in the processes that we killed.
    cut_short: Vec<(usize, String)>,
}

/// What restores have taken back from one property.
#[derive(Clone, Copy, Default)]
struct Undone {
    violations: u64,
    /// Of the pass that got furthest.
    events: u64,
}

/// Where one property stood at a checkpoint.
pub struct Standing {
    summary: Summary,
    violations: u64,
}

fn blank(name: String) -> Summary {
    Summary { name, verdict: Verdict::Satisfied, events: 0, reasons: Vec::new(), unlisted_violations: 0 }
}

/// `when` completes the sentence.
fn describe_pending(monitor: &Monitor, machine: &dyn Machine, when: &str) -> Option<String> {
    match monitor.pending(machine) {
        0 => None,
        1 => Some(format!("1 instance was not in an accepting state {when}")),
        count => Some(format!("{count} instances were not in an accepting state {when}")),
    }
}

impl Ledger {
    pub fn new(names: impl IntoIterator<Item = String>) -> Ledger {
        let mut ledger = Ledger {
            undone: Vec::new(),
            findings: Vec::new(),
            caveats: Vec::new(),
            cut_short: Vec::new(),
            rows: Vec::new(),
            listed: Vec::new(),
            report: Report::default(),
        };
        names.into_iter().for_each(|name| ledger.add_property(name));
        ledger
    }

    /// An automaton with the name of the one before it is a part of the same property.
    pub fn add_property(&mut self, name: String) {
        if self.report.properties.last().is_none_or(|last| last.name != name) {
            self.report.properties.push(blank(name));
            self.undone.push(Undone::default());
            self.listed.push(0);
        }
        self.rows.push(self.listed.len() - 1);
    }

    pub fn automata(&self) -> Range<usize> {
        0..self.rows.len()
    }

    /// All the automata of the property that has this one.
    pub fn parts(&self, property: usize) -> Range<usize> {
        let own = self.rows[property];
        self.rows.partition_point(|&row| row < own)..self.rows.partition_point(|&row| row <= own)
    }

    pub fn summary(&self, property: usize) -> &Summary {
        &self.report.properties[self.rows[property]]
    }

    pub fn add_events(&mut self, property: usize, events: u64) {
        self.report.properties[self.rows[property]].events += events;
    }

    /// How many more violations would be listed.
    pub fn room(&self, property: usize) -> u64 {
        MAX_LISTED - self.listed[self.rows[property]]
    }

    pub fn count_unlisted(&mut self, property: usize, violations: u64) {
        if violations > 0 {
            let summary = &mut self.report.properties[self.rows[property]];
            summary.verdict = Verdict::Violated;
            summary.unlisted_violations += violations;
        }
    }

    /// Shows a violation and keeps it, if there is room.
    pub fn add_violation(&mut self, property: usize, violation: Violation) {
        if self.room(property) == 0 {
            return self.count_unlisted(property, 1);
        }
        report::show_violation(&violation);
        self.listed[self.rows[property]] += 1;
        self.report.properties[self.rows[property]].verdict = Verdict::Violated;
        self.report.violations.push(violation);
    }

    /// Keeps a property from being satisfied, and says whether the reason is news.
    pub fn qualify(&mut self, property: usize, verdict: Verdict, reason: String) -> bool {
        let is_worse = self.caveats.iter().all(|caveat| caveat.0 != property || caveat.1 < verdict);
        let is_new = self.lower(property, verdict, reason.clone());
        self.caveats.extend(((is_new || is_worse) && reason != DOUBT).then_some((property, verdict, reason)));
        is_new
    }

    /// The qualifications that do not follow from the events, and that a recording must therefore hold.
    pub fn caveats(&self) -> &[(usize, Verdict, String)] {
        &self.caveats
    }

    fn lower(&mut self, property: usize, verdict: Verdict, reason: String) -> bool {
        let is_worse = self.findings.iter().all(|finding| finding.0 != property || finding.1 < verdict);
        let is_new = self.lower_until_restore(property, verdict, reason.clone());
        self.findings.extend((is_new || is_worse).then_some((property, verdict, reason)));
        is_new
    }

    /// For what the user has done, and a restore undoes. Says whether the reason is news.
    pub fn lower_until_restore(&mut self, property: usize, verdict: Verdict, reason: String) -> bool {
        let summary = &mut self.report.properties[self.rows[property]];
        summary.verdict = summary.verdict.max(verdict);
        let is_new = summary.reasons.len() < MAX_REASONS && !summary.reasons.contains(&reason);
        summary.reasons.extend(is_new.then_some(reason));
        is_new
    }

    pub fn qualify_all(&mut self, verdict: Verdict, reason: &str) {
        self.automata().for_each(|property| _ = self.qualify(property, verdict, reason.to_owned()));
    }

    /// For an end at which the program had no chance to finish what is pending. `when` completes the sentence.
    pub fn leave_pending(&mut self, property: usize, monitor: &Monitor, machine: &dyn Machine, when: &str) {
        if let Some(reason) = describe_pending(monitor, machine, when) {
            self.lower(property, Verdict::Inconclusive, reason);
        }
    }

    /// A kill mostly follows a violation, beside which this is no news. So it waits for [`Ledger::close`].
    pub fn leave_killed(&mut self, property: usize, monitor: &Monitor, machine: &dyn Machine) {
        self.cut_short.extend(describe_pending(monitor, machine, Fate::Stop.when()).map(|reason| (property, reason)));
    }

    pub fn leave_disabled(&mut self, property: usize, monitor: &Monitor, machine: &dyn Machine) {
        if let Some(reason) = describe_pending(monitor, machine, "when it was disabled") {
            self.lower_until_restore(property, Verdict::Inconclusive, reason);
        }
    }

    fn violations(&self, row: usize) -> u64 {
        self.listed[row] + self.report.properties[row].unlisted_violations
    }

    pub fn standings(&self) -> Vec<Standing> {
        let standing = |(row, undone): (usize, &Undone)| Standing {
            summary: self.report.properties[row].clone(),
            violations: self.violations(row) - undone.violations,
        };
        self.undone.iter().enumerate().map(standing).collect()
    }

    /// Goes back to earlier standings, which hold until [`Ledger::close`]. `running` are the events, by automaton, that
    /// the process which goes back has counted so far.
    pub fn rewind(&mut self, standings: &[Standing], running: &[u64]) {
        for row in 0..self.undone.len() {
            let (standing, violations) = (standings.get(row), self.violations(row));
            let running: u64 = running.iter().zip(&self.rows).filter(|(_, own)| **own == row).map(|it| it.0).sum();
            let (summary, undone) = (&mut self.report.properties[row], &mut self.undone[row]);
            undone.violations = violations - standing.map_or(0, |standing| standing.violations);
            undone.events = undone.events.max(summary.events + running);
            let earlier = standing.map_or_else(|| blank(summary.name.clone()), |standing| standing.summary.clone());
            *summary = Summary { unlisted_violations: summary.unlisted_violations, ..earlier };
        }
    }

    /// Makes the verdicts final. What was found before a restore is still true of the program, so it counts now.
    pub fn close(&mut self) {
        for (property, reason) in std::mem::take(&mut self.cut_short) {
            if self.violations(self.rows[property]) == 0 {
                self.lower(property, Verdict::Inconclusive, reason);
            }
        }
        for (property, verdict, reason) in self.findings.clone() {
            self.lower_until_restore(property, verdict, reason);
        }
        for property in self.automata() {
            let undone = self.undone[self.rows[property]];
            let summary = &mut self.report.properties[self.rows[property]];
            summary.events = summary.events.max(undone.events);
            if undone.violations > 0 {
                let reason = format!("a restore undid {}", count(undone.violations, "violation"));
                self.lower_until_restore(property, Verdict::Violated, reason);
            }
        }
    }

    pub fn report(&self) -> &Report {
        &self.report
    }
}

impl Report {
    pub fn has(&self, verdict: Verdict) -> bool {
        self.properties.iter().any(|property| property.verdict == verdict)
    }
}
