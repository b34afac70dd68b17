//! Lines such as `{"event": "queue_push", "args": {"queue": 1}}`, and flat ones such as
//! `{"msg": "queue_push", "queue": 1}`.

use super::time::Clock;
use super::{Argument, Entry, Field, Request, Scalar};
use anyhow::{Context, anyhow, bail, ensure};
use serde::de::{IgnoredAny, MapAccess, SeqAccess, Visitor};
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

/// The members of a line that have a meaning of their own. In a flat line, a member of such a name can be anything.
#[derive(Default)]
struct Line<'a> {
    event: Option<&'a RawValue>,
    args: Option<&'a RawValue>,
    after: Option<&'a RawValue>,
    thread: Option<&'a RawValue>,
    exit: Option<&'a RawValue>,
    /// The members that [`Names::times`] lists.
    times: [Option<&'a RawValue>; 2],
}

/// The names of the members that hold the event's name and its time. As a serde visitor, it reads a [`Line`].
struct Names<'p> {
    event: &'p str,
    times: Vec<&'p str>,
}

pub struct Parser<'p> {
    names: Names<'p>,
    /// Whether the user has named the event's member. The trace is then some program's log, in which a line without
    /// that member is about something else.
    is_log: bool,
    /// The names and values of the current event's arguments, unescaped.
    text: Vec<u8>,
}

impl<'p> Parser<'p> {
    pub(super) fn new(request: &'p Request<'p>) -> Self {
        let event = request.notation.event_field.as_deref();
        let names = Names { event: event.unwrap_or("event"), times: request.time_fields() };
        Parser { names, is_log: event.is_some(), text: Vec::new() }
    }

    pub(super) fn parse<'a>(
        &'a mut self,
        bytes: &'a [u8],
        wanted: &impl Fn(&str) -> Option<usize>,
        fields: &mut Vec<Field>,
        clock: &mut Clock,
    ) -> anyhow::Result<Entry<'a>> {
        ensure!(bytes.trim_ascii_start().starts_with(b"{"), "expected a JSON object, as on the trace's first line");
        let line = visit(bytes, &self.names).map_err(explain)?;
        let time = match line.times[0].or(line.times[1]) {
            Some(raw) => unquoted(raw).map_err(explain).and_then(|text| clock.read(text.as_bytes())),
            None => Ok(None),
        };
        let name = match (line.event, line.exit.and_then(|raw| raw.get().parse().ok())) {
            (Some(raw), _) if self.is_log || raw.get().starts_with('"') => unquoted(raw).map_err(explain)?,
            (Some(_), _) => bail!(r#""event" must be a string"#),
            (None, Some(status)) => return time.map(|_| Entry::Exit(status)),
            (None, None) if self.is_log => return Ok(Entry::Skipped(None)),
            (None, None) => bail!(r#"this line has neither "event" nor "exit"; --event-field names another member"#),
        };
        let Some(event) = wanted(&name) else { return Ok(Entry::Skipped(Some(name))) };
        self.text.clear();
        let collector = Collector { text: &mut self.text, fields };
        let after = line.after.map_or(Some(false), |raw| raw.get().parse().ok());
        let thread = line.thread.map(thread);
        let (after, thread) = if let Some(arguments) = line.args {
            arguments.deserialize_any(collector).map_err(|error| anyhow!(r#"bad "args": {}"#, cause(&error)))?;
            let thread = thread.map(|thread| thread.context(r#""thread" must be an integer"#)).transpose()?;
            (after.context(r#""after" must be true or false"#)?, thread)
        } else {
            visit(bytes, collector).map_err(explain)?;
            (after.unwrap_or(false), thread.flatten())
        };
        Ok(Entry::Event { event, after: Some(after), thread, time: time?, text: &self.text, header: None })
    }
}

fn visit<'a, V: Visitor<'a>>(line: &'a [u8], visitor: V) -> serde_json::Result<V::Value> {
    let mut deserializer = serde_json::Deserializer::from_slice(line);
    let value = deserializer.deserialize_map(visitor)?;
    deserializer.end().map(|()| value)
}

/// The contents of a JSON string, or any other value as it is written.
#[inline]
fn unquoted(raw: &RawValue) -> serde_json::Result<Cow<'_, str>> {
    match raw.get().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(contents) if contents.contains('\\') => Ok(Text::deserialize(raw)?.0),
        contents => Ok(contents.unwrap_or(raw.get()).into()),
    }
}

impl<'de> Visitor<'de> for &Names<'_> {
    type Value = Line<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Line<'de>, A::Error> {
        let mut line = Line::default();
        while let Some(Text(name)) = map.next_key()? {
            let member = match &*name {
                name if name == self.event => &mut line.event,
                "args" => &mut line.args,
                "after" => &mut line.after,
                "thread" => &mut line.thread,
                "exit" => &mut line.exit,
                name => match self.times.iter().position(|time| *time == name) {
                    Some(rank) => &mut line.times[rank],
                    None => {
                        map.next_value::<IgnoredAny>()?;
                        continue;
                    }
                },
            };
            if std::mem::replace(member, map.next_value()?).is_some() {
                return Err(serde::de::Error::custom(format_args!("the member `{name}` occurs twice")));
            }
        }
        Ok(line)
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

/// A serde visitor for the `args` of an event, or for a flat line. It copies the arguments' names and values into the buffer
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
        let value = unquoted(raw).map_err(E::custom)?;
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
