//! A body decoded into instructions, with its direct branches.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::rseq::SIGNATURE_LENGTH;
use super::{Body, INT3};
use crate::target::arch::RED_ZONE;

/// What an instruction does to the flow of control, as far as moving it is concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Jump,
    Conditional,
    IndirectJump,
    Call,
    IndirectCall,
    Return,
    /// Goes on after a visit to the kernel, which may wait in it or restart it.
    Kernel,
    /// Raises a signal.
    Trap,
    /// Has no equivalent at another address, or is no instruction.
    Fixed,
}

impl Flow {
    pub fn of(instruction: &Instruction) -> Self {
        match (instruction.mnemonic(), instruction.flow_control()) {
            (Mnemonic::INVALID | Mnemonic::Xbegin, _) => Self::Fixed,
            (Mnemonic::Syscall | Mnemonic::Sysenter | Mnemonic::Int, _) => Self::Kernel,
            (Mnemonic::Hlt, _) | (_, FlowControl::Interrupt | FlowControl::Exception) => Self::Trap,
            (_, FlowControl::Return) => Self::Return,
            (_, FlowControl::UnconditionalBranch) => Self::Jump,
            (_, FlowControl::ConditionalBranch) => Self::Conditional,
            (_, FlowControl::Call) if instruction.is_call_near() => Self::Call,
            _ if instruction.code() == Code::Jmp_rm64 => Self::IndirectJump,
            _ if instruction.code() == Code::Call_rm64 && !push_changes_operand(instruction) => Self::IndirectCall,
            (_, FlowControl::IndirectBranch | FlowControl::IndirectCall) => Self::Fixed,
            _ => Self::Next,
        }
    }

    /// Whether the next instruction can follow directly, which it does not after a call.
    pub fn falls_through(self) -> bool {
        matches!(self, Self::Next | Self::Conditional | Self::Kernel)
    }

    pub fn is_call(self) -> bool {
        matches!(self, Self::Call | Self::IndirectCall)
    }

    /// Whether the next instruction can only be reached by a branch.
    pub fn is_dead_end(self) -> bool {
        matches!(self, Self::Jump | Self::IndirectJump | Self::Return)
    }
}

/// A moved call pushes before it reads its operand.
fn push_changes_operand(call: &Instruction) -> bool {
    let overlaps_slot = (-15..0).contains(&(call.memory_displacement64() as i64));
    call.op0_register() == Register::RSP || (call.memory_base() == Register::RSP && overlaps_slot)
}

/// Where a direct jump or call goes.
pub fn destination(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64())
}

pub fn decoder(bytes: &[u8], address: u64) -> Decoder<'_> {
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE)
}

/// The program's state that is in use at an instruction, beside its registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Live {
    /// So many bytes below rsp.
    pub red_zone: i32,
    /// The status flags.
    pub flags: bool,
}

impl Live {
    pub const ALL: Live = Live { red_zone: RED_ZONE as i32, flags: true };
}

pub struct Listing {
    pub body: Body,
    /// The function's instructions, then those of its padding.
    pub instructions: Vec<Instruction>,
    /// How many of them are the function's.
    pub own: usize,
    pub has_indirect_jump: bool,
    /// For each target of direct branches, those branches. All are indices of instructions.
    sources: HashMap<usize, Vec<usize>>,
    /// Instructions that a branch enters in the middle, as when it skips a `lock` prefix.
    split: HashSet<usize>,
}

impl Listing {
    pub fn new(body: &Body) -> Self {
        let (function, rest) = body.code.split_at(body.length.min(body.code.len()));
        // The bytes before the abort handler of a restartable sequence are a signature, and need not be an instruction.
        let handlers = body.sequences.iter().map(|sequence| sequence.abort.wrapping_sub(body.address) as usize);
        let mut cuts: Vec<_> = handlers.filter(|&offset| offset < function.len()).chain([0, function.len()]).collect();
        cuts.sort_unstable();
        let mut instructions = Vec::new();
        for piece in cuts.windows(2) {
            instructions.extend(decoder(&function[piece[0]..piece[1]], body.address + piece[0] as u64));
        }
        let own = instructions.len();
        if let Some(last) = instructions.last().copied().filter(|last| Flow::of(last).is_dead_end()) {
            let filler = if rest.first() == Some(&INT3) { Mnemonic::Int3 } else { Mnemonic::Nop };
            instructions.extend(decoder(rest, last.next_ip()).into_iter().take_while(|it| it.mnemonic() == filler));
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

    pub fn holding(&self, address: u64) -> Option<usize> {
        let index = self.instructions.partition_point(|it| it.next_ip() <= address);
        self.instructions.get(index).filter(|it| it.ip() <= address).map(|_| index)
    }

    pub fn starting_at(&self, address: u64) -> Option<usize> {
        self.holding(address).filter(|&index| self.instructions[index].ip() == address)
    }

    pub fn flow(&self, index: usize) -> Flow {
        Flow::of(&self.instructions[index])
    }

    pub fn sources(&self, target: usize) -> &[usize] {
        self.sources.get(&target).map_or(&[], Vec::as_slice)
    }

    pub fn is_split(&self, index: usize) -> bool {
        self.split.contains(&index)
    }

    /// Why an instruction must run where it is, if it must.
    pub fn why_pinned(&self, index: usize) -> Option<&'static str> {
        let instruction = &self.instructions[index];
        let overlaps = |range: &Range<u64>| range.start < instruction.next_ip() && instruction.ip() < range.end;
        let is_restartable = self.body.sequences.iter().any(|sequence| {
            overlaps(&sequence.critical) || overlaps(&(sequence.abort.saturating_sub(SIGNATURE_LENGTH)..sequence.abort))
        });
        match self.flow(index) {
            _ if is_restartable => Some("a restartable sequence cannot run at another address"),
            Flow::Fixed => Some("the instruction there cannot run at another address"),
            flow if flow.is_call() && self.body.has_shadow_stack => {
                Some("under a shadow stack, a call cannot run at another address")
            }
            _ => None,
        }
    }

    /// What a hook before this instruction must leave as it is, beside the registers.
    pub fn live_at(&self, index: usize) -> Live {
        Live { red_zone: self.live_red_zone(index), flags: self.has_live_flags(index) }
    }

    /// The flags are dead if the next few instructions go straight to one that sets them all, and none reads any.
    fn has_live_flags(&self, index: usize) -> bool {
        use Mnemonic::{Add, And, Cmp, Neg, Or, Sub, Test, Xor};
        const MOST_LOOKED_AT: usize = 16;
        for instruction in self.instructions[index..].iter().take(MOST_LOOKED_AT) {
            if instruction.rflags_read() != 0 || Flow::of(instruction) != Flow::Next {
                return true;
            }
            if matches!(instruction.mnemonic(), Add | And | Cmp | Neg | Or | Sub | Test | Xor) {
                return false;
            }
        }
        true
    }

    fn live_red_zone(&self, index: usize) -> i32 {
        /// At a return, unwind tables still find the callee-saved registers in the slots that they were popped from.
        const POPPED_REGISTERS: i32 = 64;
        let is_entry = index == 0 || index == 1 && self.instructions[0].mnemonic() == Mnemonic::Endbr64;
        if self.body.is_function && is_entry {
            0
        } else if self.flow(index) == Flow::Return {
            POPPED_REGISTERS
        } else {
            RED_ZONE as i32
        }
    }

    /// Whether this is `int3` padding, which no working program reaches.
    pub fn is_filler(&self, index: usize) -> bool {
        index >= self.own && self.instructions[index].mnemonic() == Mnemonic::Int3
    }

    /// The original bytes of a run of instructions, which must not be empty.
    pub fn bytes(&self, run: Range<usize>) -> &[u8] {
        let offset = |address: u64| address.wrapping_sub(self.body.address) as usize;
        &self.body.code[offset(self.instructions[run.start].ip())..offset(self.instructions[run.end - 1].next_ip())]
    }

    /// Whether this is a jump that may go outside the function.
    pub fn jumps_out(&self, index: usize) -> bool {
        let is_inside = |address: u64| address.wrapping_sub(self.body.address) < self.body.length as u64;
        matches!(self.flow(index), Flow::Jump | Flow::Conditional | Flow::IndirectJump)
            && !destination(&self.instructions[index]).is_some_and(is_inside)
    }

    /// Whether this is the function's last instruction, and what lies behind the function may follow it.
    pub fn falls_out(&self, index: usize) -> bool {
        index + 1 == self.own && self.flow(index).falls_through()
    }

    /// Whether the function starts with `endbr64`, and the next instruction runs exactly when that one does. Code that
    /// a jump leaves for may be a cold part, which could come back to either.
    pub fn has_separable_marker(&self) -> bool {
        self.own > 1
            && self.instructions[0].mnemonic() == Mnemonic::Endbr64
            && self.sources(0).iter().all(|&source| self.flow(source).is_call())
            && self.sources(1).is_empty()
            && !(0..self.own).any(|index| self.jumps_out(index))
    }
}
