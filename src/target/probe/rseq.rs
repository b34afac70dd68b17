//! Finds the restartable sequences in a function, which must run at their own addresses.
//!
//! The kernel restarts a sequence only if it finds the pc inside the range that the sequence's descriptor gives. An
//! instruction that had been moved to a trampoline would run unprotected. No table lists the descriptors, but a
//! function mostly takes the address of one in order to tell the kernel of it. One that is handed the address still has the
//! usual signature before its abort handler, and then the whole module is searched.

use std::ops::Range;

use iced_x86::{Instruction, Mnemonic, OpKind};

use super::listing::decoder;

/// `struct rseq_cs` has this size and alignment.
const DESCRIPTOR_SIZE: u64 = 32;
/// The flags that the kernel has defined for a descriptor.
const KNOWN_FLAGS: u64 = 7;
/// The kernel checks so many bytes before the abort handler.
pub(super) const SIGNATURE_LENGTH: u64 = 4;

/// The one that the C libraries register.
const USUAL_SIGNATURE: u32 = 0x5305_3053;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sequence {
    /// From the store of the descriptor's address to the end of the commit. A thread that was preempted between that
    /// store and the start of the sequence would lose the descriptor.
    pub critical: Range<u64>,
    /// Where the kernel sends a thread that it has interrupted there.
    pub abort: u64,
}

/// `module` is the span of the function's module, and `read` gives the four words at an address there, relocated.
pub fn restartable_sequences(
    address: u64,
    code: &[u8],
    module: Range<u64>,
    read: impl Fn(u64) -> Option<[u64; 4]>,
) -> Vec<Sequence> {
    let function = address..address + code.len() as u64;
    let described_at = |descriptor: u64| {
        let [version_and_flags, start, length, abort] = read(descriptor)?;
        let is_sequence = version_and_flags & !(KNOWN_FLAGS << 32) == 0
            && function.contains(&start)
            && (1..=function.end - start).contains(&length);
        // The store ends at the start, and may be of any length, so the byte before the start stands for it.
        is_sequence.then(|| Sequence { critical: start - 1..start + length, abort })
    };
    if memchr::memmem::find(code, &USUAL_SIGNATURE.to_le_bytes()).is_some() {
        let first = module.start.next_multiple_of(DESCRIPTOR_SIZE);
        return (first..module.end).step_by(DESCRIPTOR_SIZE as usize).filter_map(described_at).collect();
    }
    let taken = decoder(code, address).into_iter().filter_map(|instruction| address_taken(&instruction));
    taken.filter(|taken| taken.is_multiple_of(DESCRIPTOR_SIZE)).filter_map(described_at).collect()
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
