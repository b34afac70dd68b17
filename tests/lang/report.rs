//! How a report is written.

use propmon::internals::base::report::{
    Cause, Move, Outcome, Report, StackFrame, Summary, Verdict, Violation, ViolationKind,
};
use propmon::internals::base::value::Format;
use propmon::internals::base::value::Value;
use serde_json::json;

fn named(name: &str, value: Value) -> (String, Value) {
    (name.to_owned(), value)
}

fn frame(function: &str, file: &str, line: u32) -> StackFrame {
    StackFrame { function: Some(function.into()), file: Some(file.into()), line: Some(line), ..StackFrame::default() }
}

fn violation() -> Violation {
    let queue = named("queue", Value::Address(0x4052a0));
    let push = |item, to: &str| Move {
        event: "push".into(),
        arguments: vec![queue.clone(), named("item", Value::Integer(item))],
        from: "ready".into(),
        to: to.into(),
        stack: vec![frame("produce", "/src/main.c", 40)],
        ..Move::default()
    };
    Violation {
        binding: vec![queue.clone()],
        variables: vec![named("N", Value::Integer(7))],
        cause: Some(Cause {
            event: "push".into(),
            expression: "N <\n    queue->size".into(),
            location: "queue.prop:12".into(),
            outcome: Outcome::Failed,
            values: vec![named("N", Value::Integer(7)), named("queue->size", Value::Integer(7))],
        }),
        history: vec![push(9, "ready"), push(10, "sink")],
        history_truncated: true,
        process: Some(41),
        thread: Some(42),
        backtrace: vec![
            frame("push", concat!(env!("CARGO_MANIFEST_DIR"), "/LICENSE"), 1),
            frame("produce", "/src/main.c", 40),
            StackFrame { address: 0x7f10, module: Some("/lib/libc.so.6".into()), ..StackFrame::default() },
        ],
        ..Violation::new("queue".into(), ViolationKind::State, "sink".into())
    }
}

fn as_json(violation: Violation) -> serde_json::Value {
    let summary = Summary { verdict: Verdict::Violated, events: 41, ..Summary::blank("queue".into()) };
    let mut bytes = Vec::new();
    Report { properties: vec![summary], violations: vec![violation], ..Report::default() }
        .write_json(&mut bytes)
        .unwrap();
    serde_json::from_slice(&bytes).unwrap()
}

#[test]
fn a_violation_on_the_terminal() {
    insta::assert_snapshot!(violation().render(false), @r"
    monitor: property queue violated for queue = 0x4052a0
      push led to state sink (thread 42, process 41)
      guard      N < queue->size  is false  (queue.prop:12)
      with       N = 7, queue->size = 7
      variables  N = 7
      history (earlier events omitted)
        push(item=9)   ready -> ready  from produce at main.c:40
        push(item=10)  ready -> sink   from produce at main.c:40
      backtrace
        #0  push at LICENSE:1
               1 | MIT License
        #1  produce at /src/main.c:40
        #2  0x7f10 in libc.so.6
    ");
}

#[test]
fn escape_sequences_stay_text() {
    let active = "\x1b[2J\u{9b}\n";
    let mut violation = violation();
    violation.variables.push(named(active, Value::Text(active.into())));
    violation.backtrace.push(frame(active, active, 1));
    assert!(!violation.render(false).contains(['\x1b', '\u{9b}']));
    assert_eq!(Value::Text(active.into()).format(Format::Natural), r"\u{1b}[2J\u{9b}\n");
}

#[test]
fn json_has_a_backtrace_only_for_a_live_run() {
    let live = as_json(violation());
    assert_eq!(live["version"], 1);
    assert_eq!(
        live["properties"],
        json!([{"name": "queue", "verdict": "violated", "events": 41, "suppressed": 0, "unseen": []}])
    );
    assert_eq!(live["violations"][0]["kind"], "state");
    assert_eq!(live["violations"][0]["binding"], json!({"queue": "0x4052a0"}));
    assert_eq!(live["violations"][0]["variables"], json!({"N": 7}));
    assert_eq!(live["violations"][0]["backtrace"][1]["line"], 40);

    let replayed = as_json(Violation { event_index: Some(5), process: None, backtrace: vec![], ..violation() });
    assert_eq!(replayed["violations"][0]["event_index"], 5);
    assert_eq!(replayed["violations"][0].get("backtrace"), None);
}

/// The stored report is in the first release's format, which has no counts, stacks or offsets.
#[test]
fn a_report_of_the_first_release_opens_whole() {
    fn assert_contains(new: &serde_json::Value, old: &serde_json::Value) {
        match old {
            serde_json::Value::Object(members) => {
                for (name, member) in members {
                    assert_contains(&new[name], member);
                }
            }
            serde_json::Value::Array(elements) => {
                assert_eq!(new.as_array().map(Vec::len), Some(elements.len()));
                for (index, element) in elements.iter().enumerate() {
                    assert_contains(&new[index], element);
                }
            }
            _ => assert_eq!(new, old),
        }
    }
    let stored = include_str!("first-release-report.json");
    let report = Report::from_json(stored).unwrap();
    assert_eq!(report.violations[0].count, 1);
    assert_eq!(report.violations[0].history[0].stack[0].line, Some(3));
    assert_contains(&serde_json::from_str(&report.to_json()).unwrap(), &serde_json::from_str(stored).unwrap());
}

#[test]
fn print_formats() {
    for (value, format, text) in [
        (Value::Address(255), Format::Natural, "0xff"),
        (Value::Address(255), Format::Decimal, "255"),
        (Value::Integer(-255), Format::Hex, "-ff"),
        (Value::Integer(65), Format::Char, "A"),
        (Value::Float(2.0), Format::Natural, "2.0"),
        (Value::Float(2.345_6), Format::Fixed { decimals: 2 }, "2.35"),
        (Value::Unknown, Format::Decimal, "<unknown>"),
    ] {
        assert_eq!(value.format(format), text);
    }
}
