//! Replays a recording. Each process has its own instances, and each finding is judged as it was in the run.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};

use super::{judge_exit, lacks_value, nothing_happened};
use crate::base::report::{Report, Verdict};
use crate::base::value::Datum;
use crate::check::bind;
use crate::check::bind::recorded::bind_recorded;
use crate::check::bind::trace::INDEX;
use crate::check::ledger::{DOUBT, Ledger};
use crate::check::trace::recording::{self, Event, Fate, Header, Line, Mark, Origin, Reader};
use crate::engine::bound::{self, Column};
use crate::engine::{Ask, Automaton, Engine, FORGET, Frame, Local, Parked, Source};
use crate::lang;
use crate::lang::ir::Property;
use crate::output::report;
use crate::target::probe::Step;

/// The key of the process that never has an event, and of which each new program is a copy.
const PRISTINE: i32 = 0;

/// A trigger of a property, and the lines that it takes.
struct Listener {
    property: usize,
    label: (String, bool),
    /// The recorded property whose lines they are.
    source: String,
    /// Whether that is this very property, which so reads its values in the recorded order.
    is_unchanged: bool,
    event: Rc<bound::BoundEvent>,
    step: Step,
}

struct Process {
    engine: Engine,
    /// `None` while it is in the machine.
    memory: Option<Parked>,
    has_unseen_past: bool,
    given_up: BTreeSet<usize>,
}

struct Replay {
    automata: Vec<Rc<Automaton>>,
    listeners: Rc<[Listener]>,
    local: Local,
    processes: BTreeMap<i32, Process>,
    /// The process that is in the machine.
    current: Option<i32>,
    ledger: Ledger,
    frame: Frame,
    /// For each column of the current event, its values and how many reads there have been.
    values: Vec<(Vec<Datum>, usize)>,
    events: u64,
    is_finished: bool,
}

pub fn replay(
    properties: Vec<Property>,
    input: impl Read,
    name: &str,
    memory_limit: u64,
    history: Option<u8>,
) -> Result<Report> {
    let (header, mut reader) = Reader::open(input).with_context(|| format!("{name}:1"))?;
    let mut automata = Vec::new();
    for mut property in properties {
        if let Some(recorded) = header.properties.iter().find(|recorded| recorded.name == property.name) {
            property = lang::as_recorded(property, recorded.checksum)?;
        }
        automata.push(bind::automaton(property, Source::Trace, history)?);
    }
    let mut replay = None;
    let mut read_all = || {
        while let Some((number, line)) = reader.next_line()? {
            let replay = match &mut replay {
                Some(replay) => replay,
                None => {
                    let has_unseen_past = matches!(line, Line::Mark(Mark::Begin { unseen_past: true, .. }));
                    replay.insert(Replay::new(automata.clone(), &header, has_unseen_past, memory_limit)?)
                }
            };
            ensure!(!replay.is_finished, "the recording goes on after its last line");
            match line {
                Line::Event(event) => replay.feed(&event, number)?,
                Line::Mark(mark) => replay.take_mark(mark)?,
            }
        }
        Ok(())
    };
    read_all().with_context(|| format!("{name}:{}", reader.position()))?;
    replay.with_context(|| format!("{name} has nothing but its header"))?.finish(&header)
}

impl Replay {
    fn new(automata: Vec<Rc<Automaton>>, header: &Header, has_unseen_past: bool, memory_limit: u64) -> Result<Replay> {
        let (local, mut engine) = Local::new(memory_limit)?;
        let mut ledger = Ledger::new(automata.iter().map(|automaton| automaton.property.name.clone()));
        let (mut bound, mut given_up) = (Vec::new(), BTreeSet::new());
        for (number, automaton) in automata.iter().enumerate() {
            engine.add_monitor(&local, automaton.clone(), has_unseen_past)?;
            let (property, name) = (&automaton.property, automaton.property.name_in_recording());
            let namesake = header.properties.iter().filter(|recorded| recorded.name == name);
            for trigger in automaton.triggers() {
                let mut candidates = namesake.clone().chain(&header.properties);
                if let Some(source) = candidates.find(|recorded| recorded.events.contains(&trigger.to_string())) {
                    bound.push((engine.add_event(number, bind_recorded(property, trigger)?), source));
                } else {
                    ledger.qualify(number, Verdict::Unchecked, format!("the event `{trigger}` was not recorded"));
                    given_up.insert(number);
                }
            }
        }
        let mut listeners = Vec::new();
        for (id, source) in bound {
            let (event, property) = (engine.event(id), &automata[id.monitor].property);
            listeners.push(Listener {
                property: id.monitor,
                label: recording::label(&event.trigger),
                source: source.name.clone(),
                is_unchanged: source.checksum == recording::checksum(property)
                    && (source.name == property.name_in_recording()
                        || header.properties.len() == 1 && automata.len() == 1),
                event,
                step: engine.step(&local, id)?,
            });
        }
        let pristine = Process { engine, memory: None, has_unseen_past: false, given_up };
        Ok(Replay {
            automata,
            listeners: listeners.into(),
            local,
            processes: [(PRISTINE, pristine)].into(),
            current: Some(PRISTINE),
            ledger,
            frame: Frame::default(),
            values: Vec::new(),
            events: 0,
            is_finished: false,
        })
    }

    /// Puts a process's memory into the machine.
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

    /// The properties that take lines from a recorded one.
    fn heirs(&self, recorded: &str) -> BTreeSet<usize> {
        self.listeners.iter().filter(|listener| listener.source == recorded).map(|listener| listener.property).collect()
    }

    fn take_mark(&mut self, mark: Mark) -> Result<()> {
        match mark {
            Mark::Recording(_) => bail!("a second recording starts here"),
            Mark::Begin { process, by, parent, unseen_past } => {
                ensure!(!self.processes.contains_key(&process), "process {process} begins before it has ended");
                ensure!(parent.is_some() == (by == Origin::Fork), "a fork has a parent, and nothing else does");
                self.switch_to(parent.unwrap_or(PRISTINE))?;
                let original = &self.processes[&parent.unwrap_or(PRISTINE)];
                let (engine, memory) = self.local.duplicate(&original.engine, parent.is_some())?;
                let (memory, given_up) = (Some(memory), original.given_up.clone());
                self.processes.insert(process, Process { engine, memory, has_unseen_past: unseen_past, given_up });
            }
            Mark::GiveUp { process, property } => {
                self.enter(process)?;
                let heirs = self.heirs(&property);
                self.processes.entry(process).and_modify(|process| process.given_up.extend(heirs));
            }
            Mark::End { process, by, excused, .. } => self.end(process, Some(by), &excused)?,
            Mark::Finish { caveats } => {
                for caveat in caveats {
                    let verdict = if caveat.unchecked { Verdict::Unchecked } else { Verdict::Inconclusive };
                    for property in self.heirs(&caveat.property) {
                        self.ledger.qualify(property, verdict, caveat.reason.clone());
                    }
                }
                self.is_finished = true;
            }
        }
        Ok(())
    }

    fn end(&mut self, id: i32, fate: Option<Fate>, excused: &[String]) -> Result<()> {
        self.enter(id)?;
        let Some(mut process) = self.processes.remove(&id) else { return Ok(()) };
        process.given_up.extend(excused.iter().flat_map(|name| self.heirs(name)));
        for (number, monitor) in process.engine.monitors().iter().enumerate() {
            self.ledger.add_events(number, monitor.share_of_events(&self.local));
            match fate {
                _ if process.given_up.contains(&number) => {}
                None => {}
                Some(Fate::Stop) => self.ledger.leave_killed(number, monitor, &self.local),
                Some(Fate::Exit) => {
                    let place = (Some(id), self.events);
                    judge_exit(&mut self.ledger, number, monitor, &self.local, process.has_unseen_past, place)?
                }
                Some(fate) => self.ledger.leave_pending(number, monitor, &self.local, fate.when()),
            }
        }
        self.current = None;
        self.local.park(&process.engine).map(drop)
    }

    fn feed(&mut self, event: &Event, line: u64) -> Result<()> {
        self.events += 1;
        self.frame.set(INDEX, self.events);
        self.enter(event.process)?;
        let takes = |listener: &&Listener| {
            (listener.label.0.as_str(), listener.label.1) == (&event.event, event.after)
                && listener.source == event.property
        };
        self.listeners.clone().iter().filter(takes).try_for_each(|listener| self.run(listener, event, line))
    }

    fn run(&mut self, listener: &Listener, event: &Event, line: u64) -> Result<()> {
        let columns = &listener.event.columns;
        self.values.resize_with(self.values.len().max(columns.len()), Default::default);
        for (column, (values, reads)) in columns.iter().zip(&mut self.values) {
            values.clear();
            *reads = 0;
            event.read_values(&column.name, values).with_context(|| format!("bad value for `{}`", column.name))?;
            // Which of several values another property would have seen is not known.
            if (values.len() > 1 || column.is_local) && !listener.is_unchanged {
                values.clear();
            }
        }
        let Some(process) = self.processes.get_mut(&event.process) else { return Ok(()) };
        let (local, mut tag, mut outcome) = (&self.local, 0, Ok(()));
        let unknown = Datum::Text(b"?".to_vec());
        local.run(listener.step, &mut self.frame, &mut |ask, first, second| {
            let answer = match ask {
                Ask::Read if first == bound::FETCHED_TAG => Ok(tag),
                Ask::Read => {
                    let (Column { span, .. }, (values, reads)) =
                        (&columns[first as usize], &mut self.values[first as usize]);
                    let datum = values.get(if values.len() == 1 { 0 } else { *reads }).unwrap_or(&Datum::MISSING);
                    *reads += 1;
                    let word;
                    (word, tag) =
                        Engine::fetched(if second != 0 && *datum == Datum::MISSING { &unknown } else { datum }, *span);
                    Ok(word)
                }
                Ask::Memory => process.engine.grow(local, first).map(|()| 1),
                Ask::Judge => {
                    process.judge(local, &mut self.ledger, (first as usize, second), event, (self.events, line))
                }
                _ => {
                    process.print(local);
                    Ok(1)
                }
            };
            Some(answer.map_err(|error| outcome = Err(error)).unwrap_or(0))
        });
        process.print(local);
        outcome
    }

    fn finish(mut self, header: &Header) -> Result<Report> {
        let unended: Vec<_> = self.processes.keys().copied().filter(|&id| id != PRISTINE).collect();
        unended.iter().try_for_each(|&id| self.end(id, None, &[]))?;
        self.ledger.close();
        if !self.is_finished || !unended.is_empty() {
            self.ledger.qualify_all(Verdict::Inconclusive, "the recording stops before the end of the run");
        }
        for (number, automaton) in self.automata.iter().enumerate() {
            let is_recorded = header.properties.iter().any(|recorded| recorded.name == automaton.property.name);
            let summary = self.ledger.summary(number);
            if !is_recorded && summary.events == 0 && summary.verdict == Verdict::Satisfied {
                self.ledger.qualify(number, Verdict::Inconclusive, nothing_happened(automaton, &[]));
            }
        }
        Ok(self.ledger.report().clone())
    }
}

impl Process {
    fn print(&mut self, local: &Local) {
        report::emit(&self.engine.drain(local));
    }

    fn judge(
        &mut self,
        local: &Local,
        ledger: &mut Ledger,
        (property, shard): (usize, u64),
        event: &Event,
        (index, line): (u64, u64),
    ) -> Result<u64> {
        self.print(local);
        let monitor = &self.engine.monitors()[property];
        let mut finding = monitor.finding(local, shard)?;
        if self.given_up.contains(&property) || finding.is_unawaited(monitor, local) {
            return Ok(0);
        }
        if let Some(reason) = finding.obstacle(|span| lacks_value(&monitor.automaton, span, line)) {
            ledger.qualify(property, Verdict::Unchecked, reason);
            self.given_up.insert(property);
        } else if self.has_unseen_past && finding.a_past_could_excuse(monitor) {
            ledger.qualify(property, Verdict::Inconclusive, DOUBT.into());
            return Ok(FORGET);
        } else {
            let violation = &mut finding.violation;
            (violation.event_index, violation.process, violation.thread) =
                (Some(index), Some(event.process), Some(event.thread));
            ledger.add_violation(property, finding.violation);
        }
        Ok(0)
    }
}
