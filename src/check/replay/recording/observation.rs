//! What a replay of several processes needs to know of an event.

use anyhow::{Context, Result};

use super::Listener;
use crate::base::value::Datum;
use crate::check::bind::time::NOW;
use crate::check::trace::recording::RecordedEvent;

/// An event of a recording, or of a log that is replayed as one.
pub(in crate::check::replay) trait Observation {
    fn process(&self) -> i32;
    fn thread(&self) -> Option<i32>;
    /// Its time, or the words that say why it has none, which follow the number of its line.
    fn time(&self) -> Result<Result<u64, String>>;
    fn is_for(&self, listener: &Listener) -> bool;
    /// Appends to `values` those that the event has for the column of `listener` with the number `column`.
    fn read_values(&self, listener: &Listener, column: usize, values: &mut Vec<Datum>) -> Result<()>;
    /// Why there are no such values, if that is known.
    fn why_missing(&self, _listener: &Listener, _column: usize) -> Option<String> {
        None
    }
}

impl Observation for RecordedEvent<'_> {
    fn process(&self) -> i32 {
        self.process
    }

    fn thread(&self) -> Option<i32> {
        Some(self.thread)
    }

    fn time(&self) -> Result<Result<u64, String>> {
        let mut values = Vec::new();
        self.read_values(NOW, &mut values).context("bad time")?;
        let time = match values[..] {
            [Datum::Integer(time)] => i64::try_from(time).ok().and_then(|time| time.try_into().ok()),
            _ => None,
        };
        Ok(time.ok_or_else(|| "of the recording has no time, since the recorded property needed none there".into()))
    }

    fn is_for(&self, listener: &Listener) -> bool {
        let (name, is_return) = &listener.label;
        *name == self.event && *is_return == self.after && listener.source == self.property
    }

    fn read_values(&self, listener: &Listener, column: usize, values: &mut Vec<Datum>) -> Result<()> {
        let name = &listener.event.columns[column].name;
        self.read_values(name, values).with_context(|| format!("bad value for `{name}`"))
    }
}
