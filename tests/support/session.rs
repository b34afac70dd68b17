//! Holds a conversation with `monitor` or GDB, through pipes or a terminal, as one transcript.

#![allow(dead_code, reason = "each test program uses a part")]

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, setsid};
use tempfile::TempDir;

pub const MONITOR: &str = env!("CARGO_BIN_EXE_monitor");
pub const VIOLATED: i32 = 66;
const PATIENCE: Duration = Duration::from_secs(120);

/// No withdrawal is above 100.
pub const LIMIT: &str = "state open accepting {
  transition { event withdraw(amount) { return amount <= 100 } success open failure overdrawn }
}
state overdrawn non-accepting";

/// A program, a property and an engine, in a directory of their own.
pub struct Case {
    directory: TempDir,
    pub engine: &'static str,
}

/// Runs a test on `fixtures/NAME.c` once for each engine.
pub fn for_each_engine(name: &str, flags: &str, property: &str, test: impl Fn(&Case)) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/debugger/fixtures/{name}.c"));
    let mut case = Case::build(&source, flags, property);
    for engine in ["auto", "trap"] {
        println!("with {flags} and --engine {engine}");
        case.engine = engine;
        test(&case);
    }
}

impl Case {
    pub fn build(source: &Path, flags: &str, property: &str) -> Case {
        let case = Case { directory: tempfile::tempdir().unwrap(), engine: "auto" };
        let mut compiler = Command::new("gcc");
        compiler
            .args(flags.split(' '))
            .args(["-g", "-pthread", "-fexceptions", "-o"])
            .arg(case.path("program"))
            .arg(source);
        assert!(compiler.status().unwrap().success());
        fs::write(case.path("rule.prop"), property).unwrap();
        case
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// A command that runs in the case's directory, and that none of the user's settings reach.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.directory).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("HOME", self.directory.path()).env("LC_ALL", "C.UTF-8");
        command
    }

    /// Starts `monitor` with these further arguments.
    pub fn start(&self, arguments: &[&str]) -> Running {
        let common = ["--prop", "rule.prop", "--report", "report.json", "--engine", self.engine];
        Running::start(self.command(MONITOR).args(common).args(arguments))
    }

    /// Runs one scenario of the program with no debugger.
    pub fn run(&self, scenario: &str) -> Ended {
        self.start(&["--", "./program", scenario]).end()
    }

    /// The command line of a GDB that runs these commands and quits. One that fails does not stop the others.
    pub fn gdb(commands: &[&str]) -> String {
        let options = commands.iter().flat_map(|command| ["-ex", command]);
        shlex::try_join(["gdb", "-nx", "-batch"].into_iter().chain(options)).unwrap()
    }

    /// Runs one scenario of the program, with these commands for GDB.
    pub fn debug(&self, scenario: &str, commands: &[&str]) -> Ended {
        self.start(&["--gdb", &Case::gdb(commands), "--", "./program", scenario]).end()
    }

    pub fn report(&self) -> serde_json::Value {
        serde_json::from_slice(&fs::read(self.path("report.json")).unwrap()).unwrap()
    }

    pub fn events(&self) -> u64 {
        self.report()["properties"][0]["events"].as_u64().unwrap()
    }
}

/// A process in a session of its own, whose stdout and stderr are read together. Dropping it kills it.
pub struct Running {
    child: Child,
    input: File,
    output: File,
    pub transcript: Vec<u8>,
    /// How much of the transcript has been matched.
    seen: usize,
}

impl Running {
    pub fn start(command: &mut Command) -> Running {
        let ((stdin, input), (output, stdout)) = (std::io::pipe().unwrap(), std::io::pipe().unwrap());
        Running::spawn(command, [stdin.into(), stdout.into()], [input.into(), output.into()])
    }

    pub fn start_at_terminal(command: &mut Command, rows: u16, columns: u16) -> Running {
        let size = nix::pty::Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        let terminal = nix::pty::openpty(&size, None).unwrap();
        // The copies, unlike the originals, are closed in the programs that other tests start.
        let twice = |end: OwnedFd| [end.try_clone().unwrap(), end.try_clone().unwrap()];
        Running::spawn(command.env("TERM", "xterm"), twice(terminal.slave), twice(terminal.master))
    }

    fn spawn(command: &mut Command, [stdin, stdout]: [OwnedFd; 2], [input, output]: [OwnedFd; 2]) -> Running {
        command.stdin(stdin).stderr(stdout.try_clone().unwrap()).stdout(stdout);
        // SAFETY: these are plain system calls. The last two fail harmlessly where they do not apply.
        unsafe {
            command.pre_exec(|| {
                setsid()?;
                // A shell has its background jobs ignore this signal, and the tests may be such a job.
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                libc::ioctl(0, libc::TIOCSCTTY, 0);
                libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
                Ok(())
            })
        };
        let child = command.spawn().unwrap();
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        Running { child, input: input.into(), output: output.into(), transcript: Vec::new(), seen: 0 }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub fn send(&mut self, text: &str) -> &mut Running {
        self.input.write_all(text.as_bytes()).unwrap();
        self
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.transcript).into()
    }

    /// Returns false at the end of the output.
    fn read(&mut self, deadline: Instant) -> bool {
        let left = deadline.saturating_duration_since(Instant::now());
        let ready = ppoll(&mut [PollFd::new(self.output.as_fd(), PollFlags::POLLIN)], Some(left.into()), None);
        assert!(ready != Ok(0) && !left.is_zero(), "timed out after:\n{}", self.text());
        let mut buffer = [0; 4096];
        let length = self.output.read(&mut buffer).unwrap_or(0);
        self.transcript.extend(&buffer[..length]);
        length > 0
    }

    /// Reads on to the next `text`, and returns what came before it.
    #[track_caller]
    pub fn until(&mut self, text: &str) -> String {
        let (start, deadline) = (self.seen, Instant::now() + PATIENCE);
        loop {
            if let Some(offset) = memchr::memmem::find(&self.transcript[start..], text.as_bytes()) {
                self.seen = start + offset + text.len();
                return String::from_utf8_lossy(&self.transcript[start..start + offset]).into();
            }
            assert!(self.read(deadline), "no `{text}` at the end of:\n{}", self.text());
        }
    }

    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Running {
        self.until(text);
        self
    }

    pub fn end(mut self) -> Ended {
        let deadline = Instant::now() + PATIENCE;
        while self.read(deadline) {}
        Ended { status: self.child.wait().unwrap().code(), text: self.text() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub struct Ended {
    pub status: Option<i32>,
    pub text: String,
}

impl Ended {
    /// Asserts that the output has these pieces, in this order.
    #[track_caller]
    pub fn shows(&self, pieces: &[&str]) -> &Ended {
        let mut rest = self.text.as_str();
        for piece in pieces {
            let Some((_, after)) = rest.split_once(piece) else { panic!("no `{piece}` in its place:\n{}", self.text) };
            rest = after;
        }
        self
    }

    #[track_caller]
    pub fn lacks(&self, piece: &str) -> &Ended {
        assert!(!self.text.contains(piece), "`{piece}` in:\n{}", self.text);
        self
    }

    #[track_caller]
    pub fn has_status(&self, status: i32) -> &Ended {
        assert_eq!(self.status, Some(status), "{}", self.text);
        self
    }
}
