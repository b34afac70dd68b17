//! The time and memory that a search may take.

use std::time::{Duration, Instant};

/// The resource that ran out before a question was answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exhausted {
    Time,
    Memory,
}

/// A deadline, and a limit on memory.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    start: Instant,
    time: Duration,
    bytes: usize,
}

impl Budget {
    /// A budget whose `time` starts to run now.
    pub fn new(time: Duration, bytes: usize) -> Budget {
        Budget { start: Instant::now(), time, bytes }
    }

    pub fn time_left(&self) -> Duration {
        self.time.saturating_sub(self.start.elapsed())
    }

    /// A part of this budget, which ends after `time` at the latest.
    pub fn at_most(&self, time: Duration) -> Budget {
        Budget::new(time.min(self.time_left()), self.bytes)
    }

    /// A smaller budget that starts now, and gets `1 / parts` of this one's total time, or what is left of it if that
    /// is less.
    pub fn share(&self, parts: u32) -> Budget {
        self.at_most(self.time / parts)
    }

    /// Fails if `bytes`, the memory in use, is over the limit, or if the time is up.
    pub fn check(&self, bytes: usize) -> Result<(), Exhausted> {
        if bytes > self.bytes {
            return Err(Exhausted::Memory);
        }
        if self.time_left().is_zero() {
            return Err(Exhausted::Time);
        }
        Ok(())
    }
}
