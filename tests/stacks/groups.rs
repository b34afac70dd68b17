//! One report for each fault, and suppressions.

use harness::{ENGINES, Folder, VIOLATED};

use crate::{TICKETS, functions};

fn folder() -> Folder {
    let folder = Folder::new();
    folder.build("stacks/repeats").write("positive.prop", "contract take(n) { requires n > 0 }");
    folder
}

/// The caller and the count of each listed violation.
fn counts(folder: &Folder) -> Vec<(String, u64)> {
    let violations = folder.violations();
    violations.iter().map(|it| (functions(&it["backtrace"])[1].into(), it["count"].as_u64().unwrap())).collect()
}

fn stops(folder: &Folder) -> u64 {
    folder.report()["stats"]["stops"].as_u64().unwrap()
}

#[test]
fn copies_are_counted_in_all_threads_and_processes_without_a_stop_each() {
    let folder = folder();
    folder.monitor("--prop positive.prop --on-violation continue --stats -- ./repeats many").has_status(VIOLATED);
    assert_eq!(counts(&folder), [("known".into(), 600_000), ("fresh".into(), 1)]);
    assert!(stops(&folder) < 1000, "{}", stops(&folder));
}

#[test]
fn a_fault_is_the_same_at_any_depth_of_a_recursion() {
    let folder = folder();
    for engine in ENGINES {
        let arguments = format!("--engine {engine} --prop positive.prop --on-violation continue -- ./repeats deep");
        folder.monitor(&arguments).has_status(VIOLATED);
        assert_eq!(counts(&folder), [("descend".into(), 150), ("fresh".into(), 1)]);
    }
}

#[test]
fn a_suppressed_violation_stops_nothing_and_hides_no_other() {
    let folder = folder();
    folder.write("known.supp", "positive:^known$\nheap:nothing_like_it\n");
    let ended = folder.monitor("--prop positive.prop --suppressions known.supp --stats -- ./repeats many");
    ended.expect(VIOLATED, &["known.supp:2"]).lacks("known.supp:1");
    assert_eq!(counts(&folder), [("fresh".into(), 1)]);
    assert_eq!(folder.report()["properties"][0]["suppressed"], 600_000);
    assert!(stops(&folder) < 1000, "{}", stops(&folder));
}

#[test]
fn the_printed_line_suppresses_its_violation() {
    let folder = folder();
    let arguments = "--prop positive.prop --on-violation continue --print-suppressions -- ./repeats deep";
    let ended = folder.monitor(arguments);
    let lines = Vec::from_iter(folder.violations().iter().map(|it| it["suppression"].as_str().unwrap().to_owned()));
    ended.expect(VIOLATED, &[&lines[0], &lines[1]]);
    folder.write("all.supp", lines.join("\n"));
    folder.monitor("--prop positive.prop --suppressions all.supp -- ./repeats deep").has_status(0);
    assert_eq!(folder.verdict(), "satisfied");
}

#[test]
fn leaks_are_grouped_by_where_they_began_and_can_be_suppressed_beyond_the_first_hundred() {
    let folder = folder();
    folder.write("tickets.prop", format!("stacks 4\n{TICKETS}")).write("bulk.supp", "pending:in_bulk");
    folder.monitor("--prop tickets.prop -- ./repeats leak").has_status(VIOLATED);
    assert_eq!(Vec::from_iter(folder.violations().iter().map(|it| it["count"].as_u64().unwrap())), [5000, 1]);
    folder.monitor("--prop tickets.prop --suppressions bulk.supp -- ./repeats leak").has_status(VIOLATED);
    assert_eq!(folder.violations().len(), 1);
    assert_eq!(folder.report()["properties"][0]["suppressed"], 5000);
}

/// Runs a `scene` of the fixture with the function `known` suppressed, and asserts that just `fresh` is reported.
#[track_caller]
fn assert_only_fresh_is_reported(property: &str, scene: &str, suppressed: u64) {
    let folder = folder();
    folder.write("rule.prop", property).write("known.supp", "*:known");
    let options = "--prop rule.prop --suppressions known.supp --on-violation continue --record run.jsonl";
    folder.monitor(&format!("{options} -- ./repeats {scene}")).has_status(VIOLATED);
    let [violation] = &folder.violations()[..] else { panic!("{:#}", folder.report()) };
    assert!(functions(&violation["backtrace"]).iter().any(|name| name.contains("fresh")), "{violation:#}");
    assert_eq!(folder.report()["properties"][0]["suppressed"], suppressed);
    folder.run("replay --prop rule.prop --report report.json run.jsonl").has_status(1);
    assert_eq!(folder.violations().len() as u64, suppressed + 1);
}

#[test]
fn a_suppressed_violation_leaves_its_instance_checked() {
    let states = "state new { transition { event take(n) success used } }
        state used { transition { event take(n) { return n > 0 } failure bad } }
        state bad non-accepting";
    assert_only_fresh_is_reported(states, "thrice", 3);
    let at_once = "slice on n state new { transition { event take(n) { return n > 0 } failure bad } }
        state bad non-accepting";
    assert_only_fresh_is_reported(at_once, "thrice", 3);
    assert_only_fresh_is_reported("slice on n never { take(n) [n == 0] }", "thrice", 3);
}

#[test]
fn functions_that_one_call_leads_to_are_told_apart() {
    assert_only_fresh_is_reported("use exports never { \"repeats\":handle_*() }", "indirect", 3);
}

#[test]
fn a_history_that_keeps_differing_costs_no_stops() {
    let folder = folder();
    folder.write("rule.prop", "slice on ticket never { ticket_close(ticket)* take(n as ticket) [ticket == 7] }");
    folder
        .monitor("--prop rule.prop --history 16 --on-violation continue --stats -- ./repeats vary")
        .has_status(VIOLATED);
    assert_eq!(counts(&folder).iter().map(|(_, count)| count).sum::<u64>(), 20_000);
    assert!(stops(&folder) < 1000, "{}", stops(&folder));
}

#[test]
fn a_fault_in_a_signal_handler_is_one_whatever_the_signal_interrupts() {
    let folder = folder();
    folder.monitor("--prop positive.prop --on-violation continue -- ./repeats signals").has_status(VIOLATED);
    assert_eq!(counts(&folder), [("on_signal".into(), 2), ("fresh".into(), 1)]);
}

#[test]
fn a_stack_that_ends_in_unreadable_memory_costs_no_stop_each_time() {
    let folder = folder();
    folder.monitor("--prop heap --stats -- ./repeats switch").has_status(0);
    assert!(folder.events() >= 20_000 && stops(&folder) < 1000, "{:#}", folder.report());
}
