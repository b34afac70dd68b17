//! Running a C program under properties.

use harness::{Folder, monitor_path};
use propmon::{Command, Property, Value, Verdict, ViolationKind};

use crate::queue;

/// A folder with `queue.c`, built as `queue`.
fn built() -> Folder {
    let folder = Folder::new();
    folder.compile("tests/api/queue.c", "queue", "-O0");
    folder
}

fn pushing(folder: &Folder, items: u32) -> Command {
    let mut command = Command::new("./queue");
    command.monitor(monitor_path()).current_dir(folder.root()).arg(items.to_string());
    command
}

#[test]
fn a_correct_program_gives_its_own_output_and_status() {
    let folder = built();
    // `monitor` has these statuses of its own too.
    for status in [0, 66, 125, 127] {
        let output = pushing(&folder, 2).property(&queue()).env("STATUS", status.to_string()).run().unwrap();
        output.report.assert_satisfied();
        assert_eq!(output.report.summary("queue").unwrap().events, 3);
        assert_eq!((output.status, &output.stdout[..], &output.stderr[..]), (Some(status), &b"held 2\n"[..], &b""[..]));
    }
}

#[test]
fn a_violation_stops_the_program_and_fails_a_test_with_its_story() {
    let folder = built();
    let output = pushing(&folder, 3).property(&queue()).run().unwrap();
    assert_eq!((output.status, output.stdout.len()), (None, 0));
    let [violation] = output.report.violations() else { panic!("{}", output.report) };
    assert_eq!((violation.kind(), violation.state()), (ViolationKind::State, "overflow"));
    assert!(matches!(violation.value("queue"), Some(Value::Address(_))));
    let last = violation.history().last().unwrap();
    assert_eq!(last.caller.as_deref(), Some("main"));
    assert!(last.arguments.contains(&("item".to_owned(), Value::Integer(2))));

    let panic = std::panic::catch_unwind(|| output.report.assert_satisfied()).unwrap_err();
    let message = panic.downcast_ref::<String>().unwrap();
    for words in ["held < capacity  is false  (queue.prop:8)", "queue_push(&queue, item);", "queue: violated"] {
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn a_violation_has_its_message_its_count_and_its_stacks() {
    let folder = built();
    let odd = Property::parse("odd", r#"never "an odd item" { queue_push(queue, item) [item % 2 == 1] }"#).unwrap();
    let output = pushing(&folder, 6).property(&odd).stack_depth(2).keep_going(true).run().unwrap();
    let [violation] = output.report.violations() else { panic!("{}", output.report) };
    assert_eq!((violation.message(), violation.count()), (Some("an odd item"), 3));
    assert!(violation.executable().unwrap().ends_with("/queue"));
    assert_eq!(violation.backtrace()[0].function.as_deref(), Some("queue_push"));
    let [caller, start_up] = &violation.history().last().unwrap().stack[..] else { panic!("{violation:?}") };
    assert_eq!((caller.function.as_deref(), caller.line), (Some("main"), Some(16)));
    assert_eq!((caller, start_up), (&violation.backtrace()[1], &violation.backtrace()[2]));
}

#[test]
fn a_program_can_keep_going_under_several_properties() {
    let folder = built();
    let small = "state any { transition { event queue_push(queue, item) { return item < 9 } success any failure big } }
        state big non-accepting";
    // The name of a stock property must not make it that one.
    let small = Property::parse("heap", small).unwrap();
    let output = pushing(&folder, 3).property(&queue()).property(&small).keep_going(true).run().unwrap();
    assert_eq!(output.stdout, b"held 3\n");
    let results = output.report.summaries().iter().map(|summary| (&*summary.name, summary.verdict, summary.events));
    assert_eq!(Vec::from_iter(results), [("queue", Verdict::Violated, 4), ("heap", Verdict::Satisfied, 3)]);
}

#[test]
fn an_event_that_the_program_lacks_is_unchecked() {
    let folder = built();
    let absent = Property::parse("absent", "state any { transition { event queue_peek() success any } }").unwrap();
    let output = pushing(&folder, 1).property(&absent).run().unwrap();
    assert_eq!((output.report.verdict(), output.status), (Verdict::Unchecked, None));
    assert!(output.report.to_string().contains("queue_peek"), "{}", output.report);
}

#[test]
fn what_cannot_be_started_is_an_error() {
    let folder = built();
    let queue = queue();
    let typo = "state s { transition { event queue_push() { return itme > 0 } success s } }";
    let typo = Property::parse("typo", typo).unwrap();
    for (result, words) in [
        (Command::new(folder.path("absent")).monitor(monitor_path()).property(&queue).run(), "cannot run"),
        (pushing(&folder, 1).monitor(folder.path("absent")).property(&queue).run(), "Command::monitor"),
        (pushing(&folder, 1).current_dir(folder.path("absent")).property(&queue).run(), "cannot run in"),
        (pushing(&folder, 1).property(&queue).property(&queue).run(), "queue.prop and queue.prop both have"),
        (pushing(&folder, 1).property(&typo).run(), "did you mean `item`?"),
        (pushing(&folder, 1).run(), "only a Go program"),
    ] {
        let error = result.unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn runs_on_several_threads_leave_each_other_alone() {
    let folder = built();
    std::thread::scope(|scope| {
        for items in 0..6 {
            let mut command = pushing(&folder, items);
            scope.spawn(move || assert_eq!(command.property(&queue()).run().unwrap().report.is_satisfied(), items < 3));
        }
    });
}
