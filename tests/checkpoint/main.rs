//! Checkpoints and core files, with a real GDB.

mod core_file;
mod restoring;
mod traces;
mod verdicts;

use harness::{DebugCase, Ended, Running, batch_gdb};

/// A property that is violated at once, so that the debugger opens before a scenario begins.
const START: &str = "state before accepting { transition { event start() success started } }
state started non-accepting";

fn build(flags: &str, property: &str) -> DebugCase {
    let case = DebugCase::build("tests/checkpoint/fixtures/bank.c", flags, property);
    case.folder.write("start.prop", START);
    case
}

fn for_each_engine(property: &str, test: impl Fn(&DebugCase)) {
    build("-O0", property).for_each_engine(test);
}

/// Starts a scenario, takes checkpoint 1 at a breakpoint on `mark`, and has GDB go on with these commands.
fn start_at_mark(case: &DebugCase, scenario: &str, commands: &[&str]) -> Running {
    let gdb = batch_gdb(&[&["break mark", "continue", "monitor checkpoint"], commands].concat());
    case.start(&["--prop", "start.prop", "--gdb", &gdb, "--", "./program", scenario])
}

fn from_mark(case: &DebugCase, scenario: &str, commands: &[&str]) -> Ended {
    start_at_mark(case, scenario, commands).wait()
}
