//! What a run found, in a form that knows nothing of how it was found.

use std::fmt;
use std::time::SystemTime;

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub properties: Vec<Summary>,
    pub violations: Vec<Violation>,
    pub cost: Option<super::Cost>,
}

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
    pub go: Option<Box<super::GoFinding>>,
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

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A number in JSON.
    Integer(i128),
    /// A pointer or an opaque word: a hexadecimal string in JSON.
    Address(u64),
    Float(f64),
    Text(String),
    /// Optimised out or unreadable: `null` in JSON.
    Unknown,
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
