//! What reading the clock costs, and what instances cost while they wait for a timeout.

use anyhow::Result;

use super::accounts::{self, MANY, alone, monitored};
use crate::runner::{AtMost, Experiment, Table};

pub fn elapsed(experiment: &Experiment) -> Result<()> {
    accounts::build(experiment, "plain", &[])?;
    for (name, value) in [("plain", "amount"), ("now", "now()"), ("elapsed", "elapsed()")] {
        let rule = |function| format!("on after {function}(amount) [{value} >= 0] {{ }} else fail \"wrong\"\n");
        experiment.write(&format!("{name}.prop"), rule("deposit") + &rule("withdraw"))?;
    }
    let time = |property| monitored(experiment, property, "auto", MANY, MANY);
    let mut table = Table::new("Time that reading the clock adds to a return", "ns");
    table.row("now()", || Ok(time("now.prop")? - time("plain.prop")?));
    table.row("elapsed()", || Ok(time("elapsed.prop")? - time("plain.prop")?));
    table.target("elapsed()", AtMost(30.0));
    experiment.measure(table)
}

pub fn timeout(experiment: &Experiment) -> Result<()> {
    const ACCOUNTS: u64 = 1_000_000;
    const CALLS: u64 = 5_000_000;
    const TIMEOUT: &str = r#"timeout 1000s fail "late""#;
    // In `cycle`, each event starts or stops a timer. In `crowd`, all instances wait, and events leave them where they
    // are.
    let cycle = |timeout| {
        format!("state idle {{ on deposit(account) -> busy }} state busy {{ on withdraw(account) -> idle {timeout} }}")
    };
    let crowd = |timeout| {
        format!(
            "state new {{ on deposit(account) -> open }}
             state open {{ on deposit(account) | withdraw(account) {{ }} {timeout} }}"
        )
    };
    for (name, states) in
        [("cycle", cycle("")), ("timed-cycle", cycle(TIMEOUT)), ("crowd", crowd("")), ("timed-crowd", crowd(TIMEOUT))]
    {
        experiment.write(&format!("{name}.prop"), format!("slice on account\n{states}"))?;
    }

    accounts::build(experiment, "plain", &[])?;
    let added = |property, calls, events| {
        Ok(monitored(experiment, property, "auto", calls, events)? - alone(experiment, calls)?)
    };
    let mut table = Table::new("Time added to an event that starts or stops a timer", "ns");
    table.row("monitor", || added("timed-cycle.prop", MANY, MANY));
    table.row("monitor, with no timeout", || added("cycle.prop", MANY, MANY));
    experiment.measure(table)?;

    accounts::build(experiment, "plain", &[&format!("-DCROWD={ACCOUNTS}")])?;
    let mut table = Table::new("Time added to an event, while a million instances wait for a timeout", "ns");
    table.row("monitor", || added("timed-crowd.prop", CALLS, ACCOUNTS + CALLS));
    table.row("monitor, with no timeout", || added("crowd.prop", CALLS, ACCOUNTS + CALLS));
    table.ratio("monitor", "monitor, with no timeout", Some(AtMost(1.5)));
    experiment.measure(table)?;

    // The program works for a long time between its few events, so this shows whatever the waiting itself takes from
    // it.
    accounts::build(experiment, "plain", &[&format!("-DCROWD={ACCOUNTS}"), "-DWORK=500000000"])?;
    let mut table = Table::new("Time of the program's own work, while a million instances wait for a timeout", "ms");
    table.row("monitor", || Ok(monitored(experiment, "timed-crowd.prop", "auto", 2, ACCOUNTS + 2)? / 1e6));
    table.row("Alone", || Ok(alone(experiment, 2)? / 1e6));
    table.ratio("monitor", "Alone", Some(AtMost(1.02)));
    experiment.measure(table)
}
