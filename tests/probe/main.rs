//! Patches real code in the test's own process, and runs it.

mod changes;
mod code;
mod inspect;
mod moving;
mod planning;
mod process;
mod state;
mod stepping;
mod stub;
