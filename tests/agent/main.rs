//! The `monitor` command around real processes: launching, attaching, letting go, and refusing.

mod attach;
mod bad_input;
mod example;
mod hardened;
mod launch;
mod probes;
mod stats;
#[path = "../support/workshop.rs"]
mod support;
#[path = "../support/tracee.rs"]
mod tracee;
