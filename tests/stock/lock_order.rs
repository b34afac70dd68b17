//! The stock property `lock-order`, on running programs and beside ThreadSanitizer.

use harness::observe::is_untraced;
use harness::{Folder, VIOLATED};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

const SOURCE: &str = "tests/stock/fixtures/locks.c";

/// The ways of the fixture that have a cycle, and those that have none.
const CYCLIC: &str = "inverted won_by_trying won_in_time still_held reader spinning wait_outer held_after_wait \
    hand_over_hand kept beside_unmapped one_frame";
const ORDERED: &str = "consistent tried lost relocked read_twice wait_inner destroyed reallocated";
/// These have no cycle either, but ThreadSanitizer remembers a lock that is gone, or reports another fault.
const ORDERED_BEYOND_THE_PEER: &str = "initialized unmapped freed_while_held unlocked_by_another frame_reused";

/// What the fixture prints if each of the `cyclic` ways is ended for a violation, and none of the `ordered` ones.
fn statuses(cyclic: &str, ordered: &str) -> String {
    let lines = |ways: &str, status| String::from_iter(ways.split_whitespace().map(|way| format!("{way} {status}\n")));
    lines(cyclic, VIOLATED) + &lines(ordered, 0)
}

fn assert_verdicts(folder: &Folder, options: &str, cyclic: &str, ordered: &str) {
    let ended = folder.monitor(&format!("--prop lock-order --on-violation abort {options} ./locks {cyclic} {ordered}"));
    assert_eq!(ended.output, statuses(cyclic, ordered), "{}", ended.errors);
}

fn functions(step: &Value) -> Vec<&str> {
    step["stack"].as_array().unwrap().iter().filter_map(|frame| frame["function"].as_str()).collect()
}

#[test]
fn the_verdicts_are_those_of_thread_sanitizer() {
    let folder = Folder::new();
    folder.build("stock/locks").compile(SOURCE, "sanitized", "-O1 -fsanitize=thread");
    // ThreadSanitizer cannot start under some layouts of the address space.
    let peer = folder.start(&["sh", "-c", &format!("setarch -R ./sanitized {CYCLIC} {ORDERED}")]).finish();
    assert_eq!(peer.output, statuses(CYCLIC, ORDERED), "{}", peer.errors);
    assert_verdicts(&folder, "", CYCLIC, &format!("{ORDERED} freed {ORDERED_BEYOND_THE_PEER}"));
}

#[test]
fn the_verdicts_are_the_same_with_musl_and_with_static_linking() {
    let folder = Folder::new();
    folder.copy_in(SOURCE);
    for compiler in ["musl-gcc", "musl-gcc -static", "gcc -static"] {
        folder.shell(&format!("{compiler} -g -O2 -pthread locks.c -o locks"));
        assert_verdicts(&folder, "", CYCLIC, &format!("{ORDERED} {ORDERED_BEYOND_THE_PEER}"));
    }
}

#[test]
fn the_verdicts_are_the_same_with_breakpoints() {
    assert_verdicts(Folder::new().build("stock/locks"), "--engine trap", "inverted one_frame", "freed frame_reused");
}

#[test]
fn each_kind_of_report_has_the_stack_of_each_edge() {
    let folder = Folder::new();
    let ended = folder
        .build("stock/locks")
        .monitor("--prop lock-order --sarif report.sarif --html report.html ./locks inverted");
    ended.expect(VIOLATED, &["possible deadlock", "cycle (of length 2)", "holds alpha", "alpha -> beta", "forward"]);
    let [cycle] = &folder.violations()[..] else { panic!("{ended:?}") };
    let [held, edge, _, closing] = &cycle["history"].as_array().unwrap()[..] else { panic!("{cycle}") };
    assert_eq!((&held["hold"], functions(held)), (&json!(true), vec!["nest"]));
    assert_eq!([&functions(edge)[..2], &functions(closing)[..2]], [["nest", "forward"], ["nest", "backward"]]);
    assert_ne!(edge["args"]["thread"], closing["args"]["thread"]);

    let sarif: Value = serde_json::from_str(&folder.read("report.sarif")).unwrap();
    let stack = &sarif["runs"][0]["results"][0]["stacks"][2];
    assert_eq!(stack["message"]["text"], "Move 2: pthread_mutex_lock led from alpha to beta");
    assert!(stack["frames"][1].to_string().contains("forward"), "{stack}");
    let page = folder.read("report.html");
    assert!(["alpha → beta", "holds beta", "forward"].iter().all(|text| page.contains(text)), "{page}");
}

#[test]
fn a_deadlock_is_reported_before_it_happens() {
    let folder = Folder::new();
    let ended = folder.build("stock/locks").monitor("--prop lock-order --on-violation abort ./locks deadlock");
    ended.expect(VIOLATED, &["cycle (of length 2)", "cross"]);
}

#[test]
fn a_child_inherits_the_order_and_what_its_thread_holds() {
    let folder = Folder::new();
    folder.build("stock/locks").monitor("--prop lock-order ./locks forked").expect(VIOLATED, &["holds beta", "forked"]);
}

#[test]
fn cycles_with_the_same_stacks_are_listed_once_and_any_edge_suppresses_them() {
    let folder = Folder::with(&[("known.supp", "lock-order:forward\n")]);
    folder.build("stock/locks").monitor("--prop lock-order --on-violation continue ./locks repeated");
    assert_eq!(Vec::from_iter(folder.violations().iter().map(|cycle| cycle["count"].clone())), [1000]);
    folder.monitor("--prop lock-order --suppressions known.supp ./locks inverted").has_status(0);
    assert_eq!(folder.report()["properties"][0]["suppressed"], 1);
}

#[test]
fn a_recording_replays_to_the_same_cycles() {
    let folder = Folder::new();
    let ways = "inverted frame_reused freed unlocked_by_another one_frame forked";
    folder
        .build("stock/locks")
        .monitor(&format!("--prop lock-order --on-violation continue --record run ./locks {ways}"));
    let cycles =
        || Vec::from_iter(folder.violations().iter().map(|it| (it["binding"].clone(), it["cycle_length"].clone())));
    let (live, events) = (cycles(), folder.events());
    assert_eq!(live.len(), 3);
    folder.run("replay --prop lock-order --report report.json run").has_status(1);
    assert_eq!((cycles(), folder.events()), (live, events));
}

#[test]
fn an_inversion_is_found_in_a_loaded_server_after_an_attach() {
    let folder = Folder::new();
    let mut server = folder.build("stock/bank").start(&["./bank"]);
    server.await_output("done");
    let monitor = folder.attach(&server, "--prop lock-order --on-violation continue");
    for request in ["work", "work", "audit"] {
        server.send_line(request).await_output("done");
    }
    monitor.signal(Signal::SIGINT);
    let ended = monitor.finish();
    ended.expect(VIOLATED, &["ledger+8 -> reserve+8", "pay_interest", "audit"]);
    let [cycle] = &folder.violations()[..] else { panic!("{ended:?}") };
    assert_eq!((&cycle["count"], &cycle["cycle_length"]), (&json!(1), &json!(2)));
    assert!(is_untraced(server.pid()));
    server.send_line("work").await_output("done");
    server.finish().has_status(0);
}

#[test]
fn the_verdict_says_that_the_locks_of_rust_are_not_seen() {
    let folder = Folder::new();
    folder.write("main.rs", "fn main() { *std::sync::Mutex::new(0).lock().unwrap() += 1; }");
    folder.shell("rustc -C strip=symbols main.rs -o prog").build("stock/locks");
    folder.monitor("--prop lock-order ./prog").expect(0, &["not those of Rust"]);
    folder.monitor("--prop lock-order ./locks consistent").expect(0, &["satisfied"]).lacks("not those of");
}
