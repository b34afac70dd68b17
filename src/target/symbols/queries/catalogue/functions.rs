//! Lists the functions that have code, out of line or inlined, from the DWARF, the symbols and Go's table.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use memchr::memmem;

use super::types::Types;
use super::{
    Declared, Dispatch, Inlining, ListedFunction, ListedSignature, ListedValue, Search, interfaces, usual_name,
};
use crate::target::symbols::Reach;
use crate::target::symbols::dwarf::{Die, DieId, IndexedEntry, Language, Signature, Typedefs, parameter_list};
use crate::target::symbols::elf::symbol_table::{Symbol, SymbolKind};
use crate::target::symbols::names::{NamePattern, SymbolRole, demangle, key, parameters_of, role_of, without_suffix};
use crate::target::symbols::sites::{
    DICTIONARY, POLL_PARAMETERS, RUNTIME_STUBS, async_arguments, async_name, is_own_copy, resumes_coroutine,
    starts_calls,
};

/// The parameters that a compiler adds: Go to a generic function, and GCC to some variants of a constructor.
const HIDDEN_PARAMETERS: [&str; 3] = [DICTIONARY, "__in_chrg", "__vtt_parm"];

struct Functions<'a, 'b> {
    search: &'a Search<'a>,
    types: &'b mut Types<'a>,
    /// The functions of each name, one for each signature.
    by_name: BTreeMap<String, Vec<ListedFunction>>,
    /// The mangled symbols of the functions that have been dealt with. Many compilation units can have the same one.
    seen: HashSet<String>,
}

pub fn list<'a>(search: &'a Search, entries: &[IndexedEntry], types: &mut Types<'a>) -> Result<Vec<ListedFunction>> {
    let mut functions = Functions { search, types, by_name: BTreeMap::new(), seen: HashSet::new() };
    functions.add_described(entries)?;
    functions.add_symbols()?;
    functions.add_go_functions()?;
    functions.add_inlined(entries)?;
    functions.add_go_inlined();
    functions.add_pure_virtual(entries)?;
    for (name, signature) in interfaces::methods(search) {
        let method = ListedFunction { signature, dispatch: Dispatch::Abstract, ..undescribed(&name, Inlining::Never) };
        functions.by_name.entry(name).or_insert(vec![method]);
    }
    Ok(functions.by_name.into_values().flat_map(with_overload_names).collect())
}

fn undescribed(name: &str, inlined: Inlining) -> ListedFunction {
    let (signature, declared) = Default::default();
    ListedFunction {
        name: name.to_owned(),
        signature,
        inlined,
        dispatch: Dispatch::Direct,
        overload: None,
        in_full: None,
        declared,
    }
}

/// Gives each of several C++ `namesakes` a name of its own, which has template arguments only if it needs them.
fn with_overload_names(mut namesakes: Vec<ListedFunction>) -> Vec<ListedFunction> {
    let mut counts = HashMap::<String, usize>::new();
    for (_, parameters) in namesakes.iter().filter_map(|function| function.in_full.as_ref()) {
        *counts.entry(parameters.clone()).or_default() += 1;
    }
    let has_several = namesakes.len() > 1;
    for function in namesakes.iter_mut().filter(|_| has_several) {
        let Some((full, parameters)) = &function.in_full else { continue };
        let name = if counts[parameters] == 1 { &function.name } else { full };
        function.overload = Some(format!("{name}{parameters}"));
    }
    namesakes
}

fn is_async_body(function: &Die) -> Result<bool> {
    Ok(function.unit.language == Language::Rust && function.name()?.is_some_and(|name| name.starts_with("{async_")))
}

/// Whether `symbol` is one of C++ or Rust, and so tells its function from those with other parameters.
fn is_mangled(symbol: &str) -> bool {
    symbol.starts_with("_Z") || symbol.starts_with("_R")
}

impl Functions<'_, '_> {
    fn add_described(&mut self, entries: &[IndexedEntry]) -> Result<()> {
        let module = self.search.module;
        for entry in entries.iter().filter(|entry| entry.tag == gimli::DW_TAG_subprogram && entry.has_code) {
            let function = entry.die()?;
            if matches!(function.unit.language, Language::Go | Language::Assembly) {
                continue;
            }
            let Some(address) = function.entry_address()? else { continue };
            // GCC's DWARF has no symbol for a function that is local to its file.
            let in_table =
                || module.table().functions_at(address).next().map(|symbol| without_suffix(symbol.name()).into());
            let symbol = function.linkage_name()?.or_else(in_table).filter(|symbol| is_mangled(symbol));
            if symbol.as_ref().is_some_and(|symbol| self.seen.contains(symbol)) {
                continue;
            }
            let Some(name) = self.name_of(&function)? else { continue };
            if starts_calls(module, address) && !resumes_coroutine(&function)? {
                self.add(name, Some(&function), Inlining::Never)?;
                self.seen.extend(symbol);
            }
        }
        Ok(())
    }

    /// Adds the functions without debug information, and the further names of those with it, as `malloc` is one of
    /// `__libc_malloc`.
    fn add_symbols(&mut self) -> Result<()> {
        let Search { module, filter, .. } = self.search;
        let finder = memmem::Finder::new(filter.symbol_word());
        let is_candidate = |symbol: &&Symbol| {
            symbol.is_function()
                && finder.find(symbol.raw_name()).is_some()
                && (filter.reach == Reach::All || !symbol.local)
                && !RUNTIME_STUBS.contains(&symbol.name())
                && role_of(symbol.name()) < SymbolRole::Other
                && module.go_function(symbol.address).is_none()
        };
        let table = if filter.reach == Reach::All { module.table() } else { module.dynamic_table() };
        for symbol in table.symbols.iter().filter(is_candidate) {
            let base = without_suffix(symbol.name());
            let is_new = !is_mangled(base) || self.seen.insert(base.to_owned());
            if !is_new || base.is_empty() || filter.select_symbol(base).is_none() {
                continue;
            }
            // The DWARF at the symbol of an indirect function describes its resolver.
            let function = match symbol.kind {
                SymbolKind::Indirect => None,
                _ if starts_calls(module, symbol.address) => module.function_starting_at(symbol.address)?,
                _ => continue,
            };
            let full = demangle(base).into_owned();
            let name = usual_name(full.clone());
            match function {
                Some(function) if function.is_fully_described()? => self.add(name, Some(&function), Inlining::Never)?,
                _ => {
                    let declared = function.as_ref().map(Declared::of).transpose()?.unwrap_or_default();
                    let in_full = parameters_of(base).filter(|_| !base.contains("17h")).map(|list| (full, list));
                    self.insert(ListedFunction { declared, in_full, ..undescribed(&name, Inlining::Never) });
                }
            }
        }
        Ok(())
    }

    fn add_go_functions(&mut self) -> Result<()> {
        let module = self.search.module;
        for function in module.go().iter().flat_map(|table| table.functions()) {
            if let Some(name) = self.go_name(function.raw_name()).filter(|_| !function.is_wrapper()) {
                let described = module.function_starting_at(function.entry)?.filter(|_| !function.is_assembly());
                self.add(name, described.as_ref(), Inlining::Never)?;
            }
        }
        Ok(())
    }

    fn add_inlined(&mut self, entries: &[IndexedEntry]) -> Result<()> {
        // Whether each function is done with: it is listed, or does not match.
        let mut is_settled = HashMap::<DieId, bool>::new();
        for entry in entries.iter().filter(|entry| entry.tag == gimli::DW_TAG_inlined_subroutine) {
            let Some(origin) = entry.origin else { continue };
            if is_settled.get(&origin) == Some(&true) {
                continue;
            }
            let copy = entry.die()?;
            let is_call = copy.entry_address()?.is_some()
                && is_own_copy(self.search.module, &copy)?
                && !copy.is_rejoined_part()?
                && !resumes_coroutine(&copy)?;
            is_settled.insert(origin, is_call);
            if is_call && let Some(name) = self.name_of(&copy)? {
                // Go leaves the unnamed parameters out of an inlined call, so its signature differs from the body's.
                if copy.unit.language != Language::Go || !self.mark_inlined(&name) {
                    self.add(name, Some(&copy), Inlining::Always)?;
                }
            }
        }
        Ok(())
    }

    /// Adds the inlined calls that only Go's table records, which in a stripped program are all of them.
    fn add_go_inlined(&mut self) {
        let mut seen = HashSet::new();
        for function in self.search.module.go().iter().flat_map(|table| table.functions()) {
            for inlined in function.inlined_names().filter(|&name| seen.insert(name)) {
                if let Some(name) = self.go_name(inlined).filter(|name| !self.mark_inlined(name)) {
                    self.insert(undescribed(&name, Inlining::Always));
                }
            }
        }
    }

    /// Adds the virtual methods that have no code in the module, and whose names cover their overrides. Most are pure,
    /// which GCC does not record. Those of the standard library would only be in the way.
    fn add_pure_virtual(&mut self, entries: &[IndexedEntry]) -> Result<()> {
        for entry in entries.iter().filter(|entry| entry.tag == gimli::DW_TAG_subprogram && !entry.has_code) {
            if !entry.has(gimli::DW_AT_virtuality)? {
                continue;
            }
            let method = entry.die()?;
            let is_new = method.linkage_name()?.is_none_or(|symbol| self.seen.insert(symbol));
            if is_new
                && let Some(name) = self.name_of(&method)?.filter(|name| !name.contains('~'))
                && !method.declared_in()?.is_some_and(|file| file.contains("/include/c++/"))
            {
                let listed =
                    ListedFunction { dispatch: Dispatch::Abstract, ..self.described(&name, &method, Inlining::Never)? };
                let known = self.by_name.entry(name).or_default();
                if known.iter().all(|other| other.in_full != listed.in_full) {
                    known.push(listed);
                }
            }
        }
        Ok(())
    }

    /// Notes that the functions called `name` have inlined copies. Returns `false` if none is listed.
    fn mark_inlined(&mut self, name: &str) -> bool {
        let Some(known) = self.by_name.get_mut(name) else { return false };
        for function in known.iter_mut().filter(|function| function.inlined == Inlining::Never) {
            function.inlined = Inlining::Sometimes;
        }
        true
    }

    fn go_name(&self, symbol: &[u8]) -> Option<String> {
        memmem::find(symbol, self.search.filter.word.as_bytes())?;
        // The linker's markers, such as `go:textfipsstart`, are in the table of functions too.
        self.search.filter.select_go(symbol).filter(|name| !name.is_empty() && !name.starts_with("go:"))
    }

    /// The name to list for `function`, if the filter matches it and a search by that name would find it.
    fn name_of(&self, function: &Die) -> Result<Option<String>> {
        let Some(own) = function.name()? else { return Ok(None) };
        if function.unit.language == Language::Go {
            return Ok(self.go_name(own.as_bytes()));
        }
        if is_async_body(function)? {
            let name = async_name(function)?.filter(|name| self.search.matches(name, Language::Rust));
            return Ok(name.map(usual_name));
        }
        let full = function.source_name()?;
        if !self.search.matches(&full, function.unit.language) {
            return Ok(None);
        }
        // The compiler's own functions, such as `main._omp_fn.0`, have names that no source could have.
        let name = usual_name(full);
        Ok((NamePattern::new(&name).key() == key(own.as_bytes())).then_some(name))
    }

    fn add(&mut self, name: String, function: Option<&Die>, inlined: Inlining) -> Result<()> {
        let listed = match function {
            Some(function) => self.described(&name, function, inlined)?,
            None => undescribed(&name, inlined),
        };
        self.insert(listed);
        Ok(())
    }

    fn insert(&mut self, function: ListedFunction) {
        let known = self.by_name.entry(function.name.clone()).or_default();
        // Without debug information, only the symbols tell overloads apart.
        let parameters = |it: &ListedFunction| {
            it.in_full.as_ref().filter(|_| !it.signature.debug_information).map(|(_, list)| list.clone())
        };
        let own = parameters(&function);
        match known.iter_mut().find(|other| other.signature == function.signature && parameters(other) == own) {
            Some(same) if same.inlined == function.inlined => {}
            Some(same) => same.inlined = Inlining::Sometimes,
            None => known.push(function),
        }
    }

    fn described(&mut self, name: &str, function: &Die, inlined: Inlining) -> Result<ListedFunction> {
        let mut listed = ListedFunction { declared: Declared::of(function)?, ..undescribed(name, inlined) };
        if !function.is_fully_described()? {
            return Ok(listed);
        }
        listed.signature = self.signature(function)?;
        if function.inherited_number(gimli::DW_AT_virtuality)?.is_some_and(|it| it != 0) && !name.contains('~') {
            listed.dispatch = Dispatch::Virtual;
        }
        let unit = function.origin()?.unit;
        if unit.language == Language::C && !unit.is_plain_c {
            // This is the spelling with which a search compares the parameters that a property has.
            let parameters = match function.declaration()?.linkage_name()? {
                Some(symbol) => parameters_of(&symbol),
                None => Some(parameter_list(function, Typedefs::Resolved)?),
            };
            listed.in_full = Some(function.source_name()?).zip(parameters);
        }
        Ok(listed)
    }

    fn signature(&mut self, function: &Die) -> Result<ListedSignature> {
        let Signature { parameters, results } = function.signature()?;
        let mut listed = ListedSignature { debug_information: true, ..ListedSignature::default() };
        let is_poll = is_async_body(function)?;
        for parameter in if is_poll { async_arguments(function)? } else { parameters } {
            listed.parameters.push(self.value(&parameter)?);
        }
        for (name, type_name) in POLL_PARAMETERS.into_iter().zip(["ptr", "bool"]).filter(|_| is_poll) {
            listed.parameters.push(ListedValue { name: name.into(), type_name: type_name.into() });
        }
        listed.parameters.retain(|parameter| !HIDDEN_PARAMETERS.contains(&parameter.name.as_str()));
        for result in &results {
            let value = self.value(result)?;
            // Except in Go, it is the function's own entry that has the type of the result.
            listed.results.push(if result.id == function.id {
                ListedValue { name: String::new(), ..value }
            } else {
                value
            });
        }
        if function.unit.language == Language::C {
            let children = function.origin()?.children()?;
            listed.variadic = children.iter().any(|child| child.tag() == gimli::DW_TAG_unspecified_parameters);
        }
        Ok(listed)
    }

    fn value(&mut self, variable: &Die) -> Result<ListedValue> {
        // A method's declaration does not name `this`.
        let is_this = variable.tag() == gimli::DW_TAG_formal_parameter && variable.flag(gimli::DW_AT_artificial);
        let name = variable.name()?.unwrap_or_else(|| if is_this { "this".to_owned() } else { String::new() });
        // When Go moves a variable `x` to the heap, its DWARF has a pointer named `&x` instead.
        match (name.strip_prefix('&'), variable.type_()?) {
            (Some(name), Some(pointer)) => Ok(ListedValue { name: name.into(), type_name: self.types.of(&pointer)? }),
            _ => Ok(ListedValue { type_name: self.types.of(variable)?, name }),
        }
    }
}
