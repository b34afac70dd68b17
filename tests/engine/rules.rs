//! Compares short rules, named events and wildcards with their definition, which is applied here to each call in turn.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use serde_json::json;

use crate::support::{replay, seeded};

const FUNCTIONS: [&str; 6] = ["ab", "abc", "bc", "ca", "c", "d"];
const NAMES: [&str; 8] = ["ab", "abc", "c", "a*", "*c", "*b*", "b*c", "*"];
const STATES: usize = 3;
const NAMED_EVENTS: usize = 2;

/// A guard as the property writes it, and as a function of the variable `n` and the argument `x`.
struct Guard {
    text: &'static str,
    holds: fn(i64, i64) -> bool,
}

/// Only the first two can stand in the definition of a named event, which sees no variable.
const GUARDS: [Guard; 4] = [
    Guard { text: "x > 0", holds: |_, x| x > 0 },
    Guard { text: "x != TWO", holds: |_, x| x != 2 },
    Guard { text: "n < 3", holds: |n, _| n < 3 },
    Guard { text: "n % 3 == x", holds: |n, x| n % 3 == x },
];

/// The call of a function whose name matches, with one of its two objects as the key.
#[derive(Clone, Copy, Debug)]
struct Plain {
    name: &'static str,
    object: usize,
}

#[derive(Clone, Copy, Debug)]
enum Event {
    Plain(Plain),
    Named(usize),
}

#[derive(Clone, Copy, Debug)]
enum Ending {
    Stay,
    Go(usize),
    Fail,
}

#[derive(Clone, Debug)]
struct Rule {
    /// The state that has the rule, or `None` if it stands outside.
    state: Option<usize>,
    events: Vec<(Event, Option<usize>)>,
    then: Ending,
    otherwise: Option<Ending>,
}

#[derive(Clone, Debug)]
struct Model {
    named: Vec<Vec<(Plain, Option<usize>)>>,
    rules: Vec<Rule>,
}

#[derive(Clone, Copy, Debug)]
struct Call {
    function: &'static str,
    objects: [u8; 2],
    x: i64,
}

fn matches(pattern: &str, name: &str) -> bool {
    match pattern.split_once('*') {
        None => pattern == name,
        Some((start, rest)) => {
            name.strip_prefix(start).is_some_and(|tail| (0..=tail.len()).any(|skip| matches(rest, &tail[skip..])))
        }
    }
}

fn bracketed(guard: Option<usize>) -> String {
    guard.map(|guard| format!(" [{}]", GUARDS[guard].text)).unwrap_or_default()
}

impl Plain {
    fn text(&self, key: &str) -> String {
        match self.object {
            0 => format!("{}({key}, other, x)", self.name),
            _ => format!("{}(other, {key}, x)", self.name),
        }
    }

    fn fits(&self, call: &Call, key: u8) -> bool {
        matches(self.name, call.function) && call.objects[self.object] == key
    }
}

impl Rule {
    fn has_else(&self) -> bool {
        self.otherwise.is_some() && self.events.iter().any(|(_, guard)| guard.is_some())
    }

    fn text(&self, number: usize) -> String {
        let event = |&(event, guard): &(Event, _)| match event {
            Event::Plain(plain) => plain.text("key") + &bracketed(guard),
            Event::Named(named) => format!("e{named}(key, x){}", bracketed(guard)),
        };
        let branch = |ending, outcome: bool| {
            let ending = match ending {
                Ending::Stay => String::new(),
                Ending::Go(state) => format!("-> s{state}"),
                Ending::Fail => "fail \"{n}\"".to_owned(),
            };
            format!("{{ n += 1; print(\">%d {number} {outcome}\" % key) }} {ending}")
        };
        let events = Vec::from_iter(self.events.iter().map(event)).join(" | ");
        let otherwise = self.otherwise.filter(|_| self.has_else());
        let otherwise = otherwise.map(|ending| format!("else {}", branch(ending, false))).unwrap_or_default();
        format!("on {events} {} {otherwise}\n", branch(self.then, true))
    }
}

impl Model {
    fn text(&self) -> String {
        let mut text = "const TWO = 1 + 1\nslice on key\ninitialization { n = 0 }\n".to_owned();
        for (number, alternatives) in self.named.iter().enumerate() {
            let written = alternatives.iter().map(|&(plain, guard)| plain.text("object") + &bracketed(guard));
            writeln!(text, "event e{number}(object, x) = {}", Vec::from_iter(written).join(" | ")).unwrap();
        }
        let rules = |state| self.rules.iter().enumerate().filter(move |(_, rule)| rule.state == state);
        let rules = |state| String::from_iter(rules(state).map(|(number, rule)| rule.text(number)));
        // The rules outside the states come first here, and must still be tried last.
        text += &rules(None);
        for state in 0..STATES {
            writeln!(text, "state s{state} {{\n{}}}", rules(Some(state))).unwrap();
        }
        text
    }

    /// The number of the rule and the outcome of its guard for the `fail` that `errors` say is never reached.
    fn refused_branch(&self, errors: &str) -> Option<(usize, bool)> {
        let (_, place) = errors.split_once("is never reached")?.1.split_once("--> case.prop:")?;
        let (line, column) = place.lines().next()?.split_once(':')?;
        let written = format!("{}\n", self.text().lines().nth(line.parse::<usize>().ok()? - 1)?);
        let number = (0..self.rules.len()).find(|&number| self.rules[number].text(number) == written)?;
        Some((number, !written[..column.parse().ok()?].contains("else")))
    }

    /// The outcome of `rule` for the instance of `key`, if it has a branch for it.
    fn outcome(&self, rule: &Rule, call: &Call, key: u8, n: i64) -> Option<(bool, Ending)> {
        let passes = |guard: Option<usize>| guard.is_none_or(|guard| (GUARDS[guard].holds)(n, call.x));
        let happens = |event: Event| match event {
            Event::Plain(plain) => plain.fits(call, key),
            Event::Named(named) => self.named[named].iter().any(|&(plain, own)| plain.fits(call, key) && passes(own)),
        };
        let guards = Vec::from_iter(rule.events.iter().filter(|&&(event, _)| happens(event)).map(|&(_, guard)| guard));
        if guards.iter().any(|&guard| passes(guard)) {
            return Some((true, rule.then));
        }
        rule.otherwise.filter(|_| !guards.is_empty()).map(|ending| (false, ending))
    }

    /// The lines that each key prints, and the number of violations.
    fn run(&self, calls: &[Call]) -> (BTreeMap<String, Vec<String>>, usize) {
        let mut instances = BTreeMap::<u8, (usize, i64)>::new();
        let mut printed = BTreeMap::<_, Vec<_>>::new();
        let mut violations = 0;
        for call in calls {
            for key in BTreeSet::from(call.objects) {
                let (state, n) = instances.entry(key).or_default();
                let of = |place| self.rules.iter().enumerate().filter(move |(_, rule)| rule.state == place);
                let mut rules = of(Some(*state)).chain(of(None));
                let taken = rules.find_map(|(number, rule)| Some((number, self.outcome(rule, call, key, *n)?)));
                let Some((number, (outcome, ending))) = taken else { continue };
                *n += 1;
                printed.entry(key.to_string()).or_default().push(format!("{number} {outcome}"));
                match ending {
                    Ending::Stay => {}
                    Ending::Go(next) => *state = next,
                    Ending::Fail => violations += 1,
                }
            }
        }
        (printed, violations)
    }
}

fn models() -> impl Strategy<Value = Model> {
    let plain = || (prop::sample::select(&NAMES[..]), 0..2usize).prop_map(|(name, object)| Plain { name, object });
    let event = prop_oneof![plain().prop_map(Event::Plain), (0..NAMED_EVENTS).prop_map(Event::Named)];
    let ending =
        || prop_oneof![2 => Just(Ending::Stay), 4 => (0..STATES).prop_map(Ending::Go), 1 => Just(Ending::Fail)];
    let events = vec((event, weighted(0.7, 0..GUARDS.len())), 1..3);
    let rule = (weighted(0.8, 0..STATES), events, ending(), weighted(0.4, ending()))
        .prop_map(|(state, events, then, otherwise)| Rule { state, events, then, otherwise });
    let named = vec(vec((plain(), weighted(0.5, 0..2usize)), 1..4), NAMED_EVENTS);
    (named, vec(rule, 1..7)).prop_map(|(named, rules)| Model { named, rules })
}

fn calls() -> impl Strategy<Value = Vec<Call>> {
    let call = (prop::sample::select(&FUNCTIONS[..]), [0..3u8, 0..3u8], 0..3i64);
    vec(call.prop_map(|(function, objects, x)| Call { function, objects, x }), 40)
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn rules_follow_their_definition(mut model in models(), calls in calls()) {
        let line = |call: &Call| json!({"event": call.function, "args": [call.objects[0], call.objects[1], call.x]});
        let trace = String::from_iter(calls.iter().map(|call| format!("{}\n", line(call))));
        let mut replayed = replay(&model.text(), &trace);
        // A `fail` may be refused only if the definition never takes it. The test then goes on without it.
        while let Some((number, outcome)) = model.refused_branch(&replayed.stderr) {
            let (printed, _) = model.run(&calls);
            let taken = format!("{number} {outcome}");
            prop_assert!(!printed.values().flatten().any(|line| *line == taken), "{}", model.text());
            match outcome {
                true => model.rules[number].then = Ending::Stay,
                false => model.rules[number].otherwise = Some(Ending::Stay),
            }
            replayed = replay(&model.text(), &trace);
        }
        let mut printed = BTreeMap::<_, Vec<_>>::new();
        for (key, rest) in replayed.printed().iter().filter_map(|line| line.split_once(' ')) {
            printed.entry(key.to_owned()).or_default().push(rest.to_owned());
        }
        let found = (printed, replayed.violations().len());
        prop_assert_eq!(found, model.run(&calls), "{}\n{}", model.text(), replayed.stderr);
    }
}

#[test]
fn a_pattern_sees_a_call_once_under_all_the_names_that_match_it() {
    let property = "must { db_open() (db_*() | *_log())* db_close() }";
    for (calls, verdict) in [
        ("db_open db_log app_log other db_open db_close", "satisfied"),
        ("db_open db_close db_read", "violated"),
        ("db_log db_close", "violated"),
    ] {
        let trace = String::from_iter(calls.split(' ').map(|name| format!("{{\"event\": \"{name}\"}}\n")));
        assert_eq!(replay(property, &(trace + "{\"exit\": 0}\n")).summary()["verdict"], verdict, "{calls}");
    }
}

#[test]
fn a_call_that_fails_the_guard_of_a_named_event_is_not_in_a_pattern() {
    let property = "event big(n) = put(n) [n > 9]  never { start() big(n) }";
    assert_eq!(replay(property, "start\nput,1\nput,10\n").each("event_index"), json!([3]));
    let property = "event big(n) = put(n) [n > 9]  must { (big(n) flush())* }";
    assert_eq!(replay(property, "put,1\nput,10\nput,2\nflush\nput,3\n").summary()["verdict"], "satisfied");
}

#[test]
fn a_wildcard_counts_as_seen_through_a_narrower_name() {
    let replayed = replay("on db_close(n) [n < 0] fail  on db_*(n) [n > 9] fail  on *_x(n) fail", "db_close,1\n");
    assert_eq!(replayed.summary()["unseen"], json!(["*_x"]));
}
