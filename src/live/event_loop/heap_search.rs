//! When the heap is searched for unreachable objects: in place at an exit, and in a snapshot after a detach.
//!
//! A search takes time in proportion to the heap, so the loop goes on between its parts. Other processes then need not
//! wait for it, and a signal ends it.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::EventLoop;
use crate::base::report::Verdict;
use crate::live::checks::{HeapSnapshot, Losses, Preparation, Sequel, automata_with_objects, report_losses};
use crate::live::dispatch::{Cause, Incident};
use crate::live::instrument::{CheckId, Space};
use crate::live::recorder::Track;
use crate::live::tracer::SpaceId;
use crate::output::report;
use crate::target::process::{Errno, FrontMessage, Pause, Pid, WaitEvent, is_gone};

/// How long a search works before it deals with the events that have come meanwhile.
const TIME_SLICE: Duration = Duration::from_millis(2);

/// How long after the start of a search a signal to the whole process group is taken to be what has led to the search.
/// The program gets such a signal directly, and may exit before the tracer has heard of it.
const SIGNAL_DELAY: Duration = Duration::from_millis(250);

/// The search of a process that has been let go.
pub(super) struct DeferredSearch {
    space: Space,
    automata: Vec<usize>,
    snapshot: Result<HeapSnapshot>,
    /// The recording of the process, which is to end with the result of the search.
    track: Option<Track>,
}

/// The error with which a signal ends long work.
#[derive(Debug)]
struct Interrupted;

impl std::fmt::Display for Interrupted {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a signal interrupted it")
    }
}

impl EventLoop {
    /// Searches the halted process of an `incident`, whose thread is about to end it. Returns what the incident comes to.
    pub fn search_heap_at_exit(&mut self, incident: Incident) -> Result<Incident> {
        let process = self.run.tracer.process(incident.space)?;
        let automata = automata_with_objects(process.space);
        if automata.is_empty() {
            return Ok(Incident { cause: Cause::Suppressed, ..incident });
        }
        let snapshot = HeapSnapshot::at_exit(&process, incident.tid);
        process.space.is_searched = true;
        process.space.discount_stop();
        let pid = process.space.owner;
        let found = self.search_heap(pid, snapshot, &automata);
        let run = &mut self.run;
        if let Ok(mut process) = run.tracer.process(incident.space) {
            process.flush_output();
            if let Some(track) = process.track {
                found.iter().for_each(|losses| losses.record(process.space, track));
            }
        }
        let sequel = run.sequel_for(incident.tid).unwrap_or(Sequel::GoesOn);
        let make_way = || run.observers.make_way_for_violation(&run.options);
        let is_violated = report_losses(found, &mut run.checks.reporter, Some(incident.tid), sequel, make_way);
        Ok(Incident { cause: if is_violated { Cause::Violation } else { Cause::Suppressed }, ..incident })
    }

    /// Lets the address space `id` go. If it has objects to look for, a snapshot is taken in the same pause.
    pub(super) fn release_for_search(&mut self, id: SpaceId) -> Result<Option<DeferredSearch>> {
        let may_have_objects = self.run.checks.properties.automata.iter().any(|it| it.property.asks_reachability());
        let Some(owner) = self.run.tracer.space(id).filter(|_| may_have_objects).map(|space| space.owner) else {
            return self.release(id).map(|()| None);
        };
        let max_pause = self.run.options.max_pause;
        // Any thread may end at any moment. The first one is the least likely to.
        let mut tids = self.run.tracer.threads.ids_in(id);
        tids.sort_by_key(|&tid| tid != owner);
        let mut attempts = tids.into_iter().map(|tid| Preparation::of(tid, max_pause));
        let preparation = attempts.find(|attempt| !attempt.as_ref().is_err_and(is_gone));
        let preparation = preparation.unwrap_or_else(|| Err(Errno::ESRCH.into()));

        let pause = Pause::begin(max_pause);
        self.halt_for_release(id)?;
        let mut search = None;
        if let Ok(mut process) = self.run.tracer.process(id)
            && !automata_with_objects(process.space).is_empty()
        {
            process.flush_output();
            search = Some(DeferredSearch {
                automata: automata_with_objects(process.space),
                snapshot: preparation.and_then(|preparation| HeapSnapshot::within(&process, &preparation, pause)),
                space: process.space.clone(),
                track: process.track.take(),
            });
            process.space.is_searched = true;
        }
        self.run.release_halted(id)?;
        let held = pause.elapsed();
        if search.is_some() && (self.run.options.verbose || held > max_pause) {
            let excess = if held > max_pause { ", which is more than --max-pause" } else { "" };
            report::note(format!("the detach held process {owner} for {} ms{excess}", held.as_millis()));
        }
        Ok(search)
    }

    pub(super) fn finish_search(&mut self, search: DeferredSearch) {
        let DeferredSearch { space, automata, snapshot, track } = search;
        let found = self.search_heap(space.owner, snapshot, &automata);
        if let Some(track) = track {
            found.iter().for_each(|losses| losses.record(&space, &track));
            track.finish(&space);
        }
        report_losses(found, &mut self.run.checks.reporter, None, Sequel::GoesOn, || ());
    }

    /// Searches the `snapshot` of the process `pid`. If that fails, the verdicts of the `automata` say so.
    fn search_heap(&mut self, pid: Pid, snapshot: Result<HeapSnapshot>, automata: &[usize]) -> Vec<Losses> {
        let began = Instant::now();
        let mut slice_began = began;
        let mut go_on = || {
            if slice_began.elapsed() >= TIME_SLICE || self.is_interrupted {
                self.serve_between_parts(began)?;
                slice_began = Instant::now();
            }
            Ok(())
        };
        let found = snapshot.and_then(|snapshot| snapshot.search(automata, &mut go_on));
        if self.run.options.verbose && found.is_ok() {
            report::note(format!("the search of process {pid} took {} ms", began.elapsed().as_millis()));
        }
        found.unwrap_or_else(|error| {
            let (verdict, why) = match &error {
                _ if is_gone(&error) => (Verdict::Inconclusive, "the process or its snapshot was killed".to_owned()),
                _ if error.is::<Interrupted>() => (Verdict::Inconclusive, error.to_string()),
                _ => (Verdict::Unchecked, format!("{error:#}")),
            };
            for &automaton in automata {
                let why = format!("the search for unreachable objects failed: {why}");
                self.run.checks.reporter.qualify_quietly(CheckId::Automaton(automaton), verdict, why);
            }
            Vec::new()
        })
    }

    /// Deals with the events that have come during a part of the long work that `began` then. Fails if the user wants
    /// that work ended.
    fn serve_between_parts(&mut self, began: Instant) -> Result<()> {
        self.dispatch_waiting()?;
        while let Some(message) = self.waiter.take_message()? {
            self.is_interrupted |= match message {
                FrontMessage::Signal { to_group: true, .. } if began.elapsed() < SIGNAL_DELAY => false,
                FrontMessage::Signal { signal, sender, .. } => {
                    let is_from_program = self.run.tracer.threads.get(sender).is_some();
                    [libc::SIGINT, libc::SIGTERM, libc::SIGQUIT, libc::SIGHUP].contains(&signal) && !is_from_program
                }
                FrontMessage::Died => true,
            };
            self.run.dispatch(WaitEvent::Front(message));
        }
        if self.is_interrupted {
            bail!(Interrupted);
        }
        Ok(())
    }
}
