//! The time to the first stop in a large binary with DWARF, with a backtrace, against GDB's to the same breakpoint.

use anyhow::{Result, ensure};

use crate::harness::{AtMost, Lab, Run, Table};

const COPIES: usize = 80;
const PROPERTY: &str =
    "state start { transition { event deposit(account, amount) { return amount == 2 } success hit } }
    state hit non-accepting";

pub fn run(lab: &Lab) -> Result<()> {
    lab.command("g++", &["-g", "-fno-weak", "-fno-rtti", "-c", &lab.input("unit.cc")]).run()?;
    // The unit that matters comes last.
    let linker = lab.command("gcc", &["-g", "-o", "large"]).args(&["unit.o"; COPIES]);
    linker.args(&[&lab.input("accounts.c"), "-pthread", "-lstdc++"]).run()?;
    lab.write("first.prop", PROPERTY)?;
    let time = |command: Run| {
        let output = command.args(&["./large", "2"]).run()?;
        ensure!(output.text.contains("amount=2") && output.text.contains("#2"), "it did not stop: {}", output.text);
        Ok(output.seconds)
    };
    let gdb = ["-nx", "-batch", "-ex", "break deposit", "-ex", "run", "-ex", "backtrace", "--args"];
    let title = format!("Start-up and first backtrace in {} MiB of C++", lab.path("large").metadata()?.len() >> 20);
    let mut table = Table::new(title, "s");
    table.row("monitor", || time(lab.check("first.prop", &[]).status(66)));
    table.peer("GDB", || time(lab.command("gdb", &gdb)));
    table.ratio("monitor", "GDB", Some(AtMost(0.5)));
    lab.measure(table)
}
