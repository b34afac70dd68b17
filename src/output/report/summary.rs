//! The lines that end a run: each property's verdict and totals, and the suppressions that matched nothing.

use super::page::{Page, Tone};
use super::stack::stack_on_one_line;
use crate::base::report::{Report, Summary, UnusedSuppression, Verdict, Violation};
use crate::base::text::count;

/// The most events that the summary names as never seen. The JSON report has all.
const MOST_UNSEEN: usize = 6;
/// The most suppressions that the summary names as unused. The JSON report has all.
const MOST_UNUSED: usize = 10;

impl Report {
    /// The summary as plain text, as [`super::show_summary`] prints it at the end of a run.
    pub fn render_summary(&self) -> String {
        let mut page = Page::new(false);
        page.summary(self);
        page.finish()
    }
}

impl Page {
    pub fn summary(&mut self, report: &Report) {
        for property in &report.properties {
            let violations = Vec::from_iter(report.violations.iter().filter(|found| found.property == property.name));
            self.verdict(property, &violations);
            for reason in &property.reasons {
                self.plain("  ").paragraph(reason);
            }
            for violation in violations.iter().filter(|violation| violation.count > 1) {
                self.repeated(violation);
            }
            // The other verdicts cannot be taken for a pass, and their runs often end before most events.
            if matches!(property.verdict, Verdict::Satisfied | Verdict::Inconclusive) {
                self.unseen(&property.unseen);
            }
        }
        self.unused_suppressions(&report.unused_suppressions);
    }

    fn verdict(&mut self, property: &Summary, violations: &[&Violation]) {
        let tone = match property.verdict {
            Verdict::Satisfied => Tone::Good,
            Verdict::Inconclusive | Verdict::Unchecked => Tone::Doubtful,
            Verdict::Violated => Tone::Bad,
        };
        self.prefix().plain(&property.name).plain(": ").put(tone, property.verdict.to_string());
        self.plain(" (").plain(count(property.events, "event"));
        let counts = violations.iter().map(|violation| violation.count);
        let total = counts.fold(property.unlisted_violations, u64::saturating_add);
        if total > 1 {
            self.plain(", ").plain(count(total, "violation"));
        }
        if property.unlisted_violations > 0 {
            self.plain(format!(", {} not listed", property.unlisted_violations));
        }
        if property.suppressed > 0 {
            self.plain(format!(", {} suppressed", property.suppressed));
        }
        self.plain(")").end_line();
    }

    fn repeated(&mut self, violation: &Violation) {
        self.plain("  ").put(Tone::Strong, format!("{} times", violation.count)).plain(": ");
        self.plain(violation.message.as_ref().unwrap_or(&violation.state));
        if let Some(place) = stack_on_one_line(violation.main_stack()) {
            self.put(Tone::Faint, format!(", in {place}"));
        }
        self.end_line();
    }

    fn unseen(&mut self, events: &[String]) {
        if events.is_empty() {
            return;
        }
        let (named, rest) = events.split_at(events.len().min(MOST_UNSEEN));
        self.put(Tone::Doubtful, "  never happened: ").plain(named.join(", "));
        if !rest.is_empty() {
            self.plain(format!(", and {} more", rest.len()));
        }
        self.end_line();
    }

    fn unused_suppressions(&mut self, unused: &[UnusedSuppression]) {
        if unused.is_empty() {
            return;
        }
        self.prefix().plain(count(unused.len() as u64, "suppression")).plain(" matched nothing").end_line();
        for suppression in unused.iter().take(MOST_UNUSED) {
            self.plain("  ").plain(&suppression.text);
            self.put(Tone::Faint, format!("  ({})", suppression.location)).end_line();
        }
        if unused.len() > MOST_UNUSED {
            self.plain(format!("  and {} more", unused.len() - MOST_UNUSED)).end_line();
        }
    }
}
