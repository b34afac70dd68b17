//! Plain breakpoints: an `int3` over the first byte of an instruction, with no trampoline behind it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::Result;

use crate::base::address::Address;
use crate::live::remote::Remote;
use crate::target::probe::INT3;

/// The breakpoints that are in the code, each with the byte that it covers.
#[derive(Clone, Default)]
pub struct Breakpoints(BTreeMap<Address, u8>);

impl Breakpoints {
    /// The program's own byte under the breakpoint at this address, if there is one.
    pub fn original(&self, address: Address) -> Option<u8> {
        self.0.get(&address).copied()
    }

    pub fn insert(&mut self, remote: &Remote, address: Address, original: u8) -> Result<()> {
        remote.patch(address, &[INT3])?;
        self.0.insert(address, original);
        Ok(())
    }

    pub fn remove(&mut self, remote: &Remote, address: Address) -> Result<()> {
        if let Some(original) = self.0.remove(&address) {
            remote.memory.write(address, &[original])?;
        }
        Ok(())
    }

    /// Writes `int3` again wherever a breakpoint has reverted to the program's original byte, as after `madvise` has
    /// dropped the patched page. Returns true if any was missing.
    pub fn repair(&self, remote: &Remote) -> Result<bool> {
        let mut was_missing = false;
        for (&address, &original) in &self.0 {
            if original != INT3 && remote.memory.read_vec(address, 1).is_ok_and(|byte| byte == [original]) {
                remote.patch(address, &[INT3])?;
                was_missing = true;
            }
        }
        Ok(was_missing)
    }

    /// Drops the breakpoints in code that has been unloaded.
    pub fn forget(&mut self, span: &Range<Address>) {
        self.0.retain(|address, _| !span.contains(address));
    }

    /// Replaces the breakpoints in `bytes`, which were read from `address`, by the program's own code.
    pub fn show_original(&self, address: Address, bytes: &mut [u8]) {
        for (at, original) in self.0.range(address..address.saturating_add(bytes.len() as u64)) {
            bytes[(*at - address) as usize] = *original;
        }
    }
}

/// The breakpoints that a debugger has set. They are lifted out of the code whenever the tracer changes or runs it.
#[derive(Clone, Default)]
pub struct DebuggerBreakpoints {
    wanted: BTreeSet<Address>,
    planted: Breakpoints,
    /// Every address at which the debugger has ever had a breakpoint. Our jump patches keep clear of all of them. A
    /// debugger removes and reinserts its breakpoints at each stop, and the code would otherwise be patched anew each
    /// time.
    avoided: BTreeSet<Address>,
    /// Whether a `vfork` child is running in this memory. The debugger knows nothing of it, so no breakpoint is
    /// planted.
    pub has_vfork_child: bool,
}

impl DebuggerBreakpoints {
    /// Asks for a breakpoint at `address`, which the next call of `plant` writes into the code. Returns true if the
    /// address has never had one, in which case one of our jump patches may still depend on the byte there.
    pub fn add(&mut self, address: Address) -> bool {
        self.wanted.insert(address);
        self.avoided.insert(address)
    }

    pub fn remove(&mut self, remote: &Remote, address: Address) -> Result<()> {
        self.wanted.remove(&address);
        self.planted.remove(remote, address)
    }

    pub fn clear(&mut self, remote: &Remote) {
        self.lift(remote);
        self.wanted.clear();
    }

    pub fn is_wanted(&self, address: Address) -> bool {
        self.wanted.contains(&address)
    }

    pub fn is_planted(&self, address: Address) -> bool {
        self.planted.original(address).is_some()
    }

    pub fn avoided(&self) -> Vec<Address> {
        self.avoided.iter().copied().collect()
    }

    /// Takes the debugger's breakpoints out of the code for a while. They are remembered, and `plant` puts them back.
    pub fn lift(&mut self, remote: &Remote) {
        for &address in &self.wanted {
            // An error is ignored, since the library that had this breakpoint may have been unloaded.
            _ = self.planted.remove(remote, address);
        }
    }

    /// Puts the wanted breakpoints into the code, as far as that is still mapped.
    pub fn plant(&mut self, remote: &Remote) {
        if self.has_vfork_child {
            return;
        }
        for &address in &self.wanted {
            if self.planted.original(address).is_none()
                && let Ok(original) = remote.memory.read_vec(address, 1)
            {
                _ = self.planted.insert(remote, address, original[0]);
            }
        }
    }

    pub fn forget(&mut self, span: &Range<Address>) {
        self.wanted.retain(|address| !span.contains(address));
        self.planted.forget(span);
    }

    pub fn show_original(&self, address: Address, bytes: &mut [u8]) {
        self.planted.show_original(address, bytes);
    }
}
