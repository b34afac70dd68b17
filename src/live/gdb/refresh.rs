//! Has GDB notice a `monitor` command that moves the program.
//!
//! A stub cannot say so: GDB takes only text in answer to the command, and leaves notifications until it next resumes.
//! So GDB gets a hook that asks, by reading an address that no program has. The answer is 0 unless the program has
//! moved, since a flush also loses the user's choice of frame. Otherwise it is the stack pointer of the thread to show,
//! because GDB numbers the threads itself. Before the flush, the hook has GDB drop the threads that have ended.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use crate::output::report;
use crate::target::process::Pid;

pub const HOOK: &str = include_str!("hook.gdb");
/// Where the hook reads. It is not canonical.
const ASKED_AT: u64 = u64::from_be_bytes(*b"monitor\0");

/// A file with the hook, for as long as a session lasts.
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

/// What one debugger has yet to learn. The default is for one that has the hook.
#[derive(Default)]
pub struct Refresh {
    /// What to tell the user of a debugger that may lack the hook.
    advice: Option<String>,
    unnoticed: Option<Move>,
}

struct Move {
    /// The hook's next answer.
    stack: u64,
    /// The threads whose registers have been read since. `None` after a refusal, when a read proves nothing.
    fresh: Option<Vec<Pid>>,
}

impl Refresh {
    /// For a debugger that may lack the hook, which is in this file.
    pub fn advising(file: Option<&Path>) -> Refresh {
        let remedy = file.map(|path| format!("; this adds it: source {}", path.display())).unwrap_or_default();
        let advice = format!("without the hook of `monitor gdbinit`, GDB shows old values{remedy}");
        Refresh { advice: Some(advice), unnoticed: None }
    }

    /// The program has moved, and the thread to show has this stack pointer. Returns any advice for the user.
    pub fn announce(&mut self, stack: u64) -> Option<&str> {
        self.unnoticed = Some(Move { stack, fresh: Some(Vec::new()) });
        self.advice.as_deref()
    }

    /// The answer to a read of memory, if it is the hook's.
    pub fn answer(&mut self, address: u64) -> Option<[u8; 8]> {
        (address == ASKED_AT).then(|| {
            self.advice = None;
            self.unnoticed.take().map_or(0, |moved| moved.stack).to_le_bytes()
        })
    }

    pub fn on_registers_read(&mut self, tid: Pid) {
        self.unnoticed.iter_mut().flat_map(|moved| &mut moved.fresh).for_each(|fresh| fresh.push(tid));
    }

    /// A debugger drops its caches when the program runs.
    pub fn on_resume(&mut self) {
        self.unnoticed = None;
    }

    /// Whether the debugger may hold registers from before the move. To change one, it would write them all back.
    pub fn is_stale(&self, tid: Pid) -> bool {
        self.unnoticed.as_ref().is_some_and(|moved| !moved.fresh.iter().any(|fresh| fresh.contains(&tid)))
    }

    /// After a failed write GDB reads the registers again, but keeps its old frames, and the registers that it saved
    /// for a function call and now tries to put back.
    pub fn on_refusal(&mut self) {
        let is_first = self.unnoticed.as_mut().and_then(|moved| moved.fresh.take()).is_some();
        if let Some(advice) = self.advice.as_ref().filter(|_| is_first) {
            report::note(format!("a write was refused: {advice}"));
        }
    }
}
