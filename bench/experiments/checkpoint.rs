//! How long GDB waits for a checkpoint of a 1 GiB process, and for its restore.

use anyhow::{Context, Result};

use crate::runner::{AtMost, Experiment, Table};

const PROPERTY: &str = "state empty accepting { transition { event filled() success full } }
    state full non-accepting";

pub fn run(experiment: &Experiment) -> Result<()> {
    experiment.compile("program", "checkpoint.c", &["-O0"])?;
    experiment.write("filled.prop", PROPERTY)?;
    // GDB times only the commands that it reads as it would a user's.
    experiment.write("commands", "maintenance set per-command time on\nmonitor checkpoint\nmonitor restore 1\n")?;
    experiment.write("gdb.sh", "exec gdb -nx \"$@\" < commands >&2")?;
    let mut table = Table::new("A process of 1 GiB", "ms").rounds(3);
    table.row("monitor checkpoint", || time(experiment, " taken"));
    table.row("monitor restore", || time(experiment, " restored"));
    table.target("monitor checkpoint", AtMost(100.0));
    experiment.measure(table)
}

/// The wall time that GDB gives for the command whose answer has this word.
fn time(experiment: &Experiment, word: &str) -> Result<f64> {
    let transcript = experiment.check("filled.prop", &["--gdb", "sh gdb.sh", "./program"]).status(66).run()?.text;
    // The commands of a hook are timed too, and the whole comes last.
    let seconds = || transcript.split_once(word)?.1.split("(gdb)").next()?.rsplit_once("(cpu), ")?.1.split(' ').next();
    Ok(seconds().with_context(|| format!("GDB gave no time: {transcript}"))?.parse::<f64>()? * 1e3)
}
