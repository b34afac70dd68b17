//! `include`, and `-e`.

use harness::{Ended, Folder};

const TRACE: (&str, &str) = ("trace.csv", "put,3\nput,9\n");

#[track_caller]
fn assert_says(ended: &Ended, status: i32, text: &str) {
    assert!(ended.status == status && ended.errors.contains(text), "status {}: {}", ended.status, ended.errors);
}

#[test]
fn a_file_is_found_beside_its_includer_and_is_read_once() {
    let folder = Folder::with(&[
        ("rules/main.prop", "include \"lib/events.prop\"\ninclude \"lib/limit.prop\"\non big(n) fail \"{n} > {MOST}\""),
        (
            "rules/lib/events.prop",
            "\u{feff}include \"limit.prop\"\r\nevent big(n) = put(n) [is_big(n)]\r\non put() fail",
        ),
        ("rules/lib/limit.prop", "const MOST = 2 * 4\nspec is_big(n: int) { return n > MOST }"),
        TRACE,
    ]);
    let ended = folder.run("replay --prop rules/main.prop trace.csv");
    assert_says(&ended, 1, "9 > 8");
    assert_says(&ended, 1, "violated (1 event)");
}

#[test]
fn a_mistake_is_underlined_in_the_file_that_has_it() {
    let folder = Folder::with(&[
        ("main.prop", "include \"lib.prop\"\non e(p) fail"),
        ("lib.prop", "# Events.\nevent e(p) = f(p : pointer)"),
    ]);
    insta::assert_snapshot!(folder.run("lint main.prop").errors.lines().take(5).collect::<Vec<_>>().join("\n"), @r"
    error: there is no type `pointer`
     --> lib.prop:2:20
      |
    2 | event e(p) = f(p : pointer)
      |                    ^^^^^^^
    ");
}

#[test]
fn what_cannot_be_included_is_an_error() {
    let folder = Folder::with(&[
        ("a.prop", "include \"b.prop\"\non f() fail"),
        ("b.prop", "include \"./a.prop\""),
        ("rules.prop", "on f() fail"),
    ]);
    assert_says(&folder.run("lint a.prop"), 2, "a.prop includes b.prop includes a.prop");
    for (name, message) in [
        ("hep", "did you mean `heap`?"),
        ("rules.prop", "has no constant, event or spec"),
        ("/dev/null", "not a regular file"),
    ] {
        assert_says(&folder.run(&format!("lint -e 'include \"{name}\" on f() fail'")), 2, message);
    }
}

#[test]
fn an_included_file_is_never_overwritten() {
    let folder = Folder::with(&[("limit.prop", "const MOST = 8"), TRACE]);
    let ended =
        folder.run("replay -e 'include \"limit.prop\" on put(n) [n > MOST] fail' --report limit.prop trace.csv");
    assert_says(&ended, 2, "limit.prop is an input");
}

#[test]
fn each_text_is_a_property_beside_the_files() {
    let folder = Folder::with(&[("any.prop", "on put(n) [n < 0] fail"), TRACE]);
    let ended = folder.run("replay -e 'on put(n) [n > 99] fail' --prop any.prop -e 'on put(n) [n > 8] fail' trace.csv");
    for line in ["any: satisfied", "rule1: satisfied", "rule2: violated"] {
        assert_says(&ended, 1, line);
    }
    assert_says(&folder.run("replay -e 'on put(n) -> s' trace.csv"), 2, "--> -e:1:14");
    assert!(folder.run("graph -e 'on put(n) fail'").output.contains("put"));
}
