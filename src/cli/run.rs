//! A launch or an attach: from its arguments to the options of a live run, and from the outcome to an exit status.

use std::ffi::OsStr;
use std::io::{self, IsTerminal};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::arguments::{Engine, Mode, Run};
use super::outputs::{is_stdout, needs_pid, spare, with_pid};
use super::reports::ReportFiles;
use super::{FAILED, VIOLATED, ask_for_property, or_status, properties};
use crate::base::input;
use crate::base::report::Verdict;
use crate::check::suppressions::Suppressions;
use crate::check::verdicts::Verdicts;
use crate::go::choreography::Contract;
use crate::lang::ir::Property;
use crate::lang::stock::CHOREOGRAPHY;
use crate::live::gdb::Endpoint;
use crate::live::{self, ChoreographyOptions, OnViolation, Options, Recording, RunFiles, Subject};
use crate::output::report;
use crate::output::view::{Keyboard, SavedTerminal};
use crate::target::probe;
use crate::target::process::{self, FrontProcess, Pid};

pub fn check(run: Run) -> Result<i32> {
    if run.listen.as_ref().is_some_and(input::is_stdin) {
        input::take_stdin()?;
    }
    let subject = match run.pid[..] {
        [] if run.program.is_empty() => bail!("name a program after `--`, or a running process with --pid"),
        [] => Subject::Launch(run.program.clone()),
        _ => Subject::Attach(run.pid.iter().copied().map(Pid::from_raw).collect()),
    };
    let files: Vec<String> = run.checks.properties.iter().filter(|name| *name != CHOREOGRAPHY).cloned().collect();
    ensure!(
        run.record.is_none() || !files.is_empty() || !run.checks.texts.is_empty(),
        "--record needs -e, or --prop with a file or a stock name: it does not hold the events of a Go program's choreography"
    );
    let outputs = [&run.checks.report, &run.checks.html, &run.checks.junit, &run.checks.sarif, &run.record, &run.core];
    ensure!(
        !outputs.into_iter().flatten().any(is_stdout),
        "a run needs a file in place of `-`, because standard output is the program's"
    );
    let rescue = run.view.then(SavedTerminal::prepare).transpose()?;
    let options = Options {
        subject,
        follows_children: run.children,
        recording: None,
        on_violation: on_violation(&run)?,
        debug: run.debug,
        engine: match run.engine {
            Engine::Auto => probe::ProbeEngine::Auto,
            Engine::Trap => probe::ProbeEngine::Trap,
        },
        duration: run.duration,
        max_pause: std::time::Duration::from_millis(run.max_pause.into()),
        assume_fresh: run.assume_fresh,
        verbose: run.verbose,
        stats: run.stats,
        view: run.view.then_some(if run.pid.is_empty() && io::stdin().is_terminal() {
            Keyboard::Program
        } else {
            Keyboard::View
        }),
        core: None,
        history: run.checks.history,
        stack_depth: run.stack_depth,
        suppressions: Suppressions::load(&run.suppressions)?,
        prints_suppressions: run.print_suppressions,
        memory_limit: run.checks.max_memory << 20,
        choreography: choreography_options(&run)?,
    };
    let properties = properties::load(&files, &run.checks.texts)?;
    if let Some(namesake) = properties.iter().find(|property| property.name == CHOREOGRAPHY) {
        ensure!(
            options.choreography.is_none(),
            "{} has a property `{CHOREOGRAPHY}`, which is also the name of the check for Go; rename the property",
            namesake.source.name
        );
    }
    // The files are created at once, unless their names have to wait for the pid of a launched program.
    let awaits_pid = run.pid.is_empty() && outputs.into_iter().flatten().any(|path| needs_pid(path));
    let outputs =
        if awaits_pid { None } else { Some(create_outputs(&run, &properties, run.pid.first().copied().unwrap_or(0))?) };
    let status = process::split(|front| or_status(supervise(&run, &properties, options, &front, outputs), FAILED));
    if let (Err(_), Some(rescue)) = (&status, rescue) {
        rescue.restore();
    }
    status
}

/// The files that a run writes.
struct Outputs {
    reports: ReportFiles,
    others: RunFiles,
}

/// Creates the files that `run` asks for, with `pid` in place of `%p`. Refuses any that would overwrite an input.
fn create_outputs(run: &Run, properties: &[Property], pid: i32) -> Result<Outputs> {
    let reports = run.checks.report_paths(pid);
    let record = run.record.as_deref().map(|path| with_pid(path, pid));
    let core = run.core.as_deref().map(|path| with_pid(path, pid));
    let files = properties::paths(&run.checks.properties, properties).filter(|&name| name != CHOREOGRAPHY);
    let inputs = files
        .chain(run.suppressions.iter().map(Path::new))
        .chain(run.choreography.as_deref())
        .chain(run.program.first().map(Path::new));
    spare(inputs, &Vec::from_iter(reports.iter().chain([&record, &core])))?;
    if let Some(path) = &core {
        process::core::draft(path).with_context(|| format!("cannot write the core file {}", path.display()))?;
    }
    let subject = match &run.pid[..] {
        [] => run.program.join(OsStr::new(" ")).to_string_lossy().into_owned(),
        [pid] => format!("process {pid}"),
        pids => format!("processes {}", Vec::from_iter(pids.iter().map(i32::to_string)).join(", ")),
    };
    Ok(Outputs {
        reports: ReportFiles::create(&reports, &subject, properties)?,
        others: RunFiles { recording: record.as_deref().map(Recording::create).transpose()?, core },
    })
}

/// The options of the built-in check of a Go program's goroutines, or `None` if the run does not use it. It is turned
/// on by `--prop choreography`, by `--choreography` or `--source`, or by giving no property at all.
fn choreography_options(run: &Run) -> Result<Option<ChoreographyOptions>> {
    let is_named = run.checks.properties.iter().any(|name| name == CHOREOGRAPHY);
    let refusal = if !run.checks.has_properties() {
        format!("only a Go program has a property of its own; {}", ask_for_property())
    } else if is_named {
        format!(
            "only a Go program has a choreography, so start that itself and not a wrapper; \
             for a property file of that name, write ./{CHOREOGRAPHY}"
        )
    } else if run.choreography.is_some() || run.source.is_some() {
        "--choreography and --source are only for a Go program".to_owned()
    } else {
        return Ok(None);
    };
    if let Some(folder) = &run.source {
        ensure!(folder.is_dir(), "--source {} is not a folder", folder.display());
    }
    let contract = run.choreography.as_deref().map(Contract::load).transpose()?;
    for warning in contract.iter().flat_map(|contract| &contract.warnings) {
        report::note(warning);
    }
    Ok(Some(ChoreographyOptions { source: run.source.clone(), contract: contract.map(Rc::new), refusal }))
}

/// Carries out the run in the tracer, and writes its reports. `outputs` is `None` if those are still to be created.
fn supervise(
    run: &Run,
    properties: &[Property],
    options: Options,
    front: &FrontProcess,
    mut outputs: Option<Outputs>,
) -> Result<i32> {
    let mut unstarted =
        Verdicts::new(properties.iter().map(|property| property.name.clone()), Rc::new(report::Terminal));
    let outcome = live::run(properties.to_vec(), options, front, |pid| {
        let created = match outputs.take() {
            Some(created) => created,
            None => create_outputs(run, properties, pid.as_raw())?,
        };
        Ok(outputs.insert(created).others.clone())
    });
    let write = |report| outputs.as_ref().map_or(Ok(()), |outputs| outputs.reports.write(report));
    if let Err(error) = &outcome {
        unstarted.qualify_all(Verdict::Unchecked, &format!("{error:#}"));
        _ = write(unstarted.report());
    }
    let outcome = outcome?;
    if !outcome.has_failed {
        report::show_summary(&outcome.report);
    }
    let written = write(&outcome.report).map_err(|error| report::show_error(&error));
    let status = if outcome.report.has(Verdict::Violated) {
        VIOLATED
    } else if outcome.report.has(Verdict::Unchecked) || written.is_err() {
        FAILED
    } else {
        outcome.status
    };
    if let Some(remainder) = outcome.remainder {
        front.finish(status);
        remainder.finish();
    }
    Ok(status)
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
        (Some(Mode::Stop | Mode::Abort | Mode::Continue), _) if run.debug => {
            bail!("--debug needs a debugger: use --on-violation gdb or serve")
        }
        (Some(mode), _) | (None, Some((mode, _))) => mode,
        (None, None) if run.debug && !io::stdin().is_terminal() => Mode::Serve,
        // Someone who samples a service for a set time does not expect to find it waiting in a debugger.
        (None, None) if !run.pid.is_empty() && run.duration.is_some() && !run.debug => Mode::Continue,
        (None, None) if run.debug || is_interactive() => Mode::Gdb,
        (None, None) => Mode::Stop,
    };
    Ok(match mode {
        Mode::Gdb => {
            let words = shlex::split(run.gdb.as_deref().unwrap_or("gdb"))
                .ok_or_else(|| anyhow!("--gdb has a quote that is not closed"))?;
            ensure!(
                !(run.view && run.debug && !run.pid.is_empty()),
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
        Mode::Abort => OnViolation::Abort(VIOLATED),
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
