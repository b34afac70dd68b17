//! The format of a recording, which docs/traces.md describes. It is a stored format: a change that an older reader
//! would get wrong needs a new [`VERSION`].

mod datum;
mod read;
mod write;

use serde::{Deserialize, Serialize};

pub use self::read::{Line, Reader, RecordedEvent, sniff};
pub use self::write::{EventForm, write_line};
pub use crate::check::verdicts::rules::ProcessEnd;
use crate::lang::ir::{Property, Trigger};

pub const VERSION: u64 = 1;

/// The first line of a recording.
#[derive(Serialize, Deserialize)]
pub struct RecordingHeader {
    pub version: u64,
    pub properties: Vec<RecordedProperty>,
}

/// A property that the recorded run has checked.
#[derive(Serialize, Deserialize)]
pub struct RecordedProperty {
    pub name: String,
    /// The CRC-32 of the property's file, which shows whether a replay has the same text.
    pub checksum: u32,
    pub events: Vec<String>,
}

/// How the checks of a process began.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessStart {
    Launch,
    Attach,
    Exec,
    Fork,
}

/// A reason that keeps a property from being satisfied, which the run knew and the events do not show.
#[derive(Serialize, Deserialize)]
pub struct RecordedReason {
    pub property: String,
    /// Whether the reason makes the verdict `unchecked`, rather than `inconclusive`.
    pub unchecked: bool,
    pub reason: String,
}

/// A line that is not an event.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    Recording(RecordingHeader),
    Begin {
        process: i32,
        by: ProcessStart,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        parent: Option<i32>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        unseen_past: bool,
    },
    GiveUp {
        process: i32,
        property: String,
    },
    End {
        process: i32,
        by: ProcessEnd,
        /// The exit status, as a shell gives it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        status: Option<i32>,
        /// The properties whose pending instances in this process do not count for the verdict.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        excused: Vec<String>,
    },
    Finish {
        caveats: Vec<RecordedReason>,
    },
}

pub fn checksum(property: &Property) -> u32 {
    crc32fast::hash(property.source.text.as_bytes())
}

/// The values of the members `event` and `after` in the lines for `trigger`.
pub fn label(trigger: &Trigger) -> (String, bool) {
    match trigger {
        Trigger::Call(function) => (function.to_string(), false),
        Trigger::Return(function) => (function.to_string(), true),
        other => (other.to_string(), false),
    }
}
