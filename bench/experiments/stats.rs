//! How well `--stats` estimates the share of a run that the checks take.

use anyhow::{Context, Result};

use crate::runner::{Experiment, Table};

use super::accounts;

const WATCH: &str = "state open { transition { event write calls_made(old, new) success open } }";

pub fn run(experiment: &Experiment) -> Result<()> {
    experiment.write("watch.prop", WATCH)?;
    let mut table = Table::new("Share of a run that the checks take", "%").rounds(3);
    // The work between events is chosen so that the share is far from both ends.
    for (name, property, engine, work, calls) in [
        ("jump probes", "account.prop", "auto", 20, 20_000_000),
        ("breakpoints", "account.prop", "trap", 20_000, 15_000),
        ("a watchpoint", "watch.prop", "auto", 50_000, 5_000),
    ] {
        let program = format!("./work-{work}");
        accounts::build(experiment, &program, &[&format!("-DWORK={work}")])?;
        let command = [program, calls.to_string()];
        let check = move |options: &[&str], command: &[String]| {
            let output = experiment.check(property, &["--engine", engine]).args(options).args(command).run()?;
            experiment.expect_events(calls).map(|()| output.seconds)
        };
        let measured = format!("{name}, measured");
        let estimated = format!("monitor --stats, {name}");
        let same = command.clone();
        table.row(&measured, move || {
            Ok(100.0 * (1.0 - experiment.command(&same[0], &[&same[1]]).run()?.seconds / check(&[], &same)?))
        });
        table.row(&estimated, move || {
            check(&["--stats"], &command)?;
            Ok(100.0
                * experiment.report()?["stats"]["overhead_share"].as_f64().context("the report has no estimate")?)
        });
        table.ratio(&estimated, &measured, None);
    }
    experiment.measure(table)
}
