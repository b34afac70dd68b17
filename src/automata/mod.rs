//! Labelled transition systems: building, exploring, reducing, reading and drawing them. Nothing here knows what a
//! label means.

pub mod aut;
mod bisimulation;
mod budget;
mod determinise;
pub mod diagram;
pub mod dot;
mod draft;
mod explore;
mod lts;
mod minimise;
mod partition;
mod product;
pub mod svg;
mod tuples;

pub use bisimulation::{Equivalence, Quotient};
pub use budget::{Budget, OutOfMemory, working_bytes};
pub use explore::{Explored, Successors, TooLarge, explore};
pub use lts::{Action, Builder, Edge, Label, Lts, State};
pub use product::{Operand, Path, Product};
pub use tuples::Tuples;
