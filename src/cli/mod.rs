//! From arguments to calls, and from their results to an exit status.

mod arguments;
mod choreo;
mod compare;
mod drawing;
mod lint;
mod manual;
mod outputs;
mod verify;

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Parser;

use self::arguments::{Arguments, Checks, Command, Engine, Mode, Run};
use self::drawing::HtmlFile;
use self::outputs::spare;
use crate::agent::{self, GoOptions, OnViolation, Options, Recording, Subject};
use crate::gdb::{self, Endpoint};
use crate::go::choreography::Contract;
use crate::lang::ast::Property;
use crate::ledger::Ledger;
use crate::process::{self, CannotExecute, Front, Pid};
use crate::report::{self, Progress, Report, Verdict};
use crate::view::{Keyboard, Rescue};
use crate::{input, lang, probe, replay, stock};

const VIOLATED: i32 = 66;
const FAILED: i32 = 125;
/// The statuses of the subcommands.
const FINDING: i32 = 1;
const ERROR: i32 = 2;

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
        None => or_status(check(arguments.run), FAILED),
        Some(Command::Replay { checks, trace }) => or_status(check_trace(&checks, &trace), ERROR),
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

fn or_status(outcome: Result<i32>, status: i32) -> i32 {
    outcome.unwrap_or_else(|error| {
        report::show_error(&error);
        error.downcast_ref().map_or(status, CannotExecute::exit_status)
    })
}

fn stock_list() -> String {
    stock::all().map(|stock| format!("  {:<12}{}\n", stock.name, stock.summary)).collect()
}

fn ask_for_property() -> String {
    format!("give a property file with --prop, or one of the stock properties:\n{}", stock_list().trim_end())
}

fn show_stock(name: Option<&str>) -> Result<i32> {
    let text = match name {
        None => stock_list(),
        Some(name) => stock::find(name)
            .with_context(|| format!("there is no stock property `{name}`; these exist:\n{}", stock_list().trim_end()))?
            .text
            .into(),
    };
    write_stdout(text.as_bytes()).map(|()| 0)
}

/// A reader that has seen enough, such as `head`, is no error.
fn write_stdout(bytes: &[u8]) -> Result<()> {
    match io::stdout().write_all(bytes) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

fn load_properties(names: &[String]) -> Result<Vec<Property>> {
    let mut properties: Vec<Property> = Vec::new();
    for property in names.iter().map(|name| lang::load(name)).collect::<Result<Vec<_>>>()?.into_iter().flatten() {
        if let Some(first) = properties.iter().find(|known| known.name == property.name) {
            bail!(
                "{} and {} both have a property `{}`; rename one",
                first.source.name,
                property.source.name,
                property.name
            );
        }
        properties.push(property);
    }
    Ok(properties)
}

impl Checks {
    /// Files are made first, so that a bad path is refused before the work, and no earlier report survives a failure.
    fn create_report(&self, subject: &str, properties: &[Property]) -> Result<ReportFiles> {
        let create =
            |path: &Path| File::create(path).with_context(|| format!("cannot write the report {}", path.display()));
        let json = self.report.as_deref().map(create).transpose()?;
        Ok(ReportFiles { json, html: HtmlFile::create(self.html.as_deref(), subject, properties)? })
    }
}

struct ReportFiles {
    json: Option<File>,
    html: Option<HtmlFile>,
}

fn write_report(report: &Report, files: &ReportFiles) -> Result<()> {
    if let Some(mut output) = files.json.as_ref().map(BufWriter::new) {
        report.write_json(&mut output).and_then(|()| output.flush()).context("cannot write the report")?;
    }
    files.html.iter().try_for_each(|page| page.write(report))
}

fn check_trace(checks: &Checks, trace: &Path) -> Result<i32> {
    ensure!(!checks.properties.is_empty(), ask_for_property());
    let (properties, limit) = (load_properties(&checks.properties)?, checks.max_memory << 20);
    spare(checks.properties.iter().map(Path::new).chain([trace]), &[&checks.report, &checks.html])?;
    let name = input::name(trace);
    let input = input::open(trace).with_context(|| format!("cannot read the trace {name}"))?;
    let file = checks.create_report(&name, &properties)?;
    let report = replay::replay(properties, Progress::new(input), &name, limit)?;
    report::show_summary(&report);
    write_report(&report, &file)?;
    Ok(if report.has(Verdict::Violated) {
        FINDING
    } else if report.has(Verdict::Unchecked) {
        ERROR
    } else {
        0
    })
}

fn check(run: Run) -> Result<i32> {
    if run.listen.as_ref().is_some_and(input::is_stdin) {
        input::take_stdin()?;
    }
    let subject = match run.pid {
        Some(pid) => Subject::Attach(Pid::from_raw(pid)),
        None if run.program.is_empty() => bail!("name a program after `--`, or a running process with --pid"),
        None => Subject::Launch(run.program.clone()),
    };
    ensure!(
        run.record.is_none() || !run.checks.properties.is_empty(),
        "--record needs --prop: it holds the events of properties, and not those of a Go program's choreography"
    );
    let inputs = run
        .checks
        .properties
        .iter()
        .map(Path::new)
        .chain(run.choreography.as_deref())
        .chain(run.program.first().map(Path::new));
    spare(inputs, &[&run.checks.report, &run.checks.html, &run.record, &run.core])?;
    let rescue = run.view.then(Rescue::prepare).transpose()?;
    if let Some(path) = &run.core {
        process::core::draft(path).with_context(|| format!("cannot write the core file {}", path.display()))?;
    }
    let mut options = Options {
        subject,
        recording: None,
        on_violation: on_violation(&run)?,
        debug: run.debug,
        engine: match run.engine {
            Engine::Auto => probe::Engine::Auto,
            Engine::Trap => probe::Engine::Trap,
        },
        duration: run.duration,
        assume_fresh: run.assume_fresh,
        verbose: run.verbose,
        stats: run.stats,
        view: run.view.then_some(if run.pid.is_none() && io::stdin().is_terminal() {
            Keyboard::Program
        } else {
            Keyboard::View
        }),
        core: run.core.clone(),
        memory_limit: run.checks.max_memory << 20,
        go: run.checks.properties.is_empty().then(|| go_options(&run)).transpose()?,
    };
    let command = run.program.join(std::ffi::OsStr::new(" ")).to_string_lossy().into_owned();
    let (properties, subject) =
        (load_properties(&run.checks.properties)?, run.pid.map_or(command, |pid| format!("process {pid}")));
    let file = run.checks.create_report(&subject, &properties)?;
    if let Some(path) = &run.record {
        ensure!(path != Path::new("-"), "--record needs a file, because standard output is the program's");
        options.recording = Some(Recording::create(path)?);
    }
    process::split(|front| or_status(supervise(properties, options, &front, &file), FAILED))
        .inspect_err(|_| rescue.iter().for_each(Rescue::restore))
}

fn go_options(run: &Run) -> Result<GoOptions> {
    if let Some(folder) = &run.source {
        ensure!(folder.is_dir(), "--source {} is not a folder", folder.display());
    }
    let contract = run.choreography.as_deref().map(Contract::load).transpose()?;
    contract.iter().flat_map(|contract| &contract.warnings).for_each(report::note);
    let refusal = format!("only a Go program has a property of its own; {}", ask_for_property());
    Ok(GoOptions { source: run.source.clone(), contract: contract.map(Rc::new), refusal })
}

fn supervise(properties: Vec<Property>, options: Options, front: &Front, file: &ReportFiles) -> Result<i32> {
    let mut unstarted = Ledger::new(properties.iter().map(|property| property.name.clone()));
    let outcome = agent::run(properties, options, front).inspect_err(|error| {
        unstarted.qualify_all(Verdict::Unchecked, &format!("{error:#}"));
        _ = write_report(unstarted.report(), file);
    })?;
    if !outcome.has_failed {
        report::show_summary(&outcome.report);
    }
    let written = write_report(&outcome.report, file).map_err(|error| report::show_error(&error));
    Ok(if outcome.report.has(Verdict::Violated) {
        VIOLATED
    } else if outcome.report.has(Verdict::Unchecked) || written.is_err() {
        FAILED
    } else {
        outcome.status
    })
}

fn on_violation(run: &Run) -> Result<OnViolation> {
    let implied =
        run.gdb.as_ref().map(|_| (Mode::Gdb, "--gdb")).or(run.listen.as_ref().map(|_| (Mode::Serve, "--listen")));
    let is_interactive =
        || (io::stdin().is_terminal() || run.view) && io::stderr().is_terminal() && is_installed("gdb");
    let mode = match (run.on_violation, implied) {
        (Some(mode), Some((implied, option))) if mode != implied => {
            bail!("{option} has no use with this --on-violation")
        }
        (Some(Mode::Stop | Mode::Continue), _) if run.debug => {
            bail!("--debug needs a debugger: use --on-violation gdb or serve")
        }
        (Some(mode), _) | (None, Some((mode, _))) => mode,
        (None, None) if run.debug && !io::stdin().is_terminal() => Mode::Serve,
        (None, None) if run.debug || is_interactive() => Mode::Gdb,
        (None, None) => Mode::Stop,
    };
    Ok(match mode {
        Mode::Gdb => {
            let words = shlex::split(run.gdb.as_deref().unwrap_or("gdb"))
                .ok_or_else(|| anyhow!("--gdb has a quote that is not closed"))?;
            ensure!(
                !(run.view && run.debug && run.pid.is_some()),
                "GDB keeps the terminal while an attached program runs, which leaves none for --view; \
                 use --on-violation serve, and connect GDB from another terminal"
            );
            let program = words.first().context("--gdb is empty")?;
            ensure!(
                is_installed(program),
                "the debugger `{program}` is not installed; install it, or use --on-violation stop"
            );
            OnViolation::Debug(Endpoint::Gdb(words))
        }
        Mode::Serve => OnViolation::Debug(Endpoint::Serve(run.listen.clone())),
        Mode::Stop => OnViolation::Stop,
        Mode::Continue => OnViolation::Continue,
    })
}

fn is_installed(program: &str) -> bool {
    let is_executable =
        |path: &Path| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    if program.contains('/') {
        is_executable(program.as_ref())
    } else {
        std::env::split_paths(&search_path).any(|folder| is_executable(&folder.join(program)))
    }
}
