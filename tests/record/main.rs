//! `--record` and `replay`, and the conventions of the command line.

mod agreement;
mod columns;
mod conventions;
mod format;
mod logs;
mod strace;
mod variants;
mod verdicts;

use harness::{Ended, Folder};
use serde_json::Value;

fn with_fixtures() -> Folder {
    let folder = Folder::new();
    folder.copy_in("tests/record/fixtures/*");
    folder
}

fn with_subject() -> Folder {
    let folder = with_fixtures();
    folder.shell("gcc -g -O2 -pthread subject.c -o subject");
    folder
}

/// Runs a shell command, in which `monitor` is the one under test.
fn shell(folder: &Folder, command: &str) -> Ended {
    folder.start(&["sh", "-c", &folder.with_monitor_defined(command)]).finish()
}

fn replay(folder: &Folder, arguments: &str) -> Ended {
    shell(folder, &format!("monitor replay --report report.json {arguments}"))
}

fn lines(folder: &Folder) -> Vec<Value> {
    let text = folder.read("run.jsonl");
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
