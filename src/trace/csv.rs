//! Rows such as `queue_push,1,2`.
//!
//! Fields are cut in place rather than by the `csv` crate, which copies each record, needs its separator in advance,
//! and lets one stray quote swallow the rest of the trace in silence.

use super::{Entry, Field};
use anyhow::{bail, ensure};
use std::ops::Range;

const SEPARATORS: &[u8] = b",;\t";
/// What a header calls the column of event names.
const TITLES: [&str; 6] = ["event", "name", "event_name", "event name", "eventname", "function"];
const REMEMBERED_NAMES: usize = 256;

#[derive(Default)]
pub struct Parser {
    /// Taken from the first row that has one.
    separator: Option<u8>,
    is_past_first_row: bool,
    /// Recent names and what `wanted` said of them, in slots chosen by [`slot`].
    answers: Vec<(Vec<u8>, Option<usize>)>,
}

impl Parser {
    #[inline]
    pub(super) fn parse<'a>(
        &mut self,
        line: &'a mut [u8],
        wanted: &impl Fn(&str) -> Option<usize>,
        fields: &mut Vec<Field>,
    ) -> anyhow::Result<Entry<'a>> {
        ensure!(
            !line.trim_ascii_start().starts_with(b"{"),
            "this line is JSON, but the first line of the trace is not"
        );
        if self.separator.is_none() {
            self.separator = first_separator(line);
        }
        let separator = self.separator.unwrap_or(b',');
        let (name, mut end) = field(line, 0, separator)?;
        while end < line.len() {
            let value;
            (value, end) = field(line, end + 1, separator)?;
            fields.push(Field { name: None, value, is_string: false });
        }
        let name = &line[name];
        if name.is_empty() && fields.iter().all(|field| field.value.is_empty()) {
            return Ok(Entry::Filler);
        }
        let is_first_row = !std::mem::replace(&mut self.is_past_first_row, true);
        if is_first_row {
            self.answers.resize(REMEMBERED_NAMES, (Vec::new(), None));
        }
        ensure!(!name.is_empty(), "this row does not start with an event's name");
        let (known, answer) = &mut self.answers[slot(name)];
        if known != name {
            *answer = look_up(name, fields.is_empty(), wanted)?;
            name.clone_into(known);
        }
        Ok(match *answer {
            Some(event) => Entry::Event { event, after: false, thread: None, text: line },
            None if is_first_row && is_header(name, line, fields)? => Entry::Filler,
            None => Entry::Skipped,
        })
    }
}

#[inline]
fn slot(name: &[u8]) -> usize {
    name.iter().fold(0_usize, |hash, &byte| hash.wrapping_mul(31).wrapping_add(byte.into())) % REMEMBERED_NAMES
}

fn first_separator(line: &[u8]) -> Option<u8> {
    let mut unquoted = line.trim_ascii().split(|&byte| byte == b'"').step_by(2).flatten();
    unquoted.find(|byte| SEPARATORS.contains(byte)).copied()
}

/// Asks `wanted`, and refuses a row in another notation, which would otherwise be skipped as an unknown event.
fn look_up(name: &[u8], is_alone: bool, wanted: &impl Fn(&str) -> Option<usize>) -> anyhow::Result<Option<usize>> {
    let Ok(name) = str::from_utf8(name) else { bail!("the event's name is not UTF-8 text") };
    if let Some(event) = wanted(name) {
        return Ok(Some(event));
    }
    let (word, rest) = name.split_at(name.find([' ', '(', '|', ',', ';', '\t']).unwrap_or(name.len()));
    if (is_alone || rest.starts_with('(')) && wanted(word).is_some() {
        bail!("expected `{word},VALUE,...`, with the same separator on every line: a comma, a semicolon or a tab");
    }
    Ok(None)
}

fn is_header(name: &[u8], line: &[u8], fields: &[Field]) -> anyhow::Result<bool> {
    if TITLES.iter().any(|title| name.eq_ignore_ascii_case(title.as_bytes())) {
        return Ok(true);
    }
    let is_misplaced = fields.iter().any(|field| line[field.value.clone()].eq_ignore_ascii_case(b"event"));
    ensure!(!is_misplaced, "this header has `event` in a later column, but each row must start with its event");
    Ok(false)
}

/// The value of the field that begins at `start`, and the position of the separator or line end after it.
#[inline]
fn field(line: &mut [u8], start: usize, separator: u8) -> anyhow::Result<(Range<usize>, usize)> {
    let end = find(line, start, separator);
    let unpadded = line[start..end].trim_ascii_start();
    let start = end - unpadded.len();
    match unpadded {
        [b'"', ..] => unquote(line, start + 1, separator),
        _ => Ok((start..start + unpadded.trim_ascii_end().len(), end)),
    }
}

#[inline]
fn find(line: &[u8], start: usize, wanted: u8) -> usize {
    line[start..].iter().position(|&byte| byte == wanted).map_or(line.len(), |offset| start + offset)
}

/// Like [`field`], from just after an opening quote. Doubled quotes are made single in place.
fn unquote(line: &mut [u8], start: usize, separator: u8) -> anyhow::Result<(Range<usize>, usize)> {
    let (mut read, mut written) = (start, start);
    loop {
        match line[read..] {
            [] => bail!("a quote is not closed on this line; the trace may be truncated"),
            [b'"', b'"', ..] => read += 1,
            [b'"', ..] => break,
            _ => {}
        }
        line[written] = line[read];
        (read, written) = (read + 1, written + 1);
    }
    let end = find(line, read + 1, separator);
    ensure!(line[read + 1..end].trim_ascii().is_empty(), "a closing quote must end its field");
    Ok((start..written, end))
}
