//! Compiles the steps before an attach, while the program still runs.
//!
//! An engine is built as it will be in the program, at the same addresses, but nothing is mapped or written. The real
//! one then finds its code compiled. Whatever turns out otherwise is compiled during the pause, and only costs time.

use std::sync::atomic::AtomicU64;

use anyhow::Result;

use super::Agent;
use super::host::Venue;
use super::resolve::find_sites;
use super::space::Space;
use crate::engine::{Machine, SHARED_SIZE};

impl Agent {
    /// `space` is a throwaway, of which no thread is traced.
    pub(super) fn rehearse(&mut self, mut space: Space) -> Result<()> {
        let shared = (0..SHARED_SIZE / 8).map(|_| AtomicU64::new(0)).collect();
        let venue = Venue::Rehearsal(space.host.clone(), shared);
        let address = venue.map(SHARED_SIZE as u64, false)?;
        space.equip_at(venue, address, &self.automata, &self.options, !self.options.assume_fresh)?;
        find_sites(&mut space, &self.automata, &mut self.library)?;
        space.compile_awaited_steps()
    }
}
