//! How many events a second `--record` gets into a file, and `replay` out of it.

use anyhow::Result;

use super::accounts;
use crate::runner::{AtLeast, Experiment, Run, Table};

const EVENTS: u64 = 3_000_000;

pub fn run(experiment: &Experiment) -> Result<()> {
    accounts::build(experiment, "plain", &[])?;
    let rate = |monitor: Run| {
        let seconds = monitor.run()?.seconds;
        experiment.expect_events(EVENTS).map(|()| EVENTS as f64 / seconds / 1e6)
    };
    let record = ["--record", "run.jsonl", "./plain", &EVENTS.to_string()];
    let replay = ["replay", "--prop", "account.prop", "--report", "report.json", "run.jsonl"];
    let mut table = Table::new("A recording, over the whole run", "million events/s").rounds(3);
    table.row("monitor --record", || rate(experiment.check("account.prop", &record)));
    table.row("monitor replay", || rate(experiment.monitor(&replay)));
    table.target("monitor --record", AtLeast(2.0));
    experiment.measure(table)?;

    let mut table = Table::new("Size of a recorded event", "bytes").rounds(1);
    table.row("monitor --record", || Ok(experiment.path("run.jsonl").metadata()?.len() as f64 / EVENTS as f64));
    experiment.measure(table)
}
