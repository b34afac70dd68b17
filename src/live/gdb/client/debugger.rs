//! The process of a debugger that the tracer starts.

use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use crate::output::report;
use crate::target::process::terminal::{self, Terminal};
use crate::target::process::{FrontProcess, Pid, spawn_companion, thread};

/// How often the tracer looks whether the debugger has ended. It cannot wait for that, because its event loop may
/// collect the debugger's status first.
pub const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long the debugger has to end by itself after `SIGTERM`, before it is killed.
const GRACE_PERIOD: Duration = Duration::from_secs(2);

/// A running debugger. Dropping this value ends the debugger, and then gives the terminal back.
pub struct Debugger {
    child: Child,
    front: FrontProcess,
    pub terminal: Option<Terminal>,
}

/// Whether the command line `words` has the debugger run its commands and exit, so that it needs no terminal.
fn is_batch(words: &[String]) -> bool {
    words.iter().any(|word| word.starts_with('-') && word.trim_start_matches('-').starts_with("batch"))
}

/// Builds GDB's command line from the user's `words`, by adding the options that connect to `address` and then the
/// options in `first`. These go before the user's own options, but after any wrapper such as `env` or `timeout`.
/// `local_files` says that GDB can open the program's files directly by their paths.
fn command_line(words: &[String], address: &str, local_files: bool, first: &[String]) -> Vec<String> {
    let is_gdb = |word: &String| Path::new(word).file_name().is_some_and(|name| name.to_string_lossy().contains("gdb"));
    let mut before_options = words.iter().take_while(|word| !["-ex", "-x", "-iex"].contains(&word.as_str()));
    let after = before_options.position(|word| is_gdb(word) && !word.starts_with('-')).unwrap_or(0) + 1;
    let (program, options) = words.split_at(after.min(words.len()));
    // Without a local sysroot, GDB fetches every file through the connection, and says so each time.
    let sysroot = if local_files { &["-iex", "set sysroot /"][..] } else { &[] };
    let connect = format!("target remote {address}");
    let ours = [&["-q"], sysroot, &["-ex", &connect]].concat().into_iter().map(String::from);
    program.iter().cloned().chain(ours).chain(first.iter().cloned()).chain(options.iter().cloned()).collect()
}

impl Debugger {
    /// Starts the debugger, with the command line that `command_line` makes of the first four parameters. It gets the
    /// terminal if it needs one and there is one. Otherwise it reads nothing, and writes to stderr.
    ///
    /// If `monitor` is a background job, this waits until it is in the foreground, and returns `None` if `gives_up`
    /// becomes true meanwhile.
    pub fn start(
        words: &[String],
        address: &str,
        local_files: bool,
        first: &[String],
        front: &FrontProcess,
        gives_up: impl Fn() -> bool,
    ) -> Result<Option<Debugger>> {
        let Some(name) = words.first() else { bail!("the debugger's command line is empty") };
        let mut command = Command::new(name);
        command.args(&command_line(words, address, local_files, first)[1..]);
        let mut terminal = None;
        if let Some(device) = terminal::open().filter(|_| !is_batch(words)) {
            if !terminal::is_ours(&device, front) {
                // The debugger needs the terminal, but `monitor` is a background job. So it stops with SIGTTIN, like
                // any background job that reads the terminal.
                front.stop(libc::SIGTTIN);
            }
            while !terminal::is_ours(&device, front) {
                front.poll(&[], Some(Instant::now() + 10 * POLL_INTERVAL))?;
                if gives_up() {
                    return Ok(None);
                }
            }
            command.stdin(device.try_clone()?).stdout(device.try_clone()?).stderr(device.try_clone()?);
            terminal = Some(Terminal::take(device)?);
        } else {
            command.stdin(Stdio::null()).stdout(report::message_stream().as_fd().try_clone_to_owned()?);
        }
        let child = spawn_companion(&mut command)
            .with_context(|| format!("cannot start the debugger `{name}`; install it, or name another with --gdb"))?;
        let mut debugger = Debugger { child, front: front.clone(), terminal };
        let group = debugger.pid();
        if let Some(terminal) = &mut debugger.terminal {
            terminal.set_debugger_group(group);
        }
        Ok(Some(debugger))
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }
}

impl Drop for Debugger {
    fn drop(&mut self) {
        // Once the `monitor` process that the shell started is dead, the shell has taken the terminal back. The
        // debugger is then killed outright, because it would change the terminal's modes on its way out.
        let lost_terminal = self.terminal.is_some() && self.front.is_dead_or_got(&[]);
        if self.is_running() && !lost_terminal {
            for signal in [libc::SIGTERM, libc::SIGCONT] {
                let _ = thread::kill(self.pid(), signal);
            }
            let deadline = Instant::now() + GRACE_PERIOD;
            while self.is_running() && Instant::now() < deadline {
                std::thread::sleep(POLL_INTERVAL);
            }
        }
        if self.is_running() {
            let _ = self.child.kill().and_then(|()| self.child.wait());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_connection_comes_before_the_users_commands() {
        let line = |text| command_line(&shlex::split(text).unwrap(), "/s", false, &[]).join("|");
        assert_eq!(line("gdb -batch -ex bt"), "gdb|-q|-ex|target remote /s|-batch|-ex|bt");
        assert_eq!(line("timeout 9 /bin/rust-gdb -ex bt"), "timeout|9|/bin/rust-gdb|-q|-ex|target remote /s|-ex|bt");
        assert_eq!(line("dbg -x my.gdb"), "dbg|-q|-ex|target remote /s|-x|my.gdb");
    }
}
