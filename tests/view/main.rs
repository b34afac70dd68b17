//! What people look at: graphs, the HTML page, and the live view.

mod graph;
mod live;
mod page;
#[path = "../support/session.rs"]
mod support;
mod terminal;

use std::path::Path;

use support::{Case, Ended, MONITOR, Running};

/// The program of `fixtures/doors.c`, with its property as `rule.prop`.
fn doors() -> Case {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/view/fixtures/doors.c");
    Case::build(&source, "-O1", include_str!("fixtures/doors.prop"))
}

/// Runs a line of shell in the case's directory, where `monitor` is the one under test.
fn shell(case: &Case, line: &str) -> Ended {
    Running::start(case.command("sh").args(["-ec", &format!("monitor() {{ '{MONITOR}' \"$@\"; }}; {line}")])).end()
}
