//! `cargo bench --bench checkpoint`: how long GDB waits for a checkpoint of a 1 GiB process, and for its restore.

use anyhow::{Result, ensure};
use std::fs;
use std::process::Command;

const PROPERTY: &str = "state empty accepting { transition { event filled() success full } }
    state full non-accepting";
const ROUNDS: usize = 5;
const TARGET_MILLISECONDS: f64 = 100.0;

/// The wall times, in milliseconds, that GDB gave for the commands whose answers have this word.
fn times(transcript: &str, word: &str) -> Vec<f64> {
    // The commands of a hook are timed too, and the whole comes last.
    let time =
        |rest: &str| rest.split("(gdb)").next()?.rsplit_once("(cpu), ")?.1.split(' ').next()?.parse::<f64>().ok();
    transcript.split(word).skip(1).filter_map(time).map(|seconds| seconds * 1e3).collect()
}

fn main() -> Result<()> {
    // `cargo test --all-targets` also starts this program, with a monitor that is not optimised.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let scratch = tempfile::tempdir()?;
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/bench/checkpoint.c");
    ensure!(Command::new("gcc").args(["-g", "-o", "program", source]).current_dir(&scratch).status()?.success());
    fs::write(scratch.path().join("filled.prop"), PROPERTY)?;
    // GDB times only the commands that it reads as it would a user's.
    let commands = ["monitor checkpoint\n", "monitor restore 1\n"].map(|command| command.repeat(ROUNDS)).concat();
    fs::write(scratch.path().join("commands"), format!("maintenance set per-command time on\n{commands}"))?;
    let mut monitor = Command::new(env!("CARGO_BIN_EXE_monitor"));
    fs::write(scratch.path().join("gdb.sh"), "exec gdb -nx \"$@\" < commands >&2")?;
    monitor.args(["--prop", "filled.prop", "--gdb", "sh gdb.sh", "--", "./program"]).current_dir(&scratch);
    let transcript = String::from_utf8_lossy(&monitor.output()?.stderr).into_owned();
    let (taken, restored) = (times(&transcript, " taken"), times(&transcript, " restored"));
    ensure!(taken.len() == ROUNDS && restored.len() == ROUNDS, "{transcript}");
    println!("checkpoint of 1 GiB, in ms: {taken:.0?}\nrestore, in ms:             {restored:.0?}");
    ensure!(taken.iter().all(|&time| time < TARGET_MILLISECONDS), "a checkpoint took {TARGET_MILLISECONDS} ms or more");
    Ok(())
}
