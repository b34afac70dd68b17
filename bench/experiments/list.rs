//! `monitor list` on a large binary with DWARF, with and without a pattern, against GDB's `info functions`.

use anyhow::{Result, ensure};

use super::startup::build_large;
use crate::runner::{AtMost, Experiment, Run, Table};

pub fn run(experiment: &Experiment) -> Result<()> {
    let mebibytes = build_large(experiment)?;
    let time = |command: Run| {
        let output = command.run()?;
        ensure!(output.text.contains("deposit("), "it did not list `deposit`");
        Ok(output.seconds)
    };
    let gdb = |command| experiment.command("gdb", &["-nx", "-batch", "-ex", command, "large"]);
    let mut table = Table::new(format!("Listing the functions in {mebibytes} MiB of C++"), "s").rounds(3);
    table.row("monitor list", || time(experiment.monitor(&["list", "large"])));
    table.row("monitor list '*deposit*'", || time(experiment.monitor(&["list", "large", "*deposit*"])));
    table.peer("GDB, info functions", || time(gdb("info functions")));
    table.peer("GDB, info functions deposit", || time(gdb("info functions deposit")));
    table.ratio("monitor list", "GDB, info functions", Some(AtMost(1.0)));
    table.ratio("monitor list '*deposit*'", "monitor list", Some(AtMost(1.0)));
    table.ratio("monitor list '*deposit*'", "GDB, info functions deposit", None);
    experiment.measure(table)
}
