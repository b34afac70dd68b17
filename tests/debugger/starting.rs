//! `--debug`, a GDB that starts `monitor` itself, and LLDB.

use harness::properties::LIMIT;
use harness::{Running, VIOLATED, batch_gdb, monitor_path};

use crate::for_each_engine;

#[test]
fn stepping_through_probes_from_the_start_counts_each_event_once() {
    for flags in ["-O0", "-O2", "-O2 -static"] {
        for_each_engine("bank", flags, LIMIT, |case| {
            let commands = ["monitor status", "tbreak teller", "continue", "tbreak *withdraw", "continue", "stepi 12"];
            let gdb = batch_gdb(&[&commands[..], &["monitor status", "continue", "continue", "continue"]].concat());
            case.start(&["--debug", "--gdb", &gdb, "--", "./program", "threads"])
                .wait()
                .shows(&["rule: satisfied, 0 events", "Temporary breakpoint 2,", "violated", "balance -160"])
                .has_status(VIOLATED);
            assert_eq!(case.folder.events(), 5);
        });
    }
}

#[test]
fn gdb_starts_the_monitor_through_a_pipe() {
    for_each_engine("bank", "-O0", LIMIT, |case| {
        let monitor = monitor_path();
        let target = format!(
            "target remote | {monitor} --prop rule.prop --engine {} --debug --listen - -- ./program",
            case.engine
        );
        let gdb = batch_gdb(&[
            "set sysroot /",
            &target,
            "break begin",
            "continue",
            "continue",
            "bt",
            "monitor status",
            "continue",
        ]);
        Running::start_merged(case.command("sh").args(["-c", &gdb])).wait().shows(&[
            "Breakpoint 1, begin",
            "#0  withdraw (amount=500)",
            "rule: violated, 1 events",
            "exited with code 03",
        ]);
    });
}

#[test]
fn an_attached_program_is_handed_over_at_once() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        let mut program = Running::start_merged(case.command("./program").arg("serve"));
        program.expect("listening");
        let gdb = batch_gdb(&["bt", "echo ready\\n", "continue", "detach"]);
        let mut monitor = case.start(&["--debug", "--gdb", &gdb, "--pid", &program.pid().to_string()]);
        monitor.expect("main (").expect("ready\n");
        program.send("200\n");
        monitor.wait().shows(&["violated"]).has_status(VIOLATED);
        program.expect("left 800").send("0\n");
        program.wait().has_status(3);
    });
}

#[test]
fn debug_needs_a_debugger() {
    for_each_engine("bank", "-O0", LIMIT, |case| {
        case.start(&["--debug", "--on-violation", "stop", "--", "./program"])
            .wait()
            .shows(&["--debug needs"])
            .has_status(125);
    });
}

#[test]
fn lldb_prints_a_backtrace() {
    for_each_engine("bank", "-O0", LIMIT, |case| {
        let mut monitor = case.start(&["--listen", "127.0.0.1:0", "--", "./program", "threads"]);
        let connect = format!("gdb-remote {}", monitor.expect("target remote ").until("\n"));
        let commands = [&connect, "bt", "process plugin packet monitor status", "continue"];
        let options = commands.iter().flat_map(|command| ["-o", command]);
        // To LLDB a later violation is a crash, after which it runs only the commands given with `-k`.
        let options = options.chain(["-k", "bt", "-k", "kill", "-k", "quit"]);
        Running::start_merged(case.command("lldb").args(["--no-lldbinit", "--batch", "program"]).args(options))
            .wait()
            .shows(&[
                "(lldb) bt",
                "withdraw(amount=500)",
                "teller(",
                "rule: violated",
                "(lldb) bt",
                "withdraw(amount=600)",
            ])
            .shows(&["(lldb) kill", "status = 9"])
            .lacks("unexpected");
        monitor.wait().has_status(VIOLATED);
    });
}
