//! The page of `--html`, as a real browser shows it.

use harness::{DebugCase, VIOLATED};
use serde_json::{Value, json};

use crate::{doors, shell};

const BROWSER_OPTIONS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --user-data-dir=profile --allow-file-access-from-files --dump-dom";

/// What `fixtures/inspect.html` finds in `page.html`.
fn browse(case: &DebugCase) -> Value {
    case.folder.write("inspect.html", include_str!("fixtures/inspect.html"));
    let mut browser = case.command("chromium");
    browser.args(BROWSER_OPTIONS.split(' '));
    if nix::unistd::geteuid().is_root() {
        browser.arg("--no-sandbox");
    }
    let output = browser.arg(format!("file://{}", case.folder.path("inspect.html").display())).output().unwrap();
    let document = String::from_utf8_lossy(&output.stdout);
    let seen = document.split_once("id=\"seen\">").and_then(|(_, rest)| rest.split_once("</pre>"));
    serde_json::from_str(seen.unwrap_or_else(|| panic!("{output:?}")).0).unwrap()
}

#[track_caller]
fn assert_reads(page: &Value, pieces: &[&str]) {
    let text = page["text"].as_str().unwrap();
    for piece in pieces {
        assert!(text.contains(piece), "no `{piece}` in:\n{text}");
    }
    assert_eq!(page["strangers"], 0);
}

#[test]
fn a_run_shows_the_path_the_history_and_the_source_and_all_of_it_stays_text() {
    let case = doors();
    case.folder.write("<i>&amp;", "odd 7 open 7");
    shell(&case, "monitor --prop rule.prop --html page.html -- ./program '<i>&amp;'").has_status(VIOLATED);
    let page = browse(&case);
    assert_eq!(page["title"], "monitor: ./program <i>&amp;");
    assert_eq!(page["red_states"], json!(["forced", "open", "shut"]));
    assert_eq!(page["red_labels"], 2, "door_shut was never taken");
    assert!(page["marked_lines"][1].as_str().unwrap().ends_with("door_open(n, \"ann\");"), "{page}");
    let history = r#"door_open(who="\u{1b}[2J\"<i>&lt;")"#;
    assert_reads(&page, &["property rule violated for door = 7", history, "open → forced", "</pre><script>"]);
    assert_reads(&page, &["door_open led to state forced"]);
}

#[test]
fn a_double_free_shows_its_former_life_with_the_source_of_each_stack() {
    let case = DebugCase::build("tests/view/fixtures/names.c", "-O0", "never { name_print() }");
    case.folder.write("known.supp", "heap:<i>gone\n");
    let options = "--prop heap --prop rule.prop --suppressions known.supp --html page.html";
    shell(&case, &format!("monitor {options} -- ./program")).has_status(VIOLATED);
    let page = browse(&case);
    assert_reads(
        &page,
        &["invalid free", "(program, thread ", "block was already freed", "from name_new at", "from name_drop at"],
    );
    assert_reads(&page, &["never happened: name_print", "heap:<i>gone (known.supp:1) matched nothing"]);
    let marked = page["marked_lines"].to_string();
    for line in ["malloc(32)", "= name_new()", "/* first */", "/* second */"] {
        assert!(marked.contains(line), "no `{line}` in {marked}");
    }
}

#[test]
fn a_replay_has_a_page_whether_or_not_it_finds_anything() {
    let case = doors();
    let replay = "monitor replay --prop rule.prop --html page.html trace.csv";
    shell(&case, &format!("printf 'door_open,1,<i>x\\ndoor_open,1,y\\n' >trace.csv; {replay}")).has_status(1);
    assert_reads(&browse(&case), &["violated", "door_open(who=\"<i>x\")", "event 2"]);
    shell(&case, &format!("echo door_open,1,x >trace.csv; {replay}")).has_status(0);
    let page = browse(&case);
    assert_reads(&page, &["satisfied", "forced"]);
    assert_eq!(page["red_states"], json!([]));
}

#[test]
fn a_bad_path_is_refused_before_the_work() {
    let case = doors();
    let run = shell(&case, "monitor --prop rule.prop --html no/page.html -- echo started");
    run.has_status(125).shows(&["cannot write the page no/page.html"]).lacks("started");
    let replay =
        shell(&case, "echo door_shut,1 >t.csv; monitor replay --prop rule.prop --html t.csv t.csv || cat t.csv");
    replay.shows(&["would be overwritten", "door_shut,1"]);
}
