//! Labelled transition systems: building, exploring, reducing, reading and drawing them. Nothing here knows what a
//! label means.
//!
//! - `lts` is the representation. `builder` builds one edge by edge, and `draft` from states that already have numbers.
//! - `operations` relabels automata, compares their traces and finds paths in them.
//! - `explore` builds an automaton from a successor function, and `search` finds paths and reachable states.
//! - `product` runs automata in parallel, within a `budget` of memory.
//! - `reduce` determinises and minimises.
//! - `format` reads and writes `.aut` and DOT, and draws SVG.

mod budget;
mod builder;
mod draft;
mod explore;
mod format;
mod lts;
mod operations;
mod product;
mod reduce;
mod search;

pub use budget::{Budget, OutOfMemory, working_bytes};
pub use builder::Builder;
pub use explore::{Explored, Successors, TooLarge, explore, explore_all};
pub use format::{aut, diagram, dot, svg};
pub use lts::{Action, Edge, Label, Lts, State};
pub use product::{Operand, Path, Product};
pub use reduce::{Equivalence, Quotient};
pub use search::{Search, mark_reachable};
