//! The `monitor` binary with a real GDB, a real terminal, signals and watchpoints, under both engines.

mod commands;
mod modes;
mod opening;
mod processes;
mod properties;
mod signals;
mod starting;
mod steering;
#[path = "../support/session.rs"]
mod support;
mod terminal;
mod watchpoints;
