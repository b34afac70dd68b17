//! Go programs with no property. `GO_TOOLCHAINS` lists the `go` commands to build them with, separated by colons.

mod faults;
mod leaks;
mod protocols;
#[path = "../support/workshop.rs"]
mod support;

use serde_json::Value;

use support::Workshop;

/// For each toolchain, a workshop with a copy of a module, built as `prog` with these flags.
fn builds(module: &str, flags: &str) -> Vec<Workshop> {
    let build = |go: &str| {
        let (workshop, root) = (Workshop::new(), env!("CARGO_MANIFEST_DIR"));
        workshop.shell(&format!("cp -R '{root}/{module}/.' .; '{go}' build {flags} -o prog ."));
        workshop
    };
    std::env::var("GO_TOOLCHAINS").unwrap_or_else(|_| "go".into()).split(':').map(build).collect()
}

fn fixture(name: &str, flags: &str) -> Vec<Workshop> {
    builds(&format!("tests/go_runtime/fixtures/{name}"), flags)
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
