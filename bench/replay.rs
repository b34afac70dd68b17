//! `cargo bench --bench replay`: the speed of `monitor replay`, and the memory that an instance takes.

use anyhow::{Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

const EVENTS: u64 = 10_000_000;
const PROPERTY: &str = "slice on id
    state closed { transition { event open(id) success opened } }
    state opened { transition { event close(id) success done } }
    state done final";

/// Prints the speed of replaying these lines, each of which must move an instance.
fn measure(directory: &Path, name: &str, line: impl Fn(u64) -> String) -> Result<()> {
    let mut trace = BufWriter::new(File::create(directory.join("trace"))?);
    (0..EVENTS).try_for_each(|index| writeln!(trace, "{}", line(index)))?;
    trace.flush()?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_monitor"));
    command.args(["replay", "--prop", "ids.prop", "--report", "report.json", "trace"]).current_dir(directory);
    let start = Instant::now();
    let output = command.output()?;
    let seconds = start.elapsed().as_secs_f64();
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: serde_json::Value = serde_json::from_slice(&fs::read(directory.join("report.json"))?)?;
    ensure!(report["properties"][0]["events"] == EVENTS, "it missed events");
    println!("{name:<32} {:>6.1} million events/s", EVENTS as f64 / seconds / 1e6);
    Ok(())
}

fn main() -> Result<()> {
    // `cargo test --all-targets` also starts this program, with a monitor that is not optimised.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let scratch = tempfile::tempdir()?;
    let directory = scratch.path();
    fs::write(directory.join("ids.prop"), PROPERTY)?;
    let event = |index: u64| ["open", "close"][index as usize % 2];
    measure(directory, "CSV, instances end", |index| format!("{},{}", event(index), index / 2))?;
    measure(directory, "JSON Lines, instances end", |index| {
        format!(r#"{{"event": "{}", "args": {{"id": {}}}}}"#, event(index), index / 2)
    })?;
    measure(directory, "CSV, all instances stay", |index| format!("open,{index}"))?;
    let peak = getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() as u64 * 1024;
    println!("{EVENTS} live instances take {} bytes each, of peak resident memory.", peak / EVENTS);
    Ok(())
}
