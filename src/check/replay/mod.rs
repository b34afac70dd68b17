//! Checks properties against a trace, with the same generated steps as in a live run.

mod branching;
mod recording;

use std::cell::RefCell;
use std::io::Read;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};

pub use self::branching::Branching;
use crate::base::diagnostic::nearest;
use crate::base::report::{Report, Verdict};
use crate::base::source::Span;
use crate::check::bind;
use crate::check::bind::trace::{Column, INDEX, Look, bind_record, column_offset, tag_offset};
use crate::check::ledger::{DOUBT, Ledger};
use crate::check::trace::{self, Header, Record, Scalar};
use crate::engine::bound::{MAX_TEXT, View, pack_text};
use crate::engine::{Ask, Automaton, Engine, EventId, Frame, Local, Monitor, Numbering, Source};

use crate::lang::ir::{Property, Trigger};
use crate::output::report;
use crate::target::probe::Step;

/// So many variants of an event are compiled for the exact types of their values. Later ones take any types.
const EXACT_VARIANTS: usize = 4;
/// Which values are absent always makes a variant.
const MAX_VARIANTS: usize = 256;

/// The events that go by one name in a trace.
#[derive(Default)]
struct Named {
    /// Each with its property, calls before returns.
    triggers: Vec<(usize, Trigger)>,
    columns: RefCell<Numbering<Column>>,
    /// For each column, where a record without names has its value.
    positions: Vec<Option<usize>>,
    /// The line of the CSV header that `positions` follow.
    header_line: Option<u64>,
    variants: Vec<Variant>,
}

impl Named {
    /// Finds each column under a header. What is not a parameter, such as `thread`, can only go by its name.
    #[cold]
    fn follow(&mut self, header: &Header) -> Result<()> {
        let columns = self.columns.get_mut().items();
        for (column, position) in columns.iter().zip(&mut self.positions) {
            if header.has_names || column.position.is_none() {
                let others = columns.iter().filter(|other| other.position != column.position);
                *position = header.position(&column.name, &Vec::from_iter(others.map(|other| other.name.as_str())))?;
            } else {
                *position = column.position;
            }
        }
        self.header_line = Some(header.line);
        Ok(())
    }
}

/// The steps for records whose values have certain types.
struct Variant {
    looks: Vec<Look>,
    /// `None` for CSV, which cannot tell a return from a call, and so stands for both.
    after: Option<bool>,
    steps: Vec<(EventId, Step)>,
}

impl Variant {
    fn suits(&self, after: Option<bool>, looks: &[Look]) -> bool {
        let covers = |(own, look): (&Look, &Look)| own == look || *own == Look::Any && *look != Look::Absent;
        self.after == after && self.looks.iter().zip(looks).all(covers)
    }
}

struct Replay {
    automata: Vec<Rc<Automaton>>,
    local: Local,
    checker: Checker,
    frame: Frame,
    looks: Vec<Look>,
    /// The current record's arrays, each with its length first.
    arrays: Vec<Vec<i64>>,
}

/// What answers the steps' requests.
struct Checker {
    engine: Engine,
    ledger: Ledger,
    /// The properties that needed a value which the trace lacks. What they find later could be a false alarm.
    given_up: Vec<bool>,
    failure: Option<anyhow::Error>,
}

/// Shows each violation as it is found. `name` is what messages call the input.
pub fn replay(
    properties: Vec<Property>,
    input: impl Read,
    name: &str,
    memory_limit: u64,
    history: Option<u8>,
) -> Result<Report> {
    let (is_recording, input) =
        trace::recording::sniff(input).with_context(|| format!("cannot read the trace {name}"))?;
    if is_recording {
        return recording::replay(properties, input, name, memory_limit, history);
    }
    let automata = properties
        .into_iter()
        .map(|property| bind::automaton(property, Source::Trace, history))
        .collect::<Result<Vec<_>>>()?;
    let (names, mut events) = events_by_name(&automata)?;
    let mut replay = Replay::new(automata, memory_limit)?;

    let unknown = RefCell::new(Numbering::default());
    let wanted = |name: &str| {
        let known = names.iter().position(|known| known == name);
        if known.is_none()
            && unknown.borrow().items().len() < 64
            && !unknown.borrow().items().iter().any(|seen| seen == name)
        {
            unknown.borrow_mut().number(name.to_owned());
        }
        known
    };
    let parameters = parameter_names(&events);
    let mut ignores_header = false;
    let ending = trace::read(input, name, wanted, &parameters, |record| {
        ignores_header |= record.header.is_some_and(|header| !header.has_names);
        replay.feed(&mut events, record)
    });
    replay.checker.print(&replay.local);
    if ignores_header && !parameters.is_empty() {
        report::remark(format!("the header of {name} names no parameter, so the values were taken in their order"));
    }
    replay.finish(ending?, unknown.borrow().items())
}

fn events_by_name(automata: &[Rc<Automaton>]) -> Result<(Vec<String>, Vec<Named>)> {
    let (mut names, mut events) = (Numbering::default(), Vec::<Named>::new());
    for (number, automaton) in automata.iter().enumerate() {
        let mut triggers = automaton.triggers();
        triggers.sort();
        for trigger in triggers {
            let index = names.number(name_in_trace(trigger));
            events.resize_with(names.items().len(), Named::default);
            bind_record(&automaton.property, trigger, &events[index].columns, &[])?;
            events[index].triggers.push((number, trigger.clone()));
        }
    }
    for named in &mut events {
        named.positions = named.columns.get_mut().items().iter().map(|column| column.position).collect();
    }
    Ok((names.items().to_vec(), events))
}

fn parameter_names(events: &[Named]) -> Vec<String> {
    let columns = events.iter().flat_map(|named| named.columns.borrow().items().to_vec());
    columns.filter(|column| column.position.is_some()).map(|column| column.name).collect()
}

pub fn name_in_trace(trigger: &Trigger) -> String {
    match trigger {
        Trigger::Call(function) | Trigger::Return(function) => function.name.clone(),
        other => other.to_string(),
    }
}

/// The word for a column, and how to read it.
fn fetch(record: &Record, column: &Column, position: Option<usize>, arrays: &mut Vec<Vec<i64>>) -> Result<(u64, Look)> {
    let argument = match record.has_names() {
        true => record.named_argument(&column.name),
        false => position.and_then(|position| record.positional_argument(position)),
    };
    let scalar = match (argument, record.thread) {
        (Some(argument), _) if column.is_array => {
            let elements = argument.integers();
            let mut array =
                elements.with_context(|| format!("`{}` must be an array of 64-bit integers", column.name))?;
            array.insert(0, array.len() as i64);
            let address = array.as_ptr() as u64;
            arrays.push(array);
            Scalar::Address(address)
        }
        (Some(argument), _) if column.is_text => Scalar::Text(argument.text),
        (Some(argument), _) => argument.scalar(),
        (None, Some(thread)) if column.is_thread => Scalar::Integer(thread.into()),
        (None, _) => return Ok((0, Look::Absent)),
    };
    let (word, view) = match scalar {
        Scalar::Integer(value) => (value as u64, View::Integer { bits: 64, signed: value <= i64::MAX.into() }),
        Scalar::Address(address) => (address, View::Address),
        Scalar::Float(value) => (value.to_bits(), View::Double),
        Scalar::Text(text) => {
            ensure!(
                text.len() as u64 <= MAX_TEXT,
                "`{}` is longer than {MAX_TEXT} bytes, the limit for a string",
                column.name
            );
            (pack_text(text.as_ptr() as u64, text.len() as u64), View::Text)
        }
    };
    Ok((word, Look::Present(view)))
}

impl Replay {
    fn new(automata: Vec<Rc<Automaton>>, memory_limit: u64) -> Result<Self> {
        let (local, mut engine) = Local::new(memory_limit)?;
        automata.iter().try_for_each(|automaton| engine.add_monitor(&local, automaton.clone(), false))?;
        let ledger = Ledger::new(automata.iter().map(|automaton| automaton.property.name.clone()));
        let checker = Checker { engine, ledger, given_up: vec![false; automata.len()], failure: None };
        Ok(Replay { automata, local, checker, frame: Frame::default(), looks: Vec::new(), arrays: Vec::new() })
    }

    /// Puts a record's values into the frame, and gives the variant whose steps read them.
    #[inline(always)]
    fn load(&mut self, events: &mut [Named], record: &Record) -> Result<usize> {
        self.looks.clear();
        self.arrays.clear();
        self.frame.set(INDEX, record.index);
        let named = &mut events[record.event];
        if let Some(header) = record.header
            && named.header_line != Some(header.line)
        {
            named.follow(header)?;
        }
        for (number, (column, &position)) in named.columns.get_mut().items().iter().zip(&named.positions).enumerate() {
            let (word, look) = fetch(record, column, position, &mut self.arrays)?;
            self.frame.set(column_offset(number), word);
            if let Look::Present(view) = look {
                self.frame.set(tag_offset(number), view.tag(word));
            }
            self.looks.push(look);
        }
        let after = (!record.is_csv()).then_some(record.after);
        let known = named.variants.iter().position(|variant| variant.suits(after, &self.looks));
        known.map_or_else(|| self.add_variant(events, record.event, after), Ok)
    }

    fn feed(&mut self, events: &mut [Named], record: Record) -> Result<()> {
        let variant = self.load(events, &record)?;
        for &(_, step) in &events[record.event].variants[variant].steps {
            self.local.run(step, &mut self.frame, &mut |ask, first, second| {
                let answer = self.checker.answer(&self.local, &record, ask, first, second);
                Some(answer.map_err(|error| self.checker.failure = Some(error)).unwrap_or(0))
            });
        }
        self.checker.failure.take().map_or(Ok(()), Err)
    }

    fn add_variant(&mut self, events: &mut [Named], event: usize, after: Option<bool>) -> Result<usize> {
        let (engine, named) = (&mut self.checker.engine, &mut events[event]);
        ensure!(
            named.variants.len() < MAX_VARIANTS,
            "this event has come with more than {MAX_VARIANTS} different sets of values; give each record all of them"
        );
        if named.variants.len() >= EXACT_VARIANTS {
            self.looks.iter_mut().filter(|look| **look != Look::Absent).for_each(|look| *look = Look::Any);
        }
        let mut steps = Vec::new();
        for (number, trigger) in &named.triggers {
            if after.is_none_or(|after| after == matches!(trigger, Trigger::Return(_))) {
                let bound = bind_record(&self.automata[*number].property, trigger, &named.columns, &self.looks)?;
                steps.push((engine.add_event(*number, bound), Step::default()));
            }
        }
        let variant = named.variants.len();
        named.variants.push(Variant { looks: self.looks.clone(), after, steps });
        for (event, step) in
            events.iter_mut().flat_map(|named| &mut named.variants).flat_map(|variant| &mut variant.steps)
        {
            *step = engine.step(&self.local, *event)?;
        }
        Ok(variant)
    }

    fn finish(self, ending: trace::Ending, unknown: &[String]) -> Result<Report> {
        let Checker { engine, mut ledger, given_up, .. } = self.checker;
        for (number, monitor) in engine.monitors().iter().enumerate() {
            ledger.add_events(number, monitor.share_of_events(&self.local));
        }
        for (number, monitor) in engine.monitors().iter().enumerate() {
            if ledger.summary(number).events == 0 && !given_up[number] {
                ledger.qualify(number, Verdict::Inconclusive, nothing_happened(&monitor.automaton, unknown));
            }
            match ending.exit {
                _ if given_up[number] => {}
                None => {
                    ledger.leave_pending(number, monitor, &self.local, "when the trace ended, and it records no exit")
                }
                Some(_) => judge_exit(&mut ledger, number, monitor, &self.local, false, (None, ending.events))?,
            }
        }
        Ok(ledger.report().clone())
    }
}

/// What is pending when a process exits, after so many events, is a violation.
fn judge_exit(
    ledger: &mut Ledger,
    number: usize,
    monitor: &Monitor,
    local: &Local,
    has_unseen_past: bool,
    (process, events): (Option<i32>, u64),
) -> Result<()> {
    let pending = monitor.pending_violations(local, ledger.room(number))?;
    ledger.count_unlisted(number, monitor.pending(local).saturating_sub(pending.len() as u64));
    for (mut violation, left_initial) in pending {
        if has_unseen_past && !left_initial {
            ledger.qualify(number, Verdict::Inconclusive, DOUBT.into());
        } else {
            (violation.process, violation.event_index) = (process, Some(events));
            ledger.add_violation(number, violation);
        }
    }
    Ok(())
}

fn lacks_value(automaton: &Automaton, span: Span, line: u64) -> String {
    let source = &automaton.property.source;
    format!("line {line} of the trace has no value for `{}` ({})", source.excerpt(span), source.location(span))
}

fn nothing_happened(automaton: &Automaton, unknown: &[String]) -> String {
    let names = automaton.triggers().into_iter().map(name_in_trace);
    let mut misspelt = names.filter_map(|name| Some((nearest(&name, unknown).into_iter().next()?, name)));
    let hint = misspelt.next().map(|(seen, named)| format!("; it has `{seen}`, where the property says `{named}`"));
    format!("no event of the trace moved an instance{}", hint.unwrap_or_default())
}

impl Checker {
    fn print(&mut self, local: &Local) {
        report::emit(&self.engine.drain(local));
    }

    fn answer(&mut self, local: &Local, record: &Record, ask: Ask, first: u64, second: u64) -> Result<u64> {
        self.print(local);
        let number = first as usize;
        match ask {
            Ask::Memory => self.engine.grow(local, first)?,
            Ask::Judge if !self.given_up[number] => {
                let monitor = &self.engine.monitors()[number];
                let mut finding = monitor.finding(local, second)?;
                if let Some(reason) = finding.obstacle(|span| lacks_value(&monitor.automaton, span, record.line)) {
                    self.ledger.qualify(number, Verdict::Unchecked, reason);
                    self.given_up[number] = true;
                } else {
                    finding.violation.event_index = Some(record.index);
                    finding.violation.thread = record.thread.and_then(|thread| thread.try_into().ok());
                    self.ledger.add_violation(number, finding.violation);
                }
            }
            _ => {}
        }
        Ok(u64::from(ask == Ask::Drain))
    }
}
