//! Facts of Linux on x86-64 that modules share without knowing each other.

/// The bytes below the stack pointer that a function may use without moving it.
pub const RED_ZONE: u64 = 128;
pub const PAGE_SIZE: u64 = 4096;
