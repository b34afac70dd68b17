//! Timeouts in the replay of a recording.
//!
//! They fire by the recorded times, as they do in a trace, so a property whose timeouts have been edited can be
//! replayed too. The line that the run wrote for a timeout only supplies the values that its branch has read from the
//! program.

use anyhow::{Context, Result};

use super::{Listener, Observation, Replay};
use crate::base::report::Verdict;
use crate::engine::{SWEEP_BUDGET, SWEEP_TIME, Timeouts};

impl Replay {
    /// The timeouts of an `automaton` in the current `process`, if it has any and is checked there.
    pub(super) fn timeouts(&self, process: i32, automaton: usize) -> Option<Timeouts<'_>> {
        let process = self.processes.get(&process).filter(|process| !process.given_up.contains(&automaton))?;
        Timeouts::of(&process.engine.monitors()[automaton], &self.local)
    }

    /// Fires the timeouts that come before `event`, which is for `listener`, and then the one that it records, if any.
    /// Returns whether the event can be checked, which for a property with timeouts takes its time.
    pub(super) fn advance_to_event(&mut self, listener: &Listener, event: &dyn Observation, line: u64) -> Result<bool> {
        let (process, automaton) = (event.process(), listener.property);
        if self.automata[automaton].shortest_timeout().is_none() {
            return Ok(true);
        }
        let Some(timeouts) = self.timeouts(process, automaton) else { return Ok(false) };
        let time = match event.time()? {
            Ok(time) => time,
            Err(why) => {
                self.verdicts.qualify(automaton, Verdict::Unchecked, format!("line {line} {why}"));
                self.processes.entry(process).and_modify(|process| _ = process.given_up.insert(automaton));
                return Ok(false);
            }
        };
        timeouts.begin(time);
        self.advance(process, automaton, time, line)?;
        let next = self.timeouts(process, automaton).and_then(Timeouts::earliest);
        if next.is_some_and(|timer| timer.deadline == time && *timer.trigger == listener.event.trigger) {
            self.fire(listener, process, time, Some(event), line)?;
        }
        Ok(!listener.event.is_timeout())
    }

    /// Fires the timeouts of an `automaton` whose deadlines are before `time`, although the recording has no line for
    /// them.
    pub(super) fn advance(&mut self, process: i32, automaton: usize, time: u64, line: u64) -> Result<()> {
        let listeners = self.listeners.clone();
        while let Some(timer) =
            self.timeouts(process, automaton).filter(|it| it.is_due(time)).and_then(Timeouts::earliest)
        {
            let is_its =
                |listener: &&Listener| listener.property == automaton && listener.event.trigger == *timer.trigger;
            let listener = listeners.iter().find(is_its).context("a timeout is not bound")?;
            self.fire(listener, process, timer.deadline, None, line)?;
        }
        Ok(())
    }

    /// Fires the one timeout that is due first, at its `deadline`.
    fn fire(
        &mut self,
        listener: &Listener,
        process: i32,
        deadline: u64,
        event: Option<&dyn Observation>,
        line: u64,
    ) -> Result<()> {
        self.frame.set(SWEEP_TIME, deadline + 1);
        self.frame.set(SWEEP_BUDGET, 1);
        self.run(listener, process, event, line)
    }
}
