//! The PATTERN of a suppression.
//!
//! The sanitizers' `TemplateMatch` is the model. It ends a pattern at any `$`, and tries only the first occurrence of
//! the text before it, so that `free$` misses `free_list_free`. Here only a final `$` is special, and that name
//! matches.

use crate::base::report::StackFrame;

pub struct Pattern<'a> {
    glob: Glob<'a>,
    /// The two parts of a pattern such as `main.c:42`, which also matches a frame at that line of that file.
    place: Option<(Glob<'a>, u32)>,
}

impl<'a> Pattern<'a> {
    pub fn new(text: &'a str) -> Pattern<'a> {
        let glob = Glob::new(text);
        let place = glob.body.rsplit_once(':').and_then(|(file, line)| {
            Some((Glob { body: file, is_at_start: glob.is_at_start, is_at_end: true }, line.parse().ok()?))
        });
        Pattern { glob, place }
    }

    /// Whether the pattern matches one of `frames`. A lone `*` needs no frame, since a violation in a trace has none.
    pub fn matches_any(&self, frames: &[&StackFrame]) -> bool {
        self.glob.body == "*" || frames.iter().any(|frame| self.matches(frame))
    }

    fn matches(&self, frame: &StackFrame) -> bool {
        let is_at_place = |(file, line): &(Glob, u32)| {
            frame.line == Some(*line) && frame.file.as_ref().is_some_and(|path| file.matches(path))
        };
        [&frame.function, &frame.file, &frame.module].into_iter().flatten().any(|name| self.glob.matches(name))
            || self.place.as_ref().is_some_and(is_at_place)
    }
}

/// Text to look for, in which `*` stands for any characters.
struct Glob<'a> {
    /// The text without its `^` and `$`.
    body: &'a str,
    is_at_start: bool,
    is_at_end: bool,
}

impl<'a> Glob<'a> {
    fn new(text: &'a str) -> Glob<'a> {
        let body = text.strip_prefix('^').unwrap_or(text);
        let body = body.strip_suffix('$').unwrap_or(body);
        Glob { body, is_at_start: text.starts_with('^'), is_at_end: text.ends_with('$') }
    }

    fn matches(&self, name: &str) -> bool {
        if self.is_at_start && self.is_at_end && !self.body.contains('*') {
            return name == self.body;
        }
        !name.is_empty() && self.find_pieces(name).is_some()
    }

    /// Finds the pieces between the stars in `name`, in order. The leftmost occurrence of each leaves the most room for
    /// the others, so nothing is tried twice and the time is linear.
    fn find_pieces(&self, name: &str) -> Option<()> {
        let mut pieces = self.body.split('*');
        let mut rest = name;
        if self.is_at_start {
            rest = rest.strip_prefix(pieces.next()?)?;
        }
        if self.is_at_end {
            rest = rest.strip_suffix(pieces.next_back()?)?;
        }
        for piece in pieces {
            rest = rest.split_once(piece)?.1;
        }
        Some(())
    }
}
