//! Feeding events to a checker.

use std::time::Duration;

use harness::{Ended, Folder};
use propmon::{Checker, Event, Property, Value, Verdict, ViolationKind};

use crate::queue;

const FILES: &str = "slice on name
    state closed { transition { after event open(name, ret as fd) { return fd >= 0 } success { print(fd) } open } }
    state open non-accepting { transition { event close(name) success closed } }";

fn checker(text: &str) -> Checker {
    Checker::new([&Property::parse("p", text).unwrap()]).unwrap()
}

/// A checker for which each `event` must make `guard` true.
fn guarded(event: &str, guard: &str) -> Checker {
    checker(&format!(
        "spec total(xs: seq int) {{ return (sum i : 0 <= i < #xs : xs[i]) }}
         state ok {{ transition {{ event {event} {{ return {guard} }} success ok failure bad }} }}
         state bad non-accepting"
    ))
}

fn push(queue: u64, item: i32) -> Event {
    Event::call("queue_push").with("queue", Value::Address(queue)).with("item", item)
}

#[test]
fn a_violation_has_its_instance_and_history_and_the_report_is_that_of_a_replay() {
    let mut checker = Checker::new([&queue()]).unwrap();
    let init = Event::call("queue_init").with("queue", Value::Address(16)).with("size", 1);
    for event in [init, Event::call("unrelated"), push(16, 7)] {
        assert!(checker.feed(&event).unwrap().is_empty());
    }
    let violations = checker.feed(&push(16, 8).on_thread(3)).unwrap();
    let [violation] = &violations[..] else { panic!("{violations:?}") };
    assert_eq!(
        (violation.property(), violation.kind(), violation.state()),
        ("queue", ViolationKind::State, "overflow")
    );
    assert_eq!(violation.instance(), [("queue".to_owned(), Value::Address(16))]);
    assert_eq!((violation.event_index(), violation.thread()), (Some(4), Some(3)));
    let moves = Vec::from_iter(violation.history().iter().map(|step| (step.to.as_str(), step.event_index.unwrap())));
    assert_eq!(moves, [("ready", 1), ("ready", 3), ("overflow", 4)]);

    let trace = r#"{"event": "queue_init", "args": ["0x10", 1]}
        {"event": "unrelated"}
        {"event": "queue_push", "args": ["0x10", 7]}
        {"event": "queue_push", "args": ["0x10", 8], "thread": 3}
        {"exit": 0}"#;
    let folder = Folder::with(&[("trace.jsonl", trace)]);
    let property = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/queue.prop");
    let Ended { output: json, errors: text, .. } =
        folder.run(&format!("replay --prop '{property}' --report - trace.jsonl"));
    let report = checker.finish().unwrap();
    assert_eq!((report.to_json(), report.to_string()), (json, text));
}

#[test]
fn a_pending_instance_is_a_violation_at_the_finish_and_not_at_a_detach() {
    let opened = || {
        let mut checker = checker(FILES);
        checker.feed(&Event::call("open").with("name", "ignored")).unwrap();
        checker.feed(&Event::after("open").with("name", "log").with("fd", 3)).unwrap();
        assert_eq!([checker.take_printed(), checker.take_printed()], ["3\n", ""]);
        checker
    };
    let report = opened().finish().unwrap();
    assert_eq!(report.violations()[0].kind(), ViolationKind::Pending);
    assert_eq!(report.violations()[0].value("name"), Some(&"log".into()));
    assert_eq!(opened().detach().unwrap().verdict(), Verdict::Inconclusive);
    let mut closed = opened();
    closed.feed(&Event::call("close").with("name", "log")).unwrap();
    closed.finish().unwrap().assert_satisfied();
}

#[test]
fn values_keep_their_types() {
    let f = || Event::call("f");
    for (declaration, guard, event) in [
        ("f(x)", "x == -1", f().with("x", -1)),
        ("f(x)", "x > 0", f().with("x", u64::MAX)),
        ("f(x)", "x == 1", f().with("x", true)),
        ("f(x)", "x * 2 == 5", f().with("x", 2.5)),
        ("f(x)", "x == \"0x10\"", f().with("x", "0x10")),
        ("f(x: str)", "x == \"12\"", f().with("x", 12)),
        ("f(x)", "x == 2", f().with("x", 1).with("x", 2)),
        ("f(q)", "q->size == 4", f().with("q", Value::Address(8)).with("q->size", 4)),
        ("f()", "thread == 7", f().on_thread(7)),
        ("f(xs)", "total(xs) == 6", f().with_array("xs", [1, 2, 3])),
    ] {
        let mut checker = guarded(declaration, guard);
        checker.feed(&event).unwrap();
        checker.finish().unwrap().assert_satisfied();
    }
}

#[test]
fn what_was_not_checked_is_never_satisfied() {
    for (event, verdict, reason) in [
        (Event::call("push"), Verdict::Unchecked, "event 1 has no value for `x`"),
        (Event::call("push").with("x", Value::Unknown), Verdict::Unchecked, "event 1 has no value for `x`"),
        (Event::call("psuh").with("x", 1), Verdict::Inconclusive, "it has `psuh`, where the property says `push`"),
    ] {
        let mut checker = guarded("push(x)", "x > 0");
        checker.feed(&event).unwrap();
        let report = checker.finish().unwrap();
        let summary = report.summary("p").unwrap();
        assert!(
            !report.is_satisfied() && summary.verdict == verdict && summary.reasons[0].contains(reason),
            "{report}"
        );
    }
}

#[test]
fn an_unfit_value_fails_the_checker_for_good() {
    for (guard, event, words) in [
        ("x > 0", Event::call("f").with("x", "x".repeat(1 << 17)), "the limit for a string"),
        ("total(x) > 0", Event::call("f").with("x", 1), "an array of 64-bit integers"),
    ] {
        let mut checker = guarded("f(x)", guard);
        assert!(checker.feed(&event).unwrap_err().to_string().contains(words));
        assert!(checker.feed(&Event::call("unrelated")).is_err());
        assert!(checker.finish().is_err());
    }
}

#[test]
fn checkers_work_side_by_side_and_count_what_they_do_not_list() {
    let queue = queue();
    std::thread::scope(|scope| {
        for queues in [50, 150, 5000] {
            let queue = &queue;
            scope.spawn(move || {
                let mut checker = Checker::new([queue]).unwrap();
                for address in 0..queues {
                    let init = Event::call("queue_init").with("queue", Value::Address(address)).with("size", 0);
                    checker.feed(&init).unwrap();
                    checker.feed(&push(address, 1)).unwrap();
                }
                let report = checker.finish().unwrap();
                assert_eq!(report.violations().len() as u64, queues.min(100));
                assert_eq!(report.summaries()[0].unlisted_violations, queues.saturating_sub(100));
            });
        }
    });
}

#[test]
fn time_passes_with_events_or_without() {
    let text = "slice on id
        state idle { on request(id) -> waiting }
        state waiting { on reply(id) -> idle  timeout 50ms fail \"late\" }";
    let request = |id: i32, time| Event::call("request").with("id", id).at(Duration::from_millis(time));
    let late =
        |violations: Vec<propmon::Violation>| Vec::from_iter(violations.iter().map(|it| it.value("id").cloned()));
    let mut answers = checker(text);
    assert_eq!(late(answers.feed(&request(1, 0)).unwrap()), []);
    assert_eq!(late(answers.feed(&request(2, 50)).unwrap()), []);
    assert_eq!(late(answers.feed(&request(3, 51)).unwrap()), [Some(Value::Integer(1))]);
    assert_eq!(late(answers.advance_to(Duration::MAX).unwrap()), [2, 3].map(|id| Some(Value::Integer(id))));

    let error = checker(text).feed(&Event::call("request").with("id", 1)).unwrap_err();
    assert!(error.to_string().contains("it has no time"), "{error}");
}
