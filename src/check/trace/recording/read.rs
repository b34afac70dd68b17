//! Reads the lines of a recording.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{Cursor, Read};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Mark, RecordingHeader, VERSION};
use crate::base::value::Datum;
use crate::check::trace::json::{Text, explain};
use crate::check::trace::lines::Lines;

const SIGNATURE: &[u8] = br#"{"recording""#;

/// Looks at the start of `input`. Returns whether it is a recording, and a reader that gives all of it again.
pub fn sniff(mut input: impl Read) -> Result<(bool, impl Read)> {
    let mut start = Vec::new();
    input.by_ref().take(SIGNATURE.len() as u64).read_to_end(&mut start)?;
    Ok((start == SIGNATURE, Cursor::new(start).chain(input)))
}

#[derive(Deserialize)]
pub struct RecordedEvent<'a> {
    #[serde(borrow)]
    pub event: Cow<'a, str>,
    #[serde(default)]
    pub after: bool,
    #[serde(borrow)]
    args: BTreeMap<Text<'a>, &'a RawValue>,
    #[serde(borrow)]
    pub property: Cow<'a, str>,
    pub process: i32,
    pub thread: i32,
}

impl RecordedEvent<'_> {
    /// Appends to `values` what the recording holds at this event for the expression `name`, such as `xs[i]`. That is
    /// one value, or one for each time that the property evaluated it, if the results differed.
    pub fn read_values(&self, name: &str, values: &mut Vec<Datum>) -> Result<()> {
        match self.args.get(name) {
            None => {}
            Some(list) if list.get().starts_with('[') => {
                for raw in Vec::<&RawValue>::deserialize(*list)? {
                    values.push(Datum::read(raw)?);
                }
            }
            Some(raw) => values.push(Datum::read(raw)?),
        }
        Ok(())
    }
}

pub enum Line<'a> {
    Event(RecordedEvent<'a>),
    Mark(Mark),
}

/// Reads the lines that follow a recording's header.
pub struct Reader<R> {
    lines: Lines<R>,
}

impl<R: Read> Reader<R> {
    pub fn open(input: R) -> Result<(RecordingHeader, Self)> {
        let mut lines = Lines::new(input);
        let (_, first) = lines.next()?.context("the recording is empty")?;
        let first: serde_json::Value = serde_json::from_slice(first).map_err(explain)?;
        let version = first["recording"]["version"].as_u64().context("the recording has no version")?;
        ensure!(
            version <= VERSION,
            "this recording has version {version}, and this monitor reads up to version {VERSION}; use a newer monitor"
        );
        Ok((RecordingHeader::deserialize(&first["recording"]).context("bad header")?, Reader { lines }))
    }

    /// The number of the last line that was asked for.
    pub fn position(&self) -> u64 {
        self.lines.number()
    }

    pub fn next_line(&mut self) -> Result<Option<(u64, Line<'_>)>> {
        let Some((number, bytes)) = self.lines.next()? else { return Ok(None) };
        let bytes = &*bytes;
        let line = serde_json::from_slice(bytes).map(Line::Event).or_else(|error| {
            let is_event = bytes.starts_with(br#"{"event""#);
            if is_event { Err(error) } else { serde_json::from_slice(bytes).map(Line::Mark) }
        });
        Ok(Some((number, line.map_err(explain)?)))
    }
}
