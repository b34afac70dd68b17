//! Recordings of the stock properties keep their verdicts from one release to the next.
//!
//! Each `fixtures/NAME.jsonl` is replayed, and `NAME.toml` has the [`Expected`] result. Those that end in `-v1` were
//! recorded from `mistakes.c` by version 0.1.0, with its own stock properties.

use std::fs;

use harness::Folder;

use crate::FIXTURES;

const RELEASED: [&str; 6] = ["heap", "mutex", "files", "file-leaks", "fds", "glib-iter"];

#[derive(serde::Deserialize)]
struct Expected {
    /// The exit status of `monitor replay`.
    status: i32,
    /// The verdict of every property.
    verdict: String,
    /// The event count of each property, in the order of [`RELEASED`].
    events: Vec<u64>,
}

/// The options that check the stock properties that version 0.1.0 had.
fn options() -> String {
    RELEASED.map(|name| format!("--prop {name} ")).concat()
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
    folder.run("replay --report report.json run.jsonl").expect(1, &[]);
    assert_eq!(verdicts(&folder), live);

    // This stands for a release whose `heap` had another text, and so did a list that it includes.
    folder.shell(
        "sed -i '1s/invalid realloc of block/former words for/; 1s/library allocator defines/& nothing and/' run.jsonl",
    );
    folder.run("replay --prop heap run.jsonl").expect(1, &["former words for"]);
}

#[test]
fn a_recording_holds_its_properties_with_what_they_include() {
    let folder = Folder::with(&[
        ("main.c", "void take(int n) {} int main(void) { take(1); take(5); }"),
        ("limits.prop", "const MOST = 3"),
        ("events.prop", "include \"limits.prop\" event took(n) = take(n)"),
        ("one.prop", "include \"events.prop\" on took(n) [n > MOST] fail \"{n} is over {MOST}\""),
        ("two.prop", "property a { on take(n) [n < 0] fail } property b { contract take(n) { requires n > 0 } }"),
    ]);
    folder.shell("gcc -g main.c -o prog");
    let options = "--prop one.prop --prop two.prop -e 'on take(n) [n == 7] fail' --on-violation continue";
    folder.monitor(&format!("{options} --record run.jsonl ./prog")).expect(66, &[]);
    let live = verdicts(&folder);
    folder.shell("rm one.prop two.prop events.prop; echo 'const MOST = 9' > limits.prop");
    folder.run("replay --report report.json run.jsonl").expect(1, &["5 is over 3", "one.prop:1"]);
    assert_eq!(verdicts(&folder), live);
    folder.run(&format!("replay '{FIXTURES}/correct-v1.jsonl'")).expect(2, &["give a rule with -e"]);
}

#[test]
fn a_file_that_has_a_stock_name_is_not_taken_for_the_stock_property() {
    let folder = Folder::with(&[("heap.prop", "on malloc() fail \"mine\"")]);
    folder.monitor("--prop heap.prop --record run.jsonl -- ls").expect(66, &["mine"]);
    folder.run("replay --prop heap run.jsonl").expect(2, &["was not recorded"]).lacks("mine");
}
