//! GDB's commands work as under gdbserver, and the checks go on meanwhile.

use harness::properties::LIMIT;
use harness::{VIOLATED, batch_gdb};

use crate::for_each_engine;

/// A property that also counts returns, so that `withdraw` has a probe at each end.
const BOTH_ENDS: &str = "state open accepting {
  transition { event withdraw(amount) { return amount <= 100 } success open failure overdrawn }
  transition { after event withdraw() success open }
}
state overdrawn non-accepting";

#[test]
fn continue_goes_to_the_next_violation_and_to_the_exit() {
    for level in ["-O2", "-O0"] {
        for_each_engine("bank", level, LIMIT, |case| {
            case.debug("threads", &["continue", "print amount", "continue"])
                .shows(&["stopped.", "$1 = 600", "sleeper read 1", "balance -160", "exited with code 03"])
                .has_status(VIOLATED);
            assert_eq!((case.folder.events(), case.folder.report()["violations"].as_array().unwrap().len()), (5, 2));
        });
    }
}

#[test]
fn variables_can_be_printed_and_set() {
    for_each_engine("bank", "-O0", LIMIT, |case| {
        let commands = [
            "print desk",
            "print (int) errno",
            "thread apply all -q print desk",
            "set var desk = 9",
            "set var *(int *) &errno = 5",
            "set var amount = 1",
            "detach",
        ];
        case.debug("threads", &commands)
            .shows(&["$1 = 2", "$2 = 33", "$3 = 3", "$4 = 1", "$5 = 2"])
            .shows(&["desk 9 errno 5", "balance 339"])
            .has_status(VIOLATED);
    });
}

/// With the packet for target descriptions turned off, any GDB lays out the registers as one that was built without
/// XML does.
#[test]
fn registers_can_be_read_and_written_with_or_without_the_target_description() {
    let commands = [
        "print $rdi",
        "print $orig_rax",
        "print *(long *) $fs_base == $fs_base",
        "print/x $mxcsr & 0xffc0",
        "set var $xmm15.v2_int64[1] = 77",
        "set var $rdi = 1",
        "maintenance flush register-cache",
        "print $xmm15.v2_int64[1]",
        "detach",
    ];
    for_each_engine("bank", "-O2", LIMIT, |case| {
        for setting in ["auto", "off"] {
            let gdb = format!("{} -iex 'set remote target-features-packet {setting}'", batch_gdb(&commands));
            case.start(&["--gdb", &gdb, "--", "./program", "threads"])
                .wait()
                .shows(&["$1 = 500", "$2 = -1", "$3 = 1", "$4 = 0x1f80", "$5 = 77"])
                .shows(&["balance 339"])
                .lacks("XML");
        }
    });
}

#[test]
fn functions_can_be_called_even_probed_ones_and_in_a_blocked_thread() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        let commands = [
            "print twice(21)",
            "print withdraw(1)",
            "thread 3",
            "print twice(desk)",
            "print withdraw(2)",
            "continue",
            "continue",
        ];
        // Every thread runs during a call unless GDB is told otherwise.
        case.debug(
            "threads",
            &[&["set scheduler-locking on"], &commands[..5], &["set scheduler-locking off"], &commands[5..]].concat(),
        )
        .shows(&["$1 = 42", "$2 = 989", "$3 = 6", "$4 = 987", "amount=600", "sleeper read 1", "balance -163"])
        .has_status(VIOLATED);
        assert_eq!(case.folder.events(), 7);
    });
}

#[test]
fn a_violation_inside_a_called_function_does_not_repeat_the_first() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        case.debug("once", &["print withdraw(0)", "print withdraw(200)", "bt", "continue", "continue"]).shows(&[
            "#0  withdraw",
            "200",
            "<function called from gdb>",
            "balance 300",
            "exited with code 03",
        ]);
        assert_eq!(case.folder.events(), 3);
    });
}

#[test]
fn breakpoints_work_on_a_probe_and_inside_its_patch() {
    for level in ["-O2", "-O0"] {
        for_each_engine("bank", level, BOTH_ENDS, |case| {
            let commands = [
                &["x/2i withdraw", "break *$_", "break *withdraw", "ignore 1 99", "ignore 2 99"][..],
                &["continue", "continue", "info breakpoints"],
            ];
            let inner = if level == "-O2" { "already hit 4 times" } else { "already hit 2 times" };
            case.debug("threads", &commands.concat()).shows(&[
                "stopped.",
                "balance -160",
                inner,
                "already hit 3 times",
            ]);
            assert_eq!(case.folder.events(), 10);
        });
    }
}

#[test]
fn a_breakpoint_that_many_threads_meet_counts_each_once() {
    for_each_engine("bank", "-O2", BOTH_ENDS, |case| {
        case.debug("crowd", &["break *withdraw", "ignore 1 999", "continue", "info breakpoints"])
            .shows(&["exited with code 03", "already hit 100 times"]);
        assert_eq!(case.folder.events(), 202);
    });
}

#[test]
fn stepping_through_probes_neither_loses_nor_doubles_an_event() {
    for level in ["-O2", "-O0"] {
        for_each_engine("bank", level, BOTH_ENDS, |case| {
            let commands = [&["display/i $pc"][..], &["stepi"; 55], &["continue", "continue"]].concat();
            let ended = case.debug("threads", &commands);
            ended.shows(&["<teller+", "<withdraw>:", "ret", "<teller+", "stopped.", "balance -160"]);
            let mut places = ended.output.lines().take_while(|line| !line.contains("stopped."));
            assert!(places.all(|line| !line.contains("?? ()")), "{}", ended.output);
            assert_eq!(case.folder.events(), 10);
        });
    }
}

#[test]
fn a_violation_ends_a_step_and_is_not_taken_for_a_breakpoint() {
    for level in ["-O2", "-O0"] {
        for_each_engine("bank", level, LIMIT, |case| {
            for commands in [&["step 99"][..], &["break withdraw if amount == 1", "continue"]] {
                case.debug("threads", &[commands, &["bt 1"]].concat()).shows(&["stopped.", "#0  withdraw", "600)"]);
            }
        });
    }
}

#[test]
fn a_signal_at_a_breakpoint_on_a_probe_repeats_no_event() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        let commands = ["break *withdraw", "signal SIGUSR1", "delete", "continue"];
        case.debug("once", &commands).shows(&["caught 1", "exited with code 03"]);
        assert_eq!(case.folder.events(), 2);
    });
}

#[test]
fn return_abandons_a_call_and_the_next_is_checked() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        case.debug("threads", &["set confirm off", "return", "step 99", "continue"]).shows(&["balance 340"]);
        assert_eq!(case.folder.events(), 5);
    });
}

#[test]
fn the_end_of_the_only_running_thread_is_a_stop() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        let commands = ["set scheduler-locking on", "continue", "continue", "set scheduler-locking off", "continue"];
        case.debug("threads", &commands).shows(&["desk 2", "stopped.", "balance -160", "exited with code 03"]);
    });
}

#[test]
fn a_breakpoint_waits_for_its_library() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        let commands = ["set breakpoint pending on", "break cbrt", "continue", "info sharedlibrary", "continue"];
        case.debug("library", &commands).shows(&["Breakpoint 1, ", "libm.so.6", "root 2", "exited with code 03"]);
    });
}

#[test]
fn step_next_and_finish_follow_the_source() {
    for_each_engine("bank", "-O0", BOTH_ENDS, |case| {
        case.debug("threads", &["next", "finish", "next", "step", "next", "finish", "next", "continue"])
            .shows(&["audits++", "Value returned is $1 = 490", "withdraw(30)", "withdraw (amount=30)", "audits++"])
            .shows(&["$2 = 440", "stopped.", "amount=600", "balance -160"]);
        assert_eq!(case.folder.events(), 10);
    });
}

#[test]
fn watch_shares_the_debug_registers_with_a_write_event() {
    let property = format!(
        "property limit {{ {LIMIT} }}
        property stores {{ state any accepting {{ transition {{ event write balance() success any }} }} }}"
    );
    for_each_engine("bank", "-O2", &property, |case| {
        let commands = [
            &["watch spare", "continue", "delete", "watch balance", "continue", "continue", "delete"][..],
            &["watch audits", "continue", "delete", "rwatch balance", "continue", "delete", "continue", "continue"],
        ];
        case.debug("threads", &commands.concat())
            .shows(&["Could not insert hardware", "Old value = 990", "New value = 490", "New value = 470"])
            .shows(&["New value = 470", "New value = 3", "Value = 470", "amount=600", "balance -160"]);
        assert_eq!(case.folder.report()["properties"][1]["events"], 5);
    });
}

#[test]
fn a_signal_is_passed_or_suppressed_as_the_user_says() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        case.debug("signals", &["continue", "continue", "signal 0"]).shows(&["SIGUSR1", "SIGUSR1", "490 caught 1"]);
        case.debug("signals", &["handle SIGUSR1 nostop noprint", "continue"]).shows(&["480 caught 2"]);
        case.debug("signals", &["continue", "stepi", "detach"]).shows(&["on_signal", "480 caught 2"]);
        case.debug("signals", &["continue", "detach"]).shows(&["480 caught 2"]);
        case.debug("once", &["signal SIGUSR1"]).shows(&["caught 1", "exited with code 03"]);
        assert_eq!(case.folder.events(), 2);
        case.debug("once", &["finish", "queue-signal SIGUSR1", "stepi", "bt", "continue"])
            .shows(&["#0  on_signal", "490 caught 1"]);
    });
}

#[test]
fn detach_lets_the_program_finish_and_quit_kills_it() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        case.debug("threads", &["break done", "watch audits", "detach"])
            .shows(&["sleeper read 1", "balance -160"])
            .has_status(VIOLATED);
        case.debug("threads", &["quit"]).lacks("balance -160").has_status(VIOLATED);
    });
}

#[test]
fn monitor_commands_show_the_instances() {
    let property = "slice on amount
    initialization { calls = 0 }
    state new accepting {
      transition { event withdraw(amount) { return amount < 600 } success { calls = calls + 1 } seen failure bad }
    }
    state seen accepting
    state bad non-accepting";
    for_each_engine("bank", "-O2", property, |case| {
        case.debug("threads", &["monitor status", "monitor instances", "monitor nonsense"]).shows(&[
            "rule: violated, 5 events",
            "4 in seen",
            "rule amount=30: seen calls=1",
            "no command `nonsense`",
        ]);
    });
}

#[test]
fn stepping_out_of_a_handler_that_interrupted_a_probe_repeats_no_event() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        // A breakpoint keeps the thread at the probe, so that the handler returns there.
        let commands = ["tbreak *withdraw", "break on_signal", "signal SIGUSR1", "delete", "stepi 60", "continue"];
        case.debug("once", &commands).shows(&["on_signal", "caught 1", "exited with code 03"]);
        assert_eq!(case.folder.events(), 2);
    });
}
