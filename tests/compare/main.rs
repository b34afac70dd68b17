//! `monitor compare`, and the solver beneath it.

mod agreement;
mod command;
mod naive;
mod pairs;
#[expect(dead_code, reason = "the agent's tests use the rest")]
#[path = "../agent/support.rs"]
mod support;
