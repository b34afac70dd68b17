//! Errors and warnings that point into a file that the user wrote, and suggestions for misspelt names.

use std::fmt;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::source::{Source, Span};
use super::text::printable;

const MAX_SUGGESTIONS: usize = 3;

/// An error or a warning about a span of a source file, with lines of help.
#[derive(Clone, Debug)]
pub struct Diagnostic {
    source: Arc<Source>,
    span: Span,
    message: String,
    help: Vec<String>,
    is_warning: bool,
}

impl Diagnostic {
    pub fn new(source: &Arc<Source>, span: Span, message: impl Into<String>) -> Self {
        Self { source: Arc::clone(source), span, message: message.into(), help: Vec::new(), is_warning: false }
    }

    pub fn help(mut self, text: impl Into<String>) -> Self {
        self.help.push(text.into());
        self
    }

    /// Adds a "did you mean" line with the `candidates` that are spelt nearly like `wrong`, if there are any.
    pub fn suggest(self, wrong: &str, candidates: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.suggest_all(&nearest(wrong, candidates))
    }

    /// Adds a "did you mean" line with the `names`, if there are any.
    pub fn suggest_all(mut self, names: &[String]) -> Self {
        self.help.extend(question(names));
        self
    }

    pub fn warning(self) -> Self {
        Self { is_warning: true, ..self }
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    pub fn span(&self) -> Span {
        self.span
    }

    /// The source text that the diagnostic points at.
    pub fn excerpt(&self) -> &str {
        self.source.excerpt(self.span)
    }

    pub fn location(&self) -> String {
        self.source.location(self.span)
    }

    pub fn render(&self, colour: bool) -> String {
        let (name, file) = self.source.file_at(self.span.start);
        let text = self.source.excerpt(file);
        let start = text.floor_char_boundary(self.span.start - file.start);
        let end = text.floor_char_boundary(self.span.end.saturating_sub(file.start)).max(start);
        // The renderer makes C0 control characters visible, but would pass C1 controls on to the terminal. A C1 control
        // and `¿` both take two bytes, so the replacement keeps the span valid.
        let shown = text.replace(|character| ('\u{80}'..='\u{9f}').contains(&character), "¿");
        let snippet = Snippet::source(shown).path(printable(name)).annotation(AnnotationKind::Primary.span(start..end));
        let level = if self.is_warning { Level::WARNING } else { Level::ERROR };
        let help = self.help.iter().map(|help| Level::HELP.message(printable(help)));
        let group = level.primary_title(printable(&self.message)).element(snippet).elements(help);
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        renderer.render(&[group])
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.render(false))
    }
}

impl std::error::Error for Diagnostic {}

/// The message of `error` in one line, without the source excerpt that a [`Diagnostic`] would print.
pub fn one_line_message(error: &anyhow::Error) -> String {
    error.downcast_ref::<Diagnostic>().map_or_else(|| format!("{error:#}"), |found| found.message().to_owned())
}

/// The few `candidates` that `wrong` could be a misspelling of, nearest first.
pub fn nearest(wrong: &str, candidates: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    let lowered = wrong.to_lowercase();
    let mut near: Vec<(usize, String)> = candidates
        .into_iter()
        .filter(|candidate| candidate.as_ref() != wrong)
        .filter_map(|candidate| Some((distance(&lowered, candidate.as_ref())?, candidate.as_ref().to_owned())))
        .collect();
    near.sort();
    near.dedup();
    let best = near.first().map_or(0, |&(distance, _)| distance);
    near.into_iter()
        .take_while(|&(distance, _)| distance <= best + 1)
        .take(MAX_SUGGESTIONS)
        .map(|(_, name)| name)
        .collect()
}

/// The edit distance from `lowered`, a name in lower case, to `candidate`, or `None` if it is too large for a typo.
/// Leaving out a qualifier, as in `push` for `Queue::push`, counts as one edit.
fn distance(lowered: &str, candidate: &str) -> Option<usize> {
    let lacks_qualifier = || {
        let (qualifier, tail) = candidate.split_at_checked(candidate.len().checked_sub(lowered.len())?)?;
        (qualifier.ends_with([':', '.']) && tail.eq_ignore_ascii_case(lowered)).then_some(1)
    };
    let allowed = ((lowered.len() + 1) / 3).min(4);
    let edits = || {
        let comparable = candidate.len().abs_diff(lowered.len()) <= allowed;
        comparable.then(|| strsim::osa_distance(lowered, &candidate.to_lowercase())).filter(|&edits| edits <= allowed)
    };
    lacks_qualifier().or_else(edits)
}

pub fn did_you_mean(wrong: &str, candidates: impl IntoIterator<Item = impl AsRef<str>>) -> Option<String> {
    question(&nearest(wrong, candidates))
}

fn question(names: &[String]) -> Option<String> {
    if names.is_empty() {
        return None;
    }
    Some(format!("did you mean `{}`?", names.join("` or `")))
}
