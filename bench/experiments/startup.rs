//! The time to the first stop in a large binary with DWARF, with a backtrace, against GDB's to the same breakpoint.

use anyhow::{Result, ensure};

use crate::runner::{AtMost, Experiment, Run, Table};

const COPIES: usize = 80;
const PROPERTY: &str =
    "state start { transition { event deposit(account, amount) { return amount == 2 } success hit } }
    state hit non-accepting";
/// A pure virtual method, which has an override in each copy of the unit.
const VIRTUAL_METHOD: &str = "on std::_Sp_counted_base::_M_dispose() { }";

/// Builds the program `large`, and returns its size in MiB.
pub fn build_large(experiment: &Experiment) -> Result<u64> {
    experiment.command("g++", &["-g", "-fno-weak", "-fno-rtti", "-c", &experiment.input("unit.cc")]).run()?;
    // The unit that matters comes last.
    let linker = experiment.command("gcc", &["-g", "-o", "large"]).args(&["unit.o"; COPIES]);
    linker.args(&[&experiment.input("accounts.c"), "-pthread", "-lstdc++"]).run()?;
    Ok(experiment.path("large").metadata()?.len() >> 20)
}

pub fn run(experiment: &Experiment) -> Result<()> {
    let mebibytes = build_large(experiment)?;
    experiment.write("first.prop", PROPERTY)?;
    let time = |command: Run| {
        let output = command.args(&["./large", "2"]).run()?;
        let has_argument = ["amount=2", "amount = 2"].iter().any(|spelling| output.text.contains(spelling));
        ensure!(has_argument && output.text.contains("#2"), "it did not stop: {}", output.text);
        Ok(output.seconds)
    };
    let gdb = ["-nx", "-batch", "-ex", "break deposit", "-ex", "run", "-ex", "backtrace", "--args"];
    let title = format!("Start-up and first backtrace in {mebibytes} MiB of C++");
    let mut table = Table::new(title, "s");
    table.row("monitor", || time(experiment.check("first.prop", &[]).status(66)));
    let also_virtual = ["-e", VIRTUAL_METHOD];
    table.row("monitor, also with a virtual method", || time(experiment.check("first.prop", &also_virtual).status(66)));
    table.peer("GDB", || time(experiment.command("gdb", &gdb)));
    table.ratio("monitor", "GDB", Some(AtMost(0.5)));
    experiment.measure(table)
}
