//! The moves of an instance as rows, in which no stack is spelt out twice, and those rows on the terminal.

use super::page::{Page, Tone};
use super::stack::{describe_briefly, is_same_stack};
use super::values::list;
use crate::base::frames::{first_outside_runtime, without_start_up};
use crate::base::report::{Move, StackFrame, Violation, ViolationKind};
use crate::base::text::printable;
use crate::base::value::Value;

pub(super) const GAP: &str = "... (events may be missing here)";
pub(super) const DEPTH_HINT: &str = "(for deeper stacks, use --stack-depth N, or `stacks N` in the property)";
const MAX_COLUMN_WIDTH: usize = 56;

/// One move of a history, or several consecutive ones that are alike in every way.
pub(super) struct HistoryRow<'a> {
    pub step: &'a Move,
    times: usize,
    stack: StackDisplay,
    /// The number by which later rows refer to this row's stack, if any does.
    tag: Option<usize>,
}

/// How a row of a history shows its move's stack.
#[derive(Clone, Copy, PartialEq)]
enum StackDisplay {
    /// The stack is empty or has one call, and fits on the row's own line.
    OnTheLine,
    /// The stack follows on lines of its own.
    Below,
    /// The stack is the violation's main stack, which is shown before the history, from the frame with this number on.
    AsMainStack(usize),
    AsPreviousRow,
    /// The stack is that of the earlier row with this tag.
    AsTagged(usize),
}

impl HistoryRow<'_> {
    /// The event with its arguments, but for those that only repeat `binding`, the key of the instance.
    pub fn event(&self, binding: &[(String, Value)]) -> String {
        let arguments = self.step.arguments.iter().filter(|argument| !binding.contains(argument));
        self.step.event_with(list(arguments, "="))
    }

    /// The heading for a row of a former life, such as `this block was already freed, by free`. `is_latest` says
    /// whether its move ended that life.
    pub fn former_heading(&self, is_latest: bool, binding: &[(String, Value)]) -> String {
        let Move { event, to, .. } = self.step;
        let event = event.strip_prefix("after ").unwrap_or(event);
        if is_latest {
            format!("this {} was already {to}, by {event}", key_name(binding))
        } else {
            format!("before that it was {to}, by {event}")
        }
    }

    /// The frames that are to follow on lines of their own, which may be none.
    pub fn frames_below(&self) -> &[StackFrame] {
        if self.stack == StackDisplay::Below { &self.step.stack } else { &[] }
    }

    /// The caller that [`HistoryRow::origin`] names, if it names one.
    pub fn caller_on_the_line(&self) -> Option<&StackFrame> {
        self.step.stack.first().filter(|_| self.stack == StackDisplay::OnTheLine)
    }

    /// The end of the row's line, which says how often the move was made, and from where.
    pub fn origin(&self) -> String {
        let mut parts = Vec::new();
        if self.times > 1 {
            parts.push(format!("{} times", self.times));
        }
        if let Some(index) = self.step.event_index {
            parts.push(format!("event {index}"));
        }
        if let Some(tag) = self.tag {
            parts.push(format!("[{tag}]"));
        }
        let frames = without_start_up(&self.step.stack);
        match self.stack {
            StackDisplay::OnTheLine if !frames.is_empty() => {
                let places = Vec::from_iter(frames.iter().map(describe_briefly));
                parts.push(format!("from {}", places.join(", inlined in ")));
            }
            StackDisplay::OnTheLine | StackDisplay::Below => {}
            StackDisplay::AsMainStack(number) => {
                // The runtime's frames may be folded in the main stack, where they then have no number to refer to.
                let own = first_outside_runtime(frames);
                let caller = frames.get(own).map(describe_briefly).unwrap_or_default();
                parts.push(format!("from {caller} (#{} above)", number + own));
            }
            StackDisplay::AsPreviousRow => parts.push("(same stack)".to_owned()),
            StackDisplay::AsTagged(tag) => parts.push(format!("(same stack as [{tag}])")),
        }
        parts.join("  ")
    }
}

/// The word for the key `binding` in a sentence, such as `block`.
fn key_name(binding: &[(String, Value)]) -> &str {
    match binding {
        [(name, _)] => name,
        _ => "key",
    }
}

/// The move that broke the property, if the instance made no other and the backtrace already shows its stack. A history
/// of that move alone would only repeat the violation.
pub(super) fn only_move(violation: &Violation) -> Option<&Move> {
    let mut own = violation.history.iter().filter(|step| !step.is_former);
    let step = own.next().filter(|_| own.next().is_none() && !violation.history_truncated)?;
    let is_shown = position_in(violation.frames(), &step.stack).is_some();
    (violation.kind == ViolationKind::State && violation.cycle_length.is_none() && is_shown).then_some(step)
}

/// The rows that the report of `violation` shows after its main stack.
pub(super) fn rows_of(violation: &Violation) -> Vec<HistoryRow<'_>> {
    let mut rows = history_rows(&violation.history, violation.frames());
    if only_move(violation).is_some() {
        rows.retain(|row| row.step.is_former);
    }
    rows
}

/// A remark for a key of which nothing is known but the violation. A former life may have been forgotten, so its
/// absence must not be taken for proof that there was none.
pub(super) fn no_past_remark(violation: &Violation) -> Option<String> {
    let has_no_past = !violation.binding.is_empty() && violation.history.len() == 1 && only_move(violation).is_some();
    let key = key_name(&violation.binding);
    has_no_past.then(|| format!("no earlier event of this {key} is on record, but old ones can be forgotten"))
}

/// Turns `moves` into rows: those of a former life, latest first, and then the others, oldest first. `main_stack` is
/// the stack that the report has already shown, which may be empty.
pub(super) fn history_rows<'a>(moves: &'a [Move], main_stack: &[StackFrame]) -> Vec<HistoryRow<'a>> {
    let mut rows: Vec<HistoryRow> = Vec::new();
    let mut tags = 0;
    let (former, own) = moves.split_at(moves.iter().take_while(|step| step.is_former).count());
    for run in former.chunk_by(is_repeated_by).rev().chain(own.chunk_by(is_repeated_by)) {
        let step = &run[0];
        let has_same_stack = |row: &HistoryRow| is_same_stack(&row.step.stack, &step.stack);
        let stack = if fits_on_a_line(&step.stack) {
            StackDisplay::OnTheLine
        } else if let Some(number) = position_in(main_stack, &step.stack) {
            StackDisplay::AsMainStack(number)
        } else if rows.last().is_some_and(|row| has_same_stack(row) && row.step.is_former == step.is_former) {
            StackDisplay::AsPreviousRow
        } else if let Some(earlier) = rows.iter_mut().find(|row| has_same_stack(row)) {
            StackDisplay::AsTagged(*earlier.tag.get_or_insert_with(|| {
                tags += 1;
                tags
            }))
        } else {
            StackDisplay::Below
        };
        rows.push(HistoryRow { step, times: run.len(), stack, tag: None });
    }
    rows
}

/// The heading for the rows of the present instance. It mentions omitted events only if no row marks where they were.
pub(super) fn history_heading(violation: &Violation) -> String {
    match violation.cycle_length {
        Some(length) => format!("cycle (of length {length})"),
        None if is_cut_without_a_gap(&violation.history, violation.history_truncated) => {
            "history (earlier events omitted)".to_owned()
        }
        None => "history".to_owned(),
    }
}

fn is_cut_without_a_gap(moves: &[Move], is_truncated: bool) -> bool {
    is_truncated && !moves.iter().any(|step| step.follows_gap && !step.is_former)
}

/// Whether each move has only its caller, and some caller has callers of its own that the report does not show.
pub(super) fn needs_deeper_stacks(violation: &Violation) -> bool {
    let is_cut_short = |step: &Move| {
        let is_in_backtrace =
            violation.kind != ViolationKind::Pending && position_in(&violation.backtrace, &step.stack).is_some();
        let is_main = |frame: &StackFrame| matches!(frame.function.as_deref(), Some("main" | "main.main"));
        !is_in_backtrace && step.stack.last().is_some_and(|frame| !is_main(frame))
    };
    violation.stack_depth == Some(1) && violation.history.iter().any(is_cut_short)
}

fn is_repeated_by(step: &Move, next: &Move) -> bool {
    let is_same_transition = step.event == next.event && step.from == next.from && step.to == next.to;
    let is_same_call = step.arguments == next.arguments && is_same_stack(&step.stack, &next.stack);
    let is_continued = !next.follows_gap && next.event_index.is_none();
    is_same_transition && is_same_call && is_continued
}

/// The number of the frame in `main_stack` at which `stack` begins, if it is a part of it. Start-up frames are ignored.
fn position_in(main_stack: &[StackFrame], stack: &[StackFrame]) -> Option<usize> {
    let stack = without_start_up(stack);
    main_stack.windows(stack.len().max(1)).position(|window| is_same_stack(window, stack))
}

/// Whether `stack` has at most one call, in a function that may be inlined in one other.
fn fits_on_a_line(stack: &[StackFrame]) -> bool {
    match without_start_up(stack) {
        [] | [_] => true,
        [inner, outer] => inner.address == outer.address,
        _ => false,
    }
}

/// Formats `moves` as in the report of a violation. `binding` is the key of their instance, such as `fd = 4`, and
/// `is_truncated` says whether it made more moves than these.
pub fn render_moves(moves: &[Move], binding: &[(String, Value)], is_truncated: bool) -> String {
    let mut page = Page::new(false);
    if is_cut_without_a_gap(moves, is_truncated) {
        page.plain("    (earlier events omitted)").end_line();
    }
    let heading = moves.iter().any(|step| step.is_former).then_some("history");
    page.history(heading, &history_rows(moves, &[]), binding);
    page.build_ids(moves.iter().flat_map(|step| without_start_up(&step.stack)));
    page.finish()
}

impl Page {
    /// Adds a line for each of `rows`, such as `close()  open -> closed`, with its stack. Each row of a former life is
    /// a heading of its own, and the others come under `heading`.
    pub(super) fn history(&mut self, heading: Option<&str>, rows: &[HistoryRow], binding: &[(String, Value)]) {
        let (former, own) = split_lives(rows);
        for (index, row) in former.iter().enumerate() {
            self.plain("  ").put(Tone::Strong, row.former_heading(index == 0, binding));
            self.plain("  ").put(Tone::Faint, row.origin()).end_line();
            self.callers(row.frames_below());
            self.gap_before(row);
        }
        if let Some(heading) = heading.filter(|_| !own.is_empty()) {
            self.heading(heading);
        }
        let events = column(own.iter().map(|row| row.event(binding)));
        let changes = column(own.iter().map(|row| row.step.change("->")));
        for ((row, event), change) in own.iter().zip(events).zip(changes) {
            self.gap_before(row);
            self.plain("    ").plain(event).plain("  ");
            self.put(if row.step.from == row.step.to { Tone::Faint } else { Tone::Plain }, change);
            self.plain("  ").put(Tone::Faint, row.origin()).end_line();
            self.callers(row.frames_below());
        }
    }

    /// Adds a line if events may be missing that happened just before the move of `row`.
    fn gap_before(&mut self, row: &HistoryRow) {
        if row.step.follows_gap {
            self.put(Tone::Faint, format!("    {GAP}")).end_line();
        }
    }
}

/// Splits `rows` into those of a former life and those of the present instance.
pub(super) fn split_lives<'a, 'b>(rows: &'a [HistoryRow<'b>]) -> (&'a [HistoryRow<'b>], &'a [HistoryRow<'b>]) {
    rows.split_at(rows.iter().take_while(|row| row.step.is_former).count())
}

/// Pads the strings in `cells` to one width, so that they line up as a column of a text table. A string longer than
/// `MAX_COLUMN_WIDTH` does not widen the others.
fn column(cells: impl Iterator<Item = String>) -> Vec<String> {
    let cells: Vec<String> = cells.map(|cell| printable(&cell).into_owned()).collect();
    let widths = cells.iter().map(|cell| cell.chars().count());
    let width = widths.filter(|&width| width <= MAX_COLUMN_WIDTH).max().unwrap_or(0);
    cells.iter().map(|cell| format!("{cell:width$}")).collect()
}
