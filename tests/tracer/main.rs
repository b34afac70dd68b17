//! The `monitor` command around real processes: launching, attaching, detaching, and refusing.

mod attach;
mod bad_input;
mod example;
mod hardened;
mod launch;
mod probes;
mod stats;
