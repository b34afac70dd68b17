//! The result of planning: everything that a trampoline is made from, so that equal windows can share one.

use std::ops::Range;

use iced_x86::Instruction;

use super::listing::destination;
use super::{Door, JUMP_LENGTH, Step};

/// What the hooks ask of one instruction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Duty {
    pub steps: Vec<Step>,
    /// For a branch that skips hooks at its destination, the steps there that it still runs.
    pub looping: Option<Vec<Step>>,
    /// For a retry, the place behind the hooks in the trampoline of its destination.
    pub bypass: Option<u64>,
}

impl Duty {
    /// Whether doing this in place of `wanted` neither loses an event nor makes one up.
    pub fn serves_for(&self, wanted: &Self) -> bool {
        self.looping == wanted.looping
            && self.bypass == wanted.bypass
            && wanted.steps.iter().all(|step| self.steps.contains(step))
    }
}

/// An instruction that runs in a trampoline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Moved {
    pub instruction: Instruction,
    pub duty: Duty,
    /// For a branch that goes straight to the moved copy of its destination, the steps that it runs there.
    pub link: Option<Vec<Step>>,
    pub jumps_out: bool,
    pub falls_out: bool,
}

impl Moved {
    pub fn linked_to(&self) -> Option<(u64, &[Step])> {
        destination(&self.instruction).zip(self.link.as_deref())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    pub address: u64,
    /// The bytes of the moved instructions, and of any `int3` padding that the jump needs.
    pub original: Vec<u8>,
    pub moved: Vec<Moved>,
    pub door: Door,
}

impl Window {
    /// The bytes that the door replaces.
    pub fn patched(&self) -> Range<u64> {
        self.address..self.address + if self.door == Door::Jump { self.original.len() as u64 } else { 1 }
    }

    pub fn starts(&self) -> impl Iterator<Item = u64> {
        self.moved.iter().map(|moved| moved.instruction.ip())
    }

    /// For each byte of the jump's offset, whether an instruction starts there.
    pub fn trapping_bytes(&self) -> [bool; JUMP_LENGTH as usize - 1] {
        std::array::from_fn(|byte| self.starts().any(|start| start == self.address + 1 + byte as u64))
    }

    pub fn bytes_of(&self, instruction: &Instruction) -> &[u8] {
        &self.original[(instruction.ip() - self.address) as usize..][..instruction.len()]
    }
}

/// Splits windows, given in ascending order, into the smallest groups that no link leaves.
pub fn linked_groups(windows: Vec<Window>) -> Vec<Vec<Window>> {
    fn root(parents: &mut [usize], mut index: usize) -> usize {
        while parents[index] != index {
            parents[index] = parents[parents[index]];
            index = parents[index];
        }
        index
    }

    let mut parents: Vec<_> = (0..windows.len()).collect();
    for (index, window) in windows.iter().enumerate() {
        for (address, _) in window.moved.iter().filter_map(Moved::linked_to) {
            let other = windows.partition_point(|it| it.address <= address) - 1;
            let (one, other) = (root(&mut parents, index), root(&mut parents, other));
            parents[one] = other;
        }
    }
    let mut groups = vec![Vec::new(); windows.len()];
    for (index, window) in windows.into_iter().enumerate() {
        groups[root(&mut parents, index)].push(window);
    }
    groups.retain(|group| !group.is_empty());
    groups
}
