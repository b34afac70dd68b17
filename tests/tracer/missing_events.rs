//! When a run warns of an event that the program lacks.

use harness::Folder;

const WARNING: &str = "the program has no function `withdrew`";
const SUGGESTION: &str = "did you mean `withdraw`?";

fn folder() -> Folder {
    let folder = Folder::with(&[
        ("right.prop", "never { withdraw(amount) [amount > 1000] }"),
        ("wrong.prop", "never { withdrew(amount) [amount > 1000] }"),
        (
            "mixed.prop",
            "state on accepting { transition { event borrow() success on } transition { event withdrew() success on } }",
        ),
        ("Makefile", "check:\n\t./guilty innocent\n\t./guilty plain\n"),
    ]);
    folder.build("tracer/guilty");
    folder
}

#[test]
fn a_wrapper_draws_no_warning_about_events_that_are_found_later() {
    let folder = folder();
    for wrapper in ["make check", "sh -c './guilty plain; true'", "bash -c 'exec ./guilty plain'", "env ./guilty plain"]
    {
        let ended = folder.monitor(&format!("--prop right.prop -- {wrapper}"));
        assert!(!ended.expect(0, &["right: satisfied"]).errors.contains("warning"), "{ended:?}");
    }
}

#[test]
fn a_name_that_no_process_has_gets_one_warning_with_a_suggestion() {
    let folder = folder();
    for command in ["make check", "./guilty plain"] {
        let ended = folder.monitor(&format!("--prop wrong.prop -- {command}"));
        assert_eq!(ended.expect(125, &[SUGGESTION]).errors.matches(WARNING).count(), 1, "{ended:?}");
    }
}

#[test]
fn the_warning_comes_at_the_start_where_the_name_is_clearly_wrong() {
    let folder = folder();
    // This build could start other programs, but it has the property's other event.
    folder.compile("tests/tracer/fixtures/guilty.c", "starter", "-O2 -Wl,-u,system");
    for (property, program) in [("wrong", "guilty"), ("mixed", "starter")] {
        let mut monitor = folder.start_monitor(&format!("--prop {property}.prop -- ./{program} waiting"));
        monitor.await_error(SUGGESTION);
        monitor.finish().has_status(125);
    }
    let mut target = folder.start(&["./starter", "waiting"]);
    target.await_output("ready");
    let mut monitor = folder.start_monitor(&format!("--prop wrong.prop --pid {}", target.pid()));
    monitor.await_error(SUGGESTION);
    monitor.await_error("attached");
    target.finish();
    monitor.finish().has_status(125);
}

#[test]
fn an_attach_does_not_warn_of_an_event_that_another_of_its_processes_has() {
    let folder = folder();
    let mut other = folder.start(&["cat"]);
    other.send_line("ready").await_output("ready");
    let mut target = folder.start(&["./guilty", "waiting"]);
    target.await_output("ready");
    let pids = format!("--pid {} --pid {}", other.pid(), target.pid());
    let ended = folder.monitor(&format!("--prop right.prop --duration 0.01 {pids}"));
    assert!(!ended.expect(0, &["attached"]).errors.contains("warning"), "{ended:?}");
}
