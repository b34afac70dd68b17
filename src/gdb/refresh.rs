//! Has a GDB that we start notice a `monitor` command that moves the program.
//!
//! The protocol has no way to say so, and GDB would go on showing what it has cached. So it gets a hook that reads a
//! private file after each such command. The file is empty unless the program has moved, since a flush also loses the
//! user's choice of frame.

use std::io::Write;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use crate::process::Registers;

pub struct Refresh {
    hook: NamedTempFile,
    commands: NamedTempFile,
}

impl Refresh {
    /// What the user of any other GDB has to do.
    pub const BY_HAND: &str =
        "GDB may show old values until `maintenance flush register-cache` and `maintenance flush dcache`";

    pub fn create() -> Result<Refresh> {
        let file = || {
            let file =
                NamedTempFile::with_prefix("monitor-").or_else(|_| NamedTempFile::with_prefix_in("monitor-", "/tmp"));
            file.context("cannot make a file for GDB's commands; set TMPDIR to a writable directory")
        };
        let (mut hook, commands) = (file()?, file()?);
        writeln!(hook, "define hookpost-monitor\nsource {}\nend", commands.path().display())?;
        Ok(Refresh { hook, commands })
    }

    /// The options that give GDB the hook.
    pub fn options(&self) -> [String; 2] {
        ["-ix".into(), self.hook.path().display().to_string()]
    }

    /// Call it at every command, with the registers of the thread to show if the program has moved.
    pub fn announce(&self, moved_to: Option<&Registers>) -> Result<()> {
        // The first line has GDB drop the threads that have ended, whose registers a flush would ask for. It numbers
        // the threads itself, so the one to show is found by its stack.
        let commands = moved_to.map(|Registers { rsp, .. }| {
            format!(
                "thread apply all -q -s echo\n\
                 maintenance flush register-cache\n\
                 maintenance flush dcache\n\
                 set var $monitor_thread = 0\n\
                 with language c -- thread apply all -q -s set var $monitor_thread += ($rsp == {rsp:#x}) * $_thread\n\
                 thread $monitor_thread\n"
            )
        });
        let file = self.commands.as_file();
        let written = file.set_len(0).and_then(|()| file.write_all_at(commands.unwrap_or_default().as_bytes(), 0));
        written.context("cannot write GDB's commands")
    }
}
