//! Finds the sites of a function name, so that each source-level call passes exactly one.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::dwarf::Die;
use super::folding::defines_function;
use super::names::{Pattern, Role, demangle, split_suffix};
use super::table::{Kind, Symbol};
use super::variants::Thunk;
use super::{Convention, Definition, Module, Object, Place, Site, SiteKind};

pub const FUNCTIONS: [gimli::DwTag; 1] = [gimli::DW_TAG_subprogram];

/// How many positions are reported as optimised out where the number of parameters is unknown.
const LOST_PARAMETERS: usize = 16;

impl Module {
    pub(super) fn find_function(&self, name: &str) -> Result<Definition> {
        let dies = self.function_dies(name)?;
        let mut definition = self.definition_of(name, &dies)?;
        if definition.sites.is_empty()
            && let Some(path) = self.complete_rust_path(name)?
        {
            definition = self.definition_of(&path, &self.function_dies(&path)?)?;
        }
        for function in dies.iter().filter(|die| defines_function(die) && !die.has(gimli::DW_AT_abstract_origin)) {
            for twin in self.early_twins(function)?.iter().filter(|twin| dies.iter().all(|die| die.id != twin.id)) {
                let name = twin.source_name()?;
                definition.sites.extend(self.definition_of(&name, &self.function_dies(&name)?)?.sites);
                definition.folded_with.push(name);
            }
        }
        definition.sites.sort_by_key(|site| site.address);
        definition.folded_with.sort();
        definition.folded_with.dedup();
        Ok(definition)
    }

    fn function_dies(&self, name: &str) -> Result<Vec<Die<'_>>> {
        let (Some(info), pattern) = (self.debug_info()?, Pattern::new(name)) else { return Ok(Vec::new()) };
        info.find(&FUNCTIONS, pattern.key(), |die| die.is_named(&pattern))
    }

    fn definition_of(&self, name: &str, dies: &[Die]) -> Result<Definition> {
        let pattern = Pattern::new(name);
        let is_named = |symbol: &&Symbol| symbol.is_function() && pattern.matches_symbol(symbol.raw_name());
        let symbols: Vec<_> =
            self.table().symbols.iter().filter(is_named).filter(|it| self.go_function(it.address).is_none()).collect();

        let (entries, resolvers) = self.entries(&symbols, dies)?;
        let mut definition = Definition { exported: self.exports(name), ..Definition::default() };
        let resolver =
            |&address: &u64| Site { function: name.to_owned(), ..self.bare_site(address, SiteKind::Resolver) };
        definition.sites.extend(resolvers.iter().map(resolver));
        for entry in entries.into_iter().filter(|&entry| !self.entry_forwards(entry)) {
            let mut site = self.entry_site(entry, self.codeless_definition(entry, dies)?)?;
            if site.convention == Convention::SystemV && !pattern.matches(&site.function) && !name.starts_with("_Z") {
                // It was found through an alias, as `malloc` finds `__libc_malloc`.
                site.function = name.to_owned();
            }
            definition.sites.push(site);
            definition.folded_with.extend(self.folded_with(entry, &pattern, dies)?);
        }
        let mut copies = BTreeMap::<_, Vec<_>>::new();
        for copy in dies.iter().filter(|die| die.tag() == gimli::DW_TAG_inlined_subroutine) {
            if copy.is_linked()? && !self.wraps_import(copy)? && !self.is_go_wrapper_copy(copy)? {
                copies.entry((copy.outermost()?.id, copy.origin()?.id)).or_default().push(copy.clone());
            }
        }
        definition.sites.extend(self.thunk_sites(&pattern, dies)?);
        for copies in copies.values() {
            definition.sites.extend(self.inlined_sites(copies)?);
        }
        self.add_go_sites(&pattern, &mut definition.sites)?;
        definition.sites.extend(self.merged_copies(dies)?);
        self.obstruct_lost_recursion(dies, &mut definition.sites)?;
        Ok(definition)
    }

    /// The addresses of the out-of-line bodies, and those of the resolvers.
    fn entries(&self, symbols: &[&Symbol], dies: &[Die]) -> Result<(BTreeSet<u64>, BTreeSet<u64>)> {
        let role = |symbol: &Symbol| split_suffix(symbol.name()).1;
        // `target_clones` names every version after the function, so there is no need to ask its resolver.
        let has_versions = symbols.iter().any(|symbol| role(symbol) == Role::Resolver);
        let is_body = |symbol: &Symbol| role(symbol) < Role::Other || role(symbol) == Role::Other && has_versions;
        let indirect = symbols.iter().filter(|symbol| symbol.kind == Kind::Indirect && !has_versions);
        let mut entries: BTreeSet<_> =
            symbols.iter().filter(|symbol| is_body(symbol)).map(|symbol| symbol.address).collect();
        for function in dies.iter().filter(|die| die.tag() == gimli::DW_TAG_subprogram) {
            if !function.resumes_coroutine()? {
                entries.extend(function.entry_address()?.filter(|&entry| self.go_function(entry).is_none()));
            }
        }
        entries.retain(|&entry| {
            let is_piece = |symbol: &Symbol| matches!(role(symbol), Role::Part | Role::Cold | Role::Resolver);
            let mut here = self.table().functions_at(entry).peekable();
            let is_whole = here.peek().is_none() || here.any(|symbol| !is_piece(symbol));
            is_whole
                && self.bytes(entry).is_some()
                && !self.table().functions_at(entry).any(|it| it.kind == Kind::Indirect)
        });
        Ok((entries, indirect.map(|symbol| symbol.address).collect()))
    }

    /// `_FORTIFY_SOURCE` and `gnu_inline` put a function in a header that has the name of a library's and calls that.
    fn wraps_import(&self, copy: &Die) -> Result<bool> {
        let name = copy.qualified_name()?;
        if name.contains("::") || self.go().is_some() && name.contains('.') {
            return Ok(false);
        }
        let has_c_linkage =
            copy.inherited_flag(gimli::DW_AT_external)? && !copy.linkage_name()?.is_some_and(|it| it.starts_with("_Z"));
        let is_in_system_header = copy.declared_in()?.is_some_and(|file| file.contains("/usr/include/"));
        if !is_in_system_header && !has_c_linkage {
            return Ok(false);
        }
        Ok(is_in_system_header && has_c_linkage || self.imports(&name) || self.imports(&format!("__{name}_chk")))
    }

    /// The thunks that have a copy of the function's code. GCC's debug information says nothing of them.
    fn thunk_sites(&self, pattern: &Pattern, dies: &[Die]) -> Result<Vec<Site>> {
        let mut sites = BTreeMap::new();
        for symbol in self.table().symbols.iter().filter(|it| it.is_function() && it.raw_name().starts_with(b"_ZT")) {
            let Some(thunk) = Thunk::parse(symbol.name()) else { continue };
            if split_suffix(symbol.name()).1 != Role::Whole
                || !pattern.matches_symbol(thunk.target.as_bytes())
                || self.entry_forwards(symbol.address)
            {
                continue;
            }
            // A thunk whose entry has the function's name is one of its entries already.
            if self.function_starting_at(symbol.address)?.is_some_and(|own| dies.iter().any(|die| die.id == own.id)) {
                continue;
            }
            let target = self.table().defined(&thunk.target);
            let declared = target.map(|target| self.function_starting_at(target.address)).transpose()?.flatten();
            let mut site = self.entry_site(symbol.address, declared.as_ref())?;
            site.function = demangle(&thunk.target).into_owned();
            thunk.adjust_this(&mut site);
            sites.insert(site.address, site);
        }
        Ok(sites.into_values().collect())
    }
}

impl Site {
    /// For code that does not follow the calling convention and is not described: no position holds a known value.
    pub(super) fn with_lost_parameters(self) -> Site {
        let lost = (String::new(), Object { place: Place::OptimisedOut, type_id: None });
        Site { described: true, parameters: vec![lost; LOST_PARAMETERS], ..self }
    }
}
