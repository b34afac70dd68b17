//! `--record` and `replay`, and the conventions of the command line.

mod agreement;
mod columns;
mod format;
mod habits;
#[path = "../support/workshop.rs"]
mod support;
mod verdicts;

use serde_json::Value;
use support::Workshop;

fn workshop() -> Workshop {
    let workshop = Workshop::new();
    workshop.shell(&format!("cp '{}'/tests/record/fixtures/* .", env!("CARGO_MANIFEST_DIR")));
    workshop
}

fn workshop_with_subject() -> Workshop {
    let workshop = workshop();
    workshop.shell("gcc -g -O2 -pthread subject.c -o subject");
    workshop
}

/// Runs a shell command, in which `monitor` is the one under test.
fn shell(workshop: &Workshop, command: &str) -> support::Ended {
    let script = format!("monitor() {{ '{}' \"$@\"; }}; {command}", workshop.monitor_path());
    workshop.start(&["sh", "-c", &script]).finish()
}

fn replay(workshop: &Workshop, arguments: &str) -> support::Ended {
    shell(workshop, &format!("monitor replay --report report.json {arguments}"))
}

fn lines(workshop: &Workshop) -> Vec<Value> {
    let text = std::fs::read_to_string(workshop.path("run.jsonl")).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
