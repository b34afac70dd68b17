//! What people look at: graphs, the HTML page, and the live view.

mod graph;
mod live;
mod page;
mod terminal;

use harness::{DebugCase, Ended, Running};

/// The program of `fixtures/doors.c`, with its property as `rule.prop`.
fn doors() -> DebugCase {
    DebugCase::build("tests/view/fixtures/doors.c", "-O1", include_str!("fixtures/doors.prop"))
}

/// Runs a line of shell in the case's directory, where `monitor` is the one under test.
fn shell(case: &DebugCase, line: &str) -> Ended {
    Running::start_merged(case.command("sh").args(["-ec", &case.folder.with_monitor_defined(line)])).wait()
}
