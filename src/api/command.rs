//! Runs a program under the `monitor` executable.
//!
//! The tracer forks, takes over signals, and waits for any child of its process. None of that is safe beside the other
//! threads of a test program, so it runs in a child process, and its JSON report is read back.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};

use anyhow::{Context, Result, bail};

use super::property::PropertyOrigin;
use super::{Error, Property, Report, Verdict};
use crate::check::verdicts::rules::ENDED_EARLY;
use crate::lang::stock::CHOREOGRAPHY;
use crate::output::report::read_json;

/// The statuses with which `monitor`, like a shell, says that it cannot execute the program or cannot find it.
const CANNOT_EXECUTE: [i32; 2] = [126, 127];

/// Runs a program with properties checked inside it, as `monitor --prop P -- PROGRAM` does.
///
/// It starts the `monitor` executable as a child process, so any number of tests can use it at once. This package
/// builds that executable. Put it on `PATH`, or name it with [`Command::monitor`].
///
/// ```no_run
/// use propmon::{Command, Property};
///
/// let heap = Property::stock("heap")?;
/// let output = Command::new("sort").property(&heap).stdin("b\na\n").run()?;
/// output.report.assert_satisfied();
/// assert_eq!(output.stdout, b"a\nb\n");
/// assert_eq!(output.status, Some(0));
/// # Ok::<(), propmon::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Command {
    monitor: PathBuf,
    /// The program, and then its arguments.
    words: Vec<OsString>,
    properties: Vec<PropertyOrigin>,
    environment: Vec<(OsString, OsString)>,
    directory: Option<PathBuf>,
    stdin: Vec<u8>,
    keeps_going: bool,
    stack_depth: Option<u8>,
    checks_choreography: bool,
}

/// What [`Command::run`] has found, and what the program did.
#[derive(Clone)]
#[non_exhaustive]
pub struct Output {
    /// The verdicts and the violations. They come from `monitor` as JSON, so a string value that reads like `0x10` is
    /// taken for an address.
    pub report: Report,
    /// The program's exit status as a shell gives it, with 128 added to the number of a fatal signal. It is `None` if a
    /// property is violated or unchecked, since `monitor` then exits with a status of its own.
    pub status: Option<i32>,
    /// What the program wrote to its standard output.
    pub stdout: Vec<u8>,
    /// What the program wrote to its standard error, along with `monitor`'s messages and what the properties print.
    pub stderr: Vec<u8>,
}

impl fmt::Debug for Output {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Output")
            .field("report", &self.report)
            .field("status", &self.status)
            .field("stdout", &String::from_utf8_lossy(&self.stdout))
            .field("stderr", &String::from_utf8_lossy(&self.stderr))
            .finish()
    }
}

impl Command {
    /// A command to run `program`, which is looked for on `PATH` unless its name has a slash.
    pub fn new(program: impl AsRef<OsStr>) -> Command {
        Command {
            monitor: "monitor".into(),
            words: vec![program.as_ref().to_owned()],
            properties: Vec::new(),
            environment: Vec::new(),
            directory: None,
            stdin: Vec::new(),
            keeps_going: false,
            stack_depth: None,
            checks_choreography: false,
        }
    }

    /// Adds a property to check. Only a Go program can do without one: it then gets [`Command::choreography`].
    pub fn property(&mut self, property: &Property) -> &mut Command {
        self.properties.push(property.origin.clone());
        self
    }

    /// Also checks a Go program for goroutines that are blocked for ever, or that do what its source does not allow, as
    /// `--prop choreography` does.
    pub fn choreography(&mut self) -> &mut Command {
        self.checks_choreography = true;
        self
    }

    /// Adds an argument for the program.
    pub fn arg(&mut self, argument: impl AsRef<OsStr>) -> &mut Command {
        self.words.push(argument.as_ref().to_owned());
        self
    }

    /// Adds several arguments for the program.
    pub fn args(&mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Command {
        for argument in arguments {
            self.arg(argument);
        }
        self
    }

    /// Sets an environment variable for `monitor`, from which the program inherits it.
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Command {
        self.environment.push((name.as_ref().to_owned(), value.as_ref().to_owned()));
        self
    }

    /// Sets the program's working directory. A relative path to the program is taken from there too.
    pub fn current_dir(&mut self, directory: impl Into<PathBuf>) -> &mut Command {
        self.directory = Some(directory.into());
        self
    }

    /// Sets what the program reads from its standard input, which is otherwise empty.
    pub fn stdin(&mut self, input: impl Into<Vec<u8>>) -> &mut Command {
        self.stdin = input.into();
        self
    }

    /// Lets the program go on after a violation. By default, it is killed at the first one.
    pub fn keep_going(&mut self, keeps_going: bool) -> &mut Command {
        self.keeps_going = keeps_going;
        self
    }

    /// Sets how many calls the stack of each [`Move`](crate::Move) keeps, from 1 to 64, as `--stack-depth` does. The
    /// default is the property's own `stacks N`, or else 1.
    pub fn stack_depth(&mut self, calls: u8) -> &mut Command {
        self.stack_depth = Some(calls);
        self
    }

    /// Sets the path of the `monitor` executable, which is otherwise looked for on `PATH`.
    pub fn monitor(&mut self, path: impl Into<PathBuf>) -> &mut Command {
        self.monitor = path.into();
        self
    }

    /// Runs the program to its end.
    ///
    /// It is an error if `monitor` or the program cannot be started, or if `monitor` fails before it has found a
    /// violation. If the program lacks an event that a property needs, the report has the verdict `unchecked` and the
    /// reason.
    pub fn run(&self) -> Result<Output, Error> {
        let folder = tempfile::Builder::new().prefix("propmon").tempdir();
        let folder = folder.context("cannot make a temporary folder").map_err(Error::new)?;
        self.run_in(folder.path()).map_err(Error::new)
    }

    /// The path of the `monitor` executable as the caller means it. The child may get another working directory and
    /// another `PATH`, so neither is left to decide.
    fn locate_monitor(&self) -> std::io::Result<PathBuf> {
        if self.monitor.components().count() > 1 {
            return std::path::absolute(&self.monitor);
        }
        let folders = env::var_os("PATH").unwrap_or_default();
        let found = env::split_paths(&folders).map(|folder| folder.join(&self.monitor)).find(|path| path.is_file());
        found.map_or_else(|| Ok(self.monitor.clone()), std::path::absolute)
    }

    /// Runs the program, with the properties, the report and the three standard streams as files in `folder`. Pipes
    /// would keep this waiting for any background process that the program leaves behind.
    fn run_in(&self, folder: &Path) -> Result<Output> {
        let [report_path, stdin_path, stdout_path, stderr_path] =
            ["report.json", "stdin", "stdout", "stderr"].map(|name| folder.join(name));
        fs::write(&stdin_path, &self.stdin).context("cannot write the program's input")?;

        let mut command = process::Command::new(self.locate_monitor()?);
        if self.checks_choreography {
            command.args(["--prop", CHOREOGRAPHY]);
        }
        command.args(["--quiet", "--on-violation", if self.keeps_going { "continue" } else { "stop" }]);
        if let Some(depth) = self.stack_depth {
            command.arg(format!("--stack-depth={depth}"));
        }
        command.arg("--report").arg(&report_path);
        let property_folders = Vec::from_iter((0..self.properties.len()).map(|index| folder.join(format!("{index}/"))));
        for (origin, property_folder) in self.properties.iter().zip(&property_folders) {
            command.arg("--prop").arg(origin.write_to(property_folder).context("cannot write a property's file")?);
        }
        command.arg("--").args(&self.words).envs(self.environment.iter().cloned());
        if let Some(directory) = &self.directory {
            // The working directory is checked first. Otherwise, if it were missing, the error from spawning would read
            // as if the `monitor` executable were missing.
            fs::metadata(directory).with_context(|| format!("cannot run in {}", directory.display()))?;
            command.current_dir(directory);
        }
        command.stdin(Stdio::from(File::open(&stdin_path)?));
        command.stdout(File::create(&stdout_path)?).stderr(File::create(&stderr_path)?);
        let status = command.status().with_context(|| {
            let monitor = self.monitor.display();
            format!("cannot start `{monitor}`; put it on PATH, or give its path to `Command::monitor`")
        })?;

        // The paths of the temporary folders that hold the property files are cut out of `monitor`'s messages, so that
        // a location reads just `queue.prop:12`.
        let without_folders = |text: &[u8]| {
            let text = String::from_utf8_lossy(text).into_owned();
            property_folders.iter().fold(text, |text, folder| text.replace(&*folder.to_string_lossy(), ""))
        };
        let stderr = fs::read(&stderr_path)?;
        let json = without_folders(&fs::read(&report_path).unwrap_or_default());
        let Some(code) = status.code().filter(|_| !json.is_empty()) else {
            bail!("`monitor` ended without a report ({status})\n{}", without_folders(&stderr).trim_end());
        };
        let report = Report::new(read_json(&json).context("cannot read `monitor`'s report")?);
        let mut reasons = report.summaries().iter().flat_map(|summary| &summary.reasons);
        let has_failed = CANNOT_EXECUTE.contains(&code) || reasons.any(|reason| reason == ENDED_EARLY);
        let status = match report.verdict() {
            Verdict::Unchecked if has_failed => bail!("{}", without_folders(&stderr).trim_end()),
            Verdict::Unchecked | Verdict::Violated => None,
            Verdict::Satisfied | Verdict::Inconclusive => Some(code),
        };
        Ok(Output { report, status, stdout: fs::read(&stdout_path)?, stderr })
    }
}

impl PropertyOrigin {
    /// Returns the argument with which `--prop` loads this property: the name of a built-in one, or else the path of a
    /// file that this writes into `folder`, which it creates.
    fn write_to(&self, folder: &Path) -> std::io::Result<PathBuf> {
        match self {
            PropertyOrigin::Stock(name) => Ok(name.into()),
            PropertyOrigin::Text { file_name, text } => {
                fs::create_dir(folder)?;
                let path = folder.join(file_name);
                fs::write(&path, text)?;
                Ok(path)
            }
        }
    }
}
