//! A report as one page that needs no other file and runs no script. All outside text enters through [`escape`].

use std::fmt::{Display, Write};

use super::history::{
    DEPTH_HINT, GAP, HistoryRow, history_heading, needs_deeper_stacks, no_past_remark, rows_of, split_lives,
};
use super::source::{source_lines, unquoted};
use super::stack::{function, place_after_function, stack_rows, unnamed_modules};
use super::summary::unseen_remark;
use crate::automata::diagram::Diagram;
use crate::automata::svg;
use crate::base::frames::{is_runtime, without_start_up};
use crate::base::report::{Report, StackFrame, Summary, UnusedSuppression, Violation};
use crate::base::text::printable;
use crate::lang::ir::Property;
use crate::output::graph;
use crate::output::shorten;

const STYLE: &str = include_str!("style.css");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";
/// The number of source lines that the HTML report quotes above and below the line of each stack frame.
const CONTEXT_LINES: u32 = 4;
/// The number of stack frames in a backtrace whose source excerpt is already expanded when the HTML report is opened.
const OPEN_FRAMES: usize = 4;
const MAX_LINE_CHARACTERS: usize = 240;

fn escape(text: impl Display) -> String {
    printable(&text.to_string()).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn escape_lines(text: &str) -> String {
    text.lines().map(|line| escape(line.replace('\t', "    ")) + "\n").collect()
}

/// The report as one self-contained HTML page. `subject` names the program or the trace, and `properties` are drawn
/// as automata.
pub(super) fn html_page(report: &Report, subject: &str, properties: &[Property]) -> String {
    let subject = escape(subject);
    let mut page = format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <title>monitor: {subject}</title>\n<style>\n{STYLE}</style>\n<h1>monitor: {subject}</h1>\n{}",
        verdicts(report)
    );
    for (index, violation) in report.violations.iter().enumerate() {
        let property = violated_part(properties, violation);
        _ = writeln!(page, "<section id=\"violation-{}\">\n{}</section>", index + 1, section(violation, property));
    }
    for parts in properties.chunk_by(|_, next| next.is_second_part()) {
        let property = &parts[0];
        _ = writeln!(page, "<section>\n<h2>Property {}</h2>", escape(&property.name));
        if report.violations.iter().all(|violation| violation.property != property.name) {
            page += &figure(&graph::of_properties(parts), "");
        }
        for (name, text) in property.source.files() {
            _ = writeln!(
                page,
                "<details><summary>{}</summary><pre>{}</pre></details>",
                escape(name),
                escape_lines(text)
            );
        }
        page += "</section>\n";
    }
    page + "</html>\n"
}

fn verdicts(report: &Report) -> String {
    let mut table = "<table>\n<tr><th>Property<th>Verdict<th>Events<th>Violations and remarks\n".to_owned();
    for summary in &report.properties {
        let own = (1..).zip(&report.violations).filter(|(_, violation)| violation.property == summary.name);
        let mut remarks = String::new();
        for (number, violation) in own {
            _ = write!(remarks, "<a href=\"#violation-{number}\">#{number}</a> ");
            if violation.count > 1 {
                _ = write!(remarks, "({} times) ", violation.count);
            }
        }
        if summary.unlisted_violations > 0 {
            _ = write!(remarks, "and {} not listed", summary.unlisted_violations);
        }
        remarks.extend(summary.reasons.iter().map(|reason| format!("<div>{}</div>", escape(reason))));
        if summary.suppressed > 0 {
            _ = write!(remarks, "<div>{} suppressed</div>", summary.suppressed);
        }
        if let Some(unseen) = unseen_remark(summary) {
            _ = write!(remarks, "<div class=\"faint\">{}</div>", escape(unseen));
        }
        let name = escape(&summary.name);
        let Summary { verdict, events, .. } = summary;
        _ = writeln!(table, "<tr><td>{name}<td class=\"{verdict}\">{verdict}<td>{events}<td>{remarks}");
    }
    table += "</table>\n";
    for UnusedSuppression { location, text } in &report.unused_suppressions {
        table += &remark(format!("The suppression {text} ({location}) matched nothing."));
    }
    table
}

/// Finds the automaton to draw for `violation` in the HTML report. A property may compile to two automata of the same
/// name, the second for its invariants and contracts, so this takes the one that has the state which the violation
/// names. If both have it, the kind of the violation decides, and failing that the first is taken.
fn violated_part<'a>(properties: &'a [Property], violation: &Violation) -> Option<&'a Property> {
    let parts = properties.iter().filter(|property| property.name == violation.property);
    let candidates = parts.filter_map(|part| {
        let state = part.states.iter().find(|state| state.name.text == violation.state)?;
        Some((part, state))
    });
    let best = candidates.max_by_key(|(part, state)| (state.violation_kind == violation.kind, !part.is_second_part()));
    best.map(|(part, _)| part)
}

fn section(violation: &Violation, property: Option<&Property>) -> String {
    let [opening, closing] = violation.render_around_stacks();
    let (headline, details) = opening.split_once('\n').unwrap_or((&opening, ""));
    let caption = "Red marks the way that this instance took, as far as its history goes. ";
    format!(
        "<h2>{}</h2>\n<div class=\"sides\">\n{}<div>\n{}{}{}{}{}</div>\n</div>\n",
        escape(headline.trim_start_matches("monitor: ")),
        property.map(|property| figure(&graph::of_violation(property, violation), caption)).unwrap_or_default(),
        unindented(details),
        main_stack(violation),
        history(violation),
        unindented(&closing),
        notes(violation),
    )
}

/// The terminal's lines in `text` as a block without their indentation, or nothing if there are none.
fn unindented(text: &str) -> String {
    let lines: String = text.lines().map(|line| escape(line.trim_start()) + "\n").collect();
    if lines.is_empty() { lines } else { format!("<pre>{lines}</pre>\n") }
}

fn figure(diagram: &Diagram, caption: &str) -> String {
    match svg::draw_diagram(diagram) {
        Ok(svg) => format!("<figure>{svg}<figcaption>{caption}A double ring is accepting.</figcaption></figure>\n"),
        Err(error) => format!("<p class=\"faint\">The automaton is not drawn: {}.</p>\n", escape(error)),
    }
}

fn history(violation: &Violation) -> String {
    let rows = rows_of(violation);
    let (former, own) = split_lives(&rows);
    let mut text = String::new();
    for (index, row) in former.iter().enumerate() {
        _ = writeln!(text, "<h3>{}</h3>", escape(row.former_heading(index == 0, &violation.binding)));
        text += &stack(without_start_up(&row.step.stack), Role::Move);
        if row.step.follows_gap {
            text += &remark(GAP);
        }
    }
    if !own.is_empty() {
        text += &heading(&history_heading(violation));
        text += "<table class=\"history\">\n";
        for row in own {
            text += &history_row(violation, row);
        }
        text += "</table>\n";
    }
    text.extend(no_past_remark(violation).map(remark));
    if needs_deeper_stacks(violation) {
        text += &remark(DEPTH_HINT);
    }
    text
}

fn history_row(violation: &Violation, row: &HistoryRow) -> String {
    let step = row.step;
    if violation.go.is_some() {
        return format!("<tr><td>{}<td class=\"faint\">{}\n", escape(&step.event), escape(row.origin()));
    }
    let mut text = String::new();
    if step.follows_gap {
        _ = writeln!(text, "<tr><td colspan=\"3\" class=\"faint\">{GAP}");
    }
    let event = escape(row.event(&violation.binding));
    let change = escape(step.change("→"));
    let mut origin = escape(row.origin());
    let source = row.caller_on_the_line().map(excerpt).unwrap_or_default();
    if !source.is_empty() {
        origin = format!("<details><summary>{origin}</summary><pre>{source}</pre></details>");
    }
    _ = writeln!(text, "<tr><td>{event}<td>{change}<td class=\"faint\">{origin}");
    if !row.frames_below().is_empty() {
        let frames = stack(without_start_up(row.frames_below()), Role::Move);
        _ = writeln!(text, "<tr><td colspan=\"3\" class=\"stack\">{frames}");
    }
    text
}

/// A heading for the terminal's `title`, whose remark in parentheses, if it has one, is set faintly.
fn heading(title: &str) -> String {
    let (name, remark) = title.split_at(title.find(" (").unwrap_or(title.len()));
    format!("<h3>{name}<span class=\"faint\">{remark}</span></h3>\n")
}

fn remark(text: impl Display) -> String {
    format!("<p class=\"faint\">{}</p>\n", escape(text))
}

fn main_stack(violation: &Violation) -> String {
    let frames = violation.frames();
    if frames.is_empty() { String::new() } else { heading(violation.frames_heading()) + &stack(frames, Role::Main) }
}

/// The notes that end a violation: the source files that are not quoted, the build ids, and the line that suppresses
/// it.
fn notes(violation: &Violation) -> String {
    let mut text = unquoted(violation.all_frames().filter(|frame| !is_runtime(frame))).map(remark).unwrap_or_default();
    for (module, build_id) in unnamed_modules(violation.all_frames()) {
        text += &remark(format!("{module} has the build id {build_id}."));
    }
    if let Some(line) = &violation.suppression {
        _ = writeln!(text, "{}<pre>{}</pre>", heading("suppression"), escape(line));
    }
    text
}

/// Which of a violation's stacks is being shown.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// The stack says where the violation is. The history refers to its frames by number, and the first are expanded.
    Main,
    Move,
}

/// The frames of a stack, each of which expands to its source.
fn stack(frames: &[StackFrame], role: Role) -> String {
    let label = |number: usize| if role == Role::Main { format!("#{number}") } else { "from".to_owned() };
    let mut open = if role == Role::Main { OPEN_FRAMES } else { 0 };
    let mut text = String::new();
    for row in stack_rows(frames) {
        if row.cycle.is_some() {
            _ = writeln!(text, "<div class=\"frame faint\">{}</div>", row.fold_notice());
            continue;
        }
        let [frame] = row.frames else {
            _ = writeln!(text, "<details class=\"faint\"><summary>{}</summary>", row.fold_notice());
            for (number, frame) in (row.number..).zip(row.frames) {
                text += &quoted_frame(&label(number), frame, &excerpt(frame), false);
            }
            text += "</details>\n";
            continue;
        };
        let source = if frame.is_signal { String::new() } else { excerpt(frame) };
        let is_open = open > 0 && !source.is_empty() && !is_runtime(frame);
        open -= usize::from(is_open);
        text += &quoted_frame(&label(row.number), frame, &source, is_open);
    }
    text
}

fn quoted_frame(label: &str, frame: &StackFrame, source: &str, is_open: bool) -> String {
    let title = format!("{label} <b>{}</b> {}", escape(function(frame)), escape(place_after_function(frame)));
    if source.is_empty() {
        return format!("<div class=\"frame\">{title}</div>\n");
    }
    format!("<details{}><summary>{title}</summary><pre>{source}</pre></details>\n", if is_open { " open" } else { "" })
}

/// The source lines around `frame` as HTML, with its own line marked. It is empty if they cannot be quoted.
fn excerpt(frame: &StackFrame) -> String {
    let quote = |(line, source): (u32, String)| {
        let source = escape(shorten(&source.trim_end().replace('\t', "    "), MAX_LINE_CHARACTERS));
        let row = format!("<span class=\"faint\">{line:>5}</span>  {source}");
        if Some(line) == frame.line { format!("<mark>{row}</mark>\n") } else { row + "\n" }
    };
    source_lines(frame, CONTEXT_LINES).into_iter().flatten().map(quote).collect()
}
