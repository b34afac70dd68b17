//! A case is a folder with a program, a `case.prop` and a `case.toml`.
//!
//! The keys of `case.toml` are `about`, which names the hazard, and the fields of [`Case`]. If it has `[[variant]]`
//! tables, each of them is run, with the keys that it lacks taken from the top of the file.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde::Deserialize;
use serde_json::Value;

use crate::running::{Outcome, Running};

pub const CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/runtime/cases");

const VIOLATED: i32 = 66;
const UNCHECKED: i32 = 125;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    /// A shell script, run in a copy of the folder.
    build: String,
    /// The case is built and run once with each of these as `$CC`.
    compilers: Vec<String>,
    command: String,
    properties: Vec<String>,
    engines: Vec<String>,
    /// The program prints `ready`, is attached to, and is then sent a line.
    attach: bool,
    /// The total over all properties.
    events: Option<u64>,
    /// Of a run with no violation, whose output must be the program's own.
    verdict: String,
    /// The kind of the first violation.
    violation: Option<String>,
    /// The state that the first violation names.
    state: Option<String>,
    /// Text of a source line in the first violation's backtrace.
    violation_at: Option<String>,
    /// Text that `monitor` must print.
    says: String,
}

impl Default for Case {
    fn default() -> Case {
        Case {
            build: "$CC main.c -o prog".into(),
            compilers: vec!["gcc -g -O2".into()],
            command: "./prog".into(),
            properties: vec!["case.prop".into()],
            engines: vec!["auto".into(), "trap".into()],
            attach: false,
            events: None,
            verdict: "satisfied".into(),
            violation: None,
            state: None,
            violation_at: None,
            says: String::new(),
        }
    }
}

pub fn check(name: &str) {
    let source = Path::new(CASES).join(name);
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join(name);
    let mut built = None;
    for case in variants(&source) {
        for compiler in &case.compilers {
            let recipe = Some((compiler.clone(), case.build.clone()));
            if built != recipe {
                case.build(&source, &folder, compiler);
                built = recipe;
            }
            let alone = case.violation.is_none().then(|| case.run(&folder, &[]));
            for engine in &case.engines {
                println!("`{}`, built with `{compiler}`, under --engine {engine}", case.command);
                case.check(&folder, engine, alone.as_ref());
            }
        }
    }
}

fn variants(source: &Path) -> Vec<Case> {
    let mut common: toml::Table = fs::read_to_string(source.join("case.toml")).unwrap().parse().unwrap();
    println!("{}", common.remove("about").expect("a case says what it is about"));
    let variants = common.remove("variant").map_or(vec![toml::Table::new()], |tables| tables.try_into().unwrap());
    let completed = |variant| common.clone().into_iter().chain(variant).collect::<toml::Table>().try_into().unwrap();
    variants.into_iter().map(completed).collect()
}

fn source_line(frame: &Value) -> Option<String> {
    let text = fs::read_to_string(frame["file"].as_str()?).ok()?;
    text.lines().nth(frame["line"].as_u64()?.checked_sub(1)? as usize).map(str::to_owned)
}

impl Case {
    fn build(&self, source: &Path, folder: &Path, compiler: &str) {
        if folder.exists() {
            fs::remove_dir_all(folder).unwrap();
        }
        assert!(Command::new("cp").arg("-r").args([source, folder]).status().unwrap().success());
        let mut shell = Command::new("sh");
        shell.args(["-ec", &self.build]).env("CC", compiler).env("CPATH", Path::new(CASES).with_file_name("include"));
        let built = shell.current_dir(folder).output().unwrap();
        assert!(built.status.success(), "`{compiler}` failed: {}", String::from_utf8_lossy(&built.stderr));
    }

    /// With no `monitor` command line, the program runs on its own.
    fn run(&self, folder: &Path, monitor: &[&str]) -> Outcome {
        let words = shlex::split(&self.command).unwrap();
        let program: Vec<_> = words.iter().map(String::as_str).collect();
        if !self.attach {
            let command = if monitor.is_empty() { program } else { [monitor, &["--"], &program].concat() };
            return Running::start(&command, folder).finish();
        }
        let mut target = Running::start(&program, folder);
        target.stdout.wait_for("ready");
        let agent = (!monitor.is_empty()).then(|| {
            let mut agent = Running::start(&[monitor, &["--pid", &target.pid().to_string()]].concat(), folder);
            agent.stderr.wait_for("attached");
            agent
        });
        target.send_line();
        let outcome = target.finish();
        match agent {
            Some(agent) => Outcome { stdout: outcome.stdout, ..agent.finish() },
            None => outcome,
        }
    }

    fn check(&self, folder: &Path, engine: &str, alone: Option<&Outcome>) {
        let mut monitor = vec![env!("CARGO_BIN_EXE_monitor"), "--engine", engine, "--on-violation", "stop"];
        monitor.extend(["--report", "report.json"]);
        monitor.extend(self.properties.iter().flat_map(|property| ["--prop", property]));
        let outcome = self.run(folder, &monitor);
        println!("{}", outcome.stderr);
        assert!(outcome.stderr.contains(&self.says), "monitor did not say {:?}", self.says);

        let report: Value = serde_json::from_slice(&fs::read(folder.join("report.json")).unwrap()).unwrap();
        fs::remove_file(folder.join("report.json")).unwrap();
        let (properties, violation) = (report["properties"].as_array().unwrap(), &report["violations"][0]);
        assert_eq!(violation["kind"].as_str(), self.violation.as_deref(), "the first violation");
        let events: u64 = properties.iter().map(|property| property["events"].as_u64().unwrap()).sum();
        assert_eq!(events, self.events.unwrap_or(events.max(1)), "the number of events");

        let Some(alone) = alone else {
            assert_eq!(outcome.status, VIOLATED);
            return self.check_violation(violation);
        };
        for property in properties {
            assert_eq!(property["verdict"], self.verdict, "the verdict of {}", property["name"]);
        }
        assert_eq!(outcome.status, if self.verdict == "unchecked" { UNCHECKED } else { alone.status });
        assert_eq!(outcome.stdout, alone.stdout);
    }

    fn check_violation(&self, violation: &Value) {
        if let Some(state) = &self.state {
            assert_eq!(violation["state"], *state);
        }
        if let Some(text) = &self.violation_at {
            let lines: Vec<_> = violation["backtrace"].as_array().unwrap().iter().filter_map(source_line).collect();
            assert!(lines.iter().any(|line| line.contains(text)), "{text:?} is not in {lines:#?}");
        }
    }
}
