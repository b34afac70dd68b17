//! Lists the variables that are outside any function, from the DWARF and the symbols.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use memchr::memmem;

use super::types::Types;
use super::{Declared, ListedGlobal, Search, usual_name};
use crate::base::address::FileAddress;
use crate::target::symbols::dwarf::{Die, ExpressionContext, IndexedEntry, Language, ProgramPoint};
use crate::target::symbols::elf::symbol_table::SymbolKind;
use crate::target::symbols::names::{demangle, is_word};
use crate::target::symbols::{Location, Reach, Term};

/// The variables that the toolchain's start-up code adds to every program.
const RUNTIME_VARIABLES: [&str; 2] = ["_IO_stdin_used", "__abi_tag"];

/// A variable that the DWARF describes.
struct Variable<'a> {
    die: Die<'a>,
    location: Location,
    is_external: bool,
}

pub fn list(search: &Search, entries: &[IndexedEntry], types: &mut Types) -> Result<Vec<ListedGlobal>> {
    let described = described(search, entries)?;
    let mut globals = undescribed(search, &described, types)?;
    for (name, namesakes) in described {
        // The name means the variable of the event's own compilation unit, and else the one with external linkage.
        let external = namesakes.iter().filter(|variable| variable.is_external).count();
        // The linker gives a variable that it has discarded the address zero. It still makes its name ambiguous.
        for variable in namesakes.iter().filter(|it| it.location != Location::Memory(Term::Address(FileAddress::ZERO)))
        {
            let Variable { die, is_external, .. } = variable;
            let is_everywhere = namesakes.len() == 1 || *is_external && external == 1;
            let is_neighbour = |other: &&Variable| other.die.source_unit().ok() == die.source_unit().ok();
            if !is_everywhere && namesakes.iter().filter(is_neighbour).nth(1).is_some() {
                continue;
            }
            let (name, only_in) = match die.unit.language {
                Language::Go if !is_everywhere || !is_path(&name.replacen('.', "::", 1)) => {
                    (name.rsplit('.').next().unwrap_or_default().to_owned(), Some(unit_name(die)?))
                }
                _ if is_everywhere => (name.clone(), None),
                _ => (name.clone(), Some(unit_name(die)?)),
            };
            globals.push(ListedGlobal { name, type_name: Some(types.of(die)?), only_in, declared: Declared::of(die)? });
        }
    }
    globals.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(globals)
}

/// The matching variables that have a location, by the names that a property has for them.
fn described<'a>(search: &Search, entries: &[IndexedEntry<'a>]) -> Result<BTreeMap<String, Vec<Variable<'a>>>> {
    let context = ExpressionContext { thread_block: search.module.elf.thread_block, ..ExpressionContext::default() };
    let mut found = BTreeMap::<_, Vec<Variable>>::new();
    let mut seen = HashSet::new();
    for entry in entries.iter().filter(|entry| entry.tag == gimli::DW_TAG_variable) {
        let die = entry.die()?;
        // A constant of a C++ header has only a value, and is described again in each compilation unit.
        if !die.has(gimli::DW_AT_location) && !die.has(gimli::DW_AT_const_value) || die.name()?.is_none() {
            continue;
        }
        if !die.has(gimli::DW_AT_location) && die.declared_in()?.is_none_or(|file| file.contains("/include/")) {
            continue;
        }
        let location = die.location(ProgramPoint::first(FileAddress::ZERO), &context)?;
        if location == Location::OptimisedOut {
            continue;
        }
        let full = die.source_name()?;
        if !search.matches(&full, die.unit.language) {
            continue;
        }
        let (name, is_nameable) = if die.unit.language == Language::Go {
            let name = full.rsplit('/').next().unwrap_or_default().replace("%2e", ".");
            let is_nameable = !name.contains("..") && name.rsplit_once('.').is_some_and(|(_, own)| is_path(own));
            (name, is_nameable && !full.contains('['))
        } else {
            let name = usual_name(full);
            let is_nameable = is_path(&name);
            (name, is_nameable)
        };
        if is_nameable && seen.insert((name.clone(), location.clone())) {
            let is_external = die.inherited_flag(gimli::DW_AT_external)?;
            found.entry(name).or_default().push(Variable { die, location, is_external });
        }
    }
    Ok(found)
}

/// The matching variables that have a symbol and are not among the `described` ones.
fn undescribed(
    search: &Search,
    described: &BTreeMap<String, Vec<Variable>>,
    types: &mut Types,
) -> Result<Vec<ListedGlobal>> {
    let Search { module, filter, .. } = search;
    let locations: HashSet<_> = described.values().flatten().map(|variable| &variable.location).collect();
    let finder = memmem::Finder::new(filter.symbol_word());
    let table = if filter.reach == Reach::All { module.table() } else { module.dynamic_table() };
    let mut addresses = BTreeMap::<_, HashSet<_>>::new();
    for symbol in &table.symbols {
        let is_readable = symbol.kind == SymbolKind::Data && symbol.address != FileAddress::ZERO
            || symbol.kind == SymbolKind::ThreadLocal && module.elf.thread_block.is_some();
        // The static variables of a function have a suffix, and the linker's marks have no size.
        let is_variable = is_readable
            && symbol.size > 0
            && !symbol.name().contains('.')
            && !RUNTIME_VARIABLES.contains(&symbol.name());
        if !is_variable || finder.find(symbol.raw_name()).is_none() || filter.select_symbol(symbol.name()).is_none() {
            continue;
        }
        let name = usual_name(demangle(symbol.name()).into_owned());
        let is_alias = locations.contains(&Location::Memory(Term::Address(symbol.address)));
        if is_path(&name) && !described.contains_key(&name) && !(is_alias && symbol.local) {
            addresses.entry(name).or_default().insert(symbol.address);
        }
    }
    let mut globals = Vec::new();
    for (name, _) in addresses.into_iter().filter(|(_, addresses)| addresses.len() == 1) {
        // The DWARF was not searched if only exports are listed, and those are few.
        let object = if filter.reach == Reach::All { None } else { module.global(&name, None).unwrap_or_default() };
        let type_name = object.and_then(|object| object.type_id).map(|id| types.used(id)).transpose()?;
        globals.push(ListedGlobal { name, type_name, only_in: None, declared: Declared::default() });
    }
    Ok(globals)
}

/// Whether `name` consists of identifiers that `::` joins. Variables, unlike functions, cannot be named in quotes.
fn is_path(name: &str) -> bool {
    let is_identifier = |word: &str| {
        word.bytes().all(|byte| is_word(byte) && byte != b'$')
            && word.starts_with(|first: char| !first.is_ascii_digit())
    };
    name.split("::").all(is_identifier)
}

/// The source file, or the package of Go, that was compiled to the unit of `variable`.
fn unit_name(variable: &Die) -> Result<String> {
    let unit = variable.origin()?.unit.reader();
    Ok(String::from_utf8_lossy(unit.name.as_deref().unwrap_or_default()).into_owned())
}
