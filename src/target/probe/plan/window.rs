//! The result of planning. A window has everything that a trampoline is made from, so equal windows can share one.

use std::ops::Range;

use iced_x86::Instruction;

use super::Requirement;
use crate::base::address::Address;
use crate::target::probe::decode::{InstructionAddresses, LiveState, destination};
use crate::target::probe::{JUMP_LENGTH, ProbeKind, Step};

/// One of the program's instructions that is relocated to a trampoline, because a probe overwrites it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Moved {
    pub instruction: Instruction,
    pub requirement: Requirement,
    /// Set if this is a *linked* branch, one that jumps straight to the relocated copy of its destination. It lists the
    /// probe functions that the branch must run on arrival.
    pub link: Option<Vec<Step>>,
    /// Whether the instruction is a jump that may leave its function, or its contiguous part of the function, as a tail
    /// call does.
    pub jumps_out: bool,
    /// Whether the instruction is the last of its function, or of its contiguous part of the function, and may fall
    /// through into the code that follows.
    pub falls_out: bool,
    pub live: LiveState,
}

impl Moved {
    /// If this is a branch that jumps straight to the relocated copy of its destination, returns that destination's
    /// original address, and the probe functions to run on arrival.
    pub fn linked_to(&self) -> Option<(Address, &[Step])> {
        destination(&self.instruction).zip(self.link.as_deref())
    }
}

/// How a jump fits where a function has fewer than five bytes left: its offset ends in the bytes that follow the
/// function, whatever they are, and the trampoline is put where that offset leads. This is called instruction punning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pun {
    /// The number of no-op prefixes before the jump's opcode. Each shifts the offset by a byte, so that it overlaps
    /// other bytes of the following code, and gives another choice of address for the trampoline.
    pub prefixes: usize,
    /// The bytes that follow the function. The jump *borrows* them: they stay unchanged, and serve as the high bytes of
    /// its offset.
    pub following: [u8; Pun::MOST_BORROWED],
}

impl Pun {
    pub const MOST_BORROWED: usize = 4;
    pub const MOST_PREFIXES: usize = 3;
}

/// The values that one byte of the 32-bit offset in a probe's jump may have. This limits where the jump's trampoline
/// can be placed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetByte {
    Any,
    /// This byte overwrites the start of one of the program's instructions. A thread may still branch to it, so it must
    /// be an opcode that traps.
    Trap,
    /// The byte lies past the end of the function, where the jump overlaps code that cannot be changed, so it must keep
    /// this value.
    Exactly(u8),
}

/// A run of whole instructions that is moved into one trampoline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    pub address: Address,
    /// The original bytes of the relocated instructions, and of any `int3` padding after the function that the probe's
    /// jump also overwrites.
    pub original: Vec<u8>,
    pub moved: Vec<Moved>,
    pub kind: ProbeKind,
    pub pun: Option<Pun>,
}

impl Window {
    /// The addresses of the program's bytes that the probe overwrites: all the relocated instructions for a jump, or
    /// one byte for a breakpoint.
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

    /// The address just past the jump to the trampoline, to which the jump's 32-bit offset is relative.
    pub fn jump_end(&self) -> Address {
        self.address + self.prefixes() as u64 + JUMP_LENGTH
    }

    /// The addresses past the end of the function whose existing bytes serve as the end of the probe's jump. The range
    /// is empty if the whole jump fits, or if the probe is a breakpoint.
    pub fn borrowed(&self) -> Range<Address> {
        let end = self.patched().end;
        end..if self.pun.is_some() { self.jump_end() } else { end }
    }

    /// The values that each byte of the 32-bit offset in the jump to the trampoline may have, lowest byte first. A byte
    /// that overwrites the start of an instruction must be an opcode that traps.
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

/// Splits `windows`, the runs of relocated instructions in ascending order, into connected components. Two are
/// connected if a branch in one jumps straight into the other's trampoline.
pub fn linked_groups(windows: Vec<Window>) -> Vec<Vec<Window>> {
    /// Finds the representative of the set that holds `index`, in a union-find forest with path halving.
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
