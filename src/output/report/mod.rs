//! The findings of a run, on the terminal, as JSON and as HTML.

mod cost;
mod go;
mod html;
mod json;
mod layout;
mod page;
mod progress;
mod terminal;

pub use layout::{assignments, list, render_moves, shorten};
pub use progress::{Activity, Progress};
pub use terminal::{
    Terminal, allows_colour, be_quiet, emit, is_quiet, note, remark, show_crash, show_diagnostic, show_error,
    show_summary, show_violation, stdout_wants_colour,
};
