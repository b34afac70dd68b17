//! Finds the restartable sequences in a function, which must run at their own addresses.
//!
//! The kernel restarts a sequence only if it finds the pc inside the range that the sequence's descriptor gives. An
//! instruction that had been moved to a trampoline would run unprotected. No table lists the descriptors, but a
//! function has to take the address of one in order to tell the kernel of it.

use std::ops::Range;

use iced_x86::{Instruction, Mnemonic, OpKind};

use super::listing::decoder;

/// `struct rseq_cs` has this size and alignment.
const DESCRIPTOR_SIZE: u64 = 32;
/// The flags that the kernel has defined for a descriptor.
const KNOWN_FLAGS: u64 = 7;
/// The kernel checks so many bytes before the abort handler.
pub(super) const SIGNATURE_LENGTH: u64 = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sequence {
    /// From the store of the descriptor's address to the end of the commit. A thread that was preempted between that
    /// store and the start of the sequence would lose the descriptor.
    pub critical: Range<u64>,
    /// Where the kernel sends a thread that it has interrupted there.
    pub abort: u64,
}

/// `read` gives the four words at an address, with relocations applied.
pub fn restartable_sequences(address: u64, code: &[u8], read: impl Fn(u64) -> Option<[u64; 4]>) -> Vec<Sequence> {
    let function = address..address + code.len() as u64;
    let mut sequences: Vec<Sequence> = Vec::new();
    let mut instructions = decoder(code, address);
    while instructions.can_decode() {
        let instruction = instructions.decode();
        let descriptor = address_taken(&instruction).filter(|taken| taken.is_multiple_of(DESCRIPTOR_SIZE));
        if let Some([version_and_flags, start, length, abort]) = descriptor.and_then(&read)
            && version_and_flags & !(KNOWN_FLAGS << 32) == 0
            && function.contains(&start)
            && (1..=function.end - start).contains(&length)
        {
            // The store ends at the start, and may be of any length, so the byte before the start stands for it.
            sequences.push(Sequence { critical: start - 1..start + length, abort });
        }
        // A signature need not be an instruction, and what follows it starts at the abort handler.
        let skipped = instruction.ip() + 1..instruction.next_ip();
        if let Some(sequence) = sequences.iter().find(|sequence| skipped.contains(&sequence.abort)) {
            instructions = decoder(&code[(sequence.abort - address) as usize..], sequence.abort);
        }
    }
    sequences
}

fn address_taken(instruction: &Instruction) -> Option<u64> {
    match (instruction.mnemonic(), instruction.op1_kind()) {
        (Mnemonic::Lea, _) if instruction.is_ip_rel_memory_operand() => Some(instruction.ip_rel_memory_address()),
        (Mnemonic::Mov, OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64) => {
            Some(instruction.immediate(1))
        }
        _ => None,
    }
}
