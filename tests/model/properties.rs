//! Ordinary properties, checked against a design.

use harness::{Ended, Folder};
use propmon::internals::base::value::Datum;
use propmon::internals::check::replay::{Branching, TypedArgument, TypedArguments, TypedEvent};
use serde_json::Value;

use crate::{Answer, QUEUE, aut, verify};

const STACKS: &str = "slice on stack
    initialization { depth = 0; pushes = 0 }
    state used {
      transition { event push(stack, value) { return depth < 2 and value > 0 } success { depth += 1; pushes += 1 } used failure misused }
      transition { event pop(stack) { return depth > 0 } success { depth -= 1; print(pushes) } used failure misused }
    }
    state misused non-accepting";

const FILES: &str = "slice on name
    state closed { transition { after event open(name, ret as fd) { return fd >= 0 } success open } }
    state open non-accepting { transition { event close(name) success done } }
    state done final";

/// Checks that `replay` finds one violation in the saved trace, and gives it.
fn replayed(folder: &Folder) -> Value {
    assert_eq!(folder.run("replay --prop p.prop bad.jsonl --report report.json").status, 1);
    let report: Value = serde_json::from_str(&folder.read("report.json")).unwrap();
    assert_eq!(report["violations"].as_array().unwrap().len(), 1);
    report["violations"][0].clone()
}

#[test]
fn guards_variables_and_slices_read_the_values_in_labels() {
    let folder = Folder::with(&[
        ("p.prop", STACKS),
        ("one.aut", &aut("0 push(1,2) 1; 1 push(1, 3) 2; 2 pop(1) 1; 1 pop(1) 0")),
        ("two.aut", &aut("0 push !red !1 1; 1 tau 2; 2 pop !red 0")),
        ("extra.aut", &aut("0 think 1; 1 push(1,0x7) 2; 2 pop(1) 0")),
    ]);
    assert_eq!(verify(&folder, "one.aut two.aut --prop p.prop").kind, "ok");
    let Answer { kind, trace } = verify(&folder, "one.aut two.aut extra.aut --prop p.prop --save-trace bad.jsonl");
    assert_eq!((kind.as_str(), trace.len()), ("property", 4));
    let violation = replayed(&folder);
    assert_eq!((&violation["binding"]["stack"], &violation["variables"]["depth"]), (&1.into(), &2.into()));
    assert_eq!(violation["event_index"], 4);
}

#[test]
fn what_is_pending_when_the_design_ends_is_a_violation() {
    let design = |close| {
        format!(
            "digraph {{ a -> b [label=\"open(log,3)\"]; b -> c [label=\"open(data,-1)\"]; c -> d [label=\"{close}\"];
               d -> e [label=tau]; e [shape=doublecircle] }}"
        )
    };
    let folder =
        Folder::with(&[("p.prop", FILES), ("good.dot", &design("close(log)")), ("bad.dot", &design("close(data)"))]);
    assert_eq!(verify(&folder, "good.dot --prop p.prop").kind, "ok");
    assert_eq!(verify(&folder, "bad.dot --prop p.prop --save-trace bad.jsonl").trace.len(), 4);
    assert_eq!(replayed(&folder)["kind"], "pending");
}

#[test]
fn a_property_reads_the_variables_of_a_model() {
    let verdict = |property: &str| {
        let folder = Folder::with(&[("p.prop", property), ("m.model", QUEUE)]);
        let Answer { kind, trace } = verify(&folder, "m.model --prop p.prop --save-trace bad.jsonl");
        (kind == "property").then(|| replayed(&folder));
        (kind, trace.len())
    };
    let after_send = |guard| {
        format!(
            "state s {{ transition {{ after event wire.send(n) {{ return {guard} }} success s failure bad }} }} state bad non-accepting"
        )
    };
    assert_eq!(verdict(&after_send("old(producer.next) == n and next == n + 1")), ("ok".into(), 0));
    assert_eq!(verdict(&after_send("n - consumer.expected < 3")), ("property".into(), 4));
    assert_eq!(verdict("invariant slow { return consumer.expected < 2 }"), ("property".into(), 4));
}

#[test]
fn what_cannot_be_checked_is_never_ok() {
    let counter = "initialization { n = 0 }
        state s { transition { event pop() { return n >= 0 } success { n += 1 } s failure bad } } state bad non-accepting";
    let folder = Folder::with(&[
        ("p.prop", STACKS),
        ("counter.prop", counter),
        ("short.aut", &aut("0 push(1) 0")),
        ("other.aut", &aut("0 psuh(1,2) 0")),
        ("optional.prop", "state s { transition { optional event pop() success bad } } state bad non-accepting"),
        ("pushes.aut", &aut("0 push(1,2) 1; 1 po(1) 2; 2 tau 2")),
        ("pops.aut", &aut("0 pop 0")),
    ]);
    for (options, words) in [
        ("short.aut --prop p.prop", "`push(1)` cannot be checked: it has no value for `value` (p.prop:4)"),
        ("other.aut --prop p.prop", "`p` needs `push`"),
        ("pushes.aut --prop p.prop", "`p` needs `pop`"),
        ("pushes.aut --prop optional.prop", "no step moves an instance of `optional`"),
        ("pops.aut --prop counter.prop --max-memory 1", "more than 1 MiB"),
    ] {
        let Ended { status, output, .. } = folder.run(&format!("verify {options}"));
        assert!(status == 2 && output.starts_with("unknown") && output.contains(words), "{output}");
    }
    assert!(
        folder.run("verify other.aut --prop p.prop").errors.contains("no step is called `push`; did you mean `psuh`?")
    );
}

#[test]
fn time_is_refused() {
    let folder = Folder::with(&[("pops.aut", &aut("0 pop 0"))]);
    for property in
        [r#"on pop() [now() > 0] { } else fail "early""#, r#"state s { on pop() { } timeout 1s fail "late" }"#]
    {
        folder.write("p.prop", property).run("verify pops.aut --prop p.prop").expect(2, &["a model has no clock"]);
    }
}

#[test]
fn a_property_that_never_has_to_move_holds() {
    let clock = "component clock { initialization { n : 0..3 } state on {
        transition { event tick(n) success { n = (n + 1) % 3 } on }
        transition { event alarm() { return n == 3 } success on } } }";
    for event in ["alarm()", "tick(n) { return n > 2 }"] {
        let property = format!("state s {{ transition {{ event {event} success bad }} }} state bad non-accepting");
        let folder = Folder::with(&[("m.model", clock), ("p.prop", &property)]);
        assert_eq!(verify(&folder, "m.model --prop p.prop").kind, "ok");
        assert_eq!(verify(&folder, "m.model --progress alarm").kind, "starvation");
    }
}

#[test]
fn a_missing_key_matters_only_at_an_event_that_an_instance_waits_for() {
    let folder = Folder::with(&[
        ("p.prop", FILES),
        ("early.aut", &aut("0 close 1; 1 open(log,3) 2; 2 close(log) 3; 3 tau 3")),
        ("late.aut", &aut("0 open(log,3) 1; 1 close 2; 2 tau 2")),
    ]);
    assert_eq!(verify(&folder, "early.aut --prop p.prop").kind, "ok");
    assert_eq!(verify(&folder, "late.aut --prop p.prop").kind, "unknown");
}

/// Random walks share one search, so a later walk passes through states that an earlier one reached by other events.
/// That must not change its verdict.
#[test]
fn merged_states_give_the_verdicts_of_a_plain_replay() {
    let text = "slice on a, b
        initialization { n = 0 }
        state start {
          transition { event f(a) success left }
          transition { event g(b) success { n = 1 } right }
        }
        state left { transition { event h(a, b) success done } transition { event g(b) success right } }
        state right { transition { event h(a, b) { return n == 0 } success { n = 2 } start failure bad }
                      transition { event f(a) success { n = 0 } left } }
        state done final
        state bad non-accepting";
    let properties = propmon::internals::lang::parse("p.prop", "p", text).unwrap();
    let mut branching = Branching::new(&properties).unwrap();
    let mut seed = 7_u64;
    let mut random = |below: u64| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) % below
    };
    for walk in 0..600 {
        let mut state = Some(0);
        let mut lines = String::new();
        let mut length = 0;
        while let Some(from) = state.filter(|_| length < 10) {
            let name = ["f", "g", "f", "g", "h"][random(5) as usize];
            let first = random(2);
            let second = random(2);
            let values = [first, second].map(|value| TypedArgument::Scalar(Datum::Integer(value.into())));
            let arguments = TypedArguments::Positional(values.into());
            let event = TypedEvent { name: name.into(), is_return: false, thread: None, time: None, arguments };
            state = branching.step(from, &[event]).unwrap();
            length += 1;
            lines += &format!("{{\"event\":\"{name}\",\"args\":[{first},{second}]}}\n");
        }
        if walk >= 570 {
            let folder = Folder::with(&[("p.prop", text), ("walk.jsonl", &lines)]);
            folder.run("replay --prop p.prop walk.jsonl --report report.json");
            let report: Value = serde_json::from_str(&folder.read("report.json")).unwrap();
            assert_eq!(report["violations"][0]["event_index"].as_u64(), state.is_none().then_some(length), "{lines}");
        }
    }
}

#[test]
fn questions_about_the_thread_are_refused() {
    let folder = Folder::with(&[("pops.aut", &aut("0 pop 0"))]);
    for call in ["inside(push)", "in_handler()", "goroutine()"] {
        folder.write("p.prop", format!(r#"on pop() [{call} == 1] fail "wrong""#));
        folder.run("verify pops.aut --prop p.prop").expect(2, &[call, "a model has no threads"]);
    }
}
