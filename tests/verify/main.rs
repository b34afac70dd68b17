//! `monitor compose` and `monitor verify`.

mod command;
#[path = "../../bench/verify/families.rs"]
mod families;
mod known;
mod naive;
mod random;
