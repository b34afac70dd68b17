//! One hand-off, from finding a debugger to its exit.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::client::{Debugger, HookFile, POLL_INTERVAL, Refresh, Script};
use super::protocol::{Listener, Wire};
use super::stub::{Server, SessionEnding, ending_signals, shares_our_files};
use super::{Debuggee, DebuggerStop};
use crate::output::report;
use crate::target::process::FrontProcess;

/// Where the debugger comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// The tracer starts the debugger, with these words as its command line.
    Gdb(Vec<String>),
    /// The user connects a debugger to this address: a socket's path, `HOST:PORT`, or `-` for stdin and stdout. With no
    /// address, the tracer makes a private socket.
    Serve(Option<String>),
}

/// One hand-off to a debugger. Dropping it ends a debugger that it started, restores the terminal and removes the
/// socket.
pub struct Session {
    endpoint: Endpoint,
    front: FrontProcess,
    listener: Option<Listener>,
    /// The connection to the debugger, once that has let go of the program. It is only kept open, because GDB complains
    /// if it closes before the last acknowledgement.
    wire: Option<Wire>,
    debugger: Option<Debugger>,
    script: Script,
    /// The temporary file with the script that makes GDB refresh its caches after a checkpoint is restored. If the user
    /// starts the debugger themselves, a failure to write the file is no error.
    hook: Option<HookFile>,
}

impl Session {
    /// Opens the socket, and does nothing else yet. To serve on stdin and stdout, call this before launching the
    /// target, which then reads `/dev/null` and writes to stderr.
    pub fn open(endpoint: &Endpoint, front: &FrontProcess) -> Result<Session> {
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

    /// Arranges for the GDB that this session will start to run the commands that properties ask for.
    pub fn expect_commands(&mut self) -> Result<()> {
        if matches!(self.endpoint, Endpoint::Gdb(_)) {
            self.script = Script::create()?;
        }
        Ok(())
    }

    /// Starts or awaits the debugger, and serves it until it lets go of the target. A session can run only once.
    pub fn run(&mut self, debuggee: &mut dyn Debuggee, first_stop: DebuggerStop) -> Result<SessionEnding> {
        let listener = self.listener.take().context("the debugger has already left")?;
        self.script.offer(&debuggee.take_commands())?;
        let Some(wire) = self.connect(listener, debuggee)? else { return Ok(SessionEnding::Disconnected) };
        let refresh = if self.debugger.is_some() { Refresh::default() } else { Refresh::advising(self.hook_path()) };
        let terminal = self.debugger.as_mut().and_then(|debugger| debugger.terminal.as_mut());
        let ending = Server::new(debuggee, first_stop, &wire, &self.front, terminal, &self.script, refresh).serve()?;
        // GDB may still acknowledge the last packet, and complains if the connection has closed.
        if ending != SessionEnding::Disconnected {
            self.wire = Some(wire);
        }
        Ok(ending)
    }

    /// Waits for a debugger that this session started to exit, unless `monitor` is told to end. The caller must first
    /// have killed the program or detached from it, as the `SessionEnding` asked.
    pub fn close(mut self) -> Result<()> {
        while self.debugger.as_mut().is_some_and(Debugger::is_running)
            && !self.front.is_dead_or_got(ending_signals(&self.front))
        {
            self.front.poll(&[], Some(Instant::now() + POLL_INTERVAL))?;
        }
        Ok(())
    }

    fn hook_path(&self) -> Option<&Path> {
        self.hook.as_ref().map(HookFile::path)
    }

    /// Starts the debugger or tells the user how to, and waits for its connection. Returns `None` if `monitor` is told
    /// to end meanwhile.
    fn connect(&mut self, listener: Listener, debuggee: &dyn Debuggee) -> Result<Option<Wire>> {
        let gives_up = || self.front.is_dead_or_got(&[libc::SIGINT, libc::SIGTERM, libc::SIGHUP]);
        match (&self.endpoint, listener.address()?) {
            (Endpoint::Gdb(words), Some(address)) => {
                let local_files = debuggee.threads().first().is_some_and(|&tid| shares_our_files(tid));
                let mut options = Vec::new();
                if let Some(path) = self.hook_path() {
                    options.extend(["-ix".into(), path.display().to_string()]);
                }
                options.extend(self.script.options());
                self.debugger = Debugger::start(words, &address, local_files, &options, &self.front, gives_up)?;
            }
            (_, Some(address)) => announce(&address, self.hook_path(), matches!(listener, Listener::Tcp(_))),
            (_, None) => {}
        }
        while !gives_up() {
            let has_exited = self.debugger.as_mut().is_some_and(|debugger| !debugger.is_running());
            let deadline = self.debugger.is_some().then(|| Instant::now() + POLL_INTERVAL);
            if self.front.poll(&[listener.fd()], deadline)?[0]
                && let Some(wire) = listener.accept().context("cannot accept the debugger's connection")?
            {
                return Ok(Some(wire));
            }
            ensure!(!has_exited, "the debugger exited without connecting; check the command line given to --gdb");
        }
        Ok(None)
    }
}

/// Tells the user how to connect a debugger to `address`, and to load the file `hook` into it.
fn announce(address: &str, hook: Option<&Path>, is_open_to_all: bool) {
    let warning = if is_open_to_all { "monitor: anyone who can reach this port can control the program\n" } else { "" };
    let source = hook.map(|path| format!("    source {}\n", path.display())).unwrap_or_default();
    let text =
        format!("{warning}monitor: waiting for a debugger; in GDB, type:\n{source}    target remote {address}\n");
    report::emit(&text);
}
