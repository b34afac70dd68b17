//! The time that each way of checking `account.prop` adds to an event.

use anyhow::{Result, ensure};

use super::accounts::{self, FEW, MANY, VERY_FEW, counted, gdb_python, monitored, time_if_all_seen, with_calls};
use crate::runner::{AtMost, Experiment, Output, Table};

/// The number of calls with which to time a check that takes some hundred nanoseconds.
const SOME: u64 = 1_000_000;

pub fn run(experiment: &Experiment) -> Result<()> {
    accounts::build(experiment, "plain", &[])?;
    accounts::build(experiment, "locked", &["-DBY_HAND"])?;
    accounts::build(experiment, "unlocked", &["-DBY_HAND", "-DUNLOCKED"])?;
    let added = |time: f64| Ok(time - accounts::alone(experiment, MANY)?);
    let mut table = Table::new("Time added to an event", "ns");
    table.row("monitor", || added(monitored(experiment, "account.prop", "auto", MANY, MANY)?));
    table.peer("By hand, with no lock", || added(counted(experiment.command("./unlocked", &[]), MANY, MANY)?));
    table.peer("By hand, under a lock", || added(counted(experiment.command("./locked", &[]), MANY, MANY)?));
    table.peer("GDB fast tracepoint", || added(fast_tracepoint(experiment)?));
    table.peer("uftrace", || added(uftrace(experiment)?));
    table.peer("Frida", || added(frida(experiment)?));
    table.peer("bpftrace", || added(bpftrace(experiment)?));
    table.row("monitor --engine trap", || added(monitored(experiment, "account.prop", "trap", FEW, FEW)?));
    table.peer("GDB Python breakpoint", || added(counted(gdb_python(experiment, true), VERY_FEW, VERY_FEW)?));
    table.ratio("monitor", "GDB fast tracepoint", Some(AtMost(0.5)));
    table.ratio("monitor --engine trap", "GDB Python breakpoint", Some(AtMost(1.0 / 15.0)));
    experiment.measure(table)
}

/// The nanoseconds for a call under GDB's fast tracepoints. GDB counts only the hits that it records, so a short run
/// that records them all first shows that it misses none.
fn fast_tracepoint(experiment: &Experiment) -> Result<f64> {
    let counting = trace(experiment, FEW, i32::MAX)?.text;
    ensure!(counting.contains(&format!("Collected {FEW} trace frames")), "it missed events in a counting run");
    trace(experiment, MANY, 0)?.figure("nanoseconds")
}

/// Runs under fast tracepoints that record each event whose amount is below `least`.
fn trace(experiment: &Experiment, calls: u64, least: i32) -> Result<Output> {
    let target = format!("target remote | gdbserver --wrapper env LD_PRELOAD=libinproctrace.so -- - ./plain {calls}");
    let least = format!("set $least = {least}");
    let gdb = experiment.command("gdb", &["-nx", "-batch", "-ex", "set sysroot /", "-ex", &least, "-ex", &target]);
    gdb.args(&["-x", &experiment.input("tracepoint.gdb"), "plain"]).run()
}

/// The nanoseconds for a call under uftrace, which checks nothing, but records each call with its arguments, and each
/// return.
fn uftrace(experiment: &Experiment) -> Result<f64> {
    let record = ["record", "--no-libcall", "--no-event", "-P", "deposit|withdraw", "-A", "deposit|withdraw@arg1,arg2"];
    let output = with_calls(experiment.command("uftrace", &record).args(&["./plain"]), SOME)?;
    let report = experiment.command("uftrace", &["report", "--no-pager", "-f", "call"]).run()?.text;
    let seen: u64 = report.split_whitespace().filter_map(|word| word.parse::<u64>().ok()).sum();
    ensure!(seen == SOME, "it saw {seen} of {SOME} events");
    output.figure("nanoseconds")
}

fn frida(experiment: &Experiment) -> Result<f64> {
    let python = std::env::var_os("FRIDA_PYTHON").unwrap_or("python3".into());
    counted(experiment.command(python, &[&experiment.input("account_frida.py"), "./plain"]), SOME, SOME)
}

fn bpftrace(experiment: &Experiment) -> Result<f64> {
    let command = format!("./plain {SOME}");
    time_if_all_seen(&experiment.command("bpftrace", &["-c", &command, &experiment.input("account.bt")]).run()?, SOME)
}
