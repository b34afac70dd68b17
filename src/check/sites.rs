//! Where an event happens in some modules, and why it may not be observed there. `lint` asks this without a process.

use std::rc::Rc;

use anyhow::{Result, bail};

use crate::base::diagnostic::{Diagnostic, nearest};
use crate::check::bind::advice::{global_names, how_to_get_debug_information};
use crate::check::bind::libraries::Libraries;
use crate::check::bind::program::LoadedModule;
use crate::engine::bound::{self, BoundAction, Expr, Piece};
use crate::lang::ir::wildcard::Wildcard;
use crate::lang::ir::{EventDeclaration, Function, Property, Trigger};
use crate::lang::spelling;
use crate::target::symbols::{Definition, Language, Module, NameFilter, Reach, Site, SiteKind, merged_code};
use crate::target::symbols::{Meaning, ModuleCache, VirtualMethod, share_parameter_names};

/// The executable or libraries that contain an event's function or source line, each with the code addresses to probe
/// there.
type Definitions = Vec<(LoadedModule, Rc<Definition>)>;

/// Finds the code addresses at which `event` must be probed, in the modules of `libraries`. A name that could mean
/// either of two functions is an error.
pub fn sites_of(
    cache: &mut ModuleCache,
    libraries: &Libraries,
    property: &Property,
    event: &EventDeclaration,
) -> Result<Definitions> {
    match &event.trigger {
        Trigger::Call(function) | Trigger::Return(function) => {
            let mut search =
                FunctionSearch { cache, libraries, property, event, function, virtual_methods: Vec::new() };
            let is_declared = function.library.as_ref().is_some_and(|name| libraries.members(name).is_some());
            let uses_exports = property.linkage.uses_exports || is_declared;
            if let Some(wildcard) = function.wildcard() {
                let found = search.by_wildcard(&wildcard, uses_exports, false)?;
                let may_be_short = found.is_empty() && function.name.contains("::");
                if may_be_short { search.by_wildcard(&wildcard, uses_exports, true) } else { Ok(found) }
            } else {
                search.by_name(uses_exports)
            }
        }
        Trigger::Line { file, line } => line_sites(libraries.modules, file, *line),
        Trigger::StaticProbe { provider, name } => static_probe_sites(libraries.modules, provider, name),
        _ => Ok(Vec::new()),
    }
}

/// Whether `name` is the path of `loaded`, or its file name or soname with or without the suffixes, as `libc` is for
/// `libc.so.6`.
fn is_library(loaded: &LoadedModule, name: &str) -> bool {
    let file = loaded.module.path().file_name().and_then(|file| file.to_str());
    let is_named = |candidate: &str| {
        candidate.strip_prefix(name).is_some_and(|version| version.is_empty() || version.starts_with('.'))
    };
    loaded.module.path().as_os_str() == name || file.into_iter().chain(loaded.module.soname()).any(is_named)
}

struct FunctionSearch<'a> {
    cache: &'a mut ModuleCache,
    libraries: &'a Libraries<'a>,
    property: &'a Property,
    event: &'a EventDeclaration,
    function: &'a Function,
    /// The virtual methods among the functions that have been found.
    virtual_methods: Vec<VirtualMethod>,
}

impl<'a> FunctionSearch<'a> {
    /// The executable and the libraries to search. A qualifier, as in `"libc":free`, leaves only the modules that it
    /// names.
    fn candidates(&self) -> (Option<&'a LoadedModule>, Vec<&'a LoadedModule>) {
        let is_allowed = |position: usize, loaded: &LoadedModule| match &self.function.library {
            None => true,
            Some(name) => match self.libraries.members(name) {
                Some(members) => members.contains(&position),
                None => is_library(loaded, name),
            },
        };
        let modules = self.libraries.modules;
        let others = modules.iter().enumerate().skip(1).filter(|&(position, loaded)| is_allowed(position, loaded));
        (modules.first().filter(|first| is_allowed(0, first)), others.map(|(_, loaded)| loaded).collect())
    }

    /// The definitions of the function `name` in `modules`. `view` chooses whether a module's debug information is read.
    fn find_in(
        &mut self,
        name: &str,
        modules: impl IntoIterator<Item = &'a LoadedModule>,
        view: fn(&Module) -> &Module,
    ) -> Result<Definitions> {
        let mut found = Vec::new();
        for loaded in modules {
            let definition = self.cache.definition(view(&loaded.module), name)?;
            for method in &definition.virtual_methods {
                if !self.virtual_methods.contains(method) {
                    self.virtual_methods.push(method.clone());
                }
            }
            if !definition.sites.is_empty() {
                found.push((loaded.clone(), definition));
            }
        }
        Ok(found)
    }

    /// Finds the functions that a name without wildcards covers. It is taken as it stands if that finds any.
    fn by_name(&mut self, uses_exports: bool) -> Result<Definitions> {
        let search = if uses_exports { Self::by_exports } else { Self::by_source_name };
        let mut found = search(self, &self.function.name)?;
        if found.is_empty() && self.virtual_methods.is_empty() {
            for name in self.full_names(uses_exports)? {
                found.extend(search(self, &name)?);
            }
        }
        if !uses_exports && !self.virtual_methods.is_empty() {
            // These come first, because the sites of the method's own body are among them, with more names.
            found.splice(..0, self.overrides()?);
        }
        Ok(by_module(self.libraries.modules, &found))
    }

    /// The names that the function's stands for, if it is shortened or spells its parameters loosely. The executable's
    /// functions are preferred.
    fn full_names(&mut self, uses_exports: bool) -> Result<Vec<String>> {
        let (name, (executable, libraries)) = (&self.function.name, self.candidates());
        if !name.contains("::") && !name.contains(')') {
            return Ok(Vec::new());
        }
        let mut modules = Vec::from_iter(executable.map(|loaded| &*loaded.module));
        let mut meaning = self.cache.meaning(&modules, name)?;
        if !matches!(&meaning, Meaning::Functions(names) | Meaning::Ambiguous(names) if !names.is_empty()) {
            let libraries = libraries.iter().filter(|loaded| !loaded.is_system_library()).map(|loaded| &*loaded.module);
            modules.extend(libraries.map(|module| if uses_exports { module.undescribed() } else { module }));
            meaning = self.cache.meaning(&modules, name)?;
        }
        let (message, names) = match meaning {
            Meaning::Functions(names) => return Ok(names),
            Meaning::NoSuchOverload(_) if self.event.optional => return Ok(Vec::new()),
            Meaning::NoSuchOverload(names) => (format!("the program has no overload `{name}`"), names),
            Meaning::Ambiguous(names) => (format!("`{name}` is ambiguous"), names),
        };
        bail!(Diagnostic::new(&self.property.source, self.event.span, message).help(choice_of(&names)))
    }

    /// Finds the virtual methods and their overrides in every module.
    fn overrides(&mut self) -> Result<Definitions> {
        let (executable, libraries) = self.candidates();
        let is_searched = |loaded: &&LoadedModule| self.is_executable(loaded) || !loaded.is_system_library();
        let homes = Vec::from_iter(executable.into_iter().chain(libraries).filter(is_searched));
        let all = Vec::from_iter(self.libraries.modules.iter().filter(is_searched).map(|loaded| &*loaded.module));
        let mut found = Vec::new();
        for method in &self.virtual_methods {
            let mut family = Vec::new();
            for &loaded in &homes {
                family.push((loaded.clone(), self.cache.overrides(&loaded.module, method, &all)?));
            }
            let sites = family.iter_mut().flat_map(|(_, definition)| &mut Rc::make_mut(definition).sites);
            share_parameter_names(sites, Some(&format!("{}::{}", method.class, method.name)));
            found.extend(family);
        }
        Ok(found)
    }

    fn is_executable(&self, loaded: &LoadedModule) -> bool {
        self.libraries.modules.first().is_some_and(|first| Rc::ptr_eq(&first.module, &loaded.module))
    }

    /// Finds the matching functions in every module.
    fn by_wildcard(&mut self, wildcard: &Wildcard, uses_exports: bool, is_shortened: bool) -> Result<Definitions> {
        let (text, (executable, libraries)) = (&self.function.name, self.candidates());
        let mut found = Vec::new();
        for loaded in executable.into_iter().chain(libraries) {
            let is_executable = self.is_executable(loaded);
            let is_private = !is_executable && self.function.library.is_none() && loaded.is_private_to_system(text);
            let (module, reach) = match (uses_exports, is_private) {
                (true, _) if is_executable => (loaded.module.undescribed(), Reach::External),
                (true, _) => (loaded.module.undescribed(), Reach::Exported),
                (false, true) => (&*loaded.module, Reach::Exported),
                (false, false) => (&*loaded.module, Reach::All),
            };
            let matches = &|name: &str| wildcard.matches(name.as_bytes());
            let filter = NameFilter { text, word: wildcard.longest_word(), matches, reach, is_shortened };
            let definition = self.cache.definition_of_all(module, &filter)?;
            if !definition.sites.is_empty() {
                found.push((loaded.clone(), definition));
            }
        }
        Ok(found)
    }

    /// Finds the function in every module that exports it. If no library does, finds the copy that was linked into the
    /// executable.
    fn by_exports(&mut self, name: &str) -> Result<Definitions> {
        let (executable, mut libraries) = self.candidates();
        libraries.retain(|loaded| loaded.module.exports(name));
        let executable = executable.filter(|loaded| {
            let is_linked_in = || loaded.module.has_external_symbol(name) || name.contains("::");
            loaded.module.exports(name) || libraries.is_empty() && is_linked_in()
        });
        // Debug information is read only for the executable, where it shows the places at which the function was
        // inlined. Reading the C library's debug information as well would double the start-up time.
        let mut found = self.find_in(name, executable, |module| module)?;
        for (loaded, definition) in &mut found {
            for namesake in loaded.module.static_symbols(name) {
                Rc::make_mut(definition).sites.retain(|site| site.address != namesake);
            }
        }
        found.extend(self.find_in(name, libraries, Module::undescribed)?);
        Ok(found)
    }

    /// Finds the function in the executable. Failing that, finds it in the libraries that export it, and failing that,
    /// among the libraries' internal functions.
    fn by_source_name(&mut self, name: &str) -> Result<Definitions> {
        let (executable, libraries) = self.candidates();
        let exporters = libraries.iter().copied().filter(|loaded| loaded.module.exports(name));
        let mut found = self.find_in(name, executable, |module| module)?;
        let Some((program, own)) = found.first() else {
            let exported = self.find_in(name, exporters, |module| module)?;
            if !exported.is_empty() {
                return Ok(exported);
            }
            let is_qualified = self.function.library.is_some();
            let others = libraries.iter().copied().filter(|loaded| is_qualified || !loaded.is_private_to_system(name));
            return self.find_in(name, others, |module| module);
        };
        // If the executable exports the function, the dynamic linker sends the libraries' calls to that copy too. So
        // their functions of the same name need not be considered.
        if own.exported {
            return Ok(found);
        }
        // A qualified name such as `Queue::push` means the same function wherever it is compiled, so the libraries'
        // copies are probed too and are no ambiguity.
        if name.contains("::") {
            found.extend(self.find_in(name, exporters, |module| module)?);
            return Ok(found);
        }
        if let Some(rival) = exporters.into_iter().find(|loaded| !is_unused(self.libraries.modules, loaded, name)) {
            let [program, rival] = [program, rival].map(file_name);
            let message =
                format!("`{name}` is ambiguous: {program} has one function of that name, and {rival} another");
            let help = format!("write `{}` or `{}`", in_module(&program, name), in_module(&rival, name));
            bail!(Diagnostic::new(&self.property.source, self.event.span, message).help(help));
        }
        Ok(found)
    }
}

/// Joins what `found` has for each of `modules` into one definition, and leaves out the modules without sites.
fn by_module(modules: &[LoadedModule], found: &Definitions) -> Definitions {
    let joined = |loaded: &LoadedModule| {
        let mut own = found.iter().filter(|(home, _)| home.span() == loaded.span()).map(|(_, it)| it.clone());
        let mut all = own.next()?;
        for more in own {
            Rc::make_mut(&mut all).merge(Rc::unwrap_or_clone(more));
            Rc::make_mut(&mut all).remove_repeated_sites();
        }
        (!all.sites.is_empty()).then(|| (loaded.clone(), all))
    };
    modules.iter().filter_map(joined).collect()
}

/// The advice to write one of the function `names`.
fn choice_of(names: &[String]) -> String {
    const MOST_SHOWN: usize = 12;
    let written = |name: &String| format!("`{}`", spelling::function(name));
    let shown = Vec::from_iter(names.iter().take(MOST_SHOWN).map(written)).join(" or ");
    match names.len().checked_sub(MOST_SHOWN) {
        None | Some(0) => format!("write {shown}"),
        Some(more) => format!("write {shown}, or one of {more} more that `monitor list` shows"),
    }
}

/// Whether `owner` is a system library, and none of `modules` imports its function `name`. Such a function does not
/// make a program's own function of that name ambiguous. Many programs define a `step` or a `login`, as the system's
/// libraries do.
pub fn is_unused(modules: &[LoadedModule], owner: &LoadedModule, name: &str) -> bool {
    owner.is_system_library() && !modules.iter().any(|loaded| loaded.module.imports(name))
}

pub fn file_name(loaded: &LoadedModule) -> String {
    loaded.module.path().file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Finds the code of a source line in the executable, or else in every library that has some.
fn line_sites(modules: &[LoadedModule], file: &str, line: u32) -> Result<Definitions> {
    let mut found = Vec::new();
    for (index, loaded) in modules.iter().enumerate() {
        let sites = loaded.module.line(file, line)?;
        if !sites.is_empty() {
            found.push((loaded.clone(), Rc::new(Definition { sites, ..Definition::default() })));
        }
        if index == 0 && !found.is_empty() {
            break;
        }
    }
    Ok(found)
}

/// Finds the sites of a static probe in every module that has some.
fn static_probe_sites(modules: &[LoadedModule], provider: &str, name: &str) -> Result<Definitions> {
    let mut found = Vec::new();
    for loaded in modules {
        let sites = loaded.module.static_probe(provider, name)?;
        if !sites.is_empty() {
            found.push((loaded.clone(), Rc::new(Definition { sites, exported: true, ..Definition::default() })));
        }
    }
    Ok(found)
}

/// If identical code folding has merged the function of the event `trigger` with another function, returns the message
/// that calls of the two cannot be told apart.
pub fn merged_with_another(trigger: &Trigger, definition: &Definition) -> Option<String> {
    Some(merged_code(trigger, definition.folded_with.first()?))
}

/// The reason why the event `trigger` cannot be observed at the code address `site`, if there is one.
pub fn obstacle(trigger: &Trigger, site: &Site) -> Option<String> {
    let lacks_return =
        site.kind == SiteKind::Inlined && matches!(trigger, Trigger::Return(_)) && site.return_probes.is_empty();
    let remedy = Language::HOW_TO_STOP_INLINING;
    let why = || format!("the return of an inlined call of `{}` cannot be found; {remedy}", site.function);
    site.obstacle.clone().or_else(|| lacks_return.then(why))
}

/// The reason why `event` would see stale memory at the probed address `site`, or at the return of the inlined call that
/// starts there, because the compiler has moved stores. `None` if it has not, or if `event` reads no memory there.
pub fn stale_read(site: &Site, event: &bound::BoundEvent) -> Option<String> {
    let is_read_by = |transition: &bound::BoundTransition| {
        transition.guard.iter().any(|guard| reads_memory(&guard.value))
            || transition.branches().flat_map(|branch| &branch.actions).any(action_reads_memory)
    };
    let reads_now = event.inputs.iter().any(reads_memory) || event.transitions.iter().any(is_read_by);
    let at_entry = site.stale_memory.as_ref().filter(|_| reads_now || event.saved.iter().any(reads_memory));
    at_entry.or(site.stale_return.as_ref().filter(|_| reads_now)).cloned()
}

fn reads_memory(expression: &Expr) -> bool {
    expression.contains(&|part| matches!(part, Expr::Load(..) | Expr::CString { .. } | Expr::CountedString { .. }))
}

fn action_reads_memory(action: &BoundAction) -> bool {
    match action {
        BoundAction::Assign(_, statement) => reads_memory(&statement.value),
        BoundAction::If(condition, then, otherwise) => {
            reads_memory(&condition.value) || then.iter().chain(otherwise).any(action_reads_memory)
        }
        BoundAction::Print(pieces) => {
            pieces.iter().any(|piece| matches!(piece, Piece::Value(statement, _) if reads_memory(&statement.value)))
        }
        // A `set` action counts too, because a store that the compiler has delayed could overwrite what it writes.
        BoundAction::Store { .. } => true,
        BoundAction::Order(action) => action.operands.iter().any(|operand| reads_memory(&operand.value)),
        BoundAction::Debugger(..) => false,
    }
}

/// If `trigger` is on a system call that no probe can see in any program, the message that says so.
pub fn hidden_system_call(trigger: &Trigger) -> Option<String> {
    trigger.why_unobservable().map(|why| format!("`{trigger}` cannot be observed, because {why}"))
}

/// If the module `loaded` has bytes that may be a system call and cannot be probed, the message that says so.
pub fn doubtful_system_call(loaded: &LoadedModule) -> Option<String> {
    let address = loaded.module.system_calls().doubtful.first()?;
    let file = file_name(loaded);
    Some(format!("the bytes at {address:#x} in {file} may be a system call, but cannot be told from data"))
}

/// The function `name` as an event writes it to mean only the module `file`.
fn in_module(file: &str, name: &str) -> String {
    format!("{}:{}", spelling::quoted(file), spelling::function(name))
}

/// The warning that none of `modules` has `event`, with the nearest names that they do have, or else with advice.
pub fn not_found_warning(property: &Property, event: &EventDeclaration, modules: &[LoadedModule]) -> Diagnostic {
    let what = match &event.trigger {
        Trigger::Call(function) | Trigger::Return(function) => format!("no function `{function}`"),
        Trigger::Write(path) | Trigger::Read(path) => format!("no variable `{path}`"),
        Trigger::Line { file, line } => format!("no code for line {line} of {file}"),
        Trigger::StaticProbe { provider, name } => format!("no static probe `{provider}:{name}`"),
        other => format!("no `{other}`"),
    };
    let warning = Diagnostic::new(&property.source, event.span, format!("the program has {what}")).warning();
    if let Some(internal) = event.trigger.function().and_then(|function| internal_to_system(function, modules)) {
        return warning.help(format!("for the system's internal one, write `{internal}`"));
    }
    let similar = similar_names(&event.trigger, modules);
    if !similar.is_empty() {
        return warning.suggest_all(&similar);
    }
    // Any of the programs of a run could have had the event, so one with debug information leaves nothing to advise.
    let mut programs = modules.iter().filter(|loaded| loaded.module.soname().is_none()).map(|loaded| &loaded.module);
    let bare = programs.clone().next().filter(|_| !programs.any(|module| module.has_debug_information()));
    // Go's own table has every function and line.
    let bare = bare.filter(|module| !module.is_go() || matches!(event.trigger, Trigger::Write(_) | Trigger::Read(_)));
    match (&event.trigger, bare) {
        (Trigger::StaticProbe { .. }, _) => warning.help("`monitor list PROGRAM '*'` shows the probes that it has"),
        (_, Some(module)) if !property.linkage.uses_exports => {
            warning.help(format!("if only debug information can show it, {}", how_to_get_debug_information(module)))
        }
        (Trigger::Line { .. }, _) => warning,
        _ => warning.help("`monitor list PROGRAM '*WORD*'` shows the names that have a word in them"),
    }
}

/// The name with its module, if `function` is an internal one of a system library.
fn internal_to_system(function: &Function, modules: &[LoadedModule]) -> Option<String> {
    let name = Some(&function.name).filter(|_| function.library.is_none())?;
    let is_owner =
        |it: &&LoadedModule| it.is_private_to_system(name) && it.module.static_symbols(name).next().is_some();
    Some(in_module(&file_name(modules.iter().find(is_owner)?), name))
}

/// The names that the one in `trigger` could be a misspelling of, as an event must write them. Each does lead to code or
/// to a variable. Variables and source files are taken from the first of `modules` only.
pub fn similar_names(trigger: &Trigger, modules: &[LoadedModule]) -> Vec<String> {
    let executable = modules.iter().take(1).map(|loaded| &loaded.module);
    match trigger {
        Trigger::Call(function) | Trigger::Return(function) => {
            let mut names = Vec::new();
            for loaded in modules {
                let is_reached = |name: &str| {
                    function.library.is_some() || !loaded.is_private_to_system(name) || loaded.module.exports(name)
                };
                // Debug information also names functions of which no code is left.
                let has_code = |name: &str| loaded.module.function(name).is_ok_and(|found| !found.sites.is_empty());
                let near = nearest(&function.name, loaded.module.function_names());
                names.extend(near.into_iter().filter(|name| is_reached(name) && has_code(name)));
            }
            nearest(&function.name, names).iter().map(|name| spelling::function(name)).collect()
        }
        Trigger::Write(path) | Trigger::Read(path) => {
            let variables = |module: &Rc<Module>| {
                let mut near = nearest(path, global_names(module));
                near.retain(|name| module.global(name, None).is_ok_and(|found| found.is_some()));
                near
            };
            executable.flat_map(variables).collect()
        }
        Trigger::Line { file, .. } => {
            let files = executable.flat_map(|module| module.source_files());
            let names = files.filter_map(|path| Some(path.rsplit('/').next()?.to_owned()));
            nearest(file, names.filter(|name| !file.ends_with(name)))
        }
        Trigger::StaticProbe { provider, name } => {
            nearest(&format!("{provider}:{name}"), modules.iter().flat_map(|loaded| loaded.module.static_probe_names()))
        }
        _ => Vec::new(),
    }
}

/// Whether the executable is statically linked and stripped. It may then contain any library function without a symbol
/// to show that.
pub fn hides_its_functions(modules: &[LoadedModule]) -> bool {
    let Some(executable) = modules.first().map(|loaded| &loaded.module) else { return false };
    let is_static = !executable.imports("__libc_start_main") && !modules.iter().any(LoadedModule::is_c_library);
    is_static && !executable.is_go() && executable.external_functions().next().is_none()
}
