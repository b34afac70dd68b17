//! check-exec's first experiment: the slow-down against the gap between events, with and without reading arguments.

use anyhow::Result;

use super::accounts::{self, alone, counted, gdb_python, monitored};
use crate::runner::{Experiment, Table};

const BARE: &str = "state open {
    transition { event deposit() success open }
    transition { event withdraw() success open }
}";

pub fn run(experiment: &Experiment) -> Result<()> {
    experiment.write("bare.prop", BARE)?;
    for gap in [100, 1_000, 10_000, 100_000, 1_000_000] {
        accounts::build(experiment, "plain", &[&format!("-DGAP={gap}")])?;
        // The number of calls that take a tenth of a second, if checking each costs about `cost` nanoseconds.
        let calls = |cost: u64| 2 * (50_000_000 / (gap + cost));
        let unchecked =
            (0..3).try_fold(f64::INFINITY, |least, _| alone(experiment, calls(0)).map(|time| least.min(time)))?;
        let title = format!("Slow-down with {} microseconds between events", gap as f64 / 1e3);
        let mut table = Table::new(title, "times").rounds(3);
        for (reading, property, reads) in [("no argument", "bare.prop", false), ("arguments", "account.prop", true)] {
            for (name, engine, calls) in
                [("monitor", "auto", calls(0)), ("monitor --engine trap", "trap", calls(10_000))]
            {
                let run = move || Ok(monitored(experiment, property, engine, calls, calls)? / unchecked);
                table.row(format!("{name}, {reading}"), run);
            }
            let calls = calls(100_000);
            let run = move || Ok(counted(gdb_python(experiment, reads), calls, calls)? / unchecked);
            table.peer(format!("GDB Python breakpoint, {reading}"), run);
        }
        experiment.measure(table)?;
    }
    Ok(())
}
