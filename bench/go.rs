//! `cargo bench --bench go`: what `monitor` and Go's race detector add to a message, and the pause of an attach.

use anyhow::{Context, Result, ensure};
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};

const RUNS: usize = 7;
const MESSAGES: u64 = 2_000_000;
const CAPACITIES: [&str; 2] = ["0", "128"];
const GOROUTINES: &str = "100000";
const MONITOR: &str = env!("CARGO_BIN_EXE_monitor");
const MODULE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/bench/go");

fn run(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn figure(output: &str) -> Result<f64> {
    Ok(output.split_whitespace().last().context("the program printed nothing")?.parse()?)
}

/// The nanoseconds for a message in one run. A `monitor` must have seen both ends of each.
fn time(folder: &Path, command: &[&str], capacity: &str) -> Result<f64> {
    let count = MESSAGES.to_string();
    let output =
        run(Command::new(folder.join(command[0])).args(&command[1..]).args([capacity, &count]).current_dir(folder))?;
    if command[0] == MONITOR {
        let report: serde_json::Value = serde_json::from_slice(&std::fs::read(folder.join("report.json"))?)?;
        ensure!(report["properties"][0]["events"].as_u64() >= Some(2 * MESSAGES), "monitor missed messages");
    }
    figure(&output)
}

/// The longest time in milliseconds for which a program with many goroutines stood still.
fn pause(folder: &Path) -> Result<f64> {
    let mut crowd = Command::new(folder.join("plain"));
    let mut crowd = crowd.args(["crowd", GOROUTINES]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut output, mut text) = (BufReader::new(crowd.stdout.take().context("no pipe")?), String::new());
    output.read_line(&mut text)?;
    let attached = run(Command::new(MONITOR).args(["--duration", "3", "--pid", &crowd.id().to_string()]));
    crowd.stdin = None;
    output.read_to_string(&mut text)?;
    crowd.wait()?;
    attached.and_then(|_| figure(&text))
}

fn main() -> Result<()> {
    // `cargo test --all-targets` also starts this program, with a monitor that is not optimised.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let scratch = tempfile::tempdir()?;
    let (folder, choreography) = (scratch.path(), format!("{MODULE}/messages.dot"));
    for (name, race) in [("plain", "-race=false"), ("race", "-race")] {
        let mut go = Command::new("go");
        run(go.args(["build", "-buildvcs=false", race, "-o"]).arg(folder.join(name)).current_dir(MODULE))?;
    }
    let checkers: [(&str, &[&str]); 4] = [
        ("nothing", &["plain"]),
        ("go build -race", &["race"]),
        ("monitor", &[MONITOR, "--report", "report.json", "--", "./plain"]),
        (
            "monitor --choreography",
            &[MONITOR, "--report", "report.json", "--choreography", &choreography, "--", "./plain"],
        ),
    ];
    print!("{}Median of {RUNS} runs of {MESSAGES} messages.\n\n", run(Command::new("go").arg("version"))?);
    println!("{:<24} {:>8} {:>12} {:>8}", "checker", "capacity", "ns/message", "added");
    for capacity in CAPACITIES {
        // The checkers take turns, so that a change in the machine's load falls on all of them.
        let mut times = [const { Vec::new() }; 4];
        for turn in 0..RUNS * checkers.len() {
            times[turn % checkers.len()].push(time(folder, checkers[turn % checkers.len()].1, capacity)?);
        }
        times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
        for ((name, _), median) in checkers.iter().zip(times.iter().map(|times| times[RUNS / 2])) {
            println!("{name:<24} {capacity:>8} {median:>12.1} {:>8.1}", median - times[0][RUNS / 2]);
        }
    }
    println!("\nLongest pause of {GOROUTINES} goroutines in an attach and a detach: {} ms", pause(folder)?);
    Ok(())
}
