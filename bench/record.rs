//! `cargo bench --bench record`: how many events a second `--record` gets into a file, and `replay` out of it.

use anyhow::{Result, ensure};
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

const EVENTS: u64 = 10_000_000;
/// Events a second.
const GOAL: f64 = 2e6;

/// The rate of a whole run of `monitor`, from its start to its exit. It must have checked every event.
fn measure(directory: &Path, name: &str, subcommand: &[&str], arguments: &[&str]) -> Result<f64> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_monitor"));
    command.args(subcommand).args(["--prop", "account.prop", "--report", "report.json"]).args(arguments);
    let start = Instant::now();
    let output = command.current_dir(directory).output()?;
    let rate = EVENTS as f64 / start.elapsed().as_secs_f64();
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: serde_json::Value = serde_json::from_slice(&fs::read(directory.join("report.json"))?)?;
    ensure!(report["properties"][0]["events"] == EVENTS, "it missed events");
    println!("{name:<32} {:>6.1} million events/s", rate / 1e6);
    Ok(rate)
}

fn main() -> Result<()> {
    // `cargo test --all-targets` also starts this program, with a monitor that is not optimised.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let scratch = tempfile::tempdir()?;
    let (directory, events) = (scratch.path(), &EVENTS.to_string());
    fs::write(directory.join("account.prop"), include_str!("account.prop"))?;
    fs::write(directory.join("workload.c"), include_str!("workload.c"))?;
    let built = Command::new("gcc").args(["-g", "-O2", "workload.c", "-o", "plain"]).current_dir(directory).status()?;
    ensure!(built.success(), "gcc failed");
    measure(directory, "without --record", &[], &["./plain", events])?;
    let rate = measure(directory, "with --record", &[], &["--record", "run.jsonl", "./plain", events])?;
    measure(directory, "replay of the recording", &["replay"], &["run.jsonl"])?;
    println!("An event takes {} bytes.", directory.join("run.jsonl").metadata()?.len() / EVENTS);
    ensure!(rate >= GOAL, "recording is slower than {GOAL} events a second");
    Ok(())
}
