//! Finds the sites of a function name, so that each source-level call passes exactly one.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::describe::bare_site;
use super::entry::entry_site;
use super::folding::{codeless_definition, defines_function, early_folded, folded_with};
use super::go::{add_go_sites, is_go_wrapper_copy};
use super::inlined::inlined_sites;
use super::lost_calls::obstruct_lost_recursion;
use super::merged::merged_copies;
use super::variants::{Thunk, entry_forwards, resumes_coroutine};
use crate::base::address::FileAddress;
use crate::target::symbols::dwarf::{Die, FUNCTIONS};
use crate::target::symbols::elf::symbol_table::{Symbol, SymbolKind};
use crate::target::symbols::module::Module;
use crate::target::symbols::names::{NamePattern, SymbolRole, demangle, role_of};
use crate::target::symbols::{Convention, Definition, Site, SiteKind};

/// Finds the instructions to probe for every function that `pattern` matches, and for the identical functions that the
/// compiler merged with those. `dies` are the DWARF entries of the former.
pub fn sites_of_functions(module: &Module, pattern: &NamePattern, dies: &[Die]) -> Result<Definition> {
    let mut definition = definition_of(module, pattern, dies)?;
    for function in dies.iter().filter(|die| defines_function(die) && !die.has(gimli::DW_AT_abstract_origin)) {
        for folded in early_folded(module, function)?.iter().filter(|folded| dies.iter().all(|die| die.id != folded.id))
        {
            let name = folded.source_name()?;
            let other = NamePattern::new(&name);
            definition.sites.extend(definition_of(module, &other, &function_dies(module, &other)?)?.sites);
            definition.folded_functions.extend([function.source_name()?, name.clone()].map(|it| (it, name.clone())));
            definition.folded_with.push(name);
        }
    }
    definition.sites.sort_by_key(|site| site.address);
    definition.folded_with.sort();
    definition.folded_with.dedup();
    Ok(definition)
}

/// The DWARF entries of the functions that `pattern` matches: declarations, definitions and inlined copies.
pub fn function_dies<'a>(module: &'a Module, pattern: &NamePattern) -> Result<Vec<Die<'a>>> {
    let Some(info) = module.debug_info()? else { return Ok(Vec::new()) };
    info.find(&FUNCTIONS, pattern.key(), |die| die.is_named(pattern))
}

/// Finds the instructions to probe for the functions that `pattern` matches: their entries, their inlined copies, their
/// thunks and their `ifunc` resolvers. `dies` are their DWARF entries.
fn definition_of(module: &Module, pattern: &NamePattern, dies: &[Die]) -> Result<Definition> {
    let name = pattern.text;
    let is_named = |symbol: &&Symbol| symbol.is_function() && pattern.matches_symbol(symbol.raw_name());
    let symbols: Vec<_> =
        module.table().symbols.iter().filter(is_named).filter(|it| module.go_function(it.address).is_none()).collect();

    let (entries, resolvers) = entry_addresses(module, &symbols, dies)?;
    let parts = symbols.iter().filter(|symbol| matches!(role_of(symbol.name()), SymbolRole::Part | SymbolRole::Cold));
    let mut definition = Definition {
        exported: module.exports(&pattern.respelt(name, None)),
        split_parts: parts.map(|symbol| symbol.address).collect(),
        ..Definition::default()
    };
    let resolver =
        |&address: &FileAddress| Site { function: name.to_owned(), ..bare_site(module, address, SiteKind::Resolver) };
    definition.sites.extend(resolvers.iter().map(resolver));
    for entry in entries.into_iter().filter(|&entry| !entry_forwards(module, entry)) {
        let mut site = entry_site(module, entry, codeless_definition(module, entry, dies)?)?;
        if pattern.is_list_of_symbols() {
            // Where identical functions were merged, the code may be described as any of them.
            let is_described =
                module.function_starting_at(entry)?.is_some_and(|own| dies.iter().any(|it| it.id == own.id));
            if let Some(symbol) = symbols.iter().find(|symbol| symbol.address == entry && !is_described) {
                site.function = demangle(symbol.name()).into_owned();
            }
        } else if site.convention == Convention::SystemV && !pattern.matches(&site.function) && !name.starts_with("_Z")
        {
            // The function was found through an alias, as `malloc` finds `__libc_malloc`, so keep the name that was
            // asked for.
            site.function = name.to_owned();
        }
        for other in folded_with(module, entry, pattern, dies)? {
            definition.folded_functions.insert(site.function.clone(), other.clone());
            definition.folded_with.push(other);
        }
        definition.sites.push(site);
    }
    let mut copies = BTreeMap::<_, Vec<_>>::new();
    for copy in dies.iter().filter(|die| die.tag() == gimli::DW_TAG_inlined_subroutine) {
        if is_own_copy(module, copy)? {
            copies.entry((copy.outermost()?.id, copy.origin()?.id)).or_default().push(copy.clone());
        }
    }
    definition.sites.extend(thunk_sites(module, pattern, dies)?);
    for copies in copies.values() {
        definition.sites.extend(inlined_sites(module, copies)?);
    }
    add_go_sites(module, pattern, &mut definition.sites)?;
    definition.sites.extend(merged_copies(module, dies)?);
    obstruct_lost_recursion(module, dies, &mut definition.sites)?;
    Ok(definition)
}

/// Returns two sets of addresses for one function name: the entries of its out-of-line bodies, and those of its `ifunc`
/// resolvers. `symbols` and `dies` are the symbols and the DWARF entries that have the name.
fn entry_addresses(
    module: &Module,
    symbols: &[&Symbol],
    dies: &[Die],
) -> Result<(BTreeSet<FileAddress>, BTreeSet<FileAddress>)> {
    let role = |symbol: &Symbol| role_of(symbol.name());
    // With the `target_clones` attribute, each processor's version has a symbol named after the function. Those are
    // probed directly, so there is no need to watch which one the `ifunc` resolver picks.
    let has_versions = symbols.iter().any(|symbol| role(symbol) == SymbolRole::Resolver);
    let is_body =
        |symbol: &Symbol| role(symbol) < SymbolRole::Other || role(symbol) == SymbolRole::Other && has_versions;
    let indirect = symbols.iter().filter(|symbol| symbol.kind == SymbolKind::Indirect && !has_versions);
    let mut entries: BTreeSet<_> =
        symbols.iter().filter(|symbol| is_body(symbol)).map(|symbol| symbol.address).collect();
    for function in dies.iter().filter(|die| die.tag() == gimli::DW_TAG_subprogram) {
        if !resumes_coroutine(function)? {
            entries.extend(function.entry_address()?.filter(|&entry| module.go_function(entry).is_none()));
        }
    }
    entries.retain(|&entry| starts_calls(module, entry));
    Ok((entries, indirect.map(|symbol| symbol.address).collect()))
}

/// Whether calls begin at `entry`, as they do not in a part that was split off a function, or in a resolver.
pub fn starts_calls(module: &Module, entry: FileAddress) -> bool {
    let is_piece =
        |symbol: &Symbol| matches!(role_of(symbol.name()), SymbolRole::Part | SymbolRole::Cold | SymbolRole::Resolver);
    let mut here = module.table().functions_at(entry).peekable();
    let is_whole = here.peek().is_none() || here.any(|symbol| !is_piece(symbol));
    is_whole
        && module.bytes(entry).is_some()
        && !module.table().functions_at(entry).any(|it| it.kind == SymbolKind::Indirect)
}

/// Whether the inlined `copy` is in the module, and is of the function that it is named after and not of a wrapper.
pub fn is_own_copy(module: &Module, copy: &Die) -> Result<bool> {
    Ok(copy.is_linked()? && !wraps_import(module, copy)? && !is_go_wrapper_copy(module, copy)?)
}

/// Whether the inlined `copy` is a header's wrapper around a library function of the same name, as `_FORTIFY_SOURCE`
/// and `gnu_inline` make. The call is counted in the library, so probing the copy would count it twice.
fn wraps_import(module: &Module, copy: &Die) -> Result<bool> {
    let name = copy.qualified_name()?;
    if name.contains("::") || module.go().is_some() && name.contains('.') {
        return Ok(false);
    }
    let has_c_linkage =
        copy.inherited_flag(gimli::DW_AT_external)? && !copy.linkage_name()?.is_some_and(|it| it.starts_with("_Z"));
    let is_in_system_header = copy.declared_in()?.is_some_and(|file| file.contains("/usr/include/"));
    if !is_in_system_header && !has_c_linkage {
        return Ok(false);
    }
    Ok(is_in_system_header && has_c_linkage || module.imports(&name) || module.imports(&format!("__{name}_chk")))
}

/// The probe points for the C++ thunks that contain their own copy of a function that `pattern` matches, instead of
/// jumping to it. GCC's debug information says nothing of such thunks, so they are found by their symbols.
fn thunk_sites(module: &Module, pattern: &NamePattern, dies: &[Die]) -> Result<Vec<Site>> {
    let mut sites = BTreeMap::new();
    for symbol in module.table().symbols.iter().filter(|it| it.is_function() && it.raw_name().starts_with(b"_ZT")) {
        let Some(thunk) = Thunk::parse(symbol.name()) else { continue };
        if role_of(symbol.name()) != SymbolRole::Whole
            || !pattern.matches_symbol(thunk.target.as_bytes())
            || entry_forwards(module, symbol.address)
        {
            continue;
        }
        // If DWARF gives this C++ thunk the name of the virtual function that it stands for, the search by that name
        // has already found it. A second probe would count its calls twice.
        if module.function_starting_at(symbol.address)?.is_some_and(|own| dies.iter().any(|die| die.id == own.id)) {
            continue;
        }
        let target = module.table().defined(&thunk.target);
        let declared = target.map(|target| module.function_starting_at(target.address)).transpose()?.flatten();
        let mut site = entry_site(module, symbol.address, declared.as_ref())?;
        site.function = demangle(&thunk.target).into_owned();
        thunk.adjust_this(&mut site);
        sites.insert(site.address, site);
    }
    Ok(sites.into_values().collect())
}
