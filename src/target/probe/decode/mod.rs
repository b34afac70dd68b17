//! Decodes machine code, and answers questions about it. Nothing here changes the target.
//!
//! - `flow` classifies one instruction by where it sends control.
//! - `listing` is a decoded body, with the facts that planning needs.
//! - `queries` has the questions that other modules ask about code.
//! - `rseq` finds the restartable sequences in a function.

mod flow;
mod listing;
mod queries;
mod rseq;

use iced_x86::{Decoder, DecoderOptions};

pub use flow::{FlowKind, destination};
pub use listing::{Listing, LiveState};
#[cfg(feature = "internals")]
pub use queries::{Exits, with_dead_flags};
pub use queries::{MemoryAccess, access_before, branches, enters_kernel, exits, instruction_length, registers_written};
pub use rseq::{RestartableSequence, restartable_sequences};

use crate::base::address::Address;

/// A decoder for 64-bit code whose first byte is at `address`.
pub fn decoder(bytes: &[u8], address: Address) -> Decoder<'_> {
    Decoder::with_ip(64, bytes, address.get(), DecoderOptions::NONE)
}

/// The addresses of a decoded instruction, which iced-x86 gives as plain numbers.
pub trait InstructionAddresses {
    fn start(&self) -> Address;
    /// The address of the instruction that follows.
    fn end(&self) -> Address;
    /// The address that a direct call or jump leads to.
    fn branch_target(&self) -> Address;
}

impl InstructionAddresses for iced_x86::Instruction {
    fn start(&self) -> Address {
        Address::new(self.ip())
    }

    fn end(&self) -> Address {
        Address::new(self.next_ip())
    }

    fn branch_target(&self) -> Address {
        Address::new(self.near_branch64())
    }
}
