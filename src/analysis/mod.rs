//! Questions that are answered without running a program.
//!
//! `lint` finds mistakes in properties, and `compare` tells two specs apart. Both put their questions to `solver`.
//! `verify` checks networks of automata, and `model` turns components with variables into such a network.

pub mod compare;
pub mod lint;
pub mod model;
pub mod solver;
pub mod verify;
