//! Decides questions about the language's expressions, for all inputs at once. This is a small SMT solver for bounded
//! integers: it simplifies at the word level, and then *bit-blasts* what is left for a SAT solver.
//!
//! | Modules | Job | Technique |
//! | --- | --- | --- |
//! | `translate`, `quantifier` | Run an expression on symbolic integers, and note where it is undefined | Symbolic execution, loop unrolling |
//! | `polynomial`, `operator`, `aggregate` | Simplify arithmetic | Polynomial normal form, interval analysis |
//! | `relation`, `extremum` | Turn comparisons into conditions | Normalised inequalities, SAT sweeping, case splitting |
//! | `word` | Turn integers into gates | Bit-blasting |
//! | `circuit` | Hold the gates | Structural hashing, constant folding |
//! | `sat` | Decide a gate with batsat | Tseitin encoding, CDCL |
//! | `table` | Decide a gate that has few inputs | Exhaustive bit-parallel simulation |
//! | `budget` | Limit time and memory | |
//!
//! Nothing here branches on an unknown. A condition is a [`Bit`] of the circuit, and a value is an [`Integer`].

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
pub use translate::{Evaluation, Failure, Sequence, Stop, Translation, Translator, Value, World};
