//! The `monitor` commands that show, load, disable and enable properties.

use harness::{DebugCase, Ended, VIOLATED, batch_gdb};

use crate::for_each_engine;

const ACCOUNTS: &str = "slice on id
initialization { twice = 0 }
state closed {
  transition { event open_account(id) success { twice = 2 * id } open }
  transition { event close_account(id) success broken }
}
state open { transition { event close_account(id) success done } }
state done final
state broken non-accepting";

const VISITS: &str = "state s { transition { after event visit(id) success { print(\"left %d\" % id) } s } }";

/// Runs `shop` under `--debug`, with `accounts` as its number of accounts and the `commands` for GDB.
pub fn from_start(case: &DebugCase, accounts: &str, commands: &[&str]) -> Ended {
    case.start(&["--debug", "--gdb", &batch_gdb(commands), "--", "./program", accounts]).wait()
}

#[test]
fn instances_are_filtered_and_brief() {
    for_each_engine("shop", "-O2", ACCOUNTS, |case| {
        let commands = [
            "break visit",
            "continue",
            "monitor status",
            "monitor instances",
            "monitor instances rule open id=0x10",
            "monitor instances twice=14",
            "monitor instances broken",
            "monitor instances ids=1",
            "monitor instances opne",
            "monitor instances 0",
            "monitor history",
            "monitor history id=3",
        ];
        let ended = from_start(case, "3000", &commands);
        ended.shows(&[
            "rule: satisfied, 3000 events\n  3000 in open\n",
            "rule: and more, of 3000;",
            "\nrule id=16: open twice=32\nrule id=7: open twice=14\nthere is no such instance\n",
            "no property has a slice name or variable `ids`",
            "`opne` is not a property, a state",
            "the count must be from 1",
            "rule id=2999: open",
            "rule id=3: open twice=6\n    open_account()  closed -> open  from main at shop.c:",
        ]);
        assert_eq!(ended.output.matches(": open twice=").count(), 20 + 4);
    });
}

#[test]
fn history_explains_the_violation() {
    for_each_engine("shop", "-O0", ACCOUNTS, |case| {
        case.debug("1", &["echo asked\\n", "monitor history", "monitor help"])
            .shows(&[
                "asked\n",
                "violated for id = -1",
                "close_account led to state broken",
                "was already done",
                "monitor load FILE",
            ])
            .has_status(VIOLATED);
    });
}

#[test]
fn history_has_the_stack_of_each_move() {
    let case = DebugCase::build("tests/view/fixtures/names.c", "-O0", "never { name_drop() }");
    let held = "stacks 4 slice on block
        state new accepting { transition { after event malloc(ret as block : ptr) success held } }
        state held accepting";
    case.folder.write("held.prop", held);
    case.for_each_engine(|case| {
        let gdb = batch_gdb(&["monitor history held", "kill"]);
        case.start(&["--prop", "held.prop", "--gdb", &gdb, "--", "./program"]).wait().shows(&[
            ": held\n    after malloc()  new -> held\n      from name_new at ",
            "names.c:5\n           main at ",
            "names.c:10\n",
        ]);
    });
}

#[test]
fn a_late_property_doubts_the_past_and_judges_what_it_saw() {
    for_each_engine("shop", "-O2", VISITS, |case| {
        case.folder.write("late one.prop", ACCOUNTS);
        let load = "monitor load 'late one.prop'";
        from_start(case, "1", &["tbreak visit", "continue", load, load, "continue", "bt 1"])
            .shows(&[
                "late one: satisfied, 0 events",
                "already loaded",
                "unseen past",
                "violated for id = -1",
                "#0  close_account",
            ])
            .lacks("id = 0")
            .has_status(VIOLATED);
        from_start(case, "0", &[load, "continue"]).shows(&["violated for id = 0"]).lacks("unseen").has_status(VIOLATED);
    });
}

#[test]
fn a_property_with_a_mistake_is_not_loaded() {
    for_each_engine("shop", "-O2", VISITS, |case| {
        case.folder.write("late.prop", ACCOUNTS.replace("2 * id", "2 * idd"));
        case.folder.write("good.prop", "state s { transition { event ring() success { set count = 1 } s } }");
        let loads = ["monitor load late.prop", "monitor load absent", "monitor load", "monitor load good.prop"];
        from_start(case, "1", &[&["tbreak visit", "continue"], &loads[..], &["continue"]].concat())
            .shows(&["`idd` is neither", "no property file", "takes one file", "good writes to the program: count"])
            .shows(&["rule: satisfied (2 events)", "good: satisfied (1 event)"])
            .has_status(0);
        assert_eq!(case.folder.report()["properties"].as_array().unwrap().len(), 2);
    });
}

#[test]
fn a_disabled_property_sees_nothing_and_starts_afresh() {
    for_each_engine("shop", "-O2", ACCOUNTS, |case| {
        let disable = ["break visit", "continue", "monitor enable rule", "monitor disable rule", "monitor disable x"];
        from_start(case, "2", &[&disable[..], &["continue", "continue"]].concat())
            .shows(&["already enabled", "rule: satisfied, 2 events (disabled)", "no property `x`", "exited normally"])
            .has_status(0);
        // The account -1 is opened unseen, so to close it is no violation.
        from_start(
            case,
            "2",
            &[&disable[..], &["continue", "monitor enable rule", "monitor instances", "continue"]].concat(),
        )
        .shows(&["there is no such instance", "unseen past", "exited normally", "rule: inconclusive"])
        .has_status(0);
    });
}

#[test]
fn a_call_that_was_open_before_an_enable_has_no_return() {
    for_each_engine("shop", "-O2", VISITS, |case| {
        let disable = "monitor disable rule";
        let enable = "monitor enable rule";
        from_start(case, "1", &["break pause_here", "continue", disable, "continue", enable, "continue"])
            .lacks("left")
            .has_status(0);
        from_start(case, "1", &["break pause_here", "continue", disable, enable, "continue", "continue"])
            .shows(&["left 2", "rule: satisfied (1 event)"])
            .lacks("left 1");
    });
}

#[test]
fn an_event_that_was_not_looked_for_to_the_end_is_not_called_missing() {
    for_each_engine("shop", "-O2", VISITS, |case| {
        for commands in [&["kill"][..], &["detach"], &["monitor disable rule", "continue"]] {
            let ended = from_start(case, "1", commands);
            ended.shows(&["rule: inconclusive", "before the program had started"]).lacks("not found");
        }
        case.folder.write("absent.prop", VISITS.replace("visit", "plugin"));
        let load = ["monitor load absent.prop", "tbreak main", "continue"];
        from_start(case, "1", &[&load[..], &["monitor disable absent", "continue"]].concat())
            .shows(&["absent: inconclusive", "had not been found when"])
            .has_status(0);
        from_start(case, "1", &[&load[..], &["continue"]].concat()).shows(&["absent: unchecked"]).has_status(125);
    });
}

#[test]
fn a_pattern_stops_the_program_at_the_event_that_breaks_it() {
    let never = "slice on id\nnever { close_account(id) !open_account(id)* close_account(id) [id < 0] }";
    let must = "slice on id\nmust { (open_account(id) close_account(id))* }";
    for (pattern, state) in [(never, "matched"), (must, "mismatched")] {
        for_each_engine("shop", "-O2", pattern, |case| {
            case.debug("3", &["bt 1", "monitor status"])
                .shows(&[
                    "violated for id = -1",
                    &format!("led to state {state}"),
                    "#0  close_account (id=",
                    "in after_",
                ])
                .has_status(VIOLATED);
        });
    }
}

#[test]
fn a_mistyped_command_says_what_is_wrong_and_leaves_the_programs_input_alone() {
    for_each_engine("shop", "-O2", VISITS, |case| {
        from_start(case, "1", &["monitor load -", "monitor checkpoint here", "monitor restore '1'", "continue"])
            .shows(&["standard input is the program's", "takes no name", "there is none yet", "rule: satisfied"]);
    });
}

#[test]
fn a_longer_history_holds_for_a_late_property_too() {
    let every_account = "state s { transition { event open_account(id) success s } }";
    for_each_engine("shop", "-O2", every_account, |case| {
        case.folder.write("late.prop", every_account);
        let gdb = batch_gdb(&["monitor load late.prop", "break visit", "continue", "monitor history"]);
        let ended = case.start(&["--history", "40", "--debug", "--gdb", &gdb, "--", "./program", "50"]).wait();
        ended.shows(&["rule: s\n", "(id=10)", "(id=49)", "late: s\n", "(id=10)", "(id=49)"]).lacks("(id=9)");
    });
}

#[test]
fn states_and_invariants_are_one_property() {
    let property = format!("{ACCOUNTS}\ninvariant few after open_account {{ return count < 9 }}");
    for_each_engine("shop", "-O2", &property, |case| {
        let commands =
            ["break visit", "continue", "monitor status rule", "monitor disable rule", "monitor enable rule"];
        from_start(case, "3", &commands).shows(&[
            "rule: satisfied, 6 events\n  3 in open\n  1 in (checking)\n",
            "rule: satisfied, 6 events (disabled)\nrule: satisfied, 6 events\n",
        ]);
    });
}
