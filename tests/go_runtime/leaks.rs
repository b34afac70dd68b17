//! Goroutines that are blocked for ever are all found, and no others.

use std::collections::BTreeMap;

use harness::Folder;
use nix::sys::signal::Signal;

use crate::{OLDEST_RELEASE, build, fixture, fixture_since, go_commands, line_of, marks};

fn assert_finds_the_marked_leaks(folder: &Folder) {
    let count = |(line, mark): (u64, String)| Some((line, mark.strip_prefix("LEAK ")?.parse::<u64>().ok()?));
    // On a slow machine, a search may come while the leaks are still being made.
    let mut found = BTreeMap::new();
    for violation in folder.violations() {
        *found.entry(line_of(&violation)).or_default() += violation["goroutine"]["count"].as_u64().unwrap();
    }
    assert_eq!(found, marks(folder).into_iter().filter_map(count).collect::<BTreeMap<_, u64>>());
}

#[test]
fn every_leak_is_found_at_exit_however_the_program_was_built() {
    for flags in ["", "-ldflags='-s -w' -trimpath", "-gcflags='all=-N -l' -buildmode=pie"] {
        for folder in fixture("leaks", flags) {
            let ended = folder.monitor("--on-violation continue -- ./prog");
            assert_eq!(ended.status, 66, "{flags}: {ended:?}");
            assert_finds_the_marked_leaks(&folder);
        }
    }
}

#[test]
fn the_pointers_that_lld_leaves_to_the_loader_are_read() {
    for go in go_commands(OLDEST_RELEASE) {
        let flags = "-buildmode=pie -ldflags='-s -w -linkmode=external -extldflags=-fuse-ld=lld'";
        let folder = build(&format!("CGO_ENABLED=1 CC=gcc {go}"), "tests/go_runtime/fixtures/leaks", flags);
        folder.monitor("--on-violation continue -- ./prog").expect(66, &[]);
        assert_finds_the_marked_leaks(&folder);
    }
}

#[test]
fn weak_pointers_and_cleanups_keep_reachable_what_they_lead_to() {
    // In Go 1.24 the handles of several weak pointers can share one object, which hides the first leak.
    for folder in fixture_since(26, "weak", "") {
        folder.monitor("--on-violation continue -- ./prog").expect(66, &[]);
        assert_finds_the_marked_leaks(&folder);
    }
}

#[test]
fn an_attach_finds_earlier_leaks_once_and_shows_who_waits_for_whom() {
    for folder in fixture("leaks", "") {
        let mut target = folder.start(&["./prog", "wait"]);
        target.await_output("ready");
        let mut monitor = folder.attach(&target, "--on-violation continue");
        monitor.await_error("blocked-forever");
        monitor.signal(Signal::SIGINT);
        assert_eq!(monitor.finish().status, 66);
        assert_finds_the_marked_leaks(&folder);
        let violations = folder.violations();
        let cycle = &violations.iter().find(|it| it["goroutine"]["role"] == "transfer").unwrap()["goroutine"];
        assert_eq!(cycle["waits_for"][0]["id"], cycle["others"][0]);
        assert_eq!(target.finish().status, 0);
    }
}

#[test]
fn a_loaded_server_with_idle_goroutines_has_no_finding() {
    for folder in fixture("healthy", "") {
        let ended = folder.monitor("-- ./prog");
        assert_eq!(
            (ended.status, ended.output.as_str(), folder.verdict().as_str()),
            (0, "done\n", "satisfied"),
            "{ended:?}"
        );
        // Each attach and each detach halts the program at another instruction.
        let mut target = folder.start(&["./prog", "busy"]);
        target.await_output("ready");
        for _ in 0..5 {
            let ended = folder.monitor(&format!("--duration 0.05 --pid {}", target.pid()));
            assert_eq!(ended.status, 0, "{ended:?}");
        }
        assert_eq!(target.finish().output, "done\n");
    }
}

#[test]
fn goroutines_in_one_queue_do_not_wait_for_each_other() {
    let folder = Folder::new();
    let senders = "package main\nfunc send(c chan int) { c <- 1; c <- 2 }\n\
                   //go:noinline\nfunc leak() { c := make(chan int); go send(c); go send(c) }\nfunc main() { leak(); select {} }\n";
    let ended = folder.write("main.go", senders).shell("go build -o prog main.go").monitor("-- ./prog");
    ended.expect(66, &["and 1 more wait to send", "nothing that can still run"]);
    assert!(!ended.errors.contains("waits for"), "{ended:?}");
}

#[test]
fn a_backtrace_does_not_quote_a_file_that_was_edited_after_the_build() {
    for folder in fixture("leaks", "") {
        let ended = folder.monitor("-- ./prog");
        assert!(ended.errors.contains(" | ") && !ended.errors.contains("not quoted"), "{ended:?}");
        let ended = folder.shell("touch -d '1 hour' main.go").monitor("--html page.html -- ./prog");
        ended.expect(66, &["(changed since the build, so not quoted: main.go)"]);
        assert!(!ended.errors.contains("// LEAK"), "{ended:?}");
        let page = folder.read("page.html");
        assert!(page.contains("not quoted: main.go") && !page.contains("// LEAK"));
    }
}
