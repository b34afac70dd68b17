//! The journal of every byte of a program's code that we have changed, and of the semaphores that we have raised.
//!
//! A change is written down before it is made, so the code can be restored whatever has gone wrong since.

use std::collections::BTreeMap;
use std::ops::Range;

use super::semaphores::Semaphores;
use crate::base::address::Address;
use crate::target::probe::JUMP_LENGTH;
use crate::target::process::Memory;

#[derive(Clone, Copy)]
struct Entry {
    original: u8,
    /// The values that a patched byte of code had before and after the tracer's last write to it. Finding either in
    /// memory means that the program has not changed it, because a write can fail, and a breakpoint is taken out for a
    /// while.
    ours: [u8; 2],
}

#[derive(Clone, Default)]
pub struct Journal {
    code: BTreeMap<Address, Entry>,
    pub semaphores: Semaphores,
}

impl Journal {
    pub fn patch(&mut self, memory: &Memory, address: Address, bytes: &[u8]) -> nix::Result<()> {
        let present = memory.read_vec(address, bytes.len())?;
        for ((address, &new), present) in address.upwards().zip(bytes).zip(present) {
            let original = self.code.get(&address).map_or(present, |entry| entry.original);
            self.code.insert(address, Entry { original, ours: [present, new] });
        }
        memory.write(address, bytes)
    }

    pub fn contains(&self, address: Address) -> bool {
        self.code.contains_key(&address)
    }

    pub fn forget(&mut self, range: &Range<Address>) {
        self.code.retain(|address, _| !range.contains(address));
        self.semaphores.forget(range);
    }

    /// Adds the record of the code bytes that were patched at an `earlier` checkpoint. Call it after the memory has
    /// been restored to that checkpoint, which brings those patches back.
    pub fn rewind(&mut self, earlier: &Journal) {
        self.code.extend(&earlier.code);
        self.semaphores.clone_from(&earlier.semaphores);
    }

    /// Undoes the tracer's patches by writing the original bytes of code back, except where the program has since
    /// overwritten a patch itself. Returns true if every patch was undone. The semaphores are lowered too, and forgotten.
    pub fn restore(&mut self, memory: &Memory) -> nix::Result<bool> {
        self.semaphores.lower_others(memory, |_| false);
        let entries: Vec<(Address, Entry)> = self.code.iter().map(|(&address, &entry)| (address, entry)).collect();
        let mut is_complete = true;
        let mut outcome = Ok(());
        for run in entries.chunk_by(|(one, _), (next, _)| *one + 1 == *next) {
            let start = run[0].0;
            // Skip patched code that has since been unmapped, as there is nothing to restore.
            let Ok(present) = memory.read_vec(start, run.len()) else { continue };
            let is_foreign = |&index: &usize| {
                let Entry { original, ours } = run[index].1;
                present[index] != original && !ours.contains(&present[index])
            };
            let mut wanted: Vec<u8> = run.iter().map(|(_, entry)| entry.original).collect();
            if let (Some(first), Some(last)) = ((0..run.len()).find(is_foreign), (0..run.len()).rfind(is_foreign)) {
                // The program has written its own patch over ours. Both are likely to be 5-byte jumps that begin alike,
                // so up to four bytes before the first differing one are left alone too.
                let foreign = first.saturating_sub(JUMP_LENGTH as usize - 1)..last + 1;
                wanted[foreign.clone()].copy_from_slice(&present[foreign]);
                is_complete = false;
            }
            if wanted != present {
                // One place that cannot be restored is no reason to leave the others patched.
                outcome = outcome.and(memory.write(start, &wanted));
            }
        }
        outcome.map(|()| is_complete)
    }
}
