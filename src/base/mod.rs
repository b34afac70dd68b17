//! What every layer shares: source text, diagnostics, values and the model of a report.

pub mod diagnostic;
pub mod input;
pub mod interval;
pub mod report;
pub mod source;
pub mod text;
pub mod value;

/// Numbers distinct values in the order of their arrival.
pub type Interner<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;
