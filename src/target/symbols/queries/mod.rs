//! The source-level questions that a [`Module`] answers: about functions, lines, variables and types.

pub(super) mod catalogue;

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow};

use self::catalogue::{Catalogue, StandardContents, catalogue};
use super::dwarf::{CONSTANTS, FUNCTIONS, VARIABLES};
use super::elf::symbol_table::SymbolKind;
use super::globals::{find_class_member, find_enumerator, find_global, find_type};
use super::model::QueryError;
use super::module::Module;
use super::names::demangle;
use super::sites::{
    Candidate, NameFilter, add_return_probes, candidates, entry_site, find_function, find_line, matching_names,
    overrides,
};
use super::static_probes::{find_static_probe, static_probe_names};
use super::unwind::unwind_rules;
use super::{ClassMember, Definition, Object, Site, SourceFrame, Type, TypeId, UnitId, VirtualMethod};
use crate::base::address::FileAddress;

impl Module {
    /// Finds the sites, or instructions to probe, of every function that `name` matches, including clones and inlined
    /// copies. Each source-level call passes exactly one of them.
    pub fn function(&self, name: &str) -> Result<Definition> {
        self.explained(find_function(self, name))
    }

    /// Completes the inlined calls among `sites` with the probes for their returns, or with an obstacle. `all` are the
    /// sites of all of one property's events in this module, and `returning` those of its `after` events.
    pub fn add_return_probes(&self, sites: &mut [Site], all: &[&Site], returning: &[&Site]) -> Result<()> {
        self.explained(add_return_probes(self, sites, all, returning))
    }

    /// The functions whose names end in `name`, whatever their parameters.
    pub fn candidates(&self, name: &str) -> Result<Vec<Candidate>> {
        self.explained(candidates(self, name))
    }

    /// Finds the sites of the virtual `method` and of its overrides. `others` are the modules that may describe a base
    /// class which this one does not.
    pub fn overrides(&self, method: &VirtualMethod, others: &[&Module]) -> Result<Definition> {
        self.explained(overrides(self, method, others))
    }

    /// The names, as [`Module::function`] takes them, of the functions that `filter` matches.
    pub fn functions_matching(&self, filter: &NameFilter) -> Result<BTreeSet<String>> {
        self.explained(matching_names(self, filter))
    }

    /// The functions, static probes, globals and types that `filter` matches, with what a property can read of each.
    pub fn catalogue(&self, filter: &NameFilter, standard: StandardContents) -> Result<Catalogue> {
        self.explained(catalogue(self, filter, standard))
    }

    /// What the bare `name` means in a method of the C++ `class`, if it is a member.
    pub fn class_member(&self, class: TypeId, name: &str) -> Result<Option<ClassMember>> {
        self.explained(find_class_member(self, class, name))
    }

    /// Whether DWARF has been found for the module, in its own file or another.
    pub fn has_debug_information(&self) -> bool {
        matches!(self.debug_info(), Ok(Some(_)))
    }

    /// Whether rustc has compiled some of the module. Its mark outlasts stripping.
    pub fn has_rust(&self) -> bool {
        self.elf.contents(".comment").is_ok_and(|comment| memchr::memmem::find(&comment, b"rustc version").is_some())
    }

    /// Describes the function that starts at the address `entry` as a place to probe, with what is known of its name,
    /// parameters and result. It needs neither a symbol nor debug information.
    pub fn site_at(&self, entry: FileAddress) -> Result<Site> {
        self.explained(entry_site(self, entry, None))
    }

    /// Finds the instructions to probe for a source line, one for each copy of its code. `file` is a path, or the last
    /// components of one.
    pub fn line(&self, file: &str, line: u32) -> Result<Vec<Site>> {
        self.explained(find_line(self, file, line))
    }

    /// Finds the sites of the static probe (USDT) `provider:name`.
    pub fn static_probe(&self, provider: &str, name: &str) -> Result<Vec<Site>> {
        find_static_probe(self, provider, name)
    }

    /// The names of all static probes, as `provider:name`.
    pub fn static_probe_names(&self) -> BTreeSet<String> {
        static_probe_names(self)
    }

    /// Finds a variable that is outside any function. The statics of the compilation unit `near` are preferred.
    pub fn global(&self, name: &str, near: Option<UnitId>) -> Result<Option<Object>> {
        self.explained(find_global(self, name, near))
    }

    /// The value of an enumerator, or of one of Go's integer constants.
    pub fn enumerator(&self, name: &str, near: Option<UnitId>) -> Result<Option<i128>> {
        self.explained(find_enumerator(self, name, near))
    }

    /// Finds a type by the name that a cast gives it. Those of the compilation unit `near` are preferred.
    pub fn type_named(&self, name: &str, near: Option<UnitId>) -> Result<Option<TypeId>> {
        self.explained(find_type(self, name, near))
    }

    /// The type that `id` stands for. `id` must come from this module.
    pub fn describe(&self, id: TypeId) -> Result<Rc<Type>> {
        if let Some(known) = self.types.borrow().get(&id) {
            return Ok(known.clone());
        }
        let described = self.debug_info().and_then(|info| info.context("the type is another module's")?.describe(id));
        let described = Rc::new(self.explained(described)?);
        self.types.borrow_mut().insert(id, described.clone());
        Ok(described)
    }

    /// The names of all functions, from which a correction is suggested for a misspelt one.
    pub fn function_names(&self) -> Vec<String> {
        let mut names = self.names(&[SymbolKind::Function, SymbolKind::Indirect], &FUNCTIONS);
        names.extend(self.go().iter().flat_map(|table| table.functions()).map(|function| function.name()));
        names.into_iter().collect()
    }

    /// The names of all global variables and enumerators, from which a correction is suggested for a misspelt one.
    pub fn global_names(&self) -> Vec<String> {
        self.names(&[SymbolKind::Data, SymbolKind::ThreadLocal], &[VARIABLES, CONSTANTS].concat()).into_iter().collect()
    }

    /// The names of the symbols of these `kinds`, and of the DWARF definitions with these `tags`.
    fn names(&self, kinds: &[SymbolKind], tags: &[gimli::DwTag]) -> BTreeSet<String> {
        let symbols = self.table().symbols.iter().filter(|symbol| kinds.contains(&symbol.kind) && !self.is_go());
        let mut names: BTreeSet<_> = symbols.map(|symbol| demangle(symbol.name()).into_owned()).collect();
        if let Ok(Some(info)) = self.debug_info() {
            let defined = info.all(tags).into_iter().flatten().filter(|die| !die.flag(gimli::DW_AT_declaration));
            names.extend(defined.filter_map(|die| die.suggested_name().ok()));
        }
        names
    }

    /// The paths of all source files, from which a correction is suggested for a misspelt one.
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

    /// The functions that are running at `address`, innermost inlined call first. There is always at least one, though
    /// it may have no name.
    pub fn source_frames(&self, address: FileAddress) -> Vec<SourceFrame> {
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

    /// Whether `address` is in the code that a signal handler returns to, whose frame the kernel made.
    pub fn is_signal_frame(&self, address: FileAddress) -> bool {
        unwind_rules(self, address).is_some_and(|rules| rules.is_signal_frame)
    }

    /// Rewords an error from a lookup to say that the debug information is damaged, and what to do about it. A
    /// `QueryError`, which is the user's mistake (an ambiguous name, say), is passed on unchanged.
    fn explained<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| {
if error.is::<QueryError>() {
return error;
}
anyhow!(
                "the debug information of {} is damaged: {error:#}; rebuild it, or remove it with `strip --strip-debug`",
                self.debug_source().map_or(self.path(), |(_, path)| path).display())
        })
    }
}
