//! The result of planning: everything that a trampoline is made from, so that equal windows can share one.

use std::ops::Range;

use iced_x86::Instruction;

use super::listing::{Live, destination};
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
    pub live: Live,
}

impl Moved {
    pub fn linked_to(&self) -> Option<(u64, &[Step])> {
        destination(&self.instruction).zip(self.link.as_deref())
    }
}

/// How a jump fits where a function has fewer than five bytes left: its offset ends in the bytes that follow the
/// function, whatever they are, and the trampoline is put where that offset leads. This is called instruction punning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pun {
    /// Each prefix before the jump moves its offset by a byte, and so gives another choice of address.
    pub prefixes: usize,
    pub following: [u8; Pun::MOST_BORROWED],
}

impl Pun {
    pub const MOST_BORROWED: usize = 4;
    pub const MOST_PREFIXES: usize = 3;
}

/// What a byte of a jump's offset may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetByte {
    Any,
    /// An instruction starts there, so it must be an opcode that traps.
    Trap,
    Exactly(u8),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    pub address: u64,
    /// The bytes of the moved instructions, and of any `int3` padding that the jump needs.
    pub original: Vec<u8>,
    pub moved: Vec<Moved>,
    pub door: Door,
    pub pun: Option<Pun>,
}

impl Window {
    /// The bytes that the door replaces.
    pub fn patched(&self) -> Range<u64> {
        self.address..self.address + if self.door == Door::Jump { self.original.len() as u64 } else { 1 }
    }

    pub fn starts(&self) -> impl Iterator<Item = u64> {
        self.moved.iter().map(|moved| moved.instruction.ip())
    }

    pub fn prefixes(&self) -> usize {
        self.pun.map_or(0, |pun| pun.prefixes)
    }

    /// The address from which the jump's offset counts.
    pub fn jump_end(&self) -> u64 {
        self.address + self.prefixes() as u64 + JUMP_LENGTH
    }

    /// The bytes behind the window that its jump relies on.
    pub fn borrowed(&self) -> Range<u64> {
        let end = self.patched().end;
        end..if self.pun.is_some() { self.jump_end() } else { end }
    }

    /// The bytes of the jump's offset, lowest first.
    pub fn offset_bytes(&self) -> [OffsetByte; 4] {
        std::array::from_fn(|byte| {
            let address = self.jump_end() - 4 + byte as u64;
            match self.pun {
                Some(pun) if self.borrowed().contains(&address) => {
                    OffsetByte::Exactly(pun.following[(address - self.borrowed().start) as usize])
                }
                _ if self.starts().any(|start| start == address) => OffsetByte::Trap,
                _ => OffsetByte::Any,
            }
        })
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
