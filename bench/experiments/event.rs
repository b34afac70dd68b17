//! The time that each way of checking `account.prop` adds to an event.

use anyhow::{Result, ensure};

use super::accounts::{self, FEW, MANY, VERY_FEW, counted, gdb_python, monitored, time_if_all_seen, with_calls};
use crate::harness::{AtMost, Lab, Output, Table};

/// Enough calls for a check of some hundred nanoseconds.
const SOME: u64 = 1_000_000;

pub fn run(lab: &Lab) -> Result<()> {
    accounts::build(lab, "plain", &[])?;
    accounts::build(lab, "locked", &["-DBY_HAND"])?;
    accounts::build(lab, "unlocked", &["-DBY_HAND", "-DUNLOCKED"])?;
    let added = |time: f64| Ok(time - accounts::alone(lab, MANY)?);
    let mut table = Table::new("Time added to an event", "ns");
    table.row("monitor", || added(monitored(lab, "account.prop", "auto", MANY, MANY)?));
    table.peer("By hand, with no lock", || added(counted(lab.command("./unlocked", &[]), MANY, MANY)?));
    table.peer("By hand, under a lock", || added(counted(lab.command("./locked", &[]), MANY, MANY)?));
    table.peer("GDB fast tracepoint", || added(fast_tracepoint(lab)?));
    table.peer("uftrace", || added(uftrace(lab)?));
    table.peer("Frida", || added(frida(lab)?));
    table.peer("bpftrace", || added(bpftrace(lab)?));
    table.row("monitor --engine trap", || added(monitored(lab, "account.prop", "trap", FEW, FEW)?));
    table.peer("GDB Python breakpoint", || added(counted(gdb_python(lab, true), VERY_FEW, VERY_FEW)?));
    table.ratio("monitor", "GDB fast tracepoint", Some(AtMost(0.5)));
    table.ratio("monitor --engine trap", "GDB Python breakpoint", Some(AtMost(1.0 / 15.0)));
    lab.measure(table)
}

/// GDB counts only the hits that it records, so a short run shows that it sees them all.
fn fast_tracepoint(lab: &Lab) -> Result<f64> {
    let counting = trace(lab, FEW, i32::MAX)?.text;
    ensure!(counting.contains(&format!("Collected {FEW} trace frames")), "it missed events in a counting run");
    trace(lab, MANY, 0)?.figure("nanoseconds")
}

/// Runs under fast tracepoints that record each event whose amount is below `least`.
fn trace(lab: &Lab, calls: u64, least: i32) -> Result<Output> {
    let target = format!("target remote | gdbserver --wrapper env LD_PRELOAD=libinproctrace.so -- - ./plain {calls}");
    let least = format!("set $least = {least}");
    let gdb = lab.command("gdb", &["-nx", "-batch", "-ex", "set sysroot /", "-ex", &least, "-ex", &target]);
    gdb.args(&["-x", &lab.input("tracepoint.gdb"), "plain"]).run()
}

/// It checks nothing, but records each call with its arguments, and each return.
fn uftrace(lab: &Lab) -> Result<f64> {
    let record = ["record", "--no-libcall", "--no-event", "-P", "deposit|withdraw", "-A", "deposit|withdraw@arg1,arg2"];
    let output = with_calls(lab.command("uftrace", &record).args(&["./plain"]), SOME)?;
    let report = lab.command("uftrace", &["report", "--no-pager", "-f", "call"]).run()?.text;
    let seen: u64 = report.split_whitespace().filter_map(|word| word.parse::<u64>().ok()).sum();
    ensure!(seen == SOME, "it saw {seen} of {SOME} events");
    output.figure("nanoseconds")
}

fn frida(lab: &Lab) -> Result<f64> {
    let python = std::env::var_os("FRIDA_PYTHON").unwrap_or("python3".into());
    counted(lab.command(python, &[&lab.input("account_frida.py"), "./plain"]), SOME, SOME)
}

fn bpftrace(lab: &Lab) -> Result<f64> {
    let command = format!("./plain {SOME}");
    time_if_all_seen(&lab.command("bpftrace", &["-c", &command, &lab.input("account.bt")]).run()?, SOME)
}
