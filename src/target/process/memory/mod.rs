//! A process's address space.
//!
//! - `access` reads and writes memory.
//! - `maps` lists the mappings, and opens the files behind them.
//! - `pages` finds the pages that the process has written to.
//! - `loader` reads the dynamic loader's list of objects.

mod access;
pub mod loader;
mod maps;
pub mod pages;

pub use access::{Memory, store};
pub use maps::{Mapping, maps, open_executable};
