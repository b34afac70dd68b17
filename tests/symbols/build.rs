//! Compiles the fixtures.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use propmon::internals::target::symbols::Module;
use tempfile::TempDir;

/// A compiled fixture, in a temporary folder of its own.
pub struct Program {
    directory: TempDir,
}

impl Program {
    /// Copies the fixtures to a new folder, and there runs `recipe`, a shell command that must make the file `prog`.
    pub fn build(recipe: &str) -> Program {
        let program = Program { directory: TempDir::new().unwrap() };
        for fixture in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/symbols/fixtures")).unwrap() {
            let fixture = fixture.unwrap();
            fs::copy(fixture.path(), program.directory.path().join(fixture.file_name())).unwrap();
        }
        program.shell(recipe);
        program
    }

    pub fn shell(&self, command: &str) {
        let output = Command::new("sh").args(["-ec", command]).current_dir(&self.directory).output().unwrap();
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn path(&self) -> PathBuf {
        self.directory.path().join("prog")
    }

    pub fn module(&self) -> Rc<Module> {
        Rc::new(open(&self.path()).unwrap())
    }

    /// The number of the line in the fixture `file` that ends in the comment `// marker`.
    pub fn line(&self, file: &str, marker: &str) -> u32 {
        let source = fs::read_to_string(self.directory.path().join(file)).unwrap();
        source.lines().position(|line| line.ends_with(&format!("// {marker}"))).unwrap() as u32 + 1
    }
}

pub fn open(path: &Path) -> anyhow::Result<Module> {
    Module::open(&File::open(path)?, path, Path::new("/"))
}
