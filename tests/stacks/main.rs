//! The stacks in a history, the former lives of keys, and the grouping and suppression of violations, in live runs.

mod agreement;
mod groups;
mod history;

use serde_json::Value;

/// A property whose instances stay pending from `ticket_open` to `ticket_close`.
const TICKETS: &str = "slice on ticket
state unused { transition { after event ticket_open(ret as ticket) success open } }
state open non-accepting { transition { event ticket_close(ticket) success closed } }
state closed final";

/// The functions of a list of `frames` in a report, with `?` for each that has no name.
fn functions(frames: &Value) -> Vec<&str> {
    frames.as_array().unwrap().iter().map(|frame| frame["function"].as_str().unwrap_or("?")).collect()
}

/// The moves in the history of a `violation`.
fn moves(violation: &Value) -> &[Value] {
    violation["history"].as_array().unwrap()
}
