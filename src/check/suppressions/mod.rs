//! Suppressions: lines of `NAME:PATTERN` by which the user accepts violations, as in the files of the sanitizers.
//!
//! `pattern` matches the part after the colon against a frame, and `suggestion` writes a line for a violation.

mod pattern;
mod suggestion;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use crate::base::diagnostic::Diagnostic;
use crate::base::input;
use crate::base::report::{StackFrame, UnusedSuppression, Violation, ViolationKind};
use crate::base::source::{Source, Span};
use pattern::Pattern;

pub use suggestion::line_for;

/// The lines of the user's files of suppressions, and which of them have matched so far.
#[derive(Clone, Debug, Default)]
pub struct Suppressions {
    lines: Vec<Line>,
}

#[derive(Clone, Debug)]
struct Line {
    /// The place of the line, such as `known.supp:3`.
    location: String,
    /// The whole of `NAME:PATTERN`. Both parts can contain colons, so the line is split only once the name to look for
    /// is known.
    text: String,
    is_used: bool,
}

impl Suppressions {
    pub fn load(files: &[PathBuf]) -> Result<Suppressions> {
        let mut lines = Vec::new();
        for file in files {
            let name = input::name(file);
            let text = input::read_text(input::open(file), &name, "suppression")?;
            lines.extend(Suppressions::parse(&name, &text)?.lines);
        }
        Ok(Suppressions { lines })
    }

    pub fn parse(file_name: &str, text: &str) -> Result<Suppressions, Diagnostic> {
        let source = Arc::new(Source::new(file_name, text));
        let mut lines = Vec::new();
        let mut start = 0;
        for (index, line) in source.text.split_inclusive('\n').enumerate() {
            let text = without_comment(line).trim();
            if !text.is_empty() {
                check_form(text, &source, source.trim(Span { start, end: start + line.len() }))?;
                let location = format!("{file_name}:{}", index + 1);
                lines.push(Line { location, text: text.to_owned(), is_used: false });
            }
            start += line.len();
        }
        Ok(Suppressions { lines })
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// Whether some line matches `violation`. Every line that does counts as used.
    pub fn suppresses(&mut self, violation: &Violation) -> bool {
        let kind = violation.kind.to_string();
        let frames = frames_of(violation);
        let mut is_suppressed = false;
        for line in &mut self.lines {
            let names = [violation.property.as_str(), &kind, "*"];
            if names.iter().filter_map(|name| line.pattern_for(name)).any(|pattern| pattern.matches_any(&frames)) {
                line.is_used = true;
                is_suppressed = true;
            }
        }
        is_suppressed
    }

    /// The lines that have matched no violation, in the order of the files.
    pub fn unused(&self) -> Vec<UnusedSuppression> {
        let unused = self.lines.iter().filter(|line| !line.is_used);
        unused.map(|line| UnusedSuppression { location: line.location.clone(), text: line.text.clone() }).collect()
    }
}

impl Line {
    /// The line's pattern, if its NAME is `name`.
    fn pattern_for(&self, name: &str) -> Option<Pattern<'_>> {
        let pattern = self.text.strip_prefix(name)?.trim_start().strip_prefix(':')?;
        Some(Pattern::new(pattern.trim_start()))
    }
}

/// The part of `line` before its comment. A `#` inside a word, as in `{lambda()#1}`, starts none.
fn without_comment(line: &str) -> &str {
    let starts_word = |&at: &usize| line[..at].chars().next_back().is_none_or(char::is_whitespace);
    line.match_indices('#').map(|(at, _)| at).find(starts_word).map_or(line, |at| &line[..at])
}

/// Refuses a line that lacks its NAME or its PATTERN. `text` is the line without its comment.
fn check_form(text: &str, source: &Arc<Source>, span: Span) -> Result<(), Diagnostic> {
    let error = |message: &str| Diagnostic::new(source, span, message);
    let form = "write one `NAME:PATTERN` on each line, where NAME is a property, a kind of violation or `*`";
    if text == "{" {
        return Err(error("this looks like a suppression file of Valgrind, which has another format")
            .help(form)
            .help("`fun:parse_*` becomes `*:^parse_`, and `obj:*/libz.so*` becomes `*:/libz.so`"));
    }
    // The `::` of a C++ or Rust path does not end a NAME.
    if text.starts_with(':') || !text.replace("::", "").contains(':') {
        return Err(error("this suppression has no NAME").help(form).help("`*:PATTERN` applies to every property"));
    }
    if text.strip_suffix(':').is_some_and(|name| !name.contains(':')) {
        return Err(error("this suppression has no PATTERN").help(format!("`{text}*` suppresses every violation")));
    }
    Ok(())
}

/// The frames that a pattern is matched against. The stack of the exit says nothing about a pending instance.
fn frames_of(violation: &Violation) -> Vec<&StackFrame> {
    let mut frames = Vec::new();
    if violation.kind != ViolationKind::Pending {
        frames.extend(&violation.backtrace);
    }
    frames.extend(violation.own_moves().flat_map(|step| &step.stack));
    if let Some(finding) = &violation.go {
        frames.extend(&finding.goroutine.spawned_at);
    }
    frames
}
