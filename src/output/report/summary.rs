//! The lines that end a run: each property's verdict and totals, and the suppressions that matched nothing.

use super::page::{Page, Tone};
use super::stack::stack_on_one_line;
use crate::base::report::{Report, Summary, UnusedSuppression, Verdict, Violation};
use crate::base::text::count;

/// The most events that the summary names as never seen. The JSON report has all.
const MOST_UNSEEN: usize = 6;
/// The most suppressions that the summary names as unused. The JSON report has all.
const MOST_UNUSED: usize = 10;

/// Adds the summary of `report` to `page`.
pub(super) fn add_summary(page: &mut Page, report: &Report) {
    for property in &report.properties {
        let violations = Vec::from_iter(report.violations.iter().filter(|found| found.property == property.name));
        add_verdict(page, property, &violations);
        for reason in &property.reasons {
            page.plain("  ").paragraph(reason);
        }
        for violation in violations.iter().filter(|violation| violation.count > 1) {
            add_repeated(page, violation);
        }
        // The other verdicts cannot be taken for a pass, and their runs often end before most events.
        if matches!(property.verdict, Verdict::Satisfied | Verdict::Inconclusive) {
            add_unseen(page, &property.unseen);
        }
    }
    add_unused_suppressions(page, &report.unused_suppressions);
}

fn add_verdict(page: &mut Page, property: &Summary, violations: &[&Violation]) {
    let tone = match property.verdict {
        Verdict::Satisfied => Tone::Good,
        Verdict::Inconclusive | Verdict::Unchecked => Tone::Doubtful,
        Verdict::Violated => Tone::Bad,
    };
    page.prefix().plain(&property.name).plain(": ").put(tone, property.verdict.to_string());
    page.plain(" (").plain(count(property.events, "event"));
    let counts = violations.iter().map(|violation| violation.count);
    let total = counts.fold(property.unlisted_violations, u64::saturating_add);
    if total > 1 {
        page.plain(", ").plain(count(total, "violation"));
    }
    if property.unlisted_violations > 0 {
        page.plain(format!(", {} not listed", property.unlisted_violations));
    }
    if property.suppressed > 0 {
        page.plain(format!(", {} suppressed", property.suppressed));
    }
    page.plain(")").end_line();
}

fn add_repeated(page: &mut Page, violation: &Violation) {
    page.plain("  ").put(Tone::Strong, format!("{} times", violation.count)).plain(": ");
    page.plain(violation.message.as_ref().unwrap_or(&violation.state));
    if let Some(place) = stack_on_one_line(violation.main_stack()) {
        page.put(Tone::Faint, format!(", in {place}"));
    }
    page.end_line();
}

fn add_unseen(page: &mut Page, events: &[String]) {
    if events.is_empty() {
        return;
    }
    let (named, rest) = events.split_at(events.len().min(MOST_UNSEEN));
    page.put(Tone::Doubtful, "  never happened: ").plain(named.join(", "));
    if !rest.is_empty() {
        page.plain(format!(", and {} more", rest.len()));
    }
    page.end_line();
}

fn add_unused_suppressions(page: &mut Page, unused: &[UnusedSuppression]) {
    if unused.is_empty() {
        return;
    }
    page.prefix().plain(count(unused.len() as u64, "suppression")).plain(" matched nothing").end_line();
    for suppression in unused.iter().take(MOST_UNUSED) {
        page.plain("  ").plain(&suppression.text);
        page.put(Tone::Faint, format!("  ({})", suppression.location)).end_line();
    }
    if unused.len() > MOST_UNUSED {
        page.plain(format!("  and {} more", unused.len() - MOST_UNUSED)).end_line();
    }
}
