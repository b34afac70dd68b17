//! Checks automaton properties inside running programs. `docs/architecture.md` explains how the modules fit together.

pub mod engine;
pub mod gdb;
pub mod lang;
pub mod probe;
pub mod process;
pub mod report;
pub mod stock;
pub mod symbols;
pub mod trace;
