//! Finds the functions that implement a method of a Go interface.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use crate::target::symbols::dwarf::{Die, FUNCTIONS, Language, Signature};
use crate::target::symbols::go::{Interface, Method, MethodSets, NamedType};
use crate::target::symbols::module::Module;
use crate::target::symbols::names::{NamePattern, go_key, plain_go_name};

/// The names of the functions in which a call of the interface's method that `pattern` names can end.
pub fn implementations(module: &Module, pattern: &NamePattern) -> Result<BTreeSet<String>> {
    let Some(table) = module.go().filter(|_| pattern.text.contains('.') && !pattern.excludes_implementations) else {
        return Ok(BTreeSet::new());
    };
    let (types, name) = (MethodSets::new(table), String::from_utf8_lossy(pattern.key()));
    let is_named = |interface: &Interface| pattern.matches_go(format!("{}.{name}", interface.name).as_bytes());
    let mut pending = Vec::from_iter(types.all().filter_map(|type_| types.interface(type_)).filter(is_named));
    if pending.is_empty() {
        return Ok(BTreeSet::new());
    }
    let mut declared = BTreeSet::new();
    for function in table.functions() {
        let own = (go_key(function.raw_name()) == pattern.key() && !function.is_wrapper()).then(|| function.raw_name());
        let inlined = function.inlined_names().filter(|inlined| go_key(inlined) == pattern.key());
        declared.extend(own.into_iter().chain(inlined).map(plain_go_name));
    }
    let mut search = Search { types: &types, declared, found: BTreeSet::new(), embedded: Vec::new() };
    let mut seen = BTreeSet::new();
    while let Some(interface) = pending.pop() {
        let method = interface.methods.iter().find(|method| method.name == pattern.key());
        let Some(method) = method.filter(|_| seen.insert(interface.type_)) else { continue };
        for type_ in types.all() {
            let own = types.methods(type_);
            if interface.methods.iter().all(|wanted| own.contains(wanted)) {
                search.add_method_of(type_, method);
            }
        }
        search.found.extend(without_descriptors(module, &types, &interface, method)?);
        pending.append(&mut search.embedded);
    }
    Ok(search.found)
}

/// The functions for `method` of those types that have no descriptor, since the program never keeps one in an interface
/// value. DWARF shows which of them have all the methods of `interface`.
fn without_descriptors(
    module: &Module,
    types: &MethodSets,
    interface: &Interface,
    method: &Method,
) -> Result<Vec<String>> {
    let mut functions = functions_for(module, types, method)?;
    for (package, identifier) in types.all().filter_map(|type_| types.receiver(type_)) {
        functions.remove(&format!("{package}.{identifier}"));
    }
    for other in interface.methods.iter().filter(|&other| other != method) {
        if !functions.is_empty() {
            let having = functions_for(module, types, other)?;
            functions.retain(|receiver, _| having.contains_key(receiver));
        }
    }
    Ok(functions.into_values().collect())
}

/// The names of the functions that DWARF gives the name and the signature of `method`, by their receivers' types.
fn functions_for(module: &Module, types: &MethodSets, method: &Method) -> Result<BTreeMap<String, String>> {
    let (Some(info), Some(wanted)) = (module.debug_info()?, types.signature(method)) else {
        return Ok(BTreeMap::new());
    };
    let wanted = wanted.replace("...", "[]");
    let suffix = format!(".{}", String::from_utf8_lossy(method.name));
    let mut functions = BTreeMap::new();
    let dies = info.find(&FUNCTIONS, method.name, |die| Ok(die.unit.language == Language::Go))?;
    for function in dies.iter().filter(|die| die.tag() == gimli::DW_TAG_subprogram) {
        let name = plain_go_name(function.name()?.unwrap_or_default().as_bytes());
        let Some(receiver) = name.strip_suffix(&suffix).map(|receiver| receiver.replace(['(', '*', ')'], "")) else {
            continue;
        };
        let Signature { parameters, results } = function.signature()?;
        let start = format!("func({})", type_list(parameters.get(1..).unwrap_or_default())?);
        let fits = match results.len() {
            // The description that inlined calls share may leave out results that have no names.
            0 if function.has(gimli::DW_AT_inline) => wanted.starts_with(&start),
            0 => wanted == start,
            1 => wanted == format!("{start} {}", type_list(&results)?),
            _ => wanted == format!("{start} ({})", type_list(&results)?),
        };
        if fits && (method.package.is_empty() || receiver.starts_with(&format!("{}.", plain_go_name(method.package)))) {
            functions.insert(receiver, name);
        }
    }
    Ok(functions)
}

/// The types of `variables` as a descriptor spells them, with only the last part of each import path.
fn type_list(variables: &[Die]) -> Result<String> {
    let mut names = Vec::new();
    for variable in variables {
        names.push(variable.type_()?.map(|type_| type_.name()).transpose()?.flatten().unwrap_or_default());
    }
    let list = names.join(", ");
    Ok(list.split_inclusive(['*', ']', '[', ' ', '(']).filter_map(|word| word.rsplit('/').next()).collect())
}

struct Search<'a> {
    types: &'a MethodSets<'a>,
    /// The functions with the method's name that a programmer wrote, as opposed to the compiler's wrappers.
    declared: BTreeSet<String>,
    found: BTreeSet<String>,
    /// The interfaces to which an implementation passes the call on, because it embeds them.
    embedded: Vec<Interface<'a>>,
}

impl Search<'_> {
    /// Adds the function that `type_` has for `method`. That is its own, or else that of the least deeply embedded field
    /// which has one.
    fn add_method_of(&mut self, type_: NamedType, method: &Method) {
        let mut level = vec![type_];
        let mut seen = BTreeSet::new();
        while !level.is_empty() {
            if level.iter().any(|&type_| self.add_own_method(type_, method)) {
                return;
            }
            // The linker drops a method that nothing calls. The type's fields may have others, which that one hid.
            if seen.is_empty() && !self.types.is_linked(type_, method) {
                return;
            }
            level = level.iter().filter(|&&type_| seen.insert(type_)).flat_map(|&it| self.types.embedded(it)).collect();
        }
    }

    fn add_own_method(&mut self, type_: NamedType, method: &Method) -> bool {
        if let Some(interface) = self.types.interface(type_).filter(|interface| interface.methods.contains(method)) {
            self.embedded.push(interface);
            return true;
        }
        let Some((package, receiver)) = self.types.receiver(type_) else { return false };
        let name = String::from_utf8_lossy(method.name);
        let functions = [format!("{package}.(*{receiver}).{name}"), format!("{package}.{receiver}.{name}")];
        let own = functions.into_iter().find(|function| self.declared.contains(function));
        self.found.extend(own.clone());
        own.is_some()
    }
}
