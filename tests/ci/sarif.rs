//! `--sarif`: where its results are, what they hold, and what it says of properties that were not checked.

use std::collections::HashSet;

use harness::{Folder, Running, VIOLATED};
use serde_json::{Value, json};

use crate::{finish_odd_job, jobs, line_of};

/// The only run of the log in `log.sarif`, which must keep SARIF's general rules.
fn run_in(folder: &Folder) -> Value {
    let log: Value = serde_json::from_str(&folder.read("log.sarif")).unwrap();
    assert_eq!(log["version"], "2.1.0");
    assert_sound("", &log);
    let [run] = log["runs"].as_array().unwrap().as_slice() else { panic!("{log:#}") };
    assert_eq!(run["tool"]["driver"]["name"], "monitor");
    for result in elements(&run["results"]) {
        let index = result["ruleIndex"].as_u64().unwrap() as usize;
        assert_eq!(run["tool"]["driver"]["rules"][index]["id"], result["ruleId"]);
        assert!(result["message"]["text"].is_string());
    }
    run.clone()
}

/// Asserts what the schema and the standard demand of `value`, the member `name` of some object, and of all inside it.
fn assert_sound(name: &str, value: &Value) {
    match (name, value) {
        (_, Value::Null) => panic!("{name} is null"),
        ("uri", Value::String(uri)) => {
            assert!(uri.chars().all(|letter| letter.is_ascii_alphanumeric() || "/:%-._~".contains(letter)), "{uri}");
        }
        ("startLine" | "startColumn" | "occurrenceCount", number) => assert!(number.as_u64().unwrap() > 0),
        (_, Value::Array(elements)) => {
            if ["stacks", "rules", "relatedLocations"].contains(&name) {
                assert_eq!(HashSet::<&Value>::from_iter(elements).len(), elements.len(), "{name} repeat");
            }
            for element in elements {
                assert_sound("", element);
            }
        }
        (_, Value::Object(members)) => {
            for (name, member) in members {
                assert_sound(name, member);
            }
        }
        _ => {}
    }
}

fn elements(array: &Value) -> &[Value] {
    array.as_array().unwrap()
}

/// Checks a program with these `arguments`, and returns the results of its violations.
fn results(folder: &Folder, arguments: &str) -> Vec<Value> {
    folder.monitor(&format!("--on-violation continue --sarif log.sarif {arguments}")).has_status(VIOLATED);
    elements(&run_in(folder)["results"]).to_vec()
}

/// The `location` as its URI and its line.
fn place(location: &Value) -> String {
    let physical = &location["physicalLocation"];
    format!("{}:{}", physical["artifactLocation"]["uri"].as_str().unwrap(), physical["region"]["startLine"])
}

fn marked(marker: &str) -> String {
    format!("jobs.c:{}", line_of(marker))
}

#[test]
fn a_result_is_at_the_guilty_call_and_has_the_history() {
    let folder = jobs("jobs.c");
    let [result] = &results(&folder, "--prop heap --prop jobs.prop -- ./jobs twice")[..] else { panic!() };
    assert_eq!((&result["ruleId"], &result["level"]), (&json!("jobs"), &json!("error")));
    assert_eq!(place(&result["locations"][0]), marked("finished again"));
    let history = ["started", "finished", "finished again"].map(marked);
    let [backtrace, moves @ ..] = elements(&result["stacks"]) else { panic!() };
    assert_eq!(backtrace["frames"][0]["location"]["logicalLocations"][0]["fullyQualifiedName"], "job_finish");
    assert_eq!(Vec::from_iter(moves.iter().map(|stack| place(&stack["frames"][0]["location"]))), history);
    let flow = elements(&result["codeFlows"][0]["threadFlows"][0]["locations"]);
    assert_eq!(Vec::from_iter(flow.iter().map(|step| place(&step["location"]))), history);
}

#[test]
fn a_result_is_never_in_the_c_library() {
    let folder = jobs("jobs.c");
    let found = results(&folder, "--prop jobs.prop -- ./jobs forgotten callback");
    let places = Vec::from_iter(found.iter().map(|result| place(&result["locations"][0])));
    assert_eq!(places, ["compared", "forgotten"].map(marked));
    assert_eq!(place(&results(&folder, "--prop heap -- ./jobs freed")[0]["locations"][0]), marked("freed again"));
}

#[test]
fn copies_of_a_violation_are_counted() {
    let folder = jobs("jobs.c");
    let found = results(&folder, "--prop jobs.prop -- ./jobs loop");
    assert_eq!(found.len(), folder.violations().len());
    assert_eq!(found.iter().map(|result| result["occurrenceCount"].as_u64().unwrap()).sum::<u64>(), 3);
}

#[test]
fn a_uri_is_escaped_and_is_relative_inside_the_working_directory() {
    let folder = jobs("my src/a#b:é%.c");
    let encoded = "my%20src/a%23b%3A%C3%A9%25.c";
    let root = format!("file://{}/", folder.root().canonicalize().unwrap().display());
    let artifact = |result: &Value| result["locations"][0]["physicalLocation"]["artifactLocation"].clone();
    // The compiler records a path that leads through a symbolic link and a parent directory.
    folder.shell("mkdir build; ln -s . link; cd link/build; gcc -g ../my*/*.c -o ../roundabout");
    for program in ["jobs", "roundabout"] {
        let found = results(&folder, &format!("--prop jobs.prop -- ./{program} twice"));
        assert_eq!(artifact(&found[0]), json!({"uri": encoded, "uriBaseId": "%SRCROOT%"}));
    }
    assert_eq!(run_in(&folder)["originalUriBaseIds"]["%SRCROOT%"]["uri"], root);

    let mut elsewhere = folder.command(folder.monitor_path());
    elsewhere.current_dir(folder.path("build"));
    elsewhere.args(["--prop", "../jobs.prop", "--sarif", "../log.sarif", "--", "../jobs", "twice"]);
    Running::start(&mut elsewhere).finish().has_status(VIOLATED);
    assert_eq!(artifact(&run_in(&folder)["results"][0]), json!({"uri": format!("{root}{encoded}")}));
}

#[test]
fn without_debug_information_a_result_is_at_an_offset_in_the_program() {
    let folder = jobs("jobs.c");
    folder.shell("strip jobs");
    let location = &results(&folder, "--prop heap -- ./jobs freed")[0]["locations"][0]["physicalLocation"];
    assert_eq!(location["artifactLocation"]["uri"], "jobs");
    assert!(location["address"]["relativeAddress"].is_u64(), "{location}");
}

#[test]
fn fingerprints_differ_between_faults_and_outlast_an_edit() {
    let fingerprints = |folder: &Folder, faults: &str| {
        let found = results(folder, &format!("--prop jobs.prop -- ./jobs {faults}"));
        Vec::from_iter(found.iter().map(|result| result["partialFingerprints"]["violation/v1"].clone()))
    };
    let before = fingerprints(&jobs("jobs.c"), "stray loop twice");
    assert_eq!(HashSet::<&Value>::from_iter(&before).len(), before.len());
    // In another checkout, lines have moved and the first fault has gone.
    let edited = jobs("jobs.c");
    edited.shell("sed -i '1i int added(void) { return 1; }' jobs.c; gcc -g -O2 jobs.c -o jobs");
    assert_eq!(fingerprints(&edited, "loop twice"), before[1..]);
}

#[test]
fn a_clean_run_has_no_results_and_a_doubtful_one_has_notifications() {
    let folder = jobs("jobs.c");
    folder.monitor("--prop jobs.prop --sarif log.sarif -- ./jobs").has_status(0);
    let run = run_in(&folder);
    assert_eq!((&run["results"], &run["invocations"][0]["executionSuccessful"]), (&json!([]), &json!(true)));
    assert_eq!(run["invocations"][0]["toolExecutionNotifications"], json!([]));

    folder.monitor("--prop jobs.prop --prop glib-iter --sarif log.sarif -- ./jobs killed").has_status(125);
    let invocation = &run_in(&folder)["invocations"][0];
    assert_eq!(invocation["executionSuccessful"], false);
    for (property, level, verdict) in [("jobs", "warning", "inconclusive"), ("glib-iter", "error", "unchecked")] {
        let notifications = elements(&invocation["toolExecutionNotifications"]);
        let first = notifications.iter().find(|it| it["associatedRule"]["id"] == property).unwrap();
        assert_eq!(first["level"], level);
        assert!(first["message"]["text"].as_str().unwrap().contains(verdict), "{first}");
    }
}

#[test]
fn the_programs_strings_are_neither_placeholders_nor_links() {
    let folder = jobs("jobs.c");
    finish_odd_job(&folder, "--sarif", "log.sarif").has_status(VIOLATED);
    let result = &run_in(&folder)["results"][0];
    let text = result["message"]["text"].as_str().unwrap();
    assert!(text.contains(r"\]\]><a href='x'>&amp;{{0}}\[a\](b)\\u{{1}}\\u{{1b}}\[2J\\n"), "{text}");
    assert_eq!(result["properties"]["binding"]["name"], *String::from_utf8_lossy(crate::ODD_NAME));
}

#[test]
fn a_result_of_a_replay_is_at_the_guard() {
    let property = "state low accepting {\n  transition { event set(n) { return n < 3 } failure high }\n}\n\
                    state high non-accepting";
    let folder = Folder::with(&[("level.prop", property), ("trace.csv", "set,1\nset,5\n")]);
    folder.run("replay --prop level.prop --sarif log.sarif trace.csv").has_status(1);
    assert_eq!(place(&run_in(&folder)["results"][0]["locations"][0]), "level.prop:2");
}

#[test]
fn a_goroutines_result_is_at_its_own_line_and_shows_the_channels_past() {
    let folder = Folder::new();
    folder.copy_in("examples/ci/go/*").shell("go test -c -o worker.test");
    let [result] = &results(&folder, "-- ./worker.test -test.run TestStopTwice")[..] else { panic!() };
    assert_eq!(result["ruleId"], "choreography");
    assert_eq!(place(&result["locations"][0]), "worker.go:10");
    let related = Vec::from_iter(elements(&result["relatedLocations"]).iter().map(place));
    assert!(related.ends_with(&["worker.go:5".into(), "worker.go:10".into()]), "{related:?}");
}
