//! A case is a folder with a program, a `case.prop` and a `case.toml`.
//!
//! The keys of `case.toml` are `about`, which names the hazard, and the fields of [`Case`]. If it has `[[variant]]`
//! tables, each of them is run, with the keys that it lacks taken from the top of the file.

use std::collections::HashMap;
use std::fs;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;

use harness::{ENGINES, Ended, Folder, VIOLATED, toolchains};
use serde::Deserialize;
use serde_json::Value;

pub const CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/runtime/cases");

const UNCHECKED: i32 = 125;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    /// The shell script that builds the program. It runs in a copy of the folder.
    build: String,
    /// The case is built and run once with each of these as `$CC`.
    compilers: Vec<String>,
    /// Folders in `$TOOLCHAINS` that the case uses. Without them it is skipped.
    needs: Vec<String>,
    command: String,
    /// Further options for `monitor`.
    options: String,
    /// What `--on-violation` is given.
    on_violation: String,
    properties: Vec<String>,
    engines: Vec<String>,
    /// Whether `monitor` attaches to the program, once that has printed `ready`. The program is then sent a line.
    attach: bool,
    /// The number of events, summed over all properties. By default, any number but 0 will do.
    events: Option<u64>,
    /// The verdict of every property, if there is no violation. The output must then be that of the program alone.
    verdict: String,
    /// The kind of the first violation.
    violation: Option<String>,
    /// How many violations are listed.
    violations: Option<usize>,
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
            needs: Vec::new(),
            command: "./prog".into(),
            options: String::new(),
            on_violation: "stop".into(),
            properties: vec!["case.prop".into()],
            engines: ENGINES.map(String::from).into(),
            attach: false,
            events: None,
            verdict: "satisfied".into(),
            violation: None,
            violations: None,
            state: None,
            violation_at: None,
            says: String::new(),
        }
    }
}

pub fn has_toolchains(name: &str) -> bool {
    let variants = variants(&Path::new(CASES).join(name));
    variants.iter().flat_map(|case| &case.needs).all(|folder| toolchains().join(folder).exists())
}

/// Runs every variant of a case. The error says which run failed an assertion.
pub fn check(name: &str) -> Result<(), String> {
    let source = Path::new(CASES).join(name);
    let mut built = HashMap::new();
    for case in variants(&source) {
        for compiler in &case.compilers {
            let recipe = (compiler.clone(), case.build.clone());
            let folder = built.entry(recipe).or_insert_with(|| case.build(&source, compiler));
            let alone = case.violation.is_none().then(|| case.run(folder, None));
            for engine in &case.engines {
                let outcome = case.run(folder, Some(&case.options(engine)));
                panic::catch_unwind(AssertUnwindSafe(|| case.check(folder, &outcome, alone.as_ref()))).map_err(
                    |_| {
                        let command = &case.command;
                        format!("`{command}`, built with `{compiler}`, under --engine {engine}:\n{}", outcome.errors)
                    },
                )?;
            }
        }
    }
    Ok(())
}

fn variants(source: &Path) -> Vec<Case> {
    let mut common: toml::Table = fs::read_to_string(source.join("case.toml")).unwrap().parse().unwrap();
    common.remove("about").expect("a case says what it is about");
    let variants = common.remove("variant").map_or(vec![toml::Table::new()], |tables| tables.try_into().unwrap());
    let completed = |variant| common.clone().into_iter().chain(variant).collect::<toml::Table>().try_into().unwrap();
    variants.into_iter().map(completed).collect()
}

fn source_line(frame: &Value) -> Option<String> {
    let text = fs::read_to_string(frame["file"].as_str()?).ok()?;
    text.lines().nth(frame["line"].as_u64()?.checked_sub(1)? as usize).map(str::to_owned)
}

impl Case {
    fn build(&self, source: &Path, compiler: &str) -> Folder {
        let folder = Folder::new();
        let source = source.display();
        let script = &self.build;
        let compiler = shlex::try_quote(compiler).unwrap();
        folder.shell(&format!("cp -r '{source}/.' .; export CC={compiler} CPATH='{CASES}/../include'\n{script}"));
        folder
    }

    /// Runs the program under `monitor` with `options`, or on its own if there are none.
    fn run(&self, folder: &Folder, options: Option<&str>) -> Ended {
        if let Some(options) = options.filter(|_| !self.attach) {
            return folder.monitor(&format!("{options} -- {}", self.command));
        }
        let words = shlex::split(&self.command).unwrap();
        let mut target = folder.start(&Vec::from_iter(words.iter().map(String::as_str)));
        if !self.attach {
            return target.finish();
        }
        target.await_output("ready");
        let monitor = options.map(|options| folder.attach(&target, options));
        target.send_line("");
        let outcome = target.finish();
        match monitor {
            Some(monitor) => Ended { output: outcome.output, ..monitor.finish() },
            None => outcome,
        }
    }

    fn options(&self, engine: &str) -> String {
        let properties: String = self.properties.iter().map(|property| format!(" --prop {property}")).collect();
        format!("--engine {engine} --on-violation {} {}{properties}", self.on_violation, self.options)
    }

    fn check(&self, folder: &Folder, outcome: &Ended, alone: Option<&Ended>) {
        assert!(outcome.errors.contains(&self.says), "monitor did not say {:?}", self.says);

        let report = folder.report();
        fs::remove_file(folder.path("report.json")).unwrap();
        let properties = report["properties"].as_array().unwrap();
        let violation = &report["violations"][0];
        assert_eq!(violation["kind"].as_str(), self.violation.as_deref(), "the first violation");
        if let Some(listed) = self.violations {
            assert_eq!(report["violations"].as_array().unwrap().len(), listed, "the number of violations");
        }
        let events: u64 = properties.iter().map(|property| property["events"].as_u64().unwrap()).sum();
        assert_eq!(events, self.events.unwrap_or(events.max(1)), "the number of events");

        let Some(alone) = alone else {
            assert_eq!(outcome.status, VIOLATED);
            self.check_violation(violation);
            return;
        };
        for property in properties {
            assert_eq!(property["verdict"], self.verdict, "the verdict of {}", property["name"]);
        }
        assert_eq!(outcome.status, if self.verdict == "unchecked" { UNCHECKED } else { alone.shell_status() });
        assert_eq!(outcome.output, alone.output);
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
