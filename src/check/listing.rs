//! What a property can name in a program, spelt as the property must write it.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::bind::held_types;
use super::bind::program::LoadedModule;
use super::sites::{file_name, is_unused};
use crate::lang::ir::Function;
use crate::lang::spelling;
use crate::target::symbols::{Catalogue, ListedValue, NameFilter, Reach};

/// The part of a listing that is about one executable or library.
#[derive(Serialize)]
pub struct ModuleListing {
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    #[serde(flatten)]
    pub catalogue: Catalogue,
}

fn lossy<S: serde::Serializer>(path: &std::path::Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

/// Lists the names that `pattern` matches in those of `modules` that `is_wanted`. The first module is the program.
pub fn list(
    modules: &[LoadedModule],
    pattern: &str,
    is_wanted: impl Fn(usize, &LoadedModule) -> bool,
) -> Result<Vec<ModuleListing>> {
    let function = Function { name: pattern.to_owned(), library: None, has_wildcards: true };
    let Some(wildcard) = function.wildcard() else { return Ok(Vec::new()) };
    let matches = &|name: &str| wildcard.matches(name.as_bytes());
    let filter =
        |reach| NameFilter { text: pattern, word: wildcard.longest_word(), matches, reach, is_shortened: true };
    let mut exports = Vec::new();
    for loaded in modules {
        exports.push(HashSet::from_iter(loaded.module.functions_matching(&filter(Reach::Exported))?));
    }
    let mut rivals = Rivals { modules, exports, own: HashSet::new() };
    let mut listing = Vec::new();
    for (position, loaded) in modules.iter().enumerate().filter(|&(position, loaded)| is_wanted(position, loaded)) {
        let reach = if position > 0 && loaded.is_private_to_system(pattern) { Reach::Exported } else { Reach::All };
        let mut catalogue = loaded.module.catalogue(&filter(reach), &|id| held_types(&loaded.module, id))?;
        if position == 0 {
            rivals.own = catalogue.functions.iter().map(|function| function.name.clone()).collect();
        }
        let library = spelling::quoted(&loaded.module.soname().map_or_else(|| file_name(loaded), str::to_owned));
        for function in &mut catalogue.functions {
            let module =
                if rivals.needs_module(position, &function.name) { format!("{library}:") } else { String::new() };
            function.name = format!("{module}{}", spelling::function(&function.name));
            function.overload = function.overload.take().map(|name| format!("{module}{}", spelling::quoted(&name)));
        }
        spell_values(&mut catalogue);
        if !catalogue.is_empty() {
            listing.push(ModuleListing { path: loaded.module.path().to_owned(), catalogue });
        }
    }
    Ok(listing)
}

/// The matching functions that compete for a name.
struct Rivals<'a> {
    modules: &'a [LoadedModule],
    /// Those that each module exports.
    exports: Vec<HashSet<String>>,
    /// Those of the program itself.
    own: HashSet<String>,
}

impl Rivals<'_> {
    /// Whether the function `name` of the module at `position` must be written with that module, as in `"libc":free`.
    /// Without it, the search of `sites` would find another function, or would call the name ambiguous.
    fn needs_module(&self, position: usize, name: &str) -> bool {
        let is_exported = self.exports[position].contains(name);
        let mut exporters = self.modules.iter().zip(&self.exports).filter(|(_, exports)| exports.contains(name));
        match (position, is_exported) {
            (0, true) => false,
            (_, true) => self.own.contains(name) && !name.contains("::"),
            (_, false) if self.modules[position].is_private_to_system(name) => true,
            (0, false) => !name.contains("::") && exporters.any(|(rival, _)| !is_unused(self.modules, rival, name)),
            (_, false) => self.own.contains(name) || exporters.next().is_some(),
        }
    }
}

/// Names by its position each parameter and result that has no usable name, and drops the other values that have none.
fn spell_values(catalogue: &mut Catalogue) {
    for function in &mut catalogue.functions {
        let signature = &mut function.signature;
        name_by_position(&mut signature.parameters, |position| format!("arg {position}"));
        let is_single = signature.results.len() == 1;
        name_by_position(
            &mut signature.results,
            |position| if is_single { "ret".into() } else { format!("ret {position}") },
        );
    }
    catalogue.probes.retain(|probe| spelling::is_static_probe(&probe.name));
    for probe in &mut catalogue.probes {
        name_by_position(&mut probe.arguments, |position| format!("arg {position}"));
    }
    catalogue.globals.retain(|global| spelling::is_variable(&global.name));
    for type_ in &mut catalogue.types {
        type_.fields.retain(|field| spelling::is_field(&field.name));
        type_.constants.retain(|constant| spelling::is_variable(&constant.name));
    }
    catalogue.types.retain(|type_| !type_.fields.is_empty() || !type_.constants.is_empty());
}

fn name_by_position(values: &mut [ListedValue], positional: impl Fn(usize) -> String) {
    let mut taken = HashSet::new();
    for (position, value) in values.iter_mut().enumerate() {
        // The parameters of a C++ parameter pack all have the pack's name.
        let is_usable = spelling::is_parameter(&value.name);
        if !is_usable || !taken.insert(value.name.clone()) {
            value.name = positional(position);
        }
    }
}
