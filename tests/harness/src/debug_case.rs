//! Runs `monitor` together with a debugger, and reads all that they print as one transcript.

use std::process::Command;

use crate::{ENGINES, Ended, Folder, Running, monitor_path};

/// A folder with a C program `program` and a property `rule.prop`, and the engine with which to check them.
///
/// The program's first argument names a scenario, which decides what it does.
pub struct DebugCase {
    pub folder: Folder,
    pub engine: &'static str,
}

impl DebugCase {
    /// Compiles the repository's C file `source` with `flags`, and writes `property` beside it.
    pub fn build(source: &str, flags: &str, property: &str) -> DebugCase {
        let folder = Folder::new();
        folder.compile(source, "program", &format!("{flags} -fexceptions")).write("rule.prop", property);
        DebugCase { folder, engine: ENGINES[0] }
    }

    /// Runs `test` once with each engine.
    pub fn for_each_engine(mut self, test: impl Fn(&DebugCase)) {
        for engine in ENGINES {
            println!("with --engine {engine}");
            self.engine = engine;
            test(&self);
        }
    }

    /// A command that runs in the folder, and that none of the user's settings reach, such as a `.gdbinit`.
    pub fn command(&self, program: &str) -> Command {
        let mut command = self.folder.command(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("HOME", self.folder.root()).env("LC_ALL", "C.UTF-8");
        command
    }

    /// Starts `monitor` with the property, the engine, a report and these further `arguments`.
    pub fn start(&self, arguments: &[&str]) -> Running {
        let common = ["--prop", "rule.prop", "--report", "report.json", "--engine", self.engine];
        Running::start_merged(self.command(monitor_path()).args(common).args(arguments))
    }

    /// Checks one `scenario` of the program, with no debugger.
    pub fn run(&self, scenario: &str) -> Ended {
        self.start(&["--", "./program", scenario]).wait()
    }

    /// Checks one `scenario` of the program, with a GDB that runs the `commands` when `monitor` starts it.
    pub fn debug(&self, scenario: &str, commands: &[&str]) -> Ended {
        self.start(&["--gdb", &batch_gdb(commands), "--", "./program", scenario]).wait()
    }
}

/// The command line of a GDB that runs the `commands` and quits. A command that fails does not stop the others.
pub fn batch_gdb(commands: &[&str]) -> String {
    let options = commands.iter().flat_map(|command| ["-ex", command]);
    shlex::try_join(["gdb", "-nx", "-batch"].into_iter().chain(options)).unwrap()
}
