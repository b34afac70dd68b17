//! `cargo bench --bench view`: what `--view` adds to the cost of an event. `script` provides the terminal.

use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::Path;
use std::process::Command;

/// Runs with and without the view alternate, so that a change in the machine's load falls on both.
const PAIRS: usize = 11;
const EVENTS: u64 = 100_000_000;

fn shell(directory: &Path, line: &str) -> Result<String> {
    let mut command = Command::new("sh");
    command.args(["-ec", line]).current_dir(directory).env("TERM", "xterm").env("SHELL", "sh");
    let output = command.env("MONITOR", env!("CARGO_BIN_EXE_monitor")).output()?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "`{line}` failed: {text}");
    Ok(text)
}

/// The nanoseconds for each event of one run.
fn time(directory: &Path, is_viewed: bool) -> Result<f64> {
    let option = if is_viewed { "--view" } else { "" };
    let run = format!("\"$MONITOR\" {option} --prop account.prop -- ./plain {EVENTS} >figures");
    let screen = shell(directory, &format!("script -qec 'stty rows 24 cols 80; {run}' /dev/null"))?;
    ensure!(screen.contains(&format!("({EVENTS} events)")), "it missed events");
    ensure!(screen.contains("holds so far") == is_viewed, "the view was not drawn");
    let figures = fs::read_to_string(directory.join("figures"))?;
    Ok(figures.lines().find_map(|line| line.strip_prefix("nanoseconds: ")).context("it printed no time")?.parse()?)
}

fn main() -> Result<()> {
    // `cargo test --all-targets` also starts this program, with a monitor that is not optimised.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let scratch = tempfile::tempdir()?;
    let directory = scratch.path();
    fs::write(directory.join("workload.c"), include_str!("workload.c"))?;
    fs::write(directory.join("account.prop"), include_str!("account.prop"))?;
    shell(directory, "gcc -O2 -g workload.c -o plain")?;
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..PAIRS {
        times[0].push(time(directory, false)?);
        times[1].push(time(directory, true)?);
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    println!("{PAIRS} pairs of runs of {EVENTS} events; ns/event.\n");
    println!("{:<8} {:>8} {:>8} {:>8}", "", "monitor", "--view", "added");
    for (name, rank) in [("best", 0), ("median", PAIRS / 2)] {
        let (plain, viewed) = (times[0][rank], times[1][rank]);
        println!("{name:<8} {plain:>8.2} {viewed:>8.2} {:>7.1}%", 100. * (viewed / plain - 1.));
    }
    Ok(())
}
