//! What every layer shares: addresses, source text, diagnostics, values and the model of a report.

pub mod address;
pub mod diagnostic;
pub mod frames;
pub mod input;
pub mod interval;
pub mod report;
pub mod source;
pub mod text;
pub mod value;

/// A set that numbers its values from 0, in the order in which they were first inserted.
pub type Interner<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;
