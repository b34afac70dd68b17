//! Gathers what happens to each property, over all processes or a whole trace, into verdicts.

use crate::engine::{Machine, Monitor};
use crate::report::{self, Report, Summary, Verdict, Violation};

/// How many violations of one property are shown and kept. The rest are counted.
pub const MAX_LISTED: u64 = 100;
const MAX_REASONS: usize = 10;
pub const DOUBT: &str =
    "an object that was in use before the checks began broke the rule, but its unseen past may excuse that";

pub struct Ledger {
    report: Report,
    listed: Vec<u64>,
    /// Verdicts, by property, from runs that a restore has undone.
    undone: Vec<(usize, Verdict)>,
    caveats: Vec<(usize, Verdict, String)>,
}

impl Ledger {
    pub fn new(names: impl IntoIterator<Item = String>) -> Ledger {
        let mut ledger = Ledger {
            undone: Vec::new(),
            caveats: Vec::new(),
            listed: Vec::new(),
            report: Report { properties: Vec::new(), violations: Vec::new() },
        };
        names.into_iter().for_each(|name| ledger.add_property(name));
        ledger
    }

    pub fn add_property(&mut self, name: String) {
        let summary =
            Summary { name, verdict: Verdict::Satisfied, events: 0, reasons: Vec::new(), unlisted_violations: 0 };
        self.report.properties.push(summary);
        self.listed.push(0);
    }

    pub fn summary(&self, property: usize) -> &Summary {
        &self.report.properties[property]
    }

    pub fn add_events(&mut self, property: usize, events: u64) {
        self.report.properties[property].events += events;
    }

    /// How many more violations would be listed.
    pub fn room(&self, property: usize) -> u64 {
        MAX_LISTED - self.listed[property]
    }

    pub fn count_unlisted(&mut self, property: usize, violations: u64) {
        if violations > 0 {
            let summary = &mut self.report.properties[property];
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
        self.listed[property] += 1;
        self.report.properties[property].verdict = Verdict::Violated;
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
        let summary = &mut self.report.properties[property];
        summary.verdict = summary.verdict.max(verdict);
        let is_new = summary.reasons.len() < MAX_REASONS && !summary.reasons.contains(&reason);
        summary.reasons.extend(is_new.then_some(reason));
        is_new
    }

    pub fn qualify_all(&mut self, verdict: Verdict, reason: &str) {
        (0..self.report.properties.len()).for_each(|property| _ = self.qualify(property, verdict, reason.to_owned()));
    }

    /// For an end at which the program had no chance to finish what is pending. `when` completes the sentence.
    pub fn leave_pending(&mut self, property: usize, monitor: &Monitor, machine: &dyn Machine, when: &str) {
        let instances = match monitor.pending(machine) {
            0 => return,
            1 => "1 instance was".to_owned(),
            count => format!("{count} instances were"),
        };
        self.lower(property, Verdict::Inconclusive, format!("{instances} not in an accepting state {when}"));
    }

    /// Each property's verdict and events.
    pub fn standings(&self) -> Vec<(Verdict, u64)> {
        self.report.properties.iter().map(|summary| (summary.verdict, summary.events)).collect()
    }

    /// Goes back to earlier standings, whose verdicts hold until [`Ledger::recall`].
    pub fn rewind(&mut self, standings: &[(Verdict, u64)]) {
        for (property, summary) in self.report.properties.iter_mut().enumerate() {
            self.undone.push((property, summary.verdict));
            (summary.verdict, summary.events) = standings.get(property).copied().unwrap_or((Verdict::Satisfied, 0));
        }
    }

    /// What was found before a restore is still true of the program, so it counts in the end.
    pub fn recall(&mut self) {
        for (property, verdict) in self.undone.drain(..) {
            let summary = &mut self.report.properties[property];
            summary.verdict = summary.verdict.max(verdict);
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
