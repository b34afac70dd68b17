//! Runs programs and `monitor` side by side, as any user, and reads their two streams apart.

#![allow(dead_code, reason = "each test program uses a part")]

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigHandler, Signal, kill, killpg, signal};
use nix::unistd::{Pid, geteuid};
use serde_json::Value;
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(120);
pub const ENGINES: [&str; 2] = ["auto", "trap"];
pub const NOBODY: u32 = 65534;

/// Counts the calls of `tally`, whose argument must count them too.
pub const COUNTING: &str = "
    initialization { calls = 0 }
    state running { transition { event tally(n) { return n == calls } success { calls = calls + 1 } running failure bad } }
    state bad non-accepting";

/// Holds whatever `tally` has done before.
pub const STATELESS: &str = "
    state running {
      transition { event tally(n) { return n >= 0 } success running failure bad }
      transition { after event tally(n, ret as r) { return r == 7 * n + 1 } success running failure bad }
    }
    state bad non-accepting";

/// The folder of the compilers, debuggers and C libraries that are newer than the system's.
pub fn toolchains() -> PathBuf {
    std::env::var_os("TOOLCHAINS")
        .map_or(Path::new(env!("CARGO_MANIFEST_DIR")).join("target/toolchains"), PathBuf::from)
}

/// A folder that every user can use, with its own link to `monitor`.
pub struct Workshop {
    folder: TempDir,
    user: Option<u32>,
}

/// A process in a group of its own, which is killed with it.
pub struct Running {
    pub child: Child,
    output: Receiver<String>,
    errors: Receiver<String>,
}

#[derive(Debug)]
pub struct Ended {
    pub status: i32,
    pub output: String,
    pub errors: String,
}

impl Workshop {
    pub fn new() -> Workshop {
        let folder = TempDir::new().unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
        Workshop { folder, user: None }
    }

    /// Its programs run without privileges, even if the tests have them.
    pub fn unprivileged() -> Workshop {
        let workshop = Workshop { user: geteuid().is_root().then_some(NOBODY), ..Workshop::new() };
        // A copy that this process wrote could still be open in another test's child, and so refuse to run.
        workshop.shell(&format!("cp '{}' monitor", env!("CARGO_BIN_EXE_monitor")));
        workshop
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) -> &Self {
        fs::write(self.path(name), text).unwrap();
        self
    }

    pub fn shell(&self, script: &str) -> &Self {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).env("TOOLCHAINS", toolchains()).current_dir(self.folder.path());
        let done = shell.output().unwrap();
        assert!(done.status.success(), "{script}: {}", String::from_utf8_lossy(&done.stderr));
        self
    }

    /// Builds `fixtures/NAME.c` as `NAME`.
    pub fn build(&self, name: &str) -> &Self {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/agent/fixtures/{name}.c"));
        self.shell(&format!("gcc -g -O2 -pthread '{}' -o {name}", source.display()))
    }

    pub fn monitor_path(&self) -> String {
        if self.path("monitor").exists() { "./monitor" } else { env!("CARGO_BIN_EXE_monitor") }.to_owned()
    }

    pub fn start(&self, words: &[&str]) -> Running {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(self.folder.path()).process_group(0);
        // A shell has its background jobs ignore SIGINT, and the tests may be such a job.
        // SAFETY: this is a plain system call.
        unsafe { command.pre_exec(|| Ok(signal(Signal::SIGINT, SigHandler::SigDfl).map(drop)?)) };
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (output, errors) = (lines_of(child.stdout.take().unwrap()), lines_of(child.stderr.take().unwrap()));
        Running { child, output, errors }
    }

    /// Starts `monitor` with these arguments, which are split as a shell would, and a report.
    pub fn start_monitor(&self, arguments: &str) -> Running {
        let (path, words) = (self.monitor_path(), shlex::split(arguments).unwrap());
        self.start(
            &[&path, "--report", "report.json"].into_iter().chain(words.iter().map(String::as_str)).collect::<Vec<_>>(),
        )
    }

    pub fn monitor(&self, arguments: &str) -> Ended {
        self.start_monitor(arguments).finish()
    }

    /// Runs one of the subcommands, which take no report.
    pub fn subcommand(&self, arguments: &str) -> Ended {
        let words = [vec![self.monitor_path()], shlex::split(arguments).unwrap()].concat();
        self.start(&words.iter().map(String::as_str).collect::<Vec<_>>()).finish()
    }

    /// Returns once the probes are live.
    pub fn attach(&self, target: &Running, arguments: &str) -> Running {
        let monitor = self.start_monitor(&format!("{arguments} --pid {}", target.pid()));
        monitor.await_error("attached");
        monitor
    }

    pub fn report(&self) -> Value {
        serde_json::from_slice(&fs::read(self.path("report.json")).unwrap()).unwrap()
    }

    /// The verdict and the event count of the first property.
    pub fn verdict(&self) -> (String, u64) {
        let property = &self.report()["properties"][0];
        (property["verdict"].as_str().unwrap().to_owned(), property["events"].as_u64().unwrap())
    }
}

fn lines_of(stream: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = channel();
    let lines = BufReader::new(stream).split(b'\n').map_while(Result::ok);
    std::thread::spawn(move || {
        lines.map(|line| String::from_utf8_lossy(&line).into_owned()).try_for_each(|line| sender.send(line))
    });
    receiver
}

fn await_line(lines: &Receiver<String>, text: &str) -> String {
    let mut seen = Vec::new();
    loop {
        match lines.recv_timeout(PATIENCE) {
            Ok(line) if line.contains(text) => return line,
            Ok(line) => seen.push(line),
            Err(error) => panic!("no line with {text:?} ({error}); saw {seen:?}"),
        }
    }
}

/// All that is left, up to the moment when the last writer has gone.
fn rest_of(lines: &Receiver<String>) -> String {
    let next = || match lines.recv_timeout(PATIENCE) {
        Err(std::sync::mpsc::RecvTimeoutError::Timeout) => panic!("the process does not end"),
        line => line.ok(),
    };
    std::iter::from_fn(next).map(|line| line + "\n").collect()
}

impl Running {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn await_output(&self, text: &str) -> String {
        await_line(&self.output, text)
    }

    pub fn await_error(&self, text: &str) -> String {
        await_line(&self.errors, text)
    }

    pub fn send(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// Waits for the process alone, and leaves its input open.
    pub fn status(&mut self) -> i32 {
        let input = self.child.stdin.take();
        let status = self.child.wait().unwrap();
        self.child.stdin = input;
        status.code().unwrap_or_else(|| 128 + status.signal().unwrap())
    }

    /// Closes its input, and waits for it and for all that share its output.
    pub fn finish(mut self) -> Ended {
        self.child.stdin = None;
        let ended = Ended { output: rest_of(&self.output), errors: rest_of(&self.errors), status: self.status() };
        assert!(!ended.errors.contains("panicked"), "{ended:?}");
        ended
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Once it has been waited for, its number may be another's.
        if matches!(self.child.try_wait(), Ok(None)) {
            _ = killpg(self.pid(), Signal::SIGKILL);
            _ = self.child.wait();
        }
    }
}

impl Ended {
    #[track_caller]
    pub fn expect(&self, status: i32, messages: &[&str]) -> &Self {
        assert_eq!(self.status, status, "{self:#?}");
        messages
            .iter()
            .for_each(|message| assert!(self.errors.contains(message), "no {message:?} in\n{}", self.errors));
        self
    }
}

/// For states that the kernel announces in no other way.
pub fn until(what: &str, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "{what} did not happen");
        std::thread::yield_now();
    }
}

/// Says on the terminal, past the harness's capture, that a test cannot run here.
pub fn lacks_root(test: &str) -> bool {
    let lacks = !geteuid().is_root();
    if lacks {
        _ = writeln!(std::io::stderr(), "SKIPPED: {test} needs root");
    }
    lacks
}
