//! Go programs: the protocol that their source describes, and whether a run keeps to it.
//!
//! - `source` analyses a module's source, and `model` is what it finds: for each kind of goroutine, a *local view*,
//!   which is an automaton of the channel operations that it may perform.
//! - `choreography` composes the views into one automaton for the program, or reads such an automaton from a file.
//! - `channel` holds the rules of Go's channels, for all of the above that run a program abstractly.
//! - `runtime` reads a Go binary and the memory of a running one, and `steps` generates the code that follows it.

mod channel;
pub mod choreography;
pub mod model;
mod names;
pub mod runtime;
pub mod source;
pub mod steps;
