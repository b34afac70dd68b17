//! Checks `symbols` against real compilers' output, by running it and reading the places that it gives.

mod build;
mod calls;
mod files;
mod stepper;
mod variables;
