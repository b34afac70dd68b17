//! MonPoly's logs, such as `@1700000000 review (11) ship (12, "by post") (13, air)`.
//!
//! A time point starts at `@`, and has any number of predicates, each with any number of tuples. Line breaks mean nothing
//! but the end of a `#` comment, so this is a state machine over tokens. Each tuple is an event.

use std::io::Read;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::lines::Lines;
use super::misspelling::{self, Misspellings};
use super::record::Field;
use super::time::Clock;
use super::{Ending, Record, Request};

const PUNCTUATION: &[u8] = b"@(),;<>";
const MAX_TUPLE_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
enum Token<'a> {
    Word(&'a [u8]),
    Punctuation(u8),
}

/// What has been read last.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Nothing, or the end of a time point.
    Outside,
    /// The start of a command to MonPoly, such as `>get_pos<`.
    Command,
    At,
    Time,
    Predicate,
    OpeningBracket,
    Value,
    Comma,
    Tuple,
}

struct Parser<'r, W, S> {
    request: &'r Request<'r>,
    wanted: W,
    sink: S,
    state: State,
    clock: Clock,
    time: Option<u64>,
    /// The number of the current predicate, if it is wanted.
    event: Option<usize>,
    /// The line on which the current event starts.
    line: u64,
    events: u64,
    misspellings: Misspellings,
    /// The values of the current tuple.
    text: Vec<u8>,
    fields: Vec<Field>,
}

/// Like [`super::read`], for a log of MonPoly's.
pub(super) fn read(
    input: impl Read,
    request: &Request,
    wanted: impl Fn(&str) -> Option<usize>,
    sink: impl FnMut(Record<'_>) -> Result<()>,
) -> Result<Ending> {
    let mut lines = Lines::new(input);
    let mut parser = Parser {
        request,
        wanted,
        sink,
        state: State::Outside,
        clock: Clock::new(request.notation.time_unit),
        time: None,
        event: None,
        line: 0,
        events: 0,
        misspellings: Misspellings::new(),
        text: Vec::new(),
        fields: Vec::new(),
    };
    let mut read_all = || {
        while let Some((line, bytes)) = lines.next()? {
            super::require_text(bytes)?;
            let mut rest = &*bytes;
            while let Some(token) = next_token(&mut rest)? {
                parser.take(token, line)?;
            }
        }
        let is_complete = matches!(parser.state, State::Outside | State::Time | State::Predicate | State::Tuple);
        ensure!(is_complete, "the log ends in the middle of a tuple or a command; it may be truncated");
        parser.end_predicate()?;
        Ok(Ending {
            events: parser.events,
            exit: None,
            time: parser.clock.latest,
            misspellings: std::mem::take(&mut parser.misspellings),
        })
    };
    read_all().with_context(|| format!("{}:{}", request.name, lines.number()))
}

/// Whether `line` starts a time point.
pub(super) fn recognises(line: &[u8]) -> bool {
    matches!(line, [b'@', b'0'..=b'9', ..])
}

/// Takes the first token off `rest`, the unread part of a line.
fn next_token<'a>(rest: &mut &'a [u8]) -> Result<Option<Token<'a>>> {
    let text = rest.trim_ascii_start();
    let (token, length) = match text {
        [] | [b'#', ..] => return Ok(None),
        [sign, ..] if PUNCTUATION.contains(sign) => (Token::Punctuation(*sign), 1),
        [b'"', quoted @ ..] => {
            let word = quoted_range(quoted).context("a quote is not closed on this line")?;
            (Token::Word(&quoted[word.clone()]), word.end + 2)
        }
        _ => {
            let ends_word =
                |byte: &u8| byte.is_ascii_whitespace() || PUNCTUATION.contains(byte) || b"#\"".contains(byte);
            let length = text.iter().position(ends_word).unwrap_or(text.len());
            (Token::Word(&text[..length]), length)
        }
    };
    *rest = &text[length..];
    Ok(Some(token))
}

/// The part of `text` before its first quote that has no backslash. MonPoly leaves the backslashes in a string.
fn quoted_range(text: &[u8]) -> Option<Range<usize>> {
    let mut at = 0;
    while *text.get(at)? != b'"' {
        at += 1 + usize::from(text[at] == b'\\');
    }
    Some(0..at)
}

impl<W: Fn(&str) -> Option<usize>, S: FnMut(Record<'_>) -> Result<()>> Parser<'_, W, S> {
    fn take(&mut self, token: Token, line: u64) -> Result<()> {
        use State::*;
        use Token::{Punctuation, Word};
        self.state = match (self.state, token) {
            (Command, Punctuation(b'<')) => Outside,
            (Command, _) => Command,
            (Outside | Time | Predicate | Tuple, Punctuation(sign @ (b'@' | b';' | b'>'))) => {
                self.end_predicate()?;
                match sign {
                    b'@' => At,
                    b';' => Outside,
                    _ => Command,
                }
            }
            (At, Word(time @ [b'0'..=b'9', ..])) => {
                self.time = if self.request.needs_time { self.clock.read(time)? } else { None };
                Time
            }
            (Time | Predicate | Tuple, Word(name)) => {
                self.end_predicate()?;
                let name = str::from_utf8(name).ok().context("the event's name is not UTF-8 text")?;
                self.event = (self.wanted)(name);
                if self.event.is_none() {
                    misspelling::note(&mut self.misspellings, self.request.events, name, line);
                }
                self.line = line;
                Predicate
            }
            (Predicate | Tuple, Punctuation(b'(')) => {
                self.line = line;
                OpeningBracket
            }
            (OpeningBracket | Comma, Word(value)) => {
                ensure!(self.text.len() + self.fields.len() < MAX_TUPLE_BYTES, "this tuple is too long");
                let start = self.text.len();
                self.text.extend_from_slice(value);
                self.fields.push(Field { name: None, value: start..self.text.len(), is_string: false });
                Value
            }
            (Value, Punctuation(b',')) => Comma,
            (OpeningBracket | Value, Punctuation(b')')) => {
                self.emit()?;
                Tuple
            }
            (Outside, _) => bail!("expected `@` and a time, with which each time point of a MonPoly log starts"),
            (At, _) => bail!("expected a number after `@`"),
            (Time, Punctuation(b',')) => bail!("a time has a decimal point, and no decimal comma"),
            (Time | Predicate | Tuple, _) => bail!("expected a predicate with its tuples, such as `ship (12) (13)`"),
            (OpeningBracket | Comma, _) => bail!("expected a value"),
            (Value, _) => bail!("expected `,` or `)`; a value with spaces or punctuation needs quotes"),
        };
        Ok(())
    }

    /// A predicate without values needs no brackets.
    fn end_predicate(&mut self) -> Result<()> {
        if self.state == State::Predicate { self.emit() } else { Ok(()) }
    }

    fn emit(&mut self) -> Result<()> {
        self.events += 1;
        if let Some(event) = self.event {
            (self.sink)(Record {
                index: self.events,
                line: self.line,
                event,
                after: None,
                thread: None,
                time: self.time,
                start: self.clock.first,
                header: None,
                text: &self.text,
                fields: &self.fields,
            })?;
        }
        self.text.clear();
        self.fields.clear();
        Ok(())
    }
}
