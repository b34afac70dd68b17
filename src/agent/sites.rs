//! Where an event happens in some modules, and why it may not be observed there. `lint` asks this without a process.

use std::rc::Rc;

use anyhow::Result;

use super::modules::Library;
use crate::bind::program::Loaded;
use crate::engine::ir::{self, Action, Expr, Piece};
use crate::lang::Diagnostic;
use crate::lang::ast::{Event, Function, Property, Trigger};
use crate::stock;
use crate::symbols::{Definition, Site, SiteKind};

/// The code that an event is about. `modules` has the executable first.
pub fn sites_of(
    library: &mut Library,
    modules: &[Loaded],
    property: &Property,
    trigger: &Trigger,
) -> Result<Vec<(Loaded, Rc<Definition>)>> {
    match trigger {
        Trigger::Call(function) | Trigger::Return(function) => function_sites(library, modules, property, function),
        Trigger::Line { file, line } => line_sites(modules, file, *line),
        Trigger::Write(_) | Trigger::Read(_) => Ok(Vec::new()),
    }
}

fn is_library(loaded: &Loaded, name: &str) -> bool {
    let file = loaded.module.path().file_name().and_then(|file| file.to_str());
    let is_named = |candidate: &str| {
        candidate.strip_prefix(name).is_some_and(|version| version.is_empty() || version.starts_with('.'))
    };
    loaded.module.path().as_os_str() == name || file.into_iter().chain(loaded.module.soname()).any(is_named)
}

/// The executable's functions of this name if it has any, else those that libraries export, else their internal ones.
fn function_sites(
    library: &mut Library,
    modules: &[Loaded],
    property: &Property,
    function: &Function,
) -> Result<Vec<(Loaded, Rc<Definition>)>> {
    // Stock properties mean the libraries' functions, not a private `bind` of the program's. They need no debug
    // information, and reading libc's would double the start-up time.
    let is_stock = stock::all().any(|stock| stock.text == property.source.text);
    let exports = |loaded: &Loaded| loaded.module.exports(&function.name);
    type Tier<'a> = &'a dyn Fn(usize, &Loaded) -> bool;
    let tiers: [Tier; 4] = [
        &|index, loaded| index == 0 && (!is_stock || exports(loaded)),
        &|index, loaded| index != 0 && exports(loaded),
        &|index, _| index == 0,
        &|index, _| index != 0,
    ];
    for tier in tiers {
        let mut found = Vec::new();
        for (index, loaded) in modules.iter().enumerate() {
            if function.library.as_ref().is_none_or(|name| is_library(loaded, name)) && tier(index, loaded) {
                let module = if is_stock && index != 0 { loaded.module.undescribed() } else { &loaded.module };
                let definition = library.definition(module, &function.name)?;
                found.extend((!definition.sites.is_empty()).then(|| (loaded.clone(), definition)));
            }
        }
        if !found.is_empty() {
            return Ok(found);
        }
    }
    Ok(Vec::new())
}

fn line_sites(modules: &[Loaded], file: &str, line: u32) -> Result<Vec<(Loaded, Rc<Definition>)>> {
    let mut found = Vec::new();
    for (index, loaded) in modules.iter().enumerate() {
        let sites = loaded.module.line(file, line)?;
        found.extend(
            (!sites.is_empty()).then(|| (loaded.clone(), Rc::new(Definition { sites, ..Definition::default() }))),
        );
        if index == 0 && !found.is_empty() {
            break;
        }
    }
    Ok(found)
}

pub fn merged_with_another(trigger: &Trigger, definition: &Definition) -> Option<String> {
    let other = definition.folded_with.first()?;
    Some(format!("`{trigger}` cannot be told from `{other}`, whose identical code was merged with it"))
}

/// Why the event cannot be observed at this site.
pub fn obstacle(trigger: &Trigger, site: &Site) -> Option<String> {
    if site.kind == SiteKind::Inlined && matches!(trigger, Trigger::Return(_)) {
        let function = &site.function;
        return Some(format!(
            "`{function}` was inlined, and an inlined call has no return to observe; mark it `noinline`"
        ));
    }
    site.obstacle.clone()
}

/// Why the event would not find the program's memory as the source has it at this site, if it reads any.
pub fn stale_read(site: &Site, event: &ir::Event) -> Option<String> {
    let why = site.stale_memory.as_ref()?;
    let is_read_by = |transition: &ir::Transition| {
        transition.guard.iter().any(|guard| reads_memory(&guard.value))
            || transition.branches().flat_map(|branch| &branch.actions).any(action_reads_memory)
    };
    (event.inputs.iter().any(reads_memory) || event.transitions.iter().any(is_read_by)).then(|| why.clone())
}

fn reads_memory(expression: &Expr) -> bool {
    expression.contains(&|part| matches!(part, Expr::Load(..) | Expr::CString { .. } | Expr::CountedString { .. }))
}

fn action_reads_memory(action: &Action) -> bool {
    match action {
        Action::Assign(_, statement) => reads_memory(&statement.value),
        Action::If(condition, then, otherwise) => {
            reads_memory(&condition.value) || then.iter().chain(otherwise).any(action_reads_memory)
        }
        Action::Print(pieces) => {
            pieces.iter().any(|piece| matches!(piece, Piece::Value(statement, _) if reads_memory(&statement.value)))
        }
        // A store of the property's could be undone by one that the compiler has put off.
        Action::Store { .. } => true,
        Action::Order(..) => false,
    }
}

/// Says that none of the modules has this event, with the nearest names that they do have.
pub fn absence(property: &Property, event: &Event, modules: &[Loaded]) -> Diagnostic {
    let modules = modules.iter().map(|loaded| &loaded.module);
    let (what, name, candidates): (_, _, Vec<_>) = match &event.trigger {
        Trigger::Call(function) | Trigger::Return(function) => (
            format!("no function `{function}`"),
            &function.name,
            modules.flat_map(|module| module.function_names()).collect(),
        ),
        Trigger::Write(path) | Trigger::Read(path) => {
            (format!("no variable `{path}`"), path, modules.take(1).flat_map(|module| module.global_names()).collect())
        }
        Trigger::Line { file, line } => {
            let files = modules.take(1).flat_map(|module| module.source_files());
            let names =
                files.filter_map(|path| Some(path.rsplit('/').next()?.to_owned())).filter(|name| !file.ends_with(name));
            (format!("no code for line {line} of {file}"), file, names.collect())
        }
    };
    Diagnostic::new(&property.source, event.span, format!("the program has {what}")).warning().suggest(name, candidates)
}
