//! The longest time for which a process with 100 threads stands still, as it measures that itself.

use anyhow::Result;

use crate::harness::{AtMost, Lab, Table};

const REQUESTS: u64 = 200;

pub fn run(lab: &Lab) -> Result<()> {
    lab.compile("service", "service.c", &[])?;
    lab.write("deposit.prop", "slice on account state open { transition { event deposit(account) success open } }")?;
    let mut table = Table::new("Longest pause of a process with 100 threads", "ms");
    for property in ["deposit.prop", "heap", "fds"] {
        let name = format!("monitor --prop {property}, attach");
        table.row(&name, move || Ok(pauses(lab, property)?.0));
        table.target(&name, AtMost(50.0));
    }
    table.row("monitor --prop heap, detach", || Ok(pauses(lab, "heap")?.1));
    lab.measure(table)
}

/// The pauses of the attach and of the detach.
fn pauses(lab: &Lab, property: &str) -> Result<(f64, f64)> {
    let mut service = lab.command("./service", &[]).start()?;
    service.ask("milliseconds")?;
    let mut monitor = lab.check(property, &["--pid", &service.pid()]).start()?;
    monitor.expect("attached")?;
    let (attach, mut served) = (service.ask("milliseconds")?, 0);
    service.expect("served")?;
    while served < REQUESTS {
        served += service.ask("served")? as u64;
    }
    monitor.interrupt()?;
    // The service closes no descriptor, and each thread may have been inside a request at the attach.
    lab.expect_events_from(if property == "fds" { 0 } else { served - 100 })?;
    Ok((attach, service.ask("milliseconds")?))
}
