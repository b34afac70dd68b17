//! The text of a file that the user wrote, and places in it.

/// A range of bytes in [`Source::text`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

/// The text of a property file, and the name that messages give it.
#[derive(Clone, Debug)]
pub struct Source {
    pub name: String,
    /// The file's own text, followed by that of each file that it includes.
    pub text: String,
    /// The name of each included file, with the offset in `text` at which it starts.
    pub included: Vec<(usize, String)>,
    /// Whether `included` is known to be complete, so that no file is read for an `include` line.
    pub is_whole: bool,
}

impl Source {
    /// Takes the text of a file as any editor saves it: a byte-order mark is dropped, and every line ends in `\n`.
    pub fn new(name: &str, text: &str) -> Source {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        Source { name: name.to_owned(), text, included: Vec::new(), is_whole: false }
    }

    /// Appends the text of the included file `other`, and returns the offset at which it starts.
    pub fn include(&mut self, other: &Source) -> usize {
        self.text.push('\n');
        let start = self.text.len();
        self.text.push_str(&other.text);
        self.included.push((start, other.name.clone()));
        start
    }

    /// The name of the file that has the byte at `offset`, and that file's part of the text.
    pub fn file_at(&self, offset: usize) -> (&str, Span) {
        let (before, after) = self.included.split_at(self.included.partition_point(|&(start, _)| start <= offset));
        let (start, name) = before.last().map_or((0, &self.name), |(start, name)| (*start, name));
        // The line break before an included file belongs to no file.
        (name, Span { start, end: after.first().map_or(self.text.len(), |(next, _)| next - 1) })
    }

    /// The text without that of the included files.
    pub fn own_text(&self) -> &str {
        let (_, own) = self.file_at(0);
        self.excerpt(own)
    }

    /// The name and the text of the file, and of each that it includes.
    pub fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        let starts = [0].into_iter().chain(self.included.iter().map(|&(start, _)| start));
        starts.map(|start| self.file_at(start)).map(|(name, span)| (name, self.excerpt(span)))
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
        let (name, file) = self.file_at(span.start);
        let before = self.excerpt(file).bytes().take(span.start - file.start);
        format!("{name}:{}", 1 + before.filter(|&byte| byte == b'\n').count())
    }

    /// Removes trailing white space from `span`. The parser includes it when a rule ends in an optional part that is
    /// absent.
    pub fn trim(&self, span: Span) -> Span {
        Span { end: span.start + self.excerpt(span).trim_end().len(), ..span }
    }
}
