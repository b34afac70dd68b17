//! Streaming readers for traces in JSON Lines and CSV.
//!
//! `lines` cuts the input into lines, and `json` or `csv` (with `header`) parses each into a [`Record`]. [`recording`]
//! has the format that `--record` writes.

mod csv;
mod header;
mod json;
mod lines;
mod record;
pub mod recording;

pub use header::Header;
pub use record::{Argument, Record, Scalar};

use anyhow::{Context, bail, ensure};
use lines::Lines;
use record::Field;
use std::io::Read;

/// How a trace ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ending {
    /// The number of events, including those that were skipped.
    pub events: u64,
    /// The process's status, if the trace records that it exited.
    pub exit: Option<i32>,
}

/// What one line of a trace file holds. For an event that some property uses, the arguments are left in a separate list
/// of [`Field`]s that point into `text`.
enum Entry<'a> {
    /// A row of empty cells.
    Filler,
    Header,
    Skipped,
    Exit(i32),
    Event {
        event: usize,
        after: bool,
        thread: Option<i64>,
        text: &'a [u8],
        header: Option<&'a Header>,
    },
}

enum Format<'p> {
    Csv(csv::Parser<'p>),
    Json(json::Parser),
}

impl<'p> Format<'p> {
    fn detect(first_line: &[u8], parameters: &'p [String]) -> anyhow::Result<Self> {
        ensure!(
            !first_line.contains(&0) && !first_line.starts_with(b"\x1f\x8b"),
            "this is not UTF-8 text; decompress or convert the trace first"
        );
        ensure!(!first_line.trim_ascii_end().contains(&b'\r'), "lines must end in LF or CRLF, not in CR alone");
        match first_line {
            [b'{', ..] => Ok(Self::Json(json::Parser::default())),
            [b'[', ..] => bail!("expected one event on each line, not a JSON array; `jq -c '.[]'` converts one"),
            _ => Ok(Self::Csv(csv::Parser::new(parameters))),
        }
    }
}

/// Reads a trace, and gives `sink` each event for whose name `wanted` returns a number. `name` is what messages call
/// the input. `parameters` are the names of the wanted events' parameters, by which a CSV header is recognised.
///
/// Errors, the sink's included, get the file and line as their context.
pub fn read(
    input: impl Read,
    name: &str,
    wanted: impl Fn(&str) -> Option<usize>,
    parameters: &[String],
    mut sink: impl FnMut(Record<'_>) -> anyhow::Result<()>,
) -> anyhow::Result<Ending> {
    let mut lines = Lines::new(input);
    let mut ending = Ending::default();
    let mut fields: Vec<Field> = Vec::new();
    let mut format = None;
    let mut has_begun = false;
    let mut read_all = || {
        while let Some((line, bytes)) = lines.next()? {
            let format = match &mut format {
                Some(format) => format,
                None => format.insert(Format::detect(bytes.trim_ascii_start(), parameters)?),
            };
            fields.clear();
            let (is_csv, entry) = match format {
                Format::Csv(parser) => (true, parser.parse(line, bytes, &wanted, &mut fields)?),
                Format::Json(parser) => (false, parser.parse(bytes, &wanted, &mut fields)?),
            };
            ensure!(ending.exit.is_none(), "the trace goes on after the line that records the exit");
            match entry {
                Entry::Filler => {}
                Entry::Header => {
                    // Any rows above the first CSV header row were a caption and not events, so the count of events
                    // starts again. That is not done if a property has already used one of those rows as an event.
                    if !std::mem::replace(&mut has_begun, true) {
                        ending.events = 0;
                    }
                }
                Entry::Skipped => ending.events += 1,
                Entry::Exit(status) => ending.exit = Some(status),
                Entry::Event { event, after, thread, text, header } => {
                    has_begun = true;
                    ending.events += 1;
                    let (index, fields) = (ending.events, &fields[..]);
                    sink(Record { index, line, event, after, thread, header, is_csv, text, fields })?;
                }
            }
        }
        Ok(ending)
    };
    read_all().with_context(|| format!("{name}:{}", lines.number()))
}
