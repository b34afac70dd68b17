//! Labelled transition systems: building, exploring, reducing, reading and drawing them. Nothing here knows what a
//! label means.

mod determinise;
pub mod diagram;
pub mod dot;
mod explore;
mod lts;
mod minimise;
mod partition;
pub mod svg;

pub use explore::{Explored, Successors, TooLarge, explore};
pub use lts::{Action, Builder, Edge, Label, Lts, State};

/// Numbers distinct values in the order of their arrival.
pub type Interner<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;
