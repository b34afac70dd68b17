//! Starts a process, and talks to it through pipes or a terminal.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};

use nix::pty::{Winsize, openpty};
use nix::sys::signal::{SigHandler, Signal, kill, killpg, signal};
use nix::unistd::{Pid, setsid};

use crate::Ended;
use crate::stream::Stream;

/// A process in a process group of its own. Dropping this kills the group.
pub struct Running {
    child: Child,
    input: Option<File>,
    output: Stream,
    errors: Stream,
}

impl Running {
    /// Starts `command` with a pipe for each of its three streams.
    pub fn start(command: &mut Command) -> Running {
        let mut child =
            spawn(command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()));
        Running {
            input: Some(OwnedFd::from(child.stdin.take().unwrap()).into()),
            output: Stream::new(child.stdout.take().unwrap()),
            errors: Stream::new(child.stderr.take().unwrap()),
            child,
        }
    }

    /// Starts `command` with one pipe for standard output and standard error, which keeps the order of what they say.
    /// The process has no controlling terminal, so a debugger cannot take the one at which the tests run.
    pub fn start_merged(command: &mut Command) -> Running {
        let (stdin, input) = io::pipe().unwrap();
        let (output, stdout) = io::pipe().unwrap();
        command.stdin(stdin).stderr(stdout.try_clone().unwrap()).stdout(stdout);
        Running::start_session(command, input.into(), output.into())
    }

    /// Starts `command` at a new pseudo-terminal, which becomes its controlling terminal.
    pub fn start_at_terminal(command: &mut Command, rows: u16, columns: u16) -> Running {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        // Copies of the descriptors are close-on-exec, so unlike the originals they do not leak into other programs.
        let copy = |end: &OwnedFd| end.try_clone().unwrap();
        let (master, slave) = openpty(&size, None).map(|ends| (copy(&ends.master), copy(&ends.slave))).unwrap();
        command.env("TERM", "xterm").stdin(copy(&slave)).stdout(copy(&slave)).stderr(slave);
        Running::start_session(command, copy(&master), master)
    }

    /// Starts `command` as the leader of a new session. `input` and `output` are the test's ends of its streams.
    fn start_session(command: &mut Command, input: OwnedFd, output: OwnedFd) -> Running {
        // SAFETY: these are plain system calls. The last two fail harmlessly where they do not apply.
        unsafe {
            command.pre_exec(|| {
                setsid()?;
                libc::ioctl(0, libc::TIOCSCTTY, 0);
                libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
                Ok(())
            })
        };
        let child = spawn(command);
        // The output could never end while `command` held the process's ends of the streams.
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let output = Stream::new(File::from(output));
        Running { child, input: Some(input.into()), output, errors: Stream::new(io::empty()) }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// Writes `text` to the process's input, which fails if the process has died.
    pub fn try_send(&mut self, text: &str) -> io::Result<()> {
        self.input.as_ref().unwrap().write_all(text.as_bytes())
    }

    #[track_caller]
    pub fn send(&mut self, text: &str) -> &mut Running {
        self.try_send(text).unwrap();
        self
    }

    #[track_caller]
    pub fn send_line(&mut self, line: &str) -> &mut Running {
        self.send(&format!("{line}\n"))
    }

    /// Reads the output past the next `text`, and returns what came before it.
    #[track_caller]
    pub fn until(&mut self, text: &str) -> String {
        self.output.until(text)
    }

    /// Reads the output past the next `text`.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Running {
        self.until(text);
        self
    }

    /// Reads the output past the next line that has `text`, and returns that line.
    #[track_caller]
    pub fn await_output(&mut self, text: &str) -> String {
        self.output.line_with(text)
    }

    /// Reads standard error past the next line that has `text`, and returns that line.
    #[track_caller]
    pub fn await_error(&mut self, text: &str) -> String {
        self.errors.line_with(text)
    }

    /// All the output that has been read so far.
    pub fn transcript(&self) -> &[u8] {
        &self.output.transcript
    }

    /// Waits for the process, but not for its children, and returns its status as [`Ended::status`] has it.
    pub fn status(&mut self) -> i32 {
        let status = self.child.wait().unwrap();
        status.code().unwrap_or_else(|| -status.signal().unwrap())
    }

    /// Waits for the process, and for all others that share its output. The result has all that they have printed.
    #[track_caller]
    pub fn wait(mut self) -> Ended {
        self.output.read_to_end();
        self.errors.read_to_end();
        let ended = Ended { status: self.status(), output: self.output.text(), errors: self.errors.text() };
        assert!(!ended.errors.contains("panicked"), "{ended:?}");
        ended
    }

    /// Closes the process's input, and then waits. The result has only what the test has not yet read past.
    #[track_caller]
    pub fn finish(mut self) -> Ended {
        self.input = None;
        self.output.forget_matched();
        self.errors.forget_matched();
        self.wait()
    }
}

fn spawn(command: &mut Command) -> Child {
    // A shell has its background jobs ignore SIGINT, and the tests may be such a job.
    // SAFETY: this is a plain system call.
    unsafe { command.pre_exec(|| Ok(signal(Signal::SIGINT, SigHandler::SigDfl).map(drop)?)) };
    command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"))
}

impl Drop for Running {
    fn drop(&mut self) {
        // Once the process has been waited for, its id may belong to another.
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = killpg(self.pid(), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}
