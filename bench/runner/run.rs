//! One run of a command, with its time, its memory and what it printed.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, PipeReader, Read, Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub struct Run {
    command: Command,
    status: i32,
    cpu_time: bool,
}

pub struct Output {
    /// Standard output and standard error, in the order in which they were written.
    pub text: String,
    pub seconds: f64,
    /// The peak resident memory of the largest process.
    pub peak_bytes: u64,
}

/// A command that runs beside the benchmark, and is killed if the experiment ends early.
pub struct Conversation {
    child: Child,
    output: BufReader<PipeReader>,
}

impl Run {
    pub(super) fn new(program: impl AsRef<OsStr>, folder: &Path, cpu_time: bool) -> Run {
        let mut command = Command::new(program);
        // GDB would otherwise ask a server for debug information.
        command.current_dir(folder).env_remove("DEBUGINFOD_URLS");
        if cpu_time {
            command.env("CPU_TIME", "1");
        }
        Run { command, status: 0, cpu_time }
    }

    pub fn args(mut self, arguments: &[impl AsRef<OsStr>]) -> Run {
        self.command.args(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Run {
        self.command.env(name, value);
        self
    }

    /// Expects this exit status instead of 0.
    pub fn status(self, status: i32) -> Run {
        Run { status, ..self }
    }

    pub fn run(mut self) -> Result<Output> {
        // A pipe would need a reader, which competes for the processors.
        let mut file = tempfile::tempfile()?;
        self.command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file.try_clone()?);
        // A child starts with our own peak of memory, unless that is reset.
        std::fs::write("/proc/self/clear_refs", "5")?;
        let start = Instant::now();
        let (status, usage) = wait(self.spawn()?)?;
        let elapsed = start.elapsed().as_secs_f64();
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
        let text = String::from_utf8_lossy(&bytes).into_owned();
        let program = self.command.get_program().display();
        let last = text.trim_end().lines().last().unwrap_or("");
        ensure!(status.code() == Some(self.status), "{program} ended with {status}: {last}");
        let used = [usage.ru_utime, usage.ru_stime].map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6);
        let seconds = if self.cpu_time { used.iter().sum() } else { elapsed };
        Ok(Output { text, seconds, peak_bytes: usage.ru_maxrss as u64 * 1024 })
    }

    pub fn start(mut self) -> Result<Conversation> {
        let (output, writer) = io::pipe()?;
        self.command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer);
        Ok(Conversation { child: self.spawn()?, output: BufReader::new(output) })
    }

    fn spawn(&mut self) -> Result<Child> {
        self.command.spawn().with_context(|| format!("cannot start {}", self.command.get_program().display()))
    }
}

/// Waits for `child`, and returns its status and the resources that it used, which only `wait4` gives for one child.
fn wait(child: Child) -> io::Result<(ExitStatus, libc::rusage)> {
    let mut status = 0;
    // SAFETY: zeros are a valid `rusage`, and both pointers are to locals.
    let (result, usage) = unsafe {
        let mut usage = std::mem::zeroed();
        (libc::wait4(child.id() as i32, &mut status, 0, &mut usage), usage)
    };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok((ExitStatus::from_raw(status), usage)) }
}

impl Output {
    /// The number behind a label, as in `nanoseconds: 1.5`.
    pub fn figure(&self, label: &str) -> Result<f64> {
        let word = self.text.split_once(&format!("{label}: ")).and_then(|(_, rest)| rest.split_whitespace().next());
        let last = self.text.trim_end().lines().last().unwrap_or("");
        Ok(word.with_context(|| format!("it printed no `{label}`, and ended with: {last}"))?.parse()?)
    }
}

impl Conversation {
    pub fn pid(&self) -> String {
        self.child.id().to_string()
    }

    /// Reads up to a line that has this text, and returns what follows the text.
    pub fn expect(&mut self, text: &str) -> Result<String> {
        let mut seen = String::new();
        loop {
            ensure!(self.output.read_line(&mut seen)? > 0, "it ended without `{text}`: {seen}");
            if let Some((_, rest)) = seen.split_once(text) {
                return Ok(rest.trim().to_owned());
            }
        }
    }

    /// Sends an empty line, and returns the number behind the label in the answer.
    pub fn ask(&mut self, label: &str) -> Result<f64> {
        self.child.stdin.as_ref().context("its input is closed")?.write_all(b"\n")?;
        Ok(self.expect(&format!("{label}: "))?.parse()?)
    }

    /// Does what Ctrl-C does, and waits for a clean end.
    pub fn interrupt(mut self) -> Result<()> {
        kill(Pid::from_raw(self.child.id() as i32), Signal::SIGINT)?;
        let rest = io::read_to_string(&mut self.output)?;
        ensure!(self.child.wait()?.success(), "it failed: {rest}");
        Ok(())
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
