//! Makes automata smaller: `determinise` and `minimise` preserve traces, and `bisimulation` preserves the branching
//! structure too. `partition` is the data structure that the last two refine.

mod bisimulation;
mod determinise;
mod minimise;
mod partition;

pub use bisimulation::{Equivalence, Quotient};
