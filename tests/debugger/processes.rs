//! Children, `exec` and attached processes, while a debugger is there.

use harness::properties::LIMIT;
use harness::{DebugCase, Running, VIOLATED, batch_gdb};
use nix::sys::signal::Signal;

use crate::for_each_engine;

#[test]
fn children_are_checked_and_meet_none_of_the_debuggers_breakpoints() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        let commands =
            ["break withdraw", "break _exit", "break done", "watch spare[0]", "continue", "delete", "continue"];
        case.debug("children", &commands).shows(&[
            "forked 0xb00",
            "vforked 0xc00",
            "system 0xd00",
            "Breakpoint 3, done",
            "exited with code 03",
        ]);
        assert_eq!(case.folder.events(), 3);
    });
}

#[test]
fn next_steps_over_forks() {
    for_each_engine("bank", "-O0", LIMIT, |case| {
        case.debug("children", &["break children", "continue", "next 7", "continue"]).shows(&[
            "forked 0xb00",
            "vforked 0xc00",
            "system 0xd00",
            "exited with code 03",
        ]);
        assert_eq!(case.folder.events(), 3);
    });
}

#[test]
fn the_debugger_and_the_checks_follow_exec() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        // GDB 18 finds thread-local variables by itself, and after an `exec` only if the loader is where it was.
        let gdb = batch_gdb(&["break begin", "continue", "continue", "print desk", "continue"]);
        case.start(&["--gdb", &gdb, "--", "setarch", "-R", "./program", "exec"])
            .wait()
            .shows(&["is executing new program", "Breakpoint 1, begin", "overdrawn", "$1 = 1", "exited with code 03"])
            .has_status(VIOLATED);
        assert_eq!(case.folder.events(), 2);
    });
}

/// A program that withdraws what it reads, and `monitor` attached to it at a violation.
fn attached(case: &DebugCase, commands: &[&str]) -> (Running, Running) {
    let mut program = Running::start_merged(case.command("./program").arg("serve"));
    program.expect("listening");
    let mut monitor = case.start(&["--gdb", &batch_gdb(commands), "--pid", &program.pid().to_string()]);
    monitor.expect("attached");
    program.send("500\n");
    (program, monitor)
}

#[test]
fn quitting_lets_an_attached_process_go_on() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        let (mut program, monitor) = attached(case, &["bt", "break withdraw"]);
        monitor.wait().shows(&["#0  withdraw", "500", "detached]"]).has_status(VIOLATED);
        program.send("1 0\n");
        program.wait().shows(&["left 500", "left 499"]).has_status(3);
    });
}

#[test]
fn an_attached_process_can_be_interrupted_and_killed() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        let (mut program, monitor) = attached(case, &["continue", "bt", "kill"]);
        program.expect("left 500");
        monitor.signal(Signal::SIGINT);
        monitor.wait().shows(&["SIGINT", "main", "killed]"]).has_status(VIOLATED);
        program.wait().lacks("balance");
    });
}

#[test]
fn a_process_outlives_a_monitor_that_is_killed_while_it_is_debugged() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        let (mut program, monitor) = attached(case, &["break done", "watch spare[0]", "continue"]);
        program.expect("left 500");
        monitor.signal(Signal::SIGKILL);
        monitor.wait();
        program.send("1 0\n");
        program.wait().shows(&["left 499", "balance 499"]).has_status(3);
    });
}
