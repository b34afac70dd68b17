//! `--stats`.

use harness::properties::{COUNTING, STATELESS};
use harness::{ENGINES, Folder};
use nix::sys::signal::Signal;
use serde_json::Value;

/// The statistics of a run in which `obedient` carries out `command`. The property's event count must be `events`.
fn stats(options: &str, property: &str, command: &str, events: u64) -> Value {
    let folder = Folder::new();
    folder.build("tracer/obedient").write("rule.prop", property);
    let mut run = folder.start_monitor(&format!("--stats --quiet {options} --prop rule.prop -- ./obedient"));
    run.send_line(command);
    let ended = run.finish();
    assert_eq!(ended.expect(0, &["events a second for rule", "overhead"]).output, "ready\ndone\n");
    assert_eq!(folder.verdict_and_events(), ("satisfied".into(), events));
    let stats = folder.report()["stats"].clone();
    let counted = stats["events_per_second"]["rule"].as_f64().unwrap() * stats["seconds"].as_f64().unwrap();
    assert_eq!(counted.round(), events as f64);
    assert!((0.0..=1.0).contains(&stats["overhead_share"].as_f64().unwrap()), "{stats}");
    stats
}

#[test]
fn jump_probes_are_sampled() {
    let stats = stats("", COUNTING, "count 100000000", 100_000_000);
    assert!(stats["samples_in_probes"].as_u64() > Some(0) && stats["stops"].as_u64() < Some(100), "{stats}");
}

#[test]
fn a_program_that_is_never_in_a_probe_is_not_found_in_one() {
    assert_eq!(stats("", COUNTING, "drain 300000000", 0)["samples_in_probes"], 0);
}

#[test]
fn breakpoints_and_watchpoints_are_counted_as_stops() {
    let watching = "state any { transition { event write level(old, new) success any } }";
    for stats in [stats("--engine trap", COUNTING, "count 500", 500), stats("", watching, "drain 499", 500)] {
        assert!(stats["stops"].as_u64() >= Some(500), "{stats}");
    }
}

#[test]
fn samples_do_not_disturb_signals_sleeps_threads_or_forks() {
    let folder = Folder::new();
    folder.build("tracer/busy").write("rule.prop", STATELESS);
    let mut target = folder.start(&["./busy"]);
    target.await_output("ready");
    for engine in ENGINES {
        let monitor = folder.attach(&target, &format!("--stats --duration 1 --engine {engine} --prop rule.prop"));
        monitor.finish().expect(0, &["rule: satisfied", "overhead"]);
    }
    target.finish().expect(0, &[]);
}

#[test]
fn there_are_no_statistics_unless_they_are_asked_for() {
    let folder = Folder::new();
    let mut target = folder.build("tracer/obedient").start(&["./obedient"]);
    target.await_output("ready");
    let monitor = folder.attach(&target, "--prop heap");
    monitor.signal(Signal::SIGINT);
    assert!(!monitor.finish().errors.contains("overhead") && folder.report().get("stats").is_none());
}
