//! Checks automaton properties inside running programs. `docs/architecture.md` explains how the modules fit together.

mod abi;
pub mod agent;
pub mod automata;
pub mod bind;
pub mod cli;
pub mod compare;
pub mod engine;
pub mod gdb;
pub mod go;
pub mod graph;
pub mod input;
pub mod interval;
pub mod lang;
pub mod ledger;
pub mod lint;
pub mod model;
pub mod probe;
pub mod process;
pub mod replay;
pub mod report;
pub mod solver;
pub mod stock;
pub mod symbols;
pub mod trace;
pub mod verify;
pub mod view;
