//! Compares the `after` events of optimised programs with those of the same programs when nothing is inlined.
//!
//! Each property folds its events into a digest, which it prints at the end. A property that is satisfied in the
//! optimised program must print the same digest there.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use harness::Folder;

use crate::portable::Language;
use crate::program::{FUNCTIONS, Logging, Program};
use crate::{COMPILERS, seeds};

const SEEDS: std::ops::Range<u64> = 0..6;

/// The properties for function `number`. `prefix` is what the language puts before a function's name.
/// `has_log` says that the function itself writes its log.
fn properties(number: usize, prefix: &str, has_log: bool) -> String {
    let (own, earlier) = (format!("{prefix}f{number}"), format!("{prefix}f{}", number.saturating_sub(1)));
    let rule = |event: &str, value: &str| format!("on {event} {{ digest = (digest * 31 + {value}) % 1000000007 }}\n");
    let log = format!("log_{number}");
    let calls = rule(&format!("{own}()"), "1")
        + &rule(&format!("optional {earlier}()"), "2")
        + &rule(&format!("{prefix}other()"), "3");
    let returns = rule(&format!("after {own}()"), "4") + &rule(&format!("optional after {earlier}()"), "5");
    let mut kinds = vec![
        ("count", rule(&format!("after {own}()"), "1")),
        ("values", rule(&format!("after {own}(x)"), "x")),
        ("result", rule(&format!("after {own}(ret as r)"), "r")),
        ("order", calls.clone() + &returns),
        ("calls", calls),
    ];
    if has_log {
        kinds.push(("memory", rule(&format!("after {own}()"), &format!("{log}.calls + {log}.sum"))));
    }
    let mut text = String::new();
    for (kind, rules) in kinds {
        let name = format!("{kind}_{number}");
        let report = format!(r#"on {prefix}finish() {{ print("digest {name} %d" % digest) }}"#);
        writeln!(text, "property {name} {{\ninitialization {{ digest = 1 }}\n{rules}{report}\n}}").unwrap();
    }
    text
}

/// Builds the program by `build`, and returns the digest of each of the `properties` that is satisfied. A run can check
/// only so many, so they are taken for a few functions at a time.
fn digests(folder: &Folder, build: &str, properties: &[String]) -> HashMap<String, String> {
    let mut digests = HashMap::new();
    folder.shell(build);
    for some in properties.chunks(6) {
        let ended =
            folder.write("all.prop", some.concat()).monitor("--on-violation continue --prop all.prop -- ./prog");
        let report = folder.report();
        for property in report["properties"].as_array().unwrap().iter().filter(|it| it["verdict"] == "satisfied") {
            let name = property["name"].as_str().unwrap();
            let found = ended.errors.lines().find_map(|line| line.strip_prefix(&format!("digest {name} ")));
            digests.insert(name.to_owned(), found.unwrap_or_else(|| panic!("{name}: {ended:#?}")).to_owned());
        }
    }
    digests
}

#[derive(Default)]
struct Comparison {
    /// For each kind of property, how many agreed and how many were checked.
    shares: BTreeMap<String, (u32, u32)>,
    faults: Vec<String>,
}

impl Comparison {
    /// Compares the `optimised` builds of `source`, which is written to `file`, with the `plain` one.
    fn add(&mut self, seed: u64, file: &str, source: &str, properties: &[String], plain: &str, optimised: &[String]) {
        let folder = Folder::new();
        folder.write(file, source);
        // This copy outlives the test, for whoever has to look into a fault.
        let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("returns-{seed}-{file}"));
        fs::write(&kept, source).unwrap();
        let expected = digests(&folder, plain, properties);
        assert!(expected.len() >= 4 * FUNCTIONS, "{plain} {}: {expected:?}", kept.display());
        for build in optimised {
            let found = digests(&folder, build, properties);
            for (name, digest) in &expected {
                let (kind, number) = name.split_once('_').unwrap();
                // Returns are compared only where the calls agree. The compiler may reorder calls that have no effects,
                // and GCC may describe a part of one function as a call of an identical one.
                let calls = format!("calls_{number}");
                let do_calls_differ = found.get(&calls).map_or(kind == "order", |it| Some(it) != expected.get(&calls));
                if kind == "calls" || do_calls_differ {
                    continue;
                }
                let (agreed, all) = self.shares.entry(kind.to_owned()).or_default();
                *all += 1;
                match found.get(name) {
                    Some(other) if other == digest => *agreed += 1,
                    Some(_) => self.faults.push(format!("{build} {}: {name} differs", kept.display())),
                    None => {}
                }
            }
        }
    }

    /// Asserts that nothing differed, and that at least the share `least` of the counts and orders could be checked.
    fn conclude(mut self, subject: &str, least: f64) {
        for (kind, &(agreed, all)) in &self.shares {
            let share = format!("{subject}: {agreed} of {all} checks of {kind} in optimised code are satisfied");
            println!("{share}");
            if matches!(kind.as_str(), "count" | "order") && f64::from(agreed) < least * f64::from(all) {
                self.faults.push(format!("{share}, which is too few"));
            }
        }
        assert!(self.faults.is_empty(), "\n{}", self.faults.join("\n"));
    }
}

#[test]
fn returns_in_c_are_those_of_the_unoptimised_program() {
    let compilers = env::var("TEST_COMPILERS").unwrap_or(COMPILERS.to_owned());
    let builds =
        ["-O2", "-Os"].map(|level| compilers.split(':').map(move |cc| format!("{cc} {level} -g prog.c -o prog")));
    let builds = Vec::from_iter(builds.into_iter().flatten());
    let mut comparison = Comparison::default();
    for seed in seeds(SEEDS) {
        let program = Program::generate(seed);
        let each = program.functions.iter().enumerate();
        let all = Vec::from_iter(each.map(|(at, it)| properties(at, "", it.logging != Logging::Caller)));
        let plain = "gcc -O0 -g -Dalways_inline=noinline -w prog.c -o prog";
        comparison.add(seed, "prog.c", &program.source, &all, plain, &builds);
    }
    comparison.conclude("C", 0.6);
}

fn compare_in(language: Language, prefix: &str, plain: &str, optimised: &[&str]) {
    let all = Vec::from_iter((0..FUNCTIONS).map(|number| properties(number, prefix, true)));
    let optimised = Vec::from_iter(optimised.iter().map(|build| build.to_string()));
    let mut comparison = Comparison::default();
    for seed in seeds(SEEDS) {
        comparison.add(seed, language.file(), &language.generate(seed), &all, plain, &optimised);
    }
    comparison.conclude(language.file(), 0.6);
}

#[test]
fn returns_in_cxx_are_those_of_the_unoptimised_program() {
    let optimised = ["g++ -O2 -g prog.cpp -o prog", "clang++ -O2 -g prog.cpp -o prog"];
    compare_in(Language::Cxx, "", "g++ -O0 -g prog.cpp -o prog", &optimised);
}

#[test]
fn returns_in_rust_are_those_of_the_unoptimised_program() {
    compare_in(Language::Rust, "prog::", "rustc -g -C overflow-checks=off prog.rs", &["rustc -g -O prog.rs"]);
}

#[test]
fn returns_in_go_are_those_of_the_unoptimised_program() {
    let optimised = ["go build -o prog prog.go"];
    compare_in(Language::Go, "main.", "go build -gcflags='-N -l' -o prog prog.go", &optimised);
}
