//! Components with state, properties on models, Promela, and local views.

mod language;
mod properties;
mod spin;
mod vending;
mod views;

use harness::{Ended, Folder};
use serde_json::Value;

const PHILOSOPHERS: &str = include_str!("models/philosophers.model");
const QUEUE: &str = include_str!("models/queue.model");

/// What `monitor verify` says of a design.
#[derive(Debug, PartialEq)]
struct Answer {
    /// The kind of the finding, or the verdict if there is no finding.
    kind: String,
    /// The labels of the steps that lead to the finding.
    trace: Vec<String>,
}

fn verify(folder: &Folder, options: &str) -> Answer {
    let Ended { status, output, errors: notes } = folder.run(&format!("verify --json {options}"));
    let json: Value = serde_json::from_str(&output).expect(&notes);
    let verdict = json["verdict"].as_str().unwrap();
    assert_eq!(status, ["ok", "", "unknown"].iter().position(|&it| it == verdict).unwrap_or(1) as i32);
    Answer {
        kind: json["kind"].as_str().unwrap_or(verdict).to_owned(),
        trace: serde_json::from_value(json["trace"].clone()).unwrap(),
    }
}

/// The text of an `.aut` file, for `transitions` that are written `FROM LABEL TO; ...`.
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
