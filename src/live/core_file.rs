//! `--core`: the process at its first violation or crash, as a debugger would be shown it.

use std::path::Path;

use anyhow::{Context, Result};

use super::settle::is_crash;
use super::{Agent, Cause, Incident};
use crate::live::gdb::Stop;
use crate::output::report;
use crate::target::process::{self, core};

impl Agent {
    /// Writes the core file, if one is still wanted and this halted incident calls for it.
    pub(super) fn dump_core(&mut self, incident: Incident) -> Result<()> {
        if self.options.core.is_none() || !self.is_presentable(incident) {
            return Ok(());
        }
        let signal = match incident.cause {
            Cause::Violation => self.pass_prologue(incident.tid, incident.space).map(|()| 0)?,
            Cause::Crash(signal) => signal,
            Cause::Debugger(Stop::Signal { tid, signal }) if is_crash(tid, signal)? => signal,
            _ => return Ok(()),
        };
        let Some(path) = self.options.core.take() else { return Ok(()) };
        // The checks are still sound without it.
        match self.write_core(incident, signal, &path) {
            Ok(program) => {
                let command = shlex::try_join(["gdb", &program, &path.to_string_lossy()])?;
                report::note(format!("wrote a core file; open it with: {command}"))
            }
            Err(error) => report::show_error(&error.context(format!("cannot write the core file {}", path.display()))),
        }
        Ok(())
    }

    /// Returns the path of the program.
    fn write_core(&mut self, incident: Incident, signal: i32, path: &Path) -> Result<String> {
        let guilty = self.thread(incident.tid)?;
        let (pid, details) = (guilty.process, guilty.held.filter(|held| held.signal() == signal));
        let mut threads = self.threads_of(incident.space);
        threads.retain(|tid| self.threads[tid].process == pid && self.threads[tid].is_parked());
        threads.sort_by_key(|&tid| tid != incident.tid);
        let space = self.space(incident.space)?;
        let probes = &space.checks.as_ref().context("the process is not being checked")?.probes;
        core::write(path, &threads, details, &|address, bytes| probes.read_original(&space.host, address, bytes))?;
        Ok(process::open_executable(incident.tid)?.1.to_string_lossy().into())
    }
}
