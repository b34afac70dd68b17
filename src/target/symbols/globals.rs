//! Finds global variables, enumerators and types by name.

use std::collections::{HashSet, VecDeque};

use anyhow::{Result, bail};

use super::dwarf::{CONSTANTS, Die, ExpressionContext, Language, ProgramPoint, TYPES, VARIABLES};
use super::elf::symbol_table::{Symbol, SymbolKind};
use super::model::QueryError;
use super::module::Module;
use super::names::{NamePattern, demangle};
use super::{ClassMember, Location, Object, Term, TypeId, UnitId};
use crate::base::address::FileAddress;

/// Picks one of the DWARF entries that were `found` for the global or enumerator `name`, each with its location or
/// value. It prefers those of the compilation unit `near`, and then those with external linkage. Fails, as ambiguous,
/// if the best ones disagree.
fn choose<'a, T: PartialEq>(
    name: &str,
    found: Vec<(Die<'a>, T)>,
    near: Option<UnitId>,
) -> Result<Option<(Die<'a>, T)>> {
    let rank = |die: &Die| Ok((Some(die.source_unit()?) == near, die.inherited_flag(gimli::DW_AT_external)?));
    let ranks = found.iter().map(|(die, _)| rank(die)).collect::<Result<Vec<_>>>()?;
    let highest = ranks.iter().max();
    let mut best = found.into_iter().zip(&ranks).filter(|(_, rank)| Some(*rank) == highest).map(|(found, _)| found);
    let Some((die, value)) = best.next() else { return Ok(None) };
    if let Some((other, _)) = best.find(|(_, other)| *other != value) {
        let file = |die: &Die| Ok::<_, anyhow::Error>(die.declared_in()?.unwrap_or("an unknown file").to_owned());
        bail!(QueryError(format!(
            "`{name}` is ambiguous: there is one in {} and another in {}",
            file(&die)?,
            file(&other)?
        )));
    }
    Ok(Some((die, value)))
}

/// Looks up a global variable or enumerator: returns the DWARF entries that have one of `tags` and pass `is_named`. If
/// there are none, it tries `pattern` as an unqualified name, such as `count` for `main.count`, in the compilation unit
/// `near` only.
fn visible<'a>(
    module: &'a Module,
    tags: &[gimli::DwTag],
    pattern: &NamePattern,
    near: Option<UnitId>,
    is_named: impl Fn(&Die) -> Result<bool>,
) -> Result<Vec<Die<'a>>> {
    let Some(info) = module.debug_info()? else { return Ok(Vec::new()) };
    let found = info.find(tags, pattern.key(), is_named)?;
    if !found.is_empty() || near.is_none() {
        return Ok(found);
    }
    info.find(tags, pattern.key(), |die| {
        let in_namespace = die.parent()?.is_none_or(|parent| parent.tag() == gimli::DW_TAG_namespace);
        let name = die.name()?.unwrap_or_default();
        Ok(in_namespace && name.rsplit('.').next() == Some(pattern.text) && Some(die.source_unit()?) == near)
    })
}

/// Finds the global variable `name` in the debug information or, failing that, among the symbols.
pub fn find_global(module: &Module, name: &str, near: Option<UnitId>) -> Result<Option<Object>> {
    let pattern = NamePattern::new(name);
    let context = ExpressionContext { thread_block: module.elf.thread_block, ..ExpressionContext::default() };
    let variables = visible(module, &VARIABLES, &pattern, near, |die| die.is_named(&pattern))?;
    let mut defined = Vec::new();
    for variable in &variables {
        let location = variable.location(ProgramPoint::first(FileAddress::ZERO), &context)?;
        if location != Location::OptimisedOut {
            defined.push((variable.clone(), location));
        }
    }
    if let Some((variable, location)) = choose(name, defined, near)? {
        return variable.object(location).map(Some);
    }

    // The DWARF of an executable only declares a library's variable. But a copy relocation may have put the variable in
    // the executable, and then its symbol gives the address.
    let declared = variables.iter().max_by_key(|variable| !variable.flag(gimli::DW_AT_declaration));
    let location = match data_symbol(module, &pattern)? {
        Some(symbol) if symbol.kind == SymbolKind::ThreadLocal => {
            match context.thread_local(Term::Constant(symbol.address.get())) {
                Some(address) => Location::Memory(address),
                None => bail!(QueryError(format!(
                    "`{name}` is thread-local in a library, and only the executable's can be read"
                ))),
            }
        }
        Some(symbol) => Location::Memory(Term::Address(symbol.address)),
        None if declared.map(|it| it.is_definition()).transpose()? == Some(true) => Location::OptimisedOut,
        None => return Ok(None),
    };
    match declared {
        Some(variable) => variable.object(location).map(Some),
        None => Ok(Some(Object { location, type_id: None })),
    }
}

fn data_symbol<'a>(module: &'a Module, pattern: &NamePattern) -> Result<Option<&'a Symbol>> {
    let is_named = |symbol: &Symbol| symbol.name() == pattern.text || pattern.matches_symbol(symbol.raw_name());
    let data = module
        .table()
        .symbols
        .iter()
        .filter(|symbol| matches!(symbol.kind, SymbolKind::Data | SymbolKind::ThreadLocal));
    // A C symbol with a suffix, such as `count.0`, is a static inside a function, and matches only its exact name.
    let found: Vec<_> = data
        .filter(|symbol| {
            is_named(symbol)
                && (symbol.name() == pattern.text || !symbol.name().contains('.') || symbol.name().starts_with('_'))
        })
        .collect();
    let best = found.iter().min_by_key(|symbol| symbol.local).copied();
    if best.is_some_and(|best| best.local && found.iter().any(|other| other.address != best.address)) {
        bail!(QueryError(format!("`{}` is ambiguous: several source files have a static of that name", pattern.text)));
    }
    Ok(best)
}

/// The name of the variable that has `address`, with the distance from its start if there is any, as in `queue+16`.
pub fn variable_name_at(module: &Module, address: FileAddress) -> Option<String> {
    let mut symbols = module.table().symbols.iter();
    let symbol = symbols.find(|symbol| symbol.kind == SymbolKind::Data && symbol.range().contains(&address))?;
    let name = demangle(symbol.name());
    Some(match address.offset_from(symbol.address)? {
        0 => name.to_string(),
        offset => format!("{name}+{offset}"),
    })
}

pub fn find_enumerator(module: &Module, name: &str, near: Option<UnitId>) -> Result<Option<i128>> {
    let pattern = NamePattern::new(name);
    let is_named = |die: &Die| {
        // The enumerators of a plain enum are also names in the scope around it.
        let unscoped = die.parent()?.filter(|it| !it.flag(gimli::DW_AT_enum_class) && it.unit.language == Language::C);
        let Some(enumeration) = unscoped else { return die.is_named(&pattern) };
        let around = enumeration.declaration()?.parent()?.filter(|it| it.tag() != gimli::DW_TAG_subprogram);
        let around = around.map(|scope| scope.qualified_name()).transpose()?.unwrap_or_default();
        Ok(pattern.matches(&format!("{around}::{}", die.name()?.unwrap_or_default())) || die.is_named(&pattern)?)
    };
    let found = visible(module, &CONSTANTS, &pattern, near, is_named)?.into_iter();
    let values = found.filter_map(|die| die.constant().map(|value| (die, value))).collect();
    Ok(choose(name, values, near)?.map(|(_, value)| value))
}

/// What `name` means in a method of the C++ `class`, if that or one of its bases declares a variable or an enumerator so
/// called. The nearest declaration hides the others.
pub fn find_class_member(module: &Module, class: TypeId, name: &str) -> Result<Option<ClassMember>> {
    let Some(info) = module.debug_info()? else { return Ok(None) };
    let is_named = |die: &Die| die.name().is_ok_and(|own| own.as_deref() == Some(name));
    let mut pending = VecDeque::from([(info.die(class.parts().0)?, ClassMember::Field)]);
    let mut seen = HashSet::new();
    while let Some((class, field)) = pending.pop_front() {
        let Some(class) = class.definition()?.filter(|class| seen.insert(class.id)) else { continue };
        for child in class.children()? {
            let is_static = match child.tag() {
                gimli::DW_TAG_inheritance => {
                    let field = if child.bit_offset()?.is_none() { ClassMember::InVirtualBase } else { field.clone() };
                    pending.extend(child.type_()?.map(|base| (base, field)));
                    false
                }
                _ if child.is_field() && is_named(&child) => return Ok(Some(field)),
                gimli::DW_TAG_enumeration_type => {
                    !child.flag(gimli::DW_AT_enum_class) && child.children()?.iter().any(is_named)
                }
                tag => VARIABLES.contains(&tag) && is_named(&child),
            };
            if is_static {
                return Ok(Some(ClassMember::Static(format!("{}::{name}", class.qualified_name()?))));
            }
        }
    }
    Ok(None)
}

/// Finds the type `name`, which may start with `struct`, `class`, `union` or `enum`. Namespaces, modules and packages can
/// be left out where that leaves one type.
pub fn find_type(module: &Module, name: &str, near: Option<UnitId>) -> Result<Option<TypeId>> {
    let Some(info) = module.debug_info()? else { return Ok(None) };
    let (tags, bare) = match name.split_once(' ') {
        Some(("struct" | "class" | "union" | "enum", bare)) => (&TYPES[..4], bare),
        _ => (&TYPES[..], name),
    };
    let pattern = NamePattern::new(bare);
    let mut found = info.find(tags, pattern.key(), |die| die.is_named(&pattern))?;
    if found.is_empty() {
        let ends_with_name =
            |full: String| full.strip_suffix(bare).is_some_and(|scope| scope.ends_with([':', '.', '/']));
        found = info.find(tags, pattern.key(), |die| Ok(ends_with_name(die.qualified_name()?)))?;
    }
    if found.is_empty() {
        let is_meant = |die: &Die| die.name().ok().flatten().is_some_and(|own| c_words(&own) == c_words(name));
        found.extend(info.all(&[gimli::DW_TAG_base_type])?.find(is_meant));
    }
    // Each unit has its own copy of a type, so copies count as one if they have the same name and size.
    let mut defined = Vec::new();
    for die in &found {
        if let Some(definition) = die.definition()?.filter(|it| !it.flag(gimli::DW_AT_declaration)) {
            defined.push((die.clone(), (definition.qualified_name()?, definition.size_of(0)?)));
        }
    }
    Ok(choose(name, defined, near)?.map(|(die, _)| die).or(found.pop()).map(|die| die.type_id()))
}

/// The words that make a difference in the name of a C integer type, so that `unsigned long` is GCC's `long unsigned int`.
fn c_words(name: &str) -> Vec<&str> {
    let mut words = Vec::from_iter(name.split(' ').filter(|word| *word != "int"));
    words.sort_unstable();
    words
}
