//! `now()`, `elapsed()` and `timeout`. The oracle for timeouts has no queues: at each nanosecond, it looks at every
//! instance.

use std::collections::BTreeMap;
use std::fmt::Write;

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use serde_json::json;

use crate::support::{EXIT, replay, replay_with, seeded};

const NAMES: [&str; 2] = ["a", "b"];
const EVENTS: usize = 3;
const STATES: usize = 4;
const MODULUS: u64 = 1_000_003;
const MILLISECOND: u64 = 1_000_000;

type Binding = [Option<u8>; 2];

#[derive(Clone, Copy, Debug)]
enum Ending {
    Enters(usize),
    Final,
    Fails,
}

#[derive(Clone, Debug)]
struct State {
    on: [Option<Ending>; EVENTS],
    /// The milliseconds, and the branch.
    timeout: Option<(u64, Ending)>,
}

#[derive(Clone, Debug)]
struct Model {
    /// For each event, the slice names that it binds, a bit for each.
    domains: [u8; EVENTS],
    states: Vec<State>,
}

#[derive(Clone, Copy, Debug)]
struct Event {
    name: usize,
    keys: [u8; 2],
    /// The milliseconds since the event before.
    delay: u64,
}

#[derive(Clone, Copy, Default)]
struct Instance {
    state: usize,
    /// A hash of all the moves that the instance has made.
    trail: u64,
    /// The millisecond in which its stay began. `None` before its first move.
    since: Option<u64>,
}

/// What a replay must come to.
#[derive(Debug, Default, PartialEq)]
struct Outcome {
    /// The time, state and trail at each timeout.
    firings: Vec<[u64; 3]>,
    violations: u64,
    events: u64,
}

fn join(left: Binding, right: Binding) -> Option<Binding> {
    let agree = left.iter().zip(right).all(|(left, right)| left.zip(right).is_none_or(|(left, right)| left == right));
    agree.then(|| std::array::from_fn(|name| left[name].or(right[name])))
}

impl Model {
    fn names(&self, domain: u8) -> impl Iterator<Item = &'static str> {
        (0..2).filter(move |name| domain >> name & 1 == 1).map(|name| NAMES[name])
    }

    fn text(&self) -> String {
        let keys = Vec::from_iter(self.names(self.domains.iter().fold(0, |all, domain| all | domain))).join(", ");
        let mut text = if keys.is_empty() { String::new() } else { format!("slice on {keys}\n") };
        text += "initialization { trail = 0 }\n";
        let written = |ending| match ending {
            Ending::Enters(state) => format!("-> s{state}"),
            Ending::Final => "-> done".to_owned(),
            Ending::Fails => "fail \"wrong\"".to_owned(),
        };
        for (number, state) in self.states.iter().enumerate() {
            writeln!(text, "state s{number} {{").unwrap();
            for (event, ending) in state.on.iter().enumerate().filter_map(|(event, ending)| Some((event, (*ending)?))) {
                let keys = String::from_iter(self.names(self.domains[event]).map(|name| format!("{name}, ")));
                let actions = format!("trail = (31 * trail + index) % {MODULUS}");
                writeln!(text, "  on e{event}({keys}index) {{ {actions} }} {}", written(ending)).unwrap();
            }
            if let Some((delay, ending)) = state.timeout {
                let actions = format!(r#"print(">%d {number} %d" % (now(), trail)); trail = 37 * trail % {MODULUS}"#);
                writeln!(text, "  timeout {delay}ms {{ {actions} }} {}", written(ending)).unwrap();
            }
            text += "}\n";
        }
        text + "state done final\n"
    }

    fn binding(&self, event: Event) -> Binding {
        std::array::from_fn(|name| (self.domains[event.name] >> name & 1 == 1).then_some(event.keys[name]))
    }

    /// There is an instance for every join of the events' bindings, and each runs on its own slice of the trace.
    fn by_definition(&self, events: &[Event]) -> Outcome {
        let mut instances = BTreeMap::from([(Binding::default(), Instance::default())]);
        for &event in events {
            let joins = Vec::from_iter(instances.keys().filter_map(|&known| join(known, self.binding(event))));
            instances.extend(joins.into_iter().map(|binding| (binding, Instance::default())));
        }
        if self.domains == [0; EVENTS] {
            instances.insert(Binding::default(), Instance { since: Some(0), ..Instance::default() });
        }
        let mut outcome = Outcome::default();
        let mut now = 0;
        for (&event, index) in events.iter().zip(1..) {
            // A timeout comes after the events that happen exactly at its deadline.
            for time in now..now + event.delay {
                for instance in instances.values_mut() {
                    if let Some((delay, ending)) = self.states[instance.state].timeout
                        && instance.since.is_some_and(|since| since + delay == time)
                    {
                        outcome.firings.push([time * MILLISECOND, instance.state as u64, instance.trail]);
                        instance.take(ending, 37 * instance.trail, time, &mut outcome);
                    }
                }
            }
            now += event.delay;
            let mut has_moved = false;
            for (&binding, instance) in &mut instances {
                if join(binding, self.binding(event)) == Some(binding)
                    && let Some(ending) = self.states[instance.state].on[event.name]
                {
                    instance.take(ending, 31 * instance.trail + index, now, &mut outcome);
                    has_moved = true;
                }
            }
            outcome.events += u64::from(has_moved);
        }
        outcome
    }

    fn by_replay(&self, events: &[Event]) -> Outcome {
        let mut trace = "{\"event\": \"start\", \"time\": 0}\n".to_owned();
        let mut now = 0;
        for (&event, index) in events.iter().zip(1..) {
            now += event.delay;
            let [a, b] = self.binding(event);
            let name = format!("e{}", event.name);
            writeln!(trace, "{}", json!({"event": name, "time": now, "args": {"a": a, "b": b, "index": index}}))
                .unwrap();
        }
        let replayed = replay_with(&["--time-unit", "ms"], &self.text(), &(trace + EXIT));
        let numbers =
            |line: &str| Vec::from_iter(line.split(' ').map(|word| word.parse().unwrap())).try_into().unwrap();
        let unlisted = replayed.summary()["unlisted_violations"].as_u64().unwrap_or(0);
        Outcome {
            firings: replayed.printed().into_iter().map(numbers).collect(),
            violations: replayed.violations().len() as u64 + unlisted,
            events: replayed.summary()["events"].as_u64().unwrap(),
        }
    }

    fn check(&self, events: &[Event]) {
        let (mut replayed, mut expected) = (self.by_replay(events), self.by_definition(events));
        assert!(replayed.firings.is_sorted_by_key(|[time, ..]| *time), "{}", self.text());
        for outcome in [&mut replayed, &mut expected] {
            outcome.firings.sort();
            // The engine keeps one instance for all the joins that have made the same moves.
            if self.domains != [self.domains[0]; EVENTS] {
                outcome.firings.dedup();
            }
        }
        assert_eq!(replayed, expected, "{}", self.text());
    }
}

impl Instance {
    fn take(&mut self, ending: Ending, trail: u64, now: u64, outcome: &mut Outcome) {
        *self = Instance { trail: trail % MODULUS, since: self.since.or(Some(now)), ..*self };
        match ending {
            Ending::Enters(state) if state != self.state => *self = Instance { state, since: Some(now), ..*self },
            Ending::Enters(_) => {}
            Ending::Final => *self = Instance::default(),
            Ending::Fails => outcome.violations += 1,
        }
    }
}

fn states(ending: impl Strategy<Value = Ending> + Clone) -> impl Strategy<Value = Vec<State>> {
    let on = prop::array::uniform(weighted(0.7, ending.clone()));
    let state = (on, weighted(0.7, (1..12u64, ending))).prop_map(|(on, timeout)| State { on, timeout });
    vec(state, STATES).prop_filter("each event starts something", |states| states[0].on.iter().all(Option::is_some))
}

fn any_ending() -> impl Strategy<Value = Ending> + Clone {
    prop_oneof![6 => (0..STATES).prop_map(Ending::Enters), 1 => Just(Ending::Final), 1 => Just(Ending::Fails)]
}

fn events(most_delay: u64) -> impl Strategy<Value = Vec<Event>> {
    let event = (0..EVENTS, prop::array::uniform(0..4u8), 0..=most_delay);
    vec(event.prop_map(|(name, keys, delay)| Event { name, keys, delay }), 100..300)
}

proptest! {
    #![proptest_config(seeded(8))]

    #[test]
    fn timeouts_follow_the_definition(states in states(any_ending()), domain in 1..4u8, events in events(2)) {
        Model { domains: [domain; EVENTS], states }.check(&events);
    }

    #[test]
    fn a_property_without_keys_waits_from_the_start(states in states(any_ending()), events in events(14)) {
        Model { domains: [0; EVENTS], states }.check(&events);
    }

    #[test]
    fn a_joined_instance_keeps_the_deadline_of_its_source(
        states in states((0..STATES).prop_map(Ending::Enters)),
        third in 0..4u8,
        events in events(2),
    ) {
        Model { domains: [1, 2, third], states }.check(&events);
    }
}

const ANSWERS: &str = r#"slice on id
    state idle { on request(id) -> waiting }
    state waiting { on reply(id) -> idle  timeout 500ms fail "request {id} got no answer" }"#;

#[test]
fn a_timeout_fires_before_the_first_later_record_of_any_kind() {
    let late = replay(ANSWERS, "time,event,id\n1,request,7\n1.5,request,8\n1.500000001,other,\n");
    assert_eq!(late.each("message"), json!(["request 7 got no answer"]));
    assert_eq!(late.violations()[0]["history"][1]["event"], "timeout 500ms");
    assert_eq!(late.summary()["events"], 2);
    let in_time = replay(ANSWERS, "time,event,id\n1,request,7\n1.5,reply,7\n2,request,8\n2.4,other,\n");
    assert_eq!((in_time.status, &in_time.summary()["verdict"]), (0, &json!("satisfied")));
    assert_eq!(in_time.summary()["unseen"], json!([]));
}

#[test]
fn a_timeout_reads_the_keys_of_its_instance() {
    let property = r#"slice on id
        state idle { on request(id) -> waiting }
        state waiting { timeout 1s { print(">%s at %d" % (id, now())) } -> idle }"#;
    let trace = "time,event,id\n1,request,-7\n2,request,north\n3,request,0x10\n4,request,2.5\n9,other,\n";
    let printed = ["-7 at 2000000000", "north at 3000000000", "0x10 at 4000000000", "2.5 at 5000000000"];
    assert_eq!(replay(property, trace).printed(), printed);
}

#[test]
fn a_trace_without_times_or_out_of_order_is_not_called_satisfied() {
    replay(ANSWERS, "request,7\nreply,7\n").assert_error("trace:1: this record has no time");
    let reversed = replay(ANSWERS, "time,event,id\n9,reply,7\n1,request,7\n");
    assert_eq!(reversed.summary()["verdict"], "inconclusive");
    assert!(reversed.stderr.contains("sort the events by time"), "{}", reversed.stderr);
}

#[test]
fn a_trace_gives_the_duration_of_a_call_by_name() {
    let property = r#"on after flush() [elapsed() < 50ms] { } else fail "slow""#;
    let flush = |time: u64| format!("{}\n", json!({"event": "flush", "after": true, "args": {"elapsed()": time}}));
    assert_eq!(replay(property, &(flush(49_999_999) + &flush(50_000_000))).each("event_index"), json!([2]));
    assert_eq!(replay(property, "flush\n").summary()["verdict"], "unchecked");
}

#[test]
fn what_has_no_meaning_is_refused() {
    for (property, message) in [
        ("initialization { began = now() }\non f() { }", "an initial value can use only literals"),
        ("on after f() [old(elapsed()) > 0] { }", "elapsed"),
        ("state a { timeout 10us -> b } state b { on f() { } timeout 20us -> a }", "in less than 1ms"),
    ] {
        replay(property, "time,event\n1,f\n").assert_error(message);
    }
}
