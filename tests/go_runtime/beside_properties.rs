//! The choreography as one check among others.

use harness::Folder;
use serde_json::json;

use crate::fixture;

/// A property about a second call of `main.settle`, which the program calls twice in its fault `parked`, and once in
/// `exit`.
const AT_MOST_ONCE: &str = "
state first { transition { event main.settle() success second } }
state second { transition { event main.settle() success twice } }
state twice non-accepting";

/// The name and the verdict of each check, and the check and the kind of each violation.
fn results(folder: &Folder) -> serde_json::Value {
    let report = folder.report();
    let pairs = |list: &str, [first, second]: [&str; 2]| -> Vec<_> {
        report[list].as_array().unwrap().iter().map(|item| json!([item[first], item[second]])).collect()
    };
    json!([pairs("properties", ["name", "verdict"]), pairs("violations", ["property", "kind"])])
}

fn folders() -> Vec<Folder> {
    let folders = fixture("faults", "-gcflags=-l");
    for folder in &folders {
        folder.write("once.prop", AT_MOST_ONCE);
    }
    folders
}

#[test]
fn each_check_has_its_own_verdict() {
    for folder in folders() {
        let both = "--prop once.prop --prop choreography --on-violation continue";
        folder.monitor(&format!("{both} -- ./prog exit")).expect(66, &["blocked-forever"]);
        let verdicts = json!([["choreography", "violated"], ["once", "satisfied"]]);
        assert_eq!(results(&folder), json!([verdicts, [["choreography", "blocked-forever"]]]));

        folder.monitor(&format!("{both} -- ./prog parked")).expect(66, &["twice"]);
        let found = results(&folder);
        assert_eq!(found[0], json!([["choreography", "violated"], ["once", "violated"]]));
        assert!(found[1].as_array().unwrap().contains(&json!(["once", "state"])), "{found}");
    }
}

/// Whether that search finds the leak depends on the Go release: the violation stops a thread in the middle of Go code,
/// where a stale register can point to the blocked goroutine.
#[test]
fn a_run_that_a_property_ends_still_looks_for_blocked_goroutines() {
    for folder in folders() {
        folder.write("awake.prop", "never { time.Sleep() }");
        for mode in ["--on-violation stop", "--gdb 'gdb -nx -batch'"] {
            let ended = folder.monitor(&format!("-v {mode} --prop awake.prop --prop choreography -- ./prog running"));
            ended.expect(66, &["awake: violated", "the search for blocked goroutines took"]);
        }
    }
}

#[test]
fn the_library_can_ask_for_it_beside_a_property() {
    for folder in folders() {
        let once = propmon::Property::from_file(folder.path("once.prop")).unwrap();
        let mut command = propmon::Command::new(folder.path("prog"));
        command.monitor(folder.monitor_path()).arg("exit").property(&once);
        command.run().unwrap().report.assert_satisfied();
        assert_eq!(command.choreography().run().unwrap().report.verdict(), propmon::Verdict::Violated);
    }
}

#[test]
fn a_property_alone_leaves_the_choreography_unchecked() {
    for folder in folders() {
        folder.monitor("--prop once.prop -- ./prog exit").expect(3, &[]);
        assert_eq!(results(&folder), json!([[["once", "satisfied"]], []]));
        folder.monitor("--prop once.prop --source . -- ./prog exit").expect(66, &["blocked-forever"]);
        folder.monitor("--prop choreography -- ./prog exit").expect(66, &["blocked-forever"]);
    }
}

#[test]
fn a_recording_holds_the_properties_beside_it() {
    for folder in folders() {
        let run = "--prop choreography --prop once.prop --record run.jsonl -- ./prog exit";
        folder.monitor(run).expect(66, &["blocked-forever"]);
        folder.run("replay --prop once.prop run.jsonl").expect(0, &["once: satisfied", "1 event"]);
    }
}

#[test]
fn a_property_can_be_loaded_beside_it_from_the_debugger() {
    for folder in folders() {
        let gdb = "gdb -nx -batch -ex \"monitor load once.prop\" -ex \"monitor disable choreography\" -ex continue";
        let ended = folder.monitor(&format!("--debug --gdb '{gdb}' -- ./prog exit"));
        ended.expect(66, &["blocked-forever", "stays on for the whole run"]);
        assert_eq!(results(&folder)[0], json!([["choreography", "violated"], ["once", "satisfied"]]));
    }
}

#[test]
fn the_name_is_refused_where_it_cannot_mean_the_check() {
    let folder = Folder::new();
    folder.write("choreography", AT_MOST_ONCE);
    folder.monitor("--prop choreography -- true").expect(125, &["only a Go program", "./choreography"]);
    folder.monitor("--prop choreography --prop ./choreography -- true").expect(125, &["rename the property"]);
    Folder::new().run("lint choreography").expect(2, &["only at a launch or an attach"]);
}
