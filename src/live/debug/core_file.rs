//! `--core`: the process at its first violation or crash, as a debugger would be shown it.

use std::path::Path;

use anyhow::Result;

use super::halted::is_presentable;
use super::stepping::pass_prologue;
use crate::live::dispatch::{Cause, Incident, is_crash};
use crate::live::event_loop::EventLoop;
use crate::live::gdb::DebuggerStop;
use crate::live::tracer::Process;
use crate::output::report;
use crate::target::process::{self, Pid, core};

/// Writes the core file that `--core` asks for, if none has been written yet and the process has halted for a violation
/// or a crash.
pub fn dump_core(events: &mut EventLoop, incident: Incident) -> Result<()> {
    if events.run.options.core.is_none() || !is_presentable(&events.run, incident) {
        return Ok(());
    }
    let signal = match incident.cause {
        Cause::Violation => {
            pass_prologue(events, incident.space, incident.tid)?;
            0
        }
        Cause::Crash(signal) => signal,
        Cause::Debugger(DebuggerStop::Signal { tid, signal }) if is_crash(tid, signal)? => signal,
        _ => return Ok(()),
    };
    let Some(path) = events.run.options.core.take() else { return Ok(()) };
    match events.run.tracer.process(incident.space).and_then(|process| write(process, incident.tid, signal, &path)) {
        Ok(program) => {
            let command = shlex::try_join(["gdb", &program, &path.to_string_lossy()])?;
            report::note(format!("wrote a core file; open it with: {command}"));
        }
        // A failure to write the core file does not affect the verdicts, so it is shown and the run goes on.
        Err(error) => report::show_error(&error.context(format!("cannot write the core file {}", path.display()))),
    }
    Ok(())
}

/// Writes a core file in which the thread `guilty` comes first, and returns the path of the program's executable.
fn write(process: Process, guilty: Pid, signal: i32, path: &Path) -> Result<String> {
    let thread = process.threads.require(guilty)?;
    let pid = thread.process;
    let details = thread.signals.held.filter(|held| held.signal() == signal);
    let mut tids = process.threads.ids_where(|it| it.space == process.id && it.process == pid && it.is_parked());
    tids.sort_by_key(|&tid| tid != guilty);
    let remote = process.space.remote.clone();
    let probes = &process.space.instrumented()?.probes;
    core::write(path, &tids, details, &|address, bytes| probes.read_original(&remote, address, bytes))?;
    Ok(process::open_executable(guilty)?.1.to_string_lossy().into())
}
