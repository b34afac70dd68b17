//! Questions that are answered without running a program: `lint`, `compare` and `verify`.

pub mod compare;
pub mod lint;
pub mod model;
pub mod solver;
pub mod verify;
