//! The start and the end of time in one process.

use anyhow::Result;

use super::Properties;
use crate::base::report::Verdict;
use crate::engine::{Clock, Timeouts};
use crate::live::checks::verdicts::Reporter;
use crate::live::instrument::{CheckId, Space, SpaceEnd};
use crate::live::tracer::Process;

impl Properties {
    /// Starts the clock of a process if the events that have been found for an `automaton` need it. A property without
    /// keys then begins to wait for the timeout of its initial state.
    pub fn start_clock(&self, process: &mut Process, reporter: &mut Reporter, automaton: usize) -> Result<()> {
        let instrumentation = &*process.space.instrumented()?;
        let monitor = &instrumentation.engine.monitors()[automaton];
        if !monitor.is_timed() || !instrumentation.checks(automaton) {
            return Ok(());
        }
        let clock = Clock::started(&instrumentation.machine);
        if !clock.is_read_directly() {
            reporter
                .say_once("the processor's time stamp counter is unfit, so each reading of the clock is slow".into());
        }
        let now = clock.now();
        if Timeouts::of(monitor, &instrumentation.machine).is_some_and(|timeouts| timeouts.begin(now))
            && let Some(track) = process.track
        {
            track.note_first_stay(&self.automata[automaton].property, now);
        }
        Ok(())
    }
}

/// Makes each property inconclusive that has a timeout due in a `space` whose checks are ending. The process may have
/// been killed, or have called `exec`, in the moment before the tracer could have that fired.
pub fn doubt_unfired(space: &Space, reporter: &mut Reporter) {
    let (Some(instrumentation), Some(clock)) = (&space.instrumentation, space.clock()) else { return };
    let is_checked = space.end == SpaceEnd::Exited && clock.is_exit_checked();
    for automaton in instrumentation.overdue().into_iter().filter(|_| !is_checked) {
        let check = CheckId::Automaton(automaton);
        if reporter.summary(check).verdict != Verdict::Violated {
            reporter.qualify(check, Verdict::Inconclusive, "a process ended just as a timeout became due".into());
        }
    }
}
