//! Runs commands that only read and write files.

#![allow(dead_code, reason = "each test program uses a part")]

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

pub struct Folder(TempDir);

impl Folder {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        files.iter().for_each(|(name, text)| folder.write(name, text));
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The exit status, standard output and standard error. The arguments are split as a shell would.
    pub fn execute(&self, program: &str, arguments: &str) -> (i32, String, String) {
        let mut command = Command::new(program);
        let output = command.args(shlex::split(arguments).unwrap()).current_dir(&self.0).output().unwrap();
        let [printed, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        (output.status.code().unwrap_or_else(|| panic!("{}: {errors}", output.status)), printed, errors)
    }

    /// The same for `monitor`.
    pub fn run(&self, arguments: &str) -> (i32, String, String) {
        self.execute(env!("CARGO_BIN_EXE_monitor"), arguments)
    }
}
