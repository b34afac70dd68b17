//! `%p` in the paths of outputs.

use harness::{Folder, VIOLATED};

#[test]
fn every_output_is_named_after_the_launched_program() {
    let folder = Folder::with(&[("rule.prop", "never { withdraw(amount) [amount > 100] }")]);
    let outputs = "--report %p.json --html %p.html --junit %p.xml --sarif %p.sarif --record %p.jsonl --core %p.core";
    let ended = folder.build("tracer/guilty").run(&format!("-p rule.prop {outputs} sh -c 'echo $$; ./guilty plain'"));
    let pid = ended.has_status(VIOLATED).output.trim();
    for extension in ["json", "html", "xml", "sarif", "jsonl", "core"] {
        assert!(folder.path(&format!("{pid}.{extension}")).exists(), "{extension}");
    }
    assert!(folder.read(&format!("{pid}.json")).contains("violated"));
}

#[test]
fn a_bad_path_is_refused_before_the_program_runs() {
    let folder = Folder::new();
    for outputs in
        ["--report no/%p", "--record no/%p", "--core no/%p", "--html %p --junit no/x", "--html %p --sarif %p"]
    {
        let ended = folder.run(&format!("--prop heap {outputs} -- echo ran"));
        assert_eq!(ended.has_status(125).output, "", "{outputs}");
    }
}

#[test]
fn an_attach_uses_the_pid_that_it_was_given() {
    let folder = Folder::new();
    let mut target = folder.build("tracer/guilty").start(&["./guilty", "waiting"]);
    target.await_output("ready");
    let pid = target.pid();
    folder.run(&format!("--prop heap --duration 0.01 --report 5%-%%p-%p --pid {pid}")).has_status(0);
    assert!(folder.read(&format!("5%-%p-{pid}")).contains("heap"));
}

#[test]
fn a_replay_uses_its_own_pid() {
    let folder = Folder::with(&[("rule.prop", "never { f() }"), ("trace.jsonl", "{\"event\": \"f\"}\n")]);
    let replay =
        folder.start(&[folder.monitor_path(), "replay", "-p", "rule.prop", "--report", "%p.json", "trace.jsonl"]);
    let pid = replay.pid();
    replay.finish().has_status(1);
    assert!(folder.read(&format!("{pid}.json")).contains("violated"));
}
