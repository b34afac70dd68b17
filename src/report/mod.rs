//! The findings of a run, on the terminal and as JSON.

mod json;
mod layout;
mod model;
mod page;
mod terminal;
mod value;

pub use model::*;
pub use terminal::{note, show_crash, show_diagnostic, show_error, show_summary, show_violation};
pub use value::printable;
