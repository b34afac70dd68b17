//! The findings of a run, on the terminal and as JSON.

mod go;
mod json;
mod layout;
mod model;
mod page;
mod terminal;
mod value;

pub use go::{Channel, GoFinding, Goroutine, Holder, own_frames};
pub use model::*;
pub use terminal::{note, show_crash, show_diagnostic, show_error, show_summary, show_violation};
pub use value::printable;
