//! Changes code that other threads may be running.
//!
//! First every affected instruction start gets `int3`, then the bytes between them change, and then the starts get
//! their final bytes. At each moment a thread either runs a whole instruction of the old or new code, or traps. A start
//! inside a jump is part of its offset, so it changes only while the jump's own first byte is `int3`.
//!
//! A processor may have fetched instructions well before it runs them, so all are serialised between the phases.

use std::collections::BTreeMap;

use anyhow::Result;

use super::trampoline::Trampoline;
use super::{INT3, Target};

#[derive(Clone, Copy)]
struct Byte {
    now: u8,
    wanted: u8,
    is_start: bool,
    /// It is the first byte of a new window.
    is_head: bool,
}

/// Replaces the doors of `old` by those of `new`. After an error the old ones are back, if the target allows it.
pub fn replace(target: &mut dyn Target, old: &[&Trampoline], new: &[&Trampoline]) -> Result<()> {
    let mut bytes = BTreeMap::new();
    for (trampolines, is_new) in [(old, false), (new, true)] {
        for Trampoline { window, patch, .. } in trampolines {
            for ((address, &original), &patched) in window.patched().zip(&window.original).zip(patch) {
                let byte = bytes.entry(address).or_insert(Byte {
                    now: original,
                    wanted: original,
                    is_start: false,
                    is_head: false,
                });
                *(if is_new { &mut byte.wanted } else { &mut byte.now }) = patched;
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
        // Going backwards passes through the same safe states. The first error is the one to report.
        let _ = rewrite.undo.iter().rev().try_for_each(|(address, bytes)| {
            rewrite.target.serialise();
            rewrite.target.patch(*address, bytes)
        });
    }
    outcome
}

/// The branches that are to skip a hook, each after the start of the old window that holds it. They must trap before
/// the hook's own address does, or a thread that is looping would seem to arrive afresh.
fn loop_branches(old: &[&Trampoline], new: &[&Trampoline]) -> Vec<u64> {
    let heads: BTreeMap<_, _> =
        old.iter().flat_map(|it| it.window.starts().map(|start| (start, it.window.address))).collect();
    let branches = new.iter().flat_map(|it| &it.window.moved).filter(|moved| moved.duty.looping.is_some());
    (branches.map(|moved| moved.instruction.ip()))
        .flat_map(|branch| heads.get(&branch).copied().into_iter().chain([branch]))
        .collect()
}

struct Rewrite<'a> {
    target: &'a mut dyn Target,
    bytes: BTreeMap<u64, Byte>,
    undo: Vec<(u64, Vec<u8>)>,
}

impl Rewrite<'_> {
    fn run(&mut self, urgent: &[u64]) -> Result<()> {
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
        for run in all.chunk_by(|(one, _), (next, _)| one + 1 == *next) {
            let bytes: Vec<_> = run.iter().map(|(_, byte)| if byte.is_start { INT3 } else { byte.wanted }).collect();
            self.write(run[0].0, &bytes)?;
        }
        // A jump's offset must be whole before its first byte goes in.
        for is_head in [false, true] {
            self.target.serialise();
            for (address, byte) in starts.clone().rev().filter(|(_, byte)| byte.is_head == is_head) {
                self.write(*address, &[byte.wanted])?;
            }
        }
        Ok(())
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        let known = self.bytes.range_mut(address..).zip(bytes);
        let before: Vec<_> = known.map(|((_, byte), &value)| std::mem::replace(&mut byte.now, value)).collect();
        if before != bytes {
            self.target.patch(address, bytes)?;
            self.undo.push((address, before));
        }
        Ok(())
    }
}
