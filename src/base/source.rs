//! The text of a file that the user wrote, and places in it.

/// A range of bytes in [`Source::text`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

/// The text of a property file, and the name that messages give it.
#[derive(Debug)]
pub struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    /// Takes the text of a file as any editor saves it: a byte-order mark is dropped, and every line ends in `\n`.
    pub fn new(name: &str, text: &str) -> Source {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        Source { name: name.to_owned(), text }
    }

    pub fn excerpt(&self, span: Span) -> &str {
        self.text.get(span.start..span.end).unwrap_or_default()
    }

    /// The text of `span` on one line, with a single space for each line break and its indentation.
    pub fn line_of_text(&self, span: Span) -> String {
        self.excerpt(span).lines().map(str::trim).collect::<Vec<_>>().join(" ")
    }

    /// The file and line at which `span` starts, such as `queue.prop:12`.
    pub fn location(&self, span: Span) -> String {
        let line = 1 + self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
        format!("{}:{line}", self.name)
    }

    /// Removes trailing white space from `span`. The parser includes it when a rule ends in an optional part that is
    /// absent.
    pub fn trim(&self, span: Span) -> Span {
        Span { end: span.start + self.excerpt(span).trim_end().len(), ..span }
    }
}
