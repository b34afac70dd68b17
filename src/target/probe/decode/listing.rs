//! A body decoded into instructions, with its direct branches.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use iced_x86::{Code, Instruction, Mnemonic};

use super::InstructionAddresses;
use super::rseq::SIGNATURE_LENGTH;
use super::{FlowKind, decoder, destination};
use crate::base::address::Address;
use crate::target::arch::RED_ZONE;
use crate::target::probe::{Body, INT3};

/// Whether the status flags are live at an instruction, and how much of the red zone is. A probe at that instruction
/// must preserve these, as well as the registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LiveState {
    /// The number of bytes below rsp that the program may be using.
    pub red_zone: i32,
    /// Whether the program may still read the status flags.
    pub flags: bool,
}

impl LiveState {
    pub const ALL: LiveState = LiveState { red_zone: RED_ZONE as i32, flags: true };
}

/// The disassembly of a function, or of one contiguous part of it. Its methods name an instruction by its index in
/// `instructions`.
pub struct Listing {
    pub body: Body,
    /// The function's instructions, and then those of the padding after it, which the jump to a trampoline may also
    /// overwrite.
    pub instructions: Vec<Instruction>,
    /// The number of `instructions` that are the function's own, and not padding.
    pub own: usize,
    pub has_indirect_jump: bool,
    /// For the index of each instruction that is the target of direct branches, the indices of those branches.
    sources: HashMap<usize, Vec<usize>>,
    /// The instructions that a branch enters in the middle, as when it skips a `lock` prefix.
    split: HashSet<usize>,
}

impl Listing {
    pub fn new(body: &Body) -> Self {
        let (function, rest) = body.code.split_at(body.length.min(body.code.len()));
        // Disassembly starts afresh at the abort handler of each `rseq(2)` restartable sequence, because the bytes
        // before such a handler are a signature, and need not be an instruction.
        let handlers = body.sequences.iter().map(|sequence| (sequence.abort - body.address) as usize);
        let mut cuts: Vec<_> = handlers.filter(|&offset| offset < function.len()).chain([0, function.len()]).collect();
        cuts.sort_unstable();
        let mut instructions = Vec::new();
        for &[start, end] in cuts.array_windows() {
            instructions.extend(decoder(&function[start..end], body.address + start as u64));
        }
        let own = instructions.len();
        if let Some(last) = instructions.last().copied().filter(|last| FlowKind::of(last).is_dead_end()) {
            let filler = if rest.first() == Some(&INT3) { Mnemonic::Int3 } else { Mnemonic::Nop };
            instructions.extend(decoder(rest, last.end()).into_iter().take_while(|it| it.mnemonic() == filler));
        }
        let mut listing = Self {
            body: body.clone(),
            has_indirect_jump: instructions.iter().any(|it| it.code() == Code::Jmp_rm64),
            instructions,
            own,
            sources: HashMap::new(),
            split: HashSet::new(),
        };
        for source in 0..own {
            let Some(address) = destination(&listing.instructions[source]) else { continue };
            if let Some(target) = listing.starting_at(address) {
                listing.sources.entry(target).or_default().push(source);
            } else {
                listing.split.extend(listing.holding(address));
            }
        }
        listing
    }

    /// The index of the instruction whose bytes include `address`.
    pub fn holding(&self, address: Address) -> Option<usize> {
        let index = self.instructions.partition_point(|it| it.end() <= address);
        self.instructions.get(index).filter(|it| it.start() <= address).map(|_| index)
    }

    pub fn starting_at(&self, address: Address) -> Option<usize> {
        self.holding(address).filter(|&index| self.instructions[index].start() == address)
    }

    pub fn flow(&self, index: usize) -> FlowKind {
        FlowKind::of(&self.instructions[index])
    }

    /// The direct branches that lead to the instruction `target`.
    pub fn sources(&self, target: usize) -> &[usize] {
        self.sources.get(&target).map_or(&[], Vec::as_slice)
    }

    /// Whether some branch jumps into the middle of the instruction at `index`, as when it skips a `lock` prefix.
    pub fn is_split(&self, index: usize) -> bool {
        self.split.contains(&index)
    }

    /// The reason why the instruction cannot be moved to a trampoline, or `None` if it can.
    pub fn why_pinned(&self, index: usize) -> Option<&'static str> {
        let instruction = &self.instructions[index];
        let overlaps = |range: &Range<Address>| range.start < instruction.end() && instruction.start() < range.end;
        let is_restartable = self.body.sequences.iter().any(|sequence| {
            overlaps(&sequence.critical) || overlaps(&(sequence.abort.saturating_sub(SIGNATURE_LENGTH)..sequence.abort))
        });
        match self.flow(index) {
            _ if is_restartable => Some("a restartable sequence cannot run at another address"),
            FlowKind::Fixed => Some("the instruction there cannot run at another address"),
            flow if flow.is_call() && self.body.has_shadow_stack => {
                Some("under a shadow stack, a call cannot run at another address")
            }
            _ => None,
        }
    }

    /// Whether the flags are live before the instruction `index`, and how much of the red zone is. A probe there must
    /// preserve these, as well as the registers.
    pub fn live_at(&self, index: usize) -> LiveState {
        LiveState { red_zone: self.live_red_zone(index), flags: self.has_live_flags(index) }
    }

    /// Whether the status flags may be live just before the instruction at `index`. They are dead only if the next few
    /// instructions, with no branch among them, overwrite all the flags before any is read.
    fn has_live_flags(&self, index: usize) -> bool {
        use Mnemonic::{Add, And, Cmp, Neg, Or, Sub, Test, Xor};
        const MOST_LOOKED_AT: usize = 16;
        for instruction in self.instructions[index..].iter().take(MOST_LOOKED_AT) {
            if instruction.rflags_read() != 0 || FlowKind::of(instruction) != FlowKind::Next {
                return true;
            }
            if matches!(instruction.mnemonic(), Add | And | Cmp | Neg | Or | Sub | Test | Xor) {
                return false;
            }
        }
        true
    }

    /// The number of bytes below rsp that may be in use before the instruction. At a function's entry there are none.
    fn live_red_zone(&self, index: usize) -> i32 {
        /// The bytes below rsp that a probe on a `ret` must not overwrite. The callee-saved registers have been popped
        /// by then, but the unwind tables still tell an unwinder to read them from there.
        const POPPED_REGISTERS: i32 = 64;
        let is_entry = index == 0 || index == 1 && self.instructions[0].mnemonic() == Mnemonic::Endbr64;
        if self.body.is_function && is_entry {
            0
        } else if self.flow(index) == FlowKind::Return {
            POPPED_REGISTERS
        } else {
            RED_ZONE as i32
        }
    }

    /// Whether the instruction is `int3` padding behind the function, which no working program reaches.
    pub fn is_filler(&self, index: usize) -> bool {
        index >= self.own && self.instructions[index].mnemonic() == Mnemonic::Int3
    }

    /// The unpatched machine code of the instructions whose indices are in `run`, which must not be empty.
    pub fn bytes(&self, run: Range<usize>) -> &[u8] {
        let offset = |address: Address| (address - self.body.address) as usize;
        &self.body.code[offset(self.instructions[run.start].start())..offset(self.instructions[run.end - 1].end())]
    }

    /// Whether the instruction is a jump that may leave this piece of code: an indirect jump, or a direct one to an
    /// address outside it, such as a tail call.
    pub fn jumps_out(&self, index: usize) -> bool {
        let is_inside = |address: Address| address - self.body.address < self.body.length as u64;
        self.flow(index).is_jump() && !destination(&self.instructions[index]).is_some_and(is_inside)
    }

    /// Whether the instruction is the last of this piece of code, and may fall through into whatever follows it in
    /// memory.
    pub fn falls_out(&self, index: usize) -> bool {
        index + 1 == self.own && self.flow(index).falls_through()
    }

    /// Whether the function starts with an `endbr64` whose probes can go on the second instruction instead, so that the
    /// `endbr64` need not be overwritten. The two must always run together. So neither may be the target of a jump, and
    /// no jump may leave the function, since its `.cold` part could jump back to either.
    pub fn has_separable_endbr(&self) -> bool {
        self.own > 1
            && self.instructions[0].mnemonic() == Mnemonic::Endbr64
            && self.sources(0).iter().all(|&source| self.flow(source).is_call())
            && self.sources(1).is_empty()
            && !(0..self.own).any(|index| self.jumps_out(index))
    }
}
