//! The `monitor` command around real processes: launching, attaching, detaching, and refusing.

mod abort;
mod attach;
mod bad_input;
mod example;
mod hardened;
mod launch;
mod missing_events;
mod pid_in_paths;
mod probes;
mod services;
mod static_probes;
mod stats;
mod system_calls;
