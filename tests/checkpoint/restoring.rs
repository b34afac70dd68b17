//! After a restore, the program runs as it did after the checkpoint.

use harness::properties::LIMIT;
use harness::{DebugCase, Ended, Running, VIOLATED, batch_gdb, monitor_path};

use crate::{build, for_each_engine, from_mark};

const VIOLATION: &str = "property rule violated";
const RESTORED: &str = "checkpoint 1 restored";
const TWICE_BACK: [&str; 6] =
    ["continue", "monitor restore 1", "continue", "monitor restore 1", "continue", "continue"];

/// Runs `scenario` to its violation three times, with two restores between, and then to its end. The scenario's own
/// assertions must hold throughout.
fn goes_back_twice(case: &DebugCase, scenario: &str, balance: i32) {
    let end = format!("balance {balance}");
    from_mark(case, scenario, &TWICE_BACK)
        .shows(&[VIOLATION, RESTORED, VIOLATION, RESTORED, VIOLATION, &end, "exited normally"])
        .has_status(VIOLATED);
}

#[test]
fn the_list_says_where_each_checkpoint_was_taken() {
    for_each_engine(LIMIT, |case| {
        let commands = ["continue", "monitor checkpoint", "monitor restore 1", "monitor checkpoints", "kill"];
        let listed = ["\n1   after ", " in mark at bank.c:", "\n2   after ", " in withdraw at bank.c:"];
        from_mark(case, "plain", &commands).shows(&[&[RESTORED][..], &listed].concat());
        case.debug("plain", &["monitor checkpoints", "kill"]).shows(&["there is no checkpoint;"]);
    });
}

#[test]
fn gdb_shows_the_restored_program_and_meets_the_violation_again() {
    for_each_engine(LIMIT, |case| {
        let look = ["print balance", "print round", "backtrace", "monitor status"];
        let commands = [&["continue", "backtrace", "monitor restore 1"][..], &look, &TWICE_BACK].concat();
        let history = ["amount=10)", "amount=50)", "amount=100)", "amount=150)"];
        let ended = from_mark(case, "plain", &commands);
        ended.shows(&["checkpoint 1 taken", VIOLATION, RESTORED, "$1 = 990", "$2 = 7", "#0  mark (round=7)"]);
        ended.shows(&[&[RESTORED, "rule: satisfied", VIOLATION][..], &history, &["balance 697"]].concat());
        assert_eq!(
            ended.lacks("warning: Expression").has_status(VIOLATED).output.matches("Breakpoint 1, mark").count(),
            1
        );
        assert_eq!(case.folder.events(), 4);
    });
}

#[test]
fn checkpoints_are_restored_in_any_order() {
    for_each_engine(LIMIT, |case| {
        let commands = [
            ["break withdraw if amount == 100", "continue", "monitor checkpoint", "continue"],
            ["monitor restore 1", "print balance", "next", "print balance"],
            ["monitor restore 2", "print balance", "continue", "print amount"],
            ["monitor restore 3", "monitor restore", "monitor restore 1", "kill"],
        ];
        from_mark(case, "plain", commands.as_flattened())
            .shows(&["checkpoint 2 taken", "$1 = 990", "$2 = 997", "$3 = 947", VIOLATION, "$4 = 150"])
            .shows(&["only checkpoints 1 to 2", "give a checkpoint's number", "rule: violated"]);
    });
}

#[test]
fn other_commands_leave_the_selected_frame_alone() {
    let commands = ["continue", "monitor restore 1", "up", "monitor checkpoint", "echo now:", "frame"];
    from_mark(&build("-O0", LIMIT), "plain", &commands).shows(&["now:#1 "]);
}

/// GDB's commands from the first stop up to a restore, which is asked for in a thread that it ends.
const TO_RESTORE: [&str; 5] = ["break mark", "continue", "monitor checkpoint", "continue", "monitor restore 1"];

fn own_gdb(case: &DebugCase, commands: &[&[&str]]) -> Ended {
    Running::start_merged(case.command("sh").args(["-c", &batch_gdb(&commands.concat())])).wait()
}

fn through_pipe() -> String {
    format!("target remote | {} -p start.prop -p rule.prop --listen - -- ./program late", monitor_path())
}

#[test]
fn a_gdb_that_was_given_the_printed_lines_shows_the_restored_program() {
    let case = build("-O0", LIMIT);
    let mut monitor = case.start(&["-p", "start.prop", "--on-violation", "serve", "--", "./program", "late"]);
    let lines = [monitor.expect("type:\n").until("\n"), monitor.until("\n")];
    own_gdb(&case, &[&[&lines[0], &lines[1]], &TO_RESTORE, &["echo now:", "backtrace", "continue", "continue"]])
        .shows(&[RESTORED, "now:#0  mark (round=0)", "in late ()", "amount=500", "exited normally"])
        .lacks("old values");
    monitor.wait().has_status(VIOLATED);
}

#[test]
fn a_gdb_that_starts_the_monitor_gets_the_hook_from_gdbinit() {
    let case = build("-O0", LIMIT);
    case.folder.write("check.gdb", case.command(monitor_path()).arg("gdbinit").output().unwrap().stdout);
    let set_up = ["source check.gdb", &through_pipe()];
    own_gdb(&case, &[&set_up, &TO_RESTORE[..4], &["set language rust", "monitor restore 1", "echo now:", "backtrace"]])
        .shows(&[RESTORED, "now:#0  mark (round=0)"])
        .lacks("old values");
}

#[test]
fn a_gdb_without_the_hook_is_told_how_to_catch_up_and_cannot_write_old_registers() {
    let case = build("-O0", LIMIT);
    let connect = through_pipe().replace("late", "plain");
    let follow_advice = [
        "pipe monitor restore 1 | grep -o 'source .*' >advice",
        "set $rbx = 1",
        "source advice",
        "echo now:",
        "backtrace",
    ];
    own_gdb(&case, &[&[&connect], &TO_RESTORE, &follow_advice, &TWICE_BACK]).shows(&[
        "old values",
        "Could not write registers",
        "now:#0  mark (round=7)",
        "amount=150",
        "exited normally",
    ]);
}

#[test]
fn a_gdb_without_the_hook_cannot_spoil_the_restored_stack() {
    let case = build("-O0", LIMIT);
    let connect = through_pipe().replace("late", "plain");
    let stale = ["print mark(3)", "print mark(4)", "print plain()", "set var amount = 1", "set var watched = 41"];
    own_gdb(&case, &[&[&connect], &TO_RESTORE, &stale, &["continue", "print balance", "print watched", "continue"]])
        .shows(&["a write was refused", "Cannot access memory", "amount=150", "$1 = 847\n$2 = 41", "exited normally"]);
}

#[test]
fn mappings_the_heap_and_libraries_come_back() {
    for_each_engine(LIMIT, |case| goes_back_twice(case, "memory", 500));
}

#[test]
fn descriptors_the_directory_and_signal_actions_come_back() {
    goes_back_twice(&build("-O0", LIMIT), "files", 500);
}

#[test]
fn threads_that_ended_come_back_and_later_ones_go() {
    for_each_engine(LIMIT, |case| {
        goes_back_twice(case, "threads", 894);
        let commands =
            ["continue", "monitor restore 1", "thread apply all -q print own", "print $_inferior_thread_count"];
        from_mark(case, "threads", &commands).shows(&[RESTORED, "$5 = 4"]).shows(&[RESTORED, " = 2\n"]);
    });
}

#[test]
fn a_violation_in_a_thread_that_the_restore_ends_is_met_again() {
    let commands = ["continue", "monitor restore 1", "backtrace 1", "continue", "backtrace 1", "continue"];
    from_mark(&build("-O0", LIMIT), "late", &commands).shows(&[RESTORED, "#0  mark", "#0  withdraw", "balance 500"]);
}

#[test]
fn a_crash_can_be_undone() {
    for_each_engine(LIMIT, |case| {
        let commands = ["continue", "monitor restore 1", "print balance", "continue", "print balance"];
        from_mark(case, "crash", &commands).shows(&["SIGSEGV", RESTORED, "$1 = 1000", "SIGSEGV", "$2 = 995"]);
    });
}

#[test]
fn what_is_pending_at_exit_can_be_undone() {
    let property = "slice on id
        state idle accepting { transition { event begin(id) success busy } }
        state busy non-accepting { transition { event finish(id) success done } }
        state done final";
    for_each_engine(property, |case| {
        let ended = from_mark(case, "pending", &TWICE_BACK);
        ended.shows(&[VIOLATION, RESTORED, VIOLATION, RESTORED, VIOLATION, "exited normally"]);
        assert_eq!(ended.output.matches(VIOLATION).count(), 3);
    });
}

#[test]
fn a_watched_variable_has_its_old_value_again() {
    let property = "state still accepting { transition { event write watched(old, new) { return old == 0 && new == 1 }
        success moved failure still } }
        state moved non-accepting";
    for_each_engine(property, |case| goes_back_twice(case, "plain", 697));
}

#[test]
fn a_property_that_was_loaded_since_stays_and_one_disabled_since_is_back() {
    let case = build("-O0", LIMIT);
    case.folder.write("late.prop", "state on { transition { event withdraw() success on } }");
    let commands = ["monitor load late.prop", "continue", "monitor disable rule", "monitor restore 1", "continue"];
    from_mark(&case, "plain", &[&commands[..], &["continue"]].concat()).shows(&[
        VIOLATION,
        RESTORED,
        VIOLATION,
        "late: satisfied (3 events)",
    ]);
}

#[test]
fn a_checkpoint_from_before_the_loader_ran_starts_the_program_again() {
    for_each_engine(LIMIT, |case| {
        let gdb = batch_gdb(&[&["monitor checkpoint"][..], &TWICE_BACK].concat());
        let ended = case.start(&["--debug", "--gdb", &gdb, "--", "./program", "threads"]).wait();
        ended.shows(&[VIOLATION, RESTORED, VIOLATION, RESTORED, VIOLATION, "balance 894", "exited normally"]);
    });
}

#[test]
fn busy_threads_lose_no_event_and_a_sleeper_sleeps_on() {
    for_each_engine(LIMIT, |case| {
        goes_back_twice(case, "busy", 1000 - 4 * 300 - 500);
        assert_eq!(case.folder.events(), 4 * 300 + 1);
    });
}

#[test]
fn an_attached_program_goes_back_and_runs_on_after_the_detach() {
    let case = build("-O0", LIMIT);
    let mut program = Running::start_merged(case.command("./program").arg("attached"));
    let pid = program.expect("ready").pid().to_string();
    let commands = ["break mark", "echo waiting\\n", "continue", "monitor checkpoint", "continue"];
    let gdb = batch_gdb(&[&commands[..], &["monitor restore 1", "continue", "monitor restore 1", "detach"]].concat());
    let mut monitor = case.start(&["--debug", "--assume-fresh", "--gdb", &gdb, "--pid", &pid]);
    monitor.expect("waiting");
    program.send("\n");
    monitor.wait().shows(&[VIOLATION, RESTORED, VIOLATION, RESTORED, "detached"]);
    program.wait().shows(&["balance 697"]).has_status(0);
}
