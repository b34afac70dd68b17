//! Go programs with no property. `GO_TOOLCHAINS` lists the `go` commands to build them with, separated by colons.

mod beside_properties;
mod builds;
mod faults;
mod leaks;
mod protocols;

use std::process::Command;

use harness::{Folder, announce_skip};
use serde_json::Value;

const OLDEST_RELEASE: u32 = 19;

/// The `go` commands of this release or later, quoted for the shell. A test that has none says that it is skipped.
fn go_commands(release: u32) -> Vec<String> {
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
        announce_skip(&format!("{}, which needs Go 1.{release}", test.name().unwrap()));
    }
    found
}

/// A folder with a copy of a module, built as `prog` with these flags.
fn build(go: &str, module: &str, flags: &str) -> Folder {
    let folder = Folder::new();
    folder.copy_in(&format!("{module}/.")).shell(&format!("{go} build {flags} -o prog ."));
    folder
}

fn builds(module: &str, flags: &str) -> Vec<Folder> {
    go_commands(OLDEST_RELEASE).iter().map(|go| build(go, module, flags)).collect()
}

fn fixture(name: &str, flags: &str) -> Vec<Folder> {
    fixture_since(OLDEST_RELEASE, name, flags)
}

fn fixture_since(release: u32, name: &str, flags: &str) -> Vec<Folder> {
    go_commands(release).iter().map(|go| build(go, &format!("tests/go_runtime/fixtures/{name}"), flags)).collect()
}

/// The number and the comment of each line of `main.go` that has a comment at its end.
fn marks(folder: &Folder) -> Vec<(u64, String)> {
    let text = folder.read("main.go");
    (1..).zip(text.lines()).filter_map(|(number, line)| Some((number, line.split_once(" // ")?.1.into()))).collect()
}

/// The number of the line of `main.go` whose comment lists `mark`.
fn line_marked(folder: &Folder, mark: &str) -> u64 {
    let (number, _) = marks(folder).into_iter().find(|(_, marks)| marks.split(", ").any(|it| it == mark)).unwrap();
    number
}

/// The innermost line of `main.go` in a violation's backtrace.
fn line_of(violation: &Value) -> u64 {
    let mut frames = violation["backtrace"].as_array().unwrap().iter();
    let own = frames.find(|frame| frame["file"].as_str().is_some_and(|file| file.ends_with("/main.go")));
    own.unwrap_or_else(|| panic!("{violation:#}"))["line"].as_u64().unwrap()
}
