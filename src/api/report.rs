//! The public view of a report.

use std::fmt;

use super::{Summary, Value, Verdict, ViolationKind};
use crate::base::report as private;

/// The verdict on each property, and the violations.
///
/// `Display` gives the text that `monitor` prints, so `assert!(report.is_satisfied(), "{report}")` explains itself.
///
/// ```
/// use propmon::{Checker, Event, Property, Verdict};
///
/// let positive = Property::parse(
///     "positive",
///     "state ok { on pay(cents) [cents > 0] else -> bad }
///      state bad non-accepting",
/// )?;
/// let mut checker = Checker::new([&positive])?;
/// checker.feed(&Event::call("pay").with("cents", -5))?;
/// let report = checker.finish()?;
///
/// assert_eq!(report.verdict(), Verdict::Violated);
/// assert_eq!(report.summary("positive").unwrap().events, 1);
/// assert!(report.to_string().contains("cents > 0  is false"));
/// assert!(report.to_json().contains(r#""verdict": "violated""#));
/// # Ok::<(), propmon::Error>(())
/// ```
#[derive(Clone)]
pub struct Report {
    report: private::Report,
    violations: Vec<Violation>,
}

impl Report {
    pub(super) fn new(report: private::Report) -> Report {
        let violations = report.violations.iter().cloned().map(Violation::new).collect();
        Report { report, violations }
    }

    /// The worst of the properties' verdicts.
    pub fn verdict(&self) -> Verdict {
        self.summaries().iter().map(|summary| summary.verdict).max().unwrap_or(Verdict::Unchecked)
    }

    /// Whether every property is satisfied. One that is `inconclusive` or `unchecked` is not.
    pub fn is_satisfied(&self) -> bool {
        self.verdict() == Verdict::Satisfied
    }

    /// Fails a test unless every property is satisfied.
    ///
    /// # Panics
    ///
    /// If [`Report::is_satisfied`] is false, with the whole report as the message.
    #[track_caller]
    pub fn assert_satisfied(&self) {
        assert!(self.is_satisfied(), "the verdict is `{}`\n{self}", self.verdict());
    }

    /// The result for each property, in the order in which they were given.
    pub fn summaries(&self) -> &[Summary] {
        &self.report.properties
    }

    /// The result for the property called `name`.
    pub fn summary(&self, name: &str) -> Option<&Summary> {
        self.summaries().iter().find(|summary| summary.name == name)
    }

    /// The violations in the order in which they were found, up to 100 for each property.
    pub fn violations(&self) -> &[Violation] {
        &self.violations
    }

    /// The report as `monitor --report` writes it. It also holds each violation's guard.
    pub fn to_json(&self) -> String {
        self.report.to_json()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        for violation in &self.violations {
            write!(formatter, "{violation}")?;
        }
        formatter.write_str(&self.report.render_summary())
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = formatter.debug_struct("Report");
        fields.field("summaries", &self.summaries()).field("violations", &self.violations).finish()
    }
}

/// One way in which a property was broken. `Display` gives the text that `monitor` prints, with the backtrace.
#[derive(Clone)]
pub struct Violation {
    violation: private::Violation,
    history: Vec<Move>,
    backtrace: Vec<Frame>,
}

/// One transition of a property's automaton: an event, and the states before and after it, which may be the same.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Move {
    /// The event, such as `push` or `after fopen`.
    pub event: String,
    /// The event's parameters, each with its value.
    pub arguments: Vec<(String, Value)>,
    /// The state before the event.
    pub from: String,
    /// The state after the event.
    pub to: String,
    /// The event's position among those that a [`Checker`](crate::Checker) was fed, counted from 1.
    pub event_index: Option<u64>,
    /// The function that made the call, in a program that has symbols.
    pub caller: Option<String>,
    /// The frames from the caller outwards, inlined ones included. Only a [`Command`](crate::Command) has them, and
    /// [`Command::stack_depth`](crate::Command::stack_depth) says how many.
    pub stack: Vec<Frame>,
    /// Whether this is a transition of an earlier instance with the same key, which had ended.
    pub is_former: bool,
    /// Whether transitions that came just before this one may be missing from the history.
    pub follows_gap: bool,
}

/// One frame of a stack. What the program's symbols and debug information do not tell is `None`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame {
    /// The name of the function.
    pub function: Option<String>,
    /// The path of the source file.
    pub file: Option<String>,
    /// The line in `file`, counted from 1.
    pub line: Option<u32>,
    /// The path of the executable or library.
    pub module: Option<String>,
    /// The address as the file `module` has it, which is what `addr2line` takes.
    pub offset: Option<u64>,
    /// The build id of `module`, in lower-case hexadecimal.
    pub build_id: Option<String>,
}

impl Frame {
    fn new(frame: private::StackFrame) -> Frame {
        let private::StackFrame { function, file, line, module, offset, build_id, .. } = frame;
        Frame { function, file, line, module, offset, build_id }
    }
}

impl Violation {
    pub(super) fn new(violation: private::Violation) -> Violation {
        let history = violation.history.iter().cloned().map(|step| Move {
            event: step.event,
            arguments: step.arguments,
            from: step.from,
            to: step.to,
            event_index: step.event_index,
            caller: step.stack.first().and_then(|frame| frame.function.clone()),
            stack: step.stack.into_iter().map(Frame::new).collect(),
            is_former: step.is_former,
            follows_gap: step.follows_gap,
        });
        let backtrace = violation.backtrace.iter().cloned().map(Frame::new).collect();
        Violation { history: history.collect(), backtrace, violation }
    }

    /// The name of the property.
    pub fn property(&self) -> &str {
        &self.violation.property
    }

    /// What the property itself says about this violation, such as "double free", if it says anything.
    pub fn message(&self) -> Option<&str> {
        self.violation.message.as_deref()
    }

    /// How often it happened. A [`Command`](crate::Command) lists violations with the same property, state and stacks
    /// once, with the details of the first. A [`Checker`](crate::Checker) lists each.
    pub fn count(&self) -> u64 {
        self.violation.count
    }

    /// For objects that nothing can reach, such as leaked blocks, the sum of the sizes of all [`count`](Self::count).
    pub fn lost_bytes(&self) -> Option<u64> {
        self.violation.lost.map(|lost| lost.bytes)
    }

    /// The kind of the violation, such as a broken invariant, or an exit in a non-accepting state.
    pub fn kind(&self) -> ViolationKind {
        self.violation.kind
    }

    /// The name of the state that the property's automaton has entered, or was left in at the exit. For a broken
    /// invariant, it is the invariant's name.
    pub fn state(&self) -> &str {
        &self.violation.state
    }

    /// The key of the instance of the automaton that broke the property: the names after `slice on`, each with its
    /// value. With `slice on fd`, each descriptor has its own instance, and this might be `fd = 4`.
    pub fn instance(&self) -> &[(String, Value)] {
        &self.violation.binding
    }

    /// The property's variables, each with the value that it had in the instance of the automaton that broke the
    /// property.
    pub fn variables(&self) -> &[(String, Value)] {
        &self.violation.variables
    }

    /// The value of `name` in [`Violation::instance`] or [`Violation::variables`].
    pub fn value(&self, name: &str) -> Option<&Value> {
        self.instance().iter().chain(self.variables()).find(|(known, _)| known == name).map(|(_, value)| value)
    }

    /// The transitions that the instance took on its way to this violation, oldest first: the first, the one by which
    /// it entered its state, and the last few. Those of a former life come before them.
    pub fn history(&self) -> &[Move] {
        &self.history
    }

    /// Whether the automaton took more transitions than those in [`Violation::history`].
    pub fn is_history_truncated(&self) -> bool {
        self.violation.history_truncated
    }

    /// The number of events that a [`Checker`](crate::Checker) had been fed when it found this violation.
    pub fn event_index(&self) -> Option<u64> {
        self.violation.event_index
    }

    /// The stack of the thread at the violation, innermost frame first. It is empty for a [`Checker`](crate::Checker).
    /// For [`ViolationKind::Pending`] it is the stack of the exit, and the history says where the instance began.
    pub fn backtrace(&self) -> &[Frame] {
        &self.backtrace
    }

    /// The path of the program that the guilty process ran, if that is known.
    pub fn executable(&self) -> Option<&str> {
        self.violation.executable.as_deref()
    }

    /// The id of the thread whose event caused the violation, if that is known.
    pub fn thread(&self) -> Option<i32> {
        self.violation.thread
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.violation.render(false))
    }
}

impl fmt::Debug for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.violation.fmt(formatter)
    }
}
