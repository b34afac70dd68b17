//! The clock of one address space, and the timeouts that are due in it.

use std::time::Duration;

use anyhow::Result;

use super::{Instrumentation, Space};
use crate::engine::{Clock, LocalFrame, SWEEP_BUDGET, Sweep, Timeouts};
use crate::target::probe::Step;

/// How long the tracer may work for a stopped thread before the clock of its process stands still.
const LONGEST_COUNTED_STOP: Duration = Duration::from_millis(1);

impl Space {
    /// `None` if no property needs the time here.
    pub fn clock(&self) -> Option<Clock<'_>> {
        Clock::of(&self.instrumentation.as_ref()?.machine)
    }

    /// Makes the clock stand still after `grace`, until [`Space::release_clock`].
    pub fn hold_clock(&self, grace: Duration) {
        if let Some(clock) = self.clock() {
            clock.hold(grace);
        }
    }

    /// Keeps the work that the tracer now begins for a stopped thread from counting as the program's time, should it
    /// take long. Compiling a step or reading a library's symbols does.
    pub fn discount_stop(&self) {
        self.hold_clock(LONGEST_COUNTED_STOP);
    }

    pub fn release_clock(&self) {
        if let Some(clock) = self.clock() {
            clock.release();
        }
    }
}

impl Instrumentation {
    /// The timeouts of each automaton that has any and is checked here, with its number.
    pub fn timeouts(&self) -> impl Iterator<Item = (usize, Timeouts<'_>)> {
        let checked = self.engine.monitors().iter().enumerate();
        let timed = checked.filter_map(|(number, monitor)| Some((number, Timeouts::of(monitor, &self.machine)?)));
        timed.filter(|&(number, _)| self.checks(number) && !self.engine.is_switched_off(&self.machine))
    }

    /// The numbers of the automata that have a timeout due.
    pub fn overdue(&self) -> Vec<usize> {
        let Some(now) = Clock::of(&self.machine).map(Clock::now) else { return Vec::new() };
        self.timeouts().filter(|(_, timeouts)| timeouts.is_due(now)).map(|(number, _)| number).collect()
    }

    /// The steps that fire the timeouts which are due, at most `budget` for each automaton. Each gets a copy of
    /// `frame`.
    pub fn sweeps(&mut self, mut frame: LocalFrame, budget: u64) -> Result<Vec<(Step, LocalFrame)>> {
        frame.set(SWEEP_BUDGET, budget);
        let mut steps = Vec::new();
        for automaton in self.overdue() {
            steps.push((self.engine.sweep_step(&self.machine, automaton, Sweep::Due)?, frame.clone()));
        }
        Ok(steps)
    }
}
