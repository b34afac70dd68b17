//! How the cost of an event depends on the shape of the property and of the work.

use anyhow::{Result, ensure};

use super::accounts::{self, MANY, alone, counted, monitored, with_calls};
use crate::runner::{AtLeast, AtMost, Experiment, Table};

pub fn threads(experiment: &Experiment) -> Result<()> {
    accounts::build(experiment, "plain", &[])?;
    let added = |threads: u32, clock: &str| {
        let arguments = [MANY.to_string(), threads.to_string()];
        let checked = experiment.check("account.prop", &["./plain"]).args(&arguments).run()?.figure(clock)?;
        experiment.expect_events(MANY)?;
        Ok(checked - experiment.command("./plain", &[]).args(&arguments).run()?.figure(clock)?)
    };
    let mut table = Table::new("Time added to an event, when threads have objects of their own", "ns");
    table.row("monitor, 1 thread", || added(1, "nanoseconds"));
    table.row("monitor, 2 threads", || added(2, "nanoseconds"));
    // With more threads than processors, the elapsed time would mostly be that of the others.
    table.row("monitor, 1 thread (processor time)", || added(1, "processor"));
    table.row("monitor, 16 threads (processor time)", || added(16, "processor"));
    table.ratio("monitor, 2 threads", "monitor, 1 thread", Some(AtMost(1.5)));
    table.ratio("monitor, 16 threads (processor time)", "monitor, 1 thread (processor time)", Some(AtMost(1.5)));
    experiment.measure(table)
}

pub fn returns(experiment: &Experiment) -> Result<()> {
    const BOTH: &str = "slice on account
        initialization { balance = 0 }
        state open {
          transition { event deposit(account) success busy }
          transition { event withdraw(account, amount) { return amount <= balance } success busy failure overdrawn }
        }
        state busy {
          transition { after event deposit(account, amount) success { balance += amount } open }
          transition { after event withdraw(account, amount) success { balance -= amount } open }
        }
        state overdrawn non-accepting";
    accounts::build(experiment, "plain", &[])?;
    experiment.write("after.prop", include_str!("../inputs/account.prop").replace("event ", "after event "))?;
    experiment.write("both.prop", BOTH)?;
    let added =
        |property, events| Ok(monitored(experiment, property, "auto", MANY, events)? - alone(experiment, MANY)?);
    let mut table = Table::new("Time added to a call, by which of its ends are events", "ns");
    table.row("monitor, the call", || added("account.prop", MANY));
    table.row("monitor, the return", || added("after.prop", MANY));
    table.row("monitor, both", || added("both.prop", 2 * MANY));
    accounts::build(experiment, "inlined", &["-DINLINED"])?;
    table.row("monitor, the return of an inlined call", || {
        let checked = with_calls(experiment.check("after.prop", &["./inlined"]), MANY)?.figure("nanoseconds")?;
        experiment.expect_events(MANY)?;
        Ok(checked - with_calls(experiment.command("./inlined", &[]), MANY)?.figure("nanoseconds")?)
    });
    table.ratio("monitor, both", "monitor, the call", Some(AtMost(2.5)));
    experiment.measure(table)
}

/// `account.prop`, which is in the long form, against the same rule in two short ones.
pub fn short(experiment: &Experiment) -> Result<()> {
    const RULES: &str = r#"slice on account
        initialization { balance = 0 }
        on deposit(account, amount) { balance += amount }
        on withdraw(account, amount) [amount <= balance] { balance -= amount } else fail "{account} is overdrawn""#;
    const NAMED: &str = "event credit(to, sum) = depos*(account as to, amount as sum) | optional refund(to, sum)";
    accounts::build(experiment, "plain", &[])?;
    experiment.write("short.prop", RULES)?;
    experiment.write("named.prop", format!("{NAMED}\n{}", RULES.replace("on deposit", "on credit")))?;
    let added = |property| Ok(monitored(experiment, property, "auto", MANY, MANY)? - alone(experiment, MANY)?);
    let mut table = Table::new("Time added to an event, by how its rule is written", "ns");
    table.row("monitor, the long form", || added("account.prop"));
    for (name, property) in [("monitor, short rules", "short.prop"), ("monitor, a named wildcard", "named.prop")] {
        table.row(name, move || added(property));
        table.ratio(name, "monitor, the long form", Some(AtMost(1.05)));
    }
    experiment.measure(table)
}

pub fn idle(experiment: &Experiment) -> Result<()> {
    const CALLS: u64 = 500_000_000;
    const WAITS: &str = "transition { event deposit(amount) success waiting }
        transition { event withdraw(amount) success waiting }";
    accounts::build(experiment, "plain", &[])?;
    let waiting = "state waiting { transition { event finished() success awake } }";
    experiment.write("never.prop", format!("{waiting} state awake {{ {WAITS} }}"))?;
    experiment.write("once.prop", format!("state awake {{ {WAITS} }} {waiting}"))?;
    let added =
        |property, events| Ok(monitored(experiment, property, "auto", CALLS, events)? - alone(experiment, CALLS)?);
    let mut table = Table::new("Time added to an event that nothing waits for", "ns").rounds(3);
    for (name, property, events) in [("monitor, not yet", "never.prop", 1), ("monitor, no longer", "once.prop", 2)] {
        table.row(name, move || added(property, events));
        table.target(name, AtMost(1.0));
    }
    experiment.measure(table)
}

pub fn million(experiment: &Experiment) -> Result<()> {
    const ACCOUNTS: u64 = 1_000_000;
    const CALLS: u64 = 5_000_000;
    let crowd = &format!("-DCROWD={ACCOUNTS}");
    accounts::build(experiment, "plain", &[crowd])?;
    accounts::build(experiment, "locked", &[crowd, "-DBY_HAND"])?;
    accounts::build(experiment, "unlocked", &[crowd, "-DBY_HAND", "-DUNLOCKED"])?;
    let added = |time: f64| Ok(time - alone(experiment, CALLS)?);
    let by_hand = |program| added(counted(experiment.command(program, &[]), CALLS, ACCOUNTS + CALLS)?);
    let mut table = Table::new("Time added to an event, with a million live instances in random order", "ns");
    table.row("monitor", || added(monitored(experiment, "account.prop", "auto", CALLS, ACCOUNTS + CALLS)?));
    table.peer("By hand, under a lock", || by_hand("./locked"));
    table.peer("By hand, with no lock", || by_hand("./unlocked"));
    table.ratio("monitor", "By hand, under a lock", Some(AtMost(2.0)));
    table.ratio("monitor", "By hand, with no lock", None);
    experiment.measure(table)
}

pub fn print(experiment: &Experiment) -> Result<()> {
    const LINES: u64 = 2_000_000;
    const PROPERTY: &str = r#"slice on account
        initialization { balance = 0 }
        state open {
          transition {
            event deposit(account, amount)
            success { balance += amount; print("account %p has %d" % (account, balance)) } open
          }
        }"#;
    accounts::build(experiment, "plain", &[])?;
    experiment.write("print.prop", PROPERTY)?;
    let mut table = Table::new("`print` of two values into a file, over the whole run", "million lines/s");
    table.row("monitor", || {
        let output = with_calls(experiment.check("print.prop", &["./plain"]), 2 * LINES)?;
        let printed = output.text.matches(" has ").count() as u64;
        ensure!(printed == LINES, "it printed {printed} of {LINES} lines");
        Ok(LINES as f64 / output.seconds / 1e6)
    });
    table.target("monitor", AtLeast(2.0));
    experiment.measure(table)
}
