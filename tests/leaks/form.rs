//! `while reachable` in a user's own rule, and in each command.

use harness::{ENGINES, Folder, VIOLATED};

const HANDLES: &str = r#"slice on handle
    state closed { on after handle_open(ret as handle) -> open }
    state open accepting while reachable(handle) "handle {handle} was dropped" { on handle_close(handle) -> done }
    state done final"#;

fn built() -> Folder {
    let folder = Folder::with(&[("handles.prop", HANDLES)]);
    folder.build("leaks/handles");
    folder
}

/// The keys of the violations.
fn dropped(folder: &Folder) -> Vec<u64> {
    folder.violations().iter().map(|violation| violation["binding"]["handle"].as_u64().unwrap()).collect()
}

#[test]
fn a_handle_is_pending_once_nothing_holds_it() {
    let folder = built();
    for engine in ENGINES {
        let ended = folder.monitor(&format!("--engine {engine} --prop handles.prop ./handles"));
        ended.expect(VIOLATED, &["was dropped", "nothing can reach it any more", "1 object"]);
        assert_eq!(dropped(&folder), [0x5a5a_0003_0000]);
        assert_eq!(folder.violations()[0]["kind"], "pending");
    }
}

#[test]
fn a_child_is_not_blamed_for_what_its_parent_has_lost() {
    let folder = built();
    folder.monitor("--on-violation continue --prop handles.prop ./handles fork").has_status(VIOLATED);
    assert_eq!(Vec::from_iter(folder.violations().iter().map(|violation| violation["count"].clone())), [1]);
}

#[test]
fn an_end_without_a_search_is_never_satisfied() {
    let folder = built();
    folder.monitor("--prop handles.prop ./handles exec").expect(0, &["inconclusive", "was not searched", "exec"]);
    folder.monitor("--prop handles.prop ./handles raw").expect(125, &["unchecked", "was not searched"]);
}

#[test]
fn a_loss_is_suppressed_and_aborts_as_other_violations_do() {
    let folder = built();
    folder.write("known.supp", "handles:^begin$");
    folder.monitor("--suppressions known.supp --prop handles.prop ./handles").expect(0, &["1 suppressed"]);
    let ended = folder.monitor("--on-violation abort --prop handles.prop -- sh -c './handles; echo status $?'");
    ended.shows(&["status 66"]);
}

#[test]
fn what_else_is_pending_is_reported_beside_a_loss() {
    let folder = built();
    folder.write("all.prop", HANDLES.replace("accepting while reachable(handle)", "non-accepting"));
    folder
        .monitor("--on-violation stop --prop handles.prop --prop all.prop ./handles")
        .expect(VIOLATED, &["handles: violated", "all: violated"]);
}

#[test]
fn only_the_recorded_property_learns_what_was_lost() {
    let folder = built();
    folder.monitor("--record run.jsonl --prop handles.prop ./handles").has_status(VIOLATED);
    folder.run("replay --prop handles.prop --report report.json run.jsonl").has_status(1);
    assert_eq!(dropped(&folder), [0x5a5a_0003_0000]);
    folder.write("handles.prop", HANDLES.replace("dropped", "lost"));
    folder.run("replay --prop handles.prop run.jsonl").expect(2, &["unchecked", "was not searched"]);
}

#[test]
fn a_trace_is_satisfied_only_if_it_leaves_no_object() {
    let opened = "{\"event\":\"handle_open\",\"after\":true,\"args\":{\"handle\":7}}\n";
    let closed = format!("{opened}{{\"event\":\"handle_close\",\"args\":{{\"handle\":7}}}}\n");
    let folder = Folder::with(&[("handles.prop", HANDLES), ("opened.jsonl", opened), ("closed.jsonl", &closed)]);
    folder.run("replay --prop handles.prop closed.jsonl").expect(0, &["satisfied"]);
    let ended = folder.run("replay --prop handles.prop opened.jsonl");
    assert!(ended.errors.contains("was not searched") && !ended.errors.contains("satisfied"), "{ended:?}");
}

#[test]
fn lint_and_graph_know_the_form_and_verify_refuses_it() {
    let model = "component user { state idle { transition { event handle_close(1) success idle } } }";
    let folder = Folder::with(&[("handles.prop", HANDLES), ("user.model", model)]);
    folder.run("lint handles.prop leaks").has_status(0);
    folder.run("graph handles.prop").shows(&["open (while handle is reachable)"]);
    folder.run("verify user.model --prop handles.prop").expect(2, &["a model has no memory"]);
}

#[test]
fn mistakes_in_the_form_are_explained() {
    let folder = Folder::new();
    for (state, message) in [
        ("while reachable(bytes)", "`bytes` is not a slice name"),
        ("while reachable(p, byte)", "the size must be a variable"),
        ("while reachable(p, -8)", "the size must be a variable"),
        ("while reached(p)", "expected `reachable`"),
        ("non-accepting while reachable(p)", "even if its object is reachable"),
        ("final while reachable(p)", "nothing is left to be reachable"),
        ("while reachable(p) while reachable(p)", "only one"),
    ] {
        let text = format!("slice on p initialization {{ bytes = 0 }} state a {{ on f(p) -> b }} state b {state}");
        folder.write("case.prop", text).run("graph case.prop").expect(2, &[message]);
    }
    folder.write("case.prop", "slice on p state a while reachable(p) { on f(p) }");
    folder.run("graph case.prop").expect(2, &["the first state"]);
    // No word is reserved, and `while()` is a hook.
    folder.write("case.prop", "state while while() { on f() -> reachable } state reachable non-accepting");
    folder.run("graph case.prop").has_status(0);
}
