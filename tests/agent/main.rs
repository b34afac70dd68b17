//! The `monitor` command around real processes: launching, attaching, letting go, and refusing.

mod attach;
mod bad_input;
mod example;
mod launch;
mod probes;
mod stats;
#[expect(dead_code, reason = "other tests use the rest")]
mod support;
