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

/// A GDB script that defines a hook, which runs after each `monitor` command. It makes GDB drop its cached registers
/// and frames if the command has changed the program's state, as restoring a checkpoint does.
pub const HOOK: &str = include_str!("hook.gdb");
/// The magic address that our GDB hook reads, to ask the stub whether a checkpoint has been restored. It is not
/// canonical, so no program can have memory there.
const ASKED_AT: u64 = u64::from_be_bytes(*b"monitor\0");

/// A temporary file with the GDB script `HOOK`, for GDB to load. It lasts as long as the debugging session.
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

/// Tracks whether the debugger has noticed that the program's state was changed behind its back, as by restoring a
/// checkpoint. The default value is for a GDB that has loaded our hook, which asks about that after each `monitor`
/// command.
#[derive(Default)]
pub struct Refresh {
    /// The warning for the user if the debugger may not have loaded our GDB hook, without which it shows old values
    /// after a checkpoint is restored.
    advice: Option<String>,
    unnoticed: Option<UnnoticedMove>,
}

/// A change of the program's state, as by restoring a checkpoint, that our GDB hook has not asked about yet. The
/// debugger's cached registers may therefore be out of date.
struct UnnoticedMove {
    /// The stack pointer of the thread that GDB should select. Our GDB hook is given this to find the thread by, since
    /// the stub does not know GDB's thread numbers.
    stack: u64,
    /// The threads whose registers the debugger has read again since a checkpoint was restored. It is `None` once we
    /// have refused a write that was based on values from before the restore. After that, a read no longer proves that
    /// the debugger has dropped its old state.
    fresh: Option<Vec<Pid>>,
}

impl Refresh {
    /// The initial state for a debugger that may not have loaded our GDB hook, and so may miss the restore of a
    /// checkpoint. The user will be advised to load the hook from `file`.
    pub fn advising(file: Option<&Path>) -> Refresh {
        let remedy = file.map(|path| format!("; this adds it: source {}", path.display())).unwrap_or_default();
        let advice = format!("without the hook of `monitor gdbinit`, GDB shows old values{remedy}");
        Refresh { advice: Some(advice), unnoticed: None }
    }

    /// Notes that the program's state has changed behind the debugger's back, as by restoring a checkpoint. `stack` is
    /// the stack pointer of the thread to select. Returns a warning for the user if GDB may not notice.
    pub fn announce(&mut self, stack: u64) -> Option<&str> {
        self.unnoticed = Some(UnnoticedMove { stack, fresh: Some(Vec::new()) });
        self.advice.as_deref()
    }

    /// If `address` is the magic one that our GDB hook reads, returns the bytes of the reply: 0 if nothing has changed,
    /// or after the restore of a checkpoint, the stack pointer of the thread to select.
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

    /// Notes that the program runs again. A debugger drops its caches then, so it need not be told of a restored
    /// checkpoint any more.
    pub fn on_resume(&mut self) {
        self.unnoticed = None;
    }

    /// Whether the debugger may still have cached the registers that the thread `tid` had before a checkpoint was
    /// restored. To change one register, it would write all those old values back.
    pub fn is_stale(&self, tid: Pid) -> bool {
        match &self.unnoticed {
            None => false,
            Some(UnnoticedMove { fresh: None, .. }) => true,
            Some(UnnoticedMove { fresh: Some(fresh), .. }) => !fresh.contains(&tid),
        }
    }

    /// Notes that we have refused a write because the debugger still has state from before a checkpoint was restored,
    /// and tells the user the first time. Every thread counts as stale from now on: GDB rereads the registers after a
    /// refusal, but keeps its old frames and any registers that it saved for a function call.
    pub fn on_refusal(&mut self) {
        let is_first = self.unnoticed.as_mut().and_then(|moved| moved.fresh.take()).is_some();
        if is_first && let Some(advice) = &self.advice {
            report::note(format!("a write was refused: {advice}"));
        }
    }
}
