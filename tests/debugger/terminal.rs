//! `monitor` and GDB at a real terminal, under a shell with job control.

use harness::properties::LIMIT;
use harness::{DebugCase, Running, monitor_path, until};
use propmon::internals::target::process::{Pid, proc};

use crate::for_each_engine;

const SIZE: (u16, u16) = (200, 160);
const PROMPT: &str = "ready> ";
const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

/// A shell at which `monitor` has been started on the case's program.
fn shell(case: &DebugCase, arguments: &str) -> Running {
    let mut bash = case.command("bash");
    bash.args(["--norc", "--noediting", "-i"]).env("PS1", PROMPT);
    let mut shell = Running::start_at_terminal(&mut bash, SIZE.0, SIZE.1);
    let options = format!("--prop rule.prop --report report.json --engine {}", case.engine);
    shell.expect(PROMPT).send(&format!("'{}' {options} -- ./program {arguments}\n", monitor_path()));
    shell
}

fn expect_status(shell: &mut Running, status: i32) {
    shell.expect(PROMPT).send("echo status $?.\n").expect("status $?.").expect("status ");
    assert_eq!(shell.until("."), status.to_string());
}

#[test]
fn the_example_stops_in_gdb_by_default() {
    let example = DebugCase::build("examples/prodcons.c", "-O2", include_str!("../../examples/queue.prop"));
    example.for_each_engine(|case| {
        let mut shell = shell(case, "");
        shell.expect("(gdb) ").send("bt\n").expect("(gdb) ").send("print jobs.count\n");
        shell.expect("(gdb) ").send("quit\n").expect("(y or n)").send("y\n");
        expect_status(&mut shell, 66);
        let mut terminal = vt100::Parser::new(SIZE.0.try_into().unwrap(), SIZE.1.try_into().unwrap(), 0);
        terminal.process(shell.transcript());
        let screen = terminal.screen().contents();
        for piece in ["underflow", "held > 0", "\n(gdb) bt\n#0  ", "queue_pop (", "consume (", "\n$1 = 0\n"] {
            assert!(screen.contains(piece), "no `{piece}` in:\n{screen}");
        }
    });
}

#[test]
fn the_program_and_gdb_take_turns_at_the_terminal() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        let mut shell = shell(case, "serve");
        shell.expect("listening").send("500\n").expect("(gdb) ").send("continue\n").expect("left 500");
        shell.send("1\n").expect("left 499").send(CTRL_C).expect("SIGINT").expect("(gdb) ");
        shell.send(CTRL_C).expect("Quit").expect("(gdb) ").send("continue\n").expect("Continuing");
        shell.send("1\n").expect("left 498");
        shell.send(CTRL_Z).expect("SIGTSTP").expect("(gdb) ").send("signal 0\n").expect("Continuing");
        shell.send("2 0\n").expect("balance 496").expect("exited with code 03").expect("(gdb) ").send("quit\n");
        expect_status(&mut shell, 66);
    });
}

#[test]
fn a_job_can_be_suspended_resumed_and_interrupted() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        let mut shell = shell(case, "serve");
        shell.expect("listening").send("1\n").expect("left 999");
        for left in ["left 998", "left 997"] {
            shell.send(CTRL_Z).expect("Stopped").expect(PROMPT).send("fg\n").expect("./program serve");
            shell.send("1\n").expect(left);
        }
        shell.send(CTRL_C);
        expect_status(&mut shell, 128 + libc::SIGINT);
        assert_eq!(case.folder.events(), 3);
    });
}

#[test]
fn a_background_job_waits_for_the_terminal_before_it_starts_gdb() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        let mut shell = shell(case, "once & wait $!; fg");
        shell.expect("overdrawn").expect("(gdb) ").send("continue\n").expect("balance 500");
        shell.expect("(gdb) ").send("quit\n");
        expect_status(&mut shell, 66);
    });
}

#[test]
fn a_detached_program_gets_the_terminal_and_its_job_control_back() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        let mut shell = shell(case, "serve");
        shell.expect("listening").send("500\n").expect("(gdb) ").send("continue\n").expect("left 500");
        let pid = shell.send(CTRL_C).expect("(gdb) ").send("detach\n").expect("(process ").until(") detached");
        shell.expect("(gdb) ").send("quit\n1\n").expect("left 499").send(CTRL_Z).expect("Stopped").expect(PROMPT);
        // The shell does not wait for the program to stop, and until it has, the program would read the next line.
        until("the stop", || proc::status(Pid::from_raw(pid.parse().unwrap())).unwrap().state == 'T');
        shell.send("fg\n");
        shell.expect("./program serve").send("0\n").expect("balance 499");
        expect_status(&mut shell, 66);
    });
}
