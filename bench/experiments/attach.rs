//! The longest time for which a process with 100 threads stands still, as it measures that itself.

use anyhow::Result;

use crate::runner::{AtMost, Experiment, Table};

const REQUESTS: u64 = 200;

pub fn run(experiment: &Experiment) -> Result<()> {
    experiment.compile("service", "service.c", &[])?;
    experiment
        .write("deposit.prop", "slice on account state open { transition { event deposit(account) success open } }")?;
    let mut table = Table::new("Longest pause of a process with 100 threads", "ms");
    for property in ["deposit.prop", "heap", "fds"] {
        let name = format!("monitor --prop {property}, attach");
        table.row(&name, move || Ok(pauses(experiment, property)?.attach));
        table.target(&name, AtMost(50.0));
    }
    table.row("monitor --prop heap, detach", || Ok(pauses(experiment, "heap")?.detach));
    experiment.measure(table)
}

/// The longest pauses of the process, in milliseconds.
struct Pauses {
    attach: f64,
    detach: f64,
}

fn pauses(experiment: &Experiment, property: &str) -> Result<Pauses> {
    let mut service = experiment.command("./service", &[]).start()?;
    service.ask("milliseconds")?;
    let mut monitor = experiment.check(property, &["--pid", &service.pid()]).start()?;
    monitor.expect("attached")?;
    let attach = service.ask("milliseconds")?;
    let mut served = 0;
    service.expect("served")?;
    while served < REQUESTS {
        served += service.ask("served")? as u64;
    }
    monitor.interrupt()?;
    // The service closes no descriptor, and each thread may have been inside a request at the attach.
    experiment.expect_events_from(if property == "fds" { 0 } else { served - 100 })?;
    Ok(Pauses { attach, detach: service.ask("milliseconds")? })
}
