//! The speed of `monitor replay`, and the memory that an instance takes.

use std::fs::File;
use std::io::{BufWriter, Write};

use anyhow::Result;

use crate::runner::{AtLeast, Experiment, Output, Table};

const EVENTS: u64 = 5_000_000;
const PROPERTY: &str = "slice on id
    state closed { transition { event open(id) success opened } }
    state opened { transition { event close(id) success done } }
    state done final";

pub fn run(experiment: &Experiment) -> Result<()> {
    experiment.write("ids.prop", PROPERTY)?;
    let event = |index: u64| ["open", "close"][index as usize % 2];
    write(experiment, "ending.csv", |index| format!("{},{}", event(index), index / 2))?;
    write(experiment, "ending.jsonl", |index| {
        format!(r#"{{"event": "{}", "args": {{"id": {}}}}}"#, event(index), index / 2)
    })?;
    write(experiment, "staying.csv", |index| format!("open,{index}"))?;
    let rate = |trace| Ok(EVENTS as f64 / replay(experiment, trace)?.seconds / 1e6);
    let mut table = Table::new(format!("Replay of {EVENTS} events"), "million events/s").rounds(3);
    table.row("monitor, CSV", || rate("ending.csv"));
    table.row("monitor, JSON Lines", || rate("ending.jsonl"));
    table.row("monitor, CSV, no instance ends", || rate("staying.csv"));
    table.target("monitor, CSV", AtLeast(5.0));
    experiment.measure(table)?;

    let mut table = Table::new("Peak resident memory for each live instance", "bytes").rounds(1);
    table.row("monitor", || Ok(replay(experiment, "staying.csv")?.peak_bytes as f64 / EVENTS as f64));
    experiment.measure(table)
}

/// Writes the trace `name`, whose lines `line` makes from their index. Each line must move an instance.
fn write(experiment: &Experiment, name: &str, line: impl Fn(u64) -> String) -> Result<()> {
    let mut trace = BufWriter::new(File::create(experiment.path(name))?);
    for index in 0..EVENTS {
        writeln!(trace, "{}", line(index))?;
    }
    Ok(trace.flush()?)
}

fn replay(experiment: &Experiment, trace: &str) -> Result<Output> {
    let output = experiment.monitor(&["replay", "--prop", "ids.prop", "--report", "report.json", trace]).run()?;
    experiment.expect_events(EVENTS).map(|()| output)
}
