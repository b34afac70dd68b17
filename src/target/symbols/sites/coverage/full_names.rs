//! Completes a name that leaves out its leading namespaces, modules or crate, such as `Account::deposit`, and picks the
//! overload that a loosely spelt list of parameters means.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::Result;

use super::async_bodies::{async_bodies, async_name};
use crate::target::symbols::dwarf::{Die, FUNCTIONS, Language, Typedefs, parameter_list};
use crate::target::symbols::module::Module;
use crate::target::symbols::names::{ASYNC_BODY, NamePattern, ParameterList, demangle, parameters_of, without_suffix};

/// The standard libraries of Rust and C++. Every program has parts of them, and their private types often share a name
/// with one of the program's, which is then preferred.
const STANDARD_PREFIXES: [&str; 4] = ["std", "core", "alloc", "__gnu_cxx"];

/// A function whose name is, or ends in, the one that a property has.
pub struct Candidate {
    name: String,
    /// What the property's name leaves out. A Rust method has one such prefix for its type and one for its trait.
    prefixes: Vec<String>,
    /// The parameters of a C++ function as its symbol spells them, or else as its DWARF does.
    parameters: Option<String>,
    has_symbol: bool,
    /// The parameters as they were declared, with their typedefs.
    declared: Option<String>,
}

/// What a name that matches no function as it stands turns out to mean.
pub enum Meaning {
    /// The functions with these names, of which there are none if nothing fits.
    Functions(Vec<String>),
    /// It could be any of these.
    Ambiguous(Vec<String>),
    /// It has a list of parameters that fits none of these overloads.
    NoSuchOverload(Vec<String>),
}

/// The functions that `module` defines or declares, and that `name` could mean.
pub fn candidates(module: &Module, name: &str) -> Result<Vec<Candidate>> {
    let pattern = NamePattern::new(name);
    let candidate = |name: String| {
        let prefixes = pattern.prefixes(&name);
        (!prefixes.is_empty()).then_some(Candidate {
            name,
            prefixes,
            parameters: None,
            has_symbol: true,
            declared: None,
        })
    };
    let of_symbol = |symbol: &str| {
        candidate(demangle(symbol).into_owned()).map(|it| Candidate { parameters: parameters_of(symbol), ..it })
    };
    let found = RefCell::new(Vec::new());
    let seen = RefCell::new(HashSet::new());
    let add_described = |die: &Die| -> Result<()> {
        let symbol = die.linkage_name()?;
        let is_rust = die.unit.language == Language::Rust;
        let mut new = match symbol {
            Some(symbol) if seen.borrow_mut().insert(symbol.clone()) => of_symbol(&symbol),
            None if die.unit.language == Language::C && die.is_fully_described()? => candidate(die.qualified_name()?),
            _ => None,
        };
        if let Some(new) = new.as_mut().filter(|_| !is_rust && pattern.parameters().is_some()) {
            new.declared = Some(parameter_list(die, Typedefs::Kept)?);
            if new.parameters.is_none() {
                new.parameters = Some(parameter_list(die, Typedefs::Resolved)?);
                new.has_symbol = false;
            }
        }
        found.borrow_mut().extend(new);
        Ok(())
    };
    // A function that is pure virtual, or was inlined everywhere, has no symbol.
    if let Some(info) = module.debug_info()? {
        info.find(&FUNCTIONS, pattern.key(), |die| add_described(die).map(|()| false))?;
    }
    let (mut found, seen) = (found.into_inner(), seen.into_inner());
    let symbols = module.table().symbols.iter().filter(|it| it.is_function() && pattern.may_match(it.raw_name()));
    let symbols = symbols.map(|symbol| without_suffix(symbol.name()));
    found.extend(symbols.filter(|symbol| !seen.contains(*symbol) && !symbol.starts_with("_ZT")).filter_map(of_symbol));
    if let Some(function) = pattern.text.strip_suffix(ASYNC_BODY) {
        for body in async_bodies(module, &NamePattern::new(function))? {
            found.extend(async_name(&body)?.and_then(candidate));
        }
    }
    Ok(found)
}

/// Decides what `name` means, given the `candidates` of all modules. A single word is never completed, since `free`
/// means the C library's function and not some type's method.
pub fn meaning(name: &str, candidates: &[&Candidate]) -> Meaning {
    let pattern = NamePattern::new(name);
    let mut prefixes = BTreeSet::from_iter(candidates.iter().flat_map(|it| &it.prefixes).map(String::as_str));
    let is_own = |prefix: &&str| !STANDARD_PREFIXES.contains(&prefix.split("::").next().unwrap_or_default());
    if prefixes.contains("") || !pattern.text.contains("::") {
        prefixes.retain(|prefix| prefix.is_empty());
    } else if prefixes.iter().any(is_own) {
        prefixes.retain(is_own);
    }
    let full_name =
        |prefix: &str| if prefix.is_empty() { pattern.text.to_owned() } else { format!("{prefix}::{}", pattern.text) };
    let full_names = Vec::from_iter(prefixes.iter().map(|prefix| pattern.respelt(&full_name(prefix), None)));
    match (prefixes.first(), pattern.parameters()) {
        _ if prefixes.len() > 1 => Meaning::Ambiguous(full_names),
        (Some(prefix), Some(written)) => {
            let overloads = candidates.iter().copied().filter(|it| it.prefixes.iter().any(|own| own == prefix));
            pick_overload(&pattern, written, overloads)
        }
        _ => Meaning::Functions(full_names),
    }
}

/// Picks those of `overloads` that the `written` parameters fit best. A template has one in each instantiation.
fn pick_overload<'a>(
    pattern: &NamePattern,
    written: &ParameterList,
    overloads: impl Iterator<Item = &'a Candidate>,
) -> Meaning {
    let mut by_fit = BTreeMap::<_, Vec<_>>::new();
    for overload in overloads.filter(|overload| overload.parameters.is_some()) {
        let spellings = overload.parameters.iter().chain(&overload.declared).map(|text| ParameterList::parse(text));
        by_fit.entry(written.fit(&Vec::from_iter(spellings))).or_default().push(overload);
    }
    let names = |overloads: &[&Candidate]| {
        let names = overloads.iter().map(|it| pattern.respelt(&it.name, it.parameters.as_deref()));
        Vec::from_iter(BTreeSet::from_iter(names))
    };
    let misfits = by_fit.remove(&None).unwrap_or_default();
    let Some((_, best)) = by_fit.pop_first() else {
        return if misfits.is_empty() {
            Meaning::Functions(Vec::new())
        } else {
            Meaning::NoSuchOverload(names(&misfits))
        };
    };
    // One function may be here twice, as DWARF and as its symbol spell it, so only like is compared with like.
    let mut lists = BTreeMap::new();
    let mut is_rival = |it: &Candidate| {
        *lists.entry((it.name.clone(), it.has_symbol)).or_insert_with(|| it.parameters.clone()) != it.parameters
    };
    if best.iter().any(|it| is_rival(it)) { Meaning::Ambiguous(names(&best)) } else { Meaning::Functions(names(&best)) }
}
