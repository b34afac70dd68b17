//! One hand-off, from finding a debugger to its exit.

use std::io::Write;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::debugger::{Debugger, GLANCE};
use super::files::shares_our_files;
use super::listener::Listener;
use super::refresh::{HookFile, Refresh};
use super::script::Script;
use super::server::{Server, ending_signals};
use super::wire::Wire;
use super::{Debuggee, Stop};
use crate::target::process::Front;

/// Where the debugger comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// We start it, with these words as its command line.
    Gdb(Vec<String>),
    /// The user connects it: to a socket path, to `HOST:PORT`, to stdio for `-`, or by default to a private socket.
    Serve(Option<String>),
}

/// How a session ended. Unless it has exited, the program is stopped, and its fate is the caller's to carry out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Detach,
    Kill,
    /// The debuggee reported the program's end.
    Exited,
    /// The debugger left without a word, or `monitor` was told to end, which the waiter has yet to report.
    Disconnected,
}

/// Dropping it ends a debugger that we started, restores the terminal and removes the socket.
pub struct Session {
    endpoint: Endpoint,
    front: Front,
    listener: Option<Listener>,
    wire: Option<Wire>,
    debugger: Option<Debugger>,
    script: Script,
    /// A user who connects the debugger can do without it, where no file can be written.
    hook: Option<HookFile>,
}

impl Session {
    /// Opens the socket, and does nothing else yet. For stdio, call it before launching the program, which then reads
    /// `/dev/null` and writes to stderr.
    pub fn open(endpoint: &Endpoint, front: &Front) -> Result<Session> {
        let listener = match endpoint {
            Endpoint::Serve(Some(address)) => Listener::bind(address)?,
            _ => Listener::private()?,
        };
        Ok(Session {
            endpoint: endpoint.clone(),
            front: front.clone(),
            listener: Some(listener),
            wire: None,
            debugger: None,
            script: Script::default(),
            hook: if let Endpoint::Gdb(_) = endpoint { Some(HookFile::create()?) } else { HookFile::create().ok() },
        })
    }

    /// Readies a GDB that we are about to start to run the debuggee's commands.
    pub fn expect_commands(&mut self) -> Result<()> {
        if matches!(self.endpoint, Endpoint::Gdb(_)) {
            self.script = Script::create()?;
        }
        Ok(())
    }

    /// Starts or awaits the debugger, and serves it until it lets go of the program. A session runs once.
    pub fn run(&mut self, debuggee: &mut dyn Debuggee, first_stop: Stop) -> Result<Ending> {
        let listener = self.listener.take().context("the debugger has already left")?;
        self.script.offer(&debuggee.take_commands())?;
        let Some(wire) = self.connect(listener, debuggee)? else { return Ok(Ending::Disconnected) };
        let refresh = if self.debugger.is_some() { Refresh::default() } else { Refresh::advising(self.hook_path()) };
        let terminal = self.debugger.as_mut().and_then(|debugger| debugger.terminal.as_mut());
        let ending = Server::new(debuggee, first_stop, &wire, &self.front, terminal, &self.script, refresh).serve()?;
        // GDB may still acknowledge our last packet, and complains if it cannot.
        self.wire = (ending != Ending::Disconnected).then_some(wire);
        Ok(ending)
    }

    /// Waits for a debugger that we started to exit, unless `monitor` is told to end. Carry out the [`Ending`] first.
    pub fn close(mut self) -> Result<()> {
        while self.debugger.as_mut().is_some_and(Debugger::is_running)
            && !self.front.is_dead_or_got(ending_signals(&self.front))
        {
            self.front.poll(&[], Some(Instant::now() + GLANCE))?;
        }
        Ok(())
    }

    fn hook_path(&self) -> Option<&Path> {
        self.hook.as_ref().map(HookFile::path)
    }

    fn connect(&mut self, listener: Listener, debuggee: &dyn Debuggee) -> Result<Option<Wire>> {
        let gives_up = || self.front.is_dead_or_got(&[libc::SIGINT, libc::SIGTERM, libc::SIGHUP]);
        match (&self.endpoint, listener.address()?) {
            (Endpoint::Gdb(words), Some(address)) => {
                let local_files = debuggee.threads().first().is_some_and(|&tid| shares_our_files(tid));
                let hook = self.hook_path().into_iter().flat_map(|path| ["-ix".into(), path.display().to_string()]);
                let first: Vec<_> = hook.chain(self.script.options()).collect();
                self.debugger = Debugger::start(words, &address, local_files, &first, &self.front, gives_up)?;
            }
            (_, Some(address)) => announce(&address, self.hook_path(), matches!(listener, Listener::Tcp(_))),
            (_, None) => {}
        }
        while !gives_up() {
            let has_exited = self.debugger.as_mut().is_some_and(|debugger| !debugger.is_running());
            let glance = self.debugger.as_ref().map(|_| Instant::now() + GLANCE);
            if self.front.poll(&[listener.fd()], glance)?[0]
                && let Some(wire) = listener.accept().context("cannot accept the debugger's connection")?
            {
                return Ok(Some(wire));
            }
            ensure!(!has_exited, "the debugger exited without connecting; check the command line given to --gdb");
        }
        Ok(None)
    }
}

fn announce(address: &str, hook: Option<&Path>, is_open_to_all: bool) {
    let warning = if is_open_to_all { "monitor: anyone who can reach this port can control the program\n" } else { "" };
    let source = hook.map(|path| format!("    source {}\n", path.display())).unwrap_or_default();
    let text =
        format!("{warning}monitor: waiting for a debugger; in GDB, type:\n{source}    target remote {address}\n");
    let _ = std::io::stderr().write_all(text.as_bytes());
}
