//! The result of planning. A window has everything that a trampoline is made from, so equal windows can share one.

use std::ops::Range;

use iced_x86::Instruction;

use super::Requirement;
use crate::base::address::Address;
use crate::target::probe::decode::{InstructionAddresses, LiveState, destination};
use crate::target::probe::{JUMP_LENGTH, ProbeKind, Step};

/// An instruction of the program's that runs in a trampoline instead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Moved {
    pub instruction: Instruction,
    pub requirement: Requirement,
    /// For a *linked* branch, which goes straight to the moved copy of its destination, the steps that it runs there.
    pub link: Option<Vec<Step>>,
    /// Whether the instruction is a jump that may leave the body.
    pub jumps_out: bool,
    /// Whether the instruction may fall through into the code behind the body.
    pub falls_out: bool,
    pub live: LiveState,
}

impl Moved {
    /// For a linked branch, its original destination and the steps that it runs there.
    pub fn linked_to(&self) -> Option<(Address, &[Step])> {
        destination(&self.instruction).zip(self.link.as_deref())
    }
}

/// How a jump fits where a function has fewer than five bytes left: its offset ends in the bytes that follow the
/// function, whatever they are, and the trampoline is put where that offset leads. This is called instruction punning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pun {
    /// The number of prefixes before the jump. Each moves its offset by a byte, and so gives another choice of address.
    pub prefixes: usize,
    /// The bytes that follow the function, which the jump *borrows*.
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
    /// An instruction of the program's starts at this byte, so it must be an opcode that traps.
    Trap,
    /// The byte is borrowed by a punned jump, and has this value already.
    Exactly(u8),
}

/// A run of whole instructions that is moved into one trampoline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    pub address: Address,
    /// The bytes of the moved instructions, and of any `int3` padding that the jump needs.
    pub original: Vec<u8>,
    pub moved: Vec<Moved>,
    pub kind: ProbeKind,
    pub pun: Option<Pun>,
}

impl Window {
    /// The addresses of the bytes that the patch replaces.
    pub fn patched(&self) -> Range<Address> {
        self.address..self.address + if self.kind == ProbeKind::Jump { self.original.len() as u64 } else { 1 }
    }

    /// The addresses at which the moved instructions start.
    pub fn starts(&self) -> impl Iterator<Item = Address> {
        self.moved.iter().map(|moved| moved.instruction.start())
    }

    pub fn prefixes(&self) -> usize {
        self.pun.map_or(0, |pun| pun.prefixes)
    }

    /// The address from which the jump's offset counts.
    pub fn jump_end(&self) -> Address {
        self.address + self.prefixes() as u64 + JUMP_LENGTH
    }

    /// The addresses of the bytes behind the window that a punned jump relies on. For other patches the range is empty.
    pub fn borrowed(&self) -> Range<Address> {
        let end = self.patched().end;
        end..if self.pun.is_some() { self.jump_end() } else { end }
    }

    /// What each byte of the jump's offset may be, lowest first.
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
        &self.original[(instruction.start() - self.address) as usize..][..instruction.len()]
    }
}

/// Splits `windows`, which must be in ascending order, into the smallest groups that no linked branch leaves.
pub fn linked_groups(windows: Vec<Window>) -> Vec<Vec<Window>> {
    /// The representative of a window's group, in a union-find forest with path halving.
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
            let own_root = root(&mut parents, index);
            parents[own_root] = root(&mut parents, other);
        }
    }
    let mut groups = vec![Vec::new(); windows.len()];
    for (index, window) in windows.into_iter().enumerate() {
        groups[root(&mut parents, index)].push(window);
    }
    groups.retain(|group| !group.is_empty());
    groups
}
