//! Checks the events of one process, from a trace or from a caller.

use std::cell::RefCell;
use std::io::Read;
use std::rc::Rc;

use anyhow::{Context, Result};

use super::ReplayOptions;
use super::event::{Numbered, Occurrence, TypedEvent};
use super::names::name_in_trace;
use super::steps::{Handler, PendingUpcall, Steps};
use crate::base::diagnostic::nearest;
use crate::base::report::{Report, Sink, Verdict};
use crate::check::trace::{self, Notation, Request};
use crate::check::verdicts::rules::{Coverage, End, ProcessEnd};
use crate::check::verdicts::{Conclusion, EventLocation, Instances, TracePosition, Verdicts};
use crate::engine::{Automaton, Engine, Local, Upcall};
use crate::lang::ir::Property;

/// How many names of skipped events are remembered, to suggest one that a property may have misspelt.
const MAX_SKIPPED_NAMES: usize = 64;

/// Properties that are being checked against a sequence of events.
pub struct TraceChecker {
    steps: Steps,
    host: Host,
    /// The number of events so far, including those that were skipped because no property mentions them.
    events: u64,
    /// The first few distinct names of events that no property mentions. They are kept to suggest a correction if a
    /// property has misspelt one.
    skipped_names: Vec<String>,
    /// The latest time that any event has had.
    now: Option<u64>,
}

/// Where in the sequence of events a step runs.
#[derive(Clone, Copy)]
struct Place {
    origin: EventLocation,
    index: u64,
    thread: Option<i64>,
}

/// The part of a [`TraceChecker`] that serves calls from the properties' generated code, such as to report a violation
/// or to get more memory.
struct Host {
    verdicts: Verdicts,
    sink: Rc<dyn Sink>,
    /// For each automaton, whether checking it has stopped because an event lacked a value that it needed. Any
    /// violation that it reported after that could be false.
    is_given_up: Vec<bool>,
    /// An error that arose while serving a call from generated code. It cannot pass through that code, so it waits here
    /// until the code returns.
    failure: Option<anyhow::Error>,
    /// Whether some event has had an earlier time than one before it.
    has_gone_back: bool,
}

fn remember_skipped(skipped_names: &mut Vec<String>, name: &str) {
    if skipped_names.len() < MAX_SKIPPED_NAMES && !skipped_names.iter().any(|seen| seen == name) {
        skipped_names.push(name.to_owned());
    }
}

/// Text to append to the message that no event of a trace matched the property, if one of `skipped_names`, the trace's
/// unused event names, is spelt nearly like an event of `automaton`. Otherwise the empty string.
fn misspelling_hint(automaton: &Automaton, skipped_names: &[String]) -> String {
    for name in automaton.triggers().into_iter().map(name_in_trace) {
        if let Some(seen) = nearest(&name, skipped_names).first() {
            return format!("; it has `{seen}`, where the property says `{name}`");
        }
    }
    String::new()
}

impl TraceChecker {
    pub fn new(properties: Vec<Property>, options: ReplayOptions) -> Result<Self> {
        let names = properties.iter().map(|property| property.name.clone());
        let host = Host {
            verdicts: Verdicts::new(names, options.sink.clone()),
            sink: options.sink,
            is_given_up: vec![false; properties.len()],
            failure: None,
            has_gone_back: false,
        };
        let steps = Steps::new(properties, options.memory_limit, options.history)?;
        Ok(TraceChecker { steps, host, events: 0, skipped_names: Vec::new(), now: None })
    }

    /// Checks one event. One that no property names is counted and skipped.
    pub fn feed(&mut self, event: &TypedEvent) -> Result<()> {
        self.events += 1;
        let Some(name_number) = self.steps.names.number(&event.name) else {
            remember_skipped(&mut self.skipped_names, &event.name);
            return event.time.map_or(Ok(()), |time| self.advance_to(time));
        };
        let outcome = self.check(&Numbered { event, name_number, index: self.events });
        self.host.flush_printed(&mut self.steps.engine, &self.steps.local);
        outcome
    }

    /// Lets the time pass up to `time`, with no event.
    pub fn advance_to(&mut self, time: u64) -> Result<()> {
        let place = Place { origin: EventLocation::Typed(self.events), index: self.events, thread: None };
        let outcome = self.advance(time, place);
        self.host.flush_printed(&mut self.steps.engine, &self.steps.local);
        outcome
    }

    /// Fires the timeouts that are due before `time`. Time never goes back, so an earlier one changes nothing.
    fn advance(&mut self, time: u64, place: Place) -> Result<()> {
        let now = *self.now.insert(self.now.map_or(time, |now| now.max(time)));
        let host = &mut self.host;
        let place = Place { thread: None, ..place };
        self.steps.advance(now, place.index, |engine, local, upcall| host.serve(engine, local, place, upcall))?;
        host.failure.take().map_or(Ok(()), Err)
    }

    /// Advances to the `time` of an event for which some property needs that.
    fn keep_time(&mut self, time: Option<u64>, place: Place) -> Result<()> {
        let time = time.context(match place.origin {
            EventLocation::TraceLine(_) => {
                "this record has no time, which `now()` and `timeout` need; call it `time`, or give --time-field"
            }
            _ => "it has no time, which `now()` and `timeout` need",
        })?;
        if self.now.is_some_and(|now| time < now) && !std::mem::replace(&mut self.host.has_gone_back, true) {
            let why = format!("event {} is earlier than one before it; sort the events by time", place.index);
            for &automaton in &self.steps.timed {
                self.host.verdicts.qualify(automaton, Verdict::Inconclusive, why.clone());
            }
        }
        self.advance(time, place)
    }

    /// The report with the violations found so far. The verdicts and counts are complete only in the report that
    /// [`TraceChecker::finish`] returns.
    pub fn report(&self) -> &Report {
        self.host.verdicts.report()
    }

    /// Checks a whole trace in JSON Lines, CSV or MonPoly's format. `name` is what messages call the input.
    pub(super) fn read(mut self, input: impl Read, name: &str, notation: Notation) -> Result<Report> {
        let names = self.steps.names.clone();
        let skipped_names = RefCell::new(Vec::new());
        let wanted = |name: &str| {
            let number = names.number(name);
            if number.is_none() {
                remember_skipped(&mut skipped_names.borrow_mut(), name);
            }
            number
        };
        let columns = self.steps.handlers.iter().flat_map(Handler::columns);
        let declared = columns.filter(|column| column.position.is_some());
        let parameters = Vec::from_iter(declared.flat_map(|column| column.field.into_iter().chain([column.name])));
        let mut ignores_header = false;
        let events = Vec::from_iter(names.written().map(str::to_owned));
        let request = Request {
            name,
            notation,
            events: &events,
            parameters: &parameters,
            needs_time: !self.steps.timed.is_empty(),
        };
        let ending = trace::read(
            input,
            &request,
            wanted,
            #[inline(always)]
            |record| {
                ignores_header |= record.header.is_some_and(|header| !header.has_names);
                if let (None, Some(start)) = (self.now, record.start) {
                    self.advance_to(start)?;
                }
                self.check(&record)
            },
        );
        self.host.flush_printed(&mut self.steps.engine, &self.steps.local);
        if ignores_header && !parameters.is_empty() {
            let remark = format!("the header of {name} names no parameter, so the values were taken in their order");
            self.host.sink.remark(&remark);
        }
        let ending = ending?;
        for (event, (line, written)) in &ending.misspellings {
            let why = format!("line {line} was skipped, because it has `{written}` where the property says `{event}`");
            for (automaton, _) in names.number(event).map(|number| names.triggers(number)).unwrap_or_default() {
                self.host.verdicts.qualify(automaton, Verdict::Inconclusive, why.clone());
            }
        }
        self.events = ending.events;
        ending.time.map_or(Ok(()), |time| self.advance_to(time))?;
        self.skipped_names = skipped_names.into_inner();
        self.end(ending.exit.is_some(), true)
    }

    #[inline(always)]
    fn check(&mut self, event: &impl Occurrence) -> Result<()> {
        let place = || Place { origin: event.origin(), index: event.index(), thread: event.thread() };
        if self.steps.handler(event.name_number())?.needs_time {
            self.keep_time(event.time(), place())?;
        } else if let Some(time) = event.time() {
            self.advance(time, place())?;
        }
        let host = &mut self.host;
        self.steps.run(event, |engine, local, upcall| host.serve(engine, local, place(), upcall))?;
        match host.failure.take() {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    /// Ends the check after the last event, and returns the final report. `has_exited` says whether the events reach
    /// the traced process's exit, in which case an automaton that is left in a non-accepting state is a violation.
    pub fn finish(self, has_exited: bool) -> Result<Report> {
        self.end(has_exited, false)
    }

    /// `is_file` says that the events were a trace's lines, which may not be about the properties at all.
    fn end(self, has_exited: bool, is_file: bool) -> Result<Report> {
        let Host { mut verdicts, is_given_up, .. } = self.host;
        let end = if has_exited { End::Process(ProcessEnd::Exit) } else { End::Trace };
        let position = TracePosition { event_index: self.events, process: None, thread: None };
        let all = || Instances::all(&self.steps.engine, &self.steps.local);
        for instances in all() {
            verdicts.count_events(instances.automaton, instances);
        }
        for instances in all().filter(|instances| !is_given_up[instances.automaton]) {
            let hint = misspelling_hint(&instances.monitor.automaton, &self.skipped_names);
            if is_file {
                verdicts.require_lines(instances.automaton, &hint);
            }
            verdicts.require_events(instances.automaton, Coverage::Trace { hint: &hint });
            verdicts.leave_unsearched(instances.automaton, instances, end);
            verdicts.end_replayed(instances, end, position)?;
        }
        verdicts.close();
        Ok(verdicts.report().clone())
    }
}

impl Host {
    /// Drains the buffered output of the properties' `print` actions, and passes it to `self.sink`, the caller's
    /// receiver of output.
    fn flush_printed(&self, engine: &mut Engine, local: &Local) {
        self.sink.printed(&engine.drain_log(local));
    }

    fn serve(&mut self, engine: &mut Engine, local: &Local, place: Place, upcall: PendingUpcall) -> u64 {
        self.answer(engine, local, place, upcall).unwrap_or_else(|error| {
            self.failure = Some(error);
            0
        })
    }

    fn answer(&mut self, engine: &mut Engine, local: &Local, place: Place, upcall: PendingUpcall) -> Result<u64> {
        self.flush_printed(engine, local);
        match upcall.kind {
            Upcall::GrowArena => engine.grow_arena(local, upcall.first).map(|()| 0),
            Upcall::Drain => Ok(1),
            Upcall::ReportFinding if !self.is_given_up[upcall.first as usize] => {
                let automaton = upcall.first as usize;
                let conclusion = Instances::of(engine, local, automaton)?.conclude(upcall.second, place.origin)?;
                let answer = conclusion.answer();
                self.is_given_up[automaton] = matches!(conclusion, Conclusion::GivenUp(_));
                let thread = place.thread.and_then(|thread| thread.try_into().ok());
                let position = TracePosition { event_index: place.index, process: None, thread };
                self.verdicts.add_conclusion(automaton, conclusion, position);
                Ok(answer)
            }
            _ => Ok(0),
        }
    }
}
