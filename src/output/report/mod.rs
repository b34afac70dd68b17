//! The findings of a run, on the terminal, as JSON and as HTML.
//!
//! `layout`, `go`, `summary` and `cost` word a report as text on a `page`, with the help of `history`, `stack`, `source`
//! and `values`. `frames` says which frames are the program's own. `terminal` writes a page to stderr, above any
//! `progress` bar. `json` and `html` make the files, and `read` reads the JSON back.

mod cost;
mod frames;
mod go;
mod history;
mod html;
mod json;
mod junit;
mod layout;
mod page;
mod progress;
mod read;
mod sarif;
mod source;
mod stack;
mod summary;
mod terminal;
mod values;

pub use history::render_moves;
pub use junit::junit;
pub use progress::{Activity, Progress};
pub use sarif::sarif;
pub use terminal::{
    Terminal, allows_colour, be_quiet, emit, is_quiet, message_stream, note, remark, show_crash, show_diagnostic,
    show_error, show_summary, stdout_wants_colour,
};
pub use values::{assignments, list};
