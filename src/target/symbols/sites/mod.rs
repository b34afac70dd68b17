//! x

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
mod short_names;
mod variants;

pub use entry::entry_site;
pub use function::find_function;
pub use line::find_line;
