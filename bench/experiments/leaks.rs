//! What a search for leaks at a detach costs, with a heap of 1 GiB that was allocated after the attach.

use std::cell::Cell;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::runner::{AtMost, Experiment, Table};

const BLOCK_SIZES: [u64; 2] = [4096, 256];
const LOST_BLOCKS: u64 = 100;

pub fn run(experiment: &Experiment) -> Result<()> {
    experiment.compile("program", "large_heap.c", &[])?;
    experiment.write("planted.supp", "leaks:^lose$")?;
    let search = &Cell::new(0.0);
    let mut table = Table::new("monitor --prop leaks, at a detach from a heap of 1 GiB", "ms").rounds(3);
    for size in BLOCK_SIZES {
        let pause = format!("blocks of {size} bytes, longest pause");
        // Rows take turns in this order, so one run serves both.
        table.row(&pause, move || detach(experiment, size, search));
        table.row(format!("blocks of {size} bytes, search"), || Ok(search.get()));
        table.target(&pause, AtMost(100.0));
    }
    experiment.measure(table)
}

/// Returns the longest pause as the program measures it, and sets `search` to the time from Ctrl-C to `monitor`'s end.
fn detach(experiment: &Experiment, size: u64, search: &Cell<f64>) -> Result<f64> {
    let mut program = experiment.command("./program", &[&size.to_string()]).start()?;
    program.ask("milliseconds")?;
    let mut monitor =
        experiment.check("leaks", &["--suppressions", "planted.supp", "--pid", &program.pid()]).start()?;
    monitor.expect("attached")?;
    program.ask("milliseconds")?;
    let start = Instant::now();
    monitor.interrupt()?;
    search.set(start.elapsed().as_secs_f64() * 1e3);
    let found = &experiment.report()?["properties"][0]["suppressed"];
    ensure!(found == LOST_BLOCKS, "monitor found {found} of {LOST_BLOCKS} leaks");
    program.ask("milliseconds")
}
