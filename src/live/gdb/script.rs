//! Has a GDB that we started run commands at a stop.
//!
//! The protocol has no way to send any. So they go in a private file, and the stop is reported with a signal that Linux
//! does not have, for which GDB has been given a catchpoint that reads the file.
//!
//! If those commands resume the program and another thread stops next, GDB 18 does not run the catchpoint for that stop
//! until the user's next command. So the catchpoint reads the file again for as long as it is a new one. Each file has
//! a number, which keeps its commands from running twice.

use std::cell::Cell;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use gdbstub::common::Signal;
use tempfile::TempDir;

use crate::output::report;

const SET_UP: &str = "set-up.gdb";
const COMMANDS: &str = "commands.gdb";

/// The default is for a debugger that has no such catchpoint. The commands are then shown to the user.
#[derive(Default)]
pub struct Script {
    folder: Option<TempDir>,
    /// The number of the last file of commands.
    number: Cell<u64>,
}

impl Script {
    pub const SIGNAL: Signal = Signal::SIGMSG;

    pub fn create() -> Result<Script> {
        let folder =
            tempfile::Builder::new().prefix("monitor-").permissions(PermissionsExt::from_mode(0o700)).tempdir();
        let script =
            Script { folder: Some(folder.context("cannot make a folder for GDB's commands")?), number: Cell::new(0) };
        let commands = script.path(COMMANDS).unwrap_or_default();
        let set_up = format!(
            "set var $monitor_done = 0
            catch signal SIGMSG
            commands
              silent
              set var $monitor_before = -1
              while $monitor_before != $monitor_done
                set var $monitor_before = $monitor_done
                source {}
              end
            end
            ",
            commands.display()
        );
        script.write(SET_UP, &set_up)?;
        script.write(COMMANDS, "")?;
        Ok(script)
    }

    fn path(&self, name: &str) -> Option<PathBuf> {
        self.folder.as_ref().map(|folder| folder.path().join(name))
    }

    fn write(&self, name: &str, text: &str) -> Result<bool> {
        let Some(path) = self.path(name) else { return Ok(false) };
        // After a `continue` in the old file, GDB is still reading it.
        _ = fs::remove_file(&path);
        fs::write(path, text).context("cannot write GDB's commands").map(|()| true)
    }

    /// The options that make the catchpoint, and run the commands of the first stop, which no catchpoint sees.
    pub fn options(&self) -> Vec<String> {
        let files = [SET_UP, COMMANDS].into_iter().filter_map(|name| self.path(name));
        files.flat_map(|path| ["-x".into(), path.display().to_string()]).collect()
    }

    /// Returns whether there are commands that GDB will run if it is sent [`Script::SIGNAL`].
    pub fn offer(&self, commands: &[String]) -> Result<bool> {
        if commands.is_empty() {
            return Ok(false);
        }
        let text = commands.join("\n") + "\n";
        let number = self.number.get() + 1;
        self.number.set(number);
        let once = format!("if $monitor_done < {number}\nset var $monitor_done = {number}\nframe\n{text}end\n");
        let is_written = self.write(COMMANDS, &once)?;
        if !is_written {
            report::note(format!("this debugger cannot be sent commands; the property asks for these:\n{text}"));
        }
        Ok(is_written)
    }
}
