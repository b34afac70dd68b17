//! Recordings of the stock properties keep their verdicts from one release to the next.
//!
//! Each `fixtures/NAME.jsonl` is replayed, and `NAME.toml` has the [`Expected`] result. Those that end in `-v1` were
//! recorded from `mistakes.c` by version 0.1.0, with its own stock properties.

use std::fs;

use harness::Folder;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stock/fixtures");

#[derive(serde::Deserialize)]
struct Expected {
    /// The exit status of `monitor replay`.
    status: i32,
    /// The verdict of every property.
    verdict: String,
    /// The event count of each property, in the order of `monitor stock`.
    events: Vec<u64>,
}

/// The options that check every stock property.
fn options() -> String {
    propmon::internals::lang::stock::all().map(|stock| format!("--prop {} ", stock.name)).collect()
}

fn verdicts(folder: &Folder) -> Vec<(String, u64)> {
    let verdict = |it: &serde_json::Value| (it["verdict"].as_str().unwrap().to_owned(), it["events"].as_u64().unwrap());
    folder.report()["properties"].as_array().unwrap().iter().map(verdict).collect()
}

#[test]
fn a_recording_of_the_released_stock_properties_keeps_its_verdicts() {
    let folder = Folder::new();
    let files = fs::read_dir(FIXTURES).unwrap().map(|entry| entry.unwrap().path());
    let recordings = Vec::from_iter(files.filter(|path| path.extension().is_some_and(|it| it == "jsonl")));
    assert!(!recordings.is_empty());
    for path in recordings {
        let expected: Expected = toml::from_str(&fs::read_to_string(path.with_extension("toml")).unwrap()).unwrap();
        let recording = path.display();
        folder
            .run(&format!("replay --report report.json --html page.html {} '{recording}'", options()))
            .expect(expected.status, &[]);
        let expected = Vec::from_iter(expected.events.iter().map(|&events| (expected.verdict.clone(), events)));
        assert_eq!(verdicts(&folder), expected, "{recording}");
    }
}

#[test]
fn a_recording_of_today_s_replays_as_it_ran() {
    let folder = Folder::new();
    folder.shell(&format!("gcc -w '{FIXTURES}/mistakes.c' $(pkg-config --cflags --libs glib-2.0) -o prog"));
    folder.monitor(&format!("--on-violation continue --record run.jsonl {} ./prog all", options())).expect(66, &[]);
    let live = verdicts(&folder);
    assert!(live.iter().all(|(verdict, _)| verdict == "violated"), "{live:?}");
    folder.run(&format!("replay --report report.json {} run.jsonl", options())).expect(1, &[]);
    assert_eq!(verdicts(&folder), live);
}
