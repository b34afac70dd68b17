//! What a run found, in a form that knows nothing of how it was found.

use std::fmt;
use std::time::SystemTime;

use crate::base::value::Value;

/// The verdicts of a run or a replay, and the violations in the order in which they were found.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub properties: Vec<Summary>,
    pub violations: Vec<Violation>,
    /// What the checks cost, if `--stats` measured it.
    pub cost: Option<Cost>,
    /// The lines of the files of `--suppressions` that matched no violation.
    pub unused_suppressions: Vec<UnusedSuppression>,
}

/// A line of a file of suppressions that matched no violation, and so may be misspelt or no longer needed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnusedSuppression {
    /// The place of the line, such as `known.supp:3`.
    pub location: String,
    pub text: String,
}

impl Report {
    /// Whether some property has this verdict.
    pub fn has(&self, verdict: Verdict) -> bool {
        self.properties.iter().any(|property| property.verdict == verdict)
    }
}

/// Receives violations, printed lines and remarks as they arise, while properties are being checked. By default, each
/// method drops what it is given.
pub trait Sink {
    /// A violation has been added to the report.
    fn violation(&self, _violation: &Violation) {}

    /// The properties' `print` actions have written these whole lines, which may be none.
    fn printed(&self, _lines: &str) {}

    /// Receives an informative message that the user can do without, such as that the titles in a CSV header were
    /// ignored.
    fn remark(&self, _message: &str) {}
}

/// The result for one property.
#[derive(Clone, Debug)]
pub struct Summary {
    /// The property's name.
    pub name: String,
    /// The verdict over all instances of the property's automaton, in all monitored processes.
    pub verdict: Verdict,
    /// The number of events on which some instance of the property's automaton took a transition.
    pub events: u64,
    /// Why the verdict is inconclusive or unchecked, or what else qualifies it, a sentence each.
    pub reasons: Vec<String>,
    /// Violations that were counted but are not listed, because there were so many different ones.
    pub unlisted_violations: u64,
    /// The number of violations that a suppression matched. They leave the verdict alone.
    pub suppressed: u64,
    /// The events that the property needs and that were never seen, such as `after fopen`.
    pub unseen: Vec<String>,
}

impl Summary {
    /// The result for a property that has seen nothing yet.
    #[doc(hidden)]
    pub fn blank(name: String) -> Summary {
        Summary {
            name,
            verdict: Verdict::Satisfied,
            events: 0,
            reasons: Vec::new(),
            unlisted_violations: 0,
            suppressed: 0,
            unseen: Vec::new(),
        }
    }
}

/// What the checks say about a property. Verdicts are ordered from the best to the worst, and the worst one counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// The property held.
    Satisfied,
    /// No violation was seen, but there may have been one. For example, monitoring ended while an instance of the
    /// property's automaton was still in a non-accepting state.
    Inconclusive,
    /// The property could not be checked, because an event or a value that it needs was not available.
    Unchecked,
    /// The property was broken.
    Violated,
}

/// The way in which a property was broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ViolationKind {
    /// The property's automaton, or one instance of it, entered a state from which no accepting state can be reached.
    State,
    /// The monitored process exited while an instance of the property's automaton was in a non-accepting state, as when
    /// a file was opened and never closed.
    Pending,
    /// An expression had no value, as in a division by zero or a read through a bad pointer.
    Undefined,
    /// An invariant or a function's contract was broken. The violation's `state` holds the name of that invariant or
    /// contract clause.
    Invariant,
    /// A goroutine did something that is not allowed by the choreography, the description of how the program's
    /// goroutines communicate.
    Deviation,
    /// A goroutine waits for something that can never happen.
    BlockedForever,
    /// A goroutine sent on a closed channel.
    SendOnClosed,
    /// A goroutine closed a closed channel.
    CloseOfClosed,
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub property: String,
    pub kind: ViolationKind,
    /// The name of the automaton state that broke the property (for the kind `State`), or that the automaton's instance
    /// was in. For a broken invariant or contract clause it is that condition's name instead, and for a Go violation it
    /// is the goroutine's role.
    pub state: String,
    /// What the property itself says about this violation, such as "double free", if it says anything.
    pub message: Option<String>,
    /// How often it happened. In a live run, violations with the same property, state and stacks are listed once, with
    /// the details of the first.
    pub count: u64,
    /// For instances that are pending because nothing can reach their objects, what has been lost with all of them.
    pub lost: Option<Lost>,
    /// The keys that identify the violating instance of the automaton: the names after `slice on`, with their values. A
    /// property that is sliced on `queue` has one instance for each queue.
    pub binding: Vec<(String, Value)>,
    pub variables: Vec<(String, Value)>,
    /// The guard whose outcome chose the violating transition, or the expression that could not be evaluated.
    pub cause: Option<Cause>,
    /// The transitions that the automaton's instance took, oldest first: the one that created it, the one by which it
    /// entered its state, and the latest. For [`ViolationKind::State`], the last one broke the property. Before them
    /// come those of an earlier instance with the same keys, if one ended lately.
    pub history: Vec<Move>,
    pub history_truncated: bool,
    /// For a cycle in the order of an `acyclic` property, the number of its edges. `binding` then has the ends of the
    /// edge that closed it, and the moves in `history` are its edges, which lead from value to value.
    pub cycle_length: Option<u64>,
    /// In a live run, the most calls that each stack in `history` could have had. It is 1 unless more were asked for.
    pub stack_depth: Option<u8>,
    pub process: Option<i32>,
    /// The path of the program that the process ran.
    pub executable: Option<String>,
    pub thread: Option<i32>,
    /// The name that the kernel has for the thread, which is the program's unless the thread has been given one.
    pub thread_name: Option<String>,
    pub event_index: Option<u64>,
    /// The stack of the thread at the violation. For [`ViolationKind::Pending`] that is the stack of the exit.
    pub backtrace: Vec<StackFrame>,
    /// The line that would suppress this violation, if the user has asked to see it.
    pub suppression: Option<String>,
    /// The details of a violation of a kind that only Go programs have. `state` then holds the goroutine's role, which
    /// is named after its entry function, such as `worker`.
    pub go: Option<Box<GoFinding>>,
}

impl Violation {
    /// Creates a violation that has only these three fields set. The caller fills in the rest, such as the keys, the
    /// earlier transitions and the backtrace.
    pub fn new(property: String, kind: ViolationKind, state: String) -> Violation {
        Violation {
            property,
            kind,
            state,
            message: None,
            count: 1,
            lost: None,
            binding: Vec::new(),
            variables: Vec::new(),
            cause: None,
            history: Vec::new(),
            history_truncated: false,
            cycle_length: None,
            stack_depth: None,
            process: None,
            executable: None,
            thread: None,
            thread_name: None,
            event_index: None,
            backtrace: Vec::new(),
            suppression: None,
            go: None,
        }
    }

    /// Adds what has been lost with further copies of this violation.
    pub(crate) fn add_lost(&mut self, more: Option<Lost>) {
        if let (Some(lost), Some(more)) = (&mut self.lost, more) {
            *lost = Lost { bytes: lost.bytes.saturating_add(more.bytes), indirect: lost.indirect + more.indirect };
        }
    }

    /// The moves whose stacks are part of this violation, for grouping and for suppressions. An earlier instance with the
    /// same keys may belong to unrelated code. So may all earlier moves if there are no keys, as with a contract. A
    /// move that broke the property is either another violation, or has the stack that the backtrace has.
    pub(crate) fn own_moves(&self) -> impl Iterator<Item = &Move> {
        let is_related = self.kind == ViolationKind::Pending || !self.binding.is_empty();
        self.history.iter().filter(move |step| is_related && !step.is_former && !step.is_violation)
    }
}

/// The totals for objects that nothing can reach.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lost {
    /// The sum of their sizes, which is zero if the property gives none.
    pub bytes: u64,
    /// How many of them another lost object points to. Those may be lost only because that one is.
    pub indirect: u64,
}

/// The expression in the property that caused a violation: a transition's guard, or an expression that could not be
/// evaluated, such as a division by zero.
#[derive(Clone, Debug)]
pub struct Cause {
    /// The event at which the guard or other expression that caused the violation was evaluated, such as `queue_push`
    /// or `after fopen`.
    pub event: String,
    /// The expression as the property writes it.
    pub expression: String,
    /// The place of the expression, such as `queue.prop:12`.
    pub location: String,
    pub outcome: Outcome,
    /// The names and memory reads in the expression, as they are written, with the values that they had.
    pub values: Vec<(String, Value)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Held,
    Failed,
    /// The expression had no value. The text says why, such as "division by zero" or "cannot read memory at 0x8".
    Undefined(String),
}

/// One transition that an instance of a property's automaton took: the event, its arguments, and the states before and
/// after.
#[derive(Clone, Debug, Default)]
pub struct Move {
    pub event: String,
    pub arguments: Vec<(String, Value)>,
    pub from: String,
    pub to: String,
    /// The frames from the caller of the event's function outwards, inlined ones included. Only a live run has them.
    pub stack: Vec<StackFrame>,
    /// Whether this is a transition of an earlier instance with the same keys, which has ended.
    pub is_former: bool,
    /// Whether this is the instance's first transition, or the one by which it entered its state. Those are always
    /// kept, and so their stacks can tell violations apart.
    pub is_pinned: bool,
    /// Whether this transition broke the property. An instance that goes on after that keeps it in its history.
    pub is_violation: bool,
    /// In a cycle, whether this is no edge, but the event from which the start of the next edge was held.
    pub is_hold: bool,
    /// Whether transitions that came just before this one may be missing from the history.
    pub follows_gap: bool,
    /// The event's position in a trace, counted from 1.
    pub event_index: Option<u64>,
}

impl Move {
    /// What the move changed, such as `open -> closed`, written with this `arrow`.
    pub fn change(&self, arrow: &str) -> String {
        if self.is_hold { format!("holds {}", self.to) } else { format!("{} {arrow} {}", self.from, self.to) }
    }

    /// The event followed by `arguments` in parentheses, unless it is a timeout, which has none.
    pub fn event_with(&self, arguments: impl std::fmt::Display) -> String {
        if self.event.starts_with("timeout ") { self.event.clone() } else { format!("{}({arguments})", self.event) }
    }
}

/// A place in the program's code: one frame of a backtrace, or the place of a call.
#[derive(Clone, Debug, Default)]
pub struct StackFrame {
    pub address: u64,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The column in `line`, counted from 1, if the debug information has it.
    pub column: Option<u32>,
    /// Whether this is the frame that the kernel made for a signal handler. The frames after it are those of the code
    /// that the signal interrupted.
    pub is_signal: bool,
    /// The path of the executable or library.
    pub module: Option<String>,
    /// The address as the file `module` has it, which is what `addr2line` takes. For a return address, it is that of the
    /// last byte of the call.
    pub offset: Option<u64>,
    /// The build id of `module`, in lower-case hexadecimal.
    pub build_id: Option<String>,
    /// The modification time of the binary `module`. If the source file is newer than that, it may have been edited
    /// since the build, so that `line` no longer points at the right code.
    pub built: Option<SystemTime>,
}

impl Verdict {
    pub(crate) const ALL: [Verdict; 4] = [Self::Satisfied, Self::Inconclusive, Self::Unchecked, Self::Violated];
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

impl ViolationKind {
    pub(crate) const ALL: [ViolationKind; 8] = [
        Self::State,
        Self::Pending,
        Self::Undefined,
        Self::Invariant,
        Self::Deviation,
        Self::BlockedForever,
        Self::SendOnClosed,
        Self::CloseOfClosed,
    ];
}

impl fmt::Display for ViolationKind {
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

/// What `--stats` has measured. Times are in seconds, and all but `elapsed` are added up over the threads.
#[derive(Clone, Debug, Default)]
pub struct Cost {
    pub elapsed: f64,
    /// The number of times that a running thread was sampled.
    pub samples: u64,
    /// The number of profiling samples that found the thread in a probe, and so in the monitor's code rather than the
    /// program's.
    pub samples_in_probes: u64,
    /// The running time of the program's threads, in seconds, as estimated from `samples`.
    pub running: f64,
    /// The seconds that threads spent in the monitor's probes, as estimated from `samples_in_probes`.
    pub in_probes: f64,
    pub start_up: f64,
    /// How many times, after start-up, a thread of the program was stopped to wait for the tracer, the monitor process
    /// that controls it through ptrace.
    pub stops: u64,
    /// The seconds that threads spent waiting for the tracer, over all of `stops`.
    pub stopped: f64,
}

/// The goroutine and the channels of a violation in a Go program.
#[derive(Clone, Debug)]
pub struct GoFinding {
    pub goroutine: Goroutine,
    /// The number of goroutines that are blocked at the same place in the code, and that this one violation stands for.
    pub count: u64,
    /// The ids of some other goroutines that are blocked at the same place as `goroutine`.
    pub others: Vec<u64>,
    /// The operation that the goroutine tried or waits for, such as `send int to worker`.
    pub action: String,
    pub channels: Vec<Channel>,
    /// The operations that the goroutine was allowed to do in place of `action`, according to the description of how
    /// the program's goroutines communicate.
    pub expected: Vec<String>,
    /// The goroutines that could have woken this one, and that are blocked for ever too.
    pub waits_for: Vec<Holder>,
}

#[derive(Clone, Debug)]
pub struct Goroutine {
    pub id: u64,
    pub role: String,
    pub spawned_at: Option<StackFrame>,
}

#[derive(Clone, Debug)]
pub struct Channel {
    pub address: u64,
    pub element: Option<String>,
    pub capacity: u64,
    /// The place where the channel was made, or `None` if that happened before the attach.
    pub made_at: Option<StackFrame>,
    pub closed_at: Option<StackFrame>,
}

/// A goroutine that another one waits for, with the operation and the place at which it is itself blocked.
#[derive(Clone, Debug)]
pub struct Holder {
    pub goroutine: Goroutine,
    pub action: String,
    pub at: Option<StackFrame>,
}
