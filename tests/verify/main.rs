//! `monitor compose` and `monitor verify`.

mod command;
#[path = "../../bench/experiments/families.rs"]
mod families;
mod known;
mod naive;
mod random;
