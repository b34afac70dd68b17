//! One automaton for a whole program's conversation: composed from its local views, or written down as a contract.

mod compose;
mod contract;
mod deadlock;
mod enforce;
mod files;
mod label;
mod local;
mod product;
mod project;
mod view_file;

pub use compose::Choreography;
pub use contract::Contract;
pub use deadlock::{Deadlock, find_deadlock};
pub use files::write_files;
pub use label::{Exchange, Move};
pub use view_file::Views;
