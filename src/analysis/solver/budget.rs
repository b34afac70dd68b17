//! The time and memory that a search may take.

use std::time::{Duration, Instant};

/// Why a question has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exhausted {
    Time,
    Memory,
}

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    start: Instant,
    time: Duration,
    bytes: usize,
}

impl Budget {
    /// The time runs from now.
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

    /// One of so many equal parts of the time that this budget began with.
    pub fn share(&self, parts: u32) -> Budget {
        self.at_most(self.time / parts)
    }

    /// Whether work that holds so many bytes may go on.
    pub fn check(&self, bytes: usize) -> Result<(), Exhausted> {
        match (bytes > self.bytes, self.time_left().is_zero()) {
            (true, _) => Err(Exhausted::Memory),
            (_, true) => Err(Exhausted::Time),
            _ => Ok(()),
        }
    }
}
