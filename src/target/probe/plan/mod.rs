//! Decides which instructions of a body are moved into trampolines, and which kind of probe leads to each.
//!
//! - `requirements` works out what the hooks require of each instruction.
//! - `planner` chooses windows that hold those instructions.
//! - `window` is the result.

mod planner;
mod requirements;
mod window;

pub use planner::{Jumps, NO_ROOM, windows};
pub use requirements::{Requirement, Requirements, requirements};
pub use window::{Moved, OffsetByte, Pun, Window, linked_groups};
