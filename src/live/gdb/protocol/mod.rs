//! The connection to a debugger, and the low level of the remote serial protocol.
//!
//! - `listener` waits for the debugger to connect.
//! - `wire` buffers the bytes in both directions.
//! - `packet` cuts the debugger's bytes into packets, and parses those that `gdbstub` cannot be left to answer.
//! - `signals` translates signal numbers.

mod listener;
pub mod packet;
pub mod signals;
mod wire;

pub use listener::Listener;
pub use wire::{MAX_PACKET, Wire, hex};
