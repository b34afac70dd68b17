//! Replays a recording. Each process has its own instances, and each finding means what it meant in the run.

mod observation;
mod search;
mod time;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};

pub(super) use self::observation::Observation;
use super::ReplayOptions;
use crate::base::report::{Report, Sink, Verdict};
use crate::base::value::Datum;
use crate::check::bind;
use crate::check::bind::recorded::bind_recorded;
use crate::check::bind::time::timeouts;
use crate::check::bind::trace::INDEX;
use crate::check::trace::recording::{self, Line, Mark, ProcessEnd, ProcessStart, Reader, RecordingHeader};
use crate::check::verdicts::rules::{self, Coverage, End, NotFound};
use crate::check::verdicts::{Conclusion, EventLocation, Instances, TracePosition, Verdicts};
use crate::engine::bound;
use crate::engine::{Automaton, Engine, EventOrigin, Local, LocalFrame, Parked, Sweep, Upcall};
use crate::lang::ir::Property;
use crate::target::probe::Step;

/// The id of a made-up process that never has an event, and so keeps the properties in their initial state. A replayed
/// process that was not forked starts as a copy of that state.
const PRISTINE: i32 = 0;

/// Connects one event of a property that is being replayed to the lines of the recording that supply it, and holds the
/// compiled code to run for each such line.
pub(super) struct Listener {
    /// Its position among all listeners.
    pub number: usize,
    pub property: usize,
    /// The values that the JSON members `event` and `after` have in the recording's lines for this event: its name, and
    /// whether it is a return.
    label: (String, bool),
    /// A recording tags each event with the property that observed it. This is the name of the property whose events
    /// are taken, which can differ from the property being replayed.
    source: String,
    /// Whether the property being replayed is the one that made the recording, with its text unedited. Only then is it
    /// sure to read an event's values in the order in which they were recorded.
    is_unchanged: bool,
    pub event: Rc<bound::BoundEvent>,
    /// The event's step, or for a timeout the sweep that fires it.
    step: Step,
}

/// What a recording holds for one expression at one event: a value for each time that it was read, or a single value if
/// all reads gave the same.
#[derive(Default)]
struct ColumnValues {
    values: Vec<Datum>,
    /// How many times the replayed property has read this expression at the current event, which is the index of the
    /// next value.
    reads: usize,
}

struct Process {
    engine: Engine,
    /// A saved copy of the memory that holds the properties' state for this recorded process. Only one process's state
    /// is mapped at a time, and this is `None` while that is this one.
    memory: Option<Parked>,
    has_unseen_past: bool,
    given_up: BTreeSet<usize>,
    /// The automata for whose objects the recorded run has searched the process.
    searched: BTreeSet<usize>,
}

pub(super) struct Replay {
    automata: Vec<Rc<Automaton>>,
    listeners: Rc<[Listener]>,
    local: Local,
    processes: BTreeMap<i32, Process>,
    /// The process whose automaton instances are mapped in `local`. The instances of all replayed processes use the
    /// same addresses, so only one process can be mapped at a time.
    current: Option<i32>,
    pub verdicts: Verdicts,
    sink: Rc<dyn Sink>,
    frame: LocalFrame,
    /// The recorded values of the current event, with an entry for each expression that the property reads.
    values: Vec<ColumnValues>,
    events: u64,
    is_finished: bool,
}

pub fn replay(properties: Vec<Property>, input: impl Read, name: &str, options: ReplayOptions) -> Result<Report> {
    let (header, mut reader) = Reader::open(input).with_context(|| format!("{name}:1"))?;
    let mut automata = Vec::new();
    for property in properties {
        let property = recording::as_recorded(property, &header)?;
        automata.push(bind::automaton(property, EventOrigin::Trace, options.history)?);
    }
    let mut replay = None;
    let mut read_all = || {
        while let Some((number, line)) = reader.next_line()? {
            let replay = match &mut replay {
                Some(replay) => replay,
                None => {
                    let has_unseen_past = matches!(line, Line::Mark(Mark::Begin { unseen_past: true, .. }));
                    replay.insert(Replay::new(automata.clone(), &header, has_unseen_past, &options)?)
                }
            };
            ensure!(!replay.is_finished, "the recording goes on after its last line");
            match line {
                Line::Event(event) => replay.feed(&event, replay.events + 1, number)?,
                Line::Mark(mark) => replay.take_mark(mark, number)?,
            }
        }
        Ok(())
    };
    read_all().with_context(|| format!("{name}:{}", reader.position()))?;
    replay.with_context(|| format!("{name} has nothing but its header"))?.finish(&header)
}

impl Replay {
    pub fn new(
        automata: Vec<Rc<Automaton>>,
        header: &RecordingHeader,
        has_unseen_past: bool,
        options: &ReplayOptions,
    ) -> Result<Replay> {
        let (local, mut engine) = Local::new(options.memory_limit)?;
        engine.report_options.survives_violations = header.suppressions;
        let names = automata.iter().map(|automaton| automaton.property.name.clone());
        let mut verdicts = Verdicts::new(names, options.sink.clone());
        let mut bound = Vec::new();
        let mut given_up = BTreeSet::new();
        for (number, automaton) in automata.iter().enumerate() {
            engine.add_monitor(&local, automaton.clone(), has_unseen_past)?;
            let property = &automaton.property;
            let name = property.name_in_recording();
            let namesake = header.properties.iter().filter(|recorded| recorded.name == name);
            for trigger in automaton.triggers() {
                let mut candidates = namesake.clone().chain(&header.properties);
                if let Some(source) = candidates.find(|recorded| recorded.events.contains(&trigger.to_string())) {
                    bound.push((engine.add_event(number, bind_recorded(property, trigger)?), source));
                } else {
                    let (verdict, reason) = rules::not_found_rule(trigger, NotFound::InRecording);
                    verdicts.qualify(number, verdict, reason);
                    given_up.insert(number);
                }
            }
            if let Some(source) = namesake.chain(&header.properties).next() {
                for timeout in timeouts(property) {
                    bound.push((engine.add_event(number, bind_recorded(property, timeout)?), source));
                }
            }
        }
        let mut listeners = Vec::new();
        for (id, source) in bound {
            let event = engine.event(id);
            let property = &automata[id.monitor].property;
            listeners.push(Listener {
                number: listeners.len(),
                property: id.monitor,
                label: recording::label(&event.trigger),
                source: source.name.clone(),
                is_unchanged: source.checksum == recording::checksum(property)
                    && (source.name == property.name_in_recording()
                        || header.properties.len() == 1 && automata.len() == 1),
                step: if event.is_timeout() {
                    engine.sweep_step(&local, id.monitor, Sweep::Due)?
                } else {
                    engine.step(&local, id)?
                },
                event,
            });
        }
        let pristine = Process { engine, memory: None, has_unseen_past: false, given_up, searched: BTreeSet::new() };
        Ok(Replay {
            automata,
            listeners: listeners.into(),
            local,
            processes: [(PRISTINE, pristine)].into(),
            current: Some(PRISTINE),
            verdicts,
            sink: options.sink.clone(),
            frame: LocalFrame::default(),
            values: Vec::new(),
            events: 0,
            is_finished: false,
        })
    }

    pub fn listeners(&self) -> &[Listener] {
        &self.listeners
    }

    /// Makes `id` the process being replayed: saves the memory that holds the previous process's automaton instances,
    /// and maps that of `id` in its place.
    fn switch_to(&mut self, id: i32) -> Result<()> {
        if self.current == Some(id) {
            return Ok(());
        }
        if let Some(current) = self.current.replace(id).and_then(|current| self.processes.get_mut(&current)) {
            current.memory = Some(self.local.park(&current.engine)?);
        }
        let memory = self.processes.get_mut(&id).and_then(|process| process.memory.take());
        self.local.unpark(memory.with_context(|| format!("process {id} has not begun, or has ended"))?)
    }

    fn enter(&mut self, id: i32) -> Result<()> {
        ensure!(id != PRISTINE, "there is no process {id}");
        self.switch_to(id)
    }

    /// A recording tags each event with the property that observed it. Returns the indices of the automata being
    /// replayed that take the events tagged with the property name `recorded`.
    fn readers(&self, recorded: &str) -> BTreeSet<usize> {
        self.listeners.iter().filter(|listener| listener.source == recorded).map(|listener| listener.property).collect()
    }

    pub fn take_mark(&mut self, mark: Mark, line: u64) -> Result<()> {
        match mark {
            Mark::Recording(_) => bail!("a second recording starts here"),
            Mark::Begin { process, by, parent, unseen_past } => {
                ensure!(!self.processes.contains_key(&process), "process {process} begins before it has ended");
                ensure!(parent.is_some() == (by == ProcessStart::Fork), "a fork has a parent, and nothing else does");
                self.switch_to(parent.unwrap_or(PRISTINE))?;
                let original = &self.processes[&parent.unwrap_or(PRISTINE)];
                let (engine, memory) = self.local.duplicate(&original.engine, parent.is_some())?;
                let given_up = original.given_up.clone();
                self.processes.insert(
                    process,
                    Process {
                        engine,
                        memory: Some(memory),
                        has_unseen_past: unseen_past,
                        given_up,
                        searched: BTreeSet::new(),
                    },
                );
            }
            Mark::GiveUp { process, property } => {
                self.enter(process)?;
                let readers = self.readers(&property);
                self.processes.entry(process).and_modify(|process| process.given_up.extend(readers));
            }
            Mark::FirstStay { process, property, time } => {
                self.enter(process)?;
                for timeouts in self.readers(&property).into_iter().filter_map(|reader| self.timeouts(process, reader))
                {
                    timeouts.begin(time);
                }
            }
            Mark::Search { process, property, lost, indirect } => {
                self.take_search(process, &property, lost, indirect)?
            }
            Mark::End { process, by, excused, time, .. } => {
                self.enter(process)?;
                // The run has fired all that it could of the timeouts of its own properties.
                let edited = self.listeners.iter().filter(|listener| !listener.is_unchanged);
                for automaton in BTreeSet::from_iter(edited.map(|listener| listener.property)) {
                    self.advance(process, automaton, time.unwrap_or(0), line)?;
                }
                self.end(process, Some(by), &excused)?
            }
            Mark::Finish { caveats } => {
                for caveat in caveats {
                    for property in self.readers(&caveat.property) {
                        self.verdicts.qualify(property, caveat.best_verdict(), caveat.reason.clone());
                    }
                }
                self.is_finished = true;
            }
        }
        Ok(())
    }

    /// Ends the replay of the recorded process `id`, and updates the verdicts for automata that it leaves in
    /// non-accepting states. `excused` names the properties to skip, as the recorded run was no longer checking them.
    /// `fate` says how the process ended, and is `None` if the recording stops before that.
    fn end(&mut self, id: i32, fate: Option<ProcessEnd>, excused: &[String]) -> Result<()> {
        self.enter(id)?;
        let Some(mut process) = self.processes.remove(&id) else { return Ok(()) };
        process.given_up.extend(excused.iter().flat_map(|name| self.readers(name)));
        let position = TracePosition { event_index: self.events, process: named(id), thread: None };
        for instances in Instances::all(&process.engine, &self.local) {
            self.verdicts.count_events(instances.automaton, instances);
            if let Some(fate) = fate
                && !process.given_up.contains(&instances.automaton)
            {
                let instances = Instances { has_unseen_past: process.has_unseen_past, ..instances };
                if !process.searched.contains(&instances.automaton) {
                    self.verdicts.leave_unsearched(instances.automaton, instances, End::Process(fate));
                }
                self.verdicts.end_replayed(instances, End::Process(fate), position)?;
            }
        }
        self.current = None;
        self.local.park(&process.engine).map(drop)
    }

    /// Checks `event`, which is on this `line`, and which reports call by this `index`.
    pub fn feed(&mut self, event: &dyn Observation, index: u64, line: u64) -> Result<()> {
        self.events = index;
        self.frame.set(INDEX, self.events);
        self.enter(event.process())?;
        for listener in self.listeners.clone().iter() {
            if event.is_for(listener) && self.advance_to_event(listener, event, line)? {
                self.run(listener, event.process(), Some(event), line)?;
            }
        }
        Ok(())
    }

    /// Runs the compiled code of `listener` in the process `id`, and supplies the values of the recorded `event` as the
    /// code asks for them. `line` is the current line of the recording.
    fn run(&mut self, listener: &Listener, id: i32, event: Option<&dyn Observation>, line: u64) -> Result<()> {
        let columns = &listener.event.columns;
        self.values.resize_with(self.values.len().max(columns.len()), Default::default);
        for (number, (column, ColumnValues { values, reads })) in columns.iter().zip(&mut self.values).enumerate() {
            values.clear();
            *reads = 0;
            if let Some(event) = event {
                event.read_values(listener, number, values)?;
            }
            // An expression such as `xs[i]` can have several values at one event, which a recording lists in the order
            // in which the recorded property read them. An edited or different property may read in another order, so
            // for it they count as missing.
            if (values.len() > 1 || column.is_local) && !listener.is_unchanged {
                values.clear();
            }
        }
        let Some(process) = self.processes.get_mut(&id) else { return Ok(()) };
        let local = &self.local;
        let position =
            TracePosition { event_index: self.events, process: named(id), thread: event.and_then(Observation::thread) };
        let unknown = Datum::Text(b"?".to_vec());
        // The generated code fetches a recorded value with two calls: one for its 64 bits, and then one for its type
        // tag, which is kept here in between.
        let mut last_tag = 0;
        let mut failure = None;
        local.run(listener.step, &mut self.frame, &mut |upcall, first, second| {
            let answer = match upcall {
                Upcall::Read if first == bound::FETCHED_TAG => Ok(last_tag),
                Upcall::Read => {
                    let datum = self.values[first as usize].next();
                    let is_only_shown = second != 0;
                    let datum = if is_only_shown && *datum == Datum::MISSING { &unknown } else { datum };
                    let (word, tag) = Engine::fetched(datum, columns[first as usize].span);
                    last_tag = tag;
                    Ok(word)
                }
                Upcall::GrowArena => process.engine.grow_arena(local, first).map(|()| 1),
                Upcall::ReportFinding => {
                    self.sink.printed(&process.engine.drain_log(local));
                    process.conclude(local, first as usize, second, line).map(|mut conclusion| {
                        if let Conclusion::GivenUp(reason) = &mut conclusion {
                            let causes = (0..columns.len()).filter_map(|column| event?.why_missing(listener, column));
                            reason.extend(BTreeSet::from_iter(causes).iter().map(|cause| format!("; {cause}")));
                        }
                        let answer = conclusion.answer();
                        self.verdicts.add_conclusion(first as usize, conclusion, position);
                        answer
                    })
                }
                _ => {
                    self.sink.printed(&process.engine.drain_log(local));
                    Ok(1)
                }
            };
            Some(answer.unwrap_or_else(|error| {
                failure = Some(error);
                0
            }))
        });
        self.sink.printed(&process.engine.drain_log(local));
        failure.map_or(Ok(()), Err)
    }

    pub fn finish(mut self, header: &RecordingHeader) -> Result<Report> {
        let unended: Vec<_> = self.processes.keys().copied().filter(|&id| id != PRISTINE).collect();
        for &id in &unended {
            self.end(id, None, &[])?;
        }
        self.verdicts.close();
        if !self.is_finished || !unended.is_empty() {
            self.verdicts.qualify_all(Verdict::Inconclusive, "the recording stops before the end of the run");
        }
        for (number, automaton) in self.automata.iter().enumerate() {
            // A property that saw no event at all may get the verdict `inconclusive`. For the properties that the
            // recorded run checked, the recording's last line already says whether it does, so the test is made only
            // for those that are new in this replay.
            let is_recorded = header.properties.iter().any(|recorded| recorded.name == automaton.property.name);
            if !is_recorded {
                self.verdicts.require_events(number, Coverage::Trace { hint: "" });
            }
        }
        Ok(self.verdicts.report().clone())
    }
}

/// The id of a process for a report. A log makes up a negative one where it has none.
fn named(id: i32) -> Option<i32> {
    (id > 0).then_some(id)
}

impl ColumnValues {
    /// The recorded value for the next read of this expression. A single value serves every read, and a read past the
    /// end of a list gets `Datum::MISSING`.
    fn next(&mut self) -> &Datum {
        let position = if self.values.len() == 1 { 0 } else { self.reads };
        self.reads += 1;
        self.values.get(position).unwrap_or(&Datum::MISSING)
    }
}

impl Process {
    /// Judges a possible violation that the generated code of `automaton` has just reported: it may be real, be
    /// explained by events missed before an attach, or show that the property cannot be checked. The code has left the
    /// details at the address `shard`. `line` is the event's line in the recording.
    fn conclude(&mut self, local: &Local, automaton: usize, shard: u64, line: u64) -> Result<Conclusion> {
        if self.given_up.contains(&automaton) {
            return Ok(Conclusion::Ignored);
        }
        let instances =
            Instances { has_unseen_past: self.has_unseen_past, ..Instances::of(&self.engine, local, automaton)? };
        let conclusion = instances.conclude(shard, EventLocation::TraceLine(line))?;
        if let Conclusion::GivenUp(_) = conclusion {
            self.given_up.insert(automaton);
        }
        Ok(conclusion)
    }
}
