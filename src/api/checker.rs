//! Checks events in the caller's own process.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Context;

use super::event::nanoseconds;
use super::{Error, Event, Property, Report, Violation};
use crate::base::report::Sink;
use crate::check::ensure_distinct_names;
use crate::check::replay::{ReplayOptions, TraceChecker};
use crate::engine::DEFAULT_MEMORY_LIMIT;

/// Checks properties against events that you give it one by one, as `monitor replay` checks a trace.
///
/// The properties are compiled to machine code in this process. A checker stays on the thread that made it, and any
/// number of them can work side by side.
///
/// ```
/// use propmon::{Checker, Event, Property, Value, ViolationKind};
///
/// let files = Property::parse(
///     "files",
///     "slice on fd
///      state closed { on open(fd) -> open }
///      state open non-accepting { on close(fd) -> closed }",
/// )?;
/// let mut checker = Checker::new([&files])?;
/// checker.feed(&Event::call("open").with("fd", 3))?;
/// checker.feed(&Event::call("open").with("fd", 4))?;
/// checker.feed(&Event::call("close").with("fd", 3))?;
/// let report = checker.finish()?;
///
/// let leak = &report.violations()[0];
/// assert_eq!(leak.kind(), ViolationKind::Pending);
/// assert_eq!(leak.value("fd"), Some(&Value::Integer(4)));
/// assert_eq!(leak.history()[0].event, "open");
/// # Ok::<(), propmon::Error>(())
/// ```
pub struct Checker {
    checker: TraceChecker,
    printed: Rc<Printed>,
    /// The first error of [`Checker::feed`]. The event was not checked, so no later verdict could be trusted.
    failure: Option<Error>,
}

/// Collects the text that the properties' `print` actions write, until `Checker::take_printed` takes it.
#[derive(Default)]
struct Printed(RefCell<String>);

impl Sink for Printed {
    fn printed(&self, lines: &str) {
        self.0.borrow_mut().push_str(lines);
    }
}

impl Checker {
    /// Compiles `properties`. There must be at least one, and their names must differ.
    pub fn new<'a>(properties: impl IntoIterator<Item = &'a Property>) -> Result<Checker, Error> {
        let automata = Vec::from_iter(properties.into_iter().flat_map(|property| property.automata.clone()));
        if automata.is_empty() {
            return Err(Error::new("a checker needs at least one property"));
        }
        ensure_distinct_names(&automata).map_err(Error::new)?;
        let printed = Rc::new(Printed::default());
        let options = ReplayOptions { memory_limit: DEFAULT_MEMORY_LIMIT, history: None, sink: printed.clone() };
        let checker = TraceChecker::new(automata, options).map_err(Error::new)?;
        Ok(Checker { checker, printed, failure: None })
    }

    /// Checks one event, and returns the violations that it has caused. Checking goes on after a violation.
    ///
    /// An event that no property names is skipped. Violations beyond the first 100 of a property are not returned, but
    /// only counted in its [`Summary`](crate::Summary).
    ///
    /// It is an error if one of the event's values is unfit, such as a string of more than 64 KiB, or if the state that
    /// is kept for the monitored objects needs more than 8 GiB. Every later call on this checker then fails in the same
    /// way.
    pub fn feed(&mut self, event: &Event) -> Result<Vec<Violation>, Error> {
        self.apply(|checker| {
            checker.feed(&event.0).with_context(|| format!("cannot check the event `{}`", event.0.name))
        })
    }

    /// Lets the time pass up to `time` with no event, and returns the violations of the timeouts that fire before then.
    /// An event with a later time, from [`Event::at`], does the same. The first time that a checker is told is the
    /// start.
    ///
    /// ```
    /// use propmon::{Checker, Event, Property};
    /// use std::time::Duration;
    ///
    /// let answers = Property::parse(
    ///     "answers",
    ///     r#"slice on id
    ///        state idle { on request(id) -> waiting }
    ///        state waiting { on reply(id) -> idle  timeout 50ms fail "request {id} got no answer" }"#,
    /// )?;
    /// let mut checker = Checker::new([&answers])?;
    /// checker.feed(&Event::call("request").with("id", 7).at(Duration::from_millis(100)))?;
    /// assert!(checker.advance_to(Duration::from_millis(150))?.is_empty());
    /// assert_eq!(checker.advance_to(Duration::from_millis(151))?.len(), 1);
    /// # Ok::<(), propmon::Error>(())
    /// ```
    pub fn advance_to(&mut self, time: Duration) -> Result<Vec<Violation>, Error> {
        self.apply(|checker| checker.advance_to(nanoseconds(time)))
    }

    /// Makes a `change` to the checker, and returns the violations that it has caused.
    fn apply(&mut self, change: impl FnOnce(&mut TraceChecker) -> anyhow::Result<()>) -> Result<Vec<Violation>, Error> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let known = self.checker.report().violations.len();
        if let Err(error) = change(&mut self.checker) {
            let error = Error::new(format_args!("{error:#}"));
            self.failure = Some(error.clone());
            return Err(error);
        }
        Ok(self.checker.report().violations[known..].iter().cloned().map(Violation::new).collect())
    }

    /// Takes the lines that the properties' `print` actions have written since the last call.
    pub fn take_printed(&mut self) -> String {
        self.printed.0.take()
    }

    /// Ends the stream of events as a program's exit does, and returns the report. Each instance of a property's
    /// automaton that is left in a non-accepting state is a violation, such as a file that was never closed.
    pub fn finish(self) -> Result<Report, Error> {
        self.end(true)
    }

    /// Ends the stream of events midway, as when `monitor` detaches from a running program, and returns the report. An
    /// automaton that is left in a non-accepting state might still have left it, so it makes the verdict only
    /// `inconclusive`.
    pub fn detach(self) -> Result<Report, Error> {
        self.end(false)
    }

    fn end(self, has_exited: bool) -> Result<Report, Error> {
        match self.failure {
            Some(failure) => Err(failure),
            None => self.checker.finish(has_exited).map(Report::new).map_err(Error::new),
        }
    }
}

impl fmt::Debug for Checker {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let names = Vec::from_iter(self.checker.report().properties.iter().map(|summary| &summary.name));
        formatter.debug_struct("Checker").field("properties", &names).finish_non_exhaustive()
    }
}
