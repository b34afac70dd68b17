//! The executable and libraries of a process, and backtraces through them.

use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result};

use super::Remote;
use super::module_history::{ModuleHistory, name_frames};
use crate::base::address::{Address, LoadBias};
use crate::base::report::StackFrame;
use crate::check::bind::program::LoadedModule;
use crate::engine::{Engine, Machine, Stacks, TakenFrame};
use crate::target::process::{self, Mapping, PAGE_SIZE, Pid, Registers, loader, proc};
use crate::target::symbols::{self, Extent, ExtentKind, ModuleCache};

/// The modules of one process, the executable first.
#[derive(Clone, Default)]
pub struct Modules {
    pub loaded: Vec<LoadedModule>,
    /// The inode of the file that each module in `loaded` is mapped from.
    inodes: Vec<u64>,
    /// Libraries whose files could not be read, with the reason.
    pub unreadable: Vec<String>,
    history: ModuleHistory,
}

/// The address ranges of the modules that have come and gone since the list was last brought up to date.
pub struct Changes {
    pub loaded: Vec<Range<Address>>,
    pub unloaded: Vec<Range<Address>>,
}

/// The folder under which a thread's paths can be opened. Debug files are read late, perhaps after the thread has gone,
/// so its `/proc/TID/root` is used only if its root is not ours.
pub(super) fn root_of(tid: Pid) -> std::path::PathBuf {
    let view = |tid| (proc::path(tid, "ns/mnt").read_link().ok(), proc::path(tid, "root").read_link().ok());
    // Use our own root if the thread has the same mount namespace and root as we do. Do so too if neither `/proc` link
    // can be read, as for a process that is not dumpable.
    if [view(Pid::this()), (None, None)].contains(&view(tid)) { "/".into() } else { proc::path(tid, "root") }
}

impl Modules {
    /// Brings the list of the executable and its libraries up to date with the process's mappings. Returns
    /// `None` if none has been loaded or unloaded.
    pub fn refresh(&mut self, remote: &Remote, library: &mut ModuleCache) -> Result<Option<Changes>> {
        let mappings = remote.memory.maps()?;
        let mut fresh = Modules::default();
        match self.loaded.first() {
            Some(executable) => fresh.add(executable.clone(), 0),
            None => fresh.add(open_executable(remote, library)?, 0),
        }
        // A library counts as still loaded while any part of its file is mapped in its address range. The mapping need
        // not be executable, since a program may move its code to anonymous memory, for huge pages.
        let mut gone = Vec::new();
        for (loaded, &inode) in self.loaded.iter().zip(&self.inodes).skip(1) {
            let span = loaded.span();
            if mappings.iter().any(|it| it.inode == inode && it.start < span.end && span.start < it.end) {
                fresh.add(loaded.clone(), inode);
            } else {
                gone.push(span);
            }
        }
        let kept = fresh.loaded.len();
        for (index, mapping) in mappings.iter().enumerate() {
            let is_moved_code = |next: &Mapping| next.start == mapping.end && next.executable && next.inode == 0;
            let is_header = mapping.offset == 0 && mappings.get(index + 1).is_some_and(is_moved_code);
            let is_module =
                (mapping.executable || is_header) && !mapping.shared && (mapping.inode != 0 || mapping.is_vdso());
            let is_known =
                |loaded: &LoadedModule| loaded.span().start < mapping.end && mapping.start < loaded.span().end;
            if !is_module || fresh.loaded.iter().any(is_known) {
                continue;
            }
            match open_library(remote, library, mapping) {
                Ok(loaded) => fresh.add(loaded, mapping.inode),
                Err(error) if process::is_gone(&error) => return Err(error),
                // An executable mapping of a file that is not ELF is no library, and no error. A JIT compiler may map
                // such a file of its own making.
                Err(_) if !starts_like_elf(remote, mapping) => {}
                Err(error) => fresh.unreadable.push(format!("{error:#}")),
            }
        }
        for span in &gone {
            remote.forget_patches(span);
        }
        let has_changed = self.loaded.is_empty() || !gone.is_empty() || fresh.loaded.len() > kept;
        *self = Modules { history: std::mem::take(&mut self.history), ..fresh };
        for loaded in &self.loaded {
            self.history.add(loaded);
        }
        let loaded = self.loaded[kept..].iter().map(LoadedModule::span).collect();
        Ok(has_changed.then_some(Changes { loaded, unloaded: gone }))
    }

    fn add(&mut self, loaded: LoadedModule, inode: u64) {
        self.loaded.push(loaded);
        self.inodes.push(inode);
    }

    pub fn at(&self, address: Address) -> Option<&LoadedModule> {
        self.loaded.iter().find(|loaded| loaded.span().contains(&address))
    }

    /// The function or other piece of code around an address, with its range in the process.
    pub fn extent_at(&self, address: Address) -> Option<Extent<Address>> {
        let loaded = self.at(address)?;
        let Extent { range, kind } = loaded.module.extent(loaded.in_file(address))?;
        Some(Extent { range: loaded.range(range), kind })
    }

    /// Whether an address is in the part of a procedure linkage table that calls the loader to bind a function.
    pub fn is_lazy_binding(&self, address: Address) -> bool {
        self.extent_at(address).is_some_and(|extent| extent.kind == ExtentKind::LazyBinding)
    }

    /// The executable, and then the libraries in the order in which the dynamic linker searches them. Those that are
    /// not on its list come last, and a static program has no list.
    pub fn in_lookup_order(&self, remote: &Remote) -> Vec<LoadedModule> {
        let read_list = || {
            let found = loader::find_rendezvous(&remote.memory, &proc::auxv(remote.worker.get()).ok()?).ok()?;
            // When `ld.so` is run as a command, it is itself the executable, and has no pointer to the list of loaded
            // libraries. So fall back on its `_r_debug` symbol.
            let own = || self.loaded.first().and_then(|first| Some(first.at(first.module.symbol("_r_debug")?.start)));
            loader::Rendezvous::read(&remote.memory, found.or_else(own)?).ok()?.objects(&remote.memory).ok()
        };
        let objects = read_list().unwrap_or_default();
        let mut modules = self.loaded.clone();
        if let Some(libraries) = modules.get_mut(1..) {
            libraries.sort_by_cached_key(|loaded| {
                let span = loaded.span();
                objects.iter().position(|object| span.contains(&object.dynamic)).unwrap_or(objects.len())
            });
        }
        modules
    }

    /// The source-level frames at an address, innermost first. A return address stands for the call before it.
    pub fn frames_at(&self, address: Address, is_return_address: bool) -> Vec<StackFrame> {
        let home = self.at(address - u64::from(is_return_address));
        match home.map(|loaded| self.history.number(loaded)) {
            // The history names each return address only once.
            Some(module @ 1..) if is_return_address => {
                self.frames_of(TakenFrame { return_address: address, module }).to_vec()
            }
            _ => name_frames(home, address, is_return_address),
        }
    }

    /// The source-level frames for a frame that a step has taken, perhaps in a library that has gone since.
    pub fn frames_of(&self, taken: TakenFrame) -> Rc<[StackFrame]> {
        self.history.frames_of(taken)
    }

    /// The path of the program that the process runs.
    pub fn executable(&self) -> Option<String> {
        Some(self.loaded.first()?.module.path().to_string_lossy().into_owned())
    }

    /// Answers a step's request for the unwind table that has this `key`, and returns the table's address.
    pub fn give_unwind_table(&self, engine: &mut Engine, machine: &dyn Machine, key: u64) -> Result<u64> {
        let chunk = Stacks::chunk(key);
        let overlaps = |loaded: &&LoadedModule| loaded.span().start < chunk.end && chunk.start < loaded.span().end;
        let mut present = Vec::from_iter(self.loaded.iter().filter(overlaps));
        present.sort_by_key(|loaded| loaded.span().start);
        let numbers = present.iter().map(|loaded| self.history.number(loaded)).collect();
        let rows = || self.history.unwind_rows(&present, &chunk);
        engine.stacks.give_table(&mut engine.image, machine, chunk.start, numbers, rows)
    }

    /// The frames of a stopped thread, innermost first. `is_past` says that the instruction to blame is the one before
    /// the pc, as after a watchpoint's trap.
    pub fn backtrace(&self, remote: &Remote, registers: &Registers, is_past: bool) -> Vec<StackFrame> {
        let frames = self.unwind(remote, registers).into_iter().enumerate();
        frames
            .flat_map(|(depth, (pc, is_return_address))| self.frames_at(pc, is_return_address || depth == 0 && is_past))
            .collect()
    }

    /// The address in each frame of a stopped thread's stack, innermost first, with whether it is a return address.
    pub fn unwind(&self, remote: &Remote, registers: &Registers) -> Vec<(Address, bool)> {
        let module_at = |address| self.at(address).map(|loaded| (loaded.module.clone(), loaded.bias));
        let stack =
            symbols::unwind(&registers.dwarf_order(), &module_at, &|address| remote.memory.read_u64(address).ok());
        stack.into_iter().map(|frame| (frame.pc, frame.is_return_address)).collect()
    }
}

/// Opens the executable. Its load bias comes from the entry point in the auxiliary vector, which holds even if no code
/// is mapped from the file any more.
fn open_executable(remote: &Remote, library: &mut ModuleCache) -> Result<LoadedModule> {
    let (file, path) = process::open_executable(remote.worker.get())?;
    let module = library.open(&file, &path, || root_of(remote.worker.get()))?;
    let entry = remote.auxv.get(libc::AT_ENTRY).context("the kernel does not say where the program was loaded")?;
    Ok(LoadedModule { bias: LoadBias::between(module.entry(), Address::new(entry)), module })
}

fn open_library(remote: &Remote, library: &mut ModuleCache, mapping: &Mapping) -> Result<LoadedModule> {
    let module = if mapping.is_vdso() {
        library.vdso(|| Ok(remote.memory.read_vec(mapping.start, (mapping.end - mapping.start) as usize)?))?
    } else {
        library.open(&mapping.open(remote.worker.get())?, &mapping.path, || root_of(remote.worker.get()))?
    };
    let bias = if mapping.executable {
        module.bias(mapping.start, mapping.offset)
    } else {
        Some(LoadBias::between(module.span().start.align_down(PAGE_SIZE), mapping.start))
    };
    Ok(LoadedModule {
        bias: bias.with_context(|| format!("{} is not mapped as its headers say", mapping.path.display()))?,
        module,
    })
}

fn starts_like_elf(remote: &Remote, mapping: &Mapping) -> bool {
    remote.memory.read_vec(mapping.start - mapping.offset, 4).is_ok_and(|magic| magic == b"\x7fELF")
}
