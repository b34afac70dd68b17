//! `accounts.c`, the workload of most experiments, and ways to run it.

use anyhow::{Result, ensure};

use crate::harness::{Lab, Output, Run};

/// Enough calls for a check of some nanoseconds, for a breakpoint of `monitor`'s, and for one of GDB's.
pub const MANY: u64 = 20_000_000;
pub const FEW: u64 = 30_000;
pub const VERY_FEW: u64 = 4_000;

/// Builds the workload under this name, and puts `account.prop` next to it.
pub fn build(lab: &Lab, program: &str, flags: &[&str]) -> Result<()> {
    std::fs::copy(lab.input("account.prop"), lab.path("account.prop"))?;
    // GDB's fast tracepoints need the program's code within a jump of the low addresses that they use.
    // Vector code would put an instruction at an entry that uftrace cannot move.
    lab.compile(program, "accounts.c", &[&["-no-pie", "-fcf-protection=none", "-fno-tree-vectorize"], flags].concat())
}

/// Runs a command whose last argument is to be the number of calls.
pub fn with_calls(command: Run, calls: u64) -> Result<Output> {
    command.args(&[calls.to_string()]).run()
}

/// The nanoseconds for a call in `./plain`, when nothing checks it.
pub fn alone(lab: &Lab, calls: u64) -> Result<f64> {
    with_calls(lab.command("./plain", &[]), calls)?.figure("nanoseconds")
}

/// The same under `monitor`, which must count so many events.
pub fn monitored(lab: &Lab, property: &str, engine: &str, calls: u64, events: u64) -> Result<f64> {
    let output = with_calls(lab.check(property, &["--engine", engine, "./plain"]), calls)?;
    lab.expect_events(events)?;
    output.figure("nanoseconds")
}

/// The same under a checker that prints its own count.
pub fn counted(checker: Run, calls: u64, events: u64) -> Result<f64> {
    time_if_all_seen(&with_calls(checker, calls)?, events)
}

pub fn time_if_all_seen(output: &Output, events: u64) -> Result<f64> {
    let seen = output.figure("checked")?;
    ensure!(seen == events as f64, "it saw {seen} of {events} events");
    output.figure("nanoseconds")
}

/// GDB with Python breakpoints, which check `account.prop` if they may read arguments, and else only count.
pub fn gdb_python(lab: &Lab, reads_arguments: bool) -> Run {
    let setting = format!("set $reads_arguments = {}", u8::from(reads_arguments));
    lab.command("gdb", &["-nx", "-batch", "-ex", &setting, "-x", &lab.input("breakpoint.gdb"), "--args", "./plain"])
}
