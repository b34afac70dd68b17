//! How a report is written.

use propmon::internals::base::report::{
    Cause, Move, Outcome, Report, StackFrame, Summary, UnusedSuppression, Verdict, Violation, ViolationKind,
};
use propmon::internals::base::value::Format;
use propmon::internals::base::value::Value;
use propmon::internals::output::report::read_json;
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
    let report = Report { properties: vec![summary], violations: vec![violation], ..Report::default() };
    serde_json::from_str(&report.to_json()).unwrap()
}

#[test]
fn a_violation_on_the_terminal() {
    insta::assert_snapshot!(violation().render(false), @r"
    monitor: property queue violated for queue = 0x4052a0
      push led to state sink (thread 42, process 41)
      guard      N < queue->size  is false  (queue.prop:12)
      with       N = 7, queue->size = 7
      variables  N = 7
      backtrace
        #0  push at LICENSE:1
               1 | MIT License
        #1  produce at /src/main.c:40
      history (earlier events omitted)
        push(item=9)   ready -> ready  from produce at main.c:40
        push(item=10)  ready -> sink   from produce at main.c:40
    ");
}

/// A stack of calls in `app.c`, each given as a function and a line, and below them the C library's start-up.
fn calls(places: &[(&str, u32)]) -> Vec<StackFrame> {
    let call = |&(function, line): &(&str, u32)| StackFrame { address: line.into(), ..frame(function, "app.c", line) };
    let mut stack = Vec::from_iter(places.iter().map(call));
    stack.extend([in_libc(None), in_libc(Some("__libc_start_main")), symbol("_start")]);
    stack
}

fn symbol(function: &str) -> StackFrame {
    StackFrame { function: Some(function.into()), module: Some("/bin/app".into()), ..StackFrame::default() }
}

fn in_libc(function: Option<&str>) -> StackFrame {
    StackFrame { function: function.map(Into::into), module: Some("/lib/libc.so.6".into()), ..StackFrame::default() }
}

fn step(event: &str, from: &str, to: &str, places: &[(&str, u32)]) -> Move {
    Move { event: event.into(), from: from.into(), to: to.into(), stack: calls(places), ..Move::default() }
}

fn double_free() -> Violation {
    let again = [("xfree", 7), ("main", 20)];
    Violation {
        message: Some("double free".into()),
        binding: vec![named("block", Value::Address(0x10))],
        history: vec![
            Move { is_former: true, ..step("after malloc", "new", "live", &[("xmalloc", 6), ("main", 18)]) },
            Move { is_former: true, ..step("free", "live", "freed", &[("xfree", 7), ("main", 19)]) },
            step("free", "new", "invalid", &again),
        ],
        backtrace: [vec![in_libc(Some("free"))], calls(&again)].concat(),
        stack_depth: Some(8),
        executable: Some("/bin/app".into()),
        process: Some(41),
        thread: Some(42),
        thread_name: Some("worker".into()),
        ..Violation::new("heap".into(), ViolationKind::State, "invalid".into())
    }
}

#[test]
fn the_message_leads_and_a_former_life_stands_apart() {
    let violation = Violation { suppression: Some("heap:^xfree$".into()), ..double_free() };
    insta::assert_snapshot!(violation.render(false), @r#"
    monitor: double free
      property heap violated for block = 0x10
      free led to state invalid (app, thread 42 "worker", process 41)
      backtrace
        #0  free in libc.so.6
        #1  xfree at app.c:7
        #2  main at app.c:20
      this block was already freed, by free
          from xfree at app.c:7
               main at app.c:19
      before that it was live, by malloc
          from xmalloc at app.c:6
               main at app.c:18
      to suppress this, add to a file of --suppressions
        heap:^xfree$
    "#);
}

#[test]
fn values_follow_the_stacks_of_a_rule_with_a_message_and_a_lone_move_is_no_history() {
    let mut violation = Violation { variables: vec![named("owner", Value::Integer(0))], ..double_free() };
    violation.history.drain(..2);
    violation.history[0].arguments = vec![violation.binding[0].clone(), named("size", Value::Integer(8))];
    insta::assert_snapshot!(violation.render(false), @r#"
    monitor: double free
      property heap violated for block = 0x10
      free led to state invalid (app, thread 42 "worker", process 41)
      backtrace
        #0  free in libc.so.6
        #1  xfree at app.c:7
        #2  main at app.c:20
      no earlier event of this block is on record, but old ones can be forgotten
      arguments  size = 8
      variables  owner = 0
    "#);
}

#[test]
fn a_pending_instance_shows_where_it_began_and_no_stack_twice() {
    let writing = [("put", 3), ("main", 11)];
    let write = step("write", "open", "open", &writing);
    let violation = Violation {
        count: 4,
        history: vec![
            step("open", "new", "open", &[("xopen", 2), ("main", 10)]),
            Move { follows_gap: true, ..write.clone() },
            write.clone(),
            step("after write", "open", "open", &writing),
            step("seek", "open", "open", &[("main", 12)]),
            write,
        ],
        history_truncated: true,
        backtrace: vec![in_libc(Some("_exit"))],
        executable: Some("/bin/app".into()),
        process: Some(41),
        thread: Some(42),
        ..Violation::new("leaks".into(), ViolationKind::Pending, "open".into())
    };
    insta::assert_snapshot!(violation.render(false), @r"
    monitor: property leaks violated
      the process exited in non-accepting state open (app, process 41)
      count      4 instances with these stacks, of which this is one
      began at
        #0  xopen at app.c:2
        #1  main at app.c:10
      history
        open()         new -> open   from xopen at app.c:2 (#0 above)
        ... (events may be missing here)
        write()        open -> open  2 times  [1]
          from put at app.c:3
               main at app.c:11
        after write()  open -> open  (same stack)
        seek()         open -> open  from main at app.c:12
        write()        open -> open  (same stack as [1])
    ");
}

#[test]
fn deeper_stacks_are_suggested_only_where_they_would_tell_more() {
    let suggests = |depth, caller| {
        let mut violation = Violation { stack_depth: Some(depth), ..double_free() };
        violation.history[0].stack = calls(&[caller]);
        for step in &mut violation.history {
            step.stack.truncate(1);
        }
        violation.render(false).contains("--stack-depth N")
    };
    assert!(suggests(1, ("xmalloc", 6)));
    assert!(!suggests(2, ("xmalloc", 6)));
    assert!(!suggests(1, ("main", 18)));
}

fn backtrace_text(backtrace: Vec<StackFrame>) -> String {
    let text = Violation { backtrace, ..Violation::new("p".into(), ViolationKind::State, "s".into()) }.render(false);
    text.split_once("backtrace\n").unwrap().1.replace("\n    ", "\n").trim_start().to_owned()
}

#[test]
fn the_runtime_is_folded_and_the_start_up_is_left_out() {
    let library = |function| frame(function, "/rustc/1a2b/library/core/src/lib.rs", 1);
    let rust = vec![
        in_libc(Some("free")),
        library("alloc::alloc::dealloc"),
        library("alloc::raw_vec::RawVec::drop"),
        library("core::mem::drop"),
        frame("app::main", "main.rs", 4),
        library("core::ops::function::FnOnce::call_once"),
        symbol("std::rt::lang_start_internal"),
        symbol("main"),
        in_libc(Some("__libc_start_main")),
    ];
    insta::assert_snapshot!(backtrace_text(rust), @r"
    #0  free in libc.so.6
        (2 frames of the runtime)
    #3  core::mem::drop at lib.rs:1
    #4  app::main at main.rs:4
    ");
    let clear = symbol("std::vector<std::string, std::allocator<std::string> >::clear");
    let stripped_entry = StackFrame { function: None, ..symbol("") };
    let cpp = vec![clear, symbol("main"), in_libc(Some("__libc_start_main")), stripped_entry];
    assert_eq!(backtrace_text(cpp), "#0  std::vector<...>::clear in app\n#1  main in app\n");
    let go = vec![frame("main.work", "a.go", 3), frame("main.main.gowrap1", "a.go", 9), symbol("runtime.goexit")];
    assert_eq!(backtrace_text(go), "#0  main.work at a.go:3\n");
}

#[test]
fn the_line_behind_several_wrappers_is_quoted() {
    let at = |line| frame("f", concat!(env!("CARGO_MANIFEST_DIR"), "/LICENSE"), line);
    let text = backtrace_text([1, 3, 1, 5, 6, 7, 8, 9].map(at).into());
    let quoted = text.lines().filter_map(|line| Some(line.split_once(" | ")?.0.trim()));
    assert_eq!(Vec::from_iter(quoted), ["1", "3", "5", "6", "7", "8"]);
}

#[test]
fn recursion_is_folded() {
    let places = [vec![("deep", 1); 100], [("ping", 2), ("pong", 3)].repeat(5), vec![("ping", 2), ("main", 4)]];
    insta::assert_snapshot!(backtrace_text(calls(&places.concat())), @r"
    #0  deep at app.c:1
        (the frame above, 99 more times)
    #100 ping at app.c:2
    #101 pong at app.c:3
        (the 2 frames above, 4 more times)
    #110 ping at app.c:2
    #111 main at app.c:4
    ");
}

#[test]
fn a_signal_has_a_row_of_its_own_and_ends_the_place_in_the_summary() {
    let signal = StackFrame { is_signal: true, offset: Some(9), build_id: Some("ab12".into()), ..in_libc(None) };
    let raising = ["kill_thread", "kill", "raise"].map(|function| in_libc(Some(function)));
    let backtrace = [&[frame("handle", "app.c", 3), signal][..], &raising, &calls(&[("main", 9)])].concat();
    insta::assert_snapshot!(backtrace_text(backtrace.clone()), @r"
    #0  handle at app.c:3
    #1  <signal handler called>
        (2 frames of the runtime)
    #4  raise in libc.so.6
    #5  main at app.c:9
    ");
    let report = report_of(vec![Violation { count: 2, backtrace, ..double_free() }]);
    assert!(report.render_summary().ends_with("2 times: double free, in handle at app.c:3\n"));
    assert!(report.html("app", &[]).contains("#1 <b>&lt;signal handler called&gt;</b>"));
}

#[test]
fn long_template_arguments_are_left_out() {
    let long = "std::map<std::string, std::vector<int> >";
    for (name, short) in [
        (format!("app::Box<{long}>::put<int>"), "app::Box<...>::put<int>"),
        (format!("app::Box<int>::operator<< <char>::in<{long} >"), "app::Box<int>::operator<< <char>::in<...>"),
        ("app::call<fn(u8) -> alloc::string::String>".into(), "app::call<...>"),
        ("<app::table::Table as app::Store>::put".into(), "<app::table::Table as app::Store>::put"),
    ] {
        assert_eq!(backtrace_text(vec![frame(&name, "a.cc", 1)]), format!("#0  {short} at a.cc:1\n"));
    }
}

fn report_of(violations: Vec<Violation>) -> Report {
    let heap = Summary { verdict: Verdict::Violated, ..Summary::blank("heap".into()) };
    Report { properties: vec![heap], violations, ..Report::default() }
}

#[test]
fn the_summary_tells_the_largest_groups_apart() {
    let group = |line: u32| Violation {
        count: line.into(),
        backtrace: calls(&[("a", 1), ("b", 1), ("c", 1), ("d", 1), ("main", line)]),
        ..double_free()
    };
    let summary = report_of((1..12).map(group).collect()).render_summary();
    let lines = Vec::from_iter(summary.lines().skip(1));
    assert_eq!(lines.len(), 9);
    for (line, count) in lines.iter().zip((4..12).rev()) {
        assert!(
            line.starts_with(&format!("  {count} times")) && line.ends_with(&format!("(via main at app.c:{count})"))
        );
    }
    assert_eq!(lines[8], "  and 5 times in 2 smaller groups");
}

#[test]
fn the_stack_of_a_move_begins_at_the_programs_call_into_the_runtime() {
    let mut violation = double_free();
    let inner = ["std::deallocate", "std::destroy", "std::reset"].map(symbol);
    for step in &mut violation.history {
        step.stack.splice(..0, inner.clone());
    }
    violation.backtrace.splice(1..1, inner);
    let text = violation.render(false);
    assert!(text.contains("freed, by free\n      from std::reset in app\n           xfree at app.c:7\n"), "{text}");
    violation.history.insert(2, step("look", "new", "new", &[("main", 2)]));
    let text = violation.render(false);
    assert!(text.contains("    #4  xfree at app.c:7\n") && text.contains("from xfree at app.c:7 (#4 above)"), "{text}");
}

#[test]
fn frames_that_explain_a_call_or_only_look_like_start_up_are_kept() {
    let handler = [calls(&[("clean_up", 3)])[..1].to_vec(), vec![in_libc(Some("exit")), symbol("_start")]].concat();
    assert_eq!(backtrace_text(handler), "#0  clean_up at app.c:3\n#1  exit in libc.so.6\n");
    let own = calls(&[("core::run", 1), ("clone", 2), ("start", 3)]);
    assert_eq!(backtrace_text(own).lines().count(), 3);
    assert_eq!(backtrace_text(calls(&[])).lines().count(), 3);
}

#[test]
fn a_frame_without_a_symbol_has_its_module_offset_and_build_id() {
    let stripped =
        |offset| StackFrame { function: None, offset: Some(offset), build_id: Some("ab12".into()), ..symbol("") };
    assert_eq!(
        backtrace_text(vec![stripped(0x1139), stripped(0x1150)]),
        "#0  app+0x1139\n#1  app+0x1150\n  build id   ab12  /bin/app\n"
    );
}

#[test]
fn the_summary_has_the_totals_and_what_never_happened() {
    let events = |names: &str| Vec::from_iter(names.split(' ').map(String::from));
    let heap = Summary { verdict: Verdict::Violated, events: 900, suppressed: 3, ..Summary::blank("heap".into()) };
    let report = Report {
        properties: vec![
            Summary { unseen: events("realloc"), ..heap },
            Summary { events: 5, unseen: events("a b c d e f g h"), ..Summary::blank("busy".into()) },
            Summary { unseen: events("a b c d e f g h"), ..Summary::blank("idle".into()) },
        ],
        violations: vec![Violation { count: 200, ..double_free() }, double_free()],
        unused_suppressions: vec![UnusedSuppression { location: "known.supp:3".into(), text: "heap:old".into() }],
        cost: None,
    };
    insta::assert_snapshot!(report.render_summary(), @r"
    monitor: heap: violated (900 events, 201 violations, 3 suppressed)
      200 times: double free, in xfree at app.c:7, from main at app.c:20
    monitor: busy: satisfied (5 events)
      never happened: a, b, c, d, e, f, and 2 more
    monitor: idle: satisfied (0 events)
      none of the events that it waits for happened, such as a
    monitor: 1 suppression matched nothing
      heap:old  (known.supp:3)
    ");
}

#[test]
fn escape_sequences_stay_text() {
    let active = "\x1b[2J\u{9b}\n";
    let mut violation = violation();
    violation.variables.push(named(active, Value::Text(active.into())));
    violation.backtrace.push(frame(active, active, 1));
    violation.history[0].stack = vec![frame(active, active, 1); 3];
    for text in
        [&mut violation.message, &mut violation.executable, &mut violation.thread_name, &mut violation.suppression]
    {
        *text = Some(active.into());
    }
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
    let report = read_json(stored).unwrap();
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
