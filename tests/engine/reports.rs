//! What the report of a replay says.

use serde_json::json;

use crate::support::{EXIT, replay};

const FILES: &str = "slice on fp
    initialization { size = 0 }
    state closed { transition { event open(fp, path) success opened } }
    state opened non-accepting {
        transition { event put(fp, n) { return size + n < 100 } success { size += n } opened failure full }
        transition { event close(fp) success done }
    }
    state full non-accepting
    state done final";
const OPEN: &str = "{\"event\": \"open\", \"args\": {\"fp\": \"0x10\", \"path\": \"/tmp/a\"}}\n";

#[test]
fn the_report_explains_a_violation() {
    let replayed = replay(FILES, "open,0x10,/a/path/that/is/too/long/to/keep\nother\n,,\nput,0x10,-1\nput,16,101.5\n");
    assert_eq!(replayed.status, 1);
    let step = |event, args, from, to, index| json!({"event": event, "args": args, "from": from, "to": to, "event_index": index, "stack": [], "former": false, "follows_gap": false});
    let expected = json!({
        "version": 1,
        "properties": [{"name": "case", "verdict": "violated", "events": 3, "suppressed": 0, "unseen": ["close"]}],
        "violations": [{
            "property": "case", "kind": "state", "state": "full", "count": 1,
            "binding": {"fp": "0x10"}, "variables": {"size": -1},
            "cause": {
                "event": "put", "expression": "size + n < 100", "location": "case.prop:5", "outcome": "failed",
                "values": {"size": -1, "n": 101.5},
            },
            "event_index": 4,
            "history": [
                step("open", json!({"fp": "0x10", "path": "/a/path/that/is/too/lon…"}), "closed", "opened", 1),
                step("put", json!({"fp": "0x10", "n": -1}), "opened", "opened", 3),
                step("put", json!({"fp": "0x10", "n": 101.5}), "opened", "full", 4),
            ],
            "history_truncated": false,
        }],
    });
    assert_eq!(replayed.report, expected);
}

#[test]
fn history_is_as_long_as_the_user_asks() {
    for (puts, first, is_truncated) in [(99, 2, false), (100, 3, true), (600, 503, true)] {
        let trace = format!("open,1,a\n{}put,1,100\n", "put,1,0\n".repeat(puts));
        let replayed = crate::support::replay_with(&["--history", "100"], FILES, &trace);
        let history = replayed.violations()[0]["history"].as_array().unwrap();
        assert!(
            history
                .iter()
                .map(|step| step["event_index"].as_u64().unwrap())
                .eq([1].into_iter().chain(first..first + 100))
        );
        assert_eq!(replayed.each("history_truncated"), json!([is_truncated]));
    }
}

#[test]
fn history_keeps_the_first_move_and_the_last_ones() {
    let replayed = replay(FILES, &format!("open,1,a\n{}put,1,100\n", "put,1,0\n".repeat(300)));
    let history = replayed.violations()[0]["history"].as_array().unwrap();
    assert_eq!(history.iter().map(|step| &step["event_index"]).collect::<Vec<_>>(), [1, 300, 301, 302]);
    assert_eq!(replayed.each("history_truncated"), json!([true]));
}

#[test]
fn the_verdict_and_the_status_follow_from_how_the_trace_ends() {
    let close = "{\"event\": \"close\", \"args\": [16]}\n";
    for (trace, verdict, status) in [
        ([OPEN, close, EXIT].concat(), "satisfied", 0),
        ([OPEN, close].concat(), "satisfied", 0),
        ([OPEN, EXIT].concat(), "violated", 1),
        (OPEN.into(), "inconclusive", 0),
        (String::new(), "unchecked", 2),
        ([OPEN, "{\"event\": \"put\", \"args\": {\"fp\": 16}}\n", EXIT].concat(), "unchecked", 2),
    ] {
        let replayed = replay(FILES, &trace);
        assert_eq!((&replayed.summary()["verdict"], replayed.status), (&json!(verdict), status), "{trace}");
    }
}

#[test]
fn a_bad_trace_is_an_error_that_names_its_line() {
    replay(FILES, &format!("{OPEN}{}", &OPEN[..30])).assert_error("trace:2: this line ends before");
    replay(FILES, &["# a title\n", OPEN].concat()).assert_error("trace:2: this line is JSON");
    replay(FILES, &[EXIT, OPEN].concat()).assert_error("trace:2: the trace goes on after");
    replay(FILES, &format!("open,1,{}\n", "x".repeat(65537))).assert_error("trace:1: `path` is longer than");
}

#[test]
fn a_misspelt_event_is_pointed_out() {
    let replayed = replay(FILES, "opne,1,a\n");
    assert!(replayed.summary()["reasons"][0].as_str().unwrap().contains("`opne`"), "{}", replayed.stderr);
}

#[test]
fn violations_past_the_hundredth_are_counted() {
    let trace: String = (0..150).map(|fp| format!("open,{fp},a\nput,{fp},100\n")).collect();
    let replayed = replay(FILES, &trace);
    assert_eq!((replayed.violations().len(), &replayed.summary()["unlisted_violations"]), (100, &json!(50)));
}

#[test]
fn properties_run_independently() {
    let property =
        "property small { state s { transition { event f(n) { return n < 5 } failure bad } } state bad non-accepting }
        property counted { slice on key state s { transition { event f(n, key) success s } } }
        property lacking { state s { transition { event f(n) { return limit > n } success s } } }";
    let replayed = replay(property, "f,1,a\nf,7,b\nf,2,a\n");
    let summaries = replayed.report["properties"].as_array().unwrap().iter();
    let outcomes: Vec<_> = summaries.map(|each| json!([each["verdict"], each["events"]])).collect();
    assert_eq!(json!(outcomes), json!([["violated", 1], ["satisfied", 3], ["unchecked", 0]]));
    assert_eq!(replayed.status, 1);
}

#[test]
fn a_row_is_a_call_and_then_its_return_but_json_tells_them_apart() {
    let property = r#"state s {
        transition { after event f(n) success { print(">return") } s }
        transition { event f(n) success { print(">call") } s }
    }"#;
    assert_eq!(replay(property, "f,1\n").printed(), ["call", "return"]);
    assert_eq!(replay(property, r#"{"event": "f", "after": true}"#).printed(), ["return"]);
}

#[test]
fn json_gives_what_would_be_read_from_the_program() {
    let property = r#"state s { transition { event f(q) success { print(">", q->size + 1, thread, absent) } s } }"#;
    let replayed = replay(property, r#"{"event": "f", "thread": 7, "args": {"q": 1, "q->size": 4}}"#);
    assert_eq!(replayed.printed(), [" 5 7 ?"]);
}
