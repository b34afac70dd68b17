//! Go programs with no property. `GO_TOOLCHAINS` lists the `go` commands to build them with, separated by colons.

mod beside_properties;
mod builds;
mod faults;
mod leaks;
mod protocols;
#[path = "../support/workshop.rs"]
mod support;

use std::io::Write;
use std::process::Command;

use serde_json::Value;

use support::Workshop;

const OLDEST_RELEASE: u32 = 19;

/// The `go` commands of this release or later, quoted for the shell. A test that has none says that it is skipped.
fn toolchains(release: u32) -> Vec<String> {
    let is_new_enough = |go: &String| {
        let output = Command::new(go).args(["list", "-f", "{{context.ReleaseTags}}", "unsafe"]).output().unwrap();
        String::from_utf8(output.stdout).unwrap().contains(&format!("go1.{release}"))
    };
    let all = std::env::var("GO_TOOLCHAINS").unwrap_or_else(|_| "go".into());
    let found: Vec<String> =
        all.split(':').map(String::from).filter(is_new_enough).map(|go| format!("'{go}'")).collect();
    if found.is_empty() {
        assert!(release > OLDEST_RELEASE, "these tests need Go");
        let test = std::thread::current();
        // The test harness would hide what `eprintln!` prints.
        _ = writeln!(std::io::stderr(), "SKIPPED: {}, which needs Go 1.{release}", test.name().unwrap());
    }
    found
}

/// A workshop with a copy of a module, built as `prog` with these flags.
fn build(go: &str, module: &str, flags: &str) -> Workshop {
    let (workshop, root) = (Workshop::new(), env!("CARGO_MANIFEST_DIR"));
    workshop.shell(&format!("cp -R '{root}/{module}/.' .; {go} build {flags} -o prog ."));
    workshop
}

fn builds(module: &str, flags: &str) -> Vec<Workshop> {
    toolchains(OLDEST_RELEASE).iter().map(|go| build(go, module, flags)).collect()
}

fn fixture(name: &str, flags: &str) -> Vec<Workshop> {
    fixture_since(OLDEST_RELEASE, name, flags)
}

fn fixture_since(release: u32, name: &str, flags: &str) -> Vec<Workshop> {
    toolchains(release).iter().map(|go| build(go, &format!("tests/go_runtime/fixtures/{name}"), flags)).collect()
}

impl Workshop {
    fn violations(&self) -> Vec<Value> {
        self.report()["violations"].as_array().unwrap().clone()
    }

    /// The lines of `main.go` that have a comment at their end, with their numbers.
    fn marks(&self) -> Vec<(u64, String)> {
        let text = std::fs::read_to_string(self.path("main.go")).unwrap();
        (1..).zip(text.lines()).filter_map(|(number, line)| Some((number, line.split_once(" // ")?.1.into()))).collect()
    }

    fn line_marked(&self, mark: &str) -> u64 {
        self.marks().into_iter().find(|(_, marks)| marks.split(", ").any(|it| it == mark)).unwrap().0
    }
}

/// The innermost line of `main.go` in a violation's backtrace.
fn line_of(violation: &Value) -> u64 {
    let mut frames = violation["backtrace"].as_array().unwrap().iter();
    let own = frames.find(|frame| frame["file"].as_str().is_some_and(|file| file.ends_with("/main.go")));
    own.unwrap_or_else(|| panic!("{violation:#}"))["line"].as_u64().unwrap()
}
