//! The lines that end a run: each property's verdict and totals, and the suppressions that matched nothing.

use super::page::{Page, Tone};
use super::repeats::add_repeats;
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
        add_repeats(page, &violations);
        // The other verdicts cannot be taken for a pass, and their runs often end before most events.
        if matches!(property.verdict, Verdict::Satisfied | Verdict::Inconclusive)
            && let Some(remark) = unseen_remark(property)
        {
            page.plain("  ").put(Tone::Doubtful, remark).end_line();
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
    let bytes = violations.iter().filter_map(|it| Some(it.lost?.bytes)).fold(0, u64::saturating_add);
    if bytes > 0 {
        let bound = if property.unlisted_violations > 0 { "at least " } else { "" };
        page.plain(format!(", {bound}{} lost", count(bytes, "byte")));
    }
    if property.unlisted_violations > 0 {
        page.plain(format!(", {} not listed", property.unlisted_violations));
    }
    if property.suppressed > 0 {
        page.plain(format!(", {} suppressed", property.suppressed));
    }
    page.plain(")").end_line();
}

/// The line about the events that `property` needs and that never happened, if there are any.
pub(super) fn unseen_remark(property: &Summary) -> Option<String> {
    let first = property.unseen.first()?;
    let (named, rest) = property.unseen.split_at(property.unseen.len().min(MOST_UNSEEN));
    Some(match rest.len() {
        0 => format!("never happened: {}", named.join(", ")),
        _ if property.events == 0 => format!("none of the events that it waits for happened, such as {first}"),
        more => format!("never happened: {}, and {more} more", named.join(", ")),
    })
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
