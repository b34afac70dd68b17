//! Actions and hooks that stop, run GDB commands, take checkpoints and write to the program.

use harness::{DebugCase, Ended, Folder, Running, VIOLATED, batch_gdb, monitor_path};

use crate::for_each_engine;

/// Runs `shop` with a property that has these actions at `ring`.
fn at_ring(case: &DebugCase, actions: &str) -> Ended {
    let property = format!("state s {{ transition {{ event ring(at, amount) success {{ {actions} }} s }} }}");
    case.folder.write("rule.prop", property);
    case.run("1")
}

const STOPS: &str = "state low {
  transition { event withdraw(amount) { return amount > 100 } success high }
}
state high alert() {
  transition { event withdraw(amount) { return amount == 30 } success low failure high }
}
hook alert() { print(\"high %d\" % amount); stop() }";

#[test]
fn a_hook_stops_without_a_violation() {
    for flags in ["-O0", "-O2"] {
        for_each_engine("bank", flags, STOPS, |case| {
            case.debug("threads", &["print amount", "continue", "print amount", "continue"])
                .shows(&["high 500", "rule: stop() (rule.prop:7) in thread", "$1 = 500", "high 600", "$2 = 600"])
                .shows(&["balance -160", "rule: satisfied (4 events)"])
                .lacks("high 20")
                .has_status(3);
        });
    }
}

#[test]
fn with_no_debugger_a_stop_is_skipped() {
    for_each_engine("bank", "-O2", STOPS, |case| {
        let ended = case.run("threads");
        ended.shows(&["is skipped, because this run has no debugger", "high 600"]).has_status(3);
        assert_eq!(ended.output.matches("is skipped").count(), 1);
    });
}

#[test]
fn gdb_runs_a_propertys_commands_at_each_stop() {
    let property = r#"state s {
      transition { event withdraw(amount) { return amount < 600 }
        success { gdb("print amount"); gdb("continue") } s
        failure bad }
    }
    state bad non-accepting report()
    hook report() { gdb("print -amount") }"#;
    for_each_engine("bank", "-O0", property, |case| {
        case.debug("threads", &["echo mine\\n", "continue"])
            .shows(&["rule runs a GDB command: gdb(\"print amount\")", "$1 = 10", "$2 = 500", "$3 = 20", "$4 = 30"])
            .shows(&["$5 = -600", "mine", "balance -160"])
            .has_status(VIOLATED);
        assert_eq!(case.folder.events(), 5);
    });
}

#[test]
fn a_debugger_that_the_user_connects_is_only_shown_the_commands() {
    for_each_engine("shop", "-O2", "state s { transition { event ring() success { gdb(\"bt 1\") } s } }", |case| {
        let mut monitor = case.start(&["--listen", "socket", "--", "./program"]);
        monitor.expect("cannot be sent commands").expect("bt 1").expect("target remote");
        Running::start_merged(case.command("sh").args(["-c", &batch_gdb(&["target remote socket", "continue"])]))
            .wait();
        monitor.wait().has_status(0);
    });
}

#[test]
fn a_programs_string_never_becomes_a_command() {
    for_each_engine("shop", "-O2", "", |case| {
        for actions in ["gdb(at->owner)", "gdb(\"echo \" + at->owner)", "gdb(\"echo %s\" % at->owner)"] {
            at_ring(case, actions).shows(&["must be one string in quotes"]).has_status(125);
        }
        at_ring(case, "gdb(\"bt\\nshell true\")").shows(&["is one line"]).has_status(125);
        let property = "slice on who\nstate s { transition { event ring(at->owner as who : str) success { gdb(\"monitor history\") } s } }";
        case.folder.write("rule.prop", property);
        case.debug("1", &["monitor instances", "continue"])
            .shows(&["touch stolen", "touch stolen"])
            .lacks("\x1b")
            .has_status(0);
        assert!(!case.folder.path("stolen").exists());
    });
}

#[test]
fn set_writes_each_kind_of_value_and_says_so() {
    for_each_engine("shop", "-O2", "", |case| {
        let actions = "set at->coins[1] = -amount\n set till.coins[2] = 1; set till.coins[2] += at->coins[1]
                       set at->is_open = 9; set at->rate = amount; set at->total = 0.5; set at->owner = NULL";
        at_ring(case, actions)
            .shows(&["rule writes to the program: at->coins[1] (rule.prop:1)", "till -7 -6 1 7 0.5 1"])
            .has_status(0);
    });
}

#[test]
fn set_refuses_what_it_cannot_write() {
    for_each_engine("shop", "-O2", "", |case| {
        for (actions, message, status) in [
            ("set amount = 1", "is not in the program's memory", 125),
            ("set at->flag = 1", "cannot write to `at->flag`", 125),
            ("set till = 1", "cannot write to `till`", 125),
            ("set at->owner = \"me\"", "not strings", 125),
            ("set at->coins[0] = 32768", "does not fit", VIOLATED),
            ("set count = 0.5", "does not fit", VIOLATED),
            ("set at->coins[amount] = 1", "index 7 is out of range", VIOLATED),
            ("set at->owner[0] = 1", "cannot write memory", VIOLATED),
        ] {
            at_ring(case, actions).shows(&[message]).has_status(status);
        }
    });
}

#[test]
fn a_propertys_store_is_no_event() {
    let property =
        "state s { transition { event write balance(old, new) success { print(old, new); set balance = 7 } s } }";
    for_each_engine("bank", "-O2", property, |case| {
        case.run("threads").shows(&["1000 990\n", "7 -493\n"]).shows(&["balance 7 "]).has_status(3);
        assert_eq!(case.folder.events(), 5);
    });
}

#[test]
fn replay_leaves_out_the_actions_that_steer() {
    let property = "state s { transition { event f(n) success { set x->y = z; stop(); gdb(\"bt\"); print(n) } s } }";
    let folder = Folder::with(&[("rule.prop", property), ("trace.csv", "f,41\n")]);
    Running::start_merged(folder.command(monitor_path()).args(["replay", "--prop", "rule.prop", "trace.csv"]))
        .wait()
        .shows(&["41\n", "rule: satisfied (1 event)"])
        .has_status(0);
}

#[test]
fn a_property_takes_checkpoints_before_and_after_the_debugger_comes() {
    let property = "state s {
      transition { event withdraw(amount) { return amount == 10 or amount == 30 } success { checkpoint() } s }
      transition { event withdraw(amount) { return amount <= 100 } success s failure bad }
    }
    state bad non-accepting";
    for_each_engine("bank", "-O0", property, |case| {
        let again = ["print amount", "continue", "print amount"];
        let commands = [&["continue", "monitor restore 2"], &again[..], &["monitor restore 1"], &again].concat();
        case.debug("threads", &commands)
            .shows(&["took checkpoint 1", "violated", "took checkpoint 2", "violated"])
            .shows(&["$1 = 30", "$2 = 600", "$3 = 10", "$4 = 500"])
            .has_status(VIOLATED);
    });
}

#[test]
fn a_checkpoint_does_not_end_a_next_and_a_stop_does() {
    let property =
        "state s { transition { event write balance(new) success { checkpoint(); if new < 490 { stop() } } s } }";
    for_each_engine("bank", "-O0", property, |case| {
        let gdb = batch_gdb(&["break teller", "continue", "next 4", "print balance", "next", "bt 1"]);
        case.start(&["--debug", "--gdb", &gdb, "--", "./program", "threads"]).wait().shows(&[
            "took checkpoint 2",
            "$1 = 490",
            "took checkpoint 3",
            "stop()",
            "#0  withdraw (amount=20)",
        ]);
    });
}

#[test]
fn commands_run_once_for_each_event_of_racing_threads() {
    let property = r#"state s {
      transition { event withdraw(amount) { return amount == 1 } success { gdb("set $n += 1"); gdb("continue") } s }
    }"#;
    for_each_engine("bank", "-O2", property, |case| {
        let gdb = batch_gdb(&["set $n = 0", "continue", "print $n"]);
        case.start(&["--debug", "--gdb", &gdb, "--", "./program", "crowd"]).wait().shows(&["$1 = 100\n"]).has_status(3);
    });
}
