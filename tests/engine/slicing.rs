//! Compares slicing with Chen and Rosu's definition: there is an instance for every join of the bindings seen, and each
//! runs on its own slice of the trace.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::{EXIT, replay, seeded};

const NAMES: [&str; 3] = ["a", "b", "c"];
const EVENTS: usize = 4;
const STATES: usize = 5;
/// The index of an extra state, after the others, which is a trap.
const BROKEN: usize = STATES;
const MAX_LISTED: usize = 100;

type Binding = [Option<u8>; 3];

#[derive(Clone, Debug)]
struct Branch {
    target: usize,
    counts: bool,
}

#[derive(Clone, Debug)]
struct Transition {
    event: usize,
    guard: Option<usize>,
    success: Option<Branch>,
    failure: Option<Branch>,
}

/// A guard as the property writes it, and as a function of the variable `n` and the argument `x`.
struct Guard {
    text: &'static str,
    holds: fn(i64, i64) -> bool,
}

const GUARDS: [Guard; 3] = [
    Guard { text: "x > 0", holds: |_, x| x > 0 },
    Guard { text: "n < 3", holds: |n, _| n < 3 },
    Guard { text: "n % 3 == x", holds: |n, x| n % 3 == x },
];

#[derive(Clone, Debug)]
struct State {
    is_accepting: bool,
    transitions: Vec<Transition>,
}

#[derive(Clone, Debug)]
struct Model {
    /// For each event, the slice names that it binds, a bit for each.
    domains: [u8; EVENTS],
    states: Vec<State>,
    last_is_final: bool,
    /// Whether all events also bind `run`, so that one replay checks many independent traces.
    has_runs: bool,
}

#[derive(Clone, Copy, Debug)]
struct Event {
    name: usize,
    keys: [u8; 3],
    x: i64,
}

#[derive(Clone, Copy, Default)]
struct Instance {
    state: usize,
    n: i64,
    /// The join of the bindings of the events that have moved this instance. A report names the instance by it.
    moved_by: Option<Binding>,
}

fn join(left: Binding, right: Binding) -> Option<Binding> {
    let agree = left.iter().zip(right).all(|(left, right)| left.zip(right).is_none_or(|(left, right)| left == right));
    agree.then(|| std::array::from_fn(|name| left[name].or(right[name])))
}

fn named(binding: Binding, run: Option<usize>) -> serde_json::Map<String, Value> {
    let key =
        |name: usize, key: u8| if (name + usize::from(key)) % 3 == 2 { json!(format!("k{key}")) } else { json!(key) };
    let keys = (0..3).filter_map(|name| Some((NAMES[name].to_owned(), key(name, binding[name]?))));
    keys.chain(run.map(|run| ("run".to_owned(), json!(run)))).collect()
}

impl Model {
    fn is_final(&self, state: usize) -> bool {
        self.last_is_final && state == STATES - 1
    }

    fn is_accepting(&self, state: usize) -> bool {
        state != BROKEN && self.states[state].is_accepting
    }

    fn transitions(&self, state: usize) -> &[Transition] {
        if state == BROKEN || self.is_final(state) { &[] } else { &self.states[state].transitions }
    }

    fn can_accept(&self, state: usize, seen: &mut BTreeSet<usize>) -> bool {
        let mut branches = self.transitions(state).iter().flat_map(|each| each.success.iter().chain(&each.failure));
        self.is_accepting(state) || seen.insert(state) && branches.any(|branch| self.can_accept(branch.target, seen))
    }

    fn is_trap(&self, state: usize) -> bool {
        !self.can_accept(state, &mut BTreeSet::new())
    }

    fn text(&self) -> String {
        let run = if self.has_runs { "run, " } else { "" };
        let mut text = format!("slice on {run}a, b, c\ninitialization {{ n = 0 }}\n");
        for state in 0..=BROKEN {
            let kind = if self.is_accepting(state) { "accepting" } else { "non-accepting" };
            writeln!(text, "state s{state} {kind} {} {{", if self.is_final(state) { "final" } else { "" }).unwrap();
            for Transition { event, guard, success, failure } in self.transitions(state) {
                let names = (0..3).filter(|name| self.domains[*event] >> name & 1 == 1);
                let names: String = names.map(|name| format!("{}, ", NAMES[name])).collect();
                write!(text, "  transition {{ event e{event}({run}{names}x)").unwrap();
                if let Some(guard) = guard {
                    write!(text, " {{ return {} }}", GUARDS[*guard].text).unwrap();
                }
                for (outcome, branch) in [("success", success), ("failure", failure)] {
                    if let Some(Branch { target, counts }) = branch {
                        write!(text, " {outcome} {} s{target}", if *counts { "{ n += x + 1 }" } else { "" }).unwrap();
                    }
                }
                text += " }\n";
            }
            text += "}\n";
        }
        text
    }

    fn binding(&self, event: Event) -> Binding {
        std::array::from_fn(|name| (self.domains[event.name] >> name & 1 == 1).then_some(event.keys[name]))
    }

    fn advance(&self, instance: Instance, event: Event) -> Option<Instance> {
        let branch =
            self.transitions(instance.state).iter().filter(|each| each.event == event.name).find_map(|each| {
                let holds = each.guard.is_none_or(|guard| (GUARDS[guard].holds)(instance.n, event.x));
                if holds { each.success.as_ref() } else { each.failure.as_ref() }
            })?;
        Some(Instance {
            state: branch.target,
            n: instance.n + if branch.counts { event.x + 1 } else { 0 },
            moved_by: join(instance.moved_by.unwrap_or_default(), self.binding(event)),
        })
    }
}

/// A trace, and what its report must say.
#[derive(Default)]
struct Expected {
    trace: String,
    length: usize,
    events: usize,
    violations: BTreeSet<String>,
}

impl Expected {
    fn record(&mut self, model: &Model, event: Event, run: Option<usize>) {
        let mut arguments = named(model.binding(event), run);
        arguments.insert("x".into(), event.x.into());
        writeln!(self.trace, "{}", json!({"event": format!("e{}", event.name), "args": arguments})).unwrap();
        self.length += 1;
    }

    fn violation(&mut self, kind: &str, instance: Instance, run: Option<usize>) {
        let index = (kind == "state").then_some(self.length);
        let state = format!("s{}", instance.state);
        let binding = named(instance.moved_by.unwrap(), run);
        self.violations.insert(describe(&json!({
            "kind": kind, "event_index": index, "state": state, "binding": binding, "variables": {"n": instance.n}
        })));
    }

    fn leave_pending<'a>(&mut self, model: &Model, instances: impl Iterator<Item = &'a Instance>, run: Option<usize>) {
        for instance in instances.filter(|each| each.moved_by.is_some() && !model.is_trap(each.state)) {
            if !model.is_accepting(instance.state) {
                self.violation("pending", *instance, run);
            }
        }
    }

    /// The oracle that follows the definition of slicing. It takes `events` up to the first violation.
    fn by_definition(&mut self, model: &Model, events: &[Event], run: Option<usize>) {
        let mut instances = BTreeMap::from([(Binding::default(), Instance::default())]);
        for &event in events {
            let joins: Vec<_> = instances.keys().filter_map(|&known| join(known, model.binding(event))).collect();
            instances.extend(joins.into_iter().map(|binding| (binding, Instance::default())));
        }
        for &event in events {
            self.record(model, event, run);
            let mut moved = Vec::new();
            for (&binding, instance) in &mut instances {
                if join(binding, model.binding(event)) == Some(binding)
                    && let Some(next) = model.advance(*instance, event)
                {
                    *instance = next;
                    moved.push(next);
                }
            }
            self.events += usize::from(!moved.is_empty());
            moved.retain(|instance| model.is_trap(instance.state));
            for &instance in moved.iter() {
                self.violation("state", instance, run);
            }
            if !moved.is_empty() {
                break;
            }
        }
        self.leave_pending(model, instances.values(), run);
    }

    /// The oracle for events that all bind the same names. Here instances end, and the run goes on after a violation.
    fn by_key(&mut self, model: &Model, events: &[Event], run: Option<usize>) {
        let mut instances = BTreeMap::new();
        let mut silent = BTreeSet::new();
        for &event in events {
            self.record(model, event, run);
            let key = model.binding(event);
            let Some(next) = model.advance(instances.get(&key).copied().unwrap_or_default(), event) else { continue };
            instances.remove(&key);
            if !model.is_trap(next.state) {
                silent.remove(&key);
                if !model.is_final(next.state) {
                    instances.insert(key, next);
                }
            } else if silent.insert(key) {
                self.violation("state", next, run);
            } else {
                continue;
            }
            self.events += 1;
        }
        self.leave_pending(model, instances.values(), run);
    }
}

fn describe(violation: &Value) -> String {
    let index = if violation["kind"] == "state" { &violation["event_index"] } else { &Value::Null };
    let keys = ["run", "a", "b", "c"].map(|name| &violation["binding"][name]);
    json!([violation["kind"], index, violation["state"], keys, violation["variables"]]).to_string()
}

fn check(model: &Model, runs: &[Vec<Event>], oracle: fn(&mut Expected, &Model, &[Event], Option<usize>)) {
    let mut expected = Expected::default();
    for (run, events) in runs.iter().enumerate().take(if model.has_runs { runs.len() } else { 1 }) {
        oracle(&mut expected, model, events, model.has_runs.then_some(run));
    }
    let replayed = replay(&model.text(), &(expected.trace.clone() + EXIT));
    let context = format!("{}{}", model.text(), expected.trace);
    let listed: BTreeSet<_> = replayed.violations().iter().map(describe).collect();
    let unlisted = replayed.summary()["unlisted_violations"].as_u64().unwrap_or(0) as usize;
    assert_eq!(listed.difference(&expected.violations).next(), None, "{context}");
    assert_eq!(listed.len(), expected.violations.len().min(MAX_LISTED), "{context}");
    assert_eq!(replayed.violations().len() + unlisted, expected.violations.len(), "{context}");
    assert_eq!(replayed.summary()["events"], expected.events, "{context}");
}

fn models() -> impl Strategy<Value = Model> {
    let target = prop_oneof![12 => 0..STATES, 1 => Just(BROKEN)];
    let branch = (target, any::<bool>()).prop_map(|(target, counts)| Branch { target, counts });
    let transition = (0..EVENTS, weighted(0.5, 0..GUARDS.len()), weighted(0.9, branch.clone()), weighted(0.3, branch))
        .prop_filter("a transition needs a branch", |(.., success, failure)| success.is_some() || failure.is_some())
        .prop_map(|(event, guard, success, failure)| Transition { event, guard, success, failure });
    let state = (any::<bool>(), vec(transition, 1..4))
        .prop_map(|(is_accepting, transitions)| State { is_accepting, transitions });
    let states = vec(state, STATES);
    (prop::array::uniform(0..8u8), states, any::<bool>()).prop_map(|(domains, states, has_runs)| Model {
        domains,
        states,
        last_is_final: false,
        has_runs,
    })
}

fn runs() -> impl Strategy<Value = Vec<Vec<Event>>> {
    let keys = prop::array::uniform(prop_oneof![0..2u8, 0..3u8]);
    vec(vec((0..EVENTS, keys, 0..3i64).prop_map(|(name, keys, x)| Event { name, keys, x }), 1..40), 1..60)
}

proptest! {
    #![proptest_config(seeded(8))]

    #[test]
    fn slicing_follows_the_definition(model in models(), runs in runs()) {
        check(&model, &runs, Expected::by_definition);
    }

    #[test]
    fn keys_start_anew_after_a_final_state_or_a_violation(model in models(), runs in runs()) {
        check(&Model { domains: [model.domains[0]; EVENTS], last_is_final: true, ..model }, &runs, Expected::by_key);
    }

    /// The definition does not cover joins whose instances end. Even so, the counts must agree with the table.
    #[test]
    fn joins_that_end_or_are_violated_leave_the_table_whole(model in models(), runs in runs()) {
        let model = Model { last_is_final: true, ..model };
let mut expected = Expected::default();
for &event in runs.iter().flatten().take(150) { expected.record(&model, event, Some(0)); }
        let replayed = replay(&model.text(), &(expected.trace + EXIT));
        let listed = replayed.violations();
        assert!(listed.len() == MAX_LISTED || replayed.summary()["unlisted_violations"].is_null());
        assert_eq!(listed.iter().map(describe).collect::<BTreeSet<_>>().len(), listed.len());
    }
}

const ITERATORS: &str = "slice on list, it
    state start { transition { event open(list, it) success fresh } }
    state fresh { transition { event append(list) success stale } transition { event close(it) success done } }
    state stale {
        transition { event next(it) success broken }
        transition { event close(it) success done }
        transition { event destroy(list) success done }
    }
    state broken non-accepting
    state done final";

#[test]
fn a_partial_event_ends_instances_and_frees_their_keys() {
    let trace = "open,1,1\nopen,1,2\nopen,2,3\nappend,1\nappend,2\ndestroy,1\nnext,1\nopen,1,2\nnext,2\nnext,3\n";
    let replayed = replay(ITERATORS, trace);
    assert_eq!(replayed.each("binding"), json!([{"list": 2, "it": 3}]));
    assert_eq!(replayed.summary()["events"], 8);
}

#[test]
fn a_violated_join_is_silent_until_it_starts_again() {
    let replayed = replay(ITERATORS, "open,1,1\nappend,1\nnext,1\nappend,1\nnext,1\nopen,1,1\nappend,1\nnext,1\n");
    assert_eq!(replayed.each("event_index"), json!([3, 8]));
}

#[test]
fn an_ended_join_grows_again_out_of_its_part() {
    let property = "slice on pool, item
        state start { transition { event create(pool) success ready } }
        state ready { transition { event take(pool, item) success held } }
        state held non-accepting {
            transition { event give(item) success done }
            transition { event take(pool, item) success twice }
        }
        state twice non-accepting
        state done final";
    let replayed = replay(property, "create,p\ntake,p,1\ngive,1\ntake,p,1\ntake,q,1\ntake,p,1\n");
    assert_eq!(replayed.each("event_index"), json!([6]));
}

#[test]
fn each_binding_of_one_record_is_an_event() {
    let property = "slice on fd
        state closed {
            transition { event pipe(fd, other) success open }
            transition { event pipe(other, fd) success open }
        }
        state open { transition { event pipe(fd, other) success twice } }
        state twice non-accepting";
    let replayed = replay(property, "pipe,1,2\npipe,3,3\npipe,2,4\n");
    assert_eq!(replayed.each("binding"), json!([{"fd": 2}]));
    assert_eq!(replayed.summary()["events"], 5);
}

#[test]
fn only_the_instance_of_an_unsliced_property_is_pending_before_it_moves() {
    let states = "state waiting non-accepting { transition { event go(k) success done } } state done";
    assert_eq!(replay(states, EXIT).each("kind"), json!(["pending"]));
    assert_eq!(replay(&format!("slice on k\n{states}"), EXIT).each("kind"), json!([]));
}

#[test]
fn equal_numbers_are_one_key_however_they_are_written() {
    let trace = "open,0,16\nopen,-3,2.5\nappend,-0.0\nappend,-3.0\nnext,2\nnext,1.6e1\nnext,2.50\n";
    assert_eq!(replay(ITERATORS, trace).each("binding"), json!([{"list": 0, "it": 16}, {"list": -3, "it": 2.5}]));
}
