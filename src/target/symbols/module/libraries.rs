//! Finds the libraries that the dynamic loader would give a program, without running anything.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use object::elf;

use super::Module;

const CACHE: &str = "/etc/ld.so.cache";
const SYSTEM_FOLDERS: [&str; 6] =
    ["/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu", "/lib64", "/usr/lib64", "/lib", "/usr/lib"];

/// A program together with the libraries that it needs.
pub struct LinkedProgram {
    /// The program, and then its libraries in the loader's order.
    pub modules: Vec<Module>,
    /// The names of the libraries that were not found.
    pub missing: Vec<String>,
}

impl LinkedProgram {
    pub fn open(program: &Path) -> Result<LinkedProgram> {
        let mut linked = LinkedProgram { modules: vec![open(program)?], missing: Vec::new() };
        let cache = fs::read(CACHE).unwrap_or_default();
        let mut seen = Vec::new();
        let mut next = 0;
        while let Some(module) = linked.modules.get(next) {
            let mut names: Vec<String> = module.elf.dynamic_strings(elf::DT_NEEDED).map(str::to_owned).collect();
            names.retain(|name| !seen.contains(name));
            let folders = folders(module, &linked.modules[0]);
            for name in names {
                let cached = cache.split(|&byte| byte == 0).map(|path| Path::new(OsStr::from_bytes(path)));
                let paths = (name.contains('/').then(|| PathBuf::from(&name)).into_iter())
                    .chain(folders.iter().map(|folder| folder.join(&name)))
                    .chain(cached.filter(|path| path.is_absolute() && path.ends_with(&name)).map(Path::to_owned))
                    .chain(SYSTEM_FOLDERS.iter().map(|folder| Path::new(folder).join(&name)));
                match paths.filter(|path| path.is_file()).find_map(|path| open(&path).ok()) {
                    Some(library) => linked.modules.push(library),
                    None => linked.missing.push(name.clone()),
                }
                seen.push(name);
            }
            next += 1;
        }
        Ok(linked)
    }
}

fn open(path: &Path) -> Result<Module> {
    let failure = || format!("cannot read {}", path.display());
    anyhow::ensure!(path.metadata().with_context(failure)?.is_file(), "{}: it is not a file", failure());
    let path = path.canonicalize().with_context(failure)?;
    Module::open(&File::open(&path).with_context(failure)?, &path, Path::new("/"))
}

/// The folders in which the loader looks for `module`'s libraries before it tries the system's own.
fn folders(module: &Module, program: &Module) -> Vec<PathBuf> {
    let listed = |owner: &Module, tag| -> Vec<PathBuf> {
        let origin = owner.path().parent().unwrap_or(Path::new("/")).to_string_lossy();
        let folders = owner.elf.dynamic_strings(tag).flat_map(|list| list.split(':'));
        folders.map(|folder| folder.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", &origin).into()).collect()
    };
    let chosen = std::env::var_os("LD_LIBRARY_PATH").map_or(Vec::new(), |list| std::env::split_paths(&list).collect());
    [listed(module, elf::DT_RPATH), listed(program, elf::DT_RPATH), chosen, listed(module, elf::DT_RUNPATH)].concat()
}
