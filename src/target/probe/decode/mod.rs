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

/// A decoder for 64-bit code whose first byte is at `address`.
pub fn decoder(bytes: &[u8], address: u64) -> Decoder<'_> {
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE)
}
