//! A report as one page that needs no other file and runs no script. All outside text enters through [`escape`].

use std::fmt::{Display, Write};

use super::layout::{function, list, place, source_lines, unquoted};
use crate::automata::diagram::Diagram;
use crate::automata::svg;
use crate::base::report::{Report, StackFrame, Summary, Violation};
use crate::base::text::printable;
use crate::lang::ir::Property;
use crate::output::graph;
use crate::output::shorten;

const STYLE: &str = include_str!("html.css");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";
/// The number of source lines that the HTML report quotes above and below the line of each stack frame.
const CONTEXT_LINES: u32 = 4;
/// The number of stack frames in a backtrace whose source excerpt is already expanded when the HTML report is opened.
const OPEN_FRAMES: usize = 2;
const MAX_LINE_CHARACTERS: usize = 240;

fn escape(text: impl Display) -> String {
    printable(&text.to_string()).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn escape_lines(text: &str) -> String {
    text.lines().map(|line| escape(line.replace('\t', "    ")) + "\n").collect()
}

impl Report {
    /// The report as one self-contained HTML page. `subject` names the program or the trace, and `properties` are drawn
    /// as automata.
    pub fn html(&self, subject: &str, properties: &[Property]) -> String {
        let subject = escape(subject);
        let mut page = format!(
            "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <title>monitor: {subject}</title>\n<style>\n{STYLE}</style>\n<h1>monitor: {subject}</h1>\n{}",
            self.verdicts()
        );
        for (index, violation) in self.violations.iter().enumerate() {
            let property = violated_part(properties, violation);
            _ = writeln!(page, "<section id=\"violation-{}\">\n{}</section>", index + 1, section(violation, property));
        }
        for parts in properties.chunk_by(|_, next| next.is_second_part()) {
            let property = &parts[0];
            _ = writeln!(page, "<section>\n<h2>Property {}</h2>", escape(&property.name));
            if self.violations.iter().all(|violation| violation.property != property.name) {
                page += &figure(&graph::of_properties(parts), "");
            }
            let name = escape(&property.source.name);
            let text = escape_lines(&property.source.text);
            _ = writeln!(page, "<details><summary>{name}</summary><pre>{text}</pre></details>\n</section>");
        }
        page + "</html>\n"
    }

    fn verdicts(&self) -> String {
        let mut table = "<table>\n<tr><th>Property<th>Verdict<th>Events<th>Violations and remarks\n".to_owned();
        for summary in &self.properties {
            let own = (1..).zip(&self.violations).filter(|(_, violation)| violation.property == summary.name);
            let mut remarks: String =
                own.map(|(number, _)| format!("<a href=\"#violation-{number}\">#{number}</a> ")).collect();
            if summary.unlisted_violations > 0 {
                _ = write!(remarks, "and {} not listed", summary.unlisted_violations);
            }
            remarks.extend(summary.reasons.iter().map(|reason| format!("<div>{}</div>", escape(reason))));
            let name = escape(&summary.name);
            let Summary { verdict, events, .. } = summary;
            _ = writeln!(table, "<tr><td>{name}<td class=\"{verdict}\">{verdict}<td>{events}<td>{remarks}");
        }
        table + "</table>\n"
    }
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
    let brief = violation.render_brief();
    let (headline, details) = brief.split_once('\n').unwrap_or((&brief, ""));
    let details: String = details.lines().map(|line| escape(line.trim_start()) + "\n").collect();
    let caption = "Red marks the way that this instance took, as far as its history goes. ";
    format!(
        "<h2>{}</h2>\n<div class=\"sides\">\n{}<div>\n<pre>{details}</pre>\n{}{}</div>\n</div>\n",
        escape(headline.trim_start_matches("monitor: ")),
        property.map(|property| figure(&graph::of_violation(property, violation), caption)).unwrap_or_default(),
        history(violation),
        backtrace(violation.frames()),
    )
}

fn figure(diagram: &Diagram, caption: &str) -> String {
    match svg::draw_diagram(diagram) {
        Ok(svg) => format!("<figure>{svg}<figcaption>{caption}A double ring is accepting.</figcaption></figure>\n"),
        Err(error) => format!("<p class=\"faint\">The automaton is not drawn: {}.</p>\n", escape(error)),
    }
}

fn history(violation: &Violation) -> String {
    if violation.history.is_empty() {
        return String::new();
    }
    let omission =
        if violation.history_truncated { " <span class=\"faint\">(earlier events omitted)</span>" } else { "" };
    let mut table = format!("<h3>History{omission}</h3>\n<table class=\"history\">\n");
    for step in &violation.history {
        if violation.go.is_some() {
            _ = writeln!(table, "<tr><td>{}", escape(&step.event));
            continue;
        }
        let arguments = step.arguments.iter().filter(|argument| !violation.binding.contains(argument));
        let caller = step.stack.first().map(|caller| format!("{} {}", function(caller), place(caller)));
        let origin = caller.or(step.event_index.map(|index| format!("event {index}"))).unwrap_or_default();
        _ = writeln!(
            table,
            "<tr><td>{}<td>{}<td class=\"faint\">{}",
            escape(format!("{}({})", step.event, list(arguments, "="))),
            escape(format!("{} → {}", step.from, step.to)),
            escape(origin),
        );
    }
    table + "</table>\n"
}

fn backtrace(frames: &[StackFrame]) -> String {
    if frames.is_empty() {
        return String::new();
    }
    let mut text = "<h3>Backtrace</h3>\n".to_owned();
    let mut quoted = 0;
    for (number, frame) in frames.iter().enumerate() {
        let title = format!("#{number} <b>{}</b> {}", escape(function(frame)), escape(place(frame)));
        let quote = |(line, source): (u32, String)| {
            let source = escape(shorten(&source.trim_end().replace('\t', "    "), MAX_LINE_CHARACTERS));
            let row = format!("<span class=\"faint\">{line:>5}</span>  {source}");
            if Some(line) == frame.line { format!("<mark>{row}</mark>\n") } else { row + "\n" }
        };
        let source: String = source_lines(frame, CONTEXT_LINES).into_iter().flatten().map(quote).collect();
        if source.is_empty() {
            _ = writeln!(text, "<div class=\"frame\">{title}</div>");
        } else {
            let open = if quoted < OPEN_FRAMES { " open" } else { "" };
            _ = writeln!(text, "<details{open}><summary>{title}</summary><pre>{source}</pre></details>");
            quoted += 1;
        }
    }
    if let Some(notice) = unquoted(frames) {
        text += &format!("<p class=\"faint\">{}</p>\n", escape(notice));
    }
    text
}
