//! `monitor lint`.

mod findings;
mod program;

use harness::Folder;
use serde_json::Value;

/// Lints a property, and returns a line for each finding: its kind, the text that it points at, and any witness.
#[track_caller]
fn lint_in(folder: &Folder, text: &str, options: &str) -> Vec<String> {
    let ended = folder.write("p.prop", text).run(&format!("lint p.prop --json {options}"));
    let answer: Value = serde_json::from_str(&ended.output).unwrap();
    let line = |finding: &Value| {
        let witness = finding.get("witness").map(|witness| format!(" {witness}")).unwrap_or_default();
        format!("{}: {}{witness}", finding["kind"].as_str().unwrap(), finding["term"].as_str().unwrap())
            .replace('"', "")
    };
    let findings: Vec<_> = answer["findings"].as_array().unwrap().iter().map(line).collect();
    ended.expect((!findings.is_empty()).into(), &[]);
    findings
}

#[test]
fn the_stock_properties_and_the_examples_are_clean() {
    let names: Vec<_> = propmon::internals::lang::stock::all().map(|stock| stock.name).collect();
    let folder = Folder::new();
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");
    let monitor = folder.monitor_path();
    let names = names.join(" ");
    folder.shell(&format!("'{monitor}' lint {names} >&2"));
    folder.shell(&format!("find '{examples}' -name '*.prop' -exec '{monitor}' lint {{}} + >&2"));
    folder.compile("examples/prodcons.c", "prodcons", "-O2");
    let ended = folder.run(&format!("lint '{examples}/queue.prop' heap mutex fds files --program prodcons"));
    assert_eq!(ended.expect(0, &[]).output, "no findings\n");
}

#[test]
fn a_finding_looks_like_an_error_of_the_language() {
    let folder = Folder::new();
    folder.write(
        "mean.prop",
        "initialization { n = 0 }
state idle { transition { event start(size) success { n = size } busy } }
state busy { transition { event report(total) { return total / n < 100 } failure bad } }
state bad non-accepting
state done",
    );
    insta::assert_snapshot!(folder.run("lint mean.prop").expect(1, &[]).output, @r"
    warning: this term can be undefined: division by zero
     --> mean.prop:3:56
      |
    3 | state busy { transition { event report(total) { return total / n < 100 } failure bad } }
      |                                                        ^^^^^^^^^
      |
      = help: for example at `start` with size = 0
      = help: and then at `report` with total = 0, n = 0

    warning: the state `done` is unreachable
     --> mean.prop:5:7
      |
    5 | state done
      |       ^^^^
      |
      = help: no transition leads to it from another state

    2 findings
    ");
}

#[test]
fn a_broken_file_is_an_error_and_the_others_are_still_checked() {
    let folder = Folder::new();
    folder.write("broken.prop", "state").write("idle.prop", "\u{feff}\r\nstate idle\r\n");
    let ended = folder.run("lint broken.prop absent.prop idle.prop");
    assert!(ended.expect(2, &["broken.prop:1", "absent.prop"]).output.contains("idle.prop:2"));
}

#[test]
fn a_flood_of_findings_is_counted() {
    let folder = Folder::new();
    folder
        .write("p.prop", format!("state a non-accepting {{ {} }}", "transition { event f() success a }\n".repeat(301)));
    let ended = folder.run("lint p.prop");
    assert!(ended.expect(1, &[]).output.ends_with("300 findings, of which the first 200 are shown\n"));
}

#[test]
fn a_question_left_open_is_not_called_clean() {
    let ended = Folder::new().run("lint mutex --timeout 0");
    assert!(ended.expect(2, &[]).output.contains("unknown: the solver ran out of time"));
}
