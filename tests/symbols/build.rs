//! Compiles the fixtures.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use harness::Folder;
use propmon::internals::target::symbols::Module;

/// A compiled fixture, in a temporary folder of its own.
pub struct Program {
    pub folder: Folder,
}

impl Program {
    /// Copies the fixtures to a new folder, and there runs `recipe`, a shell command that must make the file `prog`.
    pub fn build(recipe: &str) -> Program {
        let folder = Folder::new();
        folder.copy_in("tests/symbols/fixtures/*").shell(recipe);
        Program { folder }
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path("prog")
    }

    pub fn module(&self) -> Rc<Module> {
        Rc::new(open(&self.path()).unwrap())
    }

    /// The number of the line in the fixture `file` that ends in the comment `// marker`.
    pub fn line(&self, file: &str, marker: &str) -> u32 {
        let source = self.folder.read(file);
        source.lines().position(|line| line.ends_with(&format!("// {marker}"))).unwrap() as u32 + 1
    }
}

pub fn open(path: &Path) -> anyhow::Result<Module> {
    Module::open(&File::open(path)?, path, Path::new("/"))
}
