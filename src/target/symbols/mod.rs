//! ELF and DWARF: sites, value locations, types and unwinding.
//!
//! [`Module`] is the way in. Beneath it, `elf`, `table`, `cfi`, `go` and `dwarf` read the formats; `function`, `entry`,
//! `inlined`, `line` and `variables` turn what they say into sites and places.

mod abi;
mod cache;
mod cfi;
mod code;
mod dwarf;
mod elf;
mod entry;
mod expression;
mod extents;
mod flow;
mod folding;
mod function;
mod gaps;
mod go;
mod inlined;
mod line;
mod linkage;
mod loops;
mod lost_calls;
mod markers;
mod merged;
mod miscount;
mod model;
mod module;
mod names;
mod needed;
mod operation;
mod outline;
mod region;
mod retry;
mod separate;
mod short_names;
mod source;
mod stores;
mod table;
mod term;
mod unwind;
mod variables;
mod variants;

pub use cache::ModuleCache;
pub use go::GoFrame;
pub use model::*;
pub use module::Module;
pub use needed::Linked;
pub use unwind::unwind;
