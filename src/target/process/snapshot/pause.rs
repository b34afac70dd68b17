//! The limit on how long a program that is to go on running may be held.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// The share of a pause that may be spent on work. The rest is left for letting the program go again.
const WORKING_SHARE: f64 = 0.8;

/// One pause of a program, which began when its first thread was asked to stop.
#[derive(Clone, Copy)]
pub struct Pause {
    began: Instant,
    limit: Duration,
}

impl Pause {
    pub fn begin(limit: Duration) -> Pause {
        Pause { began: Instant::now(), limit }
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    /// Fails unless there is time left for work that takes `duration`.
    pub fn require_time(&self, duration: Duration) -> Result<()> {
        let needed = (self.elapsed() + duration).div_f64(WORKING_SHARE);
        ensure!(
            needed <= self.limit,
            "a snapshot would hold the program for {} ms or more, and --max-pause allows {}",
            needed.as_micros().div_ceil(1000),
            self.limit.as_millis()
        );
        Ok(())
    }
}
