//! The verdict rules are the same for a trace as for a recording.

use crate::{replay, with_fixtures};

const SHARES: &str = "slice on share
    state unused { transition { event buy(share) success held } }
    state held { transition { event sell(share) success unused } }";

/// A recording of one attached process, whose property `p` has the `events`, and which has these `lines` and exits.
fn attach_recording(events: &str, lines: &str) -> String {
    format!(
        "{{\"recording\":{{\"version\":1,\"properties\":[{{\"name\":\"p\",\"checksum\":0,\"events\":[{events}]}}]}}}}\n\
         {{\"begin\":{{\"process\":7,\"by\":\"attach\",\"unseen_past\":true}}}}\n\
         {lines}{{\"end\":{{\"process\":7,\"by\":\"exit\"}}}}\n{{\"finish\":{{\"caveats\":[]}}}}\n"
    )
}

fn recorded_event(name: &str, id: u32) -> String {
    format!("{{\"event\":\"{name}\",\"args\":{{\"id\":{id}}},\"property\":\"p\",\"process\":7,\"thread\":7}}\n")
}

#[test]
fn a_missing_key_matters_only_at_an_event_that_an_instance_waits_for() {
    let folder = with_fixtures();
    folder.write("p.prop", SHARES).write("early.csv", "sell\nbuy,1\nsell,1\n").write("late.csv", "buy,1\nsell\n");
    replay(&folder, "--prop p.prop early.csv").expect(0, &["satisfied (2 events)"]);
    replay(&folder, "--prop p.prop late.csv").expect(2, &["line 2 of the trace has no value for `share`"]);
}

#[test]
fn an_unseen_past_excuses_more_pending_instances_than_a_report_lists() {
    let folder = with_fixtures();
    folder.write(
        "p.prop",
        "slice on id
         state open non-accepting { transition { event touch(id) success open } transition { event spoil(id) success spoilt } }
         state spoilt non-accepting { transition { event touch(id) success done } }
         state done final",
    );
    let touches: String = (0..150).map(|id| recorded_event("touch", id)).collect();
    folder.write("excused.jsonl", attach_recording(r#""touch","spoil""#, &touches));
    replay(&folder, "--prop p.prop excused.jsonl").expect(0, &["inconclusive", "its unseen past may excuse that"]);

    folder.write("spoilt.jsonl", attach_recording(r#""touch","spoil""#, &(touches + &recorded_event("spoil", 149))));
    replay(&folder, "--prop p.prop spoilt.jsonl").expect(1, &["id = 149", "violated (151 events)"]);
}

#[test]
fn a_property_without_events_says_so_beside_its_other_reasons() {
    let folder = with_fixtures();
    let recording = attach_recording(r#""buy","sell""#, "");
    folder.write("shares.prop", SHARES).write("short.jsonl", recording.split("{\"end\"").next().unwrap());
    replay(&folder, "--prop shares.prop short.jsonl")
        .expect(0, &["stops before the end", "none of its events happened"]);
}
