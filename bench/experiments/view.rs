//! What `--view` adds to the cost of an event. `script` provides the terminal.

use anyhow::{Result, ensure};

use super::accounts;
use crate::runner::{Experiment, Table};

const EVENTS: u64 = 100_000_000;

pub fn run(experiment: &Experiment) -> Result<()> {
    accounts::build(experiment, "plain", &[])?;
    let mut table = Table::new("Time for an event, with and without the live view", "ns").rounds(7);
    table.row("monitor", || time(experiment, ""));
    table.row("monitor --view", || time(experiment, "--view"));
    table.ratio("monitor --view", "monitor", None);
    experiment.measure(table)
}

fn time(experiment: &Experiment, option: &str) -> Result<f64> {
    let monitor = format!("\"$MONITOR\" {option} --prop account.prop --report report.json ./plain {EVENTS}");
    let line = format!("stty rows 24 cols 80; {monitor} >figures && cat figures");
    let script = experiment.command("script", &["-qec", &line, "/dev/null"]).env("MONITOR", &experiment.binary);
    let screen = script.env("TERM", "xterm").env("SHELL", "sh").run()?;
    experiment.expect_events(EVENTS)?;
    ensure!(screen.text.contains("holds so far") != option.is_empty(), "the view was not drawn");
    screen.figure("nanoseconds")
}
