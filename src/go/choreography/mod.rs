//! One automaton for a whole program's conversation: composed from its local views, or written down as a contract.

mod contract;
mod enforce;
mod label;
mod project;

pub use contract::{Contract, Participant};
pub use label::{Exchange, Move};
