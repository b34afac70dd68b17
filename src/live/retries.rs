//! Plans the way past a function's entry hooks for the jumps that are retries, but lie in other pieces of code.
//!
//! The patcher sees one body at a time, and so redirects only the loops within it. A cold part or a helper of the
//! function can jump back to the entry too.

use std::collections::BTreeSet;
use std::ops::Range;

use super::probes::Plan;
use crate::target::probe::{self, Retry};

impl Plan<'_> {
    /// Takes in the jumps to a function's `entry` from those of its site's `loops_from` that lie in other bodies.
    pub fn add_retries(&mut self, entry: u64, loops_from: &[Range<u64>], users: &BTreeSet<usize>) {
        if !self.body(entry).is_ok_and(|body| body.address == entry) {
            return;
        }
        for range in loops_from {
            let Some(body) = self.body(range.start).ok().filter(|body| body.address != entry) else { continue };
            for (jump, destination) in probe::branches(&body) {
                if destination == entry && range.contains(&jump) {
                    self.retries.entry(body.address).or_default().insert(Retry { jump, entry });
                    self.rely_on(body.address, users);
                }
            }
        }
    }

    pub fn is_retry(&self, jump: u64) -> bool {
        self.retries.values().flatten().any(|retry| retry.jump == jump)
    }
}
