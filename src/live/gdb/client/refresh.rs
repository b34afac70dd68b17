//! Has GDB notice a `monitor` command that moves the target, as restoring a checkpoint does.
//!
//! A stub cannot say so: GDB takes only text in answer to the command, and leaves notifications until it next resumes.
//! So GDB gets a hook that asks after each such command, by reading an address that no program has. The answer is 0 if
//! the target has not moved, and GDB then keeps its caches, since a flush also loses the user's choice of frame.
//! Otherwise the answer is the stack pointer of the thread to show, because the stub does not know GDB's numbers for
//! the threads. Before the flush, the hook has GDB drop the threads that have ended.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use crate::output::report;
use crate::target::process::Pid;

/// The GDB commands that define the hook.
pub const HOOK: &str = include_str!("hook.gdb");
/// The address that the hook reads. It is not canonical, so no program can have memory there.
const ASKED_AT: u64 = u64::from_be_bytes(*b"monitor\0");

/// A temporary file with the [`HOOK`], which lasts as long as a session.
pub struct HookFile(NamedTempFile);

impl HookFile {
    pub fn create() -> Result<HookFile> {
        let file =
            NamedTempFile::with_prefix("monitor-").or_else(|_| NamedTempFile::with_prefix_in("monitor-", "/tmp"));
        let written = file.and_then(|mut file| file.write_all(HOOK.as_bytes()).map(|()| HookFile(file)));
        written.context("cannot make a file for GDB's commands; set TMPDIR to a writable directory")
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

/// Tracks whether a debugger has learnt of the target's last move. The default value is for a debugger that has the
/// hook.
#[derive(Default)]
pub struct Refresh {
    /// What to tell the user of a debugger that may lack the hook.
    advice: Option<String>,
    unnoticed: Option<UnnoticedMove>,
}

/// A move of the target that the hook has not asked about yet.
struct UnnoticedMove {
    /// The stack pointer of the thread to show, which is the hook's next answer.
    stack: u64,
    /// The threads whose registers the debugger has read since the move. It is `None` once a write has been refused,
    /// after which a read no longer proves that the debugger is up to date.
    fresh: Option<Vec<Pid>>,
}

impl Refresh {
    /// The state for a debugger that may lack the hook. The user is advised to load the hook from `file`.
    pub fn advising(file: Option<&Path>) -> Refresh {
        let remedy = file.map(|path| format!("; this adds it: source {}", path.display())).unwrap_or_default();
        let advice = format!("without the hook of `monitor gdbinit`, GDB shows old values{remedy}");
        Refresh { advice: Some(advice), unnoticed: None }
    }

    /// Notes that the target has moved, and that the thread to show has the stack pointer `stack`. Returns any advice
    /// for the user.
    pub fn announce(&mut self, stack: u64) -> Option<&str> {
        self.unnoticed = Some(UnnoticedMove { stack, fresh: Some(Vec::new()) });
        self.advice.as_deref()
    }

    /// The bytes that answer the debugger's read of `address`, if that read is the hook's question.
    pub fn answer(&mut self, address: u64) -> Option<[u8; 8]> {
        if address != ASKED_AT {
            return None;
        }
        self.advice = None;
        Some(self.unnoticed.take().map_or(0, |moved| moved.stack).to_le_bytes())
    }

    pub fn on_registers_read(&mut self, tid: Pid) {
        if let Some(UnnoticedMove { fresh: Some(fresh), .. }) = &mut self.unnoticed {
            fresh.push(tid);
        }
    }

    /// Notes that the target runs again. A debugger drops its caches then, and so needs no news of the move.
    pub fn on_resume(&mut self) {
        self.unnoticed = None;
    }

    /// Whether the debugger may still hold the registers that the thread `tid` had before the move. To change one
    /// register, it would write all of those back.
    pub fn is_stale(&self, tid: Pid) -> bool {
        match &self.unnoticed {
            None => false,
            Some(UnnoticedMove { fresh: None, .. }) => true,
            Some(UnnoticedMove { fresh: Some(fresh), .. }) => !fresh.contains(&tid),
        }
    }

    /// Notes that a write of the debugger's was refused as stale, and tells the user the first time. GDB then reads the
    /// registers again. But it keeps its old frames, and tries to put back the registers that it saved for a function
    /// call, so every thread counts as stale from now on.
    pub fn on_refusal(&mut self) {
        let is_first = self.unnoticed.as_mut().and_then(|moved| moved.fresh.take()).is_some();
        if is_first && let Some(advice) = &self.advice {
            report::note(format!("a write was refused: {advice}"));
        }
    }
}
