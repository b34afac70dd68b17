//! `cargo bench`: the time that each way of checking `account.prop` adds to an event.

use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

const RUNS: usize = 5;
const MANY: u64 = 20_000_000;
const FEW: u64 = 50_000;
const VERY_FEW: u64 = 5_000;
const INPUTS: [(&str, &str); 4] = [
    ("workload.c", include_str!("workload.c")),
    ("account.prop", include_str!("account.prop")),
    ("breakpoint.gdb", include_str!("breakpoint.gdb")),
    ("tracepoint.gdb", include_str!("tracepoint.gdb")),
];

#[derive(Clone, Copy)]
enum Checker {
    Nothing,
    ByHand,
    Monitor { engine: &'static str },
    FastTracepoint,
    PythonBreakpoint,
}

const CHECKERS: [(&str, Checker, u64); 5] = [
    ("compiled in by hand", Checker::ByHand, MANY),
    ("monitor", Checker::Monitor { engine: "auto" }, MANY),
    ("GDB fast tracepoint (stateless)", Checker::FastTracepoint, MANY),
    ("monitor --engine trap", Checker::Monitor { engine: "trap" }, FEW),
    ("GDB Python breakpoint", Checker::PythonBreakpoint, VERY_FEW),
];

impl Checker {
    fn run(self, directory: &Path, events: u64) -> Result<String> {
        let events = &events.to_string();
        match self {
            Self::Nothing => run(directory, "./plain", &[events]),
            Self::ByHand => run(directory, "./by-hand", &[events]),
            Self::Monitor { engine } => run(
                directory,
                env!("CARGO_BIN_EXE_monitor"),
                &["--prop", "account.prop", "--engine", engine, "--report", "report.json", "--", "./plain", events],
            ),
            Self::FastTracepoint => trace(directory, events, 0),
            Self::PythonBreakpoint => {
                run(directory, "gdb", &["-nx", "-batch", "-x", "breakpoint.gdb", "--args", "./plain", events])
            }
        }
    }

    /// The nanoseconds for each event of one run, in which the checker must have seen them all.
    fn time(self, directory: &Path, events: u64) -> Result<f64> {
        let output = self.run(directory, events)?;
        let checked = match self {
            Self::Nothing => events,
            Self::Monitor { .. } => {
                let report = fs::read(directory.join("report.json")).context("it wrote no report")?;
                let report: serde_json::Value = serde_json::from_slice(&report)?;
                report["properties"][0]["events"].as_u64().context("the report has no event count")?
            }
            Self::FastTracepoint => {
                let counted = trace(directory, &FEW.to_string(), i32::MAX)?;
                ensure!(
                    counted.contains(&format!("Collected {FEW} trace frames")),
                    "it missed events in a counting run"
                );
                events
            }
            _ => figure(&output, "checked: ")?.parse()?,
        };
        ensure!(checked == events, "it saw {checked} of {events} events");
        Ok(figure(&output, "nanoseconds: ")?.parse()?)
    }

    fn median_time(self, directory: &Path, events: u64) -> Result<f64> {
        let mut times = (0..RUNS).map(|_| self.time(directory, events)).collect::<Result<Vec<_>>>()?;
        times.sort_by(f64::total_cmp);
        Ok(times[RUNS / 2])
    }
}

/// Runs under fast tracepoints that record each event whose amount is below `least`.
fn trace(directory: &Path, events: &str, least: i32) -> Result<String> {
    let target = format!("target remote | gdbserver --wrapper env LD_PRELOAD=libinproctrace.so -- - ./plain {events}");
    let least = format!("set $least = {least}");
    let setup = ["-nx", "-batch", "-ex", "set sysroot /", "-ex", &least, "-ex", &target];
    run(directory, "gdb", &[&setup[..], &["-x", "tracepoint.gdb", "plain"]].concat())
}

/// Both output streams, since gdbserver sends the program's stdout to stderr.
fn run(directory: &Path, program: &str, arguments: &[&str]) -> Result<String> {
    let output = Command::new(program).args(arguments).current_dir(directory).stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot start {program}"))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "{program} ended with {}: {}", output.status, text.lines().last().unwrap_or(""));
    Ok(text)
}

fn figure<'a>(output: &'a str, label: &str) -> Result<&'a str> {
    output.lines().find_map(|line| line.strip_prefix(label)).with_context(|| format!("it did not print `{label}`"))
}

fn main() -> Result<ExitCode> {
    // `cargo test --all-targets` also starts this program, with a monitor that is not optimised.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(ExitCode::SUCCESS);
    }
    let scratch = tempfile::tempdir()?;
    let directory = scratch.path();
    for (name, text) in INPUTS {
        fs::write(directory.join(name), text)?;
    }
    // GDB's fast tracepoints need the program's code within a jump of the low addresses that they use.
    for variant in [&["-o", "plain"][..], &["-o", "by-hand", "-DBY_HAND"]] {
        run(directory, "gcc", &[&["-O2", "-g", "-no-pie", "-fcf-protection=none", "workload.c"], variant].concat())?;
    }

    let alone = Checker::Nothing.median_time(directory, MANY)?;
    println!("Median of {RUNS} runs. Unchecked, an event takes {alone:.1} ns.\n");
    println!("{:<32} {:>10} {:>14}", "checker", "events", "added ns/event");
    let mut status = ExitCode::SUCCESS;
    for (name, checker, events) in CHECKERS {
        match checker.median_time(directory, events) {
            Ok(time) => println!("{name:<32} {events:>10} {:>14.1}", time - alone),
            Err(error) => {
                println!("{name:<32} could not run: {error:#}");
                if matches!(checker, Checker::Monitor { .. }) {
                    status = ExitCode::FAILURE;
                }
            }
        }
    }
    Ok(status)
}
