//! Replays a log of strace's as the recording that a live run would have made of the same system calls.

use std::io::Read;
use std::rc::Rc;

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;
use syscalls::Sysno;

use super::ReplayOptions;
use super::recording::{Listener, Observation, Replay};
use crate::base::diagnostic::Diagnostic;
use crate::base::report::{Report, Verdict};
use crate::base::value::{Datum, Failure};
use crate::check::bind;
use crate::check::bind::time::NOW;
use crate::check::trace::recording::{self, Mark, ProcessStart, RecordedProperty, RecordingHeader};
use crate::check::trace::strace::{self, Event, Item, Lack, Needs};
use crate::engine::bound::{Column, MAX_TEXT};
use crate::engine::{Automaton, EventOrigin};
use crate::lang::ir::{CastType, Context, Expr, ExprKind, Parameter, Property, Trigger, TypeName, UnaryOp};

/// Where a log has a value that a property reads.
#[derive(Clone)]
enum Source {
    Argument(usize),
    /// An element of the array of descriptors that the argument at this position points to.
    Descriptor(usize, usize),
    Result,
    Thread,
    Now,
    Elapsed,
    Constant(Datum),
    Nowhere,
}

/// How to get the columns of one property's event from a log.
struct Plan {
    call: Sysno,
    is_return: bool,
    columns: Vec<(Source, Option<TypeName>)>,
}

struct Logged<'a> {
    event: Event<'a>,
    /// The plan of each listener, by its number.
    plans: &'a FxHashMap<usize, Plan>,
}

fn system_call(trigger: &Trigger) -> Option<Sysno> {
    trigger.system_call()?.parse().ok()
}

pub fn replay(properties: Vec<Property>, input: impl Read, name: &str, options: ReplayOptions) -> Result<Report> {
    let automata =
        properties.into_iter().map(|property| bind::automaton(property, EventOrigin::Trace, options.history));
    let automata = automata.collect::<Result<Vec<_>>>()?;
    for automaton in &automata {
        refuse_other_events(&automaton.property)?;
    }
    let header = header(&automata);
    let mut replay = Replay::new(automata.clone(), &header, false, &options)?;
    let plan =
        |listener: &Listener| Some((listener.number, Plan::new(&automata[listener.property].property, listener)?));
    let plans: FxHashMap<usize, Plan> = replay.listeners().iter().filter_map(plan).collect();
    let doubts = strace::read(input, name, &needs(plans.values()), |item| match item {
        Item::Begin { process, by, parent, line, time } => {
            let unseen_past = by == ProcessStart::Attach;
            replay.take_mark(Mark::Begin { process, by, parent, unseen_past }, line)?;
            let first_stay =
                |it: &RecordedProperty| Some(Mark::FirstStay { process, property: it.name.clone(), time: time? });
            header.properties.iter().filter_map(first_stay).try_for_each(|mark| replay.take_mark(mark, line))
        }
        Item::End { process, by, line, time } => {
            replay.take_mark(Mark::End { process, by, status: None, excused: Vec::new(), time }, line)
        }
        Item::Event(event) => {
            let line = event.line;
            replay.feed(&Logged { event, plans: &plans }, line, line)
        }
    })?;
    if let Some(assumption) = &doubts.assumption {
        options.sink.remark(assumption);
    }
    if let Some(gap) = &doubts.gap {
        replay.verdicts.qualify_all(Verdict::Inconclusive, gap);
    }
    for number in 0..automata.len() {
        replay.verdicts.require_lines(number, "");
    }
    replay.take_mark(Mark::Finish { caveats: Vec::new() }, 0)?;
    replay.finish(&header)
}

/// Without such an event, a property could see violations that never happened.
fn refuse_other_events(property: &Property) -> Result<()> {
    let mut events = property.transitions().map(|transition| &transition.event);
    match events.find(|event| event.trigger.system_call().is_none() && !event.trigger.is_timeout()) {
        Some(event) => bail!(
            Diagnostic::new(&property.source, event.span, "a log of strace's has only system calls")
                .help("write the event as in `syscall openat(arg 1 as path : str)`")
        ),
        None => Ok(()),
    }
}

/// The header of a recording of all the events of `automata`.
fn header(automata: &[Rc<Automaton>]) -> RecordingHeader {
    let recorded = |automaton: &Rc<Automaton>| {
        RecordedProperty {
            name: automaton.property.name_in_recording(),
            // No run has checked this property and fired its timeouts, so the replay must not take it for a recorded one.
            checksum: !recording::checksum(&automaton.property),
            events: automaton.triggers().into_iter().map(Trigger::to_string).collect(),
        }
    };
    RecordingHeader {
        version: recording::VERSION,
        properties: automata.iter().map(recorded).collect(),
        suppressions: false,
        texts: Vec::new(),
    }
}

fn needs<'a>(plans: impl Iterator<Item = &'a Plan>) -> Needs {
    let mut needs = Needs::default();
    for plan in plans {
        let call = needs.calls.entry(plan.call).or_default();
        let sources = || plan.columns.iter().map(|(source, _)| source);
        let count =
            |source: &Source| if let Source::Argument(position) = source { position.saturating_add(1) } else { 0 };
        if plan.is_return {
            call.result = true;
        } else {
            call.entry = call.entry.max(sources().map(count).max().or(Some(0)));
        }
        needs.thread |= sources().any(|source| matches!(source, Source::Thread));
    }
    needs
}

impl Plan {
    fn new(property: &Property, listener: &Listener) -> Option<Plan> {
        let trigger = &listener.event.trigger;
        let columns = listener.event.columns.iter().map(|column| locate(property, trigger, column)).collect();
        Some(Plan { call: system_call(trigger)?, is_return: trigger.is_return(), columns })
    }
}

/// Where a log has `column`, and the type that is declared for it.
fn locate(property: &Property, trigger: &Trigger, column: &Column) -> (Source, Option<TypeName>) {
    for transition in property.transitions().filter(|transition| transition.event.trigger == *trigger) {
        let parameters = &transition.event.parameters;
        let name = column.name.split('#').next();
        let is_meant =
            |parameter: &Parameter| parameter.value.span == column.span && Some(&*parameter.name.text) == name;
        if let Some(position) = parameters.iter().position(is_meant) {
            return (source(&parameters[position].value), parameters[position].declared);
        }
    }
    if column.name == NOW {
        return (Source::Now, None);
    }
    let mut pending = property.expressions();
    while let Some(expr) = pending.pop() {
        if expr.span == column.span && !expr.is_generated_and() {
            return (source(expr), None);
        }
        pending.extend(expr.operands_and_body());
    }
    (Source::Nowhere, None)
}

fn source(expr: &Expr) -> Source {
    let operands = Vec::from_iter(expr.operands().map(source));
    match (&expr.kind, &operands[..]) {
        (ExprKind::Argument(position), _) | (ExprKind::Old(_), [Source::Argument(position)]) => {
            Source::Argument(*position)
        }
        (ExprKind::Cast(_, CastType::Pointer { .. }), [Source::Argument(position)]) => Source::Argument(*position),
        (ExprKind::Returned(0), _) => Source::Result,
        (ExprKind::Thread, _) => Source::Thread,
        (ExprKind::Context(Context::Now), _) => Source::Now,
        (ExprKind::Context(Context::Elapsed), _) => Source::Elapsed,
        (ExprKind::Integer(value), _) => Source::Constant(Datum::Integer((*value).into())),
        (ExprKind::Text(text), _) => Source::Constant(Datum::Text(text.clone().into_bytes())),
        (ExprKind::Unary(UnaryOp::Dereference, _), [Source::Argument(position)]) => Source::Descriptor(*position, 0),
        (ExprKind::Index(..), [Source::Argument(position), Source::Constant(Datum::Integer(index @ 0..=1))]) => {
            Source::Descriptor(*position, *index as usize)
        }
        _ => Source::Nowhere,
    }
}

/// What a live run makes of the register `word` for a parameter that is `declared` so.
fn converted(word: i64, declared: Option<TypeName>) -> Datum {
    let integer = |bytes: u8, signed: bool| {
        let spare = 64 - 8 * u32::from(bytes);
        Datum::Integer(if signed { (word << spare >> spare).into() } else { ((word as u64) << spare >> spare).into() })
    };
    match declared {
        None => integer(8, true),
        Some(TypeName::Int) => integer(4, true),
        Some(TypeName::Sized { bytes, signed }) => integer(bytes, signed),
        Some(TypeName::Bool) => Datum::Integer((word as u8 != 0).into()),
        Some(TypeName::Ptr) => Datum::Address(word as u64),
        Some(TypeName::Float | TypeName::Double | TypeName::Str) => Datum::MISSING,
    }
}

impl Logged<'_> {
    fn value(&self, source: &Source, declared: Option<TypeName>) -> Result<Datum, Lack> {
        let Event { call, is_return, thread, .. } = self.event;
        // The other values have a type already, which `int` leaves alone.
        let typed = |value: i64| converted(value, declared.filter(|declared| *declared != TypeName::Int));
        Ok(match (source, declared) {
            (Source::Argument(position), Some(TypeName::Str)) => match call.arguments.string(*position, is_return)? {
                Some(text) if text.len() as u64 > MAX_TEXT => Datum::Undefined(Failure::TooLong, 0),
                Some(text) => Datum::Text(text),
                None => Datum::Undefined(Failure::Unreadable, 0),
            },
            (Source::Argument(position), _) => converted(call.arguments.integer(*position)?, declared),
            (Source::Descriptor(position, index), Some(TypeName::Int | TypeName::Sized { bytes: 4, .. })) => {
                converted(call.arguments.descriptor(*position, *index, is_return)?, declared)
            }
            (Source::Result, Some(TypeName::Bool)) => Datum::Integer((call.result()? != 0).into()),
            (Source::Result, _) => typed(call.result()?),
            // A log without ids has only one thread, which any number will do for.
            (Source::Thread, _) => typed(thread.unwrap_or(1).into()),
            (Source::Now, _) => typed(call.time(is_return)? as i64),
            (Source::Elapsed, _) => typed(call.elapsed()? as i64),
            (Source::Constant(value), _) => value.clone(),
            (Source::Descriptor(..) | Source::Nowhere, _) => return Err(Lack::NotInLogs),
        })
    }
}

impl Observation for Logged<'_> {
    fn process(&self) -> i32 {
        self.event.process
    }

    fn thread(&self) -> Option<i32> {
        self.event.thread
    }

    fn time(&self) -> Result<Result<u64, String>> {
        Ok(self
            .event
            .call
            .time(self.event.is_return)
            .map_err(|lack| format!("of the log has no time for a timeout; {lack}")))
    }

    fn is_for(&self, listener: &Listener) -> bool {
        let is_meant =
            |plan: &Plan| plan.call == self.event.call.arguments.call && plan.is_return == self.event.is_return;
        self.plans.get(&listener.number).is_some_and(is_meant)
    }

    fn read_values(&self, listener: &Listener, column: usize, values: &mut Vec<Datum>) -> Result<()> {
        let (source, declared) = &self.plans[&listener.number].columns[column];
        values.extend(self.value(source, *declared));
        Ok(())
    }

    fn why_missing(&self, listener: &Listener, column: usize) -> Option<String> {
        let (source, declared) = &self.plans[&listener.number].columns[column];
        self.value(source, *declared).err().map(|lack| lack.to_string())
    }
}
