//! `--junit`, as Python's junitparser reads it.

use harness::{Folder, VIOLATED};
use serde_json::{Value, json};

use crate::{finish_odd_job, jobs, line_of};

/// The test cases in `junit.xml`, whose totals must be right.
fn cases(folder: &Folder) -> Vec<Value> {
    // Debian's package is only for Debian's Python, which need not be the first on the path.
    let reader = folder.start(&["/usr/bin/python3", "-c", include_str!("fixtures/read_junit.py")]).finish();
    let read: Value = serde_json::from_str(&reader.has_status(0).output).unwrap();
    assert_eq!(read["stated"], read["counted"]);
    read["cases"].as_array().unwrap().clone()
}

/// Asserts that `case` has one result, of this `kind`, and that its `member` has each of the `pieces`.
#[track_caller]
fn assert_result(case: &Value, kind: &str, member: &str, pieces: &[&str]) {
    let [result] = case["results"].as_array().unwrap().as_slice() else { panic!("{case:#}") };
    assert_eq!(result["kind"], kind);
    for piece in pieces {
        assert!(result[member].as_str().unwrap().contains(piece), "no {piece} in {result:#}");
    }
}

#[test]
fn only_the_violated_property_fails_and_its_failure_has_every_violation() {
    let folder = jobs("jobs.c");
    folder
        .monitor("--prop jobs.prop --prop heap --on-violation continue --junit junit.xml -- ./jobs twice forgotten")
        .has_status(VIOLATED);
    let [jobs, heap] = &cases(&folder)[..] else { panic!() };
    assert_eq!((&jobs["name"], &jobs["class"]), (&json!("jobs"), &json!("./jobs twice forgotten")));
    assert_result(jobs, "Failure", "message", &["(and 1 more)"]);
    let lines = ["finished again", "forgotten"].map(|marker| format!("jobs.c:{}", line_of(marker)));
    assert_result(jobs, "Failure", "text", &["name = \"twice\"", "name = \"forgotten\"", &lines[0], &lines[1]]);
    assert_eq!((&heap["name"], &heap["results"]), (&json!("heap"), &json!([])));
    assert!(heap["output"].as_str().unwrap().contains("heap: satisfied"), "{heap}");
}

#[test]
fn an_unchecked_property_is_an_error_and_an_inconclusive_one_is_skipped() {
    let folder = jobs("jobs.c");
    folder.monitor("--prop jobs.prop --prop glib-iter --junit junit.xml -- ./jobs killed").has_status(125);
    let [jobs, glib] = &cases(&folder)[..] else { panic!() };
    assert_result(jobs, "Skipped", "message", &["inconclusive: "]);
    assert_result(glib, "Error", "message", &["unchecked: ", "g_hash_table_iter_init"]);
}

#[test]
fn a_program_that_cannot_be_run_is_an_error() {
    let folder = Folder::new();
    folder.monitor("--prop heap --junit junit.xml -- ./absent").has_status(127);
    assert_result(&cases(&folder)[0], "Error", "message", &["absent"]);
}

#[test]
fn the_programs_strings_stay_text() {
    let folder = jobs("jobs.c");
    finish_odd_job(&folder, "--junit", "junit.xml").has_status(VIOLATED);
    let [case] = &cases(&folder)[..] else { panic!() };
    let shown = "]]><a href='x'>&amp;{0}[a](b)\\u{1}\\u{1b}[2J\\n\u{fffd}\\u{fffe}";
    assert_result(case, "Failure", "text", &[shown]);
    assert_eq!(case["class"], format!("./jobs {shown}"));
}

#[test]
fn a_replay_has_the_same_report() {
    let folder = jobs("jobs.c");
    folder.monitor("--prop jobs.prop --record run.jsonl -- ./jobs twice").has_status(VIOLATED);
    let replayed = folder.run("replay --prop jobs.prop --junit - run.jsonl");
    folder.write("junit.xml", &replayed.has_status(1).output);
    let [case] = &cases(&folder)[..] else { panic!() };
    assert_eq!(case["class"], "run.jsonl");
    assert_result(case, "Failure", "text", &["name = \"twice\"", "repeated"]);
}
