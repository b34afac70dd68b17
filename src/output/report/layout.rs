//! What violations, crashes and summaries look like.

use super::frames::base_name;
use super::page::{Page, Tone};
use crate::base::input;
use crate::base::report::{Cause, Move, Outcome, Report, StackFrame, Verdict, Violation, ViolationKind, own_frames};
use crate::base::text::count;
use crate::base::text::printable;
use crate::base::value::Value;
use crate::output::shorten;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

const MAX_FRAMES: usize = 24;
/// The number of stack frames in a violation's backtrace that are printed with their line of source code. They are
/// usually the monitored function and its caller.
const QUOTED_FRAMES: usize = 2;
const MAX_VALUE_CHARACTERS: usize = 80;
const MAX_LINE_CHARACTERS: usize = 120;
const MAX_COLUMN_WIDTH: usize = 56;
const MAX_SOURCE_BYTES: u64 = 64 << 20;

impl Report {
    /// The summary as plain text: a line for each property with its verdict and its number of events, as
    /// [`super::show_summary`] prints it at the end of a run.
    pub fn render_summary(&self) -> String {
        let mut page = Page::new(false);
        page.summary(self);
        page.finish()
    }
}

impl Violation {
    /// The violation as the terminal shows it.
    pub fn render(&self, colour: bool) -> String {
        let mut page = Page::new(colour);
        page.violation(self);
        page.finish()
    }

    /// The violation as plain text, as [`Violation::render`] gives it, but without the list of events that led to it
    /// and without the backtrace.
    pub(super) fn render_brief(&self) -> String {
        let mut page = Page::new(false);
        page.brief(self);
        page.finish()
    }

    /// The stack frames of the violation's backtrace that the report shows. For a Go program, the runtime's own frames
    /// are cut from both ends.
    pub(super) fn frames(&self) -> &[StackFrame] {
        if self.go.is_some() { own_frames(&self.backtrace) } else { &self.backtrace }
    }
}

/// Formats the automaton's transitions in `moves`, one on a line, as in the report of a violation. `binding` is the key
/// of the automaton's instance, such as `fd = 4`, and event arguments that only repeat it are left out.
pub fn render_moves(moves: &[Move], binding: &[(String, Value)]) -> String {
    let mut page = Page::new(false);
    page.moves(moves, binding);
    page.finish()
}

impl Page {
    pub fn violation(&mut self, violation: &Violation) {
        self.brief(violation);
        if !violation.history.is_empty() {
            self.heading(if violation.history_truncated { "history (earlier events omitted)" } else { "history" });
            match violation.go {
                Some(_) => {
                    for step in &violation.history {
                        self.plain("    ").plain(&step.event).end_line();
                    }
                }
                None => self.moves(&violation.history, &violation.binding),
            }
        }
        self.backtrace(violation.frames());
    }

    fn brief(&mut self, violation: &Violation) {
        if let Some(finding) = &violation.go {
            self.go_violation(violation, finding);
            return;
        }
        self.prefix().plain("property ").put(Tone::Strong, &violation.property).plain(" ").put(Tone::Bad, "violated");
        if !violation.binding.is_empty() {
            self.plain(" for ").put(Tone::Strong, list(&violation.binding, " = "));
        }
        self.end_line();
        self.what_happened(violation);
        if let Some(cause) = &violation.cause {
            self.cause(cause);
        }
        if !violation.variables.is_empty() {
            self.label("variables").plain(list(&violation.variables, " = ")).end_line();
        }
    }

    pub fn crash(&mut self, signal_name: &str, thread: i32, backtrace: &[StackFrame], latest: &[(String, Vec<Move>)]) {
        self.prefix().plain("the program crashed with ").put(Tone::Bad, signal_name);
        self.plain(format!(" in thread {thread}")).end_line();
        self.backtrace(backtrace);
        for (property, moves) in latest.iter().filter(|(_, moves)| !moves.is_empty()) {
            self.heading(&format!("latest events of {property}"));
            self.moves(moves, &[]);
        }
    }

    pub fn summary(&mut self, report: &Report) {
        for property in &report.properties {
            let tone = match property.verdict {
                Verdict::Satisfied => Tone::Good,
                Verdict::Inconclusive | Verdict::Unchecked => Tone::Doubtful,
                Verdict::Violated => Tone::Bad,
            };
            self.prefix().plain(&property.name).plain(": ").put(tone, property.verdict.to_string());
            self.plain(" (").plain(count(property.events, "event"));
            let listed = report.violations.iter().filter(|violation| violation.property == property.name).count();
            let violations = listed as u64 + property.unlisted_violations;
            if violations > 1 {
                self.plain(", ").plain(count(violations, "violation"));
            }
            if property.unlisted_violations > 0 {
                self.plain(format!(", {} not listed", property.unlisted_violations));
            }
            self.plain(")").end_line();
            for reason in &property.reasons {
                self.plain("  ").paragraph(reason);
            }
        }
    }

    fn what_happened(&mut self, violation: &Violation) {
        let last = violation.history.last();
        let event = violation.cause.as_ref().map(|cause| &cause.event).or(last.map(|step| &step.event));
        let event = event.map_or("an event", String::as_str);
        self.plain("  ").plain(match violation.kind {
            ViolationKind::Pending => "the process exited in non-accepting state ".to_owned(),
            ViolationKind::Undefined => format!("{event} met an undefined expression in state "),
            ViolationKind::Invariant => format!("{event} broke "),
            _ => format!("{event} led to state "),
        });
        self.put(Tone::Strong, &violation.state);
        let process = violation.process.filter(|&process| Some(process) != violation.thread);
        let place = [
            violation.event_index.map(|index| format!("event {index}")),
            violation.thread.map(|thread| format!("thread {thread}")),
            process.map(|process| format!("process {process}")),
        ];
        let place: Vec<String> = place.into_iter().flatten().collect();
        if !place.is_empty() {
            self.put(Tone::Faint, format!(" ({})", place.join(", ")));
        }
        self.end_line();
    }

    fn cause(&mut self, cause: &Cause) {
        let (label, outcome) = match &cause.outcome {
            Outcome::Held => ("guard", "is true".to_owned()),
            Outcome::Failed => ("guard", "is false".to_owned()),
            Outcome::Undefined(reason) => ("expression", format!("is undefined: {reason}")),
        };
        let expression: Vec<&str> = cause.expression.lines().map(str::trim).collect();
        self.label(label).put(Tone::Strong, expression.join(" ")).plain("  ").put(Tone::Bad, outcome);
        self.put(Tone::Faint, format!("  ({})", cause.location)).end_line();
        if !cause.values.is_empty() {
            self.label("with").plain(list(&cause.values, " = ")).end_line();
        }
    }

    /// Adds a line for each of the automaton's transitions in `moves`, such as `close()  open -> closed`. Event
    /// arguments that only repeat `binding`, the key of the automaton's instance, are left out.
    fn moves(&mut self, moves: &[Move], binding: &[(String, Value)]) {
        let event = |step: &Move| {
            let arguments = step.arguments.iter().filter(|argument| !binding.contains(argument));
            format!("{}({})", step.event, list(arguments, "="))
        };
        let change = |step: &Move| format!("{} -> {}", step.from, step.to);
        let events = column(moves.iter().map(event));
        let changes = column(moves.iter().map(change));
        for ((step, event), change) in moves.iter().zip(events).zip(changes) {
            self.plain("    ").plain(event).plain("  ");
            self.put(if step.from == step.to { Tone::Faint } else { Tone::Plain }, change);
            if let Some(index) = step.event_index {
                self.put(Tone::Faint, format!("  event {index}"));
            }
            if let Some(caller) = step.stack.first() {
                let place = match (&caller.file, caller.line) {
                    (Some(file), Some(line)) => format!("at {}:{line}", base_name(file)),
                    _ => place(caller),
                };
                self.put(Tone::Faint, format!("  from {} {place}", function(caller)));
            }
            self.end_line();
        }
    }

    pub(super) fn backtrace(&mut self, frames: &[StackFrame]) {
        if frames.is_empty() {
            return;
        }
        self.heading("backtrace");
        let mut quoted = 0;
        for (number, frame) in frames.iter().take(MAX_FRAMES).enumerate() {
            self.put(Tone::Faint, format!("    #{number:<2} ")).put(Tone::Strong, function(frame));
            self.plain(" ").plain(place(frame)).end_line();
            if quoted < QUOTED_FRAMES
                && let Some((line, text)) = source_line(frame)
            {
                self.put(Tone::Faint, format!("        {line:>4} | ")).plain(text).end_line();
                quoted += 1;
            }
        }
        if let Some(notice) = unquoted(&frames[..frames.len().min(MAX_FRAMES)]) {
            self.put(Tone::Faint, format!("    {notice}")).end_line();
        }
        if frames.len() > MAX_FRAMES {
            self.put(Tone::Faint, format!("    and {} more", frames.len() - MAX_FRAMES)).end_line();
        }
    }

    pub(super) fn label(&mut self, label: &str) -> &mut Self {
        self.put(Tone::Faint, format!("  {label:<11}"))
    }

    pub(super) fn heading(&mut self, heading: &str) {
        self.put(Tone::Faint, format!("  {heading}")).end_line();
    }
}

/// Writes `values` as a list such as `a = 1, b = 2`, with `equals` after each name.
pub fn list<'a>(values: impl IntoIterator<Item = &'a (String, Value)>, equals: &str) -> String {
    let entry = |(name, value): &(String, Value)| {
        format!("{name}{equals}{}", shorten(&value.to_string(), MAX_VALUE_CHARACTERS))
    };
    values.into_iter().map(entry).collect::<Vec<_>>().join(", ")
}

/// Formats named input values, such as a counterexample of `monitor compare`, as in `xs = [1, 2], n = 0`.
pub fn assignments(values: &[(String, serde_json::Value)]) -> String {
    let spaced = |value: &serde_json::Value| {
        if value.is_array() { value.to_string().replace(',', ", ") } else { value.to_string() }
    };
    values.iter().map(|(name, value)| format!("{name} = {}", spaced(value))).collect::<Vec<_>>().join(", ")
}

/// Pads the strings in `cells` to one width, so that they line up as a column of a text table. A string longer than
/// `MAX_COLUMN_WIDTH` does not widen the others.
fn column(cells: impl Iterator<Item = String>) -> Vec<String> {
    let cells: Vec<String> = cells.map(|cell| printable(&cell).into_owned()).collect();
    let widths = cells.iter().map(|cell| cell.chars().count());
    let width = widths.filter(|&width| width <= MAX_COLUMN_WIDTH).max().unwrap_or(0);
    cells.iter().map(|cell| format!("{cell:width$}")).collect()
}

pub(super) fn function(frame: &StackFrame) -> String {
    frame.function.clone().unwrap_or_else(|| format!("{:#x}", frame.address))
}

pub(super) fn place(frame: &StackFrame) -> String {
    match (&frame.file, frame.line, &frame.module) {
        (Some(file), Some(line), _) => {
            let relative = std::env::current_dir().ok().and_then(|here| Path::new(file).strip_prefix(here).ok());
            format!("at {}:{line}", relative.unwrap_or(Path::new(file)).display())
        }
        (_, _, Some(module)) => format!("in {}", base_name(module)),
        _ => String::new(),
    }
}

fn edited_file(frame: &StackFrame) -> Option<&str> {
    frame.file.as_deref().filter(|file| input::is_newer(Path::new(file), frame.built))
}

/// A notice for a backtrace that names the source files of `frames` which were edited since the program was built, and
/// so are not quoted. Returns `None` if there are no such files.
pub(super) fn unquoted(frames: &[StackFrame]) -> Option<String> {
    let names = Vec::from_iter(BTreeSet::from_iter(frames.iter().filter_map(edited_file).map(base_name)));
    (!names.is_empty()).then(|| format!("(changed since the build, so not quoted: {})", names.join(", ")))
}

fn source_line(frame: &StackFrame) -> Option<(u32, String)> {
    let (line, text) = source_lines(frame, 0)?.pop()?;
    Some((line, shorten(&text.trim().replace('\t', " "), MAX_LINE_CHARACTERS)))
}

/// The source line of `frame` and `context` lines on each side of it, with their numbers.
pub(super) fn source_lines(frame: &StackFrame, context: u32) -> Option<Vec<(u32, String)>> {
    // The path comes from the program's debug information, and can name anything. Only a regular file is read, because
    // opening a pipe would block.
    let path = Path::new(frame.file.as_ref().filter(|_| edited_file(frame).is_none())?);
    let file = path.is_file().then(|| File::open(path))?.ok()?;
    let (first, last) = (frame.line?.saturating_sub(context), frame.line?.saturating_add(context));
    let lines = (1..=last).zip(BufReader::new(file.take(MAX_SOURCE_BYTES)).split(b'\n').map_while(Result::ok));
    let wanted = lines.skip_while(|&(line, _)| line < first);
    Some(wanted.map(|(line, bytes)| (line, String::from_utf8_lossy(&bytes).into_owned())).collect())
}
