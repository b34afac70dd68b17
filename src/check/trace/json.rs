//! Lines such as `{"event": "queue_push", "args": {"queue": 1}}`.

use super::{Argument, Entry, Field, Scalar};
use anyhow::{Context, anyhow, bail, ensure};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use std::borrow::{Borrow, Cow};
use std::fmt;
use std::ops::Range;

/// A string that is copied only if it has escapes.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(transparent)]
pub(super) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Borrow<str> for Text<'_> {
    fn borrow(&self) -> &str {
        &self.0
    }
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(borrow)]
    event: Option<Text<'a>>,
    #[serde(borrow)]
    args: Option<&'a RawValue>,
    after: Option<bool>,
    #[serde(borrow)]
    thread: Option<&'a RawValue>,
    exit: Option<i32>,
}

#[derive(Default)]
pub struct Parser {
    /// The names and values of the current event's arguments, unescaped.
    text: Vec<u8>,
}

impl Parser {
    pub(super) fn parse(
        &mut self,
        line: &[u8],
        wanted: &impl Fn(&str) -> Option<usize>,
        fields: &mut Vec<Field>,
    ) -> anyhow::Result<Entry<'_>> {
        ensure!(line.trim_ascii_start().starts_with(b"{"), "expected a JSON object, as on the trace's first line");
        let line: Line = serde_json::from_slice(line).map_err(explain)?;
        let name = match (line.event, line.exit) {
            (Some(Text(name)), _) => name,
            (None, Some(status)) => return Ok(Entry::Exit(status)),
            (None, None) => bail!(r#"this line has neither "event" nor "exit""#),
        };
        let Some(event) = wanted(&name) else { return Ok(Entry::Skipped) };
        self.text.clear();
        if let Some(arguments) = line.args {
            let collector = Collector { text: &mut self.text, fields };
            arguments.deserialize_any(collector).map_err(|error| anyhow!(r#"bad "args": {}"#, cause(&error)))?;
        }
        let thread = line.thread.map(|raw| thread(raw).context(r#""thread" must be an integer"#)).transpose()?;
        Ok(Entry::Event { event, after: line.after.unwrap_or(false), thread, text: &self.text, header: None })
    }
}

fn thread(raw: &RawValue) -> Option<i64> {
    match (Argument { text: raw.get().trim_matches('"').as_bytes(), is_string: false }).scalar() {
        Scalar::Integer(id) => Some(id as i64),
        Scalar::Address(id) => Some(id.cast_signed()),
        Scalar::Float(_) | Scalar::Text(_) => None,
    }
}

pub(super) fn explain(error: serde_json::Error) -> anyhow::Error {
    if error.is_eof() {
        anyhow!("this line ends before its JSON object does: the trace is truncated, or not one object a line")
    } else {
        anyhow!("bad JSON at column {}: {}", error.column(), cause(&error))
    }
}

/// The message of `error` without serde's position, which is always line 1 because each line is parsed alone.
fn cause(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause).to_owned()
}

/// A serde visitor for the `args` of a JSON trace event. It copies the arguments' names and values into the buffer
/// `text`, and appends their byte ranges to `fields`.
struct Collector<'a> {
    text: &'a mut Vec<u8>,
    fields: &'a mut Vec<Field>,
}

impl Collector<'_> {
    fn store(&mut self, text: &str) -> Range<usize> {
        self.text.extend_from_slice(text.as_bytes());
        self.text.len() - text.len()..self.text.len()
    }

    fn add<E: serde::de::Error>(&mut self, name: Option<&str>, raw: &RawValue) -> Result<(), E> {
        let is_string = raw.get().starts_with('"');
        let value = if is_string { Text::deserialize(raw).map_err(E::custom)?.0 } else { raw.get().into() };
        let field = Field { name: name.map(|name| self.store(name)), value: self.store(&value), is_string };
        self.fields.push(field);
        Ok(())
    }
}

impl<'de> Visitor<'de> for Collector<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some((Text(name), value)) = map.next_entry()? {
            self.add(Some(&name), value)?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut sequence: A) -> Result<(), A::Error> {
        while let Some(value) = sequence.next_element()? {
            self.add(None, value)?;
        }
        Ok(())
    }
}
