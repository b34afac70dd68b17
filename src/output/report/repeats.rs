//! The summary's lines for the violations that happened more than once.

use std::cmp::Reverse;

use super::page::{Page, Tone};
use super::stack::{describe_briefly, stack_on_one_line};
use crate::base::frames::{before_signal, is_runtime, without_start_up};
use crate::base::report::{StackFrame, Violation};
use crate::base::text::count;

/// The most groups of one property that get a line. The JSON report has the counts of all.
const MOST_LINES: usize = 8;

/// Adds a line for each of the largest groups among `violations`, which are those of one property.
pub(super) fn add_repeats(page: &mut Page, violations: &[&Violation]) {
    let mut groups = Vec::from_iter(violations.iter().copied().filter(|violation| violation.count > 1));
    groups.sort_by_key(|violation| Reverse(violation.count));
    let (shown, rest) = groups.split_at(groups.len().min(MOST_LINES));
    for violation in shown {
        page.plain("  ").put(Tone::Strong, format!("{} times", violation.count)).plain(": ");
        page.plain(violation.message.as_ref().unwrap_or(&violation.state));
        if let Some(place) = stack_on_one_line(violation.main_stack()) {
            page.put(Tone::Faint, format!(", in {place}"));
        }
        let differences = differences(violation, shown);
        if !differences.is_empty() {
            page.put(Tone::Faint, format!(" (via {})", differences.join(" and ")));
        }
        page.end_line();
    }
    if !rest.is_empty() {
        let total = rest.iter().map(|violation| violation.count).fold(0, u64::saturating_add);
        page.plain(format!("  and {total} times in {}", count(rest.len() as u64, "smaller group"))).end_line();
    }
}

/// The places that tell `violation` from those of `groups` whose lines would otherwise read the same. Their messages
/// do not count, because those usually differ only in an address.
fn differences(violation: &Violation, groups: &[&Violation]) -> Vec<String> {
    let place = stack_on_one_line(violation.main_stack());
    let reads_alike =
        |other: &&&Violation| other.state == violation.state && stack_on_one_line(other.main_stack()) == place;
    let mut alike = Vec::from_iter(groups.iter().filter(reads_alike).map(|other| places(other)));
    let mut differences = Vec::new();
    for place in places(violation) {
        if alike.iter().any(|other| !other.contains(&place)) {
            alike.retain(|other| other.contains(&place));
            differences.push(place);
        }
    }
    differences
}

/// The places by which `violation` was grouped: the program's own frames, then the runtime's, then the guard.
fn places(violation: &Violation) -> Vec<String> {
    let pinned = violation.own_moves().filter(|step| step.is_pinned).map(|step| step.stack.as_slice());
    let stacks = [violation.main_stack()].into_iter().chain(pinned);
    let mut frames = Vec::from_iter(stacks.flat_map(|stack| before_signal(without_start_up(stack))));
    frames.sort_by_key(|frame| is_runtime(frame));
    let guard = violation.cause.as_ref().map(|cause| cause.location.clone());
    frames.into_iter().map(describe_exactly).chain(guard).collect()
}

/// The frame with its column, or without a line its offset, so that two calls in one line or function read differently.
fn describe_exactly(frame: &StackFrame) -> String {
    let brief = describe_briefly(frame);
    match (frame.line, frame.column, frame.offset) {
        (Some(_), Some(column), _) => format!("{brief}:{column}"),
        (None, _, Some(offset)) if frame.function.is_some() => format!("{brief}+{offset:#x}"),
        _ => brief,
    }
}
