//! Components with state, properties on models, Promela, and local views.

mod language;
mod properties;
mod spin;
mod vending;
mod views;

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

const PHILOSOPHERS: &str = include_str!("models/philosophers.model");
const QUEUE: &str = include_str!("models/queue.model");

struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        files.iter().for_each(|(name, text)| fs::write(folder.0.path().join(name), text).unwrap());
        folder
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// The exit status, standard output and standard error.
    fn execute(&self, program: &str, line: &str) -> (i32, String, String) {
        let output = Command::new(program).args(line.split(' ')).current_dir(&self.0).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
    }

    fn run(&self, line: &str) -> (i32, String, String) {
        self.execute(env!("CARGO_BIN_EXE_monitor"), line)
    }

    /// The kind of the finding, or else the verdict; and the trace.
    fn verify(&self, options: &str) -> (String, Vec<String>) {
        let (status, output, notes) = self.run(&format!("verify --json {options}"));
        let json: Value = serde_json::from_str(&output).expect(&notes);
        let verdict = json["verdict"].as_str().unwrap();
        assert_eq!(status, ["ok", "", "unknown"].iter().position(|&it| it == verdict).unwrap_or(1) as i32);
        (json["kind"].as_str().unwrap_or(verdict).to_owned(), serde_json::from_value(json["trace"].clone()).unwrap())
    }
}

/// An `.aut` file, from `FROM LABEL TO; ...`.
fn aut(transitions: &str) -> String {
    let edges = transitions.split(';').map(|edge| {
        let (from, rest) = edge.trim().split_once(' ').unwrap();
        let (label, to) = rest.rsplit_once(' ').unwrap();
        format!("({from}, \"{label}\", {to})\n")
    });
    format!("des (0, {}, 100)\n{}", edges.clone().count(), String::from_iter(edges))
}

fn changed(text: &str, old: &str, new: &str) -> String {
    assert!(text.contains(old), "{old}");
    text.replace(old, new)
}
