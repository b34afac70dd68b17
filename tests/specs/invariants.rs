//! Invariants and contracts, and the vending machine.

use harness::{ENGINES, Folder};
use serde_json::json;

use crate::{built, check, replay};

fn first_violation(folder: &Folder) -> serde_json::Value {
    let violation = &folder.report()["violations"][0];
    json!([violation["property"], violation["kind"], violation["state"], violation["backtrace"][0]["function"]])
}

#[test]
fn the_vending_machine_loses_money_in_a_refund() {
    let folder = Folder::new();
    folder.copy_in("examples/vending/*").shell("make -s");
    for engine in ENGINES {
        let command = format!("--engine {engine} --prop vending.prop -- ./vending");
        folder
            .monitor(&command)
            .expect(66, &["after refund broke books_balance", "value_sold() = 350, safe.total = 270"]);
        assert_eq!(first_violation(&folder), json!(["vending", "invariant", "books_balance", "refund"]));
        folder.monitor(&format!("{command} --fixed")).expect(0, &["vending: satisfied"]);
    }
}

#[test]
fn an_invariant_at_every_write_blames_the_store() {
    let folder = built("arrays");
    let property = "spec above(floor: int) { return (forall i : 0 <= i < #levels : levels[i] >= floor) }
                    invariant floored { return above(FLOOR) and low >= FLOOR }";
    check(&folder, "", property)
        .expect(66, &["write levels broke floored", "i = 3, levels[i] = -4", "below the floor"]);
    assert_eq!(folder.verdict_and_events(), ("violated".into(), 3));
}

#[test]
fn writes_that_cannot_be_watched_are_refused() {
    let folder = built("arrays");
    for condition in
        ["first->id", "*edge", "(exists i : 0 <= i < 3 : edge[i])", "edge[1]", "(*first).id", "numbers[low]"]
    {
        let ended = check(&folder, "", &format!("invariant unseen {{ return {condition} != 9 }}"));
        ended.expect(125, &["invariant NAME after f, g"]);
    }
    check(&folder, "", "invariant typo { return lwo < 9 }").expect(125, &["unchecked"]);
}

#[test]
fn contracts_see_the_result_and_the_old_values() {
    let folder = built("arrays");
    let contracts = |factor| {
        format!(
            "contract look(n, ret as r) {{ requires n > 0; ensures r == n }}
             contract twice {{
               requires values != NULL
               ensures values[9] == 2 * old(values[9])
               ensures (forall k : 0 <= k < 2 : (sum i : 0 <= i < n : values[i]) == {factor} * old((sum i : 0 <= i < n : values[i])))
             }}"
        )
    };
    check(&folder, "", &contracts(2)).expect(0, &["case: satisfied (4 events)"]);
    check(&folder, "--record run.jsonl", &contracts(3)).expect(66, &["values[i])) = 45"]);
    assert_eq!(first_violation(&folder), json!(["case", "invariant", "twice.ensures.2", "twice"]));
    replay(&folder, "run.jsonl").expect(1, &["broke twice.ensures.2"]);
}

#[test]
fn invariants_run_beside_a_sliced_automaton() {
    let folder = built("arrays");
    let property = "slice on n  state s { transition { event look(n) success seen } }  state seen
                    contract twice(n) { requires n > 10 }";
    check(&folder, "", property).expect(66, &["case: violated (2 events)", "n = 10"]);
    assert_eq!(first_violation(&folder), json!(["case", "invariant", "twice.requires", "twice"]));
    assert_eq!(folder.report()["properties"].as_array().unwrap().len(), 1);
}

/// The state of each violation in the report, followed by `?` if the violation is an undefined term.
fn broken(folder: &Folder) -> Vec<String> {
    let name = |violation: &serde_json::Value| {
        format!("{}{}", violation["state"].as_str().unwrap(), if violation["kind"] == "undefined" { "?" } else { "" })
    };
    folder.report()["violations"].as_array().unwrap().iter().map(name).collect()
}

#[test]
fn each_invariant_is_reported_when_it_breaks_whatever_the_others_do() {
    let folder = Folder::new();
    folder.write(
        "steps.c",
        "int a = 1, b = 1;
         __attribute__((noipa)) void step(int x, int y) { a = x; b = y; }
         int main(void) { step(1, 1); step(0, 1); step(0, 1); step(0, -1); step(1, -1); step(0, 1); step(1, 1);
                          step(0, -1); step(1, 0); step(1, 0); }",
    );
    folder.shell("gcc -g -O2 steps.c -o steps");
    let after = "invariant A after step { return a > 0 }  invariant B after step { return 1 / b > 0 }";
    let beside = format!("state s {{ transition {{ after event step() success s }} }} {after}");
    let both = ["A", "B", "A", "A", "B"];
    for (property, events, expected) in [
        (after, 10, &both[..]),
        (&beside, 10, &both),
        ("invariant A { return a > 0 }  invariant B { return b >= 0 }", 20, &both),
        ("invariant B after step { return 1 / b != 0 }", 10, &["B?"]),
        ("contract step(y) { requires y != 0  requires 1 / y < 9 }", 10, &["step.requires"; 2]),
    ] {
        let assert_report = || {
            assert_eq!(broken(&folder), expected, "{property}");
            assert_eq!(folder.verdict_and_events(), ("violated".into(), events), "{property}");
        };
        folder.write("case.prop", property);
        for options in ["--engine auto", "--engine trap", "--record run.jsonl"] {
            folder.monitor(&format!("{options} --on-violation continue --prop case.prop -- ./steps")).expect(66, &[]);
            assert_report();
        }
        replay(&folder, "run.jsonl --report report.json").expect(1, &[]);
        assert_report();
    }
}
