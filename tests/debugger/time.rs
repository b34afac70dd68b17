//! Timeouts and the clock under a debugger.

use harness::{VIOLATED, batch_gdb};

use crate::for_each_engine;

fn answers(timeout: &str) -> String {
    format!(
        r#"slice on id
        state idle {{ on request(id) -> waiting }}
        state waiting {{ on after request(id) [elapsed() < 1s] -> idle else fail "slow"  timeout {timeout} }}"#
    )
}

#[test]
fn it_opens_on_the_thread_that_is_late() {
    for branch in [r#"fail "request {id} got no answer""#, "{ stop() }"] {
        for_each_engine("requests", "-O2", &answers(&format!("20ms {branch}")), |case| {
            let ended = case.debug("late", &["bt", "kill"]);
            ended.shows(&["#0 ", "pause", "request (id=", "7)", "server"]).lacks("idler");
            if branch.starts_with("fail") {
                ended.shows(&["request 7 got no answer"]).has_status(VIOLATED);
            }
        });
    }
}

#[test]
fn time_in_the_debugger_does_not_count() {
    for_each_engine("requests", "-O2", &answers(r#"1s fail "late""#), |case| {
        let gdb = batch_gdb(&["break midway", "continue", "shell sleep 1.1", "stepi", "continue"]);
        let ended = case.start(&["--debug", "--gdb", &gdb, "--", "./program", "prompt"]).wait();
        ended.shows(&["Breakpoint 1, midway", "answered 2"]).has_status(0);
        assert_eq!(case.folder.verdict_and_events(), ("satisfied".into(), 2));
    });
}

#[test]
fn a_timeout_fires_again_after_a_checkpoint_is_restored() {
    for_each_engine("requests", "-O2", &answers(r#"200ms fail "late""#), |case| {
        let commands = ["break request", "continue", "delete", "monitor checkpoint", "continue"];
        let gdb =
            batch_gdb(&[&commands[..], &["echo <again>", "monitor restore 1", "continue", "bt", "kill"]].concat());
        let ended = case.start(&["--debug", "--gdb", &gdb, "--", "./program", "late"]).wait();
        ended.shows(&["late", "<again>", "late", "pause", "server"]).has_status(VIOLATED);
    });
}

#[test]
fn a_timeout_cannot_ask_about_a_thread() {
    for_each_engine("requests", "-O2", &answers("1s { print(answered, thread) }"), |case| {
        case.run("prompt").shows(&["a timeout happens on no thread"]).lacks("answered 2");
    });
}
