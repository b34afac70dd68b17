//! The `monitor` binary with a real GDB, a real terminal, signals and watchpoints, under both engines.

mod commands;
mod modes;
mod opening;
mod processes;
mod properties;
mod signals;
mod starting;
mod steering;
mod terminal;
mod time;
mod watchpoints;

use harness::DebugCase;

/// Runs `test` once with each engine, on `fixtures/NAME.c` built with `flags`.
fn for_each_engine(name: &str, flags: &str, property: &str, test: impl Fn(&DebugCase)) {
    println!("with {flags}");
    DebugCase::build(&format!("tests/debugger/fixtures/{name}.c"), flags, property).for_each_engine(test);
}
