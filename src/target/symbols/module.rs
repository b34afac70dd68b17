//! An executable or a library, and the questions that can be put to it.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, ensure};
use gimli::{DebugFrame, EhFrame};

use super::cfi::{self, Entries, Rules};
use super::dwarf::DebugInfo;
use super::elf::{self, Elf, Reader};
use super::function::FUNCTIONS;
use super::merged::Merged;
use super::names::{Pattern, demangle};
use super::separate::{DebugFile, Locator};
use super::source::Source;
use super::table::{self, Kind, Table};
use super::term::RSP;
use super::variables::{CONSTANTS, Refusal, VARIABLES};
use super::{Definition, Extent, ExtentKind, Object, Site, SourceFrame, Type, TypeId, UnitId, go};

/// Only the headers are read when a module is opened. Everything else is read when first asked for, and kept.
pub struct Module {
    pub(super) elf: Elf,
    pub(super) locator: Locator,
    /// When its file was last written.
    pub built: Option<SystemTime>,
    debug_file: OnceCell<Option<DebugFile>>,
    debug_info: OnceCell<Result<Option<DebugInfo>>>,
    dynamic_table: OnceCell<Table>,
    table: OnceCell<Table>,
    go: OnceCell<Option<go::Table>>,
    eh_frame: OnceCell<Option<Entries<EhFrame<Reader>>>>,
    debug_frame: OnceCell<Option<Entries<DebugFrame<Reader>>>>,
    pub(super) stubs: OnceCell<Vec<Extent>>,
    pub(super) inferred_functions: OnceCell<Vec<Range<u64>>>,
    pub(super) lone_jumps: OnceCell<Vec<(u64, u64)>>,
    pub(super) long_branches: OnceCell<Vec<(u64, u64)>>,
    pub(super) slots: OnceCell<HashMap<u64, table::Callee>>,
    pub(super) sources: RefCell<HashMap<String, Option<Rc<Source>>>>,
    /// By the number of the unit.
    pub(super) merged: RefCell<HashMap<u32, Rc<[Merged]>>>,
    types: RefCell<HashMap<TypeId, Rc<Type>>>,
    /// Each process that a script or a build starts asks the same of the same libraries.
    exported: RefCell<HashMap<String, bool>>,
    undescribed: OnceCell<Box<Module>>,
}

impl std::fmt::Debug for Module {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_tuple("Module").field(&self.path()).finish()
    }
}

impl Module {
    /// `path` is the name of `file` in the target, and `root` is the target's root directory as we see it.
    pub fn open(file: &File, path: &Path, root: &Path) -> Result<Module> {
        let built = file.metadata().and_then(|file| file.modified()).ok();
        Ok(Module { built, ..Module::new(elf::mapped(file), path, root)? })
    }

    /// For a module that has no file, such as the vDSO.
    pub fn from_bytes(bytes: Vec<u8>, name: &str) -> Result<Module> {
        Module::new(Ok(elf::owned(bytes)), Path::new(name), Path::new("/"))
    }

    fn new(data: Result<Reader>, path: &Path, root: &Path) -> Result<Module> {
        let is_whole = |elf: Elf| {
            ensure!(!elf.segments.is_empty(), "it is neither a program nor a shared library");
            ensure!(elf.segments.iter().all(|segment| segment.file.end <= elf.data.len() as u64), "it is truncated");
            Ok(elf)
        };
        let elf = data.and_then(Elf::parse).and_then(is_whole);
        let locator = Locator { path: path.to_owned(), root: root.to_owned() };
        Ok(Module::unread(elf.with_context(|| format!("cannot read {}", path.display()))?, locator))
    }

    fn unread(elf: Elf, locator: Locator) -> Module {
        Module {
            elf,
            locator,
            built: None,
            debug_file: OnceCell::new(),
            debug_info: OnceCell::new(),
            dynamic_table: OnceCell::new(),
            table: OnceCell::new(),
            go: OnceCell::new(),
            eh_frame: OnceCell::new(),
            debug_frame: OnceCell::new(),
            stubs: OnceCell::new(),
            inferred_functions: OnceCell::new(),
            lone_jumps: OnceCell::new(),
            long_branches: OnceCell::new(),
            slots: OnceCell::new(),
            sources: RefCell::default(),
            merged: RefCell::default(),
            types: RefCell::default(),
            exported: RefCell::default(),
            undescribed: OnceCell::new(),
        }
    }

    /// This module as it would be with no DWARF, which is thus never read. Its sites have no types and no inlined
    /// copies, and can be used with the original.
    pub fn undescribed(&self) -> &Module {
        self.undescribed.get_or_init(|| {
            Box::new(Module { debug_info: Ok(None).into(), ..Module::unread(self.elf.clone(), self.locator.clone()) })
        })
    }

    pub fn path(&self) -> &Path {
        &self.locator.path
    }

    pub fn soname(&self) -> Option<&str> {
        self.elf.soname()
    }

    pub fn is_go(&self) -> bool {
        [".gopclntab", ".go.buildinfo", ".note.go.buildid"].iter().any(|name| self.elf.section(name).is_some())
    }

    pub fn entry(&self) -> u64 {
        self.elf.entry
    }

    /// From the start of the first loaded segment to the end of the last.
    pub fn span(&self) -> Range<u64> {
        let ranges = self.elf.segments.iter().map(|segment| segment.addresses.clone());
        ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
    }

    /// What the loader added to the module's addresses, given any executable mapping of it.
    pub fn bias(&self, mapping_start: u64, file_offset: u64) -> Option<u64> {
        self.elf.bias(mapping_start, file_offset)
    }

    /// The file's contents from `address` to the end of its segment.
    pub fn bytes(&self, address: u64) -> Option<&[u8]> {
        self.elf.bytes(address)
    }

    /// The address that a constant pointer holds once the loader has filled it in.
    pub fn pointer_at(&self, address: u64) -> Option<u64> {
        self.elf.relocated_word(address)
    }

    /// A defined symbol, by its raw name. For a thread-local one, the range is within the module's block.
    pub fn symbol(&self, name: &str) -> Option<Range<u64>> {
        Some(self.dynamic_table().defined(name).or_else(|| self.table().defined(name))?.range())
    }

    /// Whether other modules can call a function of this source-level name.
    pub fn exports(&self, name: &str) -> bool {
        *self.exported.borrow_mut().entry(name.to_owned()).or_insert_with(|| {
            let (pattern, mut symbols) = (Pattern::new(name), self.dynamic_table().symbols.iter());
            symbols.any(|it| it.is_function() && !it.local && pattern.matches_symbol(it.raw_name()))
        })
    }

    /// The slot that holds the address of the loader's lazy binder.
    pub fn plt_resolver_slot(&self) -> Option<u64> {
        self.elf.dynamic(object::elf::DT_PLTGOT)?.checked_add(16)
    }

    /// Every body that the name covers. Each source-level call passes exactly one of the sites.
    pub fn function(&self, name: &str) -> Result<Definition> {
        self.explained(self.find_function(name))
    }

    /// The site of the function that starts at `entry`, whether or not anything describes it.
    pub fn site_at(&self, entry: u64) -> Result<Site> {
        self.explained(self.entry_site(entry, None))
    }

    /// One site for each copy of a line. `file` is the end of a path.
    pub fn line(&self, file: &str, line: u32) -> Result<Vec<Site>> {
        self.explained(self.find_line(file, line))
    }

    /// A variable outside any function. The statics of the unit `near` come first.
    pub fn global(&self, name: &str, near: Option<UnitId>) -> Result<Option<Object>> {
        self.explained(self.find_global(name, near))
    }

    /// The value of an enumerator, or of one of Go's integer constants.
    pub fn enumerator(&self, name: &str, near: Option<UnitId>) -> Result<Option<i128>> {
        self.explained(self.find_enumerator(name, near))
    }

    pub fn describe(&self, id: TypeId) -> Result<Rc<Type>> {
        if let Some(known) = self.types.borrow().get(&id) {
            return Ok(known.clone());
        }
        let described = self.debug_info().and_then(|info| info.context("the type is another module's")?.describe(id));
        let described = Rc::new(self.explained(described)?);
        self.types.borrow_mut().insert(id, described.clone());
        Ok(described)
    }

    /// Candidates for a misspelt function.
    pub fn function_names(&self) -> Vec<String> {
        let mut names = self.names(&[Kind::Function, Kind::Indirect], &FUNCTIONS);
        names.extend(self.go().iter().flat_map(|table| table.functions()).map(|function| function.name()));
        names.into_iter().collect()
    }

    /// Candidates for a misspelt variable or enumerator.
    pub fn global_names(&self) -> Vec<String> {
        self.names(&[Kind::Data, Kind::ThreadLocal], &[VARIABLES, CONSTANTS].concat()).into_iter().collect()
    }

    fn names(&self, kinds: &[Kind], tags: &[gimli::DwTag]) -> BTreeSet<String> {
        let symbols = self.table().symbols.iter().filter(|symbol| kinds.contains(&symbol.kind) && !self.is_go());
        let mut names: BTreeSet<_> = symbols.map(|symbol| demangle(symbol.name()).into_owned()).collect();
        if let Ok(Some(info)) = self.debug_info() {
            let defined = info.all(tags).into_iter().flatten().filter(|die| !die.flag(gimli::DW_AT_declaration));
            names.extend(defined.filter_map(|die| die.suggested_name().ok()));
        }
        names
    }

    /// Candidates for a misspelt file.
    pub fn source_files(&self) -> Vec<String> {
        let mut files: BTreeSet<_> =
            self.go().iter().flat_map(|it| it.functions()).filter_map(|it| it.file(it.entry)).collect();
        if let Ok(Some(info)) = self.debug_info() {
            files.extend(
                info.units().filter_map(|(_, unit)| unit.files().ok()).flatten().filter(|it| !it.is_empty()).cloned(),
            );
        }
        files.into_iter().collect()
    }

    /// Whether only the return address is on the stack before this instruction, so that a jump can be a tail call.
    pub fn frame_is_empty(&self, address: u64) -> Option<bool> {
        match self.go_function(address) {
            Some(function) => Some(function.frame_size(address)? == 0),
            // Linkers describe the frame of a PLT by an expression, or not at all.
            None if self.stub_at(address).is_some_and(|stub| stub.kind == ExtentKind::Stub) => Some(true),
            None => Some(self.frame_rules(address)?.cfa.as_register_offset() == Some((RSP, 8))),
        }
    }

    /// The functions at an address, innermost first. There is always one, though it may have no name.
    pub fn source_frames(&self, address: u64) -> Vec<SourceFrame> {
        if let Some(function) = self.go_function(address) {
            return function.source_frames(address);
        }
        let described = self.debug_info().ok().flatten().and_then(|info| info.source_frames(address).ok());
        let mut frames = described.unwrap_or_else(|| vec![SourceFrame::default()]);
        if let Some(outermost) = frames.last_mut().filter(|frame| frame.function.is_none()) {
            outermost.function = self.symbol_name(address);
        }
        frames
    }

    fn explained<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| match error.is::<Refusal>() {
            true => error,
            false => anyhow!(
                "the debug information of {} is damaged: {error:#}; rebuild it, or remove it with `strip --strip-debug`",
                self.debug_source().map_or(self.path(), |(_, path)| path).display()
            ),
        })
    }

    fn debug_file(&self) -> Option<&DebugFile> {
        self.debug_file.get_or_init(|| self.locator.debug_file(&self.elf)).as_ref()
    }

    fn debug_source(&self) -> Option<(&Elf, &Path)> {
        let has_dwarf = |(elf, _): &(&Elf, &Path)| elf.section(".debug_info").is_some();
        let separate = || self.debug_file().map(|file| (&file.elf, file.path.as_path()));
        Some((&self.elf, self.path())).filter(has_dwarf).or_else(|| separate().filter(has_dwarf))
    }

    pub(super) fn debug_info(&self) -> Result<Option<&DebugInfo>> {
        let load = |(elf, path)| DebugInfo::load(elf, path, &self.locator, self.elf.code());
        match self.debug_info.get_or_init(|| self.debug_source().map_or(Ok(None), load)) {
            Ok(info) => Ok(info.as_ref()),
            Err(error) => Err(anyhow!("{error:#}")),
        }
    }

    fn dynamic_table(&self) -> &Table {
        self.dynamic_table.get_or_init(|| Table::new(table::dynamic_symbols(&self.elf)))
    }

    /// Whether it takes a symbol of this raw name from another module.
    pub fn imports(&self, name: &str) -> bool {
        self.dynamic_table().imports(name)
    }

    pub(super) fn table(&self) -> &Table {
        self.table.get_or_init(|| {
            let separate = self.elf.section(".symtab").is_none().then(|| self.debug_file()).flatten();
            let mut symbols = self.dynamic_table().symbols.clone();
            let full = table::static_symbols(separate.map_or(&self.elf, |file| &file.elf));
            symbols.extend(if full.is_empty() { table::embedded_symbols(&self.elf) } else { full });
            Table::new(symbols)
        })
    }

    pub(super) fn go(&self) -> Option<&go::Table> {
        self.go.get_or_init(|| self.is_go().then(|| go::Table::find(&self.elf)).flatten()).as_ref()
    }

    pub(super) fn go_function(&self, address: u64) -> Option<go::Function<'_>> {
        self.go()?.function_at(address)
    }

    pub(super) fn eh_frame(&self) -> Option<&Entries<EhFrame<Reader>>> {
        self.eh_frame.get_or_init(|| cfi::eh_frame(&self.elf)).as_ref()
    }

    pub(super) fn debug_frame(&self) -> Option<&Entries<DebugFrame<Reader>>> {
        self.debug_frame
            .get_or_init(|| cfi::debug_frame(self.debug_source().map_or(&self.elf, |(elf, _)| elf)))
            .as_ref()
    }

    pub(super) fn frame_rules(&self, address: u64) -> Option<Rules> {
        match self.go_function(address) {
            Some(function) if function.is_outermost() => None,
            Some(function) => function.frame_size(address).map(Rules::plain),
            None => self
                .eh_frame()
                .and_then(|entries| entries.rules(address))
                .or_else(|| self.debug_frame()?.rules(address)),
        }
    }
}
