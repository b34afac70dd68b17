//! Writes trampolines and patches into the target, and removes the patches again.
//!
//! - `patcher` has the [`Patcher`], which keeps the patches of one address space, and answers questions about them.
//! - `update` brings one body's patches in line with its hooks.
//! - `install` writes trampolines to the target.
//! - `arena` finds memory for them, at the addresses that `constraint` allows.
//! - `rewrite` changes code that other threads may be running.

mod arena;
mod constraint;
mod install;
mod patcher;
mod rewrite;
mod update;

pub use patcher::Patcher;
