//! `--record`: turns what the steps of each process leave on their tape into the lines of one file.

use std::cell::RefCell;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::Agent;
use super::space::{Checks, Space, SpaceId};
use crate::base::report::Verdict;
use crate::base::value::Datum;
use crate::check::trace::recording::{self, Caveat, EventForm, Fate, Header, Mark, Origin, Recorded};
use crate::engine::{Automaton, EventId, Taped};
use crate::target::process::Pid;

pub struct Recording {
    path: PathBuf,
    /// Gone after a failure, so that no line follows a gap.
    file: RefCell<Option<File>>,
    /// Its room is used again, since fresh pages would cost as much as the formatting.
    lines: RefCell<Vec<u8>>,
    /// Kept for the agent's loop, which ends the run.
    failure: RefCell<Option<anyhow::Error>>,
}

impl Recording {
    pub fn create(path: &Path) -> Result<Rc<Recording>> {
        let file = File::create(path).with_context(|| format!("cannot write the recording {}", path.display()))?;
        Ok(Rc::new(Recording {
            path: path.to_owned(),
            file: Some(file).into(),
            lines: Vec::new().into(),
            failure: None.into(),
        }))
    }

    pub(super) fn start(&self, automata: &[Rc<Automaton>]) -> Result<()> {
        let properties = automata.iter().map(|automaton| Recorded {
            name: automaton.property.name_in_recording(),
            checksum: recording::checksum(&automaton.property),
            events: automaton.triggers().iter().map(ToString::to_string).collect(),
        });
        self.mark(Mark::Recording(Header { version: recording::VERSION, properties: properties.collect() }));
        self.check()
    }

    fn check(&self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    fn append(&self, compose: impl FnOnce(&mut Vec<u8>) -> Result<()>) {
        let (mut file, mut lines) = (self.file.borrow_mut(), self.lines.borrow_mut());
        lines.clear();
        let written =
            compose(&mut lines).and_then(|()| file.iter_mut().try_for_each(|file| Ok(file.write_all(&lines)?)));
        if let Err(error) = written
            && file.take().is_some()
        {
            self.failure.replace(Some(error.context(format!("cannot write the recording {}", self.path.display()))));
        }
    }

    fn mark(&self, mark: Mark) {
        self.append(|lines| recording::write_line(&mark, lines));
    }
}

/// One process's part of the recording.
pub struct Track {
    recording: Rc<Recording>,
    process: Pid,
    /// The value of `thread` that the first thread of a forked child has kept from its parent.
    inherited_identity: Option<u64>,
    forms: FxHashMap<EventId, EventForm>,
    unread: Vec<u64>,
    /// The step that is under way, its thread, and what it has read.
    step: Option<(EventId, u64)>,
    values: Vec<(usize, Datum)>,
    /// For each property, the events that the steps which were written have counted.
    counted: FxHashMap<usize, u64>,
    fate: Option<Fate>,
    status: Option<i32>,
}

impl Track {
    fn write_step(&mut self, checks: &Checks, counted: u64, lines: &mut Vec<u8>) -> Result<()> {
        let Some((id, thread)) = self.step.take() else { return Ok(()) };
        *self.counted.entry(id.monitor).or_default() += counted;
        let form = self.forms.entry(id).or_insert_with(|| {
            let (event, property) = (checks.engine.event(id), &checks.engine.monitors()[id.monitor].automaton.property);
            let columns = event.columns.iter().map(|column| column.name.as_str());
            EventForm::new(&property.name_in_recording(), &event.trigger, columns, self.process.as_raw())
        });
        let thread = if self.inherited_identity == Some(thread) { self.process.as_raw() as u64 } else { thread };
        form.write(&mut self.values, thread, lines)
    }

    /// Writes the events of the steps that have ended.
    pub fn drain(&mut self, checks: &Checks) {
        let mut unread = std::mem::take(&mut self.unread);
        self.recording.clone().append(|lines| {
            checks.engine.play_tape(&checks.venue, &mut unread, |taped| {
                match taped {
                    Taped::Begin { event, thread } => {
                        self.step = Some((event, thread));
                        self.values.clear();
                    }
                    Taped::Value { column, datum } => self.values.push((column, datum)),
                    Taped::End { counted } => self.write_step(checks, counted, lines)?,
                }
                Ok(())
            })
        });
        self.unread = unread;
    }

    /// The death of a process can cut a step short. Its event has happened if the step got as far as to count it.
    fn write_last_step(&mut self, checks: &Checks) {
        let Some((EventId { monitor, .. }, _)) = self.step else { return };
        if checks.engine.monitors()[monitor].events(&checks.venue) > self.counted.get(&monitor).copied().unwrap_or(0) {
            self.recording.clone().append(|lines| self.write_step(checks, 0, lines));
        }
    }
}

impl Space {
    pub(super) fn record_exit(&mut self) {
        self.track.iter_mut().for_each(|track| track.fate = Some(Fate::Exit));
    }

    /// Call it after the last [`Space::print`].
    pub(super) fn record_end(&mut self) {
        let (Some(mut track), Some(checks)) = (self.track.take(), &self.checks) else { return };
        track.write_last_step(checks);
        let by = match track.fate {
            Some(Fate::Exit) => Fate::Exit,
            _ if self.is_killed => Fate::Stop,
            fate => fate.unwrap_or(Fate::Detach),
        };
        let monitors = checks.engine.monitors().iter().enumerate();
        let excused = monitors.filter(|&(number, _)| !checks.answers_for(number));
        let excused = excused.map(|(_, monitor)| monitor.automaton.property.name_in_recording()).collect();
        track.recording.mark(Mark::End { process: track.process.as_raw(), by, status: track.status, excused });
    }
}

impl Agent {
    /// Starts the track of a space that has just been equipped, or that the thread `forker` has made.
    pub(super) fn record_begin(&mut self, id: SpaceId, forker: Option<Pid>) {
        let Some(recording) = self.options.recording.clone() else { return };
        let forker = forker.and_then(|tid| self.threads.get(&tid));
        // The child has the effects of all its parent's events so far, and of no later one.
        let parent = forker.and_then(|thread| self.spaces.get_mut(&thread.space)).map(|space| {
            space.print();
            space.owner.as_raw()
        });
        let inherited_identity = forker.map(|thread| thread.identity);
        let by = match parent {
            Some(_) => Origin::Fork,
            None if id != SpaceId::default() => Origin::Exec,
            None if self.is_launched() => Origin::Launch,
            None => Origin::Attach,
        };
        let Some(Space { checks: Some(checks), owner, track, .. }) = self.spaces.get_mut(&id) else { return };
        let unseen_past = checks.engine.monitors().iter().any(|monitor| monitor.has_unseen_past);
        recording.mark(Mark::Begin { process: owner.as_raw(), by, parent, unseen_past });
        let (forms, unread, step, values, counted, fate, status) = Default::default();
        let process = *owner;
        *track =
            Some(Track { recording, process, inherited_identity, forms, unread, step, values, counted, fate, status });
    }

    /// Notes that a thread has called `exec`, or has ended with this status. The last to end speaks for the process.
    pub(super) fn record_fate(&mut self, tid: Pid, status: Option<i32>) {
        let Ok((thread, space)) = self.thread_and_space(tid) else { return };
        let speaks = |track: &&mut Track| track.process == if status.is_some() { tid } else { thread.process };
        if let Some(track) = space.track.as_mut().filter(speaks) {
            track.fate.get_or_insert(if status.is_some() { Fate::Signal } else { Fate::Exec });
            track.status = status;
        }
    }

    pub(super) fn record_giving_up(&mut self, id: SpaceId, property: usize) {
        let Some(space) = self.spaces.get_mut(&id).filter(|space| space.track.is_some()) else { return };
        space.print();
        let (process, property) = (space.owner.as_raw(), self.automata[property].property.name_in_recording());
        space.track.iter().for_each(|track| track.recording.mark(Mark::GiveUp { process, property: property.clone() }));
    }

    /// Ends the recording, once the ledger is closed.
    pub(super) fn record_finish(&self) -> Result<()> {
        let Some(recording) = &self.options.recording else { return Ok(()) };
        let caveats = self.ledger.caveats().iter().map(|(property, verdict, reason)| Caveat {
            property: self.automata[*property].property.name_in_recording(),
            unchecked: *verdict == Verdict::Unchecked,
            reason: reason.clone(),
        });
        recording.mark(Mark::Finish { caveats: caveats.collect() });
        self.check_recording()
    }

    pub(super) fn check_recording(&self) -> Result<()> {
        self.options.recording.iter().try_for_each(|recording| recording.check())
    }
}
