//! Finds the sites of a function or a line, so that each source-level call, or each run of the line, passes exactly
//! one.
//!
//! Optimisers clone, split, inline, merge and drop code. Where no such sites exist, a site gets an *obstacle*, which
//! tells the user why the check cannot go on there.
//!
//! - `function` and `line` are the two searches. For the first, `coverage` decides which functions a name covers,
//!   and `wildcards` lists the names that a pattern stands for.
//! - `entry` describes a function's first instruction, `inlined` the start and end of an inlined copy, and `describe` fills in
//!   what DWARF says about either.
//! - `go` and `go_inlined` handle Go, and `variants` the several bodies of a C++ function.
//! - `folding`, `merged`, `lost_calls` and `retry` each recognise one way in which calls appear or disappear.
//! - `body` finds all the code in which a function's calls run, for a search of the stack.

mod body;
mod coverage;
mod describe;
mod entry;
mod folding;
mod function;
mod go;
mod go_inlined;
mod inlined;
mod line;
mod lost_calls;
mod merged;
mod retry;
mod variants;
mod wildcards;

pub use body::{FunctionBody, bottom_frames, call_before, function_body, tail_jumps_around};
pub use coverage::{Candidate, Meaning, candidates, find_function, meaning, overrides, share_parameter_names};
pub use coverage::{POLL_PARAMETERS, async_arguments, async_name};
pub use describe::bare_site;
pub use entry::entry_site;
pub use function::{is_own_copy, starts_calls};
pub use go::DICTIONARY;
pub use inlined::add_return_probes;
pub use line::find_line;
pub use variants::resumes_coroutine;
pub use wildcards::{NameFilter, RUNTIME_STUBS, Reach, matching_names};
