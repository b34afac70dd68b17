//! Checkpoints and core files, with a real GDB.

mod core_file;
mod restoring;
#[path = "../support/session.rs"]
mod support;
mod traces;
mod verdicts;

use std::path::Path;

use support::{Case, Ended, Running};

/// Its violation brings the debugger before a scenario begins.
const START: &str = "state before accepting { transition { event start() success started } }
state started non-accepting";

fn build(flags: &str, property: &str) -> Case {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/checkpoint/fixtures/bank.c");
    let case = Case::build(&source, flags, property);
    std::fs::write(case.path("start.prop"), START).unwrap();
    case
}

fn for_each_engine(property: &str, test: impl Fn(&Case)) {
    let mut case = build("-O0", property);
    for engine in ["auto", "trap"] {
        println!("with --engine {engine}");
        case.engine = engine;
        test(&case);
    }
}

/// Starts a scenario, takes checkpoint 1 at a breakpoint on `mark`, and has GDB go on with these commands.
fn start_at_mark(case: &Case, scenario: &str, commands: &[&str]) -> Running {
    let gdb = Case::gdb(&[&["break mark", "continue", "monitor checkpoint"], commands].concat());
    case.start(&["--prop", "start.prop", "--gdb", &gdb, "--", "./program", scenario])
}

fn from_mark(case: &Case, scenario: &str, commands: &[&str]) -> Ended {
    start_at_mark(case, scenario, commands).end()
}
