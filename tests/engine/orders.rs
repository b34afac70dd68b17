//! `acyclic` properties, held to a naive search for cycles.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use harness::Folder;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::{replay, seeded};

const EVERY_ACTION: &str = "acyclic \"{to} is both before and after {from}\"
    on order(a, b) { order(a, b) }
    on request(who, v) { request(who, v) }
    on hold(who, v) { hold(who, v) }
    on share(who, v) { share(who, v) }
    on release(who, v) { release(who, v) }
    on forget(start, size) { forget(start, size) }";

/// The most violations that a report lists.
const LISTED: usize = 100;

type Event = (&'static str, u64, u64);

fn trace(events: impl IntoIterator<Item = Event>) -> String {
    events.into_iter().fold(String::new(), |mut text, (name, first, second)| {
        writeln!(text, "{name},{first},{second}").unwrap();
        text
    })
}

#[derive(Clone, Copy, PartialEq)]
struct Hold {
    holder: u64,
    value: u64,
    is_shared: bool,
}

/// The actions as the manual defines them.
#[derive(Default)]
struct Naive {
    edges: BTreeSet<(u64, u64)>,
    holds: Vec<Hold>,
}

impl Naive {
    /// The number of edges on the shortest way from `start` to `goal`.
    fn distance(&self, start: u64, goal: u64) -> Option<usize> {
        let mut reached = BTreeMap::from([(start, 0)]);
        for distance in 1..=self.edges.len() {
            let onward = self.edges.iter().filter(|(from, to)| reached.contains_key(from) && !reached.contains_key(to));
            let onward = Vec::from_iter(onward.map(|&(_, to)| (to, distance)));
            if onward.is_empty() {
                break;
            }
            reached.extend(onward);
        }
        reached.get(&goal).copied()
    }

    /// Carries out an action, and returns the edges that it orders.
    fn edges_of(&mut self, (name, first, second): Event) -> Vec<(u64, u64)> {
        let own = |hold: &Hold| hold.holder == first && hold.value == second;
        let added = Hold { holder: first, value: second, is_shared: name == "share" };
        match name {
            "order" => return vec![(first, second)],
            "request" if !self.holds.iter().any(own) => {
                let held = self.holds.iter().rev().filter(|hold| hold.holder == first);
                return held.map(|hold| (hold.value, second)).collect();
            }
            "hold" | "share" if added.is_shared || !self.holds.contains(&added) => self.holds.push(added),
            "release" => match self.holds.iter().rposition(own) {
                Some(latest) => _ = self.holds.remove(latest),
                None => self.holds.retain(|hold| hold.value != second || hold.is_shared),
            },
            "forget" => {
                let stays = |value: u64| value < first || value - first >= second;
                self.edges.retain(|&(from, to)| stays(from) && stays(to));
                self.holds.retain(|hold| stays(hold.value));
            }
            _ => {}
        }
        Vec::new()
    }
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| value.as_str().unwrap().parse().unwrap())
}

/// Asserts that a replay finds the cycles that the naive search does, and that each is made of edges that were there.
fn assert_agreement(events: &[Event]) {
    let replayed = replay(EVERY_ACTION, &trace(events.iter().copied()));
    let mut found = replayed.violations().iter();
    let mut naive = Naive::default();
    let mut cycles = 0;
    for (index, &event) in (1..).zip(events) {
        for (from, to) in naive.edges_of(event) {
            let Some(distance) = naive.edges.insert((from, to)).then(|| naive.distance(to, from)).flatten() else {
                continue;
            };
            cycles += 1;
            if cycles > LISTED {
                continue;
            }
            let violation = found.next().unwrap_or_else(|| panic!("the cycle of event {index} is missed"));
            assert_eq!((&violation["event_index"], &violation["cycle_length"]), (&json!(index), &json!(distance + 1)));
            let moves = violation["history"].as_array().unwrap().iter().filter(|step| step["hold"].is_null());
            let path = Vec::from_iter(moves.map(|step| (number(&step["from"]), number(&step["to"]))));
            assert_eq!((path.len(), path[0].0, path[distance]), (distance + 1, to, (from, to)));
            assert!(path.windows(2).all(|pair| pair[0].1 == pair[1].0 && naive.edges.contains(&pair[0])), "{path:?}");
        }
    }
    assert_eq!(found.next(), None);
    assert_eq!(replayed.summary()["unlisted_violations"].as_u64().unwrap_or(0), cycles.saturating_sub(LISTED) as u64);
}

/// Values on both sides of the bounds of ranges of several sizes.
fn value() -> impl Strategy<Value = u64> {
    let bounds = [2, 64, 4096, 3 << 18, 1 << 47, 1 << 60, u64::MAX - 1];
    (prop::sample::select(bounds.to_vec()), -2..2i64).prop_map(|(bound, offset)| bound.wrapping_add_signed(offset))
}

fn event() -> impl Strategy<Value = Event> {
    let size = prop::sample::select(vec![0, 1, 1, 2, 3, 63, 64, 5000, 1 << 20, 1 << 50, u64::MAX]);
    prop_oneof![
        2 => (Just("order"), value(), value()),
        4 => (Just("request"), 0..3u64, value()),
        2 => (prop::sample::select(vec!["hold", "share"]), 0..3u64, value()),
        8 => (Just("release"), 0..3u64, value()),
        1 => (Just("forget"), value(), size),
    ]
}

/// Edges among many values, most of which agree with one order, so that levels are raised far before a cycle closes.
fn nearly_ordered() -> impl Strategy<Value = Event> {
    prop_oneof![
        200 => (0..150u64, 1..6u64).prop_map(|(from, step)| ("order", from, from + step)),
        2 => (0..150u64, 1..40u64).prop_map(|(to, step)| ("order", to + step, to)),
        3 => (Just("forget"), 0..150u64, 1..3u64),
    ]
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn every_action_agrees_with_a_naive_search(events in prop::collection::vec(event(), 400)) {
        assert_agreement(&events);
    }

    #[test]
    fn long_cycles_agree_with_a_naive_search(events in prop::collection::vec(nearly_ordered(), 900)) {
        assert_agreement(&events);
    }
}

#[test]
fn values_and_holders_can_be_strings() {
    let property = "acyclic \"{to} after {from}\"
        on lock(txn, row) { request(txn, row); hold(txn, row) }
        on drop(row) { forget(row) }";
    let replayed = replay(property, "lock,t1,a\nlock,t1,b\nlock,t1,c\ndrop,c\nlock,t2,c\nlock,t2,b\nlock,t2,a\n");
    assert_eq!(replayed.each("message"), json!(["a after b"]));
    for line in ["cycle (of length 2)", "lock(txn=\"t1\")  holds a  event 1", "lock(txn=\"t2\")  b -> a   event 7"] {
        assert!(replayed.stderr.contains(line), "{}", replayed.stderr);
    }
}

#[test]
fn other_actions_and_failures_stand_beside_those_of_the_order() {
    let property = "acyclic
        on link(a, b) [a < 0] fail \"negative\"
        on link(a, b) { if a != b { order(a, b) } else { print(\">same\") } }
        on drop(start, size) { forget(start, size) }";
    let replayed = replay(property, "link,1,2\nlink,-1,2\nlink,3,3\ndrop,1,-5\ndrop,1,x\nlink,2,1\n");
    assert_eq!(replayed.each("kind"), json!(["state", "undefined", "state"]));
    assert_eq!(replayed.each("cycle_length"), json!([null, null, 2]));
    assert_eq!(replayed.printed(), ["same"]);
}

#[test]
fn a_report_shows_the_start_and_the_end_of_a_very_long_cycle() {
    let replayed = replay(EVERY_ACTION, &trace((0..50_000).map(|from| ("order", from, (from + 1) % 50_000))));
    let [cycle] = replayed.violations() else { panic!("{}", replayed.stderr) };
    assert_eq!((&cycle["cycle_length"], &cycle["history_truncated"]), (&json!(50_000), &json!(true)));
    assert_eq!((&cycle["history"][99]["from"], &cycle["history"][99]["follows_gap"]), (&json!("49999"), &json!(true)));
}

#[test]
fn a_holder_of_very_many_values_orders_them_all_up_to_a_limit() {
    let taking = |count| (0..count).flat_map(|value| [("request", 1, value), ("hold", 1, value)]);
    let replayed = replay(EVERY_ACTION, &trace(taking(1000).chain([("order", 999, 0)])));
    assert_eq!(replayed.each("binding"), json!([{"from": 999, "to": 0}]));
    let replayed = replay(EVERY_ACTION, &trace((0..20_000).map(|_| ("share", 1, 1))));
    assert_eq!(replayed.summary()["verdict"], "unchecked");
    assert!(replayed.stderr.contains("more than 16384 values are held at once"), "{}", replayed.stderr);
}

#[test]
fn mistakes_in_the_form_are_refused() {
    for (property, message) in [
        ("on f(a) { forget(a) }", "the property has none"),
        ("acyclic on f(a) { hold(1, a) }", "no rule adds to this order"),
        ("acyclic on f(a) { order(a) }", "write `order(earlier, later)`"),
        ("acyclic acyclic on f(a) { order(a, 1) }", "only one `acyclic`"),
        ("acyclic slice on a on f(a) { order(a, 1) }", "cannot have `slice`"),
        ("acyclic state s { on f(a) { order(a, 1) } }", "cannot have `state`"),
        ("acyclic \"{a}\" on f(a) { order(a, 1) }", "this message can show `from`, `to`"),
        ("acyclic on f(a) { order(a, 1); forget(\"x\", 8) }", "not a string"),
    ] {
        replay(property, "f,1\n").assert_error(message);
    }
}

#[test]
fn the_words_of_the_form_are_still_names() {
    let property = "initialization { hold = 0; acyclic = 1 }
        on request(order) { hold += order + acyclic; print(\">\" + str(hold)) }";
    assert_eq!(replay(property, "request,2\n").printed(), ["3"]);
}

#[test]
fn lint_and_graph_know_the_form_and_verify_refuses_it() {
    let folder =
        Folder::with(&[("case.prop", EVERY_ACTION), ("design.aut", "des (0, 1, 2)\n(0, \"order(1,2)\", 1)\n")]);
    folder.run("lint case.prop").has_status(0);
    folder.run("graph case.prop").shows(&["cycle", "request [closes a cycle]"]).lacks("hold [closes");
    folder.run("verify design.aut --prop case.prop").expect(2, &["is `acyclic`"]);
}
