//! From arguments to calls, and from their results to an exit status.
//!
//! `arguments` defines the command line, and `run` is a launch or an attach. Most subcommands have a file of their own.
//! `properties` loads what a command checks, and `outputs` and `reports` guard and write the files that a command makes.

mod arguments;
mod choreo;
mod compare;
mod drawing;
mod lint;
mod list;
mod manual;
mod notation;
mod outputs;
mod properties;
mod reports;
mod run;
mod text;
mod verify;

use std::io::{self, Write};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, Parser};

use self::arguments::{Arguments, Checks, Command};
use self::outputs::{forgiving_reader, spare};
use self::reports::ReportFiles;
use crate::base::input;
use crate::base::report::Verdict;
use crate::check::ensure_distinct_names;
use crate::check::replay::{self, ReplayOptions};
use crate::check::trace::Notation;
use crate::check::trace::recording;
use crate::lang::stock;
use crate::live::gdb;
use crate::output::report::{self, Progress, Terminal};
use crate::target::process::{CannotExecute, Pid};

/// The exit status of a run in which a property was violated.
const VIOLATED: i32 = 66;
/// The exit status of a run in which `monitor` could not do its job.
const FAILED: i32 = 125;
/// The exit status of a subcommand that has found something wrong in its input.
const FINDING: i32 = 1;
/// The exit status of a subcommand that has failed, or has reached no verdict.
const ERROR: i32 = 2;

/// The clap definition of `monitor`'s command line, from which the shell completions and the man pages are generated.
pub fn definition() -> clap::Command {
    Arguments::command()
}

/// Runs the `monitor` command, and returns its exit status.
pub fn main() -> i32 {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => {
            _ = error.print();
            let is_subcommand = std::env::args_os()
                .nth(1)
                .is_some_and(|first| first.to_str().is_some_and(<Command as clap::Subcommand>::has_subcommand));
            return if !error.use_stderr() {
                0
            } else if is_subcommand {
                ERROR
            } else {
                FAILED
            };
        }
    };
    if arguments.run.checks.quiet || matches!(&arguments.command, Some(Command::Replay { checks, .. }) if checks.quiet)
    {
        report::be_quiet();
    }
    match arguments.command {
        None => or_status(run::check(arguments.run), FAILED),
        Some(Command::Replay { checks, notation, trace }) => {
            or_status(check_trace(&checks, notation.into(), &trace), ERROR)
        }
        Some(Command::List(list)) => or_status(list.run(), ERROR),
        Some(Command::Lint(lint)) => or_status(lint.run(), ERROR),
        Some(Command::Compare(compare)) => or_status(compare.run(), ERROR),
        Some(Command::Graph(graph)) => or_status(graph.run(), ERROR),
        Some(Command::Choreo(choreo)) => or_status(choreo.run(), ERROR),
        Some(Command::Compose(compose)) => or_status(compose.run(), ERROR),
        Some(Command::Verify(verify)) => or_status(verify.run(), ERROR),
        Some(Command::Completions { shell }) => or_status(manual::completions(shell), ERROR),
        Some(Command::Gdbinit) => or_status(write_stdout(gdb::HOOK.as_bytes()).map(|()| 0), ERROR),
        Some(Command::Man { output }) => or_status(manual::pages(output.as_deref()), ERROR),
        Some(Command::Stock { name }) => or_status(show_stock(name.as_deref()), ERROR),
    }
}

/// Returns the exit status in `outcome`. If that is an error, this prints it and returns `status`, or the shell's 126
/// or 127 if the monitored program could not be executed.
fn or_status(outcome: Result<i32>, status: i32) -> i32 {
    outcome.unwrap_or_else(|error| {
        report::show_error(&error);
        error.downcast_ref().map_or(status, CannotExecute::exit_status)
    })
}

fn summaries(listed: impl Iterator<Item = stock::Stock>) -> String {
    listed.map(|stock| format!("  {:<18}{}\n", stock.name, stock.summary)).collect()
}

fn stock_list() -> String {
    format!("{}\nLists of events to include:\n{}", summaries(stock::all()), summaries(stock::lists()))
}

fn ask_for_property() -> String {
    format!(
        "give a rule with -e, or with --prop a property file or one of the stock properties:\n{}",
        summaries(stock::all()).trim_end()
    )
}

fn show_stock(name: Option<&str>) -> Result<i32> {
    let text = match name {
        None => stock_list(),
        Some(name) => stock::find_includable(name)
            .with_context(|| format!("there is no stock property `{name}`; these exist:\n{}", stock_list().trim_end()))?
            .text
            .into(),
    };
    write_stdout(text.as_bytes()).map(|()| 0)
}

fn write_stdout(bytes: &[u8]) -> Result<()> {
    forgiving_reader(io::stdout().write_all(bytes)).context("cannot write to standard output")
}

fn check_trace(checks: &Checks, notation: Notation, trace: &Path) -> Result<i32> {
    let mut properties = properties::load(&checks.properties, &checks.texts)?;
    // A replay has no program, so `%p` is our own pid, which keeps the reports of parallel replays apart.
    let paths = checks.report_paths(Pid::this().as_raw());
    spare(properties::paths(&checks.properties, &properties).chain([trace]), &paths.each_ref())?;
    let name = input::name(trace);
    let input = input::open(trace).with_context(|| format!("cannot read the trace {name}"))?;
    let mut input: Box<dyn io::Read> = Box::new(Progress::new(input));
    if !checks.has_properties() {
        let (recorded, whole) = recording::recorded_properties(input, &name)?;
        ensure!(!recorded.is_empty(), ask_for_property());
        ensure_distinct_names(&recorded)?;
        (properties, input) = (recorded, Box::new(whole));
    }
    let file = ReportFiles::create(&paths, &name, &properties)?;
    let options =
        ReplayOptions { memory_limit: checks.max_memory << 20, history: checks.history, sink: Rc::new(Terminal) };
    let report = replay::replay(properties, input, &name, notation, options)?;
    report::show_summary(&report);
    file.write(&report)?;
    Ok(if report.has(Verdict::Violated) {
        FINDING
    } else if report.has(Verdict::Unchecked) {
        ERROR
    } else {
        0
    })
}
