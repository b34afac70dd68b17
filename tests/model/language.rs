//! What a model means, and what is said of one that is wrong.

use harness::{Ended, Folder};

use crate::{Answer, PHILOSOPHERS, QUEUE, aut, changed, verify};

fn output(model: &str, options: &str) -> Ended {
    Folder::with(&[("m.model", model)]).run(format!("verify m.model {options}").trim_end())
}

fn verdict(model: &str) -> Answer {
    verify(&Folder::with(&[("m.model", model)]), "m.model")
}

#[test]
fn a_value_that_leaves_its_range_is_shown_with_its_line() {
    let model = "channel add(1..2)
        component source { state on { transition { choose n : 1..2 send add(n) success on } } }
        component tank {
          initialization { level : 0..3 = 0 }
          state on { transition { receive add(n) success { level += n } on } }
        }";
    let expected = "violation: tank sets `level` to 4, outside 0..3 (m.model:5), on this schedule of 2 steps
  1  add(2)  source, tank
  2  add(2)  source, tank
where
  source  in on
  tank    in on, level = 2
";
    assert_eq!(output(model, ""), Ended { status: 1, output: expected.into(), errors: String::new() });
}

#[test]
fn behaviour_is_checked_before_invariants() {
    let impossible = changed(PHILOSOPHERS, "<= 1 }", "== 0 }");
    let Answer { kind, trace } = verdict(&impossible);
    assert_eq!((kind.as_str(), trace.len()), ("invariant", 2));
    let Ended { status, output: text, .. } = output(&changed(&impossible, "FIXED = 1", "FIXED = 0"), "");
    assert!(status == 1 && text.starts_with("deadlock: nothing can move, on this schedule of 3 steps"), "{text}");
    assert!(text.contains("phil[2]  in hungry, swap = 0, first = 2, second = 0; waits to send take"), "{text}");
}

#[test]
fn a_buffer_holds_exactly_its_capacity_and_shows_only_its_ends() {
    let Answer { kind, trace } = verdict(&changed(QUEUE, "<= 4 }", "<= 3 }"));
    assert_eq!(kind, "invariant");
    assert_eq!(trace, ["wire.send(0,-1)", "wire.send(1,0)", "wire.send(2,1)", "wire.send(3,-1)"]);
}

#[test]
fn a_message_needs_another_component_to_take_it() {
    let alone = "channel c(0..1)
        component a { state s { transition { send c(0) success t } transition { receive c(_) success t } } state t final }";
    assert_eq!(verdict(alone), Answer { kind: "deadlock".into(), trace: vec![] });
    assert_eq!(verdict(&changed(alone, "component a", "component a[i : 1..2]")).kind, "ok");
    assert_eq!(verdict(&changed(alone, "component a", "component a[i : 1..3]")).kind, "deadlock");
}

#[test]
fn safety_and_progress_apply_to_a_model() {
    let folder = Folder::with(&[("m.model", PHILOSOPHERS), ("turns.aut", &aut("0 eat(0) 1; 1 eat(1) 0"))]);
    assert_eq!(verify(&folder, "m.model --safety turns.aut").kind, "safety");
    assert_eq!(verify(&folder, "m.model --progress eat,eat(2)").kind, "ok");
}

#[test]
fn a_model_past_the_limit_of_memory_is_unknown() {
    let model = "component a {
          initialization { n : 0..2000000000 }
          state s { transition { success { n += 1 } s } }
        }";
    assert_eq!(verify(&Folder::with(&[("m.model", model)]), "m.model --max-memory 1").kind, "unknown");
}

#[test]
fn messages_that_nobody_sends_cost_nothing() {
    let model = "channel ask(0..60000)
        channel answer(0..60000)
        component client {
          state asking { transition { choose n : 1..3 send ask(n * 1000) success waiting } }
          state waiting { transition { receive answer(n) { return n % 2 == 1 } success asking } }
        }
        component server {
          initialization { held : 0..60000 }
          state idle { transition { receive ask(n) success { held = n + 1 } busy } }
          state busy { transition { send answer(held) success idle } }
        }";
    assert_eq!(verify(&Folder::with(&[("m.model", model)]), "m.model --max-memory 1").kind, "ok");
}

#[test]
fn line_ends_and_a_byte_order_mark_change_nothing() {
    let model = changed(PHILOSOPHERS, "FIXED = 1", "FIXED = 0");
    assert_eq!(output(&format!("\u{feff}{}", model.replace('\n', "\r\n")), ""), output(&model, ""));
}

#[test]
fn mistakes_get_their_line_and_a_remedy() {
    let cases = [
        ("send take(first)", "send tak(first)", 18, "did you mean `take`?"),
        ("send take(first)", "send take(first, 1)", 18, "`take` carries 1 value, not 2"),
        ("send take(first)", "send take(frist)", 18, "did you mean `first`?"),
        ("send take(first)", "send take(fork[0].free)", 18, "only an invariant can read another component"),
        ("send take(first)", "event take(first)", 18, "`take` is a channel"),
        ("send take(first)", "send take(1.5)", 18, "a model has only integers"),
        ("send take(first)", "receive take(first)", 18, "`first` is declared twice"),
        ("send take(first)", "receive take(1)", 18, "test the name in a guard"),
        ("send take(first)", "sned take(first)", 18, "did you mean `send`?"),
        ("success hungry", "success { print(1) } hungry", 18, "assignments and `if`"),
        ("success hungry", "success { i = 1 } hungry", 18, "not a variable of this component"),
        ("success hungry", "success hungy", 18, "did you mean `hungry`?"),
        ("swap : 0..1 =", "swap =", 14, "expected `:`"),
        ("swap : 0..1", "swap : 1..0", 14, "this range is empty"),
        ("swap : 0..1", "swap : 1..1", 14, "this is 0, outside 1..1"),
        ("N = 3", "N = 3 / 0", 1, "division by zero"),
        ("N = 3", "N = 600", 12, "too many components"),
        ("N = 3", "N = 100000", 4, "more than 65536 possible messages"),
        ("phil[i].eating", "phil.eating", 25, "as in `phil[0]`"),
        ("phil[i].eating", "phil[i].eatin", 25, "did you mean `eating`?"),
        ("(i + 1) % N }", "(i + swap) % N }", 27, "there is no `swap` here"),
        ("one_eats", "one_eats after eats", 25, "did you mean `eat`?"),
    ];
    for (old, new, line, words) in cases {
        let Ended { status, errors: error, .. } = output(&changed(PHILOSOPHERS, old, new), "");
        assert!(status == 2 && error.contains(&format!("m.model:{line}:")) && error.contains(words), "{new}: {error}");
    }
}

#[test]
fn components_that_no_invariant_reads_are_reduced() {
    let lamps = "component lamp[i : 0..39] {
        state off { transition { success on } } state on { transition { event dim(i) success off } } }";
    let verdict = |invariant: &str| {
        let folder = Folder::with(&[("m.model", &format!("{lamps}\ninvariant it {invariant}"))]);
        verify(&folder, "m.model --max-memory 4")
    };
    assert_eq!(verdict("{ return lamp[3].on + lamp[30].on <= 2 }").kind, "ok");
    assert_eq!(
        verdict("{ return not lamp[3].on or not lamp[29 + 1].on }"),
        Answer { kind: "invariant".into(), trace: vec!["tau".into(); 2] }
    );
    assert_eq!(verdict("after dim { return lamp[39].off }").trace.len(), 3);
}
