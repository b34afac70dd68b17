//! The semaphores of static probes that we have raised.
//!
//! A program skips a probe, and the work for its arguments, while the probe's semaphore is 0. It is a 16-bit count of the
//! tracers that watch the probe, so ours is added and subtracted, and another tracer's stays.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::base::address::Address;
use crate::target::process::Memory;

#[derive(Clone, Default)]
pub struct Semaphores {
    raised: BTreeSet<Address>,
}

fn count(memory: &Memory, address: Address) -> nix::Result<u16> {
    let mut bytes = [0; 2];
    memory.read(address, &mut bytes).map(|()| u16::from_le_bytes(bytes))
}

impl Semaphores {
    /// Raises the semaphore at `address`, unless we have. If it has gone back to 0, as when the loader was still mapping
    /// its library, it is raised again.
    pub fn raise(&mut self, memory: &Memory, address: Address) -> nix::Result<()> {
        let present = count(memory, address)?;
        if present == 0 || !self.raised.contains(&address) {
            memory.write(address, &present.saturating_add(1).to_le_bytes())?;
            self.raised.insert(address);
        }
        Ok(())
    }

    /// Lowers all the semaphores but those that are still `wanted`.
    pub fn lower_others(&mut self, memory: &Memory, wanted: impl Fn(&Address) -> bool) {
        for address in Vec::from_iter(self.raised.iter().copied().filter(|address| !wanted(address))) {
            // This fails only if the memory is gone, and the semaphore with it.
            _ = count(memory, address).and_then(|count| memory.write(address, &count.saturating_sub(1).to_le_bytes()));
            self.raised.remove(&address);
        }
    }

    pub fn forget(&mut self, range: &Range<Address>) {
        self.raised.retain(|address| !range.contains(address));
    }
}
