//! The facts about x86-64 and about Linux on it.
//!
//! - `register` numbers the registers as DWARF does, and says which of them a calling convention uses.

pub mod register;

pub use register::Register;

/// The number of bytes below the stack pointer that a function may use without moving the stack pointer.
pub const RED_ZONE: u64 = 128;
pub const PAGE_SIZE: u64 = 4096;
