//! What a run found, in a form that knows nothing of how it was found.

use std::fmt;
use std::time::SystemTime;

use crate::base::value::Value;

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub properties: Vec<Summary>,
    pub violations: Vec<Violation>,
    pub cost: Option<Cost>,
}

impl Report {
    /// Whether some property has this verdict.
    pub fn has(&self, verdict: Verdict) -> bool {
        self.properties.iter().any(|property| property.verdict == verdict)
    }
}

/// Receives what the checks have to say while they run. By default, each method drops what it is given.
pub trait Sink {
    /// A violation has been added to the report.
    fn violation(&self, _violation: &Violation) {}

    /// The properties' `print` actions have written these whole lines, which may be none.
    fn printed(&self, _lines: &str) {}

    /// A note that the user can do without.
    fn remark(&self, _message: &str) {}
}

/// The sink that drops everything.
pub struct Silent;

impl Sink for Silent {}

#[derive(Clone, Debug)]
pub struct Summary {
    pub name: String,
    pub verdict: Verdict,
    pub events: u64,
    /// Why the verdict is inconclusive or unchecked, or what else qualifies it, a sentence each.
    pub reasons: Vec<String>,
    /// Violations that were counted but are not listed, because there were so many.
    pub unlisted_violations: u64,
}

/// In rising order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Satisfied,
    Inconclusive,
    Unchecked,
    Violated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    State,
    Pending,
    Undefined,
    /// An invariant or a contract is broken. The state has its name.
    Invariant,
    Deviation,
    BlockedForever,
    SendOnClosed,
    CloseOfClosed,
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub property: String,
    pub kind: Kind,
    /// The state that was entered; for the other kinds, the state that the instance is in.
    pub state: String,
    pub binding: Vec<(String, Value)>,
    pub variables: Vec<(String, Value)>,
    /// The guard that chose the branch, or the expression that was undefined.
    pub cause: Option<Cause>,
    /// Oldest first. The event of a `State` violation is the last.
    pub history: Vec<Move>,
    pub history_truncated: bool,
    pub process: Option<i32>,
    pub thread: Option<i32>,
    pub event_index: Option<u64>,
    pub backtrace: Vec<Frame>,
    /// For the kinds that only Go has. The state is then the goroutine's role.
    pub go: Option<Box<GoFinding>>,
}

impl Violation {
    /// One of which nothing more is known yet.
    pub fn new(property: String, kind: Kind, state: String) -> Violation {
        Violation {
            property,
            kind,
            state,
            binding: Vec::new(),
            variables: Vec::new(),
            cause: None,
            history: Vec::new(),
            history_truncated: false,
            process: None,
            thread: None,
            event_index: None,
            backtrace: Vec::new(),
            go: None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Cause {
    /// The event at which it was evaluated, such as `queue_push` or `after fopen`.
    pub event: String,
    /// As it is written.
    pub expression: String,
    /// `queue.prop:12`.
    pub location: String,
    pub outcome: Outcome,
    /// The names and memory reads in it, as they are written, with the values that they had.
    pub values: Vec<(String, Value)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Held,
    Failed,
    /// Why: "division by zero", "cannot read memory at 0x8".
    Undefined(String),
}

/// An event on which an instance took a branch.
#[derive(Clone, Debug, Default)]
pub struct Move {
    pub event: String,
    pub arguments: Vec<(String, Value)>,
    pub from: String,
    pub to: String,
    /// Where the call was made, in a live run.
    pub caller: Option<Frame>,
    /// Its position in a trace, counted from 1.
    pub event_index: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Frame {
    pub address: u64,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The path of the executable or library.
    pub module: Option<String>,
    /// When that was written. A source file that is newer may have other lines.
    pub built: Option<SystemTime>,
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::Satisfied => "satisfied",
            Self::Inconclusive => "inconclusive",
            Self::Unchecked => "unchecked",
            Self::Violated => "violated",
        })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::State => "state",
            Self::Pending => "pending",
            Self::Undefined => "undefined",
            Self::Invariant => "invariant",
            Self::Deviation => "deviation",
            Self::BlockedForever => "blocked-forever",
            Self::SendOnClosed => "send-on-closed",
            Self::CloseOfClosed => "close-of-closed",
        })
    }
}

/// Times are in seconds, and all but `elapsed` are added up over the threads.
#[derive(Clone, Debug, Default)]
pub struct Cost {
    pub elapsed: f64,
    /// How often a running thread was looked at, and how often it was in a probe.
    pub samples: u64,
    pub samples_in_probes: u64,
    /// The time that those stand for.
    pub running: f64,
    pub in_probes: f64,
    pub start_up: f64,
    /// How often a thread waited for the tracer after the start-up, and for how long.
    pub stops: u64,
    pub stopped: f64,
}

#[derive(Clone, Debug)]
pub struct GoFinding {
    pub goroutine: Goroutine,
    /// How many goroutines are stuck at this place, and the numbers of some of the others.
    pub count: u64,
    pub others: Vec<u64>,
    /// What it tried or waits to do: `send int to worker`.
    pub action: String,
    pub channels: Vec<Channel>,
    /// What its protocol allowed.
    pub expected: Vec<String>,
    /// The goroutines that could have woken it, and are blocked for ever too.
    pub waits_for: Vec<Holder>,
}

#[derive(Clone, Debug)]
pub struct Goroutine {
    pub id: u64,
    pub role: String,
    pub spawned_at: Option<Frame>,
}

#[derive(Clone, Debug)]
pub struct Channel {
    pub address: u64,
    pub element: Option<String>,
    pub capacity: u64,
    /// `None` if that was before the attach.
    pub made_at: Option<Frame>,
    pub closed_at: Option<Frame>,
}

#[derive(Clone, Debug)]
pub struct Holder {
    pub goroutine: Goroutine,
    pub action: String,
    pub at: Option<Frame>,
}

/// A goroutine's frames without those of the runtime, of `sync` and of the compiler's wrapper for `go` at either end,
/// unless it has no others.
pub fn own_frames(frames: &[Frame]) -> &[Frame] {
    let is_own = |frame: &Frame| {
        let function = frame.function.as_deref().unwrap_or_default();
        let is_wrapper = function.trim_end_matches(char::is_numeric).ends_with(".gowrap");
        !is_wrapper && !["runtime.", "sync.", "internal/sync."].iter().any(|package| function.starts_with(package))
    };
    let ends = frames.iter().position(is_own).zip(frames.iter().rposition(is_own));
    ends.map_or(frames, |(first, last)| &frames[first..=last])
}
