//! Opens the executable and the libraries of a process that is not traced. Only `/proc` is read, so the process neither
//! stops nor can tell.

use std::collections::HashSet;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};

use super::modules::root_of;
use crate::target::process::{self, Mapping, Pid, proc};
use crate::target::symbols::Module;

/// The modules of the process `pid`, the executable first, and a message for each library that cannot be read.
pub fn mapped_modules(pid: Pid) -> Result<(Vec<Module>, Vec<String>)> {
    ensure!(!proc::has_ended(pid), "there is no process {pid}");
    // The first thread has no mappings once it has exited, though others may run on.
    let threads = proc::threads(pid).unwrap_or_default();
    let thread = threads.into_iter().find(|&thread| process::maps(thread).is_ok()).unwrap_or(pid);
    let mappings = process::maps(thread).with_context(|| format!("cannot read the mappings of process {pid}"))?;
    let root = root_of(thread);
    let (executable, path) = process::open_executable(thread)?;
    let mut modules = vec![Module::open(&executable, &path, &root)?];
    let mut unreadable = Vec::new();
    let mut seen = HashSet::new();
    let is_code = |mapping: &&Mapping| mapping.executable && !mapping.shared && mapping.inode != 0;
    for mapping in mappings.iter().filter(is_code) {
        if !seen.insert((mapping.device, mapping.inode)) || mapping.path == path {
            continue;
        }
        let opened = mapping.open(thread).and_then(|file| {
            // A JIT compiler may map a file of its own making, which is no library.
            let mut magic = [0; 4];
            let is_elf = file.read_exact_at(&mut magic, 0).is_ok() && magic == *b"\x7fELF";
            is_elf.then(|| Module::open(&file, &mapping.path, &root)).transpose()
        });
        match opened {
            Ok(library) => modules.extend(library),
            Err(error) => unreadable.push(format!("{error:#}")),
        }
    }
    Ok((modules, unreadable))
}
