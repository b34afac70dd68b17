//! Compares the automata of `never` and `must` with a naive matcher that tries every way through the pattern.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::json;

use crate::support::{EXIT, replay, seeded};

/// A guard as the pattern writes it, and as the naive matcher evaluates it.
struct Guard {
    text: &'static str,
    holds: fn(Event) -> bool,
}

/// The guards that patterns choose from. Only the last two exclude each other.
const GUARDS: [Guard; 5] = [
    Guard { text: "", holds: |_| true },
    Guard { text: "[x % 2 == 1]", holds: |event| event.x % 2 == 1 },
    Guard { text: "[x > 1]", holds: |event| event.x > 1 },
    Guard { text: "[y == 1]", holds: |event| event.y == 1 },
    Guard { text: "[y == 2]", holds: |event| event.y == 2 },
];
/// The repetition operators, each with its least and its greatest number of rounds.
const REPEATS: [(&str, usize, usize); 6] =
    [("*", 0, 99), ("+", 1, 99), ("?", 0, 1), ("{2}", 2, 2), ("{2,}", 2, 99), ("{1,3}", 1, 3)];
const NAMES: usize = 3;

#[derive(Clone, Copy, Debug)]
struct Event {
    name: usize,
    x: u8,
    y: u8,
}

#[derive(Clone, Debug)]
enum Node {
    /// One event that matches any of the pairs of a name and a guard. If the flag is set, it is one that matches none
    /// of them.
    One(bool, Vec<(usize, usize)>),
    Any,
    Chain(Vec<Node>),
    Choice(Vec<Node>),
    Repeat(Box<Node>, usize),
}

impl Node {
    fn text(&self) -> String {
        let list = |nodes: &[Node], between| nodes.iter().map(Node::text).collect::<Vec<_>>().join(between);
        match self {
            Node::One(is_negated, options) => {
                let options = options.iter().map(|&(name, guard)| format!("e{name}(run, x, y){}", GUARDS[guard].text));
                format!("{}({})", if *is_negated { "!" } else { "" }, options.collect::<Vec<_>>().join("|"))
            }
            Node::Any => ".".into(),
            Node::Chain(nodes) => list(nodes, " "),
            Node::Choice(nodes) => format!("({})", list(nodes, " | ")),
            Node::Repeat(node, repeat) => {
                let (operator, ..) = REPEATS[*repeat];
                format!("({}){operator}", node.text())
            }
        }
    }

    /// The positions in `word` at which a match that starts at one of `starts` can end. Past the end of `word`, any
    /// event in `possible` may come.
    fn ends(&self, word: &[Event], possible: &[Event], starts: BTreeSet<usize>) -> BTreeSet<usize> {
        let step = |fits: &dyn Fn(Event) -> bool| {
            let can_go = |at: &&usize| word.get(**at).map_or(possible.iter().any(|&it| fits(it)), |&it| fits(it));
            starts.iter().filter(can_go).map(|at| at.min(&word.len()) + 1).collect()
        };
        match self {
            Node::One(is_negated, options) => step(&|event| {
                options.iter().any(|&(name, guard)| event.name == name && (GUARDS[guard].holds)(event)) != *is_negated
            }),
            Node::Any => step(&|_| true),
            Node::Chain(nodes) => nodes.iter().fold(starts, |at, node| node.ends(word, possible, at)),
            Node::Choice(nodes) => nodes.iter().flat_map(|node| node.ends(word, possible, starts.clone())).collect(),
            Node::Repeat(node, repeat) => {
                let (_, least, most) = REPEATS[*repeat];
                let rounds = std::iter::successors(Some(starts), |at| Some(node.ends(word, possible, at.clone())));
                rounds.take(most.min(word.len() + 3) + 1).skip(least).flatten().collect()
            }
        }
    }

    /// For each violation in `word`, the number of events up to it, or 0 if it is at the exit. Only a `never` can have
    /// more than one.
    fn violations(&self, is_never: bool, word: &[Event], possible: &[Event]) -> Vec<usize> {
        let is_lost = |&length: &usize| {
            if is_never {
                self.ends(&word[..length], &[], (0..=length).collect()).contains(&length)
            } else {
                self.ends(&word[..length], possible, [0].into()).last().is_none_or(|&end| end < length)
            }
        };
        let is_pending = || !word.is_empty() && !self.ends(word, &[], [0].into()).contains(&word.len());
        if is_never {
            return (1..=word.len()).filter(is_lost).collect();
        }
        Vec::from_iter((1..=word.len()).find(is_lost).or_else(|| is_pending().then_some(0)))
    }
}

fn nodes() -> impl Strategy<Value = Node> {
    let option = (0..NAMES, prop_oneof![Just(0), 0..GUARDS.len()]);
    let one = (prop::bool::weighted(0.2), vec(option, 1..3)).prop_map(|(not, options)| Node::One(not, options));
    let part = prop_oneof![6 => one, 1 => Just(Node::Any)].prop_recursive(2, 6, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 2..3).prop_map(Node::Chain),
            vec(inner.clone(), 2..3).prop_map(Node::Choice),
            (inner, 0..REPEATS.len()).prop_map(|(node, repeat)| Node::Repeat(Box::new(node), repeat)),
        ]
    });
    vec(part, 1..4).prop_map(Node::Chain)
}

fn check(node: &Node, is_never: bool, mut words: Vec<Vec<Event>>) {
    let text = format!("slice on run\n{} {{ {} }}", if is_never { "never" } else { "must" }, node.text());
    let is_named = |name: &usize| text.contains(&format!("e{name}("));
    let values = |name| (0..12).map(move |both| Event { name, x: both % 4, y: both / 4 });
    let possible: Vec<_> = (0..NAMES).filter(is_named).flat_map(values).collect();
    let mut trace = String::new();
    let mut expected = BTreeSet::new();
    let mut index = 0;
    for (run, word) in words.iter_mut().enumerate() {
        word.retain(|event| is_named(&event.name));
        let violations = node.violations(is_never, word, &possible);
        // A report lists at most 100 violations.
        if expected.len() + violations.len() > 100 {
            break;
        }
        let index_of = |length: usize| (length > 0).then_some((index + length) as u64);
        expected.extend(violations.iter().map(|&length| (run as u64, index_of(length))));
        if let Some(&length) = violations.first().filter(|&&length| length > 0 && !is_never) {
            word.truncate(length);
        }
        for Event { name, x, y } in word.iter() {
            trace += &format!("{}\n", json!({"event": format!("e{name}"), "args": [run, x, y]}));
        }
        index += word.len();
    }
    let replayed = replay(&text, &(trace + EXIT));
    let says = |words| replayed.stderr.contains(words);
    if says("can never be violated") || says("names no event") {
        assert!(expected.is_empty(), "{text}");
    } else if says("before any event") {
        assert!(node.ends(&[], &[], [0].into()).contains(&0), "{text}");
    } else if says("no events can match") {
        assert!(node.ends(&[], &possible, [0].into()).is_empty(), "{text}");
    } else if !says("too large") {
        let found = replayed.violations().iter().map(|it| {
            (it["binding"]["run"].as_u64().unwrap(), it["event_index"].as_u64().filter(|_| it["kind"] == "state"))
        });
        assert_eq!(found.collect::<BTreeSet<_>>(), expected, "{text}");
    }
}

proptest! {
    #![proptest_config(seeded(30))]

    #[test]
    fn violations_are_those_of_the_naive_matcher(
        node in nodes(),
        is_never: bool,
        words in vec(vec((0..NAMES, 0..4u8, 0..3u8).prop_map(|(name, x, y)| Event { name, x, y }), 0..8), 90),
    ) {
        check(&node, is_never, words);
    }
}

#[test]
fn events_that_bind_different_names_meet_in_one_instance() {
    let trace = "update,1\nopen,1,10\nopen,2,20\nnext,10\nupdate,1\nnext,20\nopen,1,11\nnext,11\nnext,10\n";
    for pattern in [
        "never { open(list, it) .* update(list) .* next(it) }",
        "must { update(list)* open(list, it) next(it)* update(list)* }",
    ] {
        let replayed = replay(&format!("slice on list, it\n{pattern}"), trace);
        assert_eq!(replayed.each("binding"), json!([{"list": 1, "it": 10}]), "{pattern}");
        assert_eq!(replayed.each("event_index"), json!([9]));
    }
}

#[test]
fn without_slicing_the_one_instance_owes_a_match() {
    assert_eq!(replay("must { init() work()* }", EXIT).each("kind"), json!(["pending"]));
}

#[test]
fn the_report_names_the_guard_and_no_guard_is_asked_in_vain() {
    let property = "must { open() take(n) [100 / n > 1]* }";
    assert!(replay(property, "open\ntake,5\ntake,60\n").stderr.contains("100 / n > 1  is false"));
    assert_eq!(replay(property, "take,0\n").each("kind"), json!(["state"]));
    assert_eq!(replay(property, "open\ntake,0\n").each("kind"), json!(["undefined"]));
}

#[test]
fn each_match_of_a_never_is_a_violation() {
    assert_eq!(replay("never { f(n) [n == 0] }", "f,0\nf,1\nf,0\nf,0\n").each("event_index"), json!([1, 3, 4]));
    assert_eq!(replay("never { a() b() a() }", "a\nb\na\nb\na\na\n").each("event_index"), json!([3, 5]));
    let stale = "slice on list, it\nnever { open(list, it) .* update(list) .* next(it) }";
    let trace = "open,1,10\nopen,1,11\nupdate,1\nnext,10\nnext,11\nupdate,1\nnext,10\n";
    assert_eq!(replay(stale, trace).each("event_index"), json!([4, 5, 7]));
}

#[test]
fn a_never_that_is_too_large_for_overlapping_matches_finds_disjoint_ones() {
    assert_eq!(replay("never { a() a() | a() .{8} b() }", "a\na\na\na\n").each("event_index"), json!([2, 4]));
}
