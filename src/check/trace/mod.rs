//! Streaming readers for traces.
//!
//! `lines` cuts the input into lines, and `json`, `csv` (with `header`) or `monpoly` parses them into [`Record`]s, whose
//! times `time` reads. Two formats have several processes: [`recording`], which `--record` writes, and [`strace`].

mod csv;
mod header;
mod json;
mod lines;
mod misspelling;
mod monpoly;
mod record;
pub mod recording;
pub mod strace;
mod time;

pub use header::Header;
pub use record::{Argument, Record, Scalar};
pub use time::TimeUnit;

use anyhow::{Context, bail, ensure};
use lines::Lines;
use misspelling::Misspellings;
use record::Field;
use std::borrow::Cow;
use std::io::Read;
use time::Clock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Csv,
    JsonLines,
    Strace,
    MonPoly,
}

/// What the user has said about the way in which a trace is written.
#[derive(Clone, Debug, Default)]
pub struct Notation {
    /// `None` if the first line is to decide between a recording, other JSON Lines and CSV.
    pub format: Option<Format>,
    /// The JSON member or CSV column that names the event, if it is not the usual one.
    pub event_field: Option<String>,
    /// The JSON member or CSV column that holds the time, if it is neither `time` nor `timestamp`.
    pub time_field: Option<String>,
    pub time_unit: TimeUnit,
}

/// What a reader needs to know besides the input.
#[derive(Clone, Debug, Default)]
pub struct Request<'a> {
    /// What messages call the input.
    pub name: &'a str,
    pub notation: Notation,
    /// The names of the wanted events, by which other spellings of them are noticed.
    pub events: &'a [String],
    /// The names of the wanted events' parameters, by which a CSV header is recognised.
    pub parameters: &'a [String],
    /// Whether times are read. Otherwise no record has one, and a time in an unknown notation does no harm.
    pub needs_time: bool,
}

impl Request<'_> {
    /// The names under which a record can hold its time, with the preferred one first. Empty if no time is needed.
    fn time_fields(&self) -> Vec<&str> {
        match &self.notation.time_field {
            _ if !self.needs_time => Vec::new(),
            Some(field) => vec![field],
            None => vec!["time", "timestamp"],
        }
    }
}

/// How a trace ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ending {
    /// The number of events, including those that were skipped.
    pub events: u64,
    /// The process's status, if the trace records that it exited.
    pub exit: Option<i32>,
    /// The latest [`Record::time`] of any line, including skipped events and the exit.
    pub time: Option<u64>,
    pub misspellings: Misspellings,
}

/// What one line of a trace file holds. For an event that some property uses, the arguments are left in a separate list
/// of [`Field`]s that point into `text`.
enum Entry<'a> {
    /// A row of empty cells, or a caption.
    Filler,
    Header,
    /// An event that no property uses, with its name, unless that has been seen before.
    Skipped(Option<Cow<'a, str>>),
    Exit(i32),
    Event {
        event: usize,
        after: Option<bool>,
        thread: Option<i64>,
        time: Option<u64>,
        text: &'a [u8],
        header: Option<&'a Header>,
    },
}

enum LineParser<'p> {
    Csv(csv::Parser<'p>),
    Json(json::Parser<'p>),
}

/// Fails unless `line` is one line of text.
fn require_text(line: &[u8]) -> anyhow::Result<()> {
    ensure!(
        !line.contains(&0) && !line.starts_with(b"\x1f\x8b"),
        "this is not UTF-8 text; decompress or convert the trace first"
    );
    ensure!(!line.trim_ascii_end().contains(&b'\r'), "lines must end in LF or CRLF, not in CR alone");
    Ok(())
}

impl<'p> LineParser<'p> {
    fn detect(first_line: &[u8], request: &'p Request<'p>) -> anyhow::Result<Self> {
        require_text(first_line)?;
        match first_line {
            _ if request.notation.format == Some(Format::Csv) => Ok(Self::Csv(csv::Parser::new(request))),
            _ if request.notation.format == Some(Format::JsonLines) => Ok(Self::Json(json::Parser::new(request))),
            _ if strace::recognises(first_line) => bail!("this looks like strace's output; give --format strace"),
            _ if monpoly::recognises(first_line) => bail!("this looks like a log of MonPoly's; give --format monpoly"),
            [b'{', ..] => Ok(Self::Json(json::Parser::new(request))),
            [b'[', ..] => bail!("expected one event on each line, not a JSON array; `jq -c '.[]'` converts one"),
            _ => Ok(Self::Csv(csv::Parser::new(request))),
        }
    }
}

/// Reads a trace, and gives `sink` each event for whose name `wanted` returns a number.
///
/// Errors, the sink's included, get the file and line as their context.
pub fn read(
    input: impl Read,
    request: &Request,
    wanted: impl Fn(&str) -> Option<usize>,
    mut sink: impl FnMut(Record<'_>) -> anyhow::Result<()>,
) -> anyhow::Result<Ending> {
    if request.notation.format == Some(Format::MonPoly) {
        return monpoly::read(input, request, wanted, sink);
    }
    let mut lines = Lines::new(input);
    let mut ending = Ending::default();
    let mut fields: Vec<Field> = Vec::new();
    let mut format = None;
    let mut clock = Clock::new(request.notation.time_unit);
    let mut has_begun = false;
    let mut read_all = || {
        while let Some((line, bytes)) = lines.next()? {
            let format = match &mut format {
                Some(format) => format,
                None => format.insert(LineParser::detect(bytes.trim_ascii_start(), request)?),
            };
            fields.clear();
            let entry = match format {
                LineParser::Csv(parser) => parser.parse(line, bytes, &wanted, &mut fields, &mut clock)?,
                LineParser::Json(parser) => parser.parse(bytes, &wanted, &mut fields, &mut clock)?,
            };
            ensure!(ending.exit.is_none(), "the trace goes on after the line that records the exit");
            match entry {
                Entry::Filler => {}
                Entry::Header => {
                    // Any rows above the first CSV header row were a caption and not events, so the count of events
                    // starts again. That is not done if a property has already used one of those rows as an event.
                    if !std::mem::replace(&mut has_begun, true) {
                        ending.events = 0;
                        ending.misspellings.clear();
                    }
                }
                Entry::Skipped(name) => {
                    ending.events += 1;
                    if let Some(name) = name {
                        misspelling::note(&mut ending.misspellings, request.events, &name, line);
                    }
                }
                Entry::Exit(status) => ending.exit = Some(status),
                Entry::Event { event, after, thread, time, text, header } => {
                    has_begun = true;
                    ending.events += 1;
                    let (index, fields) = (ending.events, &fields[..]);
                    sink(Record { index, line, event, after, thread, time, start: clock.first, header, text, fields })?;
                }
            }
        }
        if let Some(LineParser::Csv(parser)) = &format {
            parser.finish()?;
        }
        Ok(Ending { time: clock.latest, ..std::mem::take(&mut ending) })
    };
    read_all().with_context(|| format!("{}:{}", request.name, lines.number()))
}
