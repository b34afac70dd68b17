//! An executable or a library: opening it, and keeping what has been read from it.
//!
//! - `extents` divides its code into functions, with `gaps` for the code that nothing describes.
//! - `code` answers questions about its machine code, and `go` those about Go's tables.
//! - `system_calls` finds the instructions that enter the kernel.
//! - `cache` shares modules between processes, and `libraries` finds the ones that a program needs.
//! - `origin` tells whether its file has been overwritten since.

mod cache;
mod code;
mod extents;
mod gaps;
mod go;
mod goroutines;
mod libraries;
mod origin;
mod system_calls;

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, ensure};
use gimli::{DebugFrame, EhFrame};
use object::Object;

pub use self::cache::ModuleCache;
pub use self::code::RegisterUse;
pub use self::goroutines::{GoroutineLayout, go_code_named, goroutine_layout};
pub use self::libraries::LinkedProgram;
use self::origin::Origin;
pub use self::system_calls::SystemCallSite;
use self::system_calls::SystemCalls;
use super::dwarf::cfi::{FrameTable, UnwindRules};
use super::dwarf::{DebugInfo, Die, cfi};
use super::elf::separate::{DebugFile, Locator, download_debug_file};
use super::elf::symbol_table::{SymbolKind, SymbolTable};
use super::elf::{self, Elf, Reader, symbol_table};
use super::go::{FunctionTable, GoFunction};
use super::names::{NamePattern, demangle};
use super::source::SourceFiles;
use super::unwind::{CompiledBlocks, InferredRules};
use super::{Extent, ExtentKind, Type, TypeId};
use crate::base::address::{Address, FileAddress, LoadBias};
use crate::target::arch::branches::Branch;
use crate::target::arch::register::RSP;

/// An ELF executable or shared library. Only its headers are read when it is opened. Everything else is read when it is
/// first asked for, and kept.
pub struct Module {
    pub(super) elf: Elf,
    locator: Locator,
    /// The time at which the module's file was last written.
    pub built: Option<SystemTime>,
    origin: Option<Origin>,
    /// The build id, which is read at once so that it outlasts an overwriting of the file.
    build_id: Option<Vec<u8>>,
    debug_file: OnceCell<Option<DebugFile>>,
    /// The debug file that debuginfod has delivered in this run, with the symbols that the module has thanks to it. It
    /// is asked for only when DWARF is needed, by which time `debug_file` and `table` may have been read without it.
    downloaded: OnceCell<(DebugFile, SymbolTable)>,
    debug_info: OnceCell<Result<Option<DebugInfo>>>,
    dynamic_table: OnceCell<SymbolTable>,
    table: OnceCell<SymbolTable>,
    go: OnceCell<Option<FunctionTable>>,
    goroutine_layout: OnceCell<Option<GoroutineLayout>>,
    eh_frame: OnceCell<Option<FrameTable<EhFrame<Reader>>>>,
    debug_frame: OnceCell<Option<FrameTable<DebugFrame<Reader>>>>,
    pub(super) unwind_blocks: CompiledBlocks,
    pub(super) inferred_rules: InferredRules,
    stubs: OnceCell<Vec<Extent>>,
    inferred_functions: OnceCell<Vec<Range<FileAddress>>>,
    pub(super) lone_jumps: OnceCell<Vec<Branch>>,
    long_branches: OnceCell<Vec<Branch>>,
    system_calls: OnceCell<SystemCalls>,
    got_slots: OnceCell<HashMap<FileAddress, symbol_table::Callee>>,
    pub(super) sources: SourceFiles,
    /// Caches, by the index of a compilation unit, the code without a source line that may be left over from inlined
    /// calls which LLVM merged.
    pub(super) merged: RefCell<HashMap<u32, Rc<[MergedCode]>>>,
    pub(super) types: RefCell<HashMap<TypeId, Rc<Type>>>,
    /// Caches [`Module::exports`]: for each function name, whether other modules can call it. A monitored script or
    /// build starts many processes, and each needs the same names looked up in the same libraries.
    exported: RefCell<HashMap<String, bool>>,
    /// Caches [`Module::has_text`], which is asked again whenever a process loads another library.
    texts: RefCell<HashMap<String, bool>>,
    undescribed: OnceCell<Box<Module>>,
}

/// The instructions without a source line in one function or inlined call. When LLVM merges inlined calls it drops
/// their line, so these instructions may be all that is left of some calls.
pub struct MergedCode {
    /// The name of the function, out of line or inlined, that contains these instructions without a source line.
    pub scope: String,
    pub addresses: Vec<FileAddress>,
    /// The names of the functions that the source of `scope` calls, but for which its machine code has neither a call
    /// nor an inlined copy. LLVM may have merged those calls into the instructions at `addresses`.
    pub lost: HashSet<String>,
}

impl std::fmt::Debug for Module {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_tuple("Module").field(&self.path()).finish()
    }
}

impl Module {
    /// Opens the executable or library in `file`. `path` is the file's name in the monitored process, and `root` is
    /// that process's root directory as the monitor sees it.
    pub fn open(file: &File, path: &Path, root: &Path) -> Result<Module> {
        let built = file.metadata().and_then(|file| file.modified()).ok();
        Ok(Module { origin: Origin::new(file).ok(), ..Module::new(elf::mapped(file), path, root, built)? })
    }

    /// Opens a module that has no file, such as the vDSO.
    pub fn from_bytes(bytes: Vec<u8>, name: &str) -> Result<Module> {
        Module::new(Ok(elf::owned(bytes)), Path::new(name), Path::new("/"), None)
    }

    fn new(data: Result<Reader>, path: &Path, root: &Path, built: Option<SystemTime>) -> Result<Module> {
        let is_whole = |elf: Elf| {
            ensure!(!elf.segments.is_empty(), "it is neither a program nor a shared library");
            ensure!(elf.segments.iter().all(|segment| segment.file.end <= elf.data.len() as u64), "it is truncated");
            Ok(elf)
        };
        let elf = data.and_then(Elf::parse).and_then(is_whole);
        let locator = Locator { path: path.to_owned(), root: root.to_owned() };
        Ok(Module::unread(elf.with_context(|| format!("cannot read {}", path.display()))?, locator, built))
    }

    fn unread(elf: Elf, locator: Locator, built: Option<SystemTime>) -> Module {
        Module {
            build_id: elf.object().and_then(|file| Some(file.build_id().ok()??.to_vec())),
            elf,
            sources: SourceFiles::new(locator.clone(), built),
            locator,
            built,
            origin: None,
            debug_file: OnceCell::new(),
            downloaded: OnceCell::new(),
            debug_info: OnceCell::new(),
            dynamic_table: OnceCell::new(),
            table: OnceCell::new(),
            go: OnceCell::new(),
            goroutine_layout: OnceCell::new(),
            eh_frame: OnceCell::new(),
            debug_frame: OnceCell::new(),
            unwind_blocks: CompiledBlocks::default(),
            inferred_rules: InferredRules::default(),
            stubs: OnceCell::new(),
            inferred_functions: OnceCell::new(),
            lone_jumps: OnceCell::new(),
            long_branches: OnceCell::new(),
            system_calls: OnceCell::new(),
            got_slots: OnceCell::new(),

            merged: RefCell::default(),
            types: RefCell::default(),
            exported: RefCell::default(),
            texts: RefCell::default(),
            undescribed: OnceCell::new(),
        }
    }

    /// A view of this executable or library that ignores its DWARF, to save the time of reading it. The instructions to
    /// probe that are found through the view are valid, but have no type information and leave out inlined calls.
    pub fn undescribed(&self) -> &Module {
        self.undescribed.get_or_init(|| {
            let unread = Module::unread(self.elf.clone(), self.locator.clone(), None);
            Box::new(Module { debug_info: Ok(None).into(), ..unread })
        })
    }

    pub fn path(&self) -> &Path {
        &self.locator.path
    }

    /// The linker's hash of the file, in lower-case hexadecimal.
    pub fn build_id(&self) -> Option<String> {
        self.build_id.as_deref().map(elf::separate::hexadecimal)
    }

    /// Whether the file has been overwritten in place since it was opened. If so, only the module's path, span and build
    /// id may be asked for. Anything else would read the new file's bytes, or raise `SIGBUS` if that is shorter.
    pub fn is_overwritten(&self) -> bool {
        self.origin.as_ref().is_some_and(|origin| origin.is_overwritten(self.build_id.as_deref()))
    }

    pub fn soname(&self) -> Option<&str> {
        self.elf.soname()
    }

    pub fn is_go(&self) -> bool {
        [".gopclntab", ".go.buildinfo", ".note.go.buildid"].iter().any(|name| self.elf.section(name).is_some())
    }

    pub fn entry(&self) -> FileAddress {
        self.elf.entry
    }

    /// The addresses from the start of the module's first loaded segment to the end of its last.
    pub fn span(&self) -> Range<FileAddress> {
        let ranges = self.elf.segments.iter().map(|segment| segment.addresses.clone());
        ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
    }

    /// The load bias, which is what the loader added to the module's addresses. The arguments describe any executable
    /// mapping of the module.
    pub fn bias(&self, mapping_start: Address, file_offset: u64) -> Option<LoadBias> {
        self.elf.bias(mapping_start, file_offset)
    }

    /// The file's contents from `address` to the end of its segment.
    pub fn bytes(&self, address: FileAddress) -> Option<&[u8]> {
        self.elf.bytes(address)
    }

    /// The value of the constant pointer at `address` once the loader has filled it in, less the load bias.
    pub fn pointer_at(&self, address: FileAddress) -> Option<FileAddress> {
        self.elf.relocated_word(address).map(FileAddress::new)
    }

    /// The address range of the symbol that the module defines under `name`, which is compared without demangling. For
    /// a thread-local symbol, it is a range of offsets in the module's thread-local block.
    pub fn symbol(&self, name: &str) -> Option<Range<FileAddress>> {
        Some(self.dynamic_table().defined(name).or_else(|| self.table().defined(name))?.range())
    }

    /// Whether other modules can call a function of this source-level name.
    pub fn exports(&self, name: &str) -> bool {
        *self.exported.borrow_mut().entry(name.to_owned()).or_insert_with(|| {
            let pattern = NamePattern::new(name);
            let mut symbols = self.dynamic_table().symbols.iter();
            symbols.any(|it| it.is_function() && !it.local && pattern.matches_symbol(it.raw_name()))
        })
    }

    /// The address of the GOT slot in which the dynamic loader puts the address of its lazy-binding routine.
    pub fn plt_resolver_slot(&self) -> Option<FileAddress> {
        self.elf.dynamic_address(object::elf::DT_PLTGOT)?.checked_add(16)
    }

    /// Whether the function has only its return address on the stack just before the instruction at `address`, so that
    /// a jump there can be a tail call. `None` if no unwind information says.
    pub fn frame_is_empty(&self, address: FileAddress) -> Option<bool> {
        match self.go_function(address) {
            Some(function) => Some(function.frame_size(address)? == 0),
            // A PLT stub has pushed nothing on the stack. Its unwind information is no help: linkers give a DWARF
            // expression for it, or nothing at all.
            None if self.stub_at(address).is_some_and(|stub| stub.kind == ExtentKind::Stub) => Some(true),
            None => Some(self.frame_rules(address)?.cfa.as_register_offset() == Some((RSP, 8))),
        }
    }

    fn debug_file(&self) -> Option<&DebugFile> {
        let downloaded = self.downloaded.get().map(|(file, _)| file);
        downloaded.or_else(|| self.debug_file.get_or_init(|| self.locator.debug_file(&self.elf)).as_ref())
    }

    /// The file that has the module's DWARF, which is the module itself or its separate debug file, and that file's
    /// path.
    pub(super) fn debug_source(&self) -> Option<(&Elf, &Path)> {
        let has_dwarf = |(elf, _): &(&Elf, &Path)| elf.section(".debug_info").is_some();
        let separate = || self.debug_file().map(|file| (&file.elf, file.path.as_path()));
        Some((&self.elf, self.path())).filter(has_dwarf).or_else(|| separate().filter(has_dwarf))
    }

    pub(super) fn debug_info(&self) -> Result<Option<&DebugInfo>> {
        let load = || {
            if self.debug_source().is_none()
                && let Some(file) = download_debug_file(&self.elf)
            {
                let table = self.read_table(&file.elf);
                _ = self.downloaded.set((file, table));
            }
            let Some((elf, path)) = self.debug_source() else { return Ok(None) };
            DebugInfo::load(elf, path, &self.locator, self.elf.code())
        };
        match self.debug_info.get_or_init(load) {
            Ok(info) => Ok(info.as_ref()),
            Err(error) => Err(anyhow!("{error:#}")),
        }
    }

    pub(super) fn dynamic_table(&self) -> &SymbolTable {
        self.dynamic_table.get_or_init(|| SymbolTable::new(symbol_table::dynamic_symbols(&self.elf)))
    }

    /// Whether the module imports the dynamic symbol `name` from another module. The name is compared without
    /// demangling.
    pub fn imports(&self, name: &str) -> bool {
        self.dynamic_table().imports(name)
    }

    /// All the module's symbols. Those of a stripped module come from its debug file, or from its `.gnu_debugdata`.
    pub(super) fn table(&self) -> &SymbolTable {
        let is_stripped = || self.elf.section(".symtab").is_none();
        if let Some((_, table)) = self.downloaded.get().filter(|_| is_stripped()) {
            return table;
        }
        self.table.get_or_init(|| {
            let separate = is_stripped().then(|| self.debug_file()).flatten();
            self.read_table(separate.map_or(&self.elf, |file| &file.elf))
        })
    }

    /// Joins the module's dynamic symbols with the `.symtab` of `source`, which is the module or its debug file.
    fn read_table(&self, source: &Elf) -> SymbolTable {
        let mut symbols = self.dynamic_table().symbols.clone();
        let full = symbol_table::static_symbols(source);
        symbols.extend(if full.is_empty() { symbol_table::embedded_symbols(&self.elf) } else { full });
        SymbolTable::new(symbols)
    }

    pub(super) fn go(&self) -> Option<&FunctionTable> {
        self.go.get_or_init(|| self.is_go().then(|| FunctionTable::find(&self.elf)).flatten()).as_ref()
    }

    pub(super) fn go_function(&self, address: FileAddress) -> Option<GoFunction<'_>> {
        self.go()?.function_at(address)
    }

    pub(super) fn eh_frame(&self) -> Option<&FrameTable<EhFrame<Reader>>> {
        self.eh_frame.get_or_init(|| cfi::eh_frame(&self.elf)).as_ref()
    }

    pub(super) fn debug_frame(&self) -> Option<&FrameTable<DebugFrame<Reader>>> {
        self.debug_frame
            .get_or_init(|| cfi::debug_frame(self.debug_source().map_or(&self.elf, |(elf, _)| elf)))
            .as_ref()
    }

    /// The rules for unwinding out of the function at `address`, from Go's table or from the call frame information.
    pub(super) fn frame_rules(&self, address: FileAddress) -> Option<UnwindRules> {
        match self.go_function(address) {
            Some(function) if function.is_outermost() => None,
            Some(function) => function.frame_size(address).map(UnwindRules::plain),
            None => self
                .eh_frame()
                .and_then(|entries| entries.rules(address))
                .or_else(|| self.debug_frame()?.rules(address)),
        }
    }

    /// The demangled name of the function symbol that covers `address`, or else starts there.
    pub(super) fn symbol_name(&self, address: FileAddress) -> Option<String> {
        let symbol = self.table().function_around(address).or_else(|| self.table().functions_at(address).next())?;
        Some(demangle(symbol.name()).into_owned())
    }

    /// The DWARF entry of the function whose first instruction is at `address`.
    pub(super) fn function_starting_at(&self, address: FileAddress) -> Result<Option<Die<'_>>> {
        let Some(info) = self.debug_info()? else { return Ok(None) };
        let Some(function) = info.function_at(address)? else { return Ok(None) };
        Ok((function.entry_address()? == Some(address)).then_some(function))
    }

    /// The addresses at which the section `name` is loaded.
    pub fn section(&self, name: &str) -> Option<Range<FileAddress>> {
        Some(self.elf.section(name)?.addresses.clone())
    }

    /// Whether the module defines the symbol `name`, compared without demangling, and other modules can use it.
    pub fn has_global_symbol(&self, name: &str) -> bool {
        self.table().defined(name).is_some_and(|symbol| !symbol.local)
    }

    /// Whether the module defines the symbol `name`, compared without demangling, with external linkage: it is not
    /// `static`, though it may be hidden from other modules.
    pub fn has_external_symbol(&self, name: &str) -> bool {
        self.table().named(name).any(|symbol| symbol.kind != SymbolKind::Imported && !symbol.is_static)
    }

    /// The symbols that the module defines under a name that `is_wanted`, without demangling.
    pub fn definitions<'a>(
        &'a self,
        is_wanted: &'a dyn Fn(&[u8]) -> bool,
    ) -> impl Iterator<Item = &'a symbol_table::Symbol> {
        self.table().symbols.iter().filter(|symbol| symbol.kind != SymbolKind::Imported && is_wanted(symbol.raw_name()))
    }

    /// Whether the module's file name or soname `is_wanted`, or the name of a file that it says it was linked from.
    pub fn has_file(&self, is_wanted: &dyn Fn(&[u8]) -> bool) -> bool {
        let file_name = self.path().file_name().map(|name| name.as_encoded_bytes());
        file_name.into_iter().chain(self.soname().map(str::as_bytes)).any(is_wanted)
            || symbol_table::names_file(&self.elf, is_wanted)
    }

    /// Whether `text` occurs in the module's read-only data.
    pub fn has_text(&self, text: &str) -> bool {
        *self.texts.borrow_mut().entry(text.to_owned()).or_insert_with(|| {
            self.elf.contents(".rodata").is_ok_and(|data| memchr::memmem::find(data.bytes(), text.as_bytes()).is_some())
        })
    }

    /// The addresses of the `static` symbols called `name`, compared without demangling. Several source files may each
    /// have one.
    pub fn static_symbols(&self, name: &str) -> impl Iterator<Item = FileAddress> {
        self.table().named(name).filter(|symbol| symbol.is_static).map(|symbol| symbol.address)
    }

    /// The mangled name and the address of each function that is not `static`. A function that is in both `.dynsym` and
    /// `.symtab` is listed twice.
    pub fn external_functions(&self) -> impl Iterator<Item = (&[u8], FileAddress)> {
        let functions = self.table().symbols.iter().filter(|symbol| symbol.kind == SymbolKind::Function);
        functions.filter(|symbol| !symbol.is_static).map(|symbol| (symbol.raw_name(), symbol.address))
    }
}
