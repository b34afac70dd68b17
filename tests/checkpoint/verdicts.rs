//! What a restore means for the verdicts.

use harness::properties::LIMIT;
use harness::{Running, VIOLATED, batch_gdb, monitor_path};

use crate::{build, from_mark};

const PAIRS: &str = "slice on id
    state idle accepting { transition { event begin(id) success busy } }
    state busy non-accepting { transition { event finish(id) success done } }
    state done final";

#[test]
fn a_disable_is_undone_with_its_caveat() {
    let disable = ["monitor disable rule", "monitor restore 1", "monitor status rule"];
    let case = build("-O0", PAIRS);
    from_mark(&case, "pending", &[&disable[..], &["kill"]].concat()).shows(&[
        "when it was disabled",
        "restored",
        "rule: satisfied, 1 events\n  1 in busy",
        "rule: inconclusive (1 event)\n  1 instance was not in an accepting state when the program was killed",
    ]);
    let commands = ["monitor disable rule", "monitor checkpoint", "monitor restore 1", "monitor restore 2", "kill"];
    from_mark(&case, "pending", &commands).shows(&["rule: inconclusive (1 event)", "when it was disabled"]);
    from_mark(&case, "plain", &[&disable[..], &["continue"]].concat()).shows(&["rule: satisfied (0 events)"]);
}

#[test]
fn a_violation_that_was_undone_keeps_its_events_and_says_so() {
    let case = build("-O0", PAIRS);
    case.folder.write("late.prop", LIMIT.replace("open accepting", "open"));
    let commands = ["monitor load late.prop", "continue", "monitor restore 1", "monitor status late", "kill"];
    from_mark(&case, "plain", &commands)
        .shows(&["late: satisfied, 0 events", "late: violated (3 events)\n  a restore undid 1 violation\n"])
        .lacks("no event happened");
}

#[test]
fn a_property_has_missed_nothing_after_a_restore_to_the_first_instruction() {
    let case = build("-O0", LIMIT);
    case.folder.write("late.prop", PAIRS);
    let gdb = batch_gdb(&["monitor checkpoint", "continue", "monitor load late.prop", "monitor restore 1", "continue"]);
    case.start(&["--debug", "--gdb", &gdb, "--", "./program", "plain"]).wait().shows(&["late: satisfied (0 events)"]);
}

#[test]
fn a_program_that_is_partly_restored_does_not_run_until_a_restore_succeeds() {
    let case = build("-O0", LIMIT);
    let fail = ["continue", "monitor restore 1", "continue", "monitor checkpoint", "monitor status"];
    let partly = "only partly restored";
    from_mark(&case, "limited", &[&fail[..], &["kill"]].concat()).shows(&[
        "cannot restore checkpoint 1",
        partly,
        partly,
        "cannot take a checkpoint",
        "rule: unchecked",
        "rule: violated",
        "a restore failed halfway",
    ]);
    let mend = ["shell prlimit --pid $(cat pid) --nofile=64:", "monitor restore 1", "continue", "continue"];
    from_mark(&case, "limited", &[&fail[..], &mend].concat())
        .shows(&[partly, "checkpoint 1 restored", "rule violated", "balance 500", "2 violations)\n  a restore undid"])
        .has_status(VIOLATED);
}

#[test]
fn a_recording_refuses_what_it_cannot_hold_and_replays_all_the_same() {
    let case = build("-O0", LIMIT);
    let changes = ["monitor checkpoint", "monitor restore 1", "monitor load heap", "monitor disable rule"];
    let gdb = batch_gdb(&[&changes[..], &["monitor enable rule", "continue"]].concat());
    let ended = case.start(&["--record", "run.jsonl", "--gdb", &gdb, "--", "./program", "plain"]).wait();
    assert_eq!(ended.output.matches("run without --record").count(), 5, "{}", ended.output);
    let run = |arguments: &str| Running::start_merged(case.command(monitor_path()).args(arguments.split(' '))).wait();
    run("replay --prop rule.prop run.jsonl").shows(&["rule: violated (4 events)"]);
    run("--record go.jsonl -- ./program plain")
        .shows(&["--record needs -e, or --prop", "choreography"])
        .has_status(125);
}
