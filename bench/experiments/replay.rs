//! The speed of `monitor replay`, and the memory that an instance takes.

use std::fs::File;
use std::io::{BufWriter, Write};

use anyhow::Result;

use crate::harness::{AtLeast, Lab, Output, Table};

const EVENTS: u64 = 5_000_000;
const PROPERTY: &str = "slice on id
    state closed { transition { event open(id) success opened } }
    state opened { transition { event close(id) success done } }
    state done final";

pub fn run(lab: &Lab) -> Result<()> {
    lab.write("ids.prop", PROPERTY)?;
    let event = |index: u64| ["open", "close"][index as usize % 2];
    write(lab, "ending.csv", |index| format!("{},{}", event(index), index / 2))?;
    write(lab, "ending.jsonl", |index| format!(r#"{{"event": "{}", "args": {{"id": {}}}}}"#, event(index), index / 2))?;
    write(lab, "staying.csv", |index| format!("open,{index}"))?;
    let rate = |trace| Ok(EVENTS as f64 / replay(lab, trace)?.seconds / 1e6);
    let mut table = Table::new(format!("Replay of {EVENTS} events"), "million events/s").rounds(3);
    table.row("monitor, CSV", || rate("ending.csv"));
    table.row("monitor, JSON Lines", || rate("ending.jsonl"));
    table.row("monitor, CSV, no instance ends", || rate("staying.csv"));
    table.target("monitor, CSV", AtLeast(5.0));
    lab.measure(table)?;

    let mut table = Table::new("Peak resident memory for each live instance", "bytes").rounds(1);
    table.row("monitor", || Ok(replay(lab, "staying.csv")?.peak_bytes as f64 / EVENTS as f64));
    lab.measure(table)
}

/// Each line must move an instance.
fn write(lab: &Lab, name: &str, line: impl Fn(u64) -> String) -> Result<()> {
    let mut trace = BufWriter::new(File::create(lab.path(name))?);
    (0..EVENTS).try_for_each(|index| writeln!(trace, "{}", line(index)))?;
    Ok(trace.flush()?)
}

fn replay(lab: &Lab, trace: &str) -> Result<Output> {
    let output = lab.monitor(&["replay", "--prop", "ids.prop", "--report", "report.json", trace]).run()?;
    lab.expect_events(EVENTS).map(|()| output)
}
