//! Signals and faults reach the program as they would alone, and no event is lost or doubled meanwhile.

use harness::{DebugCase, Ended};

use crate::for_each_engine;

const COUNT: &str = "state any accepting {
  transition { event load() success any }
  transition { event suspend() success any }
}";

/// Runs `scenario`, and compares the events with the program's own count of calls. The program counts a call just
/// before making it, so up to `cut_short` of the counted calls may never begin.
fn counted(case: &DebugCase, scenario: &str, cut_short: u64) -> Ended {
    let ended = case.run(scenario);
    ended.has_status(0);
    assert_counted(case, &ended, cut_short);
    ended
}

fn assert_counted(case: &DebugCase, ended: &Ended, cut_short: u64) {
    ended.shows(&[" calls", "satisfied"]);
    let calls: u64 = ended.output.lines().find_map(|line| line.strip_suffix(" calls")).unwrap().parse().unwrap();
    let events = case.folder.events();
    assert!((calls.saturating_sub(cut_short)..=calls).contains(&events), "{events} events for {calls} calls");
}

fn check(scenario: &str, cut_short: u64) {
    for_each_engine("signals", "-O2", COUNT, |case| drop(counted(case, scenario, cut_short)));
}

#[test]
fn handlers_of_a_timer_storm_hit_probes_on_either_stack() {
    check("storm", 0);
}

#[test]
fn a_handler_may_jump_out_of_a_probe() {
    check("jumps", 150);
}

#[test]
fn a_displaced_instruction_faults_at_its_own_address_and_is_retried() {
    check("faults", 0);
}

#[test]
fn a_fault_that_is_never_retried_hides_no_later_call() {
    check("abandoned_faults", 0);
}

#[test]
fn real_time_signals_keep_their_order_and_payloads() {
    check("queued", 0);
}

#[test]
fn a_displaced_sigsuspend_keeps_both_its_masks() {
    check("suspended", 0);
}

#[test]
fn a_thread_may_block_sigtrap() {
    for_each_engine("signals", "-O2", COUNT, |case| {
        let ended = counted(case, "masked", 0);
        // The kernel unblocks SIGTRAP at a breakpoint.
        ended.shows(&[if case.engine == "auto" { "SIGTRAP is blocked" } else { "SIGTRAP is" }]);
    });
}

#[test]
fn a_thread_can_be_cancelled_inside_a_probe() {
    check("cancelled", 30);
}

#[test]
fn a_stack_overflow_that_is_caught_leaves_the_checks_intact() {
    check("overflows", 2);
}

#[test]
fn a_stack_overflow_is_the_programs_own_crash() {
    for_each_engine("signals", "-O2", COUNT, |case| {
        case.run("crash").shows(&["SIGSEGV", "descend"]).has_status(128 + libc::SIGSEGV);
        case.debug("crash", &["bt 3"]).shows(&["#2 ", "descend"]).lacks("?? ()").has_status(128 + libc::SIGSEGV);
    });
}

#[test]
fn a_debugger_can_step_through_signals_and_faults() {
    let stop = "state any accepting { transition { event load() { return handled < 5 } failure late } }
    state late non-accepting";
    for_each_engine("signals", "-O2", &format!("property count {{ {COUNT} }} property stop {{ {stop} }}"), |case| {
        let commands = ["handle SIGSEGV nostop noprint", "tbreak load", "continue", "stepi 100", "next 20", "continue"];
        for scenario in ["storm", "faults"] {
            assert_counted(case, &case.debug(scenario, &commands), 0);
        }
    });
}
