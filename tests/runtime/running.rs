//! A child process that cannot hang a test or outlive it.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

const PATIENCE: Duration = Duration::from_secs(180);

pub struct Outcome {
    /// As a shell reports it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub struct Stream {
    lines: Receiver<Vec<u8>>,
    seen: String,
    deadline: Instant,
}

impl Stream {
    fn new(pipe: impl Read + Send + 'static) -> Stream {
        let (sender, lines) = channel();
        let mut pipe = BufReader::new(pipe).split(b'\n').map_while(Result::ok);
        std::thread::spawn(move || pipe.try_for_each(|line| sender.send(line)));
        Stream { lines, seen: String::new(), deadline: Instant::now() + PATIENCE }
    }

    /// Returns false at the end of the stream.
    fn read_line(&mut self) -> bool {
        match self.lines.recv_timeout(self.deadline.saturating_duration_since(Instant::now())) {
            Ok(line) => self.seen.extend([&String::from_utf8_lossy(&line), "\n"]),
            Err(RecvTimeoutError::Disconnected) => return false,
            Err(RecvTimeoutError::Timeout) => panic!("the process hangs, after printing:\n{}", self.seen),
        }
        true
    }

    pub fn wait_for(&mut self, word: &str) {
        while !self.seen.contains(word) {
            assert!(self.read_line(), "the process never printed {word:?}, only:\n{}", self.seen);
        }
    }

    fn read_all(&mut self) -> String {
        while self.read_line() {}
        std::mem::take(&mut self.seen)
    }
}

pub struct Running {
    child: Child,
    pub stdout: Stream,
    pub stderr: Stream,
}

impl Running {
    pub fn start(words: &[&str], folder: &Path) -> Running {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(folder).process_group(0);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stdout, stderr) = (Stream::new(child.stdout.take().unwrap()), Stream::new(child.stderr.take().unwrap()));
        Running { child, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn send_line(&mut self) {
        writeln!(self.child.stdin.as_ref().unwrap()).unwrap();
    }

    pub fn finish(mut self) -> Outcome {
        drop(self.child.stdin.take());
        let (stderr, stdout) = (self.stderr.read_all(), self.stdout.read_all());
        let status = self.child.wait().unwrap();
        Outcome { status: status.code().unwrap_or_else(|| 128 + status.signal().unwrap()), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            _ = killpg(Pid::from_raw(self.pid() as i32), Signal::SIGKILL);
            _ = self.child.wait();
        }
    }
}
