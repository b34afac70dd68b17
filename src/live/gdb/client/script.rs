//! Has a GDB that the tracer started run a property's commands at a stop.
//!
//! The protocol has no way to send commands. So they go in a private file, and the stop is reported with a signal that
//! Linux does not have, for which GDB has been given a catchpoint that reads the file.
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

/// The temporary files through which GDB is made to run a property's `gdb` commands: a catchpoint sources them at a
/// stop. The default value has no files, and is for a debugger without that catchpoint. The commands are then shown to
/// the user instead.
#[derive(Default)]
pub struct Script {
    folder: Option<TempDir>,
    /// The serial number of the last batch of commands that was written for GDB. The batch tests it, so that it runs
    /// only once even if GDB sources the file again.
    number: Cell<u64>,
}

impl Script {
    /// The signal with which a stop is reported when GDB has commands to run. Linux has no such signal, and GDB is
    /// given a catchpoint on it that sources the commands.
    pub const SIGNAL: Signal = Signal::SIGMSG;

    pub fn create() -> Result<Script> {
        let folder =
            tempfile::Builder::new().prefix("monitor-").permissions(PermissionsExt::from_mode(0o700)).tempdir();
        let folder = folder.context("cannot make a folder for GDB's commands")?;
        let script = Script { folder: Some(folder), number: Cell::new(0) };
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

    /// Replaces the file `name`, in the temporary folder of commands for GDB, by one with `text`. Returns false if
    /// there is no such folder, because this debugger cannot be sent commands.
    fn write(&self, name: &str, text: &str) -> Result<bool> {
        let Some(path) = self.path(name) else { return Ok(false) };
        // Remove the old file of commands rather than overwrite it. If one of those commands was `continue`, GDB is
        // still in the middle of reading it.
        let _ = fs::remove_file(&path);
        fs::write(path, text).context("cannot write GDB's commands")?;
        Ok(true)
    }

    /// The `-x FILE` options for GDB's command line. The first file sets up a catchpoint that runs a property's `gdb`
    /// commands at each stop. The second runs those of the initial stop, which no catchpoint sees.
    pub fn options(&self) -> Vec<String> {
        let files = [SET_UP, COMMANDS].into_iter().filter_map(|name| self.path(name));
        files.flat_map(|path| ["-x".into(), path.display().to_string()]).collect()
    }

    /// Writes a property's `gdb` `commands` to the file that GDB sources when a stop is reported with `Script::SIGNAL`.
    /// Returns true if it wrote any. If this debugger cannot be sent commands, they are shown to the user instead.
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
