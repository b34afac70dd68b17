//! Finds the callers on a stack.
//!
//! - `prologue` derives frame rules from machine code, and `inferred` applies it to the code that no table describes.
//! - `walk` unwinds a stopped thread, and `table` compiles the tables by which generated code unwinds its own.

mod inferred;
mod prologue;
mod table;
mod walk;

pub(super) use inferred::{InferredRules, unwind_rules};
#[cfg(feature = "internals")]
pub use inferred::{Knowledge, infer_frame_rules};
pub(super) use table::CompiledBlocks;
pub use table::unwind_table;
pub use walk::{MOST_FRAMES, leads_to_thread_start, unwind};
