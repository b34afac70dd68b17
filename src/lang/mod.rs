//! The property language: grammar, syntax tree and diagnostics.

pub mod ast;
