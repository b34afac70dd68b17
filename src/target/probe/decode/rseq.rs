//! Finds the restartable sequences in a function, which must run at their own addresses.
//!
//! The kernel restarts a sequence only if it finds the pc inside the range that the sequence's descriptor gives. An
//! instruction that had been moved to a trampoline would run unprotected. No table lists the descriptors, but a
//! function mostly takes the address of one in order to tell the kernel of it. A function that is handed the address
//! still has the usual signature before its abort handler, and in that case the whole module is searched.

use std::ops::Range;

use iced_x86::{Instruction, Mnemonic, OpKind};

use super::decoder;
use crate::base::address::Address;

/// The size and the alignment of a `struct rseq_cs`, which describes one restartable sequence to the kernel:
///
/// ```text
/// | flags << 32 | version | start of the sequence | its length | address of the abort handler |
/// ```
const DESCRIPTOR_SIZE: u64 = 32;
/// The bits that Linux defines in the `flags` field of a `struct rseq_cs`.
const KNOWN_FLAGS: u64 = 7;
/// The length of the signature that the kernel expects just before the abort handler of a restartable sequence. See
/// `rseq(2)`.
pub(super) const SIGNATURE_LENGTH: u64 = 4;

/// The `RSEQ_SIG` that the C libraries register with `rseq(2)`, and that therefore stands before each abort handler.
const USUAL_SIGNATURE: u32 = 0x5305_3053;

/// A run of instructions that the kernel aborts if it preempts or signals the thread in them. See `rseq(2)`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RestartableSequence {
    /// The addresses from the store that points the kernel to the `struct rseq_cs`, up to the end of the sequence. The
    /// store counts, because if the thread were preempted between it and the start of the sequence, the kernel would
    /// clear that pointer.
    pub critical: Range<Address>,
    /// The address to which the kernel sends a thread that it has interrupted in the sequence.
    pub abort: Address,
}

/// Finds the restartable sequences of `rseq(2)` in the function `code` at `address`. `module` is the address range of
/// the function's executable or library, and `read` gives the four words at an address in that range, after relocation.
pub fn restartable_sequences(
    address: Address,
    code: &[u8],
    module: Range<Address>,
    read: impl Fn(Address) -> Option<[u64; 4]>,
) -> Vec<RestartableSequence> {
    let function = address..address + code.len() as u64;
    let described_at = |descriptor: Address| {
        let [version_and_flags, start, length, abort] = read(descriptor)?;
        let start = Address::new(start);
        let is_sequence = version_and_flags & !(KNOWN_FLAGS << 32) == 0
            && function.contains(&start)
            && (1..=function.end - start).contains(&length);
        // The range that must not be relocated also covers the store that points the kernel to the `struct rseq_cs`,
        // which ends where the restartable sequence starts. That instruction's length is unknown, so the range takes in
        // just its last byte.
        is_sequence.then(|| RestartableSequence { critical: start - 1..start + length, abort: Address::new(abort) })
    };
    if memchr::memmem::find(code, &USUAL_SIGNATURE.to_le_bytes()).is_some() {
        let first = module.start.align_up(DESCRIPTOR_SIZE);
        return Address::every(DESCRIPTOR_SIZE, first..module.end).filter_map(described_at).collect();
    }
    let taken = decoder(code, address).into_iter().filter_map(|instruction| address_taken(&instruction));
    taken.filter(|taken| taken.is_multiple_of(DESCRIPTOR_SIZE)).map(Address::new).filter_map(described_at).collect()
}

/// The constant address that an instruction may be loading, with `lea` or `mov`.
fn address_taken(instruction: &Instruction) -> Option<u64> {
    match (instruction.mnemonic(), instruction.op1_kind()) {
        (Mnemonic::Lea, _) if instruction.is_ip_rel_memory_operand() => Some(instruction.ip_rel_memory_address()),
        (Mnemonic::Mov, OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64) => {
            Some(instruction.immediate(1))
        }
        _ => None,
    }
}
