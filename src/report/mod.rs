//! The findings of a run, on the terminal and as JSON.

mod model;

pub use model::*;
