//! The temporary folder of a test: its files, the programs that run in it, and the report that `monitor` leaves there.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::geteuid;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Ended, Running, monitor_path, repository, toolchains};

/// The id of the user `nobody`, and of that user's group.
pub const NOBODY: u32 = 65534;

/// A temporary folder that every user can write to. It is the working directory of the programs that it starts.
pub struct Folder {
    directory: TempDir,
    /// The user that the programs run as, if that is not the one who runs the tests.
    user: Option<u32>,
    /// The path of `monitor` for that user.
    monitor: &'static str,
}

impl Default for Folder {
    fn default() -> Folder {
        Folder::new()
    }
}

impl Folder {
    pub fn new() -> Folder {
        let directory = TempDir::new().unwrap();
        fs::set_permissions(directory.path(), fs::Permissions::from_mode(0o777)).unwrap();
        Folder { directory, user: None, monitor: monitor_path() }
    }

    /// A folder with these files, each given by its name and its text.
    pub fn with(files: &[(&str, &str)]) -> Folder {
        let folder = Folder::new();
        for (name, text) in files {
            folder.write(name, text);
        }
        folder
    }

    /// A folder whose programs run without privileges, even if the tests have them. It has its own copy of `monitor`,
    /// since another user may be unable to reach the original.
    pub fn unprivileged() -> Folder {
        let folder = Folder { user: geteuid().is_root().then_some(NOBODY), monitor: "./monitor", ..Folder::new() };
        // A copy that this process wrote could still be open in another test's child, and so refuse to run.
        folder.shell(&format!("cp '{}' monitor", monitor_path()));
        folder
    }

    pub fn root(&self) -> &Path {
        self.directory.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    /// Writes the file `name`, and makes any folders that lead to it.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Folder {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Copies the files and folders of the repository that match `pattern`, such as `examples/vending/*`.
    #[track_caller]
    pub fn copy_in(&self, pattern: &str) -> &Folder {
        self.shell(&format!("cp -R '{}'/{pattern} .", repository().display()))
    }

    /// Runs a shell script that prepares the test, and so must succeed. It runs as the user who runs the tests.
    #[track_caller]
    pub fn shell(&self, script: &str) -> &Folder {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).env("TOOLCHAINS", toolchains()).current_dir(self.root());
        let done = shell.output().unwrap();
        assert!(done.status.success(), "{script}: {}", String::from_utf8_lossy(&done.stderr));
        self
    }

    /// Compiles the repository's C file `source` to the file `program`, with debug information and further `flags`.
    #[track_caller]
    pub fn compile(&self, source: &str, program: &str, flags: &str) -> &Folder {
        self.shell(&format!("gcc -g -pthread '{}' {flags} -o '{program}'", repository().join(source).display()))
    }

    /// Compiles a fixture with optimisation. For `SUITE/NAME`, `tests/SUITE/fixtures/NAME.c` becomes the file `NAME`.
    #[track_caller]
    pub fn build(&self, fixture: &str) -> &Folder {
        let (suite, name) = fixture.split_once('/').unwrap();
        self.compile(&format!("tests/{suite}/fixtures/{name}.c"), name, "-O2")
    }

    /// A command that runs in this folder, as this folder's user.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.root());
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    /// Starts the program that is the first of the `words`, with the others as its arguments.
    pub fn start(&self, words: &[&str]) -> Running {
        Running::start(self.command(words[0]).args(&words[1..]))
    }

    /// The path by which a program in this folder can start `monitor`.
    pub fn monitor_path(&self) -> &'static str {
        self.monitor
    }

    /// Shell code that defines `monitor` as the one under test, followed by `script`.
    pub fn with_monitor_defined(&self, script: &str) -> String {
        format!("monitor() {{ '{}' \"$@\"; }}; {script}", self.monitor)
    }

    /// Starts `monitor` with `arguments`, which are split as a shell would split them.
    fn start_with(&self, arguments: &str) -> Running {
        Running::start(self.command(self.monitor).args(shlex::split(arguments).unwrap()))
    }

    /// Runs `monitor` with just these `arguments`, as its subcommands need. It must exit, and print valid UTF-8.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> Ended {
        let ended = self.start_with(arguments).finish();
        let is_text = |stream: &str| !stream.contains(char::REPLACEMENT_CHARACTER);
        assert!(ended.status >= 0 && is_text(&ended.output) && is_text(&ended.errors), "{ended:?}");
        ended
    }

    /// Starts to check a program: `monitor` gets the `arguments`, and writes the file that [`Folder::report`] reads.
    pub fn start_monitor(&self, arguments: &str) -> Running {
        self.start_with(&format!("--report report.json {arguments}"))
    }

    /// Checks a program as [`Folder::start_monitor`] does, and waits for the end.
    #[track_caller]
    pub fn monitor(&self, arguments: &str) -> Ended {
        self.start_monitor(arguments).finish()
    }

    /// Attaches `monitor` to `target`, and returns once the probes are in place.
    #[track_caller]
    pub fn attach(&self, target: &Running, arguments: &str) -> Running {
        let mut monitor = self.start_monitor(&format!("{arguments} --pid {}", target.pid()));
        monitor.await_error("attached");
        monitor
    }

    /// The JSON report in `report.json`.
    #[track_caller]
    pub fn report(&self) -> Value {
        serde_json::from_str(&self.read("report.json")).unwrap()
    }

    /// The verdict of the report's first property.
    #[track_caller]
    pub fn verdict(&self) -> String {
        self.report()["properties"][0]["verdict"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn verdict_and_events(&self) -> (String, u64) {
        (self.verdict(), self.events())
    }

    /// The event count of the report's first property.
    #[track_caller]
    pub fn events(&self) -> u64 {
        self.report()["properties"][0]["events"].as_u64().unwrap()
    }

    /// The violations that the report lists.
    #[track_caller]
    pub fn violations(&self) -> Vec<Value> {
        self.report()["violations"].as_array().unwrap().clone()
    }
}
