//! A run and the replay of its recording give the same report.

use harness::{ENGINES, Folder};
use serde_json::{Value, json};

use crate::{lines, replay, with_subject};

/// A property whose verdict depends on the exact order of the threads' events, and on a variable that they race on.
const ORDER: &str = "
    slice on id
    initialization { last = 0 }
    state free { transition { event take(id, thread as t) { return racing % 5 != 0 } success { last = t } held } }
    state held {
      transition { event give(id, thread as t) { return t == last and racing % 1000 != 0 } success free failure bad }
    }
    state bad non-accepting";

/// The parts of a report that a run and its replay should agree on.
fn essence(report: &Value) -> (Value, Vec<String>) {
    let mut properties = report["properties"].clone();
    for summary in properties.as_array_mut().unwrap() {
        if let Some(reasons) = summary["reasons"].as_array_mut() {
            reasons.sort_by_key(Value::to_string);
        }
        // A run lists the copies of a violation once, and a replay lists each, so only the totals can be compared.
        let listed = report["violations"].as_array().unwrap().iter().filter(|it| it["property"] == summary["name"]);
        let counts: u64 = listed.map(|it| it["count"].as_u64().unwrap()).sum();
        let unlisted = summary.as_object_mut().unwrap().remove("unlisted_violations");
        summary["violations"] = json!(counts + unlisted.map_or(0, |count| count.as_u64().unwrap()));
    }
    let brief = |violation: &Value| {
        let thread = if violation["kind"] == "pending" { &Value::Null } else { &violation["thread"] };
        let parts = ["property", "kind", "state", "binding", "variables", "process"].map(|key| &violation[key]);
        json!([parts, thread, violation["cause"]["expression"], violation["cause"]["reason"]]).to_string()
    };
    (properties, report["violations"].as_array().unwrap().iter().map(brief).collect())
}

#[track_caller]
fn assert_replay_agrees(folder: &Folder, properties: &str) {
    let live = folder.report();
    std::fs::remove_file(folder.path("report.json")).unwrap();
    let replayed = replay(folder, &format!("{properties} run.jsonl"));
    assert!(folder.path("report.json").metadata().unwrap().len() > 0, "{replayed:?}");
    let (live_properties, live_violations) = essence(&live);
    let (properties, violations) = essence(&folder.report());
    assert_eq!(properties, live_properties);
    // When there are more violations than a report lists, timing decides which of them a run has listed.
    if violations.len() < 100 {
        assert!(live_violations.iter().all(|it| violations.contains(it)), "{live_violations:?} {violations:?}");
    }
}

#[track_caller]
fn record(folder: &Folder, properties: &str, rest: &str, status: i32) {
    folder.monitor(&format!("{properties} --record run.jsonl {rest}")).expect(status, &[]);
    assert_replay_agrees(folder, properties);
}

/// How each process began and ended.
fn lives(folder: &Folder) -> String {
    let word = |line: Value| {
        let (sign, mark) = line.get("begin").map(|mark| ('+', mark)).or(line.get("end").map(|mark| ('-', mark)))?;
        Some(format!("{sign}{}{}", mark["by"].as_str()?, mark.get("status").map(Value::to_string).unwrap_or_default()))
    };
    lines(folder).into_iter().filter_map(word).collect::<Vec<_>>().join(" ")
}

#[test]
fn forks_copy_the_instances_and_exec_starts_afresh() {
    let folder = with_subject();
    for engine in ENGINES {
        record(&folder, "--prop held.prop", &format!("--engine {engine} --on-violation continue ./subject family"), 66);
        assert_eq!(lives(&folder), "+launch +fork +fork -exit0 -exit3 -exec +exec -exit0");
        assert_eq!(folder.verdict_and_events(), ("violated".into(), 8));
        assert_eq!(folder.report()["violations"].as_array().unwrap().len(), 2);
    }
}

#[test]
fn racing_threads_that_fork_are_recorded_in_the_order_of_their_steps() {
    let folder = with_subject();
    folder.write("order.prop", ORDER);
    record(&folder, "--prop order.prop", "--on-violation continue ./subject threads", 66);
    let events = lines(&folder).into_iter().filter(|line| line.get("event").is_some());
    assert_eq!(events.count(), 2 * (3 * 30_000 + 5 * 250));
}

#[test]
fn threads_that_the_exit_cuts_short_are_counted_alike() {
    let folder = with_subject();
    folder.write("all.prop", "state any { transition { event take(id) success any } }");
    record(&folder, "--prop all.prop", "./subject abandoned", 0);
}

#[test]
fn a_crash_or_a_kill_loses_no_event() {
    let folder = with_subject();
    for signal in [libc::SIGSEGV, libc::SIGKILL] {
        record(&folder, "--prop held.prop", &format!("./subject signal {signal}"), 128 + signal);
        assert_eq!(folder.verdict_and_events(), ("inconclusive".into(), 100_001));
        assert_eq!(lives(&folder), format!("+launch -signal{}", 128 + signal));
    }
}

#[test]
fn a_run_that_stops_at_a_violation_owes_nothing_more() {
    let folder = with_subject();
    record(&folder, "--prop held.prop", "--on-violation stop ./subject family", 66);
    assert_eq!(folder.report()["violations"].as_array().unwrap().len(), 1);
}

#[test]
fn a_kill_leaves_in_doubt_what_another_property_has_pending() {
    let folder = with_subject();
    folder.write("first.prop", "state new { transition { event give(id) success bad } } state bad non-accepting");
    folder.write(
        "owed.prop",
        "state owed non-accepting { transition { event take(id) { return id < 0 } success paid } } state paid",
    );
    record(&folder, "--prop first.prop --prop owed.prop", "--on-violation stop ./subject fresh", 66);
    assert_eq!(folder.report()["properties"][1]["verdict"], "inconclusive");
}

#[test]
fn a_go_program_replays_though_its_stacks_move() {
    let folder = crate::with_fixtures();
    folder.shell("go build -o queues queues.go");
    record(&folder, "--prop queues.prop", "./queues", 66);
    assert_eq!(folder.verdict_and_events(), ("violated".into(), 2 * 4 * 300 + 1));
    assert_eq!(folder.report()["violations"][0]["variables"]["owner"], "empty");
}

#[test]
fn every_kind_of_value_is_recorded() {
    let folder = with_subject();
    record(&folder, "--prop values.prop", "--on-violation continue ./subject values", 66);
    let report = folder.report();
    assert!(
        report["properties"].as_array().unwrap().iter().all(|summary| summary["verdict"] == "violated"),
        "{report}"
    );
    let sweep = lines(&folder).into_iter().find(|line| line["event"] == "sweep").unwrap();
    assert_eq!(sweep["args"]["slots[slot]"].as_array().unwrap().len(), 3);
}

#[test]
fn an_attach_keeps_its_doubts() {
    let folder = with_subject();
    let mut target = folder.start(&["./subject", "attached"]);
    target.await_output("ready");
    let monitor = folder.attach(&target, "--prop held.prop --record run.jsonl --on-violation stop");
    target.send_line("");
    monitor.finish().expect(66, &["unseen past"]);
    assert_replay_agrees(&folder, "--prop held.prop");
    assert_eq!(lives(&folder), "+attach -detach");
}

#[test]
fn a_debugger_that_steps_doubles_no_event_and_cannot_go_back() {
    let folder = with_subject();
    folder.write("first.prop", "state new { transition { event take(id) success bad } transition { event give(id) success new } } state bad non-accepting");
    let gdb = "gdb -nx -batch -ex \"monitor checkpoint\" -ex \"stepi 200\" -ex continue";
    let run = folder.monitor(&format!("--prop first.prop --record run.jsonl --gdb '{gdb}' ./subject fresh"));
    run.expect(66, &["a recording cannot go back in time"]);
    assert_replay_agrees(&folder, "--prop first.prop");
    assert_eq!(lines(&folder).into_iter().filter(|line| line.get("event").is_some()).count(), 2);
}

#[test]
fn an_event_that_was_never_found_leaves_the_replay_unchecked() {
    let folder = with_subject();
    folder.write("typo.prop", "state any { transition { event tkae(id) success any } }");
    record(&folder, "--prop typo.prop", "./subject fresh", 125);
    assert_eq!(folder.verdict(), "unchecked");
}

#[test]
fn stock_properties_agree_on_a_shell_pipeline() {
    let folder = with_subject();
    let properties = "--prop heap --prop mutex --prop files";
    record(&folder, properties, "--on-violation continue -- sh -c 'sort subject.c | uniq | wc'", 0);
    assert!(folder.events() > 100);
}

#[test]
fn system_calls_and_searches_in_their_paths_replay() {
    let rule = r#"
        slice on fd
        state closed { on after syscall openat(arg 1 as path : str, ret as fd : int) [contains(path, "/libc.")] -> open }
        state open { on syscall close(arg 0 as fd : int) fail "closed {fd}" }"#;
    let folder = Folder::with(&[("rule.prop", rule)]);
    for engine in ENGINES {
        record(&folder, "--prop rule.prop", &format!("--engine {engine} --on-violation continue -- true"), 66);
    }
}

#[test]
fn timeouts_and_the_clock_replay_as_they_ran() {
    const LEASES: &str = r#"slice on id
        initialization { since = 0; seen = 0 }
        state free { on after take(id) { since = now() - elapsed() } -> held }
        state held { on give(id) -> free  timeout 2ms { seen = progress + id } -> old }
        state old { on give(id) [now() - since < 7ms] -> free else fail "slow"  timeout 3ms fail "expired" }"#;
    const START: &str = r#"initialization { at = 0 }
        state starting { on give(id) [id == 111] -> running  timeout 5ms { at = now() } fail "slow start" }
        state running"#;
    let folder = crate::with_fixtures();
    folder.shell("gcc -g -O2 -pthread leases.c -o leases").write("leases.prop", LEASES).write("start.prop", START);
    for engine in ENGINES {
        let rest = format!("--engine {engine} --on-violation continue ./leases");
        record(&folder, "--prop leases.prop --prop start.prop", &rest, harness::VIOLATED);
        for message in ["slow", "expired", "slow start"] {
            assert!(folder.violations().iter().any(|violation| violation["message"] == message), "{message}");
        }
    }

    // The recorded times also serve a property with other timeouts.
    let edited = |limit| {
        let text = format!(
            r#"slice on id  state free {{ on after take(id) -> held }}
            state held {{ on give(id) -> free  timeout {limit} fail "expired" }}"#
        );
        replay(folder.write("leases.prop", text), "--prop leases.prop run.jsonl");
        folder.violations().len()
    };
    assert_eq!(edited("1000s"), 0);
    // Only the parent owes the lease 99, which it never gives back.
    assert_eq!(edited("1ns"), 4 * 12 + 1);

    folder.write("leases.prop", "on after take(id) { }\non give(id) { }");
    record(&folder, "--prop leases.prop", "./leases", 0);
    assert_eq!((edited("1ns"), folder.verdict()), (0, "unchecked".into()));
}

#[test]
fn the_context_of_events_is_recorded() {
    let folder = Folder::new();
    folder.copy_in("tests/runtime/cases/inside_random_calls/main.c").copy_in("tests/runtime/include/opaque.h");
    folder.shell("gcc -g -O2 -I. -pthread main.c -o prog");
    folder.write("p.prop", r#"on after note(depth) [depth == 5 and inside(first) and in_handler()] fail "both""#);
    record(&folder, "--prop p.prop", "--on-violation continue ./prog", harness::VIOLATED);
    assert!(lines(&folder).iter().any(|line| line["args"]["inside(first)"] == 0));
}
