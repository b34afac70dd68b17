//! A recording as a file: stored ones, damaged ones, and a disk with no room for one.

use crate::{replay, shell, with_fixtures, with_subject};

#[test]
fn a_recording_of_version_1_still_replays() {
    let folder = with_fixtures();
    replay(&folder, "--prop held.prop family-v1.jsonl").expect(1, &["id = 1", "id = 3"]);
    assert_eq!(folder.verdict_and_events(), ("violated".into(), 8));
    let printed = ["hello 0x10", "name = \"plain\"", "cannot read memory at 0x10000000008", "slots[slot] = 12"];
    replay(&folder, "--prop values.prop values-v1.jsonl").expect(1, &printed);
    assert_eq!(folder.report()["violations"].as_array().unwrap().len(), 5);
}

#[test]
fn a_newer_version_is_refused() {
    let folder = with_fixtures();
    folder.write("new.jsonl", "{\"recording\":{\"version\":2,\"properties\":\"changed\"}}\n");
    replay(&folder, "--prop held.prop new.jsonl").expect(2, &["version 2", "use a newer monitor"]);
}

#[test]
fn another_property_is_checked_as_far_as_the_recording_allows() {
    let folder = with_fixtures();
    let check = |event: &str, guard: &str| {
        let transition = format!("transition {{ event {event} {{ return {guard} }} success any failure bad }}");
        folder.write("other.prop", format!("state any {{ {transition} }} state bad non-accepting"));
        replay(&folder, "--prop other.prop family-v1.jsonl")
    };
    check("take(id)", "id < 4").expect(0, &["satisfied"]);
    check("take(id)", "id < 3").expect(1, &["id = 3"]);
    check("take(id)", "racing == 0").expect(2, &["no value for `racing`"]);
    check("sweep()", "true").expect(2, &["`sweep` was not recorded"]);
}

#[test]
fn a_recording_that_is_cut_short_is_never_satisfied() {
    let folder = with_fixtures();
    folder.shell("head -n 3 family-v1.jsonl > short.jsonl; head -c -9 family-v1.jsonl > torn.jsonl");
    replay(&folder, "--prop held.prop short.jsonl").expect(0, &["inconclusive", "stops before the end"]);
    replay(&folder, "--prop held.prop torn.jsonl").expect(2, &["truncated"]);
}

#[test]
fn damage_is_an_error_with_its_line() {
    let folder = with_fixtures();
    let damages = [
        ("2d", "bad.jsonl:2: process"),
        ("2p", "begins before it has ended"),
        ("3s/\"id\":1/\"id\":{}/", "bad value for `id`"),
        ("$p", "goes on after its last line"),
        ("2,$d", "nothing but its header"),
    ];
    for (edit, message) in damages {
        folder.shell(&format!("sed '{edit}' family-v1.jsonl > bad.jsonl"));
        replay(&folder, "--prop held.prop bad.jsonl").expect(2, &[message]);
    }
}

#[test]
fn a_full_disk_is_an_error() {
    let folder = with_subject();
    folder.monitor("--prop held.prop --record /dev/full ./subject long").expect(125, &["No space left"]);
    // A limit on the size of files has a write fail in the middle of the run.
    folder.write(
        "all.prop",
        "state any { transition { event take(id) success any } transition { event give(id) success any } }",
    );
    shell(
        &folder,
        "ulimit -f 20000; monitor --prop all.prop --report report.json --record run.jsonl ./subject threads",
    )
    .expect(125, &["cannot write the recording run.jsonl", "File too large"]);
    assert_eq!(folder.verdict(), "unchecked");
}
