//! `--record`: turns what the steps of each process leave in their record ring into the lines of one file.

use std::cell::RefCell;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::instrument::{Instrumentation, Space, SpaceEnd};
use crate::base::value::Datum;
use crate::check::trace::recording::{
    self, EventForm, Mark, ProcessEnd, ProcessStart, RecordedProperty, RecordedReason, RecordingHeader,
};
use crate::engine::{Automaton, Clock, EventId, RingItem};
use crate::lang::ir::Property;
use crate::target::process::Pid;

/// The file of a recording, which all processes of a run share.
pub struct Recording {
    path: PathBuf,
    /// The `--record` file. It is closed, and `None`, after a failed write, so that the recording never goes on after
    /// missing events.
    file: RefCell<Option<File>>,
    /// The buffer for new lines. It is used again, since fresh pages would cost as much as the formatting.
    lines: RefCell<Vec<u8>>,
    /// The error of a failed write, kept until the event loop asks for it and ends the run.
    failure: RefCell<Option<anyhow::Error>>,
}

impl Recording {
    pub fn create(path: &Path) -> Result<Rc<Recording>> {
        let file = File::create(path).with_context(|| format!("cannot write the recording {}", path.display()))?;
        Ok(Rc::new(Recording {
            path: path.to_owned(),
            file: RefCell::new(Some(file)),
            lines: RefCell::default(),
            failure: RefCell::default(),
        }))
    }

    /// Writes the first line, which has the properties, their texts and their events, and says whether the run has
    /// `suppressions`.
    pub(super) fn start(&self, automata: &[Rc<Automaton>], suppressions: bool) -> Result<()> {
        let properties = automata.iter().map(|automaton| RecordedProperty {
            name: automaton.property.name_in_recording(),
            checksum: recording::checksum(&automaton.property),
            events: automaton.triggers().iter().map(ToString::to_string).collect(),
        });
        self.mark(Mark::Recording(RecordingHeader {
            version: recording::VERSION,
            properties: properties.collect(),
            suppressions,
            texts: recording::texts(automata.iter().map(|automaton| &automaton.property)),
        }));
        self.take_failure()
    }

    /// Writes the last line of the recording. `caveats` has the reasons why properties were left inconclusive or
    /// unchecked, which a replay could not work out from the events.
    pub(super) fn finish(&self, caveats: Vec<RecordedReason>) -> Result<()> {
        self.mark(Mark::Finish { caveats });
        self.take_failure()
    }

    /// Returns the error of a write that has failed since the last call.
    pub(super) fn take_failure(&self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    /// Writes the lines that `compose` makes, in one system call.
    fn append(&self, compose: impl FnOnce(&mut Vec<u8>) -> Result<()>) {
        let mut file = self.file.borrow_mut();
        let mut lines = self.lines.borrow_mut();
        lines.clear();
        let composed = compose(&mut lines);
        let Some(open) = file.as_mut() else { return };
        if let Err(error) = composed.and_then(|()| Ok(open.write_all(&lines)?)) {
            *file = None;
            self.failure.replace(Some(error.context(format!("cannot write the recording {}", self.path.display()))));
        }
    }

    fn mark(&self, mark: Mark) {
        self.append(|lines| recording::write_line(&mark, lines));
    }
}

/// The process and the thread that have forked a child, for the line that starts the child in the `--record` file.
#[derive(Clone, Copy)]
pub struct Parent {
    pub process: Pid,
    /// The number that a property sees as `thread` on the forking thread. The child's first thread keeps this number.
    pub thread: u64,
}

/// Writes the events of one process to the `--record` file, which all processes of the run share.
pub struct Track {
    recording: Rc<Recording>,
    pub process: Pid,
    parent: Option<Parent>,
    forms: FxHashMap<EventId, EventForm>,
    /// The words that have been read from the process's ring buffer of recorded events, but that make no whole entry
    /// yet.
    unread: Vec<u64>,
    /// The event that is only partly read from the process's ring buffer of recorded events, with the thread on which
    /// it happened. It is set from that event's `Begin` entry until its `End` entry.
    open_step: Option<(EventId, u64)>,
    /// The values that have been logged so far for the event that is being read from the ring buffer. Each comes with
    /// the index of its field in the recorded line.
    values: Vec<(usize, Datum)>,
    /// For each automaton, how many of its events have been written to the recording. If the process's own counter is
    /// higher at its death, one more event was cut short and must still be written.
    counted: FxHashMap<usize, u64>,
    /// How the process ended, if that was by an `exec` or a signal.
    fate: Option<ProcessEnd>,
    status: Option<i32>,
}

impl Track {
    /// Writes the line that starts a process in the recording, and returns the writer for its events. Returns `None` if
    /// the address space has not been instrumented.
    pub fn begin(
        recording: Rc<Recording>,
        space: &Space,
        origin: ProcessStart,
        parent: Option<Parent>,
    ) -> Option<Track> {
        let monitors = space.instrumentation.as_ref()?.engine.monitors();
        recording.mark(Mark::Begin {
            process: space.owner.as_raw(),
            by: origin,
            parent: parent.map(|parent| parent.process.as_raw()),
            unseen_past: monitors.iter().any(|monitor| monitor.has_unseen_past),
        });
        Some(Track {
            recording,
            process: space.owner,
            parent,
            forms: FxHashMap::default(),
            unread: Vec::new(),
            open_step: None,
            values: Vec::new(),
            counted: FxHashMap::default(),
            fate: None,
            status: None,
        })
    }

    /// Empties the process's ring buffer, and writes a line to the recording for each event that has been logged in
    /// full.
    pub fn drain(&mut self, instrumentation: &Instrumentation) {
        let mut unread = std::mem::take(&mut self.unread);
        self.recording.clone().append(|lines| {
            instrumentation.engine.drain_record_ring(&instrumentation.machine, &mut unread, |entry| {
                match entry {
                    RingItem::Begin { event, thread } => {
                        self.open_step = Some((event, thread));
                        self.values.clear();
                    }
                    RingItem::Value { column, datum } => self.values.push((column, datum)),
                    RingItem::End { counted } => self.write_step(instrumentation, counted, lines)?,
                }
                Ok(())
            })
        });
        self.unread = unread;
    }

    fn write_step(&mut self, instrumentation: &Instrumentation, counted: u64, lines: &mut Vec<u8>) -> Result<()> {
        let Some((id, thread)) = self.open_step.take() else { return Ok(()) };
        *self.counted.entry(id.monitor).or_default() += counted;
        let form = self.forms.entry(id).or_insert_with(|| {
            let event = instrumentation.engine.event(id);
            let property = &instrumentation.engine.monitors()[id.monitor].automaton.property;
            let columns = event.columns.iter().map(|column| column.name.as_str());
            EventForm::new(&property.name_in_recording(), &event.trigger, columns, self.process.as_raw())
        });
        // A timer that no thread has started belongs to the first one, and has the number zero.
        let is_first = thread == 0 || self.parent.is_some_and(|parent| parent.thread == thread);
        let thread = if is_first { self.process.as_raw() as u64 } else { thread };
        form.write(&mut self.values, thread, lines)
    }

    /// Notes that a property is no longer checked in this process. The events before this must have been drained.
    pub fn give_up(&self, property: &Property) {
        self.recording.mark(Mark::GiveUp { process: self.process.as_raw(), property: property.name_in_recording() });
    }

    /// Notes the `time` at which a `property` without keys began to wait for the timeout of its initial state.
    pub fn note_first_stay(&self, property: &Property, time: u64) {
        let (process, property) = (self.process.as_raw(), property.name_in_recording());
        self.recording.mark(Mark::FirstStay { process, property, time });
    }

    /// Notes the keys of the objects of a `property` that a search has found `lost`, or lost only `indirect`ly.
    pub fn note_search(&self, property: &Property, lost: Vec<u64>, indirect: Vec<u64>) {
        let (process, property) = (self.process.as_raw(), property.name_in_recording());
        self.recording.mark(Mark::Search { process, property, lost, indirect });
    }

    pub fn note_exec(&mut self) {
        self.fate.get_or_insert(ProcessEnd::Exec);
        self.status = None;
    }

    /// Notes the exit `status` of the process, for the line that ends it in the `--record` file. The cause is taken to
    /// be a signal, unless the tracer has seen the process exit or call `exec`, or has killed it.
    pub fn note_end(&mut self, status: i32) {
        self.fate.get_or_insert(ProcessEnd::Signal);
        self.status = Some(status);
    }

    /// Writes the line that says how the process ended. Call it after the last `Track::drain`, so that it follows all
    /// the process's events.
    pub fn finish(mut self, space: &Space) {
        let Some(instrumentation) = &space.instrumentation else { return };
        self.write_interrupted_step(instrumentation);
        let by = match space.end {
            SpaceEnd::Exited => ProcessEnd::Exit,
            SpaceEnd::Killed => ProcessEnd::Stop,
            SpaceEnd::NotYet => self.fate.unwrap_or(ProcessEnd::Detach),
        };
        let monitors = instrumentation.engine.monitors().iter().enumerate();
        let excused = monitors.filter(|&(number, _)| !instrumentation.checks(number));
        let excused = excused.map(|(_, monitor)| monitor.automaton.property.name_in_recording()).collect();
        let time = space.clock().map(Clock::now);
        self.recording.mark(Mark::End { process: self.process.as_raw(), by, status: self.status, excused, time });
    }

    /// Writes the event that was being checked when the process died, if the check got as far as to count it. The
    /// recording then has as many events as the live run.
    fn write_interrupted_step(&mut self, instrumentation: &Instrumentation) {
        let Some((EventId { monitor, .. }, _)) = self.open_step else { return };
        let events = instrumentation.engine.monitors()[monitor].events(&instrumentation.machine);
        if events > self.counted.get(&monitor).copied().unwrap_or(0) {
            self.recording.clone().append(|lines| self.write_step(instrumentation, 0, lines));
        }
    }
}
