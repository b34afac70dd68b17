//! The fixtures were recorded by version 0.1.0, with its own stock properties, from `mistakes.c`.

use crate::support::Workshop;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stock/fixtures");

fn options() -> String {
    propmon::internals::lang::stock::all().map(|stock| format!("--prop {} ", stock.name)).collect()
}

fn verdicts(workshop: &Workshop) -> Vec<(String, u64)> {
    let verdict = |it: &serde_json::Value| (it["verdict"].as_str().unwrap().to_owned(), it["events"].as_u64().unwrap());
    workshop.report()["properties"].as_array().unwrap().iter().map(verdict).collect()
}

#[test]
fn a_recording_of_the_released_stock_properties_keeps_its_verdicts() {
    let workshop = Workshop::new();
    for (name, status, verdict, events) in
        [("correct", 0, "satisfied", [16, 4, 2, 2, 4, 2]), ("mistakes", 1, "violated", [80, 5, 5, 5, 10, 3])]
    {
        let recording = format!("'{FIXTURES}/{name}-v1.jsonl'");
        workshop
            .subcommand(&format!("replay --report report.json --html page.html {} {recording}", options()))
            .expect(status, &[]);
        assert_eq!(verdicts(&workshop), events.map(|events| (verdict.to_owned(), events)));
    }
}

#[test]
fn a_recording_of_today_s_replays_as_it_ran() {
    let workshop = Workshop::new();
    workshop.shell(&format!("gcc -w '{FIXTURES}/mistakes.c' $(pkg-config --cflags --libs glib-2.0) -o prog"));
    workshop.monitor(&format!("--on-violation continue --record run.jsonl {} ./prog all", options())).expect(66, &[]);
    let live = verdicts(&workshop);
    assert!(live.iter().all(|(verdict, _)| verdict == "violated"), "{live:?}");
    workshop.subcommand(&format!("replay --report report.json {} run.jsonl", options())).expect(1, &[]);
    assert_eq!(verdicts(&workshop), live);
}
