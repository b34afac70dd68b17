//! The format of a recording, which docs/traces.md describes. It is a stored format: a change that an older reader
//! would get wrong needs a new [`VERSION`].

mod datum;
mod read;
mod text;
mod write;

use serde::{Deserialize, Serialize};

pub use self::read::{Line, Reader, RecordedEvent, sniff};
pub use self::text::{RecordedText, as_recorded, recorded_properties, texts};
pub use self::write::{EventForm, write_line};
use crate::base::report::Verdict;
pub use crate::check::verdicts::rules::ProcessEnd;
use crate::lang::ir::{Property, Trigger};

pub const VERSION: u64 = 1;

/// The first line of a recording.
#[derive(Serialize, Deserialize)]
pub struct RecordingHeader {
    pub version: u64,
    pub properties: Vec<RecordedProperty>,
    /// Whether the run had suppressions, so that its instances stayed in their states after violations.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub suppressions: bool,
    /// The files that the properties come from. Version 0.1.0 did not record them.
    #[serde(default)]
    pub texts: Vec<RecordedText>,
}

/// A property that the recorded run has checked.
#[derive(Serialize, Deserialize)]
pub struct RecordedProperty {
    pub name: String,
    /// The CRC-32 of the property's file, which shows whether a replay has the same text.
    pub checksum: u32,
    pub events: Vec<String>,
}

/// How a recorded process came to be monitored.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessStart {
    Launch,
    Attach,
    Exec,
    Fork,
}

/// A reason that qualifies a property's verdict, such as a function that was not found. The live run knew it but the
/// events do not show it, so the recording stores it for replays.
#[derive(Serialize, Deserialize)]
pub struct RecordedReason {
    pub property: String,
    /// Whether the reason makes the verdict `unchecked`, rather than `inconclusive`.
    unchecked: bool,
    /// Whether the reason only narrows what the verdict is about, so that it can still be `satisfied`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    keeps_verdict: bool,
    pub reason: String,
}

impl RecordedReason {
    /// A `reason` why the verdict of `property` can be no better than `best`.
    pub fn new(property: String, best: Verdict, reason: String) -> RecordedReason {
        let (unchecked, keeps_verdict) = (best == Verdict::Unchecked, best == Verdict::Satisfied);
        RecordedReason { property, unchecked, keeps_verdict, reason }
    }

    pub fn best_verdict(&self) -> Verdict {
        match (self.unchecked, self.keeps_verdict) {
            (true, _) => Verdict::Unchecked,
            (false, true) => Verdict::Satisfied,
            (false, false) => Verdict::Inconclusive,
        }
    }
}

/// A line of a recording that is not an event, such as the header, or the start or end of a process.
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
    /// A property without keys has begun to wait for the timeout of its initial state.
    FirstStay {
        process: i32,
        property: String,
        time: u64,
    },
    /// The memory of a process has been searched for the objects of a property, and those with these keys were lost.
    Search {
        process: i32,
        property: String,
        lost: Vec<u64>,
        /// The keys of the objects that only other lost ones point to. They are not in `lost`.
        indirect: Vec<u64>,
    },
    End {
        process: i32,
        by: ProcessEnd,
        /// The exit status, as a shell gives it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        status: Option<i32>,
        /// The properties that were no longer being checked when this process ended. A replay must not hold it against
        /// them if their automata were left in non-accepting states.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        excused: Vec<String>,
        /// The time, if any property has needed the clock.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        time: Option<u64>,
    },
    Finish {
        caveats: Vec<RecordedReason>,
    },
}

pub fn checksum(property: &Property) -> u32 {
    crc32fast::hash(property.source.text.as_bytes())
}

/// The values of the JSON members `event` and `after` in a recording's lines for `trigger`: the event's name, and
/// whether it is a function's return.
pub fn label(trigger: &Trigger) -> (String, bool) {
    match trigger {
        Trigger::Call(function) => (function.to_string(), false),
        Trigger::Return(function) => (function.to_string(), true),
        other => (other.to_string(), false),
    }
}
