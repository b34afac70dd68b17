//! Decides questions about the language's expressions, for all inputs at once.
//!
//! `translate` and `quantifier` run an expression on symbolic integers, and note where it is undefined. `polynomial`,
//! `relation`, `operator`, `aggregate` and `extremum` simplify those integers, `word` and `circuit` turn what is left
//! into gates, and `sat` gives the gates to batsat, or to `table` if they have few inputs.

mod aggregate;
mod budget;
mod circuit;
mod extremum;
mod operator;
mod polynomial;
mod quantifier;
mod relation;
mod sat;
mod table;
mod translate;
mod word;

pub use budget::{Budget, Exhausted};
pub use circuit::Bit;
pub use operator::Hazard;
pub use polynomial::{Integer, Solver};
pub use sat::Model;
pub use translate::{Failure, Sequence, Stop, Translation, Translator, Value, World};
