//! Checks `symbols` against real compilers' output, by running that and reading the locations that `symbols` gives.

mod build;
mod calls;
mod debuginfod;
mod files;
mod inlined_returns;
mod prologues;
mod stepper;
mod system_calls;
mod variables;
