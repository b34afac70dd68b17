//! Where the debugger finds the program, and what it sees there.

use harness::properties::LIMIT;
use harness::{VIOLATED, batch_gdb};

use crate::for_each_engine;

#[test]
fn it_opens_on_the_guilty_thread_at_the_guilty_call() {
    for level in ["-O2", "-O0"] {
        for_each_engine("bank", level, LIMIT, |case| {
            let commands = ["bt", "print balance", "info threads", "info sharedlibrary", "kill"];
            case.debug("threads", &commands)
                .shows(&["overdrawn", "#0  withdraw (amount=", "500)", "#1 ", "teller", "$1 = 990"])
                .shows(&["$1", "* 1 ", "withdraw", "\n  2 ", "\n  3 ", "libc.so.6", "killed]"])
                .lacks("sleeper read")
                .has_status(VIOLATED);
        });
    }
}

#[test]
fn code_and_registers_are_the_programs_own() {
    let look = ["echo <<", "disassemble /r withdraw", "info registers rip rdi", "output *(void **) $sp", "echo \\n>>"];
    let seen = |text: &str| text.split_once("<<").unwrap().1.split_once(">>").unwrap().0.to_owned();
    for_each_engine("bank", "-O2 -no-pie", LIMIT, |case| {
        let alone = batch_gdb(&[&["file program", "break *withdraw", "run once"], &look[..]].concat());
        let alone = case.command("sh").args(["-c", &alone]).output().unwrap().stdout;
        assert_eq!(seen(&case.debug("once", &look).output), seen(&String::from_utf8_lossy(&alone)));
    });
}

#[test]
fn a_return_is_shown_before_the_caller_goes_on() {
    let property = "state open accepting {
      transition { after event withdraw(ret as left) { return left != 490 and left != 440 } success open failure low }
    }
    state low non-accepting";
    for level in ["-O2", "-O0"] {
        for_each_engine("bank", level, property, |case| {
            case.debug("threads", &["bt", "print $rax", "finish", "continue", "print $rax", "detach"])
                .shows(&["#0 ", "withdraw", "#1 ", "teller", "$1 = 490", "Value returned is $2 = 490", "$3 = 440"])
                .shows(&["balance -160"])
                .has_status(VIOLATED);
        });
    }
}

#[test]
fn a_watched_store_is_shown_just_after_it() {
    let property = "state open accepting {
      transition { event write balance(old, new) { return old - new <= 100 } success open failure robbed }
    }
    state robbed non-accepting";
    for_each_engine("bank", "-O2", property, |case| {
        let commands = ["bt", "print balance", "set var balance = 5000", "continue", "print balance", "continue"];
        case.debug("threads", &commands)
            .shows(&["#0 ", "withdraw", "teller", "$1 = 490", "$2 = 4350", "balance 4350", "exited with code 03"])
            .has_status(VIOLATED);
        assert_eq!(case.folder.events(), 5);
    });
}

#[test]
fn what_is_pending_at_exit_is_shown_with_memory_intact() {
    let property = "state idle accepting { transition { event begin() success begun } }
    state begun non-accepting { transition { event twice() success idle } }";
    for_each_engine("bank", "-O2", property, |case| {
        for (last, answer) in [("continue", "exited with code 03"), ("kill", "killed]"), ("detach", "detached]")] {
            case.debug("once", &["bt", "print balance", last])
                .shows(&["begun", "#0 ", "exit", "$1 = 500", answer])
                .has_status(VIOLATED);
        }
        case.debug("once", &["print twice(2)"]).lacks("monitor: error").has_status(VIOLATED);
    });
}

#[test]
fn a_crash_is_handed_over() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        case.debug("segv", &["bt", "print balance", "continue"])
            .shows(&["SIGSEGV", "#0 ", "main", "$1 = 993", "terminated with signal SIGSEGV"])
            .has_status(128 + libc::SIGSEGV);
        case.debug("abort", &["bt"]).shows(&["SIGABRT", "#0 ", "abort", "main"]).has_status(128 + libc::SIGABRT);
        case.debug("abort", &["detach"]).has_status(128 + libc::SIGABRT);
    });
}

#[test]
fn with_no_debugger_a_crash_shows_its_backtrace_and_the_latest_events() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        for (scenario, name, number) in [("segv", "SIGSEGV", libc::SIGSEGV), ("abort", "SIGABRT", libc::SIGABRT)] {
            case.run(scenario)
                .shows(&[name, "main", "bank.c:"])
                .shows(&[name, "withdraw(", "7"])
                .has_status(128 + number);
        }
    });
}
