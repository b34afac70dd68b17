//! The time that watching a system call adds to it, beside strace at its fastest.

use std::fs;

use anyhow::{Result, ensure};

use crate::runner::{AtMost, Experiment, Table};

const MANY: u64 = 500_000;
const FEW: u64 = 10_000;
const STRACE: &str = "strace --seccomp-bpf";

/// The name of each row, and its property. Each has one event for every call.
const RULES: [(&str, &str); 3] = [
    ("monitor, a number", "on syscall openat(arg 0 as folder : int) [folder == -1] { }"),
    ("monitor, the path", r#"on syscall openat(arg 1 as path : str) [not starts_with(path, "/etc/")] { }"#),
    ("monitor, the result", "on after syscall openat(arg 0 as folder : int, ret as fd) [folder == -1 and fd < 0] { }"),
];

pub fn run(experiment: &Experiment) -> Result<()> {
    // A static program makes no other call of `openat`.
    experiment.compile("calls", "system_calls.c", &["-static"])?;
    let alone = || experiment.command("./calls", &[&MANY.to_string()]).run()?.figure("nanoseconds");
    let mut table = Table::new("Time added to a watched call of openat", "ns");
    for (name, rule) in RULES {
        table.row(name, move || {
            experiment.write("rule.prop", rule)?;
            let output = experiment.check("rule.prop", &["./calls", &MANY.to_string()]).run()?;
            experiment.expect_events(MANY)?;
            Ok(output.figure("nanoseconds")? - alone()?)
        });
        table.ratio(name, STRACE, Some(AtMost(0.01)));
    }
    table.peer(STRACE, || {
        let strace = experiment.command("strace", &["-f", "--seccomp-bpf", "-e", "trace=openat", "-o", "log"]);
        let output = strace.args(&["./calls", &FEW.to_string()]).run()?;
        let seen = fs::read_to_string(experiment.path("log"))?.matches("openat(").count() as u64;
        ensure!(seen == FEW, "it saw {seen} of {FEW} calls");
        Ok(output.figure("nanoseconds")? - alone()?)
    });
    experiment.measure(table)
}
