//! Compares what `monitor` sees with the logs that generated programs keep of their own calls, under each compiler and
//! at each level of optimisation.
//!
//! `TEST_COMPILERS` lists C compilers, separated by colons. `TEST_SEEDS` is a seed, or a range such as `0..100`.

mod portable;
mod program;
mod random;
mod returns;
mod values;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;
use std::path::Path;
use std::{env, fs};

use harness::Folder;

use program::{Logging, Program};

const COMPILERS: &str = "gcc:clang";
const SEEDS: Range<u64> = 0..16;
const LEVELS: [&str; 5] = ["-O0", "-O1", "-O2", "-O3", "-Os"];

/// What is checked of each function, and the share of those checks that must be `satisfied` in optimised programs.
const CHECKS: [(&str, f64); 4] = [("calls", 0.7), ("values", 0.5), ("memory", 0.6), ("line", 0.6)];

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = env::var("TEST_SEEDS") else { return usual };
    let number = |text: &str| text.parse::<u64>().expect("TEST_SEEDS is a number, or a range such as 0..100");
    match text.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

fn properties(program: &Program) -> String {
    let mut text = String::new();
    for (number, function) in program.functions.iter().enumerate() {
        // The log never has a call before its event. It can lag where the compiler may keep it in a register.
        let is_in_step = match function.logging {
            Logging::Opaque | Logging::Volatile => format!("log_{number}.calls == seen"),
            Logging::Plain | Logging::Array => format!("log_{number}.calls <= seen"),
            Logging::Caller => "true".to_owned(),
        };
        write!(
            text,
            r#"
            property calls_{number} {{ state s {{ transition {{ event f{number}() success s }} }} }}
            property values_{number} {{
              initialization {{ total = 0 }}
              state s {{
                transition {{ event f{number}(x) success {{ total = (total + x) % 0x100000000 }} s }}
                transition {{ event finish() {{ return total == log_{number}.sum }} failure bad }}
              }}
              state bad non-accepting
            }}
            property memory_{number} {{
              initialization {{ seen = 0 }}
              state s {{ transition {{ event f{number}() {{ return {is_in_step} }} success {{ seen += 1 }} s failure bad }} }}
              state bad non-accepting
            }}"#
        )
        .unwrap();
        // Other statements can be folded until no code of theirs is left.
        if !matches!(function.logging, Logging::Caller | Logging::Plain) {
            let event = format!(r#"event line "prog.c":{} ()"#, function.line);
            writeln!(text, "\nproperty line_{number} {{ state s {{ transition {{ {event} success s }} }} }}").unwrap();
        }
    }
    text
}

#[derive(Default)]
struct Results {
    /// For each kind of check, how many were satisfied and how many were made.
    shares: BTreeMap<String, (u32, u32)>,
    faults: Vec<String>,
}

impl Results {
    fn check(&mut self, folder: &Folder, program: &Program, build: &str, source: &Path) {
        folder.shell(&format!("{build} -g prog.c -o prog"));
        let ended = folder.monitor("--on-violation continue --prop all.prop -- ./prog");
        let log: Vec<u64> = ended.output.lines().map(|line| line.parse().unwrap()).collect();
        assert_eq!(log.len(), program.functions.len(), "{build} {}: {ended:#?}", source.display());
        for property in folder.report()["properties"].as_array().unwrap() {
            let name = property["name"].as_str().unwrap();
            let verdict = property["verdict"].as_str().unwrap();
            let (kind, number) = name.split_once('_').unwrap();
            let number: usize = number.parse().unwrap();
            let events = property["events"].as_u64().unwrap();
            let calls = log[number];
            let is_wrong = match verdict {
                // No code of the function is left under its name, and `monitor` has said so. Its values cannot add up.
                "violated" if ended.errors.contains(&format!("has no function `f{number}`")) => false,
                "satisfied" => events != calls,
                "unchecked" => build.ends_with("-O0"),
                _ => true,
            };
            if is_wrong {
                let source = source.display();
                let logging = program.functions[number].logging;
                let fault = format!("{name} is {verdict} with {events} events for {calls} calls");
                self.faults.push(format!("{build} {source}: {fault} ({logging:?})"));
            }
            if !build.ends_with("-O0") {
                let (satisfied, all) = self.shares.entry(kind.to_owned()).or_default();
                *satisfied += u32::from(verdict == "satisfied");
                *all += 1;
            }
        }
    }
}

#[test]
fn monitor_agrees_with_the_log_or_is_not_satisfied() {
    let compilers = env::var("TEST_COMPILERS").unwrap_or(COMPILERS.to_owned());
    let mut by_compiler = BTreeMap::<_, Results>::new();
    for seed in seeds(SEEDS) {
        let program = Program::generate(seed);
        let folder = Folder::new();
        folder.write("prog.c", &program.source).write("all.prop", properties(&program));
        // This copy outlives the test, for whoever has to look into a fault.
        let source = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("seed-{seed}.c"));
        fs::write(&source, &program.source).unwrap();
        for compiler in compilers.split(':') {
            for level in LEVELS {
                let results = by_compiler.entry(compiler).or_default();
                results.check(&folder, &program, &format!("{compiler} {level}"), &source);
            }
        }
    }
    let mut faults = Vec::new();
    for (compiler, results) in by_compiler {
        faults.extend(results.faults);
        for (kind, least) in CHECKS {
            let (satisfied, all) = results.shares[kind];
            let share = format!("{compiler}: {satisfied} of {all} checks of {kind} in optimised code are satisfied");
            println!("{share}");
            if f64::from(satisfied) < least * f64::from(all) {
                faults.push(format!("{share}, which is too few"));
            }
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}
