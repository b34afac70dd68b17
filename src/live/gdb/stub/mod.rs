//! The *stub*, as GDB calls the target's end of the remote protocol.
//!
//! - `server` is the loop that feeds packets to the `gdbstub` crate, and answers the few that it cannot.
//! - `target` implements `gdbstub`'s traits for threads, memory and breakpoints.
//! - `files` implements those for the program's files.
//! - `registers` implements those for the registers.
//! - `tls` finds thread-local variables.

mod files;
mod registers;
mod server;
mod target;
mod tls;

pub use files::shares_our_files;
pub use server::{Server, SessionEnding, ending_signals};
