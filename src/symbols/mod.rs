//! ELF and DWARF: sites, value locations, types and unwinding.

mod model;

pub use model::*;
