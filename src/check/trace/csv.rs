//! Rows such as `queue_push,1,2`.
//!
//! Fields are cut in place rather than by the `csv` crate, which copies each record, needs its separator in advance,
//! and lets one stray quote swallow the rest of the trace in silence.

use super::time::Clock;
use super::{Entry, Field, Header, Request};
use anyhow::{bail, ensure};
use rustc_hash::FxHasher;
use std::hash::Hasher;
use std::ops::{ControlFlow, Range};

const SEPARATORS: &[u8] = b",;\t";
const REMEMBERED_NAMES: usize = 256;

pub struct Parser<'p> {
    request: &'p Request<'p>,
    /// The separator of the fields, which is taken from the first row that has one.
    separator: Option<u8>,
    is_past_first_row: bool,
    header: Option<Header>,
    marks: DecimalMarks,
    /// A direct-mapped cache of event names, each with its number if some property uses it. [`slot`] hashes a name to
    /// its index.
    answers: Vec<(Vec<u8>, Option<usize>)>,
}

impl<'p> Parser<'p> {
    pub(super) fn new(request: &'p Request<'p>) -> Self {
        let answers = vec![(Vec::new(), None); REMEMBERED_NAMES];
        let marks = DecimalMarks::default();
        Parser { request, separator: None, is_past_first_row: false, header: None, marks, answers }
    }

    /// Parses `line`, which is the line `number` of the trace, and leaves the positions of its values in `fields`.
    #[inline]
    pub(super) fn parse<'a>(
        &'a mut self,
        number: u64,
        line: &'a mut [u8],
        wanted: &impl Fn(&str) -> Option<usize>,
        fields: &mut Vec<Field>,
        clock: &mut Clock,
    ) -> anyhow::Result<Entry<'a>> {
        ensure!(
            !line.trim_ascii_start().starts_with(b"{"),
            "this line is JSON, but the first line of the trace is not"
        );
        if self.separator.is_none() {
            self.separator = first_separator(line);
        }
        let separator = self.separator.unwrap_or(b',');
        let (first, mut end) = field(line, 0, separator)?;
        while end < line.len() {
            let value;
            (value, end) = field(line, end + 1, separator)?;
            fields.push(Field { name: None, value, is_string: false });
        }
        let event_field = self.header.as_ref().and_then(|header| header.event_column.checked_sub(1));
        let name = match event_field {
            None => &line[first.clone()],
            Some(position) => fields.get(position).map_or(&[][..], |field| &line[field.value.clone()]),
        };
        let (known, answer) = &self.answers[slot(name)];
        let mut answer = *answer;
        let mut new_name = None;
        if name.is_empty() || known != name {
            let cells = [first.clone()].into_iter().chain(fields.iter().map(|field| field.value.clone()));
            match self.examine(name, cells.map(|cell| &line[cell]), number, wanted)? {
                ControlFlow::Break(entry) => return Ok(entry),
                ControlFlow::Continue(event) => answer = event,
            }
            new_name = answer.is_none().then(|| String::from_utf8_lossy(name).into_owned().into());
        }
        if let Some(header) = &self.header
            && header.is_exceeded_by(fields.len())
            && separator == b','
            && answer.is_some()
        {
            refuse_decimal_comma(line, first.clone(), fields)?;
        }
        if let Some(field) = event_field.and_then(|position| fields.get_mut(position)) {
            field.value = first;
        }
        if separator != b',' && answer.is_some() {
            fields.iter().try_for_each(|field| self.marks.note(&line[field.value.clone()]))?;
        }
        let time = match self.header.as_ref().and_then(|header| fields.get(header.time_position?)) {
            Some(field) => clock.read(&line[field.value.clone()]),
            None => Ok(None),
        };
        // A row that no property uses can be a footer, with anything in the column of times.
        let Some(event) = answer else { return Ok(Entry::Skipped(new_name)) };
        Ok(Entry::Event { event, after: None, thread: None, time: time?, text: line, header: self.header.as_ref() })
    }

    /// Fails if the trace has ended without the header that `--event-field` calls for.
    pub(super) fn finish(&self) -> anyhow::Result<()> {
        match &self.request.notation.event_field {
            Some(title) if self.header.is_none() => bail!("the trace has no header with a column `{title}`"),
            _ => Ok(()),
        }
    }

    /// Handles a CSV row whose first field, `name`, is not in the parser's cache of event names already seen. Returns
    /// `Break` for an empty row or a header row. Otherwise it caches and returns `wanted(name)`, which is the event's
    /// number if some property uses it.
    #[cold]
    fn examine<'a>(
        &mut self,
        name: &[u8],
        cells: impl Iterator<Item = &'a [u8]> + Clone,
        line: u64,
        wanted: &impl Fn(&str) -> Option<usize>,
    ) -> anyhow::Result<ControlFlow<Entry<'static>, Option<usize>>> {
        if cells.clone().all(<[u8]>::is_empty) {
            return Ok(ControlFlow::Break(Entry::Filler));
        }
        let is_first_row = !std::mem::replace(&mut self.is_past_first_row, true);
        let is_caption = self.header.is_none() && self.request.notation.event_field.is_some();
        let answer = if is_caption { None } else { look_up(name, cells.clone().count() == 1, wanted)? };
        // A wildcard can match a header's title, so only a name that a property spells out rules a header out.
        if (answer.is_none() || !self.request.events.iter().any(|event| event.as_bytes() == name))
            && let Some(header) = Header::recognise(cells, self.request, line, is_first_row || is_caption)
        {
            self.header = Some(header);
            return Ok(ControlFlow::Break(Entry::Header));
        }
        if is_caption {
            return Ok(ControlFlow::Break(Entry::Filler));
        }
        ensure!(!name.is_empty(), "this row has no event's name");
        let (known, known_answer) = &mut self.answers[slot(name)];
        name.clone_into(known);
        *known_answer = answer;
        Ok(ControlFlow::Continue(answer))
    }
}

/// The first number of a trace that has a decimal comma, and the first whose point may separate thousands.
#[derive(Default)]
struct DecimalMarks {
    comma: Option<String>,
    point: Option<String>,
}

impl DecimalMarks {
    /// Fails once the trace has both. Alone, `2.500` is two and a half, but beside `1,5` it probably is not.
    fn note(&mut self, cell: &[u8]) -> anyhow::Result<()> {
        let unsigned = cell.strip_prefix(b"-").unwrap_or(cell);
        let (whole, rest) = unsigned.split_at(unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let first = match (whole, rest) {
            ([_, ..], [b',', _, ..]) => &mut self.comma,
            ([b'1'..=b'9', ..], [b'.', _, _, _]) if whole.len() <= 3 => &mut self.point,
            _ => return Ok(()),
        };
        if first.is_none() && rest[1..].iter().all(u8::is_ascii_digit) {
            *first = Some(String::from_utf8_lossy(cell).into_owned());
        }
        if let (Some(comma), Some(point)) = (&self.comma, &self.point) {
            bail!("`{comma}` has a decimal comma, so `{point}` may have a thousands separator; write it without");
        }
        Ok(())
    }
}

/// Fails if a row with more cells than its header, `first` and then `others`, may have them because a comma has cut a
/// number in two. Its later values would then be in the wrong columns.
#[cold]
fn refuse_decimal_comma(line: &[u8], first: Range<usize>, others: &[Field]) -> anyhow::Result<()> {
    let cells = Vec::from_iter([first].into_iter().chain(others.iter().map(|field| field.value.clone())));
    for pair in cells.windows(2).filter(|pair| pair[0].end + 1 == pair[1].start) {
        let joined = String::from_utf8_lossy(&line[pair[0].start..pair[1].end]);
        ensure!(
            pair.iter().any(Range::is_empty)
                || joined.replace(',', "").parse::<f64>().is_err()
                || joined.contains(",-"),
            "this row has more cells than the header; if `{joined}` is a number with a decimal comma or a thousands \
             separator, write it without"
        );
    }
    Ok(())
}

#[inline]
fn slot(name: &[u8]) -> usize {
    let mut hasher = FxHasher::default();
    hasher.write(name);
    hasher.finish() as usize % REMEMBERED_NAMES
}

fn first_separator(line: &[u8]) -> Option<u8> {
    let mut unquoted = line.trim_ascii().split(|&byte| byte == b'"').step_by(2).flatten();
    unquoted.find(|byte| SEPARATORS.contains(byte)).copied()
}

/// Looks up `name`, the event field of a CSV row, with `wanted`, which gives the event's number if some property uses
/// it. A used event in the wrong notation, such as `push(1)` for `push,1`, is an error, since it would otherwise be
/// skipped silently. `is_alone` says that the row has only this field.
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
