//! The findings of a run, on the terminal, as JSON and as HTML.
//!
//! `layout`, `go` and `cost` word a report as text on a `page`, and `terminal` writes that to stderr, above any
//! `progress` bar. `json` and `html` make the files, and `read` reads the JSON back.

mod cost;
mod frames;
mod go;
mod html;
mod json;
mod junit;
mod layout;
mod page;
mod progress;
mod read;
mod sarif;
mod terminal;

pub use layout::{assignments, list, render_moves};
pub use progress::{Activity, Progress};
pub use terminal::{
    Terminal, allows_colour, be_quiet, emit, is_quiet, message_stream, note, remark, show_crash, show_diagnostic,
    show_error, show_summary, stdout_wants_colour,
};
