//! The executable and libraries of a process, and backtraces through them.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use anyhow::{Context, Result};

use super::host::Host;
use crate::bind::program::Loaded;
use crate::process::{self, Mapping, Pid, Registers, proc};
use crate::report::Frame;
use crate::symbols::{self, Definition, Module};

/// Every file that has been opened, so that processes share what was learnt of it.
#[derive(Default)]
pub struct Library {
    /// By device, inode, size and time of change. `None` is the vDSO.
    modules: HashMap<Option<[u64; 5]>, Rc<Module>>,
    definitions: HashMap<(*const Module, String), Rc<Definition>>,
}

/// The modules of one process, the executable first.
#[derive(Clone, Default)]
pub struct Modules {
    pub loaded: Vec<Loaded>,
    /// For each, the start and the inode of the mapping by which it was found.
    origins: Vec<(u64, u64)>,
    /// Libraries whose files could not be read, with the reason.
    pub unreadable: Vec<String>,
}

impl Library {
    pub fn definition(&mut self, module: &Module, name: &str) -> Result<Rc<Definition>> {
        let key = (std::ptr::from_ref(module), name.to_owned());
        if !self.definitions.contains_key(&key) {
            self.definitions.insert(key.clone(), Rc::new(module.function(name)?));
        }
        Ok(self.definitions[&key].clone())
    }

    fn open(&mut self, host: &Host, mapping: &Mapping, is_executable: bool) -> Result<Rc<Module>> {
        let tid = host.worker.get();
        let file = match mapping.is_vdso() {
            true => None,
            false if is_executable => Some(process::open_executable(tid)?.0),
            false => Some(mapping.open(tid)?),
        };
        let metadata = file.as_ref().map(|file| file.metadata()).transpose()?;
        let key =
            metadata.map(|file| [file.dev(), file.ino(), file.size(), file.mtime() as u64, file.mtime_nsec() as u64]);
        if let Some(known) = self.modules.get(&key) {
            return Ok(known.clone());
        }
        let module = match file {
            Some(file) => Module::open(&file, &mapping.path, &root_of(tid))?,
            None => Module::from_bytes(
                host.memory.read_vec(mapping.start, (mapping.end - mapping.start) as usize)?,
                "[vdso]",
            )?,
        };
        Ok(self.modules.entry(key).or_insert(Rc::new(module)).clone())
    }
}

/// Debug files are read late, perhaps after this thread has gone, so its root is used only if it is not ours.
fn root_of(tid: Pid) -> std::path::PathBuf {
    let view = |tid| (proc::path(tid, "ns/mnt").read_link().ok(), proc::path(tid, "root").read_link().ok());
    if view(tid) == view(Pid::this()) { "/".into() } else { proc::path(tid, "root") }
}

impl Modules {
    /// Brings the list up to date. Returns the modules that have gone, or `None` if nothing has changed.
    pub fn refresh(&mut self, host: &Host, library: &mut Library) -> Result<Option<Vec<Loaded>>> {
        let tid = host.worker.get();
        let mut mappings = process::maps(tid)?;
        mappings.retain(|mapping| mapping.executable && !mapping.shared && (mapping.inode != 0 || mapping.is_vdso()));
        let entry = proc::auxv(tid)?.get(libc::AT_ENTRY).unwrap_or(0);
        mappings.sort_by_key(|mapping| !mapping.contains(entry));

        let mut fresh = Modules::default();
        for mapping in &mappings {
            let origin = (mapping.start, mapping.inode);
            let is_executable = fresh.loaded.is_empty();
            let loaded = match self.origins.iter().position(|known| *known == origin) {
                Some(known) => self.loaded[known].clone(),
                None if fresh.at(mapping.start).is_some() => continue,
                None => match library.open(host, mapping, is_executable).and_then(|module| place(module, mapping)) {
                    Ok(loaded) => loaded,
                    Err(error) if is_executable || process::is_gone(&error) => return Err(error),
                    // A compiler at run time may map a file of its own making.
                    Err(_) if !starts_like_elf(host, mapping) => continue,
                    Err(error) => {
                        fresh.unreadable.push(format!("{error:#}"));
                        continue;
                    }
                },
            };
            fresh.loaded.push(loaded);
            fresh.origins.push(origin);
        }
        let gone = self.loaded.iter().zip(&self.origins).filter(|(_, origin)| !fresh.origins.contains(origin));
        let changes = (fresh.origins != self.origins).then(|| gone.map(|(loaded, _)| loaded.clone()).collect());
        *self = fresh;
        Ok(changes)
    }

    pub fn at(&self, address: u64) -> Option<&Loaded> {
        self.loaded.iter().find(|loaded| loaded.span().contains(&address))
    }

    /// The source-level frames at an address, innermost first. A return address stands for the call before it.
    pub fn frames_at(&self, address: u64, is_return_address: bool) -> Vec<Frame> {
        let inside = address.wrapping_sub(is_return_address.into());
        let Some(loaded) = self.at(inside) else { return vec![Frame { address, ..Frame::default() }] };
        let mut frames = loaded.module.source_frames(inside.wrapping_sub(loaded.bias));
        frames.resize(frames.len().max(1), Default::default());
        let module = Some(loaded.module.path().to_string_lossy().into_owned());
        let frame = |symbols::SourceFrame { function, file, line }| Frame {
            address,
            function,
            file,
            line,
            module: module.clone(),
            built: loaded.module.built,
        };
        frames.into_iter().map(frame).collect()
    }

    /// With `is_past`, the pc is behind the instruction that matters.
    pub fn backtrace(&self, host: &Host, registers: &Registers, is_past: bool) -> Vec<Frame> {
        let module_at = |address| self.at(address).map(|loaded| (loaded.module.clone(), loaded.bias));
        let stack = symbols::unwind(&process::dwarf_order(registers), &module_at, &|address| {
            host.memory.read_u64(address).ok()
        });
        let frames = stack.iter().enumerate();
        frames
            .flat_map(|(depth, frame)| self.frames_at(frame.pc, frame.is_return_address || depth == 0 && is_past))
            .collect()
    }
}

fn place(module: Rc<Module>, mapping: &Mapping) -> Result<Loaded> {
    let bias = module.bias(mapping.start, mapping.offset);
    Ok(Loaded {
        bias: bias.with_context(|| format!("{} is not mapped as its headers say", mapping.path.display()))?,
        module,
    })
}

fn starts_like_elf(host: &Host, mapping: &Mapping) -> bool {
    host.memory.read_vec(mapping.start.wrapping_sub(mapping.offset), 4).is_ok_and(|magic| magic == b"\x7fELF")
}
