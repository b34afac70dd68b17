//! `accounts.c`, the workload of most experiments, and ways to run it.

use anyhow::{Result, ensure};

use crate::runner::{Experiment, Output, Run};

/// The number of calls with which to time a check that takes some nanoseconds.
pub const MANY: u64 = 20_000_000;
/// The number of calls with which to time a breakpoint of `monitor`'s.
pub const FEW: u64 = 30_000;
/// The number of calls with which to time a breakpoint of GDB's.
pub const VERY_FEW: u64 = 4_000;

/// Builds the workload as `program`, and puts `account.prop` next to it.
pub fn build(experiment: &Experiment, program: &str, flags: &[&str]) -> Result<()> {
    std::fs::copy(experiment.input("account.prop"), experiment.path("account.prop"))?;
    // GDB's fast tracepoints need the program's code within a jump of the low addresses that they use.
    // Vector code would put an instruction at an entry that uftrace cannot move.
    experiment.compile(
        program,
        "accounts.c",
        &[&["-no-pie", "-fcf-protection=none", "-fno-tree-vectorize"], flags].concat(),
    )
}

/// Runs a command whose last argument is to be the number of calls.
pub fn with_calls(command: Run, calls: u64) -> Result<Output> {
    command.args(&[calls.to_string()]).run()
}

/// The nanoseconds for a call in `./plain`, when nothing checks it.
pub fn alone(experiment: &Experiment, calls: u64) -> Result<f64> {
    with_calls(experiment.command("./plain", &[]), calls)?.figure("nanoseconds")
}

/// The nanoseconds for a call in `./plain` under `monitor`, whose event count must be `events`.
pub fn monitored(experiment: &Experiment, property: &str, engine: &str, calls: u64, events: u64) -> Result<f64> {
    let output = with_calls(experiment.check(property, &["--engine", engine, "./plain"]), calls)?;
    experiment.expect_events(events)?;
    output.figure("nanoseconds")
}

/// The nanoseconds for a call under `checker`, which prints its own event count. That must be `events`.
pub fn counted(checker: Run, calls: u64, events: u64) -> Result<f64> {
    time_if_all_seen(&with_calls(checker, calls)?, events)
}

pub fn time_if_all_seen(output: &Output, events: u64) -> Result<f64> {
    let seen = output.figure("checked")?;
    ensure!(seen == events as f64, "it saw {seen} of {events} events");
    output.figure("nanoseconds")
}

/// GDB with Python breakpoints, which check `account.prop` if they may read arguments, and else only count.
pub fn gdb_python(experiment: &Experiment, reads_arguments: bool) -> Run {
    let setting = format!("set $reads_arguments = {}", u8::from(reads_arguments));
    experiment.command(
        "gdb",
        &["-nx", "-batch", "-ex", &setting, "-x", &experiment.input("breakpoint.gdb"), "--args", "./plain"],
    )
}
