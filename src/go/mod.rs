//! Go programs: the protocol that their source describes, and whether a run keeps to it.

pub mod choreography;
pub mod model;
pub mod runtime;
pub mod source;
pub mod steps;
