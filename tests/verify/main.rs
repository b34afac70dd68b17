//! `monitor compose` and `monitor verify`.

mod command;
#[path = "../../bench/experiments/families.rs"]
mod families;
#[path = "../support/folder.rs"]
mod folder;
mod known;
mod naive;
mod random;
