//! Rust's enums and Go's results in recordings and traces, and the errors about them.

use harness::{Folder, VIOLATED};

use crate::{replay, shell};

/// The status of a replay that finds a violation.
const FAILED: i32 = 1;
const REFUSED: i32 = 125;

fn with_program(case: &str, build: &str) -> Folder {
    let folder = Folder::new();
    folder.copy_in(&format!("tests/runtime/cases/{case}/*")).shell(build);
    folder
}

fn with_enums() -> Folder {
    with_program("rust_enums", "rustc -g --edition 2021 --crate-name enums main.rs -o prog")
}

fn with_results() -> Folder {
    with_program("go_results", "go build -o prog main.go")
}

#[test]
fn a_replay_gives_the_verdict_of_the_run() {
    let (enums, results) = (with_enums(), with_results());
    for (folder, property, status, says) in [
        (&enums, "case.prop", 0, "satisfied"),
        (&enums, "other-variant.prop", VIOLATED, "not the variant whose payload is read"),
        (&enums, "corrupt-tag.prop", VIOLATED, "stands for none of its variants"),
        (&results, "case.prop", 0, "satisfied"),
    ] {
        folder.monitor(&format!("--record run.jsonl --prop {property} -- ./prog")).expect(status, &[says]);
        let live = folder.verdict_and_events();
        replay(folder, &format!("--prop {property} run.jsonl")).expect(status.min(FAILED), &[says]);
        assert_eq!(folder.verdict_and_events(), live, "{property}");
    }
}

#[test]
fn a_trace_holds_them_under_their_source_text() {
    let folder = Folder::new();
    folder.write("rule.prop", "on f() [x is Some => x.Some < 3] { } else fail");
    folder.write("trace.csv", "event,x is Some,x.Some\nf,0,\nf,1,2\nf,1,3\n");
    replay(&folder, "--prop rule.prop trace.csv").has_status(FAILED);
    assert_eq!(folder.events(), 3);
}

#[test]
fn an_error_says_what_there_is() {
    let (enums, results) = (with_enums(), with_results());
    for (folder, event, guard, says) in [
        (&enums, "enums::inspect()", "all.boxed.Some is Square", "it has `Point`, `Circle`, `Box`, `Line`"),
        (&enums, "enums::inspect()", "all.state is Shape::Open", "`State` has no variant `Shape::Open`"),
        (&enums, "enums::inspect()", "all.sure.OK == 1", "it has `Ok`, `Err`"),
        (&enums, "enums::inspect()", "all.nested.None == 1", "the variant `None` has no payload"),
        (&enums, "enums::inspect()", "all.nested == None", "write `all.nested is VARIANT`"),
        (&enums, "enums::inspect()", "n is None", "its type is `u32`"),
        (&enums, "enums::inspect()", "all.nested is not None", "`not x is None`"),
        (&enums, "enums::inspect()", "all.nested is None == 1", "put it in parentheses"),
        (&enums, "after enums::triple()", "ret 1 == 1", "has one result"),
        (&results, "after main.cut()", "ret 2 == 1", "has 2 results"),
        (&results, "main.cut()", "left == 1", "only an `after` event has a result"),
        (&results, "after main.cut()", "lefts == 1", "`left`"),
    ] {
        folder.write("rule.prop", format!("on {event} [{guard}] {{ }} else fail"));
        shell(folder, "monitor --prop rule.prop -- ./prog").expect(REFUSED, &[says]);
    }
}
