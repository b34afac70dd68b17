//! Changes code that other threads may be running.
//!
//! First every affected instruction start gets `int3`, then the bytes between them change, and then the starts get
//! their final bytes. At each moment a thread either runs a whole instruction of the old or new code, or traps. A start
//! inside a jump is part of its offset, so it changes only while the jump's own first byte is `int3`.
//!
//! A processor may have fetched instructions well before it runs them, so all are serialised between the phases.

use std::collections::BTreeMap;

use anyhow::Result;

use super::install::Trampoline;
use crate::base::address::Address;
use crate::target::probe::decode::InstructionAddresses;
use crate::target::probe::{INT3, PatchTarget};

/// One byte of the program's code that an old or a new probe overwrites, with its present value and the one that it is
/// to get.
#[derive(Clone, Copy)]
struct Byte {
    now: u8,
    wanted: u8,
    /// Whether an instruction of the program's starts at this byte.
    is_start: bool,
    /// Whether this is the first byte of a new probe's jump or breakpoint. It is written last, once the rest of the
    /// jump is in place.
    is_head: bool,
}

/// Removes from the program's code the jumps and breakpoints that lead to the trampolines `old`, and writes those for
/// `new`, while other threads may be running. After an error the old ones are back, if the target can still be written.
pub fn replace(target: &mut dyn PatchTarget, old: &[&Trampoline], new: &[&Trampoline]) -> Result<()> {
    let mut bytes = BTreeMap::new();
    for (trampolines, is_new) in [(old, false), (new, true)] {
        for Trampoline { window, patch, .. } in trampolines {
            for ((address, &original), &patched) in Address::each_in(window.patched()).zip(&window.original).zip(patch)
            {
                let byte = bytes.entry(address).or_insert(Byte {
                    now: original,
                    wanted: original,
                    is_start: false,
                    is_head: false,
                });
                if is_new {
                    byte.wanted = patched;
                } else {
                    byte.now = patched;
                }
            }
            for start in window.starts() {
                bytes.entry(start).and_modify(|byte| byte.is_start = true);
            }
            bytes.entry(window.address).and_modify(|byte| byte.is_head |= is_new);
        }
    }

    let mut rewrite = Rewrite { target, bytes, undo: Vec::new() };
    let outcome = rewrite.run(&loop_branches(old, new));
    if outcome.is_err() {
        rewrite.roll_back();
    }
    outcome
}

/// The addresses that must get an `int3` before all others when probes are rewritten in running code. They are the loop
/// back edges that must not trigger the probe at the loop's head. If the head trapped first, a thread that is only
/// looping would count as a new event. A back edge that lies under an old probe is preceded by that probe's address.
fn loop_branches(old: &[&Trampoline], new: &[&Trampoline]) -> Vec<Address> {
    let heads: BTreeMap<_, _> =
        old.iter().flat_map(|it| it.window.starts().map(|start| (start, it.window.address))).collect();
    let branches = new.iter().flat_map(|it| &it.window.moved).filter(|moved| moved.requirement.looping.is_some());
    let mut addresses = Vec::new();
    for branch in branches.map(|moved| moved.instruction.start()) {
        if let Some(&head) = heads.get(&branch) {
            addresses.push(head);
        }
        addresses.push(branch);
    }
    addresses
}

struct Rewrite<'a> {
    target: &'a mut dyn PatchTarget,
    bytes: BTreeMap<Address, Byte>,
    /// The address of each write so far, with the bytes that it replaced.
    undo: Vec<(Address, Vec<u8>)>,
}

impl Rewrite<'_> {
    /// Rewrites code that threads may be running: first each instruction start gets an `int3`, then the bytes between
    /// them change, and then the starts get their final values. The starts in `urgent` get their `int3` before all
    /// others.
    fn run(&mut self, urgent: &[Address]) -> Result<()> {
        let all: Vec<_> = self.bytes.iter().map(|(&address, &byte)| (address, byte)).collect();
        if all.is_empty() {
            return Ok(());
        }
        let starts = all.iter().filter(|(_, byte)| byte.is_start);
        self.target.serialise();
        for &start in urgent.iter().chain(starts.clone().map(|(address, _)| address)) {
            self.write(start, &[INT3])?;
        }
        self.target.serialise();
        for run in all.chunk_by(|(one, _), (next, _)| *one + 1 == *next) {
            let bytes: Vec<_> = run.iter().map(|(_, byte)| if byte.is_start { INT3 } else { byte.wanted }).collect();
            let (address, _) = run[0];
            self.write(address, &bytes)?;
        }
        // The first byte of each probe's jump is written in a second pass, so that no thread can run the jump before
        // the bytes of its offset are all in place.
        for is_head in [false, true] {
            self.target.serialise();
            for (address, byte) in starts.clone().rev().filter(|(_, byte)| byte.is_head == is_head) {
                self.write(*address, &[byte.wanted])?;
            }
        }
        Ok(())
    }

    /// Undoes the writes to the program's code in reverse order, so that running threads see only states that were safe
    /// on the way in. If a write fails, this stops silently, because the error that caused the rollback is the one to
    /// report.
    fn roll_back(&mut self) {
        for (address, bytes) in self.undo.iter().rev() {
            self.target.serialise();
            if self.target.patch(*address, bytes).is_err() {
                break;
            }
        }
    }

    /// Writes `bytes` at `address`, unless they are there already.
    fn write(&mut self, address: Address, bytes: &[u8]) -> Result<()> {
        let known = self.bytes.range_mut(address..).zip(bytes);
        let before: Vec<_> = known.map(|((_, byte), &value)| std::mem::replace(&mut byte.now, value)).collect();
        if before != bytes {
            self.target.patch(address, bytes)?;
            self.undo.push((address, before));
        }
        Ok(())
    }
}
