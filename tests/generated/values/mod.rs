//! Passes and returns values of generated types in Rust and Go. Each must be read rightly, or not at all.
//!
//! `TEST_RUSTC` and `GO_TOOLCHAINS` list the compilers, separated by colons.

mod go;
mod rust;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::{env, fs};

use harness::Folder;

use crate::random::Random;

const SEEDS: Range<u64> = 0..3;
/// How often each function is called, with `k` counting from 0 and choosing the value.
const CALLS: usize = 4;
/// There is a limit to how many properties `monitor` checks at once.
const PROPERTIES_IN_RUN: usize = 30;

/// A value, as the source that makes it and a condition that it meets. `@` stands for the value in the condition.
#[derive(Clone)]
struct Sample {
    source: String,
    condition: String,
}

impl Sample {
    fn new(source: impl Into<String>, condition: impl Into<String>) -> Sample {
        Sample { source: source.into(), condition: condition.into() }
    }

    fn condition_on(&self, path: &str) -> String {
        self.condition.replace('@', path)
    }
}

#[derive(Clone)]
struct Type {
    name: String,
    /// One value for each call.
    samples: Vec<Sample>,
}

impl Type {
    fn new(name: impl Into<String>, sample: impl FnMut(usize) -> Sample) -> Type {
        Type { name: name.into(), samples: (0..CALLS).map(sample).collect() }
    }

    /// A type whose values are `literals` in turn, which a property spells as the program does.
    fn of_literals(name: &str, literals: &[&str], random: &mut Random) -> Type {
        let first = random.below(literals.len());
        Type::new(name, |call| {
            let literal = literals[(first + call) % literals.len()];
            Sample::new(literal, format!("@ == {literal}"))
        })
    }

    /// The condition that the value at `path` is the one for the call `k`.
    fn condition_on(&self, path: &str) -> String {
        let cases = self.samples.iter().enumerate();
        format!("k < {CALLS} and {}", all(cases.map(|(k, it)| format!("(k != {k} or {})", it.condition_on(path)))))
    }
}

fn all(conditions: impl IntoIterator<Item = String>) -> String {
    let conditions = Vec::from_iter(conditions);
    if conditions.is_empty() { "true".to_owned() } else { conditions.join(" and ") }
}

fn listed(items: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}

#[derive(Default)]
struct Program {
    source: String,
    properties: Vec<String>,
}

impl Program {
    /// Adds a property, whose name starts with its `kind`.
    fn require(&mut self, kind: &str, name: &str, event: &str, condition: &str) {
        self.properties.push(format!("property {kind}_{name} {{ on {event} [{condition}] {{ }} else fail }}\n"));
    }
}

/// Builds the program of each seed as `file` with the command `build`, and checks it. `least` has the share of each
/// kind of property that must be satisfied. Returns what is wrong.
fn faults(generate: fn(u64) -> Program, file: &str, build: &str, least: &[(&str, f64)]) -> Vec<String> {
    let mut faults = Vec::new();
    let mut shares = BTreeMap::<String, (u32, u32)>::new();
    for seed in crate::seeds(SEEDS) {
        let program = generate(seed);
        // These copies outlive the test, for whoever has to look into a fault.
        let source = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("seed-{seed}-{file}"));
        fs::write(&source, &program.source).unwrap();
        fs::write(source.with_added_extension("prop"), program.properties.concat()).unwrap();
        let folder = Folder::with(&[(file, &program.source)]);
        folder.shell(build);
        let reports = program.properties.chunks(PROPERTIES_IN_RUN).flat_map(|properties| {
            folder.write("some.prop", properties.concat());
            let ended = folder.monitor("--on-violation continue --prop some.prop -- ./prog");
            assert_eq!(ended.output, "done\n", "{build} {}: {}", source.display(), ended.errors);
            folder.report()["properties"].as_array().unwrap().clone()
        });
        for property in reports {
            let [name, verdict] = ["name", "verdict"].map(|key| property[key].as_str().unwrap());
            let events = property["events"].as_u64().unwrap();
            let is_satisfied = verdict == "satisfied" && events == CALLS as u64;
            if !is_satisfied && verdict != "unchecked" {
                faults.push(format!("{build} {}: {name} is {verdict} with {events} events", source.display()));
            }
            let (satisfied, all) = shares.entry(name.split('_').next().unwrap().to_owned()).or_default();
            *satisfied += u32::from(is_satisfied);
            *all += 1;
        }
    }
    for &(kind, least) in least {
        let (satisfied, all) = shares[kind];
        let share = format!("{build}: {satisfied} of {all} checks of a {kind} are satisfied");
        println!("{share}");
        if f64::from(satisfied) < least * f64::from(all) {
            faults.push(format!("{share}, which is too few"));
        }
    }
    faults
}

#[test]
fn rust_values_are_read_rightly_or_not_at_all() {
    let levels = [
        (0, [("field", 1.0), ("parameter", 0.85), ("result", 0.85)]),
        (2, [("field", 1.0), ("parameter", 0.7), ("result", 0.7)]),
    ];
    let mut found = Vec::new();
    for rustc in env::var("TEST_RUSTC").unwrap_or("rustc".into()).split(':') {
        for (level, least) in levels {
            let build = format!("'{rustc}' --edition 2021 -g -C opt-level={level} prog.rs");
            found.extend(faults(rust::generate, "prog.rs", &build, &least));
        }
    }
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

#[test]
fn go_results_are_read_rightly_or_not_at_all() {
    let mut found = Vec::new();
    for go in env::var("GO_TOOLCHAINS").unwrap_or("go".into()).split(':') {
        for flags in ["", "-N -l"] {
            let build = format!("'{go}' build -gcflags='{flags}' prog.go");
            found.extend(faults(go::generate, "prog.go", &build, &[("result", 1.0), ("doubtful", 0.8)]));
        }
    }
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}
