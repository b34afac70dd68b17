//! Static probes: their semaphores around an attach, and mistakes. `tests/runtime` has the cases for their arguments.

use harness::{Folder, Running, VIOLATED};
use nix::sys::signal::Signal;

const RULE: &str = r#"on usdt demo:line(arg 0 as text : str) [text == "bad\n"] fail "a bad line""#;

fn with_program() -> Folder {
    let folder = Folder::with(&[("rule.prop", RULE), ("second.prop", RULE)]);
    folder.build("tracer/watched");
    folder
}

#[track_caller]
fn expect_watchers(target: &mut Running, command: &str, watchers: u16) {
    target.send_line(command);
    assert_eq!(target.await_output("watchers").trim(), format!("watchers {watchers} 0"));
}

#[test]
fn a_detach_lowers_the_semaphore_in_parent_and_child_and_leaves_another_tracers() {
    let folder = with_program();
    for (command, others) in [(&["./watched"][..], 0), (&["./watched", "by another"], 1)] {
        let mut target = folder.start(command);
        target.await_output("ready");
        let monitor = folder.attach(&target, "--prop rule.prop --prop second.prop");
        expect_watchers(&mut target, "", others + 1);
        expect_watchers(&mut target, "fork", others + 1);
        monitor.signal(Signal::SIGINT);
        monitor.finish().has_status(0);
        expect_watchers(&mut target, "", others);
        expect_watchers(&mut target, "exit", others);
        target.finish().has_status(0);
    }
}

#[test]
fn a_violation_is_at_the_probe_and_its_recording_replays() {
    let folder = with_program();
    let mut monitor = folder.start_monitor("--prop rule.prop --on-violation stop --record run.jsonl -- ./watched");
    monitor.send_line("good").send_line("bad");
    monitor.finish().expect(VIOLATED, &["a bad line", "usdt demo:line", "watched.c:26"]);
    folder.run("replay --prop rule.prop run.jsonl").expect(1, &["a bad line"]);
}

#[test]
fn mistakes_are_explained() {
    let folder = with_program();
    for (rule, message) in [
        ("on usdt demo:lime()", "demo:line"),
        ("on usdt demo:line(arg 1 as text)", "the probe has 1 argument"),
        ("on usdt demo:line(text)", "as in `arg 0 as text`"),
        ("on usdt demo:line(arg 0 as text) [text == \"x\"]", "declared `: str`"),
    ] {
        folder.write("wrong.prop", rule).monitor("--prop wrong.prop -- ./watched").expect(125, &[message]);
    }
}

#[test]
fn an_argument_whose_symbol_was_stripped_is_refused_only_if_it_is_read() {
    let folder = with_program();
    folder.shell("strip watched").write("reads.prop", "on usdt demo:other(arg 0 as n)");
    folder.monitor("--prop reads.prop -- ./watched").expect(125, &["the symbol `lines` is not in the symbol table"]);
    folder.write("counts.prop", "on usdt demo:other()").monitor("--prop counts.prop -- ./watched").has_status(0);
}
