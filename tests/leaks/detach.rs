//! The search of a snapshot after a detach.

use harness::observe::is_untraced;
use harness::{Ended, Folder, Running, VIOLATED};
use nix::sys::signal::Signal;

/// Attaches to the fixture that `words` start, sends it the `line`, and detaches once it has acted on that.
fn attach_and_detach(folder: &Folder, words: &[&str], line: &str, options: &str) -> (Running, Ended) {
    let mut target = folder.start(words);
    target.await_output("ready");
    let monitor = folder.attach(&target, &format!("--prop leaks {options}"));
    target.send_line(line).await_output("done");
    monitor.signal(Signal::SIGINT);
    let ended = monitor.finish();
    assert!(is_untraced(target.pid()));
    (target, ended)
}

/// The machine may be too busy to halt a process within the default.
const PATIENT: &str = "--max-pause 100000";

/// The count and the bytes of each violation.
fn totals(folder: &Folder) -> Vec<[u64; 2]> {
    folder.violations().iter().map(|found| ["count", "bytes"].map(|name| found[name].as_u64().unwrap())).collect()
}

#[test]
fn a_planted_leak_is_found_in_a_loaded_server_which_notices_nothing() {
    let folder = Folder::new();
    folder.compile("tests/leaks/fixtures/server.c", "server", "-O1");
    let (mut server, ended) = attach_and_detach(&folder, &["./server"], "50", PATIENT);
    ended.expect(VIOLATED, &["a block of 200 bytes was leaked", "reject"]);
    // A stale pointer, as in the unused part of a buffer, can hide a block.
    let [[count @ 40..=50, bytes]] = totals(&folder)[..] else { panic!("{}", ended.errors) };
    assert_eq!(bytes, 200 * count);
    server.send_line("0").await_output("done");
    server.finish().has_status(0);
}

#[test]
fn a_loaded_server_without_a_leak_is_satisfied() {
    let folder = Folder::new();
    folder.compile("tests/leaks/fixtures/server.c", "server", "-O1");
    for engine in harness::ENGINES {
        let (server, ended) = attach_and_detach(&folder, &["./server"], "0", &format!("{PATIENT} --engine {engine}"));
        ended.expect(0, &["leaks: satisfied"]);
        server.finish().has_status(0);
    }
}

#[test]
fn pointers_count_wherever_they_are_and_however_the_snapshot_is_taken() {
    let folder = Folder::unprivileged();
    folder.build("leaks/holders");
    for mode in ["forks", "adopts", "confined"] {
        let (target, ended) = attach_and_detach(&folder, &["./holders", mode], "", PATIENT);
        assert_eq!(totals(&folder), [[1, 77]], "{mode}: {}", ended.errors);
        target.finish().has_status(0);
    }
    let mut launched = folder.start_monitor("--prop leaks ./holders");
    launched.send_line("");
    let ended = launched.finish();
    assert_eq!(totals(&folder), [[1, 77]], "{}", ended.errors);
}

#[test]
fn a_heap_that_is_too_large_for_the_pause_is_unchecked() {
    let folder = Folder::new();
    let (target, ended) =
        attach_and_detach(folder.build("leaks/holders"), &["./holders", "large"], "", "--max-pause 1");
    ended.expect(125, &["leaks: unchecked", "--max-pause allows 1"]);
    target.finish().has_status(0);
}

#[test]
fn a_recording_has_what_the_search_found_after_the_detach() {
    let folder = Folder::new();
    attach_and_detach(folder.build("leaks/holders"), &["./holders"], "", &format!("{PATIENT} --record run.jsonl"));
    folder.run("replay --prop leaks --report report.json run.jsonl").expect(1, &["leaks: violated"]);
    assert_eq!(totals(&folder), [[1, 77]]);
}
